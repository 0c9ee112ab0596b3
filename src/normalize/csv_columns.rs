//! Takes a block of CSV rows a column at a time, if none of its cells asks anything. No cell then
//! waits for the one before it, and each loop meets one type.

use super::rows::Rows;
use super::table::Column;
use crate::format::csv::{Grid, GridColumn, Layout, Splitter};
use crate::package::Cells;
use crate::schema::{ColumnType, TableId, number};

/// Stores the next block. If it cannot, it stores nothing and leaves the splitter where it was.
pub fn take_block(
    rows: &mut Rows,
    (splitter, layout): (&mut Splitter, &Layout),
    columns: &mut [Option<Column>],
    grid: &mut Grid,
) -> bool {
    let Some(table) = rows.plain_root() else { return false };
    let (start, first) = (splitter.at, rows.count(table));
    grid.fill(splitter, layout);
    let is_taken = grid.rows() > 0
        && columns.iter_mut().enumerate().all(|(index, column)| {
            let cells = grid.column(splitter, index, first);
            column.as_mut().is_none_or(|column| take_column(rows, table, column, cells))
        })
        && rows.close_all(table, first..first + grid.rows());
    if !is_taken {
        splitter.at = start;
        rows.cut_back(table, first);
    }
    is_taken
}

fn take_column(rows: &mut Rows, table: TableId, column: &mut Column, cells: GridColumn) -> bool {
    let nulls = &rows.context.task.resource.reading.null_values[..];
    let (first, mut row) = (rows.count(table), rows.open(table, 0, None));
    if rows.type_of(&column.slot).is_some() {
        let own = &mut rows.cells[column.slot.id];
        // Another header has the same name.
        if own.free_row > first {
            return false;
        }
        if nulls.is_empty() && take_bare(own, column, cells) {
            return true;
        }
        own.truncate(first);
    }
    let may_be_number = rows.type_of(&column.slot).is_some_and(Column::holds_numbers);
    cells.texts().all(|(index, cell)| {
        row.index = index;
        column.put_plainly(rows, &row, cell, (may_be_number, nulls))
            || column.put_as_before(rows, &row, cell)
    })
}

/// Text, and numbers in their shortest spelling.
#[inline(never)]
fn take_bare(own: &mut Cells, column: &Column, cells: GridColumn) -> bool {
    match own.data_type {
        ColumnType::Text => {
            cells.starts().for_each(|(row, text, length)| own.push_start(row, text, length));
            true
        }
        ColumnType::Bigint => take_numbers::<false>(own, column, cells).is_some(),
        ColumnType::Double => take_numbers::<true>(own, column, cells).is_some(),
        _ => false,
    }
}

#[inline(always)]
fn take_numbers<const IS_DOUBLE: bool>(
    own: &mut Cells,
    column: &Column,
    cells: GridColumn,
) -> Option<()> {
    let data_type = if IS_DOUBLE { &ColumnType::Double } else { &ColumnType::Bigint };
    for (row, text, length) in cells.starts() {
        let (number, end) = number::parse_start_with(column.mark(), text, true)?;
        let value = column.number(number, &text[..length]).filter(|_| end == length)?;
        own.push(row, value.fit_plainly(data_type)?);
    }
    Some(())
}
