//! Feeds the parser that `FUZZ_TARGET` names.
#![no_main]
#![allow(clippy::unwrap_used)]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    freshet::fuzz::feed(&std::env::var("FUZZ_TARGET").unwrap(), bytes);
});
