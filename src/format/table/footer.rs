//! The rows that are no data, mostly at the end. A sum that is loaded as data doubles every later sum.

use std::iter::Peekable;

use super::header::{count, filled, preview};
use super::{Header, Sort};
use crate::error::{Error, Result};
use crate::format::{Fault, Input, Study};
use crate::job::{Footer, Resource};
use crate::words;

const MAX_REMARKS: usize = 3;
/// These mark a total even as one word of a longer label.
const WORDS: [&str; 10] = [
    "total",
    "totals",
    "subtotal",
    "summe",
    "zwischensumme",
    "gesamt",
    "gesamtsumme",
    "totale",
    "totaal",
    "ergebnis",
];
const LABELS: &str =
    "grand total,sum,*,**,gesamtergebnis,endsaldo,summa,total général,total general";

/// How many rows to leave out. `rows` go backwards from the end, and so does a fault's place, from 1.
pub fn footer_rows(
    rows: impl Iterator<Item = Vec<String>>,
    file: &Input,
    study: &Study,
) -> Result<usize, Fault> {
    let (mut rows, resource) = (rows.peekable(), study.resource);
    let shown = |cells: &[String]| shown(cells, resource);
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

/// Files that have totals at their end may have them among the data too.
pub fn minds_subtotals(resource: &Resource) -> bool {
    matches!(resource.reading.skip_footer, Some(Footer::Totals(_)))
}

/// For a row above the footer. A product called `Colgate Total` would leave no column of text empty.
pub fn check_not_subtotal(
    cells: &[String],
    header: &Header,
    resource: &Resource,
    holds_text: impl Fn(&str) -> bool,
) -> Result<()> {
    let (label, column) = (label(cells), |at| resource.column_of(&header.name(at)));
    let Some(word) = total_word(&label).filter(|_| has_word(cells) && count(cells) > 1) else {
        return Ok(());
    };
    let gap = (0..filled(cells)).find(|&at| cells[at].is_empty() && holds_text(&column(at)));
    if gap.is_none() && !matches!(word, "subtotal" | "zwischensumme") {
        return Ok(());
    }
    let labelled = column(cells.iter().position(|cell| !cell.is_empty()).unwrap_or_default());
    let gap = gap.map_or_default(|at| format!(" AND {} IS NULL", column(at)));
    let cause = format!("this row{} may be a subtotal, and not data", shown(cells, resource));
    Err(Error::input(cause).with_hint(format!(
        r#"a job leaves such rows out with filter = "(CAST({labelled} AS TEXT) ~* '\\b{word}\\b'{gap}) IS NOT TRUE"; to load them, set `skip_footer` to a number of rows"#
    )))
}

/// The first word in a text that marks a total.
pub fn total_word(text: &str) -> Option<&'static str> {
    let mut words = text.split(|sign: char| !sign.is_alphanumeric());
    words.find_map(|word| WORDS.into_iter().find(|known| known.eq_ignore_ascii_case(word)))
}

/// Messages are stored, and must not keep a value that the job leaves out or replaces.
fn shown(cells: &[String], resource: &Resource) -> String {
    match resource.choice.takes_all() && resource.transform.is_none() {
        true => format!(" ({})", preview(cells)),
        false => String::new(),
    }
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
    total_word(&label(cells)).is_some()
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
