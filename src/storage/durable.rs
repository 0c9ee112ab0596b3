//! A local object store whose writes survive a power cut. The library's own never syncs.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
    UploadPart,
};

use crate::faults::store_write;

/// Writes aside, syncs, gives the file its name, and syncs the folder.
pub fn write(path: &Path, payload: &PutPayload, may_overwrite: bool) -> io::Result<()> {
    store_write(|| write_aside(path, payload, may_overwrite))
}

fn write_aside(path: &Path, payload: &PutPayload, may_overwrite: bool) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    let aside = folder.join(format!(".{}.tmp", uuid::Uuid::new_v4()));
    let written = File::create_new(&aside).and_then(|mut file| {
        payload.iter().try_for_each(|bytes| file.write_all(bytes))?;
        file.sync_all()?;
        if may_overwrite { fs::rename(&aside, path) } else { link(&aside, path) }
    });
    let _ = fs::remove_file(&aside);
    written.and_then(|()| sync(folder))
}

fn link(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to).map_err(|error| match error.kind() {
        ErrorKind::Unsupported | ErrorKind::PermissionDenied => io::Error::other(format!(
            "this file system has no hard links, which a commit needs to be safe ({error}); \
             if it is a mounted cloud store, give the store's own abfss://, s3:// or gs:// URL"
        )),
        _ => error,
    })
}

pub fn link_or_copy(files: &[PathBuf], folder: &Path) -> io::Result<()> {
    create_folder(folder)?;
    for file in files {
        place(file, &folder.join(file.file_name().unwrap_or_default()))?;
    }
    store_write(|| sync(folder))
}

pub fn link_or_copy_file(file: &Path, target: &Path) -> io::Result<()> {
    let folder = target.parent().unwrap_or(target);
    create_folder(folder).and_then(|()| place(file, target)).and_then(|()| sync(folder))
}

pub fn replace_with(file: &Path, target: &Path) -> io::Result<()> {
    let folder = target.parent().unwrap_or(target);
    create_folder(folder)?;
    let aside = folder.join(format!(".{}.tmp", uuid::Uuid::new_v4()));
    fs::rename(file, target).or_else(|_| copy_by_way_of(file, &aside, target))?;
    store_write(|| sync(folder))
}

fn place(file: &Path, target: &Path) -> io::Result<()> {
    if target.exists() || fs::hard_link(file, target).is_ok() {
        return Ok(());
    }
    copy_by_way_of(file, &target.with_extension("tmp"), target)
}

fn copy_by_way_of(file: &Path, aside: &Path, target: &Path) -> io::Result<()> {
    fs::copy(file, aside)?;
    sync(aside)?;
    fs::rename(aside, target)
}

fn create_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    match fs::create_dir(folder) {
        Err(_) if folder.is_dir() => {}
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            return Err(ErrorKind::NotADirectory.into());
        }
        created => created?,
    }
    sync(parent)
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

#[derive(Debug, Default)]
pub struct DurableStore(LocalFileSystem);

impl DurableStore {
    /// The library makes a URL of every name, so a load would slow down as the log grows.
    fn list_log(&self, log: &Key, offset: &Key) -> Result<Vec<ObjectMeta>> {
        let failed =
            |error: io::Error| Error::Generic { store: "file system", source: error.into() };
        let entries = match self.0.path_to_filesystem(log)?.read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(failed)?,
        };
        let (mut files, first) = (Vec::new(), offset.filename().unwrap_or_default());
        for entry in entries {
            let entry = entry.map_err(failed)?;
            let name = entry.file_name();
            let Some(name) = name.to_str().filter(|name| *name > first) else { continue };
            if let Some(found) = entry.path().metadata().ok().filter(|found| found.is_file()) {
                let (location, last_modified) =
                    (log.clone().join(name), found.modified().map_err(failed)?.into());
                files.push(ObjectMeta {
                    location,
                    last_modified,
                    size: found.len(),
                    e_tag: None,
                    version: None,
                });
            }
        }
        Ok(files)
    }
}

impl std::fmt::Display for DurableStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

async fn put(path: PathBuf, payload: PutPayload, may_overwrite: bool) -> Result<PutResult> {
    let name = path.display().to_string();
    // A folder in the way is no lost race.
    let write = move || {
        if path.is_dir() {
            Err(ErrorKind::IsADirectory.into())
        } else {
            write(&path, &payload, may_overwrite)
        }
    };
    match tokio::task::spawn_blocking(write).await? {
        Ok(()) => Ok(PutResult { e_tag: None, version: None, extensions: Default::default() }),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(Error::AlreadyExists { path: name, source: error.into() })
        }
        Err(error) => Err(Error::Generic {
            store: "file system",
            source: io::Error::new(error.kind(), format!("{name}: {error}")).into(),
        }),
    }
}

/// Only checkpoints are uploaded in parts, and those fit in memory.
#[derive(Debug)]
struct Upload(PathBuf, Vec<PutPayload>);

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        self.1.push(part);
        Box::pin(async { Ok(()) })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        put(self.0.clone(), self.1.drain(..).flatten().collect(), true).await
    }

    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl ObjectStore for DurableStore {
    async fn put_opts(
        &self,
        key: &Key,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        put(self.0.path_to_filesystem(key)?, payload, options.mode == PutMode::Overwrite).await
    }

    async fn put_multipart_opts(
        &self,
        key: &Key,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(Upload(self.0.path_to_filesystem(key)?, Vec::new())))
    }

    async fn get_opts(&self, key: &Key, options: GetOptions) -> Result<GetResult> {
        self.0.get_opts(key, options).await
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Key>>,
    ) -> BoxStream<'static, Result<Key>> {
        self.0.delete_stream(keys)
    }

    fn list(&self, prefix: Option<&Key>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Key>,
        offset: &Key,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        match prefix.filter(|prefix| prefix.filename() == Some("_delta_log")) {
            Some(log) => stream::iter(self.list_log(log, offset).map_or_else(
                |error| vec![Err(error)],
                |files| files.into_iter().map(Ok).collect(),
            ))
            .boxed(),
            None => self.0.list_with_offset(prefix, offset),
        }
    }

    async fn list_with_delimiter(&self, prefix: Option<&Key>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Key, to: &Key, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await
    }
}
