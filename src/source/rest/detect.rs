//! Finds the records of a reply and the way to the next one, where the job does not say.

use reqwest::header::{HeaderMap, LINK};

use super::json::Json;
use crate::error::{Error, Result};
use crate::job::rest::{Counter, Found, JsonPath, Target, Way};

/// How many keys deep records are looked for, and what is said of pages.
const RECORD_DEPTH: usize = 3;
const FRAME_DEPTH: usize = 8;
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
const TOTAL_KEYS: [&str; 8] = [
    "total",
    "totalcount",
    "totalresults",
    "totalitems",
    "totalrecords",
    "totalelements",
    "count",
    "odatacount",
];
const PAGE_COUNT_KEYS: [&str; 4] = ["totalpages", "pages", "pagecount", "lastpage"];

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
            && body.leaves(FRAME_DEPTH).iter().all(|(path, value)| {
                is_frame(path)
                    || is_nothing(value)
                    || is_named(path, &TOTAL_KEYS) && value.text == "0"
            })
}

/// What a reply with a success status says has gone wrong. Beside records, only GraphQL's errors count.
pub fn complaint<'j, 't>(body: &'j Json<'t>, has_records: bool) -> Option<&'j Json<'t>> {
    let member = |key: &str| body.members().get(key);
    if has_records {
        return member("errors").filter(|errors| {
            member("data").is_some()
                && errors.elements().iter().any(|one| one.members().contains_key("message"))
        });
    }
    let has_failed =
        ["success", "ok"].into_iter().filter_map(member).any(|flag| flag.text == "false")
            || member("status")
                .is_some_and(|status| matches!(status.text, "\"error\"" | "\"fail\""));
    let said = ["error", "errors"]
        .into_iter()
        .filter_map(member)
        .find(|said| !matches!(said.text, "null" | "false" | "0" | "\"\"" | "[]" | "{}"));
    said.or(has_failed.then_some(body))
}

/// None for a reply without records, which tells nothing.
pub fn selector(body: &Json) -> Result<Option<JsonPath>> {
    let mut arrays = body.leaves(RECORD_DEPTH);
    arrays.retain(|(path, value)| value.is_array() && !is_frame(path));
    if let Some((path, _)) = arrays.iter().find(|(path, _)| is_named(path, &RECORD_KEYS)) {
        return Ok(Some(JsonPath::of_keys(path.clone())));
    }
    let is_empty_list = !body.members().contains_key("id")
        && arrays.iter().any(|(_, array)| array.elements().is_empty());
    arrays.retain(|(_, array)| array.elements().first().is_some_and(Json::is_object));
    match &arrays[..] {
        [] if is_empty_list || is_blank(body) || complaint(body, false).is_some() => Ok(None),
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
        return Way::Link(Found::Links("next".to_owned()));
    }
    let leaves = body.map(|body| body.leaves(FRAME_DEPTH)).unwrap_or_default();
    let is_set = |value: &Json| {
        !value.is_array() && !matches!(value.text, "null" | "true" | "false" | "0" | "\"\"")
    };
    let nexts = Vec::from_iter(leaves.iter().filter(|(path, value)| {
        path.iter().any(|key| is_next(key) && !plain(key).contains("sync")) && is_set(value)
    }));
    let found = |path: &[&str]| Found::Body(JsonPath::of_keys(path.iter().copied()));
    if let Some((path, _)) = nexts.iter().find(|(_, value)| {
        ["http://", "https://", "/", "?"].iter().any(|start| value.to_text().starts_with(start))
    }) {
        return Way::Link(found(path));
    }
    let number = |names: &[&str]| number_named(body?, names);
    if let Some((path, _)) = number(&PAGE_COUNT_KEYS) {
        // Unless it says that it is page 1, page 1 is asked for too.
        let first =
            number(&["page", "currentpage", "pagenumber", "number"]).map_or(0, |(_, page)| page);
        let (to, total_path) = (Target::Param("page".to_owned()), Some(JsonPath::of_keys(path)));
        return Way::Count(Counter {
            to,
            limit: None,
            base: first.min(1),
            first,
            maximum: None,
            total_path,
        });
    }
    // Airtable's cursor is called `offset`.
    let offset = leaves.iter().find(|(path, value)| {
        path[..] == ["offset"] && is_set(value) && value.to_text().parse::<f64>().is_err()
    });
    nexts.first().copied().or(offset).map_or(Way::Single, |(path, _)| Way::Cursor {
        from: found(path),
        to: Target::Param(param_of(path[path.len() - 1])),
        repeats: false,
    })
}

fn number_named<'j>(body: &'j Json, names: &[&str]) -> Option<(Vec<&'j str>, u64)> {
    let mut leaves = body.leaves(FRAME_DEPTH).into_iter().filter(|(path, _)| is_named(path, names));
    leaves.find_map(|(path, value)| Some((path, value.text.parse().ok()?)))
}

pub fn page_count(body: &Json) -> Option<u64> {
    number_named(body, &PAGE_COUNT_KEYS).map(|(_, pages)| pages)
}

/// The paths of all that stands beside the records.
pub fn paths(body: &Json) -> Vec<String> {
    body.leaves(FRAME_DEPTH).iter().map(|(path, _)| path.join(".")).collect()
}

/// Not every `next…` key is about pages.
pub fn names_next_page(headers: &HeaderMap, body: Option<&Json>) -> bool {
    match way(headers, body) {
        Way::Cursor { from: Found::Body(path), .. } => ["cursor", "page", "token", "after"]
            .iter()
            .any(|word| plain(&path.to_string()).contains(word)),
        other => matches!(other, Way::Link(_)),
    }
}

/// Servers' page sizes are round numbers.
pub fn may_be_full(records: u64) -> bool {
    records >= 10 && records.is_multiple_of(5)
}

/// `nextPageToken` is sent back as `pageToken`.
fn param_of(key: &str) -> String {
    let rest = key.trim_prefix("next").trim_start_matches('_');
    match &*plain(rest) {
        name @ ("offset" | "after") => name.to_owned(),
        name if name.starts_with("page") => rest.replacen('P', "p", 1),
        _ => "cursor".to_owned(),
    }
}

pub fn has_more(body: &Json) -> Option<bool> {
    let says = |(path, value): (Vec<&str>, &Json)| match value.text.parse::<bool>().ok()? {
        flag if is_named(&path, &["hasmore", "hasnext", "hasnextpage", "more"]) => Some(flag),
        flag => is_named(&path, &["islast", "islastpage", "lastpage"]).then_some(!flag),
    };
    body.leaves(FRAME_DEPTH).into_iter().find_map(says)
}

/// How many records the reply says there are in all.
pub fn total(body: &Json) -> Option<u64> {
    let stated = |(path, value): (Vec<&str>, &Json)| {
        value.text.parse().ok().filter(|_| is_named(&path, &TOTAL_KEYS))
    };
    body.leaves(RECORD_DEPTH).into_iter().filter_map(stated).max()
}
