//! Finds how a CSV file is laid out: its separator, and where its data start and end.

use std::sync::Arc;

use csv_nose::{Quote, Sniffer};

use super::quotes::{escapes_by_backslash, has_backslashes};
use super::{Dialect, SAMPLE_BYTES, Splitter, end_of_last_row, first_row, valid_start};
use crate::error::{Error, Result};
use crate::format::table::{ASK_SKIP_ROWS, Header, Sample, SampleRow, footer_rows};
use crate::format::{Fault, Input, Study, Window, as_text, find_any};
use crate::job::{Format, Quoting};
use crate::schema::number;

const BOM: &[u8] = "\u{feff}".as_bytes();
const SEPARATORS: [u8; 4] = *b",;\t|";

#[derive(Debug, PartialEq)]
pub struct Layout {
    pub dialect: Dialect,
    pub header: Header,
    /// As it is written. Files that were joined into one have it again and again.
    header_line: Option<String>,
}

/// Files of one resource mostly start alike, so the last layout is kept with the bytes it took.
#[derive(Default)]
pub struct Layouts(Option<(Vec<u8>, Arc<Layout>)>);

/// The first rows of a file as one separator splits them.
struct Split {
    delimiter: u8,
    quoting: Quoting,
    sample: Sample,
    /// Where each row starts and ends.
    spans: Vec<(usize, usize)>,
    titles: usize,
}

impl Layout {
    /// Moves past blank lines and what starts each of several joined files, and says whether a row follows.
    #[inline(always)]
    pub fn has_row(&self, splitter: &mut Splitter) -> bool {
        while splitter.has_row() {
            let rest = &splitter.text.as_bytes()[splitter.at..];
            if rest[0] == BOM[0] && rest.starts_with(BOM) {
                splitter.at += BOM.len();
                continue;
            }
            match self.header_line.as_ref().map(String::as_bytes) {
                Some(line) if rest[0] == line[0] && rest.starts_with(line) => {
                    splitter.at += line.len()
                }
                _ => return true,
            }
        }
        false
    }

    /// In the last bytes of the file, which start with a row.
    pub fn end_of_data(&self, text: &[u8], file: &Input, study: &Study) -> Result<usize, Fault> {
        // DOS ends a file with Ctrl-Z.
        let end = text.strip_suffix(b"\x1a").unwrap_or(text).len();
        let start_of_last = |&end: &usize| {
            let is_blank =
                |byte: &u8| byte.is_ascii_whitespace() || *byte == self.dialect.delimiter;
            let last = text[..end].iter().rposition(|byte| !is_blank(byte))?;
            Some(end_of_last_row(&text[..=last], self.dialect).unwrap_or(0))
        };
        let starts = || std::iter::successors(Some(end), start_of_last);
        let start_of = |rows| starts().nth(rows).unwrap_or(0);
        let rows = starts().skip(1).map(|start| first_row(&text[start..end], self.dialect));
        footer_rows(rows, file, study)
            .map(start_of)
            .map_err(|Fault { at, error }| Fault { at: start_of(at), error })
    }

    /// Whether the rows of another file with this header leave nothing new to find out.
    fn suits(&self, rows: &[u8]) -> bool {
        let line = &rows.trim_ascii_start()[..find_any(rows.trim_ascii_start(), 0, *b"\r\n")];
        let has_number = |quote: &[u8]| {
            let cells = line.split(|&byte| byte == self.dialect.delimiter);
            let mut cells = cells.filter_map(|cell| cell.strip_prefix(quote)?.strip_suffix(quote));
            cells.any(|cell| {
                number::parse_start(cell, true).is_some_and(|(_, length)| length == cell.len())
            })
        };
        // A row of units has no number, and a file that quotes all has no bare one.
        self.dialect.quoting == Quoting::Double
            && !has_backslashes(rows)
            && match self.dialect.quotes_all {
                true => has_number(b"\"") && !has_number(b""),
                false => has_number(b""),
            }
    }
}

impl Layouts {
    /// Moves the window to the first row of data.
    pub fn take(
        &mut self,
        window: &mut Window,
        file: &Input,
        study: &Study,
    ) -> Result<Arc<Layout>> {
        let sample = window.peek(SAMPLE_BYTES)?;
        let (length, layout) = match &self.0 {
            Some((start, layout))
                if sample.strip_prefix(&start[..]).is_some_and(|rows| layout.suits(rows)) =>
            {
                (start.len(), layout.clone())
            }
            _ => {
                let (length, layout) = find(whole_lines(sample, file)?, file, study)?;
                let layout = Arc::new(layout);
                let start = sample[..length].to_vec();
                let is_telling = layout.header_line.is_some()
                    && study.resource.reading.skip_rows_after_header.is_none();
                self.0 = is_telling.then(|| (start, layout.clone()));
                (length, layout)
            }
        };
        layout.header.report(file, study);
        window.advance(length);
        Ok(layout)
    }
}

fn whole_lines<'a>(sample: &'a [u8], file: &Input) -> Result<&'a [u8]> {
    let too_long = || {
        Error::input(format!("the header is longer than {} kB", SAMPLE_BYTES >> 10))
            .with_hint("if this is no CSV file, set `format`")
    };
    Ok(match (sample.len(), file.loaded as usize) {
        // A file that has grown keeps the header that it had.
        (length, loaded @ 1..) if loaded < length => &sample[..loaded],
        (SAMPLE_BYTES, _) => {
            &sample[..=memchr::memrchr2(b'\n', b'\r', sample).ok_or_else(too_long)?]
        }
        _ => sample,
    })
}

/// Also gives where the data start.
fn find(sample: &[u8], file: &Input, study: &Study) -> Result<(usize, Layout)> {
    let reading = &study.resource.reading;
    let (declared, skipped) = preamble(sample, reading.skip_rows.unwrap_or(0));
    let text = valid_start(&sample[skipped..]);
    let usual = if file.format == Format::Tsv { b'\t' } else { b',' };
    let split = match reading.delimiter.or(declared) {
        Some(given) => Split::new(text, given, study),
        None => choose(text, usual, study),
    }?;
    let (delimiter, top) = (split.delimiter, split.spans.get(split.titles).copied());
    if top.is_none_or(|(_, end)| end > text.len()) {
        as_text(sample).map_err(|fault| fault.error)?;
    }
    let top_line = top.map_or("", |(start, end)| &text[start..end.min(text.len())]);
    if top_line.contains('\0') {
        return Err(Error::input("the header holds zero bytes, so this is not UTF-8 text")
            .with_hint("name its `encoding`, such as utf-16le"));
    }
    let (mut header, rows) = split.sample.header(study)?;
    header.delimiter = Some(delimiter);
    if delimiter != usual && reading.delimiter.is_none() {
        header.settings.push(format!("delimiter = {:?}", char::from(delimiter).to_string()));
    }
    let start = rows.checked_sub(1).map_or(0, |last| split.spans[last].1.min(text.len()));
    let dialect = Dialect {
        delimiter,
        is_spaced: delimiter != b'\t' && is_spaced(top_line, delimiter),
        quotes_all: split.quoting != Quoting::None && split.quotes_all(text, rows),
        quoting: split.quoting,
        guarded_width: Some(header.names.len())
            .filter(|&width| width > 1 && reading.quoting.is_none()),
    };
    if split.quoting == Quoting::Backslash && reading.quoting.is_none() {
        header.settings.push("quoting = \"backslash\"".to_owned());
    }
    let is_header = rows > split.titles && split.width() > 1 && top_line.ends_with(['\r', '\n']);
    Ok((
        skipped + start,
        Layout { dialect, header, header_line: is_header.then(|| top_line.to_owned()) },
    ))
}

/// The separator that Excel's `sep=` line names, and the length of that line and `lines` more.
fn preamble(sample: &[u8], lines: usize) -> (Option<u8>, usize) {
    let declared = match sample {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, b'\r' | b'\n', ..]
        | [b'"', b's', b'e', b'p', b'=', delimiter, b'"', b'\r' | b'\n', ..] => {
            Some(*delimiter).filter(|byte| byte.is_ascii() && !b"\"\r\n".contains(byte))
        }
        _ => None,
    };
    let last = (lines + usize::from(declared.is_some())).checked_sub(1);
    (
        declared,
        last.map_or(0, |last| line_ends(sample).nth(last).map_or(sample.len(), |end| end + 1)),
    )
}

fn line_ends(text: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr2_iter(b'\r', b'\n', text).filter(|&at| !text[at..].starts_with(b"\r\n"))
}

/// Whether the separator occurs, and always with a space after it.
fn is_spaced(text: &str, delimiter: u8) -> bool {
    let mut places = memchr::memchr_iter(delimiter, text.as_bytes()).peekable();
    places.peek().is_some() && places.all(|at| text.as_bytes().get(at + 1) == Some(&b' '))
}

/// A file that is what its extension says is not sniffed, which would take longer than loading it.
fn choose(text: &str, usual: u8, study: &Study) -> Result<Split> {
    let (named, reading) = (Split::new(text, usual, study), &study.resource.reading);
    let is_table = named.as_ref().is_ok_and(Split::is_table);
    let start =
        &text.as_bytes()[..named.as_ref().map_or(text.len(), |named| named.end(text, is_table))];
    let is_other = |separator: &u8| *separator != usual;
    if is_table && usual == b'\t'
        || !SEPARATORS.iter().filter(|other| is_other(other)).any(|other| start.contains(other))
    {
        return named;
    }
    let rows = &text.as_bytes()[..line_ends(text.as_bytes()).nth(100).unwrap_or(text.len())];
    let sniffed = Sniffer::new().quote(Quote::Some(b'"')).sniff_bytes(rows).ok();
    let sniffed = sniffed.map(|found| found.dialect.delimiter);
    // The sniffer always has an answer, so that answer must lead to a header, and no other may.
    let mut splits =
        Vec::from_iter(SEPARATORS.into_iter().flat_map(|own| Split::new(text, own, study)));
    let fits = |split: &Split| split.is_table() && split.spans.len() > 1 && !split.is_prose(text);
    splits.sort_by_key(|split| (!fits(split), split.width() < 2, Some(split.delimiter) != sniffed));
    match &splits[..] {
        [one, other, ..] if fits(other) => {
            let [one, other] = [one.delimiter, other.delimiter].map(char::from);
            Err(Error::input(format!("cells may be separated by {one:?} or by {other:?}"))
                .with_hint("say which with `delimiter`"))
        }
        [best, ..] if best.width() > 1 => Ok(splits.swap_remove(0)),
        _ if reading.skip_rows.is_none()
            && splits.iter().any(|split| split.may_be_below_title(text)) =>
        {
            Err(Error::input("the first row has one cell, and may be a title or the header")
                .with_hint(ASK_SKIP_ROWS))
        }
        _ => named,
    }
}

impl Split {
    fn new(text: &str, delimiter: u8, study: &Study) -> Result<Self> {
        let reading = &study.resource.reading;
        let mut dialect = Dialect {
            delimiter,
            is_spaced: delimiter != b'\t',
            quotes_all: false,
            quoting: Quoting::Backslash,
            guarded_width: None,
        };
        let is_escaped = || has_backslashes(text.as_bytes()) && escapes_by_backslash(text, dialect);
        dialect.quoting = reading
            .quoting
            .unwrap_or_else(|| if is_escaped() { Quoting::Backslash } else { Quoting::Double });
        let (mut splitter, mut rows, mut spans) =
            (Splitter::new(text, dialect), Vec::new(), Vec::new());
        let (mut counted, mut lines_above, mut is_set_apart) = (0, 0, false);
        while rows.len() < Sample::rows_wanted(reading) {
            let end_before = splitter.at.saturating_sub(1);
            if !splitter.has_row() {
                break;
            }
            let start = splitter.at;
            let cells = match splitter.row() {
                Ok(cells) => cells,
                Err(error) if rows.is_empty() => return Err(error),
                Err(_) => break,
            };
            lines_above +=
                line_ends(&text.as_bytes()[std::mem::replace(&mut counted, start)..start]).count();
            is_set_apart |= line_ends(&text.as_bytes()[end_before..start]).count() > 1;
            if cells.iter().all(String::is_empty) {
                is_set_apart = true;
                continue;
            }
            rows.push(SampleRow {
                cells,
                lines_above,
                is_set_apart: std::mem::take(&mut is_set_apart),
            });
            spans.push((start, splitter.at));
        }
        let sample = Sample(rows);
        Ok(Self {
            delimiter,
            quoting: dialect.quoting,
            titles: sample.titles(study),
            sample,
            spans,
        })
    }

    fn width(&self) -> usize {
        self.sample.width(self.titles)
    }

    fn is_table(&self) -> bool {
        self.width() > 1 && self.sample.is_even(self.titles)
    }

    /// Of the header, or of all rows.
    fn end(&self, text: &str, of_header: bool) -> usize {
        let last = if of_header { self.spans.get(self.titles) } else { self.spans.last() };
        last.map_or(0, |(_, end)| text.len().min(*end))
    }

    /// Commas with spaces after them may be no separators.
    fn is_prose(&self, text: &str) -> bool {
        is_spaced(&text[..self.end(text, false)], self.delimiter)
    }

    fn may_be_below_title(&self, text: &str) -> bool {
        self.sample.0.len() > 2
            && self.sample.is_even(1)
            && self.sample.width(1) > 1
            && !self.is_prose(text)
    }

    fn quotes_all(&self, text: &str, from: usize) -> bool {
        let rows = || self.sample.0.iter().zip(&self.spans).skip(from);
        let joint = format!("\"{}\"", char::from(self.delimiter));
        let is_quoted = |(row, &(start, end)): (&SampleRow, &(usize, usize))| {
            let line = text[start..end.min(text.len())].trim_end();
            line.starts_with('"')
                && line.ends_with('"')
                && line.matches(&joint).count() + 1 >= row.cells.len()
        };
        rows().all(is_quoted)
            && rows()
                .flat_map(|(row, _)| &row.cells)
                .any(|cell| number::parse(cell, true).is_some())
    }
}
