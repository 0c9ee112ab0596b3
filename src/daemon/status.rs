//! How each job is doing, for the API, the dashboard and the gauges alike.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::entry::Entry;
use super::supervisor::Supervisor;
use crate::error::Error;
use crate::run::Cause;
use crate::state::{State, Unfinished};
use crate::telemetry::JobGauges;

#[derive(Default, Serialize)]
pub struct JobStatus {
    job: String,
    trigger: String,
    health: Health,
    state: Activity,
    is_paused: bool,
    failures: u32,
    run: Option<RunSoFar>,
    next_tick: Option<DateTime<Utc>>,
    retry_at: Option<DateTime<Utc>>,
    last_scan: Option<DateTime<Utc>>,
    last_success: Option<DateTime<Utc>>,
    packages: Vec<Unfinished>,
    files_waiting: usize,
    /// The first few, each with the reason.
    waiting: Vec<(String, &'static str)>,
    file_error: Option<Error>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Health {
    #[default]
    Broken,
    Hung,
    Stuck,
    Failing,
    Retrying,
    Late,
    Paused,
    New,
    Ok,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "snake_case")]
enum Activity {
    #[default]
    Idle,
    Queued,
    Running,
}

#[derive(Serialize)]
struct RunSoFar {
    trigger: Cause,
    started_at: DateTime<Utc>,
    done_bytes: u64,
    total_bytes: u64,
}

impl Entry {
    fn status(&self, unfinished: &[Unfinished], file_error: Option<Error>) -> JobStatus {
        let (job, now) = (&self.job, Instant::now());
        let failures = self.failures.max(self.record.failures);
        // A run that is going well has a package under way too.
        let is_troubled = |package: &&Unfinished| {
            package.job == job.name
                && (package.failed_table.is_some() || self.running.is_none() || failures > 0)
                && package.dataset_url == job.destination.dataset_url()
        };
        let packages: Vec<_> = unfinished.iter().filter(is_troubled).cloned().collect();
        let retry = self.wish.filter(|wish| wish.cause == Cause::Retry);
        let health = match self.running.as_ref() {
            _ if file_error.is_some() => Health::Broken,
            Some(running) if running.is_hung => Health::Hung,
            _ if !packages.is_empty() => Health::Stuck,
            running
                if (1..=job.trigger.retries).contains(&self.failures)
                    && (retry.is_some() || running.is_some()) =>
            {
                Health::Retrying
            }
            _ if failures > 0 => Health::Failing,
            _ if self.record.is_paused => Health::Paused,
            _ if self.is_late() => Health::Late,
            _ if self.record.success.is_none() && self.scan.last.is_none() => Health::New,
            _ => Health::Ok,
        };
        JobStatus {
            job: job.name.clone(),
            trigger: job.trigger.to_string(),
            health,
            state: match self.running {
                Some(_) => Activity::Running,
                None if self.ready_at().is_some_and(|due| due <= now) => Activity::Queued,
                None => Activity::Idle,
            },
            is_paused: self.record.is_paused,
            failures,
            run: self.running.as_ref().map(|run| RunSoFar {
                trigger: run.cause,
                started_at: run.started_at,
                done_bytes: run.progress.done_bytes.load(Relaxed),
                total_bytes: run.progress.total_bytes.load(Relaxed),
            }),
            next_tick: self.next_tick,
            retry_at: retry.map(|wish| Utc::now() + wish.due.saturating_duration_since(now)),
            last_scan: self.scan.last,
            last_success: self.record.success.map(|(_, end)| end),
            packages,
            files_waiting: self.waiting.len(),
            waiting: self.waiting.iter().take(10).cloned().collect(),
            file_error,
        }
    }
}

impl Supervisor {
    /// Of one job or of all, sorted by name.
    pub fn statuses(&mut self, only: Option<&str>) -> Vec<JobStatus> {
        self.read_records();
        let mut unfinished = self.with_state(|state| state.unfinished()).unwrap_or_default();
        unfinished
            .retain(|package| package.failed_table.is_some() || !self.runs_elsewhere(&package.job));
        let broken = self.files.errors.keys().filter(|name| self.project.require_job(name).is_ok());
        let names =
            self.entries.keys().chain(broken).filter(|name| only.is_none_or(|only| only == *name));
        let status = |name: &String| {
            let file_error = self.files.errors.get(name).cloned();
            match self.entries.get(name) {
                Some(entry) => entry.status(&unfinished, file_error),
                None => JobStatus { job: name.clone(), file_error, ..JobStatus::default() },
            }
        };
        BTreeSet::from_iter(names).into_iter().map(status).collect()
    }

    fn runs_elsewhere(&self, job: &str) -> bool {
        self.entries.get(job).is_some_and(|entry| entry.running.is_none())
            && matches!(State::try_lock(&self.project.state, job), Ok(None))
    }

    pub fn gauges(&mut self) -> Vec<JobGauges> {
        let statuses = self.statuses(None);
        let gauges = |status: JobStatus| {
            let entry = self.entries.get(&status.job);
            JobGauges {
                since_success: entry.map(|entry| entry.since_success().as_secs_f64()),
                expect_every: entry
                    .and_then(|entry| Some(entry.job.trigger.expect_every?.0.as_secs_f64())),
                is_failing: matches!(
                    status.health,
                    Health::Broken | Health::Hung | Health::Failing
                ),
                is_paused: status.is_paused,
                pending_packages: status.packages.len(),
                files_waiting: status.files_waiting,
                job: status.job,
            }
        };
        statuses.into_iter().map(gauges).collect()
    }
}
