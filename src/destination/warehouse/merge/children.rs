//! Child tables in a merge. A row follows its parent, by `_dlt_parent_id`.

use std::cell::Cell;

use crate::destination::Tally;
use crate::destination::warehouse::dialect::scratch_name;
use crate::destination::warehouse::session::Session;
use crate::destination::warehouse::target::Target;
use crate::error::Result;
use crate::schema::{Column, ColumnType, PARENT_ID, ROOT_ID, ROW_ID, is_within};

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    New,
    Stored,
}

pub struct Children<'a> {
    session: &'a Session,
    root: &'a Target<'a>,
    /// Children before their parents, each with a subquery for its new rows.
    tables: Vec<(&'a Target<'a>, String)>,
    /// Numbered sets of row ids, and how many there are.
    sets: String,
    set_count: Cell<u32>,
    /// For each side, digests that add up to one for all that lies below a row.
    digests: String,
}

impl<'a> Children<'a> {
    pub fn prepare(
        session: &'a Session,
        root: &'a Target,
        tables: Vec<(&'a Target, String)>,
    ) -> Result<Self> {
        let (sets, digests) = (scratch_name(), scratch_name());
        if !tables.is_empty() {
            session.run(&format!("CREATE TEMPORARY TABLE {sets} (tag INTEGER, id VARCHAR)"))?;
            session.run(&format!("CREATE TEMPORARY TABLE {digests} (side INTEGER, parent VARCHAR, digest DECIMAL(38,0))"))?;
        }
        Ok(Self { session, root, tables, sets, set_count: Cell::new(0), digests })
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    pub fn tallies(&self) -> Vec<Tally> {
        vec![Tally::default(); self.tables.len()]
    }

    fn column(&self, name: &str) -> String {
        format!("_child.{}", self.session.dialect.name(name))
    }

    fn rows(&self, at: usize, side: Side) -> String {
        let (target, new) = &self.tables[at];
        format!(
            "{} AS _child",
            if side == Side::New { new.clone() } else { self.session.table(&target.load.name) }
        )
    }

    /// Gives a subquery for the ids of some root rows, and of all parents below them.
    fn descend(&self, roots: &str, side: Side) -> Result<String> {
        let (sets, tag) = (&self.sets, self.set_count.replace(self.set_count.get() + 1));
        let parents = format!("(SELECT id FROM {sets} WHERE tag = {tag})");
        if !self.is_empty() {
            self.session
                .run(&format!("INSERT INTO {sets} SELECT {tag}, id FROM ({roots}) AS _roots"))?;
        }
        for (at, (target, _)) in self.tables.iter().enumerate().rev() {
            if self.tables[..at]
                .iter()
                .any(|(other, _)| is_within(&other.load.name, &target.load.name))
            {
                let (id, parent, rows) =
                    (self.column(ROW_ID), self.column(PARENT_ID), self.rows(at, side));
                self.session.run(&format!(
                    "INSERT INTO {sets} SELECT {tag}, {id} FROM {rows} WHERE {parent} IN {parents}"
                ))?;
            }
        }
        Ok(parents)
    }

    /// Gives each row `_below.digest`, once that side is added up.
    pub fn join_below(&self, side: Side, id: &str) -> String {
        format!(
            "LEFT JOIN (SELECT parent, SUM(digest) AS digest FROM {} WHERE side = {} GROUP BY parent) AS _below ON _below.parent = {id}",
            self.digests, side as u8
        )
    }

    /// Digests all that lies below the root rows whose ids `roots` selects, or else below every one.
    pub fn add_up(&self, side: Side, roots: Option<&str>) -> Result<()> {
        let (rules, parent) = (self.root.rules, self.column(PARENT_ID));
        let parents = roots.map(|roots| self.descend(roots, side)).transpose()?;
        let within = parents.map_or_default(|parents| format!("WHERE {parent} IN {parents}"));
        for (at, (target, _)) in self.tables.iter().enumerate() {
            let path = &target.load.name[self.root.load.name.len() + 2..];
            if !rules.is_compared(path) {
                continue;
            }
            let compared = target
                .columns
                .iter()
                .filter(|column| rules.is_compared_in_child(path, &column.name));
            let values = compared.map(|column| (self.column(&column.name), &column.data_type));
            let place = [self.session.dialect.text(path), "_below.digest".to_owned()]
                .map(|value| (value, &ColumnType::Text));
            self.session.run(&format!(
                "INSERT INTO {} SELECT {}, {parent}, SUM({}) FROM {} {} {within} GROUP BY {parent}",
                self.digests,
                side as u8,
                self.session.dialect.digest(&Vec::from_iter(values.chain(place))),
                self.rows(at, side),
                self.join_below(side, &self.column(ROW_ID)),
            ))?;
        }
        Ok(())
    }

    pub fn delete(&self, roots: &str, tallies: &mut [Tally]) -> Result<()> {
        let (parents, parent) =
            (self.descend(roots, Side::Stored)?, self.session.dialect.name(PARENT_ID));
        for ((target, _), tally) in self.tables.iter().zip(tallies) {
            let table = self.session.table(&target.load.name);
            tally.deleted +=
                self.session.run(&format!("DELETE FROM {table} WHERE {parent} IN {parents}"))?;
        }
        Ok(())
    }

    /// `renames` has the `own` id of each root row that updates another, and the one that is `kept`.
    pub fn insert(&self, roots: &str, renames: &str, tallies: &mut [Tally]) -> Result<()> {
        let parents = self.descend(roots, Side::New)?;
        for (at, ((target, _), tally)) in self.tables.iter().zip(tallies).enumerate() {
            let links = [PARENT_ID, ROOT_ID]
                .into_iter()
                .filter(|link| target.columns.iter().any(|column| column.name == *link));
            let joins = String::from_iter(links.map(|link| {
                format!(
                    " LEFT JOIN {renames} AS _of{link} ON _of{link}.own = {}",
                    self.column(link)
                )
            }));
            let value = |Column { name, .. }: &Column| match name.as_str() {
                PARENT_ID | ROOT_ID => format!("COALESCE(_of{name}.kept, {})", self.column(name)),
                _ => self.column(name),
            };
            let rows = format!(
                "{}{joins} WHERE {} IN {parents}",
                self.rows(at, Side::New),
                self.column(PARENT_ID)
            );
            tally.inserted = target.insert(self.session, value, &rows)?;
        }
        Ok(())
    }
}
