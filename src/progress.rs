//! Lets another thread watch a run, and stop it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Result};

/// Lets another thread watch a run, and stop it.
#[derive(Debug, Default)]
pub struct Progress {
    /// What the current step has to read, or 0 if that is not known.
    pub total_bytes: AtomicU64,
    /// How much of that it has read.
    pub done_bytes: AtomicU64,
    /// The run is waiting for another run of its job to end.
    pub is_queued: AtomicBool,
    /// The first passing fault after which the run has tried again.
    pub(crate) trouble: OnceLock<String>,
    stop: OnceLock<Error>,
}

impl Progress {
    /// A run that is still reading ends with this error. One that is committing goes on to its end.
    pub fn stop(&self, reason: Error) {
        let _ = self.stop.set(reason);
    }

    /// `total` is 0 if it is not known.
    pub(crate) fn count_anew(&self, total: u64) {
        self.total_bytes.store(total, Relaxed);
        self.done_bytes.store(0, Relaxed);
    }

    /// Fails once the run is asked to stop. A source calls it during long work.
    pub fn check_stop(&self) -> Result<()> {
        self.stop.get().cloned().map_or(Ok(()), Err)
    }
}
