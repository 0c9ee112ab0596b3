//! SQLite, whose columns may hold any value whatever their declared type.

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, params_from_iter};

use super::batcher::Batcher;
use super::select::Select;
use super::{ANY_DECIMAL, CONNECT_TIMEOUT, Field, Session, decimal, failure};
use crate::error::{Error, Result};
use crate::job::DatabaseConfig;
use crate::schema::{ColumnType, Value};

/// The years 1 to 9999 as Julian days, which is how SQLite reads a number that small.
const JULIAN_DAYS: std::ops::Range<f64> = 1_721_425.5..5_373_484.5;
const JULIAN_DAY_OF_1970: f64 = 2_440_587.5;

struct Sqlite(Connection);

pub fn connect(config: &DatabaseConfig) -> Result<Box<dyn Session>> {
    std::fs::metadata(&config.database)?;
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(&config.database, flags).map_err(explain)?;
    connection.busy_timeout(CONNECT_TIMEOUT).map_err(explain)?;
    Ok(Box::new(Sqlite(connection)))
}

/// A damaged source must not pass for a damaged state.
fn explain(error: rusqlite::Error) -> Error {
    match error {
        rusqlite::Error::SqlInputError { msg, .. } => failure(msg, false),
        other => failure(other, false),
    }
}

/// By SQLite's own rules of affinity, and then by the usual names.
fn type_of(declared: &str) -> Option<ColumnType> {
    let declared = declared.to_ascii_uppercase();
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    Some(match () {
        () if has(&["INT"]) => ColumnType::Bigint,
        () if has(&["CHAR", "CLOB", "TEXT", "JSON", "UUID"]) => ColumnType::Text,
        () if has(&["BLOB"]) => ColumnType::Binary,
        () if has(&["REAL", "FLOA", "DOUB"]) => ColumnType::Double,
        () if has(&["BOOL"]) => ColumnType::Bool,
        () if has(&["DATETIME", "TIMESTAMP"]) => ColumnType::Timestamp,
        () if has(&["DATE"]) => ColumnType::Date,
        () if has(&["NUMERIC", "DECIMAL"]) => {
            let mut numbers = declared
                .split(['(', ',', ')'])
                .filter_map(|part| part.trim().parse::<u16>().ok().map(i64::from));
            numbers
                .next()
                .map_or(ANY_DECIMAL, |precision| decimal(precision, numbers.next().unwrap_or(0)))
        }
        () => return None,
    })
}

impl Session for Sqlite {
    fn execute(&mut self, statements: &str) -> Result<()> {
        statements.split(';').try_for_each(|statement| self.texts(statement, &[]).map(drop))
    }

    fn texts(&mut self, sql: &str, params: &[&str]) -> Result<Vec<Vec<String>>> {
        let mut statement = self.0.prepare(sql).map_err(explain)?;
        let count = statement.column_count();
        let text = |value: ValueRef| match value {
            ValueRef::Integer(number) => number.to_string(),
            other => other.as_str().unwrap_or_default().to_owned(),
        };
        let rows = statement.query_map(params_from_iter(params), |row| {
            (0..count).map(|at| row.get_ref(at).map(text)).collect()
        });
        rows.and_then(Iterator::collect).map_err(explain)
    }

    fn describe(&mut self, sql: &str) -> Result<Vec<Field>> {
        let field = |column: rusqlite::Column| Field {
            name: column.name().to_owned(),
            data_type: column.decl_type().and_then(type_of),
            conversion: None,
        };
        Ok(self.0.prepare(sql).map_err(explain)?.columns().map(field).collect())
    }

    fn read(&mut self, select: &Select, range: Option<&str>, rows: &mut Batcher) -> Result<()> {
        let mut statement = self.0.prepare(&select.sql(range)).map_err(explain)?;
        let mut found = statement.query(params_from_iter(&select.params)).map_err(explain)?;
        while let Some(row) = found.next().map_err(explain)? {
            for (column, field) in select.fields.iter().enumerate() {
                match (row.get_ref(column).map_err(explain)?, &field.data_type) {
                    (ValueRef::Null, _) => rows.put_null(column),
                    (ValueRef::Integer(flag @ (0 | 1)), Some(ColumnType::Bool)) => {
                        rows.put(column, Value::Bool(flag == 1))
                    }
                    (ValueRef::Integer(number), _) => rows.put(column, Value::Int(number)),
                    (ValueRef::Real(days), Some(ColumnType::Timestamp))
                        if JULIAN_DAYS.contains(&days) =>
                    {
                        rows.put(
                            column,
                            Value::Timestamp(
                                ((days - JULIAN_DAY_OF_1970) * 86_400_000.0).round() as i64 * 1000,
                            ),
                        )
                    }
                    (ValueRef::Real(number), _) => rows.put(column, Value::Double(number, "")),
                    (ValueRef::Text(text), _) => rows.put_text(column, text),
                    (ValueRef::Blob(bytes), _) => rows.put(column, Value::Binary(bytes)),
                }
            }
            rows.end_row()?;
        }
        Ok(())
    }
}
