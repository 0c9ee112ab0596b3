//! A cursor over one JSON record. It reads the common spellings inline, which halves the time,
//! and leaves escapes, odd numbers, skipping and the wording of faults to `jiter`.

use jiter::{Jiter, JiterResult};
use wide::u8x16;

use super::find_any;
use crate::error::{Error, Result};
use crate::schema::Value;
use crate::schema::number::{self, Number};

const LEAD_BYTES: usize = 32;

pub struct Scanner<'a> {
    /// The record, and whatever follows it, so that wide reads need not stop at its end.
    text: &'a str,
    length: usize,
    pub at: usize,
    /// Where the record was found malformed.
    pub fault: usize,
}

/// The bytes that once led up to a member's value, such as `, "id":`.
#[derive(Clone, Copy, Default)]
pub struct Lead {
    bytes: [u8; LEAD_BYTES],
    length: usize,
}

impl<'a> Scanner<'a> {
    /// The record is the first `length` bytes of `text`.
    pub fn new(text: &'a str, length: usize) -> Self {
        Self { text, length, at: 0, fault: 0 }
    }

    /// The next byte that is not white space, or 0 at the end of the record.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.text.as_bytes().get(self.at).filter(|_| self.at < self.length) {
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.at += 1,
                byte => return byte.copied().unwrap_or(0),
            }
        }
    }

    /// Only another object may follow, as where a stream's records are joined without line ends.
    pub fn finish(&mut self) -> Result<()> {
        if self.peek() == b'{' && self.text.starts_with('{') || self.at == self.length {
            Ok(())
        } else {
            Err(self.malformed())
        }
    }

    pub fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.at]
    }

    pub fn slice(&self, range: std::ops::Range<usize>) -> &'a str {
        &self.text[range]
    }

    /// Moves past an opening bracket or a comma, and says whether a member or element follows.
    /// If none does, it moves past the closing bracket.
    #[inline(always)]
    pub fn has_next(&mut self, is_first: bool, closing: u8) -> Result<bool> {
        self.at += usize::from(is_first);
        match self.peek() {
            next if next == closing => self.at += 1,
            _ if is_first => return Ok(true),
            b',' => {
                self.at += 1;
                return Ok(true);
            }
            _ => return Err(self.malformed()),
        }
        Ok(false)
    }

    /// Moves past `lead`, if that comes next.
    #[inline(always)]
    pub fn follows(&mut self, lead: &Lead) -> bool {
        let rest = self.text.as_bytes().get(self.at..);
        let Some(next) = rest.and_then(<[u8]>::first_chunk::<LEAD_BYTES>) else { return false };
        let (next, known) = (next.as_chunks::<16>().0, lead.bytes.as_chunks::<16>().0);
        let same = |half: usize| {
            u8x16::from_array(next[half]).simd_eq(u8x16::from_array(known[half])).to_bitmask()
        };
        let shared = (same(0) | same(1) << 16).trailing_ones() as usize;
        let follows = (1..=shared).contains(&lead.length);
        if follows {
            self.at += lead.length;
        }
        follows
    }

    /// A lead that is too long to keep never matches.
    pub fn lead_since(&self, start: usize) -> Lead {
        let (written, mut lead) = (self.since(start).as_bytes(), Lead::default());
        if let Some(room) = lead.bytes.get_mut(..written.len()) {
            room.copy_from_slice(written);
            lead.length = written.len();
        }
        lead
    }

    /// Moves past a key and its colon.
    pub fn key<'s>(&mut self, unescaped: &'s mut String) -> Result<&'s str>
    where
        'a: 's,
    {
        if self.peek() != b'"' {
            return Err(self.malformed());
        }
        let key = self.string(unescaped)?;
        if self.peek() != b':' {
            return Err(self.malformed());
        }
        self.at += 1;
        Ok(key)
    }

    /// The string that [`Self::peek`] has found.
    #[inline(always)]
    pub fn string<'s>(&mut self, unescaped: &'s mut String) -> Result<&'s str>
    where
        'a: 's,
    {
        let (bytes, start) = (self.text.as_bytes(), self.at + 1);
        let mut end = start;
        while let Some(block) = bytes.get(end..).and_then(<[u8]>::first_chunk::<16>) {
            let block = u8x16::from_array(*block);
            let is = |byte| block.simd_eq(u8x16::splat(byte));
            let is_control = block.min(u8x16::splat(0x1f)).simd_eq(block);
            match (is(b'"') | is(b'\\') | is_control).to_bitmask() {
                0 => end += 16,
                hits => {
                    end += hits.trailing_zeros() as usize;
                    if bytes[end] != b'"' {
                        break;
                    }
                    self.at = end + 1;
                    return Ok(&self.text[start..end]);
                }
            }
        }
        unescaped.clear();
        self.with_jiter(|jiter| jiter.known_str().map(|text| unescaped.push_str(text)))?;
        Ok(unescaped)
    }

    #[inline(always)]
    pub fn word(&mut self, word: &str) -> Result<()> {
        if !self.text.as_bytes()[self.at..].starts_with(word.as_bytes()) {
            return Err(self.malformed());
        }
        self.at += word.len();
        Ok(())
    }

    /// NaN and infinity are doubles. A number that no column type holds stays text.
    #[inline(always)]
    pub fn number(&mut self) -> Result<Value<'a>> {
        let start = self.at;
        let Some((number, length)) = number::parse_start(&self.text.as_bytes()[start..], false)
        else {
            let written = self.skip()?;
            return Ok(match written.parse() {
                Ok(double) if written.ends_with(['N', 'y']) => Value::Double(double, written),
                _ => Value::Text(written),
            });
        };
        self.at += length;
        Ok(match number {
            Number::Int(int) => Value::Int(int),
            Number::Double(double) => Value::Double(double, self.since(start)),
        })
    }

    /// Moves past any value, and gives it as written.
    pub fn skip(&mut self) -> Result<&'a str> {
        let start = self.at;
        self.with_jiter(Jiter::next_skip)?;
        Ok(self.since(start))
    }

    #[inline(never)]
    fn with_jiter(&mut self, read: impl FnOnce(&mut Jiter<'a>) -> JiterResult<()>) -> Result<()> {
        let rest = self.text.as_bytes().get(self.at..self.length).unwrap_or_default();
        let mut jiter = Jiter::new(rest).with_allow_inf_nan();
        read(&mut jiter).map_err(|_| self.malformed())?;
        self.at += jiter.current_index();
        Ok(())
    }

    #[cold]
    fn malformed(&mut self) -> Error {
        let mut jiter = Jiter::new(&self.text.as_bytes()[..self.length]).with_allow_inf_nan();
        let cause;
        (self.fault, cause) = match jiter.next_skip().and_then(|()| jiter.finish()) {
            Err(error) => (error.index, error.error_type.to_string()),
            Ok(()) => (self.at, "a string has an invalid escape".to_owned()),
        };
        super::malformed_json(cause.replace("EOF while parsing", "the record ends inside"))
    }
}

/// Well-formed JSON without white space, and with one spelling for each string.
pub fn compact<'a>(source: &'a str, buffer: &'a mut String) -> Result<&'a str> {
    const SPECIAL: [u8; 5] = *b"\\ \t\r\n";
    let bytes = source.as_bytes();
    if find_any(bytes, 0, SPECIAL) == bytes.len() {
        return Ok(source);
    }
    buffer.clear();
    let mut at = 0;
    while at < bytes.len() {
        let open = find_any(bytes, at, *b"\" \t\r\n");
        buffer.push_str(&source[at..open]);
        at = open + 1;
        if bytes.get(open) == Some(&b'"') {
            let first = find_any(bytes, at, *b"\"\\");
            let mut close = first;
            while bytes.get(close) == Some(&b'\\') {
                close = find_any(bytes, close + 2, *b"\"\\");
            }
            at = close + 1;
            let string = &source[open..at];
            match (close != first).then(|| serde_json::from_str::<String>(string).ok()).flatten() {
                Some(unescaped) => buffer.push_str(&serde_json::to_string(&unescaped)?),
                None => buffer.push_str(string),
            }
        }
    }
    Ok(buffer)
}
