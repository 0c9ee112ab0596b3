//! Where files lie, and how to get at them.

use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use url::Url;

use super::check_name;
use crate::error::{Error, Result};
use crate::fabric::notebook;
use crate::storage::{Access, Cloud, Credentials, Location};

#[derive(Debug, Clone)]
pub struct DestinationConfig {
    pub root: Location,
    pub dataset: String,
    /// The lakehouse schema in which the tables show.
    pub schema: String,
    pub shortcuts: bool,
    pub sql_refresh: SqlRefresh,
    pub upkeep: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SqlRefresh {
    #[default]
    OnSchemaChange,
    Always,
    Never,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PlaceKeys {
    url: String,
    credentials: Option<Credentials>,
    account: Option<String>,
    region: Option<String>,
    endpoint: Option<Url>,
    api_endpoint: Option<Url>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DestinationKeys {
    #[serde(rename = "type", default)]
    kind: DestinationKind,
    pub url: String,
    pub dataset: String,
    pub credentials: Option<Credentials>,
    account: Option<String>,
    region: Option<String>,
    endpoint: Option<Url>,
    api_endpoint: Option<Url>,
    schema: Option<String>,
    shortcuts: Option<bool>,
    #[serde(default)]
    sql_refresh: SqlRefresh,
    upkeep: Option<bool>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum DestinationKind {
    #[default]
    Delta,
}

impl DestinationConfig {
    /// As the job names it. In a lakehouse's Tables/, the tables may lie elsewhere.
    pub fn dataset_location(&self) -> Location {
        self.root.join(&self.dataset)
    }

    pub fn is_in_lakehouse_tables(&self) -> bool {
        self.root.as_onelake().is_some_and(|cloud| cloud.item().1 == "Tables")
    }
}

impl PlaceKeys {
    pub fn locate(self, project: &Path) -> Result<Location> {
        let Self { url, credentials, account, region, endpoint, api_endpoint } = self;
        locate(&url, Access { account, region, endpoint, api_endpoint }, credentials, project)
    }
}

impl DestinationKeys {
    pub fn at(url: &str) -> Self {
        Self { url: url.to_owned(), dataset: "main".to_owned(), ..Self::default() }
    }

    pub fn validate(self, project: &Path) -> Result<DestinationConfig> {
        let Self {
            kind: DestinationKind::Delta,
            mut url,
            dataset,
            mut credentials,
            account,
            region,
            endpoint,
            api_endpoint,
            ..
        } = self;
        check_name("dataset", &dataset)?;
        if let Some(lakehouse) =
            local_path(&url, project)?.map_or(Ok(None), |path| notebook::url_of(&path))?
        {
            (url, credentials) = (lakehouse, credentials.or(Some(Credentials::FabricNotebook {})));
        }
        let root =
            locate(&url, Access { account, region, endpoint, api_endpoint }, credentials, project)?;
        if let Some(below) =
            root.as_onelake().and_then(|cloud| cloud.item().1.strip_prefix("Tables/"))
        {
            return Err(Error::usage("Fabric would not find tables that deep under Tables/")
                .with_hint(format!("end the `url` with Tables, and set schema = {below:?}")));
        }
        Ok(DestinationConfig {
            root,
            schema: self.schema.unwrap_or_else(|| dataset.clone()),
            dataset,
            shortcuts: self.shortcuts.unwrap_or(true),
            sql_refresh: self.sql_refresh,
            upkeep: self.upkeep.unwrap_or(true),
        })
    }
}

fn locate(
    url: &str,
    access: Access,
    credentials: Option<Credentials>,
    project: &Path,
) -> Result<Location> {
    match local_path(url, project)? {
        Some(_) if credentials.is_some() || access.endpoint.is_some() => {
            Err(Error::usage("`url` is a local folder, which takes no `credentials` or `endpoint`")
                .with_hint("a cloud URL starts with abfss://, https://, az://, s3:// or gs://"))
        }
        Some(path) => Ok(Location::Local(path)),
        None => Ok(Location::Cloud(Cloud::parse(url, access, credentials, project)?.into())),
    }
}

/// None for the URL of something else.
fn local_path(url: &str, project: &Path) -> Result<Option<PathBuf>> {
    let path = match url.split_once("://") {
        None if url.is_empty() => return Err(Error::usage("`url` is empty")),
        None => match (url.strip_prefix("~/"), std::env::home_dir()) {
            (Some(below), Some(home)) => home.join(below),
            _ => PathBuf::from(url),
        },
        Some(("file", _)) => {
            Url::parse(url).ok().and_then(|url| url.to_file_path().ok()).ok_or_else(|| {
                Error::usage("a file:// URL needs an absolute path, as in file:///data")
            })?
        }
        Some(_) => return Ok(None),
    };
    Ok(Some(absolute(project, &path)))
}

/// One spelling for each place, since state is kept by path. The place need not exist.
pub(super) fn absolute(root: &Path, path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for part in root.join(path).components() {
        if part == Component::ParentDir {
            resolved = resolved.canonicalize().unwrap_or(resolved);
            resolved.pop();
        } else {
            resolved.push(part);
        }
    }
    resolved
}
