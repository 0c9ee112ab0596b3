//! The state folder: one SQLite database, staged packages and job locks.
//!
//! The destination's seals are the truth, and the database mirrors them. So a lost write to it
//! costs a catch-up, never a row.

mod catalog;
mod jobs;
mod ledger;
mod packages;
mod relations;
mod runs;
mod statements;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};

pub use catalog::{Load, Unfinished};
pub use jobs::JobRecord;
pub use ledger::Ledger;
pub use packages::{PackageRow, Pipeline, Status};
pub use runs::{RunFilter, RunRow};

use crate::error::{At, Result};
use crate::version::unknown_version;
use statements::Statements;

const DATABASE: &str = "freshet.db";

/// Step n takes the schema from version n to n + 1. A released step never changes.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1.sql")];

pub struct State {
    folder: PathBuf,
    db: Connection,
    inode: u64,
}

/// Held for as long as a job runs. The operating system frees it if the holder dies.
pub struct JobLock {
    _file: File,
}

impl State {
    pub fn open(folder: &Path) -> Result<Self> {
        std::fs::create_dir_all(folder).at(folder.display())?;
        let path = folder.join(DATABASE);
        let _setting_up = lock_database(folder)?;
        let db = connect(&path).at(path.display())?;
        Ok(Self { folder: folder.to_owned(), db, inode: path.metadata()?.ino() })
    }

    /// False once the database has been deleted or set aside.
    pub fn is_current(&self) -> bool {
        self.folder.join(DATABASE).metadata().is_ok_and(|found| found.ino() == self.inode)
    }

    /// Makes way for a new database, and keeps the damaged one beside it.
    pub fn set_aside(folder: &Path) -> Result<()> {
        let _setting_up = lock_database(folder)?;
        for suffix in ["-wal", "-shm"] {
            let _ = std::fs::remove_file(folder.join(format!("{DATABASE}{suffix}")));
        }
        std::fs::rename(folder.join(DATABASE), folder.join(format!("{DATABASE}.damaged")))
            .at(folder.display())
    }

    /// For commands that only look, and so make no state folder.
    pub fn open_if_present(folder: &Path) -> Result<Option<Self>> {
        let opened = folder.join(DATABASE).exists().then(|| Self::open(folder)).transpose();
        opened.map_err(|error| error.with_hint("the next run rebuilds a damaged database"))
    }

    /// None if the job is running already.
    pub fn try_lock(folder: &Path, job: &str) -> Result<Option<JobLock>> {
        let file = lock_file(folder, job)?;
        match file.try_lock() {
            Err(std::fs::TryLockError::WouldBlock) => Ok(None),
            locked => Ok(locked.map(|()| Some(JobLock { _file: file }))?),
        }
    }

    /// A place for input that can be read only once. A killed process leaves it for a day.
    pub fn spool(folder: &Path) -> Result<tempfile::NamedTempFile> {
        let spools = folder.join("spool");
        for entry in spools.read_dir().into_iter().flatten().flatten() {
            let age = entry
                .metadata()
                .and_then(|found| found.modified())
                .map(|time| time.elapsed().unwrap_or_default());
            if age.is_ok_and(|age| age > Duration::from_hours(24)) {
                let _ = std::fs::remove_file(entry.path());
            }
        }
        std::fs::create_dir_all(&spools)
            .and_then(|()| tempfile::NamedTempFile::new_in(&spools))
            .at(spools.display())
    }

    /// For what a run of the job fetches.
    pub fn downloads_folder(&self, job: &str) -> PathBuf {
        self.folder.join("downloads").join(job)
    }

    /// Holds a folder for each package of the job that is not loaded yet.
    pub fn packages_folder(&self, job: &str) -> PathBuf {
        self.folder.join("packages").join(job)
    }
}

/// Two first runs must not race to set the database up.
fn lock_database(folder: &Path) -> Result<File> {
    lock_file(folder, ".database").and_then(|file| Ok(file.lock().map(|()| file)?))
}

fn lock_file(folder: &Path, name: &str) -> Result<File> {
    let locks = folder.join("locks");
    std::fs::create_dir_all(&locks).at(locks.display())?;
    File::create(locks.join(format!("{name}.lock"))).at(locks.display())
}

fn connect(path: &Path) -> Result<Connection> {
    let mut db = Connection::open(path)?;
    db.busy_timeout(Duration::from_mins(1))?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON",
    )?;
    db.set_transaction_behavior(TransactionBehavior::Immediate);
    let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let steps =
        MIGRATIONS.get(version as usize..).ok_or_else(|| unknown_version(version.into()))?;
    for (step, version) in steps.iter().zip(version + 1..) {
        let transaction = db.transaction()?;
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(db)
}
