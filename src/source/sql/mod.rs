//! SQL databases as a source. Rows stream from the server to the normaliser, through no file.

mod batcher;
mod catalog;
mod driver;
mod mssql;
mod mysql;
mod pool;
mod postgres;
mod select;
mod sqlite;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::util::display::array_value_to_string;

use super::columns::check_names;
use super::{Cut, Fetched, Piece, Plan, PlanOptions, Source, Stored};
use crate::error::{At, Error, Kind, Result};
use crate::format::Stream;
use crate::job::{DatabaseConfig, Engine, Incremental, Job, Resource};
use crate::lineage::Dataset;
use crate::normalize::Lookback;
use crate::parallel::lock;
use crate::progress::Progress;
use crate::schema::{ColumnType, Point};
use crate::words::{count, suggestion};
use batcher::Batcher;
use catalog::Catalog;
use pool::Pool;
use select::{From, Select, Table};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const KEEPALIVE: Duration = Duration::from_mins(1);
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
        let (mut schemas, given) = (lock(&self.schemas), name.map(str::to_owned));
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
            // A user who may not look into other schemas still gets the error.
            let elsewhere = self.pool.ask(|catalog| catalog.schemas_with(wanted));
            let hint = match elsewhere.unwrap_or_default().first() {
                Some(other) => {
                    format!("there is one in `{other}`; set table = \"{other}.{wanted}\"")
                }
                None if schema.tables.is_empty() => {
                    "check the schema's name, and the user's rights".to_owned()
                }
                None => suggestion(wanted, "its tables are", &Vec::from_iter(names())),
            };
            Error::input(format!("there is no table `{wanted}` in `{}`", schema.name))
                .with_hint(hint)
        })?;
        Ok(From::Table(Table { schema: schema.name.clone(), name }))
    }

    /// With notes on the job's names.
    fn select(&self, resource: &Resource, stored: Stored) -> Result<(Select, Vec<String>)> {
        let (from, engine) = (self.from(resource)?, self.pool.config.engine);
        let describe = |columns: &str| {
            self.pool
                .ask(|Catalog(_, session)| session.describe(&from.with_columns(engine, columns)))
        };
        // A user may have the right to only some columns.
        let included =
            Vec::from_iter(resource.keys().include.0.iter().map(|name| engine.quote(name)))
                .join(", ");
        let mut fields = describe("*").or_else(|error| {
            if included.is_empty() { Err(error) } else { describe(&included).map_err(|_| error) }
        })?;
        let notes =
            check_names(resource, &Vec::from_iter(fields.iter().map(|field| field.name.as_str())))?;
        fields.retain(|field| resource.takes_column(&field.name));
        let mut select = Select { engine, from, fields, condition: None, params: Vec::new() };
        if let Some(keys) = &resource.incremental
            && let Some(cursor) = select.field_for(&keys.cursor_path, resource).cloned()
            && let Some(own) = &cursor.data_type
            && let Some(limits) = stored.limits_as(own, keys, resource)?
        {
            select.limit(&cursor, &limits, keys.on_cursor_value_missing);
        }
        Ok((select, notes))
    }

    fn fetch(
        &self,
        resource: &Resource,
        stored: Stored,
        select: Select,
        notes: Vec<String>,
    ) -> Result<Fetched> {
        let looks_back = resource.incremental.as_ref().is_some_and(Incremental::looks_back);
        let table = if let From::Table(table) = &select.from { Some(table.clone()) } else { None };
        // A condition is best left to an index. Without one snapshot, only a window makes up for ranges.
        let has_snapshot = matches!(select.engine, Engine::Postgres | Engine::Sqlite);
        let may_split = select.condition.is_none()
            && (has_snapshot || looks_back || resource.incremental.is_none());
        let mut lookback = Lookback::default();
        if looks_back {
            lookback.open_transactions =
                self.pool.ask(|catalog| catalog.open_transactions())?.unwrap_or_default();
            lookback.columns =
                select.fields.iter().map(|field| resource.column_of(&field.name)).collect();
        }
        let (pool, select) = (self.pool.clone(), Arc::new(select));
        let name = table.as_ref().map_or(&resource.table, |table| &table.name);
        let mut fetched =
            Fetched::of_batches(name, Stream(Arc::new(move || pool.read(&select, may_split))));
        fetched.datasets.extend(table.map(|table| self.dataset(&table.schema, &table.name)));
        fetched.notes.extend(notes.into_iter().chain(stored.note_on_repeats(resource)));
        fetched.lookback = lookback;
        Ok(fetched)
    }

    /// None unless the column has integers, dates or times.
    fn greatest(&self, table: &Table, field: &Field) -> Result<Option<String>> {
        use ColumnType::{Bigint, Date, Int, Timestamp};
        let Some(data_type @ (Bigint | Int | Date | Timestamp)) = &field.data_type else {
            return Ok(None);
        };
        let engine = self.pool.config.engine;
        let query = format!(
            "SELECT max({0}) AS {0} FROM {1}",
            engine.quote(&field.name),
            engine.qualify(table)
        );
        let select = Select {
            engine,
            from: From::Query(query),
            fields: vec![field.clone()],
            condition: None,
            params: Vec::new(),
        };
        let batches = self.pool.read(&select.into(), false)?.collect::<Result<Vec<_>>>()?;
        // A value that the driver could not convert is in a column after the first.
        let mut columns = batches.iter().flat_map(|batch| batch.columns());
        let Some(column) = columns.find(|column| column.is_valid(0)) else { return Ok(None) };
        Ok(Point::parse(&array_value_to_string(column, 0)?, data_type).map(|point| point.to_text()))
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
        let (select, notes) = self.select(resource, Stored::default())?;
        self.pool
            .ask(|catalog| {
                catalog.begin().and_then(|()| catalog.touch(&select)).and_then(|()| catalog.end())
            })
            .at(&resource.table)?;
        let (key, mut findings) =
            (&resource.write.primary_key, vec![count(select.fields.len() as u64, "column")]);
        findings.extend((!key.is_empty()).then(|| format!("the key is {}", key.join(", "))));
        if resource.incremental.as_ref().is_some_and(Incremental::looks_back)
            && self.pool.ask(|catalog| catalog.open_transactions())?.is_none()
        {
            findings.push(
                "the user may not see open transactions, so only `window` finds late commits"
                    .to_owned(),
            );
        }
        Ok([findings, notes].concat().join("; "))
    }

    fn expand<'a>(&self, job: &'a Job) -> Result<Cow<'a, Job>> {
        let Some(patterns) = &self.pool.config.patterns else { return Ok(Cow::Borrowed(job)) };
        let (schema, mut all) = (self.schema(self.pool.config.schema.as_deref())?, job.clone());
        let is_declared = |table: &str| {
            job.resources.iter().any(|resource| {
                let (own_schema, own) = self.names(resource);
                let has_twin = || own != table && schema.tables.iter().any(|(name, _)| name == own);
                match resource.keys().query {
                    Some(_) => resource.naming.normalize(table) == resource.table,
                    None => {
                        own.eq_ignore_ascii_case(table)
                            && !has_twin()
                            && own_schema.is_none_or(|own| own == schema.name)
                    }
                }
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
                all.add_resource(table, keys).at(format!("table `{table}`")).map_err(|error| {
                    error.with_hint(
                        "declare it as a resource of another name, or add it to `exclude_tables`",
                    )
                })?;
            }
        }
        match unmatched.first() {
            Some((pattern, _)) => {
                Err(Error::input(format!("no table in `{}` matches `{pattern}`", schema.name)))
            }
            None => Ok(Cow::Owned(all)),
        }
    }

    fn describe(&self, resource: &Resource, progress: &Progress) -> Result<Resource> {
        let needs_key = resource.write.is_selective() || resource.incremental.is_some();
        resource.with_key(self.pool.until_stopped(progress, || match self.from(resource)? {
            From::Table(table) if needs_key => self.pool.ask(|catalog| catalog.primary_key(&table)),
            _ => Ok(Vec::new()),
        })?)
    }

    fn plan(&self, resource: &Resource, options: &PlanOptions) -> Result<Box<dyn Plan>> {
        self.plan_shard(resource, &[], options)
    }

    fn cut(
        &self,
        resource: &Resource,
        options: &PlanOptions,
        shards: Option<usize>,
    ) -> Result<Option<Cut>> {
        let cut = || {
            let (select, notes) = self.select(resource, options.stored)?;
            let fetched = self.fetch(resource, options.stored, select.clone(), notes)?;
            let From::Table(table) = &select.from else { return Ok(None) };
            let Some(extent) = self.pool.ask(|catalog| catalog.key_extent(table, &select))? else {
                return Ok(None);
            };
            let moving = resource.incremental.as_ref().filter(|keys| keys.end_value.is_none());
            let cursor = moving.and_then(|keys| select.field_for(&keys.cursor_path, resource));
            let ceiling = cursor.map_or(Ok(None), |cursor| self.greatest(table, cursor))?;
            if moving.is_some() && ceiling.is_none() {
                return Ok(None);
            }
            Ok(Some(Cut::of_stream(fetched, Piece::key_ranges(extent, ceiling, shards))))
        };
        self.pool.until_stopped(options.progress, cut).at(&resource.table)
    }

    fn plan_shard(
        &self,
        resource: &Resource,
        pieces: &[Piece],
        options: &PlanOptions,
    ) -> Result<Box<dyn Plan>> {
        let fetched = self.pool.until_stopped(options.progress, || {
            let (mut select, notes) = self.select(resource, options.stored)?;
            if let [Piece::Keys { column, from, to, .. }] = pieces {
                select.narrow(
                    column,
                    from.map(|key| key.to_string()),
                    to.map(|key| key.to_string()),
                );
            }
            self.fetch(resource, options.stored, select, notes)
        });
        Ok(Box::new(fetched.at(&resource.table)?))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.pool.cancel.cancel();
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

/// A connection that broke is worth another try.
fn failure(cause: impl std::fmt::Display, is_passing: bool) -> Error {
    Error::new(if is_passing { Kind::Unavailable } else { Kind::System }, cause).with_hint_by(&[
        (
            &["password authentication failed", "Access denied for user", "Login failed"],
            "check the user and the password; one with signs such as @ or / is best given as `password`, apart from `url`",
        ),
        (
            &["permission denied for", "command denied", "permission was denied"],
            "have the user granted SELECT on the table, and on PostgreSQL also USAGE on its schema",
        ),
        (&["Connection refused"], "check that the server is running, and the host and port in `url`"),
    ])
}
