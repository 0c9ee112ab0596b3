//! `freshet load`: a job made from the command line. Its ledger belongs to the destination table.

use std::path::{Path, PathBuf};

use crate::error::{At, Error, Result};
use crate::job::{
    DecimalMark, Footer, Format, HeaderKey, Job, Names, OnBadFile, OnChangedFile, Project, Quoting,
    Resource, ResourceKeys, SourceConfig, Trigger, WriteDisposition, without_compression,
};
use crate::run::Options;
use crate::state::State;

#[derive(clap::Args)]
pub struct Arguments {
    /// Files or folders, or `-` for JSONL on standard input
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// A folder, a cloud URL, or a destination in freshet.toml; the table lies at URL/DATASET/TABLE
    #[arg(long, value_name = "URL")]
    to: String,
    /// For a cloud URL: a type such as azure_cli, or a table as in a job file
    #[arg(long)]
    credentials: Option<String>,
    /// [default: main]
    #[arg(long)]
    dataset: Option<String>,
    /// [default: the name of the file or folder]
    #[arg(long)]
    table: Option<String>,
    /// How these rows meet the stored ones
    #[arg(long, value_enum, default_value_t)]
    write_disposition: WriteDisposition,
    /// The columns by which `merge` matches rows
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    primary_key: Vec<String>,
    /// The columns by which `merge` swaps rows, or `scd2` closes them
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    merge_key: Vec<String>,
    /// The partition columns of a new table
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    partition_by: Vec<String>,
    /// [default: by each file's extension]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// The keys that lead to the records of a JSON or XML document, such as data.items
    #[arg(long, value_name = "PATH")]
    data_selector: Option<String>,
    /// What separates CSV cells [default: detected]
    #[arg(long)]
    delimiter: Option<char>,
    /// How many lines stand above the header [default: detected]
    #[arg(long, value_name = "LINES")]
    skip_rows: Option<usize>,
    /// How a quote is written inside a quoted CSV cell [default: detected]
    #[arg(long, value_enum)]
    quoting: Option<Quoting>,
    /// Take the cells that a CSV row lacks at its end as null
    #[arg(long)]
    allow_short_rows: bool,
    /// Whether there is a header: true, false, or names for a file without one [default: detected]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    header: Vec<String>,
    /// How many rows below the header are no data, such as units
    #[arg(long, value_name = "ROWS")]
    skip_rows_after_header: Option<usize>,
    /// How many rows at the end are no data, or `totals` for a row that is labelled as one
    #[arg(long, value_name = "ROWS")]
    skip_footer: Option<Footer>,
    /// [default: detected]
    #[arg(long, value_enum)]
    decimal_separator: Option<DecimalMark>,
    /// Such as %d/%m/%Y; may be given more than once [default: detected]
    #[arg(long, value_name = "FORMAT")]
    date_format: Vec<String>,
    /// Cells that stand for null, such as n/a
    #[arg(long, value_name = "WORDS", value_delimiter = ',', allow_hyphen_values = true)]
    null_values: Vec<String>,
    /// A sheet of a workbook, or * for all; may be given more than once [default: detected]
    #[arg(long, value_name = "NAME")]
    sheet: Vec<String>,
    /// Which files of a zip archive
    #[arg(long, value_name = "GLOB")]
    members: Option<String>,
    /// A column for the name of each record's file
    #[arg(long, value_name = "NAME")]
    file_column: Option<String>,
    /// A column for the name of its sheet
    #[arg(long, value_name = "NAME")]
    sheet_column: Option<String>,
    /// A column for its line or row
    #[arg(long, value_name = "NAME")]
    line_column: Option<String>,
    /// Of text without a BOM [default: detected in CSV, else utf-8]
    #[arg(long)]
    encoding: Option<String>,
    /// What to do with a file that was rewritten after it was loaded
    #[arg(long, value_enum, default_value_t)]
    on_changed_file: OnChangedFile,
    /// What to do with a malformed file
    #[arg(long, value_enum, default_value_t)]
    on_bad_file: OnBadFile,
    /// Forget what was loaded, and swap all the table's rows, even scd2 history, for those of these files
    #[arg(long)]
    full_refresh: bool,
    /// Show the tables and schema changes, and commit nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn files(project: &Project, arguments: Arguments, json: bool) -> Result<()> {
    let Arguments {
        files,
        write_disposition,
        format,
        data_selector,
        delimiter,
        encoding,
        on_changed_file,
        ..
    } = arguments;
    let is_piped = files.iter().any(|file| file == Path::new("-"));
    if is_piped && files.len() > 1 {
        return Err(Error::usage("`-` cannot be loaded together with files"));
    }
    let paths = files.iter().filter(|_| !is_piped).map(|file| {
        project.root.join(file).canonicalize().map_err(Error::usage).at(file.display())
    });
    let mut paths: Vec<PathBuf> = paths.collect::<Result<_>>()?;
    paths.sort();
    paths.dedup();
    let table = match arguments.table {
        Some(table) => table,
        None if is_piped => "stdin".to_owned(),
        None => shared_stem(&paths)?,
    };
    let format = format.or(is_piped.then_some(Format::Jsonl));
    let glob = Some("**".to_owned());
    let keys = ResourceKeys {
        glob,
        format,
        delimiter,
        encoding,
        data_selector,
        write_disposition,
        on_changed_file,
        skip_rows: arguments.skip_rows,
        header: match &arguments.header[..] {
            [] => None,
            [word] if word == "true" || word == "false" => Some(HeaderKey::IsThere(word == "true")),
            _ => Some(HeaderKey::Names(arguments.header)),
        },
        skip_rows_after_header: arguments.skip_rows_after_header,
        skip_footer: arguments.skip_footer,
        quoting: arguments.quoting,
        allow_short_rows: arguments.allow_short_rows,
        decimal_separator: arguments.decimal_separator,
        date_format: Names(arguments.date_format),
        null_values: Names(arguments.null_values),
        sheet: Names(arguments.sheet),
        members: arguments.members,
        file_column: arguments.file_column,
        sheet_column: arguments.sheet_column,
        line_column: arguments.line_column,
        on_bad_file: arguments.on_bad_file,
        primary_key: Names(arguments.primary_key),
        merge_key: Names(arguments.merge_key),
        partition_by: Names(arguments.partition_by),
        ..Default::default()
    };
    let resource = Resource::new(&table, keys)?;
    let destination =
        project.destination(&arguments.to, arguments.dataset, arguments.credentials.as_deref())?;
    destination.check_resource(&resource)?;
    let spool = is_piped.then(|| spool_input(&project.state)).transpose()?;
    let source = spool
        .as_ref()
        .map_or(SourceConfig::Files(paths), |spool| SourceConfig::Piped(spool.to_path_buf()));
    let summary = format!("could not load `{}`", resource.table);
    // No job file can have this name.
    let name = format!("_load.{}", resource.table);
    // There is no job file for `freshet packages` to go by, so a package must not stay stuck.
    let (trigger, resources) = (Trigger::default(), vec![resource]);
    let job = Job {
        name,
        trigger,
        source,
        destination,
        resources,
        spark: None,
        digest: 0,
        auto_abort_on_terminal_error: true,
        secrets: Default::default(),
    };
    let options = Options {
        dry_run: arguments.dry_run,
        full_refresh: arguments.full_refresh.then(Vec::new),
        ..Options::default()
    };
    super::run::run_and_report(project, &job, &options, json)
        .map_err(|error| error.with_summary(summary))
}

fn shared_stem(paths: &[PathBuf]) -> Result<String> {
    let stem = |path: &PathBuf| {
        let name = path.file_name()?.to_string_lossy();
        Some(Path::new(without_compression(&name)).file_stem()?.to_owned())
    };
    let mut stems: Vec<_> = paths.iter().filter_map(stem).collect();
    stems.dedup();
    match &stems[..] {
        [stem] => Ok(stem.to_string_lossy().into_owned()),
        _ => Err(Error::usage("the files have different names")
            .with_hint("name their table with --table")),
    }
}

/// The normaliser may read its input twice, which a pipe cannot give.
fn spool_input(state: &Path) -> Result<tempfile::TempPath> {
    let mut spool = State::spool(state)?;
    std::io::copy(&mut std::io::stdin().lock(), spool.as_file_mut()).at("standard input")?;
    Ok(spool.into_temp_path())
}
