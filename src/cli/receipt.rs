//! A run's report in words.

use indicatif::HumanCount;

use super::text::{heading, table};
use crate::destination::Tally;
use crate::job::WriteDisposition;
use crate::normalize::LeftOut;
use crate::run::{Report, RunStatus, TableReport};
use crate::words::count;

const COLUMNS_NAMED: usize = 5;

pub fn receipt(report: &Report) -> String {
    let mut lines = Vec::new();
    if !report.tables.is_empty() {
        let mut rows = heading(&["table", "mode", "rows", "version", "schema"]);
        rows.extend(
            report.tables.iter().map(|table| row(table, report.status == RunStatus::DryRun)),
        );
        lines.push(table(&rows, &[2]) + "\n");
    }
    for (table, Tally { inserted, updated, deleted, unchanged, .. }) in
        report.tables.iter().filter_map(|table| Some((table, table.changes?)))
    {
        let ended =
            if table.write_disposition == WriteDisposition::Scd2 { "closed" } else { "deleted" };
        let counts = [
            (inserted, "inserted"),
            (updated, "updated"),
            (deleted, ended),
            (unchanged, "unchanged"),
        ];
        let counts: Vec<_> = counts
            .iter()
            .filter(|count| count.0 > 0)
            .map(|(count, what)| format!("{} {what}", HumanCount(*count)))
            .collect();
        lines
            .extend((!counts.is_empty()).then(|| format!("{}: {}", table.name, counts.join(", "))));
    }
    for (resource, cursor) in
        report.resources.iter().filter_map(|resource| Some((resource, resource.cursor.as_ref()?)))
    {
        let from = cursor.from.as_deref().unwrap_or("the start");
        lines.push(format!("cursor {}.{}: {from} → {}", resource.name, cursor.column, cursor.to));
    }
    for resource in &report.resources {
        let LeftOut { discarded_rows, discarded_values, skipped_by_cursor, filtered } =
            resource.left_out;
        let counts = [
            (filtered, "record", "left out by the filter"),
            (skipped_by_cursor, "record", "skipped by the cursor"),
            (discarded_rows, "row", "discarded into _freshet_rejects"),
            (discarded_values, "value", "discarded into _freshet_rejects"),
        ];
        let counts = counts.into_iter().filter(|(number, ..)| *number > 0);
        lines.extend(counts.map(|(number, noun, fate)| {
            format!("{}: {} {fate}", resource.name, count(number, noun))
        }));
    }
    lines.extend(report.remarks());
    if report.status != RunStatus::Failed {
        lines.push(report.summary());
    }
    lines.join("\n")
}

fn row(table: &TableReport, in_full: bool) -> Vec<String> {
    let added = &table.added_columns;
    let named = if in_full { added.len() } else { COLUMNS_NAMED };
    let mut changes: Vec<String> = added
        .iter()
        .take(named)
        .map(|column| format!("+ {} ({})", column.name, column.data_type))
        .collect();
    changes.extend((added.len() > named).then(|| format!("+ {} more", added.len() - named)));
    let (version, schema) = match table.version {
        0 if in_full => ("new".to_owned(), changes.join(", ")),
        0 => ("new".to_owned(), count(added.len() as u64, "column")),
        version => (format!("{} → {version}", version - 1), changes.join(", ")),
    };
    vec![
        table.name.clone(),
        table.write_disposition.to_string(),
        HumanCount(table.rows).to_string(),
        version,
        schema,
    ]
}
