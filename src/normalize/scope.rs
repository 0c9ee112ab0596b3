//! A `merge_key` or `range` swaps whole groups of rows. If the cursor lets only part of a group
//! through, the stored rows of the other part would go, so that must be noticed.

use std::cmp::Ordering::{Greater, Less};

use foldhash::HashSet;

use super::rows::{Row, Rows};
use crate::error::{Error, Result};
use crate::job::{WriteDisposition, WriteRules};
use crate::schema::Point;

/// The groups of the records that the cursor skipped, and of those that it let through.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Scopes([Scope; 2]);

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Scope {
    keys: HashSet<u64>,
    range: Option<(Point<'static>, Point<'static>)>,
}

impl Scope {
    fn widen(&mut self, point: Point) {
        match &mut self.range {
            Some((least, _)) if point.compare(least) == Some(Less) => *least = point.into_owned(),
            Some((_, greatest)) if point.compare(greatest) == Some(Greater) => {
                *greatest = point.into_owned()
            }
            Some(_) => {}
            None => self.range = Some((point.clone().into_owned(), point.into_owned())),
        }
    }
}

impl Scopes {
    pub fn add(&mut self, rows: &Rows, row: &Row, is_admitted: bool) {
        let (rules, scope) =
            (&rows.context.task.resource.write, &mut self.0[usize::from(is_admitted)]);
        let id = |name: &String| rows.family.find_column(row.table, name);
        if let Some(cells) = rules.range.as_ref().and_then(id).map(|id| &rows.cells[id]) {
            let point = cells
                .value_of(row.index)
                .and_then(|value| Point::of_stored(value, &cells.data_type));
            point.into_iter().for_each(|point| scope.widen(point));
        } else if rules.disposition == WriteDisposition::Merge && !rules.merge_key.is_empty() {
            let digests =
                rules.merge_key.iter().filter_map(|name| rows.cell_digest(id(name)?, row.index));
            scope.keys.insert(digests.fold(0, u64::wrapping_add));
        }
    }

    pub fn absorb(&mut self, other: Self) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            own.keys.extend(other.keys);
            other.range.into_iter().flat_map(<[Point; 2]>::from).for_each(|point| own.widen(point));
        }
    }

    pub fn check_whole(&self, rules: &WriteRules) -> Result<()> {
        let [skipped, admitted] = &self.0;
        let overlaps = |(a, b): (&(Point, Point), &(Point, Point))| {
            a.1.compare(&b.0) != Some(Less) && b.1.compare(&a.0) != Some(Less)
        };
        if skipped.keys.is_disjoint(&admitted.keys)
            && !skipped.range.as_ref().zip(admitted.range.as_ref()).is_some_and(overlaps)
        {
            return Ok(());
        }
        let column = rules.range.as_ref().or(rules.merge_key.first()).map_or("", String::as_str);
        Err(Error::input(format!("the cursor lets only some records of one `{column}` through, so the stored rows of the others would be deleted"))
            .with_hint(format!("make `{column}` the cursor, drop `incremental`, or merge by a `primary_key` alone")))
    }
}
