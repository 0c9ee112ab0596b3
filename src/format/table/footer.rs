//! The rows at the end that are no data. A sum that is loaded as data doubles every later sum.

use std::iter::Peekable;

use super::Sort;
use super::header::{count, preview};
use crate::error::Error;
use crate::format::{Fault, Input, Study};
use crate::job::Footer;

const MAX_REMARKS: usize = 3;
/// These mark a total even as one word of a longer label.
const WORDS: &str = "total,totals,subtotal,summe,zwischensumme,gesamt,gesamtsumme,totale,totaal";
const LABELS: &str =
    "grand total,sum,*,**,ergebnis,gesamtergebnis,endsaldo,summa,total général,total general";

/// How many rows to leave out. `rows` go backwards from the end, and so does a fault's place, from 1.
pub fn footer_rows(
    rows: impl Iterator<Item = Vec<String>>,
    file: &Input,
    study: &Study,
) -> Result<usize, Fault> {
    let mut rows = rows.peekable();
    match study.resource.reading.skip_footer {
        None => last_total(&mut rows).map_or(Ok(0), |(at, cells)| {
            let cause = format!("a row at the end ({}) may be a total, and not data", preview(&cells));
            let hint = "set skip_footer = \"totals\" to leave it out of the files that have one, or 0 to load it";
            Err(Fault { at, error: Error::input(cause).with_hint(hint) })
        }),
        Some(Footer::Totals(_)) => {
            let mut dropped = 0;
            while let Some((rows, cells)) = last_total(&mut rows) {
                let note = format!("{}: left out a row of totals ({})", file.name, preview(&cells));
                // Rows with the same words share a note.
                let words = Vec::from_iter(cells.iter().filter(|cell| !is_number(cell)));
                study.note(&format!("totals {words:?}"), note);
                dropped += rows;
            }
            Ok(dropped)
        }
        Some(Footer::Rows(number)) => {
            let dropped = Vec::from_iter(rows.by_ref().take(number));
            if let Some(cells) = dropped.iter().rfind(|cells| is_data(cells, rows.peek())) {
                let note = format!(
                    "{}: `skip_footer` left out a row that looks like data ({}); skip_footer = \"totals\" leaves out only totals",
                    file.name,
                    preview(cells)
                );
                study.note(&format!("footer {}", file.name), note);
            }
            Ok(dropped.len())
        }
    }
}

/// With how many rows that and the remarks below it take. A remark has no number.
fn last_total(
    rows: &mut Peekable<impl Iterator<Item = Vec<String>>>,
) -> Option<(usize, Vec<String>)> {
    let mut last = (1..=MAX_REMARKS + 1).zip(rows.by_ref());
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
    WORDS.split(',').chain(LABELS.split(',')).any(|known| known == label)
}

/// As in `ACME Total`, with nothing but numbers after it.
fn has_word(cells: &[String]) -> bool {
    label(cells).split_whitespace().any(|word| WORDS.split(',').any(|known| known == word))
        && cells.iter().filter(|cell| !cell.is_empty()).skip(1).all(|cell| is_number(cell))
}

/// A product called `Colgate Total` would fill the cells that the row above it fills.
fn has_gap(cells: &[String], above: Option<&Vec<String>>) -> bool {
    let mut filled = above.into_iter().flatten().enumerate().filter(|(_, cell)| !cell.is_empty());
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
