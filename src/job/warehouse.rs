//! How to reach a SQL destination.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::Secrets;
use super::place::{absolute, local_path};
use crate::error::{Error, Result};
use crate::storage::{Location, Secret};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Product {
    DuckDb,
    Snowflake { has_nested_types: bool },
}

#[derive(Debug)]
pub struct WarehouseConfig {
    pub product: Product,
    /// Names the database, and holds no secret.
    pub url: String,
    /// What the driver is given.
    pub address: Secret,
    /// Set if the database is a file, which one process at a time can write.
    pub file: Option<PathBuf>,
    /// A path, or the name of an installed driver.
    pub driver: Option<PathBuf>,
    pub options: BTreeMap<String, Secret>,
    pub secrets: Secrets,
}

impl WarehouseConfig {
    pub(super) fn new(
        product: Product,
        Secret(given): &Secret,
        driver: Option<String>,
        options: BTreeMap<String, Secret>,
        project: &Path,
    ) -> Result<Self> {
        let is_service =
            ["md:", "motherduck:", "ducklake:"].iter().any(|own| given.starts_with(own));
        let (url, address, file) = match product {
            Product::Snowflake { .. } => {
                let (url, address) = snowflake(given)?;
                (url, address.to_owned(), None)
            }
            Product::DuckDb if is_service => (service_url(given), given.clone(), None),
            Product::DuckDb => {
                let file = database_file(given, project)?;
                let url = Location::Local(file.clone()).url().replacen("file:", "duckdb:", 1);
                (url, file.to_string_lossy().into_owned(), Some(file))
            }
        };
        let mut secrets = Secrets::default();
        options.iter().for_each(|(key, value)| secrets.add_if_named(key, &value.0));
        for spelling in [given.as_str(), &percent_decode_str(given).decode_utf8_lossy()] {
            secrets.add_if_named("", spelling);
            let pairs =
                spelling.split(['?', '&', ' ', ';']).filter_map(|pair| pair.split_once('='));
            pairs.for_each(|(key, value)| secrets.add_if_named(key, value));
        }
        let locate =
            |driver: String| match driver.contains('/') {
                true => Ok(local_path(&driver, project)?
                    .unwrap_or_else(|| absolute(project, driver.as_ref()))),
                false => Result::<_>::Ok(driver.into()),
            };
        let driver = driver.map(locate).transpose()?;
        Ok(Self { product, url, address: Secret(address), file, driver, options, secrets })
    }
}

fn database_file(given: &str, project: &Path) -> Result<PathBuf> {
    let path = given.trim_prefix("duckdb:///");
    local_path(path, project)?.filter(|_| !path.starts_with(":memory:")).ok_or_else(|| {
        Error::usage("`url` is not a DuckDB database that lasts")
            .with_hint("give a file such as \"shop.duckdb\", or start with md: or ducklake:")
    })
}

/// A secret can only follow a `?`, a `=` or a `//`. A digest stands for all from there on.
fn service_url(given: &str) -> String {
    match ["?", "=", "//"].iter().filter_map(|sign| given.find(sign)).min() {
        None => format!("duckdb://{given}"),
        Some(end) if given[end..].starts_with('?') => format!("duckdb://{}", &given[..end]),
        Some(end) => {
            let digest = xxhash_rust::xxh3::xxh3_64(given.as_bytes()) as u16;
            format!("duckdb://{}{digest:04x}", &given[..end])
        }
    }
}

/// The URL without its user and settings, and what follows the scheme.
fn snowflake(given: &str) -> Result<(String, &str)> {
    let parts = || {
        let address = given.strip_prefix("snowflake://")?;
        let place = address.rsplit_once('@').map_or(address, |(_, place)| place);
        let (account, rest) = place.split('?').next()?.split_once('/')?;
        let database = rest.split('/').next().filter(|database| !database.is_empty())?;
        Some((format!("snowflake://{account}/{database}").to_lowercase(), address))
    };
    parts().ok_or_else(|| {
        Error::usage("`url` does not name an account and a database")
            .with_hint("write snowflake://USER:PASSWORD@ACCOUNT/DATABASE?warehouse=NAME&role=NAME")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_string_passes_through_and_is_named_without_its_secret() -> Result<()> {
        for (url, name) in [
            ("md:shop?motherduck_token=hunter2", "duckdb://md:shop/"),
            ("ducklake:catalog.ducklake", "duckdb://ducklake:catalog.ducklake/"),
            ("ducklake:postgres:dbname=lake password=hunter2", "duckdb://ducklake:postgres:dbname"),
            ("ducklake:postgresql://me:hunter2@db/lake", "duckdb://ducklake:postgresql:"),
        ] {
            let given = Secret(url.to_owned());
            let config =
                WarehouseConfig::new(Product::DuckDb, &given, None, BTreeMap::new(), "/".as_ref())?;
            assert_eq!(config.address, given);
            assert!(
                format!("{}/", config.url).starts_with(name) && !config.url.contains("hunter2")
            );
        }
        Ok(())
    }
}
