//! A table's rows, for a query. The database applies what conditions it can.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::util::display::array_value_to_string;

use super::Link;
use super::catalog::Field;
use super::dialect::{Dialect, list, quoted};
use crate::destination::contents::conformed;
use crate::destination::{Condition, Reader, Wanted};
use crate::error::{At, Error, Result};
use crate::format::{Batches, produce};
use crate::schema::ColumnType;

#[derive(Clone)]
pub struct TableReader {
    pub link: Arc<Link>,
    pub table: String,
    pub fields: Vec<Field>,
}

impl Reader for TableReader {
    fn read(&self, wanted: &Wanted) -> Result<Batches> {
        let (reader, wanted) = (self.clone(), wanted.clone());
        produce(move |outlet| {
            let session =
                reader.link.connect(false)?.ok_or_else(|| Error::system("the database is gone"))?;
            let (dialect, schema) = (session.dialect, &wanted.schema);
            let conditions =
                Vec::from_iter(wanted.conditions.iter().filter_map(|own| reader.sql(own, dialect)));
            let mut rows = session.table(&reader.table);
            if !conditions.is_empty() {
                rows += &format!(" WHERE {}", conditions.join(" AND "));
            }
            if schema.fields().is_empty() {
                let count = session.number(&format!("SELECT COUNT(*) FROM {rows}"))?;
                let options = RecordBatchOptions::new().with_row_count(Some(count as usize));
                return outlet.send_all(
                    [Ok(RecordBatch::try_new_with_options(schema.clone(), Vec::new(), &options)?)]
                        .into_iter(),
                );
            }
            let columns = reader
                .fields
                .iter()
                .map(|field| &field.column)
                .filter(|column| schema.index_of(&column.name).is_ok());
            let values = list(columns, |column| {
                format!("{} AS {}", dialect.read(column).0, quoted(&column.name))
            });
            let limit = wanted.limit.map_or_default(|limit| format!(" LIMIT {limit}"));
            let sql = format!("SELECT {values} FROM {rows}{limit}");
            session
                .query(&sql, |batch| outlet.send_all([conformed(&batch, schema)].into_iter()))
                .map(drop)
                .at(format!("table `{}`", reader.table))
        })
    }
}

impl TableReader {
    /// None if the database might judge a row otherwise than the query does.
    fn sql(&self, condition: &Condition, dialect: &dyn Dialect) -> Option<String> {
        use ColumnType::{Binary, Double, Float, Json, Nested};
        let field = |name: &String| {
            self.fields
                .iter()
                .find(|field| field.column.name == *name && field.foreign_type.is_none())
        };
        let joined = |all: &[Condition], word: &str| {
            let parts = all.iter().map(|own| self.sql(own, dialect)).collect::<Option<Vec<_>>>()?;
            (!parts.is_empty()).then(|| format!("({})", parts.join(word)))
        };
        match condition {
            Condition::Compare(name, operator, value) => match &field(name)?.column.data_type {
                Binary | Double | Float | Json | Nested(_) => None,
                data_type => {
                    let value = dialect.text(&array_value_to_string(value, 0).ok()?);
                    Some(format!(
                        "{} {operator} CAST({value} AS {})",
                        dialect.name(name),
                        dialect.sql_type(data_type, false)
                    ))
                }
            },
            Condition::IsNull(name) => {
                field(name).map(|_| format!("{} IS NULL", dialect.name(name)))
            }
            Condition::Not(inner) => Some(format!("NOT ({})", self.sql(inner, dialect)?)),
            Condition::All(all) => joined(all, " AND "),
            Condition::Any(all) => joined(all, " OR "),
        }
    }
}
