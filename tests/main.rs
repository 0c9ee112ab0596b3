//! One test binary, so that it links once. Most tests drive the real `freshet` binary.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod acceptance;
mod architecture;
mod bad_input;
mod campaign;
mod commands;
mod containers;
mod daemon;
mod doubts;
mod fabric;
mod faults;
mod files;
mod intake;
mod merges;
mod model;
mod packages;
mod parquet_files;
#[cfg(feature = "sql")]
mod plain_files;
mod properties;
#[cfg(feature = "sql")]
mod queries;
mod recovery;
mod rejects;
mod saved_tables;
mod shards;
mod sources;
mod stores;
mod support;
mod telemetry;
#[cfg(feature = "sql")]
mod transforms;
mod upkeep;
#[cfg(feature = "sql")]
mod warehouses;
mod write_model;
