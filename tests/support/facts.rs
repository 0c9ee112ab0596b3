//! A dataset as sorted lines of text, which ignore row ids and the order of rows and columns.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::tables::{Row, Table};

const LINKS: [&str; 4] = ["_dlt_id", "_dlt_parent_id", "_dlt_root_id", "_dlt_list_idx"];
const CLOCKS: [&str; 7] = [
    "_dlt_valid_from",
    "_dlt_valid_to",
    "__valid_from",
    "__valid_to",
    "__created_at",
    "__modified_at",
    "__deleted_at",
];

/// Names each load id and clock value after the step that first showed it.
#[derive(Default)]
pub struct Stamps {
    pub step: usize,
    seen: HashMap<(bool, String), usize>,
    is_ignored: bool,
}

impl Stamps {
    /// For tables that several runs have written since the last look.
    pub fn ignored() -> Self {
        Self { is_ignored: true, ..Self::default() }
    }

    fn name(&mut self, column: &str, value: &Value) -> Value {
        let is_clock = CLOCKS.contains(&column);
        if self.is_ignored || !is_clock && column != "_dlt_load_id" {
            return value.clone();
        }
        let step = *self.seen.entry((is_clock, value.to_string())).or_insert(self.step);
        let twins = self.seen.iter().filter(|(key, seen)| key.0 == is_clock && **seen == step);
        assert_eq!(twins.count(), 1, "one run stamped {column} with two values");
        format!("step {step}").into()
    }
}

/// One line of a record, at some depth below its root row.
pub fn line(depth: usize, label: &str, mut values: Value) -> String {
    values.sort_all_objects();
    format!("{}{label} {values}\n", "  ".repeat(depth))
}

pub fn column(table: &str, column: &str) -> String {
    format!("column {table}.{column}\n")
}

/// A fact for each column, and one for each root row with the rows below it.
pub fn of_tables(tables: &[Table], stamps: &mut Stamps) -> Vec<String> {
    let mut children: HashMap<&Value, Vec<(&str, &Row)>> = HashMap::new();
    let (mut facts, mut roots, mut ids) = (Vec::new(), Vec::new(), HashSet::new());
    for table in tables.iter().filter(|table| !table.name.starts_with("_freshet")) {
        facts.extend(table.columns.iter().map(|one| column(&table.name, one)));
        for row in &table.rows {
            assert!(row.get("_dlt_id").is_none_or(|id| ids.insert(id)), "an id repeats: {row:?}");
            match row.get("_dlt_parent_id") {
                Some(parent) => children.entry(parent).or_default().push((&table.name, row)),
                None => roots.push((table.name.as_str(), row)),
            }
        }
    }
    for (table, root) in roots {
        let (mut record, mut stack) = (String::new(), vec![(0, table, root)]);
        while let Some((depth, table, row)) = stack.pop() {
            assert!(
                row.get("_dlt_root_id").is_none_or(|id| *id == root["_dlt_id"]),
                "wrong root: {row:?}"
            );
            let values = row.iter().filter(|(name, _)| !LINKS.contains(&name.as_str()));
            let values = values.map(|(name, value)| (name.clone(), stamps.name(name, value)));
            let label =
                row.get("_dlt_list_idx").map_or(table.to_owned(), |at| format!("{table}[{at}]"));
            record += &line(depth, &label, values.collect());
            let mut below =
                row.get("_dlt_id").and_then(|id| children.remove(id)).unwrap_or_default();
            below.sort_by_key(|(table, row)| (*table, row["_dlt_list_idx"].as_i64()));
            stack.extend(below.into_iter().rev().map(|(table, row)| (depth + 1, table, row)));
        }
        facts.push(record);
    }
    assert!(children.is_empty(), "orphan rows: {children:?}");
    facts
}

/// The first facts that only one side has, or nothing if the two agree.
pub fn difference(expected: Vec<String>, found: Vec<String>) -> Option<String> {
    let mut balance: std::collections::BTreeMap<String, i32> = Default::default();
    expected.into_iter().for_each(|fact| *balance.entry(fact).or_default() -= 1);
    found.into_iter().for_each(|fact| *balance.entry(fact).or_default() += 1);
    let side = |sign: i32| {
        let facts = balance.iter().filter(move |(_, count)| count.signum() == sign);
        facts.take(4).map(|(fact, _)| fact.as_str()).collect::<String>()
    };
    let (missing, extra) = (side(-1), side(1));
    (missing != extra).then(|| format!("expected:\n{missing}found:\n{extra}"))
}
