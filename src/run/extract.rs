//! Reads each resource's new input into a staged package.

use chrono::Utc;

use super::{CursorReport, Interval, ResourceReport, Run, TableReport};
use crate::destination::{Destination, Seals, StoredTable};
use crate::error::{Error, Kind, Result};
use crate::job::{Job, Resource, WriteRules};
use crate::normalize::{Task, normalize};
use crate::package::{Cursor, Package, ResourceLoad, TableLoad};
use crate::schema::{ColumnType, is_within};
use crate::source::Plan;
use crate::state::Status;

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

impl Run<'_> {
    /// Fills the package, and says whether there is anything to seal.
    pub(super) fn extract(&mut self, package: &mut Package) -> Result<bool> {
        let job = self.job;
        let plan = |resource: &Resource| {
            let starts_over = self.is_deleted(resource)?;
            let ledger = if starts_over { String::new() } else { resource.ledger_name() };
            Ok((
                self.source.plan(resource, &self.pipeline.ledger(&ledger), self.options.plan)?,
                starts_over,
            ))
        };
        let (plans, starts_over): (Vec<Box<dyn Plan>>, Vec<bool>) =
            job.resources.iter().map(plan).collect::<Result<_>>()?;
        self.report.is_waiting = plans.iter().any(|plan| plan.is_waiting());
        self.report.resources.clear();
        let mut notes = Vec::new();
        for ((resource, plan), starts_over) in job.resources.iter().zip(&plans).zip(starts_over) {
            let starts_over = starts_over && plan.is_due();
            notes.extend(starts_over.then(|| {
                format!("{}: the table was deleted, so every file is loaded again", resource.table)
            }));
            notes.extend_from_slice(plan.notes());
            let load = match plan.is_due() {
                true => self.read(resource, plan.as_ref(), package, &mut notes)?,
                false => ResourceLoad {
                    ledger: plan.ledger_changes(Vec::new()),
                    ..ResourceLoad::of(resource)
                },
            };
            package.resources.push(ResourceLoad { starts_over, ..load });
        }
        self.report.add_notes(notes);
        Ok(plans.iter().any(|plan| plan.is_due() || plan.has_decisions()) || {
            for resource in package.resources.iter().filter(|_| !self.options.dry_run) {
                self.pipeline.update_ledger(&resource.ledger_name, &resource.ledger)?;
            }
            false
        })
    }

    /// Whether someone has removed the table that the resource made.
    fn is_deleted(&self, resource: &Resource) -> Result<bool> {
        if !self.pipeline.has_made_table(&resource.table)?
            || self.destination.table(&resource.table, &self.job.name)?.is_some()
        {
            return Ok(false);
        }
        // In a dry run, the package that makes the table may still be waiting.
        let is_pending =
            self.pipeline.last_sealed()?.is_some_and(|last| last.status == Status::Sealed);
        match stored_family(self.destination.as_ref(), self.job, resource)?.0.first() {
            Some(child) if !is_pending => Err(Error::system(format!(
                "`{}` was deleted, but its child table `{}` is still there",
                resource.table, child.schema.name
            ))
            .with_hint(
                "restore the table, or delete its child tables too to load everything again",
            )),
            _ => Ok(!is_pending),
        }
    }

    fn read(
        &mut self,
        resource: &Resource,
        plan: &dyn Plan,
        package: &Package,
        notes: &mut Vec<String>,
    ) -> Result<ResourceLoad> {
        let started = Utc::now();
        let (stored, other_roots) = stored_family(self.destination.as_ref(), self.job, resource)?;
        for table in &stored {
            table.check_writable(&resource.write)?;
            self.check_sealed(table, package)?;
        }
        self.check_owner(resource)?;
        let (cursor, is_from_table) = self.cursor(resource, &stored, package)?;
        let schemas: Vec<_> = stored.iter().map(|table| table.schema.clone()).collect();
        let folder = self.folder_of(package);
        let normalized = normalize(&Task {
            resource,
            inputs: plan.inputs(),
            stored: &schemas,
            other_roots: &other_roots,
            load_id: &package.load_id,
            folder: (!self.options.dry_run).then_some(&folder),
            is_normalized: false,
            now: package.created_at.timestamp_micros(),
            cursor: cursor.as_ref(),
            tuning: self.options.tuning,
            progress: self.progress,
        });
        self.report.resources.push(ResourceReport::new(
            &resource.table,
            plan.inputs(),
            Interval::since(started),
        ));
        // A file that is cut short may only be half written.
        plan.confirm(normalized.is_ok())?;
        let normalized = normalized?;
        notes.extend(normalized.notes);
        let write = normalized.write;
        let has_rows = normalized.tables.iter().any(|(_, rows)| *rows > 0);
        let touches_all = write.is_snapshot() || write.is_selective() && has_rows;
        let mut tables = Vec::new();
        for (table, rows) in normalized.tables {
            let stored = stored.iter().find(|stored| stored.schema.name == table.name);
            if rows > 0 || stored.is_some() && touches_all {
                check_columns(
                    &table,
                    stored,
                    Some(&write).filter(|_| table.name == resource.table),
                )?;
                if self.options.dry_run {
                    let url = self.destination.url(&table.name)?;
                    self.report.tables.push(TableReport::foreseen(
                        &table,
                        rows,
                        url,
                        write.disposition,
                        stored,
                    ));
                }
                tables.push(table);
            }
        }
        if write.is_selective() && tables.len() > 1 && !self.options.dry_run {
            self.destination.seals().take_ownership(&resource.table, &self.job.name, None)?;
            self.check_owner(resource)?;
        }
        if let (Some(report), Some(moved)) = (self.report.resources.last_mut(), &normalized.cursor)
        {
            report.cursor = Some(CursorReport {
                column: moved.column.clone(),
                from: cursor.as_ref().map(|cursor| cursor.value.clone()),
                to: moved.value.clone(),
            });
        }
        let (ledger, cursor) = (
            plan.ledger_changes(normalized.digests),
            normalized.cursor.or(cursor.filter(|_| is_from_table)),
        );
        Ok(ResourceLoad { write, ledger, cursor, tables, ..ResourceLoad::of(resource) })
    }

    /// Where an incremental resource starts, and whether its table said so.
    fn cursor(
        &self,
        resource: &Resource,
        stored: &[StoredTable],
        package: &Package,
    ) -> Result<(Option<Cursor>, bool)> {
        let Some(keys) = resource.incremental.as_ref().filter(|keys| keys.end_value.is_none())
        else {
            return Ok((None, false));
        };
        let root = stored.iter().find(|table| table.schema.name == resource.table);
        let saved = self
            .pipeline
            .cursor(&resource.table)?
            .filter(|cursor| root.is_some() && cursor.column == keys.cursor_path);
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
            greatest.map(|value| Cursor { column: keys.cursor_path.clone(), value, ties: None }),
            true,
        ))
    }

    /// Tables commit one by one, so two jobs that merged into one family could leave orphans.
    fn check_owner(&self, resource: &Resource) -> Result<()> {
        let Some(owner) = self
            .destination
            .seals()
            .owner(&resource.table)?
            .filter(|owner| *owner != self.job.name)
        else {
            return Ok(());
        };
        Err(Error::input(format!("job `{owner}` merges into `{}` and its child tables, so no other job may write to them", resource.table))
            .with_hint(format!("load into another table; or, if `{owner}` is retired, delete {} in the dataset", Seals::owner_path(&resource.table))))
    }

    /// A table that has this package's number already would pass over the package.
    fn check_sealed(&self, table: &StoredTable, package: &Package) -> Result<()> {
        if table.last_package < Some(package.number) {
            return Ok(());
        }
        if self.destination.seals().read(&package.job, package.number)?.is_some() {
            return Err(Error::new(
                Kind::Raced,
                "another copy of this job keeps sealing packages first",
            ));
        }
        Err(Error::system(format!(
            "`{}` holds rows of this job, but the record of which files they came from is gone",
            table.schema.name
        ))
        .with_hint(format!("restore _freshet/{} in the dataset, or remove the job's tables to load everything again", package.job)))
    }
}

/// Finds before the seal what would keep a table from taking its rows. `rules` is for a root table.
fn check_columns(
    table: &TableLoad,
    stored: Option<&StoredTable>,
    rules: Option<&WriteRules>,
) -> Result<()> {
    use ColumnType::{Binary, Double, Float, Json, Nested};
    let refuse = |problem: String, hint: &str| {
        Err(Error::input(problem).at(format!("table `{}`", table.name)).with_hint(hint))
    };
    let type_of = |name: &String| {
        table.columns.iter().find(|column| column.name == *name).map(|column| &column.data_type)
    };
    let (wanted, actual) = (
        rules.map_or(&[][..], |rules| &rules.partition_by),
        stored.map(|stored| &stored.schema.partition_by[..]),
    );
    let partition_by = if wanted.is_empty() { actual.unwrap_or_default() } else { wanted };
    if actual.is_some_and(|actual| actual != partition_by)
        && !rules.is_some_and(WriteRules::replaces_all)
    {
        let problem = format!(
            "it is partitioned by {:?}, and `partition_by` says {wanted:?}",
            actual.unwrap_or_default()
        );
        return refuse(
            problem,
            "drop `partition_by` to follow the table, or lay the table out anew with one run of `replace`",
        );
    }
    for name in partition_by {
        match type_of(name) {
            None => {
                return refuse(
                    format!("the partition column `{name}` has no value yet"),
                    "check its name, or give it a `data_type`",
                );
            }
            Some(unfit @ (Binary | Float | Double | Json | Nested(_))) => {
                return refuse(
                    format!("the partition column `{name}` is {unfit}"),
                    "partition by text, integers, decimals, dates, timestamps or booleans",
                );
            }
            Some(_) => {}
        }
    }
    let ordered = rules.into_iter().flat_map(|rules| rules.range.iter().chain(&rules.dedup_sort));
    if let Some(name) = ordered.into_iter().find(|name| matches!(type_of(name), Some(Nested(_)))) {
        return refuse(
            format!("`{name}` is nested, so its values have no order"),
            "name a column of plain values",
        );
    }
    if table.columns.len() == partition_by.len() {
        return refuse(
            "no column has a type or a value, other than a partition column".to_owned(),
            "check `include` and `exclude`",
        );
    }
    Ok(())
}
