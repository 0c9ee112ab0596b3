//! The content of an input: text as UTF-8 without a BOM, anything else as it is.

use std::fs::File;
use std::io::{self, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::Input;
use crate::error::Result;
use crate::job::{Format, Resource};

/// Enough about some content to tell later whether a file still holds it, or has only grown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub length: u64,
    /// XXH3, 64 bits.
    pub hash: u64,
    pub ends_mid_line: bool,
    pub first_record: Option<u64>,
    /// Some of the file was skipped or set aside, not loaded.
    pub is_passed_over: bool,
}

/// A reader that digests what passes through it.
pub struct Content {
    reader: Box<dyn Read + Send>,
    hasher: Box<Xxh3Default>,
    length: u64,
    ends_mid_line: bool,
}

impl Content {
    pub fn open(input: &Input, resource: &Resource) -> Result<Self> {
        let file = File::open(&input.path)?.take(input.size);
        let reader: Box<dyn Read + Send> = match input.format {
            Format::Parquet => Box::new(file),
            _ => Box::new(
                DecodeReaderBytesBuilder::new()
                    .encoding(resource.encoding.filter(|&named| named != encoding_rs::UTF_8))
                    .bom_override(true)
                    .utf8_passthru(true)
                    .strip_bom(true)
                    .build(file),
            ),
        };
        Ok(Self { reader, hasher: Box::default(), length: 0, ends_mid_line: false })
    }

    /// Reads on until `length` bytes are digested, or the content ends.
    pub fn read_to(&mut self, length: u64) -> io::Result<()> {
        let rest = length.saturating_sub(self.length);
        io::copy(&mut BufReader::with_capacity(1 << 17, self.take(rest)), &mut io::sink()).map(drop)
    }

    pub fn digest(&self) -> Digest {
        let hash = self.hasher.digest();
        Digest { length: self.length, hash, ends_mid_line: self.ends_mid_line, ..Digest::default() }
    }

    pub(super) fn line_at(self, offset: u64) -> io::Result<u64> {
        let (mut line, mut previous) = (1, 0);
        for byte in BufReader::new(self.take(offset)).bytes() {
            let byte = byte?;
            line += u64::from(byte == b'\r' || (byte == b'\n' && previous != b'\r'));
            previous = byte;
        }
        Ok(line)
    }
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        if let Some(last) = buffer[..count].last() {
            self.ends_mid_line = !matches!(last, b'\n' | b'\r');
        }
        self.hasher.update(&buffer[..count]);
        self.length += count as u64;
        Ok(count)
    }
}
