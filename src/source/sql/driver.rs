//! Runs an async driver on the calling thread, until its run is over.

use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;

use super::CONNECT_TIMEOUT;
use crate::error::{Error, Kind, Result};

pub struct Driver {
    pub runtime: Runtime,
    cancel: CancellationToken,
}

impl Driver {
    pub fn new(cancel: &CancellationToken) -> Result<Self> {
        Ok(Self {
            runtime: Builder::new_current_thread().enable_all().build()?,
            cancel: cancel.clone(),
        })
    }

    pub fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.runtime.block_on(self.cancel.run_until_cancelled(work));
        outcome.unwrap_or_else(|| Err(Error::new(Kind::Stopped, "the run has stopped reading")))
    }

    pub fn connect<T>(&self, connecting: impl Future<Output = Result<T>>) -> Result<T> {
        let late =
            |_| Error::system(format!("no answer within {} seconds", CONNECT_TIMEOUT.as_secs()));
        self.run(async { tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.map_err(late)? })
    }
}
