//! Delta Lake tables in the profile that every Fabric engine reads.

mod actions;
mod advice;
mod commit;
mod contents;
mod log;
pub(super) mod merge;
mod obstacles;
mod target;
mod undo;
mod upkeep;

use std::path::{Path, PathBuf};

use arrow::array::ArrayRef;

use super::recent::Recent;
use super::{
    AsOf, Commit, Contents, Destination, DltTable, Publisher, Seals, StoredTable, Stores, Upkeep,
    Upkept, Workshop, dlt,
};
use crate::error::{At, Error, Result};
use crate::fabric::{self, Lakehouse};
use crate::job::DestinationConfig;
use crate::package::{DataFile, Package, ResourceLoad, TableLoad};
use crate::parallel;
use crate::schema::{Column, TableSchema};
use crate::storage::{Location, Storage};
use commit::Loader;
use log::{DATASET_PROPERTY, Head, Log, file_name};
use merge::Side;

pub struct Delta {
    tables: Storage,
    /// Where `_freshet` lies.
    own: Storage,
    seals: Seals,
    /// The dataset's name, if it lies in a lakehouse's Tables/. Fabric shows any folder there that
    /// is not a table as "Unidentified".
    scanned_dataset: Option<String>,
    publisher: Option<Publisher>,
    heads: Recent<Head>,
    names: Recent<Vec<String>>,
}

impl Delta {
    pub fn open(root: &Location, config: &DestinationConfig) -> Result<Self> {
        let (dataset, is_scanned) =
            (fabric::open(&root.join(&config.dataset))?, config.is_in_lakehouse_tables());
        let (tables, own) = match Lakehouse::of(&dataset).filter(|_| is_scanned) {
            Some(lakehouse) => {
                let folder = lakehouse.tables_folder(&config.schema)?;
                (lakehouse.folder(&folder)?, lakehouse.folder(&format!("Files/_freshet/{folder}"))?)
            }
            None => (dataset.clone(), dataset),
        };
        let (seals, publisher) = (Seals::new(own.clone()), Publisher::of(&tables, config));
        Ok(Self {
            tables,
            own,
            seals,
            scanned_dataset: is_scanned.then(|| config.dataset.clone()),
            publisher,
            heads: Recent::default(),
            names: Recent::default(),
        })
    }

    fn folder(&self, table: &str) -> Storage {
        if table.starts_with("_freshet") { &self.own } else { &self.tables }.within(table)
    }

    fn log<'a>(&'a self, table: &'a str) -> Result<Log<'a>> {
        Log::open(self.folder(table), table, &self.heads)
    }

    fn with_log<T>(&self, table: &str, work: impl FnOnce(&Log) -> Result<T>) -> Result<T> {
        self.log(table).and_then(|log| work(&log)).at(format!("table `{table}`"))
    }

    /// The table's rows, a column and that column's greatest value, if there is one.
    fn peak(
        &self,
        table: &str,
        column: &str,
        workshop: &Workshop,
    ) -> Result<Option<(Side, Column, ArrayRef)>> {
        let log = self.log(table)?;
        let Some(head) = log.head()? else { return Ok(None) };
        let columns = log.describe(&head, "")?.schema.columns;
        let side = Side::open(&log, columns, log.files(head.version())?, workshop)?;
        let Some(column) = side.column(column).cloned() else { return Ok(None) };
        Ok(side.extreme(&column, true, workshop)?.map(|value| (side, column, value)))
    }
}

impl Destination for Delta {
    fn url(&self, table: &str) -> String {
        self.folder(table).location.url()
    }

    fn check(&self) -> Result<()> {
        self.table_names()?;
        self.own.probe()
    }

    fn advice(&self, table: &str, workshop: &Workshop) -> Result<Vec<String>> {
        self.with_log(table, |log| advice::advice(log, workshop))
    }

    fn seals(&self) -> &Seals {
        &self.seals
    }

    fn look_ahead(&self, job: &str, last_seal: u64, tables: &[String]) -> Result<()> {
        let (threads, paths) =
            (self.tables.parallelism(), Seals::first_paths(job, last_seal, tables));
        let read = |at: usize| match at.checked_sub(tables.len()).map(|at| paths.get(at)) {
            // A table that cannot be read is dealt with when it is needed.
            None => self.with_log(&tables[at], |log| log.head()).map(drop).or(Ok(())),
            Some(Some(path)) => self.own.get(path).map(|file| self.seals.ahead.put(path, file)),
            Some(None) => self.table_names().map(drop),
        };
        parallel::map(threads, if threads > 1 { tables.len() + paths.len() + 1 } else { 0 }, read)
            .map(drop)
    }

    fn refresh(&self) {
        self.heads.clear();
        self.names.clear();
        self.seals.ahead.clear();
    }

    fn is_from_dlt(&self, records: bool) -> Result<bool> {
        if self.seals.is_marked_from_dlt()? {
            return Ok(true);
        }
        if !self.table_names()?.iter().any(|name| name == dlt::LOADS) {
            return Ok(false);
        }
        // Another job may have left the mark just now, which comes before any other file.
        if !self.seals.jobs()?.is_empty() {
            return self.seals.is_marked_from_dlt();
        }
        records.then(|| self.seals.mark_from_dlt()).transpose().map(|_| true)
    }

    fn dlt_table(&self, name: &str) -> Result<Option<DltTable>> {
        let has_dlt = self.table_names()?.iter().any(|name| name == dlt::LOADS);
        if has_dlt { DltTable::read(&self.tables, name) } else { Ok(None) }
    }

    fn table_names(&self) -> Result<Vec<String>> {
        let list = || self.tables.list("").inspect(|names| self.names.put("", names.clone()));
        self.names.get("").map_or_else(list, Ok)
    }

    fn table(&self, name: &str, job: &str) -> Result<Option<StoredTable>> {
        self.with_log(name, |log| {
            let Some(head) = log.head()? else { return Ok(None) };
            let mut table = log.describe(&head, job)?;
            let own = head.table_configuration().metadata().configuration().get(DATASET_PROPERTY);
            if let Some((other, _)) =
                own.zip(self.scanned_dataset.as_ref()).filter(|(own, ours)| own != ours)
            {
                table.obstacle = Some(format!(
                    "it belongs to the dataset `{other}`, which shares this folder of the lakehouse"
                ));
            }
            Ok(Some(table))
        })
    }

    fn contents(&self, table: &str, as_of: Option<AsOf>) -> Result<Option<Contents>> {
        self.with_log(table, |log| contents::contents(log, as_of))
    }

    fn check_vacant(&self, table: &str, _: &str) -> Result<()> {
        if !self.table_names()?.iter().any(|name| name == table) {
            return Ok(());
        }
        let files = self.folder(table).files("", true)?;
        let foreign = files
            .iter()
            .find(|(path, _)| upkeep::is_data(path) && !Package::is_file_name(file_name(path)));
        // Another writer may have made the table just now.
        self.heads.clear();
        match foreign {
            Some((path, _)) if self.table(table, "")?.is_none() => Err(Error::input(format!("the folder of the new table `{table}` holds {path}, which is not part of a Delta table"))
                .with_hint("move such files to the source, or give the resource or the dataset another name")),
            _ => Ok(()),
        }
    }

    fn reserve(&self, package: &Package) -> Result<()> {
        self.own.probe_if_doubtful(package.number == 1)?;
        let Some(dataset) = &self.scanned_dataset else { return Ok(()) };
        package
            .resources
            .iter()
            .try_for_each(|resource| Loader::new(self, package, resource).found(dataset))
    }

    fn upload(&self, tables: &[&TableLoad], folder: &Path) -> Result<()> {
        self.names.clear();
        super::upload(tables, folder, |table| self.folder(table))
    }

    fn fetch(&self, table: &str, file: &DataFile, folder: &Path) -> Result<PathBuf> {
        self.folder(table).local_copy(&file.name, folder)
    }

    fn discard(&self, table: &TableLoad) -> Result<()> {
        self.folder(&table.name).delete(table.files.iter().map(|file| &file.name))
    }

    fn undo(&self, package: &Package, table: &TableLoad, only_checks: bool) -> Result<Option<u64>> {
        self.with_log(&table.name, |log| undo::undo(log, package, only_checks))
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
        self.peak(table, column, workshop)?
            .map_or(Ok(None), |(_, column, value)| merge::value_text(&column, &value))
    }

    fn rows_at_greatest(
        &self,
        table: &str,
        column: &str,
        wanted: &[Column],
        workshop: &Workshop,
    ) -> Result<Vec<ArrayRef>> {
        let Some((side, column, value)) = self.peak(table, column, workshop)? else {
            return Ok(Vec::new());
        };
        side.rows_with(&column, &value, wanted, workshop)
    }

    fn keep_up(&self, table: &str, upkeep: &Upkeep) -> Result<Upkept> {
        self.with_log(table, |log| upkeep::keep_up(self, log, upkeep))
    }

    fn stores(&self) -> Option<Stores> {
        Some(Stores { own: self.own.clone(), uploads: self.tables.clone() })
    }

    fn publisher(&self) -> Option<&Publisher> {
        self.publisher.as_ref()
    }

    fn commit(
        &self,
        package: &Package,
        resource: &ResourceLoad,
        workshop: &Workshop,
        on_commit: &mut dyn FnMut(&TableLoad, Commit) -> Result<()>,
    ) -> Result<Option<TableSchema>> {
        Loader::new(self, package, resource).load(workshop, on_commit)
    }
}
