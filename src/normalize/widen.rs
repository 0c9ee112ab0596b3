//! Redoes a column in the files that were written before its whole numbers turned into doubles.

use std::path::Path;

use super::Task;
use super::worker::Tally;
use crate::error::{Error, Result};
use crate::format::parquet::{RowGroup, row_groups};
use crate::package::{Bounds, DataFile, Layout, Source, TableWriter, can_copy};
use crate::parallel;
use crate::schema::number::is_exact_in_double;
use crate::schema::{Column, ColumnType, Family, Table, conform};
use crate::storage::Blob;

struct Outdated<'a> {
    file: &'a mut DataFile,
    folder: &'a Path,
    columns: &'a [Column],
    groups: Vec<RowGroup>,
}

/// False if a number would not come out as it was written. The input must then be read again.
pub fn files(task: &Task, folder: &Path, family: &Family, tallies: &mut [Tally]) -> Result<bool> {
    if tallies.iter().any(|tally| tally.has_lost_sign) {
        return Ok(false);
    }
    let table = |(id, table): (_, &Table)| (folder.join(&table.name), family.columns_of(id));
    let tables = Vec::from_iter(family.tables().iter().enumerate().map(table));
    let mut outdated = Vec::new();
    for (written, (folder, columns)) in
        tallies.iter_mut().flat_map(|tally| tally.tables.iter_mut().zip(&tables))
    {
        for file in &mut written.files {
            let groups = row_groups(&Blob::Local(folder.join(&file.name)))?;
            let narrow =
                Vec::from_iter(groups.iter().flat_map(|group| narrow_bounds(group, columns)));
            if !narrow.iter().all(fit_doubles) {
                return Ok(false);
            }
            outdated.extend((!narrow.is_empty()).then_some(Outdated {
                file,
                folder,
                columns,
                groups,
            }));
        }
    }
    let redone = parallel::map(task.tuning.threads, outdated.len(), |at| {
        outdated[at].redo(task.file_prefix())
    })?;
    outdated.into_iter().zip(redone).for_each(|(old, new)| *old.file = new);
    Ok(true)
}

/// Of each column that is to be double and is not.
fn narrow_bounds(group: &RowGroup, columns: &[Column]) -> Vec<Bounds> {
    let fields = group.schema().fields().iter().zip(columns).enumerate();
    let narrow = fields.filter(|(_, (field, column))| {
        column.data_type == ColumnType::Double && field.data_type().is_integer()
    });
    let statistics = narrow.map(|(at, _)| group.chunk(at).and_then(|chunk| chunk.statistics()));
    statistics.map(|own| Bounds::of_statistics(own, group.rows() as u64)).collect()
}

fn fit_doubles(bounds: &Bounds) -> bool {
    match *bounds {
        Bounds::Ints(least, greatest) => is_exact_in_double(least) && is_exact_in_double(greatest),
        Bounds::Empty => true,
        _ => false,
    }
}

impl Outdated<'_> {
    /// The rows keep their order. A file has the first columns of its table, in the table's order.
    fn redo(&self, prefix: String) -> Result<DataFile> {
        let mut writer = TableWriter::new(self.folder.to_owned(), prefix, Layout::UNSPLIT);
        for group in &self.groups {
            let (file, columns) = (group.open()?, &self.columns[..group.schema().fields().len()]);
            writer.set_columns(columns.to_vec())?;
            writer.splice(group.rows(), |at| {
                Ok(match group.chunk(at).filter(|chunk| can_copy(chunk, &columns[at])) {
                    Some(chunk) => Source::Chunk(&file, chunk),
                    None => Source::Array(conform(
                        &group.field(at)?,
                        &columns[at].data_type.to_arrow(),
                    )?),
                })
            })?;
        }
        std::fs::remove_file(self.folder.join(&self.file.name))?;
        writer.finish()?.pop().ok_or_else(|| Error::system("a staged file has no rows"))
    }
}
