//! Moves files to and from a cloud store, many parts at a time and with bounded memory.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutPayload};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::error::{At, Error, Kind, Result};

const PART_BYTES: u64 = 8 << 20;
pub const PARALLEL_REQUESTS: usize = 32;

/// The mebibytes that all uploads of the process may hold.
static MEMORY: Semaphore = Semaphore::const_new(64);

pub async fn upload(store: &dyn ObjectStore, files: &[(PathBuf, Key)]) -> Result<()> {
    let uploads = stream::iter(files).map(Ok);
    uploads
        .try_for_each_concurrent(PARALLEL_REQUESTS, |(path, key)| upload_one(store, path, key))
        .await
}

async fn upload_one(store: &dyn ObjectStore, path: &PathBuf, key: &Key) -> Result<()> {
    // A file appears whole or not at all, and no name is used twice.
    let is_there = async || store.head(key).await.is_ok();
    let file = match File::open(path) {
        Err(_) if is_there().await => return Ok(()),
        file => file.at(path.display())?,
    };
    let is_large = file.metadata()?.len() > PART_BYTES;
    // OneLake takes no blocks for a blob that exists.
    if is_large && is_there().await {
        return Ok(());
    }
    match send(store, &file, key).await {
        Err(_) if is_large && is_there().await => Ok(()),
        sent => sent,
    }
}

pub async fn overwrite(store: &dyn ObjectStore, path: &Path, key: &Key) -> Result<()> {
    let file = File::open(path).at(path.display())?;
    match send(store, &file, key).await {
        // OneLake takes no blocks for a blob that exists.
        Err(error)
            if error.kind == Kind::System
                && store.head(key).await.is_ok()
                && file.metadata()?.len() > PART_BYTES =>
        {
            store.delete(key).await?;
            send(store, &file, key).await
        }
        sent => sent,
    }
}

async fn send(store: &dyn ObjectStore, file: &File, key: &Key) -> Result<()> {
    let size = file.metadata()?.len();
    if size <= PART_BYTES {
        let (_memory, whole) = read_part(file, 0, size).await?;
        return Ok(store.put(key, whole).await.map(drop)?);
    }
    let mut upload = store.put_multipart(key).await?;
    let sent = async {
        let mut parts = Vec::new();
        for start in (0..size).step_by(PART_BYTES as usize) {
            let (memory, part) = read_part(file, start, size).await?;
            let sent = upload.put_part(part);
            parts.push(tokio::spawn(async move { sent.await.inspect(|()| drop(memory)) }));
        }
        try_join_all(parts).await?.into_iter().collect::<Result<(), _>>()?;
        Ok(upload.complete().await.map(drop)?)
    };
    let sent: Result<()> = sent.await;
    if sent.is_err() {
        let _ = upload.abort().await;
    }
    sent
}

async fn read_part(
    file: &File,
    start: u64,
    size: u64,
) -> Result<(SemaphorePermit<'static>, PutPayload)> {
    let length = PART_BYTES.min(size - start);
    let memory = MEMORY.acquire_many(length.div_ceil(1 << 20) as u32).await?;
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok((memory, bytes.into()))
}

/// Each file is the version that was listed, or the download fails as a lost race.
pub async fn download(
    store: &dyn ObjectStore,
    files: &[(ObjectMeta, Range<u64>, PathBuf)],
) -> Result<()> {
    files.iter().try_for_each(|(.., path)| File::create(path).map(drop).at(path.display()))?;
    let parts = files.iter().flat_map(|file| {
        file.1.clone().step_by(PART_BYTES as usize).map(move |start| Ok((file, start)))
    });
    let fetch =
        async |((meta, wanted, path), mut at): (&(ObjectMeta, Range<u64>, PathBuf), u64)| {
            // Azure lists a tag without the quotes that it wants back.
            let if_match = meta.e_tag.as_ref().map(|tag| format!("\"{}\"", tag.trim_matches('"')));
            let range = Some((at..wanted.end.min(at + PART_BYTES)).into());
            let mut pieces = match store
                .get_opts(&meta.location, GetOptions { if_match, range, ..GetOptions::default() })
                .await
            {
                Err(
                    object_store::Error::Precondition { .. } | object_store::Error::NotFound { .. },
                ) => {
                    return Err(Error::new(
                        Kind::Raced,
                        format!("{} changed while it was read", meta.location),
                    ));
                }
                reply => reply?.into_stream(),
            };
            let file = File::options().write(true).open(path)?;
            while let Some(piece) = pieces.try_next().await? {
                file.write_all_at(&piece, at - wanted.start).at(path.display())?;
                at += piece.len() as u64;
            }
            Ok(())
        };
    stream::iter(parts).try_for_each_concurrent(PARALLEL_REQUESTS, &fetch).await
}

pub struct Download {
    pub pieces: BoxStream<'static, object_store::Result<Bytes>>,
    pub piece: Bytes,
    pub runtime: &'static tokio::runtime::Runtime,
}

impl std::io::Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        while self.piece.is_empty()
            && let Some(piece) = self.runtime.block_on(self.pieces.try_next())?
        {
            self.piece = piece;
        }
        (&mut self.piece).reader().read(buffer)
    }
}
