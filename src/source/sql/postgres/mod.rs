//! PostgreSQL: binary COPY, or a binary result where values are bound.

mod values;

use std::pin::pin;

use bytes::{Buf, BytesMut};
use futures::{TryFutureExt, TryStreamExt};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::batcher::Batcher;
use super::driver::Driver;
use super::select::Select;
use super::{Field, KEEPALIVE, Session, failure};
use crate::error::{At, Error, Result};
use crate::job::{DatabaseConfig, Tls};
use values::Wire;

/// A signature, flags, and the length of an extension that is never there.
const COPY_HEADER_BYTES: usize = 19;

struct Postgres {
    client: Client,
    driver: Driver,
}

type Failure = Box<dyn std::error::Error + Sync + Send>;

/// The server reads it as whatever type the statement has in its place.
#[derive(Debug)]
struct Literal<'a>(&'a str);

struct Raw<'a>(&'a [u8]);

pub fn connect(config: &DatabaseConfig, driver: Driver) -> Result<Box<dyn Session>> {
    let (mut settings, mut roots) = (Config::new(), rustls::RootCertStore::empty());
    settings
        .host(&config.host)
        .port(config.port)
        .application_name("freshet")
        .keepalives_idle(KEEPALIVE);
    settings.ssl_mode(if config.tls == Tls::Off { SslMode::Disable } else { SslMode::Require });
    if !config.user.is_empty() {
        settings.user(&config.user);
    }
    if !config.database.is_empty() {
        settings.dbname(&config.database);
    }
    config.password.iter().for_each(|password| _ = settings.password(&password.0));
    if let Tls::Verified(authority) = &config.tls {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if let Some(file) = authority {
            roots.add_parsable_certificates(
                CertificateDer::pem_file_iter(file).at(file.display())?.flatten(),
            );
        }
    }
    let tls = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    let tls = MakeRustlsConnect::new(
        tls.with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth(),
    );
    let (client, connection) = driver.connect(settings.connect(tls).map_err(explain))?;
    driver.runtime.spawn(connection);
    Ok(Box::new(Postgres { client, driver }))
}

fn explain(error: tokio_postgres::Error) -> Error {
    let Some(said) = error.as_db_error() else {
        let source = std::error::Error::source(&error)
            .map(|source| format!(": {source}"))
            .unwrap_or_default();
        let cause = format!("{error}{source}");
        return failure(
            &cause,
            error.is_closed() || cause.contains("communicating") || cause.contains("connecting"),
        );
    };
    // A lost connection, a conflict with a replica's recovery, a full server, or a restart.
    failure(
        said.message(),
        ["08", "40", "533", "57P"].iter().any(|class| said.code().code().starts_with(class)),
    )
}

impl Session for Postgres {
    fn execute(&mut self, statements: &str) -> Result<()> {
        self.driver.run(self.client.batch_execute(statements).map_err(explain))
    }

    fn texts(&mut self, sql: &str, params: &[&str]) -> Result<Vec<Vec<String>>> {
        let params =
            Vec::from_iter(params.iter().map(|text| (text as &(dyn ToSql + Sync), Type::TEXT)));
        let rows = self.driver.run(self.client.query_typed(sql, &params).map_err(explain))?;
        let text = |row: &tokio_postgres::Row, at| {
            Ok(row.try_get::<_, Option<String>>(at)?.unwrap_or_default())
        };
        rows.iter().map(|row| (0..row.len()).map(|at| text(row, at)).collect()).collect()
    }

    fn describe(&mut self, sql: &str) -> Result<Vec<Field>> {
        let statement = self.driver.run(self.client.prepare(sql).map_err(explain))?;
        Ok(statement
            .columns()
            .iter()
            .map(|column| values::field(column.name(), column.type_(), column.type_modifier()))
            .collect())
    }

    fn read(&mut self, select: &Select, range: Option<&str>, rows: &mut Batcher) -> Result<()> {
        let (sql, client) = (select.sql(range), &self.client);
        self.driver.run(async {
            let statement = client.prepare(&sql).await.map_err(explain)?;
            let wires = statement
                .columns()
                .iter()
                .map(|column| Wire::of(column.type_()))
                .collect::<Option<Vec<_>>>();
            let wires = wires.ok_or_else(|| failure("a column has just changed its type", true))?;
            if select.params.is_empty() {
                return copy(client, &sql, &wires, rows).await;
            }
            let params = select.params.iter().map(|text| Literal(text));
            let mut found = pin!(client.query_raw(&statement, params).await.map_err(explain)?);
            while let Some(row) = found.try_next().await.map_err(explain)? {
                for (column, wire) in wires.iter().enumerate() {
                    match row.try_get(column)? {
                        Some(Raw(bytes)) => wire.put(bytes, column, rows)?,
                        None => rows.put_null(column),
                    }
                }
                rows.end_row()?;
            }
            Ok(())
        })
    }
}

/// The server sends each row as one message.
async fn copy(client: &Client, sql: &str, wires: &[Wire], rows: &mut Batcher<'_>) -> Result<()> {
    let mut messages = pin!(
        client
            .copy_out(&format!("COPY ({sql}) TO STDOUT (FORMAT binary)"))
            .await
            .map_err(explain)?
    );
    let mut header = COPY_HEADER_BYTES;
    while let Some(message) = messages.try_next().await.map_err(explain)? {
        let mut rest = message.get(std::mem::take(&mut header)..).unwrap_or_default();
        while !rest.is_empty() && rest.try_get_i16()? >= 0 {
            for (column, wire) in wires.iter().enumerate() {
                match usize::try_from(rest.try_get_i32()?) {
                    Ok(length) => wire.put(
                        rest.split_off(..length)
                            .ok_or_else(|| Error::system("a row is cut short"))?,
                        column,
                        rows,
                    )?,
                    Err(_) => rows.put_null(column),
                }
            }
            rows.end_row()?;
        }
    }
    Ok(())
}

impl ToSql for Literal<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        out.extend_from_slice(self.0.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Result<Self, Failure> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
