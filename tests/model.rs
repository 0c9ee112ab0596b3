//! The rules of `docs/tables.md` as plainly and slowly as they can be written, over value trees.
//! It knows only the keys and kinds of value that `properties.rs` generates.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::facts;
use crate::support::tables::Row;

const EXACT: i64 = 1 << 53;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Bool,
    Bigint,
    Double,
    Date,
    Timestamp,
    Text,
    Json,
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub nesting: u32,
    pub columns: &'static str,
    pub data_type: &'static str,
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub table: String,
    pub index: usize,
    pub values: Row,
    pub children: Vec<Record>,
}

type Name = (String, String);

#[derive(Clone, Default)]
struct Schema {
    tables: BTreeSet<String>,
    columns: BTreeMap<Name, Type>,
    with_fraction: BTreeSet<Name>,
    with_wide_int: BTreeSet<Name>,
}

#[derive(Default)]
pub struct Model {
    schema: Schema,
    pub records: Vec<Record>,
}

struct Pass<'a> {
    rules: &'a Rules,
    before: &'a Schema,
    schema: Schema,
    widened: BTreeSet<Name>,
}

struct Dropped;

impl Model {
    pub fn load_json(&mut self, input: &[Value], rules: &Rules, step: usize) -> Vec<Record> {
        let pass = |widened| {
            let mut pass =
                Pass { rules, before: &self.schema, schema: self.schema.clone(), widened };
            let row = |value| pass.row("rows", 0, value, rules.nesting);
            (input.iter().filter_map(row).collect::<Vec<_>>(), pass.schema)
        };
        let (_, trial) = pass(BTreeSet::new());
        let may_widen =
            |name: &Name| rules.data_type == "evolve" && !trial.with_wide_int.contains(name);
        let (mut records, schema) =
            pass(trial.with_fraction.iter().filter(|name| may_widen(name)).cloned().collect());
        self.schema = schema;
        for record in &mut records {
            record.values.insert("_dlt_load_id".into(), format!("step {step}").into());
        }
        records
    }

    /// `rows` has a cell for each name, and an empty cell is none.
    pub fn load_csv(&mut self, names: &[&str], rows: &[Vec<Option<String>>]) -> Vec<Record> {
        let mut records = vec![Record { table: "rows".into(), ..Record::default() }; rows.len()];
        for (at, name) in names.iter().enumerate() {
            let cells = || rows.iter().map(|row| row[at].as_deref());
            let is_own = |cell: &str, to: &Type| match to {
                Type::Bool => ["true", "false"].contains(&cell.to_lowercase().as_str()),
                _ => convert(&cell.into(), *to).is_some(),
            };
            let first_for = |types: &[Type], cells: &[&str]| {
                *types
                    .iter()
                    .find(|to| cells.iter().all(|cell| is_own(cell, to)))
                    .unwrap_or(&Type::Text)
            };
            let types = [Type::Bigint, Type::Double, Type::Bool, Type::Date, Type::Timestamp];
            let inferred = first_for(&types, &cells().flatten().collect::<Vec<_>>());
            for (record, cell) in records.iter_mut().zip(cells()) {
                let Some(cell) = cell else { continue };
                let mut column = (
                    name.to_string(),
                    *self
                        .schema
                        .columns
                        .entry(("rows".into(), name.to_string()))
                        .or_insert(inferred),
                );
                if convert(&cell.into(), column.1).is_none() {
                    let own = first_for(&types[..3], &[cell]);
                    column = (variant(name, own), own);
                    self.schema.columns.insert(("rows".into(), column.0.clone()), own);
                }
                record.values.insert(column.0, convert(&cell.into(), column.1).unwrap());
            }
        }
        records
    }

    pub fn facts(&self) -> Vec<String> {
        let delta = |of: &Type| match of {
            Type::Bool => "boolean",
            Type::Bigint => "long",
            Type::Double => "double",
            Type::Date => "date",
            Type::Timestamp => "timestamp",
            Type::Text | Type::Json => "string",
        };
        let columns = self.schema.columns.iter();
        let columns = columns
            .map(|((table, name), of)| facts::column(table, &format!("{name} {}", delta(of))));
        columns.chain(self.records.iter().map(|record| record.describe(0))).collect()
    }
}

impl Record {
    pub fn describe(&self, depth: usize) -> String {
        let label =
            if depth == 0 { self.table.clone() } else { format!("{}[{}]", self.table, self.index) };
        let mut children: Vec<&Record> = self.children.iter().collect();
        children.sort_by_key(|child| (&child.table, child.index));
        let below: String = children.iter().map(|child| child.describe(depth + 1)).collect();
        facts::line(depth, &label, self.values.clone().into()) + &below
    }
}

impl Pass<'_> {
    fn row(&mut self, table: &str, index: usize, value: &Value, budget: u32) -> Option<Record> {
        let untouched = self.schema.clone();
        self.schema.tables.insert(table.to_owned());
        let mut record = Record { table: table.to_owned(), index, ..Record::default() };
        let (members, budget) = match value {
            Value::Object(_) => (value.clone(), budget),
            Value::Array(_) => (json!({"list": value}), budget.saturating_sub(1)),
            _ => (json!({"value": value}), budget),
        };
        let filled = self.members(&mut record, "", &members, budget, budget);
        filled.map(|()| record).inspect_err(|Dropped| self.schema = untouched).ok()
    }

    fn members(
        &mut self,
        record: &mut Record,
        prefix: &str,
        object: &Value,
        budget: u32,
        row_budget: u32,
    ) -> Result<(), Dropped> {
        for (key, value) in object.as_object().unwrap() {
            let name = format!("{prefix}{}", key.replace("Id", "_id").replace(' ', "_"));
            let is_json =
                self.before.columns.get(&(record.table.clone(), name.clone())) == Some(&Type::Json);
            match value {
                Value::Null => {}
                Value::Object(_) if budget > 0 && !is_json => {
                    self.members(record, &format!("{name}__"), value, budget - 1, row_budget)?;
                }
                Value::Array(list) if budget > 0 && !is_json => {
                    let table = format!("{}__{name}", record.table);
                    for (index, element) in list.iter().enumerate() {
                        record.children.extend(self.row(&table, index, element, row_budget - 1));
                    }
                }
                _ => self.put(record, name, value)?,
            }
        }
        Ok(())
    }

    fn put(&mut self, record: &mut Record, column: String, value: &Value) -> Result<(), Dropped> {
        let mut name = (record.table.clone(), column);
        let first = match own_type(value) {
            Type::Text if instant(value).is_some() => Type::Timestamp,
            Type::Bigint if self.widened.contains(&name) => Type::Double,
            own => own,
        };
        let mode = if self.before.tables.contains(&name.0) { self.rules.columns } else { "evolve" };
        let Some(mut to) = self.column(&name, first, mode)? else { return Ok(()) };
        if to == Type::Bigint && !self.before.columns.contains_key(&name) {
            if value.is_f64() && value.as_f64().unwrap().fract() != 0.0 {
                self.schema.with_fraction.insert(name.clone());
            } else if value.as_i64().is_some_and(|int| int.abs() > EXACT) {
                self.schema.with_wide_int.insert(name.clone());
            }
        }
        if convert(value, to).is_none() {
            name.1 = variant(&name.1, own_type(value));
            let Some(own) = self.column(&name, own_type(value), self.rules.data_type)? else {
                return Ok(());
            };
            to = own;
        }
        record.values.insert(name.1, convert(value, to).unwrap());
        Ok(())
    }

    fn column(&mut self, name: &Name, first: Type, mode: &str) -> Result<Option<Type>, Dropped> {
        match mode {
            "discard_row" if !self.schema.columns.contains_key(name) => Err(Dropped),
            "discard_value" => Ok(self.schema.columns.get(name).copied()),
            _ => Ok(Some(*self.schema.columns.entry(name.clone()).or_insert(first))),
        }
    }
}

fn variant(column: &str, own: Type) -> String {
    format!("{column}__v_{own:?}").to_lowercase()
}

fn own_type(value: &Value) -> Type {
    match value {
        Value::Bool(_) => Type::Bool,
        Value::Number(number) if number.is_i64() => Type::Bigint,
        Value::Number(_) => Type::Double,
        Value::String(_) => Type::Text,
        _ => Type::Json,
    }
}

fn instant(value: &Value) -> Option<i64> {
    Some(chrono::DateTime::parse_from_rfc3339(value.as_str()?).ok()?.timestamp_micros())
}

fn convert(value: &Value, to: Type) -> Option<Value> {
    let text = value.as_str();
    let number =
        text.map_or(Some(value.clone()), |text| text.parse().ok()).filter(Value::is_number);
    let (int, real) =
        (number.as_ref().and_then(Value::as_i64), number.as_ref().and_then(Value::as_f64));
    let day = text.and_then(|text| text.parse::<chrono::NaiveDate>().ok());
    match to {
        Type::Text => Some(match value {
            Value::String(_) => value.clone(),
            Value::Bool(truth) => if *truth { "True" } else { "False" }.into(),
            _ => value.to_string().into(),
        }),
        Type::Json => (own_type(value) == Type::Json).then(|| value.to_string().into()),
        Type::Bigint => {
            let whole = real
                .filter(|real| text.is_none() && real.fract() == 0.0 && real.abs() <= EXACT as f64);
            int.or(whole.map(|whole| whole as i64)).map(Value::from)
        }
        Type::Double => real.filter(|_| int.is_none_or(|int| int.abs() <= EXACT)).map(Value::from),
        Type::Bool => match text.map(str::to_lowercase).as_deref() {
            Some("true" | "t" | "yes" | "y" | "1") => Some(true.into()),
            Some("false" | "f" | "no" | "n" | "0") => Some(false.into()),
            Some(_) => None,
            None => value
                .as_bool()
                .or(real.filter(|real| [0.0, 1.0].contains(real)).map(|real| real == 1.0))
                .map(Value::from),
        },
        Type::Date => day.map(|_| value.clone()),
        Type::Timestamp => {
            let midnight = day.map(|day| i64::from(day.to_epoch_days()) * 86_400_000_000);
            let seconds = real.filter(|real| text.is_none() && real.abs() < 1e10);
            let micros =
                instant(value).or(midnight).or(seconds.map(|real| (real * 1e6).round() as i64))?;
            let time = chrono::DateTime::from_timestamp_micros(micros)?;
            Some(time.format("%FT%T%.6fZ").to_string().replace(".000000", "").into())
        }
    }
}
