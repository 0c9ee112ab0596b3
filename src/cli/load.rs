//! `freshet load`: a job made from the command line. Its ledger belongs to the destination table.

use std::path::{Path, PathBuf};

use crate::error::{At, Error, Result};
use crate::job::{
    Format, Job, Names, OnBadFile, OnChangedFile, Project, Resource, ResourceKeys, SourceConfig,
    Trigger, WriteDisposition,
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
    #[arg(long, value_enum, default_value_t)]
    write_disposition: WriteDisposition,
    /// The columns by which `merge` matches rows
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    primary_key: Vec<String>,
    /// The columns by which `merge` swaps rows, or `scd2` closes them
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    merge_key: Vec<String>,
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    partition_by: Vec<String>,
    /// [default: by each file's extension]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// The keys that lead to the records of a JSON document, such as data.items
    #[arg(long, value_name = "PATH")]
    data_selector: Option<String>,
    /// What separates CSV cells [default: detected]
    #[arg(long)]
    delimiter: Option<char>,
    /// How many lines stand above a CSV header [default: detected]
    #[arg(long, value_name = "LINES")]
    skip_rows: Option<usize>,
    /// Of text without a BOM [default: utf-8]
    #[arg(long)]
    encoding: Option<String>,
    /// What to do with a file that was rewritten after it was loaded
    #[arg(long, value_enum, default_value_t)]
    on_changed_file: OnChangedFile,
    /// What to do with a malformed file
    #[arg(long, value_enum, default_value_t)]
    on_bad_file: OnBadFile,
    /// Forget what was loaded, and swap the table's rows for those of these files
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
        on_bad_file: arguments.on_bad_file,
        primary_key: Names(arguments.primary_key),
        merge_key: Names(arguments.merge_key),
        partition_by: Names(arguments.partition_by),
        ..Default::default()
    };
    let resource = Resource::new(&table, keys)?;
    let destination =
        project.destination(&arguments.to, arguments.dataset, arguments.credentials.as_deref())?;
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
    let mut stems: Vec<_> = paths.iter().filter_map(|path| path.file_stem()).collect();
    stems.dedup();
    match stems[..] {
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
