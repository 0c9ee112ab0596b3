//! Reads a table's files back. Text is as [`crate::format::output`] wrote it, so nothing is guessed.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use arrow::json::ReaderBuilder;
use serde_json::value::RawValue;

use super::log::Placed;
use crate::destination::contents::read_parquet;
use crate::destination::{Reader, Wanted};
use crate::error::{At, Result};
use crate::format::csv::{Dialect, Splitter};
use crate::format::{BATCH_ROWS, Batches, Outlet, Role, produce};
use crate::job::{Codec, FileFormat, Quoting};
use crate::storage::Storage;

const CSV: Dialect = Dialect {
    delimiter: b',',
    is_spaced: false,
    quotes_all: false,
    quoting: Quoting::Double,
    guarded_width: None,
};

#[derive(Clone)]
pub struct FileReader {
    pub storage: Storage,
    /// Each with its size.
    pub files: Vec<(Placed, u64)>,
}

impl FileReader {
    pub fn into_parts(self) -> Vec<Arc<dyn Reader>> {
        let threads = crate::parallel::cores();
        let part = |files: &[_]| {
            Arc::new(Self { storage: self.storage.clone(), files: files.to_vec() }) as _
        };
        self.files.chunks(self.files.len().div_ceil(threads).max(1)).map(part).collect()
    }
}

impl Reader for FileReader {
    fn read(&self, wanted: &Wanted) -> Result<Batches> {
        let (Self { storage, files }, schema) = (self.clone(), wanted.schema.clone());
        produce(move |outlet| {
            files.iter().try_for_each(|(file, size)| {
                match file.format {
                    FileFormat::Parquet => outlet.send_all(read_parquet(
                        vec![storage.blob(&file.path, *size)?],
                        schema.clone(),
                    )),
                    _ => read_text(open(&storage, file)?, file.format, &schema, outlet),
                }
                .at(&file.path)
            })
        })
    }
}

fn open(storage: &Storage, file: &Placed) -> Result<Box<dyn BufRead>> {
    let download = storage.stream(&file.path)?;
    Ok(match file.codec {
        Codec::Gzip => Box::new(BufReader::new(flate2::read::MultiGzDecoder::new(download))),
        Codec::Zstd => Box::new(BufReader::new(zstd::Decoder::new(download)?)),
        Codec::None | Codec::Snappy => Box::new(BufReader::new(download)),
    })
}

fn read_text(
    mut text: impl BufRead,
    format: FileFormat,
    schema: &SchemaRef,
    outlet: &Outlet,
) -> Result<()> {
    let mut decoder =
        ReaderBuilder::new(schema.clone()).with_batch_size(BATCH_ROWS + 1).build_decoder()?;
    let has_json = schema.fields().iter().any(|field| Role::of(field).is_some());
    let (mut line, mut header) = (String::new(), None);
    while text.read_line(&mut line)? > 0 {
        match format {
            // A quoted cell goes on in the next line.
            FileFormat::Csv if line.matches('"').count() % 2 == 1 => continue,
            FileFormat::Csv => match &header {
                None => header = Some(cells(&line)?),
                Some(names) => drop(decoder.decode(&csv_as_json(names, cells(&line)?, schema)?)?),
            },
            _ if has_json => drop(decoder.decode(&with_json_as_text(&line, schema)?)?),
            _ => drop(decoder.decode(line.as_bytes())?),
        }
        line.clear();
        if decoder.len() == BATCH_ROWS {
            outlet.send_all(decoder.flush()?.into_iter().map(Ok))?;
        }
    }
    outlet.send_all(decoder.flush()?.into_iter().map(Ok))
}

fn cells(row: &str) -> Result<Vec<Option<String>>> {
    let (mut splitter, mut cells) = (Splitter::new(row, CSV), Vec::new());
    loop {
        let (cell, ends_row) = splitter.cell()?;
        cells.push(cell.map(str::to_owned));
        if ends_row {
            return Ok(cells);
        }
    }
}

/// The decoder reads numbers, times and bytes from strings.
fn csv_as_json(
    names: &[Option<String>],
    cells: Vec<Option<String>>,
    schema: &SchemaRef,
) -> Result<Vec<u8>> {
    let mut record = BTreeMap::new();
    for (name, cell) in names.iter().zip(cells).filter_map(|(name, cell)| name.as_ref().zip(cell)) {
        let Ok(field) = schema.field_with_name(name) else { continue };
        let is_bare = field.data_type().is_nested() || *field.data_type() == DataType::Boolean;
        record.insert(
            name,
            if is_bare {
                RawValue::from_string(cell)
            } else {
                serde_json::value::to_raw_value(&cell)
            }?,
        );
    }
    Ok(serde_json::to_vec(&record)?)
}

fn with_json_as_text(line: &str, schema: &SchemaRef) -> Result<Vec<u8>> {
    let mut record: BTreeMap<String, Box<RawValue>> = serde_json::from_str(line)?;
    for field in schema.fields().iter().filter(|field| Role::of(field).is_some()) {
        if let Some(value) = record.get_mut(field.name()).filter(|value| value.get() != "null") {
            *value = serde_json::value::to_raw_value(value.get())?;
        }
    }
    Ok(serde_json::to_vec(&record)?)
}
