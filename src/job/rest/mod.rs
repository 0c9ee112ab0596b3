//! The keys of the `rest_api` source: dlt's `client` in `[source]`, and an `endpoint` in each resource.

mod endpoint;
mod paginator;
mod path;
mod template;

use std::collections::BTreeMap;
use std::num::{NonZeroU8, NonZeroU16};
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use url::Url;

pub use endpoint::{Body, Endpoint, EndpointKeys};
pub use paginator::{Counter, Found, Paginator, Target, Way};
pub use path::{JsonPath, Step};
pub use template::{Part, Placeholder, as_segment, as_text, join};

use super::toml_file::WordOr;
use super::{Size, Span};
use crate::error::{Error, Result};
use crate::storage::Secret;
use paginator::PaginatorKeys;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RestConfig {
    /// Where paths start.
    pub base_url: Url,
    /// For every endpoint.
    #[serde(default)]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    headers: toml::Table,
    /// For every endpoint that has none of its own.
    auth: Option<Auth>,
    /// For every endpoint that has none of its own. By default it is detected.
    paginator: Option<WordOr<String, PaginatorKeys>>,
    /// For one whole reply. By default "2m".
    timeout: Option<Span>,
    /// For a request that meets a passing fault. By default 5.
    max_attempts: Option<NonZeroU8>,
    /// Requests under way at once. By default 16.
    concurrency: Option<NonZeroU16>,
    /// After decompression. By default "256MB".
    max_reply_size: Option<Size>,
    /// Such as "10/s" or "600/min".
    pub rate_limit: Option<Rate>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Auth {
    /// A fixed token in the Authorization header.
    Bearer { token: Secret },
    /// A key in a header, a param or a cookie.
    ApiKey {
        api_key: Secret,
        name: Option<String>,
        #[serde(default)]
        location: KeyLocation,
    },
    /// A user and a password.
    HttpBasic { username: Secret, password: Option<Secret> },
    /// OAuth2 tokens for the client's id and secret.
    Oauth2ClientCredentials(OAuth),
    /// OAuth2 tokens for a refresh token, which is kept in `token_file`.
    Oauth2RefreshToken(OAuth),
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    pub access_token_url: Url,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    #[serde(default)]
    pub client_auth: ClientAuth,
    pub scope: Option<String>,
    #[serde(default)]
    pub access_token_request_data: BTreeMap<String, Secret>,
    pub default_token_expiration: Option<u32>,
    /// The first one, for as long as there is no `token_file` yet.
    pub refresh_token: Option<Secret>,
    pub token_file: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    #[default]
    Body,
    Basic,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeyLocation {
    #[default]
    Header,
    #[serde(alias = "param")]
    Query,
    Cookie,
}

/// So many requests in any stretch of time of this length.
#[derive(Debug, Clone, Copy)]
pub struct Rate(pub usize, pub Duration);

impl RestConfig {
    pub(super) fn validated(mut self) -> Result<Self> {
        let url = &mut self.base_url;
        if !matches!(url.scheme(), "http" | "https")
            || !url.username().is_empty()
            || url.query().is_some()
        {
            return Err(Error::usage(
                "`base_url` must be an http(s) URL with no user and no query",
            )
            .with_hint("put those into `auth` and the endpoints' `params`"));
        }
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("");
        }
        Ok(self)
    }

    /// For one whole reply.
    pub fn timeout(&self) -> Span {
        self.timeout.unwrap_or(Span(Duration::from_mins(2)))
    }

    pub fn max_attempts(&self) -> usize {
        self.max_attempts.map_or(5, NonZeroU8::get).into()
    }

    pub fn concurrency(&self) -> usize {
        self.concurrency.map_or(16, NonZeroU16::get).into()
    }

    pub fn max_reply_bytes(&self) -> u64 {
        self.max_reply_size.map_or(256_000_000, |size| size.0)
    }
}

impl Auth {
    fn check(&self) -> Result<()> {
        let problem = match self {
            Self::Oauth2RefreshToken(keys) if keys.token_file.is_none() => {
                "`oauth2_refresh_token` needs a `token_file`, since the server may replace the token"
            }
            Self::Oauth2ClientCredentials(keys)
                if keys.token_file.is_some() || keys.refresh_token.is_some() =>
            {
                "`refresh_token` and `token_file` go with type = \"oauth2_refresh_token\""
            }
            _ => return Ok(()),
        };
        Err(Error::usage(problem))
    }
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = |text: &str| {
            let (count, span) = text.split_once('/')?;
            let span = span.trim();
            let one = if span.starts_with(char::is_alphabetic) { "1" } else { "" };
            let count = count.trim().parse().ok().filter(|count| *count > 0)?;
            Some(Self(count, Span::parse(&format!("{one}{span}"))?.0))
        };
        toml::Value::deserialize(deserializer)?.as_str().and_then(read).ok_or_else(|| {
            de::Error::custom("expected a rate such as \"10/s\", \"600/min\" or \"100/10s\"")
        })
    }
}
