//! The rows that one chunk makes in each table. Every format builds them through [`Rows`].

use std::sync::Arc;

use super::Context;
use super::ids::{RowId, RowIds};
use crate::error::{Error, Result};
use crate::package::Cells;
use crate::schema::{
    BOOKKEEPING, Column, ColumnId, ColumnType, Family, Inference, LIST_INDEX, LOAD_ID, Mark, Mode,
    PARENT_ID, ROW_ID, Stored, TableId, Value,
};

const MAX_TABLES: usize = 256;
const MAX_TABLE_NAME_BYTES: usize = 255;

/// The name of a table or column, and where it was last found.
#[derive(Debug, Clone, Default)]
pub struct Slot {
    pub name: String,
    /// `id` holds while this equals the epoch of the [`Rows`].
    pub(super) epoch: u64,
    pub(super) id: usize,
}

impl Slot {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// For a column that a source key names.
    pub fn of_key(name: String) -> Result<Self> {
        if BOOKKEEPING.contains(&name.as_str()) {
            return Err(Error::input(format!("a key names the bookkeeping column `{name}`"))
                .with_hint("rename that key in the source"));
        }
        Ok(Self::new(name))
    }
}

pub struct Row {
    pub table: TableId,
    pub index: usize,
    pub id: RowId,
    pub is_dropped: bool,
    /// How to take the row back, if a contract might ask for that.
    undo: Option<Box<(Mark, Vec<usize>, Discarded)>>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Discarded {
    pub rows: u64,
    pub values: u64,
}

#[derive(Default)]
struct TableRows {
    count: usize,
    /// The row id, then the load id of a root or the parent id and list index of a child.
    links: Vec<ColumnId>,
    required: Vec<Slot>,
}

pub struct Rows<'a> {
    pub context: &'a Context<'a>,
    /// Shared with other threads until this chunk changes it.
    pub family: Arc<Family>,
    pub cells: Vec<Cells>,
    pub discarded: Discarded,
    pub(super) epoch: u64,
    pub(super) scratch: Vec<u8>,
    tables: Vec<TableRows>,
    root: Slot,
    ids: RowIds,
}

impl<'a> Rows<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        let (family, cells, discarded, scratch, tables, ids) = Default::default();
        let root = Slot::new(context.task.resource.table.clone());
        Self { context, family, cells, discarded, epoch: 1, scratch, tables, root, ids }
    }

    /// Starts afresh, against `family`.
    pub fn reset(&mut self, family: &Arc<Family>) {
        if !Arc::ptr_eq(&self.family, family) {
            self.family = family.clone();
            self.epoch += 1;
        }
        self.tables.resize_with(family.tables().len(), TableRows::default);
        self.tables.iter_mut().for_each(|table| table.count = 0);
        self.cells.resize(family.column_count(), Cells::new(ColumnType::Text));
        for (id, cells) in self.cells.iter_mut().enumerate() {
            cells.clear();
            cells.data_type.clone_from(&family.column(id).data_type);
        }
        self.discarded = Discarded::default();
    }

    pub fn count(&self, table: TableId) -> usize {
        self.tables[table].count
    }

    /// The root table, unless the contract keeps it from being made.
    pub fn root_table(&mut self) -> Result<Option<TableId>> {
        if self.root.epoch != self.epoch {
            let Some(id) = self.prepare_table(&self.context.task.resource.table)? else {
                return Ok(None);
            };
            (self.root.id, self.root.epoch) = (id, self.epoch);
        }
        Ok(Some(self.root.id))
    }

    /// Whether a row of the table needs nothing but its source's values.
    pub fn is_plain(&self, table: TableId) -> bool {
        self.tables[table].links.is_empty() && self.tables[table].required.is_empty()
    }

    /// Starts a row of the root table. A row that is dropped from the start takes no values.
    #[inline(always)]
    pub fn open_root(&mut self) -> Result<Option<Row>> {
        let undo = self.undo_point();
        let table =
            if self.root.epoch == self.epoch { Some(self.root.id) } else { self.root_table()? };
        let Some(table) = table else { return Ok(self.discard_row()) };
        let mut row =
            Row { table, index: self.count(table), id: RowId::default(), is_dropped: false, undo };
        if let [id, load_id] = self.tables[table].links[..] {
            row.id = self.ids.next();
            self.cells[id].push(row.index, Stored::Bytes(&row.id));
            self.cells[load_id]
                .push(row.index, Stored::Bytes(self.context.task.load_id.as_bytes()));
        }
        Ok(Some(row))
    }

    #[inline(always)]
    pub fn open_child(
        &mut self,
        table: &mut Slot,
        parent: &Row,
        position: usize,
    ) -> Result<Option<Row>> {
        if parent.is_dropped {
            return Ok(None);
        }
        let undo = self.undo_point();
        if table.epoch != self.epoch {
            let Some(id) = self.prepare_table(&table.name)? else { return Ok(self.discard_row()) };
            (table.id, table.epoch) = (id, self.epoch);
        }
        let row = Row {
            table: table.id,
            index: self.count(table.id),
            id: self.ids.next(),
            is_dropped: false,
            undo,
        };
        if let [id, parent_id, list_index] = self.tables[row.table].links[..] {
            self.cells[id].push(row.index, Stored::Bytes(&row.id));
            self.cells[parent_id].push(row.index, Stored::Bytes(&parent.id));
            self.cells[list_index].push(row.index, Stored::Word(position as u64));
        }
        Ok(Some(row))
    }

    #[inline(always)]
    pub fn put(&mut self, row: &mut Row, column: &mut Slot, value: Value) -> Result<()> {
        if column.epoch == self.epoch {
            let cells = &mut self.cells[column.id];
            if row.index >= cells.free_row
                && let Some(stored) = value.fit_plainly(&cells.data_type)
            {
                cells.push(row.index, stored);
                return Ok(());
            }
        }
        self.place(row, column, value)
    }

    #[inline(always)]
    pub fn close(&mut self, row: Row) -> Result<()> {
        if row.is_dropped {
            self.take_back(row);
            return Ok(());
        }
        self.tables[row.table].count += 1;
        if self.tables[row.table].required.is_empty() { Ok(()) } else { self.check_required(&row) }
    }

    #[inline(always)]
    fn undo_point(&self) -> Option<Box<(Mark, Vec<usize>, Discarded)>> {
        self.context.task.resource.contract.discards_rows().then(|| {
            let counts = self.tables.iter().map(|table| table.count).collect();
            Box::new((self.family.mark(), counts, self.discarded))
        })
    }

    fn discard_row(&mut self) -> Option<Row> {
        self.discarded.rows += 1;
        None
    }

    /// Removes a row, the rows below it, and whatever they added to the schema.
    fn take_back(&mut self, row: Row) {
        let Some((mark, counts, discarded)) = row.undo.map(|undo| *undo) else { return };
        if self.family.mark() != mark {
            Arc::make_mut(&mut self.family).undo(mark);
            self.cells.truncate(self.family.column_count());
            self.tables.truncate(counts.len());
            self.epoch += 1;
        }
        for (id, count) in counts.into_iter().enumerate() {
            if std::mem::replace(&mut self.tables[id].count, count) != count || id == row.table {
                self.family.tables()[id]
                    .columns
                    .iter()
                    .for_each(|&column| self.cells[column].truncate(count));
            }
        }
        self.discarded = Discarded { rows: discarded.rows + 1, ..discarded };
    }

    fn check_required(&mut self, row: &Row) -> Result<()> {
        for slot in &mut self.tables[row.table].required {
            if let (true, Some(id)) =
                (slot.epoch != self.epoch, self.family.find_column(row.table, &slot.name))
            {
                (slot.id, slot.epoch) = (id, self.epoch);
            }
            let is_filled = slot.epoch == self.epoch && {
                let cells = &self.cells[slot.id];
                cells.value_of(row.index).is_some()
                    || cells.data_type != self.family.column(slot.id).data_type
            };
            if !is_filled {
                let table = &self.family.tables()[row.table].name;
                return Err(Error::input(format!(
                    "column `{}` of `{table}` is not nullable, but its value is null, missing or of another type",
                    slot.name
                ))
                .with_hint("mend the record, or let the column be nullable"));
            }
        }
        Ok(())
    }

    /// Finds or adds a table, with its hinted and bookkeeping columns.
    #[cold]
    fn prepare_table(&mut self, name: &str) -> Result<Option<TableId>> {
        let Some(table) =
            self.family.find_table(name).map_or_else(|| self.add_table(name), |id| Ok(Some(id)))?
        else {
            return Ok(None);
        };
        let resource = self.context.task.resource;
        let is_root = name == resource.table;
        let hints = resource.hints.iter().filter(|_| is_root);
        for hint in hints.clone() {
            if let Some(data_type) = &hint.data_type {
                self.insist_on(table, &hint.column, data_type.clone())?;
            }
        }
        let links: &[_] = match (is_root, self.context.root_has_ids) {
            (true, false) => &[],
            (true, true) => &[(ROW_ID, ColumnType::Text), (LOAD_ID, ColumnType::Text)],
            (false, _) => &[
                (ROW_ID, ColumnType::Text),
                (PARENT_ID, ColumnType::Text),
                (LIST_INDEX, ColumnType::Bigint),
            ],
        };
        let links =
            links.iter().map(|(name, data_type)| self.insist_on(table, name, data_type.clone()));
        self.tables[table].links = links.collect::<Result<_>>()?;
        let stored = self.family.tables()[table].columns.iter().map(|&id| self.family.column(id));
        let required = stored.filter(|column| !column.nullable).map(|column| &column.name);
        let required = required.chain(hints.filter(|hint| !hint.nullable).map(|hint| &hint.column));
        self.tables[table].required = required.cloned().map(Slot::new).collect();
        Ok(Some(table))
    }

    fn add_table(&mut self, name: &str) -> Result<Option<TableId>> {
        let task = self.context.task;
        match task.resource.contract.tables {
            Mode::Evolve => {}
            Mode::Freeze => {
                return Err(super::place::frozen(format!("the table `{name}` is new"), "tables"));
            }
            Mode::DiscardRow | Mode::DiscardValue => return Ok(None),
        }
        let is_under = |root: &String| {
            name.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with("__"))
        };
        let problem = if let Some(root) = task.other_roots.iter().find(|root| is_under(root)) {
            format!("the child table `{name}` clashes with the root table `{root}`")
        } else if self.tables.len() == MAX_TABLES {
            format!("`{name}` would pass the limit of {MAX_TABLES} tables for one resource")
        } else if name.len() > MAX_TABLE_NAME_BYTES {
            format!("the table name `{name}` is longer than {MAX_TABLE_NAME_BYTES} bytes")
        } else {
            self.tables.push(TableRows::default());
            return Ok(Some(Arc::make_mut(&mut self.family).add_table(name)));
        };
        Err(Error::input(problem).with_hint(super::place::KEEP_AS_JSON))
    }

    /// A column that must exist with this type, whatever the contract says.
    fn insist_on(&mut self, table: TableId, name: &str, data_type: ColumnType) -> Result<ColumnId> {
        let Some(id) = self.family.find_column(table, name) else {
            return self.add_column(table, Column::new(name, data_type), Inference::Settled);
        };
        let stored = &self.family.column(id).data_type;
        if !stored.is_stored_like(&data_type) {
            let table = &self.family.tables()[table].name;
            return Err(Error::input(format!(
                "column `{name}` of `{table}` is {stored}, and cannot become {data_type}"
            ))
            .with_hint("a column keeps its type: drop the hint, or load into a new table"));
        }
        Ok(id)
    }
}
