//! Sources say what there is to read. The normaliser does the reading.

mod changes;
mod disposal;
mod filesystem;
mod gate;
mod inherited;
mod lineage;
mod listing;
mod plan;
mod remote;
mod spool;
mod writers;

use std::path::Path;
use std::time::Duration;

pub use crate::state::{FileRecord, LedgerChanges, Stamp};
pub use gate::{Noticed, Sign, Waiting};
pub use inherited::Inherited;
pub use listing::is_input;

use crate::error::Result;
use crate::format::{Digest, Input};
use crate::job::{Job, Resource, SourceConfig};
use crate::lineage::Dataset;
use crate::package::Cursor;
use crate::progress::Progress;
use crate::state::Ledger;

pub trait Source {
    /// Names the source in seals and reports. It never holds a secret.
    fn url(&self) -> String;

    /// What the resource reads, for lineage.
    fn datasets(&self, resource: &Resource) -> Vec<Dataset>;

    /// Tries the connection, and says in a few words what the resource would find.
    fn check(&self, resource: &Resource) -> Result<String>;

    /// Works out what a run must read. It changes nothing, and may be called any number of times.
    fn plan(
        &self,
        resource: &Resource,
        ledger: &Ledger,
        options: &PlanOptions,
    ) -> Result<Box<dyn Plan>>;

    /// Whether what the ledger calls `name` could still be read.
    fn still_has(&self, _name: &str) -> Result<bool> {
        Ok(true)
    }

    /// For `watch`: what the resource would find, each with a number that changes when it does.
    fn scan(&self, _: &Resource) -> Result<Vec<(String, u64)>> {
        Ok(Vec::new())
    }

    /// Does what `after_load` says with the files that pass the test, and gives their number.
    fn dispose(
        &self,
        _: &Resource,
        _is_loaded: &dyn Fn(&str, &Stamp) -> Result<bool>,
    ) -> Result<usize> {
        Ok(0)
    }
}

#[derive(Clone, Copy)]
pub struct PlanOptions<'a> {
    /// How far an incremental resource has got.
    pub cursor: &'a dyn Fn() -> Result<Option<Cursor>>,
    /// The job's folder for what is fetched.
    pub spool: &'a Path,
    /// How long a file must have been still, where nothing else says that it is complete.
    pub settle: Duration,
    /// Let a `replace` pass if its files are those that it read last time.
    pub only_if_changed: bool,
    pub inherited: Option<Inherited>,
    pub noticed: Option<&'a Noticed>,
    /// No file but the noticed ones can be new.
    pub is_narrow: bool,
    pub progress: &'a Progress,
}

pub trait Plan {
    /// In source order.
    fn inputs(&self) -> &[Input];

    /// Whether the resource's tables are to be written, even if there is no input.
    fn is_due(&self) -> bool;

    /// What it has read besides the source's own [`Source::datasets`].
    fn datasets(&self) -> &[Dataset] {
        &[]
    }

    /// Whether it found a file renamed or skips one, which other hosts must learn of.
    fn has_decisions(&self) -> bool {
        false
    }

    /// What is left for a later run.
    fn waiting(&self) -> Option<&Waiting> {
        None
    }

    fn notes(&self) -> &[String] {
        &[]
    }

    /// Fails with [`crate::error::Kind::Raced`] if an input changed while it was read.
    fn confirm(&self, _was_read: bool) -> Result<()> {
        Ok(())
    }

    /// For `on_bad_file`: takes an input out. It is not offered again until it changes.
    fn set_aside(&mut self, _index: usize) {}

    /// What the ledger must record, given a digest of each input.
    fn ledger_changes(&self, _: Vec<Digest>) -> LedgerChanges {
        LedgerChanges::default()
    }
}

pub fn open(job: &Job, state: &Path) -> Box<dyn Source> {
    match &job.source {
        SourceConfig::Lineage => Box::new(lineage::Lineage { state: state.to_owned() }),
        files => Box::new(filesystem::Filesystem {
            config: files.clone(),
            own_folders: job.own_folders(state),
            dataset: job.destination.dataset_location(),
        }),
    }
}
