//! Singer taps. A tap is run for one stream at a time, so that each resource has its own state.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::Write;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::process::Process;
use super::{Program, checked_state};
use crate::error::{At, Error, Result};
use crate::job::{HintKeys, Resource, WordOr};
use crate::progress::Progress;
use crate::source::{Fetched, PlanOptions, Spool};

const MAX_MESSAGE_BYTES: usize = 128 << 20;

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow, default)]
    stream: Cow<'a, str>,
    #[serde(borrow)]
    record: Option<&'a RawValue>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
}

pub fn stream_of(resource: &Resource) -> &str {
    resource.keys().stream.as_deref().unwrap_or(resource.name())
}

fn is_named(stream: &Value, name: &str) -> bool {
    stream["tap_stream_id"] == name || stream["stream"] == name
}

/// The stream's own entry among its metadata.
fn is_top(entry: &Value) -> bool {
    entry["breadcrumb"].as_array().is_some_and(Vec::is_empty)
}

/// The type that a property's JSON Schema names, if it names one.
fn type_of(schema: &Value) -> Option<&'static str> {
    let types =
        schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let types =
        Vec::from_iter(types.iter().filter_map(Value::as_str).filter(|name| *name != "null"));
    Some(match (&types[..], schema["format"].as_str()) {
        (["string"], Some("date-time")) => "timestamp",
        (["string"], Some("date")) => "date",
        (
            ["string" | "number"] | ["string", "number"] | ["number", "string"],
            Some("singer.decimal"),
        ) => "decimal",
        (["string"], _) => "text",
        (["integer"], _) => "bigint",
        (["number"], _) => "double",
        (["boolean"], _) => "bool",
        _ => return None,
    })
}

impl Program {
    /// The file of settings has mode 0600, and goes when it is dropped.
    fn tap(&self) -> Result<(Process<'_>, Option<NamedTempFile>)> {
        let mut process = self.process();
        let (path, file) = match &self.config.config {
            None => return Ok((process, None)),
            Some(WordOr::Word(path)) => (self.config.project.join(path), None),
            Some(WordOr::Table(table)) => {
                let file = NamedTempFile::with_suffix(".json")?;
                serde_json::to_writer(&file, &crate::job::as_json(&table.clone().into()))?;
                (file.path().to_owned(), Some(file))
            }
        };
        process.command.arg("--config").arg(path);
        Ok((process, file))
    }

    fn catalog(&self, progress: &Progress) -> Result<&Option<Value>> {
        if let Some(known) = self.catalog.get() {
            return Ok(known);
        }
        let json = match &self.config.catalog {
            Some(toml::Value::Boolean(false)) => return Ok(&None),
            Some(toml::Value::String(path)) => {
                std::fs::read(self.config.project.join(path)).at(path)?
            }
            _ => {
                let ((mut process, _settings), mut json) = (self.tap()?, Vec::new());
                process.command.arg("--discover");
                process.run(progress, |piece| Ok(json.write_all(piece)?)).map_err(|error| {
                    error.with_hint("for a tap that has no --discover, set catalog = false")
                })?;
                json
            }
        };
        let catalog = serde_json::from_slice::<Value>(&json).ok().filter(|catalog| {
            catalog["streams"].as_array().is_some_and(|all| all.iter().all(Value::is_object))
        });
        let catalog = catalog.ok_or_else(|| {
            Error::input("the tap's catalog is not JSON with `streams`")
                .with_hint("for a tap that has no catalog, set catalog = false")
        })?;
        Ok(self.catalog.get_or_init(|| Some(catalog)))
    }

    pub(super) fn describe_stream(
        &self,
        resource: &Resource,
        progress: &Progress,
    ) -> Result<Resource> {
        let Some(catalog) = self.catalog(progress)? else { return resource.with_key(Vec::new()) };
        let streams = || catalog["streams"].as_array().into_iter().flatten();
        let stream =
            streams().find(|stream| is_named(stream, stream_of(resource))).ok_or_else(|| {
                let names =
                    Vec::from_iter(streams().filter_map(|stream| stream["tap_stream_id"].as_str()));
                Error::input(format!("the tap has no stream `{}`", stream_of(resource)))
                    .with_hint(format!("set `stream` to one of: {}", names.join(", ")))
            })?;
        let top = stream["metadata"].as_array().into_iter().flatten().find(|entry| is_top(entry));
        let keys = [&stream["key_properties"]]
            .into_iter()
            .chain(top.map(|top| &top["metadata"]["table-key-properties"]));
        let key =
            keys.filter_map(|key| Vec::<String>::deserialize(key).ok()).find(|key| !key.is_empty());
        let properties = stream["schema"]["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| resource.takes_column(name));
        let mut named = BTreeSet::from_iter(resource.hints.iter().map(|hint| hint.column.clone()));
        let types = properties.filter_map(|(name, schema)| {
            Some((resource.column_of(name), HintKeys::of_type(type_of(schema)?)))
        });
        let typed = resource.with(|keys| {
            keys.columns.extend(types.filter(|(name, _)| named.insert(name.clone())))
        })?;
        typed.with_key(key.unwrap_or_default())
    }

    pub(super) fn read_stream(
        &self,
        resource: &Resource,
        options: &PlanOptions,
    ) -> Result<Fetched> {
        let (mut spool, (mut process, _settings)) =
            (Spool::create(resource, options)?, self.tap()?);
        let mut catalog = self.catalog(options.progress)?.clone();
        let names = catalog
            .as_mut()
            .map_or(vec![stream_of(resource).to_owned()], |catalog| select(catalog, resource));
        for (flag, json) in [("--catalog", catalog.as_ref()), ("--state", options.stored.state)] {
            let path = spool.folder().join(format!("{}.json", &flag[2..]));
            if let Some(json) = json {
                std::fs::write(&path, json.to_string())?;
                process.command.arg(flag).arg(path);
            }
        }
        process.command.args(&resource.keys().args);
        let (mut state, mut rest, mut number, mut seen) = (None, Vec::new(), 0, BTreeSet::new());
        let mut take_line = |line: &[u8]| {
            number += 1;
            take_message(line, &names, &mut spool, &mut state, &mut seen)
                .at(format!("line {number} of the tap's output"))
        };
        process.run(options.progress, |piece| {
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', piece) {
                rest.extend_from_slice(&piece[std::mem::replace(&mut start, end + 1)..end]);
                take_line(&rest)?;
                rest.clear();
            }
            rest.extend_from_slice(&piece[start..]);
            if rest.len() > MAX_MESSAGE_BYTES {
                Err(Error::input(format!(
                    "a message of the tap is larger than {} MB",
                    MAX_MESSAGE_BYTES >> 20
                )))
            } else {
                Ok(())
            }
        })?;
        take_line(&rest)?;
        // Its state would pass over the records that were meant.
        if catalog.is_none()
            && options.stored.state.is_none()
            && !seen.is_empty()
            && !seen.contains(&names[0])
        {
            return Err(Error::input(format!("the tap has sent no stream `{}`", names[0]))
                .with_hint(format!(
                    "set `stream` to one of: {}",
                    Vec::from_iter(seen).join(", ")
                )));
        }
        let mut fetched = spool.finish()?;
        fetched.state = state.map(|json| checked_state(json.as_bytes())).transpose()?;
        Ok(fetched)
    }
}

fn take_message(
    line: &[u8],
    streams: &[String],
    spool: &mut Spool,
    state: &mut Option<String>,
    seen: &mut BTreeSet<String>,
) -> Result<()> {
    if line.trim_ascii().is_empty() {
        return Ok(());
    }
    let message: Message = serde_json::from_slice(line).map_err(|error| {
        Error::input(format!("not a Singer message: {error}"))
            .with_hint("a tap must log to standard error")
    })?;
    if !message.stream.is_empty() && !seen.contains(&*message.stream) {
        seen.insert(message.stream.to_string());
    }
    match (&*message.kind.to_ascii_uppercase(), message.record) {
        ("STATE", _) => *state = message.value.map(|value| value.get().to_owned()).or(state.take()),
        _ if !streams.iter().any(|name| *name == message.stream) => {}
        ("RECORD", Some(record)) => spool.add(&record)?,
        ("RECORD", None) => return Err(Error::input("a RECORD message has no `record`")),
        ("BATCH", _) => {
            return Err(Error::input("BATCH messages are not read")
                .with_hint("take `batch_config` out of the tap's settings"));
        }
        _ => {}
    }
    Ok(())
}

/// Selects the resource's stream alone, and gives the names that its messages may have.
fn select(catalog: &mut Value, resource: &Resource) -> Vec<String> {
    let (mut names, mut is_found) = (Vec::new(), false);
    for stream in catalog["streams"].as_array_mut().into_iter().flatten() {
        let is_wanted = !is_found && is_named(stream, stream_of(resource));
        is_found |= is_wanted;
        names.extend(
            ["tap_stream_id", "stream"]
                .iter()
                .filter(|_| is_wanted)
                .filter_map(|key| stream[key].as_str().map(str::to_owned)),
        );
        let mut entries = stream["metadata"].as_array().cloned().unwrap_or_default();
        entries.retain(|entry| entry["metadata"].is_object());
        if !entries.iter().any(is_top) {
            entries.push(json!({"breadcrumb": [], "metadata": {}}));
        }
        for entry in &mut entries {
            let (is_top, metadata) = (is_top(entry), &mut entry["metadata"]);
            if is_top || metadata["selected"].is_null() && metadata["inclusion"] != "unsupported" {
                metadata["selected"] = is_wanted.into();
            }
            // The taps of databases wait to be told how to read.
            if is_top
                && metadata["replication-method"].is_null()
                && metadata["table-key-properties"].is_array()
                && !metadata["database-name"].is_null()
            {
                metadata["replication-method"] = "FULL_TABLE".into();
            }
        }
        stream["metadata"] = entries.into();
    }
    names
}
