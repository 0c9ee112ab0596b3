//! Bytes to UTF-8.

use std::collections::BTreeSet;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::archive::Bytes;
use crate::error::{Error, Result};

pub const SAMPLE_BYTES: usize = 64 << 10;
/// So few tell the detector nothing. It then gets a web domain, from which it takes what to expect.
const FEW_LETTERS: usize = 3;
const WESTERN_DOMAIN: &[u8] = b"fr";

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

/// None for UTF-8. Unless it is `named`, a guess other than Windows-1252 is too often wrong to
/// store text by it.
pub fn detect(
    sample: &[u8],
    named: Option<&'static Encoding>,
) -> Result<Option<&'static Encoding>> {
    if is_utf8(sample) {
        return Ok(None);
    }
    if named.is_some() {
        return Ok(named);
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, sample.len() < SAMPLE_BYTES);
    let letters = BTreeSet::from_iter(sample.iter().filter(|byte| !byte.is_ascii()));
    let domain = (letters.len() <= FEW_LETTERS).then_some(WESTERN_DOMAIN);
    let guess = detector.guess(domain, Utf8Detection::Deny);
    let [text, western] =
        [guess, WINDOWS_1252].map(|own| own.decode_without_bom_handling(sample).0);
    let problem = match text == western {
        false => format!("may be {}", guess.name()),
        true if western.contains(|letter| ('\u{80}'..='\u{9f}').contains(&letter)) => {
            "not Windows-1252 either".to_owned()
        }
        true => return Ok(Some(WINDOWS_1252)),
    };
    Err(Error::input(format!("the text is not UTF-8, and {problem}"))
        .with_hint("name its `encoding`; Western European text is \"windows-1252\""))
}

/// Also if it is damaged, which any legacy encoding would hide. Two legacy letters may be valid
/// UTF-8 by chance, but then for a rare character.
fn is_utf8(sample: &[u8]) -> bool {
    let letters = || {
        sample
            .utf8_chunks()
            .flat_map(|chunk| chunk.valid().chars())
            .filter(|letter| !letter.is_ascii())
    };
    let faults = sample.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty()).count();
    letters().any(|letter| !('\u{180}'..'\u{800}').contains(&letter)) || letters().count() > faults
}
