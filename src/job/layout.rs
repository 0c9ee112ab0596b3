//! Names the files of a `filesystem` destination, by dlt's placeholders.

use std::collections::BTreeMap;

use chrono::{DateTime, Datelike, Utc};

use crate::error::{Error, Result};

const USUAL: &str = "{table_name}/{load_id}.{file_id}.{ext}";
const OF_FILE: [&str; 5] = ["schema_name", "table_name", "load_id", "file_id", "ext"];
/// Each placeholder for the time of a run, with its strftime format.
const OF_TIME: [(&str, &str); 28] = [
    ("curr_date", "%F"),
    ("timestamp", "%s"),
    ("timestamp_ms", "%s%3f"),
    ("load_package_timestamp", "%s"),
    ("load_package_timestamp_ms", "%s%3f"),
    ("YYYY", "%Y"),
    ("YY", "%y"),
    ("Y", "%Y"),
    ("MMMM", "%B"),
    ("MMM", "%b"),
    ("MM", "%m"),
    ("M", "%-m"),
    ("DD", "%d"),
    ("D", "%-d"),
    ("dddd", "%A"),
    ("ddd", "%a"),
    ("dd", "%a"),
    ("d", "%w"),
    ("HH", "%H"),
    ("H", "%-H"),
    ("mm", "%M"),
    ("m", "%-M"),
    ("ss", "%S"),
    ("s", "%-S"),
    ("SSSS", "%6f"),
    ("SSS", "%6f"),
    ("SS", "%6f"),
    ("S", "%6f"),
];
/// The most that a file system takes for one name.
const MAX_NAME_BYTES: usize = 255;

#[derive(Debug, Clone)]
pub struct FileLayout(Vec<Part>);

#[derive(Debug, Clone)]
enum Part {
    Text(String),
    Placeholder(String),
}

impl Default for FileLayout {
    fn default() -> Self {
        Self(parts(USUAL, &BTreeMap::new()).unwrap_or_default())
    }
}

impl FileLayout {
    pub(super) fn new(given: Option<&str>, extra: &BTreeMap<String, String>) -> Result<Self> {
        let given = given.unwrap_or(USUAL);
        let whole =
            if given.contains("{ext}") { given.to_owned() } else { format!("{given}.{{ext}}") };
        let layout = Self(parts(&whole, extra)?);
        layout.check_prefix(&whole)?;
        layout.path("job", "table", ["1", "1", "csv"], DateTime::UNIX_EPOCH)?;
        Ok(layout)
    }

    /// No table's prefix may start the name of another table's file.
    fn check_prefix(&self, written: &str) -> Result<()> {
        let refuse = |problem: &str, safe: &str| {
            Err(Error::usage(format!("{problem}, so one table's files could pass for another's"))
                .with_hint(format!("write layout = {safe:?}")))
        };
        let Some(at) = self.position("table_name") else {
            return refuse("it has no {table_name}", &format!("{{table_name}}/{written}"));
        };
        let varies = |part: &Part| matches!(part, Part::Placeholder(name) if name != "schema_name");
        if self.0[..at].iter().any(varies) {
            let problem = "a placeholder other than {schema_name} comes before {table_name}";
            return refuse(problem, &format!("{{table_name}}/{written}"));
        }
        if self.separator_after(at).is_none() {
            let (start, rest) = written.split_once("{table_name}").unwrap_or_default();
            let safe = format!("{start}{{table_name}}/{}", rest.trim_start_matches('_'));
            return refuse("what follows {table_name} can be part of a table's name", &safe);
        }
        Ok(())
    }

    pub(super) fn check_job(&self, job: &str) -> Result<()> {
        let before =
            self.position("schema_name").filter(|&at| Some(at) < self.position("table_name"));
        match before.map(|at| self.separator_after(at)) {
            Some(separator) if separator.is_none_or(|letter| job.contains(letter)) => {
                Err(Error::usage("what follows {schema_name} can be part of a name")
                    .with_hint(format!("write layout = \"{{schema_name}}/{USUAL}\"")))
            }
            _ => Ok(()),
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|part| matches!(part, Part::Placeholder(own) if own == name))
    }

    /// The next character, if no table's name can have it.
    fn separator_after(&self, at: usize) -> Option<char> {
        let Part::Text(text) = self.0.get(at + 1)? else { return None };
        text.chars().next().filter(|&letter| letter.is_ascii_punctuation() && letter != '_')
    }

    /// Whether two loads can give a file the same name.
    pub fn repeats(&self) -> bool {
        self.position("load_id").is_none() && !self.tells_files_apart()
    }

    /// If not, a load makes one file for each table.
    pub fn tells_files_apart(&self) -> bool {
        self.position("file_id").is_some()
    }

    /// What the paths of all of a table's files start with.
    pub fn prefix(&self, job: &str, table: &str) -> String {
        let at = self.position("table_name").unwrap_or_default();
        let start = render(&self.0[..=at], [job, table, "", "", ""], DateTime::UNIX_EPOCH);
        start + &String::from_iter(self.separator_after(at))
    }

    /// It lies inside the dataset, whatever the names are.
    pub fn path(
        &self,
        job: &str,
        table: &str,
        [load_id, file_id, extension]: [&str; 3],
        time: DateTime<Utc>,
    ) -> Result<String> {
        let path = render(&self.0, [job, table, load_id, file_id, extension], time);
        let is_unfit = |name: &str| {
            matches!(name, "" | "." | "..")
                || name.len() > MAX_NAME_BYTES
                || name.contains(|letter: char| letter.is_control() || letter == '\\')
        };
        if path.split('/').any(is_unfit)
            || path.starts_with("_freshet/")
            || path.starts_with("_dlt_")
        {
            return Err(Error::usage(format!("{path:?} cannot be the path of a file in the dataset"))
                .with_hint(format!("no part of it may be empty, `.`, `..`, or over {MAX_NAME_BYTES} bytes, and the folders _freshet and _dlt_… are reserved")));
        }
        Ok(path)
    }
}

fn parts(mut rest: &str, extra: &BTreeMap<String, String>) -> Result<Vec<Part>> {
    let (mut parts, mut text) = (Vec::new(), String::new());
    while let Some((before, after)) = rest.split_once('{') {
        let (name, after) =
            after.split_once('}').ok_or_else(|| Error::usage("a `{` has no `}`"))?;
        (text, rest) = (text + before, after);
        if OF_FILE.contains(&name) || time_part(name, DateTime::UNIX_EPOCH).is_some() {
            parts.extend([
                Part::Text(std::mem::take(&mut text)),
                Part::Placeholder(name.to_owned()),
            ]);
            continue;
        }
        text += extra.get(name).ok_or_else(|| {
            Error::usage(format!("{{{name}}} is not a placeholder")).with_hint(format!(
                "there are {}, curr_date, timestamp and parts of the date such as YYYY; define others in `extra_placeholders`",
                OF_FILE.join(", ")
            ))
        })?;
    }
    parts.push(Part::Text(text + rest));
    Ok(parts)
}

/// `values` are those of [`OF_FILE`].
fn render(parts: &[Part], values: [&str; 5], time: DateTime<Utc>) -> String {
    let spell = |part: &Part| match part {
        Part::Text(text) => text.clone(),
        Part::Placeholder(name) => match OF_FILE.iter().position(|own| own == name) {
            Some(at) => values[at].to_owned(),
            None => time_part(name, time).unwrap_or_default(),
        },
    };
    parts.iter().map(spell).collect()
}

fn time_part(name: &str, time: DateTime<Utc>) -> Option<String> {
    if name == "Q" {
        return Some(time.quarter().to_string());
    }
    let (_, format) = OF_TIME.iter().find(|(own, _)| *own == name)?;
    let mut text = time.format(format).to_string().to_lowercase();
    if name.starts_with('S') || name == "dd" {
        text.truncate(name.len());
    }
    Some(text)
}
