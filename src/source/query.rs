//! The result of SQL over the project's own datasets, as a source.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::ScalarValue;
use datafusion::prelude::{ident, lit};

use super::columns::check_names;
use super::{Fetched, Plan, PlanOptions, Source, Stored};
use crate::error::{At, Error, Result};
use crate::format::Stream;
use crate::job::{Project, Resource};
use crate::lineage::Dataset;
use crate::query::Query;
use crate::schema::ColumnType;

pub struct Queries(pub Arc<Project>);

impl Queries {
    /// With notes on the resource's names.
    fn query(&self, resource: &Resource) -> Result<(Query, Vec<String>)> {
        let query = Query::new(&self.0, resource.keys().query.as_deref().unwrap_or_default())
            .at("`query`")?;
        let schema = query.schema();
        let notes = check_names(
            resource,
            &Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str())),
        )?;
        Ok((query, notes))
    }
}

impl Source for Queries {
    fn url(&self) -> String {
        "freshet:query".to_owned()
    }

    /// Only a plan can tell which tables a query reads.
    fn datasets(&self, _: &Resource) -> Vec<Dataset> {
        Vec::new()
    }

    fn check(&self, resource: &Resource) -> Result<String> {
        let (query, notes) = self.query(resource)?;
        let found = format!(
            "{} columns from {}",
            query.schema().fields().len(),
            crate::words::count(query.tables().len() as u64, "table")
        );
        Ok([vec![found], notes].concat().join("; "))
    }

    fn plan(&self, resource: &Resource, options: &PlanOptions) -> Result<Box<dyn Plan>> {
        let (query, notes) = self.query(resource)?;
        let query = from_cursor(query, resource, options.stored)?;
        let datasets = query.tables().iter().map(|url| Dataset::at(url)).collect();
        let schema = query.schema();
        let taken = Vec::from_iter(
            (0..schema.fields().len()).filter(|&at| resource.takes_column(schema.field(at).name())),
        );
        let stored = Arc::new(Schema::new(Vec::from_iter(
            taken.iter().map(|&at| as_stored(&schema.fields()[at])),
        )));
        let start = move || {
            let (mut results, taken, stored) = (query.stream()?, taken.clone(), stored.clone());
            let batches = std::iter::from_fn(move || results.next_soon()).map(move |batch| {
                let (_, arrays, _) = batch?.project(&taken)?.into_parts();
                let strict = CastOptions { safe: false, ..CastOptions::default() };
                let arrays = arrays
                    .iter()
                    .zip(stored.fields())
                    .map(|(array, field)| cast_with_options(array, field.data_type(), &strict));
                RecordBatch::try_new(stored.clone(), arrays.collect::<Result<_, _>>()?)
                    .map_err(Error::input)
            });
            Ok(Box::new(batches) as _)
        };
        let mut fetched = Fetched::of_batches("the query", Stream(Arc::new(start)));
        fetched.datasets = datasets;
        fetched.notes.extend(notes.into_iter().chain(options.stored.note_on_repeats(resource)));
        Ok(Box::new(fetched))
    }
}

/// A row's number is unsigned, which would make it a decimal.
fn as_stored(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::UInt64 => DataType::Int64,
        DataType::Utf8View => DataType::Utf8,
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type).with_nullable(true))
}

/// It lets the tables skip what lies before the cursor. The cursor itself judges the rows.
fn from_cursor(query: Query, resource: &Resource, stored: Stored) -> Result<Query> {
    let (Some(keys), schema) = (&resource.incremental, query.schema()) else { return Ok(query) };
    let mut fields =
        schema.fields().iter().filter(|field| resource.column_of(field.name()) == keys.cursor_path);
    let (Some(field), None) = (fields.next(), fields.next()) else { return Ok(query) };
    let limits = stored.limits_as(
        &ColumnType::from_arrow(field.data_type(), &str::to_owned),
        keys,
        resource,
    )?;
    let start = limits.and_then(|limits| {
        ScalarValue::try_from_string(limits.start?.to_text(), field.data_type()).ok()
    });
    match start.filter(|start| !start.is_null()) {
        Some(start) => {
            query.filter(ident(field.name()).gt_eq(lit(start)).or(ident(field.name()).is_null()))
        }
        None => Ok(query),
    }
}
