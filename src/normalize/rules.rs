//! What a job or a table demands of each row: keys, values that are not null, partition values.

use super::rows::{Row, Rows, Slot};
use crate::error::{Error, Result};
use crate::schema::{ColumnType, Stored, TableId};

#[derive(Clone, Copy, PartialEq)]
pub enum Demand {
    Key,
    NotNull,
    /// Delta reads an empty partition value as null.
    NotEmpty,
}

impl Rows<'_> {
    pub(super) fn demands_of(&self, table: TableId) -> Vec<(Slot, Demand)> {
        let (task, own) = (self.context.task, &self.family.tables()[table]);
        let stored = own.columns.iter().map(|&id| self.family.column(id));
        let mut demands: Vec<_> = stored
            .filter(|column| !column.nullable)
            .map(|column| (&column.name, Demand::NotNull))
            .collect();
        let partitions = task
            .stored
            .iter()
            .filter(|stored| stored.name == own.name)
            .flat_map(|stored| &stored.partition_by);
        demands.extend(partitions.map(|name| (name, Demand::NotEmpty)));
        if own.name == task.resource.table {
            let (write, hints) = (&task.resource.write, &task.resource.hints);
            demands.extend(write.keys().map(|name| (name, Demand::Key)));
            demands.extend(write.partition_by.iter().map(|name| (name, Demand::NotEmpty)));
            demands.extend(
                hints
                    .iter()
                    .filter(|hint| !hint.nullable)
                    .map(|hint| (&hint.column, Demand::NotNull)),
            );
        }
        demands.into_iter().map(|(name, demand)| (Slot::new(name.clone()), demand)).collect()
    }

    pub(super) fn check_demands(&mut self, row: &Row) -> Result<()> {
        let mut demands = std::mem::take(&mut self.tables[row.table].demands);
        let checked =
            demands.iter_mut().try_for_each(|(slot, demand)| self.check(row, slot, *demand));
        self.tables[row.table].demands = demands;
        checked
    }

    #[inline(always)]
    fn check(&self, row: &Row, slot: &mut Slot, demand: Demand) -> Result<()> {
        let id = self.find(row.table, slot).then_some(slot.id);
        let is_retyped = |id: usize| self.cells[id].data_type != self.family.column(id).data_type;
        let (problem, hint) = match (id.and_then(|id| self.cells[id].value_of(row.index)), demand) {
            (Some(Stored::Bytes([])), Demand::NotEmpty) => (
                "is a partition column, and Delta would read its empty text as null",
                "make the value null or give it text, or partition by another column",
            ),
            (Some(_), _) | (None, Demand::NotEmpty) => return Ok(()),
            (None, _) if id.is_some_and(is_retyped) => return Ok(()),
            (None, Demand::NotNull) if self.is_tombstone(row) => return Ok(()),
            (None, Demand::NotNull) => (
                "is not nullable, but its value is null, missing or of another type",
                "mend the record, or let the column be nullable",
            ),
            (None, Demand::Key) => (
                "is a key, but its value is null, missing or of another type",
                "mend the record; if keys are of several types, give the column data_type = \"text\" before its first load",
            ),
        };
        let table = &self.family.tables()[row.table].name;
        Err(Error::input(format!("column `{}` of `{table}` {problem}", slot.name)).with_hint(hint))
    }

    /// A record that marks a deletion is never stored, and often holds only its key.
    fn is_tombstone(&self, row: &Row) -> bool {
        let resource = self.context.task.resource;
        let marker = resource
            .write
            .hard_delete
            .as_ref()
            .filter(|_| self.family.tables()[row.table].name == resource.table);
        marker.and_then(|name| self.family.find_column(row.table, name)).is_some_and(|id| {
            let cells = &self.cells[id];
            cells.value_of(row.index).is_some_and(|value| {
                cells.data_type != ColumnType::Bool || value == Stored::Word(1)
            })
        })
    }
}
