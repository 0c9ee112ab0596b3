//! One column of an Arrow batch, cast to a form that [`Value`] has.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, Float64Type, Int64Type, TimeUnit,
    TimestampMicrosecondType, TimestampNanosecondType,
};
use chrono::{DateTime, SecondsFormat};

use super::rows::{Row, Rows, Slot};
use crate::error::{Error, Result};
use crate::package::to_json;
use crate::schema::{ColumnId, ColumnType, Value};

#[derive(Clone)]
pub enum Values {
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
    pub fn put(&self, rows: &mut Rows, row: &mut Row, slot: &mut Slot, at: usize) -> Result<()> {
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

impl Rows<'_> {
    /// An array in the form in which the column `id` takes it.
    pub fn values_for(
        &mut self,
        id: Option<ColumnId>,
        array: &ArrayRef,
        own: Option<&ColumnType>,
    ) -> Result<Values> {
        let values = Values::new(array, own, id.map(|id| self.family.resolved(id).data_type))?;
        if let (Values::Nested(array), Some(id)) = (&values, id) {
            self.cells[id].nested = Some(array.clone());
        }
        Ok(values)
    }
}

pub fn inner_fields(data_type: &DataType) -> &[Arc<Field>] {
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
