//! Reads Delta tables by replaying their logs, with none of freshet's code.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use roaring::RoaringTreemap;
use serde_json::{Map, Value};

pub type Row = Map<String, Value>;

#[derive(Debug, Default)]
pub struct Table {
    pub name: String,
    /// As in `id long`.
    pub columns: Vec<String>,
    /// Without their nulls.
    pub rows: Vec<Row>,
    /// The actions of each commit.
    pub commits: Vec<Vec<Value>>,
    /// The `add` action of each live file.
    pub files: BTreeMap<String, Value>,
}

pub fn read_all(dataset: &Path) -> Vec<Table> {
    let folders = fs::read_dir(dataset).into_iter().flatten();
    let mut tables: Vec<Table> =
        folders.filter_map(|entry| Table::read(&entry.unwrap().path())).collect();
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    tables
}

impl Table {
    pub fn read(folder: &Path) -> Option<Self> {
        let mut table = Self { name: folder.file_name()?.to_str()?.to_owned(), ..Self::default() };
        let entry = |version: usize| folder.join(format!("_delta_log/{version:020}.json"));
        while let Ok(commit) = fs::read_to_string(entry(table.commits.len())) {
            let actions: Vec<Value> = commit.lines().map(|line| line.parse().unwrap()).collect();
            actions.iter().for_each(|action| table.apply(action));
            table.commits.push(actions);
        }
        for (path, add) in &table.files {
            let (hidden, partition) =
                (hidden_rows(folder, &add["deletionVector"]), table.partition(add));
            let path = percent_encoding::percent_decode_str(path).decode_utf8().unwrap();
            let rows = super::parquet::read(&folder.join(&*path)).into_iter().zip(0..);
            let live = rows.filter(|(_, at)| !hidden.contains(*at));
            table
                .rows
                .extend(live.map(|(row, _)| row.into_iter().chain(partition.clone()).collect()));
        }
        (!table.commits.is_empty()).then_some(table)
    }

    fn apply(&mut self, action: &Value) {
        if let Some(schema) = action["metaData"]["schemaString"].as_str() {
            self.columns = fields(&schema.parse().unwrap());
        } else if let Some(path) = action["add"]["path"].as_str() {
            self.files.insert(path.to_owned(), action["add"].clone());
        } else if let Some(path) = action["remove"]["path"].as_str() {
            self.files.remove(path).expect("only live files are removed");
        }
    }

    fn partition(&self, add: &Value) -> Row {
        let typed = |(name, text): (&String, &Value)| {
            let is_text = self.columns.contains(&format!("{name} string"));
            let parsed = text.as_str()?.parse().ok().filter(|_| !is_text);
            Some((name.clone(), parsed.unwrap_or(text.clone())))
        };
        add["partitionValues"].as_object().unwrap().iter().filter_map(typed).collect()
    }

    pub fn ids(&self) -> Vec<i64> {
        let mut ids: Vec<i64> = self.rows.iter().map(|row| row["id"].as_i64().unwrap()).collect();
        ids.sort();
        ids
    }

    /// The rows as one JSON array, in the order of their ids and without bookkeeping columns.
    pub fn values(&self) -> Value {
        let mut rows = self.rows.clone();
        rows.iter_mut().for_each(|row| row.retain(|name, _| !name.starts_with("_dlt_")));
        rows.sort_by_key(|row| row.get("id").and_then(Value::as_i64));
        rows.into()
    }
}

fn hidden_rows(folder: &Path, vector: &Value) -> RoaringTreemap {
    let Some(id) = vector["pathOrInlineDv"].as_str() else { return RoaringTreemap::new() };
    let id = uuid::Uuid::from_slice(&z85::decode(id).unwrap()).unwrap();
    let file = fs::read(folder.join(format!("deletion_vector_{id}.bin"))).unwrap();
    // The bitmap follows its size and a magic number.
    RoaringTreemap::deserialize_from(&file[vector["offset"].as_u64().unwrap() as usize + 8..])
        .unwrap()
}

fn fields(of: &Value) -> Vec<String> {
    let describe = |field: &Value| {
        format!("{} {}", field["name"].as_str().unwrap(), type_name(&field["type"]))
    };
    of["fields"].as_array().unwrap().iter().map(describe).collect()
}

fn type_name(delta: &Value) -> String {
    match delta["type"].as_str() {
        None => delta.as_str().unwrap().to_owned(),
        Some("array") => format!("array<{}>", type_name(&delta["elementType"])),
        Some("map") => {
            format!("map<{}, {}>", type_name(&delta["keyType"]), type_name(&delta["valueType"]))
        }
        Some(_) => {
            let mut fields = fields(delta);
            fields.sort();
            format!("struct<{}>", fields.join(", "))
        }
    }
}
