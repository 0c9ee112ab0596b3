//! The one record of a run. The receipt, `--json`, `status` and the trace are all made from it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::destination::{Commit, StoredTable, Tally, Upkept};
use crate::error::{Error, Kind, Result};
use crate::format::Input;
use crate::job::{Ticks, WriteDisposition};
use crate::normalize::LeftOut;
use crate::package::TableLoad;
use crate::schema::Column;
use crate::source::Waiting;

/// The seal lists every file; a report stays small.
const MAX_LISTED: usize = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub job: String,
    pub run_id: String,
    pub trigger: Cause,
    /// The times on the schedule that the run stands for.
    pub ticks: Option<Ticks>,
    pub status: RunStatus,
    #[serde(flatten)]
    pub time: Interval,
    pub source: String,
    pub package: Option<u64>,
    pub load_id: Option<String>,
    /// The package that the run left pending.
    pub stuck: Option<u64>,
    pub resources: Vec<ResourceReport>,
    pub tables: Vec<TableReport>,
    /// Left for a later run.
    pub files_waiting: usize,
    /// Moved or deleted by `after_load`.
    pub files_disposed: usize,
    /// How often a transient error made the run try again.
    pub retries: u32,
    /// The paths of those that the run made in a lakehouse.
    pub shortcuts: Vec<String>,
    pub refreshed_sql: bool,
    pub upkeep: Vec<Upkept>,
    pub notes: Vec<String>,
    /// What went wrong after the rows were loaded.
    pub warnings: Vec<String>,
    pub error: Option<Error>,
    #[serde(skip)]
    pub waiting: Waiting,
    /// The job's newest package when the run ended.
    #[serde(skip)]
    pub last_package: u64,
    /// A scan of a watched folder has failed just as the last run did.
    #[serde(skip)]
    pub is_repeat: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    #[default]
    Manual,
    Cron,
    /// Ticks went by while the daemon was down.
    CatchUp,
    Watch,
    After,
    Retry,
    Api,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Loaded,
    UpToDate,
    DryRun,
    Failed,
    /// By a user, or because the daemon ended.
    Stopped,
    /// Ticks went by while the daemon was down, and the job does not catch up.
    Missed,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Interval {
    pub started_at: DateTime<Utc>,
    pub ended_at: DateTime<Utc>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ResourceReport {
    pub name: String,
    pub file_count: usize,
    pub bytes: u64,
    pub files: Vec<String>,
    /// Set if the run moved it.
    pub cursor: Option<CursorReport>,
    #[serde(flatten)]
    pub left_out: LeftOut,
    pub bad_files: Vec<String>,
    #[serde(flatten)]
    pub time: Interval,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CursorReport {
    pub column: String,
    pub from: Option<String>,
    pub to: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableReport {
    pub name: String,
    pub url: String,
    pub write_disposition: WriteDisposition,
    pub rows: u64,
    /// Set where a run changes some stored rows and leaves others.
    pub changes: Option<Tally>,
    pub bytes: u64,
    /// The Delta version that the run made, or in a dry run would make.
    pub version: u64,
    pub added_columns: Vec<ColumnReport>,
    pub attempts: u32,
    #[serde(flatten)]
    pub time: Interval,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ColumnReport {
    pub name: String,
    pub data_type: String,
}

impl Report {
    pub fn start(job: &str, trigger: Cause) -> Self {
        let (source, package, load_id, resources, tables, notes, error) = Default::default();
        Self {
            job: job.to_owned(),
            run_id: uuid::Uuid::now_v7().to_string(),
            trigger,
            status: RunStatus::Failed,
            time: Interval::since(Utc::now()),
            source,
            package,
            load_id,
            resources,
            tables,
            notes,
            error,
            shortcuts: Vec::new(),
            refreshed_sql: false,
            upkeep: Vec::new(),
            warnings: Vec::new(),
            retries: 0,
            stuck: None,
            waiting: Waiting::default(),
            last_package: 0,
            ticks: None,
            files_waiting: 0,
            files_disposed: 0,
            is_repeat: false,
        }
    }

    pub fn end(&mut self, outcome: Result<()>, is_dry: bool) {
        self.time.ended_at = Utc::now();
        self.tables.sort_by(|a, b| a.name.cmp(&b.name));
        self.error = outcome.err();
        self.status = match &self.error {
            Some(error) if error.kind == Kind::Stopped => RunStatus::Stopped,
            Some(_) => RunStatus::Failed,
            None if is_dry => RunStatus::DryRun,
            None if self.tables.is_empty() && self.resources.is_empty() => RunStatus::UpToDate,
            None => RunStatus::Loaded,
        };
    }

    pub(super) fn add_notes(&mut self, notes: Vec<String>) {
        let left_out = notes.len().saturating_sub(MAX_LISTED);
        for note in notes.into_iter().take(MAX_LISTED) {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
        self.notes.extend((left_out > 0).then(|| format!("and {left_out} more notes")));
    }

    pub(super) fn set_waiting<'a>(&mut self, waiting: impl Iterator<Item = &'a Waiting>) {
        self.waiting = Waiting::default();
        waiting.for_each(|waiting| self.waiting.absorb(waiting));
        self.files_waiting = self.waiting.files.len();
        // A watched folder has such files all the time.
        if let Some((name, reason)) =
            self.waiting.files.first().filter(|_| self.trigger != Cause::Watch)
        {
            self.add_notes(vec![format!(
                "{} file(s) left for a later run: {name} {reason}",
                self.files_waiting
            )]);
        }
    }

    pub fn is_success(&self) -> bool {
        matches!(self.status, RunStatus::Loaded | RunStatus::UpToDate)
    }

    pub(super) fn warn(&mut self, what: impl std::fmt::Display, error: &Error) {
        let hint = error.hint.as_ref().map_or(String::new(), |hint| format!(" (hint: {hint})"));
        self.warnings.push(format!("{what}: {}{hint}", error.cause));
    }

    /// Whether it has nothing to tell but the trouble that the last run told of.
    pub(super) fn repeats(&self, last: &Self) -> bool {
        match (&self.error, &last.error) {
            (Some(error), Some(last)) => error.cause == last.cause,
            (None, None) => {
                !self.warnings.is_empty()
                    && self.warnings == last.warnings
                    && self.shortcuts.is_empty()
            }
            _ => false,
        }
    }

    /// False for a look at a watched folder that found nothing.
    pub fn is_news(&self) -> bool {
        self.trigger != Cause::Watch
            || self.status != RunStatus::UpToDate
            || self.refreshed_sql
            || self.files_disposed > 0
            || [&self.notes, &self.warnings, &self.shortcuts].iter().any(|said| !said.is_empty())
    }

    pub fn rows(&self) -> u64 {
        self.tables.iter().map(|table| table.rows).sum()
    }
}

impl Interval {
    pub(super) fn since(started_at: DateTime<Utc>) -> Self {
        Self { started_at, ended_at: Utc::now() }
    }

    pub fn seconds(&self) -> f64 {
        (self.ended_at - self.started_at).as_seconds_f64()
    }
}

impl ResourceReport {
    pub(super) fn new(name: &str, inputs: &[Input], time: Interval) -> Self {
        let bytes = inputs.iter().map(|input| input.size.saturating_sub(input.loaded)).sum();
        let files = inputs.iter().take(MAX_LISTED).map(|input| input.name.clone()).collect();
        Self {
            name: name.to_owned(),
            file_count: inputs.len(),
            bytes,
            files,
            cursor: None,
            left_out: LeftOut::default(),
            bad_files: Vec::new(),
            time,
        }
    }
}

impl TableReport {
    pub(super) fn committed(
        table: &TableLoad,
        url: String,
        write_disposition: WriteDisposition,
        commit: Commit,
        time: Interval,
    ) -> Self {
        Self {
            name: table.name.clone(),
            url,
            write_disposition,
            rows: table.rows(),
            changes: commit.tally,
            bytes: table.files.iter().map(|file| file.size).sum(),
            version: commit.version,
            added_columns: commit.added.iter().map(ColumnReport::from).collect(),
            attempts: commit.attempts,
            time,
        }
    }

    pub(super) fn foreseen(
        table: &TableLoad,
        rows: u64,
        url: String,
        mode: WriteDisposition,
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
        Self { name: column.name.clone(), data_type: column.data_type.to_string() }
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::fmt::Display for RunStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
