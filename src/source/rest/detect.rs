//! Finds the records of a reply and the way to the next one, where the job does not say.

use reqwest::header::{HeaderMap, LINK};

use super::json::Json;
use crate::error::{Error, Result};
use crate::job::rest::{Counter, Found, JsonPath, Target, Way};

const RECORD_KEYS: [&str; 12] = [
    "data", "items", "results", "entries", "records", "rows", "entities", "payload", "content",
    "objects", "values", "value",
];
/// What stands beside the records, as [`plain`] spells it.
const FRAME_KEYS: [&str; 16] = [
    "meta",
    "metadata",
    "pagination",
    "paging",
    "links",
    "extras",
    "headers",
    "errors",
    "warnings",
    "kind",
    "etag",
    "object",
    "cursor",
    "cursors",
    "hasmore",
    "total",
];
const TOTAL_KEYS: [&str; 7] =
    ["total", "totalcount", "totalresults", "totalitems", "totalrecords", "count", "odatacount"];

/// `nextPage`, `next_page` and `@odata.nextPage` are one name.
fn plain(key: &str) -> String {
    key.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase()
}

fn is_next(key: &str) -> bool {
    plain(key).trim_start_matches("odata").starts_with("next")
}

fn is_frame(path: &[&str]) -> bool {
    path.iter()
        .any(|key| FRAME_KEYS.contains(&&*plain(key)) || key.starts_with("@odata") || is_next(key))
}

fn is_named(path: &[&str], names: &[&str]) -> bool {
    path.last().is_some_and(|key| names.contains(&&*plain(key)))
}

/// Whether a reply holds nothing that could be a record or a complaint.
pub fn is_blank(body: &Json) -> bool {
    let is_nothing =
        |value: &Json| value.is_null() || value.is_array() && value.elements().is_empty();
    body.is_null()
        || body.is_object()
            && body.leaves().iter().all(|(path, value)| {
                is_frame(path)
                    || is_nothing(value)
                    || is_named(path, &TOTAL_KEYS) && value.text == "0"
            })
}

/// What a reply with a success status says has gone wrong.
pub fn complaint<'j, 't>(body: &'j Json<'t>) -> Option<&'j Json<'t>> {
    let said = ["error", "errors"].into_iter().filter_map(|key| body.members().get(key));
    said.into_iter()
        .find(|said| !matches!(said.text, "null" | "false" | "0" | "\"\"" | "[]" | "{}"))
}

/// None for a reply without records, which tells nothing.
pub fn selector(body: &Json) -> Result<Option<JsonPath>> {
    let mut arrays = body.leaves();
    arrays.retain(|(path, value)| value.is_array() && !is_frame(path));
    if let Some((path, _)) = arrays.iter().find(|(path, _)| is_named(path, &RECORD_KEYS)) {
        return Ok(Some(JsonPath::of_keys(path.clone())));
    }
    let had_arrays = !arrays.is_empty();
    arrays.retain(|(_, array)| !array.elements().is_empty());
    if arrays.iter().any(|(_, array)| array.elements()[0].is_object()) {
        arrays.retain(|(_, array)| array.elements()[0].is_object());
    }
    match &arrays[..] {
        [] if had_arrays || is_blank(body) || complaint(body).is_some() => Ok(None),
        [] => Ok(Some(JsonPath(Vec::new()))),
        [(path, _)] => Ok(Some(JsonPath::of_keys(path.clone()))),
        [(one, _), (other, _), ..] => Err(Error::input(format!(
            "the records could be at `{}` or at `{}`",
            one.join("."),
            other.join(".")
        ))
        .with_hint("name them with `data_selector` in the endpoint; \"$\" is the whole reply")),
    }
}

/// The target of a relation in the `Link` headers.
pub fn link(headers: &HeaderMap, relation: &str) -> Option<String> {
    let values = headers.get_all(LINK).iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split('<').skip(1)).find_map(|link| {
        let (target, parameters) = link.split_once('>')?;
        let (_, relations) = parameters
            .split(';')
            .filter_map(|one| one.split_once('='))
            .find(|(name, _)| name.trim().eq_ignore_ascii_case("rel"))?;
        relations
            .split(['"', ' ', ','])
            .any(|one| one.eq_ignore_ascii_case(relation))
            .then(|| target.to_owned())
    })
}

/// `body` is none for a reply that is one record, whose keys say nothing of pages.
pub fn way(headers: &HeaderMap, body: Option<&Json>) -> Way {
    if link(headers, "next").is_some() {
        return Way::Link(Found::InLinks("next".to_owned()));
    }
    let leaves = body.map(Json::leaves).unwrap_or_default();
    let is_set = |value: &Json| {
        !value.is_array() && !matches!(value.text, "null" | "true" | "false" | "0" | "\"\"")
    };
    let nexts = Vec::from_iter(
        leaves.iter().filter(|(path, value)| path.iter().any(|key| is_next(key)) && is_set(value)),
    );
    let found = |path: &[&str]| Found::InBody(JsonPath::of_keys(path.iter().copied()));
    if let Some((path, _)) = nexts.iter().find(|(_, value)| {
        ["http://", "https://", "/", "?"].iter().any(|start| value.to_text().starts_with(start))
    }) {
        return Way::Link(found(path));
    }
    let number = |names: &[&str]| {
        leaves.iter().find_map(|(path, value)| {
            Some((path, value.text.parse::<u64>().ok().filter(|_| is_named(path, names))?))
        })
    };
    if let Some((path, _)) = number(&["totalpages", "pages", "pagecount", "lastpage"]) {
        let base =
            number(&["page", "currentpage", "pagenumber"]).map_or(1, |(_, page)| page.min(1));
        let (to, total_path) =
            (Target::Param("page".to_owned()), Some(JsonPath::of_keys(path.clone())));
        let first = number(&["page", "currentpage", "pagenumber"]).map_or(1, |(_, page)| page);
        return Way::Count(Counter { to, limit: None, base, first, maximum: None, total_path });
    }
    nexts.first().map_or(Way::Single, |(path, _)| Way::Cursor {
        from: found(path),
        to: Target::Param(param_of(path[path.len() - 1])),
        repeats: false,
    })
}

/// `nextPageToken` is sent back as `pageToken`.
fn param_of(key: &str) -> String {
    match key.strip_prefix("next").map(|rest| rest.trim_start_matches('_')) {
        Some(rest) if plain(rest).starts_with("page") || plain(rest) == "offset" => {
            rest.replacen('P', "p", 1).replacen('O', "o", 1)
        }
        _ => "cursor".to_owned(),
    }
}

pub fn has_more(body: &Json) -> Option<bool> {
    let says = |(path, value): (Vec<&str>, &Json)| {
        value.text.parse().ok().filter(|_| is_named(&path, &["hasmore", "hasnext", "hasnextpage"]))
    };
    body.leaves().into_iter().find_map(says)
}

/// How many records the reply says there are in all.
pub fn total(body: &Json) -> Option<u64> {
    body.leaves()
        .into_iter()
        .filter_map(|(path, value)| {
            value.text.parse().ok().filter(|_| is_named(&path, &TOTAL_KEYS))
        })
        .max()
}
