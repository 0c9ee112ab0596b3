//! A stored table as the query engine sees it.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{ScalarValue, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use parquet::arrow::arrow_reader::RowSelection;

use super::condition;
use crate::destination::{
    Body, Condition, Contents, ParquetFiles, Reader, StoredFile, Wanted, schema_of,
};
use crate::error::{Carried, Error};
use crate::package::Bounds;

pub struct Table {
    contents: Contents,
    schema: SchemaRef,
}

struct Scan(Arc<dyn Reader>, Wanted);

fn carried(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(Carried(error)))
}

impl Table {
    pub fn new(contents: Contents) -> Self {
        Self { schema: schema_of(&contents.columns), contents }
    }

    fn scan_files(
        &self,
        state: &dyn Session,
        ParquetFiles { storage, partition_by, files }: &ParquetFiles,
        Wanted { schema, conditions, limit }: Wanted,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (partitions, stored): (Vec<FieldRef>, Vec<FieldRef>) = self
            .schema
            .fields()
            .iter()
            .cloned()
            .partition(|field| partition_by.contains(field.name()));
        let files = Vec::from_iter(files.iter().filter(|file| self.may_match(file, &conditions)));
        let listed = |file: &&StoredFile| {
            let mut listed = PartitionedFile::new(String::new(), file.size);
            listed.object_meta.location = storage.key(&file.path).map_err(carried)?;
            let value =
                |field: &FieldRef| ScalarValue::try_from_array(&file.partition[field.name()], 0);
            let listed =
                listed.with_partition_values(partitions.iter().map(value).collect::<Result<_>>()?);
            Ok(if file.hidden.is_empty() {
                listed
            } else {
                listed.with_extension(live_rows(file)?)
            })
        };
        let group = FileGroup::new(files.iter().map(listed).collect::<Result<_>>()?);
        let layout = TableSchema::builder(Arc::new(Schema::new(stored)))
            .with_table_partition_cols(partitions)
            .build();
        let all = layout.table_schema().clone();
        let projection = schema
            .fields()
            .iter()
            .map(|field| all.index_of(field.name()))
            .collect::<Result<_, _>>()?;
        let rows: Option<u64> =
            files.iter().map(|file| file.rows?.checked_sub(file.hidden.len())).sum();
        let mut statistics = Statistics::new_unknown(&all);
        statistics.num_rows =
            rows.map_or(Precision::Absent, |rows| Precision::Exact(rows as usize));
        let url = ObjectStoreUrl::parse(format!("table://{}", uuid::Uuid::new_v4()))?;
        state.runtime_env().register_object_store(url.as_ref(), storage.store());
        let source = ParquetSource::new(layout)
            .with_table_parquet_options(state.default_table_options().parquet)
            .with_metadata_size_hint(64 << 10);
        let groups = if group.is_empty() {
            vec![group]
        } else {
            group.split_files(state.config().target_partitions())
        };
        let config = FileScanConfigBuilder::new(url, Arc::new(source))
            .with_file_groups(groups)
            .with_statistics(statistics)
            .with_limit(limit)
            .with_projection_indices(Some(projection))?;
        Ok(DataSourceExec::from_data_source(config.build()))
    }

    fn may_match(&self, file: &StoredFile, conditions: &[Condition]) -> bool {
        let column = |name: &str| self.contents.columns.iter().find(|column| column.name == name);
        let bounds = |name: &str| column(name).map_or(Bounds::Unknown, &file.bounds);
        conditions.iter().all(|own| condition::may_hold(own, &bounds))
    }
}

fn live_rows(file: &StoredFile) -> Result<ParquetRowSelection> {
    let unknown =
        || carried(Error::system("a file with a deletion vector has no row count").at(&file.path));
    let (rows, mut start) = (file.rows.ok_or_else(unknown)?, 0);
    let ends = file.hidden.iter().chain([rows]).map(|row| row as usize);
    let ranges = ends.map(|end| std::mem::replace(&mut start, end + 1)..end);
    Ok(ParquetRowSelection::new(RowSelection::from_consecutive_ranges(ranges, rows as usize)))
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted = Wanted {
            schema: projection
                .map_or(Ok(self.schema.clone()), |own| self.schema.project(own).map(Arc::new))?,
            conditions: filters
                .iter()
                .filter_map(|filter| condition::of(filter, &self.schema))
                .collect(),
            limit: limit.filter(|_| filters.is_empty()),
        };
        match &self.contents.body {
            Body::Parquet(files) => self.scan_files(state, files, wanted),
            Body::Rows(parts) => {
                let (schema, limit) = (wanted.schema.clone(), wanted.limit);
                let scans =
                    parts.iter().map(|part| Arc::new(Scan(part.clone(), wanted.clone())) as _);
                Ok(Arc::new(StreamingTableExec::try_new(
                    schema,
                    scans.collect(),
                    None,
                    [],
                    false,
                    limit,
                )?))
            }
        }
    }
}

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.1.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.1.schema.clone(), 2);
        let (reader, wanted, sender) = (self.0.clone(), self.1.clone(), stream.tx());
        stream.spawn_blocking(move || {
            for batch in reader.read(&wanted).map_err(carried)? {
                let batch = batch.map_err(carried)?;
                if sender.is_closed()
                    || batch.num_rows() > 0 && sender.blocking_send(Ok(batch)).is_err()
                {
                    break;
                }
            }
            Ok(())
        });
        stream.build()
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.schema.fmt(f)
    }
}

impl std::fmt::Debug for Scan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.1.fmt(f)
    }
}
