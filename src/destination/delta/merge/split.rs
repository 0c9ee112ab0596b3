//! Writes rows into the files of their partitions.
//!
//! Each thread writes the first few partitions that it meets at once. The rows of any others wait
//! in buckets, so that even thousands of partitions get one file each, in bounded memory.

use std::collections::hash_map::Entry::{Occupied, Vacant};

use arrow::array::ArrayRef;
use deltalake::kernel::Add;
use foldhash::HashMap;

use super::buckets::{Buckets, concat_rows};
use super::digest;
use super::partition::{self, Values};
use super::rewrite::Writer;
use crate::error::Result;
use crate::package::{Layout, TableWriter, take_each};
use crate::schema::Column;

const DIRECT_PARTITIONS: usize = 32;
const BUCKETS: usize = 256;
const BATCH_ROWS: usize = 1 << 17;
/// Pieces are joined until each partition can expect so many rows of them.
const SLICE_ROWS: usize = 512;
const MEMORY_BYTES: usize = 32 << 20;

/// One thread's open files, by the digest of their partition values.
#[derive(Default)]
struct Splitter(HashMap<u128, (Values, TableWriter)>);

/// Each of the `count` batches has an array for every column of the table.
pub fn write(
    writer: &Writer,
    count: usize,
    batch: impl Fn(usize) -> Result<Vec<ArrayRef>> + Sync,
) -> Result<Vec<Vec<Add>>> {
    let waiting = Buckets::new(BUCKETS, writer.workshop);
    let split =
        |splitter: &mut Splitter, index| splitter.add(writer, &batch(index)?, Some(&waiting));
    let mut added = crate::parallel::fold(writer.workshop.threads, count, split, |splitter| {
        splitter.finish(writer)
    })?;
    // Each file waits for the disk or the store, while another thread can use its core.
    added.extend(crate::parallel::map(2 * writer.workshop.threads, BUCKETS, |bucket| {
        let (mut splitter, mut batches, mut rows) = (Splitter::default(), Vec::new(), 0);
        let mut pieces = waiting.read_rows(bucket).peekable();
        while let Some(piece) = pieces.next().transpose()? {
            rows += piece.num_rows();
            batches.push(piece);
            if rows >= BATCH_ROWS.min(SLICE_ROWS * splitter.0.len()) || pieces.peek().is_none() {
                splitter.add(writer, &concat_rows(&std::mem::take(&mut batches))?, None)?;
                rows = 0;
            }
        }
        splitter.finish(writer)
    })?);
    Ok(added)
}

impl Splitter {
    fn add(
        &mut self,
        writer: &Writer,
        arrays: &[ArrayRef],
        waiting: Option<&Buckets>,
    ) -> Result<()> {
        let columns = writer.table.columns.iter().zip(arrays);
        let (keys, others): (Vec<_>, Vec<_>) =
            columns.partition(|(column, _)| writer.table.partition_by.contains(&column.name));
        let others: Vec<ArrayRef> = others.into_iter().map(|(_, array)| array.clone()).collect();
        let mut digests = vec![0; arrays[0].len()];
        keys.iter().try_for_each(|(column, array)| {
            digest::add_column(&mut digests, &column.name, array)
        })?;
        let (mut parts, mut later) =
            (HashMap::<u128, Vec<u64>>::default(), vec![Vec::new(); BUCKETS]);
        digests.into_iter().zip(0..).for_each(|(key, row)| parts.entry(key).or_default().push(row));
        for (key, rows) in parts {
            let is_full = waiting.is_some() && self.0.len() >= DIRECT_PARTITIONS;
            let (_, files) = match self.0.entry(key) {
                Occupied(open) => open.into_mut(),
                Vacant(_) if is_full => {
                    later[key as usize % BUCKETS].extend(rows);
                    continue;
                }
                Vacant(place) => {
                    let value = |(column, array): &(&Column, &ArrayRef)| {
                        Ok((
                            column.name.clone(),
                            partition::text(column, &array.slice(rows[0] as usize, 1))?,
                        ))
                    };
                    let layout = if writer.rules.is_selective() {
                        Layout::REWRITABLE
                    } else {
                        Layout::LASTING
                    };
                    place.insert((
                        keys.iter().map(value).collect::<Result<_>>()?,
                        writer.table_writer(layout)?,
                    ))
                }
            };
            files.append_arrays(&take_each(&others, rows)?)?;
        }
        for (bucket, rows) in later.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
            waiting
                .map(|waiting| waiting.put_rows(bucket, take_each(arrays, rows)?))
                .transpose()?;
        }
        TableWriter::limit_memory(self.0.values_mut().map(|(_, files)| files), MEMORY_BYTES)
    }

    fn finish(self, writer: &Writer) -> Result<Vec<Add>> {
        let added =
            self.0.into_values().map(|(values, files)| writer.upload(files.finish()?, values));
        Ok(added.collect::<Result<Vec<_>>>()?.concat())
    }
}
