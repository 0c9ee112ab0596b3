//! The keys of the `sql_database` source, and its URL.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

use super::place::absolute;
use super::{Glob, Names, ResourceKeys};
use crate::error::{Error, Result};
use crate::storage::{Credentials, Identity, Secret};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DatabaseKeys {
    /// Starts with postgresql://, mysql://, mssql:// or sqlite://.
    url: Secret,
    /// In place of the URL's, with no need for percent-encoding.
    password: Option<Secret>,
    /// For Azure SQL with Entra ID.
    credentials: Option<Credentials>,
    /// Where tables are looked for. By default the connection's.
    schema: Option<String>,
    /// Names or patterns. Each match becomes a resource. By default all, if the job has no
    /// resource.
    table_names: Option<Names>,
    /// Patterns to leave out.
    #[serde(default)]
    exclude_tables: Names,
    /// Whether patterns match views.
    #[serde(default)]
    include_views: bool,
    /// For one large table. By default one for each core, up to 4.
    connections: Option<std::num::NonZeroU8>,
}

#[derive(Debug, Clone)]
pub struct DatabaseConfig {
    pub engine: Engine,
    /// A name, an address, or the place of a socket.
    pub host: String,
    pub port: u16,
    /// For SQLite, the path of its file.
    pub database: String,
    pub user: String,
    pub password: Option<Secret>,
    pub identity: Option<Arc<Identity>>,
    pub tls: Tls,
    pub schema: Option<String>,
    pub patterns: Option<Patterns>,
    pub connections: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Engine {
    Postgres,
    MySql,
    SqlServer,
    Sqlite,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Tls {
    Off,
    /// Against the system's authorities, and that of the file.
    Verified(Option<PathBuf>),
    Unverified,
}

/// The tables that become resources without being declared.
#[derive(Debug, Clone)]
pub struct Patterns {
    pub wanted: Vec<(String, Glob)>,
    pub unwanted: Vec<Glob>,
    pub include_views: bool,
    pub defaults: ResourceKeys,
}

const URL_FORM: &str = "write postgresql://, mysql:// or mssql://USER:PASSWORD@HOST/DATABASE, or sqlite://FILE; a password with signs such as / or # can go into the key `password`";

impl DatabaseKeys {
    /// With no resource declared, every table is one.
    pub fn validate(
        self,
        project: &Path,
        has_resources: bool,
        defaults: ResourceKeys,
    ) -> Result<DatabaseConfig> {
        let malformed = || Error::usage("`url` is not the URL of a database").with_hint(URL_FORM);
        let (scheme, rest) = self.url.0.split_once("://").ok_or_else(malformed)?;
        // SQLAlchemy names its driver after a plus.
        let (engine, port) = match scheme.to_ascii_lowercase().split('+').next() {
            Some("postgresql" | "postgres") => (Engine::Postgres, 5432),
            Some("mysql" | "mariadb") => (Engine::MySql, 3306),
            Some("mssql" | "sqlserver") => (Engine::SqlServer, 1433),
            Some("sqlite") => (Engine::Sqlite, 0),
            _ => return Err(malformed()),
        };
        let names = self
            .table_names
            .map(|names| names.0)
            .or((!has_resources).then(|| vec!["*".to_owned()]));
        let glob = |name: &String| Glob::new(&name.to_lowercase());
        let patterns = |names: Vec<String>| -> Result<_> {
            Ok(Patterns {
                wanted: names
                    .iter()
                    .map(|name| Ok((name.clone(), glob(name)?)))
                    .collect::<Result<_>>()?,
                unwanted: self.exclude_tables.0.iter().map(glob).collect::<Result<_>>()?,
                include_views: self.include_views,
                defaults,
            })
        };
        if self
            .credentials
            .as_ref()
            .is_some_and(|given| engine != Engine::SqlServer || !given.is_entra())
        {
            return Err(Error::usage(
                "`credentials` are for Azure SQL, and must give Entra ID tokens",
            ));
        }
        let mut config = DatabaseConfig {
            engine,
            host: String::new(),
            port,
            database: String::new(),
            user: String::new(),
            password: self.password,
            identity: self.credentials.map(|given| Identity::new(given, project).into()),
            tls: Tls::Off,
            schema: self.schema,
            patterns: names.map(patterns).transpose()?,
            connections: self.connections.map(|count| count.get().into()),
        };
        if engine == Engine::Sqlite {
            config.database = sqlite_file(rest, project).display().to_string();
            return Ok(config);
        }
        // A URL may name a user and no host, which the library refuses.
        let url =
            Url::parse(&self.url.0.replacen("@/", "@localhost/", 1)).map_err(|_| malformed())?;
        // Part of a password would otherwise be shown as the host or the database.
        if url.path().contains('@')
            || url.fragment().is_some()
            || url.username().is_empty()
                && url.query().is_some_and(|query| query.contains('@') && !query.contains("user="))
        {
            return Err(malformed());
        }
        config.read(&url, project).map(|()| config)
    }
}

/// For SQLAlchemy three slashes lead to a relative path, and for others to an absolute one.
fn sqlite_file(path: &str, project: &Path) -> PathBuf {
    let relative =
        path.strip_prefix('/').filter(|rest| rest.starts_with('/') || project.join(rest).exists());
    absolute(project, relative.unwrap_or(path).as_ref())
}

impl DatabaseConfig {
    fn read(&mut self, url: &Url, project: &Path) -> Result<()> {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        self.host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            _ => decoded(url.host_str().unwrap_or("localhost")),
        };
        self.port = url.port().unwrap_or(self.port);
        (self.user, self.database) =
            (decoded(url.username()), decoded(url.path().trim_start_matches('/')));
        self.password = self.password.take().or(url.password().map(decoded).map(Secret));
        let (mut is_encrypted, mut is_trusted, mut authority) = (None, false, None);
        for (key, value) in url.query_pairs() {
            match (
                key.to_ascii_lowercase().replace(['-', '_'], "").as_str(),
                value.to_ascii_lowercase().replace('_', "-").as_str(),
            ) {
                ("sslmode" | "encrypt", "disable" | "disabled" | "no" | "false") => {
                    is_encrypted = Some(false)
                }
                ("sslmode", "prefer" | "preferred" | "allow") => {}
                (
                    "sslmode" | "encrypt",
                    "require" | "required" | "verify-ca" | "verify-full" | "verify-identity"
                    | "yes" | "true",
                ) => is_encrypted = Some(true),
                ("sslrootcert", "system") => is_encrypted = Some(true),
                ("sslrootcert" | "sslca", _) => authority = Some(project.join(&*value)),
                ("trustservercertificate", given) if self.engine != Engine::Postgres => {
                    is_trusted = matches!(given, "yes" | "true")
                }
                ("host" | "socket" | "unixsocket", _) => self.host = value.into_owned(),
                ("port", port) if let Ok(port) = port.parse() => self.port = port,
                ("user", _) => self.user = value.into_owned(),
                ("password", _) => self.password = Some(Secret(value.into_owned())),
                // These speak to other drivers.
                (
                    "driver" | "charset" | "channelbinding" | "connecttimeout" | "applicationname",
                    _,
                ) => {}
                _ => {
                    return Err(Error::usage(format!("`url` has an unknown option or value at `{key}`"))
                        .with_hint("it takes sslmode (disable or require), sslrootcert, host, port, user and password, and for MySQL and SQL Server trust_server_certificate"));
                }
            }
        }
        let is_near = self.host.starts_with('/')
            || self.host == "localhost"
            || self.host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback());
        self.tls = match is_encrypted.unwrap_or(!is_near || is_trusted || authority.is_some()) {
            false => Tls::Off,
            true if is_trusted => Tls::Unverified,
            true => Tls::Verified(authority),
        };
        Ok(())
    }

    /// As OpenLineage names the server.
    pub fn namespace(&self) -> String {
        let scheme = match self.engine {
            Engine::Postgres => "postgres",
            Engine::MySql => "mysql",
            Engine::SqlServer => "mssql",
            Engine::Sqlite => return format!("sqlite://{}", self.database),
        };
        let host = if self.host.starts_with('/') { "localhost" } else { &self.host };
        format!("{scheme}://{host}:{}", self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> Result<DatabaseConfig> {
        let keys: DatabaseKeys = toml::from_str(&format!("url = {url:?}"))?;
        keys.validate("/project".as_ref(), true, ResourceKeys::default())
    }

    #[test]
    fn a_server_elsewhere_gets_verified_tls_unless_the_url_says_otherwise() {
        let cases = [
            ("postgresql://u@db.example/shop", Tls::Verified(None)),
            ("postgres://u@db.example/shop?sslmode=prefer", Tls::Verified(None)),
            (
                "mysql+pymysql://u@db.example/shop?ssl_ca=ca.pem",
                Tls::Verified(Some("/project/ca.pem".into())),
            ),
            ("mssql://u@db.example/shop?TrustServerCertificate=yes", Tls::Unverified),
            ("mysql://u@db.example/shop?ssl-mode=DISABLED", Tls::Off),
            ("postgresql://u@127.0.0.1/shop", Tls::Off),
            ("postgresql://u@[::1]/shop?sslmode=require", Tls::Verified(None)),
            ("postgresql://u@/shop?host=/run/postgresql", Tls::Off),
        ];
        for (url, tls) in cases {
            assert_eq!(read(url).map(|config| config.tls).ok(), Some(tls), "{url}");
        }
    }

    #[test]
    fn a_password_that_breaks_the_url_is_not_shown() {
        for url in [
            "postgresql://u:12/hunter@h/d",
            "postgresql://u:12#hunter@h/d",
            "mysql://u:12?hunter@h/d",
            "mysql://u:hunter/2@h/d",
        ] {
            assert!(read(url).is_err_and(|error| !error.to_string().contains("hunter")), "{url}");
        }
    }
}
