//! Where a run's time went.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::Report;
use crate::error::Error;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Interval {
    pub started_at: DateTime<Utc>,
    pub ended_at: DateTime<Utc>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub stage: Stage,
    /// The resource or table, if it is about one.
    pub subject: Option<String>,
    #[serde(flatten)]
    pub time: Interval,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Connect,
    Recover,
    /// Lists and downloads.
    Fetch,
    /// From handing the shards to a cluster until all are read.
    Workers,
    Extract,
    Seal,
    Commit,
    /// The pause after a transient error.
    Retry,
    Shortcut,
    RefreshSql,
    AfterLoad,
    Upkeep,
}

impl Interval {
    pub(crate) fn since(started_at: DateTime<Utc>) -> Self {
        Self { started_at, ended_at: Utc::now() }
    }

    pub fn seconds(&self) -> f64 {
        (self.ended_at - self.started_at).as_seconds_f64()
    }
}

impl Report {
    pub(crate) fn add_step(
        &mut self,
        stage: Stage,
        subject: Option<&str>,
        started: DateTime<Utc>,
        error: Option<&Error>,
    ) {
        let (subject, error) = (subject.map(str::to_owned), error.map(|error| error.cause.clone()));
        self.steps.push(Step { stage, subject, time: Interval::since(started), error });
    }
}

impl std::fmt::Display for Stage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
