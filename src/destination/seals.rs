//! Seals: `_freshet/<job>/<n>.json`, each created once and never changed.

use crate::error::{At, Result};
use crate::package::Package;
use crate::storage::Storage;

const FOLDER: &str = "_freshet";

pub struct Seals(pub(super) Storage);

fn path(job: &str, number: u64) -> String {
    format!("{FOLDER}/{job}/{number}.json")
}

impl Seals {
    pub fn read(&self, job: &str, number: u64) -> Result<Option<Package>> {
        let path = path(job, number);
        self.0.get(&path)?.map(|json| Package::from_json(&json).at(&path)).transpose()
    }

    /// Claims the package's number. False if another package has it. It may be called twice.
    pub fn claim(&self, package: &Package) -> Result<bool> {
        let json = serde_json::to_vec(package)?;
        Ok(self.0.put_if_absent(&path(&package.job, package.number), json.into())?
            || self
                .read(&package.job, package.number)?
                .is_some_and(|sealed| sealed.load_id == package.load_id))
    }

    pub fn jobs(&self) -> Result<Vec<String>> {
        self.0.list(FOLDER)
    }

    /// Lists every seal of the job, so it is for first runs only.
    pub fn newest(&self, job: &str) -> Result<Option<Package>> {
        let names = self.0.list(&format!("{FOLDER}/{job}"))?;
        let number = names.iter().filter_map(|name| name.strip_suffix(".json")?.parse().ok()).max();
        number.map_or(Ok(None), |number| self.read(job, number))
    }
}
