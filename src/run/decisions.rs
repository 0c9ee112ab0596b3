//! Fails, retries and aborts load packages. Each decision is a seal of its own, so every host
//! learns of it and finishes it.

use super::history::History;
use super::{Run, Standing, UndoReport};
use crate::error::{Error, Kind, Result};
use crate::package::{Package, Purpose, ResourceLoad, TableLoad};

impl Run<'_> {
    /// Gives up on one root table of the pending package, and loads the rest.
    pub fn fail(&mut self, number: u64, table: &str) -> Result<()> {
        let history = self.history()?;
        let package = find(&history, number)?;
        let resource = with_tables(package, table)?;
        let mut tables = history.failed_tables(number);
        let is_open =
            history.0.last().map(Package::subject) == Some(number) && !history.is_aborted(number);
        if !is_open || tables.contains(&resource.name) || self.has(package, table) {
            return Err(Error::usage(format!("`{table}` of package {number} is not pending")));
        }
        self.give_up(package, resource, true)?;
        tables.push(resource.name.clone());
        let cause = self.attempts(package)?.pop().map(|attempt| attempt.error.cause.clone());
        self.say("give up", "Gave up", format!("on `{table}` of package {number}. `freshet packages retry {} {number}` loads it later", self.job.name));
        let seal = self.new_package(
            history.0.len() as u64 + 1,
            Purpose::Fail { of: number, tables, cause },
            Vec::new(),
        );
        self.decide(&Package { load_id: package.load_id.clone(), ..seal })
    }

    /// Loads what was given up on under a new number, or else tries the pending package again.
    pub fn retry(&mut self, number: u64, table: Option<&str>) -> Result<()> {
        let was_open = self.list()?.iter().any(|package| {
            package.number == number
                && matches!(package.status, Standing::Staged | Standing::Pending)
        });
        let last = self.retrying(Self::recover)?;
        let history = self.history()?;
        let mut tables = history.failed_tables(number);
        tables.retain(|failed| table.is_none_or(|table| table == failed));
        if tables.is_empty() && was_open && table.is_none() {
            self.say("load", "Loaded", format!("package {number}"));
            return Ok(());
        }
        let package = find(&history, number)?;
        if tables.is_empty() {
            return Err(Error::usage(format!(
                "package {number} has no failed table{}",
                table.map_or_default(|table| format!(" `{table}`"))
            )));
        }
        let mut resources = Vec::new();
        for failed in tables.iter().filter_map(|table| package.resource(table)) {
            self.check_retry(&history, package, failed)?;
            resources.push(ResourceLoad { tables: failed.tables.clone(), ..failed.emptied() });
        }
        self.say(
            "load",
            "Loaded",
            format!("`{}` of package {number} as package {}", tables.join("`, `"), last + 1),
        );
        // Its rows are stamped with the time of their run already.
        let seal = Package {
            created_at: package.created_at,
            ..self.new_package(last + 1, Purpose::Retry { of: number }, resources)
        };
        self.decide(&seal)
    }

    fn check_retry(
        &mut self,
        history: &History,
        package: &Package,
        failed: &ResourceLoad,
    ) -> Result<()> {
        let swaps = |load: &ResourceLoad| load.write.is_selective() || load.write.replaces_all();
        let overtakes =
            |load: &ResourceLoad| !load.tables.is_empty() && (swaps(load) || swaps(failed));
        let is_overtaken = history
            .standing_after(package.number)
            .filter_map(|later| later.resource(&failed.name))
            .any(overtakes);
        if is_overtaken || self.destination.is_overtaken(package, &failed.name)? {
            return Err(Error::input(format!("a later load has overtaken `{}` of package {}", failed.name, package.number))
                .with_hint(format!("its older rows could undo newer ones; to read its files again, use `freshet state rewind {} {}`", self.job.name, failed.name)));
        }
        // A vacuum may have taken the uploads, which no commit refers to.
        if !self.options.dry_run {
            let is_lost = |error: Error| {
                error.at("its files are not all there").with_hint("retry on the host that made the package, or read its input again with `freshet state rewind`")
            };
            self.destination
                .upload(&Vec::from_iter(&failed.tables), &self.folder_of(package))
                .map_err(is_lost)?;
        }
        self.undo(package, failed, self.options.dry_run)
    }

    /// Takes a package back, so that the next run reads its input again.
    pub fn abort(&mut self, number: u64) -> Result<()> {
        let history = self.history()?;
        if let Some(staged) = self
            .pipeline
            .staged()?
            .filter(|staged| staged.number == number && history.get(number).is_none())
        {
            self.say(
                "discard",
                "Discarded",
                format!(
                    "package {number}, which was never sealed. The next run reads its input again"
                ),
            );
            return if self.options.dry_run { Ok(()) } else { self.discard(&staged) };
        }
        let package = find(&history, number)?;
        let stands = |of: u64| history.get(of).is_some_and(|subject| self.stands_whole(subject));
        // An abort that has become unsafe before it changed anything can be withdrawn.
        let is_withdrawn = matches!(package.purpose, Purpose::Abort { of } if stands(of));
        if package.purpose.undoes().is_some() && !is_withdrawn || history.is_aborted(number) {
            return Err(Error::usage(format!("package {number} has nothing left to take back")));
        }
        if let Some(later) = history.standing_after(number).last() {
            return Err(Error::input(format!(
                "package {} has followed package {number}",
                later.number
            ))
            .with_hint("abort packages from the newest down"));
        }
        package.resources.iter().try_for_each(|resource| self.undo(package, resource, true))?;
        let before = history.knowledge(number as usize - 1);
        let resources = package.resources.iter().map(|load| before.undoing(load)).collect();
        self.say("abort", "Aborted", format!("package {number}. {}", self.after_abort(package)));
        self.decide(&self.new_package(
            history.0.len() as u64 + 1,
            Purpose::Abort { of: number },
            resources,
        ))
    }

    fn after_abort(&self, package: &Package) -> String {
        let files = package.resources.iter().flat_map(|resource| &resource.ledger.files);
        let gone = files.filter(|file| self.source.still_has(&file.name).is_ok_and(|has| !has));
        match (&package.purpose, gone.count()) {
            (Purpose::Retry { of }, _) => {
                format!("Its tables are failed tables of package {of} again")
            }
            (Purpose::Load, 0) => "The next run reads its input again".to_owned(),
            (Purpose::Load, gone) => format!(
                "{gone} of its files are no longer in the source, and their rows stay out until they are back"
            ),
            _ => "The state is as it was before".to_owned(),
        }
    }

    /// Undoes the commits that a resource has made, its root's first.
    pub(super) fn undo(
        &mut self,
        package: &Package,
        resource: &ResourceLoad,
        only_checks: bool,
    ) -> Result<()> {
        self.undo_tables(package, &resource.tables, only_checks)
    }

    /// A root table that cannot even be opened may be why the package is stuck. Its input still
    /// counts as read, and a retry undoes whatever turns out to be there.
    pub(super) fn give_up(
        &mut self,
        package: &Package,
        resource: &ResourceLoad,
        only_checks: bool,
    ) -> Result<()> {
        let is_broken = self
            .destination
            .table(&resource.name, &package.job)
            .is_err_and(|error| error.kind == Kind::System);
        let tables = resource
            .tables
            .split_last()
            .filter(|_| is_broken)
            .map_or(&resource.tables[..], |(_, children)| children);
        self.undo_tables(package, tables, only_checks)
    }

    fn undo_tables(
        &mut self,
        package: &Package,
        tables: &[TableLoad],
        only_checks: bool,
    ) -> Result<()> {
        for table in tables.iter().rev() {
            if let Some(version) = self.destination.undo(package, table, only_checks)? {
                let (name, url) = (table.name.clone(), self.destination.url(&table.name));
                self.report.undone.push(UndoReport { name, url, package: package.number, version });
            }
            if !only_checks {
                crate::faults::failpoint("undone");
            }
        }
        Ok(())
    }

    fn stands_whole(&self, package: &Package) -> bool {
        let mut loaded = package.resources.iter().filter(|resource| !resource.tables.is_empty());
        loaded.all(|resource| self.destination.holds(package, &resource.name).unwrap_or(false))
    }

    /// Seals the decision that was last said and carries it out, unless this is a dry run.
    pub(super) fn decide(&mut self, seal: &Package) -> Result<()> {
        if self.options.dry_run {
            return Ok(());
        }
        self.seal_decision(seal).inspect_err(|_| drop(self.report.notes.pop()))
    }

    fn seal_decision(&mut self, seal: &Package) -> Result<()> {
        self.pipeline.staged()?.map(|staged| self.discard(&staged)).transpose()?;
        if !self.retrying(|run| run.destination.seals().claim(seal))? {
            return Err(Error::new(
                Kind::Raced,
                "another copy of this job has sealed a package meanwhile",
            )
            .with_hint("look again with `freshet packages list`"));
        }
        crate::faults::failpoint("sealed");
        self.pipeline.mark_sealed(seal)?;
        self.state.count_decision(&self.job.name)?;
        self.retrying(|run| run.load(seal))
    }

    pub(super) fn say(&mut self, planned: &str, done: &str, what: String) {
        self.report.notes.push(if self.options.dry_run {
            format!("Would {planned} {what}")
        } else {
            format!("{done} {what}")
        });
    }
}

fn find(history: &History, number: u64) -> Result<&Package> {
    history.get(number).ok_or_else(|| {
        Error::usage(format!("no package {number} is sealed"))
            .with_hint("see `freshet packages list`; a package that is only staged can be aborted")
    })
}

fn with_tables<'a>(package: &'a Package, table: &str) -> Result<&'a ResourceLoad> {
    let loading = || package.resources.iter().filter(|resource| !resource.tables.is_empty());
    loading().find(|resource| resource.name == table).ok_or_else(|| {
        let names: Vec<&str> = loading().map(|resource| resource.name.as_str()).collect();
        Error::usage(format!("package {} has no root table `{table}`", package.number))
            .with_hint(format!("it has: {}", names.join(", ")))
    })
}
