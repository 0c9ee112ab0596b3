//! A first look at a chunk, for just the columns that `filter` and `derive` read.
//!
//! What an expression gives depends on the types of its columns, and must not depend on how the input
//! is cut up. So text is read with types that hold for the whole run: those of its start, or if a
//! chunk outgrows them, those that a survey of all of it finds.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};

use super::arrow::ArrowWalker;
use super::rows::Rows;
use super::walkers::Walkers;
use super::{Context, Task};
use crate::error::{Error, Result};
use crate::format::{Body, Chunk, Chunks, Fault, Input, Records};
use crate::job::{Format, Transform, Use};
use crate::schema::{Column, ColumnType, Family, Inference, is_variant_of};

/// The one table of a preview's family.
const ROOT: usize = 0;

pub struct Preview<'a> {
    /// The run's own task, where that of the rows reads only the inputs.
    task: &'a Task<'a>,
    transform: &'a Transform,
    inputs: &'a [String],
    rows: Rows<'a>,
    walkers: Walkers,
}

impl<'a> Preview<'a> {
    pub fn new(task: &'a Task<'a>, transform: &'a Transform, context: &'a Context<'a>) -> Self {
        Self {
            task,
            transform,
            inputs: &transform.inputs,
            rows: Rows::new(context),
            walkers: Walkers::default(),
        }
    }

    fn stored(&self, name: &str) -> Option<&Column> {
        let root = self.task.stored.iter().find(|table| table.name == self.task.resource.table)?;
        root.columns.iter().find(|column| self.task.resource.naming.normalize(&column.name) == name)
    }

    /// The types that the job gives, and for text those that the table has.
    fn given_types(&self, is_typed: bool) -> Arc<Family> {
        let (resource, mut family) = (self.task.resource, Family::default());
        family.add_table(&resource.table);
        self.task
            .shard
            .iter()
            .filter(|_| !is_typed)
            .for_each(|told| told.inputs.teach(&mut family));
        for name in self.inputs {
            let hinted = resource
                .hints
                .iter()
                .find(|hint| hint.column == *name)
                .and_then(|hint| hint.data_type.clone());
            let stored =
                self.stored(name).filter(|_| !is_typed).map(|column| column.data_type.clone());
            // Text as it is written gives the same hash in every run, whatever the other records hold.
            let as_text =
                (!is_typed && self.transform.use_of(name) == Use::Text).then_some(ColumnType::Text);
            let given = as_text.or(hinted.or(stored).filter(|_| !resource.derives(name)));
            if let Some(data_type) = given
                .or_else(|| family.lesson(ROOT, name).filter(|own| own.parts().is_none()).cloned())
            {
                family.add_column(ROOT, Column::new(name, data_type), Inference::Settled);
            }
        }
        Arc::new(family)
    }

    /// Finds the types for text: from all of it, or until each input has one.
    pub fn survey(&mut self, is_thorough: bool) -> Result<Arc<Family>> {
        let (task, mut family, mut has_records) = (self.task, self.given_types(false), false);
        let is_typed = |input: &Input| {
            matches!(input.body, Body::Batches(_)) || input.format == Format::Parquet
        };
        let (inputs, mut chunks) =
            (self.inputs, Chunks::new(self.rows.context.study, task.tuning.chunk_bytes));
        while !task.inputs.iter().all(is_typed)
            && (is_thorough
                || !inputs.iter().all(|name| {
                    family.find_column(ROOT, name).is_some()
                        && self.is_known(name, &family, &|name| self.walkers.has_met(name))
                }))
            && let Some(chunk) = chunks.next_chunk()?
        {
            task.progress.check_stop()?;
            if !matches!(chunk.records, Records::Batch(_) | Records::RowGroup(_)) {
                let blame = |Fault { at, error }| {
                    error.in_input(chunk.input).at(chunk.place(at, task.resource))
                };
                family = self.parse(family, &chunk, None).map_err(blame)?;
                has_records |= self.rows.count(ROOT) > 0;
            }
        }
        if has_records {
            self.check_known(&family, |name| self.walkers.has_met(name))?;
        }
        Ok(family)
    }

    fn is_known(&self, name: &str, family: &Family, has_met: &dyn Fn(&str) -> bool) -> bool {
        let resource = self.task.resource;
        has_met(name)
            || family.lesson(ROOT, name).is_some()
            || self.stored(name).is_some()
            || resource.hints.iter().any(|hint| hint.column == name)
            || resource.keys().exclude.0.iter().any(|own| resource.naming.normalize(own) == name)
    }

    /// A misspelt name would be null in every record, and a filter on it would drop them all.
    fn check_known(&self, family: &Family, has_met: impl Fn(&str) -> bool) -> Result<()> {
        let resource = self.task.resource;
        let has_met = |name: &str| has_met(name) || self.rows.is_given_by_place(name);
        self.inputs.iter().find(|name| !self.is_known(name, family, &has_met)).map_or(Ok(()), |name| {
            Err(Error::input(format!("`filter` or `derive` reads `{name}`, which no record of `{}` has", resource.table))
                .with_hint(format!("name a column of the root table, and put text in single quotes; if records may lack it, set columns.{name}.data_type")))
        })
    }

    /// The inputs of a chunk of text. None if it has outgrown `types`.
    pub fn of_text(
        &mut self,
        types: &Arc<Family>,
        chunk: &Chunk,
    ) -> Result<Option<RecordBatch>, Fault> {
        let family = self.parse(types.clone(), chunk, None)?;
        let is_same = |name: &String| {
            let type_in = |family: &Family| {
                family.find_column(ROOT, name).map(|id| family.resolved(id).data_type)
            };
            type_in(&family) == type_in(types)
        };
        self.inputs
            .iter()
            .all(is_same)
            .then(|| self.batch())
            .transpose()
            .map_err(|error| Fault { at: 0, error })
    }

    pub fn of_batch(
        &mut self,
        chunk: &Chunk,
        (batch, skipped): (&RecordBatch, usize),
    ) -> Result<RecordBatch, Fault> {
        let family = self.parse(self.given_types(true), chunk, Some((batch, skipped)))?;
        let has_field = |name: &str| {
            batch
                .schema_ref()
                .fields()
                .iter()
                .any(|field| self.task.resource.column_of(field.name()) == name)
        };
        self.check_known(&family, has_field)
            .and_then(|()| self.batch())
            .map_err(|error| Fault { at: 0, error })
    }

    /// Reads the chunk again until no type moves.
    fn parse(
        &mut self,
        mut family: Arc<Family>,
        chunk: &Chunk,
        typed: Option<(&RecordBatch, usize)>,
    ) -> Result<Arc<Family>, Fault> {
        let at_start = |error| Fault { at: 0, error };
        loop {
            let rows = &mut self.rows;
            rows.reset(&family);
            rows.enter(chunk, typed.map_or(0, |(_, skipped)| skipped)).map_err(at_start)?;
            match typed {
                Some((batch, _)) => ArrowWalker::new(rows, batch.schema_ref())
                    .map_err(at_start)?
                    .batch(rows, batch)?,
                None => self.walkers.walk(rows, chunk)?,
            }
            let mut next = rows.family.clone();
            if next.oldest_retyped(family.mark()).is_none() {
                self.inputs.iter().try_for_each(|name| self.make_room(name, &mut next))?;
            }
            if next.oldest_retyped(family.mark()).is_none() {
                return Ok(next);
            }
            family = next;
        }
    }

    /// Gives a column the type that holds the values which did not fit it. It becomes text only if
    /// every expression converts it, since text would be compared letter by letter.
    fn make_room(&self, name: &str, next: &mut Arc<Family>) -> Result<(), Fault> {
        let Rows { family, cells, skipped_at, .. } = &self.rows;
        let Some(id) = family.find_column(ROOT, name) else { return Ok(()) };
        let variants = family.tables()[ROOT]
            .columns
            .iter()
            .filter(|&&own| is_variant_of(&family.column(own).name, name));
        let first_misfit = |&own: &usize| {
            Some((cells[own].first_row_outside(&cells[id])?, &family.column(own).data_type))
        };
        let (misfits, own) =
            (Vec::from_iter(variants.filter_map(first_misfit)), &family.column(id).data_type);
        let Some(&(row, theirs)) = misfits.iter().min_by_key(|(row, _)| *row) else {
            return Ok(());
        };
        let is_flat = own.parts().is_none() && *own != ColumnType::Text;
        let wider = match own {
            _ if is_flat && self.transform.use_of(name) < Use::Typed => ColumnType::Text,
            ColumnType::Bigint if *theirs == ColumnType::Double => ColumnType::Double,
            _ => {
                let error = Error::input(format!("`filter` or `derive` reads `{name}` as {}, but here it is {theirs}", family.resolved(id).data_type))
                    .with_hint(format!("wherever an expression names it, convert it, as in TRY_CAST({name} AS DOUBLE) or CAST({name} AS TEXT)"));
                return Err(Fault { at: skipped_at.get(row).copied().unwrap_or_default(), error });
            }
        };
        Arc::make_mut(next).infer(id, Inference::Settled, wider);
        Ok(())
    }

    fn batch(&mut self) -> Result<RecordBatch> {
        let (count, rows) = (self.rows.count(ROOT), &mut self.rows);
        let mut column = |name: &String| {
            let array: ArrayRef = match rows.family.find_column(ROOT, name) {
                Some(id) => rows.assemble(id).and_then(|()| rows.cells[id].to_array(count))?,
                None => Arc::new(NullArray::new(count)),
            };
            Ok((Field::new(name, array.data_type().clone(), true), array))
        };
        let (fields, arrays): (Vec<_>, _) =
            self.inputs.iter().map(&mut column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
    }
}
