//! Finds the files that match a resource.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use foldhash::HashSet;
use object_store::ObjectMeta;
use walkdir::{DirEntry, WalkDir};

use super::disposal::ARCHIVE_MARK;
use crate::error::{At, Error, Result};
use crate::job::Resource;
use crate::ledger::{Identity, Stamp};
use crate::parallel;

#[derive(Debug, Clone)]
pub struct Listed {
    pub name: String,
    /// For a remote file, where its copy goes.
    pub path: PathBuf,
    pub stamp: Stamp,
    pub remote: Option<Box<ObjectMeta>>,
}

impl Listed {
    /// When it was created, in Unix nanoseconds, if the file system says.
    pub fn born(&self) -> Option<i64> {
        Some(self.stamp.identity?.born)
    }

    /// When it last changed, in Unix nanoseconds. A copy may bring an old `modified` along.
    pub fn arrived(&self) -> i64 {
        if self.remote.is_some() { self.stamp.modified } else { self.stamp.changed }
    }
}

/// Hidden files, Office's lock files, and downloads or copies that are under way.
fn is_temporary(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    let endings: [&[u8]; 5] = [b".tmp", b".part", b".partial", b".filepart", b".crdownload"];
    name.starts_with(b".")
        || name.starts_with(b"~$")
        || endings.iter().any(|ending| name.ends_with(ending))
}

fn is_archive(folder: &Path) -> bool {
    folder.join(ARCHIVE_MARK).exists()
}

fn is_literal(part: &str) -> bool {
    !part.contains(['*', '?', '[', '{', '\\'])
}

/// Where a glob's files can be.
pub struct Pattern<'a> {
    parts: Vec<&'a str>,
    /// The folders that it spells out.
    pub start: String,
    /// How many levels below those it reaches.
    pub depth: usize,
}

impl<'a> Pattern<'a> {
    pub fn of(resource: &'a Resource) -> Self {
        let parts: Vec<&str> = resource.glob.split('/').collect();
        let literal = parts[..parts.len() - 1].iter().take_while(|part| is_literal(part)).count();
        let depth = if resource.glob.contains("**") { usize::MAX } else { parts.len() - literal };
        Self { start: parts[..literal].join("/"), depth, parts }
    }

    /// The one file that it names, or else its start.
    pub fn literal_part(&self) -> String {
        if self.parts.iter().all(|part| is_literal(part)) {
            self.parts.join("/")
        } else {
            self.start.clone()
        }
    }

    /// Whether a file or folder of this name is looked at. Spark keeps unfinished output in `_temporary`.
    pub fn enters(&self, name: &OsStr) -> bool {
        self.parts.iter().any(|part| name == *part)
            || !(is_temporary(name) || name == "_temporary" || name == "lost+found")
    }
}

/// Whether a listing would hold a file of this name.
pub fn is_input(resource: &Resource, name: &str) -> bool {
    resource.takes(name) && name.split('/').all(|part| Pattern::of(resource).enters(part.as_ref()))
}

/// Those of the names that a listing would hold. None if it takes a listing to tell.
pub fn list_only<'a>(
    root: &Path,
    names: impl Iterator<Item = &'a String>,
    resource: &Resource,
) -> Result<Option<Vec<Listed>>> {
    let (real_root, mut files) = (root.canonicalize().unwrap_or_default(), Vec::new());
    for name in names.filter(|name| is_input(resource, name)) {
        let (path, start) = (root.join(name), root.join(Pattern::of(resource).start));
        match path.canonicalize() {
            _ if path.ancestors().skip(1).take_while(|folder| *folder != start).any(is_archive) => {
            }
            Ok(real) if real != real_root.join(name) => return Ok(None),
            Ok(real) if real.is_file() => files.extend(one(name, &path)?),
            _ => {}
        }
    }
    Ok(Some(files))
}

/// None if the file is gone.
pub fn one(name: &str, path: &Path) -> Result<Option<Listed>> {
    Ok(stamp(path)?.map(|stamp| Listed {
        name: name.to_owned(),
        path: path.to_owned(),
        stamp,
        remote: None,
    }))
}

/// The files under `root` that match, sorted by name. Names are relative to `root`.
pub fn list(root: &Path, resource: &Resource, own_folders: &[PathBuf]) -> Result<Vec<Listed>> {
    let pattern = Pattern::of(resource);
    let (start, depth) = (root.join(&pattern.start), pattern.depth);
    let is_wanted = |entry: &DirEntry| {
        let is_ours = entry.file_type().is_dir()
            && (own_folders.iter().any(|own| own == entry.path()) || is_archive(entry.path()));
        entry.depth() == 0 || pattern.enters(entry.file_name()) && !is_ours
    };
    let (mut names, mut has_links) = (Vec::new(), false);
    for entry in
        WalkDir::new(start).follow_links(true).max_depth(depth).into_iter().filter_entry(is_wanted)
    {
        let entry = match entry {
            Err(error)
                if error.io_error().is_none_or(|error| error.kind() == ErrorKind::NotFound) =>
            {
                continue;
            }
            entry => entry?,
        };
        has_links |= entry.depth() > 0 && entry.path_is_symlink();
        let relative = entry.path().strip_prefix(root)?;
        if entry.file_type().is_file() && resource.takes(&relative.to_string_lossy()) {
            let name = relative.to_str().ok_or_else(|| {
                Error::input("the file's name is not UTF-8")
                    .at(relative.display())
                    .with_hint("rename the file")
            })?;
            names.push(name.to_owned());
        }
    }
    names.sort_unstable();
    let listed = parallel::map_files(&names, |name| one(name, &root.join(name)))?;
    let mut files = Vec::from_iter(listed.into_iter().flatten());
    if has_links {
        drop_aliases(&mut files, &root.canonicalize()?);
    }
    Ok(files)
}

/// A link such as `latest` must not bring a file in twice. Its own name wins, or else the first.
fn drop_aliases(files: &mut Vec<Listed>, root: &Path) {
    let real: Vec<PathBuf> = files
        .iter()
        .map(|file| file.path.canonicalize().unwrap_or_else(|_| file.path.clone()))
        .collect();
    let is_own: Vec<bool> =
        files.iter().zip(&real).map(|(file, real)| root.join(&file.name) == *real).collect();
    let mut seen: HashSet<&PathBuf> =
        real.iter().zip(&is_own).filter_map(|(real, is_own)| is_own.then_some(real)).collect();
    let mut is_kept = real.iter().zip(&is_own).map(|(real, &is_own)| is_own || seen.insert(real));
    files.retain(|_| is_kept.next().unwrap_or(true));
}

/// None if the file is gone.
pub fn stamp(path: &Path) -> Result<Option<Stamp>> {
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        metadata => Ok(Some(stamp_of(&metadata.at(path.display())?))),
    }
}

fn stamp_of(metadata: &Metadata) -> Stamp {
    let nanos =
        |seconds: i64, nanos: i64| seconds.saturating_mul(1_000_000_000).saturating_add(nanos);
    let born = metadata.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
    Stamp {
        size: metadata.len(),
        modified: nanos(metadata.mtime(), metadata.mtime_nsec()),
        changed: nanos(metadata.ctime(), metadata.ctime_nsec()),
        identity: born
            .map(|born| Identity { inode: metadata.ino() as i64, born: born.as_nanos() as i64 }),
    }
}
