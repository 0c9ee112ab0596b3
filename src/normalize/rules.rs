//! What a job or a table demands of each row: keys, values that are not null, partition values.

use super::rows::{Row, Rows, Slot};
use crate::error::{Error, Result};
use crate::package::Bounds;
use crate::schema::time::{MICROS_PER_SECOND, SECONDS};
use crate::schema::{ColumnType, Point, Stored, TableId, Value, is_within};
use crate::words::{meant, some_of};

#[derive(Clone, Copy, PartialEq)]
pub enum Demand {
    Key,
    NotNull,
    Partition,
    /// A value that goes to a variant would count as null, and another record would win.
    Order,
    /// Every value of a column that is not a bool marks a deletion, even one that says no.
    Marker,
}

impl Demand {
    /// Whether a column whose values all fit its type meets it, judged without a look at each row.
    pub fn is_met_by(
        self,
        data_type: &ColumnType,
        is_filled: bool,
        bounds: impl FnOnce() -> Bounds,
    ) -> bool {
        match self {
            Self::Key | Self::NotNull => is_filled,
            Self::Partition => all_name_partitions(&bounds(), data_type),
            Self::Order => true,
            Self::Marker => matches!(data_type, ColumnType::Bool | ColumnType::Timestamp),
        }
    }

    pub fn is_met_by_nulls(self) -> bool {
        !matches!(self, Self::Key | Self::NotNull)
    }
}

impl Rows<'_> {
    pub(super) fn demands_of(&self, table: TableId) -> Vec<(Slot, Demand)> {
        let (task, own) = (self.context.task, &self.family.tables()[table]);
        let stored = own.columns.iter().map(|&id| self.family.column(id));
        let mut demands: Vec<_> = stored
            .filter(|column| !column.nullable)
            .map(|column| (&column.name, Demand::NotNull))
            .collect();
        let partitions = task
            .stored
            .iter()
            .filter(|stored| stored.name == own.name)
            .flat_map(|stored| &stored.partition_by);
        demands.extend(partitions.map(|name| (name, Demand::Partition)));
        if own.name == task.resource.table {
            let (write, hints) = (&task.resource.write, &task.resource.hints);
            let is_meant = |name: &&String| {
                hints.iter().any(|hint| {
                    hint.column == **name
                        && hint.data_type.as_ref().is_some_and(|given| *given != ColumnType::Bool)
                })
            };
            demands.extend(
                write
                    .hard_delete
                    .iter()
                    .filter(|name| !is_meant(name))
                    .map(|name| (name, Demand::Marker)),
            );
            demands.extend(write.dedup_sort.iter().map(|name| (name, Demand::Order)));
            demands.extend(write.keys().map(|name| (name, Demand::Key)));
            demands.extend(write.partition_by.iter().map(|name| (name, Demand::Partition)));
            demands.extend(
                hints
                    .iter()
                    .filter(|hint| !hint.nullable)
                    .map(|hint| (&hint.column, Demand::NotNull)),
            );
        }
        demands.into_iter().map(|(name, demand)| (Slot::new(name.clone()), demand)).collect()
    }

    pub(super) fn check_demands(&mut self, row: &Row) -> Result<()> {
        let mut demands = std::mem::take(&mut self.tables[row.table].demands);
        let checked =
            demands.iter_mut().try_for_each(|(slot, demand)| self.check(row, slot, *demand));
        self.tables[row.table].demands = demands;
        checked
    }

    #[inline(always)]
    fn check(&self, row: &Row, slot: &mut Slot, demand: Demand) -> Result<()> {
        let cells = self.find(row.table, slot).then(|| &self.cells[slot.id]);
        let value = cells.and_then(|cells| Some((cells.value_of(row.index)?, &cells.data_type)));
        let is_misfit = || value.is_none() && cells.is_some_and(|cells| row.index < cells.free_row);
        let (problem, hint) = match (value, demand) {
            (Some(_), Demand::Key | Demand::NotNull | Demand::Order) => return Ok(()),
            _ if cells
                .is_some_and(|cells| cells.data_type != self.family.column(slot.id).data_type) =>
            {
                return Ok(());
            }
            (Some((value, data_type)), Demand::Partition) if !names_partition(value, data_type) => {
                (
                    "is a partition column, which can hold neither empty text nor a value that is out of range",
                    "make the value null or mend it, or partition by another column",
                )
            }
            (Some((value, data_type)), Demand::Marker) if says_no(value, data_type) => (
                "is not a bool, so even this value would delete its row",
                "give the `hard_delete` column data_type = \"bool\"; with any other `data_type`, every value deletes",
            ),
            (None, Demand::Order | Demand::Marker)
                if is_misfit()
                    && (demand == Demand::Order
                        || cells.is_some_and(|cells| cells.data_type == ColumnType::Bool)) =>
            {
                ("decides what a merge does, but its value is of another type", "mend the record")
            }
            (None, Demand::NotNull) if !self.is_tombstone(row) => (
                "is not nullable, but its value is null, missing or of another type",
                "mend the record, or let the column be nullable",
            ),
            (None, Demand::Key) => (
                "is a key, but its value is null, missing or of another type",
                "check the key's name, or mend the record; keys of several types need data_type = \"text\" before their first load",
            ),
            _ => return Ok(()),
        };
        let table = &self.family.tables()[row.table].name;
        let error = Error::input(format!("column `{}` of `{table}` {problem}", slot.name));
        Err(error.with_hint(self.hint_for(row.table, &slot.name, hint)))
    }

    /// A column that no record has filled yet is more likely misspelt than in need of the usual advice.
    #[cold]
    pub(super) fn hint_for(&self, table: TableId, name: &str, usual: &str) -> String {
        let columns = self.family.tables()[table].columns.iter();
        let mut names = Vec::from_iter(columns.map(|&id| &self.family.column(id).name));
        names.retain(|own| !self.context.task.resource.reserves(own));
        match meant(name, &names) {
            _ if names.is_empty() || names.iter().any(|own| is_within(name, own)) => {
                usual.to_owned()
            }
            Some(near) => format!("no record so far has `{name}`; did you mean `{near}`?"),
            None => format!("the records so far have only {}; {usual}", some_of(&names)),
        }
    }

    /// A record that marks a deletion is never stored, and often holds only its key.
    fn is_tombstone(&self, row: &Row) -> bool {
        let resource = self.context.task.resource;
        let marker = resource
            .write
            .hard_delete
            .as_ref()
            .filter(|_| self.family.tables()[row.table].name == resource.table);
        marker.and_then(|name| self.family.find_column(row.table, name)).is_some_and(|id| {
            let cells = &self.cells[id];
            cells.value_of(row.index).is_some_and(|value| {
                cells.data_type != ColumnType::Bool || value == Stored::Word(1)
            })
        })
    }
}

/// Delta reads empty text as null, and spells only the years 1 to 9999.
fn names_partition(value: Stored, data_type: &ColumnType) -> bool {
    match Point::of_stored(value, data_type) {
        Some(Point::Text(text)) => !text.is_empty(),
        Some(Point::Date(days)) => SECONDS.contains(&(i64::from(days) * 86_400)),
        Some(Point::Time(micros)) => SECONDS.contains(&micros.div_euclid(MICROS_PER_SECOND)),
        other => other.is_some() || !matches!(data_type, ColumnType::Float | ColumnType::Double),
    }
}

/// Whether that holds for every value within the bounds.
fn all_name_partitions(bounds: &Bounds, data_type: &ColumnType) -> bool {
    let names = |value| names_partition(value, data_type);
    match *bounds {
        Bounds::Ints(min, max) => {
            [min, max].map(|end| Stored::Word(end as u64)).into_iter().all(names)
        }
        Bounds::Bytes(ref min, _) => *data_type == ColumnType::Text && !min.is_empty(),
        _ => false,
    }
}

fn says_no(value: Stored, data_type: &ColumnType) -> bool {
    let text = Point::of_stored(value, data_type).map(|point| point.to_text());
    text.is_some_and(|text| {
        text.is_empty()
            || Value::Text(&text).fit(&ColumnType::Bool, &mut Vec::new()) == Some(Stored::Word(0))
    })
}
