//! Notices files. Events make it quick, and scans make it sure: a network mount or a cloud store
//! sends no events, and a queue of them can overflow.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chrono::Utc;
use notify::event::{AccessKind, AccessMode, ModifyKind, RenameMode};
use notify::{Config, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};

use super::Mailbox;
use super::entry::Entry;
use super::supervisor::Supervisor;
use crate::error::{Error, Result, guarded};
use crate::job::{Job, SourceConfig};
use crate::parallel::lock;
use crate::run::Cause;
use crate::source::{self, Sign};
use crate::storage::runtime;

/// How often folders that do not exist are looked for, and how often all are checked for a swap.
const LOOK_FOR_MISSING: Duration = Duration::from_secs(1);
const LOOK_FOR_SWAPS: Duration = Duration::from_secs(5);

const SCANS_AT_ONCE: usize = 4;
const SLOW_SCAN: Duration = Duration::from_secs(1);

/// Each folder, and whether those below it count.
type Folders = BTreeMap<PathBuf, bool>;

/// One for all jobs, since Linux allows a user only 128.
pub struct Watcher {
    folders: Sender<Folders>,
    /// The jobs that watch each folder.
    jobs: HashMap<PathBuf, Vec<String>>,
}

/// Events gather here while the supervisor is busy, one for each path.
#[derive(Default)]
struct Inbox {
    files: HashMap<PathBuf, Sign>,
    folders: BTreeSet<PathBuf>,
    has_overflowed: bool,
}

impl Watcher {
    pub fn start(mailbox: Mailbox) -> Result<Self> {
        let (folders, wanted) = mpsc::channel();
        std::thread::Builder::new().spawn(move || keep_watching(&wanted, &mailbox))?;
        Ok(Self { folders, jobs: HashMap::new() })
    }
}

/// On its own thread, because a look at a dead mount can hang.
fn keep_watching(wanted: &Receiver<Folders>, mailbox: &Mailbox) {
    let (mut folders, mut watched, mut _watcher) = (Folders::new(), BTreeMap::new(), None);
    let (inbox, mut checked) = (Arc::<Mutex<Inbox>>::default(), Instant::now());
    let identity = |folder: &Path| {
        folder.metadata().ok().map(|found| (found.dev(), found.ino(), found.created().ok()))
    };
    loop {
        match wanted.recv_timeout(LOOK_FOR_MISSING) {
            Ok(new) => folders = new,
            Err(RecvTimeoutError::Disconnected) => return,
            Err(_) if checked.elapsed() > LOOK_FOR_SWAPS => {}
            Err(_)
                if folders
                    .keys()
                    .any(|folder| !watched.contains_key(folder) && folder.exists()) => {}
            Err(_) => continue,
        }
        let found: BTreeMap<_, _> =
            folders.keys().filter_map(|folder| Some((folder.clone(), identity(folder)?))).collect();
        checked = Instant::now();
        if found != watched {
            // The old one goes on until the new one is ready.
            _watcher = Some(watch(
                folders.iter().filter(|(folder, _)| found.contains_key(*folder)),
                &inbox,
                mailbox,
            ));
            let folders = found
                .iter()
                .filter(|(folder, now)| watched.get(*folder) != Some(now))
                .map(|(folder, _)| folder.clone())
                .collect();
            mailbox.post(|supervisor| supervisor.take_in(Inbox { folders, ..Inbox::default() }));
            watched = found;
        }
    }
}

fn watch<'a>(
    folders: impl Iterator<Item = (&'a PathBuf, &'a bool)>,
    inbox: &Arc<Mutex<Inbox>>,
    mailbox: &Mailbox,
) -> Option<RecommendedWatcher> {
    let (inbox, to) = (inbox.clone(), mailbox.clone());
    let on_event = move |event| {
        let mut held = lock(&inbox);
        if held.files.is_empty() && held.folders.is_empty() && !held.has_overflowed {
            let inbox = inbox.clone();
            to.post(move |supervisor| {
                let events = std::mem::take(&mut *lock(&inbox));
                supervisor.take_in(events)
            });
        }
        held.add(event);
    };
    let complain = |what: String, error: notify::Error| {
        let error = Error::from(error).with_outcome("Scans still find its files.");
        mailbox.post(move |supervisor| supervisor.complain(&format!("cannot watch {what}"), error));
    };
    let config =
        Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
    let mut watcher = RecommendedWatcher::new(on_event, config)
        .map_err(|error| complain("any folder".to_owned(), error))
        .ok()?;
    for (folder, &is_deep) in folders {
        let mode = if is_deep { RecursiveMode::Recursive } else { RecursiveMode::NonRecursive };
        watcher
            .watch(folder, mode)
            .unwrap_or_else(|error| complain(folder.display().to_string(), error));
    }
    Some(watcher)
}

impl Inbox {
    fn add(&mut self, event: notify::Result<notify::Event>) {
        let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
            self.has_overflowed = true;
            return;
        };
        let sign = match event.kind {
            EventKind::Access(AccessKind::Close(AccessMode::Write)) => Sign::Closed,
            EventKind::Access(_) | EventKind::Modify(ModifyKind::Name(RenameMode::Both)) => return,
            EventKind::Modify(ModifyKind::Name(RenameMode::To)) => Sign::Renamed,
            EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(RenameMode::From)) => {
                Sign::Closed
            }
            // Only Linux says when the writing ends.
            EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => Sign::Written,
            _ => Sign::Changed,
        };
        for path in event.paths {
            if matches!(sign, Sign::Changed | Sign::Renamed) && path.is_dir() {
                self.folders.insert(path);
            } else {
                sign.update(self.files.entry(path).or_insert(sign));
            }
        }
    }
}

impl Supervisor {
    pub fn rewatch(&mut self) {
        self.watcher.jobs.clear();
        for (name, entry) in self.entries.iter().filter(|(_, entry)| entry.job.trigger.watch) {
            if let SourceConfig::Folder(crate::storage::Location::Local(folder)) = &entry.job.source
            {
                self.watcher.jobs.entry(folder.clone()).or_default().push(name.clone());
            }
        }
        let own = [(self.project.root.clone(), false), (self.project.root.join("jobs"), false)];
        let mut folders = Folders::from_iter(own);
        folders.extend(self.watcher.jobs.keys().map(|folder| (folder.clone(), true)));
        let _ = self.watcher.folders.send(folders);
    }

    fn take_in(&mut self, events: Inbox) {
        let (jobs, settings) = (self.project.root.join("jobs"), self.project.settings_file());
        let folders = events.folders.iter().map(|path| (path, None));
        for (path, sign) in
            events.files.iter().map(|(path, sign)| (path, Some(*sign))).chain(folders)
        {
            if path.starts_with(&jobs) || *path == settings {
                self.files.stir();
            }
            for (folder, name) in path
                .ancestors()
                .filter_map(|folder| Some((folder, self.watcher.jobs.get(folder)?)))
                .flat_map(|(folder, names)| names.iter().map(move |name| (folder, name)))
            {
                let is_theirs = |entry: &&mut Entry| {
                    !entry
                        .job
                        .own_folders(&self.project.state)
                        .iter()
                        .any(|own| path.starts_with(own) && !folder.starts_with(own))
                };
                let Some(entry) = self.entries.get_mut(name).filter(is_theirs) else { continue };
                match sign.zip(path.strip_prefix(folder).ok().and_then(Path::to_str)) {
                    Some((sign, name)) => entry.notice(name, sign),
                    None => entry.scan.due = Instant::now(),
                }
            }
        }
        for entry in self.entries.values_mut().filter(|_| events.has_overflowed) {
            // Their closing may be among the lost events.
            entry.noticed.files.values_mut().for_each(|sign| *sign = Sign::Changed);
            entry.scan.due = Instant::now();
        }
        if events.has_overflowed || !events.folders.is_empty() {
            self.start_scans();
        }
    }

    pub fn start_scans(&mut self) {
        let (now, Ok(runtime)) = (Instant::now(), runtime()) else { return };
        let period = Duration::from_secs(self.project.daemon().rescan_seconds.get().into());
        let is_due = |entry: &&mut Entry| {
            entry.job.trigger.watch
                && !entry.record.is_paused
                && entry.scan.running_since.is_none()
                && entry.scan.due <= now
        };
        // One that is slow, as on a dead mount, holds no other up.
        let busy = self
            .entries
            .values()
            .filter(|entry| entry.scan.running_since.is_some_and(|since| now - since < SLOW_SCAN))
            .count();
        let mut due = Vec::from_iter(self.entries.values_mut().filter(is_due));
        due.sort_by_key(|entry| entry.scan.due);
        for entry in due.into_iter().take(SCANS_AT_ONCE.saturating_sub(busy)) {
            // The jitter spreads the jobs out.
            (entry.scan.running_since, entry.scan.due) =
                (Some(now), now + period.mul_f64(1.0 - fastrand::f64() / 4.0));
            let (job, state, known, mailbox) = (
                entry.job.clone(),
                self.project.state.clone(),
                entry.scan.known.clone(),
                self.mailbox.clone(),
            );
            runtime.spawn_blocking(move || {
                let found = guarded(|| scan(&job, &state, known.as_deref()));
                mailbox.post(move |supervisor| supervisor.end_scan(&job, found.ok()));
            });
        }
    }

    /// A run says why a scan has failed.
    fn end_scan(&mut self, job: &Arc<Job>, found: Option<Found>) {
        let Some(entry) = self.entries.get_mut(&job.name) else { return };
        entry.scan.running_since = None;
        entry.scan.last = found.as_ref().map(|_| Utc::now()).or(entry.scan.last);
        let is_comparable = entry.scan.known.is_some() && found.is_some();
        let Found { versions, changed } = found.unwrap_or_default();
        // A job that is failing has its retries.
        if !is_comparable && (changed.is_some() || !entry.is_failing()) {
            entry.list_anew();
            entry.request(Cause::Watch, Duration::ZERO);
        }
        entry.scan.known = Some(Arc::new(versions));
        changed
            .iter()
            .flatten()
            .filter(|_| is_comparable)
            .for_each(|name| entry.notice(name, Sign::Changed));
        if changed.is_some()
            || !entry.is_failing() && (entry.has_loose_ends || !entry.noticed.files.is_empty())
        {
            entry.request(Cause::Watch, Duration::ZERO);
        }
        self.start_scans();
    }
}

#[derive(Default)]
struct Found {
    versions: HashSet<u64>,
    /// None if nothing has come or gone.
    changed: Option<Vec<String>>,
}

fn scan(job: &Job, state: &Path, known: Option<&HashSet<u64>>) -> Result<Found> {
    let (source, mut versions, mut changed) =
        (source::open(job, state), HashSet::new(), Vec::new());
    for resource in &job.resources {
        for (name, version) in source.scan(resource)? {
            changed.extend(known.is_some_and(|known| !known.contains(&version)).then_some(name));
            versions.insert(version);
        }
    }
    Ok(Found { changed: (known != Some(&versions)).then_some(changed), versions })
}
