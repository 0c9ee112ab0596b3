//! What runs have loaded from where, and how each table's schema has grown. It outlasts their reports.

use chrono::{DateTime, Utc};
use rusqlite::params;
use serde::Serialize;

use super::{State, Statements};
use crate::error::Result;
use crate::lineage::{self, Flow};

/// A commit to a table.
#[derive(Debug, Serialize)]
pub struct Load {
    pub output: String,
    pub job: String,
    pub run_id: String,
    pub version: i64,
    pub time: DateTime<Utc>,
}

#[derive(Debug, Serialize)]
pub struct SchemaChange {
    pub name: String,
    pub data_type: String,
    /// The paths in the source's records.
    pub sources: Vec<String>,
    /// None for a column that the table had when this state first saw it.
    pub load: Option<Load>,
}

/// A package that is pending, or a root table of one that was given up on.
#[derive(Debug, Clone, Serialize)]
pub struct Unfinished {
    pub job: String,
    #[serde(skip)]
    pub dataset_url: String,
    pub number: i64,
    pub failed_table: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct SkippedFile {
    pub job: String,
    pub resource: String,
    pub name: String,
}

fn load_at(row: &rusqlite::Row) -> rusqlite::Result<Load> {
    Ok(Load {
        output: row.get("output")?,
        job: row.get("job")?,
        run_id: row.get("run_id")?,
        version: row.get("version")?,
        time: DateTime::from_timestamp_micros(row.get("time")?).unwrap_or_default(),
    })
}

impl State {
    pub fn record_flow(&self, input: &str, load: &Load) -> Result<()> {
        let Load { output, job, run_id, version, time } = load;
        let insert = "INSERT OR REPLACE INTO flows VALUES (?, ?, ?, ?, ?, ?)";
        self.db.run(insert, params![output, input, job, run_id, version, time.timestamp_micros()])
    }

    pub fn record_undo(&self, load: &Load) -> Result<()> {
        let Load { output, job, run_id, version, time } = load;
        let update =
            "UPDATE flows SET run_id = ?, version = ?, time = ? WHERE output = ? AND job = ?";
        self.db.run(update, params![run_id, version, time.timestamp_micros(), output, job])
    }

    pub fn forget_flows(&self, output: &str) -> Result<()> {
        self.db.run("DELETE FROM flows WHERE output = ?", [output])
    }

    pub fn flows(&self) -> Result<Vec<Flow>> {
        let flows = self.db.all(
            "SELECT job, input, output FROM flows ORDER BY output, input, job",
            [],
            |row| {
                let (job, input, output) = row.try_into()?;
                Ok(Flow { job, input, output })
            },
        );
        flows.map(lineage::link)
    }

    /// One for each table.
    pub fn last_loads(&self) -> Result<Vec<Load>> {
        self.db.all(
            "SELECT output, job, run_id, version, max(time) AS time FROM flows GROUP BY output",
            [],
            load_at,
        )
    }

    /// A table that is made anew starts its history anew. False if it has none.
    pub fn carry_on_schema(&self, load: &Load) -> Result<bool> {
        if load.version == 0 {
            self.db.execute("DELETE FROM schema_changes WHERE output = ?", [&load.output])?;
        }
        Ok(self
            .db
            .prepare_cached("SELECT 1 FROM schema_changes WHERE output = ?")?
            .exists([&load.output])?)
    }

    pub fn record_column(
        &self,
        load: &Load,
        name: &str,
        data_type: &str,
        sources: &[String],
        is_added: bool,
    ) -> Result<()> {
        let Load { output, job, run_id, version, time } = load;
        let (sources, time) = (serde_json::to_string(sources)?, time.timestamp_micros());
        let insert = "INSERT INTO schema_changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
        self.db.run(
            insert,
            params![output, name, data_type, sources, is_added, job, run_id, version, time],
        )
    }

    /// The oldest first.
    pub fn schema_changes(&self, output: &str) -> Result<Vec<SchemaChange>> {
        self.db.all(
            "SELECT * FROM schema_changes WHERE output = ? ORDER BY rowid",
            [output],
            |row| {
                Ok(SchemaChange {
                    name: row.get("name")?,
                    data_type: row.get("data_type")?,
                    sources: serde_json::from_str(&row.get::<_, String>("sources")?)
                        .unwrap_or_default(),
                    load: row.get::<_, bool>("is_added")?.then(|| load_at(row)).transpose()?,
                })
            },
        )
    }

    pub fn unfinished(&self) -> Result<Vec<Unfinished>> {
        let query = "SELECT job, dataset_url, subject, NULL FROM packages JOIN pipelines ON id = pipeline WHERE status != 'loaded'
                     UNION SELECT job, dataset_url, number, resource FROM failures JOIN pipelines ON id = pipeline";
        self.db.all(query, [], |row| {
            let (job, dataset_url, number, failed_table) = row.try_into()?;
            Ok(Unfinished { job, dataset_url, number, failed_table })
        })
    }

    pub fn skipped_files(&self, limit: u32) -> Result<Vec<SkippedFile>> {
        let query = "SELECT job, resource, name FROM files INDEXED BY files_passed_over JOIN pipelines ON id = pipeline
                     WHERE is_passed_over ORDER BY modified DESC LIMIT ?";
        self.db.all(query, [limit], |row| {
            let (job, resource, name) = row.try_into()?;
            Ok(SkippedFile { job, resource, name })
        })
    }
}
