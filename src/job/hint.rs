//! The `columns` key.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::schema::{Column, ColumnType, Naming, Shape};

#[derive(Debug, Clone)]
pub struct Hint {
    pub column: String,
    pub data_type: Option<ColumnType>,
    pub nullable: bool,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HintKeys {
    /// One of text, bigint, double, bool, timestamp, date, json, `decimal(p,s)`, `array<TYPE>` and
    /// `struct<NAME TYPE, ...>`.
    data_type: Option<String>,
    /// A decimal's digits in all.
    precision: Option<u8>,
    /// A decimal's digits after the point.
    scale: Option<u8>,
    /// With false, every record needs a value.
    nullable: Option<bool>,
}

impl HintKeys {
    pub fn of_type(data_type: &str) -> Self {
        Self { data_type: Some(data_type.to_owned()), ..Self::default() }
    }
}

impl Hint {
    pub(super) fn new(column: String, keys: &HintKeys, naming: Naming) -> Result<Self> {
        let spelled = match (keys.data_type.as_deref(), keys.precision, keys.scale) {
            (given, None, None) => given.map(str::to_owned),
            (Some("decimal"), precision, scale) => {
                Some(format!("decimal({},{})", precision.unwrap_or(38), scale.unwrap_or(0)))
            }
            _ => {
                return Err(Error::usage(
                    "`precision` and `scale` go with data_type = \"decimal\"",
                ));
            }
        };
        let parse = |text: String| {
            parse_type(&text, naming).ok_or_else(|| {
                Error::usage(format!("`{text}` is not a data type")).with_hint(
                    "the types are text, bigint, double, bool, timestamp, date, json, decimal(p,s) with s <= p <= 38, array<TYPE> and struct<NAME TYPE, ...>",
                )
            })
        };
        Ok(Self {
            column,
            data_type: spelled.map(parse).transpose()?,
            nullable: keys.nullable.unwrap_or(true),
        })
    }
}

fn parse_type(text: &str, naming: Naming) -> Option<ColumnType> {
    let text = text.trim();
    let (word, rest) = text.split_at(text.find(['<', '(']).unwrap_or(text.len()));
    let inside = |open, close| rest.strip_prefix(open)?.strip_suffix(close);
    Some(match (word.trim().to_lowercase().as_str(), rest) {
        ("text", "") => ColumnType::Text,
        ("bigint", "") => ColumnType::Bigint,
        ("double", "") => ColumnType::Double,
        ("bool", "") => ColumnType::Bool,
        ("timestamp", "") => ColumnType::Timestamp,
        ("date", "") => ColumnType::Date,
        ("json", "") => ColumnType::Json,
        ("decimal", "") => ColumnType::Decimal { precision: 38, scale: 9 },
        ("decimal", _) => {
            let (precision, scale) = inside('(', ')')?.split_once(',')?;
            let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            ((1..=38).contains(&precision) && scale <= precision)
                .then_some(ColumnType::Decimal { precision, scale })?
        }
        ("array", _) => {
            Shape::List.of_parts(&[Column::new("", parse_type(inside('<', '>')?, naming)?)])
        }
        ("struct", _) => {
            let mut depth = 0;
            let members = inside('<', '>')?.split(|letter| {
                depth += i32::from("<(".contains(letter)) - i32::from(">)".contains(letter));
                letter == ',' && depth == 0
            });
            let mut fields: Vec<Column> = Vec::new();
            for member in members {
                let (name, data_type) = member.trim().split_once([' ', ':'])?;
                let name = Some(naming.normalize(name))
                    .filter(|name| fields.iter().all(|field| field.name != *name))?;
                fields.push(Column::new(name, parse_type(data_type, naming)?));
            }
            Shape::Struct.of_parts(&fields)
        }
        _ => return None,
    })
}
