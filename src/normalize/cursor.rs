//! Lets through the records that an incremental run wants, and finds the cursor's next value.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use arrow::array::ArrayRef;
use xxhash_rust::xxh3::xxh3_64;

use super::Task;
use super::rows::{Row, Rows, Slot, value_digest};
use super::scope::Scopes;
use super::window::{self, Recent};
use crate::error::{Error, Result};
use crate::job::{Edge, Incremental, OnMissing, WriteDisposition, WriteRules};
use crate::package::{Cells, Cursor, KnownRows, Limits};
use crate::schema::{Column, ColumnType, Family, Naming, Point, Stored, Value};

/// Each is kept in the seal, at about 20 bytes.
pub const MAX_TIES: usize = 5_000_000;

pub struct Gate<'a> {
    keys: &'a Incremental,
    stored: Option<&'a Cursor>,
    pub(super) slot: Slot,
    /// The columns by which the stored cursor knows rows.
    known_by: Vec<Slot>,
    /// Those by which the next one will, unless that is all of them.
    key: Vec<Slot>,
    /// For the type that the last cursor value had.
    limits: Option<(ColumnType, Limits)>,
    /// Of the chunk in hand.
    pub peak: Peak,
    /// dlt may have read the chunk, and stored its records otherwise than we would.
    pub is_in_doubt: bool,
}

/// The greatest cursor value, and the digests of the records that have it.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Peak {
    point: Option<Point<'static>>,
    data_type: Option<ColumnType>,
    ties: Vec<u64>,
    pub scopes: Scopes,
    pub recent: Recent,
}

/// Of a row: as a tie at the cursor's value, which few are, and as a row of its window if it has one.
struct Digests<F> {
    tie: F,
    recent: Option<u64>,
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
    pub fn new(keys: &'a Incremental, stored: Option<&'a Cursor>, write: &WriteRules) -> Self {
        let known = stored.and_then(|cursor| known_rows(cursor, keys));
        Self {
            known_by: known
                .iter()
                .flat_map(|known| &known.columns)
                .cloned()
                .map(Slot::new)
                .collect(),
            key: window_key(keys, write).into_iter().map(Slot::new).collect(),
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
        Digests { tie, recent }: Digests<impl Fn() -> u64>,
        is_known: impl FnOnce() -> bool,
    ) -> Result<bool> {
        let window = self.stored.and_then(|cursor| cursor.window_for(self.keys));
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
            (Found::Unsettled, _) => return Ok(true),
            (Found::Missing, OnMissing::Include) => {
                let is_new = window.is_none() || !is_known();
                recent.inspect(|&digest| self.peak.recent.add_without_value(digest));
                self.peak.recent.has_news |= is_new;
                return Ok(is_new);
            }
            (Found::Missing, OnMissing::Exclude) => return Ok(false),
            (Found::Missing, OnMissing::Raise) => {
                return Err(Error::input(format!("the cursor `{column}` is null or missing")));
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
        let resumed = self.stored.filter(|_| limits.is_resumed && !self.keys.swaps_ties);
        let is_admitted = match (against(&limits.start), against(&limits.end)) {
            (Some(Less), _) | (_, Some(Greater)) => return Ok(false),
            (_, Some(Equal)) if self.keys.range_end != Some(Edge::Closed) => return Ok(false),
            (Some(Equal), _)
                if self.keys.range_start == Some(Edge::Open)
                    || window.is_some_and(|window| window.is_open) =>
            {
                return Ok(false);
            }
            _ if window.is_some() => !is_known(),
            (Some(Equal), _) if let Some(cursor) = resumed => {
                cursor.ties.as_ref().is_some_and(|ties| ties.binary_search(&tie()).is_err())
                    && !is_known()
            }
            _ => true,
        };
        recent.inspect(|&digest| self.peak.recent.add(&point, data_type, digest));
        self.peak.recent.has_news |= is_admitted;
        if is_admitted
            && self.is_in_doubt
            && against(&limits.start) == Some(Equal)
            && self.stored.is_some_and(|cursor| cursor.inherited.is_some())
        {
            return Err(Error::input("dlt may have loaded this record, which is at its cursor, though no stored row is just like it")
                .with_hint("set a `primary_key`; or move the file away if dlt has loaded it, and touch it if not"));
        }
        if is_admitted {
            let ties = self.keys.tracks_ties().then_some(tie).into_iter().map(|tie| tie());
            self.peak.add(point, data_type, ties).ok_or_else(misfit)?;
        }
        Ok(is_admitted)
    }
}

impl Peak {
    fn add(
        &mut self,
        point: Point,
        data_type: &ColumnType,
        ties: impl IntoIterator<Item = u64>,
    ) -> Option<Ordering> {
        let order = self.point.as_ref().map_or(Some(Greater), |peak| point.compare(peak))?;
        if order == Greater {
            (self.point, self.data_type) = (Some(point.into_owned()), Some(data_type.clone()));
            self.ties.clear();
        }
        if order != Less {
            self.ties.extend(ties);
        }
        Some(order)
    }

    pub fn absorb(&mut self, other: Self) -> Result<()> {
        self.scopes.absorb(other.scopes);
        self.recent.absorb(other.recent);
        if let (Some(point), Some(data_type)) = (other.point, other.data_type) {
            self.add(point, &data_type, other.ties)
                .ok_or_else(|| Error::input("the cursor has values of two types"))?;
        }
        Ok(())
    }

    /// The cursor after this run, if that differs from the stored one.
    pub fn into_cursor(
        mut self,
        task: &Task,
        family: &Family,
        notes: &mut Vec<String>,
    ) -> Result<Option<Cursor>> {
        let (resource, recent) = (task.resource, std::mem::take(&mut self.recent));
        let Some(keys) = &resource.incremental else { return Ok(None) };
        let moved = self.moved(keys, task.cursor)?;
        if !(keys.looks_back() && recent.has_news) {
            return Ok(moved);
        }
        let Some(cursor) = moved.or(task.cursor.cloned()) else { return Ok(None) };
        let mut columns = window_key(keys, &resource.write);
        if columns.is_empty() {
            let all = family
                .find_table(&resource.table)
                .into_iter()
                .flat_map(|root| family.columns_of(root));
            columns.extend(all.map(|column| column.name).filter(|name| task.lookback.reads(name)));
        }
        let (cursor, is_cut) = recent.close(task, keys, cursor, columns)?;
        notes.extend(is_cut.then(|| {
            format!(
                "{}: the next run looks for late commits only among the newest {} rows",
                resource.table,
                window::MAX_ROWS
            )
        }));
        Ok(Some(cursor))
    }

    /// It never moves back.
    fn moved(self, keys: &Incremental, stored: Option<&Cursor>) -> Result<Option<Cursor>> {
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
                return Err(too_many_ties(keys));
            }
        }
        Ok(Some(Cursor {
            column: keys.cursor_path.clone(),
            value: point.to_text(),
            ties,
            inherited,
            window: None,
        }))
    }
}

pub fn too_many_ties(keys: &Incremental) -> Error {
    Error::input(format!("more than {MAX_TIES} records share the greatest `{}`", keys.cursor_path))
        .with_hint("if no later record can have that value, set range_start = \"open\"; otherwise use a finer cursor")
}

fn known_rows<'a>(cursor: &'a Cursor, keys: &Incremental) -> Option<&'a KnownRows> {
    cursor.window_for(keys).map(|window| &window.loaded).or(cursor.inherited.as_ref())
}

/// An append must not take a row again that has changed since; a merge should.
fn window_key(keys: &Incremental, write: &WriteRules) -> Vec<String> {
    let is_keyed = write.disposition == WriteDisposition::Append && !write.primary_key.is_empty();
    write.primary_key.iter().chain([&keys.cursor_path]).filter(|_| is_keyed).cloned().collect()
}

impl<'a> Rows<'a> {
    /// Whether the cursor lets a finished root row through.
    pub(super) fn admits(&mut self, gate: &mut Gate, row: &Row) -> Result<bool> {
        let found = match self.find(row.table, &mut gate.slot) {
            true => self.cursor_in(gate.slot.id, row.index, ""),
            false => self.cursor_below(row.table, row.index, &gate.slot.name),
        };
        let recent = gate.keys.looks_back().then(|| match &mut gate.key[..] {
            [] => self.digest_of_cells(row),
            key => self.digest_of(key, row),
        });
        let (known, mut known_by) = (
            gate.stored.and_then(|cursor| known_rows(cursor, gate.keys)),
            std::mem::take(&mut gate.known_by),
        );
        let is_known = || {
            known.is_some_and(|known| {
                known.digests.binary_search(&self.digest_of(&mut known_by, row)).is_ok()
            })
        };
        // A database's zero date or infinity is stored as a null.
        let found = if matches!(found, Found::Misfit) && gate.keys.may_be_late {
            Found::Missing
        } else {
            found
        };
        let is_missing = matches!(found, Found::Missing);
        let is_admitted =
            gate.admits(found, Digests { tie: || self.digest(row), recent }, is_known);
        gate.known_by = known_by;
        let is_admitted = is_admitted.map_err(|error| {
            let usual = "to load records without a cursor, set on_cursor_value_missing = \"include\" in `incremental`";
            if is_missing { error.with_hint(self.hint_for(row.table, &gate.slot.name, usual)) } else { error }
        })?;
        gate.peak.scopes.add(self, row, is_admitted);
        Ok(is_admitted)
    }

    fn digest_of(&self, columns: &mut [Slot], row: &Row) -> u64 {
        let of_cell = |slot: &mut Slot| {
            self.find(row.table, slot).then(|| self.cell_digest(slot.id, row.index))?
        };
        columns.iter_mut().filter_map(of_cell).fold(0, u64::wrapping_add)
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
pub fn inherited_ties(columns: &[Column], arrays: &[ArrayRef]) -> Result<KnownRows> {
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
    Ok(KnownRows { columns: columns.iter().map(|column| column.name.clone()).collect(), digests })
}

fn inside(json: &serde_json::Value, path: &str, naming: Naming) -> Option<String> {
    let value = path.split("__").try_fold(json, |json, part| {
        Some(json.as_object()?.iter().find(|(key, _)| naming.normalize(key) == part)?.1)
    })?;
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
}
