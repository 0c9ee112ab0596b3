//! SQL Server and Azure SQL.

use chrono::SecondsFormat;
use futures::{TryFutureExt, TryStreamExt};
use tiberius::{AuthMethod, Client, ColumnData, Config, EncryptionLevel, ToSql};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use super::batcher::Batcher;
use super::driver::Driver;
use super::select::{From, Select};
use super::{Field, KEEPALIVE, Session, decimal, failure};
use crate::error::{Error, Result};
use crate::job::{DatabaseConfig, Tls};
use crate::schema::{ColumnType, Value};
use crate::storage::{Audience, runtime};

const DAYS_FROM_YEAR_1: i64 = 719_162;
const DAYS_FROM_1900: i64 = 25_567;
const DESCRIBE: &str = "SELECT name, system_type_name, CAST(precision AS nvarchar(3)), CAST(scale AS nvarchar(3)), error_message \
    FROM sys.dm_exec_describe_first_result_set(@P1, NULL, 0) ORDER BY column_ordinal";

struct SqlServer {
    client: Client<Compat<TcpStream>>,
    driver: Driver,
}

pub fn connect(config: &DatabaseConfig, driver: Driver) -> Result<Box<dyn Session>> {
    let mut settings = Config::new();
    settings.application_name("freshet");
    settings.command_timeout(None);
    settings.packet_size(32_767);
    if !config.database.is_empty() {
        settings.database(&config.database);
    }
    settings.authentication(match &config.identity {
        Some(identity) => {
            AuthMethod::aad_token(runtime()?.block_on(identity.token(Audience::Sql))?.0)
        }
        None => AuthMethod::sql_server(
            &config.user,
            config.password.as_ref().map_or("", |password| &password.0),
        ),
    });
    match &config.tls {
        Tls::Off => settings.encryption(EncryptionLevel::NotSupported),
        Tls::Unverified => settings.trust_cert(),
        Tls::Verified(authority) => {
            authority.iter().for_each(|file| settings.trust_cert_ca(file.display()))
        }
    }
    let open = async |host: &str, port: u16| {
        let (socket, mut settings) = (TcpStream::connect((host, port)).await?, settings.clone());
        socket.set_nodelay(true)?;
        socket2::SockRef::from(&socket)
            .set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(KEEPALIVE))?;
        settings.host(host);
        settings.port(port);
        Client::connect(settings, socket.compat_write()).await
    };
    let client = driver.connect(async {
        match open(&config.host, config.port).await {
            // Azure's gateway names the node that has the database.
            Err(tiberius::error::Error::Routing { host, port }) => {
                open(host.split('\\').next().unwrap_or(&host), port).await
            }
            opened => opened,
        }
        .map_err(explain)
    })?;
    Ok(Box::new(SqlServer { client, driver }))
}

fn explain(error: tiberius::error::Error) -> Error {
    match error {
        // A deadlock, or one of Azure's passing faults.
        tiberius::error::Error::Server(said) => failure(
            said.message(),
            matches!(said.code(), 1205 | 40197 | 40501 | 40613 | 49918..=49920),
        ),
        tiberius::error::Error::Io { message, .. } => {
            failure(&message, !message.contains("certificate"))
        }
        other => failure(other, false),
    }
}

fn field(name: &str, own: &str, precision: i64, scale: i64) -> Field {
    let (data_type, conversion) = match own.split('(').next().unwrap_or(own) {
        "bit" => (ColumnType::Bool, None),
        "tinyint" | "smallint" | "int" | "bigint" => (ColumnType::Bigint, None),
        // A rowversion, which makes a good cursor.
        "timestamp" => (ColumnType::Bigint, Some("CAST({} AS bigint)")),
        "real" | "float" => (ColumnType::Double, None),
        "decimal" | "numeric" => (decimal(precision, scale), None),
        // The driver reads money as a float.
        "money" | "smallmoney" => (decimal(precision, scale), Some("CAST({} AS decimal(19, 4))")),
        "date" => (ColumnType::Date, None),
        "datetime" | "smalldatetime" | "datetime2" | "datetimeoffset" => {
            (ColumnType::Timestamp, None)
        }
        "binary" | "varbinary" | "image" => (ColumnType::Binary, None),
        "char" | "varchar" | "text" | "nchar" | "nvarchar" | "ntext" => (ColumnType::Text, None),
        "uniqueidentifier" => (ColumnType::Text, Some("LOWER({})")),
        "json" => (ColumnType::Json, Some("CAST({} AS nvarchar(max))")),
        _ => (ColumnType::Text, Some("CAST({} AS nvarchar(max))")),
    };
    Field { name: name.to_owned(), data_type: Some(data_type), conversion }
}

fn put(value: &ColumnData, column: usize, rows: &mut Batcher) {
    use ColumnData::*;
    let of_2 = |time: tiberius::time::DateTime2| {
        (
            i64::from(time.date().days()) - DAYS_FROM_YEAR_1,
            time.time().increments() as i64 * 10i64.pow(9 - u32::from(time.time().scale())),
        )
    };
    let (days, nanos) = match value {
        &DateTime2(Some(time)) => of_2(time),
        // The time itself is UTC.
        &DateTimeOffset(Some(time)) => of_2(time.datetime2()),
        // It counts in 300ths of a second, and is shown in milliseconds.
        &DateTime(Some(time)) => (
            i64::from(time.days()) - DAYS_FROM_1900,
            (i64::from(time.seconds_fragments()) * 10 + 1) / 3 * 1_000_000,
        ),
        &SmallDateTime(Some(time)) => (
            i64::from(time.days()) - DAYS_FROM_1900,
            i64::from(time.seconds_fragments()) * 60_000_000_000,
        ),
        &F32(Some(value)) => return rows.put_float(column, value),
        Numeric(Some(number)) => {
            return rows.put(
                column,
                Value::Text(&Value::Decimal(&number.value(), number.scale()).to_text()),
            );
        }
        other => {
            return match other {
                &Bit(Some(value)) => rows.put(column, Value::Bool(value)),
                &U8(Some(value)) => rows.put(column, Value::Int(value.into())),
                &I16(Some(value)) => rows.put(column, Value::Int(value.into())),
                &I32(Some(value)) => rows.put(column, Value::Int(value.into())),
                &I64(Some(value)) => rows.put(column, Value::Int(value)),
                &F64(Some(value)) => rows.put(column, Value::Double(value, "")),
                &Date(Some(date)) => rows
                    .put(column, Value::Date((i64::from(date.days()) - DAYS_FROM_YEAR_1) as i32)),
                String(Some(text)) => rows.put(column, Value::Text(text)),
                Binary(Some(bytes)) => rows.put(column, Value::Binary(bytes)),
                // The other types are converted by the server.
                _ => rows.put_null(column),
            };
        }
    };
    match chrono::DateTime::from_timestamp(
        days * 86_400 + nanos / 1_000_000_000,
        (nanos % 1_000_000_000) as u32,
    ) {
        Some(time) if nanos % 1000 != 0 => {
            rows.put(column, Value::Text(&time.to_rfc3339_opts(SecondsFormat::Nanos, true)))
        }
        _ => rows.put(column, Value::Timestamp(days * 86_400_000_000 + nanos / 1000)),
    }
}

impl Session for SqlServer {
    fn execute(&mut self, statements: &str) -> Result<()> {
        // As a batch, since a statement with values would forget its settings.
        self.driver.run(
            async { self.client.simple_query(statements).await?.into_results().await.map(drop) }
                .map_err(explain),
        )
    }

    fn texts(&mut self, sql: &str, params: &[&str]) -> Result<Vec<Vec<String>>> {
        let params = Vec::from_iter(params.iter().map(|text| text as &dyn ToSql));
        let rows = self.driver.run(
            async { self.client.query(sql, &params).await?.into_first_result().await }
                .map_err(explain),
        )?;
        let text = |row: &tiberius::Row, at| {
            Ok(row.try_get::<&str, _>(at)?.unwrap_or_default().to_owned())
        };
        rows.iter().map(|row| (0..row.len()).map(|at| text(row, at)).collect()).collect()
    }

    fn describe(&mut self, sql: &str) -> Result<Vec<Field>> {
        let of_row = |row: Vec<String>| match &row[..] {
            [name, own, precision, scale, error] if error.is_empty() => {
                Ok(field(name, own, precision.parse().unwrap_or(0), scale.parse().unwrap_or(0)))
            }
            _ => Err(failure(row.last().map_or("", String::as_str), false)),
        };
        self.texts(DESCRIBE, &[sql])?.into_iter().map(of_row).collect()
    }

    fn read(&mut self, select: &Select, range: Option<&str>, rows: &mut Batcher) -> Result<()> {
        let params = Vec::from_iter(select.params.iter().map(|text| text as &dyn ToSql));
        let hinted = |error| {
            match select.from {
            From::Query(_) => explain(error).with_hint("a `query` is read as a subquery, so it can have neither WITH nor ORDER BY; a view can"),
            From::Table(_) => explain(error),
        }
        };
        self.driver.run(async {
            let mut found = self
                .client
                .query(select.sql(range), &params)
                .await
                .map_err(hinted)?
                .into_row_stream();
            while let Some(row) = found.try_next().await.map_err(explain)? {
                row.cells().enumerate().for_each(|(column, (_, value))| put(value, column, rows));
                rows.end_row()?;
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use arrow::util::display::array_value_to_string;
    use tiberius::numeric::Numeric;
    use tiberius::time::{Date, DateTime, DateTime2, DateTimeOffset, SmallDateTime, Time};

    use super::*;

    #[test]
    fn each_type_comes_out_exactly() {
        let at = |days, ticks| DateTime2::new(Date::new(days), Time::new(ticks, 7));
        let cases = [
            ("bit", ColumnData::Bit(Some(true)), "bool", "true"),
            ("tinyint", ColumnData::U8(Some(255)), "bigint", "255"),
            ("bigint", ColumnData::I64(Some(i64::MIN)), "bigint", "-9223372036854775808"),
            ("real", ColumnData::F32(Some(1.1)), "double", "1.1"),
            (
                "money",
                ColumnData::Numeric(Some(Numeric::new_with_scale(i64::MIN.into(), 4))),
                "decimal(19,4)",
                "-922337203685477.5808",
            ),
            (
                "decimal(19,4)",
                ColumnData::Numeric(Some(Numeric::new_with_scale(-5, 4))),
                "decimal(19,4)",
                "-0.0005",
            ),
            ("date", ColumnData::Date(Some(Date::new(0))), "date", "0001-01-01"),
            (
                "datetime2(7)",
                ColumnData::DateTime2(Some(at(0, 0))),
                "timestamp",
                "0001-01-01T00:00:00Z",
            ),
            (
                "datetime2(7)",
                ColumnData::DateTime2(Some(at(3_652_058, 863_999_999_999))),
                "timestamp",
                "|9999-12-31T23:59:59.999999900Z",
            ),
            (
                "datetimeoffset(7)",
                ColumnData::DateTimeOffset(Some(DateTimeOffset::new(at(719_162, 10), 120))),
                "timestamp",
                "1970-01-01T00:00:00.000001Z",
            ),
            (
                "datetime",
                ColumnData::DateTime(Some(DateTime::new(-53_690, 299))),
                "timestamp",
                "1753-01-01T00:00:00.997Z",
            ),
            (
                "smalldatetime",
                ColumnData::SmallDateTime(Some(SmallDateTime::new(65_535, 1439))),
                "timestamp",
                "2079-06-06T23:59:00Z",
            ),
            ("nvarchar(max)", ColumnData::String(Some("é😀".into())), "text", "é😀"),
            ("varbinary(4)", ColumnData::Binary(Some(vec![0, 255].into())), "binary", "00ff"),
            ("int", ColumnData::I32(None), "bigint", ""),
        ];
        for (own, value, data_type, expected) in cases {
            let (fields, found) = ([field("c", own, 19, 4)], RefCell::new(Vec::new()));
            assert_eq!(
                fields[0].data_type.as_ref().map(ToString::to_string).as_deref(),
                Some(data_type),
                "{own}"
            );
            let send = |batch: arrow::array::RecordBatch| {
                found.borrow_mut().extend(
                    batch.columns().iter().flat_map(|array| array_value_to_string(array, 0)),
                );
                Ok(())
            };
            let mut rows = Batcher::new(&fields, &send);
            put(&value, 0, &mut rows);
            assert!(rows.end_row().and_then(|()| rows.flush()).is_ok());
            assert_eq!(found.borrow().join("|"), expected, "{own}");
        }
    }

    #[test]
    fn the_server_converts_what_the_driver_would_get_wrong() {
        let expression = |own| field("c", own, 0, 0).expression(crate::job::Engine::SqlServer);
        assert_eq!(expression("smallmoney"), "CAST([c] AS decimal(19, 4))");
        assert_eq!(expression("timestamp"), "CAST([c] AS bigint)");
        for own in ["time(7)", "xml", "sql_variant", "geography", "hierarchyid"] {
            assert_eq!(expression(own), "CAST([c] AS nvarchar(max))");
        }
    }
}
