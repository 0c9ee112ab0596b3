//! `freshet check`, `status` and `schema`, which change nothing.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::receipt;
use super::text::{self, time};
use crate::error::{At, Error, Kind, Result};
use crate::job::Project;
use crate::run::{ColumnReport, Report, stored_family};
use crate::schema::ColumnType;
use crate::state::{PackageRow, State, Status};
use crate::{destination, source};

const RECENT_RUNS: u32 = 20;

pub fn names(project: &Project, job: Option<String>) -> Result<Vec<String>> {
    job.map_or_else(|| project.job_names(), |job| Ok(vec![job]))
}

#[derive(Serialize)]
struct Checked {
    job: String,
    findings: Vec<String>,
    error: Option<Error>,
}

pub fn check(project: &Project, job: Option<String>, json: bool) -> Result<()> {
    let check = |job: String| {
        let mut findings = Vec::new();
        let error = check_job(project, &job, &mut findings).err();
        Checked { job, findings, error }
    };
    let checked: Vec<Checked> = names(project, job)?.into_iter().map(check).collect();
    text::show(&checked, json, |checked| {
        let lines = checked.iter().flat_map(|Checked { job, findings, error }| {
            let verdict = format!("{job}: {}", if error.is_some() { "failed" } else { "ok" });
            [verdict].into_iter().chain(findings.iter().map(|finding| format!("  {finding}")))
        });
        lines.collect::<Vec<_>>().join("\n")
    })?;
    let failed = checked.into_iter().filter_map(|Checked { job, error, .. }| {
        Some(error?.with_summary(format!("job `{job}` cannot run")))
    });
    let mut errors: Vec<Error> = failed.collect();
    // The last error sets the exit status.
    errors.sort_by_key(|error| error.kind == Kind::Usage);
    let last = errors.pop();
    errors.iter().for_each(|error| text::say(format!("{error}\n")));
    last.map_or(Ok(()), Err)
}

fn check_job(project: &Project, name: &str, findings: &mut Vec<String>) -> Result<()> {
    let job = project.job(name)?;
    let (source, destination) =
        (source::open(&job, &project.state), destination::open(&job.destination));
    destination.check().at("cannot write to the destination")?;
    for resource in &job.resources {
        findings.push(format!("{}: {}", resource.table, source.check(resource)?));
        let (tables, _) = stored_family(destination.as_ref(), &job, resource)?;
        tables.iter().try_for_each(|table| table.check_writable(&resource.write))?;
        let hinted = resource.hints.iter().filter_map(|hint| hint.data_type.as_ref());
        let stored =
            tables.iter().flat_map(|table| &table.schema.columns).map(|column| &column.data_type);
        if resource.is_native
            || hinted.chain(stored).any(|data_type| matches!(data_type, ColumnType::Nested(_)))
        {
            findings.push(format!("{}: Fabric's SQL endpoint hides native nested columns, and Direct Lake cannot read them", resource.table));
        }
        if resource.write.deletion_vectors {
            findings.push(format!(
                "{}: some readers, such as Fabric's Python notebooks, cannot read deletion vectors",
                resource.table
            ));
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct JobStatus {
    job: String,
    trigger: String,
    next_tick: Option<DateTime<Utc>>,
    last_package: Option<PackageRow>,
    /// Root tables that were given up on, each with its package.
    failed: Vec<(String, i64)>,
    /// The newest first.
    runs: Vec<Report>,
}

pub fn status(project: &Project, job: Option<String>, json: bool) -> Result<()> {
    let run_count = if job.is_some() { RECENT_RUNS } else { 1 };
    let state = State::open_if_present(&project.state)?;
    let mut statuses = Vec::new();
    for name in names(project, job)? {
        let job = project.job(&name)?;
        let (mut last_package, mut failed, mut runs) = (None, Vec::new(), Vec::new());
        if let Some(state) = &state {
            let pipeline =
                state.pipeline(&job.name, &destination::open(&job.destination).url("")?)?;
            (last_package, failed) = (pipeline.last_sealed()?, pipeline.failures()?);
            runs = state.recent_runs(&job.name, run_count)?;
        }
        let (trigger, next_tick) = (job.trigger.to_string(), job.trigger.next_tick(Utc::now()));
        statuses.push(JobStatus { job: job.name, trigger, next_tick, last_package, failed, runs });
    }
    text::show(&statuses, json, |statuses| describe_statuses(statuses))
}

fn describe_statuses(statuses: &[JobStatus]) -> String {
    let (mut rows, mut footer) =
        (text::heading(&["job", "trigger", "started", "result"]), String::new());
    for JobStatus { job, trigger, next_tick, last_package, failed, runs } in statuses {
        rows.extend(runs.iter().map(|run| {
            vec![
                job.clone(),
                run.trigger.to_string(),
                time(run.time.started_at),
                receipt::summary(run),
            ]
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
        footer.extend(next_tick.map(|tick| format!("\n{job}: next cron tick at {}", time(tick))));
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
        let destination = destination::open(&job.destination);
        for resource in &job.resources {
            for stored in stored_family(destination.as_ref(), &job, resource)?.0 {
                let (url, columns) = (
                    destination.url(&stored.schema.name)?,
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
