//! How far an incremental resource has got, and so where its next run starts.

use std::cmp::Ordering::Less;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::job::Incremental;
use crate::schema::{ColumnType, Point};

/// Where an incremental resource stands.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Cursor {
    /// The job's `cursor_path`.
    pub column: String,
    /// The greatest value that was loaded, as text.
    pub value: String,
    /// The sorted digests of the records that were loaded at that value. None stands for all.
    pub ties: Option<Vec<u64>>,
    /// The rows that dlt loaded at that value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inherited: Option<KnownRows>,
    /// What a database's next run reads again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
}

/// Stored rows, each known by a digest of some of its columns.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KnownRows {
    pub columns: Vec<String>,
    /// Sorted.
    pub digests: Vec<u64>,
}

/// The stretch behind a cursor that is read again, for the rows of late transactions.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Window {
    /// None for all that there is.
    pub from: Option<String>,
    /// All rows at `from` itself count as loaded.
    pub is_open: bool,
    pub loaded: KnownRows,
    /// The transactions that were open, each with the cursor as it stood before that began.
    pub holds: BTreeMap<String, Option<String>>,
}

/// The cursor values that a run wants.
pub struct Limits {
    pub start: Option<Point<'static>>,
    /// Whether the start is the stored cursor, with its ties.
    pub is_resumed: bool,
    pub end: Option<Point<'static>>,
}

impl Cursor {
    /// Its window, if the job still wants one.
    pub fn window_for(&self, keys: &Incremental) -> Option<&Window> {
        self.window.as_ref().filter(|_| keys.looks_back())
    }
}

impl Limits {
    pub fn new(
        keys: &Incremental,
        stored: Option<&Cursor>,
        data_type: &ColumnType,
    ) -> Result<Self> {
        let column = &keys.cursor_path;
        let parse = |what: &str, text: Option<&String>| {
            let problem = |text| {
                Error::input(format!(
                    "{what} {text:?} does not fit the cursor `{column}`, which is {data_type}"
                ))
            };
            text.map(|text| Point::parse(text, data_type).ok_or_else(|| problem(text))).transpose()
        };
        let initial = parse("`initial_value`", keys.initial_value.as_ref())?;
        let end = parse("`end_value`", keys.end_value.as_ref().or(keys.ceiling.as_ref()))?;
        if keys.lag > 0.0 && *data_type == ColumnType::Text {
            return Err(Error::input(format!(
                "the cursor `{column}` is text, which cannot have a `lag`"
            ))
            .with_hint("give the column a `data_type`, such as \"date\""));
        }
        if let Some(window) = stored.and_then(|cursor| cursor.window_for(keys)) {
            let start = parse("the stored cursor", window.from.as_ref())?;
            return Ok(Self { start, is_resumed: false, end });
        }
        let mark = parse("the stored cursor", stored.map(|cursor| &cursor.value))?;
        let lag = keys.lag_of(data_type);
        let is_resumed = mark.is_some() && lag == 0.0;
        let start = match (mark, initial) {
            (mark, _) if is_resumed => mark,
            (mark, initial) => match (mark.and_then(|mark| mark.lowered(lag)), initial) {
                (Some(lowered), Some(initial)) if lowered.compare(&initial) == Some(Less) => {
                    Some(initial)
                }
                (lowered, initial) => lowered.or(initial),
            },
        };
        Ok(Self { start, is_resumed, end })
    }
}
