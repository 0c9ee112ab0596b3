//! CSV and TSV: the header, the ends of rows, and cells.
//!
//! The splitter is ours because an empty cell is null and `""` is text, and the `csv` crate does
//! not tell them apart. A quote is special only at the start of a cell.

use std::sync::Arc;

use csv_nose::{SampleSize, Sniffer};

use super::{Input, Window, as_text, find_any};
use crate::error::{Error, Result};
use crate::job::{Format, Resource};

const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLE_ROWS: usize = 20;

#[derive(Debug, PartialEq)]
pub struct Header {
    pub delimiter: u8,
    pub names: Vec<String>,
}

pub struct Splitter<'a> {
    text: &'a str,
    delimiter: u8,
    pub at: usize,
    unescaped: String,
}

impl<'a> Splitter<'a> {
    pub fn new(text: &'a str, delimiter: u8) -> Self {
        Self { text, delimiter, at: 0, unescaped: String::new() }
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

    /// The next cell unless it is empty, and whether it ends its row.
    #[inline(always)]
    pub fn cell(&mut self) -> Result<(Option<&str>, bool)> {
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
    fn row(&mut self) -> Result<Option<Vec<String>>> {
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
    let first = find_any(text, open + 1, [b'"']);
    let mut quote = first;
    while text.get(quote + 1) == Some(&b'"') {
        quote = find_any(text, quote + 2, [b'"']);
    }
    (quote < text.len()).then_some((quote, quote != first))
}

/// The end of the last whole row of `text`, which starts with a row.
pub fn end_of_last_row(text: &[u8], delimiter: u8) -> Option<usize> {
    let mut end = memchr::memrchr2(b'\n', b'\r', text)?;
    let (mut at, mut end_before) = (0, None);
    while let Some(quote) = memchr::memchr(b'"', &text[at..end]).map(|found| at + found) {
        end_before =
            memchr::memrchr2(b'\n', b'\r', &text[at..quote]).map(|found| at + found).or(end_before);
        at = quote + 1;
        if quote == 0 || [delimiter, b'\n', b'\r'].contains(&text[quote - 1]) {
            match closing_quote(&text[..end], quote) {
                Some((close, _)) => at = close + 1,
                None => (at, end) = (end_before?, end_before?),
            }
        }
    }
    Some(end + 1)
}

pub fn first_row(text: &[u8], delimiter: u8) -> Vec<String> {
    let mut row =
        Splitter::new(valid_start(text), delimiter).row().ok().flatten().unwrap_or_default();
    row.truncate(filled(&row));
    row
}

fn valid_start(text: &[u8]) -> &str {
    as_text(text).or_else(|fault| as_text(&text[..fault.at])).unwrap_or_default()
}

/// The width of a row without the empty cells at its end.
pub fn filled(row: &[String]) -> usize {
    row.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
}

/// Finds headers. Files of one resource mostly start alike, so the last one found is kept.
#[derive(Default)]
pub struct Dialects {
    last: Option<(Vec<u8>, Arc<Header>)>,
    pub notes: Vec<String>,
}

impl Dialects {
    /// Moves the window past the header and whatever stands above it.
    pub fn take_header(
        &mut self,
        window: &mut Window,
        input: &Input,
        resource: &Resource,
    ) -> Result<Arc<Header>> {
        let sample = window.peek(SAMPLE_BYTES)?;
        if let Some((start, header)) =
            self.last.as_ref().filter(|(start, _)| sample.starts_with(start))
        {
            window.advance(start.len());
            return Ok(header.clone());
        }
        let whole_lines = match sample.len() {
            SAMPLE_BYTES => {
                memchr::memrchr2(b'\n', b'\r', sample).map(|end| &sample[..=end]).ok_or_else(
                    || Error::input(format!("the header is longer than {} kB", SAMPLE_BYTES >> 10)),
                )?
            }
            _ => sample,
        };
        let text = valid_start(whole_lines);
        let (declared, start) = match text.as_bytes() {
            [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => (Some(*delimiter), 6),
            [b'"', b's', b'e', b'p', b'=', delimiter, b'"', b'\r' | b'\n', ..] => {
                (Some(*delimiter), 8)
            }
            _ => (None, 0),
        };
        let usual = if input.format == Format::Tsv { b'\t' } else { b',' };
        let delimiter = resource
            .delimiter
            .or(declared)
            .or_else(|| sniff(&whole_lines[start..]))
            .unwrap_or(usual);
        let (names, length, titles) = find_header(&text[start..], delimiter)?;
        let start = &whole_lines[..(start + length).min(whole_lines.len())];
        if length > text.len() || names.is_empty() {
            as_text(whole_lines).map_err(|fault| fault.error)?;
        }
        if names.iter().any(|name| name.contains('\0')) {
            return Err(Error::input("the header holds zero bytes, so this is not UTF-8 text")
                .with_hint("name its encoding, as in encoding = \"utf-16le\""));
        }
        if delimiter != usual && resource.delimiter.is_none() {
            self.notes
                .push(format!("{}: cells are separated by {:?}", input.name, delimiter as char));
        }
        if titles > 0 {
            self.notes
                .push(format!("{}: skipped {titles} title row(s) above the header", input.name));
        }
        let is_telling = filled(&names) > 1 && matches!(start.last(), Some(b'\r' | b'\n'));
        let (header, length) = (Arc::new(Header { delimiter, names }), start.len());
        self.last = is_telling.then(|| (start.to_vec(), header.clone()));
        window.advance(length);
        Ok(header)
    }
}

fn sniff(sample: &[u8]) -> Option<u8> {
    let found =
        Sniffer::new().sample_size(SampleSize::Records(SAMPLE_ROWS)).sniff_bytes(sample).ok()?;
    Some(found.dialect.delimiter).filter(|delimiter| b",;\t|".contains(delimiter))
}

/// The header's cells, where it ends, and how many title rows stand above it.
fn find_header(text: &str, delimiter: u8) -> Result<(Vec<String>, usize, usize)> {
    let mut splitter = Splitter::new(text, delimiter);
    let mut rows = Vec::from_iter(splitter.row()?.map(|row| (row, splitter.at)));
    while let (true, Ok(Some(row))) = (rows.len() < SAMPLE_ROWS, splitter.row()) {
        rows.push((row, splitter.at));
    }
    // A title has one cell. So has the header of a single column whose values hold a stray
    // separator, so a table of two columns needs one more sign: padding or a blank line.
    let titles = rows.iter().position(|(row, _)| filled(row) > 1).filter(|&header| {
        let Some(((title, title_end), (names, names_end))) =
            header.checked_sub(1).map(|at| (&rows[at], &rows[header]))
        else {
            return false;
        };
        let gap =
            text[*title_end - 1..(*names_end).min(text.len())].trim_end().replace("\r\n", "\n");
        let is_set_apart = title.len() > 1 || gap.matches(['\r', '\n']).count() > 1;
        (names.len() > 2 || is_set_apart)
            && rows[header..].iter().all(|(row, _)| row.len() == names.len())
    });
    let titles = titles.unwrap_or(0);
    let (names, end) = rows.into_iter().nth(titles).unwrap_or((Vec::new(), text.len()));
    Ok((names, end, titles))
}
