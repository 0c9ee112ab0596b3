//! Carries on where dlt stopped, when the newest rows of a table are dlt's.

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
    /// dlt has loaded since the job last did, so the job's own cursor is behind.
    pub is_news: bool,
}

/// In Unix microseconds.
fn time_of(load_id: &str) -> i64 {
    (load_id.parse::<f64>().unwrap_or_default() * 1e6) as i64
}

impl Run<'_> {
    /// None unless the root table is dlt's, and no job has written to it since dlt did.
    pub(super) fn takeover(
        &self,
        resource: &Resource,
        package: &Package,
    ) -> Result<Option<Takeover>> {
        let name = &resource.table;
        let Some(dlt) = self.destination.dlt_table(name)? else { return Ok(None) };
        let Some(root) = self.destination.table(name, &self.job.name)? else { return Ok(None) };
        let is_first = root.last_package.is_none() && root.upkeep != Some(true);
        if resource.write.replaces_all() {
            return Ok(is_first.then(Takeover::default));
        }
        let newest = self.destination.greatest(name, "_dlt_load_id", &self.workshop(package))?;
        let until = match newest {
            Some(id) if dlt.loads.contains(&id) => time_of(&id),
            _ if !is_first => return Ok(None),
            Some(id) => {
                return Err(Error::input(format!(
                    "dlt has not finished its load {id} into `{name}`"
                ))
                .with_hint("let dlt finish it, or load the table anew with --full-refresh"));
            }
            None => dlt.loads.iter().map(|id| time_of(id)).max().unwrap_or_default(),
        };
        let is_news = is_first && !self.pipeline.ledger(&resource.ledger_name()).has_entries()?
            || self.pipeline.last_sealed()?.is_none_or(|last| time_of(&last.load_id) < until);
        if !(is_first || is_news) {
            return Ok(None);
        }
        if is_first {
            check_agreement(resource, &dlt)?;
        }
        let cursor = self.dlt_cursor(resource, &root, &dlt, package)?;
        let is_keyless = resource.write.primary_key.is_empty() && dlt.primary_key.is_empty();
        let files = match (&dlt.newest_file, &cursor) {
            _ if !is_news || !self.job.source.has_files() || resource.write.is_snapshot() => None,
            (Some((time, ties)), _) if !dlt.is_shared => {
                let until = chrono::DateTime::parse_from_rfc3339(time)?.timestamp_micros();
                Some(Inherited::Loaded { until, ties: *ties })
            }
            (_, Some(_)) => is_keyless.then_some(Inherited::Filtered { until }),
            _ if resource.incremental.as_ref().is_some_and(|keys| keys.start_from_table) => None,
            _ => Some(Inherited::Unknown { until }),
        };
        Ok(Some(Takeover { cursor, files, is_news }))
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
            .filter(|keys| !keys.start_from_table && keys.end_value.is_none() && !dlt.is_shared)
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
            ..Cursor::default()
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
                let keys = [&resource.write.primary_key, &dlt.primary_key];
                let key = keys.into_iter().find(|key| !key.is_empty());
                let tells_apart = |column: &&Column| match key {
                    None => {
                        !(column.name.starts_with("_dlt_")
                            || dlt.json_columns.contains(&column.name)
                            || matches!(column.data_type, ColumnType::Nested(_)))
                    }
                    Some(key) => key.contains(&column.name),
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

/// A key that was forgotten in the job file would change the table's shape or double its rows.
fn check_agreement(resource: &Resource, dlt: &DltTable) -> Result<()> {
    let (table, way) = (&resource.table, &dlt.write_disposition);
    if resource.write.disposition == WriteDisposition::Append
        && matches!(&**way, "merge" | "replace")
    {
        return Err(Error::input(format!(
            "dlt writes `{table}` by {way}, and the job would append to it"
        ))
        .with_hint(format!(
            "set write_disposition = \"{way}\"; it can be changed after the first load"
        )));
    }
    let is_kept_whole = |column: &&String| {
        column.matches("__").count() as u32 >= resource.nesting
            || resource.hints.iter().any(|hint| hint.column == **column && hint.data_type.is_some())
    };
    dlt.json_columns.iter().find(|column| !is_kept_whole(column)).map_or(Ok(()), |column| {
        Err(Error::input(format!(
            "dlt keeps `{column}` of `{table}` as JSON, and the job would take it apart"
        ))
        .with_hint(format!(
            "set columns.{column}.data_type = \"json\", or dlt's `max_table_nesting`"
        )))
    })
}
