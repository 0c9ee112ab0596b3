//! Feeds a [`Join`] with the rows of both sides.

use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, SortField};

use super::family::Below;
use super::join::{Entry, Join};
use super::judge::Judge;
use super::marks::Marks;
use super::side::{Group, Side, narrow};
use crate::error::Result;
use crate::schema::Column;

/// What a join goes by.
#[derive(Clone, Copy)]
pub enum By<'a> {
    Key {
        columns: &'a [&'a Column],
        compares: bool,
    },
    /// Every compared value, in the row and below it.
    Content,
}

impl Judge<'_> {
    /// The new rows that are not `left_out` take part, and the stored ones that `stored_rows` gives.
    pub(super) fn join(
        &self,
        by: By,
        left_out: &Marks,
        stored_rows: impl Fn(&Group) -> Result<BooleanBuffer> + Sync,
    ) -> Result<Join> {
        let Self { new, stored, workshop, .. } = *self;
        let join = Join::new(new.rows(), workshop);
        let has_content = !matches!(by, By::Key { compares: false, .. })
            && (stored.rows() > 0 || matches!(by, By::Content));
        let has_below = has_content && !self.children.is_empty();
        let new_rows = |group: &Group| Ok(!&left_out.of(group));
        let below = has_below.then(|| self.children.below(true, new, new_rows)).transpose()?;
        workshop.each(new.groups.len(), |index| {
            let group = &new.groups[index];
            let rows = new_rows(group)?;
            let content = has_content
                .then(|| self.contents(new, group, &rows, below.as_ref()))
                .transpose()?;
            let keys = match by {
                By::Key { columns, .. } => new.digests(group, columns, &rows)?,
                By::Content => content.clone().unwrap_or_default(),
            };
            if stored.rows() > 0 {
                join.expect(&keys);
            }
            let (ranks, ends) = self.ranks(index, &rows)?;
            let entries = entries(group, &rows, &keys, content.as_deref()).zip(ends.windows(2));
            join.add(
                true,
                entries.map(|(entry, ends)| Entry { rank: &ranks[ends[0]..ends[1]], ..entry }),
            )
        })?;
        drop(below);
        let likely = |rows: BooleanBuffer, mut keys: Vec<u128>| {
            let rows = narrow(&rows, |place| join.may_have(keys[place]));
            keys.retain(|&key| join.may_have(key));
            (rows, keys)
        };
        let by_key = |group: &Group| match (by, stored_rows(group)?) {
            (By::Key { columns, .. }, rows) => {
                stored.digests(group, columns, &rows).map(|keys| likely(rows, keys))
            }
            (By::Content, rows) => Ok((rows, Vec::new())),
        };
        let below = has_below
            .then(|| self.children.below(false, stored, |group| Ok(by_key(group)?.0)))
            .transpose()?;
        workshop.each(stored.groups.len(), |group| {
            let group = &stored.groups[group];
            let (mut rows, mut keys) = by_key(group)?;
            let mut content = has_content
                .then(|| self.contents(stored, group, &rows, below.as_ref()))
                .transpose()?;
            if let Some(content) = content.take_if(|_| matches!(by, By::Content)) {
                (rows, keys) = likely(rows, content);
            }
            join.add(false, entries(group, &rows, &keys, content.as_deref()))
        })?;
        Ok(join)
    }

    fn contents(
        &self,
        side: &Side,
        group: &Group,
        rows: &BooleanBuffer,
        below: Option<&Below>,
    ) -> Result<Vec<u128>> {
        let mut sums = side.digests(group, &self.compared(), rows)?;
        below.map(|below| below.add_to(&mut sums, side, group, rows)).transpose()?;
        Ok(sums)
    }

    /// For each row, bytes that sort as `dedup_sort` and then source order do; and where each ends.
    fn ranks(&self, index: usize, rows: &BooleanBuffer) -> Result<(Vec<u8>, Vec<usize>)> {
        let Self { new, rules, .. } = *self;
        let sorted = |column: &Column| {
            let options = SortOptions { descending: rules.keeps_least, nulls_first: true };
            let converter = RowConverter::new(vec![SortField::new_with_options(
                column.data_type.to_arrow(),
                options,
            )])?;
            Result::<_>::Ok(converter.convert_columns(&[new.read_rows(
                &new.groups[index],
                column,
                rows,
            )?])?)
        };
        let sorted =
            rules.dedup_sort.as_ref().and_then(|name| new.column(name)).map(sorted).transpose()?;
        let first: usize = new.groups[..index].iter().map(|group| group.rows).sum();
        let mut runs = self.root.load.source_order.iter().copied();
        // The rows before `run_end` lie `shift` further on in source order.
        let (mut run_end, mut shift) = (0, 0);
        let (mut ranks, mut ends) = (Vec::new(), vec![0]);
        for (place, row) in rows.set_indices().enumerate() {
            let row = (first + row) as u64;
            while row >= run_end
                && let Some((length, start)) = runs.next()
            {
                (run_end, shift) = (run_end + length, start.wrapping_sub(run_end));
            }
            if let Some(sorted) = &sorted {
                ranks.extend_from_slice(sorted.row(place).data());
            }
            ranks.extend_from_slice(&row.wrapping_add(shift).to_be_bytes());
            ends.push(ranks.len());
        }
        Ok((ranks, ends))
    }
}

fn entries<'a>(
    group: &'a Group,
    rows: &'a BooleanBuffer,
    keys: &'a [u128],
    content: Option<&'a [u128]>,
) -> impl Iterator<Item = Entry<'a>> {
    rows.set_indices().zip(keys).enumerate().map(move |(place, (row, &key))| Entry {
        key,
        at: group.start + row as u64,
        content: content.map_or(0, |content| content[place] as u64),
        rank: &[],
    })
}
