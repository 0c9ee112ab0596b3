//! Arrow IPC files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader};

use super::{Batches, damaged, decoded, in_slices};
use crate::error::Result;

const KIND: &str = "Arrow IPC";
const FILE_MAGIC: &[u8] = b"ARROW1";
const STREAM_MAGIC: &[u8] = &[0xff; 4];

pub fn is_arrow(path: &Path) -> Result<bool> {
    let start = start_of(path)?;
    Ok(start == FILE_MAGIC || start.starts_with(STREAM_MAGIC))
}

/// Of the file format or the stream format.
pub fn arrow_batches(path: &Path) -> Result<Batches> {
    let file = File::open(path)?;
    match start_of(path)? == FILE_MAGIC {
        true => batches(|| FileReader::try_new_buffered(file, None)),
        false => batches(|| StreamReader::try_new_buffered(file, None)),
    }
}

fn start_of(path: &Path) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(path)?.take(FILE_MAGIC.len() as u64).read_to_end(&mut start)?;
    Ok(start)
}

fn batches<R>(open: impl FnOnce() -> Result<R, ArrowError>) -> Result<Batches>
where
    R: Iterator<Item = Result<RecordBatch, ArrowError>> + Send + 'static,
{
    let blame = |cause: String| damaged(KIND, cause);
    let fault = |error: ArrowError| damaged(KIND, error);
    let mut reader = decoded(blame, || open().map_err(fault))?;
    let next = move || decoded(blame, || reader.next().transpose().map_err(fault)).transpose();
    Ok(Box::new(in_slices(std::iter::from_fn(next))))
}
