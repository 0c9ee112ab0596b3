//! A run's report in words.

use indicatif::{DecimalBytes, HumanCount};

use super::text::{count, heading, table, time};
use crate::destination::{Tally, Upkept};
use crate::job::{Ticks, WriteDisposition};
use crate::normalize::LeftOut;
use crate::run::{Cause, Report, RunStatus, TableReport};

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
    for (table, Tally { inserted, updated, deleted, unchanged }) in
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
        let LeftOut { discarded_rows, discarded_values, skipped_by_cursor } = resource.left_out;
        let counts = [
            (skipped_by_cursor, "record", "skipped by the cursor"),
            (discarded_rows, "row", "discarded into _freshet_rejects"),
            (discarded_values, "value", "discarded into _freshet_rejects"),
        ];
        let counts = counts.into_iter().filter(|(number, ..)| *number > 0);
        lines.extend(counts.map(|(number, noun, fate)| {
            format!("{}: {} {fate}", resource.name, count(number, noun))
        }));
    }
    lines.extend(remarks(report));
    if report.status != RunStatus::Failed {
        lines.push(summary(report));
    }
    lines.join("\n")
}

pub fn remarks(report: &Report) -> impl Iterator<Item = String> {
    let is_late = |ticks: &Ticks| ticks.count > 1 || report.trigger == Cause::CatchUp;
    let ticks = report.ticks.filter(|ticks| is_late(ticks) && report.status != RunStatus::Missed);
    let ticks = ticks.map(|ticks| {
        format!("stands for {} since {}", count(ticks.count as u64, "tick"), time(ticks.first))
    });
    let disposed = (report.files_disposed > 0)
        .then(|| format!("took away {}", count(report.files_disposed as u64, "loaded file")));
    let notes = ticks
        .into_iter()
        .chain(report.notes.clone())
        .chain(disposed)
        .map(|note| format!("note: {note}"));
    notes.chain(report.upkeep.iter().map(upkeep)).chain(publication(
        &report.shortcuts,
        report.refreshed_sql,
        &report.warnings,
    ))
}

pub fn publication(
    shortcuts: &[String],
    refreshed_sql: bool,
    warnings: &[String],
) -> impl Iterator<Item = String> {
    let made = shortcuts.iter().map(|path| format!("made the shortcut {path}"));
    made.chain(refreshed_sql.then(|| "refreshed the SQL endpoint".to_owned()))
        .chain(warnings.iter().map(|warning| format!("warning: {warning}")))
}

pub fn upkeep(done: &Upkept) -> String {
    let files = |number: usize, noun| count(number as u64, noun);
    let deeds = [
        (done.files_compacted > 0).then(|| {
            format!("compacted {} into {}", files(done.files_compacted, "file"), done.files_written)
        }),
        (done.files_deleted > 0).then(|| {
            format!(
                "deleted {} ({})",
                files(done.files_deleted, "old file"),
                DecimalBytes(done.bytes_deleted)
            )
        }),
        (done.log_files_deleted > 0)
            .then(|| format!("deleted {}", files(done.log_files_deleted, "old log file"))),
        done.skipped.as_ref().map(|why| format!("passed over, because {why}")),
    ];
    let deeds: Vec<String> = deeds.into_iter().flatten().collect();
    format!(
        "{}: {}",
        done.table,
        if deeds.is_empty() { "nothing to do".to_owned() } else { deeds.join(", ") }
    )
}

pub fn summary(report: &Report) -> String {
    let files =
        count(report.resources.iter().map(|resource| resource.file_count as u64).sum(), "file");
    let bytes = DecimalBytes(report.resources.iter().map(|resource| resource.bytes).sum());
    let (rows, tables) = (count(report.rows(), "row"), count(report.tables.len() as u64, "table"));
    match (report.status, &report.error) {
        (RunStatus::Stopped, Some(error)) => format!("Stopped: {}", error.cause),
        (RunStatus::Missed, _) => report
            .ticks
            .map(|ticks| {
                format!("Missed {} since {}", count(ticks.count as u64, "tick"), time(ticks.first))
            })
            .unwrap_or_default(),
        (_, Some(error)) => format!("Failed: {}", error.cause),
        (RunStatus::UpToDate, _) => "Nothing new to load".to_owned(),
        (RunStatus::DryRun, _) => {
            format!("Would load {rows} into {tables} from {files} ({bytes}); nothing was committed")
        }
        _ => format!(
            "Loaded {rows} into {tables} from {files} ({bytes}) in {:.2}s",
            report.time.seconds()
        ),
    }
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
