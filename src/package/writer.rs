//! Gathers one thread's rows of one table into row groups and files.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{DataType, Schema};
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;
use parquet::file::writer::SerializedRowGroupWriter;
use parquet::schema::types::ColumnDescPtr;

use super::encoder::{Encoder, Scratch};
use super::file::{OpenFile, Sink, parquet_schema, writer_of};
use super::{Cells, DataFile};
use crate::error::{Error, Result};
use crate::schema::{Column, ColumnType, conform};
use crate::storage::Opened;

/// How many rows of an array are encoded at a time.
const SLICE_ROWS: usize = 8192;

#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub row_group_rows: usize,
    pub file_bytes: usize,
}

impl Layout {
    /// What Fabric's engines read best.
    pub const LASTING: Self = Self { row_group_rows: 1 << 20, file_bytes: 400 << 20 };
    /// A merge copies the files that it touches, and encodes the row groups that it touches.
    pub const REWRITABLE: Self = Self { row_group_rows: 1 << 17, file_bytes: 64 << 20 };
    /// One file, for the new version of one.
    pub const UNSPLIT: Self = Self { file_bytes: usize::MAX, ..Self::LASTING };
}

/// Where a column of a row group comes from.
pub enum Source<'a> {
    /// Encoded bytes, which [`can_copy`] has accepted.
    Chunk(&'a Opened, &'a ColumnChunkMetaData),
    Array(ArrayRef),
    Nulls,
}

pub struct TableWriter {
    folder: PathBuf,
    prefix: String,
    layout: Layout,
    columns: Vec<Column>,
    /// The open row group.
    pending: Vec<Pending>,
    rows: usize,
    file: Option<OpenFile>,
    closed: Vec<DataFile>,
    scratch: Scratch,
}

enum Pending {
    Flat(Box<Encoder>),
    /// Left to the library's encoder.
    Arrays(Vec<ArrayRef>),
}

impl TableWriter {
    pub fn new(folder: PathBuf, prefix: String, layout: Layout) -> Self {
        let ((columns, pending, closed), scratch) =
            (Default::default(), Scratch::new(folder.clone()));
        Self { folder, prefix, layout, columns, pending, rows: 0, file: None, closed, scratch }
    }

    /// Rows that are here read null in new columns and fields. A flat column that changes its type starts a new file.
    pub fn set_columns(&mut self, columns: Vec<Column>) -> Result<()> {
        let is_retyped =
            |(old, new): (&Column, &Column)| old != new && old.data_type.parts().is_none();
        if self.columns.iter().zip(&columns).any(is_retyped) {
            self.flush()?;
            (self.columns, self.pending) = Default::default();
        }
        for column in &columns[self.columns.len()..] {
            let mut pending = match flat_leaf(column)? {
                Some(leaf) => Pending::Flat(Box::new(Encoder::new(leaf))),
                None => Pending::Arrays(Vec::new()),
            };
            pending.append(&Cells::new(column.data_type.clone()), self.rows, &mut self.scratch)?;
            self.pending.push(pending);
        }
        self.columns = columns;
        Ok(())
    }

    pub fn append<'a>(
        &mut self,
        columns: impl Iterator<Item = &'a Cells>,
        rows: usize,
    ) -> Result<()> {
        for (pending, cells) in self.pending.iter_mut().zip(columns) {
            pending.append(cells, rows, &mut self.scratch)?;
        }
        self.count(rows)
    }

    pub fn append_arrays(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        for ((pending, column), array) in self.pending.iter_mut().zip(&self.columns).zip(arrays) {
            pending.append_array(column, array, &mut self.scratch)?;
        }
        self.count(arrays.first().map_or(0, |array| array.len()))
    }

    fn count(&mut self, rows: usize) -> Result<()> {
        self.rows += rows;
        if self.rows >= self.layout.row_group_rows { self.flush() } else { Ok(()) }
    }

    /// Writes the largest open row groups until the rest fit in `bytes`.
    pub fn limit_memory<'a>(
        writers: impl Iterator<Item = &'a mut Self>,
        bytes: usize,
    ) -> Result<()> {
        let mut writers: Vec<_> = writers.map(|writer| (writer.memory(), writer)).collect();
        writers.sort_by_key(|(memory, _)| *memory);
        let mut total = 0;
        writers.into_iter().try_for_each(|(memory, writer)| {
            total += memory;
            if total > bytes { writer.flush() } else { Ok(()) }
        })
    }

    fn memory(&self) -> usize {
        let of = |pending: &Pending| match pending {
            Pending::Flat(encoder) => encoder.memory(),
            Pending::Arrays(arrays) => {
                arrays.iter().map(|array| array.get_buffer_memory_size()).sum()
            }
        };
        self.pending.iter().map(of).sum()
    }

    /// Writes the open row group.
    fn flush(&mut self) -> Result<()> {
        match std::mem::take(&mut self.rows) {
            0 => Ok(()),
            rows => self.write_row_group(rows, |_| Ok(None)),
        }
    }

    /// Writes a row group of its own, asking for one column at a time.
    pub fn splice<'a>(
        &mut self,
        rows: usize,
        source: impl Fn(usize) -> Result<Source<'a>>,
    ) -> Result<()> {
        self.flush()?;
        self.write_row_group(rows, |index| source(index).map(Some))
    }

    /// A column without a source has its values pending.
    fn write_row_group<'a>(
        &mut self,
        rows: usize,
        source: impl Fn(usize) -> Result<Option<Source<'a>>>,
    ) -> Result<()> {
        let is_done = |file: &mut OpenFile| {
            file.columns != self.columns || file.writer.bytes_written() >= self.layout.file_bytes
        };
        self.closed.extend(self.file.take_if(is_done).map(OpenFile::close).transpose()?);
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(OpenFile::create(
                &self.folder,
                &self.prefix,
                self.columns.clone(),
            )?),
        };
        let size_before = file.writer.bytes_written();
        let mut group = file.writer.next_row_group()?;
        for (index, (column, pending)) in self.columns.iter().zip(&mut self.pending).enumerate() {
            match source(index)? {
                Some(Source::Chunk(file, chunk)) => {
                    let leaf = flat_leaf(column)?
                        .ok_or_else(|| Error::system("a nested column cannot be copied"))?;
                    let (start, length) = chunk.byte_range();
                    let bytes = file.get_bytes(start, length as usize)?;
                    append_chunk(&mut group, &bytes, relabelled(chunk, leaf, start as i64)?, rows)?;
                    continue;
                }
                Some(Source::Array(array)) => {
                    pending.append_array(column, &array, &mut self.scratch)?
                }
                Some(Source::Nulls) => pending.append(
                    &Cells::new(column.data_type.clone()),
                    rows,
                    &mut self.scratch,
                )?,
                None => {}
            }
            match pending {
                Pending::Flat(encoder) => {
                    let (pages, chunk) = encoder.finish(&mut self.scratch)?;
                    append_chunk(&mut group, &self.scratch.shelf.read(&pages), chunk, rows)?;
                }
                Pending::Arrays(arrays) => {
                    append_arrays(&mut group, column, std::mem::take(arrays))?
                }
            }
        }
        group.close()?;
        self.scratch.shelf.clear();
        if file.writer.bytes_written() - size_before > 1 << 20 { file.start_sync() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Vec<DataFile>> {
        self.flush()?;
        self.closed.extend(self.file.map(OpenFile::close).transpose()?);
        Ok(self.closed)
    }
}

impl Pending {
    fn append(&mut self, cells: &Cells, rows: usize, scratch: &mut Scratch) -> Result<()> {
        match self {
            _ if rows == 0 => {}
            Self::Flat(encoder) => encoder.append(cells, rows, scratch)?,
            Self::Arrays(arrays) if cells.words.is_empty() => {
                arrays.push(new_null_array(&DataType::Null, rows))
            }
            Self::Arrays(arrays) => arrays.push(cells.to_array(rows)?),
        }
        Ok(())
    }

    fn append_array(
        &mut self,
        column: &Column,
        array: &ArrayRef,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let encoder = match self {
            Self::Flat(encoder) => encoder,
            Self::Arrays(arrays) => {
                arrays.push(array.clone());
                return Ok(());
            }
        };
        let mut cells = Cells::new(column.data_type.clone());
        for start in (0..array.len()).step_by(SLICE_ROWS) {
            let rows = SLICE_ROWS.min(array.len() - start);
            cells.fill(&array.slice(start, rows))?;
            encoder.append(&cells, rows, scratch)?;
        }
        Ok(())
    }
}

/// The Parquet column, if our own encoder can write it.
fn flat_leaf(column: &Column) -> Result<Option<ColumnDescPtr>> {
    if matches!(column.data_type, ColumnType::Nested(_)) {
        return Ok(None);
    }
    let leaf = parquet_schema(std::slice::from_ref(column))?.column(0);
    Ok((leaf.physical_type() != Physical::FIXED_LEN_BYTE_ARRAY).then_some(leaf))
}

/// Whether a chunk of the same logical type is stored just as we would store it.
pub fn can_copy(chunk: &ColumnChunkMetaData, column: &Column) -> bool {
    use Encoding::{PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY};
    // Writers name BIT_PACKED for the repetition levels that a flat column does not have.
    #[expect(deprecated)]
    let is_classic = |encoding| {
        matches!(encoding, PLAIN | PLAIN_DICTIONARY | RLE | RLE_DICTIONARY | Encoding::BIT_PACKED)
    };
    let theirs = chunk.column_descr();
    flat_leaf(column)
        .ok()
        .flatten()
        .is_some_and(|ours| ours.physical_type() == theirs.physical_type())
        && (theirs.max_def_level(), theirs.max_rep_level()) == (1, 0)
        && chunk.compression() == Compression::SNAPPY
        && chunk.encodings().all(is_classic)
}

/// The chunk as our column, with offsets that count from `start`.
fn relabelled(
    chunk: &ColumnChunkMetaData,
    leaf: ColumnDescPtr,
    start: i64,
) -> Result<ColumnChunkMetaData> {
    let mut builder = ColumnChunkMetaData::builder(leaf)
        .set_compression(chunk.compression())
        .set_encodings(chunk.encodings().collect())
        .set_num_values(chunk.num_values())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_dictionary_page_offset(chunk.dictionary_page_offset().map(|offset| offset - start))
        .set_data_page_offset(chunk.data_page_offset() - start);
    // Old writers ordered text by signed bytes.
    if let Some(statistics) =
        chunk.statistics().filter(|statistics| !statistics.is_min_max_deprecated())
    {
        builder = builder.set_statistics(statistics.clone());
    }
    Ok(builder.build()?)
}

fn append_chunk(
    group: &mut SerializedRowGroupWriter<Sink>,
    bytes: &impl ChunkReader,
    metadata: ColumnChunkMetaData,
    rows: usize,
) -> Result<()> {
    let closed = ColumnCloseResult {
        bytes_written: metadata.compressed_size() as u64,
        rows_written: rows as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    Ok(group.append_column(bytes, closed)?)
}

fn append_arrays(
    group: &mut SerializedRowGroupWriter<Sink>,
    column: &Column,
    arrays: Vec<ArrayRef>,
) -> Result<()> {
    let field = column.to_arrow();
    let alone = writer_of(std::io::sink(), std::slice::from_ref(column))?;
    let factory =
        ArrowRowGroupWriterFactory::try_new(&alone, Arc::new(Schema::new(vec![field.clone()])))?;
    let mut writers = factory.create_column_writers(0)?;
    for array in arrays {
        for (writer, leaf) in
            writers.iter_mut().zip(compute_leaves(&field, &conform(&array, field.data_type())?)?)
        {
            writer.write(&leaf)?;
        }
    }
    writers.into_iter().try_for_each(|writer| Ok(writer.close()?.append_to_row_group(group)?))
}
