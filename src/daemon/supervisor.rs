//! The loop that owns the jobs: it reads the clock and the state, and starts what is due.

use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use sd_notify::NotifyState;

use super::cron::Alarm;
use super::entry::Entry;
use super::reload::Files;
use super::watch::Watcher;
use super::webhook::Webhook;
use super::{Event, Mailbox, Message};
use crate::error::{Error, Kind, Result};
use crate::job::Project;
use crate::run::{self, Cause, Report, RunStatus};
use crate::state::{JobLock, State};
use crate::telemetry::Telemetry;

pub const DAEMON_LOCK: &str = ".daemon";
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A tick that is found later than this was missed, as when the machine slept.
const MOST_LATE: TimeDelta = TimeDelta::seconds(60);

pub struct Supervisor {
    pub project: Project,
    pub entries: BTreeMap<String, Entry>,
    pub mailbox: Mailbox,
    pub files: Files,
    pub watcher: Watcher,
    pub webhook: Webhook,
    pub telemetry: Telemetry,
    /// When the grace period ends.
    pub stopping: Option<Instant>,
    pub only_one: Option<JobLock>,
    pub untidy_since: Option<Instant>,
    listener: Box<dyn Fn(Event)>,
    alarm: Alarm,
    /// With the version that the entries' records are from.
    state: Option<(State, Option<i64>)>,
    started_at: DateTime<Utc>,
    is_state_broken: bool,
}

impl Supervisor {
    pub fn start(
        project: Project,
        mailbox: Mailbox,
        telemetry: Telemetry,
        listener: Box<dyn Fn(Event)>,
    ) -> Result<Self> {
        let mut supervisor = Self {
            watcher: Watcher::start(mailbox.clone())?,
            webhook: Webhook::start(mailbox.clone())?,
            alarm: Alarm::start(mailbox.clone())?,
            project,
            entries: BTreeMap::new(),
            mailbox,
            telemetry,
            files: Files::default(),
            stopping: None,
            only_one: None,
            untidy_since: None,
            listener,
            state: None,
            started_at: Utc::now(),
            is_state_broken: false,
        };
        supervisor.load_first().map(|()| supervisor)
    }

    pub fn serve(&mut self, messages: &Receiver<Message>) {
        notify(&[NotifyState::Ready]);
        let mut heartbeat = Instant::now();
        while self
            .stopping
            .is_none_or(|end| Instant::now() < end && self.entries.values().any(Entry::holds_slot))
        {
            if heartbeat <= Instant::now() {
                heartbeat = Instant::now() + HEARTBEAT;
                self.beat();
            }
            self.tick();
            let next = self.start_runs().map_or(heartbeat, |next| next.min(heartbeat));
            let first = messages.recv_timeout(next.saturating_duration_since(Instant::now()));
            first
                .into_iter()
                .chain(messages.try_iter().take(1000))
                .for_each(|message| message(self));
        }
        for (name, _) in self.entries.iter().filter(|(_, entry)| entry.running.is_some()) {
            self.say(&format!("{name}: left unfinished, for its next run to take up"));
        }
        self.webhook.flush();
    }

    fn beat(&mut self) {
        if sd_notify::watchdog_enabled().is_some() {
            notify(&[NotifyState::Watchdog]);
        }
        self.read_records();
        self.enforce_timeouts();
        self.check_expectations();
        self.start_scans();
        self.reload_if_due();
        // The allocator gives memory back only when it is next busy, which may be tomorrow.
        if self.untidy_since.take_if(|ended| ended.elapsed() > 2 * HEARTBEAT).is_some() {
            mimalloc::collect(true);
        }
    }

    /// A second signal ends the grace period.
    pub fn stop(&mut self) {
        if self.stopping.is_some() {
            self.stopping = Some(Instant::now());
            return;
        }
        self.stopping =
            Some(Instant::now() + Duration::from_secs(self.project.daemon().grace_seconds.into()));
        notify(&[NotifyState::Stopping]);
        self.say("stopping");
        for running in self.entries.values().filter_map(|entry| entry.running.as_ref()) {
            running.progress.stop(Error::new(Kind::Stopped, "the daemon was ending"));
        }
    }

    fn tick(&mut self) {
        let (now, mut missed) = (Utc::now(), Vec::new());
        for (name, entry) in &mut self.entries {
            let Some(due) = entry.next_tick.filter(|due| *due <= now) else { continue };
            entry.next_tick = entry.schedule.as_ref().and_then(|schedule| schedule.next(now));
            let is_late = due < self.started_at || now - due > MOST_LATE || entry.record.is_paused;
            if is_late && !entry.job.trigger.catch_up {
                missed.push(name.clone());
                continue;
            }
            entry.has_tick = true;
            entry.request(if is_late { Cause::CatchUp } else { Cause::Cron }, Duration::ZERO);
        }
        missed.iter().for_each(|name| self.record_missed(name, now));
        self.alarm.set(self.entries.values().filter_map(|entry| entry.next_tick).min());
    }

    fn record_missed(&mut self, name: &str, now: DateTime<Utc>) {
        let Some(entry) = self.entries.get(name) else { return };
        let (ticks, is_paused) = (entry.ticks_until(now), entry.record.is_paused);
        self.mark_ticked(name, now);
        if !is_paused {
            self.record(&Report {
                status: RunStatus::Missed,
                ticks,
                ..Report::start(name, Cause::Cron)
            });
        }
    }

    pub fn mark_ticked(&mut self, name: &str, time: DateTime<Utc>) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        let schedule = entry.schedule.as_ref().map(ToString::to_string).unwrap_or_default();
        entry.record.ticked = Some((schedule.clone(), time));
        self.with_state(|state| state.set_ticked(name, &schedule, time));
    }

    /// For a run that has not recorded itself.
    pub fn record(&mut self, report: &Report) {
        self.with_state(|state| run::record(state, report));
        self.tell(Event::Ran(report));
    }

    /// Takes in what runs and commands have written, whichever process they were in.
    pub fn read_records(&mut self) {
        let seen =
            self.state.as_ref().filter(|(state, _)| state.is_current()).and_then(|(_, seen)| *seen);
        let read = |state: &State| {
            let version = state.version()?;
            (Some(version) != seen).then(|| Ok((version, state.jobs()?))).transpose()
        };
        let Some((version, records)) = self.with_state(read).flatten() else { return };
        self.state.iter_mut().for_each(|(_, seen)| *seen = Some(version));
        let mut succeeded = Vec::new();
        for (name, mut record) in records {
            let Some(entry) = self.entries.get_mut(&name) else { continue };
            if record.decisions != entry.record.decisions {
                entry.scan.known = None;
            }
            succeeded.extend((record.success > entry.record.success).then_some(name));
            // These are ours to write, so ours are the newer.
            (record.ticked, record.alarms) = (entry.record.ticked.take(), entry.record.alarms);
            entry.record = record;
        }
        succeeded.iter().for_each(|name| self.on_success(name));
    }

    /// Jobs go on without the state, and their runs rebuild it.
    pub fn with_state<T>(&mut self, work: impl FnOnce(&State) -> Result<T>) -> Option<T> {
        let state = match self.state.take() {
            Some((state, _)) if !state.is_current() => self.restore_state(),
            Some(kept) => Ok(kept),
            None => State::open(&self.project.state).map(|state| (state, None)),
        };
        let outcome = state.and_then(|state| work(&self.state.insert(state).0));
        if let Some(error) = outcome.as_ref().err().filter(|_| !self.is_state_broken) {
            self.complain("the daemon cannot use its state", error.clone());
        }
        self.is_state_broken = outcome.is_err();
        outcome.ok()
    }

    /// After the state was lost, it puts back what no seal holds.
    fn restore_state(&mut self) -> Result<(State, Option<i64>)> {
        self.only_one = None;
        self.only_one = State::try_lock(&self.project.state, DAEMON_LOCK)?;
        let state = State::open(&self.project.state)?;
        for (name, Entry { record, .. }) in &self.entries {
            record.is_paused.then(|| state.set_paused(name, true)).transpose()?;
            record
                .ticked
                .as_ref()
                .map(|(schedule, time)| state.set_ticked(name, schedule, *time))
                .transpose()?;
        }
        Ok((state, None))
    }

    pub fn tell(&self, event: Event) {
        match event {
            Event::Ran(report) => self.telemetry.send(report),
            Event::News(news) => self.telemetry.log_news(news),
            Event::Trouble(error) => self.telemetry.log_trouble(error),
        }
        (self.listener)(event);
    }

    pub fn say(&self, news: &str) {
        self.tell(Event::News(news));
    }

    pub fn complain(&self, summary: &str, error: Error) {
        self.tell(Event::Trouble(&error.with_summary(summary)));
    }
}

/// Does nothing outside systemd.
pub fn notify(states: &[NotifyState]) {
    let _ = sd_notify::notify(states);
}
