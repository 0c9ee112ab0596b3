//! The cron trigger. The scheduler only fires timers, since its own cron ignores daylight saving.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::sync::Notify;
use tokio_cron_scheduler::{Job, JobScheduler};

use super::Runner;
use crate::error::Result;
use crate::run::Cause;

/// Timers stand still while a machine sleeps, so the clock is read again this often.
const LONGEST_TIMER: Duration = Duration::from_secs(60);

pub async fn tick(runner: Arc<Runner>, scheduler: JobScheduler) {
    while let Some(due) = runner.job.trigger.next_tick(Utc::now()) {
        match wait_until(due, &scheduler).await {
            Ok(()) => runner.request(Cause::Cron),
            Err(error) => return runner.report_trouble(error.at("the cron trigger has stopped")),
        }
    }
}

async fn wait_until(due: DateTime<Utc>, scheduler: &JobScheduler) -> Result<()> {
    while let Ok(left) = (due - Utc::now()).to_std() {
        // The scheduler counts in whole seconds, and is up to half a second late.
        let whole = Duration::from_secs(left.min(LONGEST_TIMER).as_secs().saturating_sub(1));
        if whole.is_zero() {
            tokio::time::sleep(left).await;
            continue;
        }
        let fired = Arc::new(Notify::new());
        let bell = fired.clone();
        scheduler.add(Job::new_one_shot(whole, move |_, _| bell.notify_one())?).await?;
        let _ = tokio::time::timeout(left, fired.notified()).await;
    }
    Ok(())
}
