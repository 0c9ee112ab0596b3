//! A job's state goes by its name, so a renamed job would load every file a second time.

use std::collections::BTreeMap;

use super::Run;
use crate::error::{Error, Result};
use crate::job::{Resource, SourceConfig};
use crate::package::{Package, ResourceLoad};
use crate::source::{FileRecord, LedgerChanges};

impl Run<'_> {
    /// For a job with no package yet. True if it has sealed one that carries over another's state.
    pub(super) fn settle_rename(&mut self) -> Result<bool> {
        if let Some(former) = self.options.adopt.as_ref().filter(|_| !self.options.dry_run) {
            return self.adopt(former).map(|()| true);
        }
        if !matches!(self.job.source, SourceConfig::Folder(_)) {
            return Ok(false);
        }
        let seals = self.destination.seals();
        for other in seals.jobs()?.iter().filter(|other| **other != self.job.name) {
            let Some(package) =
                seals.newest(other)?.filter(|package| package.source == self.source.url())
            else {
                continue;
            };
            let is_twin = |resource: &&Resource| {
                package.resources.iter().any(|loaded| would_double(resource, loaded))
            };
            let Some(resource) = self.job.resources.iter().find(is_twin) else { continue };
            if self.destination.table(&resource.table, other)?.is_some() {
                return Err(Error::input(format!(
                    "job `{other}` has loaded the same files into `{}`, so this job would load them a second time",
                    resource.table
                ))
                .with_hint(format!("if the job was renamed, run `freshet run {} --adopt {other}` once", self.job.name)));
            }
        }
        Ok(false)
    }

    fn adopt(&mut self, former: &str) -> Result<()> {
        let mut ledgers: BTreeMap<String, BTreeMap<String, FileRecord>> = BTreeMap::new();
        let (mut newest, mut cursors): (Option<Package>, _) = (None, BTreeMap::new());
        while let Some(package) = self
            .destination
            .seals()
            .read(former, newest.as_ref().map_or(1, |last| last.number + 1))?
        {
            for resource in &package.resources {
                if resource.starts_over {
                    cursors.remove(&resource.name);
                    ledgers.remove(&resource.ledger_name);
                }
                cursors
                    .extend(resource.cursor.clone().map(|cursor| (resource.name.clone(), cursor)));
                let files = ledgers.entry(resource.ledger_name.clone()).or_default();
                resource.ledger.forgotten.iter().for_each(|name| drop(files.remove(name)));
                files.extend(
                    resource.ledger.files.iter().map(|file| (file.name.clone(), file.clone())),
                );
            }
            newest = Some(package);
        }
        let newest = newest.ok_or_else(|| {
            Error::usage(format!("no job named `{former}` has loaded into this dataset"))
        })?;
        self.load(&newest)?;
        let seals = self.destination.seals();
        for resource in &self.job.resources {
            if seals.owner(&resource.table)?.is_some() {
                seals.take_ownership(&resource.table, &self.job.name, Some(former))?;
            }
        }
        let carry_over = |resource: &Resource| {
            let files =
                ledgers.remove(&resource.ledger_name()).unwrap_or_default().into_values().collect();
            let ledger = LedgerChanges { files, forgotten: Vec::new() };
            ResourceLoad {
                ledger,
                cursor: cursors.remove(&resource.table),
                ..ResourceLoad::of(resource)
            }
        };
        let package = self.new_package(1, self.job.resources.iter().map(carry_over).collect());
        self.destination.seals().claim(&package)?;
        self.report.notes.push(format!("took over the files that job `{former}` had loaded"));
        Ok(())
    }
}

fn would_double(resource: &Resource, loaded: &ResourceLoad) -> bool {
    let shares_files = resource.glob == loaded.glob
        || loaded.ledger.files.iter().any(|file| resource.matcher.is_match(&file.name));
    resource.ledger_name() == loaded.ledger_name && !resource.write.replaces_all() && shares_files
}
