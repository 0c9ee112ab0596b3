//! Encodes a flat column straight from [`Cells`] into Parquet pages.
//!
//! Encoding is half of a load's time, and the library's writer wants Arrow arrays and does much
//! for each value. The library still writes page headers, footers and all other columns. Pages
//! use only format 1 encodings and Snappy, which every reader knows.

use std::path::PathBuf;

use arrow::array::BooleanBufferBuilder;
use bytes::{Bytes, BytesMut};
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::cells::{Cells, bytes_at};
use super::dictionary::{Dictionary, put_varint};
use super::shelf::{self, Shelf};
use super::stats::Bounds;
use crate::error::Result;

const PAGE_ROWS: usize = 1 << 16;
const PAGE_BYTES: usize = 128 << 10;
const MAX_HEADER_BYTES: usize = 64;
const MAX_DICTIONARY_BYTES: usize = 1 << 20;
/// How many values it takes to judge whether they repeat.
const SAMPLE_VALUES: usize = 1024;
/// A dictionary is given up if a sample suggests more distinct values than this.
pub const USEFUL_ENTRIES: usize = 40_000;
const SHORT_RUN: usize = 8;

pub struct Encoder {
    column: ColumnDescPtr,
    dictionary: Dictionary,
    /// Set for good once a dictionary has proved useless.
    is_plain: bool,
    /// The open page: which rows have a value, and the values in one of two forms.
    present: BooleanBufferBuilder,
    indexes: Vec<u32>,
    plain: Vec<u8>,
    page_values: usize,
    pages: Vec<shelf::Page>,
    has_indexed_page: bool,
    page_bytes: usize,
    uncompressed_bytes: usize,
    rows: usize,
    values: usize,
    /// How many of them equal the value before.
    echoes: usize,
    bounds: Bounds,
}

/// Buffers that the encoders of one table take turns to use.
pub struct Scratch {
    snappy: snap::raw::Encoder,
    page: Vec<u8>,
    compressed: Bytes,
    pub shelf: Shelf,
}

impl Scratch {
    pub fn new(folder: PathBuf) -> Self {
        let (snappy, shelf) = (snap::raw::Encoder::new(), Shelf::new(folder));
        Self { snappy, page: Vec::new(), compressed: Bytes::new(), shelf }
    }

    /// Compresses `page` and puts it behind its header. Also gives its size without compression.
    fn shelve(&mut self, describe: impl FnOnce(Bytes) -> Page) -> Result<(shelf::Page, usize)> {
        let mut room = BytesMut::from(std::mem::take(&mut self.compressed));
        room.resize(room.len().max(snap::raw::max_compress_len(self.page.len())), 0);
        let length = self.snappy.compress(&self.page, &mut room)?;
        self.compressed = room.freeze();
        let page = CompressedPage::new(describe(self.compressed.slice(..length)), self.page.len());
        let mut sink = TrackedWrite::new(Vec::with_capacity(length + MAX_HEADER_BYTES));
        let written = SerializedPageWriter::new(&mut sink).write_page(page)?;
        Ok((self.shelf.put(sink.into_inner()?)?, written.uncompressed_size))
    }
}

impl Encoder {
    pub fn new(column: ColumnDescPtr) -> Self {
        Self {
            is_plain: column.physical_type() == Physical::BOOLEAN,
            bounds: Bounds::default(),
            column,
            dictionary: Dictionary::default(),
            present: BooleanBufferBuilder::new(0),
            indexes: Vec::new(),
            plain: Vec::new(),
            page_values: 0,
            pages: Vec::new(),
            has_indexed_page: false,
            page_bytes: 0,
            uncompressed_bytes: 0,
            rows: 0,
            values: 0,
            echoes: 0,
        }
    }

    pub fn memory(&self) -> usize {
        let open_page = self.plain.len() + 4 * self.indexes.len() + self.present.len() / 8;
        self.page_bytes + open_page + self.dictionary.bytes.len() + 32 * self.dictionary.len()
    }

    pub fn append(&mut self, cells: &Cells, rows: usize, scratch: &mut Scratch) -> Result<()> {
        for (values, nulls) in cells.runs(rows) {
            self.present.append_n(values, true);
            self.present.append_n(nulls, false);
        }
        self.rows += rows;
        self.values += cells.words.len();
        self.page_values += cells.words.len();
        if self.is_plain {
            self.bounds.include(self.column.physical_type(), &cells.words, &cells.bytes);
            put_plain(self.column.physical_type(), &cells.words, &cells.bytes, &mut self.plain);
        } else {
            let start = self.indexes.len();
            self.dictionary.encode(cells, &mut self.indexes);
            let added = self.indexes[start..].array_windows();
            self.echoes += added.filter(|[before, index]| before == index).count();
            if self.is_dictionary_useless() {
                self.give_up_dictionary(scratch)?;
            }
        }
        // Leading nulls wait for a value, because plain pages may not come before indexed ones.
        if self.values > 0 && (self.present.len() >= PAGE_ROWS || self.plain.len() >= PAGE_BYTES) {
            self.close_page(scratch)?;
        }
        Ok(())
    }

    fn is_dictionary_useless(&self) -> bool {
        let (entries, runs) = (self.dictionary.len(), self.values - self.echoes);
        // Compression takes care of short runs, such as those of a parent's id.
        let draws = if self.values < SHORT_RUN * runs { runs } else { self.values };
        let usual_repeats = (draws.pow(2) / (2 * USEFUL_ENTRIES)).min(draws / 20);
        draws >= SAMPLE_VALUES && draws.saturating_sub(entries) < usual_repeats
            || self.dictionary.bytes.len().max(8 * entries) > MAX_DICTIONARY_BYTES
    }

    fn give_up_dictionary(&mut self, scratch: &mut Scratch) -> Result<()> {
        if self.pages.is_empty() {
            let Dictionary { words, bytes, .. } = std::mem::take(&mut self.dictionary);
            self.bounds.include(self.column.physical_type(), &words, &bytes);
            let values: Vec<u64> =
                self.indexes.drain(..).map(|index| words[index as usize]).collect();
            if bytes.is_empty() {
                put_plain(self.column.physical_type(), &values, &[], &mut self.plain);
            } else {
                for start in values {
                    self.plain.extend_from_slice(
                        &bytes[start as usize..][..4 + bytes_at(&bytes, start).len()],
                    );
                }
            }
        } else {
            self.close_page(scratch)?;
        }
        self.is_plain = true;
        Ok(())
    }

    fn close_page(&mut self, scratch: &mut Scratch) -> Result<()> {
        let (rows, page) = (self.present.len(), &mut scratch.page);
        page.clear();
        page.extend_from_slice(&[0; 4]);
        if self.page_values == rows || self.page_values == 0 {
            put_varint(rows << 1, page);
            page.push(u8::from(self.page_values > 0));
        } else {
            put_varint(rows.div_ceil(8) << 1 | 1, page);
            page.extend_from_slice(self.present.as_slice());
        }
        let levels_length = page.len() as u32 - 4;
        page[..4].copy_from_slice(&levels_length.to_le_bytes());
        let is_indexed = !self.is_plain && self.values > 0;
        if is_indexed {
            self.dictionary.pack(&self.indexes, page);
        } else if self.column.physical_type() == Physical::BOOLEAN {
            page.extend(
                self.plain.chunks(8).map(|bits| bits.iter().rfold(0, |byte, bit| byte << 1 | bit)),
            );
        } else {
            page.extend_from_slice(&self.plain);
        }
        let encoding = if is_indexed { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN };
        let page = scratch.shelve(|buf| Page::DataPage {
            buf,
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        self.add_page(self.pages.len(), page);
        self.has_indexed_page |= is_indexed;
        self.present.truncate(0);
        self.indexes.clear();
        self.plain.clear();
        self.page_values = 0;
        Ok(())
    }

    fn add_page(&mut self, place: usize, (page, uncompressed): (shelf::Page, usize)) {
        self.page_bytes += page.size();
        self.uncompressed_bytes += uncompressed;
        self.pages.insert(place, page);
    }

    /// The finished column chunk. The encoder is then ready for the next row group.
    pub fn finish(
        &mut self,
        scratch: &mut Scratch,
    ) -> Result<(Vec<shelf::Page>, ColumnChunkMetaData)> {
        if !self.present.is_empty() {
            self.close_page(scratch)?;
        }
        let (is_plain, dictionary) = (self.is_plain, self.dictionary.successor());
        let next = Self { is_plain, dictionary, ..Self::new(self.column.clone()) };
        let mut chunk = std::mem::replace(self, next);
        let physical = chunk.column.physical_type();
        let (mut encodings, mut data_start) = (vec![Encoding::PLAIN, Encoding::RLE], 0);
        if chunk.has_indexed_page {
            let Dictionary { words, bytes, .. } = &chunk.dictionary;
            encodings.push(Encoding::RLE_DICTIONARY);
            chunk.bounds.include(physical, words, bytes);
            scratch.page.clear();
            put_plain(physical, words, bytes, &mut scratch.page);
            let page = scratch.shelve(|buf| Page::DictionaryPage {
                buf,
                num_values: chunk.dictionary.len() as u32,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            })?;
            data_start = page.0.size();
            chunk.add_page(0, page);
        }
        let nulls = (chunk.rows - chunk.values) as u64;
        let metadata = ColumnChunkMetaData::builder(chunk.column)
            .set_compression(Compression::SNAPPY)
            .set_encodings(encodings)
            .set_num_values(chunk.rows as i64)
            .set_total_compressed_size(chunk.page_bytes as i64)
            .set_total_uncompressed_size(chunk.uncompressed_bytes as i64)
            .set_dictionary_page_offset(chunk.has_indexed_page.then_some(0))
            .set_data_page_offset(data_start as i64)
            .set_statistics(chunk.bounds.into_statistics(physical, nulls))
            .build()?;
        Ok((chunk.pages, metadata))
    }
}

/// Booleans take a byte each here, and become bits when their page closes.
fn put_plain(physical: Physical, words: &[u64], bytes: &[u8], page: &mut Vec<u8>) {
    let words = words.iter().copied();
    match physical {
        Physical::BOOLEAN => page.extend(words.map(|word| word as u8)),
        Physical::INT32 => page.extend(words.flat_map(|word| (word as i32).to_le_bytes())),
        Physical::FLOAT => {
            page.extend(words.flat_map(|word| (f64::from_bits(word) as f32).to_le_bytes()))
        }
        Physical::BYTE_ARRAY => page.extend_from_slice(bytes),
        _ => page.extend(words.flat_map(u64::to_le_bytes)),
    }
}
