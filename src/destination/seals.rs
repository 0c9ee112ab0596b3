//! Seals: `_freshet/<job>/<n>.json`, each created once and never changed.

use bytes::Bytes;

use super::recent::Recent;
use crate::error::{At, Result};
use crate::package::{Package, Purpose, ResourceLoad};
use crate::parallel;
use crate::storage::Storage;

const FOLDER: &str = "_freshet";
const FROM_DLT: &str = "_freshet/_from_dlt";

pub struct Seals {
    store: Box<dyn SealStore>,
    /// Each is used once, and never where a stale answer could do harm.
    pub(super) ahead: Recent<Option<Bytes>>,
}

/// Keeps small files, each created once.
pub(super) trait SealStore: Send + Sync {
    fn get(&self, path: &str) -> Result<Option<Bytes>>;
    fn has(&self, path: &str) -> Result<bool>;
    fn put_if_absent(&self, path: &str, content: Bytes) -> Result<bool>;
    fn delete(&self, path: &str) -> Result<()>;
    /// The names of the files and folders in a folder.
    fn list(&self, folder: &str) -> Result<Vec<String>>;
    fn parallelism(&self) -> usize;
}

impl SealStore for Storage {
    fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.get(path)
    }

    fn has(&self, path: &str) -> Result<bool> {
        Ok(self.head(path)?.is_some())
    }

    fn put_if_absent(&self, path: &str, content: Bytes) -> Result<bool> {
        self.put_if_absent(path, content)
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.delete([path])
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.list(folder)
    }

    fn parallelism(&self) -> usize {
        self.parallelism()
    }
}

/// The last of 1, 2, 3 and so on that is there, or 0. It is found by doubling and halving, since a
/// listing grows with history.
pub(crate) fn last_in_row(is_there: impl Fn(u64) -> Result<bool>) -> Result<u64> {
    let (mut number, mut step, mut is_growing) = (0, 1, true);
    while step > 0 {
        let is_there = is_there(number + step)?;
        number += if is_there { step } else { 0 };
        is_growing &= is_there;
        step = if is_growing { step * 2 } else { step / 2 };
    }
    Ok(number)
}

pub(super) fn path(job: &str, number: u64) -> String {
    format!("{FOLDER}/{job}/{number}.json")
}

fn parse(path: &str, json: Option<Bytes>) -> Result<Option<Package>> {
    let parse = |json: Bytes| {
        Package::from_json(&json).at(path).map_err(|error| error.with_hint("restore that file"))
    };
    json.map(parse).transpose()
}

impl Seals {
    pub(super) fn new(store: impl SealStore + 'static) -> Self {
        Self { store: Box::new(store), ahead: Recent::default() }
    }

    /// The files that a run reads first.
    pub(super) fn first_paths(job: &str, last: u64, tables: &[String]) -> Vec<String> {
        let roots = tables.iter().filter(|table| !table.contains("__"));
        roots
            .map(|table| Self::owner_path(table))
            .chain([path(job, last), path(job, last + 1), FROM_DLT.to_owned()])
            .collect()
    }

    fn recent(&self, path: &str) -> Result<Option<Bytes>> {
        self.ahead.take(path).map_or_else(|| self.store.get(path), Ok)
    }

    pub fn read(&self, job: &str, number: u64) -> Result<Option<Package>> {
        parse(&path(job, number), self.store.get(&path(job, number))?)
    }

    /// As far as they follow on from each other, and as they were a moment ago.
    pub fn read_from(&self, job: &str, first: u64, count: usize) -> Result<Vec<Package>> {
        let read = |offset| {
            let path = path(job, first + offset as u64);
            parse(&path, self.recent(&path)?)
        };
        Ok(parallel::map(self.store.parallelism(), count, read)?
            .into_iter()
            .map_while(|seal| seal)
            .collect())
    }

    pub(super) fn newest(&self, job: &str) -> Result<Option<Package>> {
        self.read(job, last_in_row(|number| self.store.has(&path(job, number)))?)
    }

    pub(super) fn is_marked_from_dlt(&self) -> Result<bool> {
        Ok(self.recent(FROM_DLT)?.is_some())
    }

    pub(super) fn mark_from_dlt(&self) -> Result<()> {
        self.store.put_if_absent(FROM_DLT, Bytes::from_static(br#"{"format_version":1}"#)).map(drop)
    }

    /// Claims the package's number. False if another package has it. It may be called twice.
    pub fn claim(&self, package: &Package) -> Result<bool> {
        // Growing it step by step would take twice the memory.
        let files: usize =
            package.resources.iter().map(|resource| resource.ledger.files.len()).sum();
        let mut json = Vec::with_capacity(400 * files);
        serde_json::to_writer(&mut json, package)?;
        Ok(self.store.put_if_absent(&path(&package.job, package.number), json.into())?
            || self.has(package)?)
    }

    pub(super) fn has(&self, package: &Package) -> Result<bool> {
        Ok(self.read(&package.job, package.number)?.is_some_and(|sealed| {
            (&sealed.load_id, &sealed.purpose) == (&package.load_id, &package.purpose)
        }))
    }

    pub fn jobs(&self) -> Result<Vec<String>> {
        let mut names = self.store.list(FOLDER)?;
        names.retain(|name| !matches!(name.as_str(), "_from_dlt" | "_tables" | "_staged"));
        Ok(names)
    }

    /// Where a load may keep, until it is done, what a replay of it must know.
    pub(super) fn replay_path(package: &Package, resource: &ResourceLoad) -> String {
        format!("{FOLDER}/{}/{}.{}.changed", package.job, package.number, resource.name)
    }

    pub fn owner_path(table: &str) -> String {
        format!("{FOLDER}/_owners/{table}")
    }

    /// The one job that may write to a root table and its children, if there is one.
    pub fn owner(&self, table: &str) -> Result<Option<String>> {
        Ok(self
            .recent(&Self::owner_path(table))?
            .map(|job| String::from_utf8_lossy(&job).into_owned()))
    }

    /// Makes `job` the owner, unless the table has one other than `former`.
    pub fn take_ownership(&self, table: &str, job: &str, former: Option<&str>) -> Result<()> {
        match self.owner(table)? {
            Some(owner) if Some(owner.as_str()) == former => {
                self.store.delete(&Self::owner_path(table))?
            }
            Some(_) => return Ok(()),
            None => {}
        }
        self.store.put_if_absent(&Self::owner_path(table), job.to_owned().into()).map(drop)
    }

    /// Lists every seal of the job, so it is not for every run.
    pub fn highest(&self, job: &str) -> Result<u64> {
        let names = self.store.list(&format!("{FOLDER}/{job}"))?;
        Ok(names
            .iter()
            .filter_map(|name| name.strip_suffix(".json")?.parse().ok())
            .max()
            .unwrap_or(0))
    }

    pub fn newest_load(&self, job: &str) -> Result<Option<Package>> {
        let mut packages =
            (1..=self.highest(job)?).rev().filter_map(|number| self.read(job, number).transpose());
        packages
            .find(|package| {
                package.as_ref().ok().is_none_or(|package| {
                    matches!(package.purpose, Purpose::Load | Purpose::Adopt { .. })
                })
            })
            .transpose()
    }
}
