//! What dlt has left beside its tables: its schemas, its state and its list of loads.

use std::collections::BTreeMap;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::error::{At, Result};
use crate::storage::Storage;

pub(super) const LOADS: &str = "_dlt_loads";

/// What dlt knows of one root table.
pub struct DltTable {
    /// The ids of its completed loads, which are Unix times.
    pub loads: Vec<String>,
    pub write_disposition: String,
    pub primary_key: Vec<String>,
    pub json_columns: Vec<String>,
    /// Each cursor path with its last value.
    pub cursors: Vec<(String, String)>,
    /// The time of the newest file that it read, and how many files had that time.
    pub newest_file: Option<(String, usize)>,
    /// Several pipelines or sources have written to it, so no one cursor speaks for it.
    pub is_shared: bool,
}

impl DltTable {
    pub(super) fn read(dataset: &Storage, table: &str) -> Result<Option<Self>> {
        let mut schemas = newest_files(dataset, "_dlt_version", |file| {
            Ok(file["schema"].as_str().unwrap_or("null").parse()?)
        })?;
        schemas.retain(|schema| schema["tables"][table].is_object());
        let Some(schema) = schemas.last() else { return Ok(None) };
        let (source, declared) =
            (schema["name"].as_str().unwrap_or_default(), &schema["tables"][table]);
        let mut states = newest_files(dataset, "_dlt_pipeline_state", decode_state)?;
        states.retain(|state| state["sources"][source].is_object());
        let resource = declared["resource"].as_str().unwrap_or(table);
        let resources =
            states.last().map_or(&Value::Null, |state| &state["sources"][source]["resources"]);
        let files = file_cursor(schema, resources, resource);
        let cursor = |(path, cursor): (&String, &Value)| {
            Some((path.clone(), text_of(&cursor["last_value"])?))
        };
        let columns_with = |key: &str, value: Value| {
            let found = entries(&declared["columns"]).filter(|(_, column)| column[key] == value);
            found.map(|(name, _)| name.clone()).collect()
        };
        let load_id = |name: &String| {
            let (source, id) = name.strip_suffix(".jsonl")?.rsplit_once("__")?;
            schemas.iter().any(|schema| schema["name"] == source).then(|| id.to_owned())
        };
        Ok(Some(Self {
            loads: dataset.list(LOADS)?.iter().filter_map(load_id).collect(),
            write_disposition: text_of(&declared["write_disposition"]).unwrap_or_default(),
            primary_key: columns_with("primary_key", true.into()),
            json_columns: columns_with("data_type", "json".into()),
            cursors: entries(&resources[resource]["incremental"]).filter_map(cursor).collect(),
            newest_file: text_of(&files["last_value"])
                .zip(files["unique_hashes"].as_array().map(Vec::len)),
            is_shared: schemas.len() > 1 || states.len() > 1,
        }))
    }
}

/// A resource's files are listed by another, which is named after it unless it is the only one.
fn file_cursor<'a>(schema: &Value, resources: &'a Value, resource: &str) -> &'a Value {
    let is_alone = entries(&schema["tables"]).all(|(name, table)| {
        name.starts_with("_dlt") || table["resource"].as_str().is_none_or(|own| own == resource)
    });
    let lister = match &resources[format!("filesystem_{resource}")] {
        Value::Null if is_alone => &resources["filesystem"],
        named => named,
    };
    &lister["incremental"]["modification_date"]
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// Files are named `<owner>__<time>__<hash>`. This reads each owner's newest, the newest of all last.
fn newest_files(
    dataset: &Storage,
    folder: &str,
    decode: impl Fn(Value) -> Result<Value>,
) -> Result<Vec<Value>> {
    let (names, mut newest) = (dataset.list(folder)?, BTreeMap::new());
    for name in &names {
        if let [_, time, owner] = name.rsplitn(3, "__").collect::<Vec<_>>()[..] {
            newest.insert(owner, (time, name));
        }
    }
    let mut newest: Vec<_> = newest.into_values().collect();
    newest.sort();
    let read =
        |path: &str| decode(serde_json::from_slice(&dataset.get(path)?.unwrap_or_default())?);
    newest
        .into_iter()
        .map(|(_, name)| format!("{folder}/{name}"))
        .map(|path| read(&path).at(path))
        .collect()
}

fn decode_state(file: Value) -> Result<Value> {
    let (stored, mut json) = (file["state"].as_str().unwrap_or("null"), String::new());
    match BASE64_STANDARD.decode(stored) {
        Ok(packed) => {
            flate2::read::ZlibDecoder::new(&packed[..]).read_to_string(&mut json).map(drop)?
        }
        Err(_) => json.push_str(stored),
    }
    Ok(json.parse()?)
}

/// A private-use character in front gives a value's type, which the column gives too.
fn text_of(value: &Value) -> Option<String> {
    let text = value
        .as_str()
        .map(|text| text.trim_start_matches(|mark| ('\u{f026}'..='\u{f02d}').contains(&mark)));
    text.map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
}
