//! A folder whose files are never on a disk.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::error::{At, Error, Result};

const ROOT: &str = "/dev/shm";

/// Each folder has one, so that a run clears away what a killed one has left.
pub fn twin_in_memory(folder: &Path) -> PathBuf {
    let digest = xxhash_rust::xxh3::xxh3_64(folder.as_os_str().as_encoded_bytes());
    Path::new(ROOT).join(format!("freshet-{digest:016x}"))
}

pub fn create_in_memory(folder: &Path) -> Result<PathBuf> {
    let twin = twin_in_memory(folder);
    let user = tempfile::tempfile_in(ROOT).and_then(|file| file.metadata()).at(ROOT)?.uid();
    let _ = std::fs::DirBuilder::new().mode(0o700).create(&twin);
    // Anyone could have made it.
    let found = twin.symlink_metadata().at(twin.display())?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o077 != 0 {
        return Err(Error::system(format!(
            "{} is not a folder of this user alone",
            twin.display()
        ))
        .with_hint("remove it"));
    }
    Ok(twin)
}
