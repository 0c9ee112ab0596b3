//! Which files `after_load` may take away: those whose every row is in the tables.

use super::Run;
use crate::error::Result;
use crate::job::{AfterLoad, Resource};
use crate::source::{self, Stamp};

impl Run<'_> {
    /// It goes by the ledger, not by this run, and so makes up for a crash. No package may be pending.
    pub(super) fn dispose(&mut self, is_due: impl Fn(&Resource) -> bool) -> Result<()> {
        let disposes = |resource: &&Resource| {
            resource.intake.after_load != AfterLoad::Keep && is_due(resource)
        };
        for resource in self.job.resources.iter().filter(disposes).filter(|_| !self.options.dry_run)
        {
            let failures = self.pipeline.failures()?;
            let is_loaded = |name: &str, stamp: &Stamp| {
                for reader in
                    self.job.resources.iter().filter(|reader| source::is_input(reader, name))
                {
                    let record = self.pipeline.ledger(&reader.ledger_name()).get(name)?;
                    if record.is_none_or(|record| record.stamp != *stamp || record.digest.is_passed_over)
                        || failures.iter().any(|(table, _)| *table == reader.table)
                        // Such a resource would read the file again, and miss it.
                        || reader.write.is_snapshot() && reader.intake.after_load == AfterLoad::Keep
                    {
                        return Ok(false);
                    }
                }
                Ok(true)
            };
            self.report.files_disposed += self.source.dispose(resource, &is_loaded)?;
        }
        Ok(())
    }
}
