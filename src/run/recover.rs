//! Brings the state folder and the tables up to the destination's newest seal.

use super::Run;
use crate::error::Result;
use crate::package::Package;
use crate::state::Status;
use crate::storage::remove_folder;

impl Run<'_> {
    /// Gives the number of the job's newest package, or 0. Unless this is a dry run, that
    /// package is loaded on return.
    pub(super) fn recover(&mut self) -> Result<u64> {
        let (mut number, mut pending) = self.verify_mirror()?;
        if !self.options.dry_run
            && let Some(staged) = self.pipeline.staged()?
            && self.resume(&staged)?
        {
            (number, pending) = (staged.number, Some(staged));
        }
        // Only the newest can be unfinished, since no host seals a package before that.
        while let Some(package) = self.destination.seals().read(&self.job.name, number + 1)? {
            self.pipeline.mark_sealed(&package)?;
            (number, pending) = (package.number, Some(package));
        }
        if self.options.dry_run {
            return Ok(number);
        }
        if let Some(package) = pending {
            let tables_before = self.report.tables.len();
            self.load(&package)?;
            if self.report.tables.len() > tables_before {
                self.report
                    .notes
                    .push(format!("finished package {number}, which an earlier run had left"));
            }
        }
        remove_folder(&self.state.packages_folder(&self.job.name))?;
        Ok(number)
    }

    /// The newest package that the state folder knows, and its seal if it is not loaded.
    /// State that the destination does not bear out is dropped.
    fn verify_mirror(&self) -> Result<(u64, Option<Package>)> {
        let Some(last) = self.pipeline.last_sealed()? else { return Ok((0, None)) };
        let seal = self.destination.seals().read(&self.job.name, last.number)?;
        match seal.filter(|seal| seal.load_id == last.load_id) {
            Some(seal) => Ok((last.number, (last.status == Status::Sealed).then_some(seal))),
            None => self.pipeline.forget_all().map(|()| (0, None)),
        }
    }

    /// Seals a package that a crash left staged, or discards it if that cannot be.
    fn resume(&mut self, staged: &Package) -> Result<bool> {
        let folder = self.folder_of(staged);
        let is_intact = staged.files().all(|(table, file)| {
            folder
                .join(table)
                .join(&file.name)
                .metadata()
                .is_ok_and(|found| found.len() == file.size)
        });
        match self.destination.seals().read(&staged.job, staged.number)? {
            Some(seal) if seal.load_id == staged.load_id => {
                self.pipeline.mark_sealed(staged).map(|()| true)
            }
            None if is_intact => self.seal(staged),
            _ => self.discard(staged).map(|()| false),
        }
    }
}
