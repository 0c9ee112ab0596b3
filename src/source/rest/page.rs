//! One reply: its records, and what it says of the others.

use serde_json::Value;

use super::client::Reply;
use super::detect;
use super::json::Json;
use crate::error::{Error, Result};
use crate::job::rest::{Found, JsonPath, Step};

pub struct Page<'j, 't> {
    pub reply: &'j Reply,
    pub body: &'j Json<'t>,
    /// None for a reply that is one record, whose keys say nothing of pages.
    pub frame: Option<&'j Json<'t>>,
    pub records: Vec<&'j Json<'t>>,
    /// As the server counts: under `orders[*].lines[*]`, that is the orders.
    pub count: u64,
}

impl<'j, 't> Page<'j, 't> {
    pub fn new(reply: &'j Reply, body: &'j Json<'t>, selector: Option<&JsonPath>) -> Result<Self> {
        let found = selector.map(|path| body.select(path)).unwrap_or_default();
        let mut records = match found[..] {
            [one] if one.is_array() => one.elements().iter().collect(),
            _ => found.clone(),
        };
        let outer = selector.and_then(|path| {
            Some(JsonPath(path.0[..path.0.iter().position(|step| *step == Step::All)?].to_vec()))
        });
        let outer = outer.and_then(|path| body.get(&path)).filter(|list| list.is_array());
        let elements = found.iter().any(|one| !one.is_null()).then_some(records.len());
        let count = outer.map(|list| list.elements().len()).or(elements).unwrap_or(0) as u64;
        records.retain(|record| !record.is_null());
        if let Some(said) = detect::complaint(body, !records.is_empty()) {
            return Err(Error::input(format!("the reply holds an error: {}", said.text))
                .with_hint("to pass over such replies, use `response_actions`"));
        }
        let is_missed = found.is_empty()
            && outer.is_none_or(|list| {
                list.elements().iter().any(|one| !one.members().values().any(Json::is_array))
            });
        if let Some(path) = selector.filter(|_| is_missed && !detect::is_blank(body)) {
            let keys =
                Vec::from_iter(body.members().keys().take(20).map(String::as_str)).join(", ");
            return Err(Error::input(format!(
                "the reply has nothing at `{path}`; its keys are: {keys}"
            ))
            .with_hint("`data_selector` names the place of the records"));
        }
        let frame = selector.is_none_or(|path| !path.0.is_empty()).then_some(body);
        Ok(Self { reply, body, frame, records, count })
    }

    /// None for what dlt takes as no cursor.
    pub fn find(&self, place: &Found) -> Option<Value> {
        let value = match place {
            Found::Body(path) => self.body.get(path)?.to_value(),
            Found::Header(name) => self.reply.headers.get(name)?.to_str().ok()?.into(),
            Found::Links(relation) => detect::link(&self.reply.headers, relation)?.into(),
        };
        Some(value).filter(|value| *value != "" && *value != 0 && *value != false)
    }

    /// If the reply has not even a null in that place: its name, and the names that the reply has.
    pub fn lacks(&self, place: &Found) -> Option<(String, Vec<String>)> {
        match place {
            Found::Body(path) if self.body.select(path).is_empty() => {
                Some((path.to_string(), self.frame.map_or_default(detect::paths)))
            }
            Found::Header(name) | Found::Links(name) if self.find(place).is_none() => {
                let others = self.reply.headers.keys().map(ToString::to_string);
                Some((name.clone(), others.filter(|own| !own.eq_ignore_ascii_case(name)).collect()))
            }
            _ => None,
        }
    }

    pub fn number(&self, path: &JsonPath) -> Option<u64> {
        self.body.get(path)?.to_text().parse().ok()
    }

    pub fn has_more(&self, path: Option<&JsonPath>) -> Result<Option<bool>> {
        let Some(path) = path else { return Ok(self.frame.and_then(detect::has_more)) };
        match self.body.get(path).map(|flag| flag.to_text().to_lowercase()).as_deref() {
            Some("true" | "yes" | "1") => Ok(Some(true)),
            Some("false" | "no" | "0") => Ok(Some(false)),
            None if self.count == 0 => Ok(None),
            _ => Err(Error::input(format!("the reply has neither true nor false at `{path}`"))
                .with_hint("check `has_more_path`")),
        }
    }

    /// How many records it says there are in all.
    pub fn total(&self) -> Option<u64> {
        let header = || self.reply.headers.get("x-total-count")?.to_str().ok()?.parse().ok();
        self.frame.and_then(detect::total).or_else(header)
    }
}
