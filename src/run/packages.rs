//! Says where each of a job's load packages stands.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::Run;
use super::attempts::Attempt;
use super::history::History;
use crate::error::Result;
use crate::job::WriteDisposition;
use crate::package::{Package, Purpose};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// Only this host's state folder has it.
    Staged,
    /// Sealed, and not in all its tables yet.
    Pending,
    Loaded,
    Failed,
    Aborted,
}

#[derive(Debug, Serialize)]
pub struct PackageReport {
    pub job: String,
    pub number: u64,
    pub load_id: String,
    pub created_at: DateTime<Utc>,
    pub purpose: Purpose,
    pub status: Standing,
    pub tables: Vec<PackagedTable>,
    pub attempts: Vec<Attempt>,
}

#[derive(Debug, Serialize)]
pub struct PackagedTable {
    pub name: String,
    pub write_disposition: WriteDisposition,
    pub rows: u64,
    pub files: usize,
    pub status: Standing,
}

impl std::fmt::Display for Standing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Run<'_> {
    /// Every package, the oldest first.
    pub fn list(&mut self) -> Result<Vec<PackageReport>> {
        let history = self.history()?;
        let staged = self.pipeline.staged()?.filter(|staged| history.get(staged.number).is_none());
        let open = history.0.last().map(Package::subject);
        let describe = |package: &Package| {
            let (failed, mut tables) = (history.failed_tables(package.number), Vec::new());
            let status = match history.get(package.number) {
                None => Standing::Staged,
                Some(_) if history.is_aborted(package.number) => Standing::Aborted,
                Some(_) => Standing::Loaded,
            };
            for resource in &package.resources {
                for table in &resource.tables {
                    let status = match status {
                        Standing::Loaded if failed.contains(&resource.name) => Standing::Failed,
                        Standing::Loaded
                            if open == Some(package.number)
                                && !self.has(package, &resource.name)
                                && !self.has(package, &table.name) =>
                        {
                            Standing::Pending
                        }
                        other => other,
                    };
                    let (name, write_disposition) =
                        (table.name.clone(), resource.write.disposition);
                    tables.push(PackagedTable {
                        name,
                        write_disposition,
                        rows: table.rows(),
                        files: table.files.len(),
                        status,
                    });
                }
            }
            let worst = [Standing::Pending, Standing::Failed]
                .into_iter()
                .find(|worst| tables.iter().any(|table| table.status == *worst));
            let Package { job, number, load_id, created_at, purpose, .. } = package.clone();
            let attempts =
                if number == package.subject() { self.attempts(package)? } else { Vec::new() };
            Ok(PackageReport {
                job,
                number,
                load_id,
                created_at,
                purpose,
                status: worst.unwrap_or(status),
                tables,
                attempts,
            })
        };
        history.0.iter().chain(&staged).map(describe).collect()
    }

    /// Catches up with the destination, and finishes an abort that was interrupted.
    pub(super) fn history(&mut self) -> Result<History> {
        let (_, pending) = self.catch_up()?;
        if let Some(abort) = pending.filter(|pending| {
            matches!(pending.purpose, Purpose::Abort { .. }) && !self.options.dry_run
        }) {
            // If it cannot be finished, the attempt is on record and runs report it.
            let _ = self.retrying(|run| run.load(&abort));
        }
        History::read(self.destination.seals(), &self.job.name)
    }
}
