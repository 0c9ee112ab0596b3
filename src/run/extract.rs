//! Reads each resource's new input into a staged package.

use chrono::Utc;
use tempfile::TempPath;

use super::checks::check_columns;
use super::takeover::Takeover;
use super::{Cause, CursorReport, Interval, ResourceReport, Run, Stage, TableReport};
use crate::destination::{Destination, StoredTable};
use crate::error::{Error, Kind, Result};
use crate::format::Input;
use crate::job::{Job, OnBadFile, Resource, WriteRules};
use crate::normalize::{Normalized, Reject, RejectFile, Task, normalize};
use crate::package::{Cursor, Package, ResourceLoad, TableLoad};
use crate::schema::is_within;
use crate::source::{Plan, PlanOptions};

/// A resource's tables in the destination, and the names under it that are other root tables.
pub fn stored_family(
    destination: &dyn Destination,
    job: &Job,
    resource: &Resource,
) -> Result<(Vec<StoredTable>, Vec<String>)> {
    let is_below = |name: &str, root: &str| name != root && is_within(name, root);
    let others = job.resources.iter().map(|other| other.table.clone());
    let mut other_roots: Vec<String> =
        others.filter(|other| is_below(other, &resource.table)).collect();
    let mut family = Vec::new();
    for name in destination.table_names()? {
        let is_root = name == resource.table;
        let is_taken = other_roots.iter().any(|other| is_within(&name, other));
        if !is_root && (is_taken || !is_below(&name, &resource.table)) {
            continue;
        }
        match destination.table(&name, &job.name)? {
            Some(table) if table.schema.is_child() != is_root => family.push(table),
            Some(_) if is_root => {
                return Err(Error::usage(format!("`{name}` is a child table of another resource"))
                    .with_hint("rename the resource"));
            }
            Some(_) => other_roots.push(name),
            None => {}
        }
    }
    Ok((family, other_roots))
}

impl<'a> Run<'a> {
    /// Fills the package, and says whether there is anything to seal.
    pub(super) fn extract(&mut self, package: &mut Package) -> Result<bool> {
        let mut plans = Vec::new();
        for resource in &self.job.resources {
            let planned = self.step(Stage::Fetch, Some(&resource.table), |run| {
                run.plan(resource.clone(), package)
            })?;
            self.report.add_inputs(&resource.table, planned.0.datasets().to_vec());
            plans.push(planned);
        }
        self.report.set_waiting(plans.iter().filter_map(|(plan, ..)| plan.waiting()));
        if plans.iter().any(|(plan, ..)| plan.is_due()) {
            self.announce();
        }
        self.report.resources.clear();
        let mut asides = Asides::default();
        for (plan, resource, takeover) in &mut plans {
            asides.notes.extend_from_slice(plan.notes());
            package.resources.push(match plan.is_due() {
                true => self.step(Stage::Extract, Some(&resource.table), |run| {
                    run.read(resource, plan.as_mut(), takeover, package, &mut asides)
                })?,
                false => ResourceLoad {
                    ledger: plan.ledger_changes(Vec::new()),
                    ..ResourceLoad::of(resource)
                },
            });
        }
        self.report.add_notes(asides.notes);
        if !asides.rejects.is_empty() {
            package
                .resources
                .push(self.load_of_rejects(asides.rejects.iter().map(AsRef::as_ref), package)?);
        }
        Ok(plans.iter().any(|(plan, ..)| plan.is_due() || plan.has_decisions()) || {
            for resource in package.resources.iter().filter(|_| !self.options.dry_run) {
                self.pipeline.update_ledger(&resource.ledger_name, &resource.ledger)?;
            }
            false
        })
    }

    fn plan(
        &self,
        mut resource: Resource,
        package: &Package,
    ) -> Result<(Box<dyn Plan>, Resource, Takeover)> {
        let mut ledger = resource.ledger_name();
        if self.refreshes(&resource) {
            self.check_not_shared(&resource)?;
            (resource.write.starts_empty, ledger) = (true, String::new());
        } else if !resource.write.replaces_all() {
            self.check_not_dropped(&resource.table)?;
        }
        let takeover = self.takeover(&resource, package)?;
        resource.write.takes_over = takeover.is_some();
        let (takeover, noticed) = (takeover.unwrap_or_default(), self.options.noticed.as_ref());
        let cursor = || {
            let root = Vec::from_iter(self.destination.table(&resource.table, &self.job.name)?);
            Ok(self.cursor(&resource, &root, &takeover, package)?.0)
        };
        let options = PlanOptions {
            cursor: &cursor,
            spool: &self.state.downloads_folder(&self.job.name),
            settle: self.options.settle,
            only_if_changed: self.options.cause == Cause::Watch,
            inherited: takeover.files,
            noticed,
            is_narrow: !takeover.is_news
                && noticed.is_some_and(|noticed| noticed.only_since == Some(package.number - 1)),
            progress: self.progress,
        };
        let plan = self.source.plan(&resource, &self.pipeline.ledger(&ledger), &options)?;
        Ok((plan, resource, takeover))
    }

    /// For a resource with no stored table and no cursor, and with no files written.
    pub(super) fn task<'t>(
        &self,
        resource: &'t Resource,
        inputs: &'t [Input],
        package: &'t Package,
    ) -> Task<'t>
    where
        'a: 't,
    {
        let (tuning, progress) = (self.options.tuning, self.progress);
        Task {
            resource,
            inputs,
            package,
            stored: &[],
            other_roots: &[],
            cursor: None,
            folder: None,
            is_normalized: false,
            tuning,
            progress,
        }
    }

    fn read(
        &mut self,
        resource: &Resource,
        plan: &mut dyn Plan,
        takeover: &Takeover,
        package: &Package,
        asides: &mut Asides,
    ) -> Result<ResourceLoad> {
        let started = Utc::now();
        let (stored, other_roots) = stored_family(self.destination.as_ref(), self.job, resource)?;
        for table in &stored {
            table.check_writable(&resource.write)?;
            self.check_sealed(table, package)?;
        }
        self.check_owner(resource)?;
        let (cursor, is_from_table) = self.cursor(resource, &stored, takeover, package)?;
        let schemas: Vec<_> = stored.iter().map(|table| table.schema.clone()).collect();
        let folder = self.folder_of(package);
        let folder = (!self.options.dry_run).then_some(folder.as_path());
        let task = Task {
            stored: &schemas,
            other_roots: &other_roots,
            cursor: cursor.as_ref(),
            folder,
            ..self.task(resource, &[], package)
        };
        let mut report =
            ResourceReport::new(&resource.table, plan.inputs(), Interval::since(started));
        let mut normalized = read_good_inputs(&task, plan, asides, &mut report);
        report.time = Interval::since(started);
        if let Ok(normalized) = &mut normalized {
            report.cursor = normalized.cursor.as_ref().map(|moved| CursorReport {
                column: moved.column.clone(),
                from: cursor.as_ref().map(|cursor| cursor.value.clone()),
                to: moved.value.clone(),
            });
            report.left_out = normalized.left_out;
            report.rows = normalized.tables.last().map_or(0, |(_, rows)| *rows);
            asides.notes.append(&mut normalized.notes);
            asides.rejects.append(&mut normalized.rejects);
        }
        self.report.resources.push(report);
        let Normalized { tables, mut write, cursor: moved, digests, .. } = normalized?;
        // A child table that had no rows in the run that took its family over is marked now.
        write.takes_over |= stored
            .iter()
            .any(|table| table.schema.name == resource.table && table.upkeep == Some(true));
        let tables = self.tables_to_write(tables, &stored, &write, &resource.table)?;
        if write.is_selective() && tables.len() > 1 && !self.options.dry_run {
            self.destination.seals().take_ownership(&resource.table, &self.job.name, None)?;
            self.check_owner(resource)?;
        }
        let (ledger, cursor) =
            (plan.ledger_changes(digests), moved.or(cursor.filter(|_| is_from_table)));
        Ok(ResourceLoad {
            starts_over: write.starts_empty,
            write,
            ledger,
            cursor,
            tables,
            ..ResourceLoad::of(resource)
        })
    }

    fn tables_to_write(
        &mut self,
        family: Vec<(TableLoad, u64)>,
        stored: &[StoredTable],
        write: &WriteRules,
        root: &str,
    ) -> Result<Vec<TableLoad>> {
        let touches_all =
            write.is_snapshot() || write.is_selective() && family.iter().any(|(_, rows)| *rows > 0);
        let mut tables = Vec::new();
        for (table, rows) in family {
            let stored = stored.iter().find(|stored| stored.schema.name == table.name);
            if rows > 0 || stored.is_some() && touches_all {
                check_columns(&table, stored, (table.name == root).then_some(write))?;
                if stored.is_none() {
                    self.destination.check_vacant(&table.name)?;
                }
                if self.options.dry_run {
                    let url = self.destination.url(&table.name);
                    self.report.tables.push(TableReport::foreseen(
                        &table,
                        rows,
                        url,
                        (root, write),
                        stored,
                    ));
                }
                tables.push(table);
            }
        }
        Ok(tables)
    }

    /// Where an incremental resource starts, and whether that is not in the state yet.
    fn cursor(
        &self,
        resource: &Resource,
        stored: &[StoredTable],
        takeover: &Takeover,
        package: &Package,
    ) -> Result<(Option<Cursor>, bool)> {
        let Some(keys) = resource.incremental.as_ref().filter(|keys| keys.end_value.is_none())
        else {
            return Ok((None, false));
        };
        if resource.write.starts_empty {
            return Ok((None, false));
        }
        let root = stored.iter().find(|table| table.schema.name == resource.table);
        let saved = self
            .pipeline
            .cursor(&resource.table)?
            .filter(|cursor| cursor.column == keys.cursor_path)
            .filter(|_| {
                !(takeover.is_news && (takeover.cursor.is_some() || keys.start_from_table))
            });
        if saved.is_none() && takeover.cursor.is_some() {
            return Ok((takeover.cursor.clone(), true));
        }
        let Some(root) = root.filter(|_| saved.is_none() && keys.start_from_table) else {
            return Ok((saved, false));
        };
        let is_cursor = |name: &String| {
            *name == keys.cursor_path
                || !name.starts_with("__") && resource.naming.normalize(name) == keys.cursor_path
        };
        let column =
            root.schema.columns.iter().find(|column| is_cursor(&column.name)).ok_or_else(|| {
                Error::input(format!(
                    "`start_from_table`: `{}` has no column `{}`",
                    resource.table, keys.cursor_path
                ))
            })?;
        let greatest =
            self.destination.greatest(&resource.table, &column.name, &self.workshop(package))?;
        Ok((
            greatest.map(|value| Cursor {
                column: keys.cursor_path.clone(),
                value,
                ties: None,
                inherited: None,
            }),
            true,
        ))
    }
}

/// What reading gives besides the tables.
#[derive(Default)]
struct Asides {
    notes: Vec<String>,
    rejects: Vec<TempPath>,
}

/// Sets bad files aside if the job says so, and reads the others.
fn read_good_inputs(
    task: &Task,
    plan: &mut dyn Plan,
    asides: &mut Asides,
    report: &mut ResourceReport,
) -> Result<Normalized> {
    let may_skip =
        task.resource.on_bad_file == OnBadFile::Skip && !task.resource.write.is_snapshot();
    let bad_input = |error: &Error| error.input.filter(|_| may_skip && error.kind == Kind::Input);
    loop {
        let outcome = normalize(&Task { inputs: plan.inputs(), ..*task });
        // A file that is cut short may only be half written.
        plan.confirm(outcome.is_ok())?;
        let Some((first, error)) =
            outcome.as_ref().err().and_then(|error| Some((bad_input(error)?, error)))
        else {
            return outcome;
        };
        // Trying the rest one by one now saves starting over for each bad one.
        let alone = |index: usize| {
            normalize(&Task { inputs: &plan.inputs()[index..=index], folder: None, ..*task }).err()
        };
        let others = (first + 1..plan.inputs().len()).filter_map(|index| {
            Some((index, alone(index).filter(|error| bad_input(error).is_some())?))
        });
        let (bad, mut rejects): (Vec<_>, _) =
            ([(first, error.clone())].into_iter().chain(others).collect(), RejectFile::default());
        for (index, error) in &bad {
            let file = plan.inputs()[*index].name.clone();
            asides.notes.push(format!("set aside until it changes: {}", error.cause));
            report.bad_files.push(file.clone());
            rejects.add(
                &Reject {
                    table_name: task.resource.table.clone(),
                    kind: "file",
                    reason: error.cause.clone(),
                    file,
                    ..Reject::default()
                },
                task,
            )?;
        }
        asides.rejects.extend(rejects.finish()?);
        bad.iter().rev().for_each(|(index, _)| plan.set_aside(*index));
    }
}
