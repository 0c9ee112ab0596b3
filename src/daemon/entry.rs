//! One job as the daemon sees it: what has asked it to run, and how its runs have gone.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use crate::job::{Job, Schedule};
use crate::progress::Progress;
use crate::run::Cause;
use crate::source::{self, Noticed, Sign};
use crate::state::JobRecord;

/// A burst is over after this much quiet, and a trickle is cut into runs this far apart.
const QUIET: Duration = Duration::from_millis(40);
const LONGEST_GATHER: Duration = Duration::from_millis(300);
/// A file that is being written can have whole lines to follow, and little else.
const WHILE_WRITTEN: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_mins(15);
/// With more, a run lists the folder.
const MAX_NOTICED: usize = 100_000;

pub struct Entry {
    pub job: Arc<Job>,
    pub schedule: Option<Schedule>,
    pub next_tick: Option<DateTime<Utc>>,
    pub record: JobRecord,
    /// All triggers that have fired since the last run began.
    pub wish: Option<Wish>,
    pub has_tick: bool,
    pub noticed: Noticed,
    pub running: Option<Running>,
    /// Something may have changed unnoticed since the last run began.
    pub needs_listing: bool,
    /// The last run left something for the next, such as a shortcut.
    pub has_loose_ends: bool,
    /// Files, each with the reason.
    pub waiting: Vec<(String, &'static str)>,
    /// The job whose success has set it off.
    pub parent: Option<String>,
    /// Since the last success.
    pub failures: u32,
    /// Since a trigger last fired.
    pub retries: u32,
    pub scan: Scan,
    /// Its file is gone, and so is the entry once its run has ended.
    pub is_removed: bool,
}

#[derive(Clone, Copy)]
pub struct Wish {
    pub cause: Cause,
    /// Its place in the queue.
    pub due: Instant,
    /// How long further files may put it off.
    latest: Instant,
}

pub struct Running {
    pub progress: Arc<Progress>,
    pub cause: Cause,
    pub wished: Instant,
    pub started: Instant,
    pub started_at: DateTime<Utc>,
    pub has_tick: bool,
    /// It has ignored its timeout, and has given up its slot.
    pub is_hung: bool,
}

pub struct Scan {
    pub due: Instant,
    pub running_since: Option<Instant>,
    /// When one last succeeded.
    pub last: Option<DateTime<Utc>>,
    /// The versions of the files at the last scan.
    pub known: Option<Arc<HashSet<u64>>>,
}

/// A trigger that asks for more takes the place of one that asks for less.
fn rank(cause: Cause) -> u8 {
    match cause {
        Cause::Watch => 0,
        Cause::Retry => 1,
        Cause::After => 2,
        Cause::Cron => 3,
        Cause::CatchUp => 4,
        Cause::Manual | Cause::Api => 5,
    }
}

impl Entry {
    pub fn new(job: Arc<Job>, record: JobRecord) -> Self {
        Self {
            job,
            schedule: None,
            next_tick: None,
            record,
            wish: None,
            has_tick: false,
            noticed: Noticed::default(),
            running: None,
            failures: 0,
            retries: 0,
            needs_listing: true,
            has_loose_ends: false,
            waiting: Vec::new(),
            parent: None,
            scan: Scan { due: Instant::now(), running_since: None, last: None, known: None },
            is_removed: false,
        }
    }

    pub fn request(&mut self, cause: Cause, delay: Duration) {
        self.request_between(cause, delay, delay);
        if rank(cause) > rank(Cause::Retry) {
            self.retries = 0;
        }
    }

    fn request_between(&mut self, cause: Cause, soonest: Duration, latest: Duration) {
        let now = Instant::now();
        let mut wish = Wish { cause, due: now + soonest, latest: now + latest };
        if let Some(old) = self.wish {
            wish.cause = if rank(old.cause) > rank(cause) { old.cause } else { cause };
            wish.latest = wish.latest.min(old.latest);
            wish.due = if old.due <= now { old.due } else { wish.due.min(wish.latest) };
        }
        self.wish = Some(wish);
    }

    /// For a file at this path in the source.
    pub fn notice(&mut self, name: &str, sign: Sign) {
        let resources = &self.job.resources;
        if resources.iter().any(|resource| source::is_input(resource, name)) {
            sign.update(self.noticed.files.entry(name.to_owned()).or_insert(sign));
        } else if !resources.iter().any(|resource| resource.intake.is_marker(name)) {
            return;
        }
        if self.noticed.files.len() > MAX_NOTICED {
            self.noticed.files.retain(|_, sign| *sign == Sign::Written);
            self.list_anew();
        }
        match sign {
            Sign::Written
                if self.wish.is_some_and(|wish| {
                    wish.cause == Cause::Watch && wish.due < Instant::now() + WHILE_WRITTEN
                }) => {}
            Sign::Written => self.request(Cause::Watch, WHILE_WRITTEN),
            _ => self.request_between(Cause::Watch, QUIET, LONGEST_GATHER),
        }
    }

    pub fn list_anew(&mut self) {
        (self.noticed.only_since, self.needs_listing) = (None, true);
    }

    /// Or since the job became known.
    pub fn since_success(&self) -> Duration {
        let since = self.record.success.map_or(self.record.known_since, |(_, end)| end);
        (Utc::now() - since).to_std().unwrap_or_default()
    }

    pub fn is_late(&self) -> bool {
        !self.record.is_paused
            && self.job.trigger.expect_every.is_some_and(|within| self.since_success() > within.0)
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// Before the next try after a failure. It is jittered, so that jobs do not all come back at once.
    pub fn backoff(&self) -> Duration {
        let delay = self.job.trigger.retry_delay.0;
        let doubled = delay.saturating_mul(2u32.saturating_pow(self.retries));
        doubled.min(LONGEST_BACKOFF.max(delay)).mul_f64(1.0 + fastrand::f64() / 4.0)
    }

    /// When it could start, if a slot were free.
    pub fn ready_at(&self) -> Option<Instant> {
        let is_free = |wish: &Wish| {
            self.running.is_none()
                && !self.is_removed
                && (!self.record.is_paused || wish.cause == Cause::Api)
        };
        self.wish.filter(is_free).map(|wish| wish.due)
    }

    pub fn holds_slot(&self) -> bool {
        self.running.as_ref().is_some_and(|running| !running.is_hung)
    }
}
