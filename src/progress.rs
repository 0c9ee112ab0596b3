//! Lets another thread watch a run, and stop it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Result};

#[derive(Debug, Default)]
pub struct Progress {
    pub total_bytes: AtomicU64,
    pub done_bytes: AtomicU64,
    /// The run is waiting for another run of its job to end.
    pub is_queued: AtomicBool,
    stop: OnceLock<Error>,
}

impl Progress {
    /// A run that is still reading ends with this error. One that is committing goes on to its end.
    pub fn stop(&self, reason: Error) {
        let _ = self.stop.set(reason);
    }

    /// `total` is 0 if it is not known.
    pub fn count_anew(&self, total: u64) {
        self.total_bytes.store(total, Relaxed);
        self.done_bytes.store(0, Relaxed);
    }

    pub fn check_stop(&self) -> Result<()> {
        self.stop.get().cloned().map_or(Ok(()), Err)
    }
}
