//! Carries on where dlt stopped, the first time that a job meets one of its tables.

use std::cmp::Ordering::{Equal, Greater};

use super::Run;
use crate::destination::{DltTable, StoredTable};
use crate::error::{Error, Result};
use crate::job::{Incremental, Resource, WriteDisposition};
use crate::normalize::inherited_ties;
use crate::package::{Cursor, Package};
use crate::schema::{Column, ColumnType, Point};
use crate::source::Inherited;

#[derive(Default)]
pub struct Takeover {
    pub cursor: Option<Cursor>,
    pub files: Option<Inherited>,
}

impl Run<'_> {
    /// None unless the root table is dlt's, and no job has written to it yet.
    pub(super) fn takeover(
        &self,
        resource: &Resource,
        package: &Package,
    ) -> Result<Option<Takeover>> {
        let root = self.destination.table(&resource.table, &self.job.name)?;
        let Some(root) =
            root.filter(|root| root.last_package.is_none() && root.upkeep != Some(true))
        else {
            return Ok(None);
        };
        let Some(dlt) = self.destination.dlt_table(&resource.table)? else { return Ok(None) };
        if resource.write.replaces_all() {
            return Ok(Some(Takeover::default()));
        }
        let load_id =
            self.destination.greatest(&resource.table, "_dlt_load_id", &self.workshop(package))?;
        if let Some(load_id) = load_id.as_ref().filter(|load_id| !dlt.loads.contains(load_id)) {
            return Err(Error::input(format!(
                "dlt has not finished its load {load_id} into `{}`",
                resource.table
            ))
            .with_hint("let dlt finish it, or load the table anew with --full-refresh"));
        }
        let cursor = self.dlt_cursor(resource, &root, &dlt, package)?;
        let is_guarded = resource.write.disposition != WriteDisposition::Append
            || cursor.is_some()
            || resource.incremental.as_ref().is_some_and(|keys| keys.start_from_table);
        let files = match &dlt.newest_file {
            _ if resource.write.swaps_groups() => None,
            Some((time, ties)) => {
                let until = chrono::DateTime::parse_from_rfc3339(time)?.timestamp_micros();
                Some(Inherited::Loaded { until, ties: *ties })
            }
            None if is_guarded => None,
            None => {
                let seconds =
                    load_id.as_ref().or(dlt.loads.last()).and_then(|id| id.parse::<f64>().ok());
                seconds.map(|seconds| Inherited::Unknown { until: (seconds * 1e6) as i64 })
            }
        };
        Ok(Some(Takeover { cursor, files }))
    }

    fn dlt_cursor(
        &self,
        resource: &Resource,
        root: &StoredTable,
        dlt: &DltTable,
        package: &Package,
    ) -> Result<Option<Cursor>> {
        let Some(keys) = resource
            .incremental
            .as_ref()
            .filter(|keys| !keys.start_from_table && keys.end_value.is_none())
        else {
            return Ok(None);
        };
        let found = dlt
            .cursors
            .iter()
            .find(|(path, _)| Incremental::column_of(path, resource.naming) == keys.cursor_path);
        let column = root.schema.columns.iter().find(|column| column.name == keys.cursor_path);
        let (Some((_, value)), Some(column)) = (found, column) else { return Ok(None) };
        let mut cursor = Cursor {
            column: column.name.clone(),
            value: value.clone(),
            ties: Some(Vec::new()),
            inherited: None,
        };
        // Other ways to write can take a record twice.
        if resource.write.disposition != WriteDisposition::Append {
            return Ok(Some(cursor));
        }
        let (workshop, point) =
            (self.workshop(package), |text: &str| Point::parse(text, &column.data_type));
        let greatest = self.destination.greatest(&resource.table, &column.name, &workshop)?;
        match greatest.as_ref().and_then(|greatest| point(greatest)?.compare(&point(value)?)) {
            Some(Greater) => {
                return Err(Error::input(format!("`{}` has rows beyond dlt's cursor {value}, which would be loaded again", resource.table))
                    .with_hint("to go on after the table's greatest value, set start_from_table = true in `incremental`"));
            }
            Some(Equal) => {
                // dlt knows them by hashes of the source's own spelling, and we by their stored values.
                let tells_apart = |column: &&Column| match &resource.write.primary_key[..] {
                    [] => {
                        !(column.name.starts_with("_dlt_")
                            || dlt.json_columns.contains(&column.name)
                            || matches!(column.data_type, ColumnType::Nested(_)))
                    }
                    key => key.contains(&column.name),
                };
                let columns: Vec<Column> =
                    root.schema.columns.iter().filter(tells_apart).cloned().collect();
                let rows = self.destination.rows_at_greatest(
                    &resource.table,
                    &column.name,
                    &columns,
                    &workshop,
                )?;
                cursor.inherited = Some(inherited_ties(&columns, &rows)?);
            }
            _ => {}
        }
        Ok(Some(cursor))
    }
}
