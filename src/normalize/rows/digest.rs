//! What a cursor knows a row by.

use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use super::{Links, Row, Rows};
use crate::schema::{ColumnId, Stored};

impl Rows<'_> {
    /// The same for the same values, whatever their order and whichever columns the table has.
    /// Seals keep these, so the function is part of their format.
    pub fn digest(&self, row: &Row) -> u64 {
        if !self.has_digests {
            return 0;
        }
        let sum = self.digest_below.wrapping_add(self.digest_of_cells(row));
        hash(
            &(u128::from(sum) << 64 | row.position as u128).to_le_bytes(),
            self.family.tables()[row.table].seed,
        )
    }

    pub fn digest_of_cells(&self, row: &Row) -> u64 {
        let (table, Links { root, stamps, place, child, root_id }) =
            (&self.family.tables()[row.table], &self.tables[row.table].links);
        let is_link = |id: &ColumnId| {
            root.is_some_and(|ids| ids.contains(id))
                || child.is_some_and(|ids| ids.contains(id))
                || stamps.contains(id)
                || place.is_some_and(|ids| ids.contains(&Some(*id)))
                || *root_id == Some(*id)
        };
        let of_cell = |&id: &ColumnId| self.cell_digest(id, row.index);
        table
            .columns
            .iter()
            .filter(|id| !is_link(id))
            .filter_map(of_cell)
            .fold(0, u64::wrapping_add)
    }

    pub fn cell_digest(&self, id: ColumnId, row: usize) -> Option<u64> {
        let (cells, seed) = (&self.cells[id], self.family.seed(id));
        Some(match cells.value_of(row)? {
            _ if cells.nested.is_some() => hash(&cells.json_of(row)?, seed),
            _ if self.family.inner(id).is_some() => seed,
            value => value_digest(value, seed),
        })
    }
}

pub fn value_digest(value: Stored, seed: u64) -> u64 {
    match value {
        Stored::Word(word) => hash(&word.to_le_bytes(), seed),
        Stored::Bytes(bytes) => hash(bytes, seed),
    }
}
