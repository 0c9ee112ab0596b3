//! Source values of every format, and the one table of conversions that stores them.

use std::fmt::Write;

use arrow::datatypes::{DataType, Decimal128Type, DecimalType};
use chrono::{DateTime, NaiveDate, SecondsFormat};

use super::ColumnType;
use super::number::{self, Number, is_exact_in_double};
use super::time::{self, MICROS_PER_DAY, MICROS_PER_SECOND};

/// A value that is not null.
#[derive(Debug, Clone, Copy)]
pub enum Value<'a> {
    Bool(bool),
    Int(i64),
    /// With its digits as written, if it came from text.
    Double(f64, &'a str),
    Text(&'a str),
    /// A CSV cell: text that may stand for any type.
    Cell(&'a str),
    /// An object or list, as compact JSON.
    Json(&'a str),
    Date(i32),
    Timestamp(i64),
    /// Unscaled, with its scale.
    Decimal(&'a i128, u8),
    Binary(&'a [u8]),
    /// The row of an Arrow array of this type, which its column is known to take.
    Nested(usize, &'a DataType),
}

/// A value in the form that its column keeps.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stored<'a> {
    /// Any type of up to 8 bytes: an integer, or the bits of a double.
    Word(u64),
    Bytes(&'a [u8]),
}

#[inline(always)]
fn int<'a>(value: impl Into<i64>) -> Stored<'a> {
    Stored::Word(value.into() as u64)
}

#[inline(always)]
fn double<'a>(value: f64) -> Stored<'a> {
    Stored::Word(value.to_bits())
}

impl<'a> Value<'a> {
    /// The common conversions. They lose nothing and tell nothing new about the column's type.
    #[inline(always)]
    pub fn fit_plainly(self, column: &ColumnType) -> Option<Stored<'a>> {
        use ColumnType as To;
        Some(match (self, column) {
            (Self::Text(text) | Self::Cell(text), To::Text)
            | (Self::Json(text), To::Json | To::Text) => Stored::Bytes(text.as_bytes()),
            (Self::Int(value), To::Bigint) if is_exact_in_double(value) => int(value),
            (Self::Int(value), To::Double) if is_exact_in_double(value) => double(value as f64),
            (Self::Int(value), To::Int) => int(i32::try_from(value).ok()?),
            (Self::Double(value, _), To::Double) => double(value),
            (Self::Bool(value), To::Bool) => int(value),
            (Self::Date(days), To::Date) => int(days),
            (Self::Timestamp(micros), To::Timestamp) => int(micros),
            (Self::Text(text) | Self::Cell(text), To::Timestamp) => {
                int(time::parse_timestamp(text.as_bytes()).filter(|time| !time.is_cut)?.micros)
            }
            (Self::Text(text) | Self::Cell(text), To::Date) => {
                int(time::parse_date(text.as_bytes())?)
            }
            (Self::Cell(text), To::Bigint | To::Double) => {
                match (number::parse(text, true)?, column) {
                    (Number::Int(value), To::Bigint) if is_exact_in_double(value) => int(value),
                    (Number::Int(value), To::Double) if is_exact_in_double(value) => {
                        double(value as f64)
                    }
                    (Number::Double(value), To::Double) => double(value),
                    _ => return None,
                }
            }
            (Self::Cell(text), To::Bool) => int(true_or_false(text)?),
            _ => return None,
        })
    }

    /// The value as `column` keeps it, if the column takes it.
    pub fn fit<'s>(self, column: &ColumnType, scratch: &'s mut Vec<u8>) -> Option<Stored<'s>>
    where
        'a: 's,
    {
        use ColumnType as To;
        if let Some(stored) = self.fit_plainly(column) {
            return Some(stored);
        }
        match (self, column) {
            (Self::Nested(row, _), To::Nested(_)) => Some(Stored::Word(row as u64)),
            (Self::Nested(..), _) | (_, To::Json | To::Nested(_)) => None,
            (Self::Binary(bytes), To::Binary) => Some(Stored::Bytes(bytes)),
            (Self::Text(text) | Self::Cell(text), To::Binary) => {
                Some(Stored::Bytes(text.as_bytes()))
            }
            (Self::Binary(bytes), To::Text) if str::from_utf8(bytes).is_ok() => {
                Some(Stored::Bytes(bytes))
            }
            (Self::Binary(_), _) | (_, To::Binary) => None,
            (_, To::Text) => {
                *scratch = self.to_text().into_bytes();
                Some(Stored::Bytes(scratch))
            }
            (_, To::Bigint) => self.whole().map(int),
            (_, To::Int) => i32::try_from(self.whole()?).ok().map(int),
            (_, To::Short) => i16::try_from(self.whole()?).ok().map(int),
            (_, To::Byte) => i8::try_from(self.whole()?).ok().map(int),
            (_, To::Double) => self.real().map(double),
            (_, To::Float) => self.real().and_then(as_float).map(double),
            (_, To::Bool) => self.truth().map(int),
            (_, To::Timestamp) => self.instant().map(int),
            (_, To::Date) => None,
            (_, &To::Decimal { precision, scale }) => {
                let unscaled = self.decimal(precision, scale)?;
                if precision <= 18 {
                    return Some(int(unscaled as i64));
                }
                scratch.clear();
                scratch.extend_from_slice(&unscaled.to_le_bytes());
                Some(Stored::Bytes(scratch))
            }
        }
    }

    /// The type of a column whose first value this is.
    pub fn first_type(self) -> ColumnType {
        match self {
            Self::Text(text) | Self::Cell(text)
                if time::parse_timestamp(text.as_bytes()).is_some() =>
            {
                ColumnType::Timestamp
            }
            Self::Cell(text) if time::parse_date(text.as_bytes()).is_some() => ColumnType::Date,
            _ => self.variant_type(),
        }
    }

    /// The type of the variant column that takes this value when its own column does not.
    pub fn variant_type(self) -> ColumnType {
        match self {
            Self::Bool(_) => ColumnType::Bool,
            Self::Int(_) => ColumnType::Bigint,
            Self::Double(..) => ColumnType::Double,
            Self::Json(_) | Self::Nested(..) => ColumnType::Json,
            Self::Binary(_) => ColumnType::Binary,
            Self::Cell(text) => match number::parse(text, true) {
                Some(Number::Int(_)) => ColumnType::Bigint,
                Some(Number::Double(_)) => ColumnType::Double,
                None if true_or_false(text).is_some() => ColumnType::Bool,
                None => ColumnType::Text,
            },
            Self::Text(_) | Self::Date(_) | Self::Timestamp(_) | Self::Decimal(..) => {
                ColumnType::Text
            }
        }
    }

    /// Whether a timestamp column would keep only part of this value.
    pub fn is_finer_than_micros(self) -> bool {
        let (Self::Text(text) | Self::Cell(text)) = self else { return false };
        time::parse_timestamp(text.as_bytes()).is_some_and(|time| time.is_cut)
    }

    pub fn to_text(self) -> String {
        match self {
            Self::Bool(value) => if value { "True" } else { "False" }.to_owned(),
            Self::Int(value) => value.to_string(),
            Self::Double(value, "") => format!("{value:?}"),
            Self::Double(_, text) | Self::Text(text) | Self::Cell(text) | Self::Json(text) => {
                text.to_owned()
            }
            Self::Date(days) => NaiveDate::from_epoch_days(days)
                .map_or_else(|| days.to_string(), |date| date.to_string()),
            Self::Timestamp(micros) => DateTime::from_timestamp_micros(micros).map_or_else(
                || micros.to_string(),
                |time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true),
            ),
            Self::Decimal(&unscaled, scale) => {
                Decimal128Type::format_decimal(unscaled, 39, scale as i8)
            }
            Self::Binary(bytes) => bytes.iter().fold(String::new(), |mut hex, byte| {
                let _ = write!(hex, "{byte:02x}");
                hex
            }),
            Self::Nested(_, nested) => nested.to_string(),
        }
    }

    pub(super) fn number(self) -> Option<Number> {
        match self {
            Self::Int(value) => Some(Number::Int(value)),
            Self::Double(value, _) => Some(Number::Double(value)),
            Self::Text(text) => number::parse(text, false),
            Self::Cell(text) => number::parse(text, true),
            Self::Decimal(..) => number::parse(&self.to_text(), false),
            _ => None,
        }
    }

    fn whole(self) -> Option<i64> {
        match (self, self.number()?) {
            (_, Number::Int(value)) => Some(value),
            (Self::Double(_, ""), Number::Double(value)) => {
                (value.fract() == 0.0 && is_exact_in_double(value as i64)).then_some(value as i64)
            }
            // The digits decide, because a double has already rounded 9007199254740993.0.
            (Self::Double(..) | Self::Decimal(..), _) => {
                i64::try_from(self.decimal(19, 0)?).ok().filter(|&value| is_exact_in_double(value))
            }
            _ => None,
        }
    }

    fn real(self) -> Option<f64> {
        match self.number()? {
            Number::Int(value) => is_exact_in_double(value).then_some(value as f64),
            // A decimal is exact, so it goes only into a double that gives its digits back.
            Number::Double(value) => match self {
                Self::Decimal(&unscaled, scale) => {
                    (Value::Double(value, "").decimal(38, scale) == Some(unscaled)).then_some(value)
                }
                _ => Some(value),
            },
        }
    }

    fn decimal(self, precision: u8, scale: u8) -> Option<i128> {
        match self {
            Self::Decimal(&unscaled, own_scale) if own_scale == scale => {
                Decimal128Type::is_valid_decimal_precision(unscaled, precision).then_some(unscaled)
            }
            Self::Cell(text) => number::parse_decimal(text, precision, scale, true),
            Self::Text(text) | Self::Double(_, text) if !text.is_empty() => {
                number::parse_decimal(text, precision, scale, false)
            }
            Self::Int(_) | Self::Double(..) | Self::Decimal(..) => {
                number::parse_decimal(&self.to_text(), precision, scale, false)
            }
            _ => None,
        }
    }

    fn truth(self) -> Option<bool> {
        match self {
            Self::Text(text) | Self::Cell(text) => {
                let is_one_of =
                    |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
                let is_true = is_one_of(["true", "t", "yes", "y", "1"]);
                (is_true || is_one_of(["false", "f", "no", "n", "0"])).then_some(is_true)
            }
            _ => self.whole().filter(|value| matches!(value, 0 | 1)).map(|value| value == 1),
        }
    }

    fn instant(self) -> Option<i64> {
        let micros = match self {
            Self::Text(text) | Self::Cell(text) => match time::parse_timestamp(text.as_bytes()) {
                Some(time) => time.micros,
                None => i64::from(time::parse_date(text.as_bytes())?) * MICROS_PER_DAY,
            },
            Self::Date(days) => i64::from(days).checked_mul(MICROS_PER_DAY)?,
            // A double's last digits are finer than any clock that made it.
            Self::Double(seconds, _) if seconds.is_finite() => {
                self.decimal(18, 6).map_or((seconds * 1e6).round() as i64, |micros| micros as i64)
            }
            _ => self.decimal(18, 6)? as i64,
        };
        time::SECONDS.contains(&micros.div_euclid(MICROS_PER_SECOND)).then_some(micros)
    }
}

#[inline]
fn true_or_false(text: &str) -> Option<bool> {
    let lower = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes) | 0x2020_2020;
    match text.as_bytes().split_first_chunk()? {
        (word, []) => (lower(word) == lower(b"true")).then_some(true),
        (word, [b'e' | b'E']) => (lower(word) == lower(b"fals")).then_some(false),
        _ => None,
    }
}

/// The nearest float, if it is the same number or prints with the same digits.
fn as_float(value: f64) -> Option<f64> {
    let float = value as f32;
    let is_same =
        f64::from(float) == value || value.is_nan() || float.to_string().parse() == Ok(value);
    is_same.then_some(float.into())
}
