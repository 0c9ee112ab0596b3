//! The part of a query's filters that a destination can use to read less.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, Schema};
use datafusion::logical_expr::{Between, BinaryExpr, Expr, Operator};

use crate::destination::Condition;
use crate::package::Bounds;

/// None unless it means exactly the same.
pub fn of(filter: &Expr, schema: &Schema) -> Option<Condition> {
    let compare = |column: &Expr, operator: &'static str, value: &Expr| match (column, value) {
        (Expr::Column(column), Expr::Literal(value, _)) if !value.is_null() => {
            let is_alike =
                *schema.field_with_name(&column.name).ok()?.data_type() == value.data_type();
            is_alike.then_some(Condition::Compare(
                column.name.clone(),
                operator,
                value.to_array().ok()?,
            ))
        }
        _ => None,
    };
    let not_if = |is_negated: bool, own: Condition| {
        if is_negated { Condition::Not(own.into()) } else { own }
    };
    Some(match filter {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => Condition::All(vec![of(left, schema)?, of(right, schema)?]),
            Operator::Or => Condition::Any(vec![of(left, schema)?, of(right, schema)?]),
            Operator::Eq => compare(left, "=", right)?,
            Operator::NotEq => compare(left, "<>", right)?,
            Operator::Lt => compare(left, "<", right)?,
            Operator::LtEq => compare(left, "<=", right)?,
            Operator::Gt => compare(left, ">", right)?,
            Operator::GtEq => compare(left, ">=", right)?,
            _ => return None,
        },
        Expr::Between(Between { expr, negated, low, high }) => not_if(
            *negated,
            Condition::All(vec![compare(expr, ">=", low)?, compare(expr, "<=", high)?]),
        ),
        Expr::InList(list) if list.list.len() <= 200 => {
            let equals = list.list.iter().map(|value| compare(&list.expr, "=", value));
            not_if(list.negated, Condition::Any(equals.collect::<Option<_>>()?))
        }
        Expr::IsNull(value) => Condition::IsNull(value.try_as_col()?.name.clone()),
        Expr::IsNotNull(value) => not_if(true, Condition::IsNull(value.try_as_col()?.name.clone())),
        Expr::Not(inner) => not_if(true, of(inner, schema)?),
        Expr::Column(_) => compare(filter, "=", &datafusion::prelude::lit(true))?,
        _ => return None,
    })
}

/// Whether a file with these bounds may have a row that meets it.
pub fn may_hold(condition: &Condition, bounds: &dyn Fn(&str) -> Bounds) -> bool {
    match condition {
        Condition::Compare(name, operator, value) => {
            is_within(operator, value, bounds(name)).unwrap_or(true)
        }
        Condition::All(all) => all.iter().all(|own| may_hold(own, bounds)),
        Condition::Any(all) => all.iter().any(|own| may_hold(own, bounds)),
        Condition::IsNull(_) | Condition::Not(_) => true,
    }
}

fn is_within(operator: &str, value: &ArrayRef, bounds: Bounds) -> Option<bool> {
    let wanted = match bounds {
        Bounds::Ints(..) => {
            let value = cast(value, &DataType::Int64).ok()?.as_primitive::<Int64Type>().value(0);
            Bounds::Ints(value, value)
        }
        _ => {
            let value = value.as_string_opt::<i32>()?.value(0);
            Bounds::Bytes(value.into(), value.into())
        }
    };
    let (reaches_down, reaches_up) = bounds.reach(&wanted)?;
    match operator {
        "=" => Some(reaches_down && reaches_up),
        "<" | "<=" => Some(reaches_down),
        ">" | ">=" => Some(reaches_up),
        _ => None,
    }
}
