//! The `paginator` key, with dlt's types and names.

use schemars::JsonSchema;
use serde::Deserialize;

use super::JsonPath;
use crate::error::{Error, Result};
use crate::job::toml_file::WordOr;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum PaginatorKeys {
    /// The first reply tells.
    Auto {},
    /// One request gives all records.
    SinglePage {},
    /// A reply's body has the URL of the next page.
    #[serde(alias = "json_response")]
    JsonLink { next_url_path: Option<JsonPath> },
    /// A reply's Link header has the URL of the next page.
    HeaderLink { links_next_key: Option<String> },
    /// A reply's body has a value that asks for the next page.
    Cursor {
        cursor_path: Option<JsonPath>,
        cursor_param: Option<String>,
        cursor_body_path: Option<JsonPath>,
        stop_after_empty_page: Option<bool>,
        has_more_path: Option<JsonPath>,
        #[serde(default)]
        cursor_repeats: bool,
    },
    /// A reply's header has a value that asks for the next page.
    HeaderCursor { cursor_key: Option<String>, cursor_param: Option<String> },
    /// Requests count records.
    Offset {
        limit: std::num::NonZeroU64,
        #[serde(default)]
        offset: u64,
        offset_param: Option<String>,
        offset_body_path: Option<JsonPath>,
        limit_param: Option<String>,
        limit_body_path: Option<JsonPath>,
        total_path: Option<JsonPath>,
        maximum_offset: Option<u64>,
        stop_after_empty_page: Option<bool>,
        has_more_path: Option<JsonPath>,
    },
    /// Requests count pages.
    PageNumber {
        #[serde(default)]
        base_page: u64,
        page: Option<u64>,
        page_param: Option<String>,
        page_body_path: Option<JsonPath>,
        total_path: Option<JsonPath>,
        maximum_page: Option<u64>,
        stop_after_empty_page: Option<bool>,
        has_more_path: Option<JsonPath>,
    },
}

#[derive(Debug, Clone)]
pub struct Paginator {
    pub way: Way,
    pub stops_at_empty_page: bool,
    pub has_more_path: Option<JsonPath>,
}

/// How a reply leads to the next request.
#[derive(Debug, Clone)]
pub enum Way {
    Single,
    Link(Found),
    /// `repeats` is for a server that keeps its place itself, under one cursor.
    Cursor {
        from: Found,
        to: Target,
        repeats: bool,
    },
    Count(Counter),
}

#[derive(Debug, Clone)]
pub enum Found {
    Body(JsonPath),
    Header(String),
    /// A relation of the `Link` header.
    Links(String),
}

#[derive(Debug, Clone)]
pub enum Target {
    Param(String),
    Body(Vec<String>),
}

/// Of records if it has a limit, and otherwise of pages.
#[derive(Debug, Clone)]
pub struct Counter {
    pub to: Target,
    pub limit: Option<(Target, u64)>,
    pub base: u64,
    pub first: u64,
    pub maximum: Option<u64>,
    /// `$` stands for no total. Without it, `total` counts if a reply has it.
    pub total_path: Option<JsonPath>,
}

impl Paginator {
    /// None for `auto`.
    pub fn new(keys: WordOr<String, PaginatorKeys>) -> Result<Option<Self>> {
        use PaginatorKeys::*;
        let keys = match keys {
            WordOr::Table(keys) => keys,
            WordOr::Word(name) => serde_json::from_value(serde_json::json!({"type": name}))
                .map_err(|error| Error::usage(error).at("`paginator`"))?,
        };
        let in_body = |path: Option<JsonPath>, usual: &[&str]| {
            Found::Body(path.unwrap_or(JsonPath::of_keys(usual.iter().copied())))
        };
        let next = |name: Option<String>| name.unwrap_or("next".to_owned());
        let (way, stops, has_more_path) = match keys {
            Auto {} => return Ok(None),
            SinglePage {} => (Way::Single, None, None),
            JsonLink { next_url_path } => {
                (Way::Link(in_body(next_url_path, &["next"])), None, None)
            }
            HeaderLink { links_next_key } => {
                (Way::Link(Found::Links(next(links_next_key))), None, None)
            }
            Cursor {
                cursor_path,
                cursor_param,
                cursor_body_path,
                stop_after_empty_page,
                has_more_path,
                cursor_repeats,
            } => {
                let (from, to) = (
                    in_body(cursor_path, &["cursors", "next"]),
                    target(cursor_param, cursor_body_path, "cursor")?,
                );
                (
                    Way::Cursor { from, to, repeats: cursor_repeats },
                    stop_after_empty_page,
                    has_more_path,
                )
            }
            HeaderCursor { cursor_key, cursor_param } => {
                let (from, to) =
                    (Found::Header(next(cursor_key)), target(cursor_param, None, "cursor")?);
                (Way::Cursor { from, to, repeats: false }, None, None)
            }
            Offset {
                limit,
                offset,
                offset_param,
                offset_body_path,
                limit_param,
                limit_body_path,
                total_path,
                maximum_offset,
                stop_after_empty_page,
                has_more_path,
            } => {
                let counter = Counter {
                    to: target(offset_param, offset_body_path, "offset")?,
                    limit: Some((target(limit_param, limit_body_path, "limit")?, limit.get())),
                    base: 0,
                    first: offset,
                    maximum: maximum_offset,
                    total_path,
                };
                (Way::Count(counter), stop_after_empty_page, has_more_path)
            }
            PageNumber {
                base_page,
                page,
                page_param,
                page_body_path,
                total_path,
                maximum_page,
                stop_after_empty_page,
                has_more_path,
            } => {
                let counter = Counter {
                    to: target(page_param, page_body_path, "page")?,
                    limit: None,
                    base: base_page,
                    first: page.unwrap_or(base_page),
                    maximum: maximum_page,
                    total_path,
                };
                (Way::Count(counter), stop_after_empty_page, has_more_path)
            }
        };
        let usual = Self::of(way);
        Ok(Some(Self {
            stops_at_empty_page: stops.unwrap_or(usual.stops_at_empty_page),
            has_more_path,
            ..usual
        }))
    }

    pub fn of(way: Way) -> Self {
        Self { stops_at_empty_page: matches!(way, Way::Count(_)), way, has_more_path: None }
    }
}

fn target(param: Option<String>, body: Option<JsonPath>, usual: &str) -> Result<Target> {
    match (param, body.map(|path| path.keys().filter(|keys| !keys.is_empty()))) {
        (param, None) => Ok(Target::Param(param.unwrap_or(usual.to_owned()))),
        (None, Some(Some(keys))) => Ok(Target::Body(keys)),
        _ => Err(Error::usage(format!(
            "`paginator` takes either `{usual}_param`, or `{usual}_body_path` with keys joined by dots"
        ))),
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Param(name) => f.write_str(name),
            Self::Body(keys) => f.write_str(&keys.join(".")),
        }
    }
}
