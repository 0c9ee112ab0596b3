//! Seals: `_freshet/<job>/<n>.json`, each created once and never changed.

use crate::error::{At, Result};
use crate::package::{Package, Purpose, ResourceLoad};
use crate::storage::Storage;

const FOLDER: &str = "_freshet";

pub struct Seals(pub(super) Storage);

fn path(job: &str, number: u64) -> String {
    format!("{FOLDER}/{job}/{number}.json")
}

impl Seals {
    pub fn read(&self, job: &str, number: u64) -> Result<Option<Package>> {
        let path = path(job, number);
        self.0
            .get(&path)?
            .map(|json| {
                Package::from_json(&json)
                    .at(&path)
                    .map_err(|error| error.with_hint("restore that file"))
            })
            .transpose()
    }

    /// Claims the package's number. False if another package has it. It may be called twice.
    pub fn claim(&self, package: &Package) -> Result<bool> {
        let json = serde_json::to_vec(package)?;
        Ok(self.0.put_if_absent(&path(&package.job, package.number), json.into())?
            || self.read(&package.job, package.number)?.is_some_and(|sealed| {
                (&sealed.load_id, &sealed.purpose) == (&package.load_id, &package.purpose)
            }))
    }

    pub fn jobs(&self) -> Result<Vec<String>> {
        self.0.list(FOLDER)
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
            .0
            .get(&Self::owner_path(table))?
            .map(|job| String::from_utf8_lossy(&job).into_owned()))
    }

    /// Makes `job` the owner, unless the table has one other than `former`.
    pub fn take_ownership(&self, table: &str, job: &str, former: Option<&str>) -> Result<()> {
        match self.owner(table)? {
            Some(owner) if Some(owner.as_str()) == former => {
                self.0.delete(&Self::owner_path(table))?
            }
            Some(_) => return Ok(()),
            None => {}
        }
        self.0.put_if_absent(&Self::owner_path(table), job.to_owned().into()).map(drop)
    }

    /// Lists every seal of the job, so it is not for every run.
    pub fn highest(&self, job: &str) -> Result<u64> {
        let names = self.0.list(&format!("{FOLDER}/{job}"))?;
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
