//! A set of the rows of one [`Side`], which any thread may add to.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::buffer::{BooleanBuffer, Buffer};

use super::side::{Group, Side};

pub struct Marks(Vec<AtomicU64>);

impl Marks {
    pub fn new(side: &Side) -> Self {
        let end = side.groups.last().map_or(0, |last| last.start as usize + last.rows);
        Self(std::iter::repeat_with(AtomicU64::default).take(end.div_ceil(64)).collect())
    }

    pub fn set(&self, at: u64) {
        self.0[at as usize / 64].fetch_or(1 << (at % 64), Relaxed);
    }

    pub fn has(&self, at: u64) -> bool {
        self.0[at as usize / 64].load(Relaxed) >> (at % 64) & 1 == 1
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|word| u64::from(word.load(Relaxed).count_ones())).sum()
    }

    pub fn include(&self, other: &Self) {
        for (own, other) in self.0.iter().zip(&other.0) {
            own.fetch_or(other.load(Relaxed), Relaxed);
        }
    }

    pub fn of(&self, group: &Group) -> BooleanBuffer {
        let words = self.0[group.start as usize / 64..].iter().take(group.rows.div_ceil(64));
        let words: Vec<u64> = words.map(|word| word.load(Relaxed).to_le()).collect();
        BooleanBuffer::new(Buffer::from_vec(words), 0, group.rows)
    }

    pub fn set_in(&self, group: &Group, rows: &BooleanBuffer) {
        for (word, bits) in
            self.0[group.start as usize / 64..].iter().zip(rows.bit_chunks().iter_padded())
        {
            word.fetch_or(bits, Relaxed);
        }
    }
}
