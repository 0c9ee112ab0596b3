//! A resource: which records make a root table, and by which rules.

use std::collections::BTreeMap;
use std::path::Path;

use encoding_rs::Encoding;
use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};

use super::toml_file::WordOr;
use crate::error::{At, Error, Result};
use crate::schema::{BOOKKEEPING, ColumnType, Contract, Mode, Naming};

#[derive(Debug, Clone)]
pub struct Resource {
    pub table: String,
    pub glob: String,
    pub matcher: GlobMatcher,
    pub format: Option<Format>,
    pub delimiter: Option<u8>,
    pub encoding: Option<&'static Encoding>,
    /// The keys that lead to the records of a JSON document.
    pub data_selector: Vec<String>,
    pub write_disposition: WriteDisposition,
    pub on_changed_file: OnChangedFile,
    pub allow_empty: bool,
    pub naming: Naming,
    /// How many levels of objects and lists are taken apart.
    pub nesting: u32,
    pub hints: Vec<Hint>,
    pub contract: Contract,
}

#[derive(Debug, Clone)]
pub struct Hint {
    pub column: String,
    pub data_type: Option<ColumnType>,
    pub nullable: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ResourceKeys {
    pub glob: Option<String>,
    pub format: Option<Format>,
    pub delimiter: Option<char>,
    pub encoding: Option<String>,
    pub data_selector: Option<String>,
    pub write_disposition: WriteDisposition,
    pub on_changed_file: OnChangedFile,
    pub allow_empty: bool,
    pub naming: Naming,
    pub max_table_nesting: Option<u32>,
    pub nested_types: NestedTypes,
    pub columns: BTreeMap<String, HintKeys>,
    pub schema_contract: Option<WordOr<Mode, Contract>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Jsonl,
    Json,
    Csv,
    Tsv,
    Parquet,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum WriteDisposition {
    #[default]
    Append,
    Replace,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum OnChangedFile {
    #[default]
    Refuse,
    Load,
    Skip,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NestedTypes {
    #[default]
    Tables,
    Json,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HintKeys {
    data_type: Option<HintType>,
    precision: Option<u8>,
    scale: Option<u8>,
    nullable: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum HintType {
    Text,
    Bigint,
    Double,
    Bool,
    Timestamp,
    Date,
    Decimal,
    Json,
}

impl Format {
    pub fn of_path(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "jsonl" | "ndjson" => Self::Jsonl,
            "json" | "geojson" => Self::Json,
            "csv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "parquet" | "parq" | "pq" => Self::Parquet,
            _ => return None,
        })
    }

    pub fn is_json(self) -> bool {
        matches!(self, Self::Json | Self::Jsonl)
    }

    /// Whether records can be added to the end of such a file.
    pub fn grows_by_lines(self) -> bool {
        matches!(self, Self::Jsonl | Self::Csv | Self::Tsv)
    }
}

impl std::fmt::Display for WriteDisposition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Resource {
    pub fn new(name: &str, keys: ResourceKeys) -> Result<Self> {
        let glob = keys.glob.ok_or_else(|| {
            Error::usage("missing key `glob`")
                .with_hint("say which files to load, as in glob = \"*.csv\"")
        })?;
        let glob = glob.trim_start_matches("./").to_owned();
        let table = keys.naming.normalize(name);
        if table.starts_with("_freshet") {
            return Err(Error::usage("table names that start with `_freshet` are reserved"));
        }
        let mut hints: Vec<Hint> = Vec::new();
        for (name, hint) in keys.columns {
            let column = keys.naming.normalize(&name);
            if BOOKKEEPING.contains(&column.as_str())
                || hints.iter().any(|hint| hint.column == column)
            {
                return Err(Error::usage(format!("column `{name}`: the name `{column}` is taken")));
            }
            let data_type = hint.data_type().at(format!("column `{name}`"))?;
            hints.push(Hint { column, data_type, nullable: hint.nullable.unwrap_or(true) });
        }
        Ok(Self {
            table,
            matcher: matcher(&glob)?,
            glob,
            format: keys.format,
            delimiter: keys.delimiter.map(delimiter).transpose()?,
            encoding: keys.encoding.as_deref().map(encoding).transpose()?,
            data_selector: selector(keys.data_selector.as_deref().unwrap_or_default())?,
            write_disposition: keys.write_disposition,
            on_changed_file: keys.on_changed_file,
            allow_empty: keys.allow_empty,
            naming: keys.naming,
            nesting: match keys.nested_types {
                NestedTypes::Tables => keys.max_table_nesting.unwrap_or(u32::MAX),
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
}

impl HintKeys {
    fn data_type(&self) -> Result<Option<ColumnType>> {
        if self.data_type != Some(HintType::Decimal) && self.precision.or(self.scale).is_some() {
            return Err(Error::usage("`precision` and `scale` go with data_type = \"decimal\""));
        }
        let Some(data_type) = self.data_type else { return Ok(None) };
        Ok(Some(match data_type {
            HintType::Text => ColumnType::Text,
            HintType::Bigint => ColumnType::Bigint,
            HintType::Double => ColumnType::Double,
            HintType::Bool => ColumnType::Bool,
            HintType::Timestamp => ColumnType::Timestamp,
            HintType::Date => ColumnType::Date,
            HintType::Json => ColumnType::Json,
            HintType::Decimal => {
                let precision = self.precision.unwrap_or(38);
                let scale = self.scale.unwrap_or(if self.precision.is_some() { 0 } else { 9 });
                if !(1..=38).contains(&precision) || scale > precision {
                    return Err(Error::usage(
                        "`precision` is 1 to 38, and `scale` at most `precision`",
                    ));
                }
                ColumnType::Decimal { precision, scale }
            }
        }))
    }
}

fn matcher(glob: &str) -> Result<GlobMatcher> {
    if glob.starts_with('/') || glob.split('/').any(|part| part == "..") {
        return Err(Error::usage("`glob` must stay inside the source folder")
            .with_hint("put the folder in the source's `url`"));
    }
    // `*.csv` also means `EXPORT.CSV`.
    let pattern = match glob.rsplit_once('.') {
        Some((stem, extension)) if extension.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
            let either =
                |letter: char| format!("[{}{}]", letter.to_lowercase(), letter.to_uppercase());
            format!("{stem}.{}", extension.chars().map(either).collect::<String>())
        }
        _ => glob.to_owned(),
    };
    match GlobBuilder::new(&pattern).literal_separator(true).build() {
        Ok(glob) => Ok(glob.compile_matcher()),
        Err(error) => Err(Error::usage(format!("`glob`: {}", error.kind()))),
    }
}

fn delimiter(letter: char) -> Result<u8> {
    let is_usable = letter.is_ascii() && !matches!(letter, '"' | '\r' | '\n');
    is_usable.then_some(letter as u8).ok_or_else(|| {
        Error::usage("`delimiter` must be one ASCII character, and neither a quote nor a line end")
    })
}

fn encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::usage("`encoding` is not a known encoding")
            .with_hint("try \"windows-1252\" or \"utf-16le\"")
    })
}

fn selector(path: &str) -> Result<Vec<String>> {
    let path = path.strip_prefix('$').unwrap_or(path);
    let path = path.strip_suffix("[*]").unwrap_or(path);
    if path.contains(['[', '*']) || path.contains("..") {
        return Err(Error::usage(
            "`data_selector` takes keys joined by dots, such as \"data.items\"",
        ));
    }
    Ok(path.split('.').filter(|key| !key.is_empty()).map(str::to_owned).collect())
}
