//! Partition values, as the log and folder names spell them.

use std::collections::HashMap;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use chrono::DateTime;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::error::{Error, Result};
use crate::package::Cells;
use crate::schema::{Column, ColumnType, Point, Stored, Value};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Only the log's values count, so a folder's name may be cut short.
const MAX_FOLDER_BYTES: usize = 200;

pub type Values = HashMap<String, Option<String>>;

/// The one value of `array`, as the log spells it.
pub fn text(column: &Column, array: &ArrayRef) -> Result<Option<String>> {
    let mut cells = Cells::new(column.data_type.clone());
    cells.fill(array)?;
    let text = |stored| match (stored, &column.data_type) {
        (Stored::Bytes([]), _) => None,
        (Stored::Word(word), ColumnType::Bool) => Some((word == 1).to_string()),
        (Stored::Word(word), ColumnType::Timestamp) => {
            Some(DateTime::from_timestamp_micros(word as i64)?.format("%F %T%.6f").to_string())
        }
        (_, data_type) => Some(Point::of_stored(stored, data_type)?.to_text()),
    };
    let unusable = || {
        Error::input(format!("column `{}` has a value that cannot name a partition", column.name))
    };
    cells.value_of(0).map(|stored| text(stored).ok_or_else(unusable)).transpose()
}

/// A partition value as a column of `rows` rows.
pub fn repeated(text: Option<&str>, column: &Column, rows: usize) -> Result<ArrayRef> {
    let mut cells = Cells::new(column.data_type.clone());
    if let Some(text) = text.filter(|text| !text.is_empty()) {
        let misfit = || {
            Error::system(format!("{text:?} is no value of the partition column `{}`", column.name))
        };
        cells
            .push(0, Value::Cell(text).fit(&column.data_type, &mut Vec::new()).ok_or_else(misfit)?);
    }
    Ok(take(&cells.to_array(1)?, &UInt32Array::from(vec![0; rows]), None)?)
}

/// Empty, or ending in `/`.
pub fn folder(partition_by: &[String], values: &Values) -> String {
    let part = |name: &String| {
        let value =
            values.get(name).and_then(Option::as_deref).unwrap_or("__HIVE_DEFAULT_PARTITION__");
        let mut part = format!(
            "{}={}",
            utf8_percent_encode(name, ESCAPED),
            utf8_percent_encode(value, ESCAPED)
        );
        if part.len() > MAX_FOLDER_BYTES {
            part.truncate(
                part[..MAX_FOLDER_BYTES]
                    .rfind('%')
                    .filter(|&at| at + 3 > MAX_FOLDER_BYTES)
                    .unwrap_or(MAX_FOLDER_BYTES),
            );
        }
        part + "/"
    };
    partition_by.iter().map(part).collect()
}
