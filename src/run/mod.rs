//! One run of a job: recover, extract, seal, load. Start at [`run`].
//!
//! Until its package is sealed a run has changed nothing. Once it is sealed it will be loaded,
//! by this run or the next, on any host. This is the one place that decides to retry or stop.

mod extract;
mod load;
mod recover;
mod rename;
mod report;

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use chrono::Utc;

pub use extract::stored_family;
pub use report::{
    Cause, ColumnReport, CursorReport, Interval, Report, ResourceReport, RunStatus, TableReport,
};

use crate::destination::{self, Destination};
use crate::error::{Error, Kind, Result, guarded};
use crate::job::Job;
use crate::normalize::{Progress, Tuning};
use crate::package::{FORMAT_VERSION, Package, ResourceLoad};
use crate::source::{self, PlanOptions, Source};
use crate::state::{JobLock, Pipeline, State};

const MAX_RESTARTS: usize = 6;

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub cause: Cause,
    pub dry_run: bool,
    /// The job's former name, whose state it takes over.
    pub adopt: Option<String>,
    pub plan: PlanOptions,
    pub tuning: Tuning,
}

struct Run<'a> {
    job: &'a Job,
    options: &'a Options,
    progress: &'a Progress,
    source: Box<dyn Source>,
    destination: Box<dyn Destination>,
    state: &'a State,
    pipeline: Pipeline<'a>,
    report: &'a mut Report,
}

/// A failure is part of the report.
pub fn run(job: &Job, state_folder: &Path, options: &Options, progress: &Progress) -> Report {
    let mut report = Report::start(&job.name, options.cause);
    let state = State::open(state_folder);
    let outcome = state.as_ref().map_err(Error::clone).and_then(|state| {
        let _lock = lock(state, job, progress)?;
        let destination = destination::open(&job.destination);
        let source = source::open(job, state_folder);
        report.source = source.url();
        let pipeline = state.pipeline(&job.name, &destination.url("")?)?;
        guarded(|| {
            Run {
                job,
                options,
                progress,
                source,
                destination,
                state,
                pipeline,
                report: &mut report,
            }
            .execute()
        })
    });
    report.end(outcome, options.dry_run);
    if let (Ok(state), Some(error), Cause::Watch) = (&state, &report.error, options.cause) {
        let last = state.recent_runs::<Report>(&job.name, 1).unwrap_or_default().pop();
        report.is_repeat =
            last.and_then(|last| last.error).is_some_and(|last| last.cause == error.cause);
    }
    if let (Ok(state), true) = (&state, report.is_news() && !report.is_repeat && !options.dry_run)
        && let Err(error) = state.record_run(&job.name, &report)
    {
        report.notes.push(format!("this run is missing from `freshet status`: {}", error.cause));
    }
    report
}

fn lock(state: &State, job: &Job, progress: &Progress) -> Result<JobLock> {
    loop {
        let lock = state.try_lock(&job.name)?;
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
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(20))
            .with_max_times(MAX_RESTARTS)
            .with_jitter()
            .build();
        loop {
            match (self.attempt(), pauses.next()) {
                (Err(error), Some(pause)) if error.kind == Kind::Raced => std::thread::sleep(pause),
                (outcome, _) => return outcome,
            }
            self.progress.check_stop()?;
        }
    }

    fn attempt(&mut self) -> Result<()> {
        let mut last = self.recover()?;
        if last == 0 && self.settle_rename()? {
            last = self.recover()?;
        }
        let mut package = self.new_package(last + 1, Vec::new());
        let staged = self.extract(&mut package).and_then(|is_due| {
            let is_staged = is_due && !self.options.dry_run;
            is_staged.then(|| self.pipeline.mark_staged(&package)).transpose()
        });
        if !matches!(staged, Ok(Some(()))) {
            let _ = crate::storage::remove_folder(&self.folder_of(&package));
            return staged.map(drop).map_err(|error| {
                error.with_outcome("Nothing was loaded, and no file counts as read.")
            });
        }
        failpoint("staged");
        if !self.seal(&package)? {
            return Err(Error::new(
                Kind::Raced,
                "another copy of this job keeps sealing packages first",
            ));
        }
        (self.report.package, self.report.load_id) =
            (Some(package.number), Some(package.load_id.clone()));
        self.load(&package)
    }

    fn new_package(&self, number: u64, resources: Vec<ResourceLoad>) -> Package {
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
            source,
            resources,
        }
    }

    fn folder_of(&self, package: &Package) -> PathBuf {
        self.state.packages_folder(&self.job.name).join(&package.load_id)
    }
}

/// In a debug build, dies here without any clean-up if `FRESHET_FAILPOINT` names this point.
fn failpoint(name: &str) {
    if cfg!(debug_assertions) && std::env::var("FRESHET_FAILPOINT").is_ok_and(|point| point == name)
    {
        std::process::exit(137);
    }
}
