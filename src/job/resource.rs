//! A resource: which records make a root table, and by which rules.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Glob;
use super::choice::{Choice, Take};
use super::hint::HintKeys;
use super::reading::{DecimalMark, Footer, Format, HeaderKey, Quoting, Reading};
use super::rest::{Endpoint, EndpointKeys};
use super::toml_file::{Names, SwitchOr, WordOr};
use super::write::Stamps;
use super::{
    AfterLoad, Hint, Incremental, Intake, Size, Span, Transform, WriteDisposition, WriteRules,
};
use crate::error::{At, Error, Result};
use crate::schema::{BOOKKEEPING, Contract, Mode, Naming, is_within};

/// One `[resources.NAME]` of a job.
#[derive(Debug, Clone)]
pub struct Resource {
    /// The name of its root table.
    pub table: String,
    pub(crate) glob: String,
    pub(crate) matcher: Glob,
    pub(crate) reading: Reading,
    pub(crate) write: WriteRules,
    pub(crate) incremental: Option<Incremental>,
    pub(crate) snapshot: Option<Snapshot>,
    pub(crate) choice: Choice,
    pub(crate) transform: Option<Arc<Transform>>,
    pub(crate) on_changed_file: OnChangedFile,
    pub(crate) on_bad_file: OnBadFile,
    pub(crate) allow_empty: bool,
    pub(crate) naming: Naming,
    /// How many levels of objects and lists are taken apart.
    pub(crate) nesting: u32,
    /// Objects and lists become structs and arrays.
    pub(crate) is_native: bool,
    pub(crate) hints: Vec<Hint>,
    pub(crate) contract: Contract,
    pub(crate) intake: Intake,
    /// Its name and keys in the job file.
    declared: Arc<(String, ResourceKeys)>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResourceKeys {
    /// Which files. `*` stays within a folder, and `**` crosses folders.
    pub glob: Option<String>,
    /// By default, each file's extension tells.
    pub format: Option<Format>,
    /// What separates CSV cells. By default it is detected.
    pub delimiter: Option<char>,
    /// How many lines stand above the header. By default it is detected.
    pub skip_rows: Option<usize>,
    /// Of text without a BOM, such as "windows-1252".
    pub encoding: Option<String>,
    /// The keys that lead to the records of a JSON or XML document, such as "data.items".
    pub data_selector: Option<String>,
    /// Paths from an XML record to elements that always make a list.
    pub lists: Names,
    /// A glob for the files of a zip archive.
    pub members: Option<String>,
    /// A sheet of a workbook, a list of them, or "*" for all that are visible.
    pub sheet: Names,
    /// How a quote is written inside a quoted CSV cell. By default it is detected.
    pub quoting: Option<Quoting>,
    /// Take the cells that a CSV row lacks at its end as null.
    pub allow_short_rows: bool,
    /// Whether there is a header, or the names for a file without one. By default it is detected.
    pub header: Option<HeaderKey>,
    /// How many rows below the header are no data, such as units.
    pub skip_rows_after_header: Option<usize>,
    /// How many rows at the end are no data, or "totals" for a row that is labelled as one.
    pub skip_footer: Option<Footer>,
    /// By default it is detected.
    pub decimal_separator: Option<DecimalMark>,
    /// Such as "%d/%m/%Y", or a list. By default it is detected.
    pub date_format: Names,
    /// Cells that stand for null, such as "n/a".
    pub null_values: Names,
    /// Unless it is false, a folder such as year=2024 gives each record that column.
    pub folder_columns: Option<bool>,
    /// A column for the name of each record's file.
    pub file_column: Option<String>,
    /// A column for the name of each record's sheet.
    pub sheet_column: Option<String>,
    /// A column for each record's line or row.
    pub line_column: Option<String>,
    /// How a run's rows meet the stored ones. By default "append".
    pub write_disposition: WriteDisposition,
    /// For a file that was rewritten after it was appended. By default "refuse".
    pub on_changed_file: OnChangedFile,
    /// For a malformed file. By default "refuse".
    pub on_bad_file: OnBadFile,
    /// Let a run with no file or no record empty the tables that it replaces, or close all their versions.
    pub allow_empty: bool,
    /// Which letters names keep. By default "unicode", or "dlt" in a dataset from dlt.
    #[serde(rename = "naming")]
    pub given_naming: Option<Naming>,
    #[serde(skip)]
    pub naming: Naming,
    /// How many levels of objects and lists are taken apart. The rest is stored as JSON.
    pub max_table_nesting: Option<u32>,
    /// What objects and lists become. By default "tables".
    pub nested_types: NestedTypes,
    /// Types and `nullable` for columns of the root table.
    pub columns: BTreeMap<String, HintKeys>,
    /// Which schema changes are allowed. By default "evolve", which allows all.
    pub schema_contract: Option<WordOr<Mode, Contract>>,
    /// The columns by which records match stored rows.
    pub primary_key: Names,
    /// A run swaps all stored rows whose key occurs in it, such as a day or a batch.
    pub merge_key: Names,
    /// With "replace": a run swaps the rows from its least to its greatest value in this column.
    pub range: Option<String>,
    /// Which of a run's records with one key wins, as in "updated_at desc".
    pub dedup_sort: Option<String>,
    /// A column that marks a record as a deletion.
    pub hard_delete: Option<String>,
    /// Stamp `__deleted_at` in place of removing a row.
    pub soft_delete: bool,
    /// Columns that keep the value they were inserted with.
    pub update_exclude: Names,
    /// Columns whose change alone does not update a row.
    pub compare_exclude: Names,
    /// Add columns for when a row was written: true, or a table of names for them.
    pub audit_columns: SwitchOr<Stamps>,
    /// Whether all files together hold all records, or each new delivery does.
    pub snapshot: Option<Snapshot>,
    /// A cursor, which lets only newer records through.
    pub incremental: Option<Incremental>,
    /// The partition columns of a Delta table.
    pub partition_by: Names,
    /// A merge hides rows in place of rewriting their files. Some readers cannot read that.
    pub deletion_vectors: bool,
    /// Only these columns are loaded.
    #[serde(alias = "included_columns")]
    pub include: Names,
    /// These columns are left out.
    #[serde(alias = "excluded_columns")]
    pub exclude: Names,
    /// New names for columns, by their old ones.
    pub rename: BTreeMap<String, String>,
    /// A SQL condition that picks records.
    pub filter: Option<String>,
    /// Columns, each with the SQL expression that computes it.
    pub derive: BTreeMap<String, String>,
    /// With `derive`: let what is fetched wait on disk, and not in memory.
    pub spool_to_disk: bool,
    /// Names or patterns. `*` stands for all other columns.
    pub column_order: Names,
    /// A file must have been still for this long, such as "2m".
    pub settle: Option<Span>,
    /// Load the whole lines of a JSONL or CSV file that stays open.
    pub follow: bool,
    /// A file waits for a marker that is at least as new, such as "_SUCCESS" or "{name}.done".
    pub marker: Option<String>,
    /// What becomes of a loaded file. By default "keep".
    pub after_load: AfterLoad,
    /// Cuts a backlog into steps of this many files.
    pub max_files_per_run: Option<NonZeroUsize>,
    /// Cuts a backlog into steps of this size, such as "500 MB".
    pub max_bytes_per_run: Option<Size>,
    /// For an API: the path, or the keys of the request.
    pub endpoint: Option<WordOr<String, Box<EndpointKeys>>>,
    /// For an API: fields of the parent's record that each record gets.
    pub include_from_parent: Names,
    /// For an API: false fetches a parent without loading it.
    pub selected: Option<bool>,
    /// dlt's key, for what is always so.
    pub parallelized: bool,
    /// The source's table. By default the resource's name.
    pub table: Option<String>,
    /// For a database: the table's schema.
    pub schema: Option<String>,
    /// A SELECT, in place of a table.
    pub query: Option<String>,
    /// For a Delta source: read the changes since the version that was last read.
    pub change_data_feed: bool,
    /// For a program: more arguments.
    pub args: Vec<String>,
    /// For a Singer tap: the stream's name or id. By default the resource's name.
    pub stream: Option<String>,
    /// The `endpoint`, once it is validated.
    #[serde(skip)]
    pub request: Option<Arc<Endpoint>>,
    /// Other resources make a request for each of its records.
    #[serde(skip)]
    pub has_dependents: bool,
    /// Its `exclude` is that of `resource_defaults`, and may be meant for other tables.
    #[serde(skip)]
    pub shares_exclude: bool,
    /// The source has yet to say what the primary key is.
    #[serde(skip)]
    pub awaits_key: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum OnChangedFile {
    #[default]
    Refuse,
    Load,
    Skip,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NestedTypes {
    #[default]
    Tables,
    Json,
    Native,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum OnBadFile {
    #[default]
    Refuse,
    Skip,
}

/// Which files make up an scd2 snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Snapshot {
    AllFiles,
    NewFiles,
}

impl ResourceKeys {
    /// One that is set, and that only means something for files.
    pub(super) fn file_key(&self) -> Option<&'static str> {
        let keys = [
            ("glob", self.glob.is_some()),
            ("format", self.format.is_some()),
            ("delimiter", self.delimiter.is_some()),
            ("skip_rows", self.skip_rows.is_some()),
            ("encoding", self.encoding.is_some()),
            ("data_selector", self.data_selector.is_some()),
            ("lists", !self.lists.0.is_empty()),
            ("members", self.members.is_some()),
            ("sheet", !self.sheet.0.is_empty()),
            ("quoting", self.quoting.is_some()),
            ("allow_short_rows", self.allow_short_rows),
            ("header", self.header.is_some()),
            ("skip_rows_after_header", self.skip_rows_after_header.is_some()),
            ("skip_footer", self.skip_footer.is_some()),
            ("decimal_separator", self.decimal_separator.is_some()),
            ("date_format", !self.date_format.0.is_empty()),
            ("null_values", !self.null_values.0.is_empty()),
            ("folder_columns", self.folder_columns.is_some()),
            ("file_column", self.file_column.is_some()),
            ("sheet_column", self.sheet_column.is_some()),
            ("line_column", self.line_column.is_some()),
            ("on_changed_file", self.on_changed_file != OnChangedFile::default()),
            ("on_bad_file", self.on_bad_file != OnBadFile::default()),
            ("snapshot", self.snapshot.is_some()),
            ("settle", self.settle.is_some()),
            ("follow", self.follow),
            ("marker", self.marker.is_some()),
            ("after_load", self.after_load != AfterLoad::Keep),
            ("max_files_per_run", self.max_files_per_run.is_some()),
            ("max_bytes_per_run", self.max_bytes_per_run.is_some()),
        ];
        keys.into_iter().find_map(|(key, is_set)| is_set.then_some(key))
    }
}

impl Resource {
    pub(crate) fn new(name: &str, mut keys: ResourceKeys) -> Result<Self> {
        keys.naming = keys.given_naming.unwrap_or(keys.naming);
        let declared = Arc::new((name.to_owned(), keys.clone()));
        let glob = keys.glob.as_ref().ok_or_else(|| {
            Error::usage("missing key `glob`")
                .with_hint("say which files to load, as in glob = \"*.csv\"")
        })?;
        let glob = glob.trim_start_matches("./").to_owned();
        let table = keys.naming.normalize(name);
        if table.starts_with("_freshet") {
            return Err(Error::usage("table names that start with `_freshet` are reserved"));
        }
        let (mut write, mut choice) = (WriteRules::new(&keys)?, Choice::new(&keys));
        let transform = Transform::new(&keys)?.map(Arc::new);
        let derived = || transform.iter().flat_map(|transform| transform.derived());
        // `a.b` may be one key, or a key inside another.
        let flat = Vec::from_iter(keys.derive.keys().map(|name| keys.naming.normalize(name)));
        derived()
            .chain(flat.iter().map(String::as_str))
            .for_each(|column| choice.leave_out(column));
        let reading = Reading::new(&keys)?;
        // The same record in a later file is no change.
        let places = reading.place_columns().filter(|&name| !write.keys().any(|key| key == name));
        write.compare_exclude.extend(Vec::from_iter(places.cloned()));
        if let Some(name) = write
            .keys()
            .chain(&write.dedup_sort)
            .chain(&write.hard_delete)
            .find(|name| !choice.gives(name) && !derived().any(|own| is_within(name, own)))
        {
            return Err(Error::usage(format!(
                "the job needs the column `{name}`, which `include`, `exclude` or `rename` takes away"
            )));
        }
        let mut hints: Vec<Hint> = Vec::new();
        for (name, hint) in &keys.columns {
            let column = keys.naming.normalize(name);
            if BOOKKEEPING.contains(&column.as_str())
                || hints.iter().any(|hint| hint.column == column)
            {
                return Err(Error::usage(format!("column `{name}`: the name `{column}` is taken")));
            }
            hints.push(Hint::new(column, hint, keys.naming).at(format!("column `{name}`"))?);
        }
        if let Some(name) = derived().find(|name| is_reserved(name, &reading, &write)) {
            return Err(Error::usage(format!("`derive`: the name `{name}` is taken")));
        }
        Ok(Self {
            transform,
            declared,
            intake: Intake::new(&keys, &write)?,
            table,
            matcher: Glob::new(&glob)?,
            glob,
            reading,
            incremental: keys
                .incremental
                .map(|given| given.validated(keys.naming, &write))
                .transpose()?,
            write,
            choice,
            snapshot: keys.snapshot,
            is_native: keys.nested_types == NestedTypes::Native,
            on_changed_file: keys.on_changed_file,
            on_bad_file: keys.on_bad_file,
            allow_empty: keys.allow_empty,
            naming: keys.naming,
            nesting: match keys.nested_types {
                NestedTypes::Tables | NestedTypes::Native => {
                    keys.max_table_nesting.unwrap_or(u32::MAX)
                }
                NestedTypes::Json => 0,
            },
            hints,
            contract: match keys.schema_contract {
                None => Contract::default(),
                Some(WordOr::Word(mode)) => Contract::all(mode),
                Some(WordOr::Table(contract)) => contract,
            },
        })
    }

    /// As the job file spells it.
    pub fn name(&self) -> &str {
        &self.declared.0
    }

    pub(crate) fn keys(&self) -> &ResourceKeys {
        &self.declared.1
    }

    pub(crate) fn with(&self, change: impl FnOnce(&mut ResourceKeys)) -> Result<Self> {
        let mut keys = self.keys().clone();
        change(&mut keys);
        Self::new(self.name(), keys).at(format!("resource `{}`", self.name()))
    }

    /// With the primary key that the source names, if the job needs one and has none.
    pub(crate) fn with_key(&self, key: Vec<String>) -> Result<Self> {
        let is_given = |name: &String| {
            let column = self.column_of(name);
            self.derives(&column) || self.takes_column(name) && self.choice.gives(&column)
        };
        let is_needed = self.write.primary_key.is_empty()
            && (self.write.merge_key.is_empty()
                || key.iter().all(|name| self.write.merge_key.contains(&self.column_of(name))))
            && (self.write.is_selective() || self.incremental.is_some());
        self.with(|keys| {
            keys.awaits_key = false;
            if is_needed && key.iter().all(is_given) {
                keys.primary_key.0 = key.iter().map(|name| self.column_of(name)).collect();
            }
        }).map_err(|error| error.with_hint("the source names no primary key among the columns that are read; declare the resource with a `primary_key` or another `write_disposition`, or leave it out"))
    }

    /// Whether a table's column is read. Those that freshet fills itself must be renamed for that.
    pub(crate) fn takes_column(&self, name: &str) -> bool {
        let path = self.naming.normalize(name);
        let is_needed = |transform: &Arc<Transform>| transform.reads(&self.column_of(name));
        (self.choice.take(&path) != Take::Nothing || self.transform.as_ref().is_some_and(is_needed))
            && (self.choice.new_name(&path).is_some()
                || !self.reserves(&path) && !self.reserves(name))
    }

    /// Whether `derive` fills this column, or the one that it lies in.
    pub(crate) fn derives(&self, column: &str) -> bool {
        self.transform.iter().flat_map(|own| own.derived()).any(|own| is_within(column, own))
    }

    /// Whether what is fetched for it may hold values that must never reach a disk.
    pub(crate) fn is_confidential(&self) -> bool {
        !self.keys().derive.is_empty() && !self.keys().spool_to_disk
    }

    /// The resource that reads just the columns which `filter` and `derive` go by.
    pub(crate) fn of_inputs(&self, inputs: &[String]) -> Self {
        Self {
            choice: self.choice.only(inputs),
            transform: None,
            write: WriteRules::default(),
            incremental: None,
            hints: Vec::new(),
            contract: Contract::default(),
            nesting: u32::MAX,
            ..self.clone()
        }
    }

    /// The name of the column that a source's column goes to.
    pub(crate) fn column_of(&self, name: &str) -> String {
        let path = self.naming.normalize(name);
        self.choice.new_name(&path).unwrap_or(path)
    }

    pub(crate) fn parent(&self) -> Option<&str> {
        self.keys().request.as_ref()?.parent.as_deref()
    }

    pub(crate) fn is_backfill(&self) -> bool {
        self.incremental.as_ref().is_some_and(|keys| keys.end_value.is_some())
    }

    pub(crate) fn is_selected(&self) -> bool {
        self.keys().selected != Some(false)
    }

    /// For rows that freshet appends itself, to a table of exactly this name.
    pub(crate) fn internal(table: &str, hints: Vec<Hint>) -> Result<Self> {
        let keys = ResourceKeys { glob: Some(String::new()), ..ResourceKeys::default() };
        Ok(Self { table: table.to_owned(), hints, ..Self::new("internal", keys)? })
    }

    /// Whether a file at this path in the source is input.
    pub(crate) fn takes(&self, path: &str) -> bool {
        (self.matcher.is_match(path) || self.before_rotation(path).is_some())
            && !self.intake.is_marker(path)
    }

    /// For a followed log that `.1` or `-20270105` has taken out of the glob, the name that it had.
    pub(crate) fn before_rotation<'a>(&self, path: &'a str) -> Option<&'a str> {
        let name =
            path.trim_end_matches(|letter: char| letter.is_ascii_digit() || "-._".contains(letter));
        Some(name).filter(|name| {
            self.intake.follow && !self.matcher.is_match(path) && self.matcher.is_match(name)
        })
    }

    /// Whether freshet fills the column of this name itself.
    pub(crate) fn reserves(&self, name: &str) -> bool {
        is_reserved(name, &self.reading, &self.write)
    }

    /// Names the resource's ledger. A backfill has its own, so it reads each file once more.
    pub(crate) fn ledger_name(&self) -> String {
        match &self.incremental {
            Some(Incremental { initial_value, end_value: Some(end), .. }) => {
                format!(
                    "{} from {} to {end}",
                    self.table,
                    initial_value.as_deref().unwrap_or("the start")
                )
            }
            _ => self.table.clone(),
        }
    }
}

fn is_reserved(name: &str, reading: &Reading, write: &WriteRules) -> bool {
    BOOKKEEPING.contains(&name)
        || reading.place_columns().any(|column| column == name)
        || write.stamps.all().any(|stamp| stamp.to_lowercase() == name.to_lowercase())
}
