//! The little that differs between SQL destinations.

use std::path::PathBuf;

use super::catalog::{Field, Listed};
use super::duckdb::DuckDb;
use super::session::Session;
use super::snowflake::Snowflake;
use crate::error::Result;
use crate::job::Product;
use crate::schema::{Column, ColumnType};

pub trait Dialect: Send + Sync {
    /// A name of ours as the catalog spells it.
    fn fold(&self, name: &str) -> String;

    /// A name in the catalog as we spell it.
    fn unfold(&self, name: &str) -> String;

    fn name(&self, name: &str) -> String {
        quoted(&self.fold(name))
    }

    fn text(&self, text: &str) -> String;

    /// `is_structured` is what the table was made with, if the database gives a choice.
    fn sql_type(&self, data_type: &ColumnType, is_structured: bool) -> String;

    /// If not, it ends the transaction.
    fn has_transactional_ddl(&self) -> bool;

    /// A table's columns, going by the catalog and by those that freshet has `recorded`.
    fn fields(
        &self,
        session: &Session,
        table: &str,
        listed: &[Listed],
        recorded: &[Column],
    ) -> Result<Vec<Field>>;

    /// Gives a subquery with the rows of Parquet files. A column that they lack is null.
    fn stage(
        &self,
        session: &Session,
        files: &[PathBuf],
        columns: &[Column],
        is_structured: bool,
    ) -> Result<String>;

    /// A number of about 90 bits that stands for the values.
    fn digest(&self, values: &[(String, &ColumnType)]) -> String;

    /// The expression by which a query reads a column, and the type that it gives.
    fn read(&self, column: &Column) -> (String, ColumnType) {
        (self.name(&column.name), column.data_type.clone())
    }
}

pub fn of(product: Product) -> &'static dyn Dialect {
    match product {
        Product::DuckDb => &DuckDb,
        Product::Snowflake { .. } => &Snowflake,
    }
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn list<T>(items: impl IntoIterator<Item = T>, spell: impl FnMut(T) -> String) -> String {
    Vec::from_iter(items.into_iter().map(spell)).join(", ")
}

pub enum Nested {
    Struct(Vec<Column>),
    List(ColumnType),
    Map(ColumnType, ColumnType),
}

impl Nested {
    pub fn of(arrow: &arrow::datatypes::DataType) -> Self {
        use arrow::datatypes::{DataType, FieldRef};
        let own = |field: &FieldRef| ColumnType::from_arrow(field.data_type(), &str::to_owned);
        match arrow {
            DataType::Struct(fields) => Self::Struct(
                fields.iter().map(|field| Column::new(field.name(), own(field))).collect(),
            ),
            DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
                Self::Map(own(&pair[0]), own(&pair[1]))
            }
            DataType::List(element) => Self::List(own(element)),
            _ => Self::List(ColumnType::Text),
        }
    }
}

/// The columns of a new table, or of a temporary one.
pub fn definitions(dialect: &dyn Dialect, columns: &[Column], is_structured: bool) -> String {
    list(columns, |column| {
        format!(
            "{} {}",
            dialect.name(&column.name),
            dialect.sql_type(&column.data_type, is_structured)
        )
    })
}

/// A name that no table of a user has.
pub fn scratch_name() -> String {
    format!("_freshet_{}", uuid::Uuid::new_v4().simple())
}
