//! The calls that look at jobs, or act on them.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State as With};
use axum::http::StatusCode;
use serde_json::json;

use super::{Api, Reply, blocking, ok, refuse};
use crate::daemon::Event;
use crate::daemon::supervisor::Supervisor;
use crate::run::{self, Cause, RunStatus};

fn no_such_job() -> Reply {
    refuse(StatusCode::NOT_FOUND, "there is no such job")
}

pub async fn all(With(api): With<Arc<Api>>) -> Reply {
    api.reply(|supervisor| ok(supervisor.statuses(None))).await
}

pub async fn one(With(api): With<Arc<Api>>, Path(name): Path<String>) -> Reply {
    api.reply(move |supervisor| supervisor.statuses(Some(&name)).pop().map_or_else(no_such_job, ok))
        .await
}

pub async fn act(With(api): With<Arc<Api>>, Path((name, action)): Path<(String, String)>) -> Reply {
    api.reply(move |supervisor| supervisor.act(&name, &action)).await
}

/// It answers once the work is done, which may have to wait for a run.
pub async fn act_on_package(
    With(api): With<Arc<Api>>,
    Path((name, number, action)): Path<(String, u64, String)>,
) -> Reply {
    let job =
        api.ask(move |supervisor| supervisor.entries.get(&name).map(|entry| entry.job.clone()));
    let Some(job) = job.await.flatten() else { return no_such_job() };
    blocking(move || {
        let (report, outcome) = match &*action {
            "retry" => run::manage(&job, &api.state, false, |run| run.retry(number, None)),
            "abort" => run::manage(&job, &api.state, false, |run| run.abort(number)),
            _ => return Ok(refuse(StatusCode::NOT_FOUND, "the actions are retry and abort")),
        };
        let reply = match outcome {
            Ok(()) => ok(json!({"notes": report.notes})),
            Err(error) => {
                (StatusCode::CONFLICT, Json(json!({"error": error.cause, "hint": error.hint})))
            }
        };
        api.mailbox.post(move |supervisor| match report.status {
            RunStatus::Running => report
                .notes
                .iter()
                .for_each(|note| supervisor.say(&format!("{}: {note}", report.job))),
            _ => supervisor.tell(Event::Ran(&report)),
        });
        Ok(reply)
    })
    .await
}

impl Supervisor {
    fn act(&mut self, name: &str, action: &str) -> Reply {
        let Some(entry) = self.entries.get_mut(name) else {
            return self
                .files
                .errors
                .get(name)
                .map_or_else(no_such_job, |error| refuse(StatusCode::CONFLICT, &error.cause));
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
        (status, ok(self.statuses(Some(name)).pop()).1)
    }
}
