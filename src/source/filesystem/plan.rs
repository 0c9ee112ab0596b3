//! Works out which files a run reads, and what the ledger learns from that.

use std::time::Duration;

use foldhash::HashSet;

use super::Plan;
use super::changes::{Change, Judge};
use super::gate::{Gate, Take, Waiting, age, end_of_lines, still_written};
use super::listing::{self, Listed};
use super::remote::Remote;
use crate::error::{At, Error, Result};
use crate::format::{Digest, Input};
use crate::job::{AfterLoad, Format, Resource, Snapshot};
use crate::ledger::{FileRecord, LedgerChanges, Stamp};
use crate::parallel;
use crate::state::Ledger;

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct FilePlan {
    /// It holds the downloads.
    #[serde(skip)]
    pub remote: Option<Remote>,
    pub is_piped: bool,
    #[serde(skip)]
    pub waiting: Waiting,
    inputs: Vec<Input>,
    pub(super) origins: Vec<Origin>,
    changes: LedgerChanges,
    is_due: bool,
    has_decisions: bool,
    notes: Vec<String>,
}

/// An input's stamp, and what was loaded from the file before if the input adds to that.
type Origin = (Stamp, Option<Box<Digest>>);

/// A file whose stamp is not the ledger's, and what the ledger has under its name.
type Candidate<'a> = (&'a Listed, Take, Option<Box<FileRecord>>);

impl FilePlan {
    pub fn add(&mut self, files: Vec<Listed>, ledger: &Ledger, gate: &mut Gate) -> Result<()> {
        let (resource, _reading) = (gate.resource, ledger.hold()?);
        if resource.write.replaces_all() {
            return self.add_all(files, ledger, gate);
        }
        if files.is_empty()
            && !gate.options.only_if_changed
            && resource.intake.after_load == AfterLoad::Keep
        {
            self.notes.push(format!("{}: no file matches {}", resource.table, resource.glob));
        }
        let loaded_again = self.add_new(&files, ledger, gate)?;
        if resource.write.swaps_groups() {
            self.complete_snapshot(files, loaded_again, gate)
        } else {
            Ok(())
        }
    }

    fn take(&self, file: &Listed, gate: &mut Gate) -> Result<Take> {
        if self.is_piped { Ok(Take::All) } else { gate.take(file, &input_of(file, gate.resource)?) }
    }

    /// Enters the files that dlt has loaded in the ledger, and gives their names.
    fn inherit<'a>(
        &mut self,
        files: &'a [Listed],
        ledger: &Ledger,
        gate: &Gate,
    ) -> Result<HashSet<&'a str>> {
        let Gate { resource, options, .. } = *gate;
        let loaded =
            options.inherited.map_or(Ok(Vec::new()), |dlt| dlt.loaded(files, ledger, resource))?;
        // Their content tells later whether they have grown. A few at a time spares the disk.
        for batch in loaded.chunks(32) {
            options.progress.check_stop()?;
            gate.remote.map_or(Ok(()), |remote| remote.fetch(batch.iter().copied()))?;
            for &file in batch {
                let digest = input_of(file, resource)?.digest(resource)?;
                self.changes.files.push(record(file.name.clone(), file.stamp, digest));
            }
            gate.remote.map(Remote::clear).transpose()?;
        }
        if !loaded.is_empty() {
            self.has_decisions = true;
            self.notes.push(format!(
                "{}: {} file(s) count as loaded by dlt",
                resource.table,
                loaded.len()
            ));
        }
        Ok(loaded.iter().map(|file| &*file.name).collect())
    }

    /// As many as one run takes. The first always counts, however large it is.
    fn candidates<'a>(
        &self,
        files: impl Iterator<Item = &'a Listed>,
        ledger: &Ledger,
        gate: &mut Gate,
    ) -> Result<Vec<Candidate<'a>>> {
        let (intake, mut candidates, mut bytes) = (&gate.resource.intake, Vec::new(), 0);
        let mut unknown = Vec::new();
        for file in files {
            let own = ledger.get(&file.name)?.map(Box::new);
            unknown.extend(
                own.as_ref().is_none_or(|own| own.stamp != file.stamp).then_some((file, own)),
            );
        }
        gate.look_for_writers(unknown.iter().map(|(file, _)| *file).take(intake.max_files))?;
        for (file, own) in unknown {
            // A followed file may have gained no whole line, and must not use up every step.
            let is_free = intake.follow && own.is_some()
                || gate.resource.before_rotation(&file.name).is_some();
            if !is_free
                && !candidates.is_empty()
                && (candidates.len() >= intake.max_files
                    || bytes + file.stamp.size > intake.max_bytes)
            {
                gate.waiting.add(&file.name, "is past the limit for one run", Some(Duration::ZERO));
                // A smaller file further on must not overtake it.
                bytes = intake.max_bytes.saturating_add(1).min(u64::MAX / 2);
                continue;
            }
            let take = self.take(file, gate)?;
            if take != Take::Nothing {
                bytes += file.stamp.size;
                candidates.push((file, take, own));
            }
        }
        Ok(candidates)
    }

    /// Gives the name of a file that was loaded before and is read again, if there is one.
    fn add_new(
        &mut self,
        files: &[Listed],
        ledger: &Ledger,
        gate: &mut Gate,
    ) -> Result<Option<String>> {
        let inherited = self.inherit(files, ledger, gate)?;
        let others = files.iter().filter(|file| !inherited.contains(&*file.name));
        let (candidates, Gate { root, resource, options, .. }) =
            (self.candidates(others, ledger, gate)?, &*gate);
        fetch(gate, candidates.iter().map(|(file, ..)| *file))?;

        // Where a run's records stand in for stored rows, part of a file would swap out the rest.
        let takes_tails = !resource.write.swaps_groups();
        let (mut judge, mut loaded_again) =
            (Judge { root, files, resource, ledger, vacated: HashSet::default() }, None);
        self.inputs.reserve_exact(candidates.len());
        self.origins.reserve_exact(candidates.len());
        for (file, take, own) in candidates {
            let (mut file, own) = (file.clone(), own.map(|own| *own));
            if let Some(remote) = gate.remote.filter(|_| gate.is_sharded)
                && (own.is_some()
                    || take == Take::WholeLines
                    || !ledger.find_alike(&file.stamp)?.is_empty())
            {
                remote.fetch([&file].into_iter())?;
            }
            let mut input = input_of(&file, resource)?;
            if take == Take::WholeLines {
                input.size = end_of_lines(&input).at(&file.name)?;
                let is_cut = std::mem::replace(&mut file.stamp.size, input.size) > input.size;
                if is_cut && own.as_ref().map_or(0, |own| own.stamp.size) == input.size {
                    continue;
                }
            }
            input.predates_takeover = options.inherited.is_some_and(|dlt| dlt.may_have_read(&file));
            let (was_loaded, was_touched) = (
                own.is_some(),
                own.as_ref().is_some_and(|own| own.stamp.modified != file.stamp.modified),
            );
            let before = own.as_ref().map(|own| own.digest).filter(|_| takes_tails);
            match judge.judge(&file, &input, own)? {
                Change::Grown(loaded) if takes_tails => {
                    self.read(Input { loaded: loaded.length, ..input }, file.stamp, Some(loaded))
                }
                // It may be the copy that `copytruncate` makes of what is loaded.
                Change::New if resource.before_rotation(&file.name).is_some() => {}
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
                    self.changes.files.push(record(
                        file.name,
                        file.stamp,
                        Digest { is_passed_over: true, ..digest },
                    ));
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
        gate: &Gate,
    ) -> Result<()> {
        let resource = gate.resource;
        // A corrected old file and a new one would span all that lies between them.
        let is_at_risk =
            resource.write.is_snapshot() || resource.write.range.is_some() && self.inputs.len() > 1;
        match (resource.snapshot, loaded_again.filter(|_| is_at_risk)) {
            _ if !gate.waiting.files.is_empty() => *self = Self::default(),
            (Some(Snapshot::AllFiles), _) if self.is_due => {
                (self.inputs, self.origins) = Default::default();
                fetch(gate, files.iter())?;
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

    fn add_all(&mut self, files: Vec<Listed>, ledger: &Ledger, gate: &mut Gate) -> Result<()> {
        let Gate { resource, options, .. } = *gate;
        let names: HashSet<&str> = files.iter().map(|file| file.name.as_str()).collect();
        let mut gone = ledger.names()?;
        gone.retain(|name| !names.contains(name.as_str()));
        let mut is_same = options.only_if_changed && gone.is_empty();
        for file in &files {
            is_same = is_same && ledger.get(&file.name)?.is_some_and(|own| own.stamp == file.stamp);
        }
        // With `after_load`, an empty folder only means that no delivery is waiting.
        if is_same || files.is_empty() && resource.intake.after_load != AfterLoad::Keep {
            return Ok(());
        }
        if files.is_empty() && !resource.allow_empty {
            return Err(Error::input(format!("no file matches {}, so the run would empty `{}`", resource.glob, resource.table))
                .with_hint("check that the source folder is there; to let the table be emptied, set allow_empty = true"));
        }
        for file in &files {
            if self.take(file, gate)? != Take::All {
                // Part of a snapshot never passes for the whole.
                (self.inputs, self.origins) = Default::default();
                return Ok(());
            }
            self.read(input_of(file, resource)?, file.stamp, None);
        }
        (self.changes.forgotten, self.is_due) = (gone, true);
        fetch(gate, files.iter())
    }

    fn read(&mut self, input: Input, stamp: Stamp, before: Option<Digest>) {
        self.inputs.push(input);
        self.origins.push((stamp, before.map(Box::new)));
    }
}

impl Plan for FilePlan {
    fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    fn is_due(&self) -> bool {
        self.is_due
    }

    fn needs_seal(&self) -> bool {
        self.is_due || !self.changes.forgotten.is_empty() || self.has_decisions
    }

    fn waiting(&self) -> Option<&Waiting> {
        Some(&self.waiting)
    }

    fn notes(&self) -> &[String] {
        &self.notes
    }

    fn confirm(&self, was_read: bool) -> Result<()> {
        let local = if self.remote.is_none() { &self.inputs[..] } else { &[] };
        let stamps = parallel::map_files(local, |input| listing::stamp(&input.path))?;
        for ((input, (before, _)), now) in local.iter().zip(&self.origins).zip(stamps) {
            let is_intact = now.is_some_and(|now| {
                let is_same = (now.size, now.modified) == (before.size, before.modified);
                // Lines that a log gains meanwhile are for the next run.
                let has_grown = was_read
                    && input.format.grows_by_lines()
                    && !input.is_compressed()
                    && now.size > before.size;
                now.identity == before.identity
                    && (is_same
                        || has_grown && end_of_lines(input).is_ok_and(|end| end == input.size))
            });
            if !is_intact {
                return Err(still_written(&input.name));
            }
        }
        Ok(())
    }

    fn set_aside(&mut self, index: usize) {
        let (input, (stamp, before)) = (self.inputs.remove(index), self.origins.remove(index));
        let digest = Digest { is_passed_over: true, ..*before.unwrap_or_default() };
        self.changes.files.extend((!self.is_piped).then(|| record(input.name, stamp, digest)));
    }

    fn ledger_changes(&self, digests: Vec<Digest>) -> LedgerChanges {
        let mut changes = self.changes.clone();
        let read = self.inputs.iter().zip(&self.origins).zip(digests).filter(|_| !self.is_piped);
        changes.files.extend(read.map(|((input, (stamp, before)), digest)| {
            let digest = match before.as_deref() {
                Some(before) if input.loaded > 0 => {
                    Digest { first_record: before.first_record.or(digest.first_record), ..digest }
                }
                // A writer that starts the file again may bring the same records back.
                Some(before) if digest.first_record.is_none() && before.first_record.is_some() => {
                    *before
                }
                _ => digest,
            };
            record(input.name.clone(), *stamp, digest)
        }));
        changes
    }
}

fn record(name: String, mut stamp: Stamp, digest: Digest) -> FileRecord {
    // Where times are whole seconds, a second write can leave the stamp as it is.
    if stamp.changed % 1_000_000_000 == 0 && age(stamp.modified).is_none_or(|age| age.as_secs() < 3)
    {
        stamp.changed = 0;
    }
    FileRecord { name, stamp, digest }
}

pub fn input_of(file: &Listed, resource: &Resource) -> Result<Input> {
    let format = resource
        .reading
        .format_of(resource.before_rotation(&file.name).unwrap_or(&file.name))
        .ok_or_else(|| {
            Error::input("the name does not say which format this is")
                .at(&file.name)
                .with_hint(format!("narrow the `glob`, or {}", Format::HINT))
        })?;
    Ok(Input::new(file.name.clone(), file.path.clone(), format, file.stamp.size))
}

fn fetch<'a>(gate: &Gate, files: impl Iterator<Item = &'a Listed>) -> Result<()> {
    gate.remote.filter(|_| !gate.is_sharded).map_or(Ok(()), |remote| remote.fetch(files))
}
