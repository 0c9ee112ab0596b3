//! DuckDB's SQL, which MotherDuck and DuckLake share.

use std::path::PathBuf;

use super::catalog::{Field, Listed};
use super::dialect::{Dialect, Nested, list, quoted};
use super::session::Session;
use crate::error::Result;
use crate::schema::{Column, ColumnType};

pub struct DuckDb;

impl Dialect for DuckDb {
    fn fold(&self, name: &str) -> String {
        name.to_owned()
    }

    fn unfold(&self, name: &str) -> String {
        name.to_ascii_lowercase()
    }

    fn text(&self, text: &str) -> String {
        let quoted = format!("'{}'", text.replace('\'', "''"));
        if text.contains('\0') {
            format!("({})", quoted.replace('\0', "' || chr(0) || '"))
        } else {
            quoted
        }
    }

    fn sql_type(&self, data_type: &ColumnType, _: bool) -> String {
        let inner = |data_type: &ColumnType| self.sql_type(data_type, true);
        let name = match data_type {
            ColumnType::Bool => "BOOLEAN",
            ColumnType::Byte => "TINYINT",
            ColumnType::Short => "SMALLINT",
            ColumnType::Int => "INTEGER",
            ColumnType::Bigint => "BIGINT",
            ColumnType::Float => "FLOAT",
            ColumnType::Double => "DOUBLE",
            ColumnType::Decimal { precision, scale } => &format!("DECIMAL({precision},{scale})"),
            ColumnType::Date => "DATE",
            ColumnType::Timestamp => "TIMESTAMP WITH TIME ZONE",
            ColumnType::Text => "VARCHAR",
            ColumnType::Json => "JSON",
            ColumnType::Binary => "BLOB",
            ColumnType::Nested(nested) => &match Nested::of(nested) {
                Nested::Struct(fields) => {
                    let field = |field: Column| {
                        format!("{} {}", quoted(&field.name), inner(&field.data_type))
                    };
                    format!("STRUCT({})", list(fields, field))
                }
                Nested::List(element) => format!("{}[]", inner(&element)),
                Nested::Map(key, value) => format!("MAP({}, {})", inner(&key), inner(&value)),
            },
        };
        name.to_owned()
    }

    fn has_transactional_ddl(&self) -> bool {
        true
    }

    fn fields(
        &self,
        session: &Session,
        table: &str,
        listed: &[Listed],
        _: &[Column],
    ) -> Result<Vec<Field>> {
        let schema = session
            .query(&format!("SELECT * FROM {} LIMIT 0", session.table(table)), |_| Ok(()))?;
        let field = |listed: &Listed| {
            let data_type = match listed.sql_type.as_str() {
                "JSON" => ColumnType::Json,
                _ => ColumnType::from_arrow(
                    schema.field_with_name(&listed.name)?.data_type(),
                    &str::to_owned,
                ),
            };
            let is_ours = self.sql_type(&data_type, true).replace('"', "")
                == listed.sql_type.replace('"', "");
            Ok(listed.field(listed.name.clone(), data_type, is_ours))
        };
        listed.iter().map(field).collect()
    }

    fn stage(
        &self,
        session: &Session,
        files: &[PathBuf],
        columns: &[Column],
        _: bool,
    ) -> Result<String> {
        // A path is a pattern, in which brackets make a character plain.
        let path = |file: &PathBuf| {
            self.text(
                &file.to_string_lossy().replace('[', "[[]").replace('*', "[*]").replace('?', "[?]"),
            )
        };
        let rows = match files {
            [] => "(SELECT 1 AS _freshet_none) WHERE FALSE".to_owned(),
            _ => format!(
                "read_parquet([{}], union_by_name = true, hive_partitioning = false)",
                list(files, path)
            ),
        };
        let present = session.query(&format!("SELECT * FROM {rows} LIMIT 0"), |_| Ok(()))?;
        let values = list(columns, |Column { name, data_type, .. }| {
            let value = if present.index_of(name).is_ok() { &quoted(name) } else { "NULL" };
            format!("CAST({value} AS {}) AS {}", self.sql_type(data_type, true), quoted(name))
        });
        Ok(format!("(SELECT {values} FROM {rows})"))
    }

    /// DuckDB's own hash is too weak for this.
    fn digest(&self, values: &[(String, &ColumnType)]) -> String {
        let texts = list(values, |(value, _)| format!("CAST({value} AS VARCHAR)"));
        format!("CAST(md5_number(CAST(to_json([{texts}]) AS VARCHAR)) >> 36 AS DECIMAL(38,0))")
    }
}
