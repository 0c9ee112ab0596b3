//! Writes files again with some rows dropped and some values changed, and copies the rest.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Scalar, StringArray, TimestampMicrosecondArray,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{interleave, take};
use deltalake::kernel::Add;
use foldhash::HashMap;
use roaring::RoaringTreemap;

use super::digest;
use super::mail::{Letter, Mail};
use super::marks::Marks;
use super::partition::{self, Values};
use super::side::{Group, Side, only};
use super::split;
use crate::destination::Workshop;
use crate::destination::delta::target::{Change, Target};
use crate::error::Result;
use crate::job::WriteRules;
use crate::package::{DataFile, Layout, Source, TableWriter};
use crate::schema::{Column, PARENT_ID, ROOT_ID, ROW_ID};

/// By the digest of a new root row's id, the id that it keeps from the stored row.
pub type Renames = HashMap<u128, Box<str>>;

pub struct Edits<'a> {
    pub dropped: &'a Marks,
    /// The rows that get the end stamp.
    pub ended: Option<&'a Marks>,
    pub mail: Option<&'a Mail>,
    pub renames: Option<&'a Renames>,
}

impl<'a> Edits<'a> {
    pub fn dropping(dropped: &'a Marks) -> Self {
        Self { dropped, ended: None, mail: None, renames: None }
    }

    fn change_values(&self, side: &Side, mut groups: Range<usize>) -> bool {
        let ends_rows = |group: usize| {
            self.ended.is_some_and(|ended| ended.of(&side.groups[group]).count_set_bits() > 0)
        };
        self.renames.is_some()
            || groups.any(|group| ends_rows(group) || self.mail.is_some_and(|mail| mail.has(group)))
    }

    fn kept(&self, group: &Group) -> BooleanBuffer {
        &group.live() & &!&self.dropped.of(group)
    }

    fn drop_rows(&self, groups: &[Group]) -> bool {
        groups.iter().any(|group| self.dropped.of(group).count_set_bits() > 0)
    }
}

pub struct Writer<'a> {
    pub table: &'a Target<'a>,
    pub rules: &'a WriteRules,
    pub workshop: &'a Workshop,
}

/// One row group with its edits at hand.
struct Edited<'a> {
    side: &'a Side,
    group: &'a Group,
    edits: &'a Edits<'a>,
    kept: BooleanBuffer,
    letter: Option<Letter>,
}

impl Writer<'_> {
    /// Adds a package's rows. Its files go in as they are wherever they can.
    pub fn insert(&self, new: &Side, edits: &Edits, change: &mut Change) -> Result<()> {
        let added = if self.table.partition_by.is_empty() {
            self.workshop.map(new.files.len(), |file| {
                let (add, groups) = &new.files[file];
                match edits.change_values(new, groups.clone())
                    || edits.drop_rows(&new.groups[groups.clone()])
                {
                    true => self.rewrite(new, file, edits),
                    false => Ok(vec![add.clone()]),
                }
            })?
        } else {
            split::write(self, new.groups.len(), |group| {
                let edited = Edited::new(new, group, edits)?;
                let unchanged = |column| new.read_rows(edited.group, column, &edited.kept);
                let array =
                    |column| self.changed(&edited, column)?.map_or_else(|| unchanged(column), Ok);
                new.columns.iter().map(array).collect()
            })?
        };
        change.added.extend(added.into_iter().flatten());
        Ok(())
    }

    /// Replaces the stored files that the edits touch, or hides their dropped rows.
    pub fn revise(&self, stored: &Side, edits: &Edits, change: &mut Change) -> Result<()> {
        let is_touched = |&file: &usize| {
            let groups = &stored.files[file].1;
            edits.change_values(stored, groups.clone())
                || edits.drop_rows(&stored.groups[groups.clone()])
        };
        let touched: Vec<usize> = (0..stored.files.len()).filter(is_touched).collect();
        let added = self.workshop.map(touched.len(), |at| {
            let (add, range) = &stored.files[touched[at]];
            let groups = &stored.groups[range.clone()];
            let rows: usize = groups.iter().map(|group| group.rows).sum();
            let kept: usize = groups.iter().map(|group| edits.kept(group).count_set_bits()).sum();
            // A file that is mostly hidden costs readers more than it saves.
            if !self.rules.deletion_vectors
                || 2 * kept < rows
                || edits.change_values(stored, range.clone())
            {
                return self.rewrite(stored, touched[at], edits);
            }
            let (mut hidden, mut first) = (RoaringTreemap::new(), 0);
            for group in groups {
                hidden
                    .append((!&edits.kept(group)).set_indices().map(|row| (first + row) as u64))?;
                first += group.rows;
            }
            Ok(vec![self.table.log.hide_rows(add, rows, hidden)?])
        })?;
        change.removed.extend(touched.into_iter().map(|file| stored.files[file].0.clone()));
        change.added.extend(added.into_iter().flatten());
        Ok(())
    }

    fn rewrite(&self, side: &Side, file: usize, edits: &Edits) -> Result<Vec<Add>> {
        let (add, groups) = &side.files[file];
        let (mut writer, columns) = (self.table_writer(Layout::UNSPLIT)?, self.file_columns());
        for group in groups.clone() {
            let edited = Edited::new(side, group, edits)?;
            let (group, rows) = (edited.group, edited.kept.count_set_bits());
            if rows == 0 {
                continue;
            }
            let source = group.parquet.open()?;
            writer.splice(rows, |column| {
                let column = &columns[column];

                Ok(match (self.changed(&edited, column)?, group.copyable(column, rows)) {
                    (Some(array), _) => Source::Array(array),
                    (None, Some(chunk)) => Source::Chunk(&source, chunk),
                    (None, None) => Source::Array(side.read_rows(group, column, &edited.kept)?),
                })
            })?;
        }
        self.upload(writer.finish()?, add.partition_values.clone())
    }

    /// The kept rows of a column, unless the edits leave its values as they are.
    fn changed(&self, edited: &Edited, column: &Column) -> Result<Option<ArrayRef>> {
        let Edited { side, group, edits, kept, letter } = edited;
        let name = Some(&column.name);
        let is_stamped =
            name == self.rules.end_stamp() || name == self.rules.stamps.modified_at.as_ref();
        let ended = edits
            .ended
            .filter(|_| is_stamped)
            .map(|ended| ended.of(group))
            .filter(|ended| ended.count_set_bits() > 0);
        let place =
            edits.mail.and_then(|mail| mail.columns.iter().position(|own| own.name == column.name));
        let renames = edits.renames.filter(|_| column.name == PARENT_ID || column.name == ROOT_ID);
        let letter = letter.as_ref().zip(place);
        if ended.is_none() && letter.is_none() && renames.is_none() {
            return Ok(None);
        }
        let original = side.read(group, column)?;
        let mut array = original.clone();
        if let Some((Letter { rows, values }, place)) = letter
            && *take(&array, rows, None)? != *values[place]
        {
            let mut sources: Vec<_> = (0..array.len()).map(|row| (0, row)).collect();
            for (at, &row) in rows.values().iter().enumerate() {
                // A stored row from before the table had ids has none to pass on.
                if column.name != ROW_ID || values[place].is_valid(at) {
                    sources[row as usize] = (1, at);
                }
            }
            array = interleave(&[&array, &values[place]], &sources)?;
        }
        if let Some(ended) = ended {
            let now = TimestampMicrosecondArray::from(vec![self.workshop.now])
                .with_data_type(array.data_type().clone());
            array = zip(&BooleanArray::new(ended, None), &Scalar::new(now), &array)?;
        }
        if let Some(renames) = renames {
            let renamed =
                |id| renames.get(&digest::of_bytes(str::as_bytes(id))).map_or(id, AsRef::as_ref);
            array = Arc::new(
                array.as_string::<i32>().iter().map(|id| id.map(renamed)).collect::<StringArray>(),
            );
        }
        let is_copied = Arc::ptr_eq(&array, &original) && kept.count_set_bits() == group.rows;
        (!is_copied).then(|| only(&array, kept)).transpose()
    }

    /// Partition values are in the log, not in the files.
    pub(super) fn file_columns(&self) -> Vec<Column> {
        self.table
            .columns
            .iter()
            .filter(|column| !self.table.partition_by.contains(&column.name))
            .cloned()
            .collect()
    }

    pub(super) fn table_writer(&self, layout: Layout) -> Result<TableWriter> {
        let mut writer = TableWriter::new(
            self.workshop.folder.clone(),
            self.table.package.file_prefix(),
            layout,
        );
        writer.set_columns(self.file_columns()).map(|()| writer)
    }

    pub(super) fn upload(&self, files: Vec<DataFile>, values: Values) -> Result<Vec<Add>> {
        let folder = partition::folder(&self.table.partition_by, &values);
        if !files.is_empty() {
            self.table.log.upload(&files, &self.workshop.folder, &folder)?;
        }
        let add = |file| {
            Ok(Add { partition_values: values.clone(), ..self.table.add_action(file, &folder)? })
        };
        files.iter().map(add).collect()
    }
}

impl<'a> Edited<'a> {
    fn new(side: &'a Side, index: usize, edits: &'a Edits) -> Result<Self> {
        let (group, letter) =
            (&side.groups[index], edits.mail.map_or(Ok(None), |mail| mail.open(index))?);
        Ok(Self { side, group, edits, kept: edits.kept(group), letter })
    }
}
