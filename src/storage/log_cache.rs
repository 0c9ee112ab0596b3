//! A cloud store that fetches a Delta log's recent files side by side as soon as it lists them.
//! The kernel would ask for them one after another, and again for each question.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path as Key;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone)]
pub struct LogCache {
    store: Arc<dyn ObjectStore>,
    files: Arc<Mutex<HashMap<Key, (ObjectMeta, Bytes)>>>,
}

/// Commits and checkpoints, which never change.
fn is_kept(meta: &ObjectMeta) -> bool {
    let name = meta.location.as_ref().rsplit_once("/_delta_log/").map_or("", |(_, name)| name);
    name.starts_with('0') && !name.ends_with(".crc") && meta.size <= MAX_FILE_BYTES
}

impl LogCache {
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self { store, files: Arc::default() }
    }

    fn held(&self, key: &Key) -> Option<(ObjectMeta, Bytes)> {
        self.files.lock().ok()?.get(key).cloned()
    }

    fn hold(&self, meta: ObjectMeta, bytes: Bytes) {
        let Ok(mut files) = self.files.lock() else { return };
        if files.values().map(|(meta, _)| meta.size).sum::<u64>() > MAX_BYTES {
            files.clear();
        }
        files.insert(meta.location.clone(), (meta, bytes));
    }

    async fn fetch(self, meta: ObjectMeta) {
        // A table that was dropped and made again has other files under the same names.
        let tag = |meta: &ObjectMeta| meta.e_tag.as_ref().map(|tag| tag.replace('"', ""));
        if self.held(&meta.location).is_some_and(|(held, _)| tag(&held) == tag(&meta)) {
            return;
        }
        match async { self.store.get(&meta.location).await?.bytes().await }.await {
            Ok(bytes) => self.hold(meta, bytes),
            Err(_) => drop(self.files.lock().map(|mut files| files.remove(&meta.location))),
        }
    }

    async fn list_and_fetch(self, prefix: Option<Key>, offset: Key) -> Result<Vec<ObjectMeta>> {
        let mut listed: Vec<_> =
            self.store.list_with_offset(prefix.as_ref(), &offset).try_collect().await?;
        // Azurite ignores the offset.
        listed.retain(|meta| meta.location > offset);
        listed.sort_by(|a, b| a.location.cmp(&b.location));
        let checkpoint =
            listed.iter().rposition(|meta| meta.location.as_ref().ends_with(".checkpoint.parquet"));
        let recent: Vec<_> = listed[checkpoint.unwrap_or(0)..]
            .iter()
            .filter(|meta| is_kept(meta))
            .take(128)
            .cloned()
            .collect();
        stream::iter(recent).for_each_concurrent(32, |meta| self.clone().fetch(meta)).await;
        Ok(listed)
    }
}

impl std::fmt::Display for LogCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.store.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for LogCache {
    async fn put_opts(
        &self,
        key: &Key,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let put = self.store.put_opts(key, payload.clone(), options).await?;
        let meta = ObjectMeta {
            location: key.clone(),
            last_modified: chrono::Utc::now(),
            size: payload.content_length() as u64,
            e_tag: put.e_tag.clone(),
            version: None,
        };
        if is_kept(&meta) {
            self.hold(meta, payload.into());
        }
        Ok(put)
    }

    async fn get_opts(&self, key: &Key, options: GetOptions) -> Result<GetResult> {
        let held = self.held(key).and_then(|(meta, bytes)| {
            let range = options
                .range
                .as_ref()
                .map_or(Some(0..meta.size), |range| range.as_range(meta.size).ok())?;
            let bytes = bytes.slice(range.start as usize..range.end as usize);
            let payload = GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed());
            let (attributes, extensions) = Default::default();
            Some(GetResult { payload, meta, range, attributes, extensions })
        });
        match held {
            Some(held) => Ok(held),
            None => self.store.get_opts(key, options).await,
        }
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Key>,
        offset: &Key,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let listed = stream::once(self.clone().list_and_fetch(prefix.cloned(), offset.clone()));
        listed.map_ok(|listed| stream::iter(listed).map(Ok)).try_flatten().boxed()
    }

    async fn put_multipart_opts(
        &self,
        key: &Key,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.store.put_multipart_opts(key, options).await
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Key>>,
    ) -> BoxStream<'static, Result<Key>> {
        self.store.delete_stream(keys)
    }

    fn list(&self, prefix: Option<&Key>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.store.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Key>) -> Result<ListResult> {
        self.store.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Key, to: &Key, options: CopyOptions) -> Result<()> {
        self.store.copy_opts(from, to, options).await
    }
}
