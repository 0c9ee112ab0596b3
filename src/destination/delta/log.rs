//! One table's transaction log. Its head is read without listing the table's data files.

use std::sync::Arc;

use buoyant_kernel::schema::{DataType, StructField};
use buoyant_kernel::{Engine, Snapshot, SnapshotRef};
use bytes::Bytes;
use deltalake::DeltaTable;
use deltalake::kernel::Remove;
use deltalake::logstore::{LogStoreRef, StorageConfig, default_logstore};
use object_store::prefix::PrefixStore;

use crate::destination::StoredTable;
use crate::error::Result;
use crate::schema::{Column, TableSchema};
use crate::storage::{Storage, runtime};

/// Features that ask nothing of a commit that adds or removes whole files, or that
/// [`obstacle`] looks for in the table's metadata.
const HARMLESS_FEATURES: [&str; 12] = [
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "invariants",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
];

pub struct Log<'a> {
    storage: &'a Storage,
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
        Ok(StoredTable {
            schema: TableSchema { name: self.name.to_owned(), columns },
            version: head.version(),
            last_package: head
                .get_app_id_version(&app_id(job), self.engine.as_ref())?
                .map(|number| number as u64),
            obstacle: obstacle(head),
            is_append_only: head.table_properties().append_only == Some(true),
        })
    }

    /// An action for each file of that version.
    pub fn remove_all(&self, version: u64) -> Result<Vec<Remove>> {
        let mut table = DeltaTable::new(self.store.clone());
        runtime()?.block_on(table.load_version(version))?;
        Ok(table.snapshot()?.log_data().iter().map(|file| file.remove_action(true)).collect())
    }

    /// A strict compare-and-swap: false if that version exists.
    pub fn append(&self, version: u64, actions: Bytes) -> Result<bool> {
        self.storage.put_if_absent(&format!("{}/_delta_log/{version:020}.json", self.name), actions)
    }

    pub fn checkpoint(&self) -> Result<()> {
        self.head()?
            .map_or(Ok(()), |head| Ok(head.checkpoint(self.engine.as_ref(), None).map(drop)?))
    }
}

/// What another writer has put into the table that our commits would not honour.
fn obstacle(head: &Snapshot) -> Option<String> {
    let (protocol, metadata) =
        (head.table_configuration().protocol(), head.table_configuration().metadata());
    let mut features =
        protocol.writer_features().unwrap_or_default().iter().map(ToString::to_string);
    if let Some(feature) = features.find(|feature| !HARMLESS_FEATURES.contains(&feature.as_str())) {
        return Some(format!("it has the table feature {feature}"));
    }
    let settings = metadata.configuration();
    if !metadata.partition_columns().is_empty() {
        Some("it is partitioned".to_owned())
    } else if settings.get("delta.columnMapping.mode").is_some_and(|mode| mode != "none") {
        Some("it has column mapping".to_owned())
    } else if settings.keys().any(|key| key.starts_with("delta.constraints.")) {
        Some("it has CHECK constraints".to_owned())
    } else {
        head.schema()
            .fields()
            .find_map(|field| Some(format!("column `{}` {}", field.name(), field_obstacle(field)?)))
    }
}

fn field_obstacle(field: &StructField) -> Option<&'static str> {
    let rules = [
        "delta.invariants",
        "delta.generationExpression",
        "delta.identity.",
        "__CHAR_VARCHAR_TYPE_STRING",
    ];
    if field.metadata().keys().any(|key| rules.iter().any(|rule| key.starts_with(rule))) {
        return Some("is generated or has a constraint");
    }
    let ours = Column::from_delta(field).and_then(|column| column.to_delta()).ok();
    match field.data_type() {
        own if ours.is_some_and(|ours| ours.data_type() == own) => None,
        &DataType::TIMESTAMP_NTZ => Some("is a timestamp without a time zone"),
        _ => Some("has a type that freshet does not write"),
    }
}
