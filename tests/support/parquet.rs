//! Parquet files to and from JSON, through the library's own reader and writer.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{
    DataType, Field, Float32Type, Float64Type, Schema, TimeUnit, TimestampMicrosecondType,
};
use arrow::util::display::array_value_to_string;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};

use super::tables::Row;

pub fn read(path: &Path) -> Vec<Row> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap();
    reader.build().unwrap().flat_map(|batch| rows(batch.unwrap())).collect()
}

pub fn rows(batch: RecordBatch) -> impl Iterator<Item = Row> {
    let batch = arrow::array::StructArray::from(batch);
    (0..batch.len()).map(move |at| fields(&batch, at))
}

fn fields(array: &arrow::array::StructArray, at: usize) -> Row {
    let values = array.fields().iter().zip(array.columns());
    let values = values.map(|(field, column)| (field.name().clone(), plain(column, at)));
    values.filter(|(_, value)| !value.is_null()).collect()
}

/// A value as the cases spell it.
fn plain(array: &dyn Array, at: usize) -> Value {
    let text = || array_value_to_string(array, at).unwrap();
    let real = |value: f64| if value.is_finite() { json!(value) } else { json!(value.to_string()) };
    match array.data_type() {
        _ if array.is_null(at) => Value::Null,
        DataType::Float32 => real(array.as_primitive::<Float32Type>().value(at).into()),
        DataType::Float64 => real(array.as_primitive::<Float64Type>().value(at)),
        DataType::Timestamp(..) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>().value(at);
            let time = chrono::DateTime::from_timestamp_micros(micros).unwrap();
            time.format("%FT%T%.6fZ").to_string().replace(".000000", "").into()
        }
        DataType::Struct(_) => fields(array.as_struct(), at).into(),
        DataType::List(_) => {
            let elements = array.as_list::<i32>().value(at);
            (0..elements.len()).map(|at| plain(&elements, at)).collect()
        }
        DataType::Map(..) => {
            let pairs = array.as_map().value(at);
            let key = |at| array_value_to_string(pairs.column(0), at).unwrap();
            (0..pairs.len()).map(|at| (key(at), plain(pairs.column(1), at))).collect()
        }
        other if other.is_integer() || *other == DataType::Boolean => text().parse().unwrap(),
        _ => text().into(),
    }
}

pub fn encode(batch: &RecordBatch) -> Vec<u8> {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

/// The first line gives the column types, and the others are the rows.
pub fn from_lines(lines: &str) -> Vec<u8> {
    let (types, rows) = lines.split_once('\n').unwrap();
    let DataType::Struct(fields) = arrow_type(&types.parse().unwrap()) else { panic!("{types}") };
    let reader =
        arrow::json::ReaderBuilder::new(Arc::new(Schema::new(fields))).with_batch_size(1 << 20);
    encode(&reader.build(rows.as_bytes()).unwrap().next().unwrap().unwrap())
}

fn arrow_type(spec: &Value) -> DataType {
    let field = |name: &str, spec: &Value| Field::new(name, arrow_type(spec), true);
    let name = match spec {
        Value::Object(fields) => {
            return DataType::Struct(fields.iter().map(|(name, spec)| field(name, spec)).collect());
        }
        Value::Array(element) => return DataType::List(field("element", &element[0]).into()),
        name => name.as_str().unwrap(),
    };
    match name.split(['(', ',', ')', '<', '>']).map(str::trim).collect::<Vec<_>>()[..] {
        ["string"] => DataType::Utf8,
        ["long"] => DataType::Int64,
        ["integer"] => DataType::Int32,
        ["float"] => DataType::Float32,
        ["double"] => DataType::Float64,
        ["boolean"] => DataType::Boolean,
        ["date"] => DataType::Date32,
        ["timestamp"] => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        ["decimal", precision, scale, _] => {
            DataType::Decimal128(precision.parse().unwrap(), scale.parse().unwrap())
        }
        ["map", key, value, _] => {
            let (key, value) =
                (field("key", &key.into()).with_nullable(false), field("value", &value.into()));
            Field::new_map("", "key_value", key, value, false, true).data_type().clone()
        }
        _ => name.parse().unwrap(),
    }
}
