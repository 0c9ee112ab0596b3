//! Row ids: a random prefix and a counter from a random start, which compress well.

/// One letter case only, because Power BI and many SQL collations ignore case.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const PREFIX_LENGTH: usize = 12;
const COUNTER_LENGTH: usize = 8;

/// The letters of an id's counter, which fit a register. The default is no id.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct RowId(u64);

pub struct RowIds {
    prefix: [u8; PREFIX_LENGTH],
    count: u64,
}

impl Default for RowIds {
    fn default() -> Self {
        let random = xxhash_rust::xxh3::xxh3_128(uuid::Uuid::new_v4().as_bytes());
        let prefix = std::array::from_fn(|place| letter(random as u64, place));
        // The upper half of the counter's range stays free, so that ids ascend.
        Self { prefix, count: (random >> (128 - (5 * COUNTER_LENGTH - 1))) as u64 }
    }
}

impl RowIds {
    #[inline(always)]
    pub fn next(&mut self) -> RowId {
        self.count += 1;
        let letters = (0..COUNTER_LENGTH).map(|place| u64::from(letter(self.count, place)));
        RowId(letters.rfold(0, |word, letter| word << 8 | letter))
    }

    #[inline(always)]
    pub fn spell(&self, id: RowId) -> [u8; PREFIX_LENGTH + COUNTER_LENGTH] {
        let mut text = [0; _];
        text[..PREFIX_LENGTH].copy_from_slice(&self.prefix);
        text[PREFIX_LENGTH..].copy_from_slice(&id.0.to_be_bytes());
        text
    }
}

#[inline(always)]
fn letter(number: u64, place: usize) -> u8 {
    ALPHABET[(number >> (5 * place)) as usize % 32]
}
