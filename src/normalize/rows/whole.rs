//! Root rows that are taken as whole columns, since none of them needs a look of its own.

use std::ops::Range;

use super::{Links, Rows};
use crate::schema::TableId;

impl Rows<'_> {
    /// Whether no row of the root table gets a value of its own from us, or may be left out.
    pub fn takes_columns(&self, table: TableId) -> bool {
        matches!(self.tables[table].links, Links { root: None, place: None, .. })
            && self.gate.is_none()
            && self.context.task.resource.transform.is_none()
            && !self.context.is_preview
    }

    /// The root table, if it is there and takes whole columns.
    pub fn plain_root(&self) -> Option<TableId> {
        let table = (self.root.epoch == self.epoch).then_some(self.root.id)?;
        (self.takes_columns(table) && self.whereabouts.folders.is_empty()).then_some(table)
    }

    /// Closes the newest rows, unless one of them may fail a demand.
    pub fn close_all(&mut self, table: TableId, rows: Range<usize>) -> bool {
        let are_met = self.tables[table].demands.iter().all(|(slot, demand)| {
            let cells = self.family.find_column(table, &slot.name).map(|id| &self.cells[id]);
            match cells.filter(|cells| cells.free_row > rows.start) {
                Some(cells) => demand.is_met_by(&cells.data_type, cells.fills(&rows), || {
                    cells.bounds_of_last(rows.len())
                }),
                None => demand.is_met_by_nulls(),
            }
        });
        if are_met {
            self.tables[table].count = rows.end;
            self.fill_stamps(table, rows);
        }
        are_met
    }

    pub fn fill_stamps(&mut self, table: TableId, rows: Range<usize>) {
        for &stamp in &self.tables[table].links.stamps {
            rows.clone().for_each(|row| self.cells[stamp].push(row, self.now));
        }
    }
}
