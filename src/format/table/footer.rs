//! Notices a row of totals. A sum that is loaded as data doubles every later sum.

use super::Sort;
use super::header::preview;
use crate::error::{Error, Result};

const MAX_REMARKS: usize = 3;
const LABELS: &str = "total,totals,grand total,sum,*,**,summe,gesamt,gesamtsumme,ergebnis,gesamtergebnis,\
    endsaldo,summa,totale,totaal,total général,total general";

/// `rows` go backwards from the end. Remarks without numbers may stand below the totals.
pub fn check_last_rows(rows: impl Iterator<Item = Vec<String>>) -> Result<()> {
    let has_number =
        |cells: &[String]| cells.iter().any(|cell| Sort::of_cell(cell) == Some(Sort::Number));
    let last = rows.take(MAX_REMARKS + 1).zip(1..).find(|(cells, _)| has_number(cells));
    let Some((cells, count)) = last else { return Ok(()) };
    let first = cells.iter().find(|cell| !cell.is_empty());
    let label = first
        .and_then(|cell| cell.split([':', '(']).next())
        .unwrap_or_default()
        .trim()
        .to_lowercase();
    if !LABELS.split(',').any(|known| known == label) {
        return Ok(());
    }
    Err(Error::input(format!(
        "a row at the end ({}) may be a total, and not data",
        preview(&cells)
    ))
    .with_hint(format!("set skip_footer = {count} to leave it out, or 0 to load it")))
}
