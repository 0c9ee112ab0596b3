//! Makes shards, which are read apart, agree on the types that one reader of them all would find.
//!
//! A column's type depends on its first value and on the set of the others. Each shard reports what
//! it found. The first shard that has a column speaks for its first value, and any shard that came
//! to another type is read again and told the right one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::format::Habits;
use crate::schema::{ColumnType, Family, Inference, Shape};

/// What a shard has found, or is told.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Lessons {
    pub(super) columns: Types,
    /// Of the columns that `filter` and `derive` read.
    pub(super) inputs: Types,
    pub(super) has_ids: bool,
    pub(super) habits: Option<Habits>,
}

/// By table and column. The parts of a nested column have a table of their own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Types(BTreeMap<String, BTreeMap<String, Lesson>>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Lesson(Inference, Form);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Form {
    Flat(ColumnType),
    Nested(Shape),
}

impl Types {
    /// Those from the column `first` on.
    pub fn of(family: &Family, first: usize) -> Self {
        let mut types = Self::default();
        for table in family.tables() {
            for &id in table.columns.iter().filter(|&&id| id >= first) {
                let column = family.column(id);
                let form = column.data_type.parts().map_or_else(
                    || Form::Flat(column.data_type.clone()),
                    |(shape, _)| Form::Nested(shape),
                );
                types.insert(&table.name, &column.name, Lesson(family.inference(id), form));
            }
        }
        types
    }

    pub fn teach(&self, family: &mut Family) {
        for (table, column, Lesson(inference, form)) in self.iter() {
            let data_type = match form {
                Form::Flat(data_type) => data_type.clone(),
                Form::Nested(shape) => shape.of_parts(&[]),
            };
            family.learn(table, column, *inference, data_type);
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
            let is_wider = told.get(table, column).is_some_and(|told| told.1 != own.1);
            let known = self
                .get(table, column)
                .filter(|known| !is_wider || known.1 == Form::Flat(ColumnType::Text));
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

    /// Sets each column of `chosen` to what `all` has for it.
    fn update(&mut self, chosen: &Self, all: &Self) {
        for (table, column, _) in chosen.iter() {
            all.get(table, column)
                .into_iter()
                .for_each(|whole| self.insert(table, column, whole.clone()));
        }
    }
}

impl Lesson {
    /// None unless both began with the same kind of value, and may widen.
    fn join(&self, other: &Self) -> Option<Self> {
        let (Form::Flat(own), Form::Flat(theirs)) = (&self.1, &other.1) else { return None };
        let (inference, data_type) = self.0.join(own, other.0, theirs)?;
        Some(Self(inference, Form::Flat(data_type)))
    }

    fn followed_by(&self, later: &Self) -> Self {
        self.join(later).unwrap_or_else(|| self.clone())
    }

    fn agrees_with(&self, whole: &Self) -> bool {
        let is_final = !whole.0.is_open() || whole.1 == Form::Flat(ColumnType::Text);
        self.1 == whole.1 && (is_final || self.join(whole).is_some())
    }
}

impl Lessons {
    /// Takes what each shard was told, and what it found unless it failed. Gives new lessons for those
    /// that must be read again. A failure may be due to a type that only an earlier shard could know.
    pub fn reconcile(shards: &[(&Self, Option<&Self>)]) -> Vec<Option<Self>> {
        let (mut all, mut before) = (Self::default(), Vec::new());
        for (told, found) in shards {
            before.push(if found.is_none() { all.columns.clone() } else { Types::default() });
            let Some(found) = found else { continue };
            all.columns.absorb(&found.columns, &Types::default());
            all.inputs.absorb(&found.inputs, &told.inputs);
            all.has_ids |= found.has_ids;
            found.habits.iter().for_each(|own| all.habits.get_or_insert_default().absorb(own));
        }
        let reads_alike = |found: &Self| {
            let has_inputs = found.inputs.agree_with(&all.inputs)
                && found.inputs.iter().count() == all.inputs.iter().count();
            let has_lists = found
                .habits
                .as_ref()
                .zip(all.habits.as_ref())
                .is_none_or(|(own, all)| own.reads_xml_as(all));
            has_inputs && has_lists && found.has_ids == all.has_ids
        };
        let on_reading = |told: &Self| Self { columns: told.columns.clone(), ..all.clone() };
        let misread = |(told, found): &(&Self, Option<&Self>)| {
            found
                .filter(|found| !reads_alike(found))
                .map(|_| on_reading(told))
                .filter(|new| new != *told)
        };
        // What is misread says nothing of the tables' types yet.
        let again = Vec::from_iter(shards.iter().map(misread));
        if again.iter().any(Option::is_some) {
            return again;
        }
        let mistyped = |((told, found), before): (&(&Self, Option<&Self>), Types)| {
            let mut new = match found {
                Some(found) if found.columns.agree_with(&all.columns) => return None,
                _ => on_reading(told),
            };
            new.columns.update(found.map_or(&before, |found| &found.columns), &all.columns);
            (new != **told).then_some(new)
        };
        shards.iter().zip(before).map(mistyped).collect()
    }
}
