//! What the daemon remembers of each job, and how commands beside it get word to it.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use rusqlite::{Row, ToSql, params};

use super::{State, Statements};
use crate::error::Result;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct JobRecord {
    pub is_paused: bool,
    /// The schedule, and the time up to which its ticks are dealt with.
    pub ticked: Option<(String, DateTime<Utc>)>,
    pub known_since: DateTime<Utc>,
    /// The start and end of the last run that succeeded.
    pub success: Option<(DateTime<Utc>, DateTime<Utc>)>,
    /// The failed runs on record since then.
    pub failures: u32,
    /// How often a command has changed what counts as read.
    pub decisions: i64,
    /// A bit for each trouble that the webhook has been told of.
    pub alarms: u8,
}

impl State {
    pub fn jobs(&self) -> Result<HashMap<String, JobRecord>> {
        let read = |row: &Row| {
            let time = |name| {
                row.get::<_, Option<i64>>(name)
                    .map(|micros| micros.and_then(DateTime::from_timestamp_micros))
            };
            let record = JobRecord {
                is_paused: row.get("is_paused")?,
                ticked: row.get::<_, Option<String>>("schedule")?.zip(time("ticked_at")?),
                known_since: time("known_since")?.unwrap_or_default(),
                success: time("succeeded_from")?.zip(time("succeeded_at")?),
                failures: row.get("failures")?,
                decisions: row.get("decisions")?,
                alarms: row.get("alarms")?,
            };
            Ok((row.get("job")?, record))
        };
        self.db.all("SELECT * FROM jobs", [], read).map(HashMap::from_iter)
    }

    /// It moves whenever another connection writes.
    pub fn version(&self) -> Result<i64> {
        Ok(self.db.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?)
    }

    pub fn introduce(&self, job: &str) -> Result<()> {
        let insert = "INSERT OR IGNORE INTO jobs (job, known_since) VALUES (?, ?)";
        self.db.run(insert, params![job, Utc::now().timestamp_micros()])
    }

    fn set(&self, job: &str, assignments: &str, values: &[&dyn ToSql]) -> Result<()> {
        self.introduce(job)?;
        let values = [values, &[&job]].concat();
        self.db.run(&format!("UPDATE jobs SET {assignments} WHERE job = ?"), &*values)
    }

    pub fn set_paused(&self, job: &str, is_paused: bool) -> Result<()> {
        self.set(job, "is_paused = ?", params![is_paused])
    }

    pub fn set_ticked(&self, job: &str, schedule: &str, time: DateTime<Utc>) -> Result<()> {
        self.set(job, "schedule = ?, ticked_at = ?", params![schedule, time.timestamp_micros()])
    }

    pub fn set_success(&self, job: &str, from: DateTime<Utc>, to: DateTime<Utc>) -> Result<()> {
        self.set(
            job,
            "succeeded_from = ?, succeeded_at = ?, failures = 0",
            params![from.timestamp_micros(), to.timestamp_micros()],
        )
    }

    pub fn count_failure(&self, job: &str) -> Result<()> {
        self.set(job, "failures = failures + 1", &[])
    }

    pub fn count_decision(&self, job: &str) -> Result<()> {
        self.set(job, "decisions = decisions + 1", &[])
    }

    pub fn set_alarms(&self, job: &str, alarms: u8) -> Result<()> {
        self.set(job, "alarms = ?", params![alarms])
    }
}
