//! Pairs new rows with stored ones, and finds the stored rows that must go.

use super::{Merge, Side, first_of};
use crate::destination::Tally;
use crate::destination::warehouse::target::{ORDER, Target};
use crate::error::Result;
use crate::job::{WriteDisposition, WriteRules};
use crate::schema::Column;

#[derive(Clone, Copy, PartialEq)]
pub enum Pairing {
    /// Whole groups or a range are swapped.
    None,
    /// A record updates the row with its primary key.
    Keys,
    /// For scd2: a record confirms the open version that equals it.
    Versions,
}

impl Pairing {
    pub fn of(rules: &WriteRules) -> Self {
        match rules.disposition {
            WriteDisposition::Scd2 => Self::Versions,
            _ if rules.primary_key.is_empty() => Self::None,
            _ => Self::Keys,
        }
    }

    /// The key of an updated row, and the values that it keeps.
    pub fn carried(self, Target { rules, columns, .. }: &Target) -> Vec<Column> {
        let is_carried = |column: &&Column| {
            rules.primary_key.contains(&column.name) || rules.is_kept(&column.name)
        };
        columns.iter().filter(is_carried).filter(|_| self == Self::Keys).cloned().collect()
    }
}

impl Merge<'_> {
    /// Fills `pairs`. Gives conditions for the stored rows that go with no new row in their place.
    pub(super) fn pair(&self, root: &mut Tally, below: &mut [Tally]) -> Result<Vec<String>> {
        match self.pairing {
            Pairing::None => Ok(Vec::from_iter(self.scope())),
            Pairing::Keys => self.pair_keys().and_then(|()| self.make_way(root, below)),
            Pairing::Versions => {
                self.scope().iter().map(|scope| self.pair_versions(scope)).collect()
            }
        }
    }

    /// The stored rows that the run stands in for: they go unless a record matches them.
    fn scope(&self) -> Option<String> {
        let rules = self.rules;
        if !rules.merge_key.is_empty() {
            return Some(self.exists(&self.winners, &rules.merge_key, "TRUE"));
        }
        if rules.is_snapshot() {
            return Some("TRUE".to_owned());
        }
        let range = rules.range.as_ref().filter(|name| self.has(name))?;
        let end = |end: &str| {
            format!("(SELECT {end}({}) FROM {} AS _new)", self.of("_new", range), self.staged)
        };
        Some(format!("{} BETWEEN {} AND {}", self.of(&self.stored, range), end("MIN"), end("MAX")))
    }

    fn pair_keys(&self) -> Result<()> {
        let Self { session, rules, winners, pairs, table, stored, .. } = self;
        if self.compares {
            let matched = self.exists(winners, &rules.primary_key, "TRUE");
            self.children.add_up(Side::Stored, Some(&self.ids_where(&matched)))?;
        }
        let ((content, join), key) = (self.content(stored, Side::Stored), format!("_new.{ORDER}"));
        // Stored twins may share an id, and so their children. Those are written anew.
        let is_same = match self.compares {
            true => format!(
                "NOT _new._freshet_dead AND _new._freshet_content = {content} AND COUNT(*) OVER (PARTITION BY {key}) = 1"
            ),
            false => "FALSE".to_owned(),
        };
        let sql = format!(
            "INSERT INTO {pairs} SELECT _new.{ORDER}, {is_same}, _new._freshet_dead, {}{} \
             FROM {table} JOIN {winners} AS _new ON {} {join} \
             {}",
            self.id_of("_new"),
            String::from_iter(
                self.carried.iter().map(|column| format!(", {}", self.of(stored, &column.name)))
            ),
            self.matches("_new", &rules.primary_key),
            first_of(&key, &self.id_of(stored)),
        );
        session.run(&sql).map(drop)
    }

    /// Deletes the rows that are updated. Gives conditions for those that are unmatched or marked.
    fn make_way(&self, root: &mut Tally, below: &mut [Tally]) -> Result<Vec<String>> {
        let Self { session, rules, pairs, .. } = self;
        let has_pair = |condition| self.exists(pairs, &rules.primary_key, condition);
        let is_swapped = "NOT _freshet_same AND NOT _freshet_dead";
        root.updated =
            session.number(&format!("SELECT COUNT(*) FROM {pairs} WHERE {is_swapped}"))?;
        if root.updated > 0 {
            root.deleted = self.delete(&has_pair(is_swapped), below)? - root.updated;
        }
        let unmatched = self.scope().map(|scope| format!("{scope} AND NOT {}", has_pair("TRUE")));
        let marked = rules.hard_delete.as_ref().map(|_| has_pair("_other._freshet_dead"));
        Ok(unmatched.into_iter().chain(marked).collect())
    }

    /// Pairs records with the open versions that equal them. Gives the condition for the others.
    fn pair_versions(&self, scope: &str) -> Result<String> {
        let Self { session, winners, pairs, table, stored, .. } = self;
        let open = self.rules.end_stamp().map_or(scope.to_owned(), |end| {
            format!("{scope} AND {} IS NULL", self.of(stored, end))
        });
        self.children.add_up(Side::Stored, Some(&self.ids_where(&open)))?;
        // A row without an id has no children, and shares its fate with all that are like it.
        let identity = format!(
            "COALESCE({}, CAST({} AS VARCHAR))",
            self.id_of(stored),
            self.own_digest(stored)
        );
        let (content, join) = self.content(stored, Side::Stored);
        session.run(&format!(
            "INSERT INTO {pairs} SELECT _new.{ORDER}, TRUE, FALSE, _open.id \
             FROM (SELECT {identity} AS id, {content} AS content FROM {table} {join} WHERE {open}) AS _open \
             JOIN {winners} AS _new ON _new._freshet_content = _open.content WHERE NOT _new._freshet_dead"
        ))?;
        Ok(format!("{scope} AND {identity} NOT IN (SELECT _freshet_id FROM {pairs})"))
    }
}
