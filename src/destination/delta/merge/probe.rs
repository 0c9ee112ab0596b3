//! Which stored files and row groups may hold a run's keys, judged by statistics alone.

use deltalake::kernel::Add;
use serde_json::Value as Json;

use super::Side;
use crate::job::{WriteDisposition, WriteRules};
use crate::package::Bounds;
use crate::schema::{Column, ColumnType, Stored, Value};

/// A row may match if, for one of the keys, each of its columns is within the run's bounds.
pub struct Probe(Vec<Vec<(Column, Bounds)>>);

impl Probe {
    pub fn all() -> Self {
        Self(vec![Vec::new()])
    }

    pub(super) fn of(new: &Side, rules: &WriteRules) -> Self {
        let bounded = |column: &Column| {
            let mut bounds = Bounds::Empty;
            new.groups.iter().for_each(|group| bounds.widen(group.bounds(column)));
            (column.clone(), bounds)
        };
        let key = |names: &[String]| new.columns_named(names).into_iter().map(bounded).collect();
        let keys = [&rules.merge_key[..], &rules.primary_key, rules.range.as_slice()];
        match rules.disposition {
            WriteDisposition::Scd2 => Self(vec![key(&rules.merge_key)]),
            _ => Self(keys.into_iter().filter(|names| !names.is_empty()).map(key).collect()),
        }
    }

    pub(super) fn may_match(&self, bounds_of: impl Fn(&Column) -> Bounds) -> bool {
        let overlaps = |(column, run): &(Column, Bounds)| {
            bounds_of(column).reach(run).is_none_or(|(down, up)| down && up)
        };
        self.0.iter().any(|key| key.iter().all(overlaps))
    }

    pub fn filter(&self, mut files: Vec<Add>) -> Vec<Add> {
        files.retain(|file| {
            let stats: Json =
                file.stats.as_deref().and_then(|stats| stats.parse().ok()).unwrap_or_default();
            self.may_match(|column| logged_bounds(file, &stats, column))
        });
        files
    }
}

pub fn logged_bounds(file: &Add, stats: &Json, column: &Column) -> Bounds {
    stated_bounds(file, stats, column).unwrap_or(Bounds::Unknown)
}

fn stated_bounds(file: &Add, stats: &Json, column: &Column) -> Option<Bounds> {
    use ColumnType::{Bigint, Bool, Byte, Date, Int, Short, Text, Timestamp};
    let text = |side: &str| match &stats[side][&column.name] {
        _ if let Some(value) = file.partition_values.get(&column.name) => value.clone(),
        Json::String(text) => Some(text.clone()),
        Json::Null => None,
        other => Some(other.to_string()),
    };
    let (min, max) = (text("minValues")?, text("maxValues")?);
    let word = |text: &str| match Value::Cell(text).fit(&column.data_type, &mut Vec::new())? {
        Stored::Word(word) => Some(word as i64),
        Stored::Bytes(_) => None,
    };
    match column.data_type {
        Text => Some(Bounds::Bytes(min.into(), max.into())),
        Bool | Byte | Short | Int | Bigint | Date => Some(Bounds::Ints(word(&min)?, word(&max)?)),
        // The log holds milliseconds.
        Timestamp => Some(Bounds::Ints(word(&min)?, word(&max)? + 999)),
        _ => None,
    }
}
