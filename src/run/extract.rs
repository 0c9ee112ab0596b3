//! Reads each resource's new input into a staged package.

use chrono::Utc;

use super::{Interval, ResourceReport, Run, TableReport};
use crate::destination::{Destination, StoredTable};
use crate::error::{Error, Kind, Result};
use crate::job::{Job, Resource, WriteDisposition};
use crate::normalize::{Task, normalize};
use crate::package::{Package, ResourceLoad, TableLoad};
use crate::source::{LedgerChanges, Plan};

/// A resource's tables in the destination, and the names under it that are other root tables.
pub fn stored_family(
    destination: &dyn Destination,
    job: &Job,
    resource: &Resource,
) -> Result<(Vec<StoredTable>, Vec<String>)> {
    let is_below =
        |name: &str, root: &str| name.strip_prefix(root).is_some_and(|rest| rest.starts_with("__"));
    let others = job.resources.iter().map(|other| other.table.clone());
    let mut other_roots: Vec<String> =
        others.filter(|other| is_below(other, &resource.table)).collect();
    let mut family = Vec::new();
    for name in destination.table_names()? {
        let is_root = name == resource.table;
        let is_taken = other_roots.iter().any(|other| name == *other || is_below(&name, other));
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
        let plan = |resource| {
            self.source.plan(resource, &self.pipeline.ledger(&resource.table), self.options.plan)
        };
        let plans: Vec<Box<dyn Plan>> = job.resources.iter().map(plan).collect::<Result<_>>()?;
        self.report.is_waiting = plans.iter().any(|plan| plan.is_waiting());
        self.report.resources.clear();
        let mut notes = Vec::new();
        for (resource, plan) in job.resources.iter().zip(&plans) {
            notes.extend_from_slice(plan.notes());
            let (tables, ledger) = match plan.is_due() {
                true => self.read(resource, plan.as_ref(), package, &mut notes)?,
                false => (Vec::new(), plan.ledger_changes(Vec::new())),
            };
            let (name, glob, write_disposition) =
                (resource.table.clone(), resource.glob.clone(), resource.write_disposition);
            package.resources.push(ResourceLoad { name, glob, write_disposition, ledger, tables });
        }
        self.report.add_notes(notes);
        Ok(plans.iter().any(|plan| plan.is_due() || plan.has_decisions()) || {
            for resource in package.resources.iter().filter(|_| !self.options.dry_run) {
                self.pipeline.update_ledger(&resource.name, &resource.ledger)?;
            }
            false
        })
    }

    fn read(
        &mut self,
        resource: &Resource,
        plan: &dyn Plan,
        package: &Package,
        notes: &mut Vec<String>,
    ) -> Result<(Vec<TableLoad>, LedgerChanges)> {
        let started = Utc::now();
        let (stored, other_roots) = stored_family(self.destination.as_ref(), self.job, resource)?;
        for table in &stored {
            table.check_writable(resource.write_disposition)?;
            self.check_sealed(table, package)?;
        }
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
        let mut tables = Vec::new();
        for (table, rows) in normalized.tables {
            let stored = stored.iter().find(|stored| stored.schema.name == table.name);
            if rows > 0 && table.columns.is_empty() {
                return Err(Error::input(format!(
                    "no column of `{}` has a type or a value",
                    table.name
                )));
            }
            if rows > 0
                || (stored.is_some() && resource.write_disposition == WriteDisposition::Replace)
            {
                if self.options.dry_run {
                    let url = self.destination.url(&table.name)?;
                    self.report.tables.push(TableReport::foreseen(
                        &table,
                        rows,
                        url,
                        resource.write_disposition,
                        stored,
                    ));
                }
                tables.push(table);
            }
        }
        Ok((tables, plan.ledger_changes(normalized.digests)))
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
