//! Keeps a job's part of the state folder small. `docs/recovery.md` states the rules.

use std::path::Path;
use std::time::Duration;

use super::Run;
use super::attempts::EXCEPTIONS;
use crate::error::Result;
use crate::storage::remove_folder;

const KEPT_FOR: Duration = Duration::from_hours(30 * 24);

impl Run<'_> {
    pub(super) fn tidy(&self) -> Result<()> {
        let needed = self.state.needed_packages(&self.job.name)?;
        for entry in self.state.packages_folder(&self.job.name).read_dir().into_iter().flatten() {
            let entry = entry?;
            if !needed.iter().any(|load_id| entry.file_name() == **load_id) {
                clear(&entry.path())?;
            }
        }
        self.state.forget_unused(KEPT_FOR)
    }
}

/// Removes a package's folder, all but the recent record of its failed attempts.
fn clear(folder: &Path) -> Result<()> {
    let last_failure = folder.join(EXCEPTIONS).metadata().and_then(|found| found.modified());
    if !last_failure.is_ok_and(|time| time.elapsed().unwrap_or_default() < KEPT_FOR) {
        return remove_folder(folder);
    }
    let entries = folder.read_dir()?.flatten().filter(|entry| entry.file_name() != EXCEPTIONS);
    entries.into_iter().try_for_each(|entry| remove_folder(&entry.path()))
}
