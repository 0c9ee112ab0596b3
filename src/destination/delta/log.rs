//! One table's transaction log. Its head is read without listing the table's data files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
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
use object_store::prefix::PrefixStore;
use roaring::RoaringTreemap;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use url::Url;

use super::obstacles::obstacle;
use crate::destination::StoredTable;
use crate::error::Result;
use crate::package::DataFile;
use crate::schema::{Column, TableSchema};
use crate::storage::{Storage, runtime};

/// The table property of an scd2 table, which names the column that closes a version.
pub const HISTORY_PROPERTY: &str = "freshet.validToColumn";

pub struct Log<'a> {
    pub storage: &'a Storage,
    name: &'a str,
    store: LogStoreRef,
    engine: Arc<dyn Engine>,
}

pub fn app_id(job: &str) -> String {
    format!("freshet/{job}")
}

impl<'a> Log<'a> {
    pub fn open(storage: &'a Storage, name: &'a str) -> Result<Self> {
        let prefixed = Arc::new(PrefixStore::new(storage.store(), storage.key(name)?));
        let store = default_logstore(
            prefixed,
            storage.store(),
            &storage.folder_url(name)?,
            &StorageConfig::default(),
        );
        let _inside = runtime()?.enter();
        Ok(Self { storage, name, engine: store.engine(None), store })
    }

    /// None if there is no table yet.
    pub fn head(&self) -> Result<Option<SnapshotRef>> {
        let url = self.storage.folder_url(self.name)?;
        let read = || Snapshot::builder_for(&url).build(self.engine.as_ref());
        match read() {
            Ok(head) => Ok(Some(head)),
            Err(_)
                if !self
                    .storage
                    .list(&format!("{}/_delta_log", self.name))?
                    .iter()
                    .any(|name| name.ends_with(".json")) =>
            {
                Ok(None)
            }
            // Another writer may have made the table just now.
            Err(_) => Ok(Some(read()?)),
        }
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
        })
    }

    /// The live files of a version, sorted by path.
    pub fn files(&self, version: u64) -> Result<Vec<Add>> {
        let mut table = DeltaTable::new(self.store.clone());
        runtime()?.block_on(table.load_version(version))?;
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
        let mut files: Vec<Add> = table.snapshot()?.log_data().iter().map(add).collect();
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    pub fn local_path(&self, file: &Add) -> PathBuf {
        let outside = Url::parse(&file.path).ok().and_then(|url| url.to_file_path().ok());
        outside.unwrap_or_else(|| self.storage.local_path(&format!("{}/{}", self.name, file.path)))
    }

    /// Puts files from a local folder into one below the table's.
    pub fn upload(&self, files: &[DataFile], from: &Path, to: &str) -> Result<()> {
        let paths: Vec<_> = files.iter().map(|file| from.join(&file.name)).collect();
        self.storage.upload(&paths, &format!("{}/{to}", self.name))
    }

    /// The rows that a file's deletion vector hides.
    pub fn hidden_rows(&self, file: &Add) -> Result<RoaringTreemap> {
        let Some(vector) = file.deletion_vector.clone() else { return Ok(RoaringTreemap::new()) };
        Ok(KernelDescriptor::try_from(vector)?
            .read(self.engine.storage_handler(), &self.storage.folder_url(self.name)?)?)
    }

    /// Writes a deletion vector, and gives the file with it.
    pub fn hide_rows(&self, file: &Add, rows: usize, hidden: RoaringTreemap) -> Result<Add> {
        let (mut bytes, mut vector, id) =
            (Vec::new(), KernelDeletionVector::new(), uuid::Uuid::new_v4());
        vector.add_deleted_row_indexes(hidden);
        let mut writer = StreamingDeletionVectorWriter::new(&mut bytes);
        let written = writer.write_deletion_vector(vector)?;
        writer.finalize()?;
        self.storage
            .put_if_absent(&format!("{}/deletion_vector_{id}.bin", self.name), bytes.into())?;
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
        self.storage.put_if_absent(&self.entry_path(version), actions)
    }

    /// The actions of a version, unless the log has been cleaned of it.
    pub fn entry(&self, version: u64) -> Result<Option<Vec<Value>>> {
        let parse = |lines: Bytes| {
            serde_json::Deserializer::from_slice(&lines).into_iter().collect::<Result<_, _>>()
        };
        Ok(self.storage.get(&self.entry_path(version))?.map(parse).transpose()?)
    }

    fn entry_path(&self, version: u64) -> String {
        format!("{}/_delta_log/{version:020}.json", self.name)
    }

    pub fn metadata(&self, version: u64) -> Result<Value> {
        let snapshot = Snapshot::builder_for(self.storage.folder_url(self.name)?)
            .at_version(version)
            .build(self.engine.as_ref())?;
        Ok(serde_json::to_value(snapshot.table_configuration().metadata())?)
    }

    /// Deletes the files, at any depth, whose own names pass the test.
    pub fn delete_where(&self, is_doomed: impl Fn(&str) -> bool) -> Result<()> {
        let paths = self.storage.list_all(self.name)?;
        paths
            .iter()
            .filter(|path| path.rsplit('/').next().is_some_and(&is_doomed))
            .try_for_each(|path| self.storage.delete(path))
    }

    pub fn checkpoint(&self) -> Result<()> {
        self.head()?
            .map_or(Ok(()), |head| Ok(head.checkpoint(self.engine.as_ref(), None).map(drop)?))
    }
}
