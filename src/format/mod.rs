//! Cuts input files into chunks of whole records, which any thread can then parse.
//! Start at [`Chunks`].

mod batches;
mod content;
pub mod csv;
mod document;
mod header;
pub mod json;
pub mod parquet;
mod window;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use wide::u8x16;

pub use batches::{BATCH_ROWS, Batches, Outlet, Role, Stream, in_slices, produce};
pub use content::{Content, Digest};

use crate::error::{At, Error, Result, guarded};
use crate::job::{Format, Resource};
use document::Document;
use window::{Line, Window};

const MEND: &str = "mend the file or take it away, then run again";

/// Something to read. A file must give the same bytes each time it is opened during a run.
#[derive(Debug, Clone)]
pub struct Input {
    /// What messages and the ledger call it.
    pub name: String,
    pub path: PathBuf,
    pub format: Format,
    /// Bytes past this size are left for a later run.
    pub size: u64,
    /// How much of its content an earlier run loaded.
    pub loaded: u64,
    /// dlt may have read it.
    pub predates_takeover: bool,
    pub body: Body,
}

#[derive(Debug, Clone)]
pub enum Body {
    File,
    /// A file of our own, with a source's records as JSON lines.
    Records,
    /// No file at all. Its size is not known.
    Batches(Stream),
}

pub struct Chunk {
    pub input: usize,
    /// Where it starts: a byte of the content, or a row of a Parquet file.
    pub offset: u64,
    /// The line just after it. Lines are counted only if a contract may discard something.
    line: Option<Line>,
    pub records: Records,
}

pub enum Records {
    JsonLines(Bytes),
    /// Text, and where each record lies in it.
    JsonValues(Bytes, Vec<Range<usize>>),
    Csv(Bytes, Arc<csv::Header>),
    RowGroup(parquet::RowGroup),
    Batch(RecordBatch),
}

/// An error at a byte or row, counted from the start of a chunk.
pub struct Fault {
    pub at: usize,
    pub error: Error,
}

enum Reader {
    Lines(Window),
    Document(Document),
    Csv(Window, Arc<csv::Header>),
    Parquet(parquet::Reader),
    /// With the number of rows so far.
    Batches(Batches, u64),
}

/// The chunks of some inputs, in source order. Reading an input also digests it.
pub struct Chunks<'a> {
    inputs: &'a [Input],
    resource: &'a Resource,
    chunk_bytes: usize,
    reader: Option<Reader>,
    first_record: Option<u64>,
    headers: header::Headers,
    /// One for each input that has been read to its end.
    pub digests: Vec<Digest>,
}

impl<'a> Chunks<'a> {
    pub fn new(inputs: &'a [Input], resource: &'a Resource, chunk_bytes: usize) -> Self {
        let ((reader, first_record, headers), digests) =
            (Default::default(), Vec::with_capacity(inputs.len()));
        Self { inputs, resource, chunk_bytes, reader, first_record, headers, digests }
    }

    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        while let Some(input) = self.inputs.get(self.digests.len()) {
            match guarded(|| self.read(input)) {
                Ok(None) => {}
                Ok(chunk) => return Ok(chunk),
                Err(error) => {
                    let error = error.in_input(self.digests.len());
                    return Err(match self.reader.as_mut().and_then(Reader::window) {
                        Some(window) => error.at(input.place(window.offset, self.resource)),
                        None => error.at(&input.name),
                    });
                }
            }
        }
        Ok(None)
    }

    /// What a user should know about how the inputs were understood.
    pub fn notes(&self) -> Vec<String> {
        self.headers.notes.clone()
    }

    fn read(&mut self, input: &Input) -> Result<Option<Chunk>> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            None => {
                let reader = self.open(input)?;
                self.reader.insert(reader)
            }
        };
        let next = match reader {
            Reader::Lines(window) => window
                .take_records(|text| memchr::memrchr2(b'\n', b'\r', text).map(|end| end + 1))?
                .map(|(offset, text)| (offset, Records::JsonLines(text))),
            Reader::Csv(window, header) => window
                .take_records(|text| csv::end_of_last_row(text, header.dialect))?
                .map(|(offset, text)| (offset, Records::Csv(text, header.clone()))),
            Reader::Document(document) => document.take_records()?,
            Reader::Parquet(reader) => reader.next_row_group()?,
            Reader::Batches(batches, rows) => batches.next().transpose()?.map(|batch| {
                (std::mem::replace(rows, *rows + batch.num_rows() as u64), Records::Batch(batch))
            }),
        };
        let Some((offset, records)) = next else {
            let digest = match reader {
                Reader::Parquet(reader) => reader.content.digest(),
                other => other.window().map(|window| window.content.digest()).unwrap_or_default(),
            };
            self.digests.push(Digest { first_record: self.first_record.take(), ..digest });
            self.reader = None;
            return Ok(None);
        };
        if self.first_record.is_none() {
            self.first_record = records.hash_of_first()?;
        }
        let line = reader.window().and_then(|window| window.line);
        Ok(Some(Chunk { input: self.digests.len(), offset, line, records }))
    }

    fn open(&mut self, input: &Input) -> Result<Reader> {
        if let Body::Batches(stream) = &input.body {
            return Ok(Reader::Batches(stream.0()?, 0));
        }
        let content = Content::open(input, self.resource)?;
        if input.format == Format::Parquet {
            return parquet::Reader::open(input, content).map(Reader::Parquet);
        }
        let mut window = Window::new(content, input.size, self.chunk_bytes);
        if self.resource.contract.discards() {
            window.line = Some(Line::first(window.peek(1 << 16)?));
        }
        if !input.format.is_json() {
            let header = self.headers.take(&mut window, input, self.resource)?;
            window.skip_to(input.loaded)?;
            return Ok(Reader::Csv(window, header));
        }
        let selector = &self.resource.data_selector;
        let is_lines =
            input.format == Format::Jsonl && selector.is_empty() && !spans_lines(&mut window)?;
        window.skip_to(input.loaded)?;
        Ok(match is_lines {
            true => Reader::Lines(window),
            false => Reader::Document(Document::new(
                window,
                selector.clone(),
                !self.resource.write.is_snapshot(),
            )),
        })
    }
}

/// Whether a `.jsonl` file is really indented JSON, or one array of records.
fn spans_lines(window: &mut Window) -> Result<bool> {
    let start = window.peek(256 << 10)?.trim_ascii_start();
    let (line, rest) = start.split_at(find_any(start, 0, *b"\r\n"));
    let is_whole = || serde_json::from_slice::<serde::de::IgnoredAny>(line).is_ok();
    Ok(match line.trim_ascii_end() {
        b"{" | b"[" => true,
        [b'[', inside @ ..] if inside.trim_ascii_start().starts_with(b"{") => {
            rest.trim_ascii().is_empty() || !is_whole()
        }
        _ => false,
    })
}

impl Reader {
    fn window(&mut self) -> Option<&mut Window> {
        match self {
            Self::Lines(window) | Self::Csv(window, _) => Some(window),
            Self::Document(document) => Some(&mut document.window),
            Self::Parquet(_) | Self::Batches(..) => None,
        }
    }
}

impl Chunk {
    /// The line of each byte of the text, or the number of each row. `places` must ascend.
    pub fn lines_at(&self, places: impl DoubleEndedIterator<Item = usize>) -> Vec<u64> {
        let (
            Records::JsonLines(text) | Records::JsonValues(text, _) | Records::Csv(text, _),
            Some(mut line),
        ) = (&self.records, self.line)
        else {
            return places.map(|row| self.offset + row as u64 + 1).collect();
        };
        let mut end = text.len();
        let back_to = |at| {
            line.number -= line.ends_in(&text[at..std::mem::replace(&mut end, at)]);
            line.number
        };
        let lines: Vec<u64> = places.rev().map(back_to).collect();
        lines.into_iter().rev().collect()
    }
}

impl Records {
    /// The share of the input file that these records take.
    pub fn size(&self) -> u64 {
        match self {
            Self::JsonLines(text) | Self::JsonValues(text, _) | Self::Csv(text, _) => {
                text.len() as u64
            }
            Self::RowGroup(group) => group.size(),
            Self::Batch(batch) => batch
                .columns()
                .iter()
                .filter_map(|array| array.to_data().get_slice_memory_size().ok())
                .sum::<usize>() as u64,
        }
    }

    /// Leaves out spacing and quotes, which change when a file is saved again.
    fn hash_of_first(&self) -> Result<Option<u64>> {
        let first: Vec<u8> = match self {
            Self::JsonLines(text) => {
                let text = text.trim_ascii_start();
                text[..memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len())].to_vec()
            }
            Self::JsonValues(text, ranges) => {
                ranges.first().map_or(Vec::new(), |at| text[at.clone()].to_vec())
            }
            Self::Csv(text, header) => csv::first_row(text, header.dialect).join("\0").into_bytes(),
            Self::RowGroup(group) => group.first_row()?.into_bytes(),
            Self::Batch(_) => return Ok(None),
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

impl Input {
    pub fn new(name: String, path: PathBuf, format: Format, size: u64) -> Self {
        Self { name, path, format, size, loaded: 0, predates_takeover: false, body: Body::File }
    }

    /// A hash of the record that the file starts with.
    pub fn first_record(&self, resource: &Resource) -> Result<Option<u64>> {
        let whole = [Self { loaded: 0, ..self.clone() }];
        let mut chunks = Chunks::new(&whole, resource, 1 << 16);
        while chunks.first_record.is_none() && chunks.next_chunk()?.is_some() {}
        Ok(chunks.first_record)
    }

    /// Of a file that counts as loaded without being read.
    pub fn digest(&self, resource: &Resource) -> Result<Digest> {
        let mut content = Content::open(self, resource).at(&self.name)?;
        content.read_to(u64::MAX).at(&self.name)?;
        Ok(Digest { first_record: self.first_record(resource)?, ..content.digest() })
    }

    /// The file and the line or row of a chunk offset, for a message.
    pub fn place(&self, offset: u64, resource: &Resource) -> String {
        if self.format == Format::Parquet {
            return format!("{}, row {}", self.name, offset + 1);
        }
        match Content::open(self, resource)
            .and_then(|content| content.line_at(offset).at(&self.name))
        {
            Ok(line) if matches!(self.body, Body::Records) => {
                format!("{}, record {line}", self.name)
            }
            Ok(line) => format!("{}, line {line}", self.name),
            Err(_) => self.name.clone(),
        }
    }
}

fn malformed_json(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("malformed JSON: {cause}")).with_hint(MEND)
}

/// A decoder marks the bytes that its encoding does not have, and those must not be stored.
pub fn as_decoded<'a>(bytes: &'a [u8], resource: &Resource) -> Result<&'a str, Fault> {
    let (text, legacy) =
        (as_text(bytes)?, resource.encoding.filter(|named| !named.name().starts_with("UTF")));
    match legacy.and_then(|named| Some((named.name(), text.find(char::REPLACEMENT_CHARACTER)?))) {
        Some((name, at)) => Err(Fault {
            at,
            error: Error::input(format!("the text is not {name}")).with_hint("check `encoding`"),
        }),
        None => Ok(text),
    }
}

fn as_text(bytes: &[u8]) -> Result<&str, Fault> {
    simdutf8::compat::from_utf8(bytes).map_err(|error| Fault {
        at: error.valid_up_to(),
        error: Error::input("the text is not UTF-8")
            .with_hint("save the file as UTF-8, or name its `encoding`, such as windows-1252"),
    })
}

/// The first place from `at` on that holds one of `needles`, or the end of `text`.
/// Unlike `memchr` it inlines, which matters when the match is a few bytes away.
#[inline(always)]
pub fn find_any<const N: usize>(text: &[u8], mut at: usize, needles: [u8; N]) -> usize {
    while let Some(block) = text.get(at..).and_then(<[u8]>::first_chunk::<16>) {
        let block = u8x16::from_array(*block);
        let hits = needles
            .iter()
            .fold(u8x16::ZERO, |hits, &needle| hits | block.simd_eq(u8x16::splat(needle)));
        match hits.to_bitmask() {
            0 => at += 16,
            hits => return at + hits.trailing_zeros() as usize,
        }
    }
    (at..text.len()).find(|&at| needles.contains(&text[at])).unwrap_or(text.len())
}
