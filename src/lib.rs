//! freshet keeps Delta Lake tables fresh. Start at [`run::run`], which takes one job from
//! its source to its tables; `docs/architecture.md` has the map.

pub mod cli;
pub mod daemon;
pub mod destination;
pub mod error;
pub mod fabric;
mod faults;
pub mod format;
pub mod job;
mod ledger;
pub mod lineage;
pub mod normalize;
pub mod package;
mod parallel;
pub mod progress;
#[cfg_attr(not(feature = "sql"), path = "query/absent.rs")]
pub mod query;
pub mod run;
pub mod schema;
pub mod shard;
pub mod source;
pub mod state;
pub mod storage;
pub mod telemetry;
mod words;

/// An environment variable. One that is empty counts as not set.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
