//! Notes on what a run does as it is told, though that may not be what was meant.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::Run;
use crate::destination::{StoredTable, Tally};
use crate::error::Result;
use crate::format::Input;
use crate::job::{AfterLoad, Place, Resource, WriteDisposition};
use crate::ledger::FileRecord;
use crate::normalize::Normalized;
use crate::package::{Package, ResourceLoad};
use crate::schema::{is_within, variant_owner};
use crate::source::check_not_misspelt;
use crate::words::{count, meant};

const MAX_NAMED_FILES: usize = 5;

impl Run<'_> {
    /// How many rows a full refresh removes, and how to get them back.
    pub(super) fn note_on_refresh(&self, root: &StoredTable, package: &Package) -> Option<String> {
        let name = &root.schema.name;
        // A table too damaged to be counted is the very one to refresh.
        let rows = match self.stored_rows(name) {
            Ok(0) => return None,
            Ok(rows) => count(rows, "row"),
            Err(_) => "rows".to_owned(),
        };
        let verb = if self.options.dry_run { "would remove" } else { "removes" };
        let history = if root.valid_to.is_some() { ", and so all its scd2 history" } else { "" };
        let undo = match self.job.destination.place {
            Place::Delta(_) if self.job.source.is_ad_hoc() => {
                format!("they stay in version {} until a vacuum", root.version)
            }
            Place::Delta(_) => format!(
                "`freshet packages abort {} {}` undoes that until a vacuum",
                package.job, package.number
            ),
            _ => "this destination keeps no earlier version".to_owned(),
        };
        Some(format!("{name}: the full refresh {verb} the table's {rows}{history}; {undo}"))
    }

    /// Files whose rows an append may now hold twice. The ledger does not have `records` yet.
    pub(super) fn notes_on_resent(
        &self,
        resource: &Resource,
        inputs: &[Input],
        records: &[FileRecord],
    ) -> Result<Vec<String>> {
        let appends = resource.write.disposition == WriteDisposition::Append;
        if !appends || resource.incremental.is_some() {
            return Ok(Vec::new());
        }
        let name = if resource.write.starts_empty { String::new() } else { resource.ledger_name() };
        let (ledger, mut seen, mut notes) =
            (self.pipeline.ledger(&name), HashMap::default(), Vec::new());
        let _reading = ledger.hold()?;
        let whole =
            HashSet::from_iter(inputs.iter().filter(|own| own.loaded == 0).map(|own| &own.name));
        let has_rows =
            |file: &FileRecord| file.digest.first_record.is_some() && !file.digest.is_passed_over;
        for FileRecord { name, digest, .. } in
            records.iter().filter(|own| whole.contains(&own.name) && has_rows(own))
        {
            let first = *seen.entry((digest.length, digest.hash)).or_insert(name);
            let twin =
                if first == name { ledger.find_content(digest)? } else { Some(first.clone()) };
            let problem = match twin {
                Some(twin) => {
                    format!("has the same content as {twin}, so those rows are appended twice")
                }
                None if resource.intake.after_load == AfterLoad::Keep
                    && ledger.get(name)?.is_some_and(|earlier| has_rows(&earlier)) =>
                {
                    "takes the place of a loaded file, whose rows stay".to_owned()
                }
                None => continue,
            };
            notes.push(format!("{name} {problem}; write_disposition = \"merge\" would swap them"));
        }
        let others = notes.drain(MAX_NAMED_FILES.min(notes.len())..).count() as u64;
        notes.extend((others > 0).then(|| format!("so it is with {}", count(others, "more file"))));
        Ok(notes)
    }

    /// Names in the job that no record has. Since a run may lack a key by chance, runs after the
    /// first tell only of those that are near a name which the records do have.
    pub(super) fn notes_on_names(
        &self,
        resource: &Resource,
        Normalized { met, tables, .. }: &Normalized,
        stored: &[StoredTable],
    ) -> Result<Vec<String>> {
        let (keys, mut notes) = (resource.keys(), Vec::new());
        let Some((load, 1..)) = tables.last() else { return Ok(notes) };
        let root = stored.iter().find(|table| table.schema.name == resource.table);
        let stored_paths =
            Vec::from_iter(stored.iter().flat_map(|StoredTable { schema, .. }| {
                schema.columns.iter().map(|own| format!("{}__{}", schema.name, own.name))
            }));
        let is_new = |path: &&String| {
            let path = format!("{}__{}", resource.table, resource.column_of(path));
            !stored_paths.iter().any(|own| is_within(own, &path))
        };
        let mut columns = BTreeSet::from_iter(met.iter().map(|path| resource.column_of(path)));
        columns.extend(load.origins.iter().map(|(column, _)| column.clone()));
        // Such a source has checked `exclude`, and does not fetch those columns.
        let excluded = keys.exclude.0.iter().filter(|_| !self.job.source.has_schema());
        let lists: [(_, Vec<_>, _); _] = [
            ("rename", keys.rename.keys().collect(), met),
            ("exclude", excluded.collect(), met),
            ("columns", keys.columns.keys().collect(), &columns),
            ("compare_exclude", keys.compare_exclude.0.iter().collect(), &columns),
            ("update_exclude", keys.update_exclude.0.iter().collect(), &columns),
        ];
        let is_filled = |name: &str| resource.reserves(name) || resource.derives(name);
        for (key, names, known) in lists {
            let paths = |name: &str| resource.naming.paths(name);
            let named = Vec::from_iter(names.iter().flat_map(|name| paths(name)));
            for name in names {
                let is_known =
                    |path: &String| is_filled(path) || known.iter().any(|own| is_within(own, path));
                let problem =
                    format!("{}: `{key}` names `{name}`, which no record has", resource.table);
                // `address1` is no slip for `address2`.
                let stem =
                    |name: &str| resource.naming.normalize(&name.replace(char::is_numeric, ""));
                let others =
                    known.iter().filter(|own| !named.contains(own) && stem(own) != stem(name));
                if paths(name).iter().any(is_known) {
                    continue;
                }
                if key == "exclude" {
                    check_not_misspelt(resource, name, met.iter().filter(is_new))?;
                }
                match meant(name, others) {
                    Some(near) => notes.push(format!("{problem}; did you mean `{near}`?")),
                    None => notes.extend(root.is_none().then_some(problem)),
                }
            }
        }
        // A column that goes as another comes has most likely been renamed.
        if let Some(root) = root.filter(|_| self.job.source.has_schema()) {
            let is_stored = |name: &String| root.schema.columns.iter().any(|own| own.name == *name);
            let has_new = load.origins.iter().any(|(name, _)| !is_stored(name));
            let gone = root.schema.columns.iter().map(|column| &column.name).filter(|name| {
                has_new
                    && !columns.contains(&resource.naming.normalize(name))
                    && resource.takes_column(name)
                    && !is_filled(name)
                    && variant_owner(name).is_none()
            });
            notes.extend(gone.map(|name| {
                format!("{}: `{name}` is no longer in the source; if it has a new name there, `rename` maps that to the old one", resource.table)
            }));
        }
        Ok(notes)
    }
}

/// With a `dedup_sort`, the job expects them.
pub fn note_on_duplicates(resource: &ResourceLoad, tally: Option<Tally>) -> Option<String> {
    let dropped = tally.filter(|_| resource.write.dedup_sort.is_none())?.duplicates;
    (dropped > 0).then(|| {
        format!(
            "{}: dropped {} for a later one with the same `{}`, where files count in the order of their names; check `primary_key`, or choose the winner with `dedup_sort`",
            resource.name,
            count(dropped, "record"),
            resource.write.primary_key.join("`, `")
        )
    })
}
