//! What is looked at before a package is sealed, since after that it must be loaded.

use super::{Run, lost_race};
use crate::destination::{Seals, StoredTable};
use crate::error::{Error, Result};
use crate::job::{AfterLoad, Resource, WriteDisposition, WriteRules};
use crate::normalize::{LeftOut, Normalized};
use crate::package::{Package, Purpose, TableLoad};
use crate::schema::{Column, ColumnType, is_within};
use crate::words::count;

impl Run<'_> {
    /// Going on without a table that the resource made would leave a gap in it.
    pub(super) fn check_not_dropped(&self, resource: &str) -> Result<()> {
        for (name, package) in self.pipeline.tables_made(resource)? {
            let table = self.destination.table(&name, &self.job.name)?;
            // A root table without our mark has been made again, or restored from an old copy.
            if table
                .is_none_or(|table| name == resource && table.last_package < Some(package as u64))
            {
                return Err(self.dropped(&name, resource));
            }
        }
        Ok(())
    }

    fn dropped(&self, table: &str, resource: &str) -> Error {
        let command = match self.job.source.is_ad_hoc() {
            true => "--full-refresh".to_owned(),
            false => format!("`freshet run {} --full-refresh {resource}`", self.job.name),
        };
        Error::system(format!(
            "the table `{table}` has been dropped or swapped, and lacks rows that were loaded into it"
        ))
        .with_hint(format!("restore it as it was, or load it again from the source with {command}"))
    }

    /// A refresh empties the table, and could not bring back the rows of another job.
    pub(super) fn check_not_shared(&self, resource: &Resource) -> Result<()> {
        let seals = self.destination.seals();
        let mut own = vec![self.job.name.clone()];
        while let Some(Purpose::Adopt { former }) =
            seals.read(&own[own.len() - 1], 1)?.map(|first| first.purpose)
        {
            own.push(former);
        }
        for other in seals.jobs()?.into_iter().filter(|job| !own.contains(job)) {
            if self
                .destination
                .table(&resource.table, &other)?
                .is_some_and(|table| table.last_package.is_some())
            {
                return Err(Error::input(format!(
                    "`{}` also holds rows of `{other}`, which a full refresh would remove",
                    resource.table
                ))
                .with_hint("to remove them all the same, drop the table first"));
            }
        }
        Ok(())
    }

    /// A refresh could not bring back the rows of files that `after_load` has taken away. The ledger
    /// cannot tell whether they are all back, since a name may have come many times.
    pub(super) fn check_files_kept(&self, resource: &Resource) -> Result<()> {
        let way_back = match &resource.intake.after_load {
            _ if resource.write.replaces_all() => return Ok(()),
            AfterLoad::Keep => return Ok(()),
            AfterLoad::MoveTo(folder) => format!("move the files back from {folder}"),
            AfterLoad::Delete => "have the files sent again".to_owned(),
        };
        let rows @ 1.. = self.stored_rows(&resource.table)? else { return Ok(()) };
        Err(Error::input(format!(
            "a full refresh would remove the {} of `{}`, and cannot read the files that `after_load` has taken away",
            count(rows, "row"),
            resource.table
        ))
        .with_hint(format!("{way_back}, and take `after_load` out of the job for this one run; the rows of any file that is still missing are then lost")))
    }

    pub(super) fn stored_rows(&self, table: &str) -> Result<u64> {
        self.destination.contents(table, None)?.map_or(Ok(0), |all| all.count_rows())
    }

    /// A source that is being reloaded looks empty. Files have their own rule: one must match.
    pub(super) fn check_not_emptied(&self, resource: &Resource, read: &Normalized) -> Result<()> {
        let LeftOut { discarded_rows, skipped_by_cursor, filtered, .. } = read.left_out;
        let has_records = read.tables.iter().any(|(_, rows)| *rows > 0)
            || discarded_rows + skipped_by_cursor + filtered > 0;
        let Resource { write, table, allow_empty, .. } = resource;
        if has_records || *allow_empty || !write.is_snapshot() || self.job.source.has_files() {
            return Ok(());
        }
        if self.stored_rows(table)? == 0 {
            return Ok(());
        }
        let closes = write.disposition == WriteDisposition::Scd2 && !write.starts_empty;
        let harm = if closes { "close every version in" } else { "empty" };
        Err(Error::input(format!("the source gave no record, so the run would {harm} `{table}`"))
            .with_hint("if the source is being reloaded, run again later; if it is meant to be empty, set allow_empty = true"))
    }

    /// Tables commit one by one, so two jobs that merged into one family could leave orphans.
    pub(super) fn check_owner(&self, resource: &Resource) -> Result<()> {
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
    pub(super) fn check_sealed(&self, table: &StoredTable, package: &Package) -> Result<()> {
        if table.last_package < Some(package.number) {
            return Ok(());
        }
        if self.destination.seals().read(&package.job, package.number)?.is_some() {
            return Err(lost_race());
        }
        Err(Error::system(format!(
            "`{}` holds rows of this job, but the record of which files they came from is gone",
            table.schema.name
        ))
        .with_hint(format!("restore _freshet/{} in the dataset, or remove the job's tables to load everything again", package.job)))
    }
}

/// Finds before the seal what would keep a table from taking its rows. `rules` is for a root table.
pub fn check_columns(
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
            Some(Float | Double) if wanted.is_empty() => {}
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
    let decisive =
        rules.into_iter().flat_map(|rules| rules.dedup_sort.iter().chain(&rules.hard_delete));
    let excluded = rules
        .into_iter()
        .flat_map(|rules| rules.update_exclude.iter().chain(&rules.compare_exclude));
    let named = decisive.map(|name| (name, true)).chain(excluded.map(|name| (name, false)));
    for (name, needs_value) in named.filter(|(name, _)| type_of(name).is_none()) {
        let is_meant = |Column { name: own, data_type, .. }: &&Column| {
            matches!(data_type, Json | Nested(_)) && is_within(name, own)
                || needs_value && is_within(own, name)
                || own.replace("__", "_") == *name
        };
        if let Some(column) = table.columns.iter().find(is_meant) {
            return refuse(
                format!(
                    "the job names `{name}`, which is no column, but there is `{}`",
                    column.name
                ),
                "name a whole column as the table spells it",
            );
        }
    }
    if table.columns.len() == partition_by.len() {
        return refuse(
            "no column has a type or a value, other than a partition column".to_owned(),
            "check `include` and `exclude`",
        );
    }
    Ok(())
}
