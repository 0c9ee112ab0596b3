//! The reports of recent runs.

use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::State;
use crate::error::Result;

const RUNS_KEPT: u32 = 100;

impl State {
    pub fn record_run(&self, job: &str, report: &impl Serialize) -> Result<()> {
        let transaction = self.db.unchecked_transaction()?;
        self.db.execute(
            "INSERT INTO runs (job, report) VALUES (?, ?)",
            [job, &serde_json::to_string(report)?],
        )?;
        self.db.execute(
            "DELETE FROM runs WHERE job = ?1
             AND id <= (SELECT id FROM runs WHERE job = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
            params![job, RUNS_KEPT],
        )?;
        Ok(transaction.commit()?)
    }

    /// Of one job or of all, the newest first.
    pub fn recent_runs<T: DeserializeOwned>(
        &self,
        job: Option<&str>,
        count: u32,
    ) -> Result<Vec<T>> {
        let filter = if job.is_some() { "job = ?" } else { "? IS NULL" };
        let mut query = self
            .db
            .prepare(&format!("SELECT report FROM runs WHERE {filter} ORDER BY id DESC LIMIT ?"))?;
        let reports = query.query_map(params![job, count], |row| row.get::<_, String>(0))?;
        reports.map(|report| Ok(serde_json::from_str(&report?)?)).collect()
    }
}
