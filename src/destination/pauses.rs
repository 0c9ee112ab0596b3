//! The wait between tries at a commit that other writers race for.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::error::{Error, Kind, Result};

const MAX_RETRIES: usize = 100;

pub struct Pauses {
    lengths: ExponentialBackoff,
    lost_races: u32,
}

impl Default for Pauses {
    fn default() -> Self {
        let lengths = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(5))
            .with_max_delay(Duration::from_millis(500))
            .with_max_times(MAX_RETRIES)
            .with_jitter()
            .build();
        Self { lengths, lost_races: 0 }
    }
}

impl Pauses {
    pub fn lost() -> Error {
        Error::new(Kind::Raced, "other writers keep winning the race to commit")
    }

    pub fn wait(&mut self) -> Result<()> {
        self.lost_races += 1;
        self.lengths.next().map(std::thread::sleep).ok_or_else(Self::lost)
    }

    /// How many tries it took since this was last asked.
    pub fn attempts(&mut self) -> u32 {
        std::mem::take(&mut self.lost_races) + 1
    }
}
