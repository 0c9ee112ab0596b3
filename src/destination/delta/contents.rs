//! A Delta table's rows, for a query.

use std::sync::Arc;

use buoyant_kernel::engine::arrow_data::EngineDataArrowExt;
use buoyant_kernel::{Engine, SnapshotRef};
use chrono::{DateTime, Utc};
use deltalake::kernel::Add;
use serde_json::Value;

use super::log::Log;
use super::merge::{logged_bounds, partition_value};
use crate::destination::contents::conformed;
use crate::destination::{AsOf, Body, Contents, ParquetFiles, Reader, StoredFile, Wanted};
use crate::error::{Error, Result};
use crate::format::{Batches, produce};
use crate::schema::{Column, TableSchema};

/// The kernel reads on one thread, but knows every feature that another writer may have used.
struct ByKernel(SnapshotRef, Arc<dyn Engine>);

pub fn contents(log: &Log, as_of: Option<AsOf>) -> Result<Option<Contents>> {
    let Some(head) = log.head()? else { return Ok(None) };
    let snapshot = match as_of {
        None => head,
        Some(AsOf::Version(version)) if version > head.version() => {
            return Err(Error::usage(format!("its newest version is {}", head.version())));
        }
        Some(AsOf::Version(version)) => log.snapshot(version)?,
        Some(AsOf::Time(time)) => log.snapshot(version_at(log, time)?)?,
    };
    let table = log.describe(&snapshot, "")?;
    let files = table.obstacle.is_none().then(|| log.files(table.version)).transpose()?;
    let is_plain = |files: &Vec<Add>| !files.iter().any(|file| file.path.contains(":/"));
    let body = match files.filter(is_plain) {
        None => Body::Rows(vec![Arc::new(ByKernel(snapshot, log.engine.clone()))]),
        Some(files) => {
            let stored = |at: usize| stored_file(log, &table.schema, files[at].clone());
            Body::Parquet(ParquetFiles {
                files: crate::parallel::map(log.storage.parallelism(), files.len(), stored)?,
                storage: log.storage.clone(),
                partition_by: table.schema.partition_by,
            })
        }
    };
    Ok(Some(Contents { columns: table.schema.columns, body }))
}

fn version_at(log: &Log, time: DateTime<Utc>) -> Result<u64> {
    let entries = log.storage.files("_delta_log", false)?;
    let earlier = entries.iter().filter(|(_, entry)| entry.last_modified <= time);
    let versions = earlier.filter_map(|(path, _)| {
        path.strip_prefix("_delta_log/")?.strip_suffix(".json")?.parse().ok()
    });
    versions.max().ok_or_else(|| Error::usage(format!("its log does not go back to {time}")))
}

fn stored_file(log: &Log, table: &TableSchema, file: Add) -> Result<StoredFile> {
    let stats: Value =
        file.stats.as_deref().and_then(|stats| stats.parse().ok()).unwrap_or_default();
    let value = |column: &Column| {
        let text = file.partition_values.get(&column.name).and_then(Option::as_deref);
        Ok((column.name.clone(), partition_value(text, column, 1)?))
    };
    let partitions =
        table.columns.iter().filter(|column| table.partition_by.contains(&column.name));
    Ok(StoredFile {
        path: file.path.clone(),
        size: file.size as u64,
        rows: stats["numRecords"].as_u64(),
        hidden: log.hidden_rows(&file)?,
        partition: partitions.map(value).collect::<Result<_>>()?,
        bounds: Box::new(move |column| logged_bounds(&file, &stats, column)),
    })
}

impl Reader for ByKernel {
    fn read(&self, wanted: &Wanted) -> Result<Batches> {
        let (snapshot, engine, schema) = (self.0.clone(), self.1.clone(), wanted.schema.clone());
        produce(move |outlet| {
            let all = snapshot.schema();
            let mut names = Vec::from_iter(schema.fields().iter().map(|field| field.name()));
            // Rows can only be counted in a column.
            if names.is_empty() {
                names.extend(all.fields().next().map(|field| field.name()));
            }
            let scan = snapshot.scan_builder().with_schema(all.project(&names)?).build()?;
            let batches = scan.execute(engine)?;
            outlet.send_all(batches.map(|data| conformed(&data?.try_into_record_batch()?, &schema)))
        })
    }
}
