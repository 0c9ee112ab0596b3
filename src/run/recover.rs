//! Brings the state folder and the tables up to the destination's newest seal.

use super::{Run, Stage};
use crate::error::Result;
use crate::package::{Package, Purpose};
use crate::state::Status;

impl Run<'_> {
    /// Gives the number of the job's newest package, or 0. Unless this is a dry run, that
    /// package is loaded on return.
    pub(super) fn recover(&mut self) -> Result<u64> {
        let staged = self.pipeline.staged()?.filter(|_| !self.options.dry_run);
        let (mut number, mut pending) = self.step(Stage::Recover, None, Self::catch_up)?;
        if staged.is_some()
            || pending.as_ref().is_some_and(|pending| pending.tables().next().is_some())
        {
            self.announce();
        }
        if self.options.dry_run {
            let is_unloaded = |package: &Package| {
                package.tables().last().is_some_and(|last| !self.has(package, &last.name))
            };
            let note = pending
                .filter(is_unloaded)
                .map(|package| format!("a run would first finish package {}", package.number));
            self.report.notes.extend(note);
            return Ok(number);
        }
        if let Some(staged) = staged {
            self.follows_crash = true;
            if self.resume(&staged, number)? {
                (number, pending) = (staged.number, Some(staged));
            } else {
                (number, pending) = self.catch_up()?;
            }
        }
        // A refresh of every table makes up for whatever a stuck package holds.
        let is_superseded = self.job.resources.iter().all(|resource| self.refreshes(resource));
        if let Some(package) = pending {
            self.follows_crash = true;
            let tables_before = self.report.tables.len();
            match self.load(&package) {
                Err(error)
                    if self.options.full_refresh.is_some()
                        && !self.is_own(&package)
                        && self.stuck.is_some() =>
                {
                    if self.abort(package.subject()).is_err() && !is_superseded {
                        return Err(error);
                    }
                    self.report.notes.push(format!(
                        "passed over package {}, which is stuck: {}",
                        package.subject(),
                        error.cause
                    ));
                    (number, self.stuck) = (self.catch_up()?.0, None);
                }
                loaded => loaded?,
            }
            if self.report.tables.len() > tables_before && !self.is_own(&package) {
                self.report.notes.push(format!(
                    "finished package {}, which an earlier run had left",
                    package.subject()
                ));
            }
        }
        self.tidy()?;
        Ok(number)
    }

    /// Mirrors every seal. Gives the newest one's number, and that seal unless it is known to be
    /// loaded. Only the newest can be unfinished, since no host seals a package before that.
    pub(super) fn catch_up(&mut self) -> Result<(u64, Option<Package>)> {
        let (mut number, mut pending) = self.verify_mirror()?;
        // A host that is far behind reads more and more seals at a time.
        let mut count = 1;
        loop {
            let packages = self.destination.seals().read_from(&self.job.name, number + 1, count)?;
            let is_last = packages.len() < count;
            for package in packages {
                self.destination.refresh();
                self.pipeline.mark_sealed(&package)?;
                (number, pending) = (package.number, Some(package));
            }
            if is_last {
                return Ok((number, pending));
            }
            count = (count * 2).min(64);
        }
    }

    /// State that the destination does not bear out is dropped.
    fn verify_mirror(&self) -> Result<(u64, Option<Package>)> {
        let Some(last) = self.pipeline.last_sealed()? else { return Ok((0, None)) };
        let seal = self.destination.seals().read_from(&self.job.name, last.number, 1)?.pop();
        match seal.filter(|seal| seal.load_id == last.load_id) {
            // A table that was away during an abort may come back with the package in it.
            Some(seal) if matches!(seal.purpose, Purpose::Abort { .. }) => {
                Ok((last.number, Some(seal)))
            }
            Some(seal) => Ok((last.number, (last.status == Status::Sealed).then_some(seal))),
            None => self.pipeline.forget_all().map(|()| (0, None)),
        }
    }

    /// Seals a package that a crash left staged, or discards it if that cannot be.
    fn resume(&mut self, staged: &Package, last_sealed: u64) -> Result<bool> {
        let folder = self.folder_of(staged);
        let is_intact = staged.files().all(|(table, file)| {
            folder
                .join(table)
                .join(&file.name)
                .metadata()
                .is_ok_and(|found| found.len() == file.size)
        });
        match self.destination.seals().read(&staged.job, staged.number)? {
            Some(seal) if seal.load_id == staged.load_id => Ok(false),
            None if is_intact && staged.number == last_sealed + 1 => self.seal(staged),
            _ => self.discard(staged).map(|()| false),
        }
    }
}
