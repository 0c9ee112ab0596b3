//! Native structs and arrays. Their fields and elements are the columns of an inner table, so
//! they are typed, get variants and obey contracts as any column does.
//!
//! A struct's cell holds its row in the inner table, and an array's the range of its rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, StructArray, UInt64Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;

use super::rows::{Row, Rows, Slot};
use crate::error::Result;
use crate::package::take_each;
use crate::schema::{Column, ColumnId, Inference, Mark, Shape, Stored, TableId};

/// A struct or array that is being filled.
pub struct Nest {
    column: ColumnId,
    table: TableId,
    shape: Shape,
    first_row: usize,
    before: Mark,
    digest_before: u64,
    rejects_before: usize,
    is_misfit: bool,
}

#[derive(PartialEq)]
pub enum Filled {
    Done,
    /// An array has just got its type, and elements before that were read without it.
    Again,
    /// An element does not fit, so the value must be stored whole.
    Misfit,
}

impl Rows<'_> {
    /// None if the column is, or is to be, of another kind.
    #[inline]
    pub fn open_nest(
        &mut self,
        row: &Row,
        slot: &mut Slot,
        shape: Shape,
        may_create: bool,
    ) -> Result<Option<Nest>> {
        let before = self.family.mark();
        let column = match self.find(row.table, slot) {
            _ if row.is_dropped => return Ok(None),
            true => slot.id,
            // The contract judges its fields, and without any it is taken back.
            false if may_create => self.add_column(
                row.table,
                Column::new(&slot.name, shape.of_parts(&[])),
                Inference::Settled,
            )?,
            false => return Ok(None),
        };
        self.note_origin(row.table, column, slot);
        let inner = self
            .family
            .inner(column)
            .filter(|&inner| self.family.tables()[inner].shape == Some(shape));
        let Some(table) = inner else { return Ok(None) };
        if row.index < self.cells[column].free_row {
            return Err(self.two_values(row.table, column));
        }
        let (first_row, digest_before) = (self.count(table), self.digest_below);
        Ok(Some(Nest {
            column,
            table,
            shape,
            first_row,
            before,
            digest_before,
            rejects_before: self.rejects.len(),
            is_misfit: false,
        }))
    }

    #[inline]
    pub fn open_part(&mut self, nest: &Nest) -> Row {
        self.open(nest.table, self.count(nest.table) - nest.first_row, None)
    }

    #[inline]
    pub fn close_part(&mut self, owner: &mut Row, nest: &mut Nest, mut part: Row) -> Result<()> {
        owner.is_dropped |= std::mem::take(&mut part.is_dropped);
        nest.is_misfit |= part.is_misfit;
        self.close(part)
    }

    #[inline]
    pub fn close_nest(&mut self, row: &Row, nest: Nest) -> Filled {
        let is_blank = self.family.tables()[nest.table].columns.is_empty();
        let has_grown = nest.shape == Shape::List && self.family.mark() != nest.before;
        if !(nest.is_misfit || is_blank || has_grown) {
            let rows = self.count(nest.table) - nest.first_row;
            self.cells[nest.column]
                .push(row.index, Stored::Word((rows << 32 | nest.first_row) as u64));
            return Filled::Done;
        }
        self.digest_below = nest.digest_before;
        if (nest.is_misfit || !is_blank) && !row.is_dropped {
            self.rejects.truncate(nest.rejects_before);
        }
        if row.is_dropped {
            return Filled::Done;
        }
        if !nest.is_misfit && !is_blank {
            return Filled::Again;
        }
        if is_blank && self.context.task.shard.is_some() {
            let table = self.family.tables()[row.table].name.clone();
            self.blanks.insert((table, self.family.column(nest.column).name.clone()));
        }
        self.undo_schema(nest.before);
        if nest.is_misfit { Filled::Misfit } else { Filled::Done }
    }

    /// Gives a nested column the array that its cells point into.
    pub fn assemble(&mut self, id: ColumnId) -> Result<()> {
        let is_loose = self.cells[id].nested.is_none();
        let Some(table) = self.family.inner(id).filter(|_| is_loose) else { return Ok(()) };
        let (family, rows) = (self.family.clone(), self.count(table));
        let (mut fields, mut parts): (Vec<Field>, Vec<ArrayRef>) = Default::default();
        for &part in &family.tables()[table].columns {
            self.assemble(part)?;
            parts.push(self.cells[part].to_array(rows)?);
            fields.push(family.resolved(part).to_arrow());
        }
        let spans =
            self.cells[id].renumber().into_iter().map(|word| (word as u32, (word >> 32) as u32));
        let spans: Vec<_> = spans.map(|(first, count)| first..first + count).collect();
        let used = UInt64Array::from_iter_values(spans.iter().cloned().flatten().map(u64::from));
        let mut parts = take_each(&parts, used)?;
        self.cells[id].nested = Some(match family.tables()[table].shape {
            Some(Shape::List) => {
                let offsets = OffsetBuffer::from_lengths(spans.iter().map(ExactSizeIterator::len));
                Arc::new(ListArray::try_new(
                    fields.remove(0).into(),
                    offsets,
                    parts.remove(0),
                    None,
                )?)
            }
            _ => Arc::new(StructArray::try_new(fields.into(), parts, None)?),
        });
        Ok(())
    }
}
