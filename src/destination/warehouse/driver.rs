//! Loads ADBC drivers, and shares each open database among the threads of the process.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use adbc_core::options::{AdbcVersion, OptionDatabase, OptionValue};
use adbc_core::{Driver, LOAD_FLAG_DEFAULT};
use adbc_driver_manager::{ManagedDatabase, ManagedDriver};

use crate::error::{At, Error, Kind, Result};
use crate::job::{Product, WarehouseConfig};
use crate::parallel::lock;

/// For a DuckDB file that is in use. A run then tries again, as after any passing failure.
const PATIENCE: Duration = Duration::from_secs(3);

/// DuckDB's lock does not keep one process from opening a file twice, which would damage it.
static OPEN: Mutex<BTreeMap<PathBuf, Open>> = Mutex::new(BTreeMap::new());
/// None is ever unloaded, since their threads may live on.
static DRIVERS: Mutex<BTreeMap<PathBuf, ManagedDriver>> = Mutex::new(BTreeMap::new());

struct Open {
    database: ManagedDatabase,
    writer: Arc<Mutex<()>>,
    may_write: bool,
    users: usize,
}

/// An open database. Its connections must be dropped before it is.
pub struct Lease {
    database: Option<ManagedDatabase>,
    /// Lets the writers of this process queue, where they would otherwise race.
    pub writer: Arc<Mutex<()>>,
    pub may_write: bool,
    shared_as: Option<PathBuf>,
}

impl Lease {
    /// None if it only reads, and the database is a file that does not exist yet.
    pub fn take(config: &WarehouseConfig, writes: bool) -> Result<Option<Self>> {
        let Some(file) = &config.file else {
            let (database, writer) = (Some(open(config, true)?), Arc::default());
            return Ok(Some(Self { database, writer, may_write: true, shared_as: None }));
        };
        if !writes && !file.exists() {
            return Ok(None);
        }
        let (folder, started) = (file.parent().unwrap_or(file), Instant::now());
        let folder = std::fs::create_dir_all(folder)
            .and_then(|()| folder.canonicalize())
            .at(folder.display())?;
        let path = file
            .canonicalize()
            .unwrap_or_else(|_| folder.join(file.file_name().unwrap_or_default()));
        loop {
            match Self::share(config, path.clone(), writes) {
                Err(error) if error.kind == Kind::Unavailable && started.elapsed() < PATIENCE => {
                    std::thread::sleep(Duration::from_millis(fastrand::u64(10..60)));
                }
                shared => return shared.map(Some),
            }
        }
    }

    fn share(config: &WarehouseConfig, path: PathBuf, writes: bool) -> Result<Self> {
        use std::collections::btree_map::Entry::{Occupied, Vacant};
        let mut all = lock(&OPEN);
        let shared = match all.entry(path.clone()) {
            Occupied(shared) if writes && !shared.get().may_write => {
                return Err(Error::new(Kind::Unavailable, "a query is reading the database"));
            }
            Occupied(shared) => shared.into_mut(),
            Vacant(place) => {
                let (database, writer) = (open(config, writes)?, Arc::default());
                place.insert(Open { database, writer, may_write: writes, users: 0 })
            }
        };
        shared.users += 1;
        Ok(Self {
            database: Some(shared.database.clone()),
            writer: shared.writer.clone(),
            may_write: shared.may_write,
            shared_as: Some(path),
        })
    }

    pub fn database(&self) -> Result<&ManagedDatabase> {
        self.database.as_ref().ok_or_else(|| Error::system("the database is closed"))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(path) = &self.shared_as else { return };
        // The file closes under the lock, so that no thread opens it meanwhile.
        let mut all = lock(&OPEN);
        self.database = None;
        all.get_mut(path).into_iter().for_each(|shared| shared.users -= 1);
        all.retain(|_, shared| shared.users > 0);
    }
}

fn open(config: &WarehouseConfig, writes: bool) -> Result<ManagedDatabase> {
    let address = if config.product == Product::DuckDb { "path" } else { "uri" };
    let mut options = BTreeMap::from([(address, config.address.0.as_str())]);
    options.extend(config.options.iter().map(|(key, value)| (key.as_str(), value.0.as_str())));
    options.extend((!writes).then_some(("access_mode", "READ_ONLY")));
    let options = options
        .into_iter()
        .map(|(key, value)| (OptionDatabase::from(key), OptionValue::from(value)));
    load(config)?.new_database_with_opts(options).map_err(|error| explain(&error, config))
}

pub fn load(config: &WarehouseConfig) -> Result<ManagedDriver> {
    let (names, entry, hint) = match config.product {
        Product::DuckDb => (
            &["duckdb"][..],
            Some(&b"duckdb_adbc_init"[..]),
            "install it with `pip install dbc && dbc install duckdb`, or set `driver` to the path of libduckdb, which duckdb.org and conda-forge have",
        ),
        Product::Snowflake { .. } => (
            &["snowflake", "adbc_driver_snowflake"][..],
            None,
            "install it with `pip install dbc && dbc install snowflake`, or set `driver` to the path of libadbc_driver_snowflake, which is in the Python package adbc-driver-snowflake",
        ),
    };
    let names = config
        .driver
        .clone()
        .map_or_else(|| Vec::from_iter(names.iter().map(PathBuf::from)), |own| vec![own]);
    let (mut drivers, mut causes) = (lock(&DRIVERS), Vec::new());
    for name in names {
        if let Some(driver) = drivers.get(&name) {
            return Ok(driver.clone());
        }
        match ManagedDriver::load_from_name(
            &name,
            entry,
            AdbcVersion::V100,
            LOAD_FLAG_DEFAULT,
            None,
        ) {
            Ok(driver) => return Ok(drivers.entry(name).or_insert(driver).clone()),
            Err(error) => causes.push(format!("{}: {}", name.display(), error.message)),
        }
    }
    Err(Error::system(format!("cannot load the ADBC driver {}", causes.join("; "))).with_hint(hint))
}

/// Drivers give few failures a status of their own, so their words decide.
pub fn explain(error: &adbc_core::error::Error, config: &WarehouseConfig) -> Error {
    use adbc_core::error::Status::{IO, Timeout};
    let text = config.secrets.hide(&error.message);
    // What follows would repeat the statement, or fill the screen.
    let ends = ["\n\nLINE ", "\nStack Trace:"].into_iter().filter_map(|start| text.find(start));
    let cause = text[..ends.min().unwrap_or(text.len())].trim();
    let says = |words: &str| cause.to_lowercase().contains(words);
    if says("could not set lock") {
        return Error::new(Kind::Unavailable, cause).with_hint(
            "only one program at a time can have a DuckDB file open to write; close the other",
        );
    }
    let is_network =
        matches!(error.status, IO | Timeout) && config.file.is_none() || says("dial tcp");
    let kind = match () {
        () if is_network => Kind::Unavailable,
        () if says("transaction") && says("conflict") || says("deadlock") => Kind::Raced,
        () => Kind::System,
    };
    Error::new(kind, cause)
}
