//! Swaps small files, small row groups and deletion vectors for fewer and larger files.
//!
//! Files are gathered with others of about their size, so a row is rewritten only a few times.

use std::collections::BTreeMap;

use chrono::Utc;
use deltalake::kernel::Add;
use serde::Deserialize;

use crate::destination::delta::log::{Log, file_name};
use crate::destination::delta::merge::{Side, partition_folder};
use crate::destination::delta::target::{add_action, is_same_file};
use crate::destination::delta::{actions, undo};
use crate::destination::{Effort, StoredTable, Upkeep, Upkept};
use crate::error::Result;
use crate::format::parquet::row_groups;
use crate::package::{Layout, Source, TableWriter};
use crate::parallel;
use crate::schema::Column;

const SMALLEST_TIER_BYTES: u64 = 128 << 10;
const MAX_FILES_IN_BIN: usize = 500;
/// How much a load waits for. The rest is for the next time.
const MAX_UNASKED_BYTES: i64 = 2 << 30;
const MEMORY_BYTES: usize = 64 << 20;
const MAX_RACES: usize = 20;

pub struct Compactor<'a> {
    pub log: &'a Log<'a>,
    pub stored: &'a StoredTable,
    pub upkeep: &'a Upkeep<'a>,
}

/// 0 if the log does not say.
pub fn rows_of(file: &Add) -> u64 {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Stats {
        num_records: u64,
    }
    file.stats
        .as_deref()
        .and_then(|stats| serde_json::from_str::<Stats>(stats).ok())
        .map_or(0, |stats| stats.num_records)
}

impl Compactor<'_> {
    fn layout(&self) -> Layout {
        if self.upkeep.is_merged_into { Layout::REWRITABLE } else { Layout::LASTING }
    }

    /// Each bin becomes one file.
    pub fn plan(&self, files: &[Add]) -> Result<Vec<Vec<Add>>> {
        let (least_files, least_hidden_percent) = match self.upkeep.effort {
            Effort::Routine => (16, 15),
            Effort::Daily => (8, 5),
            Effort::Full => (2, 0),
        };
        // The newest load's files stay as they are, so that it can still be aborted.
        let is_asked = self.upkeep.effort == Effort::Full;
        let newest =
            if is_asked { None } else { self.log.entry(self.stored.version)? }.unwrap_or_default();
        let newest = undo::added_names(&newest);
        let files: Vec<&Add> =
            files.iter().filter(|file| !newest.contains(&file_name(&file.path))).collect();
        let is_worn = |file: usize| {
            let hidden =
                files[file].deletion_vector.as_ref().map_or(0, |vector| vector.cardinality as u64);
            Ok(100 * hidden > least_hidden_percent * rows_of(files[file])
                || self.has_small_groups(files[file])?)
        };
        let (mut tiers, mut bins) = (BTreeMap::<_, Vec<(&Add, bool)>>::new(), Vec::new());
        for (&file, is_worn) in
            files.iter().zip(parallel::map(self.log.storage.parallelism(), files.len(), is_worn)?)
        {
            if file.size as usize >= self.layout().file_bytes / 4 {
                bins.extend(is_worn.then(|| vec![file.clone()]));
                continue;
            }
            let tier =
                if is_asked { 0 } else { (file.size as u64 / SMALLEST_TIER_BYTES).max(1).ilog(8) };
            tiers
                .entry((BTreeMap::from_iter(&file.partition_values), tier))
                .or_default()
                .push((file, is_worn));
        }
        for mut tier in tiers.into_values() {
            let is_crowded = tier.len() >= least_files;
            tier.retain(|&(_, is_worn)| is_crowded || is_worn);
            // Rows keep their order of arrival, on which pruning depends.
            tier.sort_by_key(|(file, _)| file.modification_time);
            bins.extend(self.pack(&tier));
        }
        let mut bytes = 0;
        bins.retain(|bin| {
            let has_room = is_asked || bytes < MAX_UNASKED_BYTES;
            bytes += bin.iter().map(|file| file.size).sum::<i64>();
            has_room
        });
        Ok(bins)
    }

    fn pack(&self, mut files: &[(&Add, bool)]) -> Vec<Vec<Add>> {
        let mut bins = Vec::new();
        while !files.is_empty() {
            let mut bytes = 0;
            let fits = |(file, _): &&(&Add, bool)| {
                bytes += file.size as usize;
                bytes <= self.layout().file_bytes
            };
            let (bin, rest) =
                files.split_at(files.iter().take(MAX_FILES_IN_BIN).take_while(fits).count());
            bins.extend(
                (!matches!(bin, [(_, false)]))
                    .then(|| bin.iter().map(|(file, _)| (*file).clone()).collect()),
            );
            files = rest;
        }
        bins
    }

    /// It takes the file's footer, so a daily pass looks only at the last week's files.
    fn has_small_groups(&self, file: &Add) -> Result<bool> {
        let is_new = Utc::now().timestamp_millis() - file.modification_time < 7 * super::DAY_MILLIS;
        if self.upkeep.effort == Effort::Routine || self.upkeep.effort == Effort::Daily && !is_new {
            return Ok(false);
        }
        let groups = row_groups(&self.log.blob(file)?)?;
        let small = groups.iter().filter(|group| {
            group.rows() < self.layout().row_group_rows / 8 && group.size() < 4 << 20
        });
        Ok(small.count() > (groups.len() / 2).max(3))
    }

    pub fn compact(&self, bins: Vec<Vec<Add>>, done: &mut Upkept) -> Result<()> {
        if bins.is_empty() {
            return Ok(());
        }
        let added = self.upkeep.workshop.map(bins.len(), |bin| self.rewrite(&bins[bin]))?.concat();
        let removed = bins.concat();
        if self.commit(&removed, &added)? {
            (done.files_compacted, done.files_written) = (removed.len(), added.len());
            return Ok(());
        }
        done.skipped = Some("another writer changed its files meanwhile".to_owned());
        self.log.storage.delete(added.iter().map(|file| &file.path))
    }

    fn rewrite(&self, bin: &[Add]) -> Result<Vec<Add>> {
        let (schema, workshop, layout) = (&self.stored.schema, self.upkeep.workshop, self.layout());
        let side = Side::open(self.log, schema.columns.clone(), bin.to_vec(), workshop)?;
        let columns: Vec<Column> = schema
            .columns
            .iter()
            .filter(|column| !schema.partition_by.contains(&column.name))
            .cloned()
            .collect();
        let mut writer = TableWriter::new(
            workshop.folder.clone(),
            "part-compacted-".to_owned(),
            Layout { file_bytes: usize::MAX, ..layout },
        );
        writer.set_columns(columns.clone())?;
        for group in &side.groups {
            let (source, live) = (group.parquet.open()?, group.live());
            let (rows, read) =
                (live.count_set_bits(), |column| side.read_rows(group, column, &live));
            if 2 * rows >= layout.row_group_rows || rows > 0 && group.parquet.size() >= 32 << 20 {
                writer.splice(rows, |column| match group.copyable(&columns[column], rows) {
                    Some(chunk) => Ok(Source::Chunk(&source, chunk)),
                    None => read(&columns[column]).map(Source::Array),
                })?;
            } else {
                writer.append_arrays(&columns.iter().map(read).collect::<Result<Vec<_>>>()?)?;
                TableWriter::limit_memory([&mut writer].into_iter(), MEMORY_BYTES)?;
            }
        }
        let (files, values) = (writer.finish()?, &bin[0].partition_values);
        let folder = partition_folder(&schema.partition_by, values);
        self.log.upload(&files, &workshop.folder, &folder)?;
        let time = bin.iter().map(|file| file.modification_time).max().unwrap_or_default();
        let time = chrono::DateTime::from_timestamp_millis(time).unwrap_or_default();
        files
            .iter()
            .map(|file| {
                Ok(Add { partition_values: values.clone(), ..add_action(file, &folder, time)? })
            })
            .collect()
    }

    /// It gives way to any writer that has touched the files, and passes any other.
    fn commit(&self, removed: &[Add], added: &[Add]) -> Result<bool> {
        let entry = actions::compaction(removed, added, self.layout().file_bytes)?;
        for _ in 0..MAX_RACES {
            self.log.forget_head();
            let Some(head) = self.log.head()? else { break };
            let (now, live) = (self.log.describe(&head, "")?, self.log.files(head.version())?);
            let is_live = |file: &Add| {
                live.binary_search_by(|own| own.path.cmp(&file.path))
                    .is_ok_and(|at| is_same_file(&live[at], file))
            };
            let has_columns =
                self.stored.schema.columns.iter().all(|column| now.schema.columns.contains(column));
            if now.obstacle.is_some() || !has_columns || !removed.iter().all(is_live) {
                break;
            }
            if self.log.append(head.version() + 1, entry.clone())? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
