//! Loads a table of plain files: the files take their places, the log gets its entry, and then
//! what they replace goes. Each step can be done twice, so any host can finish a package.

use std::fs::File;
use std::io::BufWriter;

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::log::{Entry, Log, Placed};
use super::{Files, staged_path};
use crate::destination::contents::{read_parquet, schema_of};
use crate::destination::{Commit, Pauses, Workshop};
use crate::error::{At, Error, Result};
use crate::format::output;
use crate::format::parquet::{RowGroup, row_groups};
use crate::job::{Codec, FileFormat, WriteRules};
use crate::package::{DataFile, Package, TableLoad};
use crate::schema::{Column, ColumnType, TableSchema, union};
use crate::storage::Blob;

pub enum Outcome {
    Committed(Commit),
    Done,
    /// Another writer has given a column another type.
    Misfit(TableSchema),
}

impl Files {
    pub(super) fn load(
        &self,
        package: &Package,
        (table, rules): (&TableLoad, &WriteRules),
        workshop: &Workshop,
    ) -> Result<Outcome> {
        let (log, mut pauses, mut is_placed) = (self.log(&table.name), Pauses::default(), false);
        loop {
            let head = log.head()?;
            if let Some(head) = head.as_ref().filter(|head| head.has(package)) {
                return self.settle(&log, head, package, table).map(|()| Outcome::Done);
            }
            let mut entry = Entry::after(head.as_ref(), package);
            let before = std::mem::take(&mut entry.columns);
            entry.columns = match union(&before, &table.columns) {
                Some(columns) => columns,
                None if table.files.is_empty() => before.clone(),
                None => {
                    let placed =
                        self.plan(package, table)?.into_iter().map(|(placed, _)| placed.path);
                    self.delete_unless_live(&log, head.as_ref(), placed.collect())?;
                    let (name, partition_by) = (table.name.clone(), Vec::new());
                    return Ok(Outcome::Misfit(TableSchema {
                        name,
                        columns: before,
                        partition_by,
                    }));
                }
            };
            entry.columns.sort_by_key(|column| rules.rank(&column.name));
            let planned = self.plan(package, table)?;
            if !std::mem::replace(&mut is_placed, true)
                && let Err(error) = self.place(table, &planned, &entry.columns, workshop)
            {
                // Another host may have finished the package, and cleared its files away.
                if !log.head()?.is_some_and(|head| head.has(package)) {
                    return Err(error);
                }
                continue;
            }
            crate::faults::failpoint("planned");
            entry.added = planned.into_iter().map(|(placed, _)| placed).collect();
            if let Some(head) = head.filter(|_| rules.replaces_all()) {
                entry.removed = log.files(&head)?.into_iter().map(|file| file.path).collect();
                entry.since = entry.version;
            }
            if log.append(&entry)? {
                crate::faults::failpoint("logged");
                self.settle(&log, &entry, package, table)?;
                entry.columns.retain(|column| !before.contains(column));
                let (version, added, attempts) =
                    (entry.version - 1, entry.columns, pauses.attempts());
                return Ok(Outcome::Committed(Commit {
                    version,
                    added,
                    attempts,
                    tally: None,
                    upkeep: None,
                }));
            }
            pauses.wait()?;
        }
    }

    /// Each file that readers will see, with those of the package that make it.
    fn plan<'t>(
        &self,
        package: &Package,
        table: &'t TableLoad,
    ) -> Result<Vec<(Placed, &'t [DataFile])>> {
        let (layout, extension) = (self.layout(&table.name), self.config.extension());
        let size = if layout.tells_files_apart() { 1 } else { table.files.len().max(1) };
        let placed = |(at, files): (usize, &'t [DataFile])| {
            let id = format!("{:016x}", xxh3_64_with_seed(package.load_id.as_bytes(), at as u64));
            let ids = [&package.load_id, &id, &extension].map(String::as_str);
            let path = layout.path(&package.job, &table.name, ids, package.created_at)?;
            let rows = files.iter().map(|file| file.stats.num_records).sum();
            Ok((Placed { path, format: self.config.format, codec: self.config.codec, rows }, files))
        };
        table.files.chunks(size).enumerate().map(placed).collect()
    }

    fn place(
        &self,
        table: &TableLoad,
        planned: &[(Placed, &[DataFile])],
        columns: &[Column],
        workshop: &Workshop,
    ) -> Result<()> {
        let blob = |file: &DataFile| self.storage.blob(&staged_path(&table.name, file), file.size);
        let (schema, form) = (schema_of(columns), (self.config.format, self.config.codec));
        let blobs = table.files.iter().map(blob).collect::<Result<Vec<_>>>()?;
        // Plain readers expect the files of a load to have the same columns.
        let is_ready = form == (FileFormat::Parquet, Codec::Snappy)
            && planned.len() == blobs.len()
            && !self.layout(&table.name).repeats()
            && are_alike(&blobs, columns)?;
        let threads = workshop.threads.div_ceil(planned.len().max(1));
        workshop.each(planned.len(), |at| {
            let (Placed { path, .. }, files) = &planned[at];
            if is_ready {
                return self.storage.copy(&staged_path(&table.name, &files[0]), path).at(path);
            }
            std::fs::create_dir_all(&workshop.folder).at(workshop.folder.display())?;
            let made = tempfile::Builder::new()
                .make_in(&workshop.folder, |path| File::create_new(path))?;
            let batches =
                read_parquet(files.iter().map(blob).collect::<Result<_>>()?, schema.clone());
            output::write(batches, &schema, form, threads, BufWriter::new(made.as_file()))
                .at(path)?;
            made.as_file().sync_all()?;
            self.storage.put_file(made.path(), path).at(path)
        })
    }

    /// Removes what the table no longer needs, now that its log has dealt with the package.
    fn settle(&self, log: &Log, head: &Entry, package: &Package, table: &TableLoad) -> Result<()> {
        let Some(entry) = log.entry_of(head, package)? else { return Ok(()) };
        let mut spent = entry.removed;
        // A host that was slow may have put back files that have been replaced or given up on since.
        if entry.is_undo || entry.version < head.since {
            spent.extend(self.plan(package, table)?.into_iter().map(|(placed, _)| placed.path));
        }
        self.delete_unless_live(log, Some(head), spent)?;
        let staged = table.files.iter().filter(|_| !entry.is_undo);
        self.storage.delete(staged.map(|file| staged_path(&table.name, file)))
    }

    /// A layout may give a later load's file the same path.
    fn delete_unless_live(
        &self,
        log: &Log,
        head: Option<&Entry>,
        mut paths: Vec<String>,
    ) -> Result<()> {
        if let Some(head) = head.filter(|_| !paths.is_empty()) {
            let live =
                foldhash::HashSet::from_iter(log.files(head)?.into_iter().map(|file| file.path));
            paths.retain(|path| !live.contains(path));
        }
        self.storage.delete(paths)
    }

    /// Tells readers that a load is complete, in dlt's place and words.
    pub(super) fn mark_complete(&self, package: &Package) -> Result<()> {
        let mut files = Vec::new();
        for table in package.tables() {
            let own = self.log(&table.name).standing(package)?;
            files.extend(own.into_iter().flat_map(|own| own.added).map(|file| file.path));
        }
        if files.is_empty() && package.tables().all(|table| !table.files.is_empty()) {
            return Ok(());
        }
        let mark = json!({
            "load_id": package.load_id,
            "schema_name": package.job,
            "status": 0,
            "inserted_at": chrono::Utc::now(),
            "files": files,
        });
        self.storage.put_if_absent(&mark_path(package), format!("{mark}\n").into()).map(drop)
    }

    /// Gives the version that takes the package's rows back, if it had any.
    pub(super) fn take_back(
        &self,
        package: &Package,
        load: &TableLoad,
        only_checks: bool,
    ) -> Result<Option<u64>> {
        let (table, log) = (&load.name, self.log(&load.name));
        let head = log.head()?;
        let own = head.as_ref().map_or(Ok(None), |head| log.entry_of(head, package))?;
        let standing = own.as_ref().filter(|own| !own.is_undo);
        if standing.is_some_and(Entry::replaces) {
            return Err(Error::input(format!(
                "`{table}` was replaced, and its earlier files are gone"
            ))
            .with_hint("the next run replaces it again"));
        }
        if only_checks {
            return Ok(None);
        }
        self.storage.delete(standing.map(|_| mark_path(package)))?;
        let mut entry = Entry::after(head.as_ref(), package);
        entry.is_undo = true;
        entry
            .removed
            .extend(standing.iter().flat_map(|own| &own.added).map(|file| file.path.clone()));
        if own.as_ref().is_none_or(|own| !own.is_undo) && !log.append(&entry)? {
            return Err(Pauses::lost());
        }
        let head = log.head()?.unwrap_or(entry);
        self.settle(&log, &head, package, load)?;
        Ok(standing.map(|_| head.version - 1))
    }
}

fn are_alike(files: &[Blob], columns: &[Column]) -> Result<bool> {
    for file in files {
        let fits = |group: &RowGroup| {
            let has = |column: &Column| {
                group.schema().field_with_name(&column.name).is_ok_and(|field| {
                    ColumnType::from_arrow(field.data_type(), &str::to_owned).to_arrow()
                        == column.data_type.to_arrow()
                })
            };
            columns.iter().all(has)
        };
        if !row_groups(file)?.first().is_some_and(fits) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn mark_path(package: &Package) -> String {
    format!("{}/{}__{}.jsonl", crate::destination::dlt::LOADS, package.job, package.load_id)
}
