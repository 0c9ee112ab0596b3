//! PostgreSQL's types, and their binary forms.

use std::io::Write;

use bytes::Buf;
use tokio_postgres::types::{Kind, Type};

use crate::error::Result;
use crate::schema::time::MICROS_PER_DAY;
use crate::schema::{ColumnType, Value};
use crate::source::sql::batcher::Batcher;
use crate::source::sql::{ANY_DECIMAL, Field, decimal};

/// From 1970 to 2000, where the server counts from.
const EPOCH_DAYS: i32 = 10_957;

#[derive(Clone, Copy)]
pub enum Wire {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Date,
    Timestamp,
    Text,
    Jsonb,
    Uuid,
    Bytes,
}

pub fn field(name: &str, own: &Type, modifier: i32) -> Field {
    let (data_type, conversion) = match Wire::of(own) {
        Some(Wire::Bool) => (ColumnType::Bool, None),
        Some(Wire::Int2 | Wire::Int4 | Wire::Int8) => (ColumnType::Bigint, None),
        Some(Wire::Float4 | Wire::Float8) => (ColumnType::Double, None),
        // The scale has 11 bits, and may be negative.
        Some(Wire::Numeric) if modifier >= 4 => (
            decimal(
                ((modifier - 4) >> 16).into(),
                ((((modifier - 4) & 0x7ff) ^ 1024) - 1024).into(),
            ),
            None,
        ),
        Some(Wire::Numeric) => (ANY_DECIMAL, None),
        Some(Wire::Date) => (ColumnType::Date, None),
        Some(Wire::Timestamp) => (ColumnType::Timestamp, None),
        Some(Wire::Bytes) => (ColumnType::Binary, None),
        Some(_) if matches!(*own, Type::JSON | Type::JSONB) => (ColumnType::Json, None),
        Some(_) => (ColumnType::Text, None),
        None if *own == Type::MONEY => (ANY_DECIMAL, Some("CAST({} AS numeric)")),
        None if *own == Type::OID => (ColumnType::Bigint, Some("CAST({} AS bigint)")),
        None if matches!(own.kind(), Kind::Array(_) | Kind::Composite(_)) => {
            (ColumnType::Json, Some("to_json({})"))
        }
        // A cast would spell an address with its netmask.
        None => (ColumnType::Text, Some("CASE WHEN {} IS NOT NULL THEN format('%s', {}) END")),
    };
    Field { name: name.to_owned(), data_type: Some(data_type), conversion }
}

impl Wire {
    pub fn of(own: &Type) -> Option<Self> {
        Some(match *own {
            Type::BOOL => Self::Bool,
            Type::INT2 => Self::Int2,
            Type::INT4 => Self::Int4,
            Type::INT8 => Self::Int8,
            Type::FLOAT4 => Self::Float4,
            Type::FLOAT8 => Self::Float8,
            Type::NUMERIC => Self::Numeric,
            Type::DATE => Self::Date,
            Type::TIMESTAMP | Type::TIMESTAMPTZ => Self::Timestamp,
            Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON => Self::Text,
            Type::JSONB => Self::Jsonb,
            Type::UUID => Self::Uuid,
            Type::BYTEA => Self::Bytes,
            _ => return None,
        })
    }

    #[inline(always)]
    pub fn put(self, mut bytes: &[u8], column: usize, rows: &mut Batcher) -> Result<()> {
        let infinity =
            |is_positive| Value::Text(if is_positive { "infinity" } else { "-infinity" });
        match self {
            Self::Bool => rows.put(column, Value::Bool(bytes.try_get_u8()? != 0)),
            Self::Int2 => rows.put(column, Value::Int(bytes.try_get_i16()?.into())),
            Self::Int4 => rows.put(column, Value::Int(bytes.try_get_i32()?.into())),
            Self::Int8 => rows.put(column, Value::Int(bytes.try_get_i64()?)),
            Self::Float4 => rows.put_float(column, bytes.try_get_f32()?),
            Self::Float8 => rows.put(column, Value::Double(bytes.try_get_f64()?, "")),
            Self::Numeric => rows.put_text(column, &numeric(bytes)?),
            Self::Date => match bytes.try_get_i32()? {
                days @ (i32::MIN | i32::MAX) => rows.put(column, infinity(days > 0)),
                days => rows.put(column, Value::Date(days.saturating_add(EPOCH_DAYS))),
            },
            Self::Timestamp => match bytes.try_get_i64()? {
                micros @ (i64::MIN | i64::MAX) => rows.put(column, infinity(micros > 0)),
                micros => rows.put(
                    column,
                    Value::Timestamp(micros.saturating_add(i64::from(EPOCH_DAYS) * MICROS_PER_DAY)),
                ),
            },
            Self::Text => rows.put_text(column, bytes),
            // A version comes first.
            Self::Jsonb => rows.put_text(column, bytes.get(1..).unwrap_or_default()),
            Self::Uuid => rows.put(
                column,
                Value::Text(uuid::Uuid::from_slice(bytes)?.hyphenated().encode_lower(&mut [0; 36])),
            ),
            Self::Bytes => rows.put(column, Value::Binary(bytes)),
        }
        Ok(())
    }
}

/// Its digits come in groups of four, of which `weight` + 1 stand before the point.
fn numeric(mut bytes: &[u8]) -> Result<Vec<u8>> {
    let (_count, weight, sign, scale) = (
        bytes.try_get_u16()?,
        i32::from(bytes.try_get_i16()?),
        bytes.try_get_u16()?,
        usize::from(bytes.try_get_u16()?),
    );
    let mut text = Vec::with_capacity(48);
    match sign {
        0 => {}
        0x4000 => text.push(b'-'),
        0xd000 => return Ok(b"Infinity".into()),
        0xf000 => return Ok(b"-Infinity".into()),
        _ => return Ok(b"NaN".into()),
    }
    let groups = bytes.as_chunks().0;
    let group = |at: i32| {
        usize::try_from(at)
            .ok()
            .and_then(|at| groups.get(at))
            .map_or(0, |group| u16::from_be_bytes(*group))
    };
    let digits = |group: u16| [1000, 100, 10, 1].map(|unit| b'0' + (group / unit % 10) as u8);
    write!(text, "{}", if weight < 0 { 0 } else { group(0) })?;
    text.extend((1..=weight).map(group).flat_map(digits));
    text.extend((scale > 0).then_some(b'.'));
    text.extend((weight + 1..).map(group).flat_map(digits).take(scale));
    Ok(text)
}
