//! Delta tables as a source: whole, from a cursor on, or by their change data feed.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use buoyant_kernel::engine::arrow_data::EngineDataArrowExt;
use buoyant_kernel::expressions::{Expression, Predicate, Scalar};
use buoyant_kernel::schema::{DataType, SchemaRef, StructField};
use buoyant_kernel::table_changes::TableChanges;
use buoyant_kernel::{Engine, Snapshot, SnapshotRef};
use buoyant_kernel_engine::DefaultEngineBuilder;
use buoyant_kernel_engine::executor::tokio::TokioMultiThreadExecutor;
use serde::{Deserialize, Serialize};

use super::columns::check_names;
use super::{Fetched, Plan, PlanOptions, Source, Stored};
use crate::error::{At, Error, Kind, Result};
use crate::fabric;
use crate::format::{BATCH_ROWS, Outlet, Stream, produce};
use crate::job::{CHANGE_DELETES, CHANGE_VERSION, OnMissing, Resource};
use crate::lineage::Dataset;
use crate::schema::{Column, Point};
use crate::storage::{Location, Storage, runtime};

const CHANGE_TYPE: &str = "_change_type";

pub struct DeltaTables {
    /// A table, or a folder of them.
    pub root: Location,
}

#[derive(Clone)]
struct Table {
    storage: Storage,
    engine: Arc<dyn Engine>,
    head: SnapshotRef,
    /// The columns that the resource takes.
    columns: Vec<String>,
    notes: Vec<String>,
}

/// How far the change data feed is loaded.
#[derive(Serialize, Deserialize)]
struct Feed {
    table_id: String,
    version: u64,
}

impl DeltaTables {
    fn open(&self, resource: &Resource) -> Result<Table> {
        let (root, named) = (fabric::open(&self.root)?, resource.keys().table.as_deref());
        let is_table = named.is_none() && root.list("")?.iter().any(|name| name == "_delta_log");
        let storage = if is_table { root } else { root.within(named.unwrap_or(resource.name())) };
        let executor = Arc::new(TokioMultiThreadExecutor::new(runtime()?.handle().clone()));
        let engine = DefaultEngineBuilder::new(storage.store())
            .with_task_executor(executor)
            .with_batch_size(BATCH_ROWS.try_into()?);
        let (url, engine): (_, Arc<dyn Engine>) = (storage.folder_url()?, Arc::new(engine.build()));
        let head = Snapshot::builder_for(&url).build(engine.as_ref()).map_err(Error::from).or_else(
            |error| match error.kind != Kind::Unavailable && storage.list("_delta_log")?.is_empty()
            {
                true => Err(Error::system("there is no Delta table").with_hint(
                    "`url` names a table, or a folder of them in which `table` names one",
                )),
                false => Err(error),
            },
        );
        let head = head.at(storage.location.url())?;
        let schema = head.schema();
        let names = schema
            .fields()
            .map(|field| field.name().as_str())
            .chain([CHANGE_VERSION, CHANGE_DELETES]);
        let notes = check_names(resource, &Vec::from_iter(names))?;
        let columns = head
            .schema()
            .fields()
            .map(|field| field.name().clone())
            .filter(|name| resource.takes_column(name))
            .collect();
        Ok(Table { storage, engine, head, columns, notes })
    }
}

impl Source for DeltaTables {
    fn url(&self) -> String {
        self.root.url()
    }

    /// Only the store can tell which folder is the table.
    fn datasets(&self, resource: &Resource) -> Vec<Dataset> {
        Vec::from_iter(
            resource.keys().table.as_ref().map(|table| Dataset::at(&self.root.join(table).url())),
        )
    }

    fn check(&self, resource: &Resource) -> Result<String> {
        let table = self.open(resource)?;
        table.check_feed(resource)?;
        Ok([
            vec![format!("{} columns at version {}", table.columns.len(), table.head.version())],
            table.notes,
        ]
        .concat()
        .join("; "))
    }

    fn plan(&self, resource: &Resource, options: &PlanOptions) -> Result<Box<dyn Plan>> {
        let table = self.open(resource)?;
        table.check_feed(resource)?;
        let notes = table.notes.clone();
        let (url, has_feed) = (table.storage.location.url(), resource.keys().change_data_feed);
        let now = Feed {
            table_id: table.head.table_configuration().metadata().id().to_owned(),
            version: table.head.version(),
        };
        let loaded =
            options.stored.state.filter(|_| has_feed).map(Feed::deserialize).transpose()?;
        let anew = format!("load `{0}` anew, with --full-refresh {0}", resource.table);
        let mut fetched = match loaded {
            Some(loaded) if loaded.table_id != now.table_id || loaded.version > now.version => {
                return Err(Error::input(format!(
                    "{url} is not the table whose changes were followed"
                ))
                .with_hint(anew));
            }
            Some(loaded) if loaded.version == now.version => Fetched::default(),
            Some(loaded) => stream(&url, move |outlet| {
                table
                    .read_changes(loaded.version + 1, outlet)
                    .map_err(|error| error.with_hint(format!("if those changes are gone, {anew}")))
            }),
            None => {
                let predicate = table.predicate(resource, options.stored)?.map(Arc::new);
                stream(&url, move |outlet| table.read(predicate.clone(), has_feed, outlet))
            }
        };
        fetched.state = has_feed.then(|| serde_json::to_value(now)).transpose()?;
        fetched.datasets.extend(resource.keys().table.is_none().then(|| Dataset::at(&url)));
        fetched.notes.extend(notes.into_iter().chain(options.stored.note_on_repeats(resource)));
        Ok(Box::new(fetched))
    }
}

fn stream(
    name: &str,
    read: impl Fn(&Outlet) -> Result<()> + Clone + Send + Sync + 'static,
) -> Fetched {
    Fetched::of_batches(name, Stream(Arc::new(move || produce(read.clone()))))
}

impl Table {
    fn check_feed(&self, resource: &Resource) -> Result<()> {
        match resource.keys().change_data_feed
            && self.head.table_properties().enable_change_data_feed != Some(true)
        {
            true => Err(Error::input(format!(
                "{} has no change data feed",
                self.storage.location.url()
            ))
            .with_hint("set its property delta.enableChangeDataFeed to true")),
            false => Ok(()),
        }
    }

    /// It rules out files by their statistics and partitions. The cursor itself judges the rows.
    fn predicate(&self, resource: &Resource, stored: Stored) -> Result<Option<Predicate>> {
        let (Some(keys), schema) = (&resource.incremental, self.head.schema()) else {
            return Ok(None);
        };
        let Some(field) =
            schema.fields().find(|field| resource.column_of(field.name()) == keys.cursor_path)
        else {
            return Ok(None);
        };
        let Some(limits) =
            stored.limits_as(&Column::from_delta(field)?.data_type, keys, resource)?
        else {
            return Ok(None);
        };
        let column = || Expression::column([field.name()]);
        let bounds = [
            limits.start.and_then(|start| literal(&start, field)).map(|start| column().ge(start)),
            limits.end.and_then(|end| literal(&end, field)).map(|end| column().le(end)),
        ];
        Ok(bounds.into_iter().flatten().reduce(Predicate::and).map(|within| {
            match keys.on_cursor_value_missing {
                OnMissing::Exclude => within,
                _ => Predicate::or(within, column().is_null()),
            }
        }))
    }

    fn projected(
        &self,
        schema: &buoyant_kernel::schema::Schema,
        added: &[&str],
    ) -> Result<SchemaRef> {
        let names = self.columns.iter().map(String::as_str).chain(added.iter().copied());
        Ok(schema.project(&Vec::from_iter(names.filter(|name| schema.contains(name))))?)
    }

    fn read(
        &self,
        predicate: Option<Arc<Predicate>>,
        starts_feed: bool,
        outlet: &Outlet,
    ) -> Result<()> {
        let schema = self.projected(&self.head.schema(), &[])?;
        let scan = self
            .head
            .clone()
            .scan_builder()
            .with_schema(schema)
            .with_predicate(predicate)
            .build()?;
        let batches = scan.execute(self.engine.clone())?.map(|data| {
            let batch = data?.try_into_record_batch()?;
            let versions = Int64Array::from_value(self.head.version() as i64, batch.num_rows());
            if starts_feed { as_changes(&batch, Arc::new(versions), false) } else { Ok(batch) }
        });
        outlet.send_all(batches)
    }

    /// All that was removed comes first, so that within a version a key's new row wins.
    fn read_changes(&self, first: u64, outlet: &Outlet) -> Result<()> {
        let stretches = self.stretches(first)?;
        for deletes in [true, false] {
            for &(start, end) in &stretches {
                let changes = TableChanges::try_new(
                    self.storage.folder_url()?,
                    self.engine.as_ref(),
                    start,
                    Some(end),
                )?;
                let schema = self.projected(changes.schema(), &[CHANGE_VERSION, CHANGE_TYPE])?;
                let scan = changes.into_scan_builder().with_schema(schema).build()?;
                outlet.send_all(scan.execute(self.engine.clone())?.map(|data| {
                    let mut batch = data?.try_into_record_batch()?;
                    let kinds = batch.remove_column(batch.num_columns() - 1);
                    let is_wanted = |kind| matches!(kind, "delete" | "update_preimage") == deletes;
                    let mut batch = filter_record_batch(
                        &batch,
                        &BooleanArray::from_unary(kinds.as_string::<i32>(), is_wanted),
                    )?;
                    let versions = batch.remove_column(batch.num_columns() - 1);
                    as_changes(&batch, versions, deletes)
                }))?;
            }
        }
        Ok(())
    }

    /// The versions from `first` on, cut where the schema may change, since the kernel reads one at a time.
    fn stretches(&self, first: u64) -> Result<Vec<(u64, u64)>> {
        let has_metadata = |offset: usize| {
            let version = first + offset as u64;
            let entry = self.storage.get(&format!("_delta_log/{version:020}.json"))?;
            let entry = entry
                .ok_or_else(|| Error::input(format!("the log no longer has version {version}")))?;
            Ok(memchr::memmem::find(&entry, b"\"metaData\"").is_some())
        };
        let count = (self.head.version() + 1 - first) as usize;
        let mut stretches: Vec<(u64, u64)> = Vec::new();
        for (version, is_cut) in
            (first..).zip(crate::parallel::map(self.storage.parallelism(), count, has_metadata)?)
        {
            match stretches.last_mut().filter(|_| !is_cut) {
                Some((_, end)) => *end = version,
                None => stretches.push((version, version)),
            }
        }
        Ok(stretches)
    }
}

fn literal(point: &Point, field: &StructField) -> Option<Scalar> {
    match (point, field.data_type()) {
        (&Point::Time(micros), &DataType::TIMESTAMP_NTZ) => Some(Scalar::TimestampNtz(micros)),
        (&Point::Time(micros), _) => Some(Scalar::Timestamp(micros)),
        (_, DataType::Primitive(own)) => {
            own.parse_scalar(&point.to_text()).ok().filter(|value| !value.is_null())
        }
        _ => None,
    }
}

fn as_changes(batch: &RecordBatch, versions: ArrayRef, deletes: bool) -> Result<RecordBatch> {
    let marks: ArrayRef = Arc::new(BooleanArray::from(vec![deletes; batch.num_rows()]));
    let own = batch
        .schema_ref()
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .zip(batch.columns().iter().cloned());
    let columns = own
        .filter(|(name, _)| ![CHANGE_VERSION, CHANGE_DELETES].contains(name))
        .chain([(CHANGE_VERSION, versions), (CHANGE_DELETES, marks)]);
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))?)
}
