//! The one place that decides whether a failure is worth another try, and the record of each.

use std::path::Path;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Run, Stage};
use crate::error::{At, Error, Kind, Result};
use crate::package::Package;

const MAX_RETRIES: usize = 8;
/// A daemon tries a stuck package at every trigger, for as long as nobody helps.
const ATTEMPTS_KEPT: usize = 1000;
pub const EXCEPTIONS: &str = ".exceptions";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retry {
    Transient,
    Terminal,
}

/// A failed attempt to seal or load a package.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub format_version: u32,
    pub time: DateTime<Utc>,
    pub retry: Retry,
    pub error: Error,
}

impl Retry {
    pub fn of(error: &Error) -> Self {
        match error.kind {
            Kind::Raced | Kind::Unavailable => Self::Transient,
            Kind::Usage
            | Kind::Input
            | Kind::Contract
            | Kind::System
            | Kind::DamagedState
            | Kind::Stopped
            | Kind::TimedOut => Self::Terminal,
        }
    }
}

impl std::fmt::Display for Retry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Run<'_> {
    /// `work` must start from whatever an earlier try of it has left.
    pub(super) fn retrying<T>(
        &mut self,
        mut work: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(25))
            .with_max_times(MAX_RETRIES)
            .with_jitter()
            .build();
        loop {
            match (work(self), pauses.next()) {
                (Err(error), Some(pause)) if Retry::of(&error) == Retry::Transient => {
                    self.report.retries += 1;
                    if error.kind == Kind::Unavailable {
                        let _ = self.progress.trouble.set(self.job.secrets.hide(&error.cause));
                    }
                    let started = Utc::now();
                    std::thread::sleep(pause);
                    self.report.add_step(Stage::Retry, None, started, Some(&error));
                    self.destination.refresh();
                }
                (outcome, _) => return outcome,
            }
            self.progress.check_stop()?;
        }
    }

    /// Gives the error back. If the disk is too full for the record, the error still says so.
    pub(super) fn record_attempt(&mut self, package: &Package, error: Error) -> Error {
        if matches!(error.kind, Kind::Stopped | Kind::TimedOut) {
            return error;
        }
        let (folder, time) = (self.folder_of(package).join(EXCEPTIONS), Utc::now());
        let attempt = Attempt { format_version: 1, time, retry: Retry::of(&error), error };
        self.stuck = (attempt.retry == Retry::Terminal && attempt.error.kind != Kind::DamagedState)
            .then_some(package.subject());
        let path = folder.join(time.format("%Y%m%dT%H%M%S%.6fZ.json").to_string());
        let _ = std::fs::create_dir_all(&folder)
            .and_then(|()| std::fs::write(path, serde_json::to_vec_pretty(&attempt)?));
        for old in attempt_files(&folder).iter().skip(1).rev().skip(ATTEMPTS_KEPT - 1) {
            let _ = std::fs::remove_file(old);
        }
        attempt.error
    }

    /// Those made on this host, the oldest first. One that a crash cut short is left out.
    pub(super) fn attempts(&self, package: &Package) -> Result<Vec<Attempt>> {
        let files = attempt_files(&self.folder_of(package).join(EXCEPTIONS));
        let texts = files
            .iter()
            .map(|file| std::fs::read(file).at(file.display()))
            .collect::<Result<Vec<_>>>()?;
        Ok(texts.iter().flat_map(|text| serde_json::from_slice(text)).collect())
    }
}

fn attempt_files(folder: &Path) -> Vec<std::path::PathBuf> {
    let mut files: Vec<_> =
        folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    files.sort();
    files
}
