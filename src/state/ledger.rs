//! The ledger of loaded files.

use rusqlite::{Connection, OptionalExtension, Row, Transaction, TransactionBehavior, params};

use super::Statements;
use crate::error::Result;
use crate::format::Digest;
use crate::ledger::{FileRecord, Identity, LedgerChanges, Stamp};

/// The files of one resource in one pipeline.
pub struct Ledger<'a> {
    pub(super) db: &'a Connection,
    pub(super) pipeline: i64,
    pub(super) resource: &'a str,
}

impl Ledger<'_> {
    /// While the result is held, look-ups do not each take and free the database's lock.
    pub fn hold(&self) -> Result<impl Sized> {
        Ok(Transaction::new_unchecked(self.db, TransactionBehavior::Deferred)?)
    }

    pub fn get(&self, name: &str) -> Result<Option<FileRecord>> {
        let mut query = self.db.prepare_cached(
            "SELECT * FROM files WHERE pipeline = ? AND resource = ? AND name = ?",
        )?;
        Ok(query.query_row(params![self.pipeline, self.resource, name], read_record).optional()?)
    }

    /// The loaded files that a file with this stamp may have been renamed from.
    pub fn find_alike(&self, stamp: &Stamp) -> Result<Vec<FileRecord>> {
        let mut query = self.db.prepare_cached(
            "SELECT * FROM files INDEXED BY files_by_identity
             WHERE inode = ?3 AND born = ?6 AND pipeline = ?1 AND resource = ?2 AND length > 0
             UNION ALL
             SELECT * FROM files INDEXED BY files_by_time
             WHERE modified = ?4 AND size = ?5 AND pipeline = ?1 AND resource = ?2 AND length > 0",
        )?;
        let keys = params![
            self.pipeline,
            self.resource,
            stamp.identity.map(|identity| identity.inode),
            stamp.modified,
            stamp.size as i64,
            stamp.identity.map(|identity| identity.born)
        ];
        Ok(query.query_map(keys, read_record)?.collect::<Result<_, _>>()?)
    }

    /// The name of a file that was loaded with this content.
    pub fn find_content(&self, digest: &Digest) -> Result<Option<String>> {
        // The plus keeps the planner from walking through all of the resource's files.
        let mut query = self.db.prepare_cached(
            "SELECT name FROM files
             WHERE hash = ? AND length = ? AND +pipeline = ? AND resource = ? AND NOT is_passed_over",
        )?;
        let keys = params![digest.hash as i64, digest.length as i64, self.pipeline, self.resource];
        Ok(query.query_row(keys, |row| row.get(0)).optional()?)
    }

    pub fn has_entries(&self) -> Result<bool> {
        let query = "SELECT 1 FROM files WHERE pipeline = ? AND resource = ?";
        Ok(self.db.prepare(query)?.exists(params![self.pipeline, self.resource])?)
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let query = "SELECT name FROM files WHERE pipeline = ? AND resource = ?";
        self.db.all(query, params![self.pipeline, self.resource], |row| row.get(0))
    }

    /// The caller holds a transaction.
    pub(super) fn apply(&self, changes: &LedgerChanges) -> Result<()> {
        let mut forget = self
            .db
            .prepare_cached("DELETE FROM files WHERE pipeline = ? AND resource = ? AND name = ?")?;
        for name in &changes.forgotten {
            forget.execute(params![self.pipeline, self.resource, name])?;
        }
        let mut add = self
            .db
            .prepare_cached("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        for FileRecord { name, stamp, digest } in &changes.files {
            add.execute(params![
                self.pipeline,
                self.resource,
                name,
                stamp.size as i64,
                stamp.modified,
                stamp.changed,
                stamp.identity.map(|identity| identity.inode),
                stamp.identity.map(|identity| identity.born),
                digest.length as i64,
                digest.hash as i64,
                digest.ends_mid_line,
                digest.first_record.map(|hash| hash as i64),
                digest.is_passed_over,
            ])?;
        }
        Ok(())
    }
}

fn read_record(row: &Row) -> rusqlite::Result<FileRecord> {
    Ok(FileRecord {
        name: row.get(2)?,
        stamp: Stamp {
            size: row.get::<_, i64>(3)? as u64,
            modified: row.get(4)?,
            changed: row.get(5)?,
            identity: Option::zip(row.get(6)?, row.get(7)?)
                .map(|(inode, born)| Identity { inode, born }),
        },
        digest: Digest {
            length: row.get::<_, i64>(8)? as u64,
            hash: row.get::<_, i64>(9)? as u64,
            ends_mid_line: row.get(10)?,
            first_record: row.get::<_, Option<i64>>(11)?.map(|hash| hash as u64),
            is_passed_over: row.get(12)?,
        },
    })
}
