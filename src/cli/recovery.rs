//! `freshet packages` and `freshet state`.

use clap::Subcommand;
use serde_json::json;

use super::text::{self, heading, table};
use crate::error::{Error, Result};
use crate::job::Project;
use crate::package::Purpose;
use crate::run::{self, PackageReport, ResourceState, Rewind, Run, RunStatus, Standing};

use crate::words::{count, time};

const RECENT_PACKAGES: usize = 20;

#[derive(Subcommand)]
pub enum Packages {
    /// Show a job's last 20 packages, and older ones that need attention
    List {
        /// [default: every job]
        job: Option<String>,
        /// Show every package
        #[arg(long)]
        all: bool,
    },
    /// Show a package's tables and failed attempts
    Show { job: String, number: u64 },
    /// Load the failed tables of a package under a new number, or try a pending one again
    Retry {
        job: String,
        number: u64,
        /// [default: every failed table]
        table: Option<String>,
        #[command(flatten)]
        mode: Mode,
    },
    /// Give up on one root table of the pending package, keep its files, and load the rest
    Fail {
        job: String,
        number: u64,
        table: String,
        #[command(flatten)]
        mode: Mode,
    },
    /// Undo a package's commits, cursors and ledger, so that the next run reads its input again
    Abort {
        job: String,
        number: u64,
        #[command(flatten)]
        mode: Mode,
    },
}

#[derive(Subcommand)]
pub enum State {
    /// Show a job's cursors and the files that it has read
    Show { job: String },
    /// Move a cursor back or forget loaded files, so that the next run reads them again
    Rewind {
        job: String,
        resource: String,
        /// Move the cursor here [default: forget it, unless --files is given]
        #[arg(long, value_name = "VALUE")]
        to: Option<String>,
        /// Forget only the files that match
        #[arg(long, value_name = "GLOB")]
        files: Option<String>,
        /// Go ahead although the resource appends
        #[arg(long)]
        allow_duplicates: bool,
        #[command(flatten)]
        mode: Mode,
    },
    /// Rebuild a job's state from its destination
    Sync {
        job: String,
        #[command(flatten)]
        mode: Mode,
    },
}

#[derive(clap::Args)]
pub struct Mode {
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn packages(project: &Project, command: Packages, json: bool) -> Result<()> {
    let list = |job: &str| look(project, job, |run| run.list());
    match command {
        Packages::List { job, all } => {
            let mut listed = Vec::new();
            for job in super::inspect::names(project, job)? {
                let mut packages = list(&job)?;
                let recent = packages.len().saturating_sub(RECENT_PACKAGES) as u64;
                packages.retain(|package| {
                    all || package.number > recent || package.status == Standing::Failed
                });
                listed.extend(packages);
            }
            text::show(&listed, json, |listed| describe_packages(listed))
        }
        Packages::Show { job, number } => {
            let found = list(&job)?.into_iter().find(|package| package.number == number);
            let package =
                found.ok_or_else(|| Error::usage(format!("`{job}` has no package {number}")))?;
            text::show(&package, json, describe_package)
        }
        Packages::Retry { job, number, table, mode } => {
            change(project, &job, mode, json, |run| run.retry(number, table.as_deref()))
        }
        Packages::Fail { job, number, table, mode } => {
            change(project, &job, mode, json, |run| run.fail(number, &table))
        }
        Packages::Abort { job, number, mode } => {
            change(project, &job, mode, json, |run| run.abort(number))
        }
    }
}

pub fn state(project: &Project, command: State, json: bool) -> Result<()> {
    match command {
        State::Show { job } => {
            let has_files = project.job(&job)?.source.has_files();
            text::show(&look(project, &job, |run| run.show_state())?, json, |states| {
                describe_states(states, has_files)
            })
        }
        State::Rewind { job, resource, to, files, allow_duplicates, mode } => {
            let rewind = Rewind { to, files, allow_duplicates };
            change(project, &job, mode, json, |run| run.rewind(&resource, &rewind))
        }
        State::Sync { job, mode } => change(project, &job, mode, json, |run| run.sync()),
    }
}

fn look<T>(project: &Project, job: &str, work: impl FnMut(&mut Run) -> Result<T>) -> Result<T> {
    run::manage(&project.job(job)?, &project.state, false, work).1
}

fn change(
    project: &Project,
    job: &str,
    Mode { dry_run }: Mode,
    json: bool,
    work: impl FnMut(&mut Run) -> Result<()>,
) -> Result<()> {
    let telemetry = super::run::telemetry(project)?;
    let (report, outcome) = run::manage(&project.job(job)?, &project.state, dry_run, work);
    if report.status != RunStatus::Running {
        telemetry.send(&report);
    }
    telemetry.shut_down();
    outcome?;
    let result = json!({"job": report.job, "dry_run": dry_run, "notes": report.notes, "tables": report.tables});
    text::show(&result, json, |_| {
        let tables = report.tables.iter().map(|table| {
            format!("{}: {}, version {}", table.name, count(table.rows, "row"), table.version)
        });
        report.notes.iter().cloned().chain(tables).collect::<Vec<_>>().join("\n")
    })
}

fn describe_packages(packages: &[PackageReport]) -> String {
    let mut rows = heading(&["job", "package", "created", "status", "holds"]);
    rows.extend(packages.iter().map(|package| {
        let holds = match &package.purpose {
            Purpose::Load => count(package.tables.iter().map(|table| table.rows).sum(), "row"),
            Purpose::Retry { of } => format!("a retry of package {of}"),
            Purpose::Fail { of, tables, .. } => {
                format!("the failing of `{}` in package {of}", tables.join("`, `"))
            }
            Purpose::Abort { of } => format!("the abort of package {of}"),
            Purpose::Adopt { former } => format!("the state of `{former}`"),
            Purpose::Rewind { .. } => "a rewind".to_owned(),
        };
        vec![
            package.job.clone(),
            package.number.to_string(),
            time(package.created_at),
            package.status.to_string(),
            holds,
        ]
    }));
    if packages.is_empty() { "No package has been made yet".to_owned() } else { table(&rows, &[1]) }
}

fn describe_package(package: &PackageReport) -> String {
    let mut parts = vec![describe_packages(std::slice::from_ref(package))];
    let mut rows = heading(&["table", "mode", "rows", "status"]);
    rows.extend(package.tables.iter().map(|table| {
        vec![
            table.name.clone(),
            table.write_disposition.to_string(),
            table.rows.to_string(),
            table.status.to_string(),
        ]
    }));
    parts.extend((rows.len() > 1).then(|| table(&rows, &[2])));
    let mut rows = heading(&["failed attempt", "kind", "cause"]);
    rows.extend(package.attempts.iter().map(|attempt| {
        vec![time(attempt.time), attempt.retry.to_string(), attempt.error.cause.clone()]
    }));
    parts.extend((rows.len() > 1).then(|| table(&rows, &[])));
    parts.join("\n\n")
}

fn describe_states(states: &[ResourceState], has_files: bool) -> String {
    let mut rows = heading(&["resource", "files read", "cursor"]);
    rows.extend(states.iter().map(|state| {
        let cursor = state.cursor_column.as_ref().zip(state.cursor.as_ref());
        vec![
            state.resource.clone(),
            state.files.len().to_string(),
            cursor
                .map(|(column, value)| format!("{column} = {value}"))
                .or(state
                    .state
                    .as_ref()
                    .filter(|_| state.files.is_empty())
                    .map(ToString::to_string))
                .unwrap_or_default(),
        ]
    }));
    if !has_files {
        rows.iter_mut().for_each(|row| _ = row.remove(1));
    }
    table(&rows, if has_files { &[1] } else { &[] })
}
