//! Columns in Delta's schema notation, which table logs and seals both use.

use arrow::datatypes::DataType as ArrowType;
use buoyant_kernel::engine::arrow_conversion::{TryFromArrow, TryFromKernel};
use buoyant_kernel::schema::{DataType, MetadataValue, StructField};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::{Column, ColumnType};
use crate::error::Result;

/// Field metadata that tells a json column from a text column, since both are Delta strings.
const TYPE_KEY: &str = "freshet.type";

impl Column {
    pub fn to_delta(&self) -> Result<StructField> {
        let data_type = DataType::try_from_arrow(&self.data_type.to_arrow())?;
        let metadata = (self.data_type == ColumnType::Json).then_some((TYPE_KEY, "json"));
        Ok(StructField::nullable(&self.name, data_type).with_metadata(metadata))
    }

    pub fn from_delta(field: &StructField) -> Result<Self> {
        let is_json = field.metadata().get(TYPE_KEY) == Some(&MetadataValue::from("json"));
        let data_type = match ArrowType::try_from_kernel(field.data_type())? {
            ArrowType::Utf8 if is_json => ColumnType::Json,
            arrow => ColumnType::from_arrow(&arrow, &str::to_owned),
        };
        Ok(Self { name: field.name().clone(), data_type, nullable: field.is_nullable() })
    }
}

impl Serialize for Column {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let field = self.to_delta().map_err(|error| ser::Error::custom(&error.cause))?;
        StructField { nullable: self.nullable, ..field }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Column {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let field = StructField::deserialize(deserializer)?;
        Self::from_delta(&field).map_err(|error| de::Error::custom(&error.cause))
    }
}

impl Serialize for ColumnType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Column::new("", self.clone()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ColumnType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Column::deserialize(deserializer).map(|column| column.data_type)
    }
}
