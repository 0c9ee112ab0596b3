//! The reports of recent runs, and those that wait to be sent as lineage events.

use chrono::Utc;
use rusqlite::params;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{State, Statements};
use crate::error::Result;

/// A run is kept while it is among the newest of its job, or of all jobs.
const KEPT_OF_EACH_JOB: u32 = 1000;
const KEPT_OF_ALL: u32 = 100_000;
const EVENTS_KEPT: u32 = 10_000;

/// What lists and charts need of a run.
#[derive(Debug, Serialize)]
pub struct RunRow {
    pub run_id: String,
    pub status: String,
    pub seconds: f64,
    pub rows: i64,
}

#[derive(Default, Deserialize)]
pub struct RunFilter {
    pub job: Option<String>,
    pub status: Option<String>,
    /// The id of a run.
    pub before: Option<String>,
    pub limit: Option<u32>,
}

impl State {
    /// All of `work` is stored, or none of it.
    pub fn atomically(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let transaction = self.db.unchecked_transaction()?;
        work()?;
        Ok(transaction.commit()?)
    }

    pub fn record_run(&self, job: &str, row: &RunRow, report: &impl Serialize) -> Result<()> {
        let (report, now) = (serde_json::to_string(report)?, Utc::now().timestamp_micros());
        self.db.execute(
            "INSERT INTO runs (job, run_id, status, seconds, rows, report, recorded_at)
             SELECT ?, ?, ?, ?, ?, ?, max(?, ifnull(max(recorded_at) + 1, 0)) FROM runs",
            params![job, row.run_id, row.status, row.seconds, row.rows, report, now],
        )?;
        self.db.execute(
            "DELETE FROM runs WHERE job = ?1 AND id <= last_insert_rowid() - ?2
             AND id <= (SELECT id FROM runs WHERE job = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?3)",
            params![job, KEPT_OF_ALL, KEPT_OF_EACH_JOB],
        )?;
        Ok(())
    }

    pub fn recent_runs<T: DeserializeOwned>(&self, job: &str, count: u32) -> Result<Vec<T>> {
        self.runs(&RunFilter {
            job: Some(job.to_owned()),
            limit: Some(count),
            ..RunFilter::default()
        })
    }

    /// The newest first.
    pub fn runs<T: DeserializeOwned>(&self, filter: &RunFilter) -> Result<Vec<T>> {
        let RunFilter { job, status, before, limit } = filter;
        // An `OR` would keep the indexes from being used.
        let test = |value: &Option<String>, test| if value.is_some() { test } else { "? IS NULL" };
        let mut query = self.db.prepare(&format!(
            "SELECT report FROM runs WHERE {} AND {} AND {} ORDER BY id DESC LIMIT ?",
            test(job, "job = ?"),
            test(status, "status = ?"),
            test(before, "id < (SELECT id FROM runs WHERE run_id = ?)"),
        ))?;
        let limit = limit.unwrap_or(20).min(KEPT_OF_EACH_JOB);
        let reports =
            query.query_map(params![job, status, before, limit], |row| row.get::<_, String>(0))?;
        reports.map(|report| Ok(serde_json::from_str(&report?)?)).collect()
    }

    pub fn run<T: DeserializeOwned>(&self, run_id: &str) -> Result<Option<T>> {
        self.db.json("SELECT report FROM runs WHERE run_id = ?", [run_id])
    }

    /// The newest first.
    pub fn run_rows(&self, job: &str, count: u32) -> Result<Vec<RunRow>> {
        let query =
            "SELECT run_id, status, seconds, rows FROM runs WHERE job = ? ORDER BY id DESC LIMIT ?";
        self.db.all(query, params![job, count], |row| {
            let (run_id, status, seconds, rows) = row.try_into()?;
            Ok(RunRow { run_id, status, seconds, rows })
        })
    }

    /// A run that has begun, until it has ended.
    pub fn set_open_run(&self, job: &str, report: &impl Serialize) -> Result<()> {
        let insert = "INSERT OR REPLACE INTO open_runs VALUES (?, ?)";
        self.db.run(insert, [job, &serde_json::to_string(report)?])
    }

    pub fn open_run<T: DeserializeOwned>(&self, job: &str) -> Result<Option<T>> {
        self.db.json("SELECT report FROM open_runs WHERE job = ?", [job])
    }

    pub fn add_open_commit(&self, job: &str, report: &impl Serialize) -> Result<()> {
        let insert = "INSERT INTO open_commits VALUES (?, ?)";
        self.db.run(insert, [job, &serde_json::to_string(report)?])
    }

    pub fn open_commits<T: DeserializeOwned>(&self, job: &str) -> Result<Vec<T>> {
        let query = "SELECT report FROM open_commits WHERE job = ? ORDER BY rowid";
        let reports: Vec<String> = self.db.all(query, [job], |row| row.get(0))?;
        reports.iter().map(|report| Ok(serde_json::from_str(report)?)).collect()
    }

    pub fn close_run(&self, job: &str) -> Result<()> {
        self.db.run("DELETE FROM open_runs WHERE job = ?", [job])
    }

    pub fn queue_event(&self, report: &impl Serialize) -> Result<()> {
        self.db
            .execute("INSERT INTO events (report) VALUES (?)", [serde_json::to_string(report)?])?;
        self.db.execute("DELETE FROM events WHERE id <= last_insert_rowid() - ?", [EVENTS_KEPT])?;
        Ok(())
    }

    pub fn oldest_event(&self) -> Result<Option<(i64, String)>> {
        Ok(self
            .db
            .all("SELECT id, report FROM events ORDER BY id LIMIT 1", [], |row| row.try_into())?
            .pop())
    }

    pub fn remove_event(&self, id: i64) -> Result<()> {
        self.db.run("DELETE FROM events WHERE id = ?", [id])
    }
}
