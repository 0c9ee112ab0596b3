//! The part of a text file that has been read but not yet handed out.

use std::io::Read;

use bytes::{Buf, Bytes, BytesMut};

use super::{Content, Fault};
use crate::error::{Error, Result};

pub const MAX_RECORD_BYTES: usize = 128 << 20;
/// So much is read past a chunk, so that a file's last rows are known before they are handed out.
const LOOK_AHEAD_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
pub struct Line {
    pub number: u64,
    /// The byte that this file's lines end in.
    pub end: u8,
}

impl Line {
    pub fn first(start_of_file: &[u8]) -> Self {
        let is_old_mac = start_of_file.contains(&b'\r') && !start_of_file.contains(&b'\n');
        Self { number: 1, end: if is_old_mac { b'\r' } else { b'\n' } }
    }

    pub fn ends_in(&self, text: &[u8]) -> u64 {
        memchr::memchr_iter(self.end, text).count() as u64
    }
}

pub struct Window {
    pub content: Content,
    pub text: BytesMut,
    /// Where `text` starts in the content.
    pub offset: u64,
    /// The line that `text` starts in, if lines are counted.
    pub line: Option<Line>,
    pub chunk_bytes: usize,
    /// A guess at how much is left, so that a small file gets a small buffer.
    expected: u64,
    is_at_end: bool,
    has_cut_end: bool,
}

impl Window {
    pub fn new(content: Content, size: u64, chunk_bytes: usize) -> Self {
        Self {
            content,
            text: BytesMut::new(),
            offset: 0,
            line: None,
            chunk_bytes,
            expected: size,
            is_at_end: false,
            has_cut_end: false,
        }
    }

    /// Reads more, and says whether there was more.
    pub fn grow(&mut self) -> Result<bool> {
        let start = self.text.len();
        if start > MAX_RECORD_BYTES && !self.is_at_end {
            return Err(too_large());
        }
        // Doubling keeps the search for the end of a long record linear.
        self.read(self.chunk_bytes.max(start.min((MAX_RECORD_BYTES + 1).saturating_sub(start))))
    }

    fn read(&mut self, wanted: usize) -> Result<bool> {
        if self.is_at_end {
            return Ok(false);
        }
        let start = self.text.len();
        let wanted = match self.expected {
            0 => wanted,
            expected => wanted.min(expected.saturating_add(1).try_into().unwrap_or(wanted)),
        };
        self.text.resize(start + wanted, 0);
        let mut end = start;
        while end < self.text.len() && !self.is_at_end {
            let count = self.content.read(&mut self.text[end..])?;
            self.is_at_end = count == 0;
            end += count;
        }
        self.text.truncate(end);
        self.expected = self.expected.saturating_sub((end - start) as u64);
        Ok(end > start)
    }

    /// The next `length` bytes, or all that is left.
    pub fn peek(&mut self, length: usize) -> Result<&[u8]> {
        while self.text.len() < length && self.read(length - self.text.len())? {}
        Ok(&self.text[..length.min(self.text.len())])
    }

    pub fn advance(&mut self, length: usize) {
        self.pass(length);
        self.text.advance(length);
    }

    fn pass(&mut self, length: usize) {
        self.offset += length as u64;
        self.line.iter_mut().for_each(|line| line.number += line.ends_in(&self.text[..length]));
    }

    pub fn skip_to(&mut self, offset: u64) -> Result<()> {
        while self.offset < offset && (!self.text.is_empty() || self.grow()?) {
            self.advance((offset - self.offset).min(self.text.len() as u64) as usize);
        }
        Ok(())
    }

    pub fn take(&mut self, length: usize) -> (u64, Bytes) {
        let offset = self.offset;
        self.pass(length);
        (offset, self.text.split_to(length).freeze())
    }

    /// Hands out about a chunk of text. `end_of_last` finds where the last whole record ends, and
    /// `end_of_data` where the records end in the file's last bytes.
    pub fn take_records(
        &mut self,
        end_of_last: impl Fn(&[u8]) -> Option<usize>,
        end_of_data: impl Fn(&[u8]) -> Result<usize, Fault>,
    ) -> Result<Option<(u64, Bytes)>> {
        let mut length = self.chunk_bytes;
        loop {
            self.peek(length.saturating_add(LOOK_AHEAD_BYTES))?;
            if self.is_at_end && !std::mem::replace(&mut self.has_cut_end, true) {
                let end = end_of_data(&self.text).map_err(|Fault { at, error }| {
                    self.advance(at);
                    error
                })?;
                self.text.truncate(end);
            }
            if self.is_at_end && self.text.len() <= length {
                return Ok((!self.text.is_empty()).then(|| self.take(self.text.len())));
            }
            if let Some(end) = end_of_last(&self.text[..length]) {
                return Ok(Some(self.take(end)));
            }
            if length >= MAX_RECORD_BYTES {
                return Err(too_large());
            }
            length = MAX_RECORD_BYTES.min(length * 2);
        }
    }
}

pub fn too_large() -> Error {
    Error::input(format!("a record is larger than {} MB", MAX_RECORD_BYTES >> 20))
        .with_hint("look for an unclosed quote here; if this is one JSON or XML document, name its records with `data_selector`")
}
