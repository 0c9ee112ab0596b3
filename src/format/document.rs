//! Finds the records of JSON documents of any size, by brackets and quotes alone.
//!
//! A file holds one or more documents. The value at the selector is a record or an array of them.

use std::ops::Range;

use super::{Records, Window};
use crate::error::{Error, Result};

pub struct Document {
    pub window: Window,
    selector: Vec<String>,
    /// Whether null stands for no records. A failed export must not empty a table that way.
    allows_null: bool,
    expect: Expect,
    /// How many of the selector's objects are open.
    depth: usize,
    /// How deep the selector has matched in this document.
    found: usize,
    /// The next byte to look at, in the window.
    at: usize,
    records: Vec<Range<usize>>,
}

#[derive(Clone, Copy)]
enum Expect {
    /// A document, or the value of a key on the selector's path.
    Selected,
    Element {
        is_first: bool,
    },
    Key {
        is_first: bool,
    },
}

impl Document {
    pub fn new(window: Window, selector: Vec<String>, allows_null: bool) -> Self {
        Self {
            window,
            selector,
            allows_null,
            expect: Expect::Selected,
            depth: 0,
            found: 0,
            at: 0,
            records: Vec::new(),
        }
    }

    pub fn take_records(&mut self) -> Result<Option<(u64, Records)>> {
        let mut has_more = true;
        while has_more && (self.records.is_empty() || self.at < self.window.chunk_bytes) {
            self.forget_if_unused();
            has_more = match self.step() {
                Ok(has_more) => has_more,
                Err(error) => {
                    self.window.advance(self.at.min(self.window.text.len()));
                    return Err(error);
                }
            };
        }
        if self.records.is_empty() {
            return Ok(None);
        }
        let (offset, text) = self.window.take(std::mem::take(&mut self.at));
        Ok(Some((offset, Records::JsonValues(text, std::mem::take(&mut self.records)))))
    }

    /// Moves past one record, key or bracket. False at the end of the file.
    fn step(&mut self) -> Result<bool> {
        let Some(next) = self.next_byte()? else {
            return match (self.expect, self.depth) {
                (Expect::Selected, 0) => Ok(false),
                _ => Err(cut_short()),
            };
        };
        match (self.expect, next) {
            (Expect::Selected, b'{') if self.depth < self.selector.len() => {
                self.at += 1;
                self.depth += 1;
                self.expect = Expect::Key { is_first: true };
            }
            (Expect::Selected, _) if self.depth < self.selector.len() => {
                return Err(self.not_selected());
            }
            (Expect::Selected, b'[') => {
                self.at += 1;
                self.expect = Expect::Element { is_first: true };
            }
            (Expect::Selected, _) => {
                self.record()?;
                if self.records.pop_if(|last| self.window.text[last.clone()] == *b"null").is_some()
                    && !self.allows_null
                {
                    return Err(Error::input("the document has null in place of its records, which would empty the table").with_hint("a document without records holds []"));
                }
                self.after_value();
            }
            (Expect::Element { .. }, b']') => {
                self.at += 1;
                self.after_value();
            }
            (Expect::Element { is_first }, _) => {
                self.comma_unless(is_first)?;
                self.record()?;
                self.expect = Expect::Element { is_first: false };
            }
            (Expect::Key { .. }, b'}') => {
                if self.found < self.selector.len() {
                    return Err(self.not_selected());
                }
                self.at += 1;
                self.depth -= 1;
                self.after_value();
            }
            (Expect::Key { is_first }, _) => {
                self.comma_unless(is_first)?;
                self.member()?;
            }
        }
        Ok(true)
    }

    fn member(&mut self) -> Result<()> {
        let key = self.value(true)?;
        let key: String =
            serde_json::from_slice(&self.window.text[key]).map_err(|_| malformed("a key"))?;
        self.punctuation(b':')?;
        if key == self.selector[self.depth - 1] {
            self.found = self.depth;
            self.expect = Expect::Selected;
        } else {
            self.value(false)?;
            self.expect = Expect::Key { is_first: false };
        }
        Ok(())
    }

    fn after_value(&mut self) {
        self.expect = Expect::Key { is_first: false };
        if self.depth == 0 {
            (self.expect, self.found) = (Expect::Selected, 0);
        }
    }

    fn record(&mut self) -> Result<()> {
        let record = self.value(true)?;
        self.records.push(record);
        Ok(())
    }

    /// Moves past one value. Unless it is kept, it may be of any size.
    fn value(&mut self, is_kept: bool) -> Result<Range<usize>> {
        if matches!(self.next_byte()?.ok_or_else(cut_short)?, b',' | b':' | b']' | b'}') {
            return Err(malformed("a value"));
        }
        let start = self.at;
        let mut scan = Scan::default();
        while !scan.finds_end(&self.window.text, &mut self.at) {
            if !is_kept {
                self.forget_if_unused();
            }
            let grown = self.window.grow();
            if matches!(grown, Ok(false)) && scan.depth == 0 && !scan.in_string {
                break;
            }
            if !matches!(grown, Ok(true)) {
                self.at = if is_kept { start } else { self.at };
                return Err(grown.err().unwrap_or_else(cut_short));
            }
        }
        Ok(start..self.at)
    }

    fn forget_if_unused(&mut self) {
        if self.records.is_empty() {
            self.window.advance(std::mem::take(&mut self.at));
        }
    }

    fn comma_unless(&mut self, is_first: bool) -> Result<()> {
        if is_first { Ok(()) } else { self.punctuation(b',') }
    }

    fn punctuation(&mut self, wanted: u8) -> Result<()> {
        if self.next_byte()?.ok_or_else(cut_short)? != wanted {
            return Err(malformed(&format!("`{}`", wanted as char)));
        }
        self.at += 1;
        Ok(())
    }

    /// The next byte that is not white space.
    fn next_byte(&mut self) -> Result<Option<u8>> {
        loop {
            match self.window.text.get(self.at).copied() {
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.at += 1,
                Some(byte) => return Ok(Some(byte)),
                None if self.window.grow()? => {}
                None => return Ok(None),
            }
        }
    }

    fn not_selected(&self) -> Error {
        Error::input(format!("the document has nothing at `{}`", self.selector.join(".")))
            .with_hint(
                "`data_selector` names the keys that lead to the records; letter case counts",
            )
    }
}

/// Whether a `.jsonl` file is really indented JSON, or one array of records.
pub fn spans_lines(window: &mut Window) -> Result<bool> {
    const SAMPLE_BYTES: usize = 256 << 10;
    let start = window.peek(SAMPLE_BYTES)?.trim_ascii_start();
    let (line, rest) = start.split_at(super::find_any(start, 0, *b"\r\n"));
    let is_open = || !Scan::default().finds_end(line, &mut 0);
    Ok(match line.trim_ascii_end() {
        b"{" | b"[" => true,
        [b'[', inside @ ..] if inside.trim_ascii_start().starts_with(b"{") => {
            rest.trim_ascii().is_empty() || is_open()
        }
        // Records with no line ends between them may fill a file of any size.
        [b'{', ..] if rest.is_empty() => line.len() > SAMPLE_BYTES / 2,
        [b'{', .., b',' | b'[' | b'{' | b':'] => is_open(),
        _ => false,
    })
}

/// The search for the end of a value, which can pause at the end of the window.
#[derive(Default)]
struct Scan {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Scan {
    fn finds_end(&mut self, text: &[u8], position: &mut usize) -> bool {
        let mut at = *position;
        let found = loop {
            if self.in_string {
                if self.is_escaped && at < text.len() {
                    (at, self.is_escaped) = (at + 1, false);
                }
                at = super::find_any(text, at, *b"\"\\");
            } else if self.depth > 0 {
                at = super::find_any(text, at, *b"\"{}[]");
            }
            let Some(&byte) = text.get(at) else { break false };
            match byte {
                b'\\' if self.in_string => self.is_escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth > 0 => self.depth -= 1,
                b'}' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' => break true,
                _ => {}
            }
            at += 1;
            if self.depth == 0 && !self.in_string && matches!(byte, b'"' | b'}' | b']') {
                break true;
            }
        };
        *position = at;
        found
    }
}

fn malformed(expected: &str) -> Error {
    super::malformed_json(format!("expected {expected}"))
}

fn cut_short() -> Error {
    super::malformed_json("the file ends in the middle of a value")
}
