//! A folder on a disk or in a cloud store, with calls that block. Start at [`Storage`].

mod blob;
mod cloud;
mod credentials;
mod durable;
pub mod http;
mod identity;
mod location;
mod log_cache;
mod memory;
mod transfer;

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::Runtime;
use url::Url;

pub use blob::{Blob, Fetched, Opened};
pub use credentials::{Credentials, Secret};
pub use durable::link_or_copy_file;
pub use identity::{Audience, Identity};
pub use location::{Access, Cloud, Location, Service};
pub use memory::{create_in_memory, twin_in_memory};

use crate::error::{At, Error, Result};
use crate::progress::Progress;
use cloud::Connection;
use durable::DurableStore;
use transfer::PARALLEL_REQUESTS;

/// The one runtime, for I/O only: rows are worked on by plain threads.
pub fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    // The pool's threads take calls in turn, so in a busy daemon none is ever idle for long.
    let build = || {
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_keep_alive(Duration::from_millis(20))
            .enable_all()
            .build()
    };
    RUNTIME.get_or_init(build).as_ref().map_err(Error::system)
}

/// Whatever it writes is durable on return. Paths are relative to its location and use `/`.
#[derive(Clone)]
pub struct Storage {
    pub location: Location,
    connection: Arc<Connection>,
    /// The local originals of what was uploaded, which are quicker to read.
    originals: Arc<Mutex<HashMap<Key, PathBuf>>>,
}

impl Storage {
    /// Makes no request.
    pub fn open(location: Location) -> Result<Self> {
        let connection = match &location {
            Location::Local(_) => Connection::local(DurableStore::default()),
            Location::Cloud(cloud) => Connection::to(cloud)?,
        };
        Ok(Self { location, connection: Arc::new(connection), originals: Arc::default() })
    }

    pub fn within(&self, folder: &str) -> Self {
        Self { location: self.location.join(folder), ..self.clone() }
    }

    /// How many calls are worth making side by side.
    pub fn parallelism(&self) -> usize {
        if self.location.as_local().is_some() { 1 } else { PARALLEL_REQUESTS }
    }

    /// The store of which this is a part.
    pub fn store(&self) -> Arc<dyn ObjectStore> {
        self.connection.store.clone()
    }

    pub fn key(&self, path: &str) -> Result<Key> {
        Ok(match &self.location {
            Location::Local(root) => Key::from_absolute_path(root.join(path))?,
            Location::Cloud(cloud) => Key::parse(format!("{}/{path}", cloud.path))?,
        })
    }

    pub fn folder_url(&self) -> Result<Url> {
        Ok(Url::parse(&(self.location.url() + "/"))?)
    }

    pub fn get(&self, path: &str) -> Result<Option<Bytes>> {
        let key = self.key(path)?;
        unless_absent(async { self.connection.store.get(&key).await?.bytes().await })
    }

    pub fn head(&self, path: &str) -> Result<Option<ObjectMeta>> {
        unless_absent(self.connection.store.head(&self.key(path)?))
    }

    pub fn blob(&self, path: &str, size: u64) -> Result<Blob> {
        if let Some(root) = self.location.as_local() {
            return Ok(Blob::Local(root.join(path)));
        }
        let key = self.key(path)?;
        let original =
            self.originals.lock().ok().and_then(|originals| originals.get(&key).cloned());
        Ok(original
            .filter(|path| path.exists())
            .map_or(Blob::Remote { store: self.store(), key, size }, Blob::Local))
    }

    /// False if something is there already, which may be the very write whose reply was lost.
    pub fn put_if_absent(&self, path: &str, bytes: Bytes) -> Result<bool> {
        use object_store::Error::{AlreadyExists, Precondition};
        let key = self.key(path)?;
        match runtime()?.block_on(self.connection.store.put_opts(
            &key,
            bytes.into(),
            PutMode::Create.into(),
        )) {
            Err(AlreadyExists { .. } | Precondition { .. }) => Ok(false),
            put => Ok(put.map(|_| true)?),
        }
    }

    /// False if something else is there. A request that was repeated after a lost reply finds its own.
    pub fn claim(&self, path: &str, bytes: Bytes) -> Result<bool> {
        Ok(self.put_if_absent(path, bytes.clone())? || self.get(path)? == Some(bytes))
    }

    /// Puts synced local files into a folder under their own names. It may be called twice.
    pub fn upload(&self, files: &[PathBuf], folder: &str) -> Result<()> {
        if let Some(root) = self.location.as_local() {
            return durable::link_or_copy(files, &root.join(folder))
                .at(root.join(folder).display());
        }
        let target = self.within(folder);
        let keyed = |path: &PathBuf| {
            Ok((path.clone(), target.key(&path.file_name().unwrap_or_default().to_string_lossy())?))
        };
        let files = files.iter().map(keyed).collect::<Result<Vec<_>>>()?;
        runtime()?.block_on(transfer::upload(&*self.connection.store, &files))?;
        if let Ok(mut originals) = self.originals.lock() {
            originals.extend(files.into_iter().map(|(path, key)| (key, path)));
        }
        Ok(())
    }

    /// Each file with the bytes that are wanted of it, and where they go.
    pub fn download(&self, files: &[(ObjectMeta, Range<u64>, PathBuf)]) -> Result<()> {
        runtime()?.block_on(transfer::download(&*self.connection.store, files))
    }

    /// Puts a synced local file at a path, in one step and in place of any that is there.
    pub fn put_file(&self, file: &Path, path: &str) -> Result<()> {
        match self.location.as_local() {
            Some(root) => Ok(durable::replace_with(file, &root.join(path))?),
            None => runtime()?.block_on(transfer::overwrite(
                &*self.connection.store,
                file,
                &self.key(path)?,
            )),
        }
    }

    /// A local path from which a file can be read, in `folder` if it takes a download.
    pub fn local_copy(&self, name: &str, folder: &Path) -> Result<PathBuf> {
        if let Some(root) = self.location.as_local() {
            return Ok(root.join(name));
        }
        let found = self.head(name)?.ok_or_else(|| Error::system("the file is gone").at(name))?;
        std::fs::create_dir_all(folder).at(folder.display())?;
        self.download(&[(found.clone(), 0..found.size, folder.join(name))])
            .map(|()| folder.join(name))
    }

    /// A file's bytes, as they arrive.
    pub fn stream(&self, path: &str) -> Result<impl std::io::Read + use<>> {
        let found = runtime()?.block_on(self.connection.store.get(&self.key(path)?))?;
        Ok(transfer::Download {
            pieces: found.into_stream(),
            piece: Bytes::new(),
            runtime: runtime()?,
        })
    }

    pub fn copy(&self, from: &str, to: &str) -> Result<()> {
        if let Some(root) = self.location.as_local() {
            return Ok(durable::link_or_copy_file(&root.join(from), &root.join(to))?);
        }
        // Azure may go on copying after it has answered, and shows an empty file meanwhile.
        if matches!(self.location.service(), Some(Service::Azure | Service::OneLake)) {
            let mut file = tempfile::NamedTempFile::new()?;
            std::io::copy(&mut self.stream(from)?, &mut file)?;
            return self.put_file(file.path(), to);
        }
        Ok(runtime()?.block_on(self.connection.store.copy(&self.key(from)?, &self.key(to)?))?)
    }

    pub fn delete(&self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let keys = stream::iter(paths).map(|path| self.key(path.as_ref()));
        runtime()?.block_on(
            keys.try_for_each_concurrent(self.parallelism(), |key| self.connection.delete(key)),
        )
    }

    /// Removes the folder, which must have none inside it.
    pub fn clear(&self) -> Result<()> {
        match self.location.as_local() {
            Some(folder) => remove_folder(folder),
            None => self.delete(self.list("")?),
        }
    }

    /// The names of the files and folders in a folder, sorted.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listing = runtime()?
            .block_on(self.connection.store.list_with_delimiter(Some(&self.key(folder)?)))?;
        let keys = listing
            .common_prefixes
            .iter()
            .chain(listing.objects.iter().map(|object| &object.location));
        let mut names: Vec<String> =
            keys.filter_map(|key| Some(key.filename()?.to_owned())).collect();
        names.sort();
        Ok(names)
    }

    /// The files in a folder, and below it if `is_deep`, each with its path. Sorted.
    pub fn files(&self, folder: &str, is_deep: bool) -> Result<Vec<(String, ObjectMeta)>> {
        let (root, prefix, store) = (self.key("")?, self.key(folder)?, &self.connection.store);
        let objects: Vec<_> = match is_deep {
            true => runtime()?.block_on(store.list(Some(&prefix)).try_collect())?,
            false => runtime()?.block_on(store.list_with_delimiter(Some(&prefix)))?.objects,
        };
        let named = |object: ObjectMeta| {
            Some((
                object
                    .location
                    .as_ref()
                    .strip_prefix(root.as_ref())?
                    .trim_start_matches('/')
                    .to_owned(),
                object,
            ))
        };
        let mut files: Vec<_> = objects.into_iter().filter_map(named).collect();
        files.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(files)
    }

    /// Some S3 servers ignore the condition that every seal and commit rests on.
    pub fn probe_if_doubtful(&self, is_first_use: bool) -> Result<()> {
        let is_doubtful = is_first_use && self.location.service() == Some(Service::S3);
        if is_doubtful { self.probe() } else { Ok(()) }
    }

    /// Tries a commit's way of writing, and leaves no file behind.
    pub fn probe(&self) -> Result<()> {
        let name = format!(".freshet-probe-{}", uuid::Uuid::new_v4());
        if let Some(root) = self.location.as_local() {
            let nearest = root.ancestors().find(|folder| folder.exists()).unwrap_or(root);
            return durable::write(&nearest.join(&name), &Default::default(), false)
                .and_then(|()| std::fs::remove_file(nearest.join(&name)))
                .at(nearest.display());
        }
        self.put_if_absent(&name, Bytes::from_static(b"1"))?;
        let is_overwritten = self.put_if_absent(&name, Bytes::from_static(b"2"))?;
        self.delete([name])?;
        match is_overwritten {
            true => Err(Error::system("the store ignores `If-None-Match`, so writers could overwrite each other's commits")
                .with_hint("use a version of it that has conditional writes")),
            false => Ok(()),
        }
    }
}

fn unless_absent<T>(request: impl Future<Output = object_store::Result<T>>) -> Result<Option<T>> {
    match runtime()?.block_on(request) {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        reply => Ok(Some(reply?)),
    }
}

/// Runs a future on the calling thread, and gives it up if the run is stopped.
pub fn block_until_stopped<T>(
    progress: &Progress,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    runtime()?.block_on(async {
        let mut work = std::pin::pin!(work);
        let mut ticks = tokio::time::interval(Duration::from_millis(100));
        loop {
            tokio::select! {
                outcome = &mut work => return outcome,
                _ = ticks.tick() => progress.check_stop()?,
            }
        }
    })
}

pub fn remove_folder(folder: &Path) -> Result<()> {
    match std::fs::remove_dir_all(folder) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed.at(folder.display()),
    }
}
