//! Avro files. Stretches of their blocks are decoded side by side, each behind a copy of the header.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use arrow_avro::reader::{ReaderBuilder, read_header_info};
use bytes::Bytes;

use super::{BATCH_ROWS, Batches, damaged, decoded, flattened, ipc, produce};
use crate::error::Result;

const KIND: &str = "Avro";
const STRETCH_BYTES: u64 = 1 << 20;

/// Finds where blocks end. The library would drop one in silence that runs past the end of the file.
struct Blocks {
    file: BufReader<File>,
    marker: [u8; 16],
}

pub fn batches(path: &Path) -> Result<Batches> {
    let (mut file, mut header) = (File::open(path)?, Vec::new());
    let read = || read_header_info(BufReader::new(&file)).map_err(|error| damaged(KIND, error));
    let info = decoded(|cause| damaged(KIND, cause), read)?;
    file.rewind()?;
    (&file).take(info.header_len()).read_to_end(&mut header)?;
    let (path, header) = (path.to_owned(), Bytes::from(header));
    let mut blocks = Blocks { file: BufReader::new(file), marker: info.sync() };
    let stretches = std::iter::from_fn(move || blocks.next_stretch().transpose());
    let mut waiting = stretches.map(move |stretch| decode(path.clone(), header.clone(), stretch?));
    let mut started = VecDeque::new();
    Ok(Box::new(
        std::iter::from_fn(move || {
            started.extend(waiting.by_ref().take(crate::parallel::cores() - started.len()));
            started.pop_front()
        })
        .flat_map(flattened),
    ))
}

fn decode(path: PathBuf, header: Bytes, stretch: Range<u64>) -> Result<Batches> {
    produce(move |outlet| {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(stretch.start))?;
        let blocks = BufReader::with_capacity(128 << 10, file.take(stretch.end - stretch.start));
        let reader = ReaderBuilder::new().with_batch_size(BATCH_ROWS);
        outlet.send_all(ipc::batches(KIND, || reader.build(Cursor::new(header).chain(blocks)))?)
    })
}

impl Blocks {
    fn next_stretch(&mut self) -> Result<Option<Range<u64>>> {
        let start = self.file.stream_position()?;
        let mut length = 0;
        while length < STRETCH_BYTES && !self.file.fill_buf()?.is_empty() {
            length += self.pass_block().map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => damaged(KIND, "it is cut short"),
                io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => {
                    damaged(KIND, "a block does not end where it says")
                }
                _ => error.into(),
            })?;
        }
        Ok((length > 0).then_some(start..self.file.stream_position()?))
    }

    /// A block is its number of records, its size, so many bytes, and the file's marker.
    fn pass_block(&mut self) -> io::Result<u64> {
        let (_, size, mut marker) = (self.number()?, self.number()?, [0; 16]);
        self.file.seek_relative(size as i64)?;
        self.file.read_exact(&mut marker)?;
        match marker == self.marker {
            true => Ok(size + marker.len() as u64),
            false => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Seven bits to a byte, of which the lowest is the sign.
    fn number(&mut self) -> io::Result<u64> {
        let (mut number, mut byte) = (0, [0]);
        for shift in (0..63).step_by(7) {
            self.file.read_exact(&mut byte)?;
            number |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 && number & 1 == 0 {
                return Ok(number >> 1);
            }
        }
        Err(io::ErrorKind::InvalidData.into())
    }
}
