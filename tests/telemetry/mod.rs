//! What others learn of runs: traces, metrics, logs and lineage.

mod lineage;
mod otlp;
mod secrets;
