//! Encodes a flat column straight from [`Cells`] into Parquet pages.
//!
//! Encoding is half of a load's time, and the library's writer wants Arrow arrays and does much
//! for each value. The library still writes page headers, footers and all other columns. Pages
//! use only format 1 encodings and Snappy, which every reader knows.

use arrow::array::BooleanBufferBuilder;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::cells::{Cells, bytes_at};
use super::dictionary::{Dictionary, put_varint};
use super::stats::Bounds;
use crate::error::Result;

const PAGE_ROWS: usize = 1 << 16;
const PAGE_BYTES: usize = 128 << 10;
const MAX_DICTIONARY_BYTES: usize = 1 << 20;
/// How many values it takes to judge whether they repeat.
const SAMPLE_VALUES: usize = 4096;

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
    pages: Vec<CompressedPage>,
    page_bytes: usize,
    rows: usize,
    values: usize,
    bounds: Bounds,
}

/// Buffers that the encoders of one table take turns to use.
pub struct Scratch {
    snappy: snap::raw::Encoder,
    page: Vec<u8>,
    compressed: Vec<u8>,
}

impl Default for Scratch {
    fn default() -> Self {
        Self { snappy: snap::raw::Encoder::new(), page: Vec::new(), compressed: Vec::new() }
    }
}

impl Scratch {
    fn compress(&mut self) -> Result<Bytes> {
        let room = snap::raw::max_compress_len(self.page.len());
        if self.compressed.len() < room {
            self.compressed.resize(room, 0);
        }
        let length = self.snappy.compress(&self.page, &mut self.compressed)?;
        Ok(Bytes::copy_from_slice(&self.compressed[..length]))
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
            page_bytes: 0,
            rows: 0,
            values: 0,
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
            self.dictionary.encode(cells, &mut self.indexes);
            let entries = self.dictionary.len();
            let is_mostly_distinct =
                self.values >= SAMPLE_VALUES && entries * 20 > self.values * 19;
            if is_mostly_distinct
                || self.dictionary.bytes.len().max(8 * entries) > MAX_DICTIONARY_BYTES
            {
                self.give_up_dictionary(scratch)?;
            }
        }
        // Leading nulls wait for a value, because plain pages may not come before indexed ones.
        if self.values > 0 && (self.present.len() >= PAGE_ROWS || self.plain.len() >= PAGE_BYTES) {
            self.close_page(scratch)?;
        }
        Ok(())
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
        let buf = scratch.compress()?;
        self.page_bytes += buf.len();
        let page = Page::DataPage {
            buf,
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.pages.push(CompressedPage::new(page, scratch.page.len()));
        self.present.truncate(0);
        self.indexes.clear();
        self.plain.clear();
        self.page_values = 0;
        Ok(())
    }

    /// The finished column chunk. The encoder is then ready for the next row group.
    pub fn finish(&mut self, scratch: &mut Scratch) -> Result<(Bytes, ColumnChunkMetaData)> {
        if !self.present.is_empty() {
            self.close_page(scratch)?;
        }
        let next = Self { is_plain: self.is_plain, ..Self::new(self.column.clone()) };
        let Self { column, dictionary, mut bounds, mut pages, page_bytes, rows, values, .. } =
            std::mem::replace(self, next);
        let physical = column.physical_type();
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        let has_dictionary = pages.iter().any(|page| page.encoding() == Encoding::RLE_DICTIONARY);
        if has_dictionary {
            encodings.push(Encoding::RLE_DICTIONARY);
            bounds.include(physical, &dictionary.words, &dictionary.bytes);
            scratch.page.clear();
            put_plain(physical, &dictionary.words, &dictionary.bytes, &mut scratch.page);
            let (buf, num_values) = (scratch.compress()?, dictionary.len() as u32);
            let page = Page::DictionaryPage {
                buf,
                num_values,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            };
            pages.insert(0, CompressedPage::new(page, scratch.page.len()));
        }
        let room = page_bytes
            + pages.first().map_or(0, CompressedPage::compressed_size)
            + 64 * pages.len();
        let mut sink = TrackedWrite::new(Vec::with_capacity(room));
        let mut writer = SerializedPageWriter::new(&mut sink);
        let written =
            pages.into_iter().map(|page| writer.write_page(page)).collect::<Result<Vec<_>, _>>()?;
        let chunk = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::SNAPPY)
            .set_encodings(encodings)
            .set_num_values(rows as i64)
            .set_total_compressed_size(chunk.len() as i64)
            .set_total_uncompressed_size(
                written.iter().map(|page| page.uncompressed_size as i64).sum(),
            )
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(written[usize::from(has_dictionary)].offset as i64)
            .set_statistics(bounds.into_statistics(physical, (rows - values) as u64))
            .build()?;
        Ok((chunk, metadata))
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
