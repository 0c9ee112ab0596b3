//! One table as a package finds it, and the change that the package makes to it.

use buoyant_kernel::SnapshotRef;
use chrono::{DateTime, Utc};
use deltalake::kernel::Add;

use super::log::Log;
use super::merge::Probe;
use crate::destination::Tally;
use crate::error::{Error, Result};
use crate::job::WriteRules;
use crate::package::{DataFile, Package, TableLoad};
use crate::schema::{Column, TableSchema, union};

pub struct Target<'a> {
    pub log: Log<'a>,
    pub package: &'a Package,
    pub load: &'a TableLoad,
    pub head: Option<SnapshotRef>,
    /// The table has the package already.
    pub is_done: bool,
    /// The table's columns as they are, and once it has the package.
    pub before: Vec<Column>,
    pub columns: Vec<Column>,
    pub partition_by: Vec<String>,
    pub is_root: bool,
}

#[derive(Default)]
pub struct Change {
    pub added: Vec<Add>,
    pub removed: Vec<Add>,
    /// The files that the plan went by. It holds for as long as the probe finds just these.
    pub read: Option<(Probe, Vec<Add>)>,
    pub tally: Option<Tally>,
}

impl<'a> Target<'a> {
    /// Gives the table's schema instead if the package's files do not fit it.
    pub fn open(
        log: Log<'a>,
        package: &'a Package,
        load: &'a TableLoad,
        rules: &WriteRules,
        is_root: bool,
    ) -> Result<Result<Self, TableSchema>> {
        let head = log.head()?;
        let stored = head.as_ref().map(|head| log.describe(head, &package.job)).transpose()?;
        let is_done =
            stored.as_ref().is_some_and(|stored| stored.last_package >= Some(package.number));
        let mut partition_by = if is_root { rules.partition_by.clone() } else { Vec::new() };
        let (mut before, mut columns) = (Vec::new(), load.columns.clone());
        if let Some(stored) = stored {
            if !is_done {
                stored.check_writable(rules)?;
            }
            columns = match union(&stored.schema.columns, &load.columns) {
                Some(columns) => columns,
                None if is_done || load.files.is_empty() => stored.schema.columns.clone(),
                None => return Ok(Err(stored.schema)),
            };
            if partition_by.is_empty() || !rules.replaces_all() {
                partition_by = stored.schema.partition_by;
            }
            before = stored.schema.columns;
        }
        if is_root {
            columns.sort_by_key(|column| rules.rank(&column.name));
        }
        Ok(Ok(Self { log, package, load, head, is_done, before, columns, partition_by, is_root }))
    }

    /// Sorted by path.
    pub fn files(&self) -> Result<Vec<Add>> {
        self.head.as_ref().map_or(Ok(Vec::new()), |head| self.log.files(head.version()))
    }

    pub fn files_to_merge(&self, rules: &WriteRules) -> Result<Vec<Add>> {
        if rules.replaces_all() { Ok(Vec::new()) } else { self.files() }
    }

    /// A vacuum or a hand may have taken them while the package was pending.
    pub fn check_sealed_files(&self) -> Result<()> {
        let files = self.sealed_files()?;
        self.log.find_gone(&Vec::from_iter(&files))?.map_or(Ok(()), |file| {
            Err(Error::system(format!(
                "the package's file {}/{} is gone",
                self.load.name, file.path
            ))
            .with_hint("abort the package, so that its input is read again"))
        })
    }

    pub fn sealed_files(&self) -> Result<Vec<Add>> {
        self.load.files.iter().map(|file| self.add_action(file, "")).collect()
    }

    pub fn add_action(&self, file: &DataFile, folder: &str) -> Result<Add> {
        add_action(file, folder, self.package.created_at)
    }
}

pub fn add_action(file: &DataFile, folder: &str, time: DateTime<Utc>) -> Result<Add> {
    Ok(Add {
        path: format!("{folder}{}", file.name),
        size: file.size as i64,
        modification_time: time.timestamp_millis(),
        data_change: true,
        stats: Some(serde_json::to_string(&file.stats)?),
        ..Add::default()
    })
}

pub fn is_same_file(a: &Add, b: &Add) -> bool {
    a.path == b.path && a.deletion_vector == b.deletion_vector
}

impl Change {
    /// Whether the change, planned for `before`, is just as right for `now`.
    pub fn survives(&self, before: &Target, now: &Target) -> Result<bool> {
        let Some((probe, read)) = &self.read else {
            return Ok(before.partition_by == now.partition_by);
        };
        let found = probe.filter(now.files()?);
        Ok(before.partition_by == now.partition_by
            && found.len() == read.len()
            && found.iter().zip(read).all(|(a, b)| is_same_file(a, b)))
    }
}
