//! Sources say what there is to read. The normaliser does the reading.

mod columns;
mod command;
mod cut;
mod delta;
mod filesystem;
mod lineage;
#[cfg(feature = "sql")]
mod query;
mod reading;
mod rest;
mod spool;
mod sql;
mod stored;

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use roaring::RoaringTreemap;
use serde_json::Value;

pub use command::{find_program, run_program};
pub use cut::{Cut, Piece, digests};
pub use filesystem::{Inherited, Noticed, Sign, Waiting, is_input};
pub use reading::read_good_inputs;
pub use spool::{Fetched, Spool};
pub use stored::Stored;

use crate::error::{Error, Result};
use crate::format::{Digest, Input};
use crate::job::{Job, Resource, SourceConfig};
use crate::ledger::{LedgerChanges, Stamp};
use crate::lineage::Dataset;
use crate::normalize::Lookback;
use crate::progress::Progress;
use crate::state::Ledger;
pub use columns::check_not_misspelt;

/// What a job with type = "custom" reads from. `examples/custom_source.rs` implements one.
pub trait Source: Send + Sync {
    /// Names the source in seals and reports. It never holds a secret.
    fn url(&self) -> String;

    /// Works out what a run must read. It changes nothing, and may be called any number of times.
    fn plan(&self, resource: &Resource, options: &PlanOptions) -> Result<Box<dyn Plan>>;

    /// Plans as shards that workers read, unless the resource must be read in one place.
    /// Without a number of shards, the source chooses one.
    #[doc(hidden)]
    fn cut(&self, _: &Resource, _: &PlanOptions, _shards: Option<usize>) -> Result<Option<Cut>> {
        Ok(None)
    }

    /// On a worker, what one of those shards reads.
    #[doc(hidden)]
    fn plan_shard(
        &self,
        resource: &Resource,
        _: &[Piece],
        options: &PlanOptions,
    ) -> Result<Box<dyn Plan>> {
        self.plan(resource, options)
    }

    /// What the resource reads, for lineage.
    fn datasets(&self, resource: &Resource) -> Vec<Dataset> {
        vec![Dataset { namespace: self.url(), name: resource.name().to_owned() }]
    }

    /// Tries the connection, and says in a few words what the resource would find.
    fn check(&self, _: &Resource) -> Result<String> {
        Ok("the source is not checked".to_owned())
    }

    /// The job with a resource for each thing that its patterns match.
    #[doc(hidden)]
    fn expand<'a>(&self, job: &'a Job) -> Result<Cow<'a, Job>> {
        Ok(Cow::Borrowed(job))
    }

    /// The resource with the keys and types that the source knows of.
    #[doc(hidden)]
    fn describe(&self, resource: &Resource, _: &Progress) -> Result<Resource> {
        Ok(resource.clone())
    }

    /// Whether what the ledger calls `name` could still be read.
    #[doc(hidden)]
    fn still_has(&self, _name: &str) -> Result<bool> {
        Ok(true)
    }

    /// For `watch`: what the resource would find, each with a number that changes when it does.
    #[doc(hidden)]
    fn scan(&self, _: &Resource) -> Result<Vec<(String, u64)>> {
        Ok(Vec::new())
    }

    /// Does what `after_load` says with the files that pass the test, and gives their number.
    #[doc(hidden)]
    fn dispose(
        &self,
        _: &Resource,
        _is_loaded: &dyn Fn(&str, &Stamp) -> Result<bool>,
    ) -> Result<usize> {
        Ok(0)
    }
}

/// What a run tells its source.
#[derive(Clone, Copy)]
pub struct PlanOptions<'a> {
    /// A worker has none.
    pub(crate) ledger: Option<&'a Ledger<'a>>,
    /// Where the resource goes on from.
    pub stored: Stored<'a>,
    pub(crate) parent: Option<ParentRecords<'a>>,
    /// The job's folder for what is fetched.
    pub(crate) spool: &'a Path,
    /// How long a file must have been still, where nothing else says that it is complete.
    pub(crate) settle: Duration,
    /// Let a `replace` pass if its files are those that it read last time.
    pub(crate) only_if_changed: bool,
    pub(crate) inherited: Option<Inherited>,
    pub(crate) noticed: Option<&'a Noticed>,
    /// No file but the noticed ones can be new.
    pub(crate) is_narrow: bool,
    /// Says whether the run is to stop.
    pub progress: &'a Progress,
}

/// What the resource's parent has fetched in this run.
#[derive(Clone, Copy)]
pub struct ParentRecords<'a> {
    pub input: &'a Input,
    /// Where those start that its cursor has skipped.
    pub skipped: &'a RoaringTreemap,
}

/// What one resource has to read in a run. A source of one's own gives a [`Fetched`].
pub trait Plan {
    /// In source order.
    fn inputs(&self) -> &[Input];

    /// Whether the resource's tables are to be written, even if there is no input.
    fn is_due(&self) -> bool;

    /// What it has read besides the source's own [`Source::datasets`].
    fn datasets(&self) -> &[Dataset] {
        &[]
    }

    /// Whether other hosts must learn of it even if no row comes of it: it reads a file, skips one
    /// or has found one renamed.
    fn needs_seal(&self) -> bool {
        false
    }

    /// What is left for a later run.
    fn waiting(&self) -> Option<&Waiting> {
        None
    }

    /// For the report.
    fn notes(&self) -> &[String] {
        &[]
    }

    /// What the source wants back in the next run, once these rows are loaded.
    fn state(&self) -> Option<&Value> {
        None
    }

    /// What a database tells of rows that may yet commit behind the cursor.
    fn lookback(&self) -> &Lookback {
        Lookback::NONE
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

/// It makes no connection yet.
pub fn open(job: &Job, state: &Path) -> Arc<dyn Source> {
    let secrets = || job.secrets.clone();
    match &job.source {
        SourceConfig::Rest(config, project) => {
            Arc::new(rest::Api::new(config.clone(), project, secrets()))
        }
        SourceConfig::Database(config) => Arc::new(sql::Database::new(config.clone())),
        SourceConfig::Delta(root) => Arc::new(delta::DeltaTables { root: root.clone() }),
        SourceConfig::Command(config) => Arc::new(command::Program::new(config.clone(), secrets())),
        #[cfg(feature = "sql")]
        SourceConfig::Query(project) => Arc::new(query::Queries(project.clone())),
        SourceConfig::Lineage => Arc::new(lineage::Lineage { state: state.to_owned() }),
        SourceConfig::Custom => Arc::new(Absent),
        files => Arc::new(filesystem::Filesystem {
            config: files.clone(),
            own_folders: job.own_folders(state),
            dataset: job.destination.dataset_location(),
        }),
    }
}

/// Stands in for a custom source, so that the commands that read nothing still work.
struct Absent;

impl Source for Absent {
    fn url(&self) -> String {
        "custom:".to_owned()
    }

    fn plan(&self, _: &Resource, _: &PlanOptions) -> Result<Box<dyn Plan>> {
        Err(Error::usage("a `custom` source is run by the program that implements it"))
    }
}
