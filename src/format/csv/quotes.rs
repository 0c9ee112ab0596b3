//! Where quoted cells end, and so where rows do.
//!
//! A cell whose quotes break the rules ends within its line, so it never swallows other rows.

use std::ops::Range;

use super::Dialect;
use crate::error::{Error, Result};
use crate::format::find_any;
use crate::job::Quoting;

pub struct Quoted {
    pub inside: Range<usize>,
    /// What stands before a quote inside it.
    pub escape: Option<u8>,
    /// At the separator or line end after it.
    pub end: usize,
}

/// The cell that opens at `open`. None if it is not closed in `text`.
#[inline]
pub fn close(
    text: &[u8],
    open: usize,
    Dialect { delimiter, quoting, .. }: Dialect,
) -> Option<Quoted> {
    let escape = if quoting == Quoting::Backslash { b'\\' } else { b'"' };
    let first = find_any(text, open + 1, [b'"', escape]);
    let mut quote = first;
    while *text.get(quote)? == b'\\' || escape == b'"' && text.get(quote + 1) == Some(&b'"') {
        quote = find_any(text, quote + 2, [b'"', escape]);
    }
    let escape = (quote != first).then_some(escape);
    let regular = Quoted { inside: open + 1..quote, escape, end: quote + 1 };
    match text.get(quote + 1) {
        None | Some(b'\r' | b'\n') => Some(regular),
        Some(&next) if next == delimiter => Some(regular),
        _ => match end_of_cell(text, quote + 1, delimiter) {
            Some(end) => Some(Quoted { end, ..regular }),
            None => close_in_line(text, open, delimiter),
        },
    }
}

/// For `"5" pipe"`, `"Big" Joe`, and a `"a \"b\""` that the start of the file gave no sign of.
#[cold]
pub fn close_in_line(text: &[u8], open: usize, delimiter: u8) -> Option<Quoted> {
    let next = |at| find_any(text, at, *b"\"\r\n");
    let is_quote = |at| text.get(at) == Some(&b'"');
    let is_escaped =
        |at| text[open..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
    let (mut quote, mut count) = (next(open + 1), 2);
    let has_backslashes = is_quote(quote) && is_escaped(quote);
    while is_quote(quote) {
        let end = end_of_cell(text, quote + 1, delimiter);
        if let Some(end) = end.filter(|_| !(has_backslashes && is_escaped(quote))) {
            let escape = Some(if has_backslashes { b'\\' } else { b'"' });
            return Some(Quoted { inside: open + 1..quote, escape, end });
        }
        let end = find_any(text, quote + 1, [b'"', b'\r', b'\n', delimiter]);
        if !has_backslashes && count % 2 == 0 && !is_quote(end) {
            return Some(Quoted { inside: open..end, escape: None, end });
        }
        (quote, count) = (next(quote + 1), count + 1);
    }
    None
}

/// If only spaces are left of the cell.
fn end_of_cell(text: &[u8], at: usize, delimiter: u8) -> Option<usize> {
    let end = at + text[at..].iter().take_while(|&&byte| byte == b' ' && byte != delimiter).count();
    text.get(end).is_none_or(|next| [delimiter, b'\r', b'\n'].contains(next)).then_some(end)
}

/// Two stray quotes, or ditto marks, would make one cell of all the rows between them.
/// An address with commas on several lines looks too much like that to be refused.
pub fn check_span(text: &[u8], quoted: &Quoted, dialect: Dialect) -> Result<()> {
    let (Dialect { delimiter, .. }, inside) = (dialect, &text[quoted.inside.clone()]);
    let is_suspect = (delimiter != b',' || inside.starts_with(b",")) && inside.contains(&b'\n');
    let Some(width) = dialect.guarded_width.filter(|_| is_suspect) else { return Ok(()) };
    let start =
        memchr::memrchr2(b'\n', b'\r', &text[..quoted.inside.start]).map_or(0, |end| end + 1);
    let mut lines = text[start..find_any(text, quoted.end, *b"\r\n")].split(|&byte| byte == b'\n');
    if !lines.all(|line| memchr::memchr_iter(delimiter, line).count() + 1 == width) {
        return Ok(());
    }
    Err(Error::input("a quoted cell spans lines that look like rows of their own").with_hint(
        "set quoting = \"none\" if quotes are only text here, or \"double\" if that is one cell",
    ))
}

/// Adds to `unescaped`.
pub fn unescape(cell: &str, escape: u8, unescaped: &mut String) {
    let (bytes, mut start) = (cell.as_bytes(), 0);
    let mut at = find_any(bytes, 0, [escape]);
    while at < bytes.len() {
        if bytes.get(at + 1).is_some_and(|&next| next == b'"' || next == escape) {
            unescaped.push_str(&cell[start..at]);
            (start, at) = (at + 1, at + 1);
        }
        at = find_any(bytes, at + 1, [escape]);
    }
    unescaped.push_str(&cell[start..]);
}

pub fn has_backslashes(text: &[u8]) -> bool {
    memchr::memmem::find(text, b"\\\"").is_some()
}

/// Whether every quoted cell ends properly if `\"` is a quote, as in what Spark and MySQL write.
pub fn escapes_by_backslash(text: &str, dialect: Dialect) -> bool {
    let (text, mut at, mut has_any) = (text.as_bytes(), 0, false);
    loop {
        let open = find_any(text, at, *b"\"");
        if open == text.len() {
            return has_any;
        }
        // The end of a sample may cut a cell short.
        let Some(Quoted { inside, end, .. }) = close(text, open, dialect) else { return has_any };
        let is_start =
            open == 0 || [dialect.delimiter, b'\r', b'\n', b' '].contains(&text[open - 1]);
        let is_bare = |at: usize| text[at] == b'"' && text[at - 1] != b'\\';
        if !is_start || inside.clone().any(is_bare) {
            return false;
        }
        (at, has_any) = (end, has_any || has_backslashes(&text[inside]));
    }
}

pub fn never_closed() -> Error {
    Error::input("a quoted cell is never closed")
        .with_hint("the file may be cut short; a quote inside a quoted cell is written twice, as in \"5\"\" pipe\", unless `quoting` says otherwise")
}

/// The end of the last whole row of `text`, which starts with a row.
pub fn end_of_last_row(text: &[u8], dialect: Dialect) -> Option<usize> {
    let Dialect { delimiter, is_spaced, quoting, .. } = dialect;
    let end = memchr::memrchr2(b'\n', b'\r', text)?;
    if quoting == Quoting::None || memchr::memchr(b'"', text).is_none() {
        return Some(end + 1);
    }
    let text = &text[..end];
    // Whatever came before, a quote between a letter and a line end is the end of a row.
    let is_sure = |&quote: &usize| {
        quote > 0
            && matches!(text.get(quote + 1), Some(b'\r' | b'\n'))
            && ![b'"', b'\\', b' ', b'\r', b'\n', delimiter].contains(&text[quote - 1])
    };
    let sure = memchr::memrchr_iter(b'"', text).take(256).find(is_sure).map(|quote| quote + 1);
    let (mut at, mut outside) = (sure.unwrap_or(0), None);
    loop {
        let quote = find_any(text, at, *b"\"");
        if quote == end {
            return Some(end + 1);
        }
        if find_any(&text[..quote], at, *b"\r\n") < quote {
            outside = Some(at..quote);
        }
        let before =
            text[..quote].iter().rfind(|&&byte| !is_spaced || byte != b' ' || byte == delimiter);
        at = match before.is_none_or(|before| [delimiter, b'\n', b'\r'].contains(before)) {
            false => quote + 1,
            true => match close(text, quote, dialect) {
                Some(quoted) => quoted.end,
                None => break,
            },
        };
    }
    let last = outside?;
    Some(last.start + memchr::memrchr2(b'\n', b'\r', &text[last])? + 1)
}
