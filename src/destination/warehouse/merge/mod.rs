//! The rules of `docs/writing.md` in SQL: new rows are paired with stored ones, and then stored rows
//! are deleted or stamped and new ones inserted. Temporary tables are made before the transaction.

mod children;
mod pairs;
mod winners;

use chrono::DateTime;

use crate::destination::Tally;
use crate::destination::warehouse::dialect::{definitions, list, scratch_name};
use crate::destination::warehouse::session::Session;
use crate::destination::warehouse::target::{ORDER, Target};
use crate::error::Result;
use crate::job::WriteRules;
use crate::schema::{Column, ColumnType, ROW_ID};
use children::{Children, Side};
use pairs::Pairing;

pub struct Merge<'a> {
    session: &'a Session,
    root: &'a Target<'a>,
    rules: &'a WriteRules,
    pairing: Pairing,
    /// Whether a stored row stays if its record is the same.
    compares: bool,
    /// The stored columns that a pair holds.
    carried: Vec<Column>,
    children: Children<'a>,
    /// Subquery: the package's root rows.
    staged: String,
    /// Those of them that no duplicate beats, with `_freshet_dead` and `_freshet_content`.
    winners: String,
    /// A row for each match of a winner and a stored row, with the stored values that last.
    pairs: String,
    /// The root table in a statement, and what its columns are qualified by.
    table: String,
    stored: String,
    now: i64,
}

impl<'a> Merge<'a> {
    /// None unless the resource goes by keys or a range. `rows` has a subquery for each target.
    pub fn prepare(
        session: &'a Session,
        targets: &'a [Target],
        rows: &[String],
        now: i64,
    ) -> Result<Option<Self>> {
        let Some(((root, children), staged)) = targets.split_last().zip(rows.last()) else {
            return Ok(None);
        };
        if !root.rules.is_selective() {
            return Ok(None);
        }
        let pairing = Pairing::of(root.rules);
        let merge = Self {
            session,
            root,
            rules: root.rules,
            pairing,
            compares: root.rules.compares || pairing == Pairing::Versions,
            carried: pairing.carried(root),
            children: Children::prepare(
                session,
                root,
                children.iter().zip(rows.to_vec()).collect(),
            )?,
            staged: staged.clone(),
            winners: scratch_name(),
            pairs: scratch_name(),
            table: session.table(&root.load.name),
            stored: session.dialect.name(&root.load.name),
            now,
        };
        merge.find_winners()?;
        let columns = definitions(session.dialect, &merge.carried, root.record.is_structured);
        session.run(&format!(
            "CREATE TEMPORARY TABLE {} ({ORDER} BIGINT, _freshet_same BOOLEAN, _freshet_dead BOOLEAN, _freshet_id VARCHAR{}{columns})",
            merge.pairs,
            if columns.is_empty() { "" } else { ", " }
        ))?;
        Ok(Some(merge))
    }

    fn has(&self, name: &str) -> bool {
        self.root.columns.iter().any(|column| column.name == name)
    }

    fn of(&self, rows: &str, column: &str) -> String {
        format!("{rows}.{}", self.session.dialect.name(column))
    }

    fn id_of(&self, rows: &str) -> String {
        if self.has(ROW_ID) { self.of(rows, ROW_ID) } else { "CAST(NULL AS VARCHAR)".to_owned() }
    }

    /// Whether `rows` and the stored row agree in a key. A package without rows may lack its columns.
    fn matches(&self, rows: &str, key: &[String]) -> String {
        let equal = |name: &String| match self.has(name) {
            true => format!("{} = {}", self.of(rows, name), self.of(&self.stored, name)),
            false => "FALSE".to_owned(),
        };
        Vec::from_iter(key.iter().map(equal)).join(" AND ")
    }

    fn exists(&self, table: &str, key: &[String], condition: &str) -> String {
        format!(
            "EXISTS (SELECT 1 FROM {table} AS _other WHERE {} AND {condition})",
            self.matches("_other", key)
        )
    }

    fn own_digest(&self, rows: &str) -> String {
        let compared =
            self.root.columns.iter().filter(|column| self.rules.is_compared_in_root(&column.name));
        let values = compared.map(|column| (self.of(rows, &column.name), &column.data_type));
        self.session
            .dialect
            .digest(&Vec::from_iter(values.chain([("''".to_owned(), &ColumnType::Text)])))
    }

    /// The digest of a row and all below it, and the join that this needs.
    fn content(&self, rows: &str, side: Side) -> (String, String) {
        match self.children.is_empty() {
            _ if !self.compares => ("0".to_owned(), String::new()),
            true => (self.own_digest(rows), String::new()),
            false => (
                format!("{} + COALESCE(_below.digest, 0)", self.own_digest(rows)),
                self.children.join_below(side, &self.id_of(rows)),
            ),
        }
    }

    /// Gives a tally for each target.
    pub fn apply(&self) -> Result<Vec<Tally>> {
        let Self { session, rules, winners, pairs, .. } = self;
        let (mut root, mut below) = (Tally::default(), self.children.tallies());
        for condition in self.pair(&mut root, &mut below)? {
            root.deleted += match rules.end_stamp() {
                Some(stamp) => self.end(&condition, stamp)?,
                None => self.delete(&condition, &mut below)?,
            };
        }
        if !rules.primary_key.is_empty() {
            let count = |rows| session.number(&format!("SELECT COUNT(*) FROM {rows} AS _new"));
            root.duplicates = count(&self.staged)? - count(winners)?;
        }
        root.unchanged = session
            .number(&format!("SELECT COUNT(DISTINCT {ORDER}) FROM {pairs} WHERE _freshet_same"))?;
        let rows = format!(
            "{winners} AS _new LEFT JOIN {pairs} AS _pair ON _pair.{ORDER} = _new.{ORDER} \
             WHERE NOT _new._freshet_dead AND NOT COALESCE(_pair._freshet_same, FALSE)"
        );
        let keeps =
            |name: &str| rules.is_kept(name) && self.carried.iter().any(|own| own.name == name);
        let value =
            |Column { name, .. }: &Column| match (self.of("_new", name), self.of("_pair", name)) {
                (new, _) if !keeps(name) => new,
                (new, kept) if name == ROW_ID => format!("COALESCE({kept}, {new})"),
                (new, kept) => {
                    format!("CASE WHEN _pair.{ORDER} IS NULL THEN {new} ELSE {kept} END")
                }
            };
        root.inserted = self.root.insert(session, value, &rows)? - root.updated;
        let kept_id = if keeps(ROW_ID) { self.of(pairs, ROW_ID) } else { "_freshet_id".to_owned() };
        let renames = format!(
            "(SELECT _freshet_id AS own, {kept_id} AS kept FROM {pairs} WHERE NOT _freshet_same)"
        );
        self.children.insert(
            &format!("SELECT {} AS id FROM {rows}", self.id_of("_new")),
            &renames,
            &mut below,
        )?;
        Ok([below, vec![root]].concat())
    }

    fn ids_where(&self, condition: &str) -> String {
        format!("SELECT {} AS id FROM {} WHERE {condition}", self.id_of(&self.stored), self.table)
    }

    fn delete(&self, condition: &str, below: &mut [Tally]) -> Result<u64> {
        self.children.delete(&self.ids_where(condition), below)?;
        self.session.run(&format!("DELETE FROM {} WHERE {condition}", self.table))
    }

    /// Stamps the rows in place of deleting them.
    fn end(&self, condition: &str, stamp: &String) -> Result<u64> {
        let (dialect, now) =
            (self.session.dialect, DateTime::from_timestamp_micros(self.now).unwrap_or_default());
        let now = format!(
            "CAST('{}' AS {})",
            now.format("%F %T%.6f+00:00"),
            dialect.sql_type(&ColumnType::Timestamp, false)
        );
        let stamps = self.rules.stamps.modified_at.iter().chain([stamp]);
        let values = list(stamps, |name| format!("{} = {now}", dialect.name(name)));
        self.session.run(&format!(
            "UPDATE {} SET {values} WHERE {condition} AND {} IS NULL",
            self.table,
            self.of(&self.stored, stamp)
        ))
    }
}

/// Keeps the first row of each key. DuckDB 1.5 rewrites the same with ROW_NUMBER wrongly.
fn first_of(key: &str, order: &str) -> String {
    let frame = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW";
    format!("QUALIFY COUNT(*) OVER (PARTITION BY {key} ORDER BY {order} {frame}) = 1")
}
