//! `freshet daemon`: one line for each run, on standard output.

use chrono::{SecondsFormat, Utc};

use super::{receipt, text};
use crate::daemon::{self, Event};
use crate::error::{Error, Result};
use crate::job::{Job, Project};
use crate::run::Report;
use crate::telemetry::Telemetry;

pub fn serve(project: &Project, json: bool) -> Result<()> {
    let mut jobs: Vec<Job> =
        project.job_names()?.iter().map(|name| project.job(name)).collect::<Result<_>>()?;
    jobs.retain(|job| !job.trigger.is_manual());
    if jobs.is_empty() {
        return Err(Error::usage("no job has a trigger")
            .with_hint("add a [trigger] table with `watch = true` or `cron` to a job"));
    }
    let armed: Vec<String> =
        jobs.iter().map(|job| format!("{} ({})", job.name, job.trigger)).collect();
    let telemetry = Telemetry::from_env()?;
    let traces = telemetry.clone();
    let served =
        daemon::serve(jobs, project.state.clone(), project.daemon(), move |event| match event {
            Event::Ready => text::say(stamped(&format!("ready: {}", armed.join(", ")))),
            Event::Stopping => text::say(stamped("stopping")),
            Event::Trouble { job, error } => text::say(stamped(&format!("{job}: {error}"))),
            Event::Ran(report) => {
                traces.send(report);
                let _ = text::show(report, json, lines);
                if let Some(error) = report.error.clone() {
                    text::say(error.with_summary(format!("job `{}` failed", report.job)));
                }
            }
        });
    super::run::flush(&telemetry);
    served
}

fn lines(report: &Report) -> String {
    let lines = receipt::remarks(report).chain([receipt::summary(report)]);
    let lines = lines.map(|line| stamped(&format!("{} ({}): {line}", report.job, report.trigger)));
    lines.collect::<Vec<_>>().join("\n")
}

fn stamped(line: &str) -> String {
    format!("{} {line}", Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true))
}
