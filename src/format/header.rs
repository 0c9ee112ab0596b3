//! Finds a CSV file's separator and header. Where two readings fit, it refuses to choose.

use std::sync::Arc;

use super::csv::{Dialect, Header, Splitter, filled, valid_start};
use super::{Input, Window, as_text};
use crate::error::{Error, Result};
use crate::job::{Format, Resource};
use crate::schema::{ColumnType, Value};

const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLE_ROWS: usize = 30;
const MAX_TITLE_ROWS: usize = 10;

/// Files of one resource mostly start alike, so the last header found is kept.
#[derive(Default)]
pub struct Headers {
    last: Option<(Vec<u8>, Arc<Header>)>,
    pub notes: Vec<String>,
}

/// The first rows of a file as one separator splits them, empty rows left out.
struct Reading<'a> {
    text: &'a str,
    delimiter: u8,
    /// Each with where it ends.
    rows: Vec<(Vec<String>, usize)>,
    /// How many of them stand above the header.
    titles: usize,
}

impl Headers {
    /// Moves the window past the header and whatever stands above it.
    pub fn take(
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
        let sample = match (sample.len(), input.loaded as usize) {
            // A file that has grown keeps the header that it had.
            (length, loaded @ 1..) if loaded < length => &sample[..loaded],
            (SAMPLE_BYTES, _) => {
                let too_long =
                    || Error::input(format!("the header is longer than {} kB", SAMPLE_BYTES >> 10));
                &sample[..=memchr::memrchr2(b'\n', b'\r', sample).ok_or_else(too_long)?]
            }
            _ => sample,
        };
        let (declared, skipped) = preamble(sample, resource.skip_rows.unwrap_or(0));
        let text = valid_start(&sample[skipped..]);
        let usual = if input.format == Format::Tsv { b'\t' } else { b',' };
        let given = resource.delimiter.or(declared);
        let Reading { delimiter, mut rows, titles, .. } =
            choose(text, given, usual, resource.skip_rows.is_none())?;
        let (names, end) =
            if rows.is_empty() { (Vec::new(), text.len()) } else { rows.swap_remove(titles) };
        if end > text.len() || names.is_empty() {
            as_text(sample).map_err(|fault| fault.error)?;
        }
        if names.iter().any(|name| name.contains('\0')) {
            return Err(Error::input("the header holds zero bytes, so this is not UTF-8 text")
                .with_hint("name its `encoding`, such as utf-16le"));
        }
        if delimiter != usual && given.is_none() {
            self.notes
                .push(format!("{}: cells are separated by {:?}", input.name, delimiter as char));
        }
        if titles > 0 {
            self.notes
                .push(format!("{}: skipped {titles} title row(s) above the header", input.name));
        }
        let start = &sample[..(skipped + end).min(sample.len())];
        let line =
            start.trim_ascii_end().rsplit(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
        let dialect =
            Dialect { delimiter, is_spaced: delimiter != b'\t' && is_spaced(line, delimiter) };
        let is_telling = filled(&names) > 1 && matches!(start.last(), Some(b'\r' | b'\n'));
        let (header, length) = (Arc::new(Header { dialect, names }), start.len());
        self.last = is_telling.then(|| (start.to_vec(), header.clone()));
        window.advance(length);
        Ok(header)
    }
}

/// The separator that Excel's `sep=` line names, and the length of that line and `lines` more.
fn preamble(sample: &[u8], lines: usize) -> (Option<u8>, usize) {
    let declared = match sample {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..]
        | [b'"', b's', b'e', b'p', b'=', delimiter, b'"', b'\r' | b'\n', ..] => Some(*delimiter),
        _ => None,
    };
    let mut ends =
        memchr::memchr2_iter(b'\r', b'\n', sample).filter(|&at| !sample[at..].starts_with(b"\r\n"));
    let last = (lines + usize::from(declared.is_some())).checked_sub(1);
    (declared, last.map_or(0, |last| ends.nth(last).map_or(sample.len(), |end| end + 1)))
}

/// Whether the separator occurs, and always with a space after it.
fn is_spaced(text: &[u8], delimiter: u8) -> bool {
    let mut places = memchr::memchr_iter(delimiter, text).peekable();
    places.peek().is_some() && places.all(|at| text.get(at + 1) == Some(&b' '))
}

fn choose(text: &str, given: Option<u8>, usual: u8, may_have_titles: bool) -> Result<Reading<'_>> {
    let others = b",;\t|".iter().copied().filter(|&other| given.is_none() && other != usual);
    let read = |delimiter| Reading::new(text, delimiter, may_have_titles);
    let first = read(given.unwrap_or(usual));
    if usual == b'\t' && first.as_ref().is_ok_and(|first| first.width() > 1) {
        return first;
    }
    let mut readings: Vec<Reading> =
        others.filter(|&other| text.contains(other as char)).flat_map(read).collect();
    match first {
        Ok(first) => readings.insert(0, first),
        Err(error) if readings.iter().all(|reading| reading.width() < 2) => return Err(error),
        Err(_) => {}
    }
    // Commas with spaces after them may be prose, and so count for less.
    let merit = |reading: &Reading| {
        (
            reading.width() > 1,
            reading.width() > 1 && reading.is_even(reading.titles),
            reading.width() > 1 && !reading.is_prose(),
        )
    };
    readings.sort_by_key(|reading| std::cmp::Reverse(merit(reading)));
    match &readings[..] {
        [best, next, ..] if best.rows.len() > 1 && merit(best).1 && merit(best) == merit(next) => {
            Err(Error::input(format!(
                "cells may be separated by {:?} or by {:?}",
                best.delimiter as char, next.delimiter as char
            ))
            .with_hint("say which with `delimiter`"))
        }
        [best, ..]
            if best.width() < 2
                && may_have_titles
                && readings.iter().any(Reading::may_be_below_title) =>
        {
            Err(Error::input("the first row has one cell, and may be a title or the header")
                .with_hint(
                    "say how many lines stand above the header with `skip_rows`, which may be 0",
                ))
        }
        [best, ..] if may_have_titles && best.has_doubtful_header() => Err(Error::input(
            "the first row does not read like a header",
        )
        .with_hint("say how many lines stand above the header with `skip_rows`, which may be 0")),
        _ => Ok(readings.swap_remove(0)),
    }
}

impl<'a> Reading<'a> {
    fn new(text: &'a str, delimiter: u8, may_have_titles: bool) -> Result<Self> {
        let mut splitter =
            Splitter::new(text, Dialect { delimiter, is_spaced: delimiter != b'\t' });
        let mut rows = Vec::from_iter(splitter.row()?.map(|row| (row, splitter.at)));
        while let (true, Ok(Some(row))) = (rows.len() < SAMPLE_ROWS, splitter.row()) {
            rows.push((row, splitter.at));
        }
        let mut reading = Self { text, delimiter, rows, titles: 0 };
        let mut places = 1..reading.rows.len().min(MAX_TITLE_ROWS + 1);
        let is_plain = !may_have_titles
            || reading.width() > 1 && reading.is_even(0) && !reading.is_set_apart(1);
        reading.titles =
            places.find(|&row| !is_plain && reading.is_header_below_titles(row)).unwrap_or(0);
        Ok(reading)
    }

    fn width(&self) -> usize {
        self.rows.get(self.titles).map_or(0, |(names, _)| filled(names))
    }

    fn is_even(&self, from: usize) -> bool {
        self.rows[from..].iter().all(|(row, _)| row.len() == self.rows[from].0.len())
    }

    fn is_prose(&self) -> bool {
        let end = self.rows.last().map_or(0, |(_, end)| self.text.len().min(*end));
        is_spaced(&self.text.as_bytes()[..end], self.delimiter)
    }

    /// Whether an empty row stands above this one.
    fn is_set_apart(&self, row: usize) -> bool {
        let rest = self.text.get(self.rows[row - 1].1 - 1..).unwrap_or_default();
        let gap =
            rest.len() - rest.trim_start_matches(['\r', '\n', ' ', self.delimiter as char]).len();
        rest[..gap].replace("\r\n", "\n").matches(['\r', '\n']).count() > 1
    }

    /// The row is wider than all above it and reads like names, and either an empty row sets it
    /// apart or one of its names heads a column of numbers, dates or booleans.
    fn is_header_below_titles(&self, row: usize) -> bool {
        let (titles, names) = (self.rows[..row].iter().map(|(title, _)| title), &self.rows[row].0);
        let is_unlike_header =
            |title: &Vec<String>| filled(title) == 1 || title.len() < names.len();
        titles.clone().all(|title| filled(title) < filled(names))
            && self.reads_like_names(row)
            && (self.heads_values(row)
                || self.is_set_apart(row) && titles.clone().all(is_unlike_header))
    }

    fn reads_like_names(&self, row: usize) -> bool {
        self.is_even(row) && !self.rows[row].0.iter().any(|name| is_typed(name))
    }

    fn heads_values(&self, row: usize) -> bool {
        (0..filled(&self.rows[row].0)).any(|column| {
            let cells = self.rows[row + 1..].iter().map(|(below, _)| &below[column]);
            let mut cells = cells.filter(|cell| !cell.is_empty()).peekable();
            cells.peek().is_some()
                && !self.rows[row].0[column].is_empty()
                && cells.all(|cell| is_typed(cell))
        })
    }

    /// It holds only values, or some while a later row would make a better header.
    fn has_doubtful_header(&self) -> bool {
        let Some((names, _)) = self.rows.get(self.titles) else { return false };
        let is_odd = |name: &String| is_typed(name) || name.starts_with("# ");
        let mut later = self.titles + 1..self.rows.len().min(MAX_TITLE_ROWS);
        names[..filled(names)].iter().all(|name| is_typed(name))
            || names.iter().any(is_odd)
                && later.any(|row| self.reads_like_names(row) && self.heads_values(row))
    }

    fn may_be_below_title(&self) -> bool {
        self.rows.len() > 2 && self.is_even(1) && filled(&self.rows[1].0) > 1 && !self.is_prose()
    }
}

fn is_typed(cell: &str) -> bool {
    Value::Cell(cell).first_type() != ColumnType::Text
}
