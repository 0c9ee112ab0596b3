//! What earlier runs have left for a source to go on from.

use crate::error::Result;
use crate::job::{Incremental, Resource, WriteDisposition};
use crate::package::{Cursor, Limits};
use crate::schema::{ColumnType, Point, TableSchema, Value};

/// What earlier runs have left of a resource. A source of files gets none of it.
#[derive(Clone, Copy, Default)]
pub struct Stored<'a> {
    /// The resource's root table.
    pub table: Option<&'a TableSchema>,
    /// How far an incremental resource has got: its `column`, and its `value` as text.
    pub cursor: Option<&'a Cursor>,
    /// The newest [`super::Plan::state`] whose rows were loaded.
    pub state: Option<&'a serde_json::Value>,
}

impl Stored<'_> {
    /// The type that the job or the stored table gives a column.
    fn type_of(&self, column: &str, resource: &Resource) -> Option<ColumnType> {
        let stored =
            self.table.and_then(|table| table.columns.iter().find(|own| own.name == column));
        let hinted = || resource.hints.iter().find(|hint| hint.column == column)?.data_type.clone();
        stored.map(|column| column.data_type.clone()).or_else(hinted)
    }

    /// The cursor values that the run wants, and their type, for a source that knows no types.
    pub(super) fn limits(
        &self,
        keys: &Incremental,
        resource: &Resource,
    ) -> Result<(Limits, ColumnType)> {
        let sample = self
            .cursor
            .map(|cursor| &cursor.value)
            .or(keys.initial_value.as_ref())
            .or(keys.end_value.as_ref());
        let data_type = self
            .type_of(&keys.cursor_path, resource)
            .or(sample.map(|text| Value::Cell(text).first_type()));
        let data_type = data_type.unwrap_or(ColumnType::Text);
        let keys =
            Incremental { lag: if self.cursor.is_some() { keys.lag } else { 0.0 }, ..keys.clone() };
        Ok((Limits::new(&keys, self.cursor, &data_type)?, data_type))
    }

    /// The same for a source whose cursor column has this type. None if the table orders it otherwise,
    /// or if all rows must be read.
    pub(super) fn limits_as(
        &self,
        own: &ColumnType,
        keys: &Incremental,
        resource: &Resource,
    ) -> Result<Option<Limits>> {
        let data_type = self.type_of(&keys.cursor_path, resource).unwrap_or(own.clone());
        // The normaliser must see all of a group, to refuse a cursor that would split it.
        let write = &resource.write;
        let is_one_row = !write.primary_key.is_empty()
            && write.primary_key.iter().all(|key| write.merge_key.contains(key));
        let has_groups = write.range.is_some()
            || write.disposition == WriteDisposition::Merge
                && !write.merge_key.is_empty()
                && !is_one_row;
        if has_groups && !keys.swaps_ties || resource.derives(&keys.cursor_path) {
            return Ok(None);
        }
        let is_exact =
            |data_type: &ColumnType| matches!(Point::of_rank(0, data_type), Some(Point::Exact(..)));
        let is_alike = data_type == *own && !own.to_arrow().is_floating()
            || is_exact(own) && is_exact(&data_type);
        is_alike.then(|| Limits::new(keys, self.cursor, &data_type)).transpose()
    }

    /// For a source that has read a whole table.
    pub(super) fn note_on_repeats(&self, resource: &Resource) -> Option<String> {
        let appends =
            resource.write.disposition == WriteDisposition::Append && !resource.write.starts_empty;
        (appends && resource.incremental.is_none() && self.table.is_some()).then(|| {
            format!("{}: each run appends all rows again; to change that, set `incremental` or a `write_disposition`", resource.table)
        })
    }
}
