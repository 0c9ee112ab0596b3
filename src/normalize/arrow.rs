//! Typed batches, such as Parquet's, into the root table.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Schema};

use super::arrow_values::{Values, inner_fields};
use super::place::RENAME_ONE;
use super::rows::{Rows, Slot};
use super::rules::Demand;
use crate::error::{At, Error, Result};
use crate::format::parquet::RowGroup;
use crate::format::{Fault, Role};
use crate::package::{Bounds, can_copy, to_json};
use crate::schema::{ColumnId, ColumnType, TableId};

/// Smaller row groups are gathered into larger ones, which readers prefer.
const MIN_ROWS_TO_COPY: usize = 50_000;

pub struct ArrowWalker {
    fields: Vec<Binding>,
}

struct Binding {
    slot: Slot,
    /// None for a column that is left out, or of the null type.
    data_type: Option<ColumnType>,
    /// The file's values are those of `data_type`, bit for bit.
    is_verbatim: bool,
    /// It says nothing of its column's type.
    is_loose: bool,
}

impl ArrowWalker {
    pub fn new(rows: &Rows, schema: &Schema) -> Result<Self> {
        let task = rows.context.task;
        let rename = |name: &str| {
            if task.is_normalized { name.to_owned() } else { task.resource.naming.normalize(name) }
        };
        let mut fields: Vec<Binding> = Vec::new();
        for field in schema.fields() {
            let (name, own) = (rename(field.name()), field.data_type());
            let slot = if task.is_normalized {
                Some(Slot::new(name.clone()))
            } else {
                Slot::of_header(field.name(), task.resource)?
            };
            let Some(slot) = slot else {
                fields.push(Binding {
                    slot: Slot::default(),
                    data_type: None,
                    is_verbatim: false,
                    is_loose: false,
                });
                continue;
            };
            if own.is_nested() {
                task.resource.choice.check_whole(&name)?;
            }
            // Another writer's struct may spell its fields just as the file does.
            let stored = task
                .stored
                .iter()
                .filter(|table| table.name == task.resource.table)
                .flat_map(|table| &table.columns);
            let mut stored =
                stored.filter(|column| own.is_nested() && rename(&column.name) == slot.name);
            let as_spelled = ColumnType::from_arrow(own, &str::to_owned);
            let is_known = stored.any(|column| {
                column.data_type.union(&as_spelled).as_ref() == Some(&column.data_type)
            });
            let data_type = match Role::of(field) {
                Some(Role::Json) if as_spelled == ColumnType::Text => ColumnType::Json,
                _ if is_known => as_spelled,
                _ => ColumnType::from_arrow(own, &rename),
            };
            let is_nested = |data_type: &ColumnType| matches!(data_type, ColumnType::Nested(_));
            let clashes = |other: &Binding| {
                other.slot.name == slot.name
                    && (is_nested(&data_type) || other.data_type.as_ref().is_some_and(is_nested))
            };
            if fields.iter().any(clashes) || has_twin_fields(&data_type.to_arrow()) {
                return Err(Error::input(format!(
                    "two fields get the same name at `{}`",
                    slot.name
                ))
                .with_hint(RENAME_ONE));
            }
            let is_verbatim = data_type.is_verbatim(own);
            fields.push(Binding {
                slot,
                is_verbatim,
                is_loose: Role::of(field) == Some(Role::Loose),
                data_type: (!own.is_null()).then_some(data_type),
            });
        }
        Ok(Self { fields })
    }

    pub fn has(&self, column: &str) -> bool {
        self.fields.iter().any(|field| field.slot.name == column)
    }

    /// Adds the root table and the file's columns, and gives the column of each field.
    pub fn declare(&mut self, rows: &mut Rows) -> Result<Option<(TableId, Vec<Option<ColumnId>>)>> {
        let Some(table) = rows.root_table()? else { return Ok(None) };
        let declare = |field: &mut Binding| match &field.data_type {
            Some(data_type) if !field.is_loose => rows.declare(table, &mut field.slot, data_type),
            _ => Ok(None),
        };
        Ok(Some((table, self.fields.iter_mut().map(declare).collect::<Result<_>>()?)))
    }

    /// If the row group can be copied without encoding it again: its table, and for each of the
    /// table's columns the field that fills it.
    pub fn copy_plan(
        &mut self,
        rows: &mut Rows,
        group: &RowGroup,
    ) -> Result<Option<(TableId, Vec<Option<usize>>)>> {
        let chunks = group.metadata().columns();
        if group.rows() < MIN_ROWS_TO_COPY || chunks.len() != self.fields.len() {
            return Ok(None);
        }
        let Some((table, ids)) = self.declare(rows)? else { return Ok(None) };
        let fits = |index: usize, id: ColumnId| {
            let (field, column) = (&self.fields[index], rows.family.column(id));
            field.is_verbatim
                && field.data_type.as_ref() == Some(&column.data_type)
                && can_copy(&chunks[index], column)
        };
        let source = |&id: &ColumnId| {
            ids.iter().position(|&own| own == Some(id)).filter(|&index| fits(index, id))
        };
        let mut sources: Vec<_> = rows.family.tables()[table].columns.iter().map(source).collect();
        let statistics = |field: usize| chunks[field].statistics();
        let is_filled = |field| statistics(field).and_then(|own| own.null_count_opt()) == Some(0);
        let is_met = |(slot, demand): &(Slot, Demand)| {
            let id = rows.family.find_column(table, &slot.name);
            match id.and_then(|id| Some((id, source(&id)?))) {
                Some((id, field)) => {
                    demand.is_met_by(&rows.cells[id].data_type, is_filled(field), || {
                        Bounds::of_statistics(statistics(field), group.rows() as u64)
                    })
                }
                None => demand.is_met_by_nulls(),
            }
        };
        let is_plain = self.takes_columns(rows, table, is_filled)
            && rows.tables[table].demands.iter().all(is_met);
        let typed = self.fields.iter().filter(|field| field.data_type.is_some()).count();
        if !is_plain || typed == 0 || sources.iter().flatten().count() != typed {
            return Ok(None);
        }
        rows.fill_folders(table, group.rows(), |name| self.has(name))?;
        rows.fill_stamps(table, 0..group.rows());
        sources.resize(rows.family.tables()[table].columns.len(), None);
        Ok(Some((table, sources)))
    }

    pub fn batch(&mut self, rows: &mut Rows, batch: &RecordBatch) -> Result<(), Fault> {
        let at_start = |error| Fault { at: 0, error };
        if self.by_columns(rows, batch).map_err(at_start)? {
            return Ok(());
        }
        let columns = self.read(rows, batch).map_err(at_start)?;
        for at in 0..batch.num_rows() {
            self.row(rows, &columns, at).map_err(|error| Fault { at, error })?;
            rows.end_record(at, || {
                let record: ArrayRef = Arc::new(StructArray::from(batch.slice(at, 1)));
                to_json(&record).map_or(String::new(), |json| json.value(0).to_owned())
            });
        }
        Ok(())
    }

    /// Takes whole columns, if no row needs a look of its own.
    fn by_columns(&mut self, rows: &mut Rows, batch: &RecordBatch) -> Result<bool> {
        let Some((table, ids)) = self.declare(rows)? else { return Ok(false) };
        let fits = |(index, field): (usize, &Binding)| match (&field.data_type, ids[index]) {
            (None, _) => true,
            (Some(ColumnType::Nested(_)), _) | (_, None) => false,
            (Some(own), Some(id)) => {
                field.is_verbatim
                    && *own == rows.cells[id].data_type
                    && !rows.family.is_open(id)
                    && !ids[..index].contains(&Some(id))
            }
        };
        let is_filled = |field| batch.column(field).null_count() == 0;
        if !self.fields.iter().enumerate().all(fits) || !self.takes_columns(rows, table, is_filled)
        {
            return Ok(false);
        }
        for (id, array) in ids.iter().zip(batch.columns()) {
            id.map(|id| rows.cells[id].fill(array)).transpose()?;
        }
        if !rows.close_all(table, 0..batch.num_rows()) {
            rows.cut_back(table, 0);
            return Ok(false);
        }
        rows.fill_folders(table, batch.num_rows(), |name| self.has(name)).map(|()| true)
    }

    /// Whether whole columns will do, and the file's folders leave no gap in them to fill.
    fn takes_columns(
        &self,
        rows: &Rows,
        table: TableId,
        is_filled: impl Fn(usize) -> bool,
    ) -> bool {
        let can_fill = |(slot, _): &(Slot, String)| match self.has(&slot.name) {
            true => self
                .fields
                .iter()
                .position(|own| own.slot.name == slot.name && own.data_type.is_some())
                .is_some_and(&is_filled),
            false => {
                !rows.context.task.resource.contract.discards()
                    && !rows.tables[table].demands.iter().any(|(own, _)| own.name == slot.name)
            }
        };
        rows.takes_columns(table) && rows.whereabouts.folders.iter().all(can_fill)
    }

    fn read(&mut self, rows: &mut Rows, batch: &RecordBatch) -> Result<Vec<Values>> {
        let ids = self.declare(rows)?.map(|(_, ids)| ids).unwrap_or_default();
        let read = |(index, (field, array)): (usize, (&Binding, &ArrayRef))| {
            rows.values_for(ids.get(index).copied().flatten(), array, field.data_type.as_ref())
                .at(format!("column `{}`", field.slot.name))
        };
        self.fields.iter().zip(batch.columns()).enumerate().map(read).collect()
    }

    #[inline(always)]
    fn row(&mut self, rows: &mut Rows, columns: &[Values], at: usize) -> Result<()> {
        let Some(mut row) = rows.open_root(at)? else { return Ok(()) };
        for (field, values) in self.fields.iter_mut().zip(columns) {
            values.put(rows, &mut row, &mut field.slot, at)?;
        }
        rows.close(row)
    }
}

fn has_twin_fields(data_type: &DataType) -> bool {
    let fields = inner_fields(data_type);
    let is_twin =
        |at: usize| fields[..at].iter().any(|earlier| earlier.name() == fields[at].name());
    (0..fields.len()).any(|at| is_twin(at) || has_twin_fields(fields[at].data_type()))
}
