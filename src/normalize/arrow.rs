//! Typed batches, such as Parquet's, into the root table.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, StructArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, Float64Type, Int64Type, Schema, TimeUnit,
    TimestampMicrosecondType, TimestampNanosecondType,
};
use chrono::{DateTime, SecondsFormat};

use super::place::RENAME_ONE;
use super::rows::{Links, Row, Rows, Slot, TableRows};
use super::rules::Demand;
use crate::error::{At, Error, Result};
use crate::format::parquet::RowGroup;
use crate::format::{Fault, Role};
use crate::package::{can_copy, to_json};
use crate::schema::{ColumnId, ColumnType, TableId, Value};

/// Smaller row groups are gathered into larger ones, which readers prefer.
const MIN_ROWS_TO_COPY: usize = 50_000;

pub struct ArrowWalker {
    fields: Vec<Binding>,
}

struct Binding {
    slot: Slot,
    /// None for a column that is left out, or of the null type.
    data_type: Option<ColumnType>,
    /// The file's values are those of `data_type`, bit for bit.
    is_verbatim: bool,
    /// It says nothing of its column's type.
    is_loose: bool,
}

/// One column of a batch, cast to a form that [`Value`] has.
enum Values {
    Null,
    Bool(arrow::array::BooleanArray),
    Int(arrow::array::Int64Array),
    Double(arrow::array::Float64Array),
    Decimal(arrow::array::Decimal128Array),
    Date(arrow::array::Date32Array),
    Micros(arrow::array::TimestampMicrosecondArray),
    Nanos(arrow::array::TimestampNanosecondArray),
    Text(StringArray),
    Json(StringArray),
    Binary(arrow::array::BinaryArray),
    Nested(ArrayRef),
}

impl ArrowWalker {
    pub fn new(rows: &Rows, schema: &Schema) -> Result<Self> {
        let task = rows.context.task;
        let rename = |name: &str| {
            if task.is_normalized { name.to_owned() } else { task.resource.naming.normalize(name) }
        };
        let mut fields: Vec<Binding> = Vec::new();
        for field in schema.fields() {
            let (name, own) = (rename(field.name()), field.data_type());
            let slot = if task.is_normalized {
                Some(Slot::new(name.clone()))
            } else {
                Slot::of_header(field.name(), task.resource)?
            };
            let Some(slot) = slot else {
                fields.push(Binding {
                    slot: Slot::default(),
                    data_type: None,
                    is_verbatim: false,
                    is_loose: false,
                });
                continue;
            };
            if own.is_nested() {
                task.resource.choice.check_whole(&name)?;
            }
            // Another writer's struct may spell its fields just as the file does.
            let stored = task
                .stored
                .iter()
                .filter(|table| table.name == task.resource.table)
                .flat_map(|table| &table.columns);
            let mut stored =
                stored.filter(|column| own.is_nested() && rename(&column.name) == slot.name);
            let as_spelled = ColumnType::from_arrow(own, &str::to_owned);
            let is_known = stored.any(|column| {
                column.data_type.union(&as_spelled).as_ref() == Some(&column.data_type)
            });
            let data_type = match Role::of(field) {
                Some(Role::Json) if as_spelled == ColumnType::Text => ColumnType::Json,
                _ if is_known => as_spelled,
                _ => ColumnType::from_arrow(own, &rename),
            };
            let is_nested = |data_type: &ColumnType| matches!(data_type, ColumnType::Nested(_));
            let clashes = |other: &Binding| {
                other.slot.name == slot.name
                    && (is_nested(&data_type) || other.data_type.as_ref().is_some_and(is_nested))
            };
            if fields.iter().any(clashes) || has_twin_fields(&data_type.to_arrow()) {
                return Err(Error::input(format!(
                    "two fields get the same name at `{}`",
                    slot.name
                ))
                .with_hint(RENAME_ONE));
            }
            let is_verbatim = data_type.is_verbatim(own);
            fields.push(Binding {
                slot,
                is_verbatim,
                is_loose: Role::of(field) == Some(Role::Loose),
                data_type: (!own.is_null()).then_some(data_type),
            });
        }
        Ok(Self { fields })
    }

    /// Adds the root table and the file's columns, and gives the column of each field.
    pub fn declare(&mut self, rows: &mut Rows) -> Result<Option<(TableId, Vec<Option<ColumnId>>)>> {
        let Some(table) = rows.root_table()? else { return Ok(None) };
        let declare = |field: &mut Binding| match &field.data_type {
            Some(data_type) if !field.is_loose => rows.declare(table, &mut field.slot, data_type),
            _ => Ok(None),
        };
        Ok(Some((table, self.fields.iter_mut().map(declare).collect::<Result<_>>()?)))
    }

    /// If the row group can be copied without encoding it again: its table, and for each of the
    /// table's columns the field that fills it.
    pub fn copy_plan(
        &mut self,
        rows: &mut Rows,
        group: &RowGroup,
    ) -> Result<Option<(TableId, Vec<Option<usize>>)>> {
        let chunks = group.metadata().columns();
        if group.rows() < MIN_ROWS_TO_COPY || chunks.len() != self.fields.len() {
            return Ok(None);
        }
        let Some((table, ids)) = self.declare(rows)? else { return Ok(None) };
        let fits = |index: usize, id: ColumnId| {
            let (field, column) = (&self.fields[index], rows.family.column(id));
            field.is_verbatim
                && field.data_type.as_ref() == Some(&column.data_type)
                && can_copy(&chunks[index], column)
        };
        let source = |&id: &ColumnId| {
            ids.iter().position(|&own| own == Some(id)).filter(|&index| fits(index, id))
        };
        let sources: Vec<_> = rows.family.tables()[table].columns.iter().map(source).collect();
        let is_met = |(slot, demand): &(Slot, Demand)| {
            let field = self.fields.iter().position(|field| field.slot.name == slot.name);
            let nulls = field.and_then(|index| chunks[index].statistics()?.null_count_opt());
            let data_type = field.and_then(|index| self.fields[index].data_type.as_ref());
            match demand {
                Demand::Key | Demand::NotNull => nulls == Some(0),
                Demand::Marker => {
                    matches!(data_type, None | Some(ColumnType::Bool | ColumnType::Timestamp))
                }
                Demand::Order => true,
                Demand::Partition => false,
            }
        };
        let TableRows { links, demands, .. } = &rows.tables[table];
        let is_plain =
            *links == Links::default() && rows.gate.is_none() && demands.iter().all(is_met);
        let typed = self.fields.iter().filter(|field| field.data_type.is_some()).count();
        Ok((is_plain && typed > 0 && sources.iter().flatten().count() == typed)
            .then_some((table, sources)))
    }

    pub fn batch(&mut self, rows: &mut Rows, batch: &RecordBatch) -> Result<(), Fault> {
        let columns = self.read(rows, batch).map_err(|error| Fault { at: 0, error })?;
        for at in 0..batch.num_rows() {
            self.row(rows, &columns, at).map_err(|error| Fault { at, error })?;
            rows.end_record(at, || {
                let record: ArrayRef = Arc::new(StructArray::from(batch.slice(at, 1)));
                to_json(&record).map_or(String::new(), |json| json.value(0).to_owned())
            });
        }
        Ok(())
    }

    fn read(&mut self, rows: &mut Rows, batch: &RecordBatch) -> Result<Vec<Values>> {
        let ids = self.declare(rows)?.map(|(_, ids)| ids).unwrap_or_default();
        let read = |(index, (field, array)): (usize, (&Binding, &ArrayRef))| {
            let id = ids.get(index).copied().flatten();
            let stored = id.map(|id| rows.family.resolved(id).data_type);
            let values = Values::new(array, field.data_type.as_ref(), stored)
                .at(format!("column `{}`", field.slot.name))?;
            if let (Values::Nested(array), Some(id)) = (&values, id) {
                rows.cells[id].nested = Some(array.clone());
            }
            Ok(values)
        };
        self.fields.iter().zip(batch.columns()).enumerate().map(read).collect()
    }

    #[inline(always)]
    fn row(&mut self, rows: &mut Rows, columns: &[Values], at: usize) -> Result<()> {
        let Some(mut row) = rows.open_root()? else { return Ok(()) };
        for (field, values) in self.fields.iter_mut().zip(columns) {
            values.put(rows, &mut row, &mut field.slot, at)?;
        }
        rows.close(row)
    }
}

impl Values {
    fn new(array: &ArrayRef, own: Option<&ColumnType>, stored: Option<ColumnType>) -> Result<Self> {
        use ColumnType::*;
        let Some(own) = own else { return Ok(Self::Null) };
        let cast = |array: &ArrayRef, to: &DataType| {
            cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })
                .map_err(Error::input)
        };
        let natural = || cast(array, &own.to_arrow());
        Ok(match own {
            Bool => Self::Bool(array.as_boolean().clone()),
            Byte | Short | Int | Bigint => {
                Self::Int(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
            }
            Float | Double => {
                Self::Double(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
            }
            Decimal { .. } => Self::Decimal(natural()?.as_primitive::<Decimal128Type>().clone()),
            Date => Self::Date(natural()?.as_primitive::<Date32Type>().clone()),
            Timestamp => match array.as_primitive_opt::<TimestampNanosecondType>() {
                Some(nanos) => Self::Nanos(nanos.clone()),
                None => Self::Micros(natural()?.as_primitive::<TimestampMicrosecondType>().clone()),
            },
            Text => Self::Text(natural()?.as_string().clone()),
            Binary => Self::Binary(natural()?.as_binary().clone()),
            Nested(_) if stored.is_some_and(|stored| stored.union(own) == Some(stored)) => {
                let nested = natural()?;
                if has_nanos(array.data_type()) && *cast(&nested, array.data_type())? != **array {
                    return Err(Error::input("a nested timestamp is finer than a microsecond")
                        .with_hint("keep the column as JSON, with columns = { NAME = { data_type = \"json\" } }"));
                }
                Self::Nested(nested)
            }
            Json if !array.data_type().is_nested() => Self::Json(natural()?.as_string().clone()),
            Nested(_) | Json => Self::Json(to_json(array)?),
        })
    }

    #[inline(always)]
    fn put(&self, rows: &mut Rows, row: &mut Row, slot: &mut Slot, at: usize) -> Result<()> {
        match self {
            Self::Bool(array) if array.is_valid(at) => {
                rows.put(row, slot, Value::Bool(array.value(at)))
            }
            Self::Int(array) if array.is_valid(at) => {
                rows.put(row, slot, Value::Int(array.value(at)))
            }
            Self::Double(array) if array.is_valid(at) => {
                rows.put(row, slot, Value::Double(array.value(at), ""))
            }
            Self::Decimal(array) if array.is_valid(at) => {
                rows.put(row, slot, Value::Decimal(&array.value(at), array.scale() as u8))
            }
            Self::Date(array) if array.is_valid(at) => {
                rows.put(row, slot, Value::Date(array.value(at)))
            }
            Self::Micros(array) if array.is_valid(at) => {
                rows.put(row, slot, Value::Timestamp(array.value(at)))
            }
            Self::Nanos(array) if array.is_valid(at) => match array.value(at) {
                nanos if nanos % 1000 == 0 => rows.put(row, slot, Value::Timestamp(nanos / 1000)),
                nanos => {
                    let text = DateTime::from_timestamp_nanos(nanos)
                        .to_rfc3339_opts(SecondsFormat::Nanos, true);
                    rows.put(row, slot, Value::Text(&text))
                }
            },
            Self::Text(array) if array.is_valid(at) => {
                rows.put(row, slot, Value::Text(array.value(at)))
            }
            Self::Json(array) if array.is_valid(at) => {
                rows.put(row, slot, Value::Json(array.value(at)))
            }
            Self::Binary(array) if array.is_valid(at) => {
                rows.put(row, slot, Value::Binary(array.value(at)))
            }
            Self::Nested(array) if array.is_valid(at) => {
                rows.put(row, slot, Value::Nested(at, array.data_type()))
            }
            _ => Ok(()),
        }
    }
}

fn inner_fields(data_type: &DataType) -> &[Arc<Field>] {
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::List(field) | DataType::Map(field, _) => std::slice::from_ref(field),
        _ => &[],
    }
}

fn has_nanos(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _))
        || inner_fields(data_type).iter().any(|field| has_nanos(field.data_type()))
}

fn has_twin_fields(data_type: &DataType) -> bool {
    let fields = inner_fields(data_type);
    let is_twin =
        |at: usize| fields[..at].iter().any(|earlier| earlier.name() == fields[at].name());
    (0..fields.len()).any(|at| is_twin(at) || has_twin_fields(fields[at].data_type()))
}
