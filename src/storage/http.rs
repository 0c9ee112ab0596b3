//! Every request to a store, to Entra ID or to Fabric goes through [`send`].

use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBuilder};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, header, redirect};
use serde_json::Value;
use url::{Position, Url};

use super::location::is_on_this_host;
use super::{Audience, Identity};
use crate::error::{Error, Kind, Result};

/// The run tries again too, so these only cover a hiccup.
const MAX_RETRIES: usize = 4;
const LONGEST_WAIT: Duration = Duration::from_mins(2);

/// It follows no redirect, so no credential reaches another host.
pub fn request(method: Method, url: &Url) -> Result<RequestBuilder> {
    request_by(false, method, url)
}

/// For an API, whose replies may be compressed. The caller sets the time limit.
pub fn api_request(method: Method, url: &Url) -> Result<RequestBuilder> {
    request_by(true, method, url)
}

fn request_by(is_api: bool, method: Method, url: &Url) -> Result<RequestBuilder> {
    static CLIENTS: [OnceLock<reqwest::Result<Client>>; 8] = [const { OnceLock::new() }; 8];
    let (is_direct, is_plain) = (is_on_this_host(url), url.scheme() == "http");
    let client = CLIENTS
        [4 * usize::from(is_api) + 2 * usize::from(is_direct) + usize::from(is_plain)]
    .get_or_init(|| {
        let builder = Client::builder()
            .user_agent(concat!("freshet/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .http1_only()
            .connect_timeout(Duration::from_secs(10));
        // A stored file must come as it is, whatever its Content-Encoding.
        let builder = if is_api {
            builder
        } else {
            builder.no_gzip().no_deflate().read_timeout(Duration::from_mins(2))
        };
        // Reading the system's certificates takes longer than a small load.
        let builder = if is_plain { builder.tls_certs_only([]) } else { builder };
        if is_direct { builder.no_proxy() } else { builder }.build()
    });
    Ok(client
        .as_ref()
        .map_err(|error| Error::system(root_cause(error)))?
        .request(method, url.clone()))
}

/// Repeats a request that meets a passing fault, signing it afresh each time.
pub async fn send(
    build: impl Fn() -> Result<RequestBuilder>,
    signer: Option<(&Identity, Audience)>,
) -> Result<Response> {
    let mut pauses = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_times(MAX_RETRIES)
        .with_jitter()
        .build();
    let mut has_renewed = false;
    loop {
        let (mut request, mut token) = (build()?, None);
        if let Some((identity, audience)) = signer {
            request = request.bearer_auth(&token.insert(identity.token(audience).await?).0);
        }
        let (failure, asked) = match request.send().await {
            Ok(response) if is_passing(response.status()) => {
                let asked = retry_after(&response);
                (refusal(response).await, asked)
            }
            Ok(response) => {
                match signer.zip(token).filter(|_| is_denial(response.status()) && !has_renewed) {
                    Some(((identity, audience), token)) => {
                        identity.forget(audience, &token).await;
                        has_renewed = true;
                        continue;
                    }
                    None => return Ok(response),
                }
            }
            Err(error) => (broken(error), None),
        };
        let pause = pauses.next().filter(|_| failure.kind == Kind::Unavailable).ok_or(failure)?;
        tokio::time::sleep(asked.unwrap_or_default().max(pause)).await;
        has_renewed = false;
    }
}

pub fn is_passing(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502..=599)
}

pub fn is_denial(status: StatusCode) -> bool {
    matches!(status.as_u16(), 401 | 403)
}

pub fn retry_after(response: &Response) -> Option<Duration> {
    Some(asked_wait(response.headers())?.min(LONGEST_WAIT))
}

/// `Retry-After` holds seconds or a date.
pub fn asked_wait(headers: &header::HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

/// The library's own message holds the query, and with it any signature.
pub fn broken(error: reqwest::Error) -> Error {
    let host = error
        .url()
        .map_or("the server", |url| &url[Position::BeforeHost..Position::AfterPort])
        .to_owned();
    let kind = if error.is_builder() { Kind::Usage } else { Kind::Unavailable };
    Error::new(kind, format!("no answer from {host}: {}", root_cause(&error.without_url())))
}

/// For a reply whose body is of no use.
pub fn expect_success(status: reqwest::StatusCode) -> Result<()> {
    if status.is_success() {
        Ok(())
    } else {
        Err(Error::system(format!("the server answered {status}")))
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Keeps only the codes and the message, since some servers repeat the credentials in the rest.
pub async fn refusal(response: Response) -> Error {
    let (status, url) = (response.status(), response.url().clone());
    let body = response.text().await.unwrap_or_default();
    let json: Value = body.parse().unwrap_or_default();
    let paths = [
        "/errorCode",
        "/message",
        "/moreDetails/0/errorCode",
        "/moreDetails/0/message",
        "/error/code",
        "/error/message",
        "/error_description",
    ];
    let element = |name| Some(body.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let said = paths
        .map(|path| json.pointer(path)?.as_str())
        .into_iter()
        .chain(["Code", "Message"].map(element));
    let said: Vec<&str> = said.filter_map(|text| text?.lines().next()).collect();
    let is_passing = is_passing(status) || said.contains(&"RequestTimeout");
    let cause = format!("{}{} answered {status}: {}", url.authority(), url.path(), said.join(": "));
    Error::new(
        if is_passing { Kind::Unavailable } else { Kind::System },
        cause.trim_end_matches([':', ' ']),
    )
    .with_hint_by(&[(
        &["AADSTS7000215", "AADSTS7000222"],
        "`client_secret` takes the secret's Value, not its ID; if it has expired, make a new one in Entra ID",
    )])
}

/// The body of a reply that must be a success.
pub async fn text(response: Response) -> Result<String> {
    match response.status().is_success() {
        true => response.text().await.map_err(broken),
        false => Err(refusal(response).await),
    }
}
