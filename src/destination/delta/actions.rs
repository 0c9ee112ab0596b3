//! The log entry that commits a change.

use std::collections::{BTreeSet, HashMap};

use buoyant_kernel::Snapshot;
use buoyant_kernel::schema::{DataType, StructField, StructType};
use chrono::Utc;
use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{Action, Add, Remove, Transaction, new_metadata};
use deltalake::protocol::{DeltaOperation, SaveMode};
use serde_json::{Value, json};

use super::log::{DATASET_PROPERTY, HISTORY_PROPERTY, UPKEEP_PROPERTY, app_id};
use super::target::{Change, Target};
use crate::error::Result;
use crate::job::{WriteDisposition, WriteRules};
use crate::schema::Column;

/// Fabric's SQL endpoint slows down with more commits than this since a checkpoint.
pub const CHECKPOINT_INTERVAL: u64 = 10;

/// The features that each writer version below 7 adds, from version 2 on.
const IMPLIED_FEATURES: [&[&str]; 5] = [
    &["appendOnly", "invariants"],
    &["checkConstraints"],
    &["changeDataFeed", "generatedColumns"],
    &["columnMapping"],
    &["identityColumns"],
];

pub fn entry(table: &Target, change: &Change, rules: &WriteRules) -> Result<bytes::Bytes> {
    let mut actions = layout(table, rules, None)?;
    actions.extend(change.removed.iter().map(remove));
    actions.extend(change.added.iter().cloned().map(Action::Add));
    let partition_by = Some(table.partition_by.clone()).filter(|names| !names.is_empty());
    let operation = match rules.disposition {
        WriteDisposition::Append if !rules.starts_empty => {
            DeltaOperation::Write { mode: SaveMode::Append, partition_by, predicate: None }
        }
        WriteDisposition::Append | WriteDisposition::Replace => {
            DeltaOperation::Write { mode: SaveMode::Overwrite, partition_by, predicate: None }
        }
        WriteDisposition::Merge | WriteDisposition::Scd2 => DeltaOperation::Merge {
            predicate: None,
            merge_predicate: None,
            matched_predicates: Vec::new(),
            not_matched_predicates: Vec::new(),
            not_matched_by_source_predicates: Vec::new(),
        },
    };
    let package = table.package;
    let origin = json!({"job": package.job, "package": package.number, "loadId": package.load_id});
    let info = HashMap::from([("freshet".to_owned(), origin)]);
    let transaction = Transaction::new(app_id(&package.job), package.number as i64);
    Ok(CommitData::new(actions, operation, info, vec![transaction]).get_bytes()?)
}

/// The first entry of a table that has no rows yet.
pub fn founding(table: &Target, rules: &WriteRules, dataset: &str) -> Result<bytes::Bytes> {
    let operation = DeltaOperation::Write {
        mode: SaveMode::ErrorIfExists,
        partition_by: None,
        predicate: None,
    };
    Ok(CommitData::new(layout(table, rules, Some(dataset))?, operation, HashMap::new(), Vec::new())
        .get_bytes()?)
}

/// An entry that swaps files for others with the same rows.
pub fn compaction(removed: &[Add], added: &[Add], target_size: usize) -> Result<bytes::Bytes> {
    let quiet = |file: &Add| Add { data_change: false, ..file.clone() };
    let actions = removed
        .iter()
        .map(|file| remove(&quiet(file)))
        .chain(added.iter().map(quiet).map(Action::Add));
    let operation = DeltaOperation::Optimize { predicate: None, target_size: target_size as i64 };
    Ok(CommitData::new(actions.collect(), operation, HashMap::new(), Vec::new()).get_bytes()?)
}

fn layout(table: &Target, rules: &WriteRules, dataset: Option<&str>) -> Result<Vec<Action>> {
    Ok(protocol(table.head.as_deref(), rules)?
        .into_iter()
        .chain(metadata(table, rules, dataset)?)
        .collect())
}

pub fn remove(file: &Add) -> Action {
    Action::Remove(Remove {
        path: file.path.clone(),
        data_change: file.data_change,
        deletion_timestamp: Some(Utc::now().timestamp_millis()),
        extended_file_metadata: Some(true),
        partition_values: Some(file.partition_values.clone()),
        size: Some(file.size),
        deletion_vector: file.deletion_vector.clone(),
        ..Remove::default()
    })
}

fn protocol(head: Option<&Snapshot>, rules: &WriteRules) -> Result<Option<Action>> {
    let before =
        head.map(|head| serde_json::to_value(head.table_configuration().protocol())).transpose()?;
    let mut after = before.clone().unwrap_or(json!({"minReaderVersion": 1, "minWriterVersion": 2}));
    let features = |key: &str| {
        BTreeSet::from_iter(after[key].as_array().into_iter().flatten().filter_map(Value::as_str))
    };
    let (mut reader, mut writer) = (features("readerFeatures"), features("writerFeatures"));
    if rules.deletion_vectors && rules.is_selective() && writer.insert("deletionVectors") {
        let version =
            after["minWriterVersion"].as_u64().filter(|&version| version < 7).unwrap_or(1);
        writer.extend(IMPLIED_FEATURES[..version.max(1) as usize - 1].iter().copied().flatten());
        reader.insert("deletionVectors");
        reader.extend(writer.get("columnMapping"));
        after = json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": reader, "writerFeatures": writer});
    }
    Ok((before.as_ref() != Some(&after))
        .then(|| serde_json::from_value(after).map(Action::Protocol))
        .transpose()?)
}

fn metadata(table: &Target, rules: &WriteRules, dataset: Option<&str>) -> Result<Option<Action>> {
    let stored = table.head.as_ref().map(|head| head.schema());
    let field = |column: &Column| {
        Ok(as_stored(
            column.to_delta()?,
            stored.as_ref().and_then(|stored| stored.field(&column.name)),
        ))
    };
    let schema = StructType::try_new(table.columns.iter().map(field).collect::<Result<Vec<_>>>()?)?;
    let before = serde_json::to_value(match &table.head {
        Some(head) => head.table_configuration().metadata().clone(),
        None => {
            new_metadata(&schema, [""; 0], [("delta.checkpointInterval", CHECKPOINT_INTERVAL)])?
        }
    })?;
    let mut after = before.clone();
    if table.before != table.columns {
        after["schemaString"] = serde_json::to_string(&schema)?.into();
    }
    after["partitionColumns"] = json!(table.partition_by);
    let settings = &mut after["configuration"];
    if (table.head.is_none() || rules.takes_over) && settings[UPKEEP_PROPERTY].is_null() {
        settings[UPKEEP_PROPERTY] = "true".into();
    }
    if let Some(dataset) = dataset {
        settings[DATASET_PROPERTY] = dataset.into();
    }
    if rules.deletion_vectors && rules.is_selective() {
        settings["delta.enableDeletionVectors"] = "true".into();
    }
    if rules.disposition == WriteDisposition::Scd2 && table.is_root {
        settings[HISTORY_PROPERTY] = json!(rules.stamps.valid_to);
    } else if let Some(settings) = settings.as_object_mut() {
        settings.remove(HISTORY_PROPERTY);
    }
    Ok((table.head.is_none() || before != after)
        .then(|| serde_json::from_value(after).map(Action::Metadata))
        .transpose()?)
}

/// Keeps what another writer has said of a field, such as a comment or NOT NULL.
fn as_stored(ours: StructField, stored: Option<&StructField>) -> StructField {
    match stored {
        Some(stored) => StructField {
            data_type: with_stored_fields(ours.data_type, &stored.data_type),
            ..stored.clone()
        },
        None => ours,
    }
}

fn with_stored_fields(ours: DataType, stored: &DataType) -> DataType {
    match (ours, stored) {
        (DataType::Struct(ours), DataType::Struct(stored)) => StructType::new_unchecked(
            ours.fields().map(|field| as_stored(field.clone(), stored.field(field.name()))),
        )
        .into(),
        (DataType::Array(mut ours), DataType::Array(stored)) => {
            ours.element_type = with_stored_fields(ours.element_type, &stored.element_type);
            DataType::Array(ours)
        }
        (_, stored) => stored.clone(),
    }
}
