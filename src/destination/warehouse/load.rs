//! Loads a package in one transaction, which also holds its seal. So no package is ever half loaded.

use std::path::Path;

use super::catalog::Catalog;
use super::merge::Merge;
use super::session::Session;
use super::target::Target;
use crate::destination::{Commit, Pauses, Tally, Workshop, seals};
use crate::error::{At, Error, Kind, Result};
use crate::package::{Package, ResourceLoad, TableLoad};
use crate::schema::Column;

pub struct Loader<'a> {
    pub session: &'a Session,
    pub package: &'a Package,
    pub folder: &'a Path,
    pub workshop: &'a Workshop,
    /// Whether new tables get structured types.
    pub is_structured: bool,
}

/// For each resource, its tables with the children first.
type Targets<'a> = Vec<Vec<Target<'a>>>;

impl<'a> Loader<'a> {
    /// None if the package is of no use: its number is taken, or it does not fit its tables any more.
    pub fn load(&self) -> Result<Option<Vec<(String, Commit)>>> {
        let (mut pauses, mut added) = (Pauses::default(), Vec::new());
        loop {
            // Temporary tables go with their connection.
            let session = &self.session.another()?;
            match (Loader { session, ..*self }).attempt(&mut added) {
                Err(error) if error.kind == Kind::Raced => pauses.wait()?,
                loaded => {
                    let (mut commits, attempts) = (loaded?, pauses.attempts());
                    for (name, commit) in commits.iter_mut().flatten() {
                        commit.attempts = attempts;
                        commit.added.extend(
                            added.extract_if(.., |(own, _)| own == name).map(|(_, column)| column),
                        );
                    }
                    return Ok(commits);
                }
            }
        }
    }

    /// `added` gets the columns that are made ahead of the transaction, each with its table.
    fn attempt(&self, added: &mut Vec<(String, Column)>) -> Result<Option<Vec<(String, Commit)>>> {
        let Self { session, package, .. } = *self;
        let is_behind = |targets: &Targets| {
            !session.dialect.has_transactional_ddl()
                && targets.iter().flatten().any(|target| target.added().next().is_some())
        };
        let Some(planned) = self.targets()? else { return Ok(None) };
        if is_behind(&planned) {
            added.extend(self.migrate_ahead()?);
        }
        let mut staged = Vec::new();
        for targets in &planned {
            let stage = |target: &Target| {
                target
                    .stage(session, self.folder, &self.workshop.folder)
                    .at(format!("table `{}`", target.load.name))
            };
            let rows = targets.iter().map(stage).collect::<Result<Vec<_>>>()?;
            let merge = Merge::prepare(session, targets, &rows, self.workshop.now)?;
            staged.push((rows, merge));
        }
        crate::faults::failpoint("uploaded");
        session.transact(|| {
            let seal = seals::path(&package.job, package.number);
            let Some(targets) = self.targets()? else { return Ok(None) };
            if session.record(&seal)?.is_some() {
                return Ok(None);
            }
            let is_as_planned = targets
                .iter()
                .flatten()
                .zip(planned.iter().flatten())
                .all(|(now, then)| now.columns == then.columns);
            if !is_as_planned || is_behind(&targets) {
                return Err(Pauses::lost());
            }
            let mut commits = Vec::new();
            for (targets, (rows, merge)) in targets.iter().zip(&staged) {
                commits.extend(self.apply(targets, rows, merge.as_ref())?);
            }
            session.add_record(&seal, &serde_json::to_string(package)?)?;
            crate::faults::failpoint("planned");
            Ok(Some(commits))
        })
    }

    fn catalog(&self, session: &Session) -> Result<Catalog> {
        Catalog::read_some(session, self.package.tables().map(|table| table.name.as_str()))
    }

    fn targets(&self) -> Result<Option<Targets<'a>>> {
        let catalog = self.catalog(self.session)?;
        let resources =
            self.package.resources.iter().filter(|resource| !resource.tables.is_empty());
        let family = |resource: &'a ResourceLoad| {
            let open = |load: &'a TableLoad| {
                Target::open(self.session, &catalog, (resource, load), self.is_structured)
                    .at(format!("table `{}`", load.name))
            };
            resource.tables.iter().map(open).collect()
        };
        resources.map(family).collect()
    }

    /// Where DDL would end the transaction, a second connection runs it while this one has the lock.
    fn migrate_ahead(&self) -> Result<Vec<(String, Column)>> {
        let (session, second) = (self.session, self.session.another()?);
        let added = session.transact(|| {
            let (before, mut added) = (self.catalog(&second)?, Vec::new());
            for target in self.targets()?.iter().flatten().flatten() {
                let name = &target.load.name;
                match target.migrate(&second) {
                    // A writer that knows nothing of the lock may have been quicker.
                    Err(_)
                        if self.catalog(&second)?.tables.get(name) != before.tables.get(name) =>
                    {
                        return Err(Pauses::lost());
                    }
                    migrated => migrated.at(format!("table `{name}`"))?,
                }
                target.record_with(None).save(session, name)?;
                added.extend(target.added().map(|column| (name.clone(), column.clone())));
            }
            Ok(Some(added))
        })?;
        Ok(added.unwrap_or_default())
    }

    fn apply(
        &self,
        targets: &[Target],
        rows: &[String],
        merge: Option<&Merge>,
    ) -> Result<Vec<(String, Commit)>> {
        let Self { session, package, .. } = *self;
        let mut tallies = vec![None; targets.len()];
        for (target, rows) in targets.iter().zip(rows) {
            let write = || {
                target.migrate(session)?;
                if target.rules.replaces_all() {
                    session.run(&format!("DELETE FROM {}", session.table(&target.load.name)))?;
                }
                let column = |column: &Column| session.dialect.name(&column.name);
                let inserted = if merge.is_none() {
                    target.insert(session, column, &format!("{rows} AS _new"))?
                } else {
                    target.load.rows()
                };
                if inserted != target.load.rows() {
                    return Err(Error::system(format!(
                        "the database took {inserted} of {} rows",
                        target.load.rows()
                    )));
                }
                target
                    .record_with(Some((&package.job, package.number)))
                    .save(session, &target.load.name)
            };
            write().at(format!("table `{}`", target.load.name))?;
        }
        if let Some((merge, root)) = merge.zip(targets.last()) {
            tallies = merge
                .apply()
                .at(format!("table `{}`", root.load.name))?
                .into_iter()
                .map(Some)
                .collect();
        }
        let commit = |(target, tally): (&Target, Option<Tally>)| {
            let (version, added) = (target.record.commits, target.added().cloned().collect());
            (target.load.name.clone(), Commit { version, added, attempts: 1, tally, upkeep: None })
        };
        Ok(targets.iter().zip(tallies).map(commit).collect())
    }
}
