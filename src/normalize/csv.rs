//! CSV rows into the root table.

use std::sync::Arc;

use super::rows::{Rows, Slot};
use crate::error::{Error, Result};
use crate::format::Fault;
use crate::format::csv::{Header, Splitter, filled, first_row};
use crate::schema::Value;
use crate::schema::number::Number;

#[derive(Default)]
pub struct CsvWalker {
    header: Option<Arc<Header>>,
    /// None for a column that the job leaves out.
    columns: Vec<Option<Slot>>,
}

impl CsvWalker {
    pub fn rows(&mut self, rows: &mut Rows, text: &str, header: &Arc<Header>) -> Result<(), Fault> {
        if self.header.as_ref() != Some(header) {
            let columns =
                header.names.iter().map(|name| Slot::of_header(name, rows.context.task.resource));
            self.columns =
                columns.collect::<Result<_>>().map_err(|error| Fault { at: 0, error })?;
            self.header = Some(header.clone());
        }
        let (mut splitter, width) = (Splitter::new(text, header.dialect), filled(&header.names));
        while splitter.has_row() {
            let at = splitter.at;
            self.row(rows, &mut splitter, width).map_err(|error| Fault { at, error })?;
            rows.end_record(at, || {
                let cells =
                    first_row(&text.as_bytes()[at..splitter.at.min(text.len())], header.dialect);
                serde_json::Value::from_iter(header.names.iter().cloned().zip(cells)).to_string()
            });
        }
        Ok(())
    }

    #[inline(always)]
    fn row(&mut self, rows: &mut Rows, splitter: &mut Splitter, width: usize) -> Result<()> {
        let start = splitter.at;
        let mut is_empty = true;
        let mut ends_row = false;
        // A row of empty cells is what a spreadsheet makes of a blank line.
        if splitter.starts_empty() {
            while is_empty && !ends_row {
                let cell = splitter.cell()?;
                (is_empty, ends_row) = (cell.0.is_none(), cell.1);
            }
            if is_empty {
                return Ok(());
            }
            (splitter.at, ends_row) = (start, false);
        }
        let mut row = rows.open_root()?;
        let mut count = 0;
        while !ends_row {
            if let (Some(Some(column)), Some(row)) = (self.columns.get(count), &row)
                && rows.takes_numbers(column)
                && splitter.take_number(|number| match number {
                    Number::Int(int) => rows.put_plainly(row, column, Value::Int(int)),
                    Number::Double(double) => {
                        rows.put_plainly(row, column, Value::Double(double, ""))
                    }
                })
            {
                count += 1;
                continue;
            }
            let cell;
            (cell, ends_row) = splitter.cell()?;
            match (cell, self.columns.get_mut(count), &mut row) {
                (Some(cell), Some(Some(column)), Some(row)) => {
                    rows.put(row, column, Value::Cell(cell))?
                }
                (Some(_), None, _) => return Err(ragged("more", width)),
                _ => {}
            }
            count += 1;
        }
        if count < width {
            return Err(ragged("fewer", width));
        }
        row.map_or(Ok(()), |row| rows.close(row))
    }
}

#[cold]
fn ragged(comparison: &str, width: usize) -> Error {
    Error::input(format!("the row has {comparison} cells than the header's {width}")).with_hint(
        "a cell that holds the separator or a line break needs quotes; if the separator or the header was misjudged, set `delimiter` or `skip_rows`",
    )
}
