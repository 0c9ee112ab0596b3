//! Decides whether a file is complete, and keeps a list of those that are left for later.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use foldhash::HashSet;

use super::listing::{self, Listed};
use super::remote::Remote;
use super::{PlanOptions, writers};
use crate::error::{At, Error, Kind, Result};
use crate::format::Input;
use crate::job::Resource;
use crate::parallel;

/// How long a file whose last line has no line end must be still, in case its writer opens it again.
const OPEN_LINE_WAIT: Duration = Duration::from_secs(1);
const LONG_WAIT: Duration = Duration::from_mins(10);
/// A few writes have no close to follow them, such as a truncation by name.
const LONGEST_UNPROVEN_PAUSE: Duration = Duration::from_hours(24);

/// What a watcher has seen since the last run.
#[derive(Debug, Clone, Default)]
pub struct Noticed {
    pub files: BTreeMap<String, Sign>,
    /// If that run ended with this package, no other file can be new.
    pub only_since: Option<u64>,
}

/// The last thing that happened to a file.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sign {
    Changed,
    Written,
    Closed,
    Renamed,
}

#[derive(Debug, Clone, Default)]
pub struct Waiting {
    /// Each with the reason.
    pub files: Vec<(String, &'static str)>,
    /// When another look is worth taking, if only time is lacking.
    pub again_in: Option<Duration>,
    /// A warning about a file that seems to wait in vain.
    pub overdue: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Take {
    All,
    WholeLines,
    Nothing,
}

pub struct Gate<'a> {
    pub root: &'a Path,
    pub remote: Option<&'a Remote>,
    pub resource: &'a Resource,
    pub options: &'a PlanOptions<'a>,
    /// The user has named the files, and so none is left for later.
    pub are_named: bool,
    /// Workers will read the files, so only those are fetched that must be compared with the ledger.
    pub is_sharded: bool,
    pub waiting: Waiting,
    pub waited: Duration,
    /// When each marker arrived, if it has.
    pub markers: HashMap<String, Option<i64>>,
    /// The files that were found closed ahead of their turn.
    pub closed: HashSet<String>,
}

impl Sign {
    /// That a file has changed says nothing new of its writer.
    pub fn update(self, known: &mut Self) {
        *known = if self == Self::Changed { *known } else { self };
    }
}

impl Waiting {
    pub fn add(&mut self, name: &str, reason: &'static str, again_in: Option<Duration>) {
        self.files.push((name.to_owned(), reason));
        self.again_in = self.again_in.into_iter().chain(again_in).min();
    }

    pub fn absorb(&mut self, other: &Self) {
        self.overdue = self.overdue.take().or(other.overdue.clone());
        other.files.iter().for_each(|(name, reason)| self.add(name, reason, other.again_in));
    }
}

impl Gate<'_> {
    /// Asks about many files side by side. One that is open now is asked about again in its turn.
    pub fn look_for_writers<'f>(&mut self, files: impl Iterator<Item = &'f Listed>) -> Result<()> {
        let files = Vec::from_iter(files.filter(|_| self.remote.is_none() && !self.are_named));
        let closed = |file: &&Listed| {
            Ok((writers::has_writer(&file.path) == Some(false)).then(|| file.name.clone()))
        };
        self.closed = parallel::map_files(&files, closed)?.into_iter().flatten().collect();
        Ok(())
    }

    pub fn take(&mut self, file: &Listed, input: &Input) -> Result<Take> {
        if !self.is_marked(file)? {
            return Ok(self.leave(file, "has no marker that is as new as it is"));
        }
        let (intake, sign) = (
            &self.resource.intake,
            self.options.noticed.and_then(|noticed| noticed.files.get(&file.name)),
        );
        let (is_open, quiet_for) = (self.has_writer(file, sign), age(file.arrived()));
        let is_open = is_open
            .or((sign == Some(&Sign::Written) && quiet_for < Some(LONGEST_UNPROVEN_PAUSE))
                .then_some(true));
        let settle = intake.settle.unwrap_or(if is_open.is_some() {
            Duration::ZERO
        } else {
            self.options.settle
        });
        let mut wait = settle.saturating_sub(quiet_for.unwrap_or_default());
        let has_lines = input.has_lines(self.resource);
        if intake.follow && has_lines && is_open != Some(false) {
            return Ok(Take::WholeLines);
        }
        if is_open == Some(true) {
            return Ok(self.leave(file, "is open for writing"));
        }
        let line_wait = OPEN_LINE_WAIT.saturating_sub(age(file.stamp.modified).unwrap_or_default());
        let is_suspect = has_lines && self.remote.is_none() && sign != Some(&Sign::Renamed);
        if line_wait > wait && is_suspect && end_of_lines(input).at(&file.name)? < input.size {
            wait = line_wait;
        }
        if wait.is_zero() {
            return Ok(Take::All);
        }
        // A file whose clock is ahead of ours has no age, and must be watched for the whole time.
        if !(self.options.only_if_changed && quiet_for.is_some()) && self.stays_still(file, wait)? {
            return Ok(Take::All);
        }
        if self.are_named {
            return Err(still_written(&file.name));
        }
        self.waiting.add(&file.name, "is still being written", Some(wait));
        Ok(Take::Nothing)
    }

    fn leave(&mut self, file: &Listed, reason: &'static str) -> Take {
        self.waiting.add(&file.name, reason, None);
        if age(file.arrived()) > Some(LONG_WAIT) {
            self.waiting
                .overdue
                .get_or_insert_with(|| format!("{} has long been still, but {reason}", file.name));
        }
        Take::Nothing
    }

    fn has_writer(&self, file: &Listed, sign: Option<&Sign>) -> Option<bool> {
        match self.remote {
            _ if self.are_named || self.closed.contains(&file.name) => Some(false),
            Some(remote) => remote.has_whole_files().then_some(false),
            None => writers::has_writer(&file.path).or_else(|| {
                let is_done = matches!(sign, Some(Sign::Closed | Sign::Renamed));
                (is_done && writers::is_on_local_disk(&file.path)).then_some(false)
            }),
        }
    }

    fn stays_still(&mut self, file: &Listed, wait: Duration) -> Result<bool> {
        // Every file was listed before the first wait, so one wait counts for all.
        while self.waited < wait {
            let step = (wait - self.waited).min(Duration::from_millis(100));
            std::thread::sleep(step);
            self.waited += step;
            self.options.progress.check_stop()?;
        }
        Ok(self.look_up(&file.name, &file.path)?.is_some_and(|now| now.stamp == file.stamp))
    }

    fn look_up(&self, name: &str, path: &Path) -> Result<Option<Listed>> {
        self.remote.map_or_else(|| listing::one(name, path), |remote| remote.look_up(name))
    }

    /// The marker of an earlier batch does not count.
    fn is_marked(&mut self, file: &Listed) -> Result<bool> {
        let Some(markers) = self.resource.intake.markers_of(&file.name) else { return Ok(true) };
        for marker in markers {
            if !self.markers.contains_key(&marker) {
                let found = self.look_up(&marker, &self.root.join(&marker))?;
                self.markers.insert(marker.clone(), found.as_ref().map(Listed::arrived));
            }
            if self.markers[&marker] >= Some(file.arrived()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// None if the time is ahead of our clock.
pub fn age(nanos: i64) -> Option<Duration> {
    (UNIX_EPOCH + Duration::from_nanos(nanos.max(0) as u64)).elapsed().ok()
}

/// Where the input's last whole line ends.
pub fn end_of_lines(input: &Input) -> std::io::Result<u64> {
    let (file, mut end, mut block) = (File::open(&input.path)?, input.size, [0; 4096]);
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(at) = memchr::memrchr2(b'\n', b'\r', block) {
            // In UTF-16 a line ends at an even length, perhaps with a zero byte.
            let end = start + at as u64 + 1;
            return Ok(end + u64::from(end % 2 == 1 && block.get(at + 1) == Some(&0)));
        }
        end = start;
    }
    Ok(0)
}

pub fn still_written(name: &str) -> Error {
    Error::new(Kind::Raced, format!("{name} is still being written"))
        .with_hint("run again when it is complete; writers are safest if they rename a finished file into place")
}
