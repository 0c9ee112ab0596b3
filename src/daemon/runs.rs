//! Starts runs in the order of their triggers, and deals with how they end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use super::Event;
use super::entry::{Entry, Running};
use super::supervisor::Supervisor;
use crate::error::{Error, Kind, guarded};
use crate::job::Ticks;
use crate::progress::Progress;
use crate::run::{self, Cause, Options, Parent, Report, RunStatus};
use crate::source::{Noticed, Sign};

/// How long a run that is past its timeout keeps its slot.
const HANG_GRACE: Duration = Duration::from_secs(3);

impl Entry {
    pub fn ticks_until(&self, now: DateTime<Utc>) -> Option<Ticks> {
        self.schedule.as_ref()?.ticks(self.record.ticked.as_ref()?.1, now)
    }
}

impl Supervisor {
    /// Gives the time at which the next one is due.
    pub fn start_runs(&mut self) -> Option<Instant> {
        loop {
            let busy = self.entries.values().filter(|entry| entry.holds_slot()).count();
            if self.stopping.is_some()
                || busy >= self.project.daemon().max_concurrent_runs.get().into()
            {
                return None;
            }
            let ready = self.entries.iter().filter_map(|(name, entry)| {
                Some((entry.ready_at().filter(|_| !self.awaits_earlier(entry))?, name))
            });
            let (due, name) = ready.min().map(|(due, name)| (due, name.clone()))?;
            if due > Instant::now() {
                return Some(due);
            }
            // It may have been paused this very moment.
            self.read_records();
            self.start_run(&name);
        }
    }

    /// One run will do for several jobs that were set off together. A busy one cannot starve it.
    fn awaits_earlier(&self, entry: &Entry) -> bool {
        let Some(wish) = entry.wish.filter(|wish| wish.cause == Cause::After) else { return false };
        entry.job.trigger.after.0.iter().filter_map(|name| self.entries.get(name)).any(|earlier| {
            let since = earlier
                .running
                .as_ref()
                .filter(|running| !running.is_hung)
                .map(|running| running.wished);
            since.or(earlier.ready_at()).is_some_and(|since| since < wish.due)
        })
    }

    fn parent_of(&mut self, name: &str) -> Option<Parent> {
        let job = self.entries.get_mut(name)?.parent.take()?;
        let runs = self.with_state(|state| state.recent_runs::<Report>(&job, 5))?;
        Some(Parent {
            namespace: None,
            run_id: runs.into_iter().find(Report::is_success)?.run_id,
            job,
        })
    }

    fn start_run(&mut self, name: &str) {
        let parent = self.parent_of(name);
        let needs_all = self.entries.get(name).is_some_and(|entry| entry.job.takes_files_away());
        let all_jobs =
            self.entries.values().filter(|_| needs_all).map(|entry| entry.job.clone()).collect();
        let Some(entry) = self.entries.get_mut(name).filter(|entry| entry.ready_at().is_some())
        else {
            return;
        };
        let Some(wish) = entry.wish.take() else { return };
        // A run that ends a failure must be on record, even if it finds nothing.
        let cause = if wish.cause == Cause::Watch && entry.is_failing() {
            Cause::Retry
        } else {
            wish.cause
        };
        let (started_at, has_tick, progress) =
            (Utc::now(), std::mem::take(&mut entry.has_tick), Arc::<Progress>::default());
        let only_since = entry.noticed.only_since.filter(|_| cause == Cause::Watch);
        let options = Options {
            cause,
            settle: Duration::from_secs(self.project.daemon().settle_seconds.into()),
            noticed: Some(Noticed { files: std::mem::take(&mut entry.noticed.files), only_since }),
            ticks: entry.ticks_until(started_at).filter(|_| has_tick),
            parent,
            all_jobs,
            due_at: Some(started_at - wish.due.elapsed()),
            ..Options::default()
        };
        entry.needs_listing = false;
        entry.running = Some(Running {
            progress: progress.clone(),
            cause,
            wished: wish.due,
            started: Instant::now(),
            started_at,
            has_tick,
            is_hung: false,
        });
        let (job, state, mailbox) =
            (entry.job.clone(), self.project.state.clone(), self.mailbox.clone());
        let work = move || {
            let report = guarded(|| Ok(run::run(&job, &state, &options, &progress)));
            let report =
                report.unwrap_or_else(|panic| failure(&job.name, cause, started_at, panic));
            mailbox.post(move |supervisor| {
                supervisor.end_run(report, options.noticed.unwrap_or_default())
            });
        };
        if let Err(error) = std::thread::Builder::new().stack_size(8 << 20).spawn(work) {
            self.end_run(failure(name, cause, started_at, error.into()), Noticed::default());
        }
    }

    fn end_run(&mut self, report: Report, mut noticed: Noticed) {
        let name = &report.job;
        let Some(entry) = self.entries.get_mut(name) else { return };
        let Some(running) = entry.running.take() else { return };
        // What came during the run queues up behind the jobs that were waiting meanwhile.
        entry.wish.iter_mut().for_each(|wish| wish.due = wish.due.max(Instant::now()));
        entry.noticed.only_since =
            (report.is_success() && !entry.needs_listing).then_some(report.last_package);
        entry.waiting.clone_from(&report.waiting.files);
        let left = report.waiting.files.iter().map(|(name, _)| {
            (name.clone(), noticed.files.get(name).copied().unwrap_or(Sign::Changed))
        });
        if report.is_success() {
            noticed.files = left.collect();
        }
        noticed
            .files
            .into_iter()
            .for_each(|(name, sign)| _ = entry.noticed.files.entry(name).or_insert(sign));
        report
            .waiting
            .again_in
            .filter(|_| report.is_success())
            .inspect(|&delay| entry.request(Cause::Watch, delay));
        entry.has_loose_ends =
            !report.is_success() || !report.warnings.is_empty() || report.awaits_others;
        // A bad file fails every try, and is logged once after each start.
        let is_told = report.is_repeat && (entry.is_failing() || report.is_success());
        if entry.is_removed {
            self.entries.remove(name);
        }
        if report.is_news() && !is_told {
            self.tell(Event::Ran(&report));
        } else if report.counts_as_run() {
            self.telemetry.send(&report);
        }
        if running.has_tick && (self.stopping.is_none() || report.is_success()) {
            self.mark_ticked(name, running.started_at);
        }
        self.untidy_since.get_or_insert_with(Instant::now);
        self.read_records();
        self.tell_of_schema(&report);
        if report.status == RunStatus::Failed {
            self.on_failure(&report);
        }
    }

    pub fn cancel(&mut self, name: &str) -> bool {
        let Some(entry) = self.entries.get_mut(name) else { return false };
        let running = entry.running.as_ref().inspect(|running| {
            running.progress.stop(Error::new(Kind::Stopped, "the run was cancelled"))
        });
        let was_busy = running.is_some() | entry.wish.take().is_some();
        entry.has_loose_ends |= was_busy;
        if std::mem::take(&mut entry.has_tick) {
            self.mark_ticked(name, Utc::now());
        }
        was_busy
    }

    /// A thread cannot be killed. One that hangs keeps its job from running again, and nothing else.
    pub fn enforce_timeouts(&mut self) {
        let mut hung = Vec::new();
        for (name, entry) in &mut self.entries {
            let timeout = entry.job.trigger.timeout;
            let Some(running) = entry
                .running
                .as_mut()
                .filter(|running| !running.is_hung && running.started.elapsed() > timeout.0)
            else {
                continue;
            };
            let error = Error::new(
                Kind::TimedOut,
                format!("the run took more than its timeout of {timeout}"),
            );
            running.progress.stop(error.clone());
            running.is_hung = running.started.elapsed() > timeout.0 + HANG_GRACE;
            let error =
                error.with_outcome("It has not stopped yet, and the job waits until it does.");
            hung.extend(
                running.is_hung.then(|| failure(name, running.cause, running.started_at, error)),
            );
        }
        for report in hung {
            self.record(&report);
            self.raise_failure(&report);
        }
    }
}

fn failure(job: &str, cause: Cause, started_at: DateTime<Utc>, error: Error) -> Report {
    let mut report = Report::start(job, cause);
    report.time.started_at = started_at;
    report.end(Err(error), false);
    report
}
