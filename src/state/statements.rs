//! Short forms for running SQL. Each statement is prepared once.

use rusqlite::{Connection, OptionalExtension, Params, Row};
use serde::de::DeserializeOwned;

use crate::error::Result;

pub trait Statements {
    fn run(&self, statement: &str, values: impl Params) -> Result<()>;

    fn all<T>(
        &self,
        query: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>>;

    /// For a query that gives one JSON text, or no row.
    fn json<T: DeserializeOwned>(&self, query: &str, values: impl Params) -> Result<Option<T>>;
}

impl Statements for Connection {
    fn run(&self, statement: &str, values: impl Params) -> Result<()> {
        Ok(self.prepare_cached(statement)?.execute(values).map(drop)?)
    }

    fn all<T>(
        &self,
        query: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.prepare_cached(query)?.query_map(values, read)?.collect::<Result<_, _>>()?)
    }

    fn json<T: DeserializeOwned>(&self, query: &str, values: impl Params) -> Result<Option<T>> {
        let json: Option<String> =
            self.prepare_cached(query)?.query_row(values, |row| row.get(0)).optional()?;
        Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
    }
}
