//! freshet keeps Delta Lake tables fresh. This is the library behind its binary.
//!
//! Open a [`Project`], take one of its jobs and [`run()`] it:
//!
//! ```no_run
//! # fn main() -> freshet::Result<()> {
//! let project = freshet::Project::open(".".as_ref(), None)?;
//! let job = project.job("shop")?;
//! let report = freshet::run(&job, &project.state, &Default::default(), &Default::default());
//! println!("{}", report.summary());
//! report.error.map_or(Ok(()), Err)
//! # }
//! ```
//!
//! Implement [`Source`] to load from something new. With the feature `sql`, `Query` reads the tables.
//! Calls block, so async code makes them on a blocking thread. `docs/architecture.md` maps the rest.

#![warn(missing_docs)]
// Without queries, nothing reads the rows of a destination.
#![cfg_attr(not(feature = "sql"), allow(dead_code, unused_imports))]

pub mod cli;
mod daemon;
mod destination;
mod error;
mod fabric;
mod faults;
mod format;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod job;
mod ledger;
mod lineage;
mod normalize;
mod package;
mod parallel;
mod progress;
#[cfg_attr(not(feature = "sql"), path = "query/absent.rs")]
mod query;
mod run;
mod schema;
mod shard;
mod source;
mod state;
mod storage;
mod telemetry;
mod version;
mod words;

/// The release of Arrow whose batches sources and queries give.
pub use arrow;

pub use error::{Details as ErrorDetails, Error, Kind as ErrorKind, Result};
pub use format::{Batches, Stream};
pub use job::{Job, Project, Resource};
pub use lineage::Dataset;
pub use package::Cursor;
pub use progress::Progress;
#[cfg(feature = "sql")]
pub use query::{Query, Results};
pub use run::{Options, Report, RunStatus, TableReport, run};
pub use source::{Fetched, Plan, PlanOptions, Source, Spool, Stored};

/// An environment variable. One that is empty counts as not set.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
