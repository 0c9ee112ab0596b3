//! Parquet input, one row group to a chunk.

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};
use bytes::Buf;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::reader::ChunkReader;

use super::{Content, Input, Records};
use crate::error::{Error, Result};
use crate::storage::{Blob, Fetched, Opened};

const BATCH_BYTES: i64 = 1 << 20;
/// One request for this much of a remote file's end brings nearly any footer, and all of a small file.
const TAIL_BYTES: u64 = 128 << 10;

pub struct Reader {
    pub content: Content,
    groups: std::vec::IntoIter<RowGroup>,
    rows_before: u64,
}

#[derive(Clone)]
pub struct RowGroup {
    blob: Blob,
    /// The whole of a small remote file.
    _whole: Option<Arc<Fetched>>,
    /// What was last fetched, for as long as someone holds it.
    fetched: Arc<Mutex<Weak<Fetched>>>,
    file: ArrowReaderMetadata,
    index: usize,
}

impl Reader {
    pub fn open(input: &Input, content: Content) -> Result<Self> {
        Ok(Self {
            content,
            groups: row_groups(&Blob::Local(input.path.clone()))?.into_iter(),
            rows_before: 0,
        })
    }

    pub fn next_row_group(&mut self) -> Result<Option<(u64, Records)>> {
        let Some(group) = self.groups.next() else {
            self.content.read_to(u64::MAX)?;
            return Ok(None);
        };
        let offset = self.rows_before;
        self.rows_before += group.rows() as u64;
        // Digesting in steps keeps other threads from waiting for the whole file.
        self.content.read_to(self.content.digest().length + group.size())?;
        Ok(Some((offset, Records::RowGroup(group))))
    }
}

pub fn row_groups(blob: &Blob) -> Result<Vec<RowGroup>> {
    // Parquet's own types decide, not the way that one library held the data in memory.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let tail = with_footer(blob)?;
    let footer = ParquetMetaDataReader::new().parse_and_finish(&tail);
    let footer = Arc::new(with_true_row_count(footer.map_err(damaged)?));
    let mut file = ArrowReaderMetadata::try_new(footer, options.clone()).map_err(damaged)?;
    if let Some(schema) = with_int96_as_micros(&file) {
        file = ArrowReaderMetadata::try_new(file.metadata().clone(), options.with_schema(schema))?;
    }
    let whole = match tail {
        Opened::Fetched(tail) if tail.covers(&(0..1)) => Some(tail),
        _ => None,
    };
    let group = |index| RowGroup {
        blob: blob.clone(),
        _whole: whole.clone(),
        fetched: Arc::new(Mutex::new(whole.as_ref().map(Arc::downgrade).unwrap_or_default())),
        file: file.clone(),
        index,
    };
    Ok((0..file.metadata().num_row_groups()).map(group).collect())
}

fn with_footer(blob: &Blob) -> Result<Opened> {
    let &Blob::Remote { size, .. } = blob else { return blob.open(&[]) };
    let last = |length: u64| blob.open(std::slice::from_ref(&(size.saturating_sub(length)..size)));
    let tail = last(TAIL_BYTES)?;
    // The footer's length and a magic word end the file.
    match u64::from(tail.get_bytes(size.saturating_sub(8), 4).map_err(damaged)?.get_u32_le()) + 8 {
        length if length > TAIL_BYTES => last(length),
        _ => Ok(tail),
    }
}

/// Some writers leave the file's count at 0, and the library would then read no row.
fn with_true_row_count(footer: ParquetMetaData) -> ParquetMetaData {
    let file = footer.file_metadata();
    let rows =
        footer.row_groups().iter().map(RowGroupMetaData::num_rows).fold(0, i64::saturating_add);
    let (writer, orders) = (file.created_by().map(str::to_owned), file.column_orders().cloned());
    let file =
        FileMetaData::new(file.version(), rows, writer, None, file.schema_descr_ptr(), orders);
    ParquetMetaData::new(file, footer.into_builder().take_row_groups())
}

/// Read as nanoseconds, Spark's old timestamps wrap round outside the years 1677 to 2262.
fn with_int96_as_micros(file: &ArrowReaderMetadata) -> Option<SchemaRef> {
    let stored = file.parquet_schema().root_schema().get_fields();
    let fields = file.schema().fields().iter().zip(stored).map(|(field, stored)| {
        let field = field.as_ref().clone();
        match stored.is_primitive() && stored.get_physical_type() == PhysicalType::INT96 {
            true => field.with_data_type(DataType::Timestamp(TimeUnit::Microsecond, None)),
            false => field,
        }
    });
    let schema = Schema::new(fields.collect::<Vec<_>>());
    (schema.fields() != file.schema().fields()).then(|| Arc::new(schema))
}

impl RowGroup {
    pub fn metadata(&self) -> &RowGroupMetaData {
        self.file.metadata().row_group(self.index)
    }

    pub fn schema(&self) -> &SchemaRef {
        self.file.schema()
    }

    pub fn rows(&self) -> usize {
        self.metadata().num_rows().max(0) as usize
    }

    pub fn size(&self) -> u64 {
        self.metadata().compressed_size().max(0) as u64
    }

    pub fn open(&self) -> Result<Opened> {
        self.open_leaves(&ProjectionMask::all())
    }

    /// While the result is held, reading these fields of a remote file makes no further request.
    pub fn open_fields(&self, fields: impl IntoIterator<Item = usize>) -> Result<Opened> {
        self.open_leaves(&ProjectionMask::roots(self.file.parquet_schema(), fields))
    }

    fn open_leaves(&self, leaves: &ProjectionMask) -> Result<Opened> {
        if let Blob::Local(_) = self.blob {
            return self.blob.open(&[]);
        }
        let chunks = self
            .metadata()
            .columns()
            .iter()
            .enumerate()
            .filter(|(leaf, _)| leaves.leaf_included(*leaf));
        let ranges: Vec<Range<u64>> = chunks
            .map(|(_, chunk)| chunk.byte_range())
            .map(|(start, length)| start..start + length)
            .collect();
        let held = self.fetched.lock().ok().and_then(|fetched| fetched.upgrade());
        if let Some(held) = held.filter(|held| ranges.iter().all(|range| held.covers(range))) {
            return Ok(Opened::Fetched(held));
        }
        let opened = self.blob.open(&ranges)?;
        if let (Opened::Fetched(new), Ok(mut fetched)) = (&opened, self.fetched.lock()) {
            *fetched = Arc::downgrade(new);
        }
        Ok(opened)
    }

    pub fn batches(&self) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let row_bytes = self.metadata().total_byte_size() / self.metadata().num_rows().max(1);
        self.read((BATCH_BYTES / row_bytes.max(1)).clamp(16, 8192) as usize, ProjectionMask::all())
    }

    /// Decodes every page, so that damage is found before the bytes are copied.
    pub fn verify(&self) -> Result<()> {
        let (mut rows, mut nulls) = (0, vec![0; self.schema().fields().len()]);
        for batch in self.batches()? {
            let batch = batch?;
            rows += batch.num_rows();
            nulls
                .iter_mut()
                .zip(batch.columns())
                .for_each(|(sum, array)| *sum += array.logical_null_count() as u64);
        }
        let stated =
            self.metadata().columns().iter().map(|chunk| chunk.statistics()?.null_count_opt());
        if stated.zip(nulls).any(|(stated, nulls)| stated == Some(0) && nulls > 0) {
            return Err(damaged("a column holds nulls, though its statistics say not"));
        }
        self.expect_rows(rows)
    }

    /// One field, whole.
    pub fn field(&self, index: usize) -> Result<ArrayRef> {
        let mask = ProjectionMask::roots(self.file.parquet_schema(), [index]);
        let batch = self.read(self.rows(), mask)?.next().transpose()?;
        self.expect_rows(batch.as_ref().map_or(0, RecordBatch::num_rows))?;
        Ok(batch.map_or_else(
            || new_empty_array(self.schema().field(index).data_type()),
            |batch| batch.column(0).clone(),
        ))
    }

    /// The encoded values of a field that is not nested.
    pub fn chunk(&self, index: usize) -> Option<&ColumnChunkMetaData> {
        let schema = self.file.parquet_schema();
        let leaf = (index..schema.num_columns())
            .find(|&leaf| schema.get_column_root_idx(leaf) == index)?;
        (!self.schema().field(index).data_type().is_nested()).then(|| self.metadata().column(leaf))
    }

    pub fn expect_rows(&self, decoded: usize) -> Result<()> {
        match decoded == self.rows() {
            true => Ok(()),
            false => Err(damaged(format!("a row group of {} rows holds {decoded}", self.rows()))),
        }
    }

    pub(super) fn first_row(&self) -> Result<String> {
        let batch = self.read(1, ProjectionMask::all())?.next().transpose()?;
        Ok(batch.as_ref().map(super::batches::first_row).unwrap_or_default())
    }

    fn read(
        &self,
        batch_rows: usize,
        fields: ProjectionMask,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.open_leaves(&fields)?,
            self.file.clone(),
        )
        .with_row_groups(vec![self.index])
        .with_batch_size(batch_rows)
        .with_projection(fields)
        .build()
        .map_err(damaged)?;
        Ok(reader.map(|batch| batch.map_err(damaged)))
    }
}

pub fn damaged(cause: impl std::fmt::Display) -> Error {
    super::damaged("Parquet", cause)
}
