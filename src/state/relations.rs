//! Reads the runs' reports as rows.

use rusqlite::types::ValueRef;
use serde_json::{Map, Value};

use super::State;
use crate::error::Result;
use crate::lineage::Relation;

impl State {
    /// `since` is in Unix microseconds.
    pub fn read_relation(
        &self,
        relation: &Relation,
        since: i64,
        mut take: impl FnMut(&Value) -> Result<()>,
    ) -> Result<()> {
        let columns = Vec::from_iter(relation.columns().map(|(.., sql)| *sql)).join(", ");
        let query = format!(
            "SELECT {columns} FROM runs{} WHERE recorded_at >= ? ORDER BY recorded_at",
            relation.parts
        );
        let mut query = self.db.prepare(&query)?;
        let mut rows = query.query([since])?;
        while let Some(row) = rows.next()? {
            let mut record = Map::new();
            for (index, (name, ..)) in relation.columns().enumerate() {
                let value = match row.get_ref(index)? {
                    ValueRef::Integer(number) => number.into(),
                    ValueRef::Real(number) => number.into(),
                    other => other.as_str().ok().into(),
                };
                record.insert((*name).to_owned(), value);
            }
            take(&record.into())?;
        }
        Ok(())
    }
}
