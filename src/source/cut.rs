//! A plan whose reading is left to workers.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::filesystem::{FilePiece, FilePlan};
use super::{Fetched, Plan, Stored, Waiting};
use crate::error::Result;
use crate::format::{Digest, Input};
use crate::job::{Edge, OnMissing, Resource, RowOrder};
use crate::ledger::{FileRecord, LedgerChanges};
use crate::lineage::Dataset;
use crate::normalize::Lookback;
use crate::schema::{ColumnType, Point};

/// For a source whose size is not known.
const USUAL_SHARDS: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub struct Cut {
    /// In source order.
    #[serde(skip)]
    pub shards: Vec<Vec<Piece>>,
    files: Option<FilePlan>,
    notes: Vec<String>,
    datasets: Vec<Dataset>,
    lookback: Lookback,
}

/// Something that a shard reads.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Piece {
    File(Box<FilePiece>),
    /// The rows of a table from one key up to another.
    Keys {
        column: String,
        from: Option<i128>,
        to: Option<i128>,
        /// The cursor's greatest value at the plan. A later one would take it past rows that have changed in other shards.
        ceiling: Option<String>,
    },
    /// The records from one cursor value up to another, within those of the job.
    Window {
        from: Option<String>,
        to: Option<String>,
    },
}

/// Cuts all numbers into stretches that are about equal between `low` and `high`. The outer ends are open.
pub fn stretches(low: i128, high: i128, count: usize) -> Vec<(Option<i128>, Option<i128>)> {
    let mut cuts = Vec::from_iter(
        (1..count as i128).map(|part| low + (high - low + 1) * part / count as i128),
    );
    cuts.retain(|cut| (low + 1..high).contains(cut));
    cuts.dedup();
    let ends = || cuts.iter().copied().map(Some);
    [None].into_iter().chain(ends()).zip(ends().chain([None])).collect()
}

impl Piece {
    pub(super) fn key_ranges(
        (column, low, high): (String, i128, i128),
        ceiling: Option<String>,
        shards: Option<usize>,
    ) -> Vec<Self> {
        let stretches = stretches(low, high, shards.unwrap_or(USUAL_SHARDS)).into_iter();
        stretches
            .map(|(from, to)| Self::Keys {
                column: column.clone(),
                from,
                to,
                ceiling: ceiling.clone(),
            })
            .collect()
    }

    /// None unless it is a backfill of an API that is asked for both ends.
    pub(super) fn windows(
        resource: &Resource,
        stored: Stored,
        shards: Option<usize>,
    ) -> Result<Option<Vec<Self>>> {
        let is_bounded =
            resource.keys().request.as_ref().is_some_and(|request| request.has_both_ends());
        let keys = resource
            .incremental
            .as_ref()
            .filter(|keys| is_bounded && keys.on_cursor_value_missing != OnMissing::Include);
        let Some(keys) = keys.filter(|_| !resource.write.is_snapshot()) else { return Ok(None) };
        let (limits, data_type) = stored.limits(keys, resource)?;
        let Some((low, high)) = limits.start.and_then(|start| start.rank().zip(limits.end?.rank()))
        else {
            return Ok(None);
        };
        // An API may be asked in whole seconds.
        let unit = if data_type == ColumnType::Timestamp { 1_000_000 } else { 1 };
        let text = |rank: Option<i128>| Some(Point::of_rank(rank? * unit, &data_type)?.to_text());
        let stretches =
            stretches(low.div_euclid(unit), high.div_euclid(unit), shards.unwrap_or(USUAL_SHARDS));
        let mut windows = Vec::from_iter(
            stretches.into_iter().map(|(from, to)| Self::Window { from: text(from), to: text(to) }),
        );
        if keys.row_order == Some(RowOrder::Desc) {
            windows.reverse();
        }
        Ok(Some(windows))
    }

    /// Makes the resource's cursor let only this piece's records through.
    pub fn narrow(&self, resource: &mut Resource) {
        let Some(keys) = &mut resource.incremental else { return };
        if let Self::Keys { ceiling: Some(ceiling), .. } = self {
            (keys.ceiling, keys.range_end) = (Some(ceiling.clone()), Some(Edge::Closed));
        }
        let Self::Window { from, to } = self else { return };
        if from.is_some() {
            (keys.initial_value, keys.range_start) = (from.clone(), Some(Edge::Closed));
        }
        if to.is_some() {
            (keys.end_value, keys.range_end) = (to.clone(), Some(Edge::Open));
        }
    }
}

impl Cut {
    pub(super) fn of_files(files: FilePlan, shards: Vec<Vec<Piece>>) -> Self {
        Self { shards, notes: files.notes().to_vec(), files: Some(files), ..Self::default() }
    }

    pub(super) fn of_stream(
        Fetched { notes, datasets, lookback, .. }: Fetched,
        pieces: Vec<Piece>,
    ) -> Self {
        Self {
            shards: pieces.into_iter().map(|piece| vec![piece]).collect(),
            files: None,
            notes,
            datasets,
            lookback,
        }
    }
}

/// Takes what the shards have read of each file, in order. Gives a digest for each input that is not set aside.
pub fn digests(plan: &mut dyn Plan, read: Vec<FileRecord>) -> Vec<Digest> {
    let mut wholes = HashMap::<String, Digest>::new();
    for FileRecord { name, digest: part, .. } in read {
        let whole = wholes.entry(name).or_default();
        *whole = Digest {
            length: whole.length + part.length,
            hash: whole.hash.wrapping_add(part.hash),
            ends_mid_line: if part.length > 0 { part.ends_mid_line } else { whole.ends_mid_line },
            first_record: whole.first_record.or(part.first_record),
            is_passed_over: part.is_passed_over,
        };
    }
    let mut digests = Vec::from_iter(
        plan.inputs().iter().map(|input| wholes.remove(&input.name).unwrap_or_default()),
    );
    (0..digests.len())
        .rev()
        .filter(|&at| digests[at].is_passed_over)
        .for_each(|at| plan.set_aside(at));
    digests.retain(|digest| !digest.is_passed_over);
    digests
}

impl Plan for Cut {
    fn inputs(&self) -> &[Input] {
        self.files.as_ref().map_or(&[], Plan::inputs)
    }

    fn is_due(&self) -> bool {
        self.files.as_ref().is_none_or(Plan::is_due)
    }

    fn datasets(&self) -> &[Dataset] {
        &self.datasets
    }

    fn needs_seal(&self) -> bool {
        self.files.as_ref().is_some_and(Plan::needs_seal)
    }

    fn waiting(&self) -> Option<&Waiting> {
        self.files.as_ref()?.waiting()
    }

    fn notes(&self) -> &[String] {
        &self.notes
    }

    fn lookback(&self) -> &Lookback {
        &self.lookback
    }

    fn set_aside(&mut self, index: usize) {
        self.files.iter_mut().for_each(|files| files.set_aside(index));
    }

    fn ledger_changes(&self, digests: Vec<Digest>) -> LedgerChanges {
        self.files.as_ref().map(|files| files.ledger_changes(digests)).unwrap_or_default()
    }
}
