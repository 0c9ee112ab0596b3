//! Stands in for the query engine in a build without the feature `sql`, which refuses its keys.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};

use crate::error::{Error, Result};

pub struct Formulas;

pub enum Program {}

impl Formulas {
    pub fn new(_: DateTime<Utc>) -> Self {
        Self
    }

    pub fn compile(&self, _: &str, _: &SchemaRef) -> Result<Program> {
        Err(Error::without_sql())
    }
}

impl Program {
    pub fn evaluate(&self, _: &RecordBatch) -> Result<ArrayRef> {
        match *self {}
    }
}
