//! Works out which files a run reads, and what the ledger learns from that.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use foldhash::HashSet;

use super::changes::{Change, Judge};
use super::listing::{self, Listed};
use super::remote::Remote;
use super::{Plan, PlanOptions};
use crate::error::{At, Error, Kind, Result};
use crate::format::{Digest, Input};
use crate::job::{Format, Resource, Snapshot};
use crate::state::{FileRecord, Ledger, LedgerChanges, Stamp};

/// How long a file whose last line has no line end must be still before it is read.
const OPEN_LINE_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct FilePlan {
    remote: Option<Remote>,
    inputs: Vec<Input>,
    origins: Vec<Origin>,
    changes: LedgerChanges,
    is_due: bool,
    is_waiting: bool,
    is_piped: bool,
    has_decisions: bool,
    waited: Duration,
    notes: Vec<String>,
}

/// An input's stamp, and what was loaded from the file before if the input adds to that.
type Origin = (Stamp, Option<Digest>);

impl FilePlan {
    pub fn new(remote: Option<Remote>, is_piped: bool) -> Self {
        Self { remote, is_piped, ..Self::default() }
    }

    pub fn add(
        &mut self,
        files: Vec<Listed>,
        root: &Path,
        resource: &Resource,
        ledger: &Ledger,
        options: PlanOptions,
    ) -> Result<()> {
        if resource.write.replaces_all() {
            return self.add_all(files, resource, ledger, options);
        }
        if files.is_empty() && !options.only_if_changed {
            self.notes.push(format!("{}: no file matches {}", resource.table, resource.glob));
        }
        let loaded_again = self.add_new(&files, root, resource, ledger, options)?;
        if resource.write.swaps_groups() {
            self.complete_snapshot(files, loaded_again, resource)
        } else {
            Ok(())
        }
    }

    fn fetch<'a>(&self, files: impl Iterator<Item = &'a Listed>) -> Result<()> {
        self.remote.as_ref().map_or(Ok(()), |remote| remote.fetch(files))
    }

    /// Gives the name of a file that was loaded before and is read again, if there is one.
    fn add_new(
        &mut self,
        files: &[Listed],
        root: &Path,
        resource: &Resource,
        ledger: &Ledger,
        options: PlanOptions,
    ) -> Result<Option<String>> {
        let mut changed = Vec::new();
        for file in files {
            match ledger.get(&file.name)? {
                Some(own) if own.stamp == file.stamp => {}
                own => {
                    let input = input_of(file, resource)?;
                    if self.is_complete(file, &input, options)? {
                        changed.push((input, file.clone(), own));
                    }
                }
            }
        }
        self.fetch(changed.iter().map(|(_, file, _)| file))?;
        let inherited = options
            .inherited
            .map(|inherited| inherited.last_loaded(files, resource))
            .transpose()?;
        // Where a run's records stand in for stored rows, part of a file would swap out the rest.
        let takes_tails = !resource.write.swaps_groups();
        let (mut judge, mut loaded_again) =
            (Judge { root, files, resource, ledger, vacated: HashSet::default() }, None);
        for (input, file, own) in changed {
            if own.is_none() && inherited.is_some_and(|last| file.stamp.modified <= last) {
                self.has_decisions = true;
                self.changes.files.push(record(file.name, file.stamp, input.digest(resource)?));
                continue;
            }
            let (was_loaded, was_touched) = (
                own.is_some(),
                own.as_ref().is_some_and(|own| own.stamp.modified != file.stamp.modified),
            );
            let before = own.as_ref().map(|own| own.digest.clone()).filter(|_| takes_tails);
            match judge.judge(&file, &input, own)? {
                Change::Grown(loaded) if takes_tails => {
                    self.read(Input { loaded: loaded.length, ..input }, file.stamp, Some(loaded))
                }
                Change::New | Change::Grown(_) => {
                    loaded_again = loaded_again.or(was_loaded.then_some(file.name));
                    self.read(input, file.stamp, before);
                }
                Change::Known(digest) => {
                    // A rename is known by the time, so other hosts must learn the new one.
                    self.has_decisions |= was_touched;
                    self.changes.files.push(record(file.name, file.stamp, digest));
                }
                Change::Skipped(digest) => {
                    self.notes
                        .push(format!("{}: changed after it was loaded, and skipped", file.name));
                    self.has_decisions = true;
                    // If it was only cut short, what it lost may come back.
                    let digest =
                        before.filter(|before| before.length > digest.length).unwrap_or(digest);
                    self.changes.files.push(record(file.name, file.stamp, digest));
                }
            }
        }
        self.changes.forgotten = judge.vacated.into_iter().collect();
        self.is_due = !self.inputs.is_empty();
        Ok(loaded_again)
    }

    /// Part of a snapshot never passes for the whole.
    fn complete_snapshot(
        &mut self,
        files: Vec<Listed>,
        loaded_again: Option<String>,
        resource: &Resource,
    ) -> Result<()> {
        // A corrected old file and a new one would span all that lies between them.
        let is_at_risk =
            resource.write.is_snapshot() || resource.write.range.is_some() && self.inputs.len() > 1;
        match (resource.snapshot, loaded_again.filter(|_| is_at_risk)) {
            _ if self.is_waiting => *self = Self { is_waiting: true, ..Self::default() },
            (Some(Snapshot::AllFiles), _) if self.is_due => {
                (self.inputs, self.origins) = Default::default();
                self.fetch(files.iter())?;
                for file in files {
                    self.read(input_of(&file, resource)?, file.stamp, None);
                }
            }
            (None, Some(name)) if self.inputs.len() < files.len() => {
                return Err(Error::input(format!("{name} has changed while other loaded files have not, so the rows of those could be taken for deleted"))
                    .with_hint("set snapshot = \"all_files\" if the files together hold all records, or \"new_files\" if each delivery does"));
            }
            _ => {}
        }
        Ok(())
    }

    fn add_all(
        &mut self,
        files: Vec<Listed>,
        resource: &Resource,
        ledger: &Ledger,
        options: PlanOptions,
    ) -> Result<()> {
        let names: HashSet<&str> = files.iter().map(|file| file.name.as_str()).collect();
        let mut gone = ledger.names()?;
        gone.retain(|name| !names.contains(name.as_str()));
        let mut is_same = options.only_if_changed && gone.is_empty();
        for file in &files {
            is_same = is_same && ledger.get(&file.name)?.is_some_and(|own| own.stamp == file.stamp);
        }
        if is_same {
            return Ok(());
        }
        if files.is_empty() && !resource.allow_empty {
            return Err(Error::input(format!("no file matches {}, so the run would empty `{}`", resource.glob, resource.table))
                .with_hint("check that the source folder is there; to let the table be emptied, set allow_empty = true"));
        }
        for file in &files {
            let input = input_of(file, resource)?;
            if !self.is_complete(file, &input, options)? {
                // Part of a snapshot never passes for the whole.
                (self.inputs, self.origins) = Default::default();
                return Ok(());
            }
            self.read(input, file.stamp.clone(), None);
        }
        (self.changes.forgotten, self.is_due) = (gone, true);
        self.fetch(files.iter())
    }

    fn read(&mut self, input: Input, stamp: Stamp, before: Option<Digest>) {
        self.inputs.push(input);
        self.origins.push((stamp, before));
    }

    /// Whether the file's writer seems to be done. If not, it is left for a later run.
    fn is_complete(&mut self, file: &Listed, input: &Input, options: PlanOptions) -> Result<bool> {
        let age = file.stamp.age();
        if age.is_some_and(|age| age < options.settle) {
            self.is_waiting = true;
            return Ok(false);
        }
        let wait = OPEN_LINE_WAIT.saturating_sub(age.unwrap_or_default());
        if wait.is_zero()
            || self.is_piped
            || self.remote.is_some()
            || !input.format.grows_by_lines()
            || ends_with_line_end(input).at(&file.name)?
        {
            return Ok(true);
        }
        // Every file was listed before the first wait, so one wait counts for all.
        let wait = wait.saturating_sub(self.waited);
        self.waited += wait;
        std::thread::sleep(wait);
        if listing::stamp(&file.path)?.as_ref() != Some(&file.stamp) {
            return Err(still_written(&file.name));
        }
        Ok(true)
    }
}

impl Plan for FilePlan {
    fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    fn is_due(&self) -> bool {
        self.is_due
    }

    fn has_decisions(&self) -> bool {
        !self.changes.forgotten.is_empty() || self.has_decisions
    }

    fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    fn notes(&self) -> &[String] {
        &self.notes
    }

    fn confirm(&self, was_read: bool) -> Result<()> {
        for (input, (before, _)) in
            self.inputs.iter().zip(&self.origins).filter(|_| self.remote.is_none())
        {
            let is_intact = listing::stamp(&input.path)?.is_some_and(|now| {
                let is_same = (now.size, now.modified) == (before.size, before.modified);
                // Lines that a log gains meanwhile are for the next run.
                let has_grown = was_read && input.format.grows_by_lines() && now.size > before.size;
                now.identity == before.identity
                    && (is_same || has_grown && ends_with_line_end(input).unwrap_or(false))
            });
            if !is_intact {
                return Err(still_written(&input.name));
            }
        }
        Ok(())
    }

    fn set_aside(&mut self, index: usize) {
        let (input, (stamp, before)) = (self.inputs.remove(index), self.origins.remove(index));
        self.changes.files.extend(
            (!self.is_piped).then(|| record(input.name, stamp, before.unwrap_or_default())),
        );
    }

    fn ledger_changes(&self, digests: Vec<Digest>) -> LedgerChanges {
        let mut changes = self.changes.clone();
        let read = self.inputs.iter().zip(&self.origins).zip(digests).filter(|_| !self.is_piped);
        changes.files.extend(read.map(|((input, (stamp, before)), digest)| {
            let digest = match before {
                Some(before) if input.loaded > 0 => {
                    Digest { first_record: before.first_record.or(digest.first_record), ..digest }
                }
                // A writer that starts the file again may bring the same records back.
                Some(before) if digest.first_record.is_none() && before.first_record.is_some() => {
                    before.clone()
                }
                _ => digest,
            };
            record(input.name.clone(), stamp.clone(), digest)
        }));
        changes
    }
}

fn record(name: String, mut stamp: Stamp, digest: Digest) -> FileRecord {
    // Where times are whole seconds, a second write can leave the stamp as it is.
    if stamp.changed % 1_000_000_000 == 0 && stamp.age().is_none_or(|age| age.as_secs() < 3) {
        stamp.changed = 0;
    }
    FileRecord { name, stamp, digest }
}

pub fn input_of(file: &Listed, resource: &Resource) -> Result<Input> {
    let format =
        resource.format.or_else(|| Format::of_path(file.name.as_ref())).ok_or_else(|| {
            Error::input("the name does not say which format this is")
                .at(&file.name)
                .with_hint("narrow the `glob`, or set `format` to jsonl, json, csv, tsv or parquet")
        })?;
    Ok(Input {
        name: file.name.clone(),
        path: file.path.clone(),
        format,
        size: file.stamp.size,
        loaded: 0,
    })
}

fn ends_with_line_end(input: &Input) -> std::io::Result<bool> {
    let mut end = vec![0; input.size.min(2) as usize];
    File::open(&input.path)?.read_exact_at(&mut end, input.size - input.size.min(2))?;
    // In UTF-16 a zero byte may follow.
    Ok(matches!(end[..], [] | [.., b'\n' | b'\r'] | [b'\n' | b'\r', 0]))
}

fn still_written(name: &str) -> Error {
    Error::new(Kind::Raced, format!("{name} is still being written"))
        .with_hint("run again when it is complete; writers are safest if they rename a finished file into place")
}
