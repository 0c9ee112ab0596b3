//! After a load: shortcuts, the SQL endpoint and upkeep. None of it can fail the load.

use chrono::Utc;

use super::{Run, Stage, stored_family};
use crate::destination::{Effort, Upkeep};
use crate::error::{Error, Result, guarded};
use crate::job::{DestinationConfig, SqlRefresh};
use crate::package::Purpose;

impl Run<'_> {
    /// What fails here stays due, so the next run tries it again.
    pub(super) fn publish(&mut self, is_forced: bool) -> Result<()> {
        let Some(publisher) = self.destination.publisher() else { return Ok(()) };
        let DestinationConfig { schema, shortcuts, sql_refresh: refresh, .. } =
            self.job.destination.clone();
        let manner = format!("{schema} {shortcuts} {}", refresh == SqlRefresh::Never);
        let mut due = self
            .pipeline
            .unpublished(refresh == SqlRefresh::Always, (!is_forced).then_some(&*manner))?;
        due.retain(|table| table != super::rejects::TABLE);
        let (mut exposed, mut failures) = (Vec::new(), Vec::<(Vec<&str>, Error)>::new());
        for table in &due {
            let (started, outcome) = (Utc::now(), publisher.expose(table, false));
            self.report.add_step(Stage::Shortcut, Some(table), started, outcome.as_ref().err());
            match outcome {
                Ok(shortcut) => {
                    self.report.shortcuts.extend(shortcut);
                    exposed.push(table.as_str());
                }
                Err(error) => {
                    match failures.iter_mut().find(|(_, known)| known.cause == error.cause) {
                        Some((tables, _)) => tables.push(table),
                        None => failures.push((vec![table], error)),
                    }
                }
            }
        }
        for (tables, error) in failures {
            self.report.warn(
                format!("the rows are loaded, but `{}` has no shortcut yet", tables.join("`, `")),
                &error,
            );
        }
        if !exposed.is_empty() && refresh != SqlRefresh::Never {
            let warning = "the rows are loaded, but the SQL endpoint was not refreshed";
            let (started, outcome) = (Utc::now(), publisher.refresh_sql());
            self.report.add_step(Stage::RefreshSql, None, started, outcome.as_ref().err());
            match outcome {
                Ok(unsynced) => {
                    for (table, reason) in unsynced {
                        if let Some(at) = exposed.iter().position(|own| *own == table) {
                            self.report
                                .warn(warning, &Error::system(reason).at(exposed.remove(at)));
                        }
                    }
                }
                Err(error) => {
                    self.report.warn(warning, &error);
                    exposed.clear();
                }
            }
            self.report.refreshed_sql = !exposed.is_empty();
        }
        self.pipeline.mark_published(&exposed, &manner)
    }

    pub(super) fn keep_up_loaded(&mut self) {
        for (table, effort) in std::mem::take(&mut self.upkeep_due) {
            if self.progress.check_stop().is_ok()
                && let Err(error) = guarded(|| {
                    self.step(Stage::Upkeep, Some(&table), |run| run.keep_up(&table, effort))
                })
            {
                self.report.warn(
                    format!("the rows are loaded, but the upkeep of `{table}` failed"),
                    &error,
                );
            }
        }
        self.report.upkeep.retain(|upkept| upkept.has_changes());
    }

    /// Does all upkeep now, and makes any missing shortcut.
    pub fn maintain(&mut self) -> Result<()> {
        let (last, _) = self.catch_up()?;
        self.clear_old_plans(last)?;
        let mut tables = Vec::new();
        for resource in &self.job.resources {
            let (family, _) = stored_family(self.destination.as_ref(), self.job, resource)?;
            tables.extend(family.into_iter().map(|table| table.schema.name));
        }
        tables.extend(
            self.destination.table(super::rejects::TABLE, "")?.map(|table| table.schema.name),
        );
        tables
            .iter()
            .try_for_each(|table| self.retrying(|run| run.keep_up(table, Effort::Full)))?;
        self.publish(true)
    }

    fn keep_up(&mut self, table: &str, effort: Effort) -> Result<()> {
        let workshop = &self.workshop(&self.new_package(0, Purpose::Load, Vec::new()));
        let mut resources = self.job.resources.iter();
        let upkeep = Upkeep {
            effort,
            is_enabled: self.job.destination.upkeep,
            is_merged_into: resources.any(|resource| {
                resource.write.is_selective() && crate::schema::is_within(table, &resource.table)
            }),
            finished_job: (effort != Effort::Full).then_some(self.job.name.as_str()),
            workshop,
        };
        let upkept = self.destination.keep_up(table, &upkeep);
        self.tidy()?;
        upkept.map(|upkept| self.report.upkeep.push(upkept))
    }
}
