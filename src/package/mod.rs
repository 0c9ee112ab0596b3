//! Load packages: the final Parquet files of one run, and the manifest that lists them.

mod arrays;
mod cells;
mod cursor;
mod dictionary;
mod encoder;
mod file;
mod shelf;
mod stats;
mod writer;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

pub use arrays::{take_each, to_json};
pub use cells::Cells;
pub use cursor::{Cursor, KnownRows, Limits, Window};
pub use stats::{Bounds, FileStats};
pub use writer::{Layout, Source, TableWriter, can_copy};

use crate::error::Result;
use crate::job::{Resource, WriteRules};
use crate::ledger::LedgerChanges;
use crate::schema::Column;
use crate::version::check_format;

pub const FORMAT_VERSION: u32 = 1;

/// The manifest. Stored in the destination, it is the package's seal.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Package {
    pub format_version: u32,
    pub job: String,
    /// Counts the job's packages in one dataset, from 1.
    pub number: u64,
    pub load_id: String,
    pub created_at: DateTime<Utc>,
    pub purpose: Purpose,
    pub source: String,
    pub resources: Vec<ResourceLoad>,
}

/// Why a package was sealed. All but the first are a user's decisions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Purpose {
    Load,
    /// It carries over the state of the job's former name.
    Adopt {
        former: String,
    },
    /// The failed tables of these packages are read again, and so need no retry.
    Rewind {
        settles: Vec<u64>,
    },
    /// These root tables of an earlier package are undone, and its others are loaded.
    Fail {
        of: u64,
        tables: Vec<String>,
        cause: Option<String>,
    },
    /// It holds tables that were given up on.
    Retry {
        of: u64,
    },
    /// An earlier package is undone, and this one takes the state back.
    Abort {
        of: u64,
    },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ResourceLoad {
    /// The name of its root table.
    pub name: String,
    pub glob: String,
    pub write: WriteRules,
    /// All that was known of the resource is forgotten first.
    pub starts_over: bool,
    pub ledger_name: String,
    pub ledger: LedgerChanges,
    /// And the source's state.
    pub forgets_cursor: bool,
    /// Set if the package moves it.
    pub cursor: Option<Cursor>,
    /// What the source keeps between runs. Set if the package changes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<serde_json::Value>,
    /// In the order of their commits: children before their parents.
    pub tables: Vec<TableLoad>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableLoad {
    pub name: String,
    pub columns: Vec<Column>,
    /// Columns, each with a path in the source that has led to it. Sorted.
    pub origins: Vec<(String, String)>,
    pub files: Vec<DataFile>,
    /// The rows of the files as runs, each with its length and its first row's place in source
    /// order. Only where duplicates are reduced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub source_order: Vec<(u64, u64)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DataFile {
    /// The same in the staging folder and in the table's folder.
    pub name: String,
    pub size: u64,
    pub stats: FileStats,
}

impl Package {
    pub fn from_json(json: &[u8]) -> Result<Self> {
        check_format(json, FORMAT_VERSION)?;
        Ok(serde_json::from_slice(json)?)
    }

    /// The number of the package whose rows this one loads.
    pub fn subject(&self) -> u64 {
        if let Purpose::Fail { of, .. } = self.purpose { of } else { self.number }
    }

    /// Starts the name of every file that is written under this number, on any host.
    pub fn file_prefix(&self) -> String {
        format!("{}{}-", Self::job_prefix(&self.job), self.number)
    }

    /// The same for the files that the workers of this very package write.
    pub fn shard_prefix(&self) -> String {
        format!("{}{}-", self.file_prefix(), self.load_id.replace('.', ""))
    }

    pub fn job_prefix(job: &str) -> String {
        format!("part-{:016x}-", xxhash_rust::xxh3::xxh3_64(job.as_bytes()))
    }

    /// Whether some job could have written a file of this name.
    pub fn is_file_name(name: &str) -> bool {
        let hash = name.strip_prefix("part-").and_then(|rest| rest.split_once('-'));
        hash.is_some_and(|(hash, _)| hash.len() == 16 && u64::from_str_radix(hash, 16).is_ok())
    }

    pub fn resource(&self, name: &str) -> Option<&ResourceLoad> {
        self.resources.iter().find(|resource| resource.name == name)
    }

    pub fn tables(&self) -> impl Iterator<Item = &TableLoad> {
        self.resources.iter().flat_map(|resource| &resource.tables)
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &DataFile)> {
        self.tables().flat_map(|table| table.files.iter().map(|file| (table.name.as_str(), file)))
    }
}

impl Purpose {
    pub fn undoes(&self) -> Option<u64> {
        if let Self::Fail { of, .. } | Self::Abort { of } = self { Some(*of) } else { None }
    }

    /// The packages whose failed tables this one makes up for.
    pub fn settles(&self) -> &[u64] {
        match self {
            Self::Retry { of } => std::slice::from_ref(of),
            Self::Rewind { settles } => settles,
            _ => &[],
        }
    }

    pub fn undoes_table(&self, root: &str) -> bool {
        match self {
            Self::Fail { tables, .. } => tables.iter().any(|table| table == root),
            other => other.undoes().is_some(),
        }
    }
}

impl ResourceLoad {
    /// With nothing in it yet.
    pub fn of(resource: &Resource) -> Self {
        let (name, glob, write) =
            (resource.table.clone(), resource.glob.clone(), resource.write.clone());
        Self { name, glob, write, ledger_name: resource.ledger_name(), ..Self::default() }
    }

    /// Whether it changes a table, or where the resource goes on.
    pub fn is_news(&self) -> bool {
        !self.tables.is_empty() || self.cursor.is_some() || self.state.is_some() || self.starts_over
    }

    pub fn emptied(&self) -> Self {
        let (name, glob, write) = (self.name.clone(), self.glob.clone(), self.write.clone());
        Self { name, glob, write, ledger_name: self.ledger_name.clone(), ..Self::default() }
    }
}

impl TableLoad {
    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.stats.num_records).sum()
    }
}
