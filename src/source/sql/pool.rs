//! A run's connections to its database, and the reading of one SELECT over several of them.

use std::sync::{Arc, Mutex, PoisonError};

use super::batcher::Batcher;
use super::catalog::Catalog;
use super::select::{From, Select};
use super::{Session, mssql, mysql, postgres, sqlite};
use crate::error::Result;
use crate::format::{Batches, Outlet, produce};
use crate::job::{DatabaseConfig, Engine};

/// With more ranges than connections, gaps in the keys matter less.
const RANGES_PER_CONNECTION: usize = 8;

pub struct Pool {
    pub config: Arc<DatabaseConfig>,
    idle: Mutex<Vec<Box<dyn Session>>>,
}

impl Pool {
    pub fn new(config: Arc<DatabaseConfig>) -> Self {
        Self { config, idle: Mutex::default() }
    }

    fn take(&self) -> Result<Box<dyn Session>> {
        if let Some(idle) = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop() {
            return Ok(idle);
        }
        let connect = match self.config.engine {
            Engine::Postgres => postgres::connect,
            Engine::MySql => mysql::connect,
            Engine::SqlServer => mssql::connect,
            Engine::Sqlite => sqlite::connect,
        };
        connect(&self.config).map_err(|error| {
            let error = error.at(format!("cannot connect to {}", self.config.namespace()));
            match ["certificate", "TLS", "SSL"].iter().any(|word| error.cause.contains(word)) {
                true => error.with_hint("TLS is verified: add sslrootcert=FILE to `url` for a private authority, or sslmode=disable for a server without TLS"),
                false => error,
            }
        })
    }

    fn give_back(&self, session: Box<dyn Session>) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(session);
    }

    /// A connection that meets an error is closed.
    pub fn ask<T>(&self, work: impl FnOnce(&mut Catalog) -> Result<T>) -> Result<T> {
        let mut session = self.take()?;
        let answer = work(&mut Catalog(self.config.engine, session.as_mut()))?;
        self.give_back(session);
        Ok(answer)
    }

    /// `number_key` is an integer column that an index leads with.
    pub fn read(
        self: &Arc<Self>,
        select: &Arc<Select>,
        number_key: Option<&str>,
        may_split: bool,
    ) -> Result<Batches> {
        let usual = std::thread::available_parallelism().map_or(1, usize::from).min(4);
        let count = self.config.connections.unwrap_or(usual);
        let mut ranges = match &select.from {
            From::Table(table) if may_split && count > 1 => self
                .ask(|catalog| catalog.ranges(table, number_key, count * RANGES_PER_CONNECTION))?,
            _ => Vec::new(),
        };
        let sessions = self.begin(if ranges.is_empty() { 1 } else { count })?;
        ranges.reverse();
        let queue = Arc::new(Mutex::new(if ranges.is_empty() {
            vec![None]
        } else {
            ranges.into_iter().map(Some).collect()
        }));
        produce(sessions.into_iter().map(|mut session| {
            let (pool, select, queue) = (self.clone(), select.clone(), queue.clone());
            move |outlet: &Outlet| {
                let send = |batch| outlet.send(batch);
                let mut rows = Batcher::new(&select.fields, &send);
                let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).pop();
                std::iter::from_fn(next)
                    .try_for_each(|range| session.read(&select, range.as_deref(), &mut rows))?;
                rows.flush()?;
                Catalog(select.engine, session.as_mut()).end()?;
                pool.give_back(session);
                Ok(())
            }
        }))
    }

    /// Up to so many connections, which see the same rows if the engine can arrange that.
    fn begin(&self, count: usize) -> Result<Vec<Box<dyn Session>>> {
        let (engine, mut lead) = (self.config.engine, self.take()?);
        // A server that allows no more connections is still read.
        let mut others = Vec::from_iter((1..count).map_while(|_| self.take().ok()));
        let mut catalog = Catalog(engine, lead.as_mut());
        let before = catalog.data_version()?;
        // PostgreSQL's lead hands out its snapshot. SQLite's begins last, to see if anyone wrote meanwhile.
        let is_first = engine == Engine::Postgres;
        is_first.then(|| catalog.begin(None)).transpose()?;
        let snapshot = if others.is_empty() { None } else { catalog.export_snapshot()? };
        others
            .retain_mut(|other| Catalog(engine, other.as_mut()).begin(snapshot.as_deref()).is_ok());
        (!is_first).then(|| catalog.begin(None)).transpose()?;
        if catalog.data_version()? != before {
            others.clear();
        }
        others.push(lead);
        Ok(others)
    }
}
