//! A resource: which records make a root table, and by which rules.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Glob;
use super::choice::{Choice, Take};
use super::hint::HintKeys;
use super::reading::{DecimalMark, Format, HeaderKey, Quoting, Reading};
use super::rest::{Endpoint, EndpointKeys};
use super::toml_file::{Names, SwitchOr, WordOr};
use super::write::Stamps;
use super::{
    AfterLoad, Hint, Incremental, Intake, Size, Span, Transform, WriteDisposition, WriteRules,
};
use crate::error::{At, Error, Result};
use crate::schema::{BOOKKEEPING, Contract, Mode, Naming, is_within};

#[derive(Debug, Clone)]
pub struct Resource {
    pub table: String,
    pub glob: String,
    pub matcher: Glob,
    pub reading: Reading,
    pub write: WriteRules,
    pub incremental: Option<Incremental>,
    pub snapshot: Option<Snapshot>,
    pub choice: Choice,
    pub transform: Option<Arc<Transform>>,
    pub on_changed_file: OnChangedFile,
    pub on_bad_file: OnBadFile,
    pub allow_empty: bool,
    pub naming: Naming,
    /// How many levels of objects and lists are taken apart.
    pub nesting: u32,
    /// Objects and lists become structs and arrays.
    pub is_native: bool,
    pub hints: Vec<Hint>,
    pub contract: Contract,
    pub intake: Intake,
    /// Its name and keys in the job file.
    declared: Arc<(String, ResourceKeys)>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResourceKeys {
    pub glob: Option<String>,
    pub format: Option<Format>,
    pub delimiter: Option<char>,
    pub skip_rows: Option<usize>,
    pub encoding: Option<String>,
    pub data_selector: Option<String>,
    pub lists: Names,
    pub members: Option<String>,
    pub sheet: Names,
    pub quoting: Option<Quoting>,
    pub allow_short_rows: bool,
    pub header: Option<HeaderKey>,
    pub skip_rows_after_header: Option<usize>,
    pub skip_footer: Option<usize>,
    pub decimal_separator: Option<DecimalMark>,
    pub date_format: Names,
    pub null_values: Names,
    pub folder_columns: Option<bool>,
    pub file_column: Option<String>,
    pub sheet_column: Option<String>,
    pub line_column: Option<String>,
    pub write_disposition: WriteDisposition,
    pub on_changed_file: OnChangedFile,
    pub on_bad_file: OnBadFile,
    pub allow_empty: bool,
    #[serde(rename = "naming")]
    pub given_naming: Option<Naming>,
    #[serde(skip)]
    pub naming: Naming,
    pub max_table_nesting: Option<u32>,
    pub nested_types: NestedTypes,
    pub columns: BTreeMap<String, HintKeys>,
    pub schema_contract: Option<WordOr<Mode, Contract>>,
    pub primary_key: Names,
    pub merge_key: Names,
    pub range: Option<String>,
    pub dedup_sort: Option<String>,
    pub hard_delete: Option<String>,
    pub soft_delete: bool,
    pub update_exclude: Names,
    pub compare_exclude: Names,
    pub audit_columns: SwitchOr<Stamps>,
    pub snapshot: Option<Snapshot>,
    pub incremental: Option<Incremental>,
    pub partition_by: Names,
    pub deletion_vectors: bool,
    #[serde(alias = "included_columns")]
    pub include: Names,
    #[serde(alias = "excluded_columns")]
    pub exclude: Names,
    pub rename: BTreeMap<String, String>,
    pub filter: Option<String>,
    pub derive: BTreeMap<String, String>,
    pub spool_to_disk: bool,
    pub column_order: Names,
    pub settle: Option<Span>,
    pub follow: bool,
    pub marker: Option<String>,
    pub after_load: AfterLoad,
    pub max_files_per_run: Option<NonZeroUsize>,
    pub max_bytes_per_run: Option<Size>,
    pub endpoint: Option<WordOr<String, Box<EndpointKeys>>>,
    pub include_from_parent: Names,
    pub selected: Option<bool>,
    /// dlt's key, for what is always so.
    pub parallelized: bool,
    pub table: Option<String>,
    pub schema: Option<String>,
    pub query: Option<String>,
    pub change_data_feed: bool,
    pub args: Vec<String>,
    pub stream: Option<String>,
    /// The `endpoint`, once it is validated.
    #[serde(skip)]
    pub request: Option<Arc<Endpoint>>,
    /// Other resources make a request for each of its records.
    #[serde(skip)]
    pub has_dependents: bool,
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
    pub fn new(name: &str, mut keys: ResourceKeys) -> Result<Self> {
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

    pub fn keys(&self) -> &ResourceKeys {
        &self.declared.1
    }

    pub fn with(&self, change: impl FnOnce(&mut ResourceKeys)) -> Result<Self> {
        let mut keys = self.keys().clone();
        change(&mut keys);
        Self::new(self.name(), keys).at(format!("resource `{}`", self.name()))
    }

    /// With the primary key that the source names, if the job needs one and has none.
    pub fn with_key(&self, key: Vec<String>) -> Result<Self> {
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
    pub fn takes_column(&self, name: &str) -> bool {
        let path = self.naming.normalize(name);
        let is_needed = |transform: &Arc<Transform>| transform.reads(&self.column_of(name));
        (self.choice.take(&path) != Take::Nothing || self.transform.as_ref().is_some_and(is_needed))
            && (self.choice.new_name(&path).is_some()
                || !self.reserves(&path) && !self.reserves(name))
    }

    /// Whether `derive` fills this column, or the one that it lies in.
    pub fn derives(&self, column: &str) -> bool {
        self.transform.iter().flat_map(|own| own.derived()).any(|own| is_within(column, own))
    }

    /// Whether what is fetched for it may hold values that must never reach a disk.
    pub fn is_confidential(&self) -> bool {
        !self.keys().derive.is_empty() && !self.keys().spool_to_disk
    }

    /// The resource that reads just the columns which `filter` and `derive` go by.
    pub fn of_inputs(&self, inputs: &[String]) -> Self {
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
    pub fn column_of(&self, name: &str) -> String {
        let path = self.naming.normalize(name);
        self.choice.new_name(&path).unwrap_or(path)
    }

    pub fn parent(&self) -> Option<&str> {
        self.keys().request.as_ref()?.parent.as_deref()
    }

    pub fn is_backfill(&self) -> bool {
        self.incremental.as_ref().is_some_and(|keys| keys.end_value.is_some())
    }

    pub fn is_selected(&self) -> bool {
        self.keys().selected != Some(false)
    }

    /// For rows that freshet appends itself, to a table of exactly this name.
    pub fn internal(table: &str, hints: Vec<Hint>) -> Result<Self> {
        let keys = ResourceKeys { glob: Some(String::new()), ..ResourceKeys::default() };
        Ok(Self { table: table.to_owned(), hints, ..Self::new("internal", keys)? })
    }

    /// Whether a file at this path in the source is input.
    pub fn takes(&self, path: &str) -> bool {
        (self.matcher.is_match(path) || self.before_rotation(path).is_some())
            && !self.intake.is_marker(path)
    }

    /// For a followed log that `.1` or `-20270105` has taken out of the glob, the name that it had.
    pub fn before_rotation<'a>(&self, path: &'a str) -> Option<&'a str> {
        let name =
            path.trim_end_matches(|letter: char| letter.is_ascii_digit() || "-._".contains(letter));
        Some(name).filter(|name| {
            self.intake.follow && !self.matcher.is_match(path) && self.matcher.is_match(name)
        })
    }

    /// Whether freshet fills the column of this name itself.
    pub fn reserves(&self, name: &str) -> bool {
        is_reserved(name, &self.reading, &self.write)
    }

    /// Names the resource's ledger. A backfill has its own, so it reads each file once more.
    pub fn ledger_name(&self) -> String {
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
