//! Where files lie, and how to get at them.

use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::error::{Error, Result};
use crate::storage::{Access, Cloud, Credentials, Location};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PlaceKeys {
    /// A folder, a file:// URL or a cloud URL.
    url: String,
    /// For a cloud URL.
    credentials: Option<Credentials>,
    /// The Azure storage account, if the URL does not name it.
    account: Option<String>,
    /// The S3 bucket's region.
    region: Option<String>,
    /// In place of the store's usual address.
    endpoint: Option<Url>,
    /// In place of the Fabric API's usual address.
    api_endpoint: Option<Url>,
}

impl PlaceKeys {
    pub fn locate(self, project: &Path) -> Result<Location> {
        let Self { url, credentials, account, region, endpoint, api_endpoint } = self;
        locate(&url, Access { account, region, endpoint, api_endpoint }, credentials, project)
    }
}

pub(super) fn locate(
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
pub(super) fn local_path(url: &str, project: &Path) -> Result<Option<PathBuf>> {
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
