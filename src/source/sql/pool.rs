//! A run's connections to its database, and the reading of one SELECT over several of them.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::batcher::Batcher;
use super::catalog::Catalog;
use super::driver::Driver;
use super::select::{From, Select};
use super::{Session, mssql, mysql, postgres, sqlite};
use crate::error::Result;
use crate::format::{Batches, produce};
use crate::job::{DatabaseConfig, Engine};
use crate::parallel::lock;
use crate::progress::Progress;

/// With more ranges than connections, gaps in the keys matter less.
const RANGES_PER_CONNECTION: usize = 8;

type Sessions = Vec<Box<dyn Session>>;

pub struct Pool {
    pub config: Arc<DatabaseConfig>,
    pub cancel: CancellationToken,
    idle: Mutex<Sessions>,
}

impl Pool {
    pub fn new(config: Arc<DatabaseConfig>) -> Self {
        Self { config, cancel: CancellationToken::new(), idle: Mutex::default() }
    }

    fn take(&self) -> Result<Box<dyn Session>> {
        if let Some(idle) = pop(&self.idle) {
            return Ok(idle);
        }
        let (config, driver) = (&*self.config, || Driver::new(&self.cancel));
        let connected = match config.engine {
            Engine::Postgres => postgres::connect(config, driver()?),
            Engine::MySql => mysql::connect(config, driver()?),
            Engine::SqlServer => mssql::connect(config, driver()?),
            Engine::Sqlite => sqlite::connect(config),
        };
        connected.map_err(|error| {
            let error = error.at(format!("cannot connect to {}", self.config.namespace()));
            match ["certificate", "TLS", "SSL"].iter().any(|word| error.cause.contains(word)) {
                true => error.with_hint("TLS is verified: add sslrootcert=FILE to `url` for a private authority, or sslmode=disable for a server without TLS"),
                false => error,
            }
        })
    }

    fn give_back(&self, session: Box<dyn Session>) {
        lock(&self.idle).push(session);
    }

    /// A connection that meets an error is closed.
    pub fn ask<T>(&self, work: impl FnOnce(&mut Catalog) -> Result<T>) -> Result<T> {
        let mut session = self.take()?;
        let answer = work(&mut Catalog(self.config.engine, session.as_mut()))?;
        self.give_back(session);
        Ok(answer)
    }

    /// Breaks off what `work` asks of the server if the run is stopped.
    pub fn until_stopped<T>(
        &self,
        progress: &Progress,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (working, ended) = mpsc::channel::<()>();
        let outcome = std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(Duration::from_millis(100))
                    == Err(RecvTimeoutError::Timeout)
                {
                    let _ = progress.check_stop().inspect_err(|_| self.cancel.cancel());
                }
            });
            let _working = working;
            work()
        });
        progress.check_stop().and(outcome)
    }

    /// All waiting is done on other threads, so that the reader can stop.
    pub fn read(self: &Arc<Self>, select: &Arc<Select>, may_split: bool) -> Result<Batches> {
        let (pool, select) = (self.clone(), select.clone());
        produce(move |outlet| {
            let (sessions, ranges) = pool.begin(&select, may_split)?;
            let (count, sessions, queue) =
                (sessions.len(), Mutex::new(sessions), Mutex::new(ranges));
            let read_some = |_| {
                let Some(mut session) = pop(&sessions) else { return Ok(()) };
                let send = |batch| outlet.send(batch);
                let mut rows = Batcher::new(&select.fields, &send);
                std::iter::from_fn(|| pop(&queue))
                    .try_for_each(|range| session.read(&select, range.as_deref(), &mut rows))
                    .inspect_err(|_| while pop(&queue).is_some() {})?;
                rows.flush()?;
                Catalog(select.engine, session.as_mut()).end()?;
                pool.give_back(session);
                Ok(())
            };
            crate::parallel::map(count, count, read_some).map(drop)
        })
    }

    /// Connections that see the same rows if the engine can arrange that, and the ranges to share among them.
    fn begin(&self, select: &Select, may_split: bool) -> Result<(Sessions, Vec<Option<String>>)> {
        let usual = crate::parallel::cores().min(4);
        let (engine, count, mut lead) =
            (select.engine, self.config.connections.unwrap_or(usual), self.take()?);
        let mut catalog = Catalog(engine, lead.as_mut());
        let ranges = match &select.from {
            From::Table(table) if may_split && count > 1 => {
                catalog.ranges(table, select, count * RANGES_PER_CONNECTION)?
            }
            _ => Vec::new(),
        };
        // A server that allows no more connections is still read.
        let mut readers = Vec::from_iter(
            (0..count).take_while(|_| !ranges.is_empty()).map_while(|_| self.take().ok()),
        );
        if engine == Engine::Postgres {
            catalog.begin().and_then(|()| catalog.touch(select))?;
            let snapshot =
                if readers.is_empty() { String::new() } else { catalog.export_snapshot()? };
            readers.retain_mut(|reader| {
                Catalog(engine, reader.as_mut()).join(&snapshot, select).is_ok()
            });
        } else {
            // SQLite shares no snapshot, but tells whether anyone has written meanwhile.
            let before = catalog.data_version()?;
            readers.retain_mut(|reader| Catalog(engine, reader.as_mut()).begin().is_ok());
            catalog.begin()?;
            if catalog.data_version()? != before {
                readers.clear();
            }
        }
        if readers.is_empty() {
            return Ok((vec![lead], vec![None]));
        }
        catalog.end()?;
        self.give_back(lead);
        Ok((readers, ranges.into_iter().rev().map(Some).collect()))
    }
}

fn pop<T>(stack: &Mutex<Vec<T>>) -> Option<T> {
    lock(stack).pop()
}
