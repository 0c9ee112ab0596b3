//! `after_load`: takes a loaded file away, unless it is no longer what was loaded.

use std::fs;
use std::path::Path;

use super::listing::{self, Listed};
use super::writers::has_writer;
use crate::error::Result;
use crate::job::AfterLoad;
use crate::storage::link_or_copy_file;

/// False if the file has changed. It is first set aside under a hidden name, so that a delivery
/// which takes its name at the last moment is neither checked nor lost.
pub fn dispose(file: &Listed, root: &Path, how: &AfterLoad) -> Result<bool> {
    if listing::stamp(&file.path)?.as_ref() != Some(&file.stamp)
        || has_writer(&file.path) == Some(true)
    {
        return Ok(false);
    }
    if let AfterLoad::MoveTo(folder) = how {
        let is_other = |name: &str| {
            Ok(root.join(name).metadata().is_ok_and(|found| !is_same_file(&found, &file.path)))
        };
        link_or_copy_file(&file.path, &root.join(free_name(folder, &file.name, is_other)?))?;
    }
    let aside = file.path.with_file_name(format!(".freshet-{}", uuid::Uuid::new_v4()));
    fs::rename(&file.path, &aside)?;
    let before = (file.stamp.size, file.stamp.modified, &file.stamp.identity);
    let is_same = listing::stamp(&aside)?
        .is_some_and(|now| (now.size, now.modified, &now.identity) == before);
    if !is_same {
        fs::hard_link(&aside, &file.path).or_else(|error| {
            if file.path.exists() { Err(error) } else { fs::rename(&aside, &file.path) }
        })?;
    }
    let _ = fs::remove_file(aside);
    Ok(is_same)
}

fn is_same_file(found: &fs::Metadata, path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    path.metadata().is_ok_and(|own| (own.dev(), own.ino()) == (found.dev(), found.ino()))
}

/// A name that an earlier delivery has taken gets the time added.
pub fn free_name(
    folder: &str,
    name: &str,
    is_taken: impl Fn(&str) -> Result<bool>,
) -> Result<String> {
    let plain = format!("{}/{name}", folder.trim_end_matches('/'));
    let dot = plain.rfind('.').filter(|&dot| !plain[dot..].contains('/')).unwrap_or(plain.len());
    let time = chrono::Utc::now().format("%Y%m%dT%H%M%S%.6fZ");
    Ok(if is_taken(&plain)? { format!("{}.{time}{}", &plain[..dot], &plain[dot..]) } else { plain })
}
