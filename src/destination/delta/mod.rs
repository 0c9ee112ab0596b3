//! Delta Lake tables in the profile that every Fabric engine reads.

mod actions;
mod commit;
mod log;
mod merge;
mod obstacles;
mod target;
mod undo;

use std::path::{Path, PathBuf};

use super::{Commit, Destination, Seals, StoredTable, Workshop};
use crate::error::{At, Result};
use crate::package::{DataFile, Package, ResourceLoad, TableLoad};
use crate::schema::TableSchema;
use crate::storage::Storage;
use log::Log;
use merge::Side;

pub struct Delta {
    storage: Storage,
    seals: Seals,
}

impl Delta {
    pub fn new(storage: Storage) -> Self {
        Self { seals: Seals(storage.clone()), storage }
    }

    fn with_log<T>(&self, table: &str, work: impl FnOnce(&Log) -> Result<T>) -> Result<T> {
        Log::open(&self.storage, table).and_then(|log| work(&log)).at(format!("table `{table}`"))
    }
}

impl Destination for Delta {
    fn url(&self, table: &str) -> Result<String> {
        Ok(self.storage.folder_url(table)?.as_str().trim_end_matches('/').to_owned())
    }

    fn check(&self) -> Result<()> {
        self.storage.probe()
    }

    fn seals(&self) -> &Seals {
        &self.seals
    }

    fn table_names(&self) -> Result<Vec<String>> {
        self.storage.list("")
    }

    fn table(&self, name: &str, job: &str) -> Result<Option<StoredTable>> {
        self.with_log(name, |log| log.head()?.map(|head| log.describe(&head, job)).transpose())
    }

    fn upload(&self, table: &TableLoad, folder: &Path) -> Result<()> {
        let files: Vec<_> = table.files.iter().map(|file| folder.join(&file.name)).collect();
        self.storage.upload(&files, &table.name)
    }

    fn fetch(&self, table: &str, file: &DataFile) -> Result<PathBuf> {
        Ok(self.storage.local_path(&format!("{table}/{}", file.name)))
    }

    fn discard(&self, table: &TableLoad) -> Result<()> {
        table
            .files
            .iter()
            .try_for_each(|file| self.storage.delete(&format!("{}/{}", table.name, file.name)))
    }

    fn undo(&self, package: &Package, table: &str, only_checks: bool) -> Result<()> {
        self.with_log(table, |log| undo::undo(log, package, only_checks))
    }

    fn holds(&self, package: &Package, table: &str) -> Result<bool> {
        Ok(self.with_log(table, |log| undo::standing_commit(log, package))?.is_some())
    }

    fn is_overtaken(&self, package: &Package, table: &str) -> Result<bool> {
        self.with_log(table, |log| undo::is_overtaken(log, package))
    }

    fn sweep(&self, package: &Package, table: &str) -> Result<()> {
        self.with_log(table, |log| undo::sweep(log, package))
    }

    fn greatest(&self, table: &str, column: &str, workshop: &Workshop) -> Result<Option<String>> {
        let log = Log::open(&self.storage, table)?;
        let Some(head) = log.head()? else { return Ok(None) };
        let columns = log.describe(&head, "")?.schema.columns;
        let side = Side::open(&log, columns, log.files(head.version())?, workshop)?;
        let Some(column) = side.column(column) else { return Ok(None) };
        side.extreme(column, true, workshop)?
            .map_or(Ok(None), |value| merge::value_text(column, &value))
    }

    fn commit(
        &self,
        package: &Package,
        resource: &ResourceLoad,
        workshop: &Workshop,
        on_commit: &mut dyn FnMut(&TableLoad, Commit) -> Result<()>,
    ) -> Result<Option<TableSchema>> {
        commit::Loader::new(&self.storage, package, resource).load(workshop, on_commit)
    }
}
