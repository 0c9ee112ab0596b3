//! The one column builder, which every format fills.

use std::ops::Range;

use arrow::array::ArrayRef;

use crate::schema::{ColumnType, Stored};

/// The values of one column in one chunk. Nulls take no room and no time.
#[derive(Debug, Clone)]
pub struct Cells {
    pub data_type: ColumnType,
    /// The first row that has not been given a value, here or in a variant.
    pub free_row: usize,
    /// The row after the last value.
    pub(super) end: usize,
    /// The runs of nulls before `end`.
    pub(super) gaps: Vec<Range<usize>>,
    /// Each value, or where it starts in `bytes`.
    pub(super) words: Vec<u64>,
    /// Values of varying length, each after its length, as in a plain Parquet page.
    pub(super) bytes: Vec<u8>,
    /// The array that the words of a nested column point into.
    pub nested: Option<ArrayRef>,
}

impl Cells {
    pub fn new(data_type: ColumnType) -> Self {
        let (gaps, words, bytes) = Default::default();
        Self { data_type, free_row: 0, end: 0, gaps, words, bytes, nested: None }
    }

    #[inline(always)]
    pub fn push(&mut self, row: usize, value: Stored) {
        match value {
            Stored::Word(word) => self.push_word(row, word),
            Stored::Bytes(bytes) => {
                self.push_length(row, bytes.len());
                self.bytes.extend_from_slice(bytes);
            }
        }
    }

    /// Takes the first `length` bytes of `text`. A copy of a fixed size needs no call or branch.
    #[inline(always)]
    pub fn push_start(&mut self, row: usize, text: &[u8], length: usize) {
        self.push_length(row, length);
        let end = self.bytes.len() + length;
        match text.first_chunk::<32>().filter(|block| length <= block.len()) {
            Some(block) => self.bytes.extend(*block),
            None => self.bytes.extend_from_slice(&text[..length]),
        }
        self.bytes.truncate(end);
    }

    #[inline(always)]
    fn push_length(&mut self, row: usize, length: usize) {
        self.push_word(row, self.bytes.len() as u64);
        self.bytes.extend((length as u32).to_le_bytes());
    }

    #[inline(always)]
    fn push_word(&mut self, row: usize, word: u64) {
        if row != self.end {
            self.gaps.push(self.end..row);
        }
        (self.end, self.free_row) = (row + 1, row + 1);
        self.words.push(word);
    }

    /// Whether each of `rows`, which are the newest, has a value.
    pub fn fills(&self, rows: &Range<usize>) -> bool {
        self.end == rows.end && self.gaps.last().is_none_or(|gap| gap.end <= rows.start)
    }

    /// The value of `row`, which must be the newest row.
    pub fn value_of(&self, row: usize) -> Option<Stored<'_>> {
        let &last = self.words.last().filter(|_| self.end == row + 1)?;
        Some(if self.bytes.is_empty() {
            Stored::Word(last)
        } else {
            Stored::Bytes(bytes_at(&self.bytes, last))
        })
    }

    /// How many of its rows are not null.
    pub fn values(&self) -> usize {
        self.words.len()
    }

    pub fn clear(&mut self) {
        (self.end, self.free_row, self.nested) = (0, 0, None);
        self.gaps.clear();
        self.words.clear();
        self.bytes.clear();
    }

    /// Forgets every row from `rows` on.
    pub fn truncate(&mut self, rows: usize) {
        self.free_row = self.free_row.min(rows);
        while self.end > rows {
            if let Some(start) = self.words.pop().filter(|_| !self.bytes.is_empty()) {
                self.bytes.truncate(start as usize);
            }
            self.end -= 1;
            if let Some(gap) = self.gaps.pop_if(|gap| gap.end == self.end) {
                self.end = gap.start;
            }
        }
    }

    /// The column's `rows` rows as pairs: so many values, then so many nulls.
    pub(super) fn runs(&self, rows: usize) -> impl Iterator<Item = (usize, usize)> {
        let mut start = 0;
        self.gaps.iter().cloned().chain(std::iter::once(self.end..rows)).map(move |gap| {
            let values = gap.start - std::mem::replace(&mut start, gap.end);
            (values, gap.len())
        })
    }

    /// The first row that has a value here, and none in `other`.
    pub fn first_row_outside(&self, other: &Self) -> Option<usize> {
        let has = |cells: &Self, row: usize| {
            let gap = cells.gaps.get(cells.gaps.partition_point(|gap| gap.end <= row));
            row < cells.end && gap.is_none_or(|gap| gap.start > row)
        };
        (0..self.end).find(|&row| has(self, row) && !has(other, row))
    }

    /// Points the cells of a nested column at rows 0, 1, 2 and so on, and gives what they held.
    pub fn renumber(&mut self) -> Vec<u64> {
        let numbers = (0..self.words.len() as u64).collect();
        std::mem::replace(&mut self.words, numbers)
    }
}

/// The value whose length stands at `start`.
#[inline(always)]
pub(super) fn bytes_at(plain: &[u8], start: u64) -> &[u8] {
    match plain[start as usize..].split_first_chunk() {
        Some((length, rest)) => &rest[..u32::from_le_bytes(*length) as usize],
        None => &[],
    }
}
