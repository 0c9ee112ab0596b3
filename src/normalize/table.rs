//! The cells of CSV rows and of sheets, into the columns of the root table.

use super::csv_columns::take_block;
use super::rows::{Row, Rows, Slot};
use crate::error::{Error, Result};
use crate::format::csv::{Grid, Layout, Splitter, first_row};
use crate::format::sheet::{Block, Cell};
use crate::format::table::{
    Expected, Header, Sort, Source, Speller, Spelling, check_not_subtotal, may_be_grouped,
    minds_subtotals, total_word,
};
use crate::format::{Fault, Input};
use crate::schema::number::Number;
use crate::schema::{ColumnType, Value, variant_name};

/// The most rows that are taken one by one before a block is tried again.
const LONGEST_PAUSE: usize = 4096;

#[derive(Default)]
pub struct TableWalker {
    /// The file that `columns` are for, and its sheet.
    source: (String, Option<String>),
    names: Vec<String>,
    /// None for a column that the job leaves out.
    columns: Vec<Option<Column>>,
    grid: Grid,
}

pub struct Column {
    pub slot: Slot,
    is_hinted: bool,
    speller: Speller,
}

impl TableWalker {
    pub fn csv(
        &mut self,
        rows: &mut Rows,
        text: &str,
        layout: &Layout,
        file: &Input,
    ) -> Result<(), Fault> {
        let source = self.enter(rows, file, &layout.header)?;
        match layout.dialect.quotes_all {
            true => self.csv_rows::<true>(rows, text, layout, source),
            false => self.csv_rows::<false>(rows, text, layout, source),
        }
    }

    #[inline(never)]
    fn csv_rows<const QUOTED: bool>(
        &mut self,
        rows: &mut Rows,
        text: &str,
        layout: &Layout,
        source: Source,
    ) -> Result<(), Fault> {
        let (mut splitter, columns) =
            (Splitter::new(text, layout.dialect), &mut self.columns[..layout.header.names.len()]);
        let nulls = &source.study.resource.reading.null_values[..];
        let takes_numbers = nulls.is_empty() && splitter.can_take_numbers();
        let may_have_subtotal =
            minds_subtotals(source.study.resource) && total_word(text).is_some();
        // A first row finds the columns. Each block that fails lengthens the pause.
        let (mut pause, mut waiting) = (1, if may_have_subtotal { usize::MAX } else { 1 });
        while layout.has_row(&mut splitter) {
            if waiting == 0 {
                if take_block(rows, (&mut splitter, layout), columns, &mut self.grid) {
                    pause = 1;
                    continue;
                }
                pause = LONGEST_PAUSE.min(16 * pause);
                waiting = pause;
            }
            waiting -= 1;
            let (at, filtered) = (splitter.at, rows.filtered);
            csv_row::<QUOTED>(rows, &mut splitter, columns, (takes_numbers, nulls), &source)
                .map_err(|error| Fault { at, error })?;
            let line = || &text[at..splitter.at.min(text.len())];
            let cells = || first_row(line().as_bytes(), layout.dialect);
            if may_have_subtotal && rows.filtered == filtered && total_word(line()).is_some() {
                check_kept_row(rows, &cells(), &layout.header)
                    .map_err(|error| Fault { at, error })?;
            }
            rows.end_record(at, || as_json(&layout.header, cells()));
        }
        Ok(())
    }

    pub fn sheet(&mut self, rows: &mut Rows, block: &Block, file: &Input) -> Result<(), Fault> {
        let source = self.enter(rows, file, &block.header)?;
        for row in &block.rows {
            let (at, filtered) = (row.number, rows.filtered);
            self.sheet_row(rows, at, &row.cells, source).map_err(|error| Fault { at, error })?;
            if minds_subtotals(source.study.resource) && rows.filtered == filtered {
                check_kept_row(rows, &row.texts(), &block.header)
                    .map_err(|error| Fault { at, error })?;
            }
            rows.end_record(at, || as_json(&block.header, row.texts()));
        }
        Ok(())
    }

    pub fn has_met(&self, name: &str) -> bool {
        self.columns.iter().flatten().any(|column| column.slot.name == name)
    }

    fn enter<'a>(
        &mut self,
        rows: &Rows<'a>,
        file: &'a Input,
        header: &'a Header,
    ) -> Result<Source<'a>, Fault> {
        let source = Source { study: rows.context.study, file, header };
        if self.source.0 != file.name || self.source.1 != header.sheet {
            if self.names != header.names {
                (self.names, self.columns) = (header.names.clone(), Vec::new());
            }
            for (index, column) in self.columns.iter_mut().enumerate() {
                column.iter_mut().for_each(|column| column.speller = Speller::new(index));
            }
            self.widen(header.names.len(), rows, source)
                .and_then(|()| source.notice_mark())
                .map_err(|error| Fault { at: 0, error })?;
            self.source = (file.name.clone(), header.sheet.clone());
        }
        Ok(source)
    }

    fn widen(
        &mut self,
        width: usize,
        rows: &Rows,
        Source { study, header, .. }: Source,
    ) -> Result<()> {
        for index in self.columns.len()..width {
            let slot = Slot::of_header(&header.name(index), rows.context.task.resource)?;
            self.columns.push(slot.map(|slot| {
                Column {
                    is_hinted: study
                        .resource
                        .hints
                        .iter()
                        .any(|hint| hint.column == slot.name && hint.data_type.is_some()),
                    slot,
                    speller: Speller::new(index),
                }
            }));
        }
        Ok(())
    }

    fn sheet_row(
        &mut self,
        rows: &mut Rows,
        at: usize,
        cells: &[(usize, Cell)],
        source: Source,
    ) -> Result<()> {
        let Some(mut row) = rows.open_root(at)? else { return Ok(()) };
        let nulls = &source.study.resource.reading.null_values[..];
        for (index, cell) in cells {
            self.widen(index + 1, rows, source)?;
            let Some(column) = &mut self.columns[*index] else { continue };
            match cell {
                Cell::Text(text) => column.put(rows, &mut row, text, (true, nulls), &source)?,
                _ if !nulls.is_empty() && nulls.contains(&cell.text()) => {}
                // It is no value of the column, and must not decide the column's type.
                Cell::Error(error) => {
                    let mut variant = Slot::new(variant_name(&column.slot.name, &ColumnType::Text));
                    rows.put(&mut row, &mut variant, Value::Text(error))?;
                }
                _ if cell
                    .value()
                    .is_some_and(|value| rows.put_plainly(&row, &column.slot, value)) => {}
                _ => rows.put(&mut row, &mut column.slot, Value::Cell(&cell.text()))?,
            }
        }
        rows.close(row)
    }
}

#[inline(always)]
fn csv_row<const QUOTED: bool>(
    rows: &mut Rows,
    splitter: &mut Splitter,
    columns: &mut [Option<Column>],
    (takes_numbers, nulls): (bool, &[String]),
    source: &Source,
) -> Result<()> {
    let start = splitter.at;
    // A row of empty cells is what a spreadsheet makes of a blank line.
    if splitter.starts_empty() && splitter.skips_empty_row()? {
        return Ok(());
    }
    let Some(mut row) = rows.open_root(start)? else { return splitter.rest_of_row().map(drop) };
    let (width, mut columns) = (columns.len(), columns.iter_mut());
    loop {
        let (cell, ends_row);
        match columns.next() {
            Some(Some(column)) => {
                let is_number = rows.type_of(&column.slot).is_some_and(Column::holds_numbers);
                if is_number && takes_numbers && column.take_number::<QUOTED>(rows, &row, splitter)
                {
                    continue;
                }
                (cell, ends_row) = splitter.cell()?;
                cell.map_or(Ok(()), |cell| {
                    column.put(rows, &mut row, cell, (is_number, nulls), source)
                })?;
            }
            Some(None) => ends_row = splitter.cell()?.1,
            None if splitter.rest_of_row()? => return Err(ragged("more", width)),
            None => break,
        }
        if ends_row {
            break;
        }
    }
    if width - columns.len() < source.header.width {
        return Err(ragged("fewer", source.header.width));
    }
    rows.close(row)
}

impl Column {
    #[inline(always)]
    pub fn holds_numbers(data_type: &ColumnType) -> bool {
        matches!(data_type, ColumnType::Bigint | ColumnType::Double)
    }

    #[inline(always)]
    fn is_plain(&self, cell: &[u8]) -> bool {
        !may_be_grouped(cell) || self.speller.takes_points
    }

    #[inline(always)]
    fn take_number<const QUOTED: bool>(
        &self,
        rows: &mut Rows,
        row: &Row,
        splitter: &mut Splitter,
    ) -> bool {
        splitter.take_number::<QUOTED>(self.mark(), |number, digits| {
            self.number(number, digits)
                .is_some_and(|value| rows.put_plainly(row, &self.slot, value))
        })
    }

    #[inline(always)]
    pub fn mark(&self) -> u8 {
        self.speller.bare_mark()
    }

    /// None if the digits may mean another number.
    #[inline(always)]
    pub fn number(&self, number: Number, digits: &[u8]) -> Option<Value<'static>> {
        match number {
            Number::Int(int) => Some(Value::Int(int)),
            Number::Double(double) => self.is_plain(digits).then_some(Value::Double(double, "")),
        }
    }

    /// False unless the cell stands for null, or its column takes it as it is written.
    #[inline(always)]
    pub fn put_plainly(
        &self,
        rows: &mut Rows,
        row: &Row,
        cell: &str,
        (may_be_number, nulls): (bool, &[String]),
    ) -> bool {
        nulls.iter().any(|word| word == cell.trim())
            || (!may_be_number || self.is_plain(cell.as_bytes()))
                && rows.put_plainly(row, &self.slot, Value::Cell(cell))
    }

    /// Stores a cell that is spelled as its column has settled on, and so asks nothing.
    #[inline(never)]
    pub fn put_as_before(&mut self, rows: &mut Rows, row: &Row, cell: &str) -> bool {
        let known = rows.type_of(&self.slot);
        if !matches!(known, Some(ColumnType::Decimal { .. })) {
            let plain =
                known.and_then(Sort::of_type).and_then(|_| self.speller.read_as_before(cell));
            return plain
                .is_some_and(|plain| rows.put_plainly(row, &self.slot, Value::Cell(plain)));
        }
        let plain = match self.mark() {
            b'.' if self.is_plain(cell.as_bytes()) && !cell.contains(',') => Some(cell),
            _ => self.speller.read_as_before(cell),
        };
        plain.is_some_and(|plain| rows.put_as_given(row, &self.slot, Value::Cell(plain)))
    }

    #[inline(always)]
    fn put(
        &mut self,
        rows: &mut Rows,
        row: &mut Row,
        cell: &str,
        doubts: (bool, &[String]),
        source: &Source,
    ) -> Result<()> {
        let is_done = self.put_plainly(rows, row, cell, doubts);
        if is_done { Ok(()) } else { self.respell(rows, row, cell, *source) }
    }

    /// A column of text gets every cell as it is written, and so does a variant of text.
    #[inline(never)]
    fn respell(
        &mut self,
        rows: &mut Rows,
        row: &mut Row,
        cell: &str,
        source: Source,
    ) -> Result<()> {
        if self.put_as_before(rows, row, cell) {
            return Ok(());
        }
        let (is_new, is_blank) = (!rows.find(row.table, &mut self.slot), cell.trim().is_empty());
        // Whether a blank is text depends on a column that an earlier chunk may be adding.
        rows.needs_turn |= is_new && is_blank;
        let (data_type, is_open) = match is_new {
            true => (rows.family.lesson(row.table, &self.slot.name).filter(|_| !is_blank), true),
            false => (
                Some(&rows.family.column(self.slot.id).data_type),
                rows.family.is_open(self.slot.id),
            ),
        };
        let (sort, data_type) = (data_type.map(Sort::of_type), data_type.cloned());
        if sort == Some(None) || row.is_dropped {
            return rows.put(row, &mut self.slot, Value::Cell(cell));
        }
        let expected = Expected { sort: sort.flatten(), is_open, is_hinted: self.is_hinted };
        let spelling = self.speller.read(cell, expected, source)?;
        let plain = Value::Cell(&self.speller.plain);
        let stays_text = || match data_type.as_ref().filter(|_| !is_open) {
            Some(own) => {
                plain.fit(own, &mut Vec::new()).is_none()
                    && plain.variant_type() == ColumnType::Text
            }
            None => plain.first_type() == ColumnType::Text,
        };
        match spelling {
            Spelling::Null => Ok(()),
            Spelling::Plain if rows.put_plainly(row, &self.slot, plain) => Ok(()),
            Spelling::Plain if !stays_text() => rows.put(row, &mut self.slot, plain),
            _ => rows.put(row, &mut self.slot, Value::Cell(cell)),
        }
    }
}

/// For a row that the job's `filter` has let through. A preview comes before that.
fn check_kept_row(
    Rows { family, context, .. }: &Rows,
    cells: &[String],
    header: &Header,
) -> Result<()> {
    let resource = context.task.resource;
    let holds_text = |name: &str| {
        let id = family.find_table(&resource.table).and_then(|root| family.find_column(root, name));
        id.is_none_or(|id| family.column(id).data_type == ColumnType::Text)
    };
    if context.is_preview {
        Ok(())
    } else {
        check_not_subtotal(cells, header, resource, holds_text)
    }
}

fn as_json(header: &Header, cells: Vec<String>) -> String {
    let members = cells.into_iter().enumerate().map(|(index, cell)| (header.name(index), cell));
    serde_json::Value::from_iter(members).to_string()
}

#[cold]
fn ragged(comparison: &str, width: usize) -> Error {
    let hint = match comparison {
        "more" => {
            "a cell that holds the separator needs quotes; if the file's layout was misjudged, set `delimiter`, `quoting` or `skip_rows`"
        }
        _ => {
            "the file may be cut short; leave out a footer with `skip_footer`, or take the missing cells as null with allow_short_rows = true"
        }
    };
    Error::input(format!("the row has {comparison} cells than the header's {width}"))
        .with_hint(hint)
}
