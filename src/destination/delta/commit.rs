//! The commit loop: read the head, check our `txn`, merge the schema, compare and swap.
//!
//! The library's own retry sends the same actions again without a pause, and misses a replay,
//! a race to create the table, and rows that outlive a replace.

use std::collections::HashMap;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use buoyant_kernel::Snapshot;
use buoyant_kernel::schema::StructType;
use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{Action, Add, MetadataExt, Transaction, new_metadata};
use deltalake::protocol::{DeltaOperation, SaveMode};
use serde_json::json;

use super::log::{Log, app_id};
use crate::destination::{Commit, Outcome};
use crate::error::{Error, Result};
use crate::job::WriteDisposition;
use crate::package::{Package, TableLoad};
use crate::schema::{Column, TableSchema};

/// Fabric's SQL endpoint slows down with more commits than this since a checkpoint.
const CHECKPOINT_INTERVAL: u64 = 10;
const MAX_RETRIES: usize = 100;

pub fn commit(
    log: &Log,
    package: &Package,
    table: &TableLoad,
    disposition: WriteDisposition,
) -> Result<Outcome> {
    let mut pauses = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(5))
        .with_max_delay(Duration::from_millis(500))
        .with_max_times(MAX_RETRIES)
        .with_jitter()
        .build();
    let mut attempts = 0;
    loop {
        attempts += 1;
        let head = log.head()?;
        let mut added = table.columns.clone();
        let mut actions = Vec::new();
        if let Some(head) = &head {
            let stored = log.describe(head, &package.job)?;
            if stored.last_package >= Some(package.number) {
                return Ok(Outcome::AlreadyThere);
            }
            stored.check_writable(disposition)?;
            match missing_columns(&stored.schema, table) {
                Some(missing) => added = missing,
                None => return Ok(Outcome::Mismatch(stored.schema)),
            }
            if disposition == WriteDisposition::Replace {
                actions.extend(log.remove_all(stored.version)?.into_iter().map(Action::Remove));
            }
        }
        actions.splice(..0, schema_actions(head.as_deref(), &added)?);
        let version = head.as_ref().map_or(0, |head| head.version() + 1);
        if log.append(version, entry(actions, package, table, disposition)?)? {
            let interval = head.and_then(|head| head.table_properties().checkpoint_interval);
            if version > 0
                && version.is_multiple_of(interval.map_or(CHECKPOINT_INTERVAL, u64::from))
            {
                // The commit has landed, and readers can do without this checkpoint.
                let _ = log.checkpoint();
            }
            return Ok(Outcome::Committed(Commit { version, added, attempts }));
        }
        let pause = pauses.next().ok_or_else(|| {
            Error::system(format!("other writers won the race to commit {attempts} times"))
        })?;
        std::thread::sleep(pause);
    }
}

/// None if the package's files do not fit the table.
fn missing_columns(stored: &TableSchema, table: &TableLoad) -> Option<Vec<Column>> {
    let by_name: HashMap<String, &Column> =
        stored.columns.iter().map(|column| (column.name.to_lowercase(), column)).collect();
    let mut missing = Vec::new();
    for column in &table.columns {
        match by_name.get(&column.name.to_lowercase()) {
            None => missing.push(column.clone()),
            Some(own)
                if own.name == column.name && own.data_type.is_stored_like(&column.data_type) => {}
            Some(_) if table.files.is_empty() => {}
            Some(_) => return None,
        }
    }
    Some(missing)
}

fn schema_actions(head: Option<&Snapshot>, added: &[Column]) -> Result<Vec<Action>> {
    let mut fields: Vec<_> =
        head.map_or(Vec::new(), |head| head.schema().fields().cloned().collect());
    for column in added {
        fields.push(column.to_delta()?);
    }
    let schema = StructType::try_new(fields)?;
    Ok(match head {
        Some(_) if added.is_empty() => Vec::new(),
        Some(head) => vec![Action::Metadata(
            head.table_configuration().metadata().clone().with_schema(&schema)?,
        )],
        None => vec![
            Action::Protocol(serde_json::from_value(
                json!({"minReaderVersion": 1, "minWriterVersion": 2}),
            )?),
            Action::Metadata(new_metadata(
                &schema,
                [""; 0],
                [("delta.checkpointInterval", CHECKPOINT_INTERVAL)],
            )?),
        ],
    })
}

fn entry(
    mut actions: Vec<Action>,
    package: &Package,
    table: &TableLoad,
    disposition: WriteDisposition,
) -> Result<bytes::Bytes> {
    for file in &table.files {
        actions.push(Action::Add(Add {
            path: file.name.clone(),
            size: file.size as i64,
            modification_time: package.created_at.timestamp_millis(),
            data_change: true,
            stats: Some(serde_json::to_string(&file.stats)?),
            ..Add::default()
        }));
    }
    let mode = match disposition {
        WriteDisposition::Append => SaveMode::Append,
        WriteDisposition::Replace => SaveMode::Overwrite,
    };
    let operation = DeltaOperation::Write { mode, partition_by: None, predicate: None };
    let origin = json!({"job": package.job, "package": package.number, "loadId": package.load_id});
    let info = HashMap::from([("freshet".to_owned(), origin)]);
    let transaction = Transaction::new(app_id(&package.job), package.number as i64);
    Ok(CommitData::new(actions, operation, info, vec![transaction]).get_bytes()?)
}
