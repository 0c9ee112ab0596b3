//! A run of whole records, and where in its file each of them stands.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;

use super::window::Line;
use super::{Input, csv, parquet, sheet};
use crate::error::{Error, Result};
use crate::job::Resource;

pub struct Chunk {
    /// Which of the inputs it belongs to.
    pub input: usize,
    /// That input, or the file that was unpacked from it.
    pub file: Arc<Input>,
    /// Where it starts: a byte of the content, or a row of a typed file.
    pub offset: u64,
    /// The line just after it. Lines are counted only if the job has a use for them.
    pub(super) line: Option<Line>,
    pub records: Records,
}

pub enum Records {
    JsonLines(Bytes),
    /// Text, and where each record lies in it.
    JsonValues(Bytes, Vec<Range<usize>>),
    /// As JSON lines whose values are all strings, with the line that each starts on in the file.
    Xml(Bytes, Arc<[u64]>),
    Csv(Bytes, Arc<csv::Layout>),
    Sheet(sheet::Block),
    RowGroup(parquet::RowGroup),
    Batch(RecordBatch),
}

/// An error at a byte or row, counted from the start of a chunk.
#[derive(Clone)]
pub struct Fault {
    pub at: usize,
    pub error: Error,
}

/// Turns places in a chunk into the file's line or row numbers. The places must ascend.
#[derive(Default)]
pub struct Lines {
    number: u64,
    /// What is left of the chunk's text, where that starts, and the byte that ends its lines.
    text: Option<(Bytes, usize, u8)>,
    listed: Option<Arc<[u64]>>,
}

impl Lines {
    pub fn at(&mut self, place: usize) -> u64 {
        let Some((text, start, end)) = &mut self.text else { return self.number + place as u64 };
        let passed = text.get(std::mem::replace(start, place)..place).unwrap_or_default();
        self.number += memchr::memchr_iter(*end, passed).count() as u64;
        let listed = self.listed.as_ref().and_then(|lines| lines.get(self.number as usize));
        listed.copied().unwrap_or(self.number)
    }
}

impl Chunk {
    /// `skipped` rows of the chunk come before the places that will be asked for.
    pub fn lines(&self, skipped: usize) -> Lines {
        let counting = |number, text: &Bytes, end, listed| Lines {
            number,
            text: Some((text.clone(), 0, end)),
            listed,
        };
        match (&self.records, self.records.text().zip(self.line)) {
            (Records::Xml(text, lines), _) => counting(0, text, b'\n', Some(lines.clone())),
            (_, Some((text, line))) => {
                counting(line.number - line.ends_in(text), text, line.end, None)
            }
            _ => Lines { number: self.offset + skipped as u64 + 1, ..Lines::default() },
        }
    }

    pub fn sheet(&self) -> Option<&str> {
        match &self.records {
            Records::Sheet(block) => block.header.sheet.as_deref(),
            _ => None,
        }
    }

    /// The file and the line or row of a place in the chunk, for a message.
    pub fn place(&self, at: usize, resource: &Resource) -> String {
        let (name, number) = (&self.file.name, self.lines(0).at(at));
        match (&self.records, self.sheet()) {
            (Records::Xml(..), _) => format!("{name}, line {number}"),
            (_, Some(sheet)) => format!("{name}, sheet `{sheet}`, row {number}"),
            (records, _) if records.text().is_none() => format!("{name}, row {number}"),
            _ => self.file.place(self.offset + at as u64, resource),
        }
    }
}

impl Records {
    /// Of the columns, where a header or a schema lists them.
    pub fn names(&self) -> Option<Vec<&String>> {
        let schema: &arrow::datatypes::Schema = match self {
            Self::Csv(_, layout) => return Some(layout.header.names.iter().collect()),
            Self::Sheet(block) => return Some(block.header.names.iter().collect()),
            Self::RowGroup(group) => group.schema(),
            Self::Batch(batch) => batch.schema_ref(),
            _ => return None,
        };
        Some(schema.fields().iter().map(|field| field.name()).collect())
    }

    fn text(&self) -> Option<&Bytes> {
        match self {
            Self::JsonLines(text)
            | Self::JsonValues(text, _)
            | Self::Xml(text, _)
            | Self::Csv(text, _) => Some(text),
            Self::Sheet(_) | Self::RowGroup(_) | Self::Batch(_) => None,
        }
    }

    /// The share of the input that these records take.
    pub fn size(&self) -> u64 {
        match self {
            Self::RowGroup(group) => group.size(),
            Self::Sheet(block) => block.size(),
            Self::Batch(batch) => batch
                .columns()
                .iter()
                .filter_map(|array| array.to_data().get_slice_memory_size().ok())
                .sum::<usize>() as u64,
            _ => self.text().map_or(0, |text| text.len() as u64),
        }
    }

    /// Leaves out spacing and quotes, which change when a file is saved again.
    pub(super) fn hash_of_first(&self) -> Result<Option<u64>> {
        let first_line = |text: &Bytes| {
            let text = text.trim_ascii_start();
            text[..super::find_any(text, 0, *b"\r\n")].to_vec()
        };
        let first: Vec<u8> = match self {
            Self::JsonLines(text) => first_line(text),
            Self::JsonValues(text, ranges) => {
                ranges.first().map_or(Vec::new(), |at| text[at.clone()].to_vec())
            }
            // What makes a list depends on other records too.
            Self::Xml(text, _) => {
                first_line(text).into_iter().filter(|byte| !b"[]{}".contains(byte)).collect()
            }
            Self::Csv(text, layout) => csv::first_row(text, layout.dialect).join("\0").into_bytes(),
            Self::Sheet(block) => {
                block.rows.first().map(sheet::Row::texts).unwrap_or_default().join("\0").into()
            }
            Self::RowGroup(group) => group.first_row()?.into_bytes(),
            Self::Batch(batch) => super::batches::first_row(batch).into_bytes(),
        };
        // The order of keys and the spelling of strings may change too.
        let json = serde_json::from_slice::<serde_json::Value>(&first)
            .ok()
            .filter(|json| json.is_object());
        let mut first = json.map_or(first, |json| json.to_string().into_bytes());
        first.retain(|byte| !byte.is_ascii_whitespace());
        Ok((!first.is_empty()).then(|| xxhash_rust::xxh3::xxh3_64(&first)))
    }
}
