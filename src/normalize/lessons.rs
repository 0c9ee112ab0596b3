//! Makes shards, which are read apart, agree on the types that one reader of them all would find.
//!
//! A column's type depends on its first value and on the set of the others. Each shard reports what
//! it found. The first shard that has a column speaks for its first value, and any shard that came
//! to another type is read again and told the right one.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::format::Habits;
use crate::schema::{Column, ColumnType, Family, Inference};

/// What a shard has found, or is told.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Lessons {
    pub(super) columns: Types,
    /// Of the columns that `filter` and `derive` read.
    pub(super) inputs: Types,
    /// As in [`super::rows::Rows`]. One reader would have kept them, if an earlier shard has the column.
    pub(super) blanks: BTreeSet<(String, String)>,
    pub(super) has_ids: bool,
    pub(super) habits: Option<Habits>,
}

/// By table and column. The parts of a nested column have a table of their own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Types(BTreeMap<String, BTreeMap<String, Lesson>>);

/// A nested type has only its first part here.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Lesson(Inference, ColumnType);

fn with_first_part(column: &Column) -> Column {
    let pruned = column
        .data_type
        .parts()
        .map(|(shape, parts)| shape.of_parts(&Vec::from_iter(parts.first().map(with_first_part))));
    Column::new(&column.name, pruned.unwrap_or_else(|| column.data_type.clone()))
}

impl Types {
    /// Those from the column `first` on.
    pub fn of(family: &Family, first: usize) -> Self {
        let mut types = Self::default();
        for table in family.tables() {
            for &id in table.columns.iter().filter(|&&id| id >= first) {
                let Column { name, data_type, .. } = with_first_part(&family.resolved(id));
                types.insert(&table.name, &name, Lesson(family.inference(id), data_type));
            }
        }
        types
    }

    pub fn teach(&self, family: &mut Family) {
        for (table, column, Lesson(inference, data_type)) in self.iter() {
            family.learn(table, column, *inference, data_type.clone());
        }
    }

    fn iter(&self) -> impl Iterator<Item = (&String, &String, &Lesson)> {
        self.0.iter().flat_map(|(table, own)| {
            own.iter().map(move |(column, lesson)| (table, column, lesson))
        })
    }

    fn get(&self, table: &str, column: &str) -> Option<&Lesson> {
        self.0.get(table)?.get(column)
    }

    fn insert(&mut self, table: &str, column: &str, lesson: Lesson) {
        self.0.entry(table.to_owned()).or_default().insert(column.to_owned(), lesson);
    }

    /// Takes in what a later shard has found. A type that it has changed from the one in `told` had to be wider.
    fn absorb(&mut self, later: &Self, told: &Self) {
        for (table, column, own) in later.iter() {
            let is_wider = told.get(table, column).is_some_and(|told| !told.is_like(own));
            let known =
                self.get(table, column).filter(|known| !is_wider || known.1 == ColumnType::Text);
            self.insert(
                table,
                column,
                known.map_or_else(|| own.clone(), |known| known.followed_by(own)),
            );
        }
    }

    /// Whether a shard that found these has stored its values as it would have with `all`.
    fn agree_with(&self, all: &Self) -> bool {
        self.iter().all(|(table, column, own)| {
            all.get(table, column).is_some_and(|whole| own.agrees_with(whole))
        })
    }

    /// Whether earlier shards still bear out what was told. A row that made a column may since have been discarded.
    fn rests_on(&self, before: &Self) -> bool {
        self.iter().all(|(table, column, told)| {
            told.may_widen() || before.get(table, column).is_some_and(|now| now.is_like(told))
        })
    }

    fn only<'a>(&self, chosen: impl Iterator<Item = (&'a String, &'a String, &'a Lesson)>) -> Self {
        let mut types = Self::default();
        for (table, column, _) in chosen {
            self.get(table, column)
                .into_iter()
                .for_each(|own| types.insert(table, column, own.clone()));
        }
        types
    }
}

impl Lesson {
    /// None unless both began with the same kind of value, and may widen.
    fn join(&self, other: &Self) -> Option<Self> {
        let (inference, data_type) = self.0.join(&self.1, other.0, &other.1)?;
        Some(Self(inference, data_type))
    }

    fn may_widen(&self) -> bool {
        self.0 != Inference::Settled
    }

    /// The parts of a nested type are compared in their own table.
    fn is_like(&self, other: &Self) -> bool {
        let shapes = self.1.parts().zip(other.1.parts());
        shapes.map_or(self.1 == other.1, |(own, theirs)| own.0 == theirs.0)
    }

    fn followed_by(&self, later: &Self) -> Self {
        self.join(later).unwrap_or_else(|| self.clone())
    }

    fn agrees_with(&self, whole: &Self) -> bool {
        let is_final = !whole.0.is_open() || whole.1 == ColumnType::Text;
        self.is_like(whole) && (is_final || self.join(whole).is_some())
    }
}

impl Lessons {
    /// Takes what each shard was told, and what it found unless it failed. Gives new lessons for those
    /// that must be read again. A failure may be due to a type that only an earlier shard could know.
    pub fn reconcile(shards: &[(&Self, Option<&Self>)]) -> Vec<Option<Self>> {
        let mut all = Self::default();
        for (told, found) in shards {
            let Some(found) = found else { continue };
            all.columns.absorb(&found.columns, &Types::default());
            all.inputs.absorb(&found.inputs, &told.inputs);
            all.has_ids |= found.has_ids;
            found.habits.iter().for_each(|own| all.habits.get_or_insert_default().absorb(own));
        }
        // What is misread says nothing of the tables' types yet.
        let (mut earlier, mut known, mut misread) = (Habits::default(), Vec::new(), Vec::new());
        for &(told, found) in shards {
            let habits = all.habits.as_ref().map(|all| all.after(&earlier));
            let own = Self {
                columns: told.columns.clone(),
                inputs: all.inputs.clone(),
                habits,
                has_ids: all.has_ids,
                blanks: BTreeSet::new(),
            };
            misread.push(
                (found.is_some_and(|found| !found.reads_as(&own)) && own != *told)
                    .then(|| own.clone()),
            );
            found.iter().flat_map(|found| &found.habits).for_each(|own| earlier.absorb(own));
            known.push(own);
        }
        if misread.iter().any(Option::is_some) {
            return misread;
        }
        let mut before = Types::default();
        let mistyped = |(&(told, found), mut new): (&(&Self, Option<&Self>), Self)| {
            let is_right = found.is_some_and(|found| {
                found.columns.agree_with(&all.columns)
                    && found
                        .blanks
                        .iter()
                        .all(|(table, column)| before.get(table, column).is_none())
                    && told.columns.rests_on(&before)
            });
            if !is_right {
                // Of a column that it is the first to have, a shard learns only how far that widens.
                let own =
                    found.iter().flat_map(|found| found.columns.iter()).chain(told.columns.iter());
                new.columns =
                    all.columns.only(before.iter().chain(own.filter(|own| own.2.may_widen())));
            }
            found.iter().for_each(|found| before.absorb(&found.columns, &Types::default()));
            (!is_right && new != *told).then_some(new)
        };
        shards.iter().zip(known).map(mistyped).collect()
    }

    fn reads_as(&self, known: &Self) -> bool {
        self.inputs.agree_with(&known.inputs)
            && self.inputs.iter().count() == known.inputs.iter().count()
            && self
                .habits
                .as_ref()
                .zip(known.habits.as_ref())
                .is_none_or(|(own, known)| own.reads_as(known))
            && self.has_ids == known.has_ids
    }
}
