//! Files in a cloud store. Those that a run needs are downloaded side by side, and then read as local ones.

use std::path::PathBuf;

use object_store::ObjectMeta;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::disposal::{ARCHIVE_MARK, free_name};
use super::listing::{Listed, Pattern, is_input};
use crate::error::{At, Result};
use crate::fabric;
use crate::job::{AfterLoad, Format, Resource};
use crate::ledger::Stamp;
use crate::storage::{Location, Service, Storage, remove_folder};

pub struct Remote {
    pub storage: Storage,
    /// For the copies, which go when this does.
    pub spool: PathBuf,
}

impl Remote {
    pub fn open(location: &Location, spool: PathBuf) -> Result<Self> {
        Ok(Self { storage: fabric::open(location)?, spool })
    }

    /// An Azure file can be written in steps, each of which readers see.
    pub fn has_whole_files(&self) -> bool {
        matches!(self.storage.location.service(), Some(Service::S3 | Service::Gcs))
    }

    pub fn look_up(&self, name: &str) -> Result<Option<Listed>> {
        Ok(self.storage.head(name)?.map(|meta| self.listed(name.to_owned(), meta)))
    }

    fn listed(&self, name: String, meta: ObjectMeta) -> Listed {
        let stamp = Stamp {
            size: meta.size,
            // A listing may give a finer time than a look at one file does, and no quotes around the tag.
            modified: meta.last_modified.timestamp().saturating_mul(1_000_000_000),
            changed: xxh3_64(meta.e_tag.as_deref().unwrap_or_default().trim_matches('"').as_bytes())
                as i64,
            identity: None,
        };
        let path = self.spool.join(format!("{:032x}", xxh3_128(name.as_bytes())));
        Listed { name, path, stamp, remote: Some(Box::new(meta)) }
    }

    /// Sorted by name. What lies in `dataset` is never input.
    pub fn list(&self, resource: &Resource, dataset: Option<&Location>) -> Result<Vec<Listed>> {
        let (pattern, url) = (Pattern::of(resource), self.storage.location.url() + "/");
        let dataset = match dataset {
            Some(dataset) if dataset.as_onelake().is_some() => {
                fabric::open(dataset)?.location.url()
            }
            other => other.map(Location::url).unwrap_or_default(),
        } + "/";
        let is_ours = |name: &str| {
            name.starts_with("_freshet/")
                || dataset.starts_with(&url)
                    && self.storage.location.join(name).url().starts_with(&dataset)
        };
        let files = self.storage.files(&pattern.start, pattern.depth > 1)?;
        let marks = files.iter().filter_map(|(name, _)| name.strip_suffix(ARCHIVE_MARK));
        let archives: Vec<String> = marks
            .filter(|folder| folder.len() > pattern.start.len() + 1)
            .map(str::to_owned)
            .collect();
        Ok(files
            .into_iter()
            .filter(|(name, _)| !archives.iter().any(|folder| name.starts_with(folder)))
            .filter(|(name, _)| is_input(resource, name) && !is_ours(name))
            // Consoles make an empty object to stand for a folder.
            .filter(|(name, meta)| meta.size > 0 || Format::of_name(name).is_some())
            .map(|(name, meta)| self.listed(name, meta))
            .collect())
    }

    /// False if the file has changed.
    pub fn dispose(&self, file: &Listed, how: &AfterLoad) -> Result<bool> {
        if let AfterLoad::MoveTo(folder) = how {
            let folder = folder.trim_start_matches("./").trim_end_matches('/');
            let target = free_name(&format!("{folder}/{}", file.name), |name| {
                Ok(self.look_up(name)?.is_some())
            })?;
            self.storage.put_if_absent(&format!("{folder}/{ARCHIVE_MARK}"), Default::default())?;
            self.storage.copy(&file.name, &target)?;
            // Azure may still be copying when it answers.
            if self.look_up(&target)?.is_none_or(|copy| copy.stamp.size != file.stamp.size) {
                return Ok(false);
            }
        }
        let is_same = self.look_up(&file.name)?.is_some_and(|now| now.stamp == file.stamp);
        self.storage.delete(is_same.then_some(&file.name)).map(|()| is_same)
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        self.storage.delete([name])
    }

    /// Removes what a killed run has left.
    pub fn clear(&self) -> Result<()> {
        remove_folder(&self.spool)
    }

    pub fn fetch<'a>(&self, files: impl Iterator<Item = &'a Listed>) -> Result<()> {
        let missing = files.filter(|file| !file.path.exists());
        let missing: Vec<_> = missing
            .filter_map(|file| {
                file.remote.as_deref().map(|meta| (meta.clone(), 0..meta.size, file.path.clone()))
            })
            .collect();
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
