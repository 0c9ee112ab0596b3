//! The content of an input: text unpacked and as UTF-8 without a BOM, anything else as it is.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use super::encoding::{SAMPLE_BYTES, decode, detect};
use super::{BlockHash, Input, archive, xml};
use crate::error::{Carried, Result};
use crate::job::{Format, Resource};

/// Enough about some content to tell later whether a file still holds it, or has only grown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub length: u64,
    /// See [`BlockHash`].
    pub hash: u64,
    pub ends_mid_line: bool,
    pub first_record: Option<u64>,
    /// Some of the file was skipped or set aside, not loaded.
    pub is_passed_over: bool,
}

/// A reader that digests what passes through it.
pub struct Content {
    reader: Box<dyn Read + Send>,
    /// It may be UTF-8 or not, and all so far was ASCII.
    is_undecided: bool,
    legacy: Option<&'static Encoding>,
    detected: Option<&'static Encoding>,
    hasher: Box<BlockHash>,
    length: u64,
    ends_mid_line: bool,
}

impl Content {
    pub fn open(input: &Input, resource: &Resource) -> Result<Self> {
        // Partners' files differ, and one in UTF-8 must not be spoilt by the encoding of the others.
        let legacy = resource
            .reading
            .encoding
            .filter(|named| named.is_single_byte() && input.format.is_text());
        let named = resource.reading.encoding.filter(|_| legacy.is_none());
        let reader = match input.format {
            format if !format.is_text() => Box::new(File::open(&input.path)?.take(input.size)),
            Format::Xml if resource.reading.encoding.is_none() => {
                decode(archive::open(input)?.0, xml::declared_encoding(archive::open(input)?.0))
            }
            _ => decode(archive::open(input)?.0, named),
        };
        let is_undecided = legacy.is_some()
            || named.is_none() && matches!(input.format, Format::Csv | Format::Tsv);
        let (hasher, length, ends_mid_line, detected) = Default::default();
        Ok(Self { reader, is_undecided, legacy, detected, hasher, length, ends_mid_line })
    }

    pub(super) fn detected(&self) -> Option<&'static str> {
        self.detected.filter(|_| self.legacy.is_none()).map(Encoding::name)
    }

    /// The digest of all of it.
    pub fn finish(mut self) -> Result<Digest> {
        self.read_to(u64::MAX)?;
        Ok(self.digest())
    }

    /// Takes back what was read from just before the first byte that is not ASCII, and puts the
    /// right decoder on it. Gives how much is left.
    #[cold]
    fn decide_encoding(&mut self, read: &[u8]) -> io::Result<usize> {
        let kept = read.iter().take_while(|byte| byte.is_ascii()).count().saturating_sub(16);
        let mut ahead = read[kept..].to_vec();
        let mut rest = std::mem::replace(&mut self.reader, Box::new(io::empty()));
        let missing = SAMPLE_BYTES.saturating_sub(ahead.len());
        rest.by_ref().take(missing as u64).read_to_end(&mut ahead)?;
        let found = detect(&ahead[..ahead.len().min(SAMPLE_BYTES)], self.legacy);
        (self.is_undecided, self.detected) =
            (false, found.map_err(Carried).map_err(io::Error::other)?);
        let bytes = Box::new(io::Cursor::new(ahead).chain(rest));
        self.reader = if self.detected.is_some() { decode(bytes, self.detected) } else { bytes };
        Ok(kept)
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
        let (mut text, mut line, mut previous) =
            (BufReader::with_capacity(1 << 17, self.take(offset)), 1, 0);
        while let block @ [_, ..] = text.fill_buf()? {
            for &byte in block {
                line += u64::from((byte == b'\r') | (byte == b'\n') & (previous != b'\r'));
                previous = byte;
            }
            let length = block.len();
            text.consume(length);
        }
        Ok(line)
    }
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.reader.read(buffer)?;
        if self.is_undecided && !buffer[..count].is_ascii() {
            count = match self.decide_encoding(&buffer[..count])? {
                0 => self.reader.read(buffer)?,
                kept => kept,
            };
        }
        if let Some(last) = buffer[..count].last() {
            self.ends_mid_line = !matches!(last, b'\n' | b'\r');
        }
        self.hasher.update(&buffer[..count]);
        self.length += count as u64;
        Ok(count)
    }
}
