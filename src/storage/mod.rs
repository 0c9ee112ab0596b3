//! A dataset's folder behind the object store interface, with calls that block.

mod durable;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::Runtime;
use url::Url;

use crate::error::{At, Error, Result};
use durable::DurableStore;

/// The one runtime, for I/O only: rows are worked on by plain threads.
pub fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let build =
        || tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    RUNTIME.get_or_init(build).as_ref().map_err(Error::system)
}

/// Whatever it writes is durable on return. Paths are relative to its root and use `/`.
#[derive(Clone)]
pub struct Storage {
    root: PathBuf,
    store: Arc<dyn ObjectStore>,
}

impl Storage {
    pub fn local(root: PathBuf) -> Self {
        Self { root, store: Arc::new(DurableStore::default()) }
    }

    /// The store of which this is a part.
    pub fn store(&self) -> Arc<dyn ObjectStore> {
        self.store.clone()
    }

    pub fn local_path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub fn key(&self, path: &str) -> Result<Key> {
        Ok(Key::from_absolute_path(self.root.join(path))?)
    }

    pub fn folder_url(&self, path: &str) -> Result<Url> {
        Url::from_directory_path(self.root.join(path))
            .map_err(|()| Error::system("not an absolute path").at(path))
    }

    pub fn get(&self, path: &str) -> Result<Option<Bytes>> {
        let key = self.key(path)?;
        match runtime()?.block_on(async { self.store.get(&key).await?.bytes().await }) {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            bytes => Ok(Some(bytes?)),
        }
    }

    /// False if something is there already.
    pub fn put_if_absent(&self, path: &str, bytes: Bytes) -> Result<bool> {
        match runtime()?.block_on(self.store.put_opts(
            &self.key(path)?,
            bytes.into(),
            PutMode::Create.into(),
        )) {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            put => Ok(put.map(|_| true)?),
        }
    }

    /// Puts synced local files into a folder under their own names. It may be called twice.
    pub fn upload(&self, files: &[PathBuf], folder: &str) -> Result<()> {
        durable::link_or_copy(files, &self.root.join(folder)).at(self.root.join(folder).display())
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        match runtime()?.block_on(self.store.delete(&self.key(path)?)) {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            deleted => Ok(deleted?),
        }
    }

    /// The names of the files and folders in a folder, sorted.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listing =
            runtime()?.block_on(self.store.list_with_delimiter(Some(&self.key(folder)?)))?;
        let keys = listing
            .common_prefixes
            .iter()
            .chain(listing.objects.iter().map(|object| &object.location));
        let mut names: Vec<String> =
            keys.filter_map(|key| Some(key.filename()?.to_owned())).collect();
        names.sort();
        Ok(names)
    }

    /// The paths of the files in a folder and below it.
    pub fn list_all(&self, folder: &str) -> Result<Vec<String>> {
        let prefix = self.key(folder)?;
        let objects: Vec<_> = runtime()?.block_on(self.store.list(Some(&prefix)).try_collect())?;
        let path =
            |key: &Key| Some(format!("{folder}{}", key.as_ref().strip_prefix(prefix.as_ref())?));
        Ok(objects.iter().filter_map(|object| path(&object.location)).collect())
    }

    /// Tries a commit's way of writing, and leaves nothing behind.
    pub fn probe(&self) -> Result<()> {
        let nearest = self.root.ancestors().find(|folder| folder.exists()).unwrap_or(&self.root);
        let probe = nearest.join(format!(".freshet-probe-{}", uuid::Uuid::new_v4()));
        durable::write(&probe, &Default::default(), false)
            .and_then(|()| std::fs::remove_file(&probe))
            .at(nearest.display())
    }
}

pub fn remove_folder(folder: &Path) -> Result<()> {
    match std::fs::remove_dir_all(folder) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed.at(folder.display()),
    }
}
