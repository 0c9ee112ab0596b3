//! A run that is read by many workers. They and their coordinator meet only in the destination's store.
//!
//! The coordinator writes a [`Plan`] with an order for each shard. A worker reads one shard into
//! Parquet files under names of its own, and then publishes its outcome if no other worker has.
//! Once all agree on their types, the coordinator seals their files as one package.

mod board;
mod spark;
mod work;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use board::{Board, Standing};
pub use spark::{find_submitter, submit};
pub use work::work;

use crate::error::{Error, Kind, Result};
use crate::format::Habits;
use crate::job::{Job, WriteRules};
use crate::ledger::FileRecord;
use crate::normalize::{Lessons, Lookback, Part, Task};
use crate::package::{Cursor, Package};
use crate::schema::TableSchema;
use crate::source::{Piece, Source};

const FORMAT_VERSION: u32 = 1;

/// It holds none of the job's keys, so a worker needs the job file and its secrets.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    format_version: u32,
    /// Without its resources.
    pub package: Package,
    pub fingerprints: Fingerprints,
    pub has_dlt_names: bool,
    /// By root table. Other resources are read by the coordinator.
    pub briefs: BTreeMap<String, Brief>,
    pub shards: usize,
}

/// Where a resource stood when the run was planned.
#[derive(Default, Serialize, Deserialize)]
pub struct Brief {
    pub write: WriteRules,
    pub stored: Vec<TableSchema>,
    pub other_roots: Vec<String>,
    pub cursor: Option<Cursor>,
    pub lookback: Lookback,
    pub habits: Habits,
}

#[derive(Serialize, Deserialize)]
struct Order {
    table: String,
    pieces: Vec<Piece>,
    told: Lessons,
}

#[derive(Serialize, Deserialize)]
struct Outcome {
    table: String,
    told: Lessons,
    /// A failure is one that another try would meet too.
    read: Result<Read, Error>,
}

/// What a worker has made of a shard.
#[derive(Serialize, Deserialize)]
pub struct Read {
    pub part: Part,
    pub files: Vec<FileRecord>,
    pub bad_files: Vec<String>,
    /// As JSON lines.
    pub rejects: String,
}

/// Whether another try at the same plan would meet this error too.
pub fn spoils_plan(error: &Error) -> bool {
    matches!(error.kind, Kind::Input | Kind::Contract | Kind::Usage | Kind::Raced)
}

impl Brief {
    /// The task, going on from here.
    pub fn inform<'a>(&'a self, task: Task<'a>) -> Task<'a> {
        Task {
            stored: &self.stored,
            other_roots: &self.other_roots,
            cursor: self.cursor.as_ref(),
            lookback: &self.lookback,
            habits: Some(&self.habits),
            ..task
        }
    }
}

impl Plan {
    pub fn new(package: Package, fingerprints: Fingerprints, has_dlt_names: bool) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            package,
            fingerprints,
            has_dlt_names,
            briefs: BTreeMap::new(),
            shards: 0,
        }
    }

    pub fn check_is_for(&self, job: &Job, source: &dyn Source) -> Result<()> {
        if self.fingerprints.job == Fingerprints::of(job, source, None).job {
            return Ok(());
        }
        Err(Error::usage("the plan was made with another source, other keys or variables of the resources, or another release")
            .with_hint(format!("go back to those, or start again with `freshet shards plan {}`", job.name)))
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Fingerprints {
    job: u64,
    refresh: u64,
}

impl Fingerprints {
    /// `refresh` names the resources that the run loads anew.
    pub fn of(job: &Job, source: &dyn Source, refresh: Option<&Vec<String>>) -> Self {
        let hash = |value: &dyn std::fmt::Debug| {
            xxhash_rust::xxh3::xxh3_64(format!("{value:?}").as_bytes())
        };
        // Another release may read the same job otherwise.
        Self {
            job: hash(&(env!("CARGO_PKG_VERSION"), source.url(), job.digest)),
            refresh: hash(&refresh),
        }
    }
}
