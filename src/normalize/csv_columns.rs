//! Takes a block of CSV rows a column at a time, if all its cells are plain. No cell then waits
//! for the one before it, and each loop meets one type.

use super::rows::Rows;
use super::table::Column;
use crate::format::csv::{Grid, Layout, Splitter};
use crate::schema::{ColumnType, TableId, Value, number};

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
    let mut places = columns.iter_mut().enumerate();
    let is_taken = grid.rows() > 0
        && places.all(|(index, column)| {
            let cells = grid.column(splitter, index);
            column.as_mut().is_none_or(|column| take_column(rows, table, column, cells))
        })
        && rows.close_all(table, first..first + grid.rows());
    if !is_taken {
        splitter.at = start;
        rows.cut_back(table, first);
    }
    is_taken
}

/// Each cell that is not empty comes with its row, and as its length in the text from its start on.
#[inline(never)]
fn take_column<'t>(
    rows: &mut Rows,
    table: TableId,
    column: &mut Column,
    cells: impl Iterator<Item = (usize, &'t str, usize)>,
) -> bool {
    let nulls = &rows.context.task.resource.reading.null_values[..];
    let (first, mut row) = (rows.count(table), rows.open(table, 0, None));
    let mut cells = cells
        .filter(|&(_, text, length)| !super::table::is_null(&text[..length], nulls))
        .map(|(index, text, length)| (first + index, text, length));
    match rows.type_of(&column.slot) {
        None => cells.next().is_none(),
        // Another header has the same name.
        Some(_) if rows.cells[column.slot.id].free_row > first => false,
        Some(ColumnType::Text) => {
            let own = &mut rows.cells[column.slot.id];
            cells.for_each(|(index, text, length)| own.push_start(index, text.as_bytes(), length));
            true
        }
        Some(ColumnType::Bigint | ColumnType::Double) => cells.all(|(index, text, length)| {
            row.index = index;
            let read = number::parse_start_with(column.mark(), text.as_bytes(), true);
            match read.filter(|&(_, own)| own == length) {
                Some((number, _))
                    if column.put_number(rows, &row, number, &text.as_bytes()[..length]) =>
                {
                    true
                }
                _ => column.put_as_before(rows, &row, &text[..length]),
            }
        }),
        Some(_) => cells.all(|(index, text, length)| {
            row.index = index;
            rows.put_plainly(&row, &column.slot, Value::Cell(&text[..length]))
                || column.put_as_before(rows, &row, &text[..length])
        }),
    }
}
