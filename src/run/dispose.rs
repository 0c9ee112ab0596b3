//! Which files `after_load` may take away: those that every job which reads them has loaded.

use std::cell::Cell;

use super::{Run, Stage};
use crate::error::Result;
use crate::job::{AfterLoad, Job, Resource, SourceConfig};
use crate::ledger::Stamp;
use crate::source::{self};
use crate::state::Pipeline;

/// A job that may read the same files.
struct Reader<'a> {
    job: &'a Job,
    pipeline: Pipeline<'a>,
    failed_tables: Vec<(String, i64)>,
    /// With a slash at its end.
    folder: String,
}

fn folder_of(job: &Job) -> Option<String> {
    let SourceConfig::Folder(folder) = &job.source else { return None };
    Some(match folder.as_local() {
        Some(path) => format!("{}/", path.canonicalize().ok()?.display()),
        None => {
            crate::lineage::Dataset::at(&folder.url()).to_string().trim_end_matches('/').to_owned()
                + "/"
        }
    })
}

impl Reader<'_> {
    fn is_done_with(&self, path: &str, stamp: &Stamp) -> Result<bool> {
        let Some(name) = path.strip_prefix(&self.folder) else { return Ok(true) };
        for resource in
            self.job.resources.iter().filter(|resource| source::is_input(resource, name))
        {
            let record = self.pipeline.ledger(&resource.ledger_name()).get(name)?;
            if record.is_none_or(|record| record.stamp != *stamp || record.digest.is_passed_over)
                || self.failed_tables.iter().any(|(table, _)| *table == resource.table)
                // Such a resource would read the file again, and miss it.
                || resource.write.is_snapshot() && resource.intake.after_load == AfterLoad::Keep
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl<'a> Run<'a> {
    /// It goes by the ledger, not by this run, and so makes up for a crash. No package may be pending.
    pub(super) fn dispose(&mut self, is_due: impl Fn(&Resource) -> bool) -> Result<()> {
        let disposes = |resource: &&Resource| {
            resource.intake.after_load != AfterLoad::Keep && is_due(resource)
        };
        for resource in self.job.resources.iter().filter(disposes).filter(|_| !self.options.dry_run)
        {
            let (readers, is_awaited) = (self.readers()?, Cell::new(false));
            let is_loaded = |name: &str, stamp: &Stamp| {
                for (place, reader) in readers.iter().enumerate() {
                    if !reader.is_done_with(&format!("{}{name}", readers[0].folder), stamp)? {
                        is_awaited.set(is_awaited.get() || place > 0);
                        return Ok(false);
                    }
                }
                Ok(!readers.is_empty())
            };
            let (started, disposed) =
                (chrono::Utc::now(), self.source.dispose(resource, &is_loaded));
            self.report.add_step(
                Stage::AfterLoad,
                Some(&resource.table),
                started,
                disposed.as_ref().err(),
            );
            self.report.files_disposed += disposed?;
            self.report.awaits_others |= is_awaited.get();
        }
        Ok(())
    }

    /// This job comes first.
    fn readers(&self) -> Result<Vec<Reader<'a>>> {
        let (Some(own), mut readers) = (folder_of(self.job), Vec::new()) else {
            return Ok(Vec::new());
        };
        let others =
            self.options.all_jobs.iter().map(|job| &**job).filter(|job| job.name != self.job.name);
        for job in [self.job].into_iter().chain(others) {
            if let Some(folder) =
                folder_of(job).filter(|folder| folder.starts_with(&own) || own.starts_with(folder))
            {
                let pipeline = self.state.pipeline(&job.name, &job.destination.dataset_url())?;
                readers.push(Reader { job, failed_tables: pipeline.failures()?, pipeline, folder });
            }
        }
        Ok(readers)
    }
}
