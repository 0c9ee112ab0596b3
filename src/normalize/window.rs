//! Remembers the rows just behind a database's cursor, so that the next run can read them again
//! and take only those that committed late.
//!
//! A transaction stamps its rows after it has begun. So they lie no lower than the cursor did
//! then, and the window stays back there for as long as that transaction is open.

use std::collections::BTreeMap;

use super::Task;
use super::cursor::{MAX_TIES, too_many_ties};
use crate::error::Result;
use crate::job::Incremental;
use crate::package::{Cursor, KnownRows, Limits, Window};
use crate::schema::{ColumnType, Point, variant_owner};

/// Each is kept in the seal.
pub const MAX_ROWS: usize = 250_000;

/// What a database tells for its window.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Lookback {
    /// They may yet commit rows behind the cursor.
    pub open_transactions: Vec<String>,
    /// Those of the table's columns that the run reads.
    pub columns: Vec<String>,
}

impl Lookback {
    pub const NONE: &Self = &Self { open_transactions: Vec::new(), columns: Vec::new() };

    /// A variant is read with its column.
    pub fn reads(&self, column: &str) -> bool {
        self.columns.iter().any(|own| own.eq_ignore_ascii_case(column))
            || variant_owner(column).is_some_and(|owner| self.reads(owner))
    }
}

/// The rows that a run has met, whether it loaded them or knew them.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Recent {
    /// The rank of each row's cursor value, and its digest.
    rows: Vec<(i128, u64)>,
    without_value: Vec<u64>,
    data_type: Option<ColumnType>,
    /// There were too many, so those up to this rank are forgotten.
    cut: Option<i128>,
    trimmed_to: usize,
    pub has_news: bool,
}

impl Recent {
    #[inline]
    pub fn add(&mut self, point: &Point, data_type: &ColumnType, digest: u64) {
        if let Some(rank) = point.rank() {
            self.data_type.get_or_insert_with(|| data_type.clone());
            self.rows.push((rank, digest));
        }
    }

    pub fn add_without_value(&mut self, digest: u64) {
        self.without_value.push(digest);
    }

    pub fn absorb(&mut self, other: Self) {
        self.rows.extend(other.rows);
        self.without_value.extend(other.without_value);
        self.data_type = self.data_type.take().or(other.data_type);
        self.cut = self.cut.max(other.cut);
        self.has_news |= other.has_news;
    }

    /// Forgets what the window has passed already, each time that the rows have doubled.
    pub fn trim_if_due(&mut self, task: &Task) {
        if self.rows.len() > (2 * self.trimmed_to).clamp(4096, MAX_TIES) {
            let peak = self.rows.iter().map(|row| row.0).max();
            self.trim(self.floor(task, peak));
        }
    }

    fn trim(&mut self, floor: Option<i128>) {
        self.rows.retain(|row| Some(row.0) >= floor && Some(row.0) > self.cut);
        if self.rows.len() > MAX_ROWS {
            let (above, &mut (rank, _), _) =
                self.rows.select_nth_unstable_by_key(MAX_ROWS, |row| -row.0);
            // More rows may come at the greatest value, even from a transaction that is on time.
            let is_peak = above.iter().all(|row| row.0 == rank);
            let ties = self.rows.iter().filter(|row| row.0 == rank).count();
            if !is_peak || ties > MAX_TIES {
                self.cut = Some(rank);
            } else if ties < self.rows.len() {
                self.cut = Some(rank - 1);
            }
            self.rows.retain(|row| Some(row.0) > self.cut);
        }
        self.trimmed_to = self.rows.len();
    }

    fn point(&self, text: &str) -> Option<Point<'static>> {
        Point::parse(text, self.data_type.as_ref()?)
    }

    /// Where the window starts if the cursor ends at `peak`. None for the very beginning.
    fn floor(&self, task: &Task, peak: Option<i128>) -> Option<i128> {
        let (keys, data_type) = (task.resource.incremental.as_ref()?, self.data_type.as_ref()?);
        let held = holds(task, keys).into_values().map(|mark| self.point(&mark?)?.rank());
        let lowest = Point::of_rank(held.chain([peak]).min()??, data_type)?;
        lowest.lowered(keys.window_of(data_type))?.rank()
    }

    /// Gives `cursor` its window. Also says whether that had to be cut short.
    pub fn close(
        mut self,
        task: &Task,
        keys: &Incremental,
        cursor: Cursor,
        columns: Vec<String>,
    ) -> Result<(Cursor, bool)> {
        let (Some(data_type), Some(peak)) = (self.data_type.clone(), self.point(&cursor.value))
        else {
            return Ok((cursor, false));
        };
        let floor = self.floor(task, peak.rank());
        self.trim(floor);
        if self.cut >= peak.rank() || self.without_value.len() > MAX_TIES {
            return Err(too_many_ties(keys));
        }
        // Nothing is known of the rows before this run's own start.
        let start = Limits::new(keys, task.cursor, &data_type)?.start;
        let was_open = task.cursor.is_some_and(|old| {
            old.window.as_ref().map_or(old.ties.is_none(), |window| window.is_open)
        });
        let start = start.and_then(|start| Some((start.rank_above(&data_type)?, was_open)));
        let (cut, wanted) =
            (self.cut.map(|rank| (rank, true)), start.max(floor.map(|rank| (rank, false))));
        let from = wanted.max(cut);
        let mut digests = self.without_value;
        digests.extend(self.rows.iter().map(|row| row.1));
        digests.sort_unstable();
        digests.dedup();
        let window = Window {
            from: from.and_then(|(rank, _)| Some(Point::of_rank(rank, &data_type)?.to_text())),
            is_open: from.is_some_and(|(_, is_open)| is_open),
            loaded: KnownRows { columns, digests },
            holds: holds(task, keys),
        };
        Ok((Cursor { ties: None, inherited: None, window: Some(window), ..cursor }, cut > wanted))
    }
}

fn holds(task: &Task, keys: &Incremental) -> BTreeMap<String, Option<String>> {
    let before = task.cursor.and_then(|cursor| cursor.window_for(keys));
    let mark = |id: &String| match before.and_then(|window| window.holds.get(id)) {
        Some(mark) => mark.clone(),
        None => task.cursor.map(|cursor| cursor.value.clone()),
    };
    task.lookback.open_transactions.iter().map(|id| (id.clone(), mark(id))).collect()
}
