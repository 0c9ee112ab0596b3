//! Child tables in a merge. A row follows its parent, by `_dlt_parent_id`.
//!
//! Children commit before their parents, so a replay can still find its way down to them.

use arrow::array::{AsArray, StringArray};
use arrow::buffer::BooleanBuffer;
use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::mail::Mail;
use super::marks::Marks;
use super::rewrite::{Edits, Renames, Writer};
use super::side::{Group, Side, narrow};
use super::{Probe, digest};
use crate::destination::delta::target::{Change, Target};
use crate::destination::{Tally, Workshop};
use crate::error::Result;
use crate::job::WriteRules;
use crate::schema::{Column, ColumnType, PARENT_ID, ROW_ID, is_within};

pub struct Children<'a> {
    /// Parents before their children, each with its new and its stored rows.
    tables: Vec<(&'a Target<'a>, [Side; 2])>,
    root: &'a str,
    rules: &'a WriteRules,
    workshop: &'a Workshop,
}

/// By the digest of a row's id, a digest of all the rows below it.
pub struct Below(HashMap<u128, u128>);

impl<'a> Children<'a> {
    pub fn open(
        tables: &'a [Target],
        root: &'a str,
        rules: &'a WriteRules,
        workshop: &'a Workshop,
    ) -> Result<Self> {
        let open = |table| {
            Ok((
                table,
                [
                    Side::of_stored(table, table.files_to_merge(rules)?, workshop)?,
                    Side::of_package(table, workshop)?,
                ],
            ))
        };
        Ok(Self {
            tables: tables.iter().rev().map(open).collect::<Result<_>>()?,
            root,
            rules,
            workshop,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// For each table, the rows that lie below some root rows.
    fn descend(
        &self,
        is_new: bool,
        roots: &Side,
        rows: impl Fn(&Group) -> Result<BooleanBuffer> + Sync,
    ) -> Result<Vec<Marks>> {
        let mut parents: HashSet<u128> = HashSet::default();
        let ids_in = |side: &Side, rows: &(dyn Fn(&Group) -> Result<BooleanBuffer> + Sync)| {
            self.workshop.map(side.groups.len(), |group| {
                ids(side, &side.groups[group], ROW_ID, &rows(&side.groups[group])?)
            })
        };
        parents.extend(ids_in(roots, &rows)?.into_iter().flatten());
        let mut found = Vec::new();
        for (at, (_, sides)) in self.tables.iter().enumerate() {
            let side = &sides[usize::from(is_new)];
            let marks = Marks::new(side);
            self.workshop.each(
                if parents.is_empty() { 0 } else { side.groups.len() },
                |group| {
                    let (group, live) = (&side.groups[group], side.groups[group].live());
                    let own = ids(side, group, PARENT_ID, &live)?;
                    marks.set_in(group, &narrow(&live, |place| parents.contains(&own[place])));
                    Ok(())
                },
            )?;
            if self.may_have_children(at) {
                parents.extend(ids_in(side, &|group| Ok(marks.of(group)))?.into_iter().flatten());
            }
            found.push(marks);
        }
        Ok(found)
    }

    fn may_have_children(&self, at: usize) -> bool {
        self.tables[at + 1..]
            .iter()
            .any(|(later, _)| is_within(&later.load.name, &self.tables[at].0.load.name))
    }

    pub fn below(
        &self,
        is_new: bool,
        roots: &Side,
        rows: impl Fn(&Group) -> Result<BooleanBuffer> + Sync,
    ) -> Result<Below> {
        let mut below = Below(HashMap::default());
        let found = self.descend(is_new, roots, rows)?;
        for (at, ((table, sides), marks)) in self.tables.iter().zip(found).enumerate().rev() {
            let (side, path) =
                (&sides[usize::from(is_new)], &table.load.name[self.root.len() + 2..]);
            if !self.rules.is_compared(path) {
                continue;
            }
            let is_compared =
                |column: &&Column| self.rules.is_compared_in_child(path, &column.name);
            let (columns, place): (Vec<_>, _) =
                (side.columns.iter().filter(is_compared).collect(), xxh3_64(path.as_bytes()));
            // A few groups at a time, so that only the sums pile up.
            for groups in side.groups.chunks(self.workshop.threads) {
                let digests = self.workshop.map(groups.len(), |group| {
                    let (group, rows) = (&groups[group], marks.of(&groups[group]));
                    let mut sums = side.digests(group, &columns, &rows)?;
                    if self.may_have_children(at) {
                        below.add_to(&mut sums, side, group, &rows)?;
                    }
                    Ok(ids(side, group, PARENT_ID, &rows)?.into_iter().zip(sums))
                })?;
                for (parent, sum) in digests.into_iter().flatten() {
                    let total = below.0.entry(parent).or_default();
                    *total = total.wrapping_add(digest::bind(sum, place));
                }
            }
        }
        Ok(below)
    }

    /// In the order of their commits. `mail` gives updated root rows their stored ids.
    pub fn changes(
        &self,
        (new, skipped): (&Side, &Marks),
        (stored, swapped): (&Side, &[&Marks; 2]),
        mail: &Mail,
    ) -> Result<Vec<Change>> {
        if self.is_empty() {
            return Ok(Vec::new());
        }
        let dropped = self.descend(true, new, |group| Ok(skipped.of(group)))?;
        let removed =
            self.descend(false, stored, |group| Ok(&swapped[0].of(group) | &swapped[1].of(group)))?;
        let renames = renames(new, mail)?;
        let mut changes = Vec::new();
        for (at, (table, [stored, new])) in self.tables.iter().enumerate().rev() {
            let tally = Tally {
                inserted: new.rows() as u64 - dropped[at].count(),
                deleted: removed[at].count(),
                ..Tally::default()
            };
            let read = stored.files.iter().map(|(file, _)| file.clone()).collect();
            let mut change = Change {
                read: Some((Probe::all(), read)),
                tally: Some(tally),
                ..Change::default()
            };
            if !table.is_done {
                let writer = Writer { table, rules: self.rules, workshop: self.workshop };
                let renames = Some(&renames).filter(|renames| !renames.is_empty());
                writer.insert(
                    new,
                    &Edits { renames, ..Edits::dropping(&dropped[at]) },
                    &mut change,
                )?;
                writer.revise(stored, &Edits::dropping(&removed[at]), &mut change)?;
            }
            changes.push(change);
        }
        Ok(changes)
    }
}

impl Below {
    pub fn add_to(
        &self,
        sums: &mut [u128],
        side: &Side,
        group: &Group,
        rows: &BooleanBuffer,
    ) -> Result<()> {
        for (sum, id) in sums.iter_mut().zip(ids(side, group, ROW_ID, rows)?) {
            *sum = sum.wrapping_add(self.0.get(&id).copied().unwrap_or(0));
        }
        Ok(())
    }
}

/// A row without an id gets a digest that no id has.
fn ids(side: &Side, group: &Group, name: &str, rows: &BooleanBuffer) -> Result<Vec<u128>> {
    let ids = side.read_rows(group, &Column::new(name, ColumnType::Text), rows)?;
    Ok(ids
        .as_string::<i32>()
        .iter()
        .map(|id| digest::of_bytes(id.unwrap_or(name).as_bytes()))
        .collect())
}

fn renames(new: &Side, mail: &Mail) -> Result<Renames> {
    let mut renames = Renames::default();
    let Some(column) = mail.columns.iter().position(|column| column.name == ROW_ID) else {
        return Ok(renames);
    };
    for (index, group) in new.groups.iter().enumerate() {
        let Some(letter) = mail.open(index)? else { continue };
        let own = new.read(group, &mail.columns[column])?;
        let (own, kept): (&StringArray, &StringArray) =
            (own.as_string(), letter.values[column].as_string());
        let pairs = letter
            .rows
            .values()
            .iter()
            .zip(kept)
            .filter_map(|(&row, kept)| Some((own.value(row as usize), kept?)));
        renames.extend(pairs.map(|(own, kept)| (digest::of_bytes(own.as_bytes()), kept.into())));
    }
    Ok(renames)
}
