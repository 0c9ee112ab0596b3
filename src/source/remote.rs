//! Files in a cloud store. Those that a run needs are downloaded side by side, and then read as local ones.

use std::path::PathBuf;

use object_store::ObjectMeta;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::listing::{Listed, Pattern};
use crate::error::{At, Result};
use crate::fabric;
use crate::job::Resource;
use crate::state::Stamp;
use crate::storage::{Location, Storage, remove_folder};

pub struct Remote {
    storage: Storage,
    /// For the copies, which go when this does.
    spool: PathBuf,
}

impl Remote {
    pub fn open(location: &Location, spool: PathBuf) -> Result<Self> {
        Ok(Self { storage: fabric::open(location)?, spool })
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        Ok(self.storage.head(name)?.is_some())
    }

    /// Sorted by name. What lies in `dataset` is never input.
    pub fn list(&self, resource: &Resource, dataset: &Location) -> Result<Vec<Listed>> {
        let (pattern, url) = (Pattern::of(resource), self.storage.location.url() + "/");
        let dataset = dataset.as_onelake().map_or(Ok(dataset.url()), |_| {
            fabric::open(dataset).map(|found| found.location.url())
        })? + "/";
        let is_wanted = |name: &str| {
            resource.matcher.is_match(name)
                && name.split('/').all(|part| pattern.enters(part.as_ref()))
                && !name.starts_with("_freshet/")
                && !(dataset.starts_with(&url)
                    && self.storage.location.join(name).url().starts_with(&dataset))
        };
        let listed = |(name, meta): (String, ObjectMeta)| {
            let stamp = Stamp {
                size: meta.size,
                modified: meta.last_modified.timestamp_nanos_opt().unwrap_or_default(),
                changed: xxh3_64(meta.e_tag.as_deref().unwrap_or_default().as_bytes()) as i64,
                identity: None,
            };
            let path = self.spool.join(format!("{:032x}", xxh3_128(name.as_bytes())));
            Listed { name, path, stamp, remote: Some(Box::new(meta)) }
        };
        let files = self.storage.files(&pattern.start, pattern.depth > 1)?;
        Ok(files.into_iter().filter(|(name, _)| is_wanted(name)).map(listed).collect())
    }

    /// Removes what a killed run has left.
    pub fn clear(&self) -> Result<()> {
        remove_folder(&self.spool)
    }

    pub fn fetch<'a>(&self, files: impl Iterator<Item = &'a Listed>) -> Result<()> {
        let missing = files.filter(|file| !file.path.exists());
        let missing: Vec<_> =
            missing.filter_map(|file| Some((*file.remote.clone()?, file.path.clone()))).collect();
        if !missing.is_empty() {
            std::fs::create_dir_all(&self.spool).at(self.spool.display())?;
        }
        self.storage.download(&missing)
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if !self.spool.as_os_str().is_empty() {
            let _ = self.clear();
        }
    }
}
