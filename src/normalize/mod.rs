//! Turns the records of one resource into Parquet files for its tables. Start at [`normalize`].
//!
//! The tables never depend on the number of threads or the size of chunks. Each thread takes a
//! chunk, parses it against the schema as it stands, and encodes it. A chunk that changes the
//! schema or fails waits for its turn in source order. If a column changes type after rows were
//! written for it, the input is read again with the final types known.

mod arrow;
mod csv;
mod ids;
mod json;
mod place;
mod rows;
mod turns;
mod worker;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use foldhash::HashSet;

use crate::error::{Error, Kind, Result};
use crate::format::{Chunks, Digest, Input};
use crate::job::Resource;
use crate::package::{DataFile, TableLoad};
use crate::schema::{BOOKKEEPING, ColumnType, Family, ROW_ID, TableSchema};
use turns::{Ending, Turns};
use worker::{Tally, Worker};

#[derive(Debug, Clone, Copy)]
pub struct Tuning {
    pub threads: usize,
    pub chunk_bytes: usize,
    /// Each thread writes its own files, so a small input gets few threads.
    pub bytes_per_thread: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self { threads, chunk_bytes: 1 << 20, bytes_per_thread: 4 << 20 }
    }
}

/// Lets another thread watch the reading of input, and stop it.
#[derive(Debug, Default)]
pub struct Progress {
    pub total_bytes: AtomicU64,
    pub done_bytes: AtomicU64,
    /// The run is waiting for another run of its job to end.
    pub is_queued: AtomicBool,
    pub stop: AtomicBool,
}

impl Progress {
    pub fn check_stop(&self) -> Result<()> {
        match self.stop.load(Ordering::Relaxed) {
            true => Err(Error::new(Kind::Stopped, "the run was stopped")),
            false => Ok(()),
        }
    }
}

pub struct Task<'a> {
    pub resource: &'a Resource,
    pub inputs: &'a [Input],
    /// The root table and its child tables, as the destination has them.
    pub stored: &'a [TableSchema],
    /// Root tables of other resources, whose names a child table must not take.
    pub other_roots: &'a [String],
    pub load_id: &'a str,
    /// Each table's files go into a folder of its name in here. Without it, none are written.
    pub folder: Option<&'a Path>,
    /// The inputs are a package's own files, so their names and ids stay as they are.
    pub is_normalized: bool,
    pub tuning: Tuning,
    pub progress: &'a Progress,
}

pub struct Normalized {
    /// Every table of the family, with its number of new rows, children before their parents.
    pub tables: Vec<(TableLoad, u64)>,
    /// One for each input.
    pub digests: Vec<Digest>,
    pub notes: Vec<String>,
}

/// What holds for the whole of a task.
struct Context<'a> {
    task: &'a Task<'a>,
    root_has_ids: bool,
    /// Table and column names whose objects and lists are never taken apart.
    json_columns: HashSet<(String, String)>,
}

pub fn normalize(task: &Task) -> Result<Normalized> {
    let Task { resource, inputs, tuning, progress, .. } = task;
    let context = Context::new(task);
    let total: u64 = inputs.iter().map(|input| input.size.saturating_sub(input.loaded)).sum();
    let threads = tuning.threads.min((total / tuning.bytes_per_thread) as usize).max(1);
    let mut start = Family::of_stored(task.stored, resource.naming);
    // Starting again is cheap early on. Later it is cheaper to read on and learn every type first.
    let mut spare_bytes = total / 8;
    loop {
        progress.total_bytes.store(total, Ordering::Relaxed);
        progress.done_bytes.store(0, Ordering::Relaxed);
        let chunks = Chunks::new(inputs, resource, tuning.chunk_bytes);
        let turns = Turns::new(chunks, Arc::new(start.clone()), spare_bytes);
        let tallies = std::thread::scope(|scope| {
            let work = || Worker::new(&context, &turns).work();
            let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
            let own = work();
            let joined = helpers
                .into_iter()
                .map(|helper| helper.join().map_err(|_| Error::system("a thread failed")));
            joined.chain([Ok(own)]).collect::<Result<Vec<Tally>>>()
        })?;
        match turns.end()? {
            Ending::Done(family, chunks) => return Ok(gather(&family, tallies, *chunks)),
            Ending::Retyped(attempt, bytes_read) => {
                start.learn_from(&attempt);
                spare_bytes = spare_bytes.saturating_sub(bytes_read);
                if let Some(folder) = task.folder {
                    for table in attempt.tables() {
                        crate::storage::remove_folder(&folder.join(&table.name))?;
                    }
                }
            }
        }
    }
}

impl<'a> Context<'a> {
    fn new(task: &'a Task<'a>) -> Self {
        let root = &task.resource.table;
        let stored = || {
            task.stored
                .iter()
                .flat_map(|table| table.columns.iter().map(|column| (&table.name, column)))
        };
        let stored_json = stored().filter(|(_, column)| column.data_type == ColumnType::Json);
        let hinted_json =
            task.resource.hints.iter().filter(|hint| hint.data_type == Some(ColumnType::Json));
        Self {
            task,
            root_has_ids: task.inputs.iter().any(|input| input.format.is_json())
                || !task.is_normalized
                    && stored().any(|(table, column)| table == root && column.name == ROW_ID),
            json_columns: stored_json
                .map(|(table, column)| (table.clone(), column.name.clone()))
                .chain(hinted_json.map(|hint| (root.clone(), hint.column.clone())))
                .collect(),
        }
    }
}

fn gather(family: &Family, tallies: Vec<Tally>, chunks: Chunks) -> Normalized {
    let mut written: Vec<(Vec<DataFile>, u64)> = vec![Default::default(); family.tables().len()];
    let mut discarded: BTreeMap<&str, u64> = BTreeMap::new();
    for tally in tallies {
        for (sum, (files, rows)) in written.iter_mut().zip(tally.tables) {
            sum.0.extend(files);
            sum.1 += rows;
        }
        *discarded.entry("row(s)").or_default() += tally.discarded.rows;
        *discarded.entry("value(s)").or_default() += tally.discarded.values;
    }
    let load = |(table, (files, rows))| {
        let TableSchema { name, mut columns } = family.schema(table);
        columns.sort_by_key(|column| BOOKKEEPING.contains(&column.name.as_str()));
        (TableLoad { name, columns, files }, rows)
    };
    let mut tables: Vec<(TableLoad, u64)> = written.into_iter().enumerate().map(load).collect();
    // A child's name starts with its parent's.
    tables.sort_by(|a, b| b.0.name.cmp(&a.0.name));
    let mut notes = chunks.notes();
    let discarded = discarded.into_iter().filter(|(_, count)| *count > 0);
    notes.extend(
        discarded.map(|(what, count)| format!("the schema contract discarded {count} {what}")),
    );
    Normalized { tables, digests: chunks.digests, notes }
}
