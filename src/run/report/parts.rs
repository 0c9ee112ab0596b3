//! What a report says of each resource and table.

use chrono::Utc;
use serde::{Deserialize, Serialize};

use super::{Interval, MAX_LISTED};
use crate::destination::{Commit, StoredTable, Tally};
use crate::format::{Body, Detected, Input};
use crate::job::{WriteDisposition, WriteRules};
use crate::normalize::LeftOut;
use crate::package::TableLoad;
use crate::schema::{Column, variant_owner};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ResourceReport {
    pub name: String,
    pub file_count: usize,
    pub bytes: u64,
    pub files: Vec<String>,
    /// Of the root table.
    pub rows: u64,
    /// Set if the run moved it.
    pub cursor: Option<CursorReport>,
    #[serde(flatten)]
    pub left_out: LeftOut,
    pub bad_files: Vec<String>,
    #[serde(default)]
    pub detected: Vec<Detected>,
    #[serde(flatten)]
    pub time: Interval,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CursorReport {
    pub column: String,
    pub from: Option<String>,
    pub to: String,
}

/// A run's commit to one table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableReport {
    /// Within its dataset.
    pub name: String,
    /// The root table of its family.
    pub resource: String,
    /// Where it lies.
    pub url: String,
    pub(crate) write_disposition: WriteDisposition,
    /// No earlier row is left.
    pub(crate) overwritten: bool,
    /// How many the run had for it.
    pub rows: u64,
    /// Set where a run changes some stored rows and leaves others.
    pub(crate) changes: Option<Tally>,
    pub(crate) bytes: u64,
    /// The Delta version that the run made, or in a dry run would make.
    pub version: u64,
    pub(crate) added_columns: Vec<ColumnReport>,
    /// All of them. The state keeps only the changes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) columns: Vec<ColumnReport>,
    pub(crate) attempts: u32,
    #[serde(flatten)]
    pub(crate) time: Interval,
}

/// A commit that takes back that of a package.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UndoReport {
    pub name: String,
    pub url: String,
    pub package: u64,
    pub version: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ColumnReport {
    pub name: String,
    pub data_type: String,
    /// The paths in the records that the run has filled it from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
}

impl ResourceReport {
    pub(crate) fn new(name: &str, inputs: &[Input], time: Interval) -> Self {
        let bytes = inputs.iter().map(|input| input.size.saturating_sub(input.loaded)).sum();
        let files = || inputs.iter().filter(|input| matches!(input.body, Body::File));
        Self {
            name: name.to_owned(),
            file_count: files().count(),
            bytes,
            files: files().take(MAX_LISTED).map(|input| input.name.clone()).collect(),
            rows: 0,
            cursor: None,
            left_out: LeftOut::default(),
            bad_files: Vec::new(),
            detected: Vec::new(),
            time,
        }
    }
}

impl TableReport {
    pub(crate) fn committed(
        table: &TableLoad,
        url: String,
        (resource, write): (&str, &WriteRules),
        commit: Commit,
        time: Interval,
    ) -> Self {
        let describe = |column: &Column| {
            // A variant is filled from where its column is.
            let name = variant_owner(&column.name).unwrap_or(&column.name);
            let from = |name: &str| table.origins.partition_point(|(own, _)| **own < *name);
            let of =
                |name| table.origins[from(name)..].iter().take_while(move |(own, _)| own == name);
            let origins =
                if of(&*column.name).next().is_some() { of(&*column.name) } else { of(name) };
            ColumnReport {
                sources: origins.map(|(_, path)| path.clone()).collect(),
                ..column.into()
            }
        };
        Self {
            name: table.name.clone(),
            resource: resource.to_owned(),
            columns: table.columns.iter().map(describe).collect(),
            url,
            write_disposition: write.disposition,
            overwritten: write.replaces_all(),
            rows: table.rows(),
            changes: commit.tally,
            bytes: table.files.iter().map(|file| file.size).sum(),
            version: commit.version,
            added_columns: commit.added.iter().map(describe).collect(),
            attempts: commit.attempts,
            time,
        }
    }

    pub(super) fn is_unchanged(&self) -> bool {
        matches!(self.changes, Some(Tally { inserted: 0, updated: 0, deleted: 0, .. }))
            && !self.overwritten
            && self.added_columns.is_empty()
    }

    pub(crate) fn foreseen(
        table: &TableLoad,
        rows: u64,
        url: String,
        mode: (&str, &WriteRules),
        stored: Option<&StoredTable>,
    ) -> Self {
        let is_new =
            |column: &&Column| stored.is_none_or(|stored| !stored.schema.columns.contains(column));
        let added = table.columns.iter().filter(is_new).cloned().collect();
        let commit = Commit {
            version: stored.map_or(0, |stored| stored.version + 1),
            added,
            attempts: 0,
            tally: None,
            upkeep: None,
        };
        Self { rows, ..Self::committed(table, url, mode, commit, Interval::since(Utc::now())) }
    }
}

impl From<&Column> for ColumnReport {
    fn from(column: &Column) -> Self {
        Self {
            name: column.name.clone(),
            data_type: column.data_type.to_string(),
            sources: Vec::new(),
        }
    }
}
