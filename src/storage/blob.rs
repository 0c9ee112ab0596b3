//! A file of which only some byte ranges are read.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use object_store::ObjectStore;
use object_store::path::Path as Key;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::runtime;
use crate::error::Result;

#[derive(Clone)]
pub enum Blob {
    Local(PathBuf),
    Remote { store: Arc<dyn ObjectStore>, key: Key, size: u64 },
}

/// Ranges of a remote file, each with its start.
pub struct Fetched {
    size: u64,
    ranges: Vec<(u64, Bytes)>,
}

pub enum Opened {
    File(File),
    Fetched(Arc<Fetched>),
}

impl Blob {
    /// A local file gets a handle of its own, because clones of one share a read position.
    pub fn open(&self, ranges: &[Range<u64>]) -> Result<Opened> {
        Ok(match self {
            Self::Local(path) => Opened::File(File::open(path)?),
            Self::Remote { store, key, size } => {
                let fetched = runtime()?.block_on(store.get_ranges(key, ranges))?;
                let ranges = ranges.iter().map(|range| range.start).zip(fetched).collect();
                Opened::Fetched(Arc::new(Fetched { size: *size, ranges }))
            }
        })
    }
}

impl Fetched {
    /// From `start` to the end of the range that holds it and `length` bytes more.
    fn rest(&self, start: u64, length: u64) -> Result<Bytes, ParquetError> {
        let holds = |(first, bytes): &&(u64, Bytes)| {
            *first <= start && start + length <= first + bytes.len() as u64
        };
        let (first, bytes) = self
            .ranges
            .iter()
            .find(holds)
            .ok_or(ParquetError::NeedMoreDataRange(start..start + length))?;
        Ok(bytes.slice((start - first) as usize..))
    }

    pub fn covers(&self, range: &Range<u64>) -> bool {
        self.rest(range.start, range.end - range.start).is_ok()
    }
}

impl Length for Opened {
    fn len(&self) -> u64 {
        match self {
            Self::File(file) => file.len(),
            Self::Fetched(fetched) => fetched.size,
        }
    }
}

impl ChunkReader for Opened {
    type T = Box<dyn Read>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(match self {
            Self::File(file) => Box::new(file.get_read(start)?),
            Self::Fetched(fetched) => Box::new(fetched.rest(start, 1)?.reader()),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        match self {
            Self::File(file) => file.get_bytes(start, length),
            Self::Fetched(fetched) => Ok(fetched.rest(start, length as u64)?.slice(..length)),
        }
    }
}
