//! One table's transaction log. Its head is read without listing the table's data files.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use buoyant_kernel::actions::deletion_vector::DeletionVectorDescriptor as KernelDescriptor;
use buoyant_kernel::actions::deletion_vector_writer::{
    KernelDeletionVector, StreamingDeletionVectorWriter,
};
use buoyant_kernel::{Engine, Snapshot, SnapshotRef};
use bytes::Bytes;
use deltalake::DeltaTable;
use deltalake::kernel::{Add, DeletionVectorDescriptor, LogicalFileView, StorageType};
use deltalake::logstore::{LogStoreRef, StorageConfig, default_logstore};
use futures::TryStreamExt;
use object_store::prefix::PrefixStore;
use roaring::RoaringTreemap;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use url::Url;

use super::obstacles::obstacle;
use crate::destination::StoredTable;
use crate::destination::recent::Recent;
use crate::error::{Error, Kind, Result};
use crate::package::DataFile;
use crate::schema::{Column, TableSchema};
use crate::storage::{Blob, Storage, runtime};

/// The table property of an scd2 table, which names the column that closes a version.
pub const HISTORY_PROPERTY: &str = "freshet.validToColumn";
/// The table property that says whether freshet looks after the table.
pub const UPKEEP_PROPERTY: &str = "freshet.upkeep";
/// Datasets share Tables/ in a lakehouse without schemas.
pub const DATASET_PROPERTY: &str = "freshet.dataset";

pub struct Log<'a> {
    /// The table's folder.
    pub storage: Storage,
    pub name: &'a str,
    heads: &'a Recent<Head>,
    store: LogStoreRef,
    pub engine: Arc<dyn Engine>,
}

/// A stale head costs a lost race and no more, since every commit is a compare-and-swap.
#[derive(Clone)]
pub enum Head {
    Seen(Option<SnapshotRef>),
    /// A commit of ours has followed it.
    Passed(SnapshotRef),
}

pub fn app_id(job: &str) -> String {
    format!("freshet/{job}")
}

impl<'a> Log<'a> {
    pub fn open(storage: Storage, name: &'a str, heads: &'a Recent<Head>) -> Result<Self> {
        let prefixed = Arc::new(PrefixStore::new(storage.store(), storage.key("")?));
        let store = default_logstore(
            prefixed,
            storage.store(),
            &storage.folder_url()?,
            &StorageConfig::default(),
        );
        let _inside = runtime()?.enter();
        Ok(Self { storage, name, heads, engine: store.engine(), store })
    }

    /// None if there is no table yet.
    pub fn head(&self) -> Result<Option<SnapshotRef>> {
        let head = match self.heads.get(self.name) {
            Some(Head::Seen(head)) => return Ok(head),
            Some(Head::Passed(old)) => {
                Some(Snapshot::builder_from(old).build(self.engine.as_ref())?)
            }
            None => self.read_head()?,
        };
        self.heads.put(self.name, Head::Seen(head.clone()));
        Ok(head)
    }

    fn read_head(&self) -> Result<Option<SnapshotRef>> {
        let url = self.storage.folder_url()?;
        let read = || Snapshot::builder_for(&url).build(self.engine.as_ref()).map_err(Error::from);
        match read() {
            Ok(head) => Ok(Some(head)),
            Err(error) if error.kind == Kind::Unavailable => Err(error),
            Err(_)
                if !self.storage.list("_delta_log")?.iter().any(|name| name.ends_with(".json")) =>
            {
                Ok(None)
            }
            // Another writer may have made the table just now.
            Err(_) => read().map(Some),
        }
    }

    pub fn forget_head(&self) {
        self.heads.take(self.name);
    }

    pub fn describe(&self, head: &Snapshot, job: &str) -> Result<StoredTable> {
        let columns = head.schema().fields().map(Column::from_delta).collect::<Result<_>>()?;
        let metadata = head.table_configuration().metadata();
        Ok(StoredTable {
            schema: TableSchema {
                name: self.name.to_owned(),
                columns,
                partition_by: metadata.partition_columns().to_vec(),
            },
            version: head.version(),
            last_package: head
                .get_app_id_version(&app_id(job), self.engine.as_ref())?
                .map(|number| number as u64),
            obstacle: obstacle(head),
            is_append_only: head.table_properties().append_only == Some(true),
            has_change_feed: head.table_properties().enable_change_data_feed == Some(true),
            valid_to: metadata.configuration().get(HISTORY_PROPERTY).cloned(),
            upkeep: metadata.configuration().get(UPKEEP_PROPERTY).map(|value| value == "true"),
        })
    }

    fn load(&self, version: u64) -> Result<DeltaTable> {
        let mut table = DeltaTable::new(self.store.clone());
        runtime()?.block_on(table.load_version(version))?;
        Ok(table)
    }

    /// The paths of the files that have been removed since a time, as far as the log remembers.
    pub fn removed_since(&self, version: u64, millis: i64) -> Result<Vec<String>> {
        let table = self.load(version)?;
        let removed: Vec<_> = runtime()?
            .block_on(async { table.state()?.all_tombstones(&*self.store).try_collect().await })?;
        let recent = removed
            .iter()
            .filter(|file| file.deletion_timestamp().is_none_or(|time| time >= millis));
        Ok(recent.map(|file| file.path().into_owned()).collect())
    }

    /// The live files of a version, sorted by path.
    pub fn files(&self, version: u64) -> Result<Vec<Add>> {
        let table = self.load(version)?;
        let add = |file: LogicalFileView| Add {
            path: file.path().into_owned(),
            partition_values: file.partition_values_map(),
            size: file.size(),
            modification_time: file.modification_time(),
            data_change: true,
            stats: file.stats(),
            deletion_vector: file.deletion_vector_descriptor(),
            ..Add::default()
        };
        let snapshot = runtime()?.block_on(table.eager_snapshot())?;
        let mut files: Vec<Add> = snapshot.log_data().iter().map(add).collect();
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    pub fn blob(&self, file: &Add) -> Result<Blob> {
        match Url::parse(&file.path).ok().and_then(|url| url.to_file_path().ok()) {
            Some(outside) if self.storage.location.as_local().is_some() => Ok(Blob::Local(outside)),
            _ => self.storage.blob(&file.path, file.size as u64),
        }
    }

    /// The first of the files that is gone.
    pub fn find_gone<'f>(&self, files: &[&'f Add]) -> Result<Option<&'f Add>> {
        let is_there = |file: usize| match self.blob(files[file])? {
            Blob::Local(path) => Ok(path.exists()),
            Blob::Remote { .. } => Ok(self.storage.head(&files[file].path)?.is_some()),
        };
        let found = crate::parallel::map(self.storage.parallelism(), files.len(), is_there)?;
        Ok(found.iter().position(|is_there| !is_there).map(|file| files[file]))
    }

    /// Puts files from a local folder into one below the table's.
    pub fn upload(&self, files: &[DataFile], from: &Path, to: &str) -> Result<()> {
        let paths: Vec<_> = files.iter().map(|file| from.join(&file.name)).collect();
        self.storage.upload(&paths, to)
    }

    /// The rows that a file's deletion vector hides.
    pub fn hidden_rows(&self, file: &Add) -> Result<RoaringTreemap> {
        let Some(vector) = file.deletion_vector.clone() else { return Ok(RoaringTreemap::new()) };
        Ok(KernelDescriptor::try_from(vector)?
            .read(self.engine.storage_handler(), &self.storage.folder_url()?)?)
    }

    /// The path of a file's deletion vector, unless the log itself holds that.
    pub fn vector_path(&self, file: &Add) -> Result<Option<String>> {
        let Some(vector) = file.deletion_vector.clone() else { return Ok(None) };
        Ok(KernelDescriptor::try_from(vector)?
            .absolute_path(&self.storage.folder_url()?)?
            .map(String::from))
    }

    /// Writes a deletion vector, and gives the file with it.
    pub fn hide_rows(&self, file: &Add, rows: usize, hidden: RoaringTreemap) -> Result<Add> {
        let (mut bytes, mut vector, id) =
            (Vec::new(), KernelDeletionVector::new(), uuid::Uuid::new_v4());
        vector.add_deleted_row_indexes(hidden);
        let mut writer = StreamingDeletionVectorWriter::new(&mut bytes);
        let written = writer.write_deletion_vector(vector)?;
        writer.finalize()?;
        self.storage.put_if_absent(&format!("deletion_vector_{id}.bin"), bytes.into())?;
        let mut stats: BTreeMap<String, Box<RawValue>> =
            serde_json::from_str(file.stats.as_deref().unwrap_or("{}"))?;
        stats.extend([
            ("numRecords".to_owned(), to_raw_value(&rows)?),
            ("tightBounds".to_owned(), to_raw_value(&false)?),
        ]);
        let vector = DeletionVectorDescriptor {
            storage_type: StorageType::UuidRelativePath,
            path_or_inline_dv: z85::encode(id.as_bytes()),
            offset: Some(written.offset),
            size_in_bytes: written.size_in_bytes,
            cardinality: written.cardinality,
        };
        Ok(Add {
            stats: Some(serde_json::to_string(&stats)?),
            deletion_vector: Some(vector),
            ..file.clone()
        })
    }

    /// A strict compare-and-swap: false if that version exists.
    pub fn append(&self, version: u64, actions: Bytes) -> Result<bool> {
        let old = self.heads.take(self.name);
        let is_ours = self.storage.claim(&entry_path(version), actions)?;
        match old {
            Some(Head::Seen(Some(old))) if is_ours => self.heads.put(self.name, Head::Passed(old)),
            _ if is_ours => {}
            _ => self.heads.clear(),
        }
        Ok(is_ours)
    }

    /// The actions of a version, unless the log has been cleaned of it.
    pub fn entry(&self, version: u64) -> Result<Option<Vec<Value>>> {
        let parse = |lines: Bytes| {
            serde_json::Deserializer::from_slice(&lines).into_iter().collect::<Result<_, _>>()
        };
        Ok(self.storage.get(&entry_path(version))?.map(parse).transpose()?)
    }

    pub fn snapshot(&self, version: u64) -> Result<SnapshotRef> {
        let builder = Snapshot::builder_for(self.storage.folder_url()?);
        Ok(builder.at_version(version).build(self.engine.as_ref())?)
    }

    pub fn metadata(&self, version: u64) -> Result<Value> {
        Ok(serde_json::to_value(self.snapshot(version)?.table_configuration().metadata())?)
    }

    pub fn checkpoint(&self, head: &SnapshotRef) -> Result<()> {
        Ok(head.checkpoint(self.engine.as_ref(), None).map(drop)?)
    }
}

fn entry_path(version: u64) -> String {
    format!("_delta_log/{version:020}.json")
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
