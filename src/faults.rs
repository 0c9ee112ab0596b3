//! Switches that make a debug build die or its store misbehave. Release builds have none.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

fn switch(name: &str) -> Option<String> {
    if cfg!(debug_assertions) { std::env::var(name).ok() } else { None }
}

/// Dies here, with no clean-up, if `FRESHET_FAILPOINT` names this step.
/// If that says `trace`, it names the step and lingers, so that a test can aim a kill.
pub fn failpoint(step: &str) {
    match switch("FRESHET_FAILPOINT").as_deref() {
        Some(named) if named == step => std::process::exit(137),
        Some("trace") => {
            eprintln!("{step}");
            std::thread::sleep(Duration::from_millis(3));
        }
        _ => {}
    }
}

/// Does a write to the store, as `FRESHET_STORE` says: `flaky SEED` fails, stalls or loses the
/// reply of some writes, and `full COUNT` fails all after so many.
pub fn store_write(write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    static WRITES: AtomicU64 = AtomicU64::new(0);
    let Some(fault) = switch("FRESHET_STORE") else { return write() };
    let (mode, number) = fault.split_once(' ').unwrap_or_default();
    let (number, count) =
        (number.parse::<u64>().unwrap_or(0), WRITES.fetch_add(1, Ordering::Relaxed));
    match (mode, fastrand::Rng::with_seed(number << 16 | count).u8(..12)) {
        ("full", _) if count >= number => Err(ErrorKind::StorageFull.into()),
        ("flaky", 0) => Err(ErrorKind::ConnectionReset.into()),
        ("flaky", 1) => write().and(Err(ErrorKind::TimedOut.into())),
        ("flaky", 2) => {
            std::thread::sleep(Duration::from_millis(100));
            write()
        }
        _ => write(),
    }
}

/// Panics if `FRESHET_PANIC` names this job.
pub fn panic_in(job: &str) {
    assert!(switch("FRESHET_PANIC").as_deref() != Some(job), "a switch made this run panic");
}
