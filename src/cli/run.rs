//! `freshet run`, and the progress bar.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::{receipt, text};
use crate::error::{Error, Result};
use crate::job::{Job, Project};
use crate::progress::Progress;
use crate::run::{self, Options, Parent};
use crate::telemetry::Telemetry;

const REDRAW: Duration = Duration::from_millis(150);

#[derive(clap::Args)]
pub struct Arguments {
    /// The job in jobs/JOB.toml
    job: String,
    /// Show the tables and schema changes, and commit nothing
    #[arg(long)]
    dry_run: bool,
    /// Take over the cursors and loaded files of the job's former name
    #[arg(long, value_name = "OLD_NAME", conflicts_with = "dry_run")]
    adopt: Option<String>,
    /// Read the whole source again, and swap all rows of the tables for that. Rows that the source
    /// no longer has are lost, and so is scd2 history; --dry-run counts the rows that go, and
    /// `freshet packages abort` brings them back. It is refused with `after_load` [default: every resource]
    #[arg(long, value_name = "RESOURCE", num_args = 0..)]
    full_refresh: Option<Vec<String>>,
}

pub fn job(
    project: &Project,
    Arguments { job, dry_run, adopt, full_refresh }: Arguments,
    json: bool,
) -> Result<()> {
    run_job(project, &job, Options { dry_run, adopt, full_refresh, ..Options::default() }, json)
}

pub fn run_job(project: &Project, job: &str, options: Options, json: bool) -> Result<()> {
    let job = project.job(job)?;
    let names = if job.takes_files_away() { project.job_names()? } else { Vec::new() };
    let all_jobs = names.iter().flat_map(|name| project.job(name)).map(Arc::new).collect();
    run_and_report(project, &job, &Options { all_jobs, ..options }, json)
        .map_err(|error| error.with_summary(format!("job `{}` failed", job.name)))
}

pub fn run_and_report(project: &Project, job: &Job, options: &Options, json: bool) -> Result<()> {
    let (telemetry, progress) = (telemetry(project)?, Progress::default());
    let options = &Options { parent: parent_from_env()?, ..options.clone() };
    let report = std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel();
        scope.spawn(|| draw(&progress, &job.name, ended));
        run::run(job, &project.state, options, &progress)
    });
    text::show(&report, json, receipt::receipt)?;
    if !options.dry_run {
        telemetry.send(&report);
    }
    telemetry.shut_down();
    report.error.map_or(Ok(()), Err)
}

pub fn telemetry(project: &Project) -> Result<Telemetry> {
    Telemetry::from_env(&project.state, false, |warning| text::say(format!("warning: {warning}")))
}

/// As Airflow gives it to dbt. A namespace may hold slashes.
fn parent_from_env() -> Result<Option<Parent>> {
    let Some(id) = crate::variable("OPENLINEAGE_PARENT_ID") else { return Ok(None) };
    match id.rsplitn(3, '/').collect::<Vec<_>>()[..] {
        [run_id, job, namespace] if uuid::Uuid::try_parse(run_id).is_ok() => Ok(Some(Parent {
            namespace: Some(namespace.to_owned()),
            job: job.to_owned(),
            run_id: run_id.to_owned(),
        })),
        _ => Err(Error::usage("OPENLINEAGE_PARENT_ID is not NAMESPACE/JOB/RUN_ID")),
    }
}

/// The bar hides itself unless standard error is a terminal.
fn draw(progress: &Progress, job: &str, ended: mpsc::Receiver<()>) {
    let (mut bar, mut has_said_queued, mut has_said_trouble) = (None, false, false);
    while ended.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
        if progress.is_queued.load(Ordering::Relaxed)
            && !std::mem::replace(&mut has_said_queued, true)
        {
            text::say(format!("waiting for another run of `{job}` to end"));
        }
        if let Some(trouble) = progress.trouble.get()
            && !std::mem::replace(&mut has_said_trouble, true)
        {
            text::say(format!("trying again after: {trouble}"));
        }
        let [total, done] = [&progress.total_bytes, &progress.done_bytes]
            .map(|bytes| bytes.load(Ordering::Relaxed));
        if total > 0 {
            let bar = bar.get_or_insert_with(|| {
                styled("{wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left")
            });
            bar.set_length(total);
            bar.set_position(done.min(total));
        } else if done > 0 {
            bar.get_or_insert_with(|| styled("{spinner} {decimal_bytes} read")).set_position(done);
        }
    }
    bar.inspect(ProgressBar::finish_and_clear);
}

fn styled(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template);
    ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
