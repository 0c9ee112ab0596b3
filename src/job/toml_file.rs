//! Reads TOML with `${...}` substitutions. Errors show the line as written, never a secret.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::de::{DeTable, DeValue};

use super::Secrets;
use crate::error::{At, Error, Result};

const HINT_MARK: &str = "\nhint: ";
/// Keys of dlt's that a resource does not take.
const MISPLACED: &[(&[&str], &str)] = &[
    (
        &["paginator", "path", "method", "params", "json", "headers", "response_actions"],
        "it goes inside `endpoint`",
    ),
    (&["cursor_path", "initial_value", "start_param"], "it goes inside `incremental`"),
    (
        &["table_name"],
        "a table has its resource's name; to fill one table with different settings, use several jobs whose resources have the same name",
    ),
    (
        &["table_format"],
        "leave it out: tables are Delta tables, unless the destination has another `type`",
    ),
];
/// More keys than this are no help in one line.
const MAX_KEYS_LISTED: usize = 25;

/// Reads `root/name`. `prepare` may edit the document before it is deserialised.
pub fn read<T: DeserializeOwned>(
    root: &Path,
    name: &str,
    prepare: fn(&mut DeTable),
) -> Result<(T, Secrets)> {
    parse(root, name, &text_of(&root.join(name)).at(name)?, prepare)
}

pub fn text_of(file: &Path) -> Result<String> {
    let bytes = std::fs::read(file).map_err(Error::usage)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(Error::usage("the file is not UTF-8").with_hint("save it as UTF-8"));
    }
    Ok(text.into_owned())
}

pub fn parse<T: DeserializeOwned>(
    root: &Path,
    name: &str,
    text: &str,
    prepare: fn(&mut DeTable),
) -> Result<(T, Secrets)> {
    let mut file = TomlFile {
        root,
        name,
        text,
        substituted: Vec::new(),
        unset: BTreeMap::new(),
        secrets: Secrets::default(),
    };
    let mut document = DeTable::parse(text).map_err(|error| file.explain(&error))?;
    document
        .get_mut()
        .iter_mut()
        .try_for_each(|(key, value)| file.substitute(key.get_ref(), value))?;
    file.check_variables()?;
    prepare(document.get_mut());
    let keys = T::deserialize(toml::de::Deserializer::from(document));
    Ok((keys.map_err(|error| file.explain(&error))?, file.secrets))
}

struct TomlFile<'a> {
    root: &'a Path,
    name: &'a str,
    text: &'a str,
    /// Each substituted string, and how it was written.
    substituted: Vec<(String, String)>,
    /// The variables that are not set, each with its first place.
    unset: BTreeMap<String, usize>,
    secrets: Secrets,
}

impl TomlFile<'_> {
    fn substitute(&mut self, key: &str, value: &mut toml::Spanned<DeValue>) -> Result<()> {
        let offset = value.span().start;
        match value.get_mut() {
            DeValue::Table(table) => {
                table.iter_mut().try_for_each(|(key, value)| self.substitute(key.get_ref(), value))
            }
            DeValue::Array(array) => {
                array.iter_mut().try_for_each(|value| self.substitute(key, value))
            }
            DeValue::String(text) if text.contains("${") => {
                let expanded =
                    self.expand(text, offset).map_err(|cause| self.error(offset, &cause))?;
                self.substituted.push((expanded.clone(), text.to_string()));
                self.secrets.add_if_named(key, &expanded);
                *text = expanded.into();
                Ok(())
            }
            DeValue::String(text) => {
                self.secrets.add_if_named(key, text);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn expand(&mut self, mut text: &str, offset: usize) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                text = after;
                continue;
            }
            let (name, rest) =
                after.split_once('}').ok_or("`${` has no `}`; write `$${` for a literal one")?;
            let value = match name.strip_prefix("file:") {
                Some(path) => std::fs::read_to_string(self.root.join(path))
                    .map(|value| value.trim_end_matches(['\r', '\n']).to_owned())
                    .map_err(|error| format!("cannot read {path}: {error}"))?,
                None => std::env::var(name).unwrap_or_else(|_| {
                    let first = self.unset.entry(name.to_owned()).or_insert(offset);
                    *first = offset.min(*first);
                    String::new()
                }),
            };
            self.secrets.add(&value, &format!("${{{name}}}"));
            expanded.extend([before, &value]);
            text = rest;
        }
        Ok(expanded + text)
    }

    fn check_variables(&self) -> Result<()> {
        let Some((name, &offset)) = self.unset.iter().min_by_key(|(_, offset)| **offset) else {
            return Ok(());
        };
        let all = crate::words::some_of(self.unset.keys());
        Err(self
            .error(offset, &format!("the environment variable {name} is not set"))
            .with_hint(format!("export {all}, or read a secret from a file with ${{file:PATH}}")))
    }

    fn explain(&self, error: &toml::de::Error) -> Error {
        let mut message = error.message().to_owned();
        for (value, written) in self.substituted.iter().filter(|(value, _)| !value.is_empty()) {
            message = message.replace(&format!("{value:?}"), written).replace(value, written);
        }
        // The value may be a secret that was typed in: invalid type: string "x", expected a table
        if let Some((found, wanted)) =
            message.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected"))
        {
            message = format!(
                "invalid type: {}, expected{wanted}",
                found.split(['"', '`']).next().unwrap_or_default().trim()
            );
        }
        let offset = error.span().map_or(0, |span| span.start);
        // serde says: unknown field `x`, expected one of `a`, `b`
        let words: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
        let (Some(unknown), [word, known @ ..]) = (message.strip_prefix("unknown "), &words[..])
        else {
            let (cause, hint) = in_plain_words(&message);
            return hint.into_iter().fold(self.error(offset, &cause), Error::with_hint);
        };
        let what = if unknown.starts_with("field") { "key" } else { "value" };
        let likeness =
            |known: &&&str| (strsim::jaro_winkler(&word.to_lowercase(), known) * 1e3) as u32;
        let misplaced =
            MISPLACED.iter().find(|(keys, _)| keys.contains(word) && known.contains(&"glob"));
        let hint = match known.iter().max_by_key(likeness) {
            _ if let Some((_, hint)) = misplaced => (*hint).to_owned(),
            Some(nearest) if likeness(&nearest) > 800 => format!("did you mean `{nearest}`?"),
            _ if known.len() > MAX_KEYS_LISTED => {
                "docs/jobs.md has the keys, and `freshet json-schema` prints them".to_owned()
            }
            _ => format!("the {what}s known here are `{}`", known.join("`, `")),
        };
        self.error(offset, &format!("unknown {what} `{word}`")).with_hint(hint)
    }

    fn error(&self, offset: usize, message: &str) -> Error {
        let index = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        let line = self.text.lines().nth(index).unwrap_or_default();
        // Someone may have typed a secret into the line.
        let signs = [
            "://",
            "credentials",
            "secret",
            "token",
            "password",
            "account_key",
            "api_key",
            "apikey",
            "authorization",
        ];
        let ends = signs
            .iter()
            .filter_map(|sign| Some(line.to_ascii_lowercase().find(sign)? + sign.len()));
        let line = ends.min().map_or(line.to_owned(), |end| format!("{}…", &line[..end]));
        let number = index + 1;
        Error::usage(format!("{}, line {number}: {message}\n  {number} | {line}", self.name))
    }
}

/// The parser's messages name Rust's types. Also gives a hint, if there is one.
fn in_plain_words(message: &str) -> (String, Option<&str>) {
    match message.rsplit_once("expected ") {
        _ if let Some((cause, hint)) = message.split_once(HINT_MARK) => {
            (cause.to_owned(), Some(hint))
        }
        _ if message.starts_with("wanted exactly 1 element") => (
            "this key takes no such table".to_owned(),
            Some("give one word, as in write_disposition = \"scd2\""),
        ),
        Some((start, "internally tagged enum Credentials")) => (
            format!("{start}expected a table with a `type`"),
            Some(
                "a connection string goes in `url`; `credentials` are for a cloud identity, as in { type = \"azure_cli\" }",
            ),
        ),
        Some((start, wanted))
            if let "usize" | "u8" | "u16" | "u32" | "u64" | "i64" =
                wanted.trim_prefix("a nonzero ") =>
        {
            let least = if wanted.contains("nonzero") { " above 0" } else { "" };
            (format!("{start}expected a whole number{least}, without quotes"), None)
        }
        _ => (message.replace("missing field", "missing key"), None),
    }
}

/// For a key's deserialiser, whose error can carry only text.
pub fn with_hint<E: de::Error>(cause: impl fmt::Display, hint: &str) -> E {
    E::custom(format!("{cause}{HINT_MARK}{hint}"))
}

/// Dates and times become text.
pub fn as_json(value: &toml::Value) -> serde_json::Value {
    match value {
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(list) => list.iter().map(as_json).collect(),
        toml::Value::Table(table) => {
            table.iter().map(|(key, value)| (key.clone(), as_json(value))).collect()
        }
        plain => serde_json::to_value(plain).unwrap_or_default(),
    }
}

/// A key that takes either a single word or a table.
#[derive(Debug, Clone)]
pub enum WordOr<W, T> {
    Word(W),
    Table(T),
}

/// A key that takes one name or a list of them.
#[derive(Debug, Clone, Default)]
pub struct Names(pub Vec<String>);

/// A key that takes `false`, a table, or `true` for the default table.
#[derive(Debug, Clone, Default)]
pub struct SwitchOr<T>(pub Option<T>);

impl<'de, W: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de> for WordOr<W, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Either(PhantomData))
    }
}

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match WordOr::deserialize(deserializer)? {
            WordOr::Word(name) => vec![name],
            WordOr::Table(names) => names,
        }))
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for SwitchOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match WordOr::<bool, T>::deserialize(deserializer)? {
            WordOr::Word(is_on) => is_on.then(T::default),
            WordOr::Table(table) => Some(table),
        }))
    }
}

/// `#[serde(untagged)]` would hide which key of the table is wrong.
struct Either<W, T>(PhantomData<(W, T)>);

impl<'de, W: Deserialize<'de>, T: Deserialize<'de>> Visitor<'de> for Either<W, T> {
    type Value = WordOr<W, T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("anything but a number")
    }

    fn visit_bool<E: de::Error>(self, word: bool) -> Result<Self::Value, E> {
        W::deserialize(word.into_deserializer()).map(WordOr::Word)
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<Self::Value, E> {
        W::deserialize(word.into_deserializer()).map(WordOr::Word)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        T::deserialize(SeqAccessDeserializer::new(list)).map(WordOr::Table)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(table)).map(WordOr::Table)
    }
}
