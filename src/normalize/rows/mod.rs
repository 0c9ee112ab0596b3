//! The rows that one chunk makes in each table. Every format builds them through [`Rows`].

mod digest;
mod undo;
mod whole;

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Context;
use super::cursor::Gate;
use super::ids::{RowId, RowIds};
use super::rejects::Reject;
use super::rules::Demand;
use super::shaping::Shaping;
use super::whereabouts::{PlaceColumns, Whereabouts};
use crate::error::{Error, Result};
use crate::job::{Incremental, Resource, Take};
use crate::package::Cells;
use crate::schema::{ColumnId, ColumnType, Family, Mark, Stored, TableId, Value};
pub use digest::value_digest;
use undo::Undo;

/// The name of a table or column, and where it was last found.
#[derive(Debug, Clone, Default)]
pub struct Slot {
    pub name: String,
    /// `id` holds while this equals the epoch of the [`Rows`].
    pub(super) epoch: u64,
    pub(super) id: usize,
    /// Its path in the source's own spelling, until that is noted.
    pub(super) origin: Option<String>,
}

impl Slot {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// For a column that a source key names.
    pub fn of_key(name: String, origin: String, resource: &Resource) -> Result<Self> {
        if resource.reserves(&name) {
            return Err(Error::input(format!("a key names the bookkeeping column `{name}`"))
                .with_hint(
                    "give that key another name with `rename`, or leave it out with `exclude`",
                ));
        }
        Ok(Self { origin: Some(origin), ..Self::new(name) })
    }

    /// For a column of a flat file, unless the job leaves it out.
    pub fn of_header(header: &str, resource: &Resource) -> Result<Option<Self>> {
        let is_taken = resource.choice.meet(&resource.naming.normalize(header)) != Take::Nothing;
        let slot = || Self::of_key(resource.column_of(header), header.to_owned(), resource);
        is_taken.then(slot).transpose()
    }
}

pub struct Row {
    pub table: TableId,
    pub index: usize,
    pub id: RowId,
    pub is_dropped: bool,
    /// It is an element of a native array, and its value does not fit.
    pub is_misfit: bool,
    /// In its list.
    position: usize,
    /// What the rows before it had added to the digest of its parent.
    digest_beside: u64,
    /// How to take the row back, if a contract or the cursor might ask for that.
    undo: Option<Box<Undo>>,
}

/// The bookkeeping columns that a table's rows are given.
#[derive(Default)]
pub(super) struct Links {
    /// The row id and the load id.
    pub root: Option<[ColumnId; 2]>,
    pub stamps: Vec<ColumnId>,
    pub place: Option<PlaceColumns>,
    /// The row id, the parent id and the list index.
    pub child: Option<[ColumnId; 3]>,
    pub root_id: Option<ColumnId>,
}

#[derive(Default)]
pub(super) struct TableRows {
    pub count: usize,
    pub links: Links,
    pub demands: Vec<(Slot, Demand)>,
}

pub struct Rows<'a> {
    pub context: &'a Context<'a>,
    /// Shared with other threads until this chunk changes it.
    pub family: Arc<Family>,
    pub cells: Vec<Cells>,
    pub rejects: Vec<Reject>,
    /// Tables and columns, each with a path in the source that has led to it.
    pub origins: BTreeSet<[String; 3]>,
    /// In a shard, the columns whose `[]` or `{}` was left out for want of a type, each with its table.
    pub blanks: BTreeSet<(String, String)>,
    pub skipped_by_cursor: u64,
    pub filtered: u64,
    /// Where each record of those two kinds starts, or in a preview every record.
    pub skipped_at: Vec<usize>,
    pub gate: Option<Box<Gate<'a>>>,
    pub shaping: Option<Box<Shaping>>,
    /// The rows depend on what earlier chunks may still add to the schema.
    pub needs_turn: bool,
    /// A column of whole numbers that may yet widen has taken `-0.0` for 0.
    pub has_lost_sign: bool,
    pub(super) whereabouts: Whereabouts,
    pub(super) epoch: u64,
    pub(super) scratch: Vec<u8>,
    pub(super) tables: Vec<TableRows>,
    /// A breach of the contract, which counts only if the cursor lets its record through.
    pub(super) breach: Option<Error>,
    /// The digests of the rows that were closed below the open one, summed.
    pub(super) digest_below: u64,
    /// Where the schema stood before records that the cursor rejected added to it. Taking that
    /// back for each record is slow, so it waits for the end of the chunk unless `is_strict`.
    pub(super) unwanted_since: Option<Mark>,
    pub(super) is_strict: bool,
    has_digests: bool,
    discards_rows: bool,
    root: Slot,
    /// The time of the run, for stamps.
    now: Stored<'static>,
    root_id: RowId,
    ids: RowIds,
}

impl<'a> Rows<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        let (family, cells, rejects, scratch, tables, ids, root_id) = Default::default();
        let (resource, cursor) = (context.task.resource, context.task.cursor);
        Self {
            context,
            family,
            cells,
            rejects,
            origins: BTreeSet::new(),
            blanks: BTreeSet::new(),
            skipped_by_cursor: 0,
            filtered: 0,
            shaping: None,
            skipped_at: Vec::new(),
            gate: resource
                .incremental
                .as_ref()
                .map(|keys| Box::new(Gate::new(keys, cursor, &resource.write))),
            needs_turn: false,
            has_lost_sign: false,
            whereabouts: Whereabouts::default(),
            epoch: 1,
            scratch,
            tables,
            breach: None,
            digest_below: 0,
            unwanted_since: None,
            is_strict: false,
            has_digests: resource.incremental.as_ref().is_some_and(Incremental::tracks_ties),
            discards_rows: resource.contract.discards_rows(),
            root: Slot::new(resource.table.clone()),
            now: Stored::Word(context.task.package.created_at.timestamp_micros() as u64),
            root_id,
            ids,
        }
    }

    /// Starts afresh, against `family`.
    pub fn reset(&mut self, family: &Arc<Family>) {
        if !Arc::ptr_eq(&self.family, family) {
            self.family = family.clone();
            self.epoch += 1;
            self.tables.clear();
        }
        self.tables.resize_with(family.tables().len(), TableRows::default);
        self.tables.iter_mut().for_each(|table| table.count = 0);
        self.cells.resize(family.column_count(), Cells::new(ColumnType::Text));
        for (id, cells) in self.cells.iter_mut().enumerate() {
            cells.clear();
            cells.data_type.clone_from(&family.column(id).data_type);
        }
        (self.rejects, self.skipped_by_cursor, self.needs_turn, self.breach, self.unwanted_since) =
            Default::default();
        self.skipped_at.clear();
        self.filtered = 0;
        self.gate.iter_mut().for_each(|gate| gate.peak = Default::default());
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

    /// Starts the row of the record at `at`. A row that is dropped from the start takes no values.
    #[inline(always)]
    pub fn open_root(&mut self, at: usize) -> Result<Option<Row>> {
        if let Some(shaping) = &mut self.shaping
            && !shaping.admits()?
        {
            self.filtered += 1;
            return Ok(None);
        }
        let undo = self.undo_point(self.gate.is_some());
        let table =
            if self.root.epoch == self.epoch { Some(self.root.id) } else { self.root_table()? };
        let Some(table) = table else {
            return Ok(self.discard_row(&self.context.task.resource.table));
        };
        let (mut row, task) = (self.open(table, 0, undo), self.context.task);
        let Links { root, stamps, place, .. } = &self.tables[table].links;
        if let Some([id, load_id]) = *root {
            row.id = self.ids.next();
            self.root_id = row.id;
            self.cells[id].push(row.index, Stored::Bytes(&self.ids.spell(row.id)));
            self.cells[load_id].push(row.index, Stored::Bytes(task.package.load_id.as_bytes()));
        }
        for &stamp in stamps {
            self.cells[stamp].push(row.index, self.now);
        }
        if let Some(place) = *place {
            self.put_place(&row, place, at);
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
        let undo = self.undo_point(false);
        if table.epoch != self.epoch {
            let Some(id) = self.prepare_table(&table.name)? else {
                return Ok(self.discard_row(&table.name));
            };
            (table.id, table.epoch) = (id, self.epoch);
        }
        let row = Row { id: self.ids.next(), ..self.open(table.id, position, undo) };
        let Links { child, root_id, .. } = self.tables[row.table].links;
        if let Some([id, parent_id, list_index]) = child {
            self.cells[id].push(row.index, Stored::Bytes(&self.ids.spell(row.id)));
            self.cells[parent_id].push(row.index, Stored::Bytes(&self.ids.spell(parent.id)));
            self.cells[list_index].push(row.index, Stored::Word(position as u64));
        }
        if let Some(root_id) = root_id {
            self.cells[root_id].push(row.index, Stored::Bytes(&self.ids.spell(self.root_id)));
        }
        Ok(Some(row))
    }

    #[inline(always)]
    pub(super) fn open(&mut self, table: TableId, position: usize, undo: Option<Box<Undo>>) -> Row {
        let (index, digest_beside) = (self.count(table), std::mem::take(&mut self.digest_below));
        Row {
            table,
            index,
            id: RowId::default(),
            is_dropped: false,
            is_misfit: false,
            position,
            digest_beside,
            undo,
        }
    }

    #[inline(always)]
    pub fn put(&mut self, row: &mut Row, column: &mut Slot, value: Value) -> Result<()> {
        if self.put_plainly(row, column, value) { Ok(()) } else { self.place(row, column, value) }
    }

    /// False if the value needs more than a plain conversion, and so was not stored.
    #[inline(always)]
    pub fn put_plainly(&mut self, row: &Row, column: &Slot, value: Value) -> bool {
        let Some((cells, _)) = self.vacancy(row, column) else { return false };
        value.fit_plainly(&cells.data_type).map(|stored| cells.push(row.index, stored)).is_some()
    }

    /// The same for a column whose type was given, such as a decimal, which is never inferred.
    pub fn put_as_given(&mut self, row: &Row, column: &Slot, value: Value) -> bool {
        let Some((cells, scratch)) = self.vacancy(row, column) else { return false };
        value.fit(&cells.data_type, scratch).map(|stored| cells.push(row.index, stored)).is_some()
    }

    /// The cells of a column that has been found, and has no value in this row yet.
    #[inline(always)]
    fn vacancy(&mut self, row: &Row, column: &Slot) -> Option<(&mut Cells, &mut Vec<u8>)> {
        let cells = (column.epoch == self.epoch).then(|| &mut self.cells[column.id])?;
        (row.index >= cells.free_row).then_some((cells, &mut self.scratch))
    }

    /// If the column has been found already.
    #[inline(always)]
    pub fn type_of(&self, column: &Slot) -> Option<&ColumnType> {
        (column.epoch == self.epoch).then(|| &self.cells[column.id].data_type)
    }

    #[inline(always)]
    pub fn close(&mut self, mut row: Row) -> Result<()> {
        if !self.whereabouts.folders.is_empty() && row.table == self.root.id {
            self.put_folders(&mut row)?;
        }
        if self.shaping.is_some() && row.table == self.root.id {
            self.put_derived(&mut row)?;
        }
        if row.is_dropped || self.gate.is_some() && !self.passes_gate(&row)? {
            self.take_back(row);
            return Ok(());
        }
        self.tables[row.table].count += 1;
        if self.tables[row.table].demands.is_empty() { Ok(()) } else { self.check_demands(&row) }
    }

    fn passes_gate(&mut self, row: &Row) -> Result<bool> {
        let Some(mut gate) = self.gate.take_if(|_| row.table == self.root.id) else {
            self.digest_below = row.digest_beside.wrapping_add(self.digest(row));
            return Ok(true);
        };
        let is_admitted = self.admits(&mut gate, row);
        self.digest_below = row.digest_beside;
        self.gate = Some(gate);
        match (is_admitted, self.breach.take()) {
            (Ok(true) | Err(_), Some(breach)) => Err(breach),
            (Ok(true), _) if self.unwanted_since.is_some() => {
                Err(Error::system("the chunk must be read strictly"))
            }
            (is_admitted, _) => is_admitted,
        }
    }

    fn discard_row(&mut self, table: &str) -> Option<Row> {
        let reason = "the table is new".to_owned();
        self.rejects.push(Reject {
            table_name: table.to_owned(),
            kind: "row",
            reason,
            ..Reject::default()
        });
        None
    }
}
