//! Asks the source what each resource has to read, and from where it goes on.

use std::path::PathBuf;

use roaring::RoaringTreemap;

use super::takeover::Takeover;
use super::{Cause, Run, Stage};
use crate::destination::StoredTable;
use crate::error::{Error, Result};
use crate::job::{Resource, WriteDisposition};
use crate::package::{Cursor, Package};
use crate::source::{Fetched, ParentRecords, Plan, PlanOptions, Stored};
use crate::storage::create_in_memory;

const SPOOL_HINT: &str = "with `derive`, what is fetched waits in memory; if no value needs that, set spool_to_disk = true";

pub struct Planned<P = Box<dyn Plan>> {
    pub plan: P,
    /// With what the source and the run have added to the job's keys.
    pub resource: Resource,
    pub takeover: Takeover,
    /// Where the records start that the cursor has skipped, if other resources depend on them.
    pub skipped: RoaringTreemap,
    /// It reads only what follows a stored cursor.
    pub is_resumed: bool,
}

/// What a source is told of earlier runs.
#[derive(Default)]
struct Resumption {
    root: Option<StoredTable>,
    cursor: Option<Cursor>,
    state: Option<serde_json::Value>,
}

impl Run<'_> {
    pub(super) fn plan(
        &mut self,
        resource: &Resource,
        parent: Option<&Planned>,
        package: &Package,
    ) -> Result<Planned> {
        let planned = self.step(Stage::Fetch, Some(&resource.table), |run| {
            run.ask_source(resource, parent, package, |resource, options| {
                run.plan_of(resource, options)
            })
        })?;
        self.report.add_inputs(&resource.table, planned.plan.datasets().to_vec());
        Ok(planned)
    }

    fn plan_of(&self, resource: &Resource, options: &PlanOptions) -> Result<Box<dyn Plan>> {
        if let Some(cut) = self.sharded.borrow_mut().cuts.remove(&resource.table) {
            return Ok(Box::new(cut));
        }
        if self.is_loaded_backfill(resource, options)? {
            let mut nothing = Fetched::default();
            nothing.notes.push(format!("{} is loaded already", resource.ledger_name()));
            return Ok(Box::new(nothing));
        }
        if !self.job.source.has_files() {
            self.destination.release();
        }
        self.source.plan(resource, options)
    }

    pub(super) fn is_loaded_backfill(
        &self,
        resource: &Resource,
        options: &PlanOptions,
    ) -> Result<bool> {
        options
            .ledger
            .filter(|_| self.is_backfill(resource))
            .map_or(Ok(false), |ledger| ledger.has_entries())
    }

    /// `ask` is given the resource as the source describes it, and where it goes on from.
    pub(super) fn ask_source<P>(
        &self,
        resource: &Resource,
        parent: Option<&Planned>,
        package: &Package,
        ask: impl FnOnce(&Resource, &PlanOptions) -> Result<P>,
    ) -> Result<Planned<P>> {
        self.ask_openly(resource, parent, package, ask)
            .map_err(|error| self.job.secrets.hide_in(error))
    }

    fn ask_openly<P>(
        &self,
        resource: &Resource,
        parent: Option<&Planned>,
        package: &Package,
        ask: impl FnOnce(&Resource, &PlanOptions) -> Result<P>,
    ) -> Result<Planned<P>> {
        let (mut resource, mut ledger) =
            (self.source.describe(resource, self.progress)?, resource.ledger_name());
        if self.refreshes(&resource) {
            self.check_not_shared(&resource)?;
            self.check_files_kept(&resource)?;
            (resource.write.starts_empty, ledger) = (true, String::new());
        } else if !resource.write.replaces_all() {
            self.check_not_dropped(&resource.table)?;
        }
        parent.map(|parent| check_parent(&resource, parent)).transpose()?;
        let takeover = self.takeover(&resource, package)?;
        resource.write.takes_over = takeover.is_some();
        let (takeover, noticed) = (takeover.unwrap_or_default(), self.options.noticed.as_ref());
        let Resumption { root, cursor, state } = self.resumption(&resource, &takeover, package)?;
        let spool = if self.job.source.is_read_in_place() {
            PathBuf::new()
        } else {
            self.spool_folder(&resource)?
        };
        let options = PlanOptions {
            ledger: Some(&self.pipeline.ledger(&ledger)),
            stored: Stored {
                table: root.as_ref().map(|root| &root.schema),
                cursor: cursor.as_ref(),
                state: state.as_ref(),
            },
            parent: parent.and_then(|parent| {
                Some(ParentRecords {
                    input: parent.plan.inputs().first()?,
                    skipped: &parent.skipped,
                })
            }),
            spool: &spool,
            settle: self.options.settle,
            only_if_changed: self.options.cause == Cause::Watch,
            inherited: takeover.files,
            noticed,
            is_narrow: !takeover.is_news
                && noticed.is_some_and(|noticed| noticed.only_since == Some(package.number - 1)),
            progress: self.progress,
        };
        let plan = ask(&resource, &options).map_err(|error| {
            let is_full = resource.is_confidential() && error.cause.contains("No space left");
            if is_full { error.with_hint(SPOOL_HINT) } else { error }
        })?;
        let is_resumed = cursor.is_some() || parent.is_some_and(|parent| parent.is_resumed);
        Ok(Planned { plan, resource, takeover, skipped: RoaringTreemap::new(), is_resumed })
    }

    /// Files go on from their ledger, and so get nothing here.
    fn resumption(
        &self,
        resource: &Resource,
        takeover: &Takeover,
        package: &Package,
    ) -> Result<Resumption> {
        if self.job.source.has_files() {
            return Ok(Resumption::default());
        }
        let root = self.destination.table(&resource.table, &self.job.name)?;
        if resource.write.starts_empty {
            return Ok(Resumption { root, ..Resumption::default() });
        }
        let (cursor, _) = self.cursor(resource, root.as_slice(), takeover, package)?;
        // What follows a state is only a part of the data.
        let state = self.pipeline.source_state(&resource.table)?.filter(|_| keeps_state(resource));
        if let Some(root) = &root {
            check_sequel(resource, root, state.is_some())?;
        }
        Ok(Resumption { root, cursor, state })
    }

    /// For what is fetched or unpacked before it is read.
    pub(super) fn spool_folder(&self, resource: &Resource) -> Result<PathBuf> {
        let usual = self.state.downloads_folder(&self.job.name);
        if !resource.is_confidential() {
            return Ok(usual);
        }
        create_in_memory(&usual).map_err(|error| error.with_hint(SPOOL_HINT))
    }

    /// Whether it appends a fixed range that no ledger of files would keep from loading twice.
    pub(super) fn is_backfill(&self, resource: &Resource) -> bool {
        !self.job.source.has_files()
            && resource.write.disposition == WriteDisposition::Append
            && resource.is_backfill()
    }

    /// Where an incremental resource starts, and whether that is not in the state yet.
    pub(super) fn cursor(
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
                ..Cursor::default()
            }),
            true,
        ))
    }
}

pub fn keeps_state(resource: &Resource) -> bool {
    !resource.is_backfill()
        && (!resource.write.is_snapshot()
            || resource.write.starts_empty
                && resource.write.disposition != WriteDisposition::Replace)
}

/// Whether a run can go on from the rows that the table has.
fn check_sequel(resource: &Resource, root: &StoredTable, has_state: bool) -> Result<()> {
    let is_stored = |key: &&String| {
        root.schema
            .columns
            .iter()
            .any(|column| column.name == **key || resource.naming.normalize(&column.name) == **key)
    };
    let problem = match resource
        .write
        .primary_key
        .iter()
        .find(|key| resource.write.is_selective() && !is_stored(key))
    {
        Some(key) => format!("has no column `{key}`, so its rows would not match their new key"),
        None if resource.keys().change_data_feed && !has_state => {
            "is not at a known version of its source, so it would miss deletions".to_owned()
        }
        None => return Ok(()),
    };
    Err(Error::input(format!("`{}` {problem}", resource.table))
        .with_hint(format!("load it anew, with --full-refresh {}", resource.table)))
}

fn check_parent(resource: &Resource, parent: &Planned) -> Result<()> {
    let (own, above) = (&resource.table, &parent.resource);
    let appends_all = resource.write.disposition == WriteDisposition::Append
        && !resource.write.starts_empty
        && resource.incremental.is_none();
    if above.write.starts_empty && appends_all {
        return Err(Error::input(format!(
            "`{own}` would append its rows again for every record of `{}`",
            above.table
        ))
        .with_hint(format!("the full refresh must include `{own}`")));
    }
    if !(parent.is_resumed && resource.write.is_snapshot()) {
        return Ok(());
    }
    let parent = &above.table;
    Err(Error::input(format!(
        "`{own}` would keep only the rows that belong to new records of `{parent}`"
    ))
    .with_hint(format!("let `{own}` merge or append; a full refresh must include `{parent}`")))
}
