//! freshet's own two tables in a dataset.
//!
//! `_freshet_records` holds what `_freshet/` does in a folder: seals, and a record of each table.
//! Every transaction first updates the one row of `_freshet_lock`, so they follow one another.

use super::dialect::list;
use super::session::Session;
use crate::error::Result;
use crate::parallel::lock;
use crate::version::check_version;

pub const RECORDS: &str = "_freshet_records";
pub const LOCK: &str = "_freshet_lock";
const FORMAT_VERSION: u32 = 1;
/// Snowflake asks for statements of less than a megabyte.
const PART_BYTES: usize = 256 << 10;

impl Session {
    /// It may be called twice, and may lose a race.
    pub fn found(&self) -> Result<()> {
        let _alone = lock(&self.lease.writer);
        [
            format!("CREATE SCHEMA IF NOT EXISTS {}", self.schema),
            format!("CREATE TABLE IF NOT EXISTS {} AS SELECT {FORMAT_VERSION} AS format_version, CAST(0 AS BIGINT) AS turn", self.table(LOCK)),
            format!("CREATE TABLE IF NOT EXISTS {} (path VARCHAR, part INTEGER, content VARCHAR)", self.table(RECORDS)),
        ]
        .iter()
        .try_for_each(|sql| self.run(sql).map(drop))
    }

    pub fn check_format(&self) -> Result<()> {
        check_version(
            self.number(&format!("SELECT MAX(format_version) FROM {}", self.table(LOCK)))?,
            FORMAT_VERSION,
        )
    }

    /// Commits if `work` gives something.
    pub fn transact<T>(&self, work: impl FnOnce() -> Result<Option<T>>) -> Result<Option<T>> {
        let _alone = lock(&self.lease.writer);
        self.run("BEGIN TRANSACTION")?;
        let outcome = self
            .run(&format!("UPDATE {} SET turn = turn + 1", self.table(LOCK)))
            .and_then(|_| work());
        match outcome {
            Ok(Some(_)) => self.run("COMMIT").and(outcome),
            _ => {
                let _ = self.run("ROLLBACK");
                outcome
            }
        }
    }

    fn is_at(&self, path: &str) -> String {
        format!("path = {}", self.dialect.text(path))
    }

    fn is_in(&self, folder: &str) -> String {
        format!(
            "LEFT(path, {}) = {}",
            folder.chars().count() + 1,
            self.dialect.text(&format!("{folder}/"))
        )
    }

    fn records_where(&self, condition: &str) -> Result<Vec<(String, String)>> {
        let sql = format!(
            "SELECT path, content FROM {} WHERE {condition} ORDER BY path, part",
            self.table(RECORDS)
        );
        let rows = self.rows(&sql)?;
        let whole = |parts: &[Vec<String>]| {
            (parts[0][0].clone(), parts.iter().map(|part| part[1].as_str()).collect())
        };
        Ok(rows.chunk_by(|a, b| a[0] == b[0]).map(whole).collect())
    }

    pub fn record(&self, path: &str) -> Result<Option<String>> {
        Ok(self.records_where(&self.is_at(path))?.pop().map(|(_, content)| content))
    }

    /// Each with its path.
    pub fn records_in(&self, folder: &str) -> Result<Vec<(String, String)>> {
        self.records_where(&self.is_in(folder))
    }

    /// Each with its path. There must be a path to ask for.
    pub fn records_at(&self, paths: impl Iterator<Item = String>) -> Result<Vec<(String, String)>> {
        self.records_where(&format!("path IN ({})", list(paths, |path| self.dialect.text(&path))))
    }

    pub fn names_in(&self, folder: &str) -> Result<Vec<String>> {
        let name = format!("SPLIT_PART(path, '/', {})", folder.split('/').count() + 1);
        let sql = format!(
            "SELECT DISTINCT {name} FROM {} WHERE {} ORDER BY 1",
            self.table(RECORDS),
            self.is_in(folder)
        );
        Ok(self.rows(&sql)?.concat())
    }

    pub fn add_record(&self, path: &str, mut rest: &str) -> Result<()> {
        for part in 0.. {
            let (content, text) =
                (&rest[..rest.floor_char_boundary(PART_BYTES)], |text| self.dialect.text(text));
            self.run(&format!(
                "INSERT INTO {} VALUES ({}, {part}, {})",
                self.table(RECORDS),
                text(path),
                text(content)
            ))?;
            rest = &rest[content.len()..];
            if rest.is_empty() {
                break;
            }
        }
        Ok(())
    }

    pub fn delete_record(&self, path: &str) -> Result<()> {
        self.run(&format!("DELETE FROM {} WHERE {}", self.table(RECORDS), self.is_at(path)))
            .map(drop)
    }
}
