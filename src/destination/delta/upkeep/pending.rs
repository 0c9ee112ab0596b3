//! Finds the packages that still need a table's files as they are. A file's name says whose it is.

use std::collections::HashSet;

use crate::destination::Destination;
use crate::destination::Upkeep;
use crate::destination::delta::log::{Log, file_name};
use crate::destination::delta::{Delta, undo};
use crate::error::Result;
use crate::package::{Package, Purpose, ResourceLoad};

pub struct Pending<'a> {
    pub delta: &'a Delta,
    pub log: &'a Log<'a>,
    pub upkeep: &'a Upkeep<'a>,
}

impl Pending<'_> {
    /// The jobs that wrote any of these files.
    pub fn writers<'p>(&self, paths: impl Iterator<Item = &'p str>) -> Result<Vec<String>> {
        let length = Package::job_prefix("").len();
        let prefixes: HashSet<&str> =
            paths.filter_map(|path| file_name(path).get(..length)).collect();
        let mut jobs = self.delta.seals.jobs()?;
        jobs.retain(|job| prefixes.contains(&*Package::job_prefix(job)));
        Ok(jobs)
    }

    pub fn unfinished<'j>(&self, jobs: &'j [String]) -> Result<Option<(&'j str, u64)>> {
        for job in jobs.iter().filter(|job| Some(job.as_str()) != self.upkeep.finished_job) {
            let Some(seal) = self.delta.seals.newest(job)? else { continue };
            let Some(subject) =
                self.delta.seals.read(job, seal.purpose.undoes().unwrap_or(seal.number))?
            else {
                continue;
            };
            if subject.tables().any(|table| table.name == self.log.name) {
                for resource in &subject.resources {
                    if self.is_waiting(&seal, &subject, resource)? {
                        return Ok(Some((job, subject.number)));
                    }
                }
            }
        }
        Ok(None)
    }

    fn is_waiting(
        &self,
        seal: &Package,
        subject: &Package,
        resource: &ResourceLoad,
    ) -> Result<bool> {
        if seal.purpose.undoes_table(&resource.name) {
            let is_here = resource.tables.iter().any(|table| table.name == self.log.name);
            return Ok(is_here && undo::standing_commit(self.log, subject)?.is_some());
        }
        let Some(last) = resource.tables.last() else { return Ok(false) };
        Ok(self
            .delta
            .table(&last.name, &subject.job)?
            .is_none_or(|table| table.last_package < Some(subject.number)))
    }

    /// Whether a file belongs to a table that was given up on, and that `packages retry` may yet load.
    pub fn awaits_retry(&self, jobs: &[String], name: &str) -> Result<bool> {
        let origin = |job| {
            Some((
                job,
                name.strip_prefix(&Package::job_prefix(job))?
                    .split_once('-')?
                    .0
                    .parse::<u64>()
                    .ok()?,
            ))
        };
        let Some((job, number)) = jobs.iter().map(String::as_str).find_map(origin) else {
            return Ok(false);
        };
        let next = self.delta.seals.read(job, number + 1)?;
        Ok(next
            .is_some_and(|next| matches!(next.purpose, Purpose::Fail { of, .. } if of == number)))
    }
}
