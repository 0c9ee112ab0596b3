//! Places the values that need more than a plain conversion: new columns, variants, contracts.

use std::sync::Arc;

use super::rejects::Reject;
use super::rows::{Row, Rows, Slot, TableRows};
use crate::error::{Error, Kind, Result};
use crate::package::Cells;
use crate::schema::{
    Column, ColumnId, ColumnType, Inference, Mode, Shape, Table, TableId, Value, variant_name,
};

/// The most that Fabric's SQL endpoint reads.
const MAX_COLUMNS: usize = 1024;

pub const KEEP_AS_JSON: &str = "keep that part of the record as JSON, with `max_table_nesting` or columns = { NAME = { data_type = \"json\" } }";

impl Rows<'_> {
    #[inline(never)]
    pub(super) fn place(&mut self, row: &mut Row, slot: &mut Slot, value: Value) -> Result<()> {
        if row.is_dropped {
            return Ok(());
        }
        if !self.find(row.table, slot) {
            let mode = self.mode_for_columns(row.table);
            // Without its marker, a deletion would pass for an update.
            let write = &self.context.task.resource.write;
            let is_needed =
                || write.hard_delete.iter().chain(&write.dedup_sort).any(|name| *name == slot.name);
            if mode != Mode::Evolve && !is_needed() {
                return self.enforce((mode, "columns"), row, &slot.name, "is new", value);
            }
            let may_widen = self.context.task.resource.contract.data_type == Mode::Evolve
                || self.is_element(row);
            let column = Column::new(&slot.name, value.first_type());
            slot.id = self.add_column(row.table, column, Inference::of_first(value, may_widen))?;
            slot.epoch = self.epoch;
        }
        self.note_origin(row.table, slot.id, slot);
        self.store(row, slot.id, value)
    }

    #[inline(always)]
    pub(super) fn note_origin(&mut self, table: TableId, id: ColumnId, slot: &mut Slot) {
        if let Some(origin) = slot.origin.take() {
            self.origins.insert([
                self.family.tables()[table].name.clone(),
                self.family.column(id).name.clone(),
                origin,
            ]);
        }
    }

    /// Adds a column of a typed file ahead of its values, and gives the column that the slot names.
    pub fn declare(
        &mut self,
        table: TableId,
        slot: &mut Slot,
        data_type: &ColumnType,
    ) -> Result<Option<ColumnId>> {
        if !self.find(table, slot) {
            if self.mode_for_columns(table) != Mode::Evolve {
                return Ok(None);
            }
            slot.id = self.add_column(
                table,
                Column::new(&slot.name, data_type.clone()),
                Inference::Settled,
            )?;
            slot.epoch = self.epoch;
        } else if self.family.inner(slot.id).is_some() {
            let stored = self.family.resolved(slot.id).data_type;
            match (
                stored.union(data_type).filter(|union| *union != stored),
                self.mode_for_columns(table),
            ) {
                (Some(union), Mode::Evolve) => self.graft(slot.id, &union),
                (Some(_), Mode::Freeze) => {
                    return Err(frozen(
                        format!("column `{}` has a new field", slot.name),
                        "columns",
                    ));
                }
                _ => {}
            }
        }
        self.note_origin(table, slot.id, slot);
        Ok(Some(slot.id))
    }

    /// Fails now, or under a cursor when the record turns out to be wanted.
    pub(super) fn refuse(&mut self, breach: Error) -> Result<()> {
        if self.gate.is_none() {
            return Err(breach);
        }
        self.breach.get_or_insert(breach);
        Ok(())
    }

    fn is_element(&self, row: &Row) -> bool {
        self.family.tables()[row.table].shape == Some(Shape::List)
    }

    #[inline(always)]
    pub(super) fn find(&self, table: TableId, slot: &mut Slot) -> bool {
        if slot.epoch != self.epoch
            && let Some(id) = self.family.find_column(table, &slot.name)
        {
            (slot.id, slot.epoch) = (id, self.epoch);
        }
        slot.epoch == self.epoch
    }

    fn mode_for_columns(&self, table: TableId) -> Mode {
        match self.family.tables()[table].is_new {
            true => Mode::Evolve,
            false => self.context.task.resource.contract.columns,
        }
    }

    /// `mode` is what the contract's key says of the change that the value would make.
    fn enforce(
        &mut self,
        (mode, key): (Mode, &str),
        row: &mut Row,
        column: &str,
        change: &str,
        value: Value,
    ) -> Result<()> {
        let table_name = self.family.tables()[row.table].name.clone();
        let reason = format!("column `{column}` of `{table_name}` {change}");
        if mode == Mode::Freeze {
            return self.refuse(frozen(reason, key));
        }
        row.is_dropped |= mode == Mode::DiscardRow;
        let (kind, column_name) =
            (if row.is_dropped { "row" } else { "value" }, Some(column.to_owned()));
        self.rejects.push(Reject {
            table_name,
            kind,
            reason,
            column_name,
            value: Some(value.to_text()),
            ..Reject::default()
        });
        Ok(())
    }

    fn store(&mut self, row: &mut Row, id: ColumnId, value: Value) -> Result<()> {
        let (before, data_type) = (self.family.inference(id), &self.family.column(id).data_type);
        if before.is_open() {
            self.has_lost_sign |=
                matches!(value, Value::Double(zero, _) if zero.to_bits() == (-0f64).to_bits());
            let (inference, inferred) = match value {
                Value::Double(..) if self.is_element(row) => (before, ColumnType::Double),
                _ => before.after(data_type, value),
            };
            if inference != before || inferred != *data_type {
                Arc::make_mut(&mut self.family).infer(id, inference, inferred);
            }
        }
        let cells = &mut self.cells[id];
        if cells.data_type != self.family.column(id).data_type {
            // The chunk will be read again for the new type, unless this row is taken back.
            return Ok(());
        }
        let is_repeat = row.index < cells.free_row;
        let stored = value.fit(&cells.data_type, &mut self.scratch);
        if is_repeat && stored != cells.value_of(row.index) {
            return Err(self.two_values(row.table, id));
        }
        let is_cut = cells.data_type == ColumnType::Timestamp && value.is_finer_than_micros();
        match stored {
            Some(stored) if !is_repeat => cells.push(row.index, stored),
            _ => {}
        }
        if stored.is_some() && !is_cut {
            return Ok(());
        }
        let (name, resource) = (&self.family.column(id).name, self.context.task.resource);
        if is_cut
            && self.family.tables()[row.table].name == resource.table
            && resource.write.primary_key.contains(name)
        {
            return Err(Error::input(format!(
                "the key `{name}` is finer than a microsecond, so two keys could become one"
            ))
            .with_hint("give the column data_type = \"text\" before its first load"));
        }
        self.cells[id].free_row = row.index + 1;
        let Some(variant) = self.variant(row, id, value)? else { return Ok(()) };
        if is_repeat && row.index >= self.cells[variant].free_row {
            return Err(self.two_values(row.table, id));
        }
        self.store(row, variant, value)
    }

    fn variant(&mut self, row: &mut Row, id: ColumnId, value: Value) -> Result<Option<ColumnId>> {
        if self.is_element(row) {
            row.is_misfit = true;
            return Ok(None);
        }
        let (column, data_type) = (self.family.column(id), value.variant_type());
        let name = variant_name(&column.name, &data_type);
        if let Some(variant) = self.family.find_column(row.table, &name) {
            return Ok(Some(variant));
        }
        let mode = self.context.task.resource.contract.data_type;
        if mode != Mode::Evolve {
            let Column { name, data_type: own, .. } = self.family.resolved(id);
            let change = format!("is {own}, but the value is {data_type}");
            return self.enforce((mode, "data_type"), row, &name, &change, value).map(|()| None);
        }
        self.add_column(row.table, Column::new(name, data_type), Inference::Settled).map(Some)
    }

    pub(super) fn add_column(
        &mut self,
        table: TableId,
        column: Column,
        inference: Inference,
    ) -> Result<ColumnId> {
        check_width(&self.family.tables()[table], &column)?;
        let id = Arc::make_mut(&mut self.family).add_column(table, column, inference);
        self.make_room();
        Ok(id)
    }

    pub(super) fn graft(&mut self, id: ColumnId, data_type: &ColumnType) {
        Arc::make_mut(&mut self.family).graft(id, data_type);
        self.make_room();
    }

    fn make_room(&mut self) {
        let added = self.cells.len()..self.family.column_count();
        self.cells.extend(added.map(|id| Cells::new(self.family.column(id).data_type.clone())));
        self.tables.resize_with(self.family.tables().len(), TableRows::default);
    }

    pub(super) fn two_values(&self, table: TableId, id: ColumnId) -> Error {
        let (column, table) = (&self.family.column(id).name, &self.family.tables()[table].name);
        Error::input(format!(
            "one record gives column `{column}` of `{table}` two different values"
        ))
        .with_hint(RENAME_ONE)
    }
}

pub(super) fn check_width(owner: &Table, column: &Column) -> Result<()> {
    if owner.columns.len() >= MAX_COLUMNS {
        let problem = format!(
            "`{}` would pass the limit of {MAX_COLUMNS} columns in `{}`",
            column.name, owner.name
        );
        let Some((object, _)) = column.name.split_once("__") else {
            return Err(Error::input(problem)
                .with_hint(format!("choose columns with `include`, or {KEEP_AS_JSON}")));
        };
        return Err(Error::input(problem)
            .with_hint(format!("if `{object}` has ids for keys, {KEEP_AS_JSON}")));
    }
    Ok(())
}

pub const RENAME_ONE: &str =
    "two keys or headers become the same name; rename one of them in the source";

pub fn frozen(change: String, key: &str) -> Error {
    Error::new(Kind::Contract, format!("{change}, and the schema contract freezes `{key}`"))
        .with_hint(format!("mend the record, or set schema_contract = {{ {key} = \"evolve\" }}"))
}
