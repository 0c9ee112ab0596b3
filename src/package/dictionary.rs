//! The distinct values of a column chunk, and the bit packing of indexes into them.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::cells::{Cells, bytes_at};

/// The longest value that is its own key, beside its length.
const SHORT_BYTES: usize = 15;

/// Holds its entries as [`Cells`] holds values.
#[derive(Default)]
pub struct Dictionary {
    pub words: Vec<u64>,
    pub bytes: Vec<u8>,
    /// For each entry in `bytes`: the value itself if it is short, and else its hash.
    keys: Vec<u128>,
    /// Only indexes, so that it stays in the cache.
    table: HashTable<u32>,
    hasher: RandomState,
}

impl Dictionary {
    pub fn len(&self) -> usize {
        self.words.len()
    }

    /// An empty one with as much room.
    pub fn successor(&self) -> Self {
        Self { table: HashTable::with_capacity(self.len()), ..Self::default() }
    }

    /// Appends the index of each value of `cells` to `indexes`.
    pub fn encode(&mut self, cells: &Cells, indexes: &mut Vec<u32>) {
        let start = indexes.len();
        indexes.resize(start + cells.words.len(), 0);
        let pairs = indexes[start..].iter_mut().zip(&cells.words);
        if cells.bytes.is_empty() {
            pairs.for_each(|(index, &word)| *index = self.index_of_word(word));
        } else {
            pairs.for_each(|(index, &start)| *index = self.index_of_bytes(&cells.bytes, start));
        }
    }

    #[inline(always)]
    fn index_of_word(&mut self, word: u64) -> u32 {
        let Self { words, table, hasher, .. } = self;
        let hash = hasher.hash_one(word);
        if let Some(&index) = table.find(hash, |&index| words[index as usize] == word) {
            return index;
        }
        words.push(word);
        insert(table, |index| hasher.hash_one(words[index as usize]))
    }

    #[inline(always)]
    fn index_of_bytes(&mut self, plain: &[u8], start: u64) -> u32 {
        let Self { words, bytes, keys, table, hasher } = self;
        let value = bytes_at(plain, start);
        let is_short = value.len() <= SHORT_BYTES;
        let key = match is_short {
            true => prefix(plain, start) | value.len() as u128,
            false => u128::from(hasher.hash_one(value)) << 8 | 0xff,
        };
        let found = table.find(hasher.hash_one(key), |&index| keys[index as usize] == key);
        // Of two long values with one hash, the second gets an entry each time, which is valid.
        match found {
            Some(&index) if is_short || bytes_at(bytes, words[index as usize]) == value => index,
            _ => {
                keys.push(key);
                words.push(bytes.len() as u64);
                bytes.extend_from_slice(&plain[start as usize..][..4 + value.len()]);
                insert(table, |index| hasher.hash_one(keys[index as usize]))
            }
        }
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

/// Adds the next index.
#[inline(never)]
fn insert(table: &mut HashTable<u32>, hash_of: impl Fn(u32) -> u64) -> u32 {
    let index = table.len() as u32;
    table.insert_unique(hash_of(index), index, |&index| hash_of(index));
    index
}

/// The first 16 bytes of the value at `start`, padded with zeros, as a number that sorts like it.
#[inline(always)]
pub fn prefix(plain: &[u8], start: u64) -> u128 {
    let length = bytes_at(plain, start).len().min(16);
    let rest = &plain[start as usize + 4..];
    let first = match rest.first_chunk() {
        Some(first) => u128::from_be_bytes(*first),
        None => u128::from_be_bytes(std::array::from_fn(|at| *rest.get(at).unwrap_or(&0))),
    };
    first & !u128::MAX.unbounded_shr(8 * length as u32)
}

pub fn put_varint(mut value: usize, page: &mut Vec<u8>) {
    while value >= 0x80 {
        page.push(value as u8 | 0x80);
        value >>= 7;
    }
    page.push(value as u8);
}
