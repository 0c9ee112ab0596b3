//! MySQL and MariaDB, by prepared statements.

use chrono::NaiveDate;
use futures::TryFutureExt;
use mysql_async::consts::{ColumnFlags, ColumnType as Own};
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn, OptsBuilder, Row, SslOpts};

use super::batcher::Batcher;
use super::driver::Driver;
use super::select::Select;
use super::{Field, KEEPALIVE, Session, decimal, failure};
use crate::error::{Error, Result};
use crate::job::{DatabaseConfig, Tls};
use crate::schema::{ColumnType, Value};

const BINARY_CHARACTER_SET: u16 = 63;
/// A TIMESTAMP is given in the session's zone, and a server gives up on a slow reader.
const SETTINGS: &str = "SET NAMES utf8mb4, time_zone = '+00:00', net_write_timeout = 3600";

struct MySql {
    connection: Conn,
    driver: Driver,
}

pub fn connect(config: &DatabaseConfig, driver: Driver) -> Result<Box<dyn Session>> {
    let tls = match &config.tls {
        Tls::Off => None,
        Tls::Unverified => Some(SslOpts::default().with_danger_accept_invalid_certs(true)),
        Tls::Verified(authority) => {
            let system = rustls_native_certs::load_native_certs()
                .certs
                .into_iter()
                .map(|root| root.to_vec().into());
            Some(
                SslOpts::default()
                    .with_root_certs(system.chain(authority.clone().map(Into::into)).collect()),
            )
        }
    };
    let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let options = OptsBuilder::default()
        .ip_or_hostname(&config.host)
        .tcp_port(config.port)
        .socket(given(&config.host).filter(|host| host.starts_with('/')))
        .prefer_socket(false)
        .user(given(&config.user))
        .pass(config.password.as_ref().map(|password| &password.0))
        .db_name(given(&config.database))
        .ssl_opts(tls)
        .tcp_keepalive(Some(KEEPALIVE))
        .max_allowed_packet(Some(1 << 30))
        .init(vec![SETTINGS]);
    let connection = driver.connect(Conn::new(options).map_err(explain))?;
    Ok(Box::new(MySql { connection, driver }))
}

fn explain(error: mysql_async::Error) -> Error {
    match error {
        // Too many connections, a shutdown, a changed table, or a killed connection.
        mysql_async::Error::Server(said) => {
            failure(said.message, matches!(said.code, 1040 | 1053 | 1412 | 1927))
        }
        mysql_async::Error::Io(broken) => {
            let cause = broken.to_string();
            failure(cause.replace("Input/output error: ", ""), !cause.contains("certificate"))
        }
        other => failure(&other, other.to_string().contains("closed")),
    }
}

fn field(column: &Column) -> Field {
    let (is_unsigned, length, scale) = (
        column.flags().contains(ColumnFlags::UNSIGNED_FLAG),
        i64::from(column.column_length()),
        i64::from(column.decimals()),
    );
    let (data_type, conversion) = match column.column_type() {
        Own::MYSQL_TYPE_LONGLONG if is_unsigned => (decimal(20, 0), None),
        Own::MYSQL_TYPE_TINY
        | Own::MYSQL_TYPE_SHORT
        | Own::MYSQL_TYPE_INT24
        | Own::MYSQL_TYPE_LONG
        | Own::MYSQL_TYPE_LONGLONG
        | Own::MYSQL_TYPE_YEAR => (ColumnType::Bigint, None),
        Own::MYSQL_TYPE_BIT => (
            match length {
                1 => ColumnType::Bool,
                64 => decimal(20, 0),
                _ => ColumnType::Bigint,
            },
            Some("CAST({} AS UNSIGNED)"),
        ),
        Own::MYSQL_TYPE_FLOAT | Own::MYSQL_TYPE_DOUBLE => (ColumnType::Double, None),
        // The length counts the point and the sign.
        Own::MYSQL_TYPE_DECIMAL | Own::MYSQL_TYPE_NEWDECIMAL => {
            (decimal(length - i64::from(scale > 0) - i64::from(!is_unsigned), scale), None)
        }
        Own::MYSQL_TYPE_DATE | Own::MYSQL_TYPE_NEWDATE => (ColumnType::Date, None),
        Own::MYSQL_TYPE_DATETIME | Own::MYSQL_TYPE_TIMESTAMP => (ColumnType::Timestamp, None),
        Own::MYSQL_TYPE_TIME => (ColumnType::Text, Some("CAST({} AS CHAR)")),
        Own::MYSQL_TYPE_JSON => (ColumnType::Json, None),
        Own::MYSQL_TYPE_GEOMETRY => (ColumnType::Text, Some("ST_AsText({})")),
        Own::MYSQL_TYPE_NULL => (ColumnType::Text, None),
        _ if column.character_set() == BINARY_CHARACTER_SET => (ColumnType::Binary, None),
        _ => (ColumnType::Text, None),
    };
    Field { name: column.name_str().into_owned(), data_type: Some(data_type), conversion }
}

#[inline(always)]
fn put(value: &mysql_async::Value, field: &Field, column: usize, rows: &mut Batcher) {
    use mysql_async::Value::*;
    match (value, &field.data_type) {
        (NULL, _) => rows.put_null(column),
        (&Int(value), _) => rows.put(column, Value::Int(value)),
        (&UInt(value), _) => rows.put(column, Value::Text(&value.to_string())),
        (&Float(value), _) => rows.put_float(column, value),
        (&Double(value), _) => rows.put(column, Value::Double(value, "")),
        (Bytes(bytes), Some(ColumnType::Binary)) => rows.put(column, Value::Binary(bytes)),
        // ZEROFILL pads it.
        (Bytes(digits), Some(ColumnType::Decimal { .. })) => rows.put_text(
            column,
            &digits
                [digits.windows(2).take_while(|pair| pair[0] == b'0' && pair[1] != b'.').count()..],
        ),
        (Bytes(bytes), _) => rows.put_text(column, bytes),
        (&Date(year, month, day, hour, minute, second, micros), data_type) => {
            let date = NaiveDate::from_ymd_opt(year.into(), month.into(), day.into());
            let time = date.and_then(|date| {
                date.and_hms_micro_opt(hour.into(), minute.into(), second.into(), micros)
            });
            match (time, *data_type == Some(ColumnType::Date)) {
                (Some(time), true) => rows.put(column, Value::Date(time.date().to_epoch_days())),
                (Some(time), false) => {
                    rows.put(column, Value::Timestamp(time.and_utc().timestamp_micros()))
                }
                (None, true) => {
                    rows.put(column, Value::Text(&format!("{year:04}-{month:02}-{day:02}")))
                }
                (None, false) => rows.put(
                    column,
                    Value::Text(&format!(
                        "{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}"
                    )),
                ),
            }
        }
        (Time(..), _) => rows.put(column, Value::Text(value.as_sql(true).trim_matches('\''))),
    }
}

impl Session for MySql {
    fn execute(&mut self, statements: &str) -> Result<()> {
        self.driver.run(self.connection.query_drop(statements).map_err(explain))
    }

    fn texts(&mut self, sql: &str, params: &[&str]) -> Result<Vec<Vec<String>>> {
        // MySQL cannot prepare every SHOW.
        let asked = if params.is_empty() {
            self.connection.query(sql)
        } else {
            self.connection.exec(sql, params.to_vec())
        };
        let rows: Vec<Row> = self.driver.run(asked.map_err(explain))?;
        let text = |value| {
            String::from_utf8_lossy(
                &mysql_async::from_value_opt::<Vec<u8>>(value).unwrap_or_default(),
            )
            .into_owned()
        };
        Ok(rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect())
    }

    fn describe(&mut self, sql: &str) -> Result<Vec<Field>> {
        Ok(self
            .driver
            .run(self.connection.prep(sql).map_err(explain))?
            .columns()
            .iter()
            .map(field)
            .collect())
    }

    fn read(&mut self, select: &Select, range: Option<&str>, rows: &mut Batcher) -> Result<()> {
        self.driver.run(async {
            let mut found = self
                .connection
                .exec_iter(select.sql(range), select.params.clone())
                .await
                .map_err(explain)?;
            while let Some(row) = found.next().await.map_err(explain)? {
                for (column, field) in select.fields.iter().enumerate() {
                    put(
                        row.as_ref(column).unwrap_or(&mysql_async::Value::NULL),
                        field,
                        column,
                        rows,
                    );
                }
                rows.end_row()?;
            }
            Ok(())
        })
    }
}
