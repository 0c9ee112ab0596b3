//! One Parquet file of a package, synced to disk while it grows.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use arrow::datatypes::Schema;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use super::encoder::USEFUL_ENTRIES;
use super::{DataFile, FileStats};
use crate::error::{At, Error, Result};
use crate::schema::Column;

/// The library writes 8 kB at a time.
pub type Sink = BufWriter<File>;

pub struct OpenFile {
    name: String,
    pub columns: Vec<Column>,
    pub writer: SerializedFileWriter<Sink>,
    syncing: Option<JoinHandle<std::io::Result<()>>>,
}

pub fn parquet_schema(columns: &[Column]) -> Result<SchemaDescriptor> {
    let schema = Schema::new(columns.iter().map(Column::to_arrow).collect::<Vec<_>>());
    Ok(ArrowSchemaConverter::new().schema_root("schema").convert(&schema)?)
}

pub fn writer_of<W: std::io::Write + Send>(
    sink: W,
    columns: &[Column],
) -> Result<SerializedFileWriter<W>> {
    // Copied column chunks bring no page index, and a file must have one for all or for none.
    let properties = WriterProperties::builder()
        .set_created_by(format!("freshet version {}", env!("CARGO_PKG_VERSION")))
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_dictionary_page_size_limit(8 * USEFUL_ENTRIES)
        .set_offset_index_disabled(true)
        .build();
    Ok(SerializedFileWriter::new(
        sink,
        parquet_schema(columns)?.root_schema_ptr(),
        Arc::new(properties),
    )?)
}

impl OpenFile {
    pub fn create(folder: &Path, prefix: &str, columns: Vec<Column>) -> Result<Self> {
        let name = format!("{prefix}{}.snappy.parquet", uuid::Uuid::now_v7().simple());
        std::fs::create_dir_all(folder).at(folder.display())?;
        let file = File::create_new(folder.join(&name)).at(folder.display())?;
        Ok(Self {
            name,
            writer: writer_of(Sink::with_capacity(256 << 10, file), &columns)?,
            columns,
            syncing: None,
        })
    }

    /// Lets the disk catch up while the cores work, so that closing has little to wait for.
    pub fn start_sync(&mut self) -> Result<()> {
        if self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.await_sync()?;
            let file = self.writer.inner().get_ref().try_clone()?;
            self.syncing = Some(std::thread::spawn(move || file.sync_data()));
        }
        Ok(())
    }

    fn await_sync(&mut self) -> Result<()> {
        match self.syncing.take().map(JoinHandle::join) {
            Some(Err(_)) => Err(Error::system("could not sync a staged file")),
            Some(Ok(synced)) => Ok(synced?),
            None => Ok(()),
        }
    }

    /// The file's content is durable on return.
    pub fn close(mut self) -> Result<DataFile> {
        let footer = self.writer.finish()?;
        self.writer.inner_mut().flush()?;
        self.writer.inner().get_ref().sync_all()?;
        self.await_sync()?;
        let size = self.writer.bytes_written() as u64;
        Ok(DataFile { name: self.name, size, stats: FileStats::of_footer(&footer, &self.columns) })
    }
}
