//! Cursor values: their order, their lag, and the text that state keeps them as.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::time::{MICROS_PER_SECOND, SECONDS};
use super::{ColumnType, Stored, Value};

#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Point<'a> {
    /// Unscaled, with its scale.
    Exact(i128, u8),
    Real(#[serde(with = "as_bits")] f64),
    Date(i32),
    Time(i64),
    Text(Cow<'a, [u8]>),
}

impl<'a> Point<'a> {
    /// None for a type without a useful order, and for NaN.
    #[inline]
    pub fn of_stored(stored: Stored<'a>, data_type: &ColumnType) -> Option<Self> {
        use ColumnType::*;
        Some(match (stored, data_type) {
            (Stored::Word(word), Byte | Short | Int | Bigint) => {
                Self::Exact((word as i64).into(), 0)
            }
            (Stored::Word(word), &Decimal { scale, .. }) => {
                Self::Exact((word as i64).into(), scale)
            }
            (Stored::Bytes(bytes), &Decimal { scale, .. }) => {
                Self::Exact(i128::from_le_bytes(bytes.try_into().ok()?), scale)
            }
            (Stored::Word(word), Float | Double) => {
                Self::Real(Some(f64::from_bits(word)).filter(|real| real.is_finite())?)
            }
            (Stored::Word(word), Date) => Self::Date(word as i32),
            (Stored::Word(word), Timestamp) => Self::Time(word as i64),
            (Stored::Bytes(bytes), Text) => Self::Text(bytes.into()),
            _ => return None,
        })
    }

    /// What `text` means beside the values of a column.
    pub fn parse(text: &str, data_type: &ColumnType) -> Option<Point<'static>> {
        let as_type = |data_type: &ColumnType| {
            Some(
                Point::of_stored(Value::Cell(text).fit(data_type, &mut Vec::new())?, data_type)?
                    .into_owned(),
            )
        };
        as_type(data_type)
            .or_else(|| as_type(&ColumnType::Double).filter(|_| data_type.to_arrow().is_numeric()))
    }

    pub fn into_owned(self) -> Point<'static> {
        match self {
            Self::Exact(unscaled, scale) => Point::Exact(unscaled, scale),
            Self::Real(real) => Point::Real(real),
            Self::Date(days) => Point::Date(days),
            Self::Time(micros) => Point::Time(micros),
            Self::Text(text) => Point::Text(text.into_owned().into()),
        }
    }

    /// Earlier by seconds, days or units. None for text.
    pub fn lowered(&self, lag: f64) -> Option<Point<'static>> {
        Some(match *self {
            Self::Exact(unscaled, scale) => Point::Exact(
                unscaled.saturating_sub((lag * 10f64.powi(scale.into())).round() as i128),
                scale,
            ),
            Self::Real(real) => Point::Real(real - lag),
            Self::Date(days) => Point::Date(days.saturating_sub(lag as i32)),
            Self::Time(micros) => {
                Point::Time(micros.saturating_sub((lag * MICROS_PER_SECOND as f64) as i64))
            }
            Self::Text(_) => return None,
        })
    }

    /// Its place among the values of its type, if those can be counted.
    #[inline]
    pub fn rank(&self) -> Option<i128> {
        match *self {
            Self::Exact(unscaled, _) => Some(unscaled),
            Self::Date(days) => Some(days.into()),
            Self::Time(micros) => Some(micros.into()),
            Self::Real(_) | Self::Text(_) => None,
        }
    }

    /// The rank of the least value of that type that is not below it.
    pub fn rank_above(&self, data_type: &ColumnType) -> Option<i128> {
        match (self, Self::of_rank(0, data_type)?) {
            (Self::Real(real), Point::Exact(_, scale)) => {
                Some((real * 10f64.powi(scale.into())).ceil() as i128)
            }
            _ => self.rank(),
        }
    }

    pub fn of_rank(rank: i128, data_type: &ColumnType) -> Option<Point<'static>> {
        use ColumnType::*;
        Some(match data_type {
            Byte | Short | Int | Bigint => Point::Exact(rank.max(i64::MIN.into()), 0),
            &Decimal { scale, .. } => Point::Exact(rank, scale),
            Date => Point::Date(rank.max((SECONDS.start / 86_400).into()).try_into().ok()?),
            Timestamp => {
                Point::Time(rank.max((SECONDS.start * MICROS_PER_SECOND).into()).try_into().ok()?)
            }
            _ => return None,
        })
    }

    pub fn to_text(&self) -> String {
        match self {
            Self::Exact(unscaled, scale) => Value::Decimal(unscaled, *scale).to_text(),
            Self::Real(real) => Value::Double(*real, "").to_text(),
            Self::Date(days) => Value::Date(*days).to_text(),
            Self::Time(micros) => Value::Timestamp(*micros).to_text(),
            Self::Text(text) => String::from_utf8_lossy(text).into_owned(),
        }
    }

    fn real(&self) -> Option<f64> {
        match *self {
            Self::Exact(unscaled, scale) => Some(unscaled as f64 / 10f64.powi(scale.into())),
            Self::Real(real) => Some(real),
            _ => None,
        }
    }

    /// None for values of different kinds.
    #[inline]
    pub fn compare(&self, other: &Point) -> Option<Ordering> {
        match (self, other) {
            (Self::Exact(a, scale), Point::Exact(b, like)) if scale == like => Some(a.cmp(b)),
            (Self::Date(a), Point::Date(b)) => Some(a.cmp(b)),
            (Self::Time(a), Point::Time(b)) => Some(a.cmp(b)),
            (Self::Text(a), Point::Text(b)) => Some(a.cmp(b)),
            _ => self.real()?.partial_cmp(&other.real()?),
        }
    }
}

/// JSON has no infinity, and its parsers may round.
mod as_bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(real: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(real.to_bits())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        u64::deserialize(deserializer).map(f64::from_bits)
    }
}
