//! CSV and TSV: the ends of rows, and cells.
//!
//! The splitter is ours because an empty cell is null and `""` is text, and the `csv` crate does
//! not tell them apart. A quote is special only at the start of a cell.

use super::{as_text, find_any};
use crate::error::{Error, Result};
use crate::schema::number::{self, Number};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Dialect {
    pub delimiter: u8,
    /// Spaces in front of a cell are not part of it, as in `id, name`.
    pub is_spaced: bool,
}

#[derive(Debug, PartialEq)]
pub struct Header {
    pub dialect: Dialect,
    pub names: Vec<String>,
}

pub struct Splitter<'a> {
    text: &'a str,
    delimiter: u8,
    is_spaced: bool,
    pub at: usize,
    unescaped: String,
}

impl<'a> Splitter<'a> {
    pub fn new(text: &'a str, Dialect { delimiter, is_spaced }: Dialect) -> Self {
        Self {
            text,
            delimiter,
            is_spaced: is_spaced && delimiter != b' ',
            at: 0,
            unescaped: String::new(),
        }
    }

    /// Moves past blank lines, and says whether a row follows.
    #[inline(always)]
    pub fn has_row(&mut self) -> bool {
        let bytes = self.text.as_bytes();
        let mut at = self.at;
        loop {
            match bytes.get(at) {
                Some(b'\r' | b'\n') => self.at = at + 1,
                Some(b' ') if self.delimiter != b' ' => {}
                next => return next.is_some(),
            }
            at += 1;
        }
    }

    #[inline(always)]
    pub fn starts_empty(&self) -> bool {
        self.text.as_bytes().get(self.at) == Some(&self.delimiter)
    }

    /// Moves past the next cell if it is a number that `take` accepts, and more cells follow.
    /// Reading the digits finds the cell's end, which saves looking for it first.
    #[inline(always)]
    pub fn take_number(&mut self, take: impl FnOnce(Number) -> bool) -> bool {
        let rest = self
            .text
            .as_bytes()
            .get(self.at..)
            .filter(|_| matches!(self.delimiter, b',' | b';' | b'\t' | b'|'));
        let Some((number, length)) = rest.and_then(|rest| number::parse_start(rest, true)) else {
            return false;
        };
        let is_taken =
            self.text.as_bytes().get(self.at + length) == Some(&self.delimiter) && take(number);
        self.at += if is_taken { length + 1 } else { 0 };
        is_taken
    }

    /// The next cell unless it is empty, and whether it ends its row.
    #[inline(always)]
    pub fn cell(&mut self) -> Result<(Option<&str>, bool)> {
        while self.is_spaced && self.text.as_bytes().get(self.at) == Some(&b' ') {
            self.at += 1;
        }
        let (bytes, start) = (self.text.as_bytes(), self.at);
        if bytes.get(start) == Some(&b'"') {
            return self.quoted_cell();
        }
        let end = find_any(bytes, start, [self.delimiter, b'\n', b'\r']);
        self.at = end + 1;
        let cell = self.text.get(start..end).filter(|cell| !cell.is_empty());
        Ok((cell, bytes.get(end) != Some(&self.delimiter)))
    }

    fn quoted_cell(&mut self) -> Result<(Option<&str>, bool)> {
        let bytes = self.text.as_bytes();
        let Some((end, has_escapes)) = closing_quote(bytes, self.at) else {
            return Err(Error::input("a quoted cell is never closed").with_hint(super::MEND));
        };
        let ends_row = match bytes.get(end + 1) {
            None | Some(b'\r' | b'\n') => true,
            Some(&next) if next == self.delimiter => false,
            Some(_) => {
                return Err(Error::input("a quoted cell goes on after its closing quote")
                    .with_hint(
                        "a quote inside a quoted cell is written twice, as in \"5\"\" pipe\"",
                    ));
            }
        };
        let cell = &self.text[self.at + 1..end];
        self.at = end + 2;
        if !has_escapes {
            return Ok((Some(cell), ends_row));
        }
        self.unescaped.clear();
        self.unescaped.extend(cell.split("\"\"").flat_map(|part| [part, "\""]));
        self.unescaped.pop();
        Ok((Some(&self.unescaped), ends_row))
    }

    /// The next row that has a value, with its cells trimmed.
    pub(super) fn row(&mut self) -> Result<Option<Vec<String>>> {
        while self.has_row() {
            let (mut row, mut is_whole) = (Vec::new(), false);
            while !is_whole {
                let (cell, ends_row) = self.cell()?;
                row.push(cell.unwrap_or_default().trim().to_owned());
                is_whole = ends_row;
            }
            if filled(&row) > 0 {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }
}

/// Where the cell that opens at `open` closes, and whether it holds doubled quotes.
#[inline]
fn closing_quote(text: &[u8], open: usize) -> Option<(usize, bool)> {
    let first = find_any(text, open + 1, *b"\"");
    let mut quote = first;
    while text.get(quote + 1) == Some(&b'"') {
        quote = find_any(text, quote + 2, *b"\"");
    }
    (quote < text.len()).then_some((quote, quote != first))
}

/// The end of the last whole row of `text`, which starts with a row.
pub fn end_of_last_row(text: &[u8], Dialect { delimiter, is_spaced }: Dialect) -> Option<usize> {
    let mut end = memchr::memrchr2(b'\n', b'\r', text)?;
    let (mut at, mut end_before) = (0, None);
    while let Some(quote) = memchr::memchr(b'"', &text[at..end]).map(|found| at + found) {
        end_before =
            memchr::memrchr2(b'\n', b'\r', &text[at..quote]).map(|found| at + found).or(end_before);
        at = quote + 1;
        let before =
            text[..quote].iter().rfind(|&&byte| !is_spaced || byte != b' ' || byte == delimiter);
        if before.is_none_or(|before| [delimiter, b'\n', b'\r'].contains(before)) {
            match closing_quote(&text[..end], quote) {
                Some((close, _)) => at = close + 1,
                None => (at, end) = (end_before?, end_before?),
            }
        }
    }
    Some(end + 1)
}

pub fn first_row(text: &[u8], dialect: Dialect) -> Vec<String> {
    let mut row =
        Splitter::new(valid_start(text), dialect).row().ok().flatten().unwrap_or_default();
    row.truncate(filled(&row));
    row
}

pub(super) fn valid_start(text: &[u8]) -> &str {
    as_text(text).or_else(|fault| as_text(&text[..fault.at])).unwrap_or_default()
}

/// The width of a row without the empty cells at its end.
pub fn filled(row: &[String]) -> usize {
    row.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
}
