//! SQL destinations, through ADBC drivers that are loaded at run time. Start at [`load`].

mod catalog;
mod dialect;
mod driver;
mod duckdb;
mod load;
mod merge;
mod read;
mod records;
mod session;
mod snowflake;
mod target;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::contents::{conformed, greatest_in, only_newest};
use super::seals::SealStore;
use super::{
    AsOf, Body, Commit, Contents, Destination, Pauses, Seals, StoredTable, Workshop, schema_of,
};
use crate::error::{Error, Kind, Result};
use crate::job::{Product, WarehouseConfig};
use crate::package::{Package, ResourceLoad, TableLoad};
use crate::parallel::lock;
use crate::schema::{Column, TableSchema};
use crate::storage::{Location, Storage};
use catalog::{Catalog, Field};
use driver::Lease;
use load::Loader;
use read::TableReader;
use session::Session;

pub struct Warehouse {
    shared: Arc<Shared>,
    seals: Seals,
}

/// The way to a dataset.
struct Link {
    config: Arc<WarehouseConfig>,
    dataset: String,
}

/// The connection, which is made when it is needed, and what has been read through it.
struct Shared {
    link: Arc<Link>,
    session: Mutex<Option<Arc<Session>>>,
    catalog: Mutex<Option<Arc<Catalog>>>,
    fields: Mutex<HashMap<String, Vec<Field>>>,
}

impl Link {
    /// None if it only reads, and there is no database yet.
    fn connect(&self, writes: bool) -> Result<Option<Session>> {
        let open = |lease| Session::open(Arc::new(lease), &self.config, &self.dataset);
        Lease::take(&self.config, writes)?.map(open).transpose()
    }
}

impl Shared {
    fn session(&self, writes: bool) -> Result<Option<Arc<Session>>> {
        let mut session = lock(&self.session);
        session.take_if(|session| writes && !session.lease.may_write);
        if session.is_none() {
            *session = self.link.connect(writes)?.map(Arc::new);
        }
        Ok(session.clone())
    }

    /// Gives the default if there is no database yet.
    fn read<T: Default>(&self, work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        let read = self.session(false)?.map_or(Ok(T::default()), |session| work(&session));
        read.inspect_err(|_| *lock(&self.session) = None)
    }

    fn read_records<T: Default>(&self, work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        if self.catalog()?.has_records { self.read(work) } else { Ok(T::default()) }
    }

    /// `work` must be one that can be done again, since a lost race is tried again.
    fn write<T>(&self, work: impl Fn(&Session) -> Result<T>) -> Result<T> {
        let (is_founded, mut pauses) = (self.catalog()?.has_records, Pauses::default());
        let session = self.session(true)?.ok_or_else(|| Error::system("there is no database"))?;
        loop {
            let outcome =
                if is_founded { Ok(()) } else { session.found() }.and_then(|()| work(&session));
            self.forget();
            match outcome {
                Err(error) if error.kind == Kind::Raced => pauses.wait()?,
                outcome => return outcome.inspect_err(|_| *lock(&self.session) = None),
            }
        }
    }

    fn catalog(&self) -> Result<Arc<Catalog>> {
        let mut known = lock(&self.catalog);
        let catalog = known.take().map_or_else(|| self.read(Catalog::read).map(Arc::new), Ok)?;
        Ok(known.insert(catalog).clone())
    }

    fn fields(&self, table: &str) -> Result<Option<Vec<Field>>> {
        let (catalog, mut known) = (self.catalog()?, lock(&self.fields));
        if catalog.tables.contains_key(table) && !known.contains_key(table) {
            known.extend(
                self.read(|session| catalog.fields(session, table))?
                    .map(|fields| (table.to_owned(), fields)),
            );
        }
        Ok(known.get(table).cloned())
    }

    fn forget(&self) {
        *lock(&self.catalog) = None;
        lock(&self.fields).clear();
    }
}

impl SealStore for Arc<Shared> {
    fn get(&self, path: &str) -> Result<Option<Bytes>> {
        Ok(self.read_records(|session| session.record(path))?.map(Bytes::from))
    }

    fn has(&self, path: &str) -> Result<bool> {
        Ok(self.get(path)?.is_some())
    }

    fn put_if_absent(&self, path: &str, content: Bytes) -> Result<bool> {
        let content = str::from_utf8(&content)?;
        let put = |session: &Session| {
            session.transact(|| {
                session
                    .record(path)?
                    .is_none()
                    .then(|| session.add_record(path, content))
                    .transpose()
            })
        };
        Ok(self.write(put)?.is_some())
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.write(|session| session.transact(|| session.delete_record(path).map(Some))).map(drop)
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.read_records(|session| session.names_in(folder))
    }

    fn parallelism(&self) -> usize {
        1
    }
}

impl Warehouse {
    pub fn open(config: Arc<WarehouseConfig>, dataset: &str) -> Result<Self> {
        driver::load(&config)?;
        let (link, (session, catalog, fields)) =
            (Arc::new(Link { config, dataset: dataset.to_owned() }), Default::default());
        let shared = Arc::new(Shared { link, session, catalog, fields });
        Ok(Self { seals: Seals::new(shared.clone()), shared })
    }
}

impl Destination for Warehouse {
    fn url(&self, table: &str) -> String {
        format!("{}/{}/{table}", self.shared.link.config.url, self.shared.link.dataset)
    }

    fn check(&self) -> Result<()> {
        self.shared.catalog()?;
        match self.shared.link.config.file.as_ref().and_then(|file| file.parent()) {
            Some(folder) => Storage::open(Location::Local(folder.to_owned()))?.probe(),
            None => Ok(()),
        }
    }

    fn seals(&self) -> &Seals {
        &self.seals
    }

    fn refresh(&self) {
        self.shared.forget();
    }

    fn release(&self) {
        lock(&self.shared.session).take_if(|_| self.shared.link.config.file.is_some());
    }

    fn table_names(&self) -> Result<Vec<String>> {
        Ok(self.shared.catalog()?.tables.keys().cloned().collect())
    }

    fn table(&self, name: &str, job: &str) -> Result<Option<StoredTable>> {
        let catalog = self.shared.catalog()?;
        Ok(self.shared.fields(name)?.map(|fields| catalog.describe(name, &fields, job)))
    }

    fn contents(&self, table: &str, as_of: Option<AsOf>) -> Result<Option<Contents>> {
        let (link, table) = (self.shared.link.clone(), table.to_ascii_lowercase());
        let Some(fields) = self.shared.fields(&table)? else { return Ok(None) };
        only_newest(as_of)?;
        let dialect = dialect::of(link.config.product);
        let columns = fields
            .iter()
            .map(|Field { column, .. }| Column::new(&column.name, dialect.read(column).1))
            .collect();
        Ok(Some(Contents {
            columns,
            body: Body::Rows(vec![Arc::new(TableReader { link, table, fields })]),
        }))
    }

    fn seal(
        &self,
        package: &Package,
        folder: &Path,
        workshop: &Workshop,
    ) -> Result<Option<Vec<(String, Commit)>>> {
        let is_structured =
            self.shared.link.config.product != Product::Snowflake { has_nested_types: false };
        match self
            .shared
            .write(|session| Loader { session, package, folder, workshop, is_structured }.load())?
        {
            None => Ok(self.seals.has(package)?.then(Vec::new)),
            commits => Ok(commits),
        }
    }

    /// The seal's transaction has loaded the rows.
    fn commit(
        &self,
        _: &Package,
        _: &ResourceLoad,
        _: &Workshop,
        _: &mut dyn FnMut(&TableLoad, Commit) -> Result<()>,
    ) -> Result<Option<TableSchema>> {
        Ok(None)
    }

    fn undo(&self, package: &Package, load: &TableLoad, _: bool) -> Result<Option<u64>> {
        let table = &load.name;
        match self.holds(package, table)? {
            true => Err(Error::input(format!(
                "`{table}` has the package's rows, and a database keeps no earlier version"
            ))
            .with_hint("a run with --full-refresh loads the table anew")),
            false => Ok(None),
        }
    }

    fn holds(&self, package: &Package, table: &str) -> Result<bool> {
        Ok(self
            .table(table, &package.job)?
            .is_some_and(|table| table.last_package >= Some(package.number)))
    }

    fn greatest(&self, table: &str, column: &str, _: &Workshop) -> Result<Option<String>> {
        let fields = self.shared.fields(table)?.unwrap_or_default();
        let Some(Field { column, .. }) = fields.iter().find(|field| field.column.name == column)
        else {
            return Ok(None);
        };
        let mut batches = Vec::new();
        self.shared.read(|session| {
            let (name, schema) =
                (session.dialect.name(&column.name), schema_of(std::slice::from_ref(column)));
            let sql = format!(
                "SELECT MAX({name}) AS {} FROM {}",
                dialect::quoted(&column.name),
                session.table(table)
            );
            let keep = |batch| conformed(&batch, &schema).map(|batch| batches.push(Ok(batch)));
            session.query(&sql, keep).map(drop)
        })?;
        greatest_in(Box::new(batches.into_iter()), column)
    }
}
