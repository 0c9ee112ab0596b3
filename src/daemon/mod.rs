//! Runs jobs when their triggers fire, until a signal stops it. Start at [`serve`].
//!
//! A job never overlaps itself: triggers that fire during its run become one more run.

mod cron;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio_cron_scheduler::JobScheduler;

use crate::error::{Error, Kind, Result};
use crate::job::{DaemonSettings, Job};
use crate::normalize::Progress;
use crate::run::{self, Cause, Options, Report};
use crate::source::PlanOptions;

pub enum Event<'a> {
    /// Every trigger is armed.
    Ready,
    Ran(&'a Report),
    Trouble {
        job: &'a str,
        error: &'a Error,
    },
    Stopping,
}

type Listener = Arc<dyn Fn(Event) + Send + Sync>;

/// One job, and the request that it run.
struct Runner {
    job: Job,
    state: PathBuf,
    settings: DaemonSettings,
    listener: Listener,
    wake: Notify,
    is_cron_due: AtomicBool,
    progress: Progress,
}

/// On SIGTERM or SIGINT, runs that are still reading are dropped and sealed ones are finished.
pub fn serve(
    jobs: Vec<Job>,
    state: PathBuf,
    settings: DaemonSettings,
    listener: impl Fn(Event) + Send + Sync + 'static,
) -> Result<()> {
    let listener: Listener = Arc::new(listener);
    crate::storage::runtime()?.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut scheduler = JobScheduler::new().await?;
        let slots = Arc::new(Semaphore::new(settings.max_concurrent_runs.get().into()));
        let (mut runners, mut triggers, mut runs) = (Vec::new(), JoinSet::new(), JoinSet::new());
        for job in jobs {
            let (wake, is_cron_due, progress) = Default::default();
            let runner = Arc::new(Runner {
                job,
                state: state.clone(),
                settings,
                listener: listener.clone(),
                wake,
                is_cron_due,
                progress,
            });
            triggers.spawn(cron::tick(runner.clone(), scheduler.clone()));
            triggers.spawn(watch::watch(runner.clone()));
            runs.spawn(runner.clone().serve(slots.clone()));
            runners.push(runner);
        }
        scheduler.start().await?;
        listener(Event::Ready);
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        listener(Event::Stopping);
        triggers.shutdown().await;
        for runner in &runners {
            runner.progress.stop.store(true, Ordering::Relaxed);
            runner.wake.notify_one();
        }
        runs.join_all().await;
        Ok(scheduler.shutdown().await?)
    })
}

impl Runner {
    fn request(&self, cause: Cause) {
        self.is_cron_due.fetch_or(cause == Cause::Cron, Ordering::Relaxed);
        self.wake.notify_one();
    }

    fn report_trouble(&self, error: Error) {
        (self.listener)(Event::Trouble { job: &self.job.name, error: &error });
    }

    async fn serve(self: Arc<Self>, slots: Arc<Semaphore>) {
        let mut is_first = true;
        loop {
            self.wake.notified().await;
            let slot = slots.acquire().await;
            if self.progress.check_stop().is_err() {
                return;
            }
            let runner = self.clone();
            let ran = tokio::task::spawn_blocking(move || runner.run_once()).await;
            drop(slot);
            let Ok(report) = ran.map_err(|error| self.report_trouble(error.into())) else {
                continue;
            };
            // A bad file fails every scan, and is reported once after each start.
            let is_repeat = !std::mem::take(&mut is_first) && report.is_repeat;
            let was_stopped =
                report.error.as_ref().is_some_and(|error| error.kind == Kind::Stopped);
            if report.is_news() && !is_repeat && !was_stopped {
                (self.listener)(Event::Ran(&report));
            }
            if report.is_waiting {
                let runner = self.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(runner.settle()).await;
                    runner.request(Cause::Watch);
                });
            }
        }
    }

    fn settle(&self) -> Duration {
        Duration::from_secs(self.settings.settle_seconds.into())
    }

    fn run_once(&self) -> Report {
        let cause = if self.is_cron_due.swap(false, Ordering::Relaxed) {
            Cause::Cron
        } else {
            Cause::Watch
        };
        let plan = PlanOptions {
            settle: self.settle(),
            only_if_changed: cause == Cause::Watch,
            inherited: None,
        };
        run::run(
            &self.job,
            &self.state,
            &Options { cause, plan, ..Options::default() },
            &self.progress,
        )
    }
}
