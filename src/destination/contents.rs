//! How a stored table's rows can be read, whatever holds them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::{SortOptions, concat, sort_limit};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use chrono::{DateTime, Utc};
use roaring::RoaringTreemap;

use crate::error::{Error, Result};
use crate::format::parquet::row_groups;
use crate::format::{Batches, Role, flattened};
use crate::package::Bounds;
use crate::schema::{Column, ColumnType, conform};
use crate::storage::{Blob, Storage};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AsOf {
    Version(u64),
    Time(DateTime<Utc>),
}

pub struct Contents {
    pub columns: Vec<Column>,
    pub body: Body,
}

pub enum Body {
    Parquet(ParquetFiles),
    /// Parts that can be read side by side.
    Rows(Vec<Arc<dyn Reader>>),
}

pub struct ParquetFiles {
    pub storage: Storage,
    pub partition_by: Vec<String>,
    pub files: Vec<StoredFile>,
}

pub struct StoredFile {
    pub path: String,
    pub size: u64,
    /// With those that are hidden.
    pub rows: Option<u64>,
    pub hidden: RoaringTreemap,
    /// An array of one for each partition column.
    pub partition: HashMap<String, ArrayRef>,
    pub bounds: Box<dyn Fn(&Column) -> Bounds + Send + Sync>,
}

pub trait Reader: Send + Sync {
    /// It may give rows that fail the conditions, and more than the limit.
    fn read(&self, wanted: &Wanted) -> Result<Batches>;
}

#[derive(Debug, Clone)]
pub struct Wanted {
    pub schema: SchemaRef,
    pub conditions: Vec<Condition>,
    pub limit: Option<usize>,
}

/// Each value is an array of one, of its column's type.
#[derive(Debug, Clone)]
pub enum Condition {
    Compare(String, &'static str, ArrayRef),
    IsNull(String),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

impl Contents {
    pub fn count_rows(&self) -> Result<u64> {
        match &self.body {
            Body::Parquet(ParquetFiles { storage, files, .. }) => {
                let count = |file: &StoredFile| {
                    let in_footer = || {
                        let groups = row_groups(&storage.blob(&file.path, file.size)?)?;
                        Ok::<_, Error>(groups.iter().map(|group| group.rows() as u64).sum())
                    };
                    Ok(file.rows.map_or_else(in_footer, Ok)? - file.hidden.len())
                };
                files.iter().map(count).sum()
            }
            Body::Rows(parts) => {
                let schema = schema_of(&self.columns[..self.columns.len().min(1)]);
                let wanted = Wanted { schema, conditions: Vec::new(), limit: None };
                let count = |part: &Arc<dyn Reader>| -> Result<u64> {
                    part.read(&wanted)?.map(|batch| Ok(batch?.num_rows() as u64)).sum()
                };
                parts.iter().map(count).sum()
            }
        }
    }
}

/// Its fields say which columns hold JSON.
pub fn schema_of(columns: &[Column]) -> SchemaRef {
    let field = |column: &Column| match column.data_type {
        ColumnType::Json => Role::Json.give(column.to_arrow()),
        _ => column.to_arrow(),
    };
    Arc::new(Schema::new(Vec::from_iter(columns.iter().map(field))))
}

/// The same rows under another schema. Columns go by name, and a missing one is null.
pub fn conformed(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let (fields, rows) = (batch.schema_ref().fields(), batch.num_rows());
    let column = |field: &FieldRef| match fields
        .iter()
        .position(|own| own.name().eq_ignore_ascii_case(field.name()))
    {
        Some(at) => conform(batch.column(at), field.data_type()),
        None => Ok(new_null_array(field.data_type(), rows)),
    };
    let columns = schema.fields().iter().map(column).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// The rows of Parquet files, one file after another.
pub fn read_parquet(files: Vec<Blob>, schema: SchemaRef) -> Batches {
    let groups = files
        .into_iter()
        .flat_map(|file| flattened(row_groups(&file).map(|groups| groups.into_iter().map(Ok))));
    let batches = groups.flat_map(|group| flattened(group.and_then(|group| group.batches())));
    Box::new(batches.map(move |batch| conformed(&batch?, &schema)))
}

pub fn only_newest(as_of: Option<AsOf>) -> Result<()> {
    as_of.map_or(Ok(()), |_| Err(Error::usage("only a Delta table keeps its earlier versions")))
}

/// The greatest value in batches of one column, as text.
pub fn greatest_in(batches: Batches, column: &Column) -> Result<Option<String>> {
    let mut greatest = new_null_array(&column.data_type.to_arrow(), 1);
    for batch in batches {
        if let Some(values) = batch?.columns().first() {
            let order = SortOptions { descending: true, nulls_first: false };
            greatest = sort_limit(&concat(&[&greatest, values])?, Some(order), Some(1))?;
        }
    }
    super::delta::merge::value_text(column, &greatest)
}
