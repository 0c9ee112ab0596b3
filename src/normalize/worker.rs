//! One thread's part of a pass: take a chunk, parse it, encode it, and so on to the end.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use roaring::RoaringTreemap;

use super::arrow::ArrowWalker;
use super::arrow_plain::plain_batch;
use super::cursor::Peak;
use super::rejects::RejectFile;
use super::rows::Rows;
use super::shaping::{Shaper, Shapers};
use super::turns::{Change, Turns, Verdict};
use super::walkers::Walkers;
use super::{Context, LeftOut, notes};
use crate::error::{Error, Result, guarded};
use crate::format::parquet::{RowGroup, damaged};
use crate::format::{Chunk, Fault, Records, decoded};
use crate::package::{DataFile, Layout, Source, TableWriter};
use crate::schema::{Family, TableId};

/// How much encoded data a thread holds before it writes its largest row group.
const MEMORY_BYTES: usize = 48 << 20;
/// So far from the end of the input, or an eighth of it, a thread writes all but a little of
/// what it holds. The disk then syncs that while the cores finish.
const HOME_STRETCH_BYTES: u64 = 64 << 20;
const HOME_STRETCH_MEMORY_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Tally {
    pub tables: Vec<Written>,
    pub left_out: LeftOut,
    pub rejects: RejectFile,
    pub peak: Peak,
    pub misfits: notes::Misfits,
    pub skipped: RoaringTreemap,
    pub origins: BTreeSet<[String; 3]>,
    pub blanks: BTreeSet<(String, String)>,
    pub has_lost_sign: bool,
}

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Written {
    pub files: Vec<DataFile>,
    /// The rows of those files: so many from the chunk of this number, then so many from that.
    pub runs: Vec<(u64, u64)>,
}

pub struct Worker<'t, 'a> {
    turns: &'t Turns<'a>,
    rows: Rows<'a>,
    shaper: Option<Shaper<'a>>,
    writers: Vec<TableWriter>,
    tally: Tally,
    /// The number of the chunk in hand.
    number: u64,
}

impl<'t, 'a> Worker<'t, 'a> {
    pub fn new(
        context: &'a Context<'a>,
        shapers: Option<&'a Shapers<'a>>,
        turns: &'t Turns<'a>,
    ) -> Self {
        Self {
            turns,
            rows: Rows::new(context),
            shaper: shapers.map(|shared| Shaper::new(context.task, shared)),
            writers: Vec::new(),
            tally: Tally::default(),
            number: 0,
        }
    }

    /// A failure is left with the [`Turns`].
    pub fn work(mut self) -> Tally {
        if let Err(error) = guarded(|| self.take_chunks()) {
            self.turns.fail(error);
        }
        let Rows { origins, blanks, has_lost_sign, .. } = self.rows;
        Tally { origins, blanks, has_lost_sign, ..self.tally }
    }

    fn take_chunks(&mut self) -> Result<()> {
        let task = self.rows.context.task;
        let mut walkers = Walkers::default();
        let total = task.progress.total_bytes.load(Ordering::Relaxed);
        let mut home_stretch = (total > 0).then(|| total - HOME_STRETCH_BYTES.min(total / 8));
        while let Some((number, chunk)) = self.turns.next_chunk() {
            task.progress.check_stop()?;
            self.number = number;
            let chunk = match chunk {
                Ok(chunk) => chunk,
                Err(error) => return self.fail_in_turn(error),
            };
            match &chunk.records {
                Records::RowGroup(group) => self.row_group(&chunk, group).map(Some),
                Records::Batch(batch) => self.batch(&chunk, batch),
                _ => self.step_records(&chunk, None, |rows| walkers.walk(rows, &chunk)),
            }?;
            let done = task.progress.done_bytes.fetch_add(chunk.records.size(), Ordering::Relaxed);
            self.turns.finish(number, chunk.records.size());
            if home_stretch.take_if(|start| done >= *start).is_some() && self.turns.is_sound() {
                TableWriter::limit_memory(self.writers.iter_mut(), HOME_STRETCH_MEMORY_BYTES)?;
            }
        }
        if self.turns.is_sound() {
            for (writer, written) in self.writers.drain(..).zip(&mut self.tally.tables) {
                written.files = writer.finish()?;
            }
        }
        Ok(())
    }

    fn batch(&mut self, chunk: &Chunk, batch: &RecordBatch) -> Result<Option<()>> {
        let prepared = plain_batch(batch)
            .and_then(|batch| Ok((ArrowWalker::new(&self.rows, batch.schema_ref())?, batch)));
        match prepared {
            _ if batch.num_rows() == 0 => Ok(None),
            Ok((mut walker, batch)) => {
                self.step_records(chunk, Some((&batch, 0)), |rows| walker.batch(rows, &batch))
            }
            Err(error) => {
                self.fail_in_turn(error.in_input(chunk.input).at(&chunk.file.name)).map(Some)
            }
        }
    }

    fn row_group(&mut self, chunk: &Chunk, group: &RowGroup) -> Result<()> {
        let at_start = |error| Fault { at: 0, error };
        let blame = |error: Error| error.in_input(chunk.input).at(&chunk.file.name);
        let mut walker = match ArrowWalker::new(&self.rows, group.schema()) {
            Ok(walker) => walker,
            Err(error) => return self.fail_in_turn(blame(error)),
        };
        let Some(plan) =
            self.step(chunk, 0, |rows| walker.copy_plan(rows, group).map_err(at_start))?
        else {
            return Ok(());
        };
        if let Some((table, sources)) = plan {
            return match decoded(damaged, || group.verify()) {
                Ok(()) => self.copy(table, &sources, group),
                Err(error) => self.fail_in_turn(blame(error)),
            };
        }
        let mut batches = match decoded(damaged, || group.batches()) {
            Ok(batches) => batches,
            Err(error) => return self.fail_in_turn(blame(error)),
        };
        let mut done = 0;
        loop {
            let batch = decoded(damaged, || match batches.next() {
                None => group.expect_rows(done).map(|()| None),
                batch => batch.transpose(),
            });
            let batch = match batch {
                Ok(Some(batch)) => batch,
                Ok(None) => return Ok(()),
                Err(error) => return self.fail_in_turn(blame(error)),
            };
            if self
                .step_records(chunk, Some((&batch, done)), |rows| walker.batch(rows, &batch))?
                .is_none()
            {
                return Ok(());
            }
            done += batch.num_rows();
        }
    }

    /// A step with `filter` and `derive`. `typed` is a batch of the chunk, with how many rows come before it.
    fn step_records(
        &mut self,
        chunk: &Chunk,
        typed: Option<(&RecordBatch, usize)>,
        mut parse: impl FnMut(&mut Rows) -> Result<(), Fault>,
    ) -> Result<Option<()>> {
        let shaping = self.shaper.as_mut().map(|shaper| shaper.shape(chunk, typed)).transpose();
        self.step(chunk, typed.map_or(0, |(_, skipped)| skipped), |rows| {
            rows.shaping = shaping.clone()?.map(Box::new);
            parse(rows)
        })
    }

    /// Parses part of a chunk until the result stands, and writes its rows.
    /// Gives nothing if the pass is over.
    fn step<T>(
        &mut self,
        chunk: &Chunk,
        skipped: usize,
        mut parse: impl FnMut(&mut Rows) -> Result<T, Fault>,
    ) -> Result<Option<T>> {
        loop {
            let base = self.turns.family();
            let mut start = base.clone();
            self.rows.is_strict = false;
            let (parsed, is_retyped) = loop {
                self.rows.reset(&start);
                let entered =
                    self.rows.enter(chunk, skipped).map_err(|error| Fault { at: 0, error });
                let parsed = entered.and_then(|()| parse(&mut self.rows));
                match self.rows.unwanted_since {
                    Some(_) if parsed.is_err() => {
                        self.rows.is_strict = true;
                        continue;
                    }
                    Some(mark) => self.rows.undo_schema(mark),
                    None => {}
                }
                match self.rows.family.oldest_retyped(base.mark()) {
                    // No other chunk has seen these columns, so only this one is read again.
                    Some(oldest) if oldest >= base.column_count() => {
                        let mut wiser = Family::clone(&base);
                        wiser.learn_from(&self.rows.family);
                        start = Arc::new(wiser);
                    }
                    oldest => break (parsed, oldest.is_some()),
                }
            };
            let has_changed = self.rows.family.mark() != base.mark();
            if has_changed || self.rows.needs_turn || parsed.is_err() {
                match self.turns.await_turn(self.number, &base) {
                    Verdict::Accepted => {}
                    Verdict::Outdated => continue,
                    Verdict::Over => return Ok(None),
                }
            }
            let task = self.rows.context.task;
            let parsed = parsed.map_err(|Fault { at, error }| {
                error.in_input(chunk.input).at(chunk.place(skipped + at, task.resource))
            })?;
            // A cursor has judged and digested the earlier rows by their types.
            let can_widen = is_retyped && task.folder.is_some() && self.rows.gate.is_none();
            if can_widen && let Some(widened) = base.widened_as(&self.rows.family) {
                self.turns.publish(Arc::new(widened), Change::Widens);
                continue;
            }
            if has_changed {
                notes::notice_stranger(&self.rows, chunk, &base);
                let change = if is_retyped { Change::Retypes } else { Change::Keeps };
                self.turns.publish(self.rows.family.clone(), change);
            }
            if self.turns.is_sound() {
                self.keep_rejects(chunk, skipped)?;
                if task.resource.keys().has_dependents {
                    self.tally
                        .skipped
                        .extend(self.rows.skipped_at.iter().map(|&at| chunk.offset + at as u64));
                }
                self.write()?;
            }
            return Ok(Some(parsed));
        }
    }

    /// So that of two faults, the first in source order is the one reported.
    fn fail_in_turn(&self, error: Error) -> Result<()> {
        loop {
            match self.turns.await_turn(self.number, &self.turns.family()) {
                Verdict::Accepted => return Err(error),
                Verdict::Outdated => {}
                Verdict::Over => return Ok(()),
            }
        }
    }

    fn keep_rejects(&mut self, chunk: &Chunk, skipped: usize) -> Result<()> {
        let (task, left_out) = (self.rows.context.task, &mut self.tally.left_out);
        let mut lines = None;
        for mut reject in self.rows.rejects.drain(..) {
            let lines = lines.get_or_insert_with(|| chunk.lines(skipped));
            (reject.file, reject.line) =
                (chunk.file.name.clone(), reject.line.map(|at| lines.at(at as usize)));
            *if reject.kind == "row" {
                &mut left_out.discarded_rows
            } else {
                &mut left_out.discarded_values
            } += 1;
            self.tally.rejects.add(&reject, task)?;
        }
        Ok(())
    }

    fn write(&mut self) -> Result<()> {
        let family = self.rows.family.clone();
        self.tally.left_out.skipped_by_cursor += self.rows.skipped_by_cursor;
        self.tally.left_out.filtered += self.rows.filtered;
        if let Some(gate) = &mut self.rows.gate {
            self.tally.peak.absorb(std::mem::take(&mut gate.peak))?;
            self.tally.peak.recent.trim_if_due(self.rows.context.task);
        }
        notes::count_misfits(&self.rows, &mut self.tally.misfits);
        for (id, table) in family.real_tables() {
            let count = self.rows.count(id);
            if count > 0 && self.prepare_writer(id, count)? {
                table.columns.iter().try_for_each(|&column| self.rows.assemble(column))?;
                self.writers[id]
                    .append(table.columns.iter().map(|&column| &self.rows.cells[column]), count)?;
            }
        }
        TableWriter::limit_memory(self.writers.iter_mut(), MEMORY_BYTES)
    }

    fn copy(&mut self, table: TableId, sources: &[Option<usize>], group: &RowGroup) -> Result<()> {
        if self.turns.is_sound() && self.prepare_writer(table, group.rows())? {
            let file = group.open()?;
            let chunk = |field| Source::Chunk(&file, group.metadata().column(field));
            let columns = &self.rows.family.tables()[table].columns;
            self.writers[table].splice(group.rows(), |column| {
                Ok(match (sources[column], &self.rows.cells[columns[column]]) {
                    (Some(field), _) => chunk(field),
                    (None, cells) if cells.values() == 0 => Source::Nulls,
                    (None, cells) => Source::Array(cells.to_array(group.rows())?),
                })
            })?;
        }
        Ok(())
    }

    /// Counts rows that are about to be written. False if the task writes no files.
    fn prepare_writer(&mut self, table: TableId, rows: usize) -> Result<bool> {
        let family = &self.rows.family;
        self.tally
            .tables
            .resize(family.tables().len().max(self.tally.tables.len()), Default::default());
        self.tally.tables[table].runs.push((self.number, rows as u64));
        let task = self.rows.context.task;
        let Some(folder) = task.folder else { return Ok(false) };
        let is_final =
            !task.resource.write.is_selective() && task.resource.write.partition_by.is_empty();
        let layout = if is_final { Layout::LASTING } else { Layout::REWRITABLE };
        let added = family.tables().iter().skip(self.writers.len());
        self.writers.extend(
            added.map(|table| {
                TableWriter::new(folder.join(&table.name), task.file_prefix(), layout)
            }),
        );
        self.writers[table].set_columns(family.columns_of(table))?;
        Ok(true)
    }
}
