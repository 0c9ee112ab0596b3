//! Destinations take sealed packages. They also keep the seals, and so decide what is loaded.

mod delta;
mod seals;

use std::path::{Path, PathBuf};

pub use seals::Seals;

use crate::error::{Error, Result};
use crate::job::{DestinationConfig, WriteDisposition};
use crate::package::{DataFile, Package, TableLoad};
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

    /// Applies a sealed package to one table, atomically and durably. If the table has the
    /// package already, from this host or another, nothing happens.
    fn commit(
        &self,
        package: &Package,
        table: &TableLoad,
        disposition: WriteDisposition,
    ) -> Result<Outcome>;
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
}

impl StoredTable {
    pub fn check_writable(&self, disposition: WriteDisposition) -> Result<()> {
        let is_kept = self.is_append_only && disposition == WriteDisposition::Replace;
        match self.obstacle.as_deref().or(is_kept.then_some("it is append-only")) {
            Some(obstacle) => Err(Error::system(format!(
                "cannot write to `{}`, because {obstacle}",
                self.schema.name
            ))
            .with_hint("load into another table or dataset")),
            None => Ok(()),
        }
    }
}

pub enum Outcome {
    Committed(Commit),
    AlreadyThere,
    /// Another writer has meanwhile given one of the package's columns another type.
    Mismatch(TableSchema),
}

pub struct Commit {
    pub version: u64,
    pub added: Vec<Column>,
    pub attempts: u32,
}

pub fn open(config: &DestinationConfig) -> Box<dyn Destination> {
    Box::new(delta::Delta::new(Storage::local(config.dataset_path())))
}
