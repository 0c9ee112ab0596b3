//! Sources say what there is to read. The normaliser does the reading.

mod changes;
mod disposal;
mod filesystem;
mod gate;
mod inherited;
mod listing;
mod plan;
mod remote;
mod writers;

use std::path::Path;
use std::time::Duration;

pub use crate::state::{FileRecord, LedgerChanges, Stamp};
pub use gate::{Noticed, Sign, Waiting};
pub use inherited::Inherited;
pub use listing::is_input;

use crate::error::Result;
use crate::format::{Digest, Input};
use crate::job::{Job, Resource};
use crate::progress::Progress;
use crate::state::Ledger;

pub trait Source {
    /// Names the source in seals and traces. It never holds a secret.
    fn url(&self) -> String;

    /// Tries the connection, and says in a few words what the resource would find.
    fn check(&self, resource: &Resource) -> Result<String>;

    /// Whether what the ledger calls `name` could still be read.
    fn still_has(&self, name: &str) -> Result<bool>;

    /// Works out what a run must read. It changes nothing, and may be called any number of times.
    fn plan(
        &self,
        resource: &Resource,
        ledger: &Ledger,
        options: &PlanOptions,
    ) -> Result<Box<dyn Plan>>;

    /// What the resource would find, each with a number that changes when it does.
    fn scan(&self, resource: &Resource) -> Result<Vec<(String, u64)>>;

    /// Does what `after_load` says with the files that pass the test, and gives their number.
    fn dispose(
        &self,
        resource: &Resource,
        is_loaded: &dyn Fn(&str, &Stamp) -> Result<bool>,
    ) -> Result<usize>;
}

#[derive(Clone, Copy)]
pub struct PlanOptions<'a> {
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

    /// Whether it found a file renamed or skips one, which other hosts must learn of.
    fn has_decisions(&self) -> bool;

    /// What is left for a later run.
    fn waiting(&self) -> &Waiting;

    fn notes(&self) -> &[String];

    /// Fails with [`crate::error::Kind::Raced`] if an input changed while it was read.
    fn confirm(&self, was_read: bool) -> Result<()>;

    /// Takes an input out. It is not offered again until it changes.
    fn set_aside(&mut self, index: usize);

    /// What the ledger must record, given a digest of each input.
    fn ledger_changes(&self, digests: Vec<Digest>) -> LedgerChanges;
}

pub fn open(job: &Job, state: &Path) -> Box<dyn Source> {
    Box::new(filesystem::Filesystem {
        config: job.source.clone(),
        own_folders: job.own_folders(state),
        dataset: job.destination.dataset_location(),
        archives: job.archives().map(|folder| format!("{folder}/")).collect(),
        spool: state.join("downloads").join(&job.name),
    })
}
