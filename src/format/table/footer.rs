//! The rows that are no data, mostly at the end. A sum that is loaded as data doubles every later sum.

use std::iter::Peekable;

use super::header::{count, preview};
use super::{Header, Sort};
use crate::error::{Error, Result};
use crate::format::{Fault, Input, Study};
use crate::job::{Footer, Resource};
use crate::words;

const MAX_REMARKS: usize = 3;
/// These mark a total even as one word of a longer label.
const WORDS: [&str; 9] = [
    "total",
    "totals",
    "subtotal",
    "summe",
    "zwischensumme",
    "gesamt",
    "gesamtsumme",
    "totale",
    "totaal",
];
const LABELS: &str =
    "grand total,sum,*,**,ergebnis,gesamtergebnis,endsaldo,summa,total général,total general";

/// How many rows to leave out. `rows` go backwards from the end, and so does a fault's place, from 1.
pub fn footer_rows(
    rows: impl Iterator<Item = Vec<String>>,
    file: &Input,
    study: &Study,
) -> Result<usize, Fault> {
    let (mut rows, resource) = (rows.peekable(), study.resource);
    // Messages are stored, and must not keep a value that the job leaves out or replaces.
    let shown = |cells: &[String]| match resource.choice.takes_all() && resource.transform.is_none()
    {
        true => format!(" ({})", preview(cells)),
        false => String::new(),
    };
    let doubt = |at, cells: &[String], hint: &str| {
        let cause = format!("a row at the end{} may be a total, and not data", shown(cells));
        Err(Fault { at, error: Error::input(cause).with_hint(hint) })
    };
    match resource.reading.skip_footer {
        None => last_total(&mut rows, MAX_REMARKS).map_or(Ok(0), |(at, cells)| {
            doubt(at, &cells, "set skip_footer = \"totals\" to leave it out of the files that have one, or 0 to load it")
        }),
        Some(Footer::Totals(_)) => {
            let Some((mut dropped, last)) = last_total(&mut rows, MAX_REMARKS) else { return Ok(0) };
            let mut labels = vec![label(&last)];
            while let Some((_, cells)) = last_total(&mut rows, 0) {
                dropped += 1;
                if labels.contains(&label(&cells)) {
                    return doubt(dropped, &cells, "several rows have its label; set `skip_footer` to the number of rows to leave out, or 0");
                }
                labels.push(label(&cells));
            }
            let rows = words::count(dropped as u64, "row");
            let note = format!("{}: left out {rows} of totals and remarks{}", file.name, shown(&last));
            study.note(&format!("totals {labels:?} {dropped}"), note);
            Ok(dropped)
        }
        Some(Footer::Rows(number)) => {
            let dropped = Vec::from_iter(rows.by_ref().take(number));
            if let Some(cells) = dropped.iter().rfind(|cells| is_data(cells, rows.peek())) {
                let note = format!(
                    "{}: `skip_footer` left out a row that looks like data{}, and may do so in other files; skip_footer = \"totals\" leaves out only totals",
                    file.name,
                    shown(cells)
                );
                study.note("footer", note);
            }
            Ok(dropped.len())
        }
    }
}

/// Files that have totals may have them among the data too. A job with a `filter` deals with those itself.
pub fn minds_subtotals(resource: &Resource) -> bool {
    matches!(resource.reading.skip_footer, Some(Footer::Totals(_)))
        && resource.keys().filter.is_none()
}

/// For a row above the footer. `Total` may also be a category, but then the row has no gap.
pub fn check_not_subtotal(cells: &[String], header: &Header, resource: &Resource) -> Result<()> {
    let at = cells.iter().position(|cell| !cell.is_empty()).unwrap_or_default();
    let is_sure = matches!(&*label(cells), "subtotal" | "zwischensumme");
    if !(has_word(cells) && count(cells) > 1 && (is_sure || cells[at + 1].is_empty())) {
        return Ok(());
    }
    let (column, label) = (resource.column_of(&header.name(at)), label(cells));
    let word = label.split_whitespace().find(|word| says_total(word)).unwrap_or_default();
    Err(Error::input("this row may be a subtotal, and not data").with_hint(format!(
        "leave such rows out with filter = \"coalesce(CAST({column} AS TEXT), '') NOT ILIKE '%{word}%'\", or load them with filter = \"true\""
    )))
}

pub fn says_total(label: &str) -> bool {
    label
        .split([' ', ':', '('])
        .any(|word| WORDS.iter().any(|known| known.eq_ignore_ascii_case(word)))
}

/// With how many rows that and the remarks below it take. A remark has no number.
fn last_total(
    rows: &mut Peekable<impl Iterator<Item = Vec<String>>>,
    most_remarks: usize,
) -> Option<(usize, Vec<String>)> {
    let mut last = (1..=most_remarks + 1).zip(rows.by_ref());
    let (number, cells) = last.find(|(_, cells)| cells.iter().any(|cell| is_number(cell)))?;
    (has_label(&cells) || has_word(&cells) && has_gap(&cells, rows.peek()))
        .then_some((number, cells))
}

fn is_number(cell: &str) -> bool {
    Sort::of_cell(cell) == Some(Sort::Number)
}

fn label(cells: &[String]) -> String {
    let first = cells.iter().find(|cell| !cell.is_empty());
    first.and_then(|cell| cell.split([':', '(']).next()).unwrap_or_default().trim().to_lowercase()
}

fn has_label(cells: &[String]) -> bool {
    let label = label(cells);
    WORDS.into_iter().chain(LABELS.split(',')).any(|known| known == label)
}

/// As in `ACME Total`, with nothing but numbers after it.
fn has_word(cells: &[String]) -> bool {
    says_total(&label(cells))
        && cells.iter().filter(|cell| !cell.is_empty()).skip(1).all(|cell| is_number(cell))
}

/// A product called `Colgate Total` would have text where the row above it has.
fn has_gap(cells: &[String], above: Option<&Vec<String>>) -> bool {
    let mut filled = above
        .into_iter()
        .flatten()
        .enumerate()
        .filter(|(_, cell)| !cell.is_empty() && !is_number(cell));
    filled.any(|(column, _)| cells.get(column).is_none_or(String::is_empty))
}

/// It is no total, and has mostly the sorts of value that the last row of data has.
fn is_data(cells: &[String], last: Option<&Vec<String>>) -> bool {
    let is_alike = |(own, theirs): &(&String, &String)| {
        !own.is_empty() && !theirs.is_empty() && Sort::of_cell(own) == Sort::of_cell(theirs)
    };
    let is_like =
        |last: &Vec<String>| 2 * cells.iter().zip(last).filter(is_alike).count() > count(last);
    let is_total = has_label(cells) || has_word(cells) && has_gap(cells, last);
    !is_total && last.map_or(count(cells) > 1, is_like)
}
