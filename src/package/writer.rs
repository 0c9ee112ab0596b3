//! Gathers one thread's rows of one table into row groups and files.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::Schema;
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;
use parquet::file::writer::SerializedRowGroupWriter;
use parquet::schema::types::ColumnDescPtr;

use super::encoder::{Encoder, Scratch};
use super::file::{OpenFile, parquet_schema, writer_of};
use super::{Cells, DataFile};
use crate::error::Result;
use crate::schema::{Column, ColumnType};

const ROW_GROUP_ROWS: usize = 1 << 20;
const FILE_BYTES: usize = 400 << 20;

pub struct TableWriter {
    folder: PathBuf,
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
    pub fn new(folder: PathBuf) -> Self {
        let (columns, pending, closed, scratch) = Default::default();
        Self { folder, columns, pending, rows: 0, file: None, closed, scratch }
    }

    pub fn column_count(&self) -> usize {
        self.columns.len()
    }

    /// Rows that are already here read null in the new column.
    pub fn add_column(&mut self, column: &Column) -> Result<()> {
        let mut pending = match flat_leaf(column)? {
            Some(leaf) => Pending::Flat(Box::new(Encoder::new(leaf))),
            None => Pending::Arrays(Vec::new()),
        };
        pending.append(&Cells::new(column.data_type.clone()), self.rows, &mut self.scratch)?;
        self.pending.push(pending);
        self.columns.push(column.clone());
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
        self.rows += rows;
        if self.rows >= ROW_GROUP_ROWS { self.flush() } else { Ok(()) }
    }

    pub fn memory(&self) -> usize {
        let of = |pending: &Pending| match pending {
            Pending::Flat(encoder) => encoder.memory(),
            Pending::Arrays(arrays) => {
                arrays.iter().map(|array| array.get_buffer_memory_size()).sum()
            }
        };
        self.pending.iter().map(of).sum()
    }

    /// Writes the open row group.
    pub fn flush(&mut self) -> Result<()> {
        match std::mem::take(&mut self.rows) {
            0 => Ok(()),
            rows => self.write_row_group(rows, |_, _| Ok(false)),
        }
    }

    /// Writes a row group from the encoded bytes of another file. `chunks` has an entry for
    /// each column, which [`can_copy`] has accepted; a column without one is null.
    pub fn copy_row_group(
        &mut self,
        source: &File,
        rows: usize,
        chunks: &[Option<&ColumnChunkMetaData>],
    ) -> Result<()> {
        self.flush()?;
        let mut leaves = Vec::new();
        for ((column, pending), chunk) in self.columns.iter().zip(&mut self.pending).zip(chunks) {
            leaves.push(chunk.zip(flat_leaf(column)?));
            if chunk.is_none() {
                pending.append(&Cells::new(column.data_type.clone()), rows, &mut self.scratch)?;
            }
        }
        self.write_row_group(rows, |index, group| match &leaves[index] {
            Some((chunk, leaf)) => {
                append_chunk(group, source, relabelled(chunk, leaf.clone())?, rows).map(|()| true)
            }
            None => Ok(false),
        })
    }

    /// `copy` may write a column in place of its pending values.
    fn write_row_group(
        &mut self,
        rows: usize,
        copy: impl Fn(usize, &mut SerializedRowGroupWriter<File>) -> Result<bool>,
    ) -> Result<()> {
        let is_done = |file: &mut OpenFile| {
            file.columns.len() != self.columns.len() || file.writer.bytes_written() >= FILE_BYTES
        };
        self.closed.extend(self.file.take_if(is_done).map(OpenFile::close).transpose()?);
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(OpenFile::create(&self.folder, self.columns.clone())?),
        };
        let size_before = file.writer.bytes_written();
        let mut group = file.writer.next_row_group()?;
        for (index, (column, pending)) in self.columns.iter().zip(&mut self.pending).enumerate() {
            match pending {
                _ if copy(index, &mut group)? => {}
                Pending::Flat(encoder) => {
                    let (bytes, chunk) = encoder.finish(&mut self.scratch)?;
                    append_chunk(&mut group, &bytes, chunk, rows)?;
                }
                Pending::Arrays(arrays) => {
                    append_arrays(&mut group, column, std::mem::take(arrays))?
                }
            }
        }
        group.close()?;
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
                arrays.push(new_null_array(&cells.data_type.to_arrow(), rows));
            }
            Self::Arrays(arrays) => arrays.push(cells.to_array(rows)?),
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

fn relabelled(chunk: &ColumnChunkMetaData, leaf: ColumnDescPtr) -> Result<ColumnChunkMetaData> {
    let mut builder = ColumnChunkMetaData::builder(leaf)
        .set_compression(chunk.compression())
        .set_encodings(chunk.encodings().collect())
        .set_num_values(chunk.num_values())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_dictionary_page_offset(chunk.dictionary_page_offset())
        .set_data_page_offset(chunk.data_page_offset());
    // Old writers ordered text by signed bytes.
    if let Some(statistics) =
        chunk.statistics().filter(|statistics| !statistics.is_min_max_deprecated())
    {
        builder = builder.set_statistics(statistics.clone());
    }
    Ok(builder.build()?)
}

fn append_chunk(
    group: &mut SerializedRowGroupWriter<File>,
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
    group: &mut SerializedRowGroupWriter<File>,
    column: &Column,
    arrays: Vec<ArrayRef>,
) -> Result<()> {
    let field = column.to_arrow();
    let alone = writer_of(std::io::sink(), std::slice::from_ref(column))?;
    let factory =
        ArrowRowGroupWriterFactory::new(&alone, Arc::new(Schema::new(vec![field.clone()])));
    let mut writers = factory.create_column_writers(0)?;
    for array in arrays {
        for (writer, leaf) in writers.iter_mut().zip(compute_leaves(&field, &array)?) {
            writer.write(&leaf)?;
        }
    }
    writers.into_iter().try_for_each(|writer| Ok(writer.close()?.append_to_row_group(group)?))
}
