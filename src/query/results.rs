//! Runs a query within its memory.
//!
//! A hash join is the quickest, but cannot go to disk. It gathers one side before any row comes
//! out, so if that does not fit, the query starts again with joins that sort.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use futures::StreamExt;

use super::memory::Memory;
use super::{Query, explain, mistake, runtime};
use crate::error::{Kind, Result};

/// The batches of a query.
pub struct Results {
    stream: SendableRecordBatchStream,
    /// For as long as it could start again.
    again: Option<Query>,
}

impl Results {
    pub(super) fn start(query: Query) -> Result<Self> {
        // One part of a union may give rows before another has gathered its side.
        let has_union = query.plan.exists(|node| Ok(matches!(node, LogicalPlan::Union(_))));
        let hashes = !has_union.map_err(mistake)?;
        Ok(Self { stream: execute(&query, hashes)?, again: hashes.then_some(query) })
    }

    /// The next batch, which is empty if the query has given none for a moment.
    pub(crate) fn next_soon(&mut self) -> Option<Result<RecordBatch>> {
        let next =
            async { tokio::time::timeout(Duration::from_millis(200), self.stream.next()).await };
        let Ok(next) = runtime().ok()?.block_on(next) else {
            return Some(Ok(RecordBatch::new_empty(self.stream.schema())));
        };
        match (next?, self.again.take()) {
            (Err(error), Some(query))
                if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) =>
            {
                let started = execute(&query, false).map(|stream| self.stream = stream);
                Some(started.map(|()| RecordBatch::new_empty(self.stream.schema())))
            }
            (batch, _) => Some(batch.map_err(|error| explain(&error, Kind::Input))),
        }
    }
}

impl Iterator for Results {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        std::iter::from_fn(|| self.next_soon())
            .find(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0))
    }
}

fn execute(query: &Query, hashes: bool) -> Result<SendableRecordBatchStream> {
    let mut config = query.state.config().clone();
    let options = config.options_mut();
    (options.optimizer.prefer_hash_join, options.optimizer.repartition_joins) = (hashes, !hashes);
    // A sort needs room to merge, in each partition, and joins sort only if there are several.
    options.execution.target_partitions =
        options.execution.target_partitions.min(query.memory >> 27).max(2);
    options.execution.sort_spill_reservation_bytes = (query.memory / 128).min(10 << 20);
    let start = async {
        let environment =
            RuntimeEnvBuilder::new().with_memory_pool(Arc::new(Memory::new(query.memory)));
        let state = SessionStateBuilder::new_from_existing(query.state.clone())
            .with_config(config)
            .with_runtime_env(environment.build_arc()?)
            .build();
        execute_stream(state.create_physical_plan(&query.plan).await?, state.task_ctx())
    };
    runtime()?.block_on(start).map_err(mistake)
}
