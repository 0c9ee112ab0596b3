//! Finds bytes that are near. Unlike `memchr` these inline, which matters at that distance.

use wide::u8x16;

/// The first place from `at` on that holds one of `needles`, or the end of `text`.
#[inline(always)]
pub fn find_any<const N: usize>(text: &[u8], mut at: usize, needles: [u8; N]) -> usize {
    while let Some(block) = text.get(at..).and_then(<[u8]>::first_chunk) {
        match hits_in(block, needles) {
            0 => at += 16,
            hits => return at + hits.trailing_zeros() as usize,
        }
    }
    (at..text.len()).find(|&at| needles.contains(&text[at])).unwrap_or(text.len())
}

/// [`find_any`] for many searches of one text for the same needles. It remembers 64 bytes.
#[derive(Default)]
pub struct Hits {
    start: usize,
    bits: u64,
}

impl Hits {
    #[inline(always)]
    pub fn next<const N: usize>(&mut self, text: &[u8], at: usize, needles: [u8; N]) -> usize {
        let passed = at.wrapping_sub(self.start);
        if passed < 64 && self.bits >> passed != 0 {
            return at + (self.bits >> passed).trailing_zeros() as usize;
        }
        if let Some(blocks) = text.get(at..at + 64) {
            let blocks = blocks.as_chunks().0.iter();
            let bits =
                blocks.rfold(0, |bits, block| bits << 16 | u64::from(hits_in(block, needles)));
            if bits != 0 {
                *self = Self { start: at, bits };
                return at + bits.trailing_zeros() as usize;
            }
        }
        find_any(text, at, needles)
    }
}

#[inline(always)]
fn hits_in<const N: usize>(block: &[u8; 16], needles: [u8; N]) -> u32 {
    let is = |&needle| u8x16::from_array(*block).simd_eq(u8x16::splat(needle));
    needles.iter().fold(u8x16::ZERO, |hits, needle| hits | is(needle)).to_bitmask()
}
