//! Cuts input files into chunks of whole records, which any thread can then parse.
//! Start at [`Chunks`].

mod archive;
mod avro;
mod batches;
mod block_hash;
mod chunk;
mod content;
pub mod csv;
mod document;
mod encoding;
mod input;
pub mod ipc;
pub mod json;
pub mod output;
pub mod parquet;
mod reader;
mod search;
pub mod sheet;
mod study;
pub mod table;
mod window;
mod xml;

pub use batches::{BATCH_ROWS, Batches, Outlet, Role, Stream, flattened, in_slices, produce};
pub use block_hash::BlockHash;
pub use chunk::{Chunk, Fault, Lines, Records};
pub use content::{Content, Digest};
pub use input::{Body, Input};
pub use reader::Chunks;
pub use search::find_any;
pub use study::{Detected, Habits, Study};

use crate::error::{Error, Result, guarded};
use crate::job::Resource;
use window::Window;

const MEND: &str = "mend the file or take it away, then run again";

/// A decoder's panic means damaged input, which `blame` puts into words.
pub fn decoded<T>(
    blame: impl FnOnce(String) -> Error,
    decode: impl FnOnce() -> Result<T>,
) -> Result<T> {
    guarded(|| Ok(decode())).unwrap_or_else(|panic| Err(blame(panic.cause.clone())))
}

fn damaged(kind: &str, cause: impl std::fmt::Display) -> Error {
    Error::input(format!("not a readable {kind} file: {cause}")).with_hint(MEND)
}

fn malformed_json(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("malformed JSON: {cause}")).with_hint(MEND)
}

/// A decoder marks the bytes that its encoding does not have, and those must not be stored.
pub fn as_decoded<'a>(bytes: &'a [u8], resource: &Resource) -> Result<&'a str, Fault> {
    let (text, legacy) = (
        as_text(bytes)?,
        resource.reading.encoding.filter(|named| !named.name().starts_with("UTF")),
    );
    match legacy.and_then(|named| Some((named.name(), text.find(char::REPLACEMENT_CHARACTER)?))) {
        Some((name, at)) => Err(Fault {
            at,
            error: Error::input(format!("the text is not {name}")).with_hint("check `encoding`"),
        }),
        None => Ok(text),
    }
}

fn as_text(bytes: &[u8]) -> Result<&str, Fault> {
    simdutf8::compat::from_utf8(bytes).map_err(|error| Fault {
        at: error.valid_up_to(),
        error: Error::input("the text is not UTF-8")
            .with_hint("save the file as UTF-8, or name its `encoding`, such as windows-1252"),
    })
}
