//! `freshet status` and `schema`, which change nothing.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::text;
use crate::destination;
use crate::error::{Error, Result};
use crate::job::Project;
use crate::run::{ColumnReport, Report, named_for, stored_family};
use crate::state::{PackageRow, State, Status};
use crate::words::time;

const RECENT_RUNS: u32 = 20;

pub fn names(project: &Project, job: Option<String>) -> Result<Vec<String>> {
    job.map_or_else(|| project.job_names(), |job| Ok(vec![job]))
}

#[derive(Default, Serialize)]
struct JobStatus {
    job: String,
    trigger: String,
    is_paused: bool,
    next_tick: Option<DateTime<Utc>>,
    last_package: Option<PackageRow>,
    /// Root tables that were given up on, each with its package.
    failed: Vec<(String, i64)>,
    /// The newest first.
    runs: Vec<Report>,
    /// Why the job file cannot be read here. A daemon may be running the job all the same.
    problem: Option<Error>,
}

pub fn status(project: &Project, job: Option<String>, json: bool) -> Result<()> {
    let run_count = if job.is_some() { RECENT_RUNS } else { 1 };
    let state = State::open_if_present(&project.state)?;
    let records = state.as_ref().map(State::jobs).transpose()?.unwrap_or_default();
    let mut statuses = Vec::new();
    for name in names(project, job)? {
        let name = project.job_name(&name)?;
        let mut status = JobStatus {
            job: name.to_owned(),
            is_paused: records.get(name).is_some_and(|record| record.is_paused),
            runs: state
                .as_ref()
                .map_or(Ok(Vec::new()), |state| state.recent_runs(name, run_count))?,
            ..JobStatus::default()
        };
        match project.job(name) {
            Ok(job) => {
                status.trigger = job.trigger.to_string();
                status.next_tick =
                    job.trigger.schedule().and_then(|schedule| schedule.next(Utc::now()));
                if let Some(state) = &state {
                    let pipeline = state.pipeline(name, &job.destination.dataset_url())?;
                    (status.last_package, status.failed) =
                        (pipeline.last_sealed()?, pipeline.failures()?);
                }
            }
            Err(problem) => status.problem = Some(problem),
        }
        statuses.push(status);
    }
    text::show(&statuses, json, |statuses| describe_statuses(statuses))
}

fn describe_statuses(statuses: &[JobStatus]) -> String {
    let (mut rows, mut footer) =
        (text::heading(&["job", "trigger", "started", "result"]), String::new());
    for JobStatus { job, trigger, is_paused, next_tick, last_package, failed, runs, problem } in
        statuses
    {
        rows.extend(runs.iter().map(|run| {
            vec![job.clone(), run.trigger.to_string(), time(run.time.started_at), run.summary()]
        }));
        rows.extend(
            runs.is_empty().then(|| {
                vec![job.clone(), trigger.clone(), String::new(), "Has not run".to_owned()]
            }),
        );
        let error = runs.first().and_then(|run| run.error.as_ref());
        // A command may have dealt with the package that the run failed on.
        let is_dealt_with = runs
            .first()
            .zip(last_package.as_ref())
            .is_some_and(|(run, last)| run.stuck.is_some_and(|stuck| stuck < last.subject));
        let hint = error.and_then(|error| error.hint.as_ref()).filter(|_| !is_dealt_with);
        let pending = last_package.as_ref().filter(|package| package.status == Status::Sealed);
        footer.extend(match is_paused {
            true => Some(format!("\n{job}: paused; `freshet resume {job}` lets it go on")),
            false => next_tick.map(|tick| format!("\n{job}: next tick at {}", time(tick))),
        });
        footer.extend(pending.map(
            |package| match error.and_then(|error| error.outcome.as_ref()) {
                Some(outcome) => format!("\n{job}: {outcome}"),
                None => format!(
                    "\n{job}: package {} is sealed, and the next run finishes it",
                    package.subject
                ),
            },
        ));
        footer.extend(failed.iter().map(|(table, number)| format!("\n{job}: `{table}` of package {number} has failed; `freshet packages retry {job} {number}` loads it")));
        let warnings = runs.first().into_iter().flat_map(|run| &run.warnings);
        footer.extend(warnings.map(|warning| format!("\n{job}: warning: {warning}")));
        footer.extend(
            problem
                .iter()
                .map(|problem| format!("\n{job}: its file cannot be read here: {}", problem.cause)),
        );
        footer.extend(hint.map(|hint| format!("\n{job}: hint: {hint}")));
    }
    format!("{}{}{footer}", text::table(&rows, &[]), if footer.is_empty() { "" } else { "\n" })
}

#[derive(Serialize)]
struct Table {
    job: String,
    name: String,
    url: String,
    version: u64,
    columns: Vec<ColumnReport>,
}

pub fn schema(project: &Project, job: Option<String>, json: bool) -> Result<()> {
    let mut tables = Vec::new();
    for name in names(project, job)? {
        let job = project.job(&name)?;
        let job = crate::source::open(&job, &project.state).expand(&job)?;
        let destination = destination::open(&job.destination)?;
        let job = named_for(destination.as_ref(), job, false)?;
        for resource in &job.resources {
            for stored in stored_family(destination.as_ref(), &job, resource)?.0 {
                let (url, columns) = (
                    destination.url(&stored.schema.name),
                    stored.schema.columns.iter().map(Into::into).collect(),
                );
                tables.push(Table {
                    job: job.name.clone(),
                    name: stored.schema.name,
                    url,
                    version: stored.version,
                    columns,
                });
            }
        }
    }
    text::show(&tables, json, |tables| {
        let describe = |table: &Table| {
            let rows: Vec<_> = table
                .columns
                .iter()
                .map(|column| vec![format!("  {}", column.name), column.data_type.clone()])
                .collect();
            format!(
                "{} (job {}, version {})\n{}",
                table.name,
                table.job,
                table.version,
                text::table(&rows, &[])
            )
        };
        match tables.is_empty() {
            true => "No table has been loaded yet; `freshet run JOB --dry-run` shows what a run would make".to_owned(),
            false => tables.iter().map(describe).collect::<Vec<_>>().join("\n\n"),
        }
    })
}
