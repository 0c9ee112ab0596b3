//! The `incremental` key: which values of a cursor column a run lets through.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::WriteRules;
use crate::error::{Error, Result};
use crate::schema::{ColumnType, Naming};

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Incremental {
    /// The cursor's column, or a nested value as `a.b`.
    pub cursor_path: String,
    /// Where the first run starts.
    #[serde(default, deserialize_with = "as_text")]
    #[schemars(with = "serde_json::Value")]
    pub initial_value: Option<String>,
    /// Makes the run a backfill that ends here.
    #[serde(default, deserialize_with = "as_text")]
    #[schemars(with = "serde_json::Value")]
    pub end_value: Option<String>,
    /// Lowers the start: by seconds for timestamps, days for dates, and units for numbers.
    #[serde(default)]
    pub lag: f64,
    /// "open" skips every record at the start. By default "closed".
    pub range_start: Option<Edge>,
    /// "closed" includes `end_value` itself. By default "open".
    pub range_end: Option<Edge>,
    /// For records whose cursor is null or missing. By default "raise".
    #[serde(default)]
    pub on_cursor_value_missing: OnMissing,
    /// With no stored cursor, start after the column's greatest value in the table.
    #[serde(default)]
    pub start_from_table: bool,
    /// For an API: the param that takes the start.
    pub start_param: Option<String>,
    /// For an API: the param that takes the end.
    pub end_param: Option<String>,
    /// For an API: a strftime format for the bounds, in UTC.
    pub value_format: Option<String>,
    /// For an API: the order of its records, so that paging can stop early.
    pub row_order: Option<RowOrder>,
    /// How far behind the cursor a row may commit, in the units of `lag`.
    pub window: Option<f64>,
    /// Records above it wait for the next run.
    #[serde(skip)]
    pub ceiling: Option<String>,
    /// The source has transactions, so a row can show after one with a greater cursor.
    #[serde(skip)]
    pub may_be_late: bool,
    /// The cursor is the `range` or in the `merge_key`, so records at one value are swapped together.
    #[serde(skip)]
    pub swaps_ties: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Edge {
    Open,
    Closed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnMissing {
    #[default]
    Raise,
    Include,
    Exclude,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RowOrder {
    Asc,
    Desc,
}

impl Incremental {
    /// From here on, `cursor_path` is the name of the column.
    pub(super) fn validated(mut self, naming: Naming, rules: &WriteRules) -> Result<Self> {
        self.cursor_path = Self::column_of(&self.cursor_path, naming);
        self.swaps_ties =
            rules.merge_key.iter().chain(&rules.range).any(|name| *name == self.cursor_path);
        if [self.lag, self.window.unwrap_or(0.0)].iter().any(|span| span.is_nan() || *span < 0.0) {
            return Err(Error::usage("`lag` and `window` cannot be negative"));
        }
        if self.window.is_some() && !self.rereads() {
            return Err(Error::usage(
                "`window` does not go with `lag`, `end_value` or an open `range_start`",
            ));
        }
        if self
            .value_format
            .as_ref()
            .is_some_and(|format| chrono::format::StrftimeItems::new(format).parse().is_err())
        {
            return Err(Error::usage(
                "`value_format` is not a strftime format such as \"%Y-%m-%d\"",
            ));
        }
        if self.end_value.is_some() && self.start_from_table {
            return Err(Error::usage(
                "a backfill to `end_value` starts at `initial_value`, not from the table",
            ));
        }
        Ok(self)
    }

    pub fn column_of(path: &str, naming: Naming) -> String {
        naming.normalize_path(path.trim_prefix("$."))
    }

    /// Whether the rows just behind the cursor are read again, to find those that came late.
    pub fn looks_back(&self) -> bool {
        self.may_be_late && self.tracks_ties()
    }

    /// Whether records at the cursor's value must be remembered, to know them when they return.
    pub fn tracks_ties(&self) -> bool {
        self.rereads() && !self.swaps_ties
    }

    fn rereads(&self) -> bool {
        self.range_start != Some(Edge::Open) && self.lag == 0.0 && self.end_value.is_none()
    }

    /// In the units of `lag`. Where a value stands for a group, numbers count groups.
    pub fn window_of(&self, data_type: &ColumnType) -> f64 {
        self.window.unwrap_or(match data_type {
            ColumnType::Timestamp => 600.0,
            _ if self.swaps_ties || *data_type == ColumnType::Date => 1.0,
            _ => 1000.0,
        })
    }

    /// Groups that are swapped whole need no memory of their rows, so their window is a lag.
    pub fn lag_of(&self, data_type: &ColumnType) -> f64 {
        let has_window =
            self.may_be_late && self.swaps_ties && self.rereads() && *data_type != ColumnType::Text;
        if has_window { self.window_of(data_type) } else { self.lag }
    }
}

/// The column's type decides later what the text means.
fn as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => Ok(Some(text)),
        toml::Value::Datetime(time) => Ok(Some(time.to_string())),
        number @ (toml::Value::Integer(_) | toml::Value::Float(_)) => Ok(Some(number.to_string())),
        _ => Err(de::Error::custom("expected a number, a date, a timestamp or text")),
    }
}
