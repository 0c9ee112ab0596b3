//! Delta Lake tables in the profile that every Fabric engine reads.

mod commit;
mod log;

use std::path::{Path, PathBuf};

use super::{Destination, Outcome, Seals, StoredTable};
use crate::error::{At, Result};
use crate::job::WriteDisposition;
use crate::package::{DataFile, Package, TableLoad};
use crate::storage::Storage;
use log::Log;

pub struct Delta {
    storage: Storage,
    seals: Seals,
}

impl Delta {
    pub fn new(storage: Storage) -> Self {
        Self { seals: Seals(storage.clone()), storage }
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
        let read = || {
            let log = Log::open(&self.storage, name)?;
            log.head()?.map(|head| log.describe(&head, job)).transpose()
        };
        read().at(format!("table `{name}`"))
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

    fn commit(
        &self,
        package: &Package,
        table: &TableLoad,
        disposition: WriteDisposition,
    ) -> Result<Outcome> {
        Log::open(&self.storage, &table.name)
            .and_then(|log| commit::commit(&log, package, table, disposition))
            .at(format!("table `{}`", table.name))
    }
}
