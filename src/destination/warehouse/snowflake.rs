//! Snowflake's SQL. Names are in capitals, so that queries need no quotes.

use std::path::PathBuf;

use super::catalog::{Field, Listed};
use super::dialect::{Dialect, Nested, list, quoted, scratch_name};
use super::session::Session;
use crate::error::Result;
use crate::schema::{Column, ColumnType};

/// Only the vectorized scanner loads structured values that have null fields.
const PARQUET: &str =
    "TYPE = PARQUET USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE USE_VECTORIZED_SCANNER = TRUE";

pub struct Snowflake;

impl Dialect for Snowflake {
    /// A letter such as ß stays, since it could not be told from its capitals again.
    fn fold(&self, name: &str) -> String {
        let capital = |letter: char| {
            letter
                .to_uppercase()
                .find(|capital| capital.to_lowercase().eq([letter]))
                .unwrap_or(letter)
        };
        name.chars().map(capital).collect()
    }

    fn unfold(&self, name: &str) -> String {
        name.chars().flat_map(char::to_lowercase).collect()
    }

    fn text(&self, text: &str) -> String {
        format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\0', "\\0"))
    }

    fn sql_type(&self, data_type: &ColumnType, is_structured: bool) -> String {
        let inner = |data_type: &ColumnType| self.sql_type(data_type, true);
        let name = match data_type {
            ColumnType::Bool => "BOOLEAN",
            ColumnType::Byte => "NUMBER(3,0)",
            ColumnType::Short => "NUMBER(5,0)",
            ColumnType::Int => "NUMBER(10,0)",
            ColumnType::Bigint => "NUMBER(19,0)",
            ColumnType::Float | ColumnType::Double => "FLOAT",
            ColumnType::Decimal { precision, scale } => &format!("NUMBER({precision},{scale})"),
            ColumnType::Date => "DATE",
            ColumnType::Timestamp => "TIMESTAMP_TZ(6)",
            ColumnType::Text => "VARCHAR",
            ColumnType::Binary => "BINARY",
            ColumnType::Nested(nested) if is_structured => &match Nested::of(nested) {
                Nested::Struct(fields) => {
                    let field = |field: Column| {
                        format!("{} {}", quoted(&field.name), inner(&field.data_type))
                    };
                    format!("OBJECT({})", list(fields, field))
                }
                Nested::List(element) => format!("ARRAY({})", inner(&element)),
                Nested::Map(key, value) => format!("MAP({}, {})", inner(&key), inner(&value)),
            },
            ColumnType::Json | ColumnType::Nested(_) => "VARIANT",
        };
        name.to_owned()
    }

    fn has_transactional_ddl(&self) -> bool {
        false
    }

    /// The catalog has one type for all integers, and does not say what a nested value holds.
    fn fields(
        &self,
        _: &Session,
        _: &str,
        listed: &[Listed],
        recorded: &[Column],
    ) -> Result<Vec<Field>> {
        let field = |listed: &Listed| {
            let kind = listed.sql_type.split('(').next().unwrap_or_default();
            let is_nested = matches!(kind, "VARIANT" | "OBJECT" | "ARRAY" | "MAP");
            let plain = match (kind, listed.digits) {
                ("NUMBER", Some((19, 0))) => Some(ColumnType::Bigint),
                ("NUMBER", Some((precision, scale))) => {
                    Some(ColumnType::Decimal { precision, scale })
                }
                ("BOOLEAN", _) => Some(ColumnType::Bool),
                ("FLOAT", _) => Some(ColumnType::Double),
                ("DATE", _) => Some(ColumnType::Date),
                ("TIMESTAMP_TZ" | "TIMESTAMP_LTZ", _) => Some(ColumnType::Timestamp),
                ("TEXT", _) => Some(ColumnType::Text),
                ("BINARY", _) => Some(ColumnType::Binary),
                ("VARIANT", _) => Some(ColumnType::Json),
                _ => None,
            };
            let still_holds = |column: &&Column| match &column.data_type {
                ColumnType::Nested(_) => is_nested,
                own => plain
                    .as_ref()
                    .is_some_and(|plain| self.sql_type(plain, false) == self.sql_type(own, false)),
            };
            let known = recorded.iter().find(|column| self.fold(&column.name) == listed.name);
            match (known.filter(still_holds), plain.clone()) {
                (Some(known), _) => listed.field(known.name.clone(), known.data_type.clone(), true),
                (None, plain) => {
                    let (is_ours, other) = (
                        plain.is_some(),
                        if is_nested { ColumnType::Json } else { ColumnType::Text },
                    );
                    listed.field(self.unfold(&listed.name), plain.unwrap_or(other), is_ours)
                }
            }
        };
        Ok(listed
            .iter()
            .filter(|listed| self.fold(&listed.name) == listed.name)
            .map(field)
            .collect())
    }

    fn stage(
        &self,
        session: &Session,
        files: &[PathBuf],
        columns: &[Column],
        is_structured: bool,
    ) -> Result<String> {
        // COPY would put JSON text into a VARIANT as a string.
        let copied = list(columns, |Column { name, data_type, .. }| {
            let data_type =
                if *data_type == ColumnType::Json { &ColumnType::Text } else { data_type };
            format!("{} {}", quoted(name), self.sql_type(data_type, is_structured))
        });
        let name = self.fold(&scratch_name());
        session.run(&format!("USE SCHEMA {}", session.schema))?;
        session.run(&format!("CREATE TEMPORARY TABLE {name} ({copied})"))?;
        if !files.is_empty() {
            session.run(&format!("CREATE TEMPORARY STAGE {name}"))?;
            for file in files {
                let url = self.text(&format!("file://{}", file.display()));
                session.rows(&format!("PUT {url} @{name} AUTO_COMPRESS = FALSE"))?;
            }
            session.rows(&format!(
                "COPY INTO {name} FROM @{name} FILE_FORMAT = ({PARQUET}) MATCH_BY_COLUMN_NAME = CASE_SENSITIVE"
            ))?;
        }
        let values = list(columns, |column| {
            match (quoted(&column.name), self.name(&column.name), &column.data_type) {
                (own, name, ColumnType::Json) => format!("PARSE_JSON({own}) AS {name}"),
                (own, name, _) => format!("{own} AS {name}"),
            }
        });
        Ok(format!("(SELECT {values} FROM {name})"))
    }

    /// Text would lose digits of floats and times, so two of Snowflake's 64-bit hashes are joined.
    fn digest(&self, values: &[(String, &ColumnType)]) -> String {
        let values = list(values, |(value, data_type)| match data_type {
            ColumnType::Nested(_) => format!("CAST({value} AS VARIANT)"),
            _ => value.clone(),
        });
        format!(
            "(CAST(HASH({values}, 0) AS NUMBER(38,0)) * 100000000 + CAST(MOD(HASH(1, {values}), 100000000) AS NUMBER(38,0)))"
        )
    }

    fn read(&self, column: &Column) -> (String, ColumnType) {
        let name = self.name(&column.name);
        match &column.data_type {
            ColumnType::Json | ColumnType::Nested(_) => {
                (format!("TO_JSON(CAST({name} AS VARIANT))"), ColumnType::Json)
            }
            other => (name, other.clone()),
        }
    }
}
