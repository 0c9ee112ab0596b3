//! `after_load`: takes a loaded file away, unless it is no longer what was loaded.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::listing::{self, Listed};
use super::writers::has_writer;
use crate::error::Result;
use crate::job::AfterLoad;
use crate::storage::link_or_copy_file;

/// No listing enters a folder that holds this, so that no job loads its files a second time.
pub const ARCHIVE_MARK: &str = ".freshet-archive";

fn hidden_beside(path: &Path) -> PathBuf {
    path.with_file_name(format!(".freshet-{}", uuid::Uuid::new_v4()))
}

/// False if the file has changed. It is judged under a hidden name, where no new writer finds it.
pub fn dispose(file: &Listed, root: &Path, how: &AfterLoad) -> Result<bool> {
    if listing::stamp(&file.path)?.as_ref() != Some(&file.stamp)
        || has_writer(&file.path) == Some(true)
    {
        return Ok(false);
    }
    let is_taken = |name: &str| Ok(root.join(name).exists());
    let mut archived = None;
    if let AfterLoad::MoveTo(folder) = how {
        let (target, mark) = (
            root.join(free_name(&format!("{folder}/{}", file.name), is_taken)?),
            root.join(folder).join(ARCHIVE_MARK),
        );
        if !mark.exists() {
            fs::create_dir_all(root.join(folder)).and_then(|()| fs::write(mark, ""))?;
        }
        let copy = TempPath::try_from_path(hidden_beside(&target))?;
        link_or_copy_file(&file.path.canonicalize()?, &copy)?;
        archived = Some((copy, target));
    }
    let (aside, before) = (hidden_beside(&file.path), &file.stamp);
    fs::rename(&file.path, &aside)?;
    let is_same = has_writer(&aside) != Some(true)
        && listing::stamp(&aside)?.is_some_and(|now| {
            (now.size, now.modified, &now.identity)
                == (before.size, before.modified, &before.identity)
        });
    match (is_same, archived) {
        (true, Some((copy, target))) => link_or_copy_file(&copy, &target)?,
        (true, None) => {}
        // A link never takes the place of a newer file.
        (false, _) if fs::hard_link(&aside, &file.path).is_ok() => {}
        (false, _) => {
            return Ok(
                fs::rename(&aside, root.join(free_name(&file.name, is_taken)?)).map(|()| false)?
            );
        }
    }
    Ok(fs::remove_file(aside).map(|()| is_same)?)
}

/// A name that an earlier delivery has taken gets the time added.
pub fn free_name(name: &str, is_taken: impl Fn(&str) -> Result<bool>) -> Result<String> {
    let dot = name.rfind('.').filter(|&dot| !name[dot..].contains('/')).unwrap_or(name.len());
    let time = chrono::Utc::now().format("%Y%m%dT%H%M%S%.6fZ");
    Ok(if is_taken(name)? {
        format!("{}.{time}{}", &name[..dot], &name[dot..])
    } else {
        name.to_owned()
    })
}
