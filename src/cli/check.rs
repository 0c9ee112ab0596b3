//! `freshet check`, which leaves nothing behind.

use serde::Serialize;

use super::{inspect, text};
use crate::destination::{self, Destination, Workshop};
use crate::error::{At, Error, Result};
use crate::job::{Job, Place, Project, Resource, SqlRefresh};
use crate::normalize::Tuning;
use crate::run::{named_for, stored_family};
use crate::schema::ColumnType;
use crate::shard::find_submitter;
use crate::source;

#[derive(Default, Serialize)]
struct Checked {
    job: String,
    findings: Vec<String>,
    /// What Fabric would hide or cut.
    warnings: Vec<String>,
    error: Option<Error>,
}

pub fn check(project: &Project, job: Option<String>, json: bool) -> Result<()> {
    let check = |job: String| {
        let mut checked = Checked { job, ..Checked::default() };
        checked.error = checked.check_job(project).err();
        checked
    };
    let checked: Vec<Checked> = inspect::names(project, job)?.into_iter().map(check).collect();
    text::show(&checked, json, |checked| {
        let lines = checked.iter().flat_map(|Checked { job, findings, warnings, error }| {
            let verdict = format!("{job}: {}", if error.is_some() { "failed" } else { "ok" });
            let findings = findings.iter().map(|finding| format!("  {finding}"));
            [verdict]
                .into_iter()
                .chain(findings)
                .chain(warnings.iter().map(|warning| format!("  warning: {warning}")))
        });
        lines.collect::<Vec<_>>().join("\n")
    })?;
    let failed = checked.into_iter().filter_map(|Checked { job, error, .. }| {
        Some(error?.with_summary(format!("job `{job}` cannot run")))
    });
    text::fail_with(failed.collect())
}

impl Checked {
    fn check_job(&mut self, project: &Project) -> Result<()> {
        let job = project.job(&self.job)?;
        job.spark.as_deref().map(find_submitter).transpose()?;
        let destination = destination::open(&job.destination).at("cannot find the destination")?;
        destination.check().at("cannot write to the destination")?;
        if let Some(publisher) =
            destination.publisher().filter(|_| job.destination.sql_refresh != SqlRefresh::Never)
        {
            publisher.check_sql().at("cannot refresh the SQL endpoint")?;
        }
        let source = source::open(&job, &project.state);
        let job = named_for(destination.as_ref(), source.expand(&job)?, false)?;
        for resource in &job.resources {
            let found = source
                .describe(resource, &Default::default())
                .and_then(|resource| source.check(&resource));
            let found = found.map_err(|error| job.secrets.hide_in(error))?;
            self.findings.push(format!("{}: {}", resource.table, job.secrets.hide(&found)));
            self.check_tables(destination.as_ref(), &job, resource)?;
        }
        Ok(())
    }

    fn check_tables(
        &mut self,
        destination: &dyn Destination,
        job: &Job,
        resource: &Resource,
    ) -> Result<()> {
        let (tables, _) = stored_family(destination, job, resource)?;
        tables.iter().try_for_each(|table| table.check_writable(&resource.write))?;
        let mut names: Vec<&String> = tables.iter().map(|table| &table.schema.name).collect();
        names.extend(tables.is_empty().then_some(&resource.table));
        let Tuning { threads, spill_bytes, .. } = Tuning::default();
        let workshop = Workshop { folder: std::env::temp_dir(), threads, spill_bytes, now: 0 };
        for name in names {
            let missing =
                destination.publisher().map_or(Ok(None), |publisher| publisher.expose(name, true));
            let missing = missing.at(format!("cannot make a shortcut for `{name}`"))?;
            self.findings.extend(
                missing.map(|path| format!("{name}: the shortcut {path} is yet to be made")),
            );
            self.warnings.extend(
                destination
                    .advice(name, &workshop)?
                    .iter()
                    .map(|advice| format!("{name}: {advice}")),
            );
        }
        let is_nested =
            |hint: &crate::job::Hint| matches!(hint.data_type, Some(ColumnType::Nested(_)));
        let foreseen = [
            (
                tables.is_empty() && (resource.is_native || resource.hints.iter().any(is_nested)),
                "Fabric's SQL endpoint hides native nested columns, and Direct Lake cannot read them",
            ),
            (
                resource.write.deletion_vectors,
                "some readers, such as Fabric's Python notebooks, cannot read deletion vectors",
            ),
        ];
        let is_delta = matches!(job.destination.place, Place::Delta(_));
        let foreseen = foreseen.into_iter().filter(|(is_so, _)| *is_so && is_delta);
        self.warnings.extend(foreseen.map(|(_, warning)| format!("{}: {warning}", resource.table)));
        Ok(())
    }
}
