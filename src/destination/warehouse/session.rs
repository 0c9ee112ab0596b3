//! One connection to a dataset's database.

use std::sync::{Arc, Mutex};

use adbc_core::{Connection, Database, Statement};
use adbc_driver_manager::{ManagedConnection, ManagedStatement};
use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::util::display::array_value_to_string;

use super::dialect::{self, Dialect};
use super::driver::{Lease, explain};
use crate::error::Result;
use crate::job::WarehouseConfig;
use crate::parallel::lock;

pub struct Session {
    connection: Mutex<ManagedConnection>,
    pub lease: Arc<Lease>,
    config: Arc<WarehouseConfig>,
    pub dialect: &'static dyn Dialect,
    pub dataset: String,
    /// The dataset's name in SQL, with its database.
    pub schema: String,
}

impl Session {
    pub fn open(lease: Arc<Lease>, config: &Arc<WarehouseConfig>, dataset: &str) -> Result<Self> {
        let connection =
            lease.database()?.new_connection().map_err(|error| explain(&error, config))?;
        let mut session = Self {
            connection: Mutex::new(connection),
            lease,
            config: config.clone(),
            dialect: dialect::of(config.product),
            dataset: dataset.to_owned(),
            schema: String::new(),
        };
        let database = session.rows("SELECT current_database()")?.concat().concat();
        session.schema =
            format!("{}.{}", dialect::quoted(&database), session.dialect.name(dataset));
        Ok(session)
    }

    /// Another connection, with no transaction and no temporary tables.
    pub fn another(&self) -> Result<Self> {
        Self::open(self.lease.clone(), &self.config, &self.dataset)
    }

    pub fn table(&self, name: &str) -> String {
        format!("{}.{}", self.schema, self.dialect.name(name))
    }

    fn with_statement<T>(
        &self,
        sql: &str,
        execute: impl FnOnce(&mut ManagedStatement) -> adbc_core::error::Result<T>,
    ) -> Result<(T, ManagedStatement)> {
        let attempt = || {
            let mut statement = lock(&self.connection).new_statement()?;
            statement.set_sql_query(sql)?;
            Ok((execute(&mut statement)?, statement))
        };
        attempt().map_err(|error| explain(&error, &self.config))
    }

    /// Gives the number of rows that it changed.
    pub fn run(&self, sql: &str) -> Result<u64> {
        let (changed, _) = self.with_statement(sql, ManagedStatement::execute_update)?;
        Ok(changed.unwrap_or(0).max(0) as u64)
    }

    pub fn query(
        &self,
        sql: &str,
        mut on_batch: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<SchemaRef> {
        let (reader, _statement) = self.with_statement(sql, ManagedStatement::execute)?;
        let schema = reader.schema();
        for batch in reader {
            on_batch(batch.map_err(|error| self.config.secrets.hide_in(error.into()))?)?;
        }
        Ok(schema)
    }

    /// As text, which is empty for a null.
    pub fn rows(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        self.query(sql, |batch| {
            for row in 0..batch.num_rows() {
                let cells = batch.columns().iter().map(|array| array_value_to_string(array, row));
                rows.push(cells.collect::<Result<_, _>>()?);
            }
            Ok(())
        })?;
        Ok(rows)
    }

    pub fn number(&self, sql: &str) -> Result<u64> {
        Ok(self.rows(sql)?.concat().concat().parse()?)
    }
}
