//! Where each pipeline's packages stand: staged, then sealed, then loaded.

use std::io;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, params};
use serde::Serialize;
use snap::read::FrameDecoder;
use snap::write::FrameEncoder;
use xxhash_rust::xxh3::xxh3_64;

use super::{Ledger, State, Statements};
use crate::error::Result;
use crate::ledger::LedgerChanges;
use crate::package::{Cursor, Package, Purpose, ResourceLoad};

const BY_RESOURCE: [&str; 5] = ["files", "cursors", "source_states", "tables", "failures"];
const UNFINISHED: &str = "SELECT pipeline, load_id FROM packages WHERE status != 'loaded' UNION SELECT pipeline, load_id FROM failures";

/// A job as it loads into one dataset.
pub struct Pipeline<'a> {
    db: &'a Connection,
    id: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Sealed,
    Loaded,
}

#[derive(Debug, Clone, Serialize)]
pub struct PackageRow {
    pub number: u64,
    pub load_id: String,
    pub status: Status,
    /// The package whose rows it loads.
    pub subject: u64,
}

impl State {
    pub fn pipeline(&self, job: &str, dataset_url: &str) -> Result<Pipeline<'_>> {
        let key = [job, dataset_url];
        let query = "SELECT id FROM pipelines WHERE job = ? AND dataset_url = ? AND used_at > unixepoch() - 86400";
        let touch = "INSERT INTO pipelines (job, dataset_url, used_at) VALUES (?, ?, unixepoch())
                     ON CONFLICT DO UPDATE SET used_at = excluded.used_at RETURNING id";
        let found = self.db.query_row(query, key, |row| row.get(0)).optional()?;
        let id = found.map_or_else(|| self.db.query_row(touch, key, |row| row.get(0)), Ok)?;
        Ok(Pipeline { db: &self.db, id })
    }

    /// The load ids whose folders a job still needs, for any of its destinations.
    pub fn needed_packages(&self, job: &str) -> Result<Vec<String>> {
        let query = format!(
            "SELECT load_id FROM ({UNFINISHED}) JOIN pipelines ON id = pipeline WHERE job = ?"
        );
        self.db.all(&query, [job], |row| row.get(0))
    }

    /// Drops the mirrors and runs of pipelines that are out of use. Their seals can rebuild them.
    pub fn forget_unused(&self, idle: Duration) -> Result<()> {
        let unused = format!(
            "FROM pipelines WHERE used_at < unixepoch() - {} AND id NOT IN (SELECT pipeline FROM ({UNFINISHED}))",
            idle.as_secs()
        );
        if self.db.prepare(&format!("SELECT 1 {unused}"))?.exists([])? {
            self.db.execute_batch(&format!(
                "DELETE {unused}; DELETE FROM runs WHERE job NOT IN (SELECT job FROM pipelines)"
            ))?;
        }
        Ok(())
    }

    /// The URLs of the datasets that `freshet load` has loaded into.
    pub fn datasets_of_loads(&self) -> Result<Vec<String>> {
        self.db.all(
            "SELECT DISTINCT dataset_url FROM pipelines WHERE job GLOB '_load.*'",
            [],
            |row| row.get(0),
        )
    }
}

impl<'a> Pipeline<'a> {
    pub fn ledger(&self, resource: &'a str) -> Ledger<'a> {
        Ledger { db: self.db, pipeline: self.id, resource }
    }

    pub fn last_sealed(&self) -> Result<Option<PackageRow>> {
        let query = "SELECT number, load_id, status = 'loaded', subject FROM packages WHERE pipeline = ? AND status != 'staged'";
        let row = self.db.query_row(query, [self.id], |row| {
            let status = if row.get(2)? { Status::Loaded } else { Status::Sealed };
            Ok(PackageRow {
                number: row.get::<_, i64>(0)? as u64,
                load_id: row.get(1)?,
                status,
                subject: row.get::<_, i64>(3)? as u64,
            })
        });
        Ok(row.optional()?)
    }

    /// The tables that the resource's loaded packages have written to, each with one that did.
    pub fn tables_made(&self, resource: &str) -> Result<Vec<(String, i64)>> {
        let query = "SELECT name, iif(status = 'loaded' OR latest < subject, latest, since)
             FROM tables JOIN packages USING (pipeline) WHERE pipeline = ? AND resource = ?
             AND (status = 'loaded' OR status = 'sealed' AND since < subject)";
        self.db.all(query, params![self.id, resource], |row| row.try_into())
    }

    /// The loaded tables with a new shape, or new rows if those count, that Fabric has not been told of
    /// in this manner. With no manner, all of them.
    pub fn unpublished(&self, counts_rows: bool, manner: Option<&str>) -> Result<Vec<String>> {
        let query = "SELECT name FROM tables JOIN packages USING (pipeline) WHERE pipeline = ?
             AND (status = 'loaded' OR status = 'sealed' AND latest < subject)
             AND (published < iif(?, latest, shaped) OR published_as IS NOT ?) ORDER BY name";
        self.db.all(query, params![self.id, counts_rows, manner], |row| row.get(0))
    }

    pub fn mark_published(&self, tables: &[&str], manner: &str) -> Result<()> {
        let update = "UPDATE tables SET published = max(latest, shaped), published_as = ? WHERE pipeline = ? AND name = ?";
        tables.iter().try_for_each(|table| self.db.run(update, params![manner, self.id, table]))
    }

    /// The root tables that were given up on, each with its package's number.
    pub fn failures(&self) -> Result<Vec<(String, i64)>> {
        let query = "SELECT resource, number FROM failures WHERE pipeline = ?";
        self.db.all(query, [self.id], |row| row.try_into())
    }

    pub fn cursor(&self, resource: &str) -> Result<Option<Cursor>> {
        self.db.json(
            "SELECT cursor FROM cursors WHERE pipeline = ? AND resource = ?",
            params![self.id, resource],
        )
    }

    pub fn source_state(&self, resource: &str) -> Result<Option<serde_json::Value>> {
        self.db.json(
            "SELECT state FROM source_states WHERE pipeline = ? AND resource = ?",
            params![self.id, resource],
        )
    }

    pub fn staged(&self) -> Result<Option<Package>> {
        let query = "SELECT manifest FROM packages WHERE pipeline = ? AND status = 'staged'";
        let manifest: Option<Vec<u8>> =
            self.db.query_row(query, [self.id], |row| row.get(0)).optional()?;
        let unpack = |manifest: Vec<u8>| {
            Package::from_json(io::read_to_string(FrameDecoder::new(&*manifest))?.as_bytes())
        };
        manifest.map(unpack).transpose()
    }

    pub fn mark_staged(&self, package: &Package) -> Result<()> {
        // It names every file of the run, and SQLite copies it twice.
        let (mut manifest, number) = (Vec::new(), package.number as i64);
        serde_json::to_writer(FrameEncoder::new(&mut manifest), package)?;
        let row = params![self.id, number, package.load_id, manifest];
        self.db.run("INSERT INTO packages VALUES (?1, ?2, ?2, ?3, 'staged', ?4)", row)
    }

    pub fn forget_staged(&self) -> Result<()> {
        self.db.run("DELETE FROM packages WHERE pipeline = ? AND status = 'staged'", [self.id])
    }

    /// Mirrors a seal: from here on its files count as read.
    pub fn mark_sealed(&self, package: &Package) -> Result<()> {
        let transaction = self.db.unchecked_transaction()?;
        self.db.execute("DELETE FROM packages WHERE pipeline = ?", [self.id])?;
        let row =
            params![self.id, package.number as i64, package.subject() as i64, package.load_id];
        self.db.execute("INSERT INTO packages VALUES (?, ?, ?, ?, 'sealed', NULL)", row)?;
        package
            .resources
            .iter()
            .try_for_each(|resource| self.mirror(resource, package.number as i64))?;
        let forget = |statement: &str, resource: &str, of: u64| {
            self.db.execute(statement, params![self.id, resource, of as i64])
        };
        let settled = "DELETE FROM failures WHERE pipeline = ? AND resource = ? AND number = ?";
        let unmake = |resource: &str, of: u64| {
            forget(
                "DELETE FROM tables WHERE pipeline = ? AND resource = ? AND since = ?",
                resource,
                of,
            )?;
            forget(
                "UPDATE tables SET latest = since WHERE pipeline = ? AND resource = ? AND latest = ?",
                resource,
                of,
            )
        };
        match &package.purpose {
            Purpose::Fail { of, tables, .. } => {
                for table in tables {
                    unmake(table, *of)?;
                    self.db.execute(
                        "REPLACE INTO failures VALUES (?, ?, ?, ?)",
                        params![self.id, table, *of as i64, package.load_id],
                    )?;
                }
            }
            Purpose::Abort { of } => {
                for resource in &package.resources {
                    unmake(&resource.name, *of)?;
                    forget(settled, &resource.name, *of)?;
                }
            }
            other => {
                for (resource, of) in package
                    .resources
                    .iter()
                    .flat_map(|resource| other.settles().iter().map(move |of| (resource, of)))
                {
                    forget(settled, &resource.name, *of)?;
                }
            }
        }
        Ok(transaction.commit()?)
    }

    fn mirror(&self, resource: &ResourceLoad, number: i64) -> Result<()> {
        // The ledger of a backfill is named by the resource, a space and its range.
        let forget = |table: &str| {
            let statement = format!(
                "DELETE FROM {table} WHERE pipeline = ?1 AND instr(resource || ' ', ?2 || ' ') = 1"
            );
            self.db.execute(&statement, params![self.id, resource.name]).map(drop)
        };
        if resource.starts_over {
            BY_RESOURCE.into_iter().try_for_each(forget)?;
        } else if resource.forgets_cursor {
            ["cursors", "source_states"].into_iter().try_for_each(forget)?;
        }
        if let Some(state) = &resource.state {
            self.db.execute(
                "REPLACE INTO source_states VALUES (?, ?, ?)",
                params![self.id, resource.name, state.to_string()],
            )?;
        }
        if let Some(cursor) = &resource.cursor {
            self.db.execute(
                "REPLACE INTO cursors VALUES (?, ?, ?)",
                params![self.id, resource.name, serde_json::to_string(cursor)?],
            )?;
        }
        for table in &resource.tables {
            self.db.execute(
                "INSERT INTO tables VALUES (?1, ?2, ?3, ?4, ?4, ?5, ?4, 0, '')
                 ON CONFLICT DO UPDATE SET latest = ?4, shape = ?5, shaped = iif(shape = ?5, shaped, ?4)",
                params![self.id, resource.name, table.name, number, xxh3_64(&serde_json::to_vec(&table.columns)?) as i64],
            )?;
        }
        self.ledger(&resource.ledger_name).apply(&resource.ledger)
    }

    pub fn mark_loaded(&self) -> Result<()> {
        let update =
            "UPDATE packages SET status = 'loaded' WHERE pipeline = ? AND status = 'sealed'";
        self.db.run(update, [self.id])
    }

    /// Records what needs no seal, because any host would work it out again: new stamps.
    pub fn update_ledger(&self, resource: &str, changes: &LedgerChanges) -> Result<()> {
        if changes.files.is_empty() && changes.forgotten.is_empty() {
            return Ok(());
        }
        let transaction = self.db.unchecked_transaction()?;
        Ledger { db: self.db, pipeline: self.id, resource }.apply(changes)?;
        Ok(transaction.commit()?)
    }

    pub fn forget_all(&self) -> Result<()> {
        let transaction = self.db.unchecked_transaction()?;
        for table in BY_RESOURCE.into_iter().chain(["packages"]) {
            self.db.execute(&format!("DELETE FROM {table} WHERE pipeline = ?"), [self.id])?;
        }
        Ok(transaction.commit()?)
    }
}
