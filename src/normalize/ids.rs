//! Row ids: a random prefix and a counter, which compress well.

/// One letter case only, because Power BI and many SQL collations ignore case.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const PREFIX_LENGTH: usize = 15;
const COUNTER_LENGTH: usize = 5;

pub type RowId = [u8; PREFIX_LENGTH + COUNTER_LENGTH];

#[derive(Default)]
pub struct RowIds {
    prefix: [u8; PREFIX_LENGTH],
    count: u64,
}

impl RowIds {
    #[inline]
    pub fn next(&mut self) -> RowId {
        if self.count.is_multiple_of(1 << (5 * COUNTER_LENGTH)) {
            self.renew_prefix();
        }
        let mut id = RowId::default();
        id[..PREFIX_LENGTH].copy_from_slice(&self.prefix);
        for (place, letter) in id[PREFIX_LENGTH..].iter_mut().rev().enumerate() {
            *letter = ALPHABET[(self.count >> (5 * place)) as usize % 32];
        }
        self.count += 1;
        id
    }

    #[cold]
    fn renew_prefix(&mut self) {
        let random = xxhash_rust::xxh3::xxh3_128(uuid::Uuid::new_v4().as_bytes());
        self.prefix = std::array::from_fn(|place| ALPHABET[(random >> (5 * place)) as usize % 32]);
    }
}
