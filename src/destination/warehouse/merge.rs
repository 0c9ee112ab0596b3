//! The rules of `docs/writing.md` in SQL: new rows are paired with stored ones, and then stored rows
//! are deleted or stamped and new ones inserted. Temporary tables are made before the transaction.

use chrono::DateTime;

use super::children::{Children, Side};
use super::dialect::{definitions, list, scratch_name};
use super::session::Session;
use super::target::{ORDER, Target};
use crate::destination::Tally;
use crate::error::Result;
use crate::job::{WriteDisposition, WriteRules};
use crate::schema::{Column, ColumnType, ROW_ID};

pub struct Merge<'a> {
    session: &'a Session,
    root: &'a Target<'a>,
    rules: &'a WriteRules,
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
        let merge = Self {
            session,
            root,
            rules: root.rules,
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
        let columns = definitions(session.dialect, &merge.carried(), root.record.is_structured);
        session.run(&format!(
            "CREATE TEMPORARY TABLE {} ({ORDER} BIGINT, _freshet_same BOOLEAN, _freshet_dead BOOLEAN, _freshet_id VARCHAR{}{columns})",
            merge.pairs,
            if columns.is_empty() { "" } else { ", " }
        ))?;
        Ok(Some(merge))
    }

    fn is_scd2(&self) -> bool {
        self.rules.disposition == WriteDisposition::Scd2
    }

    fn compares(&self) -> bool {
        self.rules.compares || self.is_scd2()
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

    /// The stored columns that a pair holds: its key, and what an updated row keeps.
    fn carried(&self) -> Vec<Column> {
        let is_carried = |column: &&Column| {
            self.rules.primary_key.contains(&column.name) || self.rules.is_kept(&column.name)
        };
        self.root.columns.iter().filter(is_carried).filter(|_| !self.is_scd2()).cloned().collect()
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
            _ if !self.compares() => ("0".to_owned(), String::new()),
            true => (self.own_digest(rows), String::new()),
            false => (
                format!("{} + COALESCE(_below.digest, 0)", self.own_digest(rows)),
                self.children.join_below(side, &self.id_of(rows)),
            ),
        }
    }

    fn find_winners(&self) -> Result<()> {
        let Self { rules, staged, winners, .. } = self;
        let mut rows = staged.clone();
        if !rules.primary_key.is_empty() && rules.primary_key.iter().all(|name| self.has(name)) {
            let (key, order) = (
                list(&rules.primary_key, |name| self.of("_new", name)),
                if rules.keeps_least { "ASC" } else { "DESC" },
            );
            let sort = rules.dedup_sort.as_ref().filter(|name| self.has(name));
            let sort = sort.map_or(String::new(), |name| {
                format!("{} {order} NULLS LAST, ", self.of("_new", name))
            });
            rows = format!(
                "(SELECT * FROM {staged} AS _new {})",
                first_of(&key, &format!("{sort}{ORDER} DESC"))
            );
        }
        if self.compares() {
            self.children.add_up(Side::New, None)?;
        }
        let (content, join) = self.content("_new", Side::New);
        let distinct = match self.is_scd2() {
            true => first_of("_freshet_content, _freshet_dead", &format!("{ORDER} DESC")),
            false => String::new(),
        };
        let sql = format!(
            "CREATE TEMPORARY TABLE {winners} AS SELECT * FROM \
             (SELECT _new.*, {} AS _freshet_dead, {content} AS _freshet_content FROM {rows} AS _new {join}) AS _all {distinct}",
            self.is_tombstone()
        );
        self.session.run(&sql).map(drop)
    }

    fn is_tombstone(&self) -> String {
        let columns = &self.root.columns;
        let Some(marker) =
            columns.iter().find(|column| Some(&column.name) == self.rules.hard_delete.as_ref())
        else {
            return "FALSE".to_owned();
        };
        if marker.data_type == ColumnType::Bool {
            return format!("COALESCE({}, FALSE)", self.of("_new", &marker.name));
        }
        let variant = format!("{}__v_", marker.name);
        let markers =
            columns.iter().filter(|column| column.name.starts_with(&variant)).chain([marker]);
        format!(
            "({})",
            Vec::from_iter(
                markers.map(|column| format!("{} IS NOT NULL", self.of("_new", &column.name)))
            )
            .join(" OR ")
        )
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

    /// Gives a tally for each target.
    pub fn apply(&self) -> Result<Vec<Tally>> {
        let Self { session, rules, winners, pairs, .. } = self;
        let (key, mut root, mut below) =
            (&rules.primary_key[..], Tally::default(), self.children.tallies());
        let mut gone = Vec::from_iter(self.scope());
        if self.is_scd2() {
            gone = Vec::from_iter(gone.pop().map(|scope| self.pair_versions(&scope)).transpose()?);
        } else if !key.is_empty() {
            self.pair_keys()?;
            gone.iter_mut().for_each(|scope| {
                *scope += &format!(" AND NOT {}", self.exists(pairs, key, "TRUE"))
            });
            gone.extend(
                rules.hard_delete.as_ref().map(|_| self.exists(pairs, key, "_other._freshet_dead")),
            );
            let is_swapped = "NOT _freshet_same AND NOT _freshet_dead";
            root.updated =
                session.number(&format!("SELECT COUNT(*) FROM {pairs} WHERE {is_swapped}"))?;
            if root.updated > 0 {
                root.deleted =
                    self.delete(&self.exists(pairs, key, is_swapped), &mut below)? - root.updated;
            }
        }
        for condition in gone {
            root.deleted += match rules.end_stamp() {
                Some(stamp) => self.end(&condition, stamp)?,
                None => self.delete(&condition, &mut below)?,
            };
        }
        root.unchanged = session
            .number(&format!("SELECT COUNT(DISTINCT {ORDER}) FROM {pairs} WHERE _freshet_same"))?;
        let rows = format!(
            "{winners} AS _new LEFT JOIN {pairs} AS _pair ON _pair.{ORDER} = _new.{ORDER} \
             WHERE NOT _new._freshet_dead AND NOT COALESCE(_pair._freshet_same, FALSE)"
        );
        let is_carried = |name: &str| !self.is_scd2() && rules.is_kept(name);
        let value =
            |Column { name, .. }: &Column| match (self.of("_new", name), self.of("_pair", name)) {
                (new, _) if !is_carried(name) => new,
                (new, kept) if name == ROW_ID => format!("COALESCE({kept}, {new})"),
                (new, kept) => {
                    format!("CASE WHEN _pair.{ORDER} IS NULL THEN {new} ELSE {kept} END")
                }
            };
        root.inserted = self.root.insert(session, value, &rows)? - root.updated;
        let kept_id = if self.is_scd2() { "_freshet_id".to_owned() } else { self.id_of(pairs) };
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

    fn pair_keys(&self) -> Result<()> {
        let Self { session, rules, winners, pairs, table, stored, .. } = self;
        if self.compares() {
            let matched = self.exists(winners, &rules.primary_key, "TRUE");
            self.children.add_up(Side::Stored, Some(&self.ids_where(&matched)))?;
        }
        let ((content, join), key) = (self.content(stored, Side::Stored), format!("_new.{ORDER}"));
        // Stored twins may share an id, and so their children. Those are written anew.
        let is_same = match self.compares() {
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
                self.carried().iter().map(|column| format!(", {}", self.of(stored, &column.name)))
            ),
            self.matches("_new", &rules.primary_key),
            first_of(&key, &self.id_of(stored)),
        );
        session.run(&sql).map(drop)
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
