//! 128-bit digests of rows, by which keys and records are compared.
//!
//! A row's digest is the sum of its cells', and a null adds nothing. So the order of columns does
//! not matter, and a column that a file lacks is the same as one of nulls.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::error::Result;

pub fn of_bytes(bytes: &[u8]) -> u128 {
    xxh3_128_with_seed(bytes, 0)
}

/// Binds a sum to its place, so that values cannot move between places unnoticed.
pub fn bind(sum: u128, place: u64) -> u128 {
    xxh3_128_with_seed(&sum.to_le_bytes(), place)
}

pub fn add_column(sums: &mut [u128], name: &str, array: &ArrayRef) -> Result<()> {
    let seed = xxh3_64(name.as_bytes());
    let word = |word: u64| xxh3_128_with_seed(&word.to_le_bytes(), seed);
    let of_elements = |sums: &mut [u128], offsets: &[i32], elements: ArrayRef, is_ordered: bool| {
        let mut own = vec![0; elements.len()];
        add_column(&mut own, "", &elements)?;
        let list = |ends: &[i32]| {
            let elements = own[ends[0] as usize..ends[1] as usize].iter().zip(0..);
            bind(
                elements
                    .map(|(&sum, at)| bind(sum, at * u64::from(is_ordered)))
                    .fold(0, u128::wrapping_add),
                seed,
            )
        };
        add(sums, array, offsets.windows(2).map(list));
        Result::<()>::Ok(())
    };
    match array.data_type() {
        _ if array.null_count() == array.len() => {}
        DataType::Utf8 | DataType::Binary => {
            let values = cast(array, &DataType::Binary)?;
            let values = values.as_binary::<i32>();
            add(
                sums,
                array,
                (0..values.len()).map(|row| xxh3_128_with_seed(values.value(row), seed)),
            );
        }
        DataType::Float32 | DataType::Float64 => {
            // Adding zero makes the two zeros one.
            let bits = |real: &f64| if real.is_nan() { u64::MAX } else { (real + 0.0).to_bits() };
            add(
                sums,
                array,
                cast(array, &DataType::Float64)?
                    .as_primitive::<Float64Type>()
                    .values()
                    .iter()
                    .map(bits)
                    .map(word),
            );
        }
        DataType::Decimal128(..) => {
            add(
                sums,
                array,
                array
                    .as_primitive::<Decimal128Type>()
                    .values()
                    .iter()
                    .map(|&unscaled| bind(unscaled as u128, seed)),
            );
        }
        DataType::Struct(fields) => {
            let mut own = vec![0; array.len()];
            for (field, values) in fields.iter().zip(array.as_struct().columns()) {
                add_column(&mut own, field.name(), values)?;
            }
            add(sums, array, own.into_iter().map(|sum| bind(sum, seed)));
        }
        DataType::List(_) => of_elements(
            sums,
            array.as_list::<i32>().offsets(),
            array.as_list::<i32>().values().clone(),
            true,
        )?,
        DataType::Map(..) => of_elements(
            sums,
            array.as_map().offsets(),
            std::sync::Arc::new(array.as_map().entries().clone()),
            false,
        )?,
        _ => add(
            sums,
            array,
            cast(array, &DataType::Int64)?
                .as_primitive::<Int64Type>()
                .values()
                .iter()
                .map(|&int| word(int as u64)),
        ),
    }
    Ok(())
}

#[inline(always)]
fn add(sums: &mut [u128], array: &ArrayRef, digests: impl Iterator<Item = u128>) {
    let nulls = array.nulls();
    for (row, (sum, digest)) in sums.iter_mut().zip(digests).enumerate() {
        if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            *sum = sum.wrapping_add(digest);
        }
    }
}
