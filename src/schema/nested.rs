//! Structs and arrays, which may gain fields at any depth and never lose one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field};

use super::{Column, ColumnType};
use crate::error::Result;

/// The name of the one part of an array.
pub const ELEMENT: &str = "element";

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Shape {
    Struct,
    List,
}

impl Shape {
    /// An array whose element is not known yet has no part.
    pub fn of_parts(self, parts: &[Column]) -> ColumnType {
        ColumnType::Nested(Arc::new(match self {
            Self::Struct => DataType::Struct(parts.iter().map(Column::to_arrow).collect()),
            Self::List => {
                let element =
                    parts.first().map_or(DataType::Null, |part| part.data_type.to_arrow());
                DataType::List(Field::new(ELEMENT, element, true).into())
            }
        }))
    }
}

impl ColumnType {
    /// The fields of a struct, or the element of an array.
    pub fn parts(&self) -> Option<(Shape, Vec<Column>)> {
        let Self::Nested(nested) = self else { return None };
        let (shape, fields) = match nested.as_ref() {
            DataType::Struct(fields) => (Shape::Struct, &fields[..]),
            DataType::List(element) => (Shape::List, std::slice::from_ref(element)),
            _ => return None,
        };
        let known = fields.iter().filter(|field| !field.data_type().is_null());
        let part = |field: &Arc<Field>| {
            Column::new(field.name(), Self::from_arrow(field.data_type(), &str::to_owned))
        };
        Some((shape, known.map(part).collect()))
    }

    /// This type with the fields of `other` added, if files of both can be read as that.
    pub fn union(&self, other: &Self) -> Option<Self> {
        match (self.parts(), other.parts()) {
            (Some((shape, own)), Some((like, theirs))) if shape == like => {
                Some(shape.of_parts(&union(&own, &theirs)?))
            }
            _ => (self.to_arrow() == other.to_arrow()).then(|| self.clone()),
        }
    }
}

/// The columns of `own`, then those that only `theirs` has. None if the two disagree on one.
pub fn union(own: &[Column], theirs: &[Column]) -> Option<Vec<Column>> {
    let mut all = own.to_vec();
    let places: foldhash::HashMap<String, usize> =
        own.iter().map(|column| column.name.to_lowercase()).zip(0..).collect();
    for column in theirs {
        match places.get(&column.name.to_lowercase()) {
            None => all.push(column.clone()),
            Some(&at) if all[at].name == column.name => {
                all[at].data_type = all[at].data_type.union(&column.data_type)?
            }
            Some(_) => return None,
        }
    }
    Some(all)
}

/// The same values as another type. Struct fields go by name, and a missing one is null.
pub fn conform(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(match (array.data_type(), to) {
        (from, _) if from == to => array.clone(),
        (DataType::Null, _) => new_null_array(to, array.len()),
        (DataType::Struct(own), DataType::Struct(fields)) => {
            let part = |field: &Arc<Field>| match own
                .iter()
                .position(|own| own.name().eq_ignore_ascii_case(field.name()))
            {
                Some(at) => conform(array.as_struct().column(at), field.data_type()),
                None => Ok(new_null_array(field.data_type(), array.len())),
            };
            let parts = fields.iter().map(part).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields.clone(), parts, array.nulls().cloned())?)
        }
        (DataType::List(_), DataType::List(element)) => {
            let list = array.as_list::<i32>();
            let elements = conform(list.values(), element.data_type())?;
            Arc::new(ListArray::try_new(
                element.clone(),
                list.offsets().clone(),
                elements,
                list.nulls().cloned(),
            )?)
        }
        _ => cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })?,
    })
}
