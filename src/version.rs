//! Every record that freshet stores says which format it has.

use serde::Deserialize;

use crate::error::{Error, Result};

/// For a record that is a JSON object.
pub fn check_format(json: &[u8], known: u32) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u64,
    }
    check_version(serde_json::from_slice::<Versioned>(json)?.format_version, known)
}

pub fn check_version(found: u64, known: u32) -> Result<()> {
    if found == u64::from(known) { Ok(()) } else { Err(unknown_version(found)) }
}

pub fn unknown_version(found: u64) -> Error {
    Error::system(format!("what is stored here has format {found}, from a newer freshet"))
        .with_hint("upgrade freshet")
}
