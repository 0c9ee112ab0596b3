//! Patterns for the names of files. None is compiled, since a daemon holds hundreds for good.

use super::without_compression;
use crate::error::{Error, Result};

#[derive(Debug, Clone)]
pub struct Glob(String);

impl Glob {
    pub fn new(glob: &str) -> Result<Self> {
        if glob.starts_with('/') || glob.split('/').any(|part| part == "..") {
            return Err(Error::usage("`glob` must stay inside the source folder")
                .with_hint("put the folder in the source's `url`"));
        }
        // `*.csv.gz` also means `EXPORT.CSV.GZ`.
        let (stem, extensions) = glob.split_at(
            without_compression(glob).rfind('.').or(glob.rfind('.')).unwrap_or(glob.len()),
        );
        let either = |letter: char| match letter.is_ascii_alphabetic() {
            true => format!("[{}{}]", letter.to_lowercase(), letter.to_uppercase()),
            false => letter.to_string(),
        };
        let pattern = match extensions.contains(['/', '[', '\\', '*']) {
            true => glob.to_owned(),
            false => stem.to_owned() + &String::from_iter(extensions.chars().map(either)),
        };
        // Only a whole `**` crosses folders, but the library also takes `a**/**` to match `a`.
        let single = |part| match str::strip_suffix(part, "**") {
            Some(stem) if stem.ends_with(|last| !"{,\\".contains(last)) => &part[..=stem.len()],
            _ => part,
        };
        let pattern = Vec::from_iter(pattern.split('/').map(single)).join("/");
        // To the library, a `!` at the start turns the pattern into its opposite.
        let pattern = if pattern.starts_with('!') { format!("\\{pattern}") } else { pattern };
        fast_glob::validate(&pattern).map_err(|error| Error::usage(format!("`glob`: {error}")))?;
        Ok(Self(pattern))
    }

    pub fn is_match(&self, path: &str) -> bool {
        fast_glob::glob_match(&self.0, path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_the_names_it_spells() -> Result<()> {
        for (glob, name, is_match) in [
            ("*.csv", "EXPORT.CSV", true),
            ("*.csv.bz2", "A.Csv.BZ2", true),
            ("*.{csv,tsv}", "A.TSV", true),
            ("*.gz", "A.GZ", true),
            ("*.csv", "in/a.csv", false),
            ("**/*.{csv,tsv}", "a.tsv", true),
            ("**/*.csv", "in/2024/a.csv", true),
            ("a**/**", "a", false),
            ("a**/**", "ab/c/d", true),
            ("{**/a,b}", "c/d/a", true),
            ("!a*", "!ab", true),
            ("!a*", "b", false),
        ] {
            assert_eq!(Glob::new(glob)?.is_match(name), is_match, "{glob} on {name}");
        }
        assert!(Glob::new("{a").is_err() && Glob::new("../*").is_err());
        Ok(())
    }
}
