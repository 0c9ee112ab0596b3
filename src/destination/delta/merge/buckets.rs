//! Bytes sorted into numbered buckets: in memory while they are few, then in a temporary file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;

use crate::destination::Workshop;
use crate::error::{At, Result};
use crate::parallel::lock;

/// About what Arrow's stream format adds for each column.
const COLUMN_HEADER_BYTES: usize = 512;

pub struct Buckets {
    folder: PathBuf,
    state: Mutex<State>,
}

struct State {
    pieces: Vec<Vec<Piece>>,
    spare_memory: usize,
    file: Option<Arc<File>>,
    file_size: u64,
}

#[derive(Clone)]
enum Piece {
    Held(Bytes),
    Spilled(Arc<File>, u64, usize),
}

impl Buckets {
    pub fn new(count: usize, workshop: &Workshop) -> Self {
        let state = State {
            pieces: vec![Vec::new(); count],
            spare_memory: workshop.spill_bytes,
            file: None,
            file_size: 0,
        };
        Self { folder: workshop.folder.clone(), state: Mutex::new(state) }
    }

    pub fn put(&self, bucket: usize, mut bytes: Vec<u8>) -> Result<()> {
        let mut state = self.state();
        if let Some(spare) = state.spare_memory.checked_sub(bytes.len()) {
            bytes.shrink_to_fit();
            state.spare_memory = spare;
            state.pieces[bucket].extend((!bytes.is_empty()).then(|| Piece::Held(bytes.into())));
            return Ok(());
        }
        let file = match &state.file {
            Some(file) => file.clone(),
            None => {
                let file = std::fs::create_dir_all(&self.folder)
                    .and_then(|()| tempfile::tempfile_in(&self.folder));
                state.file.insert(Arc::new(file.at(self.folder.display())?)).clone()
            }
        };
        let offset = state.file_size;
        state.file_size += bytes.len() as u64;
        state.pieces[bucket].push(Piece::Spilled(file.clone(), offset, bytes.len()));
        drop(state);
        file.write_all_at(&bytes, offset).at(self.folder.display())
    }

    /// Puts each of `pieces` into the bucket of its own index.
    pub fn scatter(&self, pieces: Vec<Vec<u8>>) -> Result<()> {
        pieces
            .into_iter()
            .enumerate()
            .filter(|(_, bytes)| !bytes.is_empty())
            .try_for_each(|(bucket, bytes)| self.put(bucket, bytes))
    }

    pub fn put_rows(&self, bucket: usize, arrays: Vec<ArrayRef>) -> Result<()> {
        let batch = RecordBatch::try_from_iter_with_nullable(
            arrays.into_iter().map(|array| ("", array, true)),
        )?;
        let sizes = batch.columns().iter().map(|array| array.to_data().get_slice_memory_size());
        let room = sizes.flatten().map(|size| size + size / 8 + COLUMN_HEADER_BYTES).sum();
        let mut writer = StreamWriter::try_new(Vec::with_capacity(room), batch.schema_ref())?;
        writer.write(&batch)?;
        self.put(bucket, writer.into_inner()?)
    }

    pub fn read_rows(&self, bucket: usize) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        let batch = |piece: Result<Bytes>| Ok(StreamDecoder::new().decode(&mut piece?.into())?);
        self.read(bucket).filter_map(move |piece| batch(piece).transpose())
    }

    pub fn has(&self, bucket: usize) -> bool {
        !self.state().pieces[bucket].is_empty()
    }

    /// The pieces as they were put, in no fixed order.
    pub fn read(&self, bucket: usize) -> impl Iterator<Item = Result<Bytes>> + use<> {
        let pieces = self.state().pieces[bucket].clone();
        pieces.into_iter().map(|piece| match piece {
            Piece::Held(bytes) => Ok(bytes),
            Piece::Spilled(file, offset, length) => {
                let mut bytes = vec![0; length];
                file.read_exact_at(&mut bytes, offset)?;
                Ok(bytes.into())
            }
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

/// Empty if there is no batch.
pub fn concat_rows(batches: &[RecordBatch]) -> Result<Vec<ArrayRef>> {
    let Some(first) = batches.first() else { return Ok(Vec::new()) };
    Ok(arrow::compute::concat_batches(first.schema_ref(), batches)?.columns().to_vec())
}
