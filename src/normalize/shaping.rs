//! Applies `filter` and `derive`. A preview of a chunk decides both, so that a record which is
//! filtered out is never taken apart, and a value that is replaced is never read into a table.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::util::display::array_value_to_string;

use super::arrow_plain::plain_batch;
use super::arrow_values::Values;
use super::preview::Preview;
use super::rows::{Row, Rows, Slot};
use super::{Context, Task};
use crate::error::{At, Error, Result};
use crate::format::{Chunk, Fault};
use crate::job::{Formula, Transform};
use crate::query::{Formulas, Program};
use crate::schema::{ColumnType, Family};

/// What all threads of a pass share.
pub struct Shapers<'a> {
    pub transform: &'a Transform,
    /// Of the previews.
    pub context: &'a Context<'a>,
    pub types: Arc<Family>,
    pub formulas: &'a Formulas,
    /// A chunk has values that `types` cannot hold, and has ended the pass.
    pub is_outgrown: AtomicBool,
}

pub struct Shaper<'a> {
    shared: &'a Shapers<'a>,
    preview: Preview<'a>,
    hides_values: bool,
    /// The filter, if any, and then the derived columns, for inputs of this schema.
    compiled: Option<(SchemaRef, Vec<Program>)>,
}

/// What becomes of the records of a chunk.
#[derive(Clone)]
pub struct Shaping {
    passes: Option<BooleanArray>,
    /// Each with a value for every record that passes.
    derived: Vec<Derived>,
    /// The first record for which an expression fails.
    failure: Option<(usize, Error)>,
    seen: usize,
    passed: usize,
}

#[derive(Clone)]
struct Derived {
    slot: Slot,
    array: ArrayRef,
    values: Option<Values>,
}

impl<'a> Shaper<'a> {
    pub fn new(task: &'a Task<'a>, shared: &'a Shapers<'a>) -> Self {
        let preview = Preview::new(task, shared.transform, shared.context);
        Self { shared, preview, hides_values: !shared.transform.derive.is_empty(), compiled: None }
    }

    /// `typed` is a batch of the chunk, with how many rows come before it.
    pub fn shape(
        &mut self,
        chunk: &Chunk,
        typed: Option<(&RecordBatch, usize)>,
    ) -> Result<Shaping, Fault> {
        let inputs = match typed {
            Some(typed) => Some(self.preview.of_batch(chunk, typed)?),
            None => self.preview.of_text(&self.shared.types, chunk)?,
        };
        self.shared.is_outgrown.fetch_or(inputs.is_none(), Relaxed);
        let inputs = inputs.ok_or_else(|| Error::system("the input has changed while it was read"));
        inputs.and_then(|inputs| self.decide(&inputs)).map_err(|error| Fault { at: 0, error })
    }

    fn formulas(&self) -> impl Iterator<Item = (String, &'a Formula)> + use<'a> {
        let Transform { filter, derive, .. } = self.shared.transform;
        let derived = derive.iter().map(|(name, formula)| (format!("`derive.{name}`"), formula));
        filter.iter().map(|filter| ("`filter`".to_owned(), filter)).chain(derived)
    }

    fn decide(&mut self, inputs: &RecordBatch) -> Result<Shaping> {
        let schema = inputs.schema_ref();
        if self.compiled.as_ref().is_none_or(|(known, _)| known != schema) {
            let compile = |(key, formula): (String, &Formula)| {
                self.shared
                    .formulas
                    .compile(&formula.sql, schema)
                    .at(key)
                    .map_err(|error| with_types(error, formula, schema))
            };
            self.compiled =
                Some((schema.clone(), self.formulas().map(compile).collect::<Result<_>>()?));
        }
        self.evaluate(inputs).or_else(|error| {
            let fails = |&rows: &usize| self.evaluate(&inputs.slice(0, rows + 1)).is_err();
            let first = Vec::from_iter(0..inputs.num_rows()).partition_point(|rows| !fails(rows));
            if first == inputs.num_rows() {
                return Err(error);
            }
            let error = self.evaluate(&inputs.slice(first, 1)).err().unwrap_or(error);
            let error = if self.hides_values {
                without_values(error, &inputs.slice(first, 1))
            } else {
                error
            };
            Ok(Shaping { failure: Some((first, error)), ..self.evaluate(&inputs.slice(0, first))? })
        })
    }

    fn evaluate(&self, inputs: &RecordBatch) -> Result<Shaping> {
        let mut shaping =
            Shaping { passes: None, derived: Vec::new(), failure: None, seen: 0, passed: 0 };
        let programs = self
            .compiled
            .iter()
            .flat_map(|(_, programs)| programs)
            .filter(|_| inputs.num_rows() > 0);
        let (mut programs, mut inputs) = (programs.zip(self.formulas()), inputs.clone());
        if let Some((filter, (key, _))) =
            self.shared.transform.filter.as_ref().and_then(|_| programs.next())
        {
            let verdicts = filter.evaluate(&inputs).at(&key)?;
            let passes = match verdicts.data_type() {
                DataType::Null => BooleanArray::from(vec![false; inputs.num_rows()]),
                DataType::Boolean => {
                    verdicts.as_boolean().iter().map(|verdict| verdict == Some(true)).collect()
                }
                other => {
                    return Err(Error::usage(format!(
                        "{key} gives {other}, and not true or false"
                    )));
                }
            };
            inputs = filter_record_batch(&inputs, &passes)?;
            shaping.passes = Some(passes);
        }
        for ((program, (key, _)), name) in
            programs.zip(self.shared.transform.derived()).filter(|_| inputs.num_rows() > 0)
        {
            let values = RecordBatch::try_from_iter([(name, program.evaluate(&inputs).at(key)?)])?;
            let array = plain_batch(&values)?.column(0).clone();
            shaping.derived.push(Derived { slot: Slot::new(name.to_owned()), array, values: None });
        }
        Ok(shaping)
    }
}

fn with_types(error: Error, formula: &Formula, schema: &SchemaRef) -> Error {
    let fields = schema.fields().iter().filter(|field| formula.use_of(field.name()).is_some());
    let types = Vec::from_iter(fields.map(|field| match field.data_type() {
        DataType::Null => format!("`{}` is null", field.name()),
        own => format!("`{}` is {}", field.name(), ColumnType::from_arrow(own, &str::to_owned)),
    }));
    if types.is_empty() {
        return error;
    }
    error.with_hint(format!(
        "in this run {}; CAST or TRY_CAST gives another type",
        types.join(" and ")
    ))
}

/// A run's error is stored, and may quote the very value that was to be replaced.
fn without_values(error: Error, record: &RecordBatch) -> Error {
    let mut cause = without_quotes(&error.cause, &[('\'', '\'')]);
    let values = record.columns().iter().filter_map(|array| array_value_to_string(array, 0).ok());
    for value in values.filter(|value| value.len() > 3) {
        cause = cause.replace(&value, "…");
    }
    error.with_cause(cause)
}

/// Takes out all that a reader's message may quote of a record.
pub fn discreet(message: &str) -> String {
    without_quotes(message, &[('"', '"'), ('(', ')')])
}

fn without_quotes(message: &str, marks: &[(char, char)]) -> String {
    marks.iter().fold(message.to_owned(), |text, &(open, close)| {
        match text.find(open).zip(text.rfind(close)) {
            Some((first, last)) if first < last => format!("{}…{}", &text[..=first], &text[last..]),
            _ => text,
        }
    })
}

impl Shaping {
    /// Whether the next record passes the filter.
    pub fn admits(&mut self) -> Result<bool> {
        if let Some((_, error)) = self.failure.take_if(|(at, _)| *at == self.seen) {
            return Err(error);
        }
        let passes = self.passes.as_ref().is_none_or(|passes| passes.value(self.seen));
        (self.seen, self.passed) = (self.seen + 1, self.passed + usize::from(passes));
        Ok(passes)
    }
}

impl Rows<'_> {
    /// Gives the root row of the record that was last admitted its derived values.
    #[inline(never)]
    pub(super) fn put_derived(&mut self, row: &mut Row) -> Result<()> {
        let Some(mut shaping) = self.shaping.take() else { return Ok(()) };
        let at = shaping.passed - 1;
        let put = shaping.derived.iter_mut().try_for_each(|derived| self.put_one(row, derived, at));
        self.shaping = Some(shaping);
        put
    }

    fn put_one(
        &mut self,
        row: &mut Row,
        Derived { slot, array, values }: &mut Derived,
        at: usize,
    ) -> Result<()> {
        if array.is_null(at) || array.data_type().is_null() {
            return Ok(());
        }
        if values.is_none() || slot.epoch != self.epoch {
            let own = ColumnType::from_arrow(array.data_type(), &|name| {
                self.context.task.resource.naming.normalize(name)
            });
            let id = self.declare(row.table, slot, &own)?;
            *values =
                Some(self.values_for(id, array, Some(&own)).at(format!("`derive.{}`", slot.name))?);
        }
        values.as_ref().map_or(Ok(()), |values| values.put(self, row, slot, at))
    }
}
