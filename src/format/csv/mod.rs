//! CSV and TSV: the ends of rows, and cells.
//!
//! The splitter is ours because an empty cell is null and `""` is text, and the `csv` crate does
//! not tell them apart. A quote is special only at the start of a cell.

mod grid;
mod layout;
mod quotes;

use std::ops::Range;

pub use grid::{Grid, GridColumn};
pub use layout::{Layout, Layouts};
pub use quotes::end_of_last_row;

use super::search::Hits;
use super::table::filled;
use super::{as_text, find_any};
use crate::error::Result;
use crate::job::Quoting;
use crate::schema::number::{self, Number};

/// How much of a file is searched for its header, so no row has more cells either.
const SAMPLE_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Dialect {
    pub delimiter: u8,
    /// Spaces in front of a cell are not part of it, as in `id, name`.
    pub is_spaced: bool,
    /// Even numbers have quotes, so `""` is how the file spells null.
    pub quotes_all: bool,
    pub quoting: Quoting,
    /// How many cells a row has, if a quoted cell that spans such rows is to be refused.
    pub guarded_width: Option<usize>,
}

pub struct Splitter<'a> {
    text: &'a str,
    delimiter: u8,
    is_spaced: bool,
    dialect: Dialect,
    pub at: usize,
    unescaped: String,
    ends: Hits,
}

impl<'a> Splitter<'a> {
    pub fn new(text: &'a str, dialect: Dialect) -> Self {
        let Dialect { delimiter, is_spaced, .. } = dialect;
        Self {
            text,
            dialect,
            delimiter,
            is_spaced: is_spaced && delimiter != b' ',
            at: 0,
            unescaped: String::new(),
            ends: Hits::default(),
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
        match self.text.as_bytes().get(self.at..) {
            Some([b'"', b'"', ..]) => self.dialect.quotes_all,
            rest => rest.and_then(<[u8]>::first) == Some(&self.delimiter),
        }
    }

    /// Moves past the row if all its cells are empty.
    pub fn skips_empty_row(&mut self) -> Result<bool> {
        let start = self.at;
        loop {
            match self.cell()? {
                (None, false) => {}
                (None, true) => return Ok(true),
                (Some(_), _) => break,
            }
        }
        self.at = start;
        Ok(false)
    }

    /// Moves past the rest of the row, and says whether it held anything.
    pub fn rest_of_row(&mut self) -> Result<bool> {
        let (mut is_filled, mut ends_row) = (false, false);
        while !ends_row {
            let cell = self.cell()?;
            (is_filled, ends_row) = (is_filled || cell.0.is_some(), cell.1);
        }
        Ok(is_filled)
    }

    /// Not if the separator could be part of a number.
    pub fn can_take_numbers(&self) -> bool {
        matches!(self.delimiter, b',' | b';' | b'\t' | b'|')
    }

    /// Moves past the next cell if it is a number that `take` accepts, and more cells follow.
    /// Reading the digits finds the cell's end, which saves looking for it first.
    #[inline(always)]
    pub fn take_number<const QUOTED: bool>(
        &mut self,
        mark: u8,
        take: impl FnOnce(Number, &[u8]) -> bool,
    ) -> bool {
        let start = self.at + usize::from(QUOTED);
        let rest = self
            .text
            .as_bytes()
            .get(start..)
            .filter(|_| !QUOTED || self.text.as_bytes()[self.at] == b'"');
        let Some((number, length)) =
            rest.and_then(|rest| number::parse_start_with(mark, rest, true))
        else {
            return false;
        };
        let (digits, after) = self.text.as_bytes()[start..].split_at(length);
        let end = &[b'"', self.delimiter][usize::from(!QUOTED)..];
        let is_taken = after.starts_with(end) && take(number, digits);
        self.at = if is_taken { start + length + end.len() } else { self.at };
        is_taken
    }

    /// The next cell unless it is empty, and whether it ends its row.
    #[inline(always)]
    pub fn cell(&mut self) -> Result<(Option<&str>, bool)> {
        self.unescaped.clear();
        let (span, ends_row) = self.span()?;
        Ok((span.map(|span| &self.rest(span.start)[..span.len()]), ends_row))
    }

    /// The same as a place. Places past the text are those of cells that had escapes.
    #[inline(always)]
    fn span(&mut self) -> Result<(Option<Range<usize>>, bool)> {
        while self.is_spaced && self.text.as_bytes().get(self.at) == Some(&b' ') {
            self.at += 1;
        }
        let (bytes, start) = (self.text.as_bytes(), self.at);
        if bytes.get(start) == Some(&b'"') && self.dialect.quoting != Quoting::None {
            let close = find_any(bytes, start + 1, *b"\"\\\n");
            if close == start + 1 || bytes.get(close..close + 2) != Some(&[b'"', self.delimiter]) {
                return self.quoted_span();
            }
            self.at = close + 2;
            return Ok((Some(start + 1..close), false));
        }
        let end = self.ends.next(bytes, start, [self.delimiter, b'\n', b'\r']);
        self.at = end + 1;
        Ok(((start < end).then_some(start..end), bytes.get(end) != Some(&self.delimiter)))
    }

    #[inline(always)]
    fn rest(&self, start: usize) -> &str {
        match start.checked_sub(self.text.len()) {
            None => &self.text[start..],
            Some(start) => &self.unescaped[start..],
        }
    }

    fn quoted_span(&mut self) -> Result<(Option<Range<usize>>, bool)> {
        let bytes = self.text.as_bytes();
        let quoted = quotes::close(bytes, self.at, self.dialect)
            .or_else(|| quotes::close_in_line(bytes, self.at, self.delimiter))
            .ok_or_else(quotes::never_closed)?;
        quotes::check_span(bytes, &quoted, self.dialect)?;
        let ends_row = bytes.get(quoted.end) != Some(&self.delimiter);
        self.at = quoted.end + 1;
        let Some(escape) = quoted.escape else {
            let is_null = quoted.inside.is_empty() && self.dialect.quotes_all;
            return Ok(((!is_null).then_some(quoted.inside), ends_row));
        };
        let start = bytes.len() + self.unescaped.len();
        quotes::unescape(&self.text[quoted.inside], escape, &mut self.unescaped);
        Ok((Some(start..bytes.len() + self.unescaped.len()), ends_row))
    }

    /// The row that [`Self::has_row`] has found, with its cells trimmed.
    fn row(&mut self) -> Result<Vec<String>> {
        let (mut row, mut is_whole) = (Vec::new(), false);
        while !is_whole {
            let (cell, ends_row) = self.cell()?;
            row.push(cell.unwrap_or_default().trim().to_owned());
            is_whole = ends_row || row.len() > SAMPLE_BYTES;
        }
        Ok(row)
    }
}

/// The first that has a value, without the empty cells at its end.
pub fn first_row(text: &[u8], dialect: Dialect) -> Vec<String> {
    let mut splitter = Splitter::new(valid_start(text), dialect);
    let mut rows = std::iter::from_fn(|| splitter.has_row().then(|| splitter.row().ok())?);
    let mut row = rows.find(|row| filled(row) > 0).unwrap_or_default();
    row.truncate(filled(&row));
    row
}

fn valid_start(text: &[u8]) -> &str {
    as_text(text).or_else(|fault| as_text(&text[..fault.at])).unwrap_or_default()
}
