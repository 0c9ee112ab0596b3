//! Wakes the supervisor for the next tick of any job. The scheduler only fires timers, since its
//! own cron ignores daylight saving.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::sync::{Notify, watch};
use tokio_cron_scheduler::{Job, JobScheduler};

use super::Mailbox;
use crate::error::Result;
use crate::storage::runtime;

/// Timers stand still while a machine sleeps, so the clock is read again this often.
const LONGEST_TIMER: Duration = Duration::from_mins(1);

pub struct Alarm(watch::Sender<Option<DateTime<Utc>>>);

impl Alarm {
    pub fn start(mailbox: Mailbox) -> Result<Self> {
        let (sender, mut times) = watch::channel(None);
        let scheduler = runtime()?.block_on(JobScheduler::new())?;
        runtime()?.block_on(scheduler.start())?;
        runtime()?.spawn(async move {
            while times.changed().await.is_ok() {
                let Some(due) = *times.borrow_and_update() else { continue };
                tokio::select! {
                    // If a timer fails, the supervisor still looks at the clock once a second.
                    _ = wait_until(due, &scheduler) => mailbox.post(|_| {}),
                    _ = times.changed() => times.mark_changed(),
                }
            }
        });
        Ok(Self(sender))
    }

    pub fn set(&self, due: Option<DateTime<Utc>>) {
        self.0.send_if_modified(|old| std::mem::replace(old, due) != due);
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
