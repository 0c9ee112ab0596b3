//! Turns the records of one resource into Parquet files for its tables. Start at [`normalize`].
//!
//! The tables never depend on the number of threads or the size of chunks. Each thread takes a
//! chunk, parses it against the schema as it stands, and encodes it. A chunk that changes the
//! schema or fails waits for its turn in source order. If whole numbers turn into doubles late,
//! that column is redone in the files. After any other change of type, the input is read again.

mod arrow;
mod arrow_plain;
mod arrow_values;
mod csv_columns;
mod cursor;
mod ids;
mod json;
mod lessons;
mod nest;
mod notes;
mod part;
mod place;
mod preview;
mod rejects;
mod rows;
mod rules;
mod scope;
mod shaping;
mod table;
mod tables;
mod turns;
mod walkers;
mod whereabouts;
mod widen;
mod window;
mod worker;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

use crate::error::{Kind, Result};
use crate::format::{Body, Chunks, Detected, Digest, Habits, Input, Study};
use crate::job::{Resource, WriteRules};
use crate::package::{Cursor, Package, TableLoad};
use crate::parallel::{lock, side_by_side};
use crate::progress::Progress;
use crate::query::Formulas;
use crate::schema::{ColumnType, Family, ROW_ID, TableSchema};
use crate::storage::remove_folder;
pub use cursor::inherited_ties;
pub use lessons::Lessons;
use lessons::Types;
pub use part::{Part, combine};
use preview::Preview;
pub use rejects::{Reject, RejectFile};
use shaping::{Shapers, discreet};
use turns::{Ending, Turns};
pub use window::Lookback;
use worker::Worker;

/// For input whose size is not known. Each thread that gets a batch writes its own files.
const STREAM_THREADS: usize = 8;
/// In the folder of a task, for files that are no part of the package.
const WORK_FOLDER: &str = "_freshet_work";

#[derive(Debug, Clone, Copy)]
pub struct Tuning {
    pub threads: usize,
    pub chunk_bytes: usize,
    /// Each thread writes its own files, so a small input gets few threads.
    pub bytes_per_thread: u64,
    /// How much each of a merge's lists of keys or values holds before it goes to disk.
    pub spill_bytes: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        let threads = crate::parallel::cores();
        Self { threads, chunk_bytes: 1 << 20, bytes_per_thread: 4 << 20, spill_bytes: 32 << 20 }
    }
}

#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub resource: &'a Resource,
    pub inputs: &'a [Input],
    /// The root table and its child tables, as the destination has them.
    pub stored: &'a [TableSchema],
    /// Root tables of other resources, whose names a child table must not take.
    pub other_roots: &'a [String],
    /// Gives the load id, the time of the run and the names of files.
    pub package: &'a Package,
    /// Where an incremental resource starts.
    pub cursor: Option<&'a Cursor>,
    pub lookback: &'a Lookback,
    /// What the resource's earlier files have shown.
    pub habits: Option<&'a Habits>,
    /// Each table's files go into a folder of its name in here. Without it, none are written.
    pub folder: Option<&'a Path>,
    /// Where archives are unpacked, if not in `folder`.
    pub unpacking: Option<&'a Path>,
    /// Set for a shard of a larger run, with what it is told of the others.
    pub shard: Option<&'a Lessons>,
    /// The inputs are a package's own files, so their names and ids stay as they are.
    pub is_normalized: bool,
    pub tuning: Tuning,
    pub progress: &'a Progress,
}

pub struct Normalized {
    /// Every table of the family, with its number of new rows, children before their parents.
    pub tables: Vec<(TableLoad, u64)>,
    /// With names as the root table spells them.
    pub write: WriteRules,
    pub cursor: Option<Cursor>,
    /// One for each input.
    pub digests: Vec<Digest>,
    pub habits: Habits,
    pub detected: Vec<Detected>,
    pub notes: Vec<String>,
    /// The path of every key or header that was read, even if it is left out or has only nulls.
    pub met: BTreeSet<String>,
    pub left_out: LeftOut,
    pub rejects: Vec<TempPath>,
    /// Where the records start that the cursor has skipped, if other resources depend on them.
    pub skipped: RoaringTreemap,
}

/// What was read and is in no table of the resource.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct LeftOut {
    pub discarded_rows: u64,
    pub discarded_values: u64,
    pub skipped_by_cursor: u64,
    #[serde(default)]
    pub filtered: u64,
}

/// What holds for the whole of a task.
struct Context<'a> {
    task: &'a Task<'a>,
    study: &'a Study<'a>,
    root_has_ids: bool,
    /// It is of a [`Preview`], in which objects and lists are structs and arrays.
    is_preview: bool,
    /// Table and column names whose objects and lists are never taken apart.
    whole_columns: HashSet<(String, String)>,
}

pub fn normalize(task: &Task) -> Result<Normalized> {
    combine(task, vec![normalize_part(task)?])
}

pub fn normalize_part(task: &Task) -> Result<Part> {
    let mut resource = task.resource.clone();
    let met = resource.choice.met.insert(Arc::default()).clone();
    let mut part = shape_and_read(&Task { resource: &resource, ..*task });
    part.iter_mut().for_each(|part| part.met = std::mem::take(&mut lock(&met)));
    if task.resource.keys().derive.is_empty() {
        return part;
    }
    // Errors and notes are stored, and must not keep a value that `derive` replaces.
    let mut part = part.map_err(|error| match error.kind {
        Kind::Usage => error,
        _ => error.clone().with_cause(discreet(&error.cause)),
    })?;
    part.notes.iter_mut().for_each(|note| *note = discreet(note));
    Ok(part)
}

fn shape_and_read(task: &Task) -> Result<Part> {
    let mut study = Study::new(task.resource, task.inputs);
    study.remembered = task.habits.cloned().unwrap_or_default();
    task.shard.iter().flat_map(|told| &told.habits).for_each(|told| study.hear(told));
    study.scratch =
        task.unpacking.map(Path::to_owned).or(task.folder.map(|folder| folder.join(WORK_FOLDER)));
    let context = &Context::new(task, &study);
    let Some(transform) = task.resource.transform.as_deref() else { return read(context, None) };
    let resource = &task.resource.of_inputs(&transform.inputs);
    let of_inputs = Task { resource, stored: &[], other_roots: &[], cursor: None, ..*task };
    let whole_columns =
        transform.inputs.iter().map(|name| (resource.table.clone(), name.clone())).collect();
    let previews = &Context {
        task: &of_inputs,
        study: &study,
        root_has_ids: false,
        is_preview: true,
        whole_columns,
    };
    let formulas = &Formulas::new(task.package.created_at);
    let attempt = |is_thorough| -> Result<_> {
        let types = Preview::new(task, transform, previews).survey(is_thorough)?;
        let shapers =
            Shapers { transform, context: previews, types, formulas, is_outgrown: false.into() };
        Ok((read(context, Some(&shapers)), shapers.is_outgrown.into_inner()))
    };
    match attempt(false)? {
        // A later value may give a column the type that an expression needs.
        (Err(error), is_outgrown) if is_outgrown || error.kind == Kind::Usage => {
            attempt(true).and_then(|(outcome, _)| outcome)
        }
        (outcome, _) => outcome,
    }
}

fn read(context: &Context, shapers: Option<&Shapers>) -> Result<Part> {
    let (task, study) = (context.task, context.study);
    let Task { resource, inputs, tuning, progress, .. } = task;
    let total: u64 = inputs.iter().map(Input::work).sum();
    let is_streamed = inputs.iter().any(|input| matches!(input.body, Body::Batches(_)));
    let busy =
        if is_streamed { STREAM_THREADS } else { (total / tuning.bytes_per_thread) as usize };
    let threads = tuning.threads.min(busy).max(1);
    let mut start = Family::of_stored(task.stored, resource.naming);
    task.shard.iter().for_each(|told| told.columns.teach(&mut start));
    // Starting again is cheap early on. Later it is cheaper to read on and learn every type first.
    let mut spare_bytes = total / 8;
    loop {
        progress.count_anew(total);
        let chunks = Chunks::new(study, tuning.chunk_bytes);
        let turns = Turns::new(chunks, Arc::new(start.clone()), spare_bytes);
        let mut tallies =
            side_by_side(threads, || Ok(Worker::new(context, shapers, &turns).work()))?;
        let (mut ending, reached) = turns.end();
        if let (Ok(Ending::Widened(_)), Some(folder)) = (&ending, task.folder)
            && !widen::files(task, folder, &reached, &mut tallies)?
        {
            ending = Ok(Ending::Retyped(total));
        }
        if let Some(folder) =
            task.folder.filter(|_| matches!(ending, Ok(Ending::Retyped(_)) | Err(_)))
        {
            reached
                .real_tables()
                .try_for_each(|(_, table)| remove_folder(&folder.join(&table.name)))?;
        }
        match ending? {
            Ending::Done(chunks) | Ending::Widened(chunks) => {
                let found = Lessons {
                    columns: Types::of(&reached, start.column_count()),
                    inputs: shapers.map(|shapers| Types::of(&shapers.types, 0)).unwrap_or_default(),
                    has_ids: context.root_has_ids,
                    ..Lessons::default()
                };
                let mut part = Part::new(&reached, tallies, study, found)?;
                part.digests = chunks.digests;
                return Ok(part);
            }
            Ending::Retyped(bytes_read) => {
                start.learn_from(&reached);
                spare_bytes = spare_bytes.saturating_sub(bytes_read);
            }
        }
    }
}

impl<'a> Task<'a> {
    fn file_prefix(&self) -> String {
        if self.shard.is_some() { self.package.shard_prefix() } else { self.package.file_prefix() }
    }

    /// For a resource with no stored table and no cursor, and with no files written.
    pub fn new(
        resource: &'a Resource,
        inputs: &'a [Input],
        package: &'a Package,
        tuning: Tuning,
        progress: &'a Progress,
    ) -> Self {
        Self {
            resource,
            inputs,
            package,
            stored: &[],
            other_roots: &[],
            cursor: None,
            lookback: Lookback::NONE,
            habits: None,
            folder: None,
            unpacking: None,
            shard: None,
            is_normalized: false,
            tuning,
            progress,
        }
    }
}

impl<'a> Context<'a> {
    fn new(task: &'a Task<'a>, study: &'a Study<'a>) -> Self {
        let root = &task.resource.table;
        let stored = || {
            task.stored
                .iter()
                .flat_map(|table| table.columns.iter().map(|column| (&table.name, column)))
        };
        let is_whole =
            |data_type: &ColumnType| matches!(data_type, ColumnType::Json | ColumnType::Nested(_));
        let stored_whole = stored().filter(|(_, column)| is_whole(&column.data_type));
        let hinted_whole =
            task.resource.hints.iter().filter(|hint| hint.data_type.as_ref().is_some_and(is_whole));
        Self {
            task,
            study,
            is_preview: false,
            root_has_ids: task.shard.is_some_and(|told| told.has_ids)
                || task.inputs.iter().any(|input| input.has_documents(task.resource))
                || !task.is_normalized
                    && stored().any(|(table, column)| table == root && column.name == ROW_ID),
            whole_columns: stored_whole
                .map(|(table, column)| (table.clone(), column.name.clone()))
                .chain(hinted_whole.map(|hint| (root.clone(), hint.column.clone())))
                .collect(),
        }
    }
}
