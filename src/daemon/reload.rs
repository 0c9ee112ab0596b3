//! Reads the job files again. One that is broken keeps its last good version.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use sd_notify::NotifyState;
use xxhash_rust::xxh3::xxh3_64;

use super::entry::Entry;
use super::supervisor::{Supervisor, notify};
use crate::error::{Error, Result};
use crate::job::{Job, Project, check_chain};
use crate::run::Cause;
use crate::state::JobRecord;

/// For a project on a mount that sends no events.
const LONGEST_UNREAD: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Files {
    due: Option<Instant>,
    /// Hashes of the texts that were last read.
    settings: u64,
    jobs: HashMap<String, u64>,
    /// By the file's name. Those of jobs are without their extension.
    pub errors: BTreeMap<String, Error>,
}

fn hash_of(file: &Path) -> u64 {
    xxh3_64(&std::fs::read(file).unwrap_or_default())
}

impl Files {
    /// An editor may take several writes to save.
    pub fn stir(&mut self) {
        self.due = Some(Instant::now() + Duration::from_millis(200));
    }
}

impl Supervisor {
    /// One broken job does not keep the others from starting.
    pub fn load_first(&mut self) -> Result<()> {
        super::webhook::check(self.project.daemon())?;
        self.files.settings = hash_of(&self.project.settings_file());
        self.reload();
        match self.entries.is_empty() && !self.files.errors.is_empty() {
            true => Err(Error::usage("no job file is valid")),
            false => Ok(()),
        }
    }

    pub fn reload_if_due(&mut self) {
        if self.files.due.is_some_and(|due| due <= Instant::now()) {
            self.reload_and_say();
        }
    }

    /// Files that have not changed are read too, for the secrets that they name.
    pub fn reload_all(&mut self) {
        notify(&Vec::from_iter(
            [NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()),
        ));
        (self.files.settings, self.files.jobs, self.files.errors) = Default::default();
        self.reload_and_say();
        notify(&[NotifyState::Ready]);
    }

    fn reload_and_say(&mut self) {
        match &self.reload()[..] {
            [] => {}
            changes @ ([_] | [_, _] | [_, _, _]) => {
                self.say(&format!("reloaded: {}", changes.join(", ")))
            }
            changes => self.say(&format!("reloaded: {} jobs", changes.len())),
        }
    }

    fn reload(&mut self) -> Vec<String> {
        self.files.due = Some(Instant::now() + LONGEST_UNREAD);
        let settings = hash_of(&self.project.settings_file());
        if std::mem::replace(&mut self.files.settings, settings) != settings {
            let project = self.reopen();
            if let Some(project) = self.accept("freshet.toml", "freshet.toml", project) {
                self.project = project;
                self.files.jobs.clear();
            }
        }
        let Some(names) = self.accept("jobs/", "jobs/", self.project.job_names()) else {
            return Vec::new();
        };
        let mut changes = Vec::new();
        for (name, entry) in self
            .entries
            .iter_mut()
            .filter(|(name, entry)| !entry.is_removed && names.binary_search(name).is_err())
        {
            entry.is_removed = true;
            changes.push(format!("{name} is gone"));
        }
        self.entries.retain(|_, entry| !entry.is_removed || entry.running.is_some());
        // A job that follows one that is gone is read again, which reports that.
        let exists = |name: &String| names.binary_search(name).is_ok();
        let is_whole = |name: &String| {
            self.entries.get(name).is_none_or(|entry| entry.job.trigger.after.0.iter().all(exists))
        };
        self.files.jobs.retain(|name, _| exists(name) && is_whole(name));
        self.files
            .errors
            .retain(|name, _| name == "freshet.toml" || names.binary_search(name).is_ok());
        let records = self.with_state(|state| state.jobs()).unwrap_or_default();
        for name in names {
            let hash = hash_of(&self.project.job_file(&name));
            // A broken one may have been mended by a change to something else.
            if self.files.jobs.insert(name.clone(), hash) == Some(hash)
                && !self.files.errors.contains_key(&name)
            {
                continue;
            }
            let job = self.read_job(&name);
            if let Some(job) = self.accept(&name, &format!("job `{name}`"), job) {
                self.install(job, &records);
                changes.push(name);
            }
        }
        self.rewatch();
        changes
    }

    fn reopen(&self) -> Result<Project> {
        let project = Project::open(&self.project.root, Some(&self.project.state))?;
        super::webhook::check(project.daemon()).map(|()| project)
    }

    /// A last good version can close a cycle that the files do not show.
    fn read_job(&self, name: &str) -> Result<Job> {
        let job = self.project.job(name)?;
        let after = |other: &str| {
            let known = if other == name {
                Some(&job)
            } else {
                self.entries.get(other).map(|entry| &*entry.job)
            };
            known.map(|job| job.trigger.after.0.clone()).unwrap_or_default()
        };
        check_chain(name, after).map(|()| job)
    }

    /// Tells of each error once.
    fn accept<T>(&mut self, key: &str, what: &str, read: Result<T>) -> Option<T> {
        let told = self.files.errors.remove(key);
        let error = match read {
            Ok(read) => return Some(read),
            Err(error) => error,
        };
        if told.is_none_or(|told| told.cause != error.cause) {
            let is_new_job = what != key && !self.entries.contains_key(key);
            let summary = format!(
                "{what} cannot be read, so {}",
                if is_new_job { "it does not run" } else { "its last good version stays" }
            );
            self.alert(format!("{summary}: {}", error.cause.lines().next().unwrap_or_default()));
            self.complain(&summary, error.clone());
        }
        self.files.errors.insert(key.to_owned(), error);
        None
    }

    fn install(&mut self, job: Job, records: &HashMap<String, JobRecord>) {
        let (name, now, schedule) = (job.name.clone(), Utc::now(), job.trigger.schedule());
        self.telemetry.metrics.iter().for_each(|metrics| metrics.introduce(&name));
        if !records.contains_key(&name) {
            self.with_state(|state| state.introduce(&name));
        }
        let record = records
            .get(&name)
            .cloned()
            .unwrap_or(JobRecord { known_since: now, ..JobRecord::default() });
        // The daemon may have ended between an earlier job's success and this one's run.
        let last_start = record.success.map_or(record.known_since, |(start, _)| start);
        let behind = job
            .trigger
            .after
            .0
            .iter()
            .find(|earlier| {
                records
                    .get(*earlier)
                    .and_then(|record| record.success)
                    .is_some_and(|(_, end)| end > last_start)
            })
            .cloned();
        let (job, is_new) = (Arc::new(job), !self.entries.contains_key(&name));
        let entry =
            self.entries.entry(name.clone()).or_insert_with(|| Entry::new(job.clone(), record));
        (entry.job, entry.is_removed, entry.scan.known, entry.scan.due) =
            (job, false, None, Instant::now());
        if is_new && behind.is_some() {
            entry.parent = behind;
            entry.request(Cause::After, Duration::ZERO);
        }
        let text = schedule.as_ref().map(ToString::to_string).unwrap_or_default();
        let ticked = entry
            .record
            .ticked
            .as_ref()
            .filter(|(known, _)| *known == text)
            .map(|(_, time)| now.min(*time));
        if is_new || ticked.is_none() {
            entry.next_tick =
                schedule.as_ref().and_then(|schedule| schedule.next(ticked.unwrap_or(now)));
        }
        entry.schedule = schedule;
        if ticked.is_none() {
            self.mark_ticked(&name, now);
        }
    }

    /// Takes the secrets that an unchanged job file names anew.
    pub fn reread(&mut self, name: &str) {
        let is_unchanged = self.files.jobs.get(name)
            == Some(&hash_of(&self.project.job_file(name)))
            && self.files.settings == hash_of(&self.project.settings_file())
            && !self.files.errors.contains_key(name);
        let job = self.reopen().and_then(|project| project.job(name)).ok().filter(|_| is_unchanged);
        if let Some((entry, job)) = self.entries.get_mut(name).zip(job) {
            entry.job = Arc::new(job);
        }
    }
}
