//! Printing that reads without colour, survives a closed pipe and passes on no control codes.

use std::fmt::Display;
use std::io::Write;

use serde::Serialize;

use crate::error::{Error, Kind, Result};

pub fn print(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", harmless(text));
}

pub fn say(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", harmless(text));
}

/// Prints a result as one line of JSON, or as `describe` words it.
pub fn show<T: Serialize>(
    result: &T,
    json: bool,
    describe: impl FnOnce(&T) -> String,
) -> Result<()> {
    let text = if json { serde_json::to_string(result)? } else { describe(result) };
    if !text.is_empty() {
        print(text);
    }
    Ok(())
}

/// File names come from outside, and could otherwise steer the terminal.
pub fn harmless(text: impl Display) -> String {
    text.to_string()
        .replace(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'), "\u{fffd}")
}

/// Columns two spaces apart. Those listed in `right` are aligned to the right.
pub fn table(rows: &[Vec<String>], right: &[usize]) -> String {
    table_within(&mut Vec::new(), rows, right)
}

/// For a table that is printed in parts. `widths` grow to fit.
pub fn table_within(widths: &mut Vec<usize>, rows: &[Vec<String>], right: &[usize]) -> String {
    for row in rows {
        widths.resize(row.len(), 0);
        widths
            .iter_mut()
            .zip(row)
            .for_each(|(width, cell)| *width = cell.chars().count().max(*width));
    }
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&*widths).enumerate().map(|(column, (cell, &width))| {
            let padding = " ".repeat(width - cell.chars().count());
            if right.contains(&column) { padding + cell } else { format!("{cell}{padding}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn heading(titles: &[&str]) -> Vec<Vec<String>> {
    vec![titles.iter().map(|&title| title.to_owned()).collect()]
}

/// Says all but the gravest error, which is left to set the exit status.
pub fn fail_with(mut errors: Vec<Error>) -> Result<()> {
    errors.sort_by_key(|error| error.kind == Kind::Usage);
    let last = errors.pop();
    errors.iter().for_each(|error| say(format!("{error}\n")));
    last.map_or(Ok(()), Err)
}
