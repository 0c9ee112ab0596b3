//! Gathers a database's rows into Arrow batches.
//!
//! A value that its column's type cannot hold, such as `infinity`, goes into a second field of the
//! same name. The normaliser then converts it, or gives it a variant column.

use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder,
    Float64Builder, Int64Builder, RecordBatch, StringArray, TimestampMicrosecondBuilder,
};
use arrow::datatypes::{self, Schema};

use super::Field;
use crate::error::Result;
use crate::format::{BATCH_ROWS, Role};
use crate::schema::number::parse_decimal;
use crate::schema::time::{MICROS_PER_SECOND, SECONDS};
use crate::schema::{ColumnType, Value};

const BATCH_BYTES: usize = 2 << 20;

pub struct Batcher<'a> {
    columns: Vec<Column>,
    rows: usize,
    bytes: usize,
    send: &'a dyn Fn(RecordBatch) -> Result<()>,
}

struct Column {
    name: String,
    is_json: bool,
    own: Option<Builder>,
    /// For integers, doubles, text and bytes.
    loose: [Option<Box<Builder>>; 4],
}

enum Builder {
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Double(Float64Builder),
    Decimal(Decimal128Builder, u8, u8),
    Date(Date32Builder),
    Time(TimestampMicrosecondBuilder),
    /// UTF-8, which is quicker to check for a whole batch.
    Text(BinaryBuilder),
    Binary(BinaryBuilder),
}

macro_rules! with_builder {
    ($builder:expr, $name:ident => $body:expr) => {
        match $builder {
            Builder::Bool($name) => $body,
            Builder::Int($name) => $body,
            Builder::Double($name) => $body,
            Builder::Decimal($name, ..) => $body,
            Builder::Date($name) => $body,
            Builder::Time($name) => $body,
            Builder::Text($name) => $body,
            Builder::Binary($name) => $body,
        }
    };
}

impl<'a> Batcher<'a> {
    pub fn new(fields: &[Field], send: &'a dyn Fn(RecordBatch) -> Result<()>) -> Self {
        let column = |field: &Field| Column {
            name: field.name.clone(),
            is_json: field.data_type == Some(ColumnType::Json),
            own: field.data_type.as_ref().map(Builder::new),
            loose: Default::default(),
        };
        Self { columns: fields.iter().map(column).collect(), rows: 0, bytes: 0, send }
    }

    /// Each column gets one value or null in each row.
    #[inline(always)]
    pub fn put(&mut self, column: usize, value: Value) {
        self.bytes += match value {
            Value::Text(text) => text.len(),
            Value::Binary(bytes) => bytes.len(),
            _ => 8,
        };
        let column = &mut self.columns[column];
        // No closure, so that each caller gets the conversion of its own kind of value inlined.
        if let Some(own) = &mut column.own
            && own.takes(value)
        {
            return;
        }
        column.put_loose(self.rows, value);
    }

    /// Text that is not UTF-8 is kept as bytes.
    #[inline(always)]
    pub fn put_text(&mut self, column: usize, bytes: &[u8]) {
        if let Some(Builder::Text(own)) = &mut self.columns[column].own
            && bytes.is_ascii()
        {
            self.bytes += bytes.len();
            return own.append_value(bytes);
        }
        match str::from_utf8(bytes) {
            Ok(text) => self.put(column, Value::Text(text)),
            Err(_) => self.put(column, Value::Binary(bytes)),
        }
    }

    /// As the double with the same digits, so that 1.1 stays 1.1.
    pub fn put_float(&mut self, column: usize, value: f32) {
        self.put(column, Value::Double(value.to_string().parse().unwrap_or(value.into()), ""));
    }

    #[inline(always)]
    pub fn put_null(&mut self, column: usize) {
        if let Some(own) = &mut self.columns[column].own {
            with_builder!(own, builder => builder.append_null());
        }
    }

    #[inline(always)]
    pub fn end_row(&mut self) -> Result<()> {
        self.rows += 1;
        if self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        let (rows, mut fields, mut arrays) =
            (std::mem::take(&mut self.rows), Vec::new(), Vec::new());
        self.bytes = 0;
        for column in &mut self.columns {
            let own = column
                .own
                .as_mut()
                .map(|own| (own.finish(rows), column.is_json.then_some(Role::Json)));
            let loose = column
                .loose
                .iter_mut()
                .filter_map(|loose| Some((loose.take()?.finish(rows), Some(Role::Loose))));
            for (array, role) in own.into_iter().chain(loose) {
                let array = array?;
                let field = datatypes::Field::new(&column.name, array.data_type().clone(), true);
                fields.push(role.into_iter().fold(field, |field, role| role.give(field)));
                arrays.push(array);
            }
        }
        let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(rows));
        (self.send)(RecordBatch::try_new_with_options(
            Arc::new(Schema::new(fields)),
            arrays,
            &options,
        )?)
    }
}

impl Column {
    #[inline(never)]
    fn put_loose(&mut self, row: usize, value: Value) {
        let text;
        let (place, data_type, value) = match value {
            Value::Int(_) => (0, ColumnType::Bigint, value),
            Value::Double(..) => (1, ColumnType::Double, value),
            Value::Binary(_) => (2, ColumnType::Binary, value),
            Value::Text(_) => (3, ColumnType::Text, value),
            other => {
                text = other.to_text();
                (3, ColumnType::Text, Value::Text(&text))
            }
        };
        self.own.iter_mut().for_each(|own| own.fill_to(row + 1));
        let loose = self.loose[place].get_or_insert_with(|| Builder::new(&data_type).into());
        loose.fill_to(row);
        loose.takes(value);
    }
}

impl Builder {
    fn new(data_type: &ColumnType) -> Self {
        match *data_type {
            ColumnType::Bool => Self::Bool(BooleanBuilder::new()),
            ColumnType::Bigint => Self::Int(Int64Builder::new()),
            ColumnType::Double => Self::Double(Float64Builder::new()),
            ColumnType::Decimal { precision, scale } => Self::Decimal(
                Decimal128Builder::new().with_data_type(data_type.to_arrow()),
                precision,
                scale,
            ),
            ColumnType::Date => Self::Date(Date32Builder::new()),
            ColumnType::Timestamp => {
                Self::Time(TimestampMicrosecondBuilder::new().with_data_type(data_type.to_arrow()))
            }
            ColumnType::Binary => Self::Binary(BinaryBuilder::new()),
            _ => Self::Text(BinaryBuilder::new()),
        }
    }

    /// Engines read only the years 1 to 9999.
    #[inline(always)]
    fn takes(&mut self, value: Value) -> bool {
        match (self, value) {
            (Self::Bool(builder), Value::Bool(value)) => builder.append_value(value),
            (Self::Int(builder), Value::Int(value)) => builder.append_value(value),
            (Self::Double(builder), Value::Double(value, _)) => builder.append_value(value),
            (Self::Text(builder), Value::Text(text)) => builder.append_value(text),
            (Self::Binary(builder), Value::Binary(bytes)) => builder.append_value(bytes),
            (Self::Date(builder), Value::Date(days))
                if SECONDS.contains(&(i64::from(days) * 86_400)) =>
            {
                builder.append_value(days)
            }
            (Self::Time(builder), Value::Timestamp(micros))
                if SECONDS.contains(&micros.div_euclid(MICROS_PER_SECOND)) =>
            {
                builder.append_value(micros)
            }
            (Self::Decimal(builder, precision, scale), Value::Text(text))
                if let Some(unscaled) = parse_decimal(text, *precision, *scale, true) =>
            {
                builder.append_value(unscaled)
            }
            _ => return false,
        }
        true
    }

    fn fill_to(&mut self, rows: usize) {
        with_builder!(self, builder => builder.append_nulls(rows - builder.len()));
    }

    fn finish(&mut self, rows: usize) -> Result<ArrayRef> {
        self.fill_to(rows);
        // The next batch is likely to need as much room.
        let next = match self {
            Self::Int(_) => Some(Self::Int(Int64Builder::with_capacity(rows))),
            Self::Double(_) => Some(Self::Double(Float64Builder::with_capacity(rows))),
            Self::Text(text) => Some(Self::Text(BinaryBuilder::with_capacity(
                rows,
                text.values_slice().len() * 9 / 8,
            ))),
            _ => None,
        };
        let array: ArrayRef = match self {
            Self::Text(text) => Arc::new(StringArray::try_from_binary(text.finish())?),
            _ => with_builder!(&mut *self, builder => ArrayBuilder::finish(builder)),
        };
        next.into_iter().for_each(|next| *self = next);
        Ok(array)
    }
}
