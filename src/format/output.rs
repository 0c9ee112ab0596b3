//! Batches to Parquet, JSON lines or CSV, with no value changed.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::Role;
use crate::error::Result;
use crate::job::{Codec, FileFormat};
use crate::parallel;

/// Gives the number of rows.
pub fn write(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    schema: &SchemaRef,
    (format, codec): (FileFormat, Codec),
    threads: usize,
    mut sink: impl Write + Send,
) -> Result<u64> {
    let mut rows = 0;
    let batches = batches.inspect(|batch| rows += batch.as_ref().map_or(0, RecordBatch::num_rows));
    match (format, codec) {
        (FileFormat::Parquet, _) => write_parquet(batches, schema, codec, &mut sink)?,
        (_, Codec::Gzip) => {
            let mut packer = flate2::write::GzEncoder::new(&mut sink, flate2::Compression::fast());
            write_text(batches, schema, (format, threads), &mut packer)?;
            packer.finish()?;
        }
        (_, Codec::Zstd) => {
            let mut packer = zstd::Encoder::new(&mut sink, 1)?;
            write_text(batches, schema, (format, threads), &mut packer)?;
            packer.finish()?;
        }
        (_, Codec::None | Codec::Snappy) => {
            write_text(batches, schema, (format, threads), &mut sink)?
        }
    }
    Ok(sink.flush().map(|()| rows as u64)?)
}

fn write_parquet(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    schema: &SchemaRef,
    codec: Codec,
    sink: impl Write + Send,
) -> Result<()> {
    let properties = WriterProperties::builder()
        .set_max_row_group_bytes(Some(64 << 20))
        .set_compression(match codec {
            Codec::None => Compression::UNCOMPRESSED,
            Codec::Snappy => Compression::SNAPPY,
            Codec::Gzip => Compression::GZIP(Default::default()),
            Codec::Zstd => Compression::ZSTD(Default::default()),
        });
    let mut writer = ArrowWriter::try_new(sink, schema.clone(), Some(properties.build()))?;
    for batch in batches {
        writer.write(&batch?)?;
    }
    Ok(writer.close().map(drop)?)
}

fn write_text(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    schema: &SchemaRef,
    (format, threads): (FileFormat, usize),
    sink: &mut dyn Write,
) -> Result<()> {
    let mut text = Vec::new();
    if format == FileFormat::Csv {
        schema.fields().iter().for_each(|field| push_cell(Some(field.name()), &mut text));
        end_row(&mut text);
    }
    sink.write_all(&text)?;
    let mut batches = batches.fuse();
    loop {
        let some = batches.by_ref().take(2 * threads).collect::<Result<Vec<_>>>()?;
        if some.is_empty() {
            return Ok(());
        }
        let spell = |at: usize| {
            let mut text = Vec::new();
            match format {
                FileFormat::Csv => push_csv(&some[at], &mut text),
                _ => push_json(some[at].clone(), schema, &mut text),
            }
            .map(|()| text)
        };
        parallel::map(threads, some.len(), spell)?
            .iter()
            .try_for_each(|text| sink.write_all(text))?;
    }
}

fn push_json(batch: RecordBatch, schema: &SchemaRef, text: &mut Vec<u8>) -> Result<()> {
    let (rows, options) = (batch.num_rows(), json_options());
    let records = StructArray::try_new_with_length(
        schema.fields().clone(),
        batch.into_parts().1,
        None,
        rows,
    )?;
    let field = Arc::new(arrow::datatypes::Field::new("", records.data_type().clone(), false));
    let mut encoder = make_encoder(&field, &records, &options)?;
    for row in 0..rows {
        encoder.encode(row, text);
        text.push(b'\n');
    }
    Ok(())
}

/// The library's writer spells null and empty text alike.
fn push_csv(batch: &RecordBatch, text: &mut Vec<u8>) -> Result<()> {
    let columns = flat_columns(batch)?;
    let options = FormatOptions::default();
    let formatters = columns.iter().map(|array| ArrayFormatter::try_new(array, &options));
    let formatters = formatters.collect::<Result<Vec<_>, _>>()?;
    let nulls = Vec::from_iter(columns.iter().map(|array| array.logical_nulls()));
    let mut cell = String::new();
    for row in 0..batch.num_rows() {
        for (formatter, nulls) in formatters.iter().zip(&nulls) {
            cell.clear();
            formatter.value(row).write(&mut cell)?;
            push_cell(
                nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(&cell),
                text,
            );
        }
        end_row(text);
    }
    Ok(())
}

/// With JSON text in place of nested values.
pub fn flat_columns(batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let options = json_options();
    let flat = |(field, array): (&FieldRef, &ArrayRef)| {
        if !array.data_type().is_nested() {
            return Ok(array.clone());
        }
        let mut encoder = make_encoder(field, array, &options)?;
        let encode = |row| {
            let mut json = Vec::new();
            array.is_valid(row).then(|| encoder.encode(row, &mut json))?;
            String::from_utf8(json).ok()
        };
        Ok(Arc::new(arrow::array::StringArray::from_iter((0..array.len()).map(encode))) as ArrayRef)
    };
    batch.schema_ref().fields().iter().zip(batch.columns()).map(flat).collect()
}

fn push_cell(cell: Option<&str>, text: &mut Vec<u8>) {
    let is_special = |byte: u8| matches!(byte, b'"' | b',' | b'\n' | b'\r');
    match cell {
        None => {}
        Some(cell) if cell.is_empty() || cell.bytes().any(is_special) => {
            text.push(b'"');
            text.extend_from_slice(cell.replace('"', "\"\"").as_bytes());
            text.push(b'"');
        }
        Some(cell) => text.extend_from_slice(cell.as_bytes()),
    }
    text.push(b',');
}

fn end_row(text: &mut Vec<u8>) {
    text.pop_if(|last| *last == b',');
    text.push(b'\n');
}

fn json_options() -> EncoderOptions {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Faithful))
}

/// Writes a JSON column as JSON, and NaN and infinities as text where the library writes null.
#[derive(Debug)]
struct Faithful;

struct ByRow<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for ByRow<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        self.0(row, out)
    }
}

impl EncoderFactory for Faithful {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Utf8 if Role::of(field) == Some(Role::Json) => {
                Box::new(ByRow(|row, out: &mut Vec<u8>| {
                    push_raw(array.as_string::<i32>().value(row), out)
                }))
            }
            DataType::Float64 => Box::new(ByRow(|row, out: &mut Vec<u8>| {
                let value = array.as_primitive::<Float64Type>().value(row);
                push_real(value, value.is_finite(), out)
            })),
            DataType::Float32 => Box::new(ByRow(|row, out: &mut Vec<u8>| {
                let value = array.as_primitive::<Float32Type>().value(row);
                push_real(value, value.is_finite(), out)
            })),
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// A line break in JSON can only be padding. What is not JSON after all is written as text.
fn push_raw(json: &str, out: &mut Vec<u8>) {
    match serde_json::from_str::<serde::de::IgnoredAny>(json) {
        Ok(_) => out.extend(json.bytes().filter(|byte| !matches!(byte, b'\n' | b'\r'))),
        Err(_) => drop(serde_json::to_writer(out, json)),
    }
}

fn push_real(value: impl serde::Serialize + ToString, is_finite: bool, out: &mut Vec<u8>) {
    let _ = match is_finite {
        true => serde_json::to_writer(out, &value),
        false => serde_json::to_writer(out, &value.to_string().replace("inf", "Infinity")),
    };
}
