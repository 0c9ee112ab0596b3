//! Seals a staged package, and commits a sealed one to its tables.

use std::borrow::Cow;

use chrono::{DateTime, Utc};

use super::{Interval, Run, Stage, TableReport};
use crate::destination::{Commit, Workshop};
use crate::error::{Error, Result};
use crate::faults::failpoint;
use crate::normalize::Tuning;
use crate::package::{Package, Purpose, ResourceLoad, TableLoad};

impl Run<'_> {
    /// False if another copy of the job took the number, in which case the package is gone.
    pub(super) fn seal(&mut self, package: &Package) -> Result<bool> {
        let (folder, workshop, started) =
            (self.folder_of(package), self.workshop(package), Utc::now());
        let sealed = self
            .step(Stage::Seal, None, |run| run.destination.seal(package, &folder, &workshop))
            .map_err(|error| self.record_attempt(package, error))?;
        failpoint("sealed");
        let Some(commits) = sealed else { return self.discard(package).map(|()| false) };
        for (name, commit) in commits {
            let mut loads = package
                .resources
                .iter()
                .flat_map(|own| own.tables.iter().map(move |table| (own, table)));
            if let Some((resource, table)) = loads.find(|(_, table)| table.name == name) {
                self.note_commit(resource, table, commit, started);
            }
        }
        self.pipeline.mark_sealed(package).map(|()| true)
    }

    fn note_commit(
        &mut self,
        resource: &ResourceLoad,
        table: &TableLoad,
        commit: Commit,
        started: DateTime<Utc>,
    ) {
        self.report.notes.extend(super::doubts::note_on_duplicates(resource, commit.tally));
        self.upkeep_due.extend(commit.upkeep.map(|effort| (table.name.clone(), effort)));
        let (url, time) = (self.destination.url(&table.name), Interval::since(started));
        let report =
            TableReport::committed(table, url, (&resource.name, &resource.write), commit, time);
        // If the process is killed, the next run finds it there.
        let _ = self.state.add_open_commit(&self.job.name, &report);
        self.report.tables.push(report);
        self.report.add_step(Stage::Commit, Some(&table.name), started, None);
        failpoint(if table.name == resource.name { "root_committed" } else { "child_committed" });
    }

    pub(super) fn discard(&self, package: &Package) -> Result<()> {
        package.tables().try_for_each(|table| self.destination.discard(table))?;
        self.pipeline.forget_staged()?;
        self.tidy()
    }

    pub(super) fn load(&mut self, package: &Package) -> Result<()> {
        failpoint("mirrored");
        self.apply(package).map_err(|error| self.record_attempt(package, error))?;
        self.pipeline.mark_loaded()?;
        failpoint("loaded");
        if self.follows_crash && package.purpose == Purpose::Load {
            // The rows are in, and a vacuum finds whatever this misses.
            let _ =
                package.tables().try_for_each(|table| self.destination.sweep(package, &table.name));
        }
        self.tidy()
    }

    fn apply(&mut self, package: &Package) -> Result<()> {
        let Some(of) = package.purpose.undoes() else { return self.commit_tables(package) };
        let gone = || Error::system(format!("the seal of package {of} is gone"));
        let mut subject = self.destination.seals().read(&package.job, of)?.ok_or_else(gone)?;
        let is_undone = |resource: &mut ResourceLoad| package.purpose.undoes_table(&resource.name);
        for resource in subject.resources.extract_if(.., is_undone).collect::<Vec<_>>() {
            match package.purpose {
                Purpose::Fail { .. } => self.give_up(&subject, &resource, false)?,
                _ => self.undo(&subject, &resource, false)?,
            }
        }
        self.commit_tables(&subject)
    }

    fn commit_tables(&mut self, package: &Package) -> Result<()> {
        let (workshop, destination) = (self.workshop(package), self.destination.clone());
        for sealed in package.resources.iter().filter(|resource| !resource.tables.is_empty()) {
            if self.follows_crash
                && !sealed.write.replaces_all()
                && sealed.name != super::rejects::TABLE
            {
                self.check_not_dropped(&sealed.name)?;
            }
            // A vacuum may have taken the uploads while the package was pending.
            if self.follows_crash && !self.has(package, &sealed.name) {
                let _ = self
                    .destination
                    .upload(&Vec::from_iter(&sealed.tables), &self.folder_of(package));
            }
            let (mut resource, mut started) = (Cow::Borrowed(sealed), Utc::now());
            loop {
                let mut on_commit = |table: &TableLoad, commit: Commit| {
                    self.note_commit(sealed, table, commit, started);
                    started = Utc::now();
                    Ok(())
                };
                let committed = destination.commit(package, &resource, &workshop, &mut on_commit);
                let Some(stored) = committed.inspect_err(|error| {
                    self.report.add_step(Stage::Commit, Some(&sealed.name), started, Some(error))
                })?
                else {
                    break;
                };
                let tables = resource.to_mut().tables.iter_mut().zip(&sealed.tables);
                for (table, sealed) in tables.filter(|(_, sealed)| sealed.name == stored.name) {
                    *table = self.refit(package, sealed, stored.clone())?;
                }
            }
        }
        destination.complete(package)
    }

    pub(super) fn workshop(&self, package: &Package) -> Workshop {
        let Tuning { threads, spill_bytes, .. } = self.options.tuning;
        let (folder, now) =
            (self.folder_of(package).join("_freshet_work"), package.created_at.timestamp_micros());
        Workshop { folder, threads, spill_bytes, now }
    }
}
