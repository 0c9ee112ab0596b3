//! Avro files, whose blocks are unpacked and decoded side by side.
//!
//! Only the records are left to the library. Its reader of files drops a block that runs past the
//! end in silence, and never returns from one that holds more records than it says.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use arrow_avro::compression::CompressionCodec as Codec;
use arrow_avro::reader::{DecoderMode, HeaderInfo, ReaderBuilder, read_header_info};
use arrow_avro::schema::{Fingerprint, FingerprintAlgorithm, SchemaStore};

use super::{BATCH_ROWS, Batches, Outlet, archive, decoded, flattened, produce};
use crate::error::{Error, Result};

const KIND: &str = "Avro";
/// A thread takes about so much of the file at a time.
const STRETCH_BYTES: usize = 1 << 20;

struct Block {
    records: u64,
    packed: Vec<u8>,
}

pub fn batches(path: &Path) -> Result<Batches> {
    let mut file = BufReader::with_capacity(128 << 10, File::open(path)?);
    let header = decoded(damaged, || read_header_info(&mut file).map_err(damaged))?;
    file.seek(SeekFrom::Start(header.header_len()))?;
    let marker = header.sync();
    let stretches = std::iter::from_fn(move || next_stretch(&mut file, marker).transpose());
    let mut waiting = stretches.map(move |blocks| {
        let (header, blocks) = (header.clone(), blocks?);
        produce(move |outlet| decoded(damaged, || decode(&header, blocks, outlet)))
    });
    let mut started = VecDeque::new();
    let in_turn = std::iter::from_fn(move || {
        started.extend(waiting.by_ref().take(crate::parallel::cores() - started.len()));
        started.pop_front()
    });
    Ok(Box::new(in_turn.flat_map(flattened)))
}

fn next_stretch(file: &mut impl BufRead, marker: [u8; 16]) -> Result<Option<Vec<Block>>> {
    let (mut blocks, mut bytes) = (Vec::new(), 0);
    while bytes < STRETCH_BYTES && !file.fill_buf()?.is_empty() {
        let (block, end) = next_block(file).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => damaged("it is cut short"),
            io::ErrorKind::InvalidData => damaged(error),
            _ => error.into(),
        })?;
        if end != marker {
            return Err(damaged("a block does not end where it says"));
        }
        bytes += block.packed.len() + marker.len();
        blocks.push(block);
    }
    Ok((!blocks.is_empty()).then_some(blocks))
}

/// With the marker that follows it.
fn next_block(file: &mut impl Read) -> io::Result<(Block, [u8; 16])> {
    let (records, size, mut end) = (count(file)?, count(file)?, [0; 16]);
    let mut packed = Vec::with_capacity(STRETCH_BYTES.min(size as usize));
    file.take(size).read_to_end(&mut packed)?;
    file.read_exact(&mut end).map(|()| (Block { records, packed }, end))
}

/// Seven bits to a byte, of which the very first is the sign.
fn count(file: &mut impl Read) -> io::Result<u64> {
    let (mut number, mut byte) = (0, [0]);
    for shift in (0..63).step_by(7) {
        file.read_exact(&mut byte)?;
        number |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 && number & 1 == 0 {
            return Ok(number >> 1);
        }
    }
    Err(io::Error::new(io::ErrorKind::InvalidData, "a block does not start with its size"))
}

fn decode(header: &HeaderInfo, blocks: Vec<Block>, outlet: &Outlet) -> Result<()> {
    let mut schemas = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    schemas.set(Fingerprint::Id(0), header.writer_schema().map_err(damaged)?)?;
    let mut decoder = ReaderBuilder::new()
        .with_writer_schema_store(schemas)
        .with_decoder_mode(DecoderMode::UnframedDatum)
        .with_batch_size(BATCH_ROWS)
        .build_decoder()
        .map_err(damaged)?;
    let codec = header.compression().map_err(damaged)?;
    for Block { records, packed } in blocks {
        let (bytes, mut at) = (unpack(packed, codec)?, 0);
        for _ in 0..records {
            at += decoder.decode(&bytes[at..]).map_err(damaged)?;
            if decoder.batch_is_full() {
                outlet.send_all(decoder.flush().map_err(damaged).transpose().into_iter())?;
            }
        }
        if at < bytes.len() {
            return Err(damaged("a block holds more records than it says"));
        }
    }
    outlet.send_all(decoder.flush().map_err(damaged).transpose().into_iter())
}

fn unpack(packed: Vec<u8>, codec: Option<Codec>) -> Result<Vec<u8>> {
    let decoder: Box<dyn Read> = match codec {
        None => return Ok(packed),
        Some(Codec::Snappy) => return unpack_snappy(&packed),
        Some(Codec::Deflate) => Box::new(flate2::bufread::DeflateDecoder::new(&packed[..])),
        Some(Codec::ZStandard) => Box::new(zstd::Decoder::with_buffer(&packed[..])?),
        Some(Codec::Bzip2) => Box::new(bzip2::bufread::BzDecoder::new(&packed[..])),
        Some(Codec::Xz) => Box::new(liblzma::bufread::XzDecoder::new(&packed[..])),
    };
    let mut bytes = Vec::new();
    archive::limited(decoder, KIND, packed.len() as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A checksum of the unpacked bytes follows them.
fn unpack_snappy(packed: &[u8]) -> Result<Vec<u8>> {
    let (packed, stated) = packed.split_last_chunk().ok_or_else(|| damaged("a block is empty"))?;
    let bytes = snap::raw::Decoder::new().decompress_vec(packed).map_err(damaged)?;
    let mut checksum = flate2::Crc::new();
    checksum.update(&bytes);
    match checksum.sum().to_be_bytes() == *stated {
        true => Ok(bytes),
        false => Err(damaged("a block has the wrong checksum")),
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    super::damaged(KIND, cause)
}
