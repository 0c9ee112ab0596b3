//! Works out which files a package adds to its tables and which it removes. Start at [`plan`].
//!
//! Only key columns of the stored files are read, and only where statistics allow a match.
//! Column chunks that do not change are copied as bytes. Keys and values that outgrow memory
//! wait on disk, so a plan costs a few bits for each stored row that it looks at.

mod buckets;
mod digest;
mod family;
mod join;
mod judge;
mod mail;
mod marks;
mod partition;
mod probe;
mod rewrite;
mod scan;
mod side;
mod split;

pub use partition::{folder as partition_folder, repeated as partition_value, text as value_text};
pub use probe::{Probe, logged_bounds};
pub use side::Side;

use super::target::{Change, Target};
use crate::destination::Workshop;
use crate::error::Result;
use crate::job::WriteRules;
use crate::schema::{Column, ROW_ID};
use crate::storage::Storage;
use family::Children;
use judge::{Judge, Verdicts};
use mail::Mail;
use marks::Marks;
use rewrite::{Edits, Writer};

/// The changes for `tables`, which list children before their parents.
/// `replay` is where the plan may leave what a replay must know.
pub fn plan(
    tables: &[Target],
    rules: &WriteRules,
    workshop: &Workshop,
    replay: (&Storage, &str),
) -> Result<Vec<Change>> {
    tables.iter().filter(|table| !table.is_done).try_for_each(Target::check_sealed_files)?;
    let mut changes = match tables.split_last() {
        Some((root, children)) if rules.is_selective() => {
            plan_family(root, children, rules, workshop, replay)?
        }
        _ => {
            tables.iter().map(|table| plan_whole(table, rules, workshop)).collect::<Result<_>>()?
        }
    };
    for (table, change) in tables.iter().zip(&mut changes).filter(|_| rules.replaces_all()) {
        change.removed = table.files()?;
        change.read = Some((Probe::all(), change.removed.clone()));
    }
    Ok(changes)
}

fn plan_whole(table: &Target, rules: &WriteRules, workshop: &Workshop) -> Result<Change> {
    let mut change = Change::default();
    if table.is_done {
        return Ok(change);
    }
    if table.partition_by.is_empty() {
        change.added = table.sealed_files()?;
    } else {
        let new = Side::of_package(table, workshop)?;
        Writer { table, rules, workshop }.insert(
            &new,
            &Edits::dropping(&Marks::new(&new)),
            &mut change,
        )?;
    }
    Ok(change)
}

fn plan_family(
    root: &Target,
    children: &[Target],
    rules: &WriteRules,
    workshop: &Workshop,
    replay: (&Storage, &str),
) -> Result<Vec<Change>> {
    let new = Side::of_package(root, workshop)?;
    let probe = Probe::of(&new, rules);
    let read = probe.filter(root.files_to_merge(rules)?);
    let mut stored = Side::of_stored(root, read.clone(), workshop)?;
    stored.prune(&probe);
    let children = Children::open(children, &root.load.name, rules, workshop)?;
    // With few changes it is cheaper to patch the stored rows, and with many to drop them.
    let is_in_place = 4 * new.rows() <= stored.rows()
        && children.is_empty()
        && root.partition_by.is_empty()
        && !rules.deletion_vectors
        && stored.is_filled(ROW_ID);
    let carried: Vec<Column> = root
        .columns
        .iter()
        .filter(|column| rules.is_kept(&column.name) != is_in_place)
        .cloned()
        .collect();
    let judge =
        Judge { new: &new, stored: &stored, children: &children, rules, workshop, root, replay };
    let Verdicts { skipped, removed, ended, updated, updating, pairs, tally } =
        judge.decide(is_in_place, !carried.is_empty())?;
    let (from, to) = if is_in_place { (&new, &stored) } else { (&stored, &new) };
    let mail = Mail::carry(from, to, &pairs, carried, workshop)?;
    let mut changes =
        children.changes((&new, &skipped), (&stored, &[&removed, &updated]), &mail)?;
    if is_in_place {
        skipped.include(&updating)
    } else {
        removed.include(&updated)
    }
    let (mut new_edits, mut stored_edits) = (Edits::dropping(&skipped), Edits::dropping(&removed));
    if is_in_place {
        stored_edits.mail = Some(&mail)
    } else {
        new_edits.mail = Some(&mail)
    }
    stored_edits.ended = Some(&ended);
    let mut change = Change { read: Some((probe, read)), tally: Some(tally), ..Change::default() };
    let writer = Writer { table: root, rules, workshop };
    writer.insert(&new, &new_edits, &mut change)?;
    writer.revise(&stored, &stored_edits, &mut change)?;
    changes.push(change);
    Ok(changes)
}
