//! SQL databases as a source. Rows stream from the server to the normaliser, through no file.

mod batcher;
mod catalog;
mod mssql;
mod mysql;
mod pool;
mod postgres;
mod select;
mod sqlite;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::runtime::Runtime;

use super::{Fetched, Plan, PlanOptions, Source, Stored};
use crate::error::{At, Error, Kind, Result};
use crate::format::Stream;
use crate::job::{DatabaseConfig, Engine, Job, Resource};
use crate::lineage::Dataset;
use crate::progress::Progress;
use crate::schema::ColumnType;
use crate::words::count;
use batcher::Batcher;
use catalog::Catalog;
use pool::Pool;
use select::{From, Select, Table};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const KEEPALIVE: Duration = Duration::from_secs(60);
/// For numbers of any size, as in dlt. What does not fit goes to a variant column.
const ANY_DECIMAL: ColumnType = ColumnType::Decimal { precision: 38, scale: 9 };

/// One connection. Its calls block, and it decodes on the calling thread.
pub trait Session: Send {
    fn execute(&mut self, statements: &str) -> Result<()>;

    /// For a query whose columns are all text. A null reads as empty.
    fn texts(&mut self, sql: &str, params: &[&str]) -> Result<Vec<Vec<String>>>;

    /// The columns that a query would give.
    fn describe(&mut self, sql: &str) -> Result<Vec<Field>>;

    fn read(&mut self, select: &Select, range: Option<&str>, rows: &mut Batcher) -> Result<()>;
}

#[derive(Debug, Clone, PartialEq)]
pub struct Field {
    name: String,
    /// None if its values must tell.
    data_type: Option<ColumnType>,
    /// How the server must convert the column `{}`, for a type that the driver cannot read exactly.
    conversion: Option<&'static str>,
}

impl Field {
    fn expression(&self, engine: Engine) -> String {
        self.conversion.unwrap_or("{}").replace("{}", &engine.quote(&self.name))
    }
}

pub struct Database {
    pool: Arc<Pool>,
    /// The schema that each name stands for, and its tables. No name stands for the default one.
    schemas: Mutex<BTreeMap<Option<String>, Arc<Schema>>>,
}

struct Schema {
    name: String,
    tables: Vec<(String, catalog::Kind)>,
}

impl Database {
    pub fn new(config: Arc<DatabaseConfig>) -> Self {
        Self { pool: Pool::new(config).into(), schemas: Mutex::default() }
    }

    fn schema(&self, name: Option<&str>) -> Result<Arc<Schema>> {
        let (mut schemas, given) =
            (self.schemas.lock().unwrap_or_else(PoisonError::into_inner), name.map(str::to_owned));
        if let Some(known) = schemas.get(&given) {
            return Ok(known.clone());
        }
        let schema = self.pool.ask(|catalog| {
            let name = given.clone().map_or_else(|| catalog.default_schema(), Ok)?;
            Ok(Arc::new(Schema { tables: catalog.tables(&name)?, name }))
        })?;
        Ok(schemas.entry(given).or_insert(schema).clone())
    }

    /// As the job spells them.
    fn names<'a>(&'a self, resource: &'a Resource) -> (Option<&'a str>, &'a str) {
        let keys = resource.keys();
        let table = keys.table.as_deref().unwrap_or(resource.name());
        match (&keys.schema, table.split_once('.')) {
            (Some(schema), _) => (Some(schema), table),
            (None, Some((schema, table))) => (Some(schema), table),
            (None, None) => (self.pool.config.schema.as_deref(), table),
        }
    }

    fn from(&self, resource: &Resource) -> Result<From> {
        if let Some(query) = &resource.keys().query {
            return Ok(From::query(query));
        }
        let (schema, wanted) = self.names(resource);
        let schema = self.schema(schema)?;
        let names = || schema.tables.iter().map(|(name, _)| name);
        let found = names()
            .find(|name| *name == wanted)
            .or_else(|| names().find(|name| name.eq_ignore_ascii_case(wanted)));
        let name = found.cloned().ok_or_else(|| {
            let nearest = names().min_by_key(|name| strsim::levenshtein(name, wanted));
            let hint = nearest
                .map_or("check the schema's name, and the user's rights".to_owned(), |name| {
                    format!("did you mean `{name}`?")
                });
            Error::input(format!("there is no table `{wanted}` in `{}`", schema.name))
                .with_hint(hint)
        })?;
        Ok(From::Table(Table { schema: schema.name.clone(), name }))
    }

    fn select(&self, resource: &Resource, stored: Stored) -> Result<Select> {
        let (from, engine) = (self.from(resource)?, self.pool.config.engine);
        let mut fields =
            self.pool.ask(|Catalog(_, session)| session.describe(&from.whole(engine)))?;
        let is_there = |name: &&String| {
            fields.iter().any(|field| {
                resource.naming.normalize(&field.name) == resource.naming.normalize(name)
            })
        };
        if let Some(name) = resource.keys().include.0.iter().find(|name| !is_there(name)) {
            return Err(Error::input(format!("`include` names `{name}`, which is not a column")));
        }
        fields.retain(|field| resource.takes_column(&field.name));
        let mut select = Select { engine, from, fields, condition: None, params: Vec::new() };
        let Some(keys) = &resource.incremental else { return Ok(select) };
        let cursor = select
            .fields
            .iter()
            .find(|field| resource.column_of(&field.name) == keys.cursor_path)
            .cloned();
        let cursor = cursor.ok_or_else(|| {
            Error::input(format!(
                "the cursor `{}` is not one of the columns that are read",
                keys.cursor_path
            ))
        })?;
        if let Some(limits) = cursor
            .data_type
            .as_ref()
            .map_or(Ok(None), |own| stored.limits_as(own, keys, resource))?
        {
            select.limit(&cursor, &limits, keys.on_cursor_value_missing);
        }
        Ok(select)
    }

    /// As OpenLineage names tables.
    fn dataset(&self, schema: &str, table: &str) -> Dataset {
        let config = &self.pool.config;
        let name = match config.engine {
            Engine::Postgres | Engine::SqlServer => format!("{}.{schema}.{table}", config.database),
            Engine::MySql => format!("{schema}.{table}"),
            Engine::Sqlite => table.to_owned(),
        };
        Dataset { namespace: config.namespace(), name }
    }
}

impl Source for Database {
    fn url(&self) -> String {
        let config = &self.pool.config;
        let database = (config.engine != Engine::Sqlite).then_some(&config.database);
        Vec::from_iter(
            [&config.namespace()].into_iter().chain(database).chain(&config.schema).cloned(),
        )
        .join("/")
    }

    /// A table's full name comes with its plan.
    fn datasets(&self, resource: &Resource) -> Vec<Dataset> {
        let query = resource.keys().query.as_ref().map(|_| format!("query:{}", resource.name()));
        Vec::from_iter(query.map(|name| Dataset { namespace: self.pool.config.namespace(), name }))
    }

    fn check(&self, resource: &Resource) -> Result<String> {
        let columns =
            count(self.select(resource, Stored::default())?.fields.len() as u64, "column");
        let key = &resource.write.primary_key;
        Ok(if key.is_empty() {
            columns
        } else {
            format!("{columns}, with the key {}", key.join(", "))
        })
    }

    fn expand<'a>(&self, job: &'a Job) -> Result<Cow<'a, Job>> {
        let Some(patterns) = &self.pool.config.patterns else { return Ok(Cow::Borrowed(job)) };
        let (schema, mut all) = (self.schema(self.pool.config.schema.as_deref())?, job.clone());
        let is_declared = |table: &str| {
            job.resources.iter().any(|resource| {
                let (own_schema, own) = self.names(resource);
                resource.naming.normalize(table) == resource.table
                    || resource.keys().query.is_none()
                        && own.eq_ignore_ascii_case(table)
                        && own_schema.is_none_or(|own| own == schema.name)
            })
        };
        let mut unmatched = Vec::from_iter(&patterns.wanted);
        for (table, kind) in &schema.tables {
            let (name, is_usual) = (
                table.to_lowercase(),
                *kind == catalog::Kind::Table
                    || *kind == catalog::Kind::View && patterns.include_views,
            );
            let is_wanted = |(text, glob): &(String, crate::job::Glob)| {
                text.eq_ignore_ascii_case(table) || is_usual && glob.is_match(&name)
            };
            unmatched.retain(|pattern| !is_wanted(pattern));
            if patterns.wanted.iter().any(is_wanted)
                && !patterns.unwanted.iter().any(|glob| glob.is_match(&name))
                && !is_declared(table)
            {
                let mut keys = patterns.defaults.clone();
                (keys.table, keys.schema) = (Some(table.clone()), Some(schema.name.clone()));
                job.source.complete(table, &mut keys)?;
                all.add_resource(table, keys)?;
            }
        }
        match unmatched.first() {
            Some((pattern, _)) => {
                Err(Error::input(format!("no table in `{}` matches `{pattern}`", schema.name)))
            }
            None => Ok(Cow::Owned(all)),
        }
    }

    fn describe(&self, resource: &Resource, _: &Progress) -> Result<Resource> {
        let needs_key = resource.write.is_selective() || resource.incremental.is_some();
        match self.from(resource)? {
            From::Table(table) if needs_key => {
                resource.with_key(self.pool.ask(|catalog| catalog.primary_key(&table))?)
            }
            _ => resource.with_key(Vec::new()),
        }
    }

    fn plan(&self, resource: &Resource, options: &PlanOptions) -> Result<Box<dyn Plan>> {
        let select = Arc::new(self.select(resource, options.stored).at(&resource.table)?);
        let looks_back = resource.incremental.as_ref().is_some_and(|keys| keys.looks_back());
        let table = if let From::Table(table) = &select.from { Some(table.clone()) } else { None };
        // A condition is best left to an index. Without one snapshot, only a window makes up for ranges.
        let may_split = select.condition.is_none()
            && (looks_back
                || resource.incremental.is_none()
                || matches!(select.engine, Engine::Postgres | Engine::Sqlite));
        let key = table
            .as_ref()
            .filter(|_| may_split && select.engine != Engine::Postgres)
            .map(|table| self.pool.ask(|catalog| catalog.primary_key(table)))
            .transpose()?;
        let is_number = |name: &String| {
            select
                .fields
                .iter()
                .any(|field| field.name == *name && field.data_type == Some(ColumnType::Bigint))
        };
        let key = key.and_then(|key| key.into_iter().next()).filter(is_number);
        let (pool, name) =
            (self.pool.clone(), table.as_ref().map_or(&resource.table, |table| &table.name));
        let mut fetched = Fetched::of_batches(
            name,
            Stream(Arc::new(move || pool.read(&select, key.as_deref(), may_split))),
        );
        fetched.datasets.extend(table.map(|table| self.dataset(&table.schema, &table.name)));
        fetched.notes.extend(options.stored.note_on_repeats(resource));
        if looks_back {
            fetched.open_transactions = self.pool.ask(|catalog| catalog.open_transactions())?;
        }
        Ok(Box::new(fetched))
    }
}

fn decimal(precision: i64, scale: i64) -> ColumnType {
    let (precision, scale) = ((precision - scale.min(0)).max(scale), scale.max(0));
    match precision {
        1..=38 => ColumnType::Decimal { precision: precision as u8, scale: scale as u8 },
        // As many decimals as it has, while that leaves room for a 64-bit number.
        _ => ColumnType::Decimal { precision: 38, scale: scale.min(18) as u8 },
    }
}

/// For a driver that is async.
fn own_runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

async fn in_time<T>(connecting: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::system(format!("no answer within {} seconds", CONNECT_TIMEOUT.as_secs()));
    tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.map_err(late)?
}

/// A connection that broke is worth another try.
fn failure(cause: impl std::fmt::Display, is_passing: bool) -> Error {
    Error::new(if is_passing { Kind::Unavailable } else { Kind::System }, cause)
}
