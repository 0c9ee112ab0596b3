//! Destinations take sealed packages. They also keep the seals, and so decide what is loaded.

mod delta;
mod seals;

use std::path::{Path, PathBuf};

pub use seals::Seals;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::job::{DestinationConfig, WriteDisposition, WriteRules};
use crate::package::{DataFile, Package, ResourceLoad, TableLoad};
use crate::schema::{Column, TableSchema};
use crate::storage::Storage;

pub trait Destination {
    /// Names a table, or with an empty name the dataset. It never holds a secret.
    fn url(&self, table: &str) -> Result<String>;

    /// Tries whether the destination can be written to.
    fn check(&self) -> Result<()>;

    fn seals(&self) -> &Seals;

    /// The names that may be tables.
    fn table_names(&self) -> Result<Vec<String>>;

    /// The table as it is now, seen from `job`.
    fn table(&self, name: &str, job: &str) -> Result<Option<StoredTable>>;

    /// Puts a table's files in place, durably but unseen by readers. It may be called twice.
    fn upload(&self, table: &TableLoad, folder: &Path) -> Result<()>;

    /// A local path from which an uploaded file can be read.
    fn fetch(&self, table: &str, file: &DataFile) -> Result<PathBuf>;

    /// Removes the uploads of a package that will never be sealed.
    fn discard(&self, table: &TableLoad) -> Result<()>;

    /// Takes back a package's commit with another one, if it has made one and that is safe.
    /// It may be called twice.
    fn undo(&self, package: &Package, table: &str, only_checks: bool) -> Result<()>;

    /// Whether the table has a commit of the package that is not undone.
    fn holds(&self, package: &Package, table: &str) -> Result<bool>;

    /// Whether another writer has swapped rows of the table since the package was made.
    fn is_overtaken(&self, package: &Package, table: &str) -> Result<bool>;

    /// Removes files that were written under a loaded package's number and never committed.
    fn sweep(&self, package: &Package, table: &str) -> Result<()>;

    /// The greatest value of a column, as text.
    fn greatest(&self, table: &str, column: &str, workshop: &Workshop) -> Result<Option<String>>;

    /// Applies one resource of a sealed package to each of its tables, atomically and durably.
    /// A table that has the package already, from this host or another, is passed over.
    /// If another writer has meanwhile given a column another type, it gives that table's schema.
    fn commit(
        &self,
        package: &Package,
        resource: &ResourceLoad,
        workshop: &Workshop,
        on_commit: &mut dyn FnMut(&TableLoad, Commit) -> Result<()>,
    ) -> Result<Option<TableSchema>>;
}

/// What a destination may use while it works on stored rows.
pub struct Workshop {
    /// For temporary files. It need not exist, and the caller removes it.
    pub folder: PathBuf,
    pub threads: usize,
    /// How much each list of keys or values may hold before it goes to disk.
    pub spill_bytes: usize,
    /// The time of the run, in microseconds.
    pub now: i64,
}

#[derive(Debug, Clone)]
pub struct StoredTable {
    pub schema: TableSchema,
    pub version: u64,
    /// The number of the job's last package in this table.
    pub last_package: Option<u64>,
    /// Why freshet cannot add rows to this table, if so.
    pub obstacle: Option<String>,
    pub is_append_only: bool,
    pub has_change_feed: bool,
    /// The column that closes a version, if the table keeps scd2 history.
    pub valid_to: Option<String>,
}

impl StoredTable {
    pub fn check_writable(&self, rules: &WriteRules) -> Result<()> {
        let is_scd2 = rules.disposition == WriteDisposition::Scd2;
        let elsewhere = "load into another table or dataset";
        let (obstacle, hint) = match (&self.obstacle, &self.valid_to) {
            (Some(obstacle), _) => (obstacle.clone(), elsewhere),
            _ if self.is_append_only && (rules.is_selective() || rules.replaces_all()) => {
                ("it is append-only".to_owned(), elsewhere)
            }
            _ if self.has_change_feed && rules.is_selective() => (
                "it has a change data feed, in which copied rows would show as changes".to_owned(),
                "append to it, or turn delta.enableChangeDataFeed off",
            ),
            (_, Some(column))
                if !(rules.replaces_all() || is_scd2 && rules.stamps.valid_to == self.valid_to) =>
            {
                (
                    format!("it keeps scd2 history that `{column}` closes"),
                    "go on with scd2 and the same audit columns, load into another table, or drop the history with one run of `replace`",
                )
            }
            _ => return Ok(()),
        };
        Err(Error::system(format!("cannot write to `{}`, because {obstacle}", self.schema.name))
            .with_hint(hint))
    }
}

pub struct Commit {
    pub version: u64,
    /// The columns that are new, or have new fields.
    pub added: Vec<Column>,
    pub attempts: u32,
    pub tally: Option<Tally>,
}

/// What a run that changes stored rows did to a table.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub inserted: u64,
    pub updated: u64,
    /// Also those that were deleted softly, and closed versions.
    pub deleted: u64,
    pub unchanged: u64,
}

pub fn open(config: &DestinationConfig) -> Box<dyn Destination> {
    Box::new(delta::Delta::new(Storage::local(config.dataset_path())))
}
