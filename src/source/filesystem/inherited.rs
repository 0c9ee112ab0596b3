//! Which of a source's files dlt has loaded.

use super::listing::Listed;
use crate::error::{Error, Result};
use crate::job::{Resource, WriteDisposition};
use crate::state::Ledger;

/// Times are Unix microseconds.
#[derive(Debug, Clone, Copy)]
pub enum Inherited {
    /// It loaded all files that are older, and so many that have this very time.
    Loaded { until: i64, ties: usize },
    /// It went by a cursor in the records, and last ran at this time.
    Filtered { until: i64 },
    /// It kept no record, and last ran at this time.
    Unknown { until: i64 },
}

impl Inherited {
    /// In nanoseconds. dlt rounds a file's time on the way to microseconds.
    fn last(self) -> i64 {
        let (Self::Loaded { until, .. } | Self::Filtered { until } | Self::Unknown { until }) =
            self;
        until * 1000 + 1000
    }

    pub(super) fn may_have_read(self, file: &Listed) -> bool {
        file.stamp.modified <= self.last()
    }

    /// Of those that the ledger does not know. A file that is in doubt is an error.
    pub(super) fn loaded<'a>(
        self,
        files: &'a [Listed],
        ledger: &Ledger,
        resource: &Resource,
    ) -> Result<Vec<&'a Listed>> {
        let (mut old, mut young) = (Vec::new(), Vec::new());
        for file in files {
            if ledger.get(&file.name)?.is_none() {
                if self.may_have_read(file) { &mut old } else { &mut young }.push(file);
            }
        }
        let doubt = |file: &Listed, hint: &str| {
            Err(Error::input(format!(
                "dlt's state does not say whether it has loaded {} into `{}`",
                file.name, resource.table
            ))
            .with_hint(format!("{hint}, or load all anew with --full-refresh")))
        };
        let doubtful = match self {
            Self::Filtered { .. } => return Ok(Vec::new()),
            Self::Unknown { .. } => old.first().copied(),
            Self::Loaded { ties, .. } => {
                let is_filtered = resource.write.disposition != WriteDisposition::Append
                    || resource.incremental.is_some();
                let has_grown = |file: &&Listed| {
                    !is_filtered && file.born().is_some_and(|born| born <= self.last())
                };
                if let Some(file) = young.into_iter().find(has_grown) {
                    return doubt(
                        file,
                        "it has changed since: put the records that dlt lacks into a new file, and move this one away",
                    );
                }
                let is_tie = |file: &&Listed| {
                    (self.last() - 2000..=self.last()).contains(&file.stamp.modified)
                };
                files.iter().filter(is_tie).nth(ties)
            }
        };
        doubtful.map_or(Ok(old), |file| {
            doubt(file, "move the files that it has loaded away and touch those that it has not")
        })
    }
}
