//! `freshet daemon`, which prints runs on standard output, and the commands that deal with it.

use std::net::SocketAddr;

use chrono::{SecondsFormat, Utc};
use serde_json::json;

use super::text;
use crate::daemon::{self, Event};
use crate::error::{Error, Result};
use crate::job::Project;
use crate::run::{Report, RunStatus};
use crate::state::State;
use crate::telemetry::Telemetry;

#[derive(clap::Args)]
pub struct Address {
    /// The address of the HTTP API [default: 127.0.0.1:8484]
    #[arg(long, value_name = "ADDR", env = "FRESHET_LISTEN")]
    listen: Option<SocketAddr>,
}

pub fn serve(project: Project, address: Address, json: bool) -> Result<()> {
    let telemetry = Telemetry::from_env(&project.state, true, move |warning| {
        text::say(if json {
            json!({"time": now(), "level": "warning", "message": warning}).to_string()
        } else {
            format!("{} warning: {warning}", now())
        })
    })?;
    let served =
        daemon::serve(project, address.listen, telemetry.clone(), move |event| match event {
            Event::Ran(report) => _ = text::show(report, json, lines),
            Event::News(news) if json => {
                text::say(json!({"time": now(), "level": "info", "message": news}))
            }
            Event::Trouble(error) if json => log_error(error),
            Event::News(news) => text::say(format!("{} {news}", now())),
            Event::Trouble(error) => text::say(format!("{} {error}", now())),
        });
    telemetry.shut_down();
    served
}

pub fn log_error(error: &Error) {
    let message = error.summary.as_ref().unwrap_or(&error.cause);
    text::say(json!({"time": now(), "level": "error", "message": message, "error": error}));
}

fn lines(report: &Report) -> String {
    let error = report.error.as_ref().filter(|_| report.status == RunStatus::Failed);
    let outcome = error.and_then(|error| error.outcome.as_ref());
    let outcome = outcome.map_or_default(|outcome| format!(". {}", outcome.replace("\n ", "")));
    let hint = error.and_then(|error| error.hint.as_ref());
    let hint = hint.map_or_default(|hint| format!(" (hint: {hint})"));
    let lines = report.remarks().chain([report.summary() + &outcome + &hint]);
    let lines = lines.map(|line| format!("{} {} ({}): {line}", now(), report.job, report.trigger));
    lines.collect::<Vec<_>>().join("\n")
}

fn now() -> String {
    Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true)
}

pub fn health(project: &Project, address: Address, json: bool) -> Result<()> {
    daemon::check_health(address.listen.or(project.daemon().listen))?;
    text::show(&json!({"status": "ok"}), json, |_| "ok".to_owned())
}

pub fn pause(project: &Project, job: &str, is_paused: bool, json: bool) -> Result<()> {
    // Its file may be the very thing that is broken.
    project.require_job(job)?;
    State::open(&project.state)?.set_paused(job, is_paused)?;
    text::show(&json!({"job": job, "is_paused": is_paused}), json, |_| match is_paused {
        true => format!("Paused `{job}`. A run that is under way goes on to its end"),
        false => format!("Resumed `{job}`"),
    })
}
