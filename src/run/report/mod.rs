//! The one record of a run. The receipt, logs, spans, metrics, lineage and the dashboard are all made from it.

mod parts;
mod summary;
mod timeline;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

pub use parts::{ColumnReport, CursorReport, ResourceReport, TableReport, UndoReport};
pub use summary::publication;
pub use timeline::{Interval, Stage, Step};

use crate::destination::Upkept;
use crate::error::{Error, Kind, Result};
use crate::job::Ticks;
use crate::lineage::Dataset;
use crate::source::Waiting;

/// The seal lists every file; a report stays small.
const MAX_LISTED: usize = 100;

/// What a run did. It serialises to the JSON of `freshet run --json`, which has more.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Report {
    /// The job's name.
    pub job: String,
    /// A UUID, which lineage events and traces share.
    pub run_id: String,
    pub(crate) trigger: Cause,
    /// The times on the schedule that the run stands for.
    pub(crate) ticks: Option<Ticks>,
    /// When its trigger fired.
    pub(crate) due_at: Option<DateTime<Utc>>,
    pub(crate) parent: Option<Parent>,
    /// How it ended.
    pub status: RunStatus,
    #[serde(flatten)]
    pub(crate) time: Interval,
    pub(crate) source: String,
    #[serde(default)]
    pub(crate) destination_type: String,
    /// The number of the package that it made.
    pub package: Option<u64>,
    /// That package's id, as in `_dlt_load_id`.
    pub load_id: Option<String>,
    /// The package that the run left pending.
    pub(crate) stuck: Option<u64>,
    /// Of every resource of the job.
    pub(crate) inputs: Vec<InputReport>,
    pub(crate) steps: Vec<Step>,
    pub(crate) resources: Vec<ResourceReport>,
    /// Its commits, sorted by table.
    pub tables: Vec<TableReport>,
    pub(crate) undone: Vec<UndoReport>,
    /// Left for a later run.
    pub(crate) files_waiting: usize,
    /// Moved or deleted by `after_load`.
    pub(crate) files_disposed: usize,
    /// How often a transient error made the run try again.
    pub(crate) retries: u32,
    /// The paths of those that the run made in a lakehouse.
    pub(crate) shortcuts: Vec<String>,
    pub(crate) refreshed_sql: bool,
    pub(crate) upkeep: Vec<Upkept>,
    /// What it decided or detected.
    pub notes: Vec<String>,
    /// What went wrong after the rows were loaded.
    pub warnings: Vec<String>,
    /// Why it failed or stopped.
    pub error: Option<Error>,
    #[serde(skip)]
    pub(crate) waiting: Waiting,
    /// The job's newest package when the run ended.
    #[serde(skip)]
    pub(crate) last_package: u64,
    /// A look at a watched folder has had just the trouble that the last run had.
    #[serde(skip)]
    pub(crate) is_repeat: bool,
    /// `after_load` has left files that another job is yet to load.
    #[serde(skip)]
    pub(crate) awaits_others: bool,
    /// An earlier run that this one has found to be killed.
    #[serde(skip)]
    pub(crate) crashed: Option<Box<Report>>,
    /// Its start is on record.
    #[serde(skip)]
    pub(crate) is_announced: bool,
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

/// Where a run stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    /// It has not ended.
    #[default]
    Running,
    /// It loaded what was new.
    Loaded,
    /// Nothing was new.
    UpToDate,
    /// It committed nothing, as it was asked.
    DryRun,
    /// It only took back the commits of a package.
    Undone,
    /// The report has the error.
    Failed,
    /// Its process was killed.
    Crashed,
    /// By a user, or because the daemon ended.
    Stopped,
    /// Ticks went by while the daemon was down, and the job does not catch up.
    Missed,
}

/// The run that set this one off.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parent {
    /// None for a job of this project.
    pub namespace: Option<String>,
    pub job: String,
    pub run_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InputReport {
    pub resource: String,
    #[serde(flatten)]
    pub dataset: Dataset,
}

impl Report {
    pub(crate) fn start(job: &str, trigger: Cause) -> Self {
        Self {
            job: job.to_owned(),
            run_id: uuid::Uuid::now_v7().to_string(),
            trigger,
            time: Interval::since(Utc::now()),
            ..Self::default()
        }
    }

    pub(crate) fn end(&mut self, outcome: Result<()>, is_dry: bool) {
        self.time.ended_at = Utc::now();
        self.tables.sort_by(|a, b| a.name.cmp(&b.name));
        self.error = outcome.err();
        self.status = match &self.error {
            Some(error) if error.kind == Kind::Stopped => RunStatus::Stopped,
            Some(_) => RunStatus::Failed,
            None if is_dry => RunStatus::DryRun,
            None if self.tables.is_empty()
                && self.resources.iter().all(|read| read.file_count == 0) =>
            {
                RunStatus::UpToDate
            }
            None => RunStatus::Loaded,
        };
    }

    pub(crate) fn add_notes(&mut self, notes: Vec<String>) {
        let left_out = notes.len().saturating_sub(MAX_LISTED);
        for note in notes.into_iter().take(MAX_LISTED) {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
        self.notes.extend((left_out > 0).then(|| format!("and {left_out} more notes")));
    }

    pub(crate) fn set_waiting<'a>(&mut self, waiting: impl Iterator<Item = &'a Waiting>) {
        self.waiting = Waiting::default();
        waiting.for_each(|waiting| self.waiting.absorb(waiting));
        self.files_waiting = self.waiting.files.len();
        self.warnings.retain(|warning| Some(warning) != self.waiting.overdue.as_ref());
        self.warnings.extend(self.waiting.overdue.clone());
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

    pub(crate) fn as_started(&self) -> Self {
        let Self { run_id, ticks, due_at, parent, time, source, destination_type, inputs, .. } =
            self.clone();
        let time = Interval { ended_at: time.started_at, ..time };
        Self {
            run_id,
            ticks,
            due_at,
            parent,
            time,
            source,
            destination_type,
            inputs,
            ..Self::start(&self.job, self.trigger)
        }
    }

    pub(crate) fn add_inputs(&mut self, resource: &str, datasets: Vec<Dataset>) {
        for dataset in datasets {
            if !self
                .inputs
                .iter()
                .any(|input| input.resource == resource && input.dataset == dataset)
            {
                self.inputs.push(InputReport { resource: resource.to_owned(), dataset });
            }
        }
    }

    /// All of them if the run got to none.
    pub(crate) fn inputs_read(&self) -> impl Iterator<Item = &InputReport> {
        let used = || {
            self.resources
                .iter()
                .map(|read| &read.name)
                .chain(self.tables.iter().map(|table| &table.resource))
        };
        self.inputs.iter().filter(move |input| {
            used().next().is_none() && self.status != RunStatus::Undone
                || used().any(|name| *name == input.resource)
        })
    }

    pub(crate) fn inputs_of<'a>(
        &'a self,
        table: &'a TableReport,
    ) -> impl Iterator<Item = &'a Dataset> {
        let feeds = |input: &&InputReport| {
            input.resource == table.resource || table.name == super::rejects::TABLE
        };
        self.inputs_read().filter(feeds).map(|input| &input.dataset)
    }

    /// Whether the tables are up to date.
    pub fn is_success(&self) -> bool {
        matches!(self.status, RunStatus::Loaded | RunStatus::UpToDate)
    }

    pub(crate) fn warn(&mut self, what: impl std::fmt::Display, error: &Error) {
        let hint = error.hint.as_ref().map_or_default(|hint| format!(" (hint: {hint})"));
        self.warnings.push(format!("{what}: {}{hint}", error.cause));
    }

    /// Whether it has nothing to tell but the trouble that the last run told of.
    pub(crate) fn repeats(&self, last: &Self) -> bool {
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
    pub(crate) fn is_news(&self) -> bool {
        self.trigger != Cause::Watch
            || self.is_announced
            || self.crashed.is_some()
            || self.status != RunStatus::UpToDate
            || self.refreshed_sql
            || self.files_disposed > 0
            || [&self.notes, &self.warnings, &self.shortcuts].iter().any(|said| !said.is_empty())
    }

    /// A warning that every look at a watched folder repeats makes no run.
    pub(crate) fn counts_as_run(&self) -> bool {
        self.is_news() && (!self.is_repeat || self.is_announced || self.error.is_some())
    }

    /// In all its tables.
    pub fn rows(&self) -> u64 {
        self.tables.iter().map(|table| table.rows).sum()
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
