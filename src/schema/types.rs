use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};

#[derive(Debug, Clone, PartialEq)]
pub enum ColumnType {
    Bool,
    Byte,
    Short,
    Int,
    Bigint,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    Timestamp,
    Text,
    Json,
    Binary,
    /// A struct, array or map.
    Nested(Arc<DataType>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub name: String,
    pub data_type: ColumnType,
    pub nullable: bool,
}

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct TableSchema {
    pub name: String,
    pub columns: Vec<Column>,
    pub partition_by: Vec<String>,
}

impl ColumnType {
    pub fn to_arrow(&self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Byte => DataType::Int8,
            Self::Short => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::Bigint => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Text | Self::Json => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Nested(nested) => DataType::clone(nested),
        }
    }

    /// The type that holds every value of an Arrow type and that every Delta reader knows.
    /// `rename` gives the names of struct fields.
    pub fn from_arrow(arrow: &DataType, rename: &dyn Fn(&str) -> String) -> Self {
        use DataType::*;
        let field = |name: &str, field: &Field| {
            Field::new(name, Self::from_arrow(field.data_type(), rename).to_arrow(), true)
        };
        let nested = |nested| Self::Nested(Arc::new(nested));
        match arrow {
            Boolean => Self::Bool,
            Int8 => Self::Byte,
            Int16 | UInt8 => Self::Short,
            Int32 | UInt16 => Self::Int,
            Int64 | UInt32 => Self::Bigint,
            UInt64 => Self::Decimal { precision: 20, scale: 0 },
            Float16 | Float32 => Self::Float,
            Float64 => Self::Double,
            &Decimal128(precision @ ..=38, scale @ 0..)
            | &Decimal256(precision @ ..=38, scale @ 0..) => {
                Self::Decimal { precision, scale: scale as u8 }
            }
            Date32 | Date64 => Self::Date,
            Timestamp(..) => Self::Timestamp,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Binary,
            Struct(fields) => {
                nested(Struct(fields.iter().map(|one| field(&rename(one.name()), one)).collect()))
            }
            List(element) | LargeList(element) | FixedSizeList(element, _) => {
                nested(List(field("element", element).into()))
            }
            Map(entries, _) => match entries.data_type() {
                Struct(pair) if pair.len() == 2 => {
                    let pair =
                        vec![field("key", &pair[0]).with_nullable(false), field("value", &pair[1])];
                    nested(Map(Field::new_struct("key_value", pair, false).into(), false))
                }
                _ => Self::Json,
            },
            _ => Self::Text,
        }
    }

    /// Whether values of an Arrow type are this type's, bit for bit.
    pub fn is_verbatim(&self, arrow: &DataType) -> bool {
        *arrow == self.to_arrow()
            || *self == Self::Timestamp
                && matches!(arrow, DataType::Timestamp(TimeUnit::Microsecond, _))
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inner = |field: &Field| Self::from_arrow(field.data_type(), &str::to_owned);
        f.write_str(match self {
            Self::Bool => "bool",
            Self::Byte => "byte",
            Self::Short => "short",
            Self::Int => "int",
            Self::Bigint => "bigint",
            Self::Float => "float",
            Self::Double => "double",
            Self::Decimal { precision, scale } => return write!(f, "decimal({precision},{scale})"),
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::Text => "text",
            Self::Json => "json",
            Self::Binary => "binary",
            Self::Nested(nested) => match nested.as_ref() {
                DataType::List(element) => return write!(f, "array<{}>", inner(element)),
                DataType::Map(entries, _) => return write!(f, "map<{}>", inner(entries)),
                DataType::Struct(fields) => {
                    let fields = fields.iter().map(|one| format!("{} {}", one.name(), inner(one)));
                    return write!(f, "struct<{}>", fields.collect::<Vec<_>>().join(", "));
                }
                _ => "nested",
            },
        })
    }
}

impl Column {
    pub fn new(name: impl Into<String>, data_type: ColumnType) -> Self {
        Self { name: name.into(), data_type, nullable: true }
    }

    /// The field as it is written to Parquet, where every column is optional.
    pub fn to_arrow(&self) -> Field {
        Field::new(&self.name, self.data_type.to_arrow(), true)
    }
}

impl TableSchema {
    pub fn is_child(&self) -> bool {
        self.columns.iter().any(|column| column.name == super::PARENT_ID)
    }
}
