//! A job's state goes by its name, so a renamed job would load every file a second time.

use super::Run;
use super::history::History;
use crate::error::{Error, Result};
use crate::job::Resource;
use crate::package::{Purpose, ResourceLoad};

impl Run<'_> {
    /// For a job with no package yet. True if it has sealed one that carries over another's state.
    pub(super) fn settle_rename(&mut self) -> Result<bool> {
        if let Some(former) = self.options.adopt.as_ref().filter(|_| !self.options.dry_run) {
            return self.adopt(former).map(|()| true);
        }
        if self.job.source.is_ad_hoc() {
            return Ok(false);
        }
        let (seals, what) = (
            self.destination.seals(),
            if self.job.source.has_files() { "files" } else { "records" },
        );
        for other in seals.jobs()?.iter().filter(|other| **other != self.job.name) {
            let Some(package) =
                seals.newest_load(other)?.filter(|package| package.source == self.source.url())
            else {
                continue;
            };
            let is_twin = |resource: &&Resource| {
                package.resources.iter().any(|loaded| would_double(resource, loaded))
            };
            let Some(resource) = self.job.resources.iter().find(is_twin) else { continue };
            if self.destination.table(&resource.table, other)?.is_some() {
                return Err(Error::input(format!(
                    "job `{other}` has loaded the same {what} into `{}`, so this job would load them a second time",
                    resource.table
                ))
                .with_hint(format!("if the job was renamed, run `freshet run {} --adopt {other}` once", self.job.name)));
            }
        }
        Ok(false)
    }

    fn adopt(&mut self, former: &str) -> Result<()> {
        let history = History::read(self.destination.seals(), former)?;
        let unknown =
            || Error::usage(format!("no job named `{former}` has loaded into this dataset"));
        self.load(history.0.last().ok_or_else(unknown)?).inspect_err(|_| self.stuck = None)?;
        let seals = self.destination.seals();
        for resource in &self.job.resources {
            if seals.owner(&resource.table)?.is_some() {
                seals.take_ownership(&resource.table, &self.job.name, Some(former))?;
            }
        }
        let known = history.knowledge(history.0.len());
        let resources = self
            .job
            .resources
            .iter()
            .map(|resource| known.carried_into(ResourceLoad::of(resource)));
        let package =
            self.new_package(1, Purpose::Adopt { former: former.to_owned() }, resources.collect());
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
