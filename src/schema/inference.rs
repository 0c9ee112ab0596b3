//! How a column's type may still move during the run that creates it.
//!
//! The end result depends on the first value and on the set of the others, never on their order.

use super::number::{Number, is_exact_in_double};
use super::{ColumnType, Value};

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Inference {
    Settled,
    /// It began with a JSON integer and has none past 2^53, so a fraction makes it a double.
    Numbers,
    /// It began with a JSON integer and has one past 2^53, so it stays as it is.
    WideNumbers,
    /// It began with a CSV cell, and takes the first type that all its cells convert to.
    Cells {
        has_wide_int: bool,
    },
}

impl Inference {
    pub fn of_first(value: Value, may_widen_numbers: bool) -> Self {
        match value {
            Value::Int(_) if may_widen_numbers => Self::Numbers,
            Value::Cell(_) => Self::Cells { has_wide_int: false },
            _ => Self::Settled,
        }
    }

    /// The column's state and type once it has also seen `value`.
    pub fn after(self, current: &ColumnType, value: Value) -> (Self, ColumnType) {
        use ColumnType::{Bigint, Double};
        match (self, value) {
            (Self::Numbers, Value::Int(int)) if !is_exact_in_double(int) => {
                (Self::WideNumbers, Bigint)
            }
            (Self::Numbers, Value::Double(double, _)) if double.fract() != 0.0 => (self, Double),
            (Self::Cells { has_wide_int }, Value::Cell(_)) => {
                let is_wide =
                    matches!(value.number(), Some(Number::Int(int)) if !is_exact_in_double(int));
                Self::of_cells(has_wide_int || is_wide, current, &value.first_type())
            }
            _ => (self, current.clone()),
        }
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Numbers | Self::Cells { .. })
    }

    /// The state and type for the values of two columns together, if they began alike and may widen.
    pub fn join(
        self,
        own: &ColumnType,
        other: Self,
        theirs: &ColumnType,
    ) -> Option<(Self, ColumnType)> {
        use Inference::{Cells, Numbers, WideNumbers};
        match (self, other) {
            (Numbers, Numbers) => {
                Some((Numbers, if own == theirs { own.clone() } else { ColumnType::Double }))
            }
            (Numbers | WideNumbers, Numbers | WideNumbers) => {
                Some((WideNumbers, ColumnType::Bigint))
            }
            (Cells { has_wide_int: a }, Cells { has_wide_int: b }) => {
                Some(Self::of_cells(a || b, own, theirs))
            }
            _ => None,
        }
    }

    fn of_cells(has_wide_int: bool, a: &ColumnType, b: &ColumnType) -> (Self, ColumnType) {
        use ColumnType::{Bigint, Date, Double, Text, Timestamp};
        let data_type = match (a, b) {
            _ if a == b => a.clone(),
            (Bigint, Double) | (Double, Bigint) if !has_wide_int => Double,
            (Date, Timestamp) | (Timestamp, Date) => Timestamp,
            _ => Text,
        };
        (Self::Cells { has_wide_int }, data_type)
    }
}
