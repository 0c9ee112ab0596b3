//! `freshet query`.

use std::io::{BufWriter, ErrorKind, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::text;
use crate::error::{At, Carried, Error, Kind, Result};
use crate::format::output;
use crate::job::{Codec, FileFormat, Project, Size};
use crate::normalize::Tuning;
use crate::query::Query;
use crate::words::count;

#[derive(clap::Args)]
pub struct Arguments {
    /// One SELECT over DATASET.TABLE, or SHOW TABLES; `-` reads it from standard input
    #[arg(allow_hyphen_values = true)]
    sql: String,
    /// [default: table, or what the name of the output says]
    #[arg(long)]
    format: Option<Format>,
    /// Write to a file, such as result.parquet, result.csv or result.jsonl.gz
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How much joins, sorts and groups hold before they go to disk
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    memory: Size,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Jsonl,
    Parquet,
}

pub fn run(project: &Project, arguments: Arguments, json: bool) -> Result<()> {
    let Arguments { mut sql, format, output, memory } = arguments;
    let (format, codec) =
        choose(format.or((json && output.is_none()).then_some(Format::Jsonl)), output.as_deref())?;
    if sql == "-" {
        sql.clear();
        std::io::stdin().read_to_string(&mut sql).at("standard input")?;
    }
    let query = Query::new(project, &sql)?.with_memory(memory.0 as usize);
    let write = |sink: &mut (dyn Write + Send)| {
        let (batches, schema) = (query.stream()?, query.schema());
        let format = match format {
            Format::Table => return write_table(batches, &schema, sink),
            Format::Csv => FileFormat::Csv,
            Format::Jsonl => FileFormat::Jsonl,
            Format::Parquet => FileFormat::Parquet,
        };
        check_names(&schema, format)?;
        output::write(batches, &schema, (format, codec), Tuning::default().threads, sink)
    };
    let Some(output) = output.map(|output| project.root.join(output)) else {
        return match write(&mut BufWriter::with_capacity(64 << 10, Stdout)) {
            Err(error) if error.kind == Kind::Stopped => Ok(()),
            written => written.map(drop),
        };
    };
    // The file appears whole or not at all.
    let create = |path: &Path| std::fs::File::create_new(path);
    let file = tempfile::Builder::new()
        .make_in(output.parent().unwrap_or(&output), create)
        .at(output.display())?;
    let rows = write(&mut BufWriter::new(file.as_file()))?;
    file.persist(&output).at(output.display())?;
    let result = serde_json::json!({ "rows": rows, "output": output });
    text::show(&result, json, |_| format!("Wrote {} to {}", count(rows, "row"), output.display()))
}

fn choose(given: Option<Format>, output: Option<&Path>) -> Result<(Format, Codec)> {
    let name = output.map(|path| path.to_string_lossy().to_lowercase()).unwrap_or_default();
    let (name, codec) = match name.rsplit_once('.') {
        Some((name, "gz")) => (name, Codec::Gzip),
        Some((name, "zst")) => (name, Codec::Zstd),
        _ => (name.as_str(), Codec::Snappy),
    };
    let named = match name.rsplit_once('.') {
        Some((_, "parquet")) => Some(Format::Parquet),
        Some((_, "csv")) => Some(Format::Csv),
        Some((_, "jsonl" | "ndjson")) => Some(Format::Jsonl),
        _ => output.is_none().then_some(Format::Table),
    };
    match given.or(named) {
        Some(Format::Parquet) if output.is_none() && std::io::stdout().is_terminal() => {
            Err(Error::usage("Parquet is not for a terminal").with_hint("add --output FILE"))
        }
        Some(format) => Ok((format, codec)),
        None => Err(Error::usage("the name of the output does not say its format")
            .with_hint("end it with .parquet, .csv or .jsonl, or add --format")),
    }
}

/// A reader of these formats would keep only one of two columns with the same name.
fn check_names(schema: &SchemaRef, format: FileFormat) -> Result<()> {
    let mut names = std::collections::HashSet::new();
    match schema.fields().iter().find(|field| !names.insert(field.name())) {
        Some(field) if format != FileFormat::Csv => {
            Err(Error::usage(format!("the result has two columns `{}`", field.name()))
                .with_hint("rename one with AS"))
        }
        _ => Ok(()),
    }
}

/// Each batch is laid out as it comes, and columns never get narrower.
fn write_table(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    schema: &SchemaRef,
    sink: &mut dyn Write,
) -> Result<u64> {
    let right = Vec::from_iter(
        (0..schema.fields().len()).filter(|&at| schema.field(at).data_type().is_numeric()),
    );
    let mut rows = vec![Vec::from_iter(schema.fields().iter().map(|field| field.name().clone()))];
    let (mut widths, mut total, mut batches) = (Vec::new(), 0, batches.fuse());
    loop {
        let batch = batches.next().transpose()?;
        if let Some(batch) = &batch {
            let (columns, options) =
                (output::flat_columns(batch)?, FormatOptions::default().with_null("NULL"));
            let formatters = columns
                .iter()
                .map(|array| ArrayFormatter::try_new(array, &options))
                .collect::<Result<Vec<_>, _>>()?;
            let row = |row| formatters.iter().map(|own| own.value(row).to_string()).collect();
            rows.extend((0..batch.num_rows()).map(row));
            total += batch.num_rows() as u64;
        }
        if rows.len() > 1000 || batch.is_none() && !rows.is_empty() {
            writeln!(sink, "{}", text::harmless(text::table_within(&mut widths, &rows, &right)))?;
            rows.clear();
        }
        if batch.is_none() {
            return Ok(sink.flush().map(|()| total)?);
        }
    }
}

/// A reader that has had enough, such as `head`, stops the query and is no failure.
struct Stdout;

impl Stdout {
    fn excuse(error: std::io::Error) -> std::io::Error {
        match error.kind() {
            ErrorKind::BrokenPipe => {
                std::io::Error::other(Carried(Error::new(Kind::Stopped, error)))
            }
            _ => error,
        }
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        std::io::stdout().write(bytes).map_err(Self::excuse)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stdout().flush().map_err(Self::excuse)
    }
}
