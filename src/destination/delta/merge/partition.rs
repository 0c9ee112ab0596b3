//! Partitions: rows split by their values, and those values as the log and folder names spell them.

use std::collections::HashMap;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::{take, take_arrays};
use chrono::DateTime;
use deltalake::kernel::Add;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::digest;
use super::rewrite::Writer;
use crate::error::{Error, Result};
use crate::package::{Cells, Layout, TableWriter};
use crate::schema::{Column, ColumnType, Point, Stored, Value};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Only the log's values count, so a folder's name may be cut short.
const MAX_FOLDER_BYTES: usize = 200;
const MEMORY_BYTES: usize = 48 << 20;
const MAX_OPEN_FILES: usize = 128;

type Values = HashMap<String, Option<String>>;

/// One thread's open files, by the digest of their partition values.
#[derive(Default)]
pub struct Splitter {
    open: foldhash::HashMap<u128, (Values, TableWriter)>,
    added: Vec<Add>,
}

impl Splitter {
    /// `arrays` has one for each column of the table.
    pub fn add(&mut self, writer: &Writer, arrays: &[ArrayRef]) -> Result<()> {
        let columns = writer.table.columns.iter().zip(arrays);
        let (keys, others): (Vec<_>, Vec<_>) =
            columns.partition(|(column, _)| writer.table.partition_by.contains(&column.name));
        let others: Vec<ArrayRef> = others.into_iter().map(|(_, array)| array.clone()).collect();
        let mut digests = vec![0; arrays[0].len()];
        keys.iter().try_for_each(|(column, array)| {
            digest::add_column(&mut digests, &column.name, array)
        })?;
        let mut parts: foldhash::HashMap<u128, Vec<u32>> = Default::default();
        digests.into_iter().zip(0..).for_each(|(key, row)| parts.entry(key).or_default().push(row));
        for (key, rows) in parts {
            let (_, files) = match self.open.entry(key) {
                std::collections::hash_map::Entry::Occupied(open) => open.into_mut(),
                std::collections::hash_map::Entry::Vacant(place) => {
                    let value = |(column, array): &(&Column, &ArrayRef)| {
                        Ok((column.name.clone(), text(column, &array.slice(rows[0] as usize, 1))?))
                    };
                    let layout = if writer.rules.is_selective() {
                        Layout::REWRITABLE
                    } else {
                        Layout::LASTING
                    };
                    place.insert((
                        keys.iter().map(value).collect::<Result<_>>()?,
                        writer.table_writer(layout)?,
                    ))
                }
            };
            files.append_arrays(&take_arrays(&others, &UInt32Array::from(rows), None)?)?;
        }
        self.relieve(writer)
    }

    fn relieve(&mut self, writer: &Writer) -> Result<()> {
        let mut sizes: Vec<(usize, u128)> =
            self.open.iter().map(|(key, (_, files))| (files.memory(), *key)).collect();
        sizes.sort_unstable();
        let mut total: usize = sizes.iter().map(|size| size.0).sum();
        while total > MEMORY_BYTES
            && let Some((size, key)) = sizes.pop()
        {
            total -= size;
            if self.open.len() <= MAX_OPEN_FILES {
                self.open.get_mut(&key).map_or(Ok(()), |(_, files)| files.flush())?;
            } else if let Some((values, files)) = self.open.remove(&key) {
                self.added.extend(writer.upload(files.finish()?, values)?);
            }
        }
        Ok(())
    }

    pub fn finish(mut self, writer: &Writer) -> Result<Vec<Add>> {
        for (values, files) in self.open.into_values() {
            self.added.extend(writer.upload(files.finish()?, values)?);
        }
        Ok(self.added)
    }
}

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
