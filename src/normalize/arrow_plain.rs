//! Undoes the ways of holding values that only Arrow has, so that every column has a Delta type.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use arrow::util::display::array_value_to_string;

use crate::error::{At, Error, Result};
use crate::package::to_json;

pub fn plain_batch(batch: &RecordBatch) -> Result<RecordBatch> {
    let fields = batch.schema_ref().fields();
    if !fields.iter().any(|field| is_odd(field)) {
        return Ok(batch.clone());
    }
    let column = |(field, array): (&FieldRef, _)| {
        plain(field, array).at(format!("column `{}`", field.name()))
    };
    let (fields, arrays): (Vec<_>, _) =
        fields.iter().zip(batch.columns()).map(column).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

fn is_odd(field: &Field) -> bool {
    use DataType::*;
    match field.data_type() {
        Dictionary(..) | RunEndEncoded(..) | Union(..) | ListView(_) | LargeListView(_)
        | Decimal32(..) | Decimal64(..) | Utf8View | LargeUtf8 => true,
        Struct(fields) => fields.iter().any(|field| is_odd(field)),
        List(inner) | LargeList(inner) | FixedSizeList(inner, _) | Map(inner, _) => is_odd(inner),
        _ => is_uuid(field),
    }
}

/// Avro has it as text, and its library packs it.
fn is_uuid(field: &Field) -> bool {
    *field.data_type() == DataType::FixedSizeBinary(16)
        && field.metadata().values().any(|value| matches!(value.as_str(), "uuid" | "arrow.uuid"))
}

fn plain(field: &Field, array: &ArrayRef) -> Result<(Field, ArrayRef)> {
    use DataType::*;
    let typed = |array: &ArrayRef| {
        field
            .clone()
            .with_data_type(array.data_type().clone())
            .with_nullable(field.is_nullable() || array.null_count() > 0)
    };
    let cast_to = |data_type: &DataType| {
        let array = cast(array, data_type).map_err(Error::input)?;
        plain(&typed(&array), &array)
    };
    let array: ArrayRef = match field.data_type() {
        _ if !is_odd(field) => array.clone(),
        Dictionary(_, values) => return cast_to(values),
        RunEndEncoded(_, values) => return cast_to(values.data_type()),
        ListView(inner) | LargeListView(inner) | LargeList(inner) | FixedSizeList(inner, _) => {
            return cast_to(&List(inner.clone()));
        }
        &Decimal32(precision, scale) | &Decimal64(precision, scale) => {
            return cast_to(&Decimal128(precision, scale));
        }
        Utf8View | LargeUtf8 => return cast_to(&Utf8),
        Union(..) => Arc::new(union_as_text(array)?),
        Struct(fields) => with_children(array, fields, |fields| Struct(fields.into()))?,
        List(inner) => {
            with_children(array, std::slice::from_ref(inner), |fields| List(fields[0].clone()))?
        }
        Map(inner, sorted) => with_children(array, std::slice::from_ref(inner), |fields| {
            Map(fields[0].clone(), *sorted)
        })?,
        _ => {
            let text = |bytes| uuid::Uuid::from_slice(bytes).unwrap_or_default().to_string();
            Arc::new(StringArray::from_iter(
                array.as_fixed_size_binary().iter().map(|bytes| bytes.map(text)),
            ))
        }
    };
    Ok((typed(&array), array))
}

fn with_children(
    array: &ArrayRef,
    fields: &[FieldRef],
    data_type: impl Fn(Vec<FieldRef>) -> DataType,
) -> Result<ArrayRef> {
    let data = array.to_data();
    let child = |(field, data): (&FieldRef, _)| {
        plain(field, &make_array(data)).map(|(field, array)| (Arc::new(field), array.to_data()))
    };
    let (fields, children) =
        fields.iter().zip(data.child_data().to_vec()).map(child).collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().data_type(data_type(fields)).child_data(children).build()?))
}

/// Nested values become JSON.
fn union_as_text(array: &ArrayRef) -> Result<StringArray> {
    let union = array.as_union();
    let text = |row| {
        let value = union.value(row);
        let value = plain(&Field::new("", value.data_type().clone(), true), &value)?.1;
        Ok(match value.data_type().is_nested() {
            _ if value.logical_null_count() > 0 => None,
            true => Some(to_json(&value)?.value(0).to_owned()),
            false => Some(array_value_to_string(&value, 0)?),
        })
    };
    (0..union.len()).map(text).collect()
}
