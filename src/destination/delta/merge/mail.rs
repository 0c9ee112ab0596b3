//! Carries values from rows on one side to their partners on the other, a row group at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::UInt32Type;
use bytes::BufMut;

use super::buckets::{Buckets, concat_rows};
use super::side::Side;
use crate::destination::Workshop;
use crate::error::Result;
use crate::schema::Column;

/// Senders and their receivers, by the sender's row group.
pub struct Pairs(Buckets);

impl Pairs {
    pub fn new(from: &Side, workshop: &Workshop) -> Self {
        Self(Buckets::new(from.groups.len(), workshop))
    }

    pub fn add(&self, from: &Side, pairs: Vec<(u64, u64)>) -> Result<()> {
        let mut pieces = vec![Vec::new(); from.groups.len()];
        for (sender, receiver) in pairs {
            let (group, row) = from.locate(sender);
            pieces[group].put_u128_le(u128::from(receiver) << 32 | u128::from(row));
        }
        self.0.scatter(pieces)
    }
}

/// Values by the row group that receives them.
pub struct Mail {
    pub columns: Vec<Column>,
    letters: Buckets,
}

/// New values for some rows of a group: an array for each column of the mail.
pub struct Letter {
    pub rows: UInt32Array,
    pub values: Vec<ArrayRef>,
}

impl Mail {
    pub fn carry(
        from: &Side,
        to: &Side,
        pairs: &Pairs,
        columns: Vec<Column>,
        workshop: &Workshop,
    ) -> Result<Self> {
        let letters = Buckets::new(to.groups.len(), workshop);
        let senders: Vec<usize> =
            (0..from.groups.len()).filter(|&group| pairs.0.has(group)).collect();
        workshop.each(senders.len(), |sender| {
            let mut own = Vec::new();
            for piece in pairs.0.read(senders[sender]) {
                own.extend(piece?.as_chunks().0.iter().copied().map(u128::from_le_bytes));
            }
            own.sort_unstable();
            let (rows, receivers): (Vec<u32>, Vec<(usize, u32)>) =
                own.into_iter().map(|pair| (pair as u32, to.locate((pair >> 32) as u64))).unzip();
            let rows = UInt32Array::from(rows);
            let mut arrays: Vec<ArrayRef> =
                vec![Arc::new(UInt32Array::from_iter_values(receivers.iter().map(|at| at.1)))];
            let _fetched = from.groups[senders[sender]].fetch(&columns)?;
            let sent = |column: usize| {
                Ok(take(&from.read(&from.groups[senders[sender]], &columns[column])?, &rows, None)?)
            };
            arrays.extend(match senders.len() {
                1 => workshop.map(columns.len(), sent)?,
                _ => (0..columns.len()).map(sent).collect::<Result<_>>()?,
            });
            let mut start = 0;
            for run in receivers.chunk_by(|a, b| a.0 == b.0) {
                letters.put_rows(
                    run[0].0,
                    arrays.iter().map(|array| array.slice(start, run.len())).collect(),
                )?;
                start += run.len();
            }
            Ok(())
        })?;
        Ok(Self { columns, letters })
    }

    pub fn has(&self, group: usize) -> bool {
        self.letters.has(group)
    }

    pub fn open(&self, group: usize) -> Result<Option<Letter>> {
        let arrays = concat_rows(&self.letters.read_rows(group).collect::<Result<Vec<_>>>()?)?;
        Ok(arrays.split_first().map(|(rows, values)| Letter {
            rows: rows.as_primitive::<UInt32Type>().clone(),
            values: values.to_vec(),
        }))
    }
}
