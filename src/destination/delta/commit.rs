//! The commit loop: read the heads, check our `txn`, plan, then compare and swap.
//!
//! The library's own retry sends the same actions again without a pause, and misses a replay,
//! a race to create the table, keys that another writer added, and rows that outlive a replace.

use super::target::{Change, Target};
use super::{Delta, actions, merge, upkeep};
use crate::destination::{Commit, Pauses, Seals, Workshop};
use crate::error::{At, Result};
use crate::package::{Package, ResourceLoad, TableLoad};
use crate::schema::TableSchema;

pub struct Loader<'a> {
    delta: &'a Delta,
    package: &'a Package,
    resource: &'a ResourceLoad,
    pauses: Pauses,
}

impl<'a> Loader<'a> {
    pub fn new(delta: &'a Delta, package: &'a Package, resource: &'a ResourceLoad) -> Self {
        Self { delta, package, resource, pauses: Pauses::default() }
    }

    /// Gives the schema of a table that the package's files do not fit, if there is one.
    pub fn load(
        mut self,
        workshop: &Workshop,
        on_commit: &mut dyn FnMut(&TableLoad, Commit) -> Result<()>,
    ) -> Result<Option<TableSchema>> {
        let (resource, own) = (self.resource, &self.delta.own);
        let replay_path = Seals::replay_path(self.package, resource);
        // Sealed files whose rows went into other files.
        let mut spent = Vec::new();
        'plan: loop {
            let tables = match self.open_all()? {
                Ok(tables) if tables.is_empty() => break,
                Ok(tables) => tables,
                Err(misfit) => return Ok(Some(misfit)),
            };
            let changes = match merge::plan(&tables, &resource.write, workshop, (own, &replay_path))
            {
                Ok(changes) => changes,
                // Another host may have finished the package, and cleared its files away.
                Err(_) if self.is_loaded()? => break,
                Err(error) => return Err(error.at(format!("table `{}`", resource.name))),
            };
            crate::faults::failpoint("planned");
            let mut steps = tables.into_iter().zip(changes).filter(|(table, _)| !table.is_done);
            while let Some((table, change)) = steps.next() {
                let load = table.load;
                let Some(commit) =
                    self.commit(table, &change).at(format!("table `{}`", load.name))?
                else {
                    steps.try_for_each(|(table, change)| discard(&table, &change))?;
                    continue 'plan;
                };
                let is_added = |name: &String| change.added.iter().any(|add| add.path == *name);
                spent.push((
                    &load.name,
                    Vec::from_iter(
                        load.files.iter().map(|file| &file.name).filter(|name| !is_added(name)),
                    ),
                ));
                commit.map(|commit| on_commit(load, commit)).transpose()?;
            }
            break;
        }
        spent.into_iter().try_for_each(|(table, names)| self.delta.folder(table).delete(names))?;
        own.delete(resource.write.compares.then_some(replay_path)).map(|()| None)
    }

    fn is_loaded(&self) -> Result<bool> {
        self.delta.heads.clear();
        Ok(self.open_all()?.is_ok_and(|tables| tables.is_empty()))
    }

    /// Makes the tables that do not exist yet, without rows.
    pub fn found(&self, dataset: &str) -> Result<()> {
        for load in &self.resource.tables {
            if let Some(table) = self.open(load)?.ok().filter(|table| table.head.is_none()) {
                table.log.append(0, actions::founding(&table, &self.resource.write, dataset)?)?;
            }
        }
        Ok(())
    }

    /// Empty if the package is loaded.
    fn open_all(&self) -> Result<Result<Vec<Target<'a>>, TableSchema>> {
        let mut tables = Vec::new();
        // The root commits last, so it is read first.
        for load in self.resource.tables.iter().rev() {
            match self.open(load)? {
                Ok(table) if table.is_done && tables.is_empty() => break,
                Ok(table) => tables.insert(0, table),
                Err(misfit) => return Ok(Err(misfit)),
            }
        }
        Ok(Ok(tables))
    }

    fn open(&self, load: &'a TableLoad) -> Result<Result<Target<'a>, TableSchema>> {
        let (rules, is_root) = (&self.resource.write, load.name == self.resource.name);
        let open = |log| Target::open(log, self.package, load, rules, is_root);
        self.delta.log(&load.name).and_then(open).at(format!("table `{}`", load.name))
    }

    /// None if the change must be planned again, and no commit if the table needs none.
    fn commit(&mut self, mut table: Target<'a>, change: &Change) -> Result<Option<Option<Commit>>> {
        let is_idle =
            change.added.is_empty() && change.removed.is_empty() && table.before == table.columns;
        if is_idle && !table.is_root && self.resource.write.is_selective() {
            return Ok(Some(None));
        }
        loop {
            let version = table.head.as_ref().map_or(0, |head| head.version() + 1);
            if table.log.append(version, actions::entry(&table, change, &self.resource.write)?)? {
                let upkeep = table.head.as_deref().and_then(upkeep::due_after);
                let added = table
                    .columns
                    .into_iter()
                    .filter(|column| !table.before.contains(column))
                    .collect();
                let attempts = self.pauses.attempts();
                return Ok(Some(Some(Commit {
                    version,
                    added,
                    attempts,
                    tally: change.tally,
                    upkeep,
                })));
            }
            self.pauses.wait()?;
            match self.open(table.load)? {
                // Another host's commit of the package may hold these very files.
                Ok(now) if now.is_done => return Ok(None),
                Ok(now) if change.survives(&table, &now)? => table = now,
                _ => return discard(&table, change).map(|()| None),
            }
        }
    }
}

/// Removes the files that were written for a change that will never be committed.
fn discard(table: &Target, change: &Change) -> Result<()> {
    let is_sealed = |path: &String| table.load.files.iter().any(|file| file.name == *path);
    let written =
        change.added.iter().filter(|add| add.deletion_vector.is_none() && !is_sealed(&add.path));
    table.log.storage.delete(written.map(|add| &add.path))
}
