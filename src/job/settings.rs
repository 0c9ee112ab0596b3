//! The `[daemon]` table of `freshet.toml`.

use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU32};

use serde::Deserialize;

use crate::storage::Secret;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DaemonSettings {
    pub rescan_seconds: NonZeroU32,
    pub settle_seconds: u32,
    pub grace_seconds: u32,
    pub max_concurrent_runs: NonZeroU16,
    pub listen: Option<SocketAddr>,
    pub token: Option<Secret>,
    pub webhook: Option<Secret>,
}

impl Default for DaemonSettings {
    fn default() -> Self {
        Self {
            rescan_seconds: const { NonZeroU32::new(30).unwrap() },
            settle_seconds: 10,
            grace_seconds: 25,
            max_concurrent_runs: const { NonZeroU16::new(4).unwrap() },
            listen: None,
            token: None,
            webhook: None,
        }
    }
}
