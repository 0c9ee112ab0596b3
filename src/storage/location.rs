//! Where a folder is: on a local disk, or in a cloud store with the means to get in.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use url::{Host, Url};

use super::{Credentials, Identity};
use crate::error::{Error, Result};

const ONELAKE: &str = "onelake.dfs.fabric.microsoft.com";
const AZURE_DOMAINS: [&str; 3] = ["windows.net", "usgovcloudapi.net", "chinacloudapi.cn"];
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'#').add(b'?').add(b'\\');

#[derive(Debug, Clone)]
pub enum Location {
    Local(PathBuf),
    Cloud(Box<Cloud>),
}

#[derive(Debug, Clone)]
pub struct Cloud {
    pub service: Service,
    /// Of an Azure account, in its `dfs` form.
    pub(super) host: String,
    /// Or bucket, or workspace.
    pub container: String,
    /// Without a slash at either end. In OneLake it starts with the item, then Files or Tables.
    pub path: String,
    pub access: Access,
    pub identity: Arc<Identity>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Service {
    OneLake,
    Azure,
    S3,
    Gcs,
}

/// The keys beside a cloud URL.
#[derive(Debug, Clone, Default)]
pub struct Access {
    pub account: Option<String>,
    pub region: Option<String>,
    pub endpoint: Option<Url>,
    pub api_endpoint: Option<Url>,
}

impl std::fmt::Display for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::OneLake => "OneLake",
            Self::Azure => "Azure Storage",
            Self::S3 => "S3",
            Self::Gcs => "Google Cloud Storage",
        })
    }
}

impl Location {
    pub fn join(&self, path: &str) -> Self {
        match self {
            Self::Local(folder) => Self::Local(folder.join(path)),
            Self::Cloud(cloud) => {
                let path = format!("{}/{path}", cloud.path).trim_matches('/').to_owned();
                Self::Cloud(Box::new(Cloud { path, ..*cloud.clone() }))
            }
        }
    }

    pub fn service(&self) -> Option<Service> {
        if let Self::Cloud(cloud) = self { Some(cloud.service) } else { None }
    }

    pub fn as_local(&self) -> Option<&Path> {
        if let Self::Local(folder) = self { Some(folder) } else { None }
    }

    pub fn as_onelake(&self) -> Option<&Cloud> {
        match self {
            Self::Cloud(cloud) if cloud.service == Service::OneLake => Some(cloud),
            _ => None,
        }
    }

    /// One spelling for each place, with no secret and no slash at the end.
    pub fn url(&self) -> String {
        let escape = |text| utf8_percent_encode(text, ESCAPED).to_string();
        let url = match self {
            Self::Local(folder) => {
                Url::from_file_path(folder).map(String::from).unwrap_or_default()
            }
            Self::Cloud(cloud) => {
                let (container, path) = (escape(&cloud.container), escape(&cloud.path));
                match cloud.service {
                    Service::OneLake | Service::Azure => {
                        format!("abfss://{container}@{}/{path}", cloud.host)
                    }
                    Service::S3 => format!("s3://{container}/{path}"),
                    Service::Gcs => format!("gs://{container}/{path}"),
                }
            }
        };
        url.trim_end_matches('/').to_owned()
    }
}

impl Cloud {
    /// No error repeats the URL, since someone may have typed a secret into it.
    pub fn parse(
        url: &str,
        access: Access,
        credentials: Option<Credentials>,
        project: &Path,
    ) -> Result<Self> {
        let (service, host, container, path) = parts(url.trim(), &access)?;
        let path = match service {
            Service::OneLake => onelake_path(&path)?,
            _ => path.trim_matches('/').to_owned(),
        };
        if container.is_empty() || object_store::path::Path::parse(&path).is_err() {
            return Err(Error::usage(
                "`url` lacks its container, or has an empty, `.` or `..` part",
            ));
        }
        let credentials = Credentials::for_service(credentials, service)?;
        for endpoint in access.endpoint.iter().chain(&access.api_endpoint) {
            // A signature can only be replayed, while a token would open everything.
            check_endpoint(endpoint, credentials.is_entra() || service == Service::Gcs)?;
        }
        let identity = Arc::new(Identity::new(credentials, project));
        Ok(Self { service, host, container, path, access, identity })
    }

    /// The item, and the path within it.
    pub fn item(&self) -> (&str, &str) {
        self.path.split_once('/').unwrap_or((&self.path, ""))
    }
}

pub(super) fn check_endpoint(endpoint: &Url, carries_secrets: bool) -> Result<()> {
    let is_plain = endpoint.query().is_none()
        && endpoint.username().is_empty()
        && endpoint.password().is_none();
    match endpoint.scheme() {
        "https" if is_plain => Ok(()),
        "http" if is_plain && (!carries_secrets || is_on_this_host(endpoint)) => Ok(()),
        _ => Err(Error::usage("an endpoint must be an https:// URL with no password or query")),
    }
}

pub(super) fn is_on_this_host(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_link_local(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        other => other == Some(Host::Domain("localhost")),
    }
}

/// The service, host, container and path. A URL library would refuse a workspace's name as it is typed.
fn parts(url: &str, access: &Access) -> Result<(Service, String, String, String)> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (scheme, (authority, path)) =
        (scheme.to_ascii_lowercase(), rest.split_once('/').unwrap_or((rest, "")));
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    if scheme == "https" && matches!(authority, "app.fabric.microsoft.com" | "app.powerbi.com") {
        return match path.split(['/', '?']).collect::<Vec<_>>()[..] {
            ["groups", workspace, "lakehouses", item, ..] => {
                Ok((Service::OneLake, ONELAKE.to_owned(), workspace.to_owned(), item.to_owned()))
            }
            _ => Err(Error::usage("`url` is a page of the portal, but not that of a lakehouse")),
        };
    }
    if path.contains('?') || authority.contains([':', '?']) {
        return Err(Error::usage("`url` cannot have a password, a port or a query")
            .with_hint("use `credentials` and `endpoint` for those"));
    }
    let (host, container, path) = match (scheme.as_str(), authority.rsplit_once('@')) {
        ("s3" | "s3a", None) => {
            return Ok((Service::S3, String::new(), authority.to_owned(), path.to_owned()));
        }
        ("gs" | "gcs", None) => {
            return Ok((Service::Gcs, String::new(), authority.to_owned(), path.to_owned()));
        }
        ("abfss" | "abfs" | "az" | "wasbs", Some((container, host))) => {
            (host.to_owned(), container, path)
        }
        ("abfss" | "abfs" | "az", None) => {
            let account = access.account.as_ref().ok_or_else(|| {
                Error::usage("`url` does not name the storage account").with_hint(
                    "set `account`, or write abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH",
                )
            })?;
            (format!("{account}.dfs.core.windows.net"), authority, path)
        }
        ("https", None) => {
            let (container, path) = path.split_once('/').unwrap_or((path, ""));
            (authority.to_owned(), container, path)
        }
        _ => Default::default(),
    };
    let host = host.to_ascii_lowercase().replacen(".blob.", ".dfs.", 1);
    let is_name = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
    let service = match host.split_once(".dfs.").filter(|_| is_name).map(|(_, domain)| domain) {
        Some("fabric.microsoft.com") => Service::OneLake,
        Some(domain) if AZURE_DOMAINS.iter().any(|known| domain == format!("core.{known}")) => {
            Service::Azure
        }
        _ => {
            return Err(Error::usage("`url` names no store that freshet knows").with_hint(format!(
                "give a folder, or a URL such as abfss://WORKSPACE@{ONELAKE}/NAME.Lakehouse/Files, \
                 abfss://CONTAINER@ACCOUNT.dfs.core.windows.net, s3://BUCKET or gs://BUCKET"
            )));
        }
    };
    Ok((service, host, decoded(container), decoded(path)))
}

fn onelake_path(path: &str) -> Result<String> {
    let mut parts: Vec<&str> = path.trim_matches('/').split('/').collect();
    parts.extend((parts.len() == 1).then_some("Files"));
    match ["Files", "Tables"].into_iter().find(|area| area.eq_ignore_ascii_case(parts[1])) {
        Some(area) if !parts[0].is_empty() => parts[1] = area,
        _ => {
            return Err(Error::usage(
                "a OneLake `url` goes on with the lakehouse, and then Files or Tables",
            ));
        }
    }
    Ok(parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelt(url: &str) -> Result<String> {
        let access = Access { account: Some("acme".to_owned()), ..Access::default() };
        let credentials = match url.get(..2) {
            Some("s3" | "gs") => Credentials::Anonymous {},
            _ => Credentials::AzureCli { tenant_id: None },
        };
        Ok(Location::Cloud(Cloud::parse(url, access, Some(credentials), Path::new("/"))?.into())
            .url())
    }

    #[test]
    fn each_place_has_one_spelling() {
        let lakehouse =
            "abfss://Sales%20v2.1@onelake.dfs.fabric.microsoft.com/My%20Lake.Lakehouse/Files";
        for (url, spelling) in [
            (
                "abfss://Sales v2.1@onelake.dfs.fabric.microsoft.com/My Lake.Lakehouse/files/",
                lakehouse,
            ),
            (
                "https://onelake.blob.fabric.microsoft.com/Sales%20v2.1/My%20Lake.Lakehouse",
                lakehouse,
            ),
            (
                "https://app.fabric.microsoft.com/groups/a/lakehouses/b?experience=x",
                "abfss://a@onelake.dfs.fabric.microsoft.com/b/Files",
            ),
            (
                "abfss://a@westus-onelake.dfs.fabric.microsoft.com/b/Tables",
                "abfss://a@westus-onelake.dfs.fabric.microsoft.com/b/Tables",
            ),
            ("az://raw/x", "abfss://raw@acme.dfs.core.windows.net/x"),
            ("https://acme.blob.core.windows.net/raw", "abfss://raw@acme.dfs.core.windows.net"),
            ("s3a://bucket/100%/", "s3://bucket/100%25"),
            ("gs://bucket", "gs://bucket"),
        ] {
            assert_eq!(spelt(url).ok().as_deref(), Some(spelling));
        }
    }

    #[test]
    fn other_hosts_and_secrets_are_refused_without_an_echo() {
        for url in [
            "https://acme.blob.core.windows.net/raw?sig=hunter2",
            "s3://key:hunter2@bucket/x",
            "https://hunter2.dfs.fabric.microsoft.com.example.org/a/b/Files",
            "abfss://a@onelake.dfs.fabric.microsoft.com/b/hunter2",
            "s3://bucket/../hunter2",
            "ftp://hunter2/x",
        ] {
            assert!(spelt(url).is_err_and(|error| !error.to_string().contains("hunter2")), "{url}");
        }
    }
}
