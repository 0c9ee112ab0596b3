//! How a resource's files are read. What the job leaves open is detected in each file.

use std::fmt::Write;

use chrono::NaiveDate;
use chrono::format::{Item, StrftimeItems};
use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Glob, ResourceKeys};
use crate::error::{At, Error, Result};
use crate::schema::time::parse_date;

/// The most rows that `skip_footer` and `skip_rows_after_header` take.
pub const MAX_SKIPPED_ROWS: usize = 100;

#[derive(Debug, Clone)]
pub struct Reading {
    pub format: Option<Format>,
    pub encoding: Option<&'static Encoding>,
    /// The keys or elements that lead to the records of a document.
    pub data_selector: Vec<String>,
    /// Paths from an XML record to elements that always make a list.
    pub lists: Vec<String>,
    pub members: Option<Glob>,
    pub sheets: Vec<String>,
    pub delimiter: Option<u8>,
    pub quoting: Option<Quoting>,
    pub allow_short_rows: bool,
    pub header: Option<HeaderKey>,
    pub skip_rows: Option<usize>,
    pub skip_rows_after_header: Option<usize>,
    pub skip_footer: Option<Footer>,
    pub decimal_separator: Option<DecimalMark>,
    pub date_formats: Vec<Vec<Item<'static>>>,
    /// That of `date_formats`, which also holds for dates that they do not spell.
    pub date_order: Option<DateOrder>,
    pub null_values: Vec<String>,
    pub folder_columns: bool,
    pub file_column: Option<String>,
    pub sheet_column: Option<String>,
    pub line_column: Option<String>,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Jsonl,
    Json,
    Csv,
    Tsv,
    Parquet,
    /// Any workbook: xlsx, xlsb, xls or ods
    #[serde(alias = "xlsx", alias = "xls", alias = "ods")]
    #[value(aliases = ["xlsx", "xls", "ods"])]
    Excel,
    Xml,
    Avro,
    Arrow,
    /// Its files have formats of their own.
    #[serde(skip)]
    #[value(skip)]
    Zip,
}

/// How a quote is written inside a quoted CSV cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Quoting {
    Double,
    Backslash,
    /// No cell is quoted, and every quote is text
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`skip_footer` takes \"totals\", or a whole number without quotes")]
pub enum Footer {
    Rows(usize),
    Totals(Totals),
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Totals {
    Totals,
}

impl std::str::FromStr for Footer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "totals" => Ok(Self::Totals(Totals::Totals)),
            rows => rows.parse().map(Self::Rows).or(Err("it takes `totals` or a whole number")),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "true, false, or a list of names for a file that has no header")]
pub enum HeaderKey {
    IsThere(bool),
    Names(Vec<String>),
}

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
pub enum DecimalMark {
    #[serde(rename = ".")]
    #[value(name = ".")]
    Point,
    #[serde(rename = ",")]
    #[value(name = ",")]
    Comma,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl Format {
    pub const HINT: &str =
        "set `format` to jsonl, json, csv, tsv, parquet, excel, xml, avro or arrow";

    pub fn of_name(name: &str) -> Option<Self> {
        let (_, extension) = without_compression(name).rsplit_once('.')?;
        Some(match extension.to_ascii_lowercase().as_str() {
            "jsonl" | "ndjson" => Self::Jsonl,
            "json" | "geojson" => Self::Json,
            "csv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "parquet" | "parq" | "pq" => Self::Parquet,
            "xlsx" | "xlsm" | "xlsb" | "xls" | "ods" => Self::Excel,
            "xml" => Self::Xml,
            "avro" => Self::Avro,
            "arrow" | "arrows" | "feather" | "ipc" => Self::Arrow,
            "zip" => Self::Zip,
            _ => return None,
        })
    }

    /// Whether its records may nest, and so get row ids.
    pub fn has_documents(self) -> bool {
        matches!(self, Self::Json | Self::Jsonl | Self::Xml)
    }

    pub fn is_text(self) -> bool {
        self.has_documents() || self.grows_by_lines()
    }

    /// Whether records can be added to the end of such a file.
    pub fn grows_by_lines(self) -> bool {
        matches!(self, Self::Jsonl | Self::Csv | Self::Tsv)
    }
}

/// `a.csv` for `a.csv.gz`.
pub fn without_compression(name: &str) -> &str {
    let is_compression = |extension: &str| {
        ["gz", "gzip", "zst", "zstd", "bz2"].iter().any(|own| own.eq_ignore_ascii_case(extension))
    };
    name.rsplit_once('.').filter(|(_, last)| is_compression(last)).map_or(name, |(stem, _)| stem)
}

impl Reading {
    pub(super) fn new(keys: &ResourceKeys) -> Result<Self> {
        if matches!(keys.skip_footer, Some(Footer::Rows(rows)) if rows > MAX_SKIPPED_ROWS)
            || keys.skip_rows_after_header > Some(MAX_SKIPPED_ROWS)
        {
            return Err(Error::usage(format!(
                "`skip_footer` and `skip_rows_after_header` take at most {MAX_SKIPPED_ROWS} rows"
            )));
        }
        if keys.header == Some(HeaderKey::Names(Vec::new())) {
            return Err(Error::usage("`header` names no column"));
        }
        let column = |name: &Option<String>| name.as_ref().map(|name| keys.naming.normalize(name));
        let formats = &keys.date_format.0;
        let mut orders = formats.iter().filter_map(|format| order_of(format));
        Ok(Self {
            format: keys.format,
            encoding: keys.encoding.as_deref().map(encoding).transpose()?,
            data_selector: selector(keys.data_selector.as_deref().unwrap_or_default())?,
            lists: keys.lists.0.iter().map(|path| path.replace('/', ".")).collect(),
            members: keys.members.as_deref().map(Glob::new).transpose().at("`members`")?,
            sheets: keys.sheet.0.clone(),
            delimiter: keys.delimiter.map(delimiter).transpose()?,
            quoting: keys.quoting,
            allow_short_rows: keys.allow_short_rows,
            header: keys.header.clone(),
            skip_rows: keys.skip_rows,
            skip_rows_after_header: keys.skip_rows_after_header,
            skip_footer: keys.skip_footer,
            decimal_separator: keys.decimal_separator,
            date_formats: formats
                .iter()
                .map(|format| date_format(format))
                .collect::<Result<_>>()?,
            date_order: orders.next().filter(|&first| orders.all(|other| other == first)),
            null_values: keys.null_values.0.iter().map(|word| word.trim().to_owned()).collect(),
            folder_columns: keys.folder_columns != Some(false),
            file_column: column(&keys.file_column),
            sheet_column: column(&keys.sheet_column),
            line_column: column(&keys.line_column),
        })
    }

    /// The job's `format` is that of the files inside a zip archive.
    pub fn format_of(&self, name: &str) -> Option<Format> {
        let own = Format::of_name(name);
        own.filter(|&own| own == Format::Zip).or(self.format).or(own)
    }

    /// The columns that say where a record stood.
    pub fn place_columns(&self) -> impl Iterator<Item = &String> {
        [&self.file_column, &self.sheet_column, &self.line_column].into_iter().flatten()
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
    let path = path.trim_prefix('$').trim_suffix("[*]");
    if path.contains(['[', '*']) || path.contains("..") {
        return Err(Error::usage(
            "`data_selector` takes keys joined by dots, such as \"data.items\"",
        ));
    }
    let joint = if path.contains('/') { '/' } else { '.' };
    Ok(path.split(joint).filter(|key| !key.is_empty()).map(str::to_owned).collect())
}

/// A format must give back the date that it spells.
fn date_format(format: &str) -> Result<Vec<Item<'static>>> {
    let checked = || {
        let (date, mut text) = (NaiveDate::from_ymd_opt(2024, 3, 4)?, String::new());
        write!(text, "{}", date.and_hms_opt(0, 0, 0)?.and_utc().format(format)).ok()?;
        let passes_for_another = text
            .get(..10)
            .and_then(|start| parse_date(start.as_bytes()))
            .is_some_and(|days| days != date.to_epoch_days());
        (NaiveDate::parse_from_str(&text, format) == Ok(date) && !passes_for_another)
            .then(|| StrftimeItems::new(format).parse_to_owned().ok())?
    };
    checked().ok_or_else(|| {
        Error::usage(format!("`date_format` cannot read dates as \"{format}\"")).with_hint(
            "spell the day as %d, the month as %m and the year as %Y or %y, as in \"%d/%m/%Y\"",
        )
    })
}

fn order_of(format: &str) -> Option<DateOrder> {
    match format.replace("%-", "%").get(..2)? {
        "%d" | "%e" => Some(DateOrder::DayFirst),
        "%m" | "%D" => Some(DateOrder::MonthFirst),
        _ => None,
    }
}
