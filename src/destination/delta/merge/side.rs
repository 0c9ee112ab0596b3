//! The rows on one side of a merge, a package's or a table's, read a column at a time.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, Scalar, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::{SortOptions, concat, filter, sort_limit};
use deltalake::kernel::Add;
use parquet::file::metadata::ColumnChunkMetaData;

use super::{Probe, digest, partition};
use crate::destination::Workshop;
use crate::destination::delta::log::Log;
use crate::destination::delta::target::Target;
use crate::error::{Error, Kind, Result};
use crate::format::parquet::{RowGroup, row_groups};
use crate::package::{Bounds, can_copy};
use crate::parallel;
use crate::schema::{Column, ColumnType, conform};
use crate::storage::Opened;

pub struct Side {
    pub columns: Vec<Column>,
    /// Each with the range of its groups.
    pub files: Vec<(Add, Range<usize>)>,
    pub groups: Vec<Group>,
}

pub struct Group {
    pub file: usize,
    pub parquet: RowGroup,
    pub rows: usize,
    /// What its first row is called on its side. A multiple of 64, so that marks are whole words.
    pub start: u64,
    /// The rows that no deletion vector hides.
    pub live: Option<BooleanBuffer>,
    /// Its statistics say that it holds none of the run's keys.
    pub is_pruned: bool,
}

impl Side {
    pub fn of_package(table: &Target, workshop: &Workshop) -> Result<Self> {
        Self::open(&table.log, table.columns.clone(), table.sealed_files()?, workshop)
    }

    pub fn of_stored(table: &Target, files: Vec<Add>, workshop: &Workshop) -> Result<Self> {
        Self::open(&table.log, table.columns.clone(), files, workshop)
    }

    fn groups_of(log: &Log, file: &Add) -> Result<Vec<Group>> {
        let hidden = log.hidden_rows(file)?;
        let (mut hidden, mut first) = (hidden.iter().peekable(), 0);
        let group = |parquet: RowGroup| {
            let rows = parquet.rows();
            let mut live = None;
            while let Some(row) = hidden.next_if(|&row| row < first + rows as u64) {
                let all = || {
                    let mut all = BooleanBufferBuilder::new(rows);
                    all.append_n(rows, true);
                    all
                };
                live.get_or_insert_with(all).set_bit((row - first) as usize, false);
            }
            first += rows as u64;
            Group {
                file: 0,
                parquet,
                rows,
                start: 0,
                live: live.map(|mut live| live.finish()),
                is_pruned: false,
            }
        };
        let groups = row_groups(&log.blob(file)?).map_err(|error| unreadable(error, file))?;
        Ok(groups.into_iter().map(group).collect())
    }

    pub fn open(
        log: &Log,
        columns: Vec<Column>,
        files: Vec<Add>,
        workshop: &Workshop,
    ) -> Result<Self> {
        let threads = workshop.threads.max(log.storage.parallelism());
        let opened =
            parallel::map(threads, files.len(), |file| Self::groups_of(log, &files[file]))?;
        let (mut side, mut start) = (Self { columns, files: Vec::new(), groups: Vec::new() }, 0);
        for (add, groups) in files.into_iter().zip(opened) {
            let first = side.groups.len();
            for group in groups.into_iter().filter(|group| group.rows > 0) {
                let next = start + group.rows.next_multiple_of(64) as u64;
                side.groups.push(Group { file: side.files.len(), start, ..group });
                start = next;
            }
            side.files.push((add, first..side.groups.len()));
        }
        Ok(side)
    }

    pub fn prune(&mut self, probe: &Probe) {
        for group in &mut self.groups {
            group.is_pruned = !probe.may_match(|column| group.bounds(column));
        }
    }

    pub fn rows(&self) -> usize {
        self.groups.iter().filter(|group| !group.is_pruned).map(|group| group.rows).sum()
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn columns_named(&self, names: &[String]) -> Vec<&Column> {
        names.iter().filter_map(|name| self.column(name)).collect()
    }

    /// Whether no row is null in the column, if the table has it.
    pub fn is_filled(&self, name: &str) -> bool {
        let nulls = |group: &Group, column| group.chunk(column)?.statistics()?.null_count_opt();
        self.column(name)
            .is_none_or(|column| self.groups.iter().all(|group| nulls(group, column) == Some(0)))
    }

    /// The group that holds a row, and the row's index in it.
    pub fn locate(&self, at: u64) -> (usize, u32) {
        let group = self.groups.partition_point(|group| group.start <= at) - 1;
        (group, (at - self.groups[group].start) as u32)
    }

    pub fn read(&self, group: &Group, column: &Column) -> Result<ArrayRef> {
        let (file, data_type) = (&self.files[group.file].0, column.data_type.to_arrow());
        let array = match (file.partition_values.get(&column.name), group.field(column)) {
            (Some(value), _) => partition::repeated(value.as_deref(), column, group.rows),
            (None, Some(field)) => {
                group.parquet.field(field).and_then(|array| conform(&array, &data_type))
            }
            (None, None) => Ok(new_null_array(&data_type, group.rows)),
        };
        array.map_err(|error| unreadable(error, file))
    }

    pub fn read_rows(
        &self,
        group: &Group,
        column: &Column,
        rows: &BooleanBuffer,
    ) -> Result<ArrayRef> {
        match rows.count_set_bits() {
            0 => Ok(new_null_array(&column.data_type.to_arrow(), 0)),
            _ => only(&self.read(group, column)?, rows),
        }
    }

    /// One for each of `rows`.
    pub fn digests(
        &self,
        group: &Group,
        columns: &[&Column],
        rows: &BooleanBuffer,
    ) -> Result<Vec<u128>> {
        let mut sums = vec![0; rows.count_set_bits()];
        let _fetched =
            (!sums.is_empty()).then(|| group.fetch(columns.iter().copied())).transpose()?;
        for column in columns {
            digest::add_column(&mut sums, &column.name, &self.read_rows(group, column, rows)?)?;
        }
        Ok(sums)
    }

    /// An array for each of `wanted`, with the rows that have a value, which is an array of one.
    pub fn rows_with(
        &self,
        column: &Column,
        value: &ArrayRef,
        wanted: &[Column],
        workshop: &Workshop,
    ) -> Result<Vec<ArrayRef>> {
        let of_group = |group: usize| {
            let group = &self.groups[group];
            let rows = not_distinct(&self.read(group, column)?, &Scalar::new(value))?.values()
                & &group.live();
            wanted
                .iter()
                .map(|column| self.read_rows(group, column, &rows))
                .collect::<Result<Vec<_>>>()
        };
        let groups = workshop.map(self.groups.len(), of_group)?;
        (0..wanted.len())
            .map(|at| Ok(concat(&Vec::from_iter(groups.iter().map(|arrays| &*arrays[at])))?))
            .collect()
    }

    /// The least or the greatest value, as an array of one. None if there is no value.
    pub fn extreme(
        &self,
        column: &Column,
        descending: bool,
        workshop: &Workshop,
    ) -> Result<Option<ArrayRef>> {
        let first = |array: &dyn Array| {
            Ok(sort_limit(array, Some(SortOptions { descending, nulls_first: false }), Some(1))?)
        };
        let of_group =
            |group: &Group| first(&self.read_rows(group, column, &group.candidates())?);
        let firsts = workshop.map(self.groups.len(), |group| of_group(&self.groups[group]))?;
        let firsts: Vec<&dyn Array> = firsts.iter().map(AsRef::as_ref).collect();
        let extreme = (!firsts.is_empty()).then(|| first(&concat(&firsts)?)).transpose()?;
        Ok(extreme.filter(|extreme| extreme.null_count() < extreme.len()))
    }
}

impl Group {
    pub fn live(&self) -> BooleanBuffer {
        self.live.clone().unwrap_or_else(|| BooleanBuffer::new_set(self.rows))
    }

    /// The rows that the run may concern.
    pub fn candidates(&self) -> BooleanBuffer {
        if self.is_pruned { BooleanBuffer::new_unset(self.rows) } else { self.live() }
    }

    /// While the result is held, reading these columns makes no further request.
    pub fn fetch<'a>(&self, columns: impl IntoIterator<Item = &'a Column>) -> Result<Opened> {
        self.parquet.open_fields(columns.into_iter().filter_map(|column| self.field(column)))
    }

    /// The encoded values, if a writer that keeps so many rows can take them as they are.
    pub fn copyable(&self, column: &Column, rows: usize) -> Option<&ColumnChunkMetaData> {
        self.chunk(column).filter(|chunk| rows == self.rows && can_copy(chunk, column))
    }

    fn field(&self, column: &Column) -> Option<usize> {
        let fields = self.parquet.schema().fields();
        fields.iter().position(|field| field.name().eq_ignore_ascii_case(&column.name))
    }

    /// The column's encoded values, if they are those of its type bit for bit.
    pub fn chunk(&self, column: &Column) -> Option<&ColumnChunkMetaData> {
        let field = self.field(column)?;
        let is_verbatim =
            column.data_type.is_verbatim(self.parquet.schema().field(field).data_type());
        self.parquet.chunk(field).filter(|_| is_verbatim)
    }

    pub fn bounds(&self, column: &Column) -> Bounds {
        // Writers disagree on where NaN lies.
        let chunk = self
            .chunk(column)
            .filter(|_| !matches!(column.data_type, ColumnType::Float | ColumnType::Double));
        Bounds::of_statistics(chunk.and_then(ColumnChunkMetaData::statistics), self.rows as u64)
    }
}

/// A damaged file of a table is not the input's fault.
fn unreadable(error: Error, file: &Add) -> Error {
    if error.kind == Kind::Input { Error::system(&error.cause) } else { error }.at(&file.path)
}

pub fn only(array: &ArrayRef, rows: &BooleanBuffer) -> Result<ArrayRef> {
    Ok(filter(array, &BooleanArray::new(rows.clone(), None))?)
}

pub fn present(array: &dyn Array) -> BooleanBuffer {
    array.nulls().map_or_else(|| BooleanBuffer::new_set(array.len()), |nulls| nulls.inner().clone())
}

/// Those of `rows` that `is_kept` accepts, which is given each one's place among them.
pub fn narrow(rows: &BooleanBuffer, mut is_kept: impl FnMut(usize) -> bool) -> BooleanBuffer {
    if rows.count_set_bits() == rows.len() {
        return BooleanBuffer::collect_bool(rows.len(), is_kept);
    }
    let mut kept = BooleanBufferBuilder::new(rows.len());
    kept.append_n(rows.len(), false);
    for (place, row) in rows.set_indices().enumerate() {
        kept.set_bit(row, is_kept(place));
    }
    kept.finish()
}
