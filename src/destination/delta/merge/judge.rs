//! Decides what becomes of each new and each stored root row.

use std::sync::Mutex;

use arrow::array::{AsArray, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::{gt_eq, lt_eq};
use foldhash::HashSet;

use super::family::Children;
use super::join::Event;
use super::mail::Pairs;
use super::marks::Marks;
use super::scan::By;
use super::side::{Group, Side, present};
use crate::destination::delta::target::Target;
use crate::destination::{Tally, Workshop};
use crate::error::Result;
use crate::job::{WriteDisposition, WriteRules};
use crate::parallel::lock;
use crate::schema::{Column, ColumnType, is_variant_of};
use crate::storage::Storage;

#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub new: &'a Side,
    pub stored: &'a Side,
    pub children: &'a Children<'a>,
    pub rules: &'a WriteRules,
    pub workshop: &'a Workshop,
    pub root: &'a Target<'a>,
    pub replay: (&'a Storage, &'a str),
}

pub struct Verdicts {
    /// New rows that are not stored: duplicates that lost, tombstones, and those already there.
    pub skipped: Marks,
    /// New rows that update a stored row, and those stored rows.
    pub updating: Marks,
    pub updated: Marks,
    pub pairs: Pairs,
    /// Stored rows that go, and those that get the end stamp in place of that.
    pub removed: Marks,
    pub ended: Marks,
    pub tally: Tally,
}

impl Judge<'_> {
    pub fn decide(&self, is_in_place: bool, needs_pairs: bool) -> Result<Verdicts> {
        let Self { new, stored, rules, workshop, .. } = *self;
        let [skipped, updating, lost] = [(); 3].map(|()| Marks::new(new));
        let [updated, removed, ended, matched, doomed] = [(); 5].map(|()| Marks::new(stored));
        let pairs = Pairs::new(if is_in_place { new } else { stored }, workshop);
        let mut verdicts =
            Verdicts { skipped, updating, updated, pairs, removed, ended, tally: Tally::default() };
        let tombstones = self.tombstones()?;
        let is_scd2 = rules.disposition == WriteDisposition::Scd2;
        if !rules.primary_key.is_empty() {
            let (columns, replay) = (&new.columns_named(&rules.primary_key), Replay::open(self)?);
            let by = By::Key { columns, compares: rules.compares && !is_scd2 };
            let candidates = |group: &Group| {
                Ok(if is_scd2 { BooleanBuffer::new_unset(group.rows) } else { group.candidates() })
            };
            let on_event = |(pairs, keys): &mut (Vec<_>, Vec<_>), event: Event| match event {
                Event::Lost(at) => lost.set(at),
                Event::Further(at) => verdicts.removed.set(at),
                Event::Paired { new, stored, .. } if tombstones.has(new.at) => doomed.set(stored),
                Event::Paired { new, stored, is_same } => {
                    matched.set(stored);
                    if rules.compares && is_same && !replay.earlier.contains(&(new.key as u64)) {
                        return verdicts.skipped.set(new.at);
                    }
                    verdicts.updating.set(new.at);
                    verdicts.updated.set(stored);
                    pairs.extend(needs_pairs.then_some(if is_in_place {
                        (new.at, stored)
                    } else {
                        (stored, new.at)
                    }));
                    keys.extend(replay.is_needed.then_some(new.key as u64));
                }
            };
            let from = if is_in_place { new } else { stored };
            self.join(by, &lost, candidates)?.run(workshop, on_event, |(pairs, keys)| {
                replay.add(keys);
                verdicts.pairs.add(from, pairs)
            })?;
            replay.save(self)?;
        }
        self.mark_scope(&lost, &doomed)?;
        let duplicates = lost.count();
        lost.include(&tombstones);
        if is_scd2 {
            let on_event = |(): &mut (), event: Event| match event {
                Event::Lost(at) => lost.set(at),
                Event::Further(at) => matched.set(at),
                Event::Paired { new, stored, .. } => {
                    verdicts.skipped.set(new.at);
                    matched.set(stored);
                }
            };
            self.join(By::Content, &lost, |group| self.unended(group, doomed.of(group)))?
                .run(workshop, on_event, Ok)?;
        }
        workshop.each(stored.groups.len(), |group| {
            let group = &stored.groups[group];
            let gone = &(&doomed.of(group) & &!&matched.of(group)) & &!&verdicts.removed.of(group);
            let marks =
                if rules.end_stamp().is_some() { &verdicts.ended } else { &verdicts.removed };
            self.unended(group, gone).map(|gone| marks.set_in(group, &gone))
        })?;
        let (unchanged, updated) = (verdicts.skipped.count(), verdicts.updated.count());
        verdicts.skipped.include(&lost);
        let inserted = new.rows() as u64 - verdicts.skipped.count() - updated;
        verdicts.tally = Tally {
            inserted,
            updated,
            deleted: verdicts.removed.count() + verdicts.ended.count(),
            unchanged,
            duplicates,
        };
        Ok(verdicts)
    }

    /// The columns by which two records are the same or not.
    pub(super) fn compared(&self) -> Vec<&Column> {
        self.new
            .columns
            .iter()
            .filter(|column| self.rules.is_compared_in_root(&column.name))
            .collect()
    }

    fn tombstones(&self) -> Result<Marks> {
        let (new, marks) = (self.new, Marks::new(self.new));
        let Some(marker) = self.rules.hard_delete.as_ref().and_then(|name| new.column(name)) else {
            return Ok(marks);
        };
        let is_flag = marker.data_type == ColumnType::Bool;
        let variants = new
            .columns
            .iter()
            .filter(|column| !is_flag && is_variant_of(&column.name, &marker.name));
        for column in variants.chain([marker]) {
            self.workshop.each(new.groups.len(), |group| {
                let array = new.read(&new.groups[group], column)?;
                let marked = if is_flag {
                    &present(&array) & array.as_boolean().values()
                } else {
                    present(&array)
                };
                marks.set_in(&new.groups[group], &marked);
                Ok(())
            })?;
        }
        Ok(marks)
    }

    /// Marks the stored rows that the run stands in for: they go unless a record matches them.
    fn mark_scope(&self, lost: &Marks, scope: &Marks) -> Result<()> {
        let Self { new, stored, rules, workshop, .. } = *self;
        if !rules.merge_key.is_empty() {
            let by = By::Key { columns: &new.columns_named(&rules.merge_key), compares: false };
            let on_event = |(): &mut (), event: Event| {
                if let Event::Paired { stored: at, .. } | Event::Further(at) = event {
                    scope.set(at);
                }
            };
            return self
                .join(by, lost, |group| Ok(group.candidates()))?
                .run(workshop, on_event, Ok);
        }
        if rules.is_snapshot() {
            stored.groups.iter().for_each(|group| scope.set_in(group, &group.candidates()));
        }
        let Some(column) = rules.range.as_ref().and_then(|name| new.column(name)) else {
            return Ok(());
        };
        let ends = new.extreme(column, false, workshop)?.zip(new.extreme(column, true, workshop)?);
        let Some((least, greatest)) =
            ends.map(|(least, greatest)| (Scalar::new(least), Scalar::new(greatest)))
        else {
            return Ok(());
        };
        let groups: Vec<&Group> = stored.groups.iter().filter(|group| !group.is_pruned).collect();
        workshop.each(groups.len(), |group| {
            let (values, group) = (stored.read(groups[group], column)?, groups[group]);
            let within = gt_eq(&values, &least)?.values() & lt_eq(&values, &greatest)?.values();
            scope.set_in(group, &(&(&within & &present(&values)) & &group.live()));
            Ok(())
        })
    }

    /// Those of `rows` that have no end stamp yet.
    fn unended(&self, group: &Group, rows: BooleanBuffer) -> Result<BooleanBuffer> {
        match self.rules.end_stamp().and_then(|name| self.stored.column(name)) {
            Some(column) if rows.count_set_bits() > 0 => {
                Ok(&rows & &!&present(&self.stored.read(group, column)?))
            }
            _ => Ok(rows),
        }
    }
}

/// The keys whose rows a merge found changed. Once a child table has its commit, the stored rows
/// look like the new ones, so a replay could not tell any more.
struct Replay {
    is_needed: bool,
    earlier: HashSet<u64>,
    found: Mutex<Vec<u8>>,
}

impl Replay {
    fn open(judge: &Judge) -> Result<Self> {
        let is_needed = judge.rules.compares && !judge.children.is_empty();
        let saved =
            if is_needed { judge.replay.0.get(judge.replay.1)? } else { None }.unwrap_or_default();
        let earlier = saved.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        Ok(Self { is_needed, earlier, found: Mutex::default() })
    }

    fn add(&self, keys: Vec<u64>) {
        lock(&self.found).extend(keys.into_iter().flat_map(u64::to_le_bytes));
    }

    fn save(self, judge: &Judge) -> Result<()> {
        match std::mem::take(&mut *lock(&self.found)) {
            found if found.is_empty() => Ok(()),
            found => judge.replay.0.put_if_absent(judge.replay.1, found.into()).map(drop),
        }
    }
}
