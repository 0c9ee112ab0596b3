//! What the threads have made of some input, and how such parts add up to a resource's tables.
//! A local run has one part, and a sharded run one for each shard.

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

use super::cursor::Peak;
use super::notes::{Misfits, on_misfits, on_order};
use super::worker::{Tally, Written};
use super::{LeftOut, Lessons, Normalized, Task};
use crate::error::{Error, Result};
use crate::format::{Detected, Digest, Habits, Study};
use crate::package::{DataFile, TableLoad};
use crate::schema::{Column, Family, Inference, Table};

/// Leaves room for the numbers of a part's chunks.
const PART_SHIFT: u32 = 40;

#[derive(Default, Serialize, Deserialize)]
pub struct Part {
    pub found: Lessons,
    tables: Vec<(String, Vec<Column>, Written)>,
    left_out: LeftOut,
    peak: Peak,
    misfits: Misfits,
    origins: BTreeSet<[String; 3]>,
    detected: Vec<Detected>,
    pub notes: Vec<String>,
    pub(super) met: BTreeSet<String>,
    /// One for each input.
    #[serde(skip)]
    pub digests: Vec<Digest>,
    #[serde(skip)]
    pub rejects: Vec<TempPath>,
    #[serde(skip)]
    skipped: RoaringTreemap,
}

impl Part {
    pub(super) fn new(
        family: &Family,
        tallies: Vec<Tally>,
        study: &Study,
        mut found: Lessons,
    ) -> Result<Self> {
        let (habits, detected, notes) = study.conclude();
        found.habits = Some(habits);
        let (mut part, mut written) = (
            Self { found, detected, notes, ..Self::default() },
            vec![Written::default(); family.tables().len()],
        );
        for Tally { tables, left_out, rejects, peak, misfits, skipped, origins, blanks, .. } in
            tallies
        {
            part.found.blanks.extend(blanks);
            written.iter_mut().zip(tables).for_each(|(sum, own)| sum.append(own, 0));
            part.count(Self {
                left_out,
                peak,
                misfits,
                origins,
                skipped,
                rejects: Vec::from_iter(rejects.finish()?),
                ..Self::default()
            })?;
        }
        let table = |(id, table): (usize, &Table)| {
            (table.name.clone(), family.columns_of(id), std::mem::take(&mut written[id]))
        };
        Ok(Self { tables: family.real_tables().map(table).collect(), ..part })
    }

    /// Each table that has rows, with its files.
    pub fn files(&self) -> impl Iterator<Item = (&String, &[DataFile])> {
        let tables = self.tables.iter().map(|(name, _, written)| (name, &written.files[..]));
        tables.filter(|(_, files)| !files.is_empty())
    }

    /// Adds all of another part but its tables.
    fn count(&mut self, mut other: Self) -> Result<()> {
        self.origins.append(&mut other.origins);
        self.met.append(&mut other.met);
        self.skipped |= other.skipped;
        other
            .misfits
            .into_iter()
            .for_each(|(name, values)| *self.misfits.entry(name).or_default() += values);
        self.left_out.discarded_rows += other.left_out.discarded_rows;
        self.left_out.discarded_values += other.left_out.discarded_values;
        self.left_out.skipped_by_cursor += other.left_out.skipped_by_cursor;
        self.left_out.filtered += other.left_out.filtered;
        self.rejects.append(&mut other.rejects);
        self.digests.append(&mut other.digests);
        other.notes.retain(|note| !self.notes.contains(note));
        self.notes.append(&mut other.notes);
        for own in other.detected {
            let is_same = |known: &&mut Detected| {
                known.setting == own.setting && known.is_assumed == own.is_assumed
            };
            match self.detected.iter_mut().find(is_same) {
                Some(known) => known.files += own.files,
                None => self.detected.push(own),
            }
        }
        self.peak.absorb(other.peak)
    }
}

impl Written {
    fn append(&mut self, later: Self, part: u64) {
        self.files.extend(later.files);
        self.runs
            .extend(later.runs.into_iter().map(|(chunk, rows)| (part << PART_SHIFT | chunk, rows)));
    }
}

/// `parts` are in source order, and agree on their types.
pub fn combine(task: &Task, parts: Vec<Part>) -> Result<Normalized> {
    let (resource, mut family) =
        (task.resource, Family::of_stored(task.stored, task.resource.naming));
    let (mut sum, mut written, mut habits) =
        (Part::default(), BTreeMap::<_, Written>::new(), None::<Habits>);
    for (number, mut part) in (0..).zip(parts) {
        for (name, columns, own) in std::mem::take(&mut part.tables) {
            let table = family.find_table(&name).unwrap_or_else(|| family.add_table(&name));
            columns.into_iter().try_for_each(|column| include(&mut family, table, column))?;
            written.entry(table).or_default().append(own, number);
        }
        part.found.habits.take().iter().for_each(|own| habits.get_or_insert_default().absorb(own));
        sum.count(part)?;
    }
    let Part {
        left_out,
        peak,
        misfits,
        origins,
        detected,
        mut notes,
        met,
        digests,
        rejects,
        skipped,
        ..
    } = sum;
    peak.scopes.check_whole(&resource.write)?;
    let mut tables = Vec::new();
    for (id, table) in family.real_tables() {
        let (Written { files, runs }, mut columns) =
            (written.remove(&id).unwrap_or_default(), family.columns_of(id));
        columns.sort_by_key(|column| resource.reserves(&column.name));
        let is_reduced = table.name == resource.table && resource.write.is_selective();
        let source_order = if is_reduced { source_order(&runs) } else { Vec::new() };
        let origins = origins
            .iter()
            .filter(|[owner, ..]| *owner == table.name)
            .map(|[_, column, path]| (column.clone(), path.clone()))
            .collect();
        let load = TableLoad { name: table.name.clone(), columns, origins, files, source_order };
        tables.push((load, runs.iter().map(|run| run.1).sum()));
    }
    // A child's name starts with its parent's.
    tables.sort_by(|a, b| b.0.name.cmp(&a.0.name));
    notes.extend(on_misfits(&family, &misfits, &origins));
    let cursor = peak.into_cursor(task, &family, &mut notes)?;
    let mut write = resource.write.clone();
    let root = family.find_table(&resource.table);
    write.respell(|name| Some(family.column(family.find_column(root?, name)?).name.clone()));
    notes.extend(root.iter().flat_map(|&root| on_order(resource, &family.tables()[root], &family)));
    let habits = habits.or(task.habits.cloned()).unwrap_or_default();
    Ok(Normalized {
        tables,
        write,
        cursor,
        notes,
        met,
        digests,
        habits,
        detected,
        left_out,
        rejects,
        skipped,
    })
}

fn include(family: &mut Family, table: usize, column: Column) -> Result<()> {
    let Some(id) = family.find_column(table, &column.name) else {
        super::place::check_width(&family.tables()[table], &column)?;
        family.add_column(table, column, Inference::Settled);
        return Ok(());
    };
    let union = family.resolved(id).data_type.union(&column.data_type);
    let union = union.ok_or_else(|| {
        Error::system(format!("two shards disagree on the type of `{}`", column.name))
    })?;
    family.graft(id, &union);
    Ok(())
}

fn source_order(runs: &[(u64, u64)]) -> Vec<(u64, u64)> {
    let mut by_chunk: Vec<usize> = (0..runs.len()).collect();
    by_chunk.sort_by_key(|&run| runs[run].0);
    let (mut order, mut place) = (vec![(0, 0); runs.len()], 0);
    for run in by_chunk {
        order[run] = (runs[run].1, place);
        place += runs[run].1;
    }
    order
}
