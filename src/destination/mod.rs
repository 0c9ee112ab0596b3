//! Destinations take sealed packages. They also keep the seals, and so decide what is loaded.

mod contents;
mod delta;
mod dlt;
mod files;
mod pauses;
mod publisher;
mod recent;
mod seals;
mod warehouse;

use std::path::{Path, PathBuf};

use arrow::array::ArrayRef;
pub use contents::{
    AsOf, Body, Condition, Contents, ParquetFiles, Reader, StoredFile, Wanted, schema_of,
};
pub use dlt::DltTable;
use pauses::Pauses;
pub use publisher::Publisher;
pub use seals::Seals;
pub(crate) use seals::last_in_row;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::job::{DestinationConfig, Place, WriteDisposition, WriteRules};
use crate::package::{DataFile, Package, ResourceLoad, TableLoad};
use crate::parallel;
use crate::schema::{Column, TableSchema};
use crate::storage::Storage;

/// The methods that have a body are for what only some destinations do.
pub trait Destination {
    /// It never holds a secret.
    fn url(&self, table: &str) -> String;

    /// Tries whether the destination can be written to.
    fn check(&self) -> Result<()>;

    /// What Fabric would hide or cut in a table.
    fn advice(&self, _table: &str, _: &Workshop) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn seals(&self) -> &Seals;

    /// Reads side by side what a run of the job is about to ask for, one thing after another.
    fn look_ahead(&self, _job: &str, _last_seal: u64, _tables: &[String]) -> Result<()> {
        Ok(())
    }

    /// Forgets what it has read, because someone else has been at work.
    fn refresh(&self) {}

    /// Gives up any lock, since the run will now be busy with its source.
    fn release(&self) {}

    /// Whether dlt was here first, and so chose the names. The answer is recorded if `records`.
    fn is_from_dlt(&self, _records: bool) -> Result<bool> {
        Ok(false)
    }

    fn dlt_table(&self, _name: &str) -> Result<Option<DltTable>> {
        Ok(None)
    }

    /// The names that may be tables.
    fn table_names(&self) -> Result<Vec<String>>;

    /// The table as it is now, seen from `job`.
    fn table(&self, name: &str, job: &str) -> Result<Option<StoredTable>>;

    /// None if there is no such table.
    fn contents(&self, table: &str, as_of: Option<AsOf>) -> Result<Option<Contents>>;

    /// Refuses a new table in a place that holds other data.
    fn check_vacant(&self, _table: &str, _job: &str) -> Result<()> {
        Ok(())
    }

    /// Claims the number of the package that is staged in `folder`, unless another package has it.
    /// A destination with transactions loads the rows in the same step, and gives those commits.
    fn seal(
        &self,
        package: &Package,
        folder: &Path,
        _: &Workshop,
    ) -> Result<Option<Vec<(String, Commit)>>> {
        self.reserve(package)?;
        self.upload(&Vec::from_iter(package.tables()), folder)?;
        crate::faults::failpoint("uploaded");
        Ok(self.seals().claim(package)?.then(Vec::new))
    }

    /// Prepares for the uploads of a package that is not sealed yet.
    fn reserve(&self, _: &Package) -> Result<()> {
        Ok(())
    }

    /// Puts the files in `folder/<table>` in place, durably but unseen by readers. It may be called twice.
    fn upload(&self, _: &[&TableLoad], _folder: &Path) -> Result<()> {
        Ok(())
    }

    /// A local path from which an uploaded file can be read, in `folder` if it takes a download.
    fn fetch(&self, _table: &str, file: &DataFile, _folder: &Path) -> Result<PathBuf> {
        Err(Error::system("the destination keeps no files").at(&file.name))
    }

    /// Removes the uploads of a package that will never be sealed.
    fn discard(&self, _: &TableLoad) -> Result<()> {
        Ok(())
    }

    /// Takes back a package's commit with another one, if it has made one and that is safe.
    /// It may be called twice.
    /// Gives the version that takes its rows back, if it made one.
    fn undo(&self, package: &Package, table: &TableLoad, only_checks: bool) -> Result<Option<u64>>;

    /// Whether the table has a commit of the package that is not undone.
    fn holds(&self, package: &Package, table: &str) -> Result<bool>;

    /// Whether another writer has swapped rows of the table since the package was made.
    fn is_overtaken(&self, _: &Package, _table: &str) -> Result<bool> {
        Ok(false)
    }

    /// Removes files that were written under a loaded package's number and never committed.
    fn sweep(&self, _: &Package, _table: &str) -> Result<()> {
        Ok(())
    }

    /// The greatest value of a column, as text.
    fn greatest(&self, table: &str, column: &str, workshop: &Workshop) -> Result<Option<String>>;

    /// For a table of dlt's: an array for each of `wanted`, with the rows that have a column's greatest value.
    fn rows_at_greatest(
        &self,
        _table: &str,
        _column: &str,
        _wanted: &[Column],
        _: &Workshop,
    ) -> Result<Vec<ArrayRef>> {
        Ok(Vec::new())
    }

    fn keep_up(&self, table: &str, _: &Upkeep) -> Result<Upkept> {
        Ok(Upkept { table: table.to_owned(), ..Upkept::default() })
    }

    /// Where workers can put files. A database has no such place.
    fn stores(&self) -> Option<Stores> {
        None
    }

    /// Only a Fabric lakehouse has one.
    fn publisher(&self) -> Option<&Publisher> {
        None
    }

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

    /// Follows the package's last commit. It may be called twice.
    fn complete(&self, _: &Package) -> Result<()> {
        Ok(())
    }
}

pub struct Stores {
    /// The folder that holds `_freshet`.
    pub own: Storage,
    /// It has a folder for each table, in which [`Destination::upload`] puts its files.
    pub uploads: Storage,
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

impl Workshop {
    fn each(&self, count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        parallel::fold(self.threads, count, |(), piece| work(piece), Ok).map(drop)
    }

    fn map<T: Send>(
        &self,
        count: usize,
        work: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        parallel::map(self.threads, count, work)
    }
}

pub struct Upkeep<'a> {
    pub effort: Effort,
    /// If not, only `freshet maintain` does more than write checkpoints.
    pub is_enabled: bool,
    pub is_merged_into: bool,
    /// A job that is known to have no unfinished package.
    pub finished_job: Option<&'a str>,
    pub workshop: &'a Workshop,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Effort {
    /// A checkpoint, and compaction if files have piled up.
    Routine,
    /// Vacuum and log clean-up too, after a table's first commit of the day.
    Daily,
    Full,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Upkept {
    pub table: String,
    pub files_compacted: usize,
    pub files_written: usize,
    pub files_deleted: usize,
    pub bytes_deleted: u64,
    pub log_files_deleted: usize,
    /// Why the table, or its compaction, was passed over.
    pub skipped: Option<String>,
}

impl Upkept {
    pub fn has_changes(&self) -> bool {
        self.files_compacted + self.files_deleted + self.log_files_deleted > 0
    }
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
    /// Whether freshet looks after it. None if another writer made it.
    pub upkeep: Option<bool>,
}

impl StoredTable {
    /// One that has none of Delta's features.
    fn plain(name: &str, columns: Vec<Column>, version: u64, last_package: Option<u64>) -> Self {
        Self {
            schema: TableSchema { name: name.to_owned(), columns, partition_by: Vec::new() },
            version,
            last_package,
            obstacle: None,
            is_append_only: false,
            has_change_feed: false,
            valid_to: None,
            upkeep: None,
        }
    }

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
    /// What the table now needs.
    pub upkeep: Option<Effort>,
}

/// What a run that changes stored rows did to a table.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub inserted: u64,
    pub updated: u64,
    /// Also those that were deleted softly, and closed versions.
    pub deleted: u64,
    pub unchanged: u64,
    /// Records that lost to another of the run with their primary key.
    #[serde(default)]
    pub duplicates: u64,
}

pub fn open(config: &DestinationConfig) -> Result<Box<dyn Destination>> {
    Ok(match &config.place {
        Place::Delta(root) => Box::new(delta::Delta::open(root, config)?),
        Place::Files(root, own) => {
            Box::new(files::Files::open(&root.join(&config.dataset), own.clone())?)
        }
        Place::Warehouse(own) => {
            Box::new(warehouse::Warehouse::open(own.clone(), &config.dataset)?)
        }
    })
}

/// Puts the files in `folder/<table>` into the folder that `target` gives for that table.
fn upload(
    tables: &[&TableLoad],
    folder: &Path,
    target: impl Fn(&str) -> Storage + Sync,
) -> Result<()> {
    let upload = |table: usize| {
        let TableLoad { name, files, .. } = tables[table];
        target(name).upload(
            &Vec::from_iter(files.iter().map(|file| folder.join(name).join(&file.name))),
            "",
        )
    };
    parallel::map(target("").parallelism(), tables.len(), upload).map(drop)
}
