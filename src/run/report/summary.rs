//! A report in a few sentences, for the receipt, logs and the dashboard.

use indicatif::DecimalBytes;

use super::{Cause, Report, RunStatus, TableReport, UndoReport};
use crate::destination::Upkept;
use crate::format::Detected;
use crate::job::Ticks;
use crate::words::{count, time};

impl Report {
    /// The last line of the receipt.
    pub fn summary(&self) -> String {
        let files = match self.resources.iter().map(|resource| resource.file_count as u64).sum() {
            0 if !self.resources.is_empty() => "the source".to_owned(),
            files => count(files, "file"),
        };
        let bytes = DecimalBytes(self.resources.iter().map(|resource| resource.bytes).sum());
        let (rows, tables) = (count(self.rows(), "row"), count(self.tables.len() as u64, "table"));
        let is_idle = !self.tables.is_empty() && self.tables.iter().all(TableReport::is_unchanged);
        match (self.status, &self.error) {
            (RunStatus::Stopped, Some(error)) => format!("Stopped: {}", error.cause),
            (RunStatus::Missed, _) => self
                .ticks
                .map(|ticks| {
                    format!(
                        "Missed {} since {}",
                        count(ticks.count as u64, "tick"),
                        time(ticks.first)
                    )
                })
                .unwrap_or_default(),
            (RunStatus::Crashed, Some(error)) => format!("Crashed: {}", error.cause),
            (_, Some(error)) => format!("Failed: {}", error.cause),
            (RunStatus::Undone, _) => {
                format!("Took a package back from {}", count(self.undone.len() as u64, "table"))
            }
            (RunStatus::UpToDate, _) => "Nothing new to load".to_owned(),
            (RunStatus::DryRun, _) => {
                format!(
                    "Would load {rows} into {tables} from {files} ({bytes}); nothing was committed"
                )
            }
            _ => format!(
                "Loaded {rows} into {tables} from {files} ({bytes}) in {:.2}s{}",
                self.time.seconds(),
                if is_idle { ", with no changes" } else { "" }
            ),
        }
    }

    pub(crate) fn remarks(&self) -> impl Iterator<Item = String> {
        let is_late = |ticks: &Ticks| ticks.count > 1 || self.trigger == Cause::CatchUp;
        let ticks = self.ticks.filter(|ticks| is_late(ticks) && self.status != RunStatus::Missed);
        let ticks = ticks.map(|ticks| {
            format!("stands for {} since {}", count(ticks.count as u64, "tick"), time(ticks.first))
        });
        let disposed = (self.files_disposed > 0)
            .then(|| format!("took away {}", count(self.files_disposed as u64, "loaded file")));
        let undone = self.undone.iter().map(|UndoReport { name, package, version, .. }| {
            format!("version {version} of `{name}` takes back package {package}")
        });
        let detected = self.resources.iter().flat_map(|resource| {
            resource.detected.iter().map(|Detected { setting, is_assumed, first_file, files }| {
                let more =
                    if *files > 1 { format!(" and {} more", files - 1) } else { String::new() };
                let how = match is_assumed {
                    true => format!("assumed {setting} from other files for"),
                    false => format!("detected {setting} in"),
                };
                format!("{}: {how} {first_file}{more}", resource.name)
            })
        });
        let notes = ticks
            .into_iter()
            .chain(undone)
            .chain(Vec::from_iter(detected))
            .chain(self.notes.clone())
            .chain(disposed)
            .map(|note| format!("note: {note}"));
        notes.chain(self.upkeep.iter().map(Upkept::describe)).chain(publication(
            &self.shortcuts,
            self.refreshed_sql,
            &self.warnings,
        ))
    }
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

impl Upkept {
    pub fn describe(&self) -> String {
        let files = |number: usize, noun| count(number as u64, noun);
        let deeds = [
            (self.files_compacted > 0).then(|| {
                format!(
                    "compacted {} into {}",
                    files(self.files_compacted, "file"),
                    self.files_written
                )
            }),
            (self.files_deleted > 0).then(|| {
                format!(
                    "deleted {} ({})",
                    files(self.files_deleted, "old file"),
                    DecimalBytes(self.bytes_deleted)
                )
            }),
            (self.log_files_deleted > 0)
                .then(|| format!("deleted {}", files(self.log_files_deleted, "old log file"))),
            self.skipped.as_ref().map(|why| format!("passed over, because {why}")),
        ];
        let deeds: Vec<String> = deeds.into_iter().flatten().collect();
        format!(
            "{}: {}",
            self.table,
            if deeds.is_empty() { "nothing to do".to_owned() } else { deeds.join(", ") }
        )
    }
}
