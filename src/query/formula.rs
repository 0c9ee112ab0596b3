//! Evaluates the expressions of `filter` and `derive`, a batch at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;

use super::{context, explain, mistake};
use crate::error::{Kind, Result};

pub struct Formulas {
    state: SessionState,
    /// What `now()` gives.
    now: DateTime<Utc>,
}

pub struct Program(Arc<dyn PhysicalExpr>);

impl Formulas {
    pub fn new(now: DateTime<Utc>) -> Self {
        Self { state: context().state(), now }
    }

    pub fn compile(&self, sql: &str, schema: &SchemaRef) -> Result<Program> {
        let compile = || {
            let schema = Arc::new(DFSchema::try_from(schema.clone())?);
            let context = SimplifyContext::builder()
                .with_schema(schema.clone())
                .with_config_options(self.state.config_options().clone())
                .with_query_execution_start_time(Some(self.now));
            let simplifier = ExprSimplifier::new(context.build());
            let expression =
                simplifier.coerce(self.state.create_logical_expr(sql, &schema)?, &schema)?;
            self.state.create_physical_expr(simplifier.simplify(expression)?, &schema)
        };
        compile().map(Program).map_err(mistake)
    }
}

impl Program {
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let values = self.0.evaluate(batch).and_then(|values| values.into_array(batch.num_rows()));
        values.map_err(|error| explain(&error, Kind::Input))
    }
}
