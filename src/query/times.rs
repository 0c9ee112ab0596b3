//! Keeps times in microseconds, as tables have them. In the engine's nanoseconds, the year 9999 overflows.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};

use crate::schema::ColumnType;

#[derive(Debug)]
pub struct Microseconds;

impl TypePlanner for Microseconds {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let is_time = matches!(sql_type, ast::DataType::Timestamp(None, _));
        Ok(is_time.then(|| Arc::new(Field::new("", ColumnType::Timestamp.to_arrow(), true))))
    }
}

impl ExprPlanner for Microseconds {
    /// Gives text that is compared with a time that time's type.
    fn plan_binary_op(
        &self,
        mut both: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        if matches!(both.op, Eq | NotEq | Lt | LtEq | Gt | GtEq)
            && matches!(both.right, Expr::Literal(ScalarValue::Utf8(_), _))
            && let Ok(own @ DataType::Timestamp(TimeUnit::Microsecond, _)) =
                both.left.get_type(schema)
        {
            both.right = cast(both.right, own);
        }
        Ok(PlannerResult::Original(both))
    }
}
