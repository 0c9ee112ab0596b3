//! Text with placeholders for a parent record's values and the cursor's.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::JsonPath;
use crate::error::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub enum Placeholder {
    /// A resource, and a place in its record.
    Parent(String, JsonPath),
    Start,
    Initial,
    End,
}

#[derive(Debug, Clone)]
pub enum Part {
    Text(String),
    Placeholder(Placeholder),
    /// Its value may span segments of a path.
    Segments(Placeholder),
}

/// A value of the job file, with placeholders in any of its strings.
#[derive(Debug, Clone)]
pub enum Template {
    Plain(Value),
    Text(Vec<Part>),
    List(Vec<Template>),
    Table(Vec<(String, Template)>),
}

impl Template {
    pub fn new(value: &toml::Value) -> Result<Self> {
        Ok(match value {
            toml::Value::String(text) => Self::Text(parts(text)?),
            toml::Value::Array(list) => {
                Self::List(list.iter().map(Self::new).collect::<Result<_>>()?)
            }
            toml::Value::Table(table) => Self::of_table(table)?,
            plain => Self::Plain(crate::job::as_json(plain)),
        })
    }

    pub fn of_table(table: &toml::Table) -> Result<Self> {
        let entry = |(key, value): (&String, _)| Ok((key.clone(), Self::new(value)?));
        table.iter().map(entry).collect::<Result<_>>().map(Self::Table)
    }

    pub fn placeholders(&self) -> Vec<&Placeholder> {
        match self {
            Self::Plain(_) => Vec::new(),
            Self::Text(parts) => parts.iter().filter_map(Part::placeholder).collect(),
            Self::List(list) => list.iter().flat_map(Self::placeholders).collect(),
            Self::Table(table) => {
                table.iter().flat_map(|(_, value)| value.placeholders()).collect()
            }
        }
    }

    /// A string that is only a placeholder keeps the value's type, which may be null.
    pub fn fill(&self, value_of: &dyn Fn(&Placeholder) -> Result<Value>) -> Result<Value> {
        Ok(match self {
            Self::Plain(value) => value.clone(),
            Self::Text(parts) => match &parts[..] {
                [Part::Placeholder(only)] => value_of(only)?,
                parts => join(parts, value_of, str::to_owned)?.into(),
            },
            Self::List(list) => list.iter().map(|one| one.fill(value_of)).collect::<Result<_>>()?,
            Self::Table(table) => {
                let entry =
                    |(key, value): &(String, Self)| Ok((key.clone(), value.fill(value_of)?));
                Value::Object(table.iter().map(entry).collect::<Result<_>>()?)
            }
        })
    }
}

impl Part {
    pub fn placeholder(&self) -> Option<&Placeholder> {
        if let Self::Placeholder(placeholder) | Self::Segments(placeholder) = self {
            Some(placeholder)
        } else {
            None
        }
    }
}

pub fn join(
    parts: &[Part],
    value_of: &dyn Fn(&Placeholder) -> Result<Value>,
    escape: fn(&str) -> String,
) -> Result<String> {
    let text_of = |one: &Placeholder| {
        as_text(&value_of(one)?).ok_or_else(|| {
            Error::input("a placeholder inside other text has no value yet")
                .with_hint("give `incremental` an `initial_value`")
        })
    };
    let text = |part: &Part| match part {
        Part::Text(text) => Ok(text.clone()),
        Part::Placeholder(one) => Ok(escape(&text_of(one)?)),
        Part::Segments(one) => Ok(Vec::from_iter(text_of(one)?.split('/').map(escape)).join("/")),
    };
    parts.iter().map(text).collect()
}

pub fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

/// A value as one segment of a URL's path.
pub fn as_segment(text: &str) -> String {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'_')
        .remove(b'.')
        .remove(b'~')
        .remove(b':')
        .remove(b'@');
    utf8_percent_encode(text, UNSAFE).to_string()
}

/// Other braces are text, so GraphQL can be written as it is. Doubled as for dlt, they count once.
pub fn parts(text: &str) -> Result<Vec<Part>> {
    let (mut parts, mut plain, mut rest) = (Vec::new(), String::new(), text);
    let is_doubled = text.contains("{{");
    while let Some(letter) = rest.chars().next() {
        let length = if is_doubled && (rest.starts_with("{{") || rest.starts_with("}}")) {
            2
        } else {
            letter.len_utf8()
        };
        let is_named = rest.starts_with("{resources.") || rest.starts_with("{incremental.");
        if let Some((name, after)) = is_named.then(|| rest[1..].split_once('}')).flatten() {
            parts.extend((!plain.is_empty()).then(|| Part::Text(std::mem::take(&mut plain))));
            parts.push(match name.strip_suffix(":path") {
                Some(name) => Part::Segments(placeholder(name)?),
                None => Part::Placeholder(placeholder(name)?),
            });
            rest = after;
        } else {
            plain.push(letter);
            rest = &rest[length..];
        }
    }
    parts.extend((!plain.is_empty()).then_some(Part::Text(plain)));
    Ok(parts)
}

fn placeholder(name: &str) -> Result<Placeholder> {
    Ok(match name.splitn(3, '.').collect::<Vec<_>>()[..] {
        ["resources", parent, path] => {
            Placeholder::Parent(parent.to_owned(), JsonPath::parse(path).map_err(Error::usage)?)
        }
        ["incremental", "start_value" | "last_value"] => Placeholder::Start,
        ["incremental", "initial_value"] => Placeholder::Initial,
        ["incremental", "end_value"] => Placeholder::End,
        _ => {
            return Err(Error::usage(format!("`{{{name}}}` is not a placeholder"))
                .with_hint("write {resources.PARENT.FIELD}, {incremental.start_value} or {incremental.end_value}"));
        }
    })
}
