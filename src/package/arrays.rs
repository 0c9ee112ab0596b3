//! [`Cells`] to and from Arrow arrays.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryBuilder, NullBufferBuilder, StringArray, UInt64Array,
    new_null_array,
};
use arrow::compute::{cast, take_arrays};
use arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type, Int64Type};
use arrow::json::writer::{EncoderOptions, make_encoder};

use super::cells::{Cells, bytes_at};
use crate::error::{Error, Result};
use crate::schema::{ColumnType, Stored};

impl Cells {
    pub fn to_array(&self, rows: usize) -> Result<ArrayRef> {
        use ColumnType::*;
        let (mut nulls, mut words) = (NullBufferBuilder::new(rows), Vec::with_capacity(rows));
        let mut rest = self.words.iter();
        for (values, gap) in self.runs(rows) {
            nulls.append_n_non_nulls(values);
            nulls.append_n_nulls(gap);
            words.extend(rest.by_ref().take(values));
            words.resize(words.len() + gap, 0);
        }
        let (words, arrow) =
            (UInt64Array::new(words.into(), nulls.finish()), self.data_type.to_arrow());
        Ok(match (&self.data_type, &self.nested) {
            (Nested(_), Some(nested)) => take_each(std::slice::from_ref(nested), words)?.remove(0),
            (Nested(_), None) => new_null_array(&arrow, rows),
            (Float | Double, _) => cast(&words.unary::<_, Float64Type>(f64::from_bits), &arrow)?,
            (Text | Json | Binary, _) => {
                let mut values = BinaryBuilder::with_capacity(rows, self.bytes.len());
                values.extend(words.iter().map(|start| Some(bytes_at(&self.bytes, start?))));
                cast(&values.finish(), &arrow)?
            }
            (Decimal { .. }, _) => {
                let unscaled = |word: u64| match self.bytes.is_empty() {
                    true => Some((word as i64).into()),
                    false => bytes_at(&self.bytes, word).try_into().ok().map(i128::from_le_bytes),
                };
                Arc::new(words.unary_opt::<_, Decimal128Type>(unscaled).with_data_type(arrow))
            }
            _ => cast(&words.unary::<_, Int64Type>(|word| word as i64), &arrow)?,
        })
    }

    /// Takes the values of an array of this type, which must not be nested.
    pub fn fill(&mut self, array: &dyn Array) -> Result<()> {
        self.clear();
        let present = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let runs = present.map_or(vec![(0, array.len())], |nulls| nulls.valid_slices().collect());
        let array = match array.data_type() {
            DataType::Utf8 | DataType::Binary => cast(array, &DataType::Binary)?,
            DataType::Float32 | DataType::Float64 => cast(array, &DataType::Float64)?,
            DataType::Decimal128(..) => array.slice(0, array.len()),
            _ => cast(array, &DataType::Int64)?,
        };
        for (start, end) in runs {
            match *array.data_type() {
                DataType::Binary => {
                    let values = array.as_binary::<i32>();
                    for (row, &[from, to]) in
                        (start..end).zip(values.offsets()[start..].array_windows())
                    {
                        self.push_start(
                            row,
                            &values.value_data()[from as usize..],
                            (to - from) as usize,
                        );
                    }
                }
                DataType::Decimal128(precision, _) => {
                    for (row, value) in
                        (start..end).zip(&array.as_primitive::<Decimal128Type>().values()[start..])
                    {
                        let bytes = value.to_le_bytes();
                        self.push(
                            row,
                            if precision <= 18 {
                                Stored::Word(*value as u64)
                            } else {
                                Stored::Bytes(&bytes)
                            },
                        );
                    }
                }
                DataType::Float64 => self.extend(
                    start,
                    array.as_primitive::<Float64Type>().values()[start..end]
                        .iter()
                        .map(|real| real.to_bits()),
                ),
                _ => self.extend(
                    start,
                    array.as_primitive::<Int64Type>().values()[start..end]
                        .iter()
                        .map(|&int| int as u64),
                ),
            }
        }
        Ok(())
    }

    fn extend(&mut self, start: usize, words: impl ExactSizeIterator<Item = u64>) {
        self.gaps.extend((start != self.end).then_some(self.end..start));
        (self.end, self.free_row) = (start + words.len(), start + words.len());
        self.words.extend(words);
    }

    /// The newest row's value as JSON, if it is JSON text or comes from a nested array.
    pub fn json_of(&self, row: usize) -> Option<Vec<u8>> {
        match self.value_of(row)? {
            Stored::Bytes(json) => Some(json.to_vec()),
            Stored::Word(at) => {
                Some(to_json(&self.nested.as_ref()?.slice(at as usize, 1)).ok()?.value(0).into())
            }
        }
    }
}

/// It copies nothing if they are all the rows, in order.
pub fn take_each(arrays: &[ArrayRef], rows: impl Into<UInt64Array>) -> Result<Vec<ArrayRef>> {
    let (rows, all) = (rows.into(), 0..arrays.first().map_or(0, |array| array.len() as u64));
    let is_all = rows.null_count() == 0 && rows.values().iter().copied().eq(all);
    Ok(if is_all { arrays.to_vec() } else { take_arrays(arrays, &rows, None)? })
}

pub fn to_json(array: &ArrayRef) -> Result<StringArray> {
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut encoder = make_encoder(&field, array, &options).map_err(Error::input)?;
    let encode = |at| {
        let mut json = Vec::new();
        array.is_valid(at).then(|| {
            encoder.encode(at, &mut json);
            String::from_utf8_lossy(&json).into_owned()
        })
    };
    Ok((0..array.len()).map(encode).collect())
}
