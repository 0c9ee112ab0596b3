//! The HTTP server: who may call it, and where calls go. `docs/daemon.md` lists them.

mod history;
mod jobs;
mod pages;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State as With};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::Mailbox;
use super::supervisor::Supervisor;
use crate::error::{At, Error, Result};
use crate::job::Project;
use crate::storage::{Secret, http, runtime};
use crate::telemetry::{Metrics, Telemetry};

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8484);
const MIN_TOKEN_BYTES: usize = 16;

type Reply = (StatusCode, Json<Value>);

pub struct Api {
    mailbox: Mailbox,
    state: PathBuf,
    metrics: Option<Arc<Metrics>>,
    token: Option<Secret>,
}

/// None if no address was asked for and the usual one is taken, as by another project's daemon.
pub fn start(
    project: &Project,
    address: Option<SocketAddr>,
    mailbox: Mailbox,
    telemetry: &Telemetry,
) -> Result<Option<SocketAddr>> {
    let asked = address.or(project.daemon().listen);
    let (address, token) = (asked.unwrap_or(DEFAULT_ADDRESS), project.daemon().token.clone());
    let token = token.or(crate::variable("FRESHET_API_TOKEN").map(Secret));
    if token.as_ref().map_or(!address.ip().is_loopback(), |token| token.0.len() < MIN_TOKEN_BYTES) {
        return Err(Error::usage(format!(
            "the API on {address} needs a token of at least {MIN_TOKEN_BYTES} characters"
        ))
        .with_hint("set FRESHET_API_TOKEN, or `token` under [daemon] in freshet.toml"));
    }
    let listener = match TcpListener::bind(address) {
        Err(_) if asked.is_none() => return Ok(None),
        bound => bound.at(format!("cannot listen on {address}"))?,
    };
    let (address, state, metrics) =
        (listener.local_addr()?, project.state.clone(), telemetry.metrics.clone());
    let api = Arc::new(Api { mailbox, state, metrics, token });
    let router = Router::new()
        .route("/api/jobs", get(jobs::all))
        .route("/api/jobs/{job}", get(jobs::one))
        .route("/api/jobs/{job}/{action}", post(jobs::act))
        .route("/api/jobs/{job}/packages/{number}/{action}", post(jobs::act_on_package))
        .route("/api/runs", get(history::runs))
        .route("/api/runs/{run}", get(history::run))
        .route("/api/charts", get(history::charts))
        .route("/api/tables", get(history::tables))
        .route("/api/lineage", get(history::lineage))
        .route("/api/skipped", get(history::skipped))
        .route("/metrics", get(scrape))
        .route_layer(middleware::from_fn_with_state(api.clone(), guard))
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .with_state(api)
        .merge(pages::router());
    let _inside = runtime()?.enter();
    listener.set_nonblocking(true)?;
    tokio::spawn(axum::serve(tokio::net::TcpListener::from_std(listener)?, router).into_future());
    Ok(Some(address))
}

pub fn check_health(address: Option<SocketAddr>) -> Result<()> {
    let mut address = address.unwrap_or(DEFAULT_ADDRESS);
    if address.ip().is_unspecified() {
        address.set_ip(DEFAULT_ADDRESS.ip());
    }
    let request =
        http::request(reqwest::Method::GET, &format!("http://{address}/healthz").parse()?)?;
    let silent = |error| {
        http::broken(error)
            .with_hint("is `freshet daemon` running? If it listens elsewhere, give --listen")
    };
    runtime()?.block_on(async { http::text(request.send().await.map_err(silent)?).await.map(drop) })
}

fn ok(body: impl Serialize) -> Reply {
    (StatusCode::OK, Json(json!(body)))
}

async fn blocking(work: impl FnOnce() -> Result<Reply> + Send + 'static) -> Reply {
    let outcome = tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
    outcome.unwrap_or_else(|error| refuse(StatusCode::SERVICE_UNAVAILABLE, &error.cause))
}

fn refuse(status: StatusCode, why: &str) -> Reply {
    (status, Json(json!({"error": why})))
}

impl Api {
    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Supervisor) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = oneshot::channel();
        self.mailbox.post(|supervisor| {
            if !sender.is_closed() {
                let _ = sender.send(question(supervisor));
            }
        });
        tokio::time::timeout(Duration::from_secs(5), answer).await.ok()?.ok()
    }

    async fn reply(
        &self,
        question: impl FnOnce(&mut Supervisor) -> Reply + Send + 'static,
    ) -> Reply {
        self.ask(question).await.unwrap_or_else(|| {
            refuse(StatusCode::SERVICE_UNAVAILABLE, "the daemon does not answer")
        })
    }

    fn refusal(&self, headers: &HeaderMap) -> Option<Reply> {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
        let host = header("host").unwrap_or_default();
        let is_foreign = header("origin")
            .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, own)| own != host))
            || header("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"));
        // Another site can point a name of its own at this address, but it cannot know the token.
        let is_loopback = |name: &str| {
            name == "localhost"
                || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        };
        let is_own_name = host.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(is_loopback));
        let given = header("authorization")
            .and_then(|value| value.strip_prefix("Bearer "))
            .unwrap_or_default();
        match &self.token {
            _ if is_foreign => {
                Some(refuse(StatusCode::FORBIDDEN, "pages of other sites may not use this API"))
            }
            None => (!is_own_name).then(|| {
                refuse(StatusCode::FORBIDDEN, "without a token, this API answers only to localhost")
            }),
            Some(token) => (!is_same(given, &token.0)).then(|| {
                refuse(StatusCode::UNAUTHORIZED, "send the token as `Authorization: Bearer TOKEN`")
            }),
        }
    }
}

/// Its time does not tell how much of a guess was right.
fn is_same(given: &str, token: &str) -> bool {
    given
        .bytes()
        .zip(token.bytes())
        .fold(given.len() ^ token.len(), |difference, (a, b)| difference | usize::from(a ^ b))
        == 0
}

async fn guard(With(api): With<Arc<Api>>, request: Request, next: Next) -> Response {
    match api.refusal(request.headers()) {
        Some(refusal) => refusal.into_response(),
        None => (
            [("cache-control", "no-store"), ("x-content-type-options", "nosniff")],
            next.run(request).await,
        )
            .into_response(),
    }
}

async fn ready(With(api): With<Arc<Api>>) -> Reply {
    api.reply(|supervisor| match supervisor.with_state(|state| state.version()) {
        _ if supervisor.stopping.is_some() => {
            refuse(StatusCode::SERVICE_UNAVAILABLE, "the daemon is stopping")
        }
        None => refuse(StatusCode::SERVICE_UNAVAILABLE, "the state cannot be used"),
        Some(_) => ok(json!({"status": "ready"})),
    })
    .await
}

async fn alive(With(api): With<Arc<Api>>) -> Reply {
    api.reply(|_| ok(json!({"status": "ok"}))).await
}

async fn scrape(With(api): With<Arc<Api>>) -> Response {
    match tokio::task::spawn_blocking(move || api.metrics.as_ref()?.as_prometheus_text().ok()).await
    {
        Ok(Some(text)) => ([("content-type", prometheus::TEXT_FORMAT)], text).into_response(),
        _ => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}
