//! Bytes to UTF-8.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::archive::Bytes;
use crate::error::{Error, Result};

pub const SAMPLE_BYTES: usize = 64 << 10;

/// A BOM overrules `encoding`. UTF-8 passes unchecked, so that a fault in it can be given a line.
pub fn decode(bytes: Bytes, encoding: Option<&'static Encoding>) -> Bytes {
    Box::new(
        DecodeReaderBytesBuilder::new()
            .encoding(encoding.filter(|&named| named != UTF_8))
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(bytes),
    )
}

/// None for UTF-8. A guess other than Windows-1252 is too often wrong to store text by it.
pub fn detect(sample: &[u8]) -> Result<Option<&'static Encoding>> {
    // Damaged UTF-8 must be refused, and any legacy encoding would take it.
    if sample.utf8_chunks().any(|chunk| !chunk.valid().is_ascii()) {
        return Ok(None);
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, sample.len() < SAMPLE_BYTES);
    let guess = detector.guess(None, Utf8Detection::Deny);
    let text = |encoding: &'static Encoding| encoding.decode_without_bom_handling(sample).0;
    if text(guess) == text(WINDOWS_1252) {
        return Ok(Some(WINDOWS_1252));
    }
    Err(Error::input(format!("the text is not UTF-8, and may be {}", guess.name()))
        .with_hint("name its `encoding`; Western European text is \"windows-1252\""))
}
