//! The HTTP API. `docs/daemon.md` lists its calls.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::extract::{Path, Query, Request, State as With};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::Mailbox;
use super::entry::Entry;
use super::supervisor::Supervisor;
use crate::error::{At, Error, Result};
use crate::job::Project;
use crate::run::Cause;
use crate::storage::{Secret, http, runtime};

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8484);
const MIN_TOKEN_BYTES: usize = 16;

type Reply = (StatusCode, Json<Value>);

struct Api {
    mailbox: Mailbox,
    token: Option<Secret>,
}

/// None if no address was asked for and the usual one is taken, as by another project's daemon.
pub fn start(
    project: &Project,
    address: Option<SocketAddr>,
    mailbox: Mailbox,
) -> Result<Option<SocketAddr>> {
    let asked = address.or(project.daemon().listen);
    let (address, token) = (asked.unwrap_or(DEFAULT_ADDRESS), project.daemon().token.clone());
    let token = token.or(std::env::var("FRESHET_API_TOKEN").ok().map(Secret));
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
    let (address, api) = (listener.local_addr()?, Arc::new(Api { mailbox, token }));
    let router = Router::new()
        .route("/api/jobs", get(jobs))
        .route("/api/jobs/{job}", get(job))
        .route("/api/jobs/{job}/{action}", post(act))
        .route("/api/runs", get(runs))
        .layer(middleware::from_fn_with_state(api.clone(), guard))
        .route(
            "/healthz",
            get(|With(api): With<Arc<Api>>| async move {
                api.ask(|_| ok(json!({"status": "ok"}))).await
            }),
        )
        .route("/readyz", get(ready))
        .with_state(api);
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
    runtime()?
        .block_on(async { http::text(request.send().await.map_err(http::broken)?).await.map(drop) })
}

fn ok(body: Value) -> Reply {
    (StatusCode::OK, Json(body))
}

fn refuse(status: StatusCode, why: &str) -> Reply {
    (status, Json(json!({"error": why})))
}

impl Api {
    async fn ask(&self, question: impl FnOnce(&mut Supervisor) -> Reply + Send + 'static) -> Reply {
        let (sender, answer) = oneshot::channel();
        self.mailbox.post(|supervisor| {
            if !sender.is_closed() {
                let _ = sender.send(question(supervisor));
            }
        });
        let answer =
            tokio::time::timeout(Duration::from_secs(5), answer).await.ok().and_then(Result::ok);
        answer.unwrap_or_else(|| {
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
    api.ask(|supervisor| match supervisor.with_state(|state| state.version()) {
        _ if supervisor.stopping.is_some() => {
            refuse(StatusCode::SERVICE_UNAVAILABLE, "the daemon is stopping")
        }
        None => refuse(StatusCode::SERVICE_UNAVAILABLE, "the state cannot be used"),
        Some(_) => ok(json!({"status": "ready"})),
    })
    .await
}

async fn jobs(With(api): With<Arc<Api>>) -> Reply {
    api.ask(|supervisor| {
        supervisor.read_records();
        let broken = supervisor
            .files
            .errors
            .keys()
            .filter(|name| supervisor.project.require_job(name).is_ok());
        let names = std::collections::BTreeSet::from_iter(supervisor.entries.keys().chain(broken));
        ok(names.into_iter().filter_map(|name| supervisor.describe(name)).collect())
    })
    .await
}

async fn job(With(api): With<Arc<Api>>, Path(name): Path<String>) -> Reply {
    api.ask(move |supervisor| {
        supervisor.read_records();
        supervisor.describe(&name).map_or(refuse(StatusCode::NOT_FOUND, "there is no such job"), ok)
    })
    .await
}

async fn act(With(api): With<Arc<Api>>, Path((name, action)): Path<(String, String)>) -> Reply {
    api.ask(move |supervisor| supervisor.act(&name, &action)).await
}

#[derive(Deserialize)]
struct Filter {
    job: Option<String>,
    limit: Option<u32>,
}

async fn runs(With(api): With<Arc<Api>>, Query(Filter { job, limit }): Query<Filter>) -> Reply {
    api.ask(move |supervisor| {
        let runs = supervisor.with_state(|state| {
            state.recent_runs::<Value>(job.as_deref(), limit.unwrap_or(20).min(1000))
        });
        runs.map_or(refuse(StatusCode::SERVICE_UNAVAILABLE, "the state cannot be used"), |runs| {
            ok(runs.into())
        })
    })
    .await
}

impl Supervisor {
    fn act(&mut self, name: &str, action: &str) -> Reply {
        let Some(entry) = self.entries.get_mut(name) else {
            return refuse(StatusCode::NOT_FOUND, "there is no such job");
        };
        let status = match action {
            "run" if self.stopping.is_some() => {
                return refuse(StatusCode::SERVICE_UNAVAILABLE, "the daemon is stopping");
            }
            "run" => {
                entry.request(Cause::Api, Duration::ZERO);
                StatusCode::ACCEPTED
            }
            "cancel" => {
                if !self.cancel(name) {
                    return refuse(StatusCode::CONFLICT, "the job is neither running nor queued");
                }
                StatusCode::ACCEPTED
            }
            "pause" | "resume" => {
                entry.record.is_paused = action == "pause";
                self.with_state(|state| state.set_paused(name, action == "pause"))
                    .map_or(StatusCode::SERVICE_UNAVAILABLE, |()| StatusCode::OK)
            }
            _ => {
                return refuse(
                    StatusCode::NOT_FOUND,
                    "the actions are run, cancel, pause and resume",
                );
            }
        };
        (status, Json(self.describe(name).into()))
    }

    fn describe(&self, name: &str) -> Option<Value> {
        let error = self.files.errors.get(name);
        let Some(Entry { job, record, running, next_tick, failures, waiting, .. }) =
            self.entries.get(name)
        else {
            return error.map(|error| json!({"job": name, "state": "broken", "file_error": error}));
        };
        let state = match (running, self.entries[name].ready_at()) {
            (Some(running), _) => {
                if running.is_hung {
                    "hung"
                } else {
                    "running"
                }
            }
            (None, Some(due)) if due <= std::time::Instant::now() => "queued",
            _ => "idle",
        };
        let run = running.as_ref().map(|run| {
            let (done, total) = (run.progress.done_bytes.load(Relaxed), run.progress.total_bytes.load(Relaxed));
            json!({"trigger": run.cause, "started_at": run.started_at, "done_bytes": done, "total_bytes": total})
        });
        Some(json!({
            "job": name,
            "trigger": job.trigger.to_string(),
            "state": state,
            "is_paused": record.is_paused,
            "failures": failures,
            "run": run,
            "next_tick": next_tick,
            "last_success": record.success.map(|(_, end)| end),
            "files_waiting": waiting,
            "file_error": error,
        }))
    }
}
