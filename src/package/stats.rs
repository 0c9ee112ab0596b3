//! Least and greatest values: for a column chunk's footer, and for a file's entry in the Delta log.
//!
//! Readers skip data by these, so a bound is exact, or rounded outward, or left out.

use std::cmp::Ordering::{Greater, Less};
use std::collections::BTreeMap;

use arrow::datatypes::{Decimal128Type, DecimalType};
use chrono::{DateTime, SecondsFormat};
use parquet::basic::Type as Physical;
use parquet::data_type::ByteArray;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::cells::{Cells, bytes_at};
use super::dictionary::prefix;
use crate::schema::time::{MICROS_PER_SECOND, SECONDS};
use crate::schema::{Column, ColumnType, Value};

const MAX_BOUND_BYTES: usize = 64;
/// As in Delta's default, the log holds bounds for only so many columns.
const COLUMNS_IN_LOG: usize = 32;

#[derive(Debug, Clone, Default)]
pub enum Bounds {
    #[default]
    Empty,
    Ints(i64, i64),
    Doubles(f64, f64),
    Bytes(Vec<u8>, Vec<u8>),
    Unknown,
}

impl Cells {
    /// Of so many of its newest values.
    pub fn bounds_of_last(&self, values: usize) -> Bounds {
        let physical = match self.data_type {
            ColumnType::Float | ColumnType::Double => Physical::DOUBLE,
            ColumnType::Text | ColumnType::Json | ColumnType::Binary => Physical::BYTE_ARRAY,
            _ if self.bytes.is_empty() => Physical::INT64,
            _ => return Bounds::Unknown,
        };
        let mut bounds = Bounds::Empty;
        bounds.include(
            physical,
            &self.words[self.words.len().saturating_sub(values)..],
            &self.bytes,
        );
        bounds
    }
}

impl Bounds {
    /// Takes values in the form of [`Cells`].
    pub fn include(&mut self, physical: Physical, words: &[u64], bytes: &[u8]) {
        let Some(&first) = words.first() else { return };
        self.widen(match physical {
            Physical::BYTE_ARRAY => {
                let (mut min, mut max) =
                    ((prefix(bytes, first), first), (prefix(bytes, first), first));
                for &start in words {
                    let key = prefix(bytes, start);
                    if min.0 < key && key < max.0 {
                        continue;
                    }
                    let against = |(own, at): (u128, u64)| {
                        key.cmp(&own).then_with(|| bytes_at(bytes, start).cmp(bytes_at(bytes, at)))
                    };
                    match against(max) {
                        Greater => max = (key, start),
                        Less if against(min) == Less => min = (key, start),
                        _ => {}
                    }
                }
                Self::Bytes(bytes_at(bytes, min.1).to_vec(), bytes_at(bytes, max.1).to_vec())
            }
            Physical::FLOAT | Physical::DOUBLE => {
                // This maps the bits of doubles to integers that sort alike, and back.
                let flip = |bits: i64| bits ^ ((bits >> 63) as u64 >> 1) as i64;
                let (min, max) = range(words.iter().map(|&word| flip(word as i64)));
                let [min, max] = [min, max].map(|key| f64::from_bits(flip(key) as u64));
                Self::doubles(min, max)
            }
            _ => {
                let (min, max) = range(words.iter().map(|&word| word as i64));
                Self::Ints(min, max)
            }
        });
    }

    fn doubles(min: f64, max: f64) -> Self {
        // Parquet asks for both zeros to lie within the bounds.
        let (min, max) = (if min == 0.0 { -0.0 } else { min }, if max == 0.0 { 0.0 } else { max });
        if min.is_nan() || max.is_nan() { Self::Unknown } else { Self::Doubles(min, max) }
    }

    /// For stored bounds: whether they reach down to `wanted`, and up to it. None if that is not known.
    pub fn reach(&self, wanted: &Self) -> Option<(bool, bool)> {
        match (self, wanted) {
            (Self::Empty, _) | (_, Self::Empty) => Some((false, false)),
            (Self::Ints(min, max), Self::Ints(least, greatest)) => {
                Some((min <= greatest, least <= max))
            }
            // Some writers cut a long maximum short without raising it.
            (Self::Bytes(min, max), Self::Bytes(least, greatest)) => {
                Some((min <= greatest, least <= max || least.starts_with(max)))
            }
            _ => None,
        }
    }

    pub fn widen(&mut self, other: Self) {
        *self = match (std::mem::take(self), other) {
            (Self::Empty, only) | (only, Self::Empty) => only,
            (Self::Ints(a, b), Self::Ints(c, d)) => Self::Ints(a.min(c), b.max(d)),
            (Self::Doubles(a, b), Self::Doubles(c, d)) => Self::Doubles(a.min(c), b.max(d)),
            (Self::Bytes(a, b), Self::Bytes(c, d)) => Self::Bytes(a.min(c), b.max(d)),
            _ => Self::Unknown,
        };
    }

    pub fn into_statistics(self, physical: Physical, nulls: u64) -> Statistics {
        fn of<T>(bounds: Option<(T, T)>, nulls: u64) -> ValueStatistics<T> {
            let (min, max) = bounds.unzip();
            ValueStatistics::new(min, max, None, Some(nulls), false)
        }
        let ints = if let Self::Ints(min, max) = self { Some((min, max)) } else { None };
        let doubles = if let Self::Doubles(min, max) = self { Some((min, max)) } else { None };
        match (physical, self) {
            (Physical::BOOLEAN, _) => of(ints.map(|(min, max)| (min != 0, max != 0)), nulls).into(),
            (Physical::INT32, _) => {
                of(ints.map(|(min, max)| (min as i32, max as i32)), nulls).into()
            }
            (Physical::INT64, _) => of(ints, nulls).into(),
            (Physical::FLOAT, _) => {
                of(doubles.map(|(min, max)| (min as f32, max as f32)), nulls).into()
            }
            (Physical::DOUBLE, _) => of(doubles, nulls).into(),
            (_, Self::Bytes(min, max)) => {
                let is_exact = [&min, &max].map(|bound| bound.len() <= MAX_BOUND_BYTES);
                of(shortened(min, max).map(|(min, max)| (ByteArray::from(min), max.into())), nulls)
                    .with_min_is_exact(is_exact[0])
                    .with_max_is_exact(is_exact[1])
                    .into()
            }
            _ => of::<ByteArray>(None, nulls).into(),
        }
    }

    pub fn of_statistics(statistics: Option<&Statistics>, rows: u64) -> Self {
        fn pair<T: Clone>(values: &ValueStatistics<T>) -> Option<(T, T)> {
            values.min_opt().cloned().zip(values.max_opt().cloned())
        }
        // Decimals are big-endian, and as short as their precision allows.
        let decimal = |bytes: &[u8]| {
            let sign = -i128::from(*bytes.first()? >= 0x80);
            i64::try_from(bytes.iter().fold(sign, |sum, &byte| sum << 8 | i128::from(byte))).ok()
        };
        let bounds = match statistics {
            // Old writers ordered text by signed bytes.
            Some(Statistics::ByteArray(_) | Statistics::FixedLenByteArray(_))
                if statistics.is_some_and(Statistics::is_min_max_deprecated) =>
            {
                None
            }
            Some(all) if all.null_count_opt() == Some(rows) => Some(Self::Empty),
            Some(Statistics::Boolean(of)) => {
                pair(of).map(|(min, max)| Self::Ints(min.into(), max.into()))
            }
            Some(Statistics::Int32(of)) => {
                pair(of).map(|(min, max)| Self::Ints(min.into(), max.into()))
            }
            Some(Statistics::Int64(of)) => pair(of).map(|(min, max)| Self::Ints(min, max)),
            Some(Statistics::Float(of)) => {
                pair(of).map(|(min, max)| Self::doubles(min.into(), max.into()))
            }
            Some(Statistics::Double(of)) => pair(of).map(|(min, max)| Self::doubles(min, max)),
            Some(Statistics::ByteArray(of)) => {
                pair(of).map(|(min, max)| Self::Bytes(min.data().to_vec(), max.data().to_vec()))
            }
            Some(Statistics::FixedLenByteArray(of)) => pair(of).and_then(|(min, max)| {
                Some(Self::Ints(decimal(min.data())?, decimal(max.data())?))
            }),
            _ => None,
        };
        bounds.unwrap_or(Self::Unknown)
    }

    fn into_json(self, data_type: &ColumnType) -> Option<[Box<RawValue>; 2]> {
        fn json<T: Serialize>(bounds: [T; 2]) -> Option<[Box<RawValue>; 2]> {
            Some([to_raw_value(&bounds[0]).ok()?, to_raw_value(&bounds[1]).ok()?])
        }
        let is_showable = |seconds: i64| SECONDS.contains(&seconds);
        match (self, data_type) {
            (Self::Ints(min, max), ColumnType::Bool) => json([min != 0, max != 0]),
            (Self::Ints(min, max), ColumnType::Date) => {
                (is_showable(min * 86_400) && is_showable(max * 86_400)).then_some(())?;
                json([min, max].map(|days| Value::Date(days as i32).to_text()))
            }
            (Self::Ints(min, max), ColumnType::Timestamp) => {
                let text = |micros: i64| {
                    let time = DateTime::from_timestamp_micros(micros)?;
                    is_showable(micros.div_euclid(MICROS_PER_SECOND))
                        .then(|| time.to_rfc3339_opts(SecondsFormat::Millis, true))
                };
                json([text(min)?, text(max.checked_add(999)?)?])
            }
            // Some readers take a bound through a double, which keeps 15 digits.
            (Self::Ints(min, max), &ColumnType::Decimal { precision, scale }) => {
                let number = |unscaled: i64| {
                    let text =
                        Decimal128Type::format_decimal(unscaled.into(), precision, scale as i8);
                    RawValue::from_string(text)
                        .ok()
                        .filter(|_| unscaled.unsigned_abs() < 10u64.pow(15))
                };
                Some([number(min)?, number(max)?])
            }
            (Self::Ints(min, max), _) => json([min, max]),
            (Self::Doubles(min, max), _) if min.is_finite() && max.is_finite() => json([min, max]),
            (Self::Bytes(min, max), ColumnType::Text | ColumnType::Json) => {
                let (min, max) = shortened(min, max)?;
                json([String::from_utf8(min).ok()?, String::from_utf8(max).ok()?])
            }
            _ => None,
        }
    }
}

fn range(values: impl Iterator<Item = i64>) -> (i64, i64) {
    values.fold((i64::MAX, i64::MIN), |(min, max), value| (min.min(value), max.max(value)))
}

/// Cuts long text bounds short, and raises the greatest so that it stays a bound.
fn shortened(min: Vec<u8>, max: Vec<u8>) -> Option<(Vec<u8>, Vec<u8>)> {
    let start =
        |bound: &[u8]| Some(bound[..MAX_BOUND_BYTES].utf8_chunks().next()?.valid().to_owned());
    let min = if min.len() <= MAX_BOUND_BYTES { min } else { start(&min)?.into_bytes() };
    if max.len() <= MAX_BOUND_BYTES {
        return Some((min, max));
    }
    let mut max = start(&max)?;
    let raised = char::from_u32(u32::from(max.pop()?) + 1)?;
    max.push(raised);
    Some((min, max.into_bytes()))
}

/// In the notation of Delta's `add` action.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileStats {
    pub num_records: u64,
    min_values: BTreeMap<String, Box<RawValue>>,
    max_values: BTreeMap<String, Box<RawValue>>,
    null_count: BTreeMap<String, u64>,
}

impl FileStats {
    pub(super) fn of_footer(footer: &ParquetMetaData, columns: &[Column]) -> Self {
        let mut stats =
            Self { num_records: footer.file_metadata().num_rows() as u64, ..Self::default() };
        let schema = footer.file_metadata().schema_descr();
        let leaves = (0..schema.num_columns())
            .map(|leaf| (leaf, &columns[schema.get_column_root_idx(leaf)]));
        let flat = leaves.filter(|(_, column)| !matches!(column.data_type, ColumnType::Nested(_)));
        for (leaf, Column { name, data_type, .. }) in flat.take(COLUMNS_IN_LOG) {
            let (mut bounds, mut nulls) = (Bounds::Empty, Some(0));
            for group in footer.row_groups() {
                let statistics = group.column(leaf).statistics();
                bounds.widen(Bounds::of_statistics(statistics, group.num_rows() as u64));
                nulls =
                    nulls.zip(statistics.and_then(Statistics::null_count_opt)).map(|(a, b)| a + b);
            }
            stats.null_count.extend(nulls.map(|nulls| (name.clone(), nulls)));
            if let Some([min, max]) = bounds.into_json(data_type) {
                stats.min_values.insert(name.clone(), min);
                stats.max_values.insert(name.clone(), max);
            }
        }
        stats
    }
}
