//! Workbooks. A thread of its own reads the sheets, and hands on their rows in blocks.

mod cell;
mod workbook;

use std::sync::Arc;
use std::sync::mpsc::Receiver;

pub use cell::{Cell, Row};

use super::table::{Header, Sample, SampleRow, footer_rows};
use super::{Input, Outlet, Study, batches, decoded};
use crate::error::{At, Result};
use crate::job::{MAX_SKIPPED_ROWS, Reading, Resource};
use workbook::{choose, damaged, each_row, open};

/// What a cell counts for, where sizes are in bytes.
const CELL_BYTES: usize = 16;

pub struct Block {
    pub header: Arc<Header>,
    pub rows: Vec<Row>,
}

enum Message {
    /// With the other sheets, if it was picked from among them.
    Start(String, Vec<String>),
    Rows(Vec<Row>),
    /// Enough of them for any footer.
    LastRows(Vec<Row>),
}

pub struct Reader {
    messages: Receiver<Result<Message>>,
    sheet: String,
    header: Option<Arc<Header>>,
}

impl Block {
    pub fn size(&self) -> u64 {
        self.rows.iter().map(|row| (row.cells.len() * CELL_BYTES) as u64).sum()
    }
}

impl Reader {
    /// Reads the sheet `only`, or those that the job means.
    pub fn open(
        file: &Input,
        resource: &Resource,
        only: Option<&str>,
        chunk_bytes: usize,
    ) -> Result<Self> {
        let (file, mut reading) = (file.clone(), resource.reading.clone());
        if let Some(only) = only {
            reading.sheets = vec![only.to_owned()];
        }
        let messages = batches::spawn(move |outlet| {
            decoded(damaged, || send_sheets(&file, &reading, chunk_bytes / CELL_BYTES, outlet))
        })?;
        Ok(Self { messages, sheet: String::new(), header: None })
    }

    pub fn next(&mut self, file: &Input, study: &Study) -> Result<Option<Block>> {
        let reading = &study.resource.reading;
        loop {
            let (mut rows, is_last) = match self.messages.recv().ok().transpose()? {
                None => return Ok(None),
                Some(Message::Rows(rows)) => (rows, false),
                Some(Message::LastRows(rows)) => (rows, true),
                Some(Message::Start(sheet, others)) => {
                    if !others.is_empty() {
                        study.detected(format!("sheet = {sheet:?}"), file);
                        let note = format!(
                            "{}: left out `{}`, where there is no table",
                            file.name,
                            others.join("`, `")
                        );
                        study.note(&others.join("\0"), note);
                    }
                    (self.sheet, self.header) = (sheet, None);
                    continue;
                }
            };
            let place = format!("sheet `{}`", self.sheet);
            let header = match &self.header {
                Some(header) => header.clone(),
                None => {
                    let (header, skipped) = sample(&rows, reading).header(study).at(&place)?;
                    rows.drain(..skipped);
                    header.report(file, study);
                    let header = Header { sheet: Some(self.sheet.clone()), ..header };
                    self.header.insert(Arc::new(header)).clone()
                }
            };
            if is_last {
                let footer = footer_rows(rows.iter().rev().map(Row::texts), file, study);
                rows.truncate(rows.len() - footer.map_err(|fault| fault.error.at(&place))?);
            }
            return Ok(Some(Block { header, rows }));
        }
    }
}

fn sample(rows: &[Row], reading: &Reading) -> Sample {
    let rows = &rows[..rows.len().min(Sample::rows_wanted(reading))];
    let mut texts = Vec::from_iter(rows.iter().map(Row::texts));
    let width = texts.iter().map(Vec::len).max().unwrap_or(0);
    texts.iter_mut().for_each(|cells| cells.resize(width, String::new()));
    let row = |(index, cells): (usize, _)| SampleRow {
        cells,
        lines_above: rows[index].number,
        is_set_apart: index > 0 && rows[index - 1].number + 1 < rows[index].number,
    };
    Sample(texts.into_iter().enumerate().map(row).collect())
}

fn send_sheets(
    file: &Input,
    reading: &Reading,
    block_cells: usize,
    outlet: &Outlet<Message>,
) -> Result<()> {
    let mut workbook = open(&file.path, file.size)?;
    let (sheets, others) = choose(&mut workbook, reading)?;
    for sheet in sheets {
        outlet.send(Message::Start(sheet.clone(), others.clone()))?;
        let (mut rows, mut cells) = (Vec::new(), 0);
        each_row(&mut workbook, &sheet, |row| {
            if row.number >= reading.skip_rows.unwrap_or(0) {
                cells += row.cells.len();
                rows.push(row);
            }
            if cells >= block_cells
                && rows.len() >= Sample::rows_wanted(reading) + 2 * MAX_SKIPPED_ROWS
            {
                let kept = rows.split_off(rows.len() - MAX_SKIPPED_ROWS);
                outlet.send(Message::Rows(std::mem::replace(&mut rows, kept)))?;
                cells = 0;
            }
            Ok(true)
        })
        .at(format!("sheet `{sheet}`"))?;
        outlet.send(Message::LastRows(rows))?;
    }
    Ok(())
}
