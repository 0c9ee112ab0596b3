//! What is remembered of each loaded file. Seals carry it, and the state mirrors it.

use serde::{Deserialize, Serialize};

use crate::format::Digest;

/// What the file system says of a file. While it stays the same, so does the content.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    /// In Unix nanoseconds.
    pub modified: i64,
    /// Moves with every write, even one that puts `modified` back.
    pub changed: i64,
    pub identity: Option<Identity>,
}

/// Follows a file through renames, where the file system can tell.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub inode: i64,
    /// In Unix nanoseconds.
    pub born: i64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FileRecord {
    pub name: String,
    pub stamp: Stamp,
    pub digest: Digest,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LedgerChanges {
    /// Removed before `files` are added.
    pub forgotten: Vec<String>,
    pub files: Vec<FileRecord>,
}
