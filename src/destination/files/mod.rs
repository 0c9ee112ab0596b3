//! Plain Parquet, JSONL or CSV files, named by a layout.
//!
//! A package's files wait in `_freshet/_staged` until it is sealed. A small log for each table says
//! which files it has, so nothing is ever deleted that freshet did not put there.

mod commit;
mod log;
mod read;

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chrono::{TimeDelta, Utc};

use super::contents::{greatest_in, only_newest};
use super::{
    AsOf, Body, Commit, Contents, Destination, ParquetFiles, Reader, Seals, StoredFile,
    StoredTable, Stores, Upkeep, Upkept, Wanted, Workshop, schema_of, upload,
};
use crate::error::{At, Error, Result};
use crate::job::{FileFormat, FileLayout, FilesConfig};
use crate::package::{Bounds, DataFile, Package, ResourceLoad, TableLoad};
use crate::schema::{Column, TableSchema};
use crate::storage::{Location, Storage};
use commit::Outcome;
use log::{Entry, Log};
use read::FileReader;

const STAGED: &str = "_freshet/_staged";
/// For the uploads of a package that was aborted, or never sealed.
const STAGED_LIFE: TimeDelta = TimeDelta::days(7);

pub struct Files {
    storage: Storage,
    config: Arc<FilesConfig>,
    seals: Seals,
}

fn staged_path(table: &str, file: &DataFile) -> String {
    format!("{STAGED}/{table}/{}", file.name)
}

impl Files {
    pub fn open(dataset: &Location, config: Arc<FilesConfig>) -> Result<Self> {
        let storage = crate::fabric::open(dataset)?;
        Ok(Self { seals: Seals::new(storage.clone()), storage, config })
    }

    fn log(&self, table: &str) -> Log {
        Log::open(&self.storage, table)
    }

    /// None if no load has made the table.
    fn head(&self, table: &str) -> Result<Option<Entry>> {
        Ok(self.log(table).head()?.filter(|head| !head.columns.is_empty()))
    }

    /// freshet appends to its own tables, whatever the job does.
    fn layout(&self, table: &str) -> Cow<'_, FileLayout> {
        match table.starts_with("_freshet") {
            true => Cow::Owned(FileLayout::default()),
            false => Cow::Borrowed(&self.config.layout),
        }
    }

    /// The files that are still there, since their readers may take them away.
    fn reader(&self, table: &str, head: &Entry) -> Result<FileReader> {
        let placed = self.log(table).files(head)?;
        let folder_of = |path: &str| path.rsplit_once('/').unwrap_or_default().0.to_owned();
        let mut folders = Vec::from_iter(placed.iter().map(|file| folder_of(&file.path)));
        folders.sort();
        folders.dedup();
        let list = |at: usize| self.storage.files(&folders[at], false);
        let listed = crate::parallel::map(self.storage.parallelism(), folders.len(), list)?;
        let sizes: HashMap<_, _> =
            listed.into_iter().flatten().map(|(path, found)| (path, found.size)).collect();
        let files =
            placed.into_iter().filter_map(|file| sizes.get(&file.path).map(|&size| (file, size)));
        Ok(FileReader { storage: self.storage.clone(), files: files.collect() })
    }
}

impl Destination for Files {
    fn url(&self, table: &str) -> String {
        self.storage.location.join(table).url()
    }

    fn check(&self) -> Result<()> {
        self.table_names()?;
        self.storage.probe()
    }

    fn seals(&self) -> &Seals {
        &self.seals
    }

    fn table_names(&self) -> Result<Vec<String>> {
        self.storage.list(log::FOLDER)
    }

    fn table(&self, name: &str, job: &str) -> Result<Option<StoredTable>> {
        Ok(self.head(name)?.map(|head| {
            StoredTable::plain(
                name,
                head.columns,
                head.version - 1,
                head.last_packages.get(job).copied(),
            )
        }))
    }

    fn contents(&self, table: &str, as_of: Option<AsOf>) -> Result<Option<Contents>> {
        let Some(head) = self.head(table)? else { return Ok(None) };
        only_newest(as_of)?;
        let reader = self.reader(table, &head)?;
        if reader.files.iter().any(|(file, _)| file.format != FileFormat::Parquet) {
            return Ok(Some(Contents {
                columns: head.columns,
                body: Body::Rows(reader.into_parts()),
            }));
        }
        let files = reader.files.into_iter().map(|(file, size)| StoredFile {
            path: file.path,
            size,
            rows: Some(file.rows),
            hidden: Default::default(),
            partition: HashMap::new(),
            bounds: Box::new(|_| Bounds::Unknown),
        });
        let files = ParquetFiles {
            storage: reader.storage,
            partition_by: Vec::new(),
            files: files.collect(),
        };
        Ok(Some(Contents { columns: head.columns, body: Body::Parquet(files) }))
    }

    fn check_vacant(&self, table: &str, job: &str) -> Result<()> {
        let layout = self.layout(table);
        layout.path(
            job,
            table,
            [&"0".repeat(23), &"0".repeat(16), &self.config.extension()],
            Utc::now(),
        )?;
        let prefix = layout.prefix(job, table);
        let (folder, start) = prefix.rsplit_once('/').unwrap_or(("", &prefix));
        let names = self.storage.list(folder)?;
        // Another job that is making the table has staged its files before it places them.
        let is_ours = || {
            Ok::<_, Error>(
                !self.storage.files(&format!("{STAGED}/{table}"), false)?.is_empty()
                    || self.log(table).head()?.is_some(),
            )
        };
        match names.iter().find(|name| name.starts_with(start) && !name.starts_with('.')) {
            Some(name) if !is_ours()? => Err(Error::input(format!(
                "the place of the new table `{table}` holds {name}, which freshet did not write"
            ))
            .with_hint("move such files away, or give the resource or the dataset another name")),
            _ => Ok(()),
        }
    }

    fn reserve(&self, package: &Package) -> Result<()> {
        self.storage.probe_if_doubtful(package.number == 1)
    }

    fn upload(&self, tables: &[&TableLoad], folder: &Path) -> Result<()> {
        upload(tables, folder, |table| self.storage.within(STAGED).within(table))
    }

    fn fetch(&self, table: &str, file: &DataFile, folder: &Path) -> Result<PathBuf> {
        self.storage.within(STAGED).within(table).local_copy(&file.name, folder)
    }

    fn discard(&self, table: &TableLoad) -> Result<()> {
        self.storage.delete(table.files.iter().map(|file| staged_path(&table.name, file)))
    }

    fn undo(&self, package: &Package, table: &TableLoad, only_checks: bool) -> Result<Option<u64>> {
        self.take_back(package, table, only_checks)
    }

    fn holds(&self, package: &Package, table: &str) -> Result<bool> {
        Ok(self.log(table).standing(package)?.is_some())
    }

    fn is_overtaken(&self, package: &Package, table: &str) -> Result<bool> {
        let log = self.log(table);
        let Some(head) = log.head()? else { return Ok(false) };
        for entry in log.back_from(&head) {
            match entry? {
                entry if entry.time < package.created_at => break,
                entry if entry.replaces() && entry.job != package.job => return Ok(true),
                _ => {}
            }
        }
        Ok(false)
    }

    fn greatest(&self, table: &str, column: &str, _: &Workshop) -> Result<Option<String>> {
        let Some(head) = self.head(table)? else { return Ok(None) };
        let Some(column): Option<&Column> = head.columns.iter().find(|own| own.name == column)
        else {
            return Ok(None);
        };
        let wanted = Wanted {
            schema: schema_of(std::slice::from_ref(column)),
            conditions: Vec::new(),
            limit: None,
        };
        greatest_in(self.reader(table, &head)?.read(&wanted)?, column)
    }

    fn keep_up(&self, table: &str, _: &Upkeep) -> Result<Upkept> {
        let mut old = self.storage.files(&format!("{STAGED}/{table}"), false)?;
        old.retain(|(_, file)| Utc::now() - file.last_modified > STAGED_LIFE);
        self.storage.delete(old.iter().map(|(path, _)| path))?;
        Ok(Upkept {
            table: table.to_owned(),
            files_deleted: old.len(),
            bytes_deleted: old.iter().map(|(_, file)| file.size).sum(),
            ..Upkept::default()
        })
    }

    fn commit(
        &self,
        package: &Package,
        resource: &ResourceLoad,
        workshop: &Workshop,
        on_commit: &mut dyn FnMut(&TableLoad, Commit) -> Result<()>,
    ) -> Result<Option<TableSchema>> {
        for table in &resource.tables {
            match self
                .load(package, (table, &resource.write), workshop)
                .at(format!("table `{}`", table.name))?
            {
                Outcome::Committed(commit) => on_commit(table, commit)?,
                Outcome::Done => {}
                Outcome::Misfit(stored) => return Ok(Some(stored)),
            }
        }
        Ok(None)
    }

    fn stores(&self) -> Option<Stores> {
        Some(Stores { own: self.storage.clone(), uploads: self.storage.within(STAGED) })
    }

    fn complete(&self, package: &Package) -> Result<()> {
        self.mark_complete(package)
    }
}
