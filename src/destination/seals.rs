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
    pub(super) storage: Storage,
    /// Each is used once, and never where a stale answer could do harm.
    pub(super) ahead: Recent<Option<Bytes>>,
}

fn path(job: &str, number: u64) -> String {
    format!("{FOLDER}/{job}/{number}.json")
}

fn parse(path: &str, json: Option<Bytes>) -> Result<Option<Package>> {
    let parse = |json: Bytes| {
        Package::from_json(&json).at(path).map_err(|error| error.with_hint("restore that file"))
    };
    json.map(parse).transpose()
}

impl Seals {
    /// The files that a run reads first.
    pub(super) fn first_paths(job: &str, last: u64, tables: &[String]) -> Vec<String> {
        let roots = tables.iter().filter(|table| !table.contains("__"));
        roots
            .map(|table| Self::owner_path(table))
            .chain([path(job, last), path(job, last + 1), FROM_DLT.to_owned()])
            .collect()
    }

    fn recent(&self, path: &str) -> Result<Option<Bytes>> {
        self.ahead.take(path).map_or_else(|| self.storage.get(path), Ok)
    }

    pub fn read(&self, job: &str, number: u64) -> Result<Option<Package>> {
        parse(&path(job, number), self.storage.get(&path(job, number))?)
    }

    /// As far as they follow on from each other, and as they were a moment ago.
    pub fn read_from(&self, job: &str, first: u64, count: usize) -> Result<Vec<Package>> {
        let read = |offset| {
            let path = path(job, first + offset as u64);
            parse(&path, self.recent(&path)?)
        };
        Ok(parallel::map(self.storage.parallelism(), count, read)?
            .into_iter()
            .map_while(|seal| seal)
            .collect())
    }

    /// Found by doubling and halving, since a listing grows with the job's history.
    pub(super) fn newest(&self, job: &str) -> Result<Option<Package>> {
        let (mut number, mut step, mut is_growing) = (0, 1, true);
        while step > 0 {
            let is_there = self.storage.head(&path(job, number + step))?.is_some();
            number += if is_there { step } else { 0 };
            is_growing &= is_there;
            step = if is_growing { step * 2 } else { step / 2 };
        }
        self.read(job, number)
    }

    pub(super) fn is_marked_from_dlt(&self) -> Result<bool> {
        Ok(self.recent(FROM_DLT)?.is_some())
    }

    pub(super) fn mark_from_dlt(&self) -> Result<()> {
        self.storage
            .put_if_absent(FROM_DLT, Bytes::from_static(br#"{"format_version":1}"#))
            .map(drop)
    }

    /// Claims the package's number. False if another package has it. It may be called twice.
    pub fn claim(&self, package: &Package) -> Result<bool> {
        // Growing it step by step would take twice the memory.
        let files: usize =
            package.resources.iter().map(|resource| resource.ledger.files.len()).sum();
        let mut json = Vec::with_capacity(400 * files);
        serde_json::to_writer(&mut json, package)?;
        Ok(self.storage.put_if_absent(&path(&package.job, package.number), json.into())?
            || self.read(&package.job, package.number)?.is_some_and(|sealed| {
                (&sealed.load_id, &sealed.purpose) == (&package.load_id, &package.purpose)
            }))
    }

    pub fn jobs(&self) -> Result<Vec<String>> {
        let mut names = self.storage.list(FOLDER)?;
        names.retain(|name| name != "_from_dlt");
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
                self.storage.delete([Self::owner_path(table)])?
            }
            Some(_) => return Ok(()),
            None => {}
        }
        self.storage.put_if_absent(&Self::owner_path(table), job.to_owned().into()).map(drop)
    }

    /// Lists every seal of the job, so it is not for every run.
    pub fn highest(&self, job: &str) -> Result<u64> {
        let names = self.storage.list(&format!("{FOLDER}/{job}"))?;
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
