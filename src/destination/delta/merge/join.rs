//! Brings together the rows of a package and of a table that have the same key.
//!
//! Both sides are sorted into buckets by key, and each bucket is joined on its own.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::{Buf, BufMut, Bytes};
use foldhash::{HashMap, HashMapExt};

use super::buckets::Buckets;
use crate::destination::Workshop;
use crate::error::Result;

const MAX_FILTER_WORDS: usize = 1 << 22;

/// A row as a join sees it.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub key: u128,
    pub at: u64,
    /// A digest of the compared values.
    pub content: u64,
    /// Of new rows with one key, the one that is greatest here wins.
    pub rank: &'a [u8],
}

pub enum Event<'a> {
    /// A new row that lost to another with its key.
    Lost(u64),
    /// The winning new row of a key, and the first stored row of it.
    Paired { new: Entry<'a>, stored: u64, is_same: bool },
    /// A further stored row with the key of a new row.
    Further(u64),
}

pub struct Join {
    bucket_count: usize,
    new: Buckets,
    stored: Buckets,
    /// A Bloom filter of the new keys, which keeps nearly all other stored rows out of the buckets.
    filter: Vec<AtomicU64>,
}

impl Join {
    pub fn new(new_rows: usize, workshop: &Workshop) -> Self {
        // So many that a bucket's hash table stays in the processor's cache.
        let bucket_count = new_rows.div_ceil(workshop.spill_bytes / 1024 + 1).clamp(1, 1024);
        let words = (new_rows / 2).clamp(1 << 10, MAX_FILTER_WORDS).next_power_of_two();
        Self {
            bucket_count,
            new: Buckets::new(bucket_count, workshop),
            stored: Buckets::new(bucket_count, workshop),
            filter: std::iter::repeat_with(AtomicU64::default).take(words).collect(),
        }
    }

    #[inline(always)]
    fn filter_bits(&self, key: u128) -> (&AtomicU64, u64) {
        let bits = [32, 38, 44, 50].iter().fold(0, |bits, shift| bits | 1 << ((key >> shift) & 63));
        (&self.filter[key as usize & (self.filter.len() - 1)], bits)
    }

    #[inline(always)]
    pub fn may_have(&self, key: u128) -> bool {
        let (word, bits) = self.filter_bits(key);
        word.load(Relaxed) & bits == bits
    }

    /// Must be called for every new key before [`Self::may_have`] is.
    pub fn expect(&self, keys: &[u128]) {
        for &key in keys {
            let (word, bits) = self.filter_bits(key);
            word.fetch_or(bits, Relaxed);
        }
    }

    pub fn add<'a>(&self, is_new: bool, entries: impl Iterator<Item = Entry<'a>>) -> Result<()> {
        let mut pieces = vec![Vec::new(); self.bucket_count];
        for Entry { key, at, content, rank } in entries {
            let piece = &mut pieces[(((key >> 64) * self.bucket_count as u128) >> 64) as usize];
            piece.put_u128_le(key);
            piece.put_u64_le(at);
            piece.put_u64_le(content);
            piece.put_u32_le(rank.len() as u32);
            piece.put_slice(rank);
        }
        if is_new { &self.new } else { &self.stored }.scatter(pieces)
    }

    /// `on_event` gets a state for each bucket, which `end` is then given.
    pub fn run<S: Default>(
        self,
        workshop: &Workshop,
        on_event: impl Fn(&mut S, Event) + Sync,
        end: impl Fn(S) -> Result<()> + Sync,
    ) -> Result<()> {
        workshop.each(self.bucket_count, |bucket| {
            let mut state = S::default();
            let pieces: Vec<Bytes> = self.new.read(bucket).collect::<Result<_>>()?;
            let room = pieces.iter().map(|piece| piece.len() / 44).sum::<usize>().min(1 << 18);
            let mut places: HashMap<u128, u32> = HashMap::with_capacity(room);
            let mut winners: Vec<(Entry, Option<(u64, bool)>)> = Vec::with_capacity(room);
            for mut entry in pieces.iter().flat_map(|piece| entries(piece)) {
                match places.entry(entry.key) {
                    Vacant(place) => {
                        place.insert(winners.len() as u32);
                        winners.push((entry, None));
                    }
                    Occupied(place) => {
                        let winner = &mut winners[*place.get() as usize].0;
                        if entry.rank > winner.rank {
                            std::mem::swap(winner, &mut entry);
                        }
                        on_event(&mut state, Event::Lost(entry.at));
                    }
                }
            }
            for piece in self.stored.read(bucket) {
                for Entry { key, at, content, .. } in entries(&piece?) {
                    let Some(&place) = places.get(&key) else { continue };
                    let (new, partner) = &mut winners[place as usize];
                    // Stored twins may share an id, and so their children. Those are written anew.
                    let kept = partner
                        .map_or((at, content == new.content), |(other, _)| (other.min(at), false));
                    if let Some((other, _)) = partner.replace(kept) {
                        on_event(&mut state, Event::Further(other.max(at)));
                    }
                }
            }
            for (new, (stored, is_same)) in
                winners.into_iter().filter_map(|(new, partner)| Some((new, partner?)))
            {
                on_event(&mut state, Event::Paired { new, stored, is_same });
            }
            end(state)
        })
    }
}

fn entries(mut piece: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || {
        let (key, at, content) =
            (piece.try_get_u128_le().ok()?, piece.get_u64_le(), piece.get_u64_le());
        let (length, rank) = (piece.get_u32_le() as usize, piece);
        piece.advance(length);
        Some(Entry { key, at, content, rank: &rank[..length] })
    })
}
