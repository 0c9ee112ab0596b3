//! Takes back the rows that a contract or the cursor turns down after their values are in.

use std::sync::Arc;

use super::{Row, Rows};
use crate::schema::{Mark, TableId};

/// The schema, how many rows each table had, and how many rejects there were.
pub type Undo = (Mark, Vec<usize>, usize);

impl Rows<'_> {
    #[inline(always)]
    pub(super) fn undo_point(&self, is_needed: bool) -> Option<Box<Undo>> {
        if !(is_needed || self.discards_rows) {
            return None;
        }
        let counts = self.tables.iter().map(|table| table.count).collect();
        Some(Box::new((self.family.mark(), counts, self.rejects.len())))
    }

    /// Removes a row, the rows below it, and whatever they added to the schema.
    pub(super) fn take_back(&mut self, row: Row) {
        let Some((mark, counts, rejects)) = row.undo.map(|undo| *undo) else { return };
        if row.is_dropped || self.is_strict || self.gate.as_ref().is_some_and(|gate| gate.is_text())
        {
            self.undo_schema(mark);
        } else if self.family.mark() != mark {
            self.unwanted_since.get_or_insert(mark);
        }
        for (id, count) in
            (0..self.tables.len()).zip(counts.into_iter().chain(std::iter::repeat(0)))
        {
            if std::mem::replace(&mut self.tables[id].count, count) != count || id == row.table {
                self.cut_back(id, count);
            }
        }
        self.digest_below = row.digest_beside;
        self.breach.take_if(|_| row.table == self.root.id);
        let cause = self.rejects.drain(rejects..).next_back().filter(|_| row.is_dropped);
        self.rejects.extend(cause);
        self.skipped_by_cursor += u64::from(!row.is_dropped);
    }

    pub fn undo_schema(&mut self, mark: Mark) {
        if self.family.mark() != mark {
            Arc::make_mut(&mut self.family).undo(mark);
            self.cells.truncate(self.family.column_count());
            self.tables.truncate(self.family.tables().len());
            self.epoch += 1;
            // An earlier chunk may be adding the same columns, and they would then have stayed.
            self.needs_turn = true;
        }
    }

    /// Forgets the values of a table from the row `count` on.
    pub fn cut_back(&mut self, table: TableId, count: usize) {
        let columns = &self.family.tables()[table].columns;
        columns.iter().for_each(|&column| self.cells[column].truncate(count));
    }
}
