//! Where each pipeline's packages stand: staged, then sealed, then loaded.

use rusqlite::{Connection, OptionalExtension, params};
use serde::Serialize;

use super::{Ledger, LedgerChanges, State};
use crate::error::Result;
use crate::package::{Cursor, Package};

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
}

impl State {
    pub fn pipeline(&self, job: &str, dataset_url: &str) -> Result<Pipeline<'_>> {
        let find = || {
            let query = "SELECT id FROM pipelines WHERE job = ? AND dataset_url = ?";
            self.db.query_row(query, [job, dataset_url], |row| row.get(0))
        };
        if find().optional()?.is_none() {
            self.db.execute(
                "INSERT OR IGNORE INTO pipelines (job, dataset_url) VALUES (?, ?)",
                [job, dataset_url],
            )?;
        }
        Ok(Pipeline { db: &self.db, id: find()? })
    }
}

impl<'a> Pipeline<'a> {
    pub fn ledger(&self, resource: &'a str) -> Ledger<'a> {
        Ledger { db: self.db, pipeline: self.id, resource }
    }

    pub fn last_sealed(&self) -> Result<Option<PackageRow>> {
        let query = "SELECT number, load_id, status = 'loaded' FROM packages WHERE pipeline = ? AND status != 'staged'";
        let row = self.db.query_row(query, [self.id], |row| {
            let status = if row.get(2)? { Status::Loaded } else { Status::Sealed };
            Ok(PackageRow { number: row.get::<_, i64>(0)? as u64, load_id: row.get(1)?, status })
        });
        Ok(row.optional()?)
    }

    pub fn has_made_table(&self, resource: &str) -> Result<bool> {
        Ok(self
            .db
            .prepare("SELECT 1 FROM resources WHERE pipeline = ? AND name = ?")?
            .exists(params![self.id, resource])?)
    }

    pub fn cursor(&self, resource: &str) -> Result<Option<Cursor>> {
        let query =
            "SELECT cursor FROM resources WHERE pipeline = ? AND name = ? AND cursor NOT NULL";
        let json: Option<String> =
            self.db.query_row(query, params![self.id, resource], |row| row.get(0)).optional()?;
        Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    pub fn staged(&self) -> Result<Option<Package>> {
        let query = "SELECT manifest FROM packages WHERE pipeline = ? AND status = 'staged'";
        let manifest: Option<String> =
            self.db.query_row(query, [self.id], |row| row.get(0)).optional()?;
        manifest.map(|manifest| Package::from_json(manifest.as_bytes())).transpose()
    }

    pub fn mark_staged(&self, package: &Package) -> Result<()> {
        let row = params![
            self.id,
            package.number as i64,
            package.load_id,
            serde_json::to_string(package)?
        ];
        Ok(self.db.execute("INSERT INTO packages VALUES (?, ?, ?, 'staged', ?)", row).map(drop)?)
    }

    pub fn forget_staged(&self) -> Result<()> {
        Ok(self
            .db
            .execute("DELETE FROM packages WHERE pipeline = ? AND status = 'staged'", [self.id])
            .map(drop)?)
    }

    /// Mirrors a seal: from here on its files count as read.
    pub fn mark_sealed(&self, package: &Package) -> Result<()> {
        let transaction = self.db.unchecked_transaction()?;
        self.db.execute("DELETE FROM packages WHERE pipeline = ?", [self.id])?;
        let row = params![self.id, package.number as i64, package.load_id];
        self.db.execute("INSERT INTO packages VALUES (?, ?, ?, 'sealed', NULL)", row)?;
        for resource in &package.resources {
            if resource.starts_over {
                let of_resource = params![self.id, resource.name];
                self.db.execute(
                    "DELETE FROM resources WHERE pipeline = ? AND name = ?",
                    of_resource,
                )?;
                // The ledger of a backfill is named by the resource, a space and its range.
                self.db.execute("DELETE FROM files WHERE pipeline = ?1 AND instr(resource || ' ', ?2 || ' ') = 1", of_resource)?;
            }
            self.ledger(&resource.ledger_name).apply(&resource.ledger)?;
            if !resource.tables.is_empty() || resource.cursor.is_some() {
                let cursor = resource.cursor.as_ref().map(serde_json::to_string).transpose()?;
                self.db.execute(
                    "INSERT INTO resources VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET cursor = coalesce(excluded.cursor, cursor)",
                    params![self.id, resource.name, cursor],
                )?;
            }
        }
        Ok(transaction.commit()?)
    }

    pub fn mark_loaded(&self) -> Result<()> {
        let update =
            "UPDATE packages SET status = 'loaded' WHERE pipeline = ? AND status = 'sealed'";
        Ok(self.db.execute(update, [self.id]).map(drop)?)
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
        self.db.execute("DELETE FROM packages WHERE pipeline = ?", [self.id])?;
        self.db.execute("DELETE FROM files WHERE pipeline = ?", [self.id])?;
        self.db.execute("DELETE FROM resources WHERE pipeline = ?", [self.id])?;
        Ok(transaction.commit()?)
    }
}
