//! `freshet maintain`.

use serde::Serialize;

use super::{inspect, text};
use crate::destination::Upkept;
use crate::error::Result;
use crate::job::Project;
use crate::run;

#[derive(Serialize)]
struct Maintained {
    job: String,
    tables: Vec<Upkept>,
    shortcuts: Vec<String>,
    warnings: Vec<String>,
}

/// A job that fails does not keep the others from their upkeep.
pub fn maintain(project: &Project, job: Option<String>, json: bool) -> Result<()> {
    let (mut all, mut errors) = (Vec::new(), Vec::new());
    for name in inspect::names(project, job)? {
        let job = project.job(&name)?;
        let (report, outcome) = run::manage(&job, &project.state, false, |run| run.maintain());
        errors.extend(
            outcome.err().map(|error| {
                error.with_summary(format!("the upkeep of job `{}` failed", job.name))
            }),
        );
        all.push(Maintained {
            job: job.name,
            tables: report.upkeep,
            shortcuts: report.shortcuts,
            warnings: report.warnings,
        });
    }
    text::show(&all, json, |all| {
        let lines = all.iter().flat_map(|Maintained { tables, shortcuts, warnings, .. }| {
            tables.iter().map(Upkept::describe).chain(run::publication(shortcuts, false, warnings))
        });
        Some(lines.collect::<Vec<_>>().join("\n"))
            .filter(|text| !text.is_empty())
            .unwrap_or("No table has been loaded yet".to_owned())
    })?;
    text::fail_with(errors)
}
