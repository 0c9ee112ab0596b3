//! Lets through the records that an incremental run wants, and finds the cursor's next value.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use arrow::array::ArrayRef;
use xxhash_rust::xxh3::xxh3_64;

use super::rows::{Row, Rows, Slot, value_digest};
use super::scope::Scopes;
use crate::error::{Error, Result};
use crate::job::{Edge, Incremental, OnMissing};
use crate::package::{Cells, Cursor, InheritedTies};
use crate::schema::{Column, ColumnType, Naming, Point, Stored, Value};

/// Each is kept in the seal, at about 20 bytes.
const MAX_TIES: usize = 5_000_000;

pub struct Gate<'a> {
    keys: &'a Incremental,
    stored: Option<&'a Cursor>,
    pub(super) slot: Slot,
    /// For the type that the last cursor value had.
    limits: Option<(ColumnType, Limits)>,
    /// Of the chunk in hand.
    pub peak: Peak,
    /// dlt may have read the chunk, and stored its records otherwise than we would.
    pub is_in_doubt: bool,
}

struct Limits {
    start: Option<Point<'static>>,
    /// Whether the start is the stored cursor, with its ties.
    is_resumed: bool,
    end: Option<Point<'static>>,
}

/// The greatest cursor value, and the digests of the records that have it.
#[derive(Default)]
pub struct Peak {
    point: Option<Point<'static>>,
    data_type: Option<ColumnType>,
    ties: Vec<u64>,
    pub scopes: Scopes,
}

enum Found<'a> {
    Missing,
    Value(Stored<'a>, &'a ColumnType),
    /// A value inside a column of JSON text.
    Inside(String),
    Misfit,
    /// The column is changing type, and the chunk will be read again.
    Unsettled,
}

impl<'a> Gate<'a> {
    pub fn new(keys: &'a Incremental, stored: Option<&'a Cursor>) -> Self {
        Self {
            keys,
            stored,
            slot: Slot::new(keys.cursor_path.clone()),
            limits: None,
            peak: Peak::default(),
            is_in_doubt: false,
        }
    }

    /// A text column takes any value, so it must not outlast the record that made it.
    pub(super) fn is_text(&self) -> bool {
        self.limits.as_ref().is_none_or(|(data_type, _)| *data_type == ColumnType::Text)
    }

    fn admits(
        &mut self,
        found: Found,
        digest: u64,
        is_among: impl Fn(&InheritedTies) -> bool,
    ) -> Result<bool> {
        let column = &self.keys.cursor_path;
        let misfit = || {
            Error::input(format!(
                "the cursor `{column}` has a value of another type, or of one without an order"
            ))
            .with_hint("mend the record, or give the column a `data_type`")
        };
        let own_type;
        let (point, data_type) = match (found, self.keys.on_cursor_value_missing) {
            (Found::Value(stored, data_type), _) => {
                (Point::of_stored(stored, data_type), data_type)
            }
            (Found::Inside(text), _) => {
                own_type = Value::Cell(&text).first_type();
                (Point::parse(&text, &own_type), &own_type)
            }
            (Found::Misfit, _) => return Err(misfit()),
            (Found::Unsettled, _) | (Found::Missing, OnMissing::Include) => return Ok(true),
            (Found::Missing, OnMissing::Exclude) => return Ok(false),
            (Found::Missing, OnMissing::Raise) => {
                return Err(Error::input(format!("the cursor `{column}` is null or missing"))
                    .with_hint("to load such records, set on_cursor_value_missing = \"include\" in `incremental`"));
            }
        };
        let point = point.ok_or_else(misfit)?;
        let limits = match &mut self.limits {
            Some((known, limits)) if known == data_type => limits,
            other => {
                &mut other
                    .insert((data_type.clone(), Limits::new(self.keys, self.stored, data_type)?))
                    .1
            }
        };
        let against = |limit: &Option<Point>| limit.as_ref().and_then(|limit| point.compare(limit));
        let was_loaded = |cursor: &Cursor| {
            cursor.ties.as_ref().is_none_or(|ties| ties.binary_search(&digest).is_ok())
                || cursor.inherited.as_ref().is_some_and(&is_among)
        };
        let is_admitted = match (against(&limits.start), against(&limits.end)) {
            (Some(Less), _) | (_, Some(Greater)) => false,
            (_, Some(Equal)) if self.keys.range_end != Some(Edge::Closed) => false,
            (Some(Equal), _) => {
                self.keys.range_start != Some(Edge::Open)
                    && !(limits.is_resumed
                        && !self.keys.swaps_ties
                        && self.stored.is_some_and(was_loaded))
            }
            _ => true,
        };
        if is_admitted
            && self.is_in_doubt
            && against(&limits.start) == Some(Equal)
            && self.stored.is_some_and(|cursor| cursor.inherited.is_some())
        {
            return Err(Error::input("dlt may have loaded this record, which is at its cursor, though no stored row is just like it")
                .with_hint("set a `primary_key`; or move the file away if dlt has loaded it, and touch it if not"));
        }
        if is_admitted {
            self.peak
                .add(point, data_type, self.keys.tracks_ties().then_some(digest).as_slice())
                .ok_or_else(misfit)?;
        }
        Ok(is_admitted)
    }
}

impl Limits {
    fn new(keys: &Incremental, stored: Option<&Cursor>, data_type: &ColumnType) -> Result<Self> {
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
        let end = parse("`end_value`", keys.end_value.as_ref())?;
        if keys.lag > 0.0 && *data_type == ColumnType::Text {
            return Err(Error::input(format!(
                "the cursor `{column}` is text, which cannot have a `lag`"
            ))
            .with_hint("give the column a `data_type`, such as \"date\""));
        }
        let mark = parse("the stored cursor", stored.map(|cursor| &cursor.value))?;
        let is_resumed = mark.is_some() && keys.lag == 0.0;
        let start = match (mark, initial) {
            (mark, _) if is_resumed => mark,
            (mark, initial) => match (mark.and_then(|mark| mark.lowered(keys.lag)), initial) {
                (Some(lowered), Some(initial)) if lowered.compare(&initial) == Some(Less) => {
                    Some(initial)
                }
                (lowered, initial) => lowered.or(initial),
            },
        };
        Ok(Self { start, is_resumed, end })
    }
}

impl Peak {
    fn add(&mut self, point: Point, data_type: &ColumnType, ties: &[u64]) -> Option<Ordering> {
        let order = self.point.as_ref().map_or(Some(Greater), |peak| point.compare(peak))?;
        if order == Greater {
            (self.point, self.data_type) = (Some(point.into_owned()), Some(data_type.clone()));
            self.ties.clear();
        }
        if order != Less {
            self.ties.extend_from_slice(ties);
        }
        Some(order)
    }

    pub fn absorb(&mut self, other: Self) -> Result<()> {
        self.scopes.absorb(other.scopes);
        if let (Some(point), Some(data_type)) = (other.point, other.data_type) {
            self.add(point, &data_type, &other.ties)
                .ok_or_else(|| Error::input("the cursor has values of two types"))?;
        }
        Ok(())
    }

    /// The cursor after this run. It never moves back.
    pub fn into_cursor(
        self,
        keys: &Incremental,
        stored: Option<&Cursor>,
    ) -> Result<Option<Cursor>> {
        let (Some(point), Some(data_type), None) = (self.point, self.data_type, &keys.end_value)
        else {
            return Ok(None);
        };
        let (mut ties, mut inherited) = (keys.tracks_ties().then_some(self.ties), None);
        match stored.and_then(|stored| {
            Some((point.compare(&Point::parse(&stored.value, &data_type)?)?, stored))
        }) {
            Some((Less, _)) => return Ok(None),
            Some((Equal, stored)) => {
                ties = ties.zip(stored.ties.clone()).map(|(new, old)| [new, old].concat());
                inherited = stored.inherited.clone();
            }
            _ => {}
        }
        if let Some(ties) = &mut ties {
            ties.sort_unstable();
            ties.dedup();
            if ties.len() > MAX_TIES {
                return Err(Error::input(format!("more than {MAX_TIES} records share the greatest `{}`", keys.cursor_path))
                    .with_hint("if no later record can have that value, set range_start = \"open\"; otherwise use a finer cursor"));
            }
        }
        Ok(Some(Cursor {
            column: keys.cursor_path.clone(),
            value: point.to_text(),
            ties,
            inherited,
        }))
    }
}

impl<'a> Rows<'a> {
    /// Whether the cursor lets a finished root row through.
    pub(super) fn admits(&mut self, gate: &mut Gate, row: &Row, digest: u64) -> Result<bool> {
        let found = match self.find(row.table, &mut gate.slot) {
            true => self.cursor_in(gate.slot.id, row.index, ""),
            false => self.cursor_below(row.table, row.index, &gate.slot.name),
        };
        let is_among = |ties: &InheritedTies| {
            let ids =
                ties.columns.iter().filter_map(|name| self.family.find_column(row.table, name));
            let sum =
                ids.filter_map(|id| self.cell_digest(id, row.index)).fold(0, u64::wrapping_add);
            ties.digests.binary_search(&sum).is_ok()
        };
        let is_admitted = gate.admits(found, digest, is_among)?;
        gate.peak.scopes.add(self, row, is_admitted);
        Ok(is_admitted)
    }

    fn cursor_below(&self, table: usize, row: usize, path: &str) -> Found<'_> {
        let ends = path.match_indices("__").map(|(end, _)| end).chain([path.len()]);
        let mut owners =
            ends.filter_map(|end| Some((self.family.find_column(table, &path[..end])?, end)));
        owners.next().map_or(Found::Missing, |(id, end)| {
            self.cursor_in(id, row, path.get(end + 2..).unwrap_or(""))
        })
    }

    fn cursor_in(&self, id: usize, row: usize, rest: &str) -> Found<'_> {
        let cells = &self.cells[id];
        match (cells.value_of(row), self.family.inner(id)) {
            _ if cells.data_type != self.family.column(id).data_type => Found::Unsettled,
            (None, _) if row < cells.free_row => Found::Misfit,
            (Some(stored), _) if rest.is_empty() => Found::Value(stored, &cells.data_type),
            (Some(Stored::Word(word)), Some(inner)) if cells.nested.is_none() => {
                self.cursor_below(inner, word as u32 as usize, rest)
            }
            _ => {
                let naming = self.context.task.resource.naming;
                let json = cells.json_of(row).and_then(|json| serde_json::from_slice(&json).ok());
                json.and_then(|json| inside(&json, rest, naming))
                    .map_or(Found::Missing, Found::Inside)
            }
        }
    }
}

/// `arrays` has one for each column.
pub fn inherited_ties(columns: &[Column], arrays: &[ArrayRef]) -> Result<InheritedTies> {
    let mut digests = vec![0u64; arrays.first().map_or(0, |array| array.len())];
    for (column, array) in columns.iter().zip(arrays) {
        let (mut cells, seed) =
            (Cells::new(column.data_type.clone()), xxh3_64(column.name.as_bytes()));
        for (row, sum) in digests.iter_mut().enumerate() {
            cells.fill(&array.slice(row, 1))?;
            *sum = sum.wrapping_add(cells.value_of(0).map_or(0, |value| value_digest(value, seed)));
        }
    }
    digests.sort_unstable();
    Ok(InheritedTies {
        columns: columns.iter().map(|column| column.name.clone()).collect(),
        digests,
    })
}

fn inside(json: &serde_json::Value, path: &str, naming: Naming) -> Option<String> {
    let value = path.split("__").try_fold(json, |json, part| {
        Some(json.as_object()?.iter().find(|(key, _)| naming.normalize(key) == part)?.1)
    })?;
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
}
