//! The distinct values of a column chunk, and the bit packing of indexes into them.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::cells::{Cells, bytes_at};

/// Holds its entries as [`Cells`] holds values.
#[derive(Default)]
pub struct Dictionary {
    pub words: Vec<u64>,
    pub bytes: Vec<u8>,
    /// A key and an index. The key of a long value is its hash; any other value is its own key.
    table: HashTable<(u64, u32)>,
    hasher: RandomState,
}

impl Dictionary {
    pub fn len(&self) -> usize {
        self.words.len()
    }

    /// Appends the index of each value of `cells` to `indexes`.
    pub fn encode(&mut self, cells: &Cells, indexes: &mut Vec<u32>) {
        if cells.bytes.is_empty() {
            indexes.extend(cells.words.iter().map(|&word| self.index_of_word(word)));
        } else {
            indexes
                .extend(cells.words.iter().map(|&start| self.index_of_bytes(&cells.bytes, start)));
        }
    }

    #[inline(always)]
    fn index_of_word(&mut self, word: u64) -> u32 {
        match self.table.find(self.hasher.hash_one(word), |entry| entry.0 == word) {
            Some(entry) => entry.1,
            None => self.insert(word, word),
        }
    }

    #[inline(always)]
    fn index_of_bytes(&mut self, plain: &[u8], start: u64) -> u32 {
        let value = bytes_at(plain, start);
        let is_short = value.len() < 8;
        let key = match is_short {
            true => prefix(plain, start) | value.len() as u64,
            false => self.hasher.hash_one(value) | 0xff,
        };
        let is_same = |entry: &(u64, u32)| {
            entry.0 == key
                && (is_short || bytes_at(&self.bytes, self.words[entry.1 as usize]) == value)
        };
        if let Some(entry) = self.table.find(self.hasher.hash_one(key), is_same) {
            return entry.1;
        }
        let own_start = self.bytes.len() as u64;
        self.bytes.extend_from_slice(&plain[start as usize..][..4 + value.len()]);
        self.insert(key, own_start)
    }

    fn insert(&mut self, key: u64, word: u64) -> u32 {
        let index = self.words.len() as u32;
        self.words.push(word);
        self.table.insert_unique(self.hasher.hash_one(key), (key, index), |entry| {
            self.hasher.hash_one(entry.0)
        });
        index
    }

    /// Writes indexes in Parquet's hybrid of run lengths and bit packing, as a single run.
    pub fn pack(&self, indexes: &[u32], page: &mut Vec<u8>) {
        let width = (self.len().max(2) - 1).ilog2() as usize + 1;
        page.push(width as u8);
        if self.len() == 1 {
            put_varint(indexes.len() << 1, page);
            return page.push(0);
        }
        let groups = indexes.len().div_ceil(8);
        put_varint(groups << 1 | 1, page);
        let end = page.len() + groups * width;
        page.reserve(groups * width + 4);
        let (mut pending, mut bits) = (0u64, 0);
        for &index in indexes {
            pending |= u64::from(index) << bits;
            bits += width;
            if bits >= 32 {
                page.extend_from_slice(&(pending as u32).to_le_bytes());
                (pending, bits) = (pending >> 32, bits - 32);
            }
        }
        page.extend_from_slice(&(pending as u32).to_le_bytes());
        page.resize(end, 0);
    }
}

/// The first 8 bytes of the value at `start`, padded with zeros, as a number that sorts like it.
#[inline(always)]
pub fn prefix(plain: &[u8], start: u64) -> u64 {
    let length = bytes_at(plain, start).len().min(8);
    let rest = &plain[start as usize + 4..];
    let first = rest
        .first_chunk()
        .copied()
        .unwrap_or_else(|| std::array::from_fn(|at| *rest.get(at).unwrap_or(&0)));
    u64::from_be_bytes(first) & !u64::MAX.unbounded_shr(8 * length as u32)
}

pub fn put_varint(mut value: usize, page: &mut Vec<u8>) {
    while value >= 0x80 {
        page.push(value as u8 | 0x80);
        value >>= 7;
    }
    page.push(value as u8);
}
