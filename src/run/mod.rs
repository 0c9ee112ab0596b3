//! One run of a job: recover, extract, seal, load. Start at [`run`].
//!
//! Until its package is sealed a run has changed nothing. Once it is sealed it will be loaded,
//! by this run or the next, on any host.

mod attempts;
mod checks;
mod decisions;
mod dispose;
mod doubts;
mod extract;
mod fetch;
mod history;
mod load;
mod packages;
mod publish;
mod record;
mod recover;
mod refit;
mod rejects;
mod rename;
mod report;
mod rewind;
mod sharded;
mod takeover;
mod tidy;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use chrono::{DateTime, Utc};

pub use extract::stored_family;
pub use packages::{PackageReport, Standing};
pub use record::record;
pub use report::{
    Cause, ColumnReport, CursorReport, InputReport, Interval, Parent, Report, ResourceReport,
    RunStatus, Stage, Step, TableReport, UndoReport, publication,
};
pub use rewind::{ResourceState, Rewind};

use crate::destination::{self, Destination, Effort};
use crate::error::{Error, Kind, Result, guarded};
use crate::faults::failpoint;
use crate::job::{Job, Resource, Ticks};
use crate::normalize::Tuning;
use crate::package::{FORMAT_VERSION, Package, Purpose, ResourceLoad};
use crate::progress::Progress;
use crate::source::{self, Noticed, Source};
use crate::state::{JobLock, Pipeline, State};

/// How a run differs from a plain `freshet run`.
#[derive(Clone, Default)]
pub struct Options {
    #[doc(hidden)]
    pub cause: Cause,
    /// Report the tables and schema changes, and commit nothing.
    pub dry_run: bool,
    /// The run loads what workers have read for a plan.
    #[doc(hidden)]
    pub commits_shards: bool,
    /// The job's former name, whose state it takes over.
    pub adopt: Option<String>,
    /// The resources to load anew from all their files. An empty list stands for every one.
    pub full_refresh: Option<Vec<String>>,
    /// How long a file must have been still, where nothing else says that it is complete.
    pub settle: Duration,
    #[doc(hidden)]
    pub noticed: Option<Noticed>,
    #[doc(hidden)]
    pub ticks: Option<Ticks>,
    #[doc(hidden)]
    pub due_at: Option<DateTime<Utc>>,
    #[doc(hidden)]
    pub parent: Option<Parent>,
    /// The jobs that `after_load` waits for, if they read the same files.
    pub all_jobs: Vec<Arc<Job>>,
    #[doc(hidden)]
    pub tuning: Tuning,
    /// For a job whose source has type = "custom".
    pub source: Option<Arc<dyn Source>>,
}

pub struct Run<'a> {
    job: &'a Job,
    options: &'a Options,
    progress: &'a Progress,
    source: Arc<dyn Source>,
    destination: Rc<dyn Destination>,
    state: &'a State,
    pipeline: Pipeline<'a>,
    report: &'a mut Report,
    /// The package that a terminal error has left pending.
    stuck: Option<u64>,
    /// An earlier run was cut short, and may have left files in the tables' folders.
    follows_crash: bool,
    upkeep_due: Vec<(String, Effort)>,
    sharded: RefCell<sharded::Sharded>,
}

/// Runs a job once, after any other run of it on this host has ended. A failure is part of the report.
pub fn run(job: &Job, state_folder: &Path, options: &Options, progress: &Progress) -> Report {
    let (ticks, due_at, parent) = (options.ticks, options.due_at, options.parent.clone());
    let mut report = Report { ticks, due_at, parent, ..Report::start(&job.name, options.cause) };
    let lock = lock(state_folder, job, progress);
    let (state, outcome) = match &lock {
        Ok(_) => with_run(job, state_folder, options, progress, &mut report, |run| run.execute()),
        Err(error) => (State::open(state_folder).ok(), Err(error.clone())),
    };
    report.end(outcome, options.dry_run);
    let Some(state) = state.filter(|_| report.is_news() && !options.dry_run) else { return report };
    if matches!(options.cause, Cause::Watch | Cause::Retry) && report.status != RunStatus::Loaded {
        let last = state.recent_runs::<Report>(&job.name, 1).unwrap_or_default().pop();
        report.is_repeat =
            report.tables.is_empty() && last.is_some_and(|last| report.repeats(&last));
    }
    if report.counts_as_run()
        && let Err(error) = record(&state, &report)
    {
        report.notes.push(format!("this run is missing from `freshet status`: {}", error.cause));
    }
    report
}

/// Works on a job's packages or state, under its lock. The report holds notes and commits, and it
/// is ended and recorded as a run if it made any.
pub fn manage<T>(
    job: &Job,
    state_folder: &Path,
    dry_run: bool,
    work: impl FnMut(&mut Run) -> Result<T>,
) -> (Report, Result<T>) {
    let (options, progress) = (Options { dry_run, ..Options::default() }, Progress::default());
    let mut report = Report::start(&job.name, Cause::Manual);
    let _lock = match lock(state_folder, job, &progress) {
        Ok(lock) => lock,
        Err(error) => return (report, Err(error)),
    };
    let (state, outcome) = with_run(job, state_folder, &options, &progress, &mut report, work);
    if let Some(state) = state.filter(|_| {
        report.is_announced || !(dry_run || report.tables.is_empty() && report.undone.is_empty())
    }) {
        report.end(outcome.as_ref().map(drop).map_err(Error::clone), false);
        if report.status == RunStatus::UpToDate && !report.undone.is_empty() {
            report.status = RunStatus::Undone;
        }
        let _ = record(&state, &report);
    }
    (report, outcome)
}

/// A damaged database is set aside, and the work starts again from the destination's seals.
fn with_run<T>(
    job: &Job,
    state_folder: &Path,
    options: &Options,
    progress: &Progress,
    report: &mut Report,
    mut work: impl FnMut(&mut Run) -> Result<T>,
) -> (Option<State>, Result<T>) {
    let mut with_state = |state: &State, report: &mut Report| {
        let started = Utc::now();
        let source = options.source.clone().unwrap_or_else(|| source::open(job, state_folder));
        let pipeline = state.pipeline(&job.name, &job.destination.dataset_url())?;
        let connected = connect(job, source.as_ref(), &pipeline, options);
        report.add_step(Stage::Connect, None, started, connected.as_ref().err());
        report.source = source.url();
        report.destination_type = job.destination.type_name().to_owned();
        for resource in &connected.as_ref().map_or(job, |(_, job)| job).resources {
            report.add_inputs(&resource.table, source.datasets(resource));
        }
        let ((destination, job), (stuck, follows_crash, upkeep_due)) =
            (connected?, Default::default());
        let mut run = Run {
            job: &job,
            options,
            progress,
            source,
            destination: destination.into(),
            state,
            pipeline,
            report,
            stuck,
            follows_crash,
            upkeep_due,
            sharded: RefCell::default(),
        };
        run.record_crash()?;
        guarded(|| work(&mut run))
    };
    let mut attempt = |report: &mut Report| match State::open(state_folder) {
        Ok(state) => {
            let outcome = with_state(&state, report);
            (Some(state), outcome)
        }
        Err(error) => (None, Err(error)),
    };
    match attempt(report) {
        (state, Err(error)) if error.kind == Kind::DamagedState => {
            drop(state);
            report
                .notes
                .push(format!("rebuilt the state from the destination, because {}", error.cause));
            State::set_aside(state_folder)
                .map_or_else(|error| (None, Err(error)), |()| attempt(report))
        }
        done => done,
    }
}

/// Also gives the job with all its resources.
fn connect<'a>(
    job: &'a Job,
    source: &dyn Source,
    pipeline: &Pipeline,
    options: &Options,
) -> Result<(Box<dyn Destination>, Cow<'a, Job>)> {
    let (destination, job) = (destination::open(&job.destination)?, source.expand(job)?);
    look_ahead(destination.as_ref(), &job, pipeline)?;
    let job = named_for(destination.as_ref(), job, !options.dry_run)?;
    Ok((destination, job))
}

/// The job under dlt's names if the dataset is dlt's, which is put on record if `records`.
pub fn named_for<'a>(
    destination: &dyn Destination,
    job: Cow<'a, Job>,
    records: bool,
) -> Result<Cow<'a, Job>> {
    if destination.is_from_dlt(records)? { job.with_dlt_naming().map(Cow::Owned) } else { Ok(job) }
}

fn look_ahead(destination: &dyn Destination, job: &Job, pipeline: &Pipeline) -> Result<()> {
    let mut tables = BTreeSet::new();
    for resource in &job.resources {
        tables.insert(resource.table.clone());
        tables.extend(pipeline.tables_made(&resource.table)?.into_iter().map(|(name, _)| name));
    }
    let last = pipeline.last_sealed()?.map_or(0, |last| last.number);
    destination.look_ahead(&job.name, last, &Vec::from_iter(tables))
}

fn lost_race() -> Error {
    Error::new(Kind::Raced, "another copy of this job keeps sealing packages first")
}

fn lock(state: &Path, job: &Job, progress: &Progress) -> Result<JobLock> {
    loop {
        let lock = State::try_lock(state, &job.name)?;
        progress.is_queued.store(lock.is_none(), Ordering::Relaxed);
        match lock {
            Some(lock) => return Ok(lock),
            None => progress.check_stop()?,
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

impl Run<'_> {
    fn execute(&mut self) -> Result<()> {
        if !matches!(self.options.cause, Cause::Watch | Cause::Retry) {
            self.announce();
        }
        crate::faults::panic_in(&self.job.name);
        self.options
            .full_refresh
            .iter()
            .flatten()
            .try_for_each(|name| self.job.resource(name).map(drop))?;
        let outcome = self.retrying(Self::attempt);
        if self.job.resources.iter().any(Resource::is_confidential) {
            let spool = self.state.downloads_folder(&self.job.name);
            let _ = crate::storage::remove_folder(&crate::storage::twin_in_memory(&spool));
        }
        if !self.options.dry_run && self.progress.check_stop().is_ok() {
            if let Err(error) = guarded(|| self.publish(false)) {
                self.report.warn("Fabric may not have been told of the tables", &error);
            }
            if outcome.is_ok() {
                if let Err(error) = guarded(|| self.dispose(|_| true)) {
                    self.report.warn("the rows are loaded, but `after_load` failed", &error);
                }
                self.keep_up_loaded();
            }
        }
        outcome.map_err(|error| self.deal_with_stuck(error))
    }

    /// If the error has left a package pending, it aborts that or says how to.
    fn deal_with_stuck(&mut self, error: Error) -> Error {
        let Some(stuck) = self.stuck else { return error };
        let job = &self.job.name;
        self.report.stuck = Some(stuck);
        if !self.job.auto_abort_on_terminal_error {
            let is_sealed = !matches!(self.pipeline.staged(), Ok(Some(_)));
            let fail = if is_sealed {
                &format!("`freshet packages fail {job} {stuck} TABLE` or ")
            } else {
                ""
            };
            return error.with_outcome(format!(
                "Package {stuck} is pending: runs try it again, and read nothing new until it is loaded.\n  \
                 If the cause cannot be mended, use {fail}`freshet packages abort {job} {stuck}`."
));
        }
        error.with_outcome(match self.abort(stuck) {
            Ok(()) => {
                format!("Package {stuck} was aborted, and the next run reads its input again.")
            }
            Err(refusal) => format!("Package {stuck} could not be aborted: {}", refusal.cause),
        })
    }

    fn attempt(&mut self) -> Result<()> {
        self.stuck = None;
        let last = self.recover()?;
        // An earlier try of this very run got as far as staging its package.
        if let Some(number) = self.report.package.filter(|&number| number <= last) {
            if self
                .destination
                .seals()
                .read(&self.job.name, number)?
                .is_some_and(|seal| self.is_own(&seal))
            {
                return Ok(());
            }
            (self.report.package, self.report.load_id) = (None, None);
        }
        let last = self.begin_after(last)?;
        match self.options.commits_shards || self.job.spark.is_some() && !self.options.dry_run {
            true => self.attempt_sharded(last),
            false => self.load_new(self.new_package(last + 1, Purpose::Load, Vec::new())),
        }
    }

    /// What comes between recovery and reading. Gives the number of the job's newest package.
    fn begin_after(&mut self, mut last: u64) -> Result<u64> {
        if last == 0 && self.settle_rename()? {
            last = self.recover()?;
        }
        // A loaded snapshot that a crash left behind must not be taken for part of the next.
        self.dispose(|resource| resource.write.is_snapshot())?;
        self.report.last_package = last;
        Ok(last)
    }

    fn load_new(&mut self, mut package: Package) -> Result<()> {
        let staged = self.extract(&mut package).and_then(|is_due| {
            let is_staged = is_due && !self.options.dry_run;
            is_staged.then(|| self.pipeline.mark_staged(&package)).transpose()
        });
        if !matches!(staged, Ok(Some(()))) {
            let _ = crate::storage::remove_folder(&self.folder_of(&package));
            let outcome = match self.job.source.has_files() {
                true => "Nothing was loaded, and no file counts as read.",
                false => "Nothing was loaded, and no cursor has moved.",
            };
            return staged.map(drop).map_err(|error| error.with_outcome(outcome));
        }
        (self.report.package, self.report.load_id) =
            (Some(package.number), Some(package.load_id.clone()));
        failpoint("staged");
        if !self.seal(&package)? {
            return Err(lost_race());
        }
        self.report.last_package = package.number;
        self.load(&package)
    }

    /// Does the work, and puts its time and its failure into the report.
    fn step<T>(
        &mut self,
        stage: Stage,
        subject: Option<&str>,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (started, outcome) = (Utc::now(), work(self));
        self.report.add_step(stage, subject, started, outcome.as_ref().err());
        outcome
    }

    /// Whether a table has had its commit of the package.
    fn has(&self, package: &Package, table: &str) -> bool {
        self.destination.table(table, &package.job).is_ok_and(|found| {
            found.is_some_and(|found| found.last_package >= Some(package.number))
        })
    }

    fn is_own(&self, package: &Package) -> bool {
        self.report.load_id.as_ref() == Some(&package.load_id)
    }

    fn refreshes(&self, resource: &Resource) -> bool {
        let is_named = |name: &String| {
            self.job.resource(name).is_ok_and(|named| named.table == resource.table)
        };
        self.options
            .full_refresh
            .as_ref()
            .is_some_and(|names| names.is_empty() || names.iter().any(is_named))
    }

    fn new_package(&self, number: u64, purpose: Purpose, resources: Vec<ResourceLoad>) -> Package {
        let now = Utc::now();
        // Unix time as in dlt, with random digits so that two hosts never share an id.
        let random = uuid::Uuid::new_v4().as_u64_pair().1 % 1_000_000;
        let load_id =
            format!("{}.{:06}{random:06}", now.timestamp(), now.timestamp_subsec_micros());
        let (job, source) = (self.job.name.clone(), self.source.url());
        Package {
            format_version: FORMAT_VERSION,
            job,
            number,
            load_id,
            created_at: now,
            purpose,
            source,
            resources,
        }
    }

    fn folder_of(&self, package: &Package) -> PathBuf {
        self.state.packages_folder(&self.job.name).join(&package.load_id)
    }
}
