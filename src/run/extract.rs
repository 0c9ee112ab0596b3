//! Reads each resource's new input into a staged package.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering;

use chrono::Utc;
use tempfile::TempPath;

use super::checks::check_columns;
use super::fetch::{Planned, keeps_state};
use super::takeover::Takeover;
use super::{CursorReport, Interval, ResourceReport, Run, Stage, TableReport};
use crate::destination::{Destination, StoredTable};
use crate::error::{Error, Result};
use crate::format::{Habits, Input};
use crate::job::{Format, Job, Resource, WriteDisposition, WriteRules};
use crate::ledger::FileRecord;
use crate::normalize::{Lookback, Normalized, Task, combine};
use crate::package::{Package, ResourceLoad, TableLoad, Window};
use crate::schema::is_within;
use crate::shard::Brief;
use crate::source::read_good_inputs;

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
        let (job, mut ahead) = (self.job, VecDeque::new());
        // All files are judged at one moment. Other sources are asked when a resource's turn comes.
        for resource in job.resources.iter().filter(|_| job.source.has_files()) {
            ahead.push_back(self.plan(resource, None, package)?);
        }
        self.report.set_waiting(ahead.iter().filter_map(|planned| planned.plan.waiting()));
        self.report.resources.clear();
        let (mut asides, mut parents, mut has_news) = (Asides::default(), BTreeMap::new(), false);
        for resource in &job.resources {
            let parent = resource.parent().and_then(|name| parents.get(name));
            let mut planned =
                ahead.pop_front().map_or_else(|| self.plan(resource, parent, package), Ok)?;
            asides.notes.extend(planned.plan.notes().iter().map(|note| job.secrets.hide(note)));
            let load = self.load_of(&mut planned, package, &mut asides)?;
            has_news |= load.is_news() || planned.plan.needs_seal();
            package.resources.push(load);
            parents.extend(resource.keys().has_dependents.then_some((resource.name(), planned)));
        }
        self.report.add_notes(asides.notes);
        if !asides.rejects.is_empty() {
            has_news = true;
            package
                .resources
                .push(self.load_of_rejects(asides.rejects.iter().map(AsRef::as_ref), package)?);
        }
        for resource in package.resources.iter().filter(|_| !has_news && !self.options.dry_run) {
            self.pipeline.update_ledger(&resource.ledger_name, &resource.ledger)?;
        }
        Ok(has_news)
    }

    fn load_of(
        &mut self,
        planned: &mut Planned,
        package: &Package,
        asides: &mut Asides,
    ) -> Result<ResourceLoad> {
        let (name, secrets) = (planned.resource.table.clone(), &self.job.secrets);
        let mut load = if planned.plan.is_due() {
            self.announce();
            self.step(Stage::Extract, Some(&name), |run| {
                run.read(planned, package, asides).map_err(|error| secrets.hide_in(error))
            })?
        } else {
            ResourceLoad {
                ledger: planned.plan.ledger_changes(Vec::new()),
                ..ResourceLoad::of(&planned.resource)
            }
        };
        if let Some(state) = planned.plan.state().filter(|_| keeps_state(&planned.resource)) {
            let is_new =
                load.starts_over || self.pipeline.source_state(&name)?.as_ref() != Some(state);
            load.state = is_new.then(|| state.clone());
        }
        if self.is_backfill(&planned.resource) && !load.tables.is_empty() {
            load.ledger
                .files
                .push(FileRecord { name: load.ledger_name.clone(), ..FileRecord::default() });
        }
        Ok(load)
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
        Task::new(resource, inputs, package, self.options.tuning, self.progress)
    }

    /// Checks that the resource's tables can be written, and finds where it goes on from.
    pub(super) fn start_of(
        &self,
        resource: &Resource,
        takeover: &Takeover,
        lookback: &Lookback,
        package: &Package,
    ) -> Result<Start> {
        let (stored, other_roots) = stored_family(self.destination.as_ref(), self.job, resource)?;
        for table in &stored {
            table.check_writable(&resource.write)?;
            self.check_sealed(table, package)?;
        }
        self.check_owner(resource)?;
        let (mut cursor, is_from_table) = self.cursor(resource, &stored, takeover, package)?;
        // Without a column by which its rows are known, they would all pass for new.
        let is_blind =
            |window: &mut Window| !window.loaded.columns.iter().all(|name| lookback.reads(name));
        let appends =
            resource.write.disposition == WriteDisposition::Append && !lookback.columns.is_empty();
        let has_lost_window = cursor
            .as_mut()
            .is_some_and(|cursor| appends && cursor.window.take_if(is_blind).is_some());
        let brief = Brief {
            write: resource.write.clone(),
            stored: stored.iter().map(|table| table.schema.clone()).collect(),
            other_roots,
            cursor,
            lookback: lookback.clone(),
            habits: self.habits(resource)?,
        };
        Ok(Start { brief, stored, is_from_table, has_lost_window })
    }

    fn read(
        &mut self,
        Planned { plan, resource, takeover, skipped, .. }: &mut Planned,
        package: &Package,
        asides: &mut Asides,
    ) -> Result<ResourceLoad> {
        let started = Utc::now();
        let Start { brief, stored, is_from_table, has_lost_window } =
            self.start_of(resource, takeover, plan.lookback(), package)?;
        asides.notes.extend(has_lost_window.then(|| {
            format!(
                "{}: a column has gone, so this run cannot look for late commits",
                resource.table
            )
        }));
        let folder = self.folder_of(package);
        let folder = (!self.options.dry_run && resource.is_selected()).then_some(folder.as_path());
        let is_packed = |input: &Input| input.is_compressed() || input.format == Format::Zip;
        let spool = (resource.is_confidential() && plan.inputs().iter().any(is_packed))
            .then(|| self.spool_folder(resource))
            .transpose()?;
        let task = Task {
            unpacking: spool.as_deref(),
            folder,
            ..brief.inform(self.task(resource, &[], package))
        };
        let mut report =
            ResourceReport::new(&resource.table, plan.inputs(), Interval::since(started));
        release_memory(plan.inputs());
        self.destination.release();
        let is_sharded = self.sharded.borrow().has(&resource.table);
        let read = match is_sharded {
            true => self.gather(&task, plan.as_mut()),
            false => read_good_inputs(&task, plan.as_mut())
                .and_then(|(part, bad_files)| Ok((combine(&task, vec![part])?, bad_files))),
        };
        let mut normalized = read.map(|(normalized, bad_files)| {
            report.bad_files = bad_files;
            normalized
        });
        report.time = Interval::since(started);
        release_memory(plan.inputs());
        if let Ok(normalized) = &mut normalized {
            report.cursor = normalized.cursor.as_ref().map(|moved| CursorReport {
                column: moved.column.clone(),
                from: brief.cursor.as_ref().map(|cursor| cursor.value.clone()),
                to: moved.value.clone(),
            });
            report.left_out = normalized.left_out;
            report.detected = std::mem::take(&mut normalized.detected);
            if report.file_count == 0 {
                report.bytes = self.progress.done_bytes.load(Ordering::Relaxed);
            }
            *skipped = std::mem::take(&mut normalized.skipped);
            report.rows = normalized.tables.last().map_or(0, |(_, rows)| *rows);
            asides.notes.append(&mut normalized.notes);
            asides.rejects.append(&mut normalized.rejects);
        }
        self.report.resources.push(report);
        let normalized = normalized?;
        let root = stored.iter().find(|table| table.schema.name == resource.table);
        if let Some(root) = root {
            self.check_not_emptied(resource, &normalized)?;
            if resource.write.starts_empty {
                asides.notes.extend(self.note_on_refresh(root, package));
            }
        }
        asides.notes.extend(self.notes_on_names(resource, &normalized, &stored)?);
        let Normalized { mut tables, mut write, cursor: moved, digests, habits, .. } = normalized;
        tables.retain(|_| resource.is_selected());
        // A child table that had no rows in the run that took its family over is marked now.
        write.takes_over |= root.is_some_and(|root| root.upkeep == Some(true));
        let tables = self.tables_to_write(tables, &stored, &write, &resource.table)?;
        if write.is_selective() && tables.len() > 1 && !self.options.dry_run {
            self.destination.seals().take_ownership(&resource.table, &self.job.name, None)?;
            self.check_owner(resource)?;
        }
        let (ledger, cursor) =
            (plan.ledger_changes(digests), moved.or(brief.cursor.filter(|_| is_from_table)));
        asides.notes.extend(self.notes_on_resent(resource, plan.inputs(), &ledger.files)?);
        Ok(ResourceLoad {
            starts_over: write.starts_empty,
            write,
            ledger,
            cursor,
            state: (habits != brief.habits).then(|| serde_json::to_value(habits)).transpose()?,
            tables,
            ..ResourceLoad::of(resource)
        })
    }

    /// For files, the source's state is what they have shown of how they are written.
    fn habits(&self, resource: &Resource) -> Result<Habits> {
        let is_kept = self.job.source.has_files() && !resource.write.starts_empty;
        let state = self.pipeline.source_state(&resource.table)?.filter(|_| is_kept);
        Ok(state.map(serde_json::from_value).transpose()?.unwrap_or_default())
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
                    self.destination.check_vacant(&table.name, &self.job.name)?;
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
}

/// With many files, listing them, reading them and recording them each take much. The allocator
/// would still hold what one step has freed while the next one grows.
fn release_memory(inputs: &[Input]) {
    if inputs.len() > 10_000 {
        mimalloc::collect(true);
    }
}

pub struct Start {
    pub brief: Brief,
    stored: Vec<StoredTable>,
    /// The cursor is not in the state yet.
    is_from_table: bool,
    has_lost_window: bool,
}

/// What reading gives besides the tables.
#[derive(Default)]
struct Asides {
    notes: Vec<String>,
    rejects: Vec<TempPath>,
}
