//! Looks after a table: checkpoints, compaction, log clean-up and vacuum. Start at [`keep_up`].

mod compact;
mod pending;
mod vacuum;

use buoyant_kernel::Snapshot;
use chrono::Utc;

pub use compact::rows_of;
pub use vacuum::is_data;

use super::Delta;
use super::actions::CHECKPOINT_INTERVAL;
use super::log::Log;
use crate::destination::{Effort, Upkeep, Upkept};
use crate::error::Result;
use crate::parallel;
use compact::Compactor;
use pending::Pending;

const DAY_MILLIS: i64 = 86_400_000;

/// What the commit that follows `head` calls for. It needs no state, so any host comes to the same.
pub fn due_after(head: &Snapshot) -> Option<Effort> {
    let last_commit = head.log_segment().listed.latest_commit_file.as_ref();
    let today = Utc::now().timestamp_millis() / DAY_MILLIS;
    if last_commit.is_some_and(|commit| commit.location.last_modified / DAY_MILLIS < today) {
        Some(Effort::Daily)
    } else {
        (commits_since_checkpoint(head) + 1 >= checkpoint_interval(head)).then_some(Effort::Routine)
    }
}

fn commits_since_checkpoint(head: &Snapshot) -> u64 {
    head.version() - head.log_segment().checkpoint_version.unwrap_or(0)
}

fn checkpoint_interval(head: &Snapshot) -> u64 {
    head.table_properties().checkpoint_interval.map_or(CHECKPOINT_INTERVAL, u64::from)
}

pub fn keep_up(delta: &Delta, log: &Log, upkeep: &Upkeep) -> Result<Upkept> {
    let mut done = Upkept { table: log.name.to_owned(), ..Upkept::default() };
    let Some(head) = log.head()? else { return Ok(done) };
    let (stored, is_asked) = (log.describe(&head, "")?, upkeep.effort == Effort::Full);
    done.skipped = match stored.upkeep {
        _ if stored.obstacle.is_some() => stored.obstacle.clone(),
        _ if !is_asked && !upkeep.is_enabled => Some("the job turns upkeep off".to_owned()),
        None if !is_asked => Some("another writer made it".to_owned()),
        Some(false) => Some("its property freshet.upkeep is not true".to_owned()),
        _ => None,
    };
    let needs_checkpoint = stored.obstacle.is_none()
        && commits_since_checkpoint(&head) >= if is_asked { 1 } else { checkpoint_interval(&head) };
    // Side by side, to save round trips.
    let step = |step| match step {
        0 if needs_checkpoint => log.checkpoint(&head).map(|()| Vec::new()),
        1 if done.skipped.is_none() => log.files(head.version()),
        _ => Ok(Vec::new()),
    };
    let files = parallel::map(2, 2, step)?.concat();
    if done.skipped.is_some() {
        return Ok(done);
    }
    let (compactor, pending) =
        (Compactor { log, stored: &stored, upkeep }, Pending { delta, log, upkeep });
    let bins = compactor.plan(&files)?;
    let listed =
        (upkeep.effort != Effort::Routine).then(|| log.storage.files("", true)).transpose()?;
    if bins.is_empty() && listed.is_none() {
        return Ok(done);
    }
    let paths = files
        .iter()
        .map(|file| &*file.path)
        .chain(listed.iter().flatten().map(|(path, _)| &**path));
    let writers = pending.writers(paths)?;
    if let Some((job, number)) = pending.unfinished(&writers)? {
        done.skipped = Some(format!("package {number} of `{job}` is not finished"));
        return Ok(done);
    }
    compactor.compact(bins, &mut done)?;
    listed
        .map(|listed| {
            vacuum::vacuum(log, &listed, |name| pending.awaits_retry(&writers, name), &mut done)
        })
        .transpose()?;
    Ok(done)
}
