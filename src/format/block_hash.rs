//! The hash by which the ledger knows a file's content.

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64_with_seed};

/// The sum of the hashes of 64 kB blocks, each bound to its place. So the hashes of a file's parts add up.
#[derive(Default)]
pub struct BlockHash {
    sum: u64,
    block: Xxh3Default,
    at: u64,
}

impl BlockHash {
    pub const BLOCK_BYTES: u64 = 64 << 10;

    /// For the bytes from the start of a block on.
    pub fn starting_at(at: u64) -> Self {
        Self { at, ..Self::default() }
    }

    pub fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let room = Self::BLOCK_BYTES - self.at % Self::BLOCK_BYTES;
            let (taken, rest) = bytes.split_at(bytes.len().min(room as usize));
            self.block.update(taken);
            (self.at, bytes) = (self.at + taken.len() as u64, rest);
            if self.at.is_multiple_of(Self::BLOCK_BYTES) {
                self.sum = self.with_block();
                self.block.reset();
            }
        }
    }

    pub fn digest(&self) -> u64 {
        if self.at.is_multiple_of(Self::BLOCK_BYTES) { self.sum } else { self.with_block() }
    }

    fn with_block(&self) -> u64 {
        self.sum.wrapping_add(xxh3_64_with_seed(&self.block.digest().to_le_bytes(), self.at))
    }
}
