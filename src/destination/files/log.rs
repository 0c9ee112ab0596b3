//! The record of a table of plain files: `_freshet/_tables/<table>/<n>.json`, one for each commit.
//!
//! An entry is created once, so it is a compare-and-swap. The newest says all but which files there are.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::destination::last_in_row;
use crate::error::{At, Error, Result};
use crate::job::{Codec, FileFormat};
use crate::package::Package;
use crate::schema::Column;
use crate::storage::Storage;
use crate::version::check_format;

pub const FOLDER: &str = "_freshet/_tables";
const FORMAT_VERSION: u32 = 1;

pub struct Log {
    storage: Storage,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    format_version: u32,
    /// From 1.
    pub version: u64,
    pub job: String,
    pub package: u64,
    pub time: DateTime<Utc>,
    /// It takes the package back, or keeps it out.
    pub is_undo: bool,
    pub columns: Vec<Column>,
    pub last_packages: BTreeMap<String, u64>,
    /// The version that last emptied the table, or else the first.
    pub since: u64,
    pub added: Vec<Placed>,
    pub removed: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Placed {
    /// From the dataset's folder.
    pub path: String,
    pub format: FileFormat,
    pub codec: Codec,
    pub rows: u64,
}

impl Entry {
    /// The entry that follows `head` and changes nothing yet.
    pub fn after(head: Option<&Self>, package: &Package) -> Self {
        let mut last_packages = head.map(|head| head.last_packages.clone()).unwrap_or_default();
        let last = last_packages.entry(package.job.clone()).or_default();
        *last = package.number.max(*last);
        Self {
            format_version: FORMAT_VERSION,
            version: head.map_or(1, |head| head.version + 1),
            job: package.job.clone(),
            package: package.number,
            time: Utc::now(),
            is_undo: false,
            columns: head.map(|head| head.columns.clone()).unwrap_or_default(),
            last_packages,
            since: head.map_or(1, |head| head.since),
            added: Vec::new(),
            removed: Vec::new(),
        }
    }

    pub fn has(&self, package: &Package) -> bool {
        self.last_packages.get(&package.job) >= Some(&package.number)
    }

    pub fn replaces(&self) -> bool {
        self.since == self.version && self.version > 1
    }
}

impl Log {
    pub fn open(dataset: &Storage, table: &str) -> Self {
        Self { storage: dataset.within(FOLDER).within(table) }
    }

    pub fn head(&self) -> Result<Option<Entry>> {
        match last_in_row(|version| Ok(self.storage.head(&format!("{version}.json"))?.is_some()))? {
            0 => Ok(None),
            version => self.entry(version).map(Some),
        }
    }

    fn entry(&self, version: u64) -> Result<Entry> {
        let path = format!("{version}.json");
        let read = || {
            let json = self.storage.get(&path)?.ok_or_else(|| Error::system("the file is gone"))?;
            check_format(&json, FORMAT_VERSION)?;
            Result::<_>::Ok(serde_json::from_slice(&json)?)
        };
        read().at(self.storage.location.join(&path).url())
    }

    /// False if its version exists.
    pub fn append(&self, entry: &Entry) -> Result<bool> {
        self.storage.claim(&format!("{}.json", entry.version), serde_json::to_vec(entry)?.into())
    }

    /// From `head` back to the first.
    pub fn back_from(&self, head: &Entry) -> impl Iterator<Item = Result<Entry>> {
        let earlier = (1..head.version).rev().map(|version| self.entry(version));
        std::iter::once(Ok(head.clone())).chain(earlier)
    }

    /// The newest entry that commits the package or takes it back.
    pub fn entry_of(&self, head: &Entry, package: &Package) -> Result<Option<Entry>> {
        for entry in self.back_from(head) {
            match entry? {
                entry if !entry.has(package) => break,
                entry if (&entry.job, entry.package) == (&package.job, package.number) => {
                    return Ok(Some(entry));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// The entry that commits the package, unless that has been taken back.
    pub fn standing(&self, package: &Package) -> Result<Option<Entry>> {
        let own = self.head()?.map_or(Ok(None), |head| self.entry_of(&head, package))?;
        Ok(own.filter(|own| !own.is_undo))
    }

    /// Those that the table has at `head`, the oldest first.
    pub fn files(&self, head: &Entry) -> Result<Vec<Placed>> {
        let (count, read) =
            ((head.version - head.since) as usize, |at| self.entry(head.since + at as u64));
        let mut files: Vec<Placed> = Vec::new();
        for entry in
            crate::parallel::map(self.storage.parallelism(), count, read)?.iter().chain([head])
        {
            if entry.is_undo {
                files.retain(|file| !entry.removed.contains(&file.path));
            }
            files.extend_from_slice(&entry.added);
        }
        Ok(files)
    }
}
