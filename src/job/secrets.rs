//! The values of a job that no message may show, even if a server or a program repeats them.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::error::Error;
use crate::storage::Secret;

/// Shorter values, such as a port, would be found all over a message.
const MIN_LENGTH: usize = 6;

/// Each value, and what stands in its place.
#[derive(Debug, Clone, Default)]
pub struct Secrets(Vec<(Secret, String)>);

impl Secrets {
    pub fn add(&mut self, value: &str, label: &str) {
        if value.len() >= MIN_LENGTH {
            self.0.push((Secret(value.to_owned()), label.to_owned()));
            self.0.sort_by_key(|(value, _)| usize::MAX - value.0.len());
        }
    }

    /// For a value that was typed in, going by the name of its key; and for a URL's password.
    pub fn add_if_named(&mut self, key: &str, value: &str) {
        let key = key.to_lowercase().replace(['-', '_'], "");
        let endings = [
            "token",
            "apikey",
            "accesskey",
            "privatekey",
            "subscriptionkey",
            "authorization",
            "cookie",
            "pwd",
        ];
        if key == "key"
            || key.contains("password")
            || key.contains("secret")
            || endings.iter().any(|ending| key.ends_with(ending))
        {
            self.add(value.trim_prefix("Bearer "), "…");
        }
        let password = || value.split_once("://")?.1.rsplit_once('@')?.0.split_once(':');
        password().inspect(|(_, password)| self.add(password, "…"));
    }

    pub fn add_all_named(&mut self, key: &str, json: &serde_json::Value) {
        json.as_str().inspect(|value| self.add_if_named(key, value));
        json.as_array().into_iter().flatten().for_each(|one| self.add_all_named(key, one));
        json.as_object().into_iter().flatten().for_each(|(key, one)| self.add_all_named(key, one));
    }

    pub fn extend(&mut self, other: &Self) {
        other.0.iter().for_each(|(value, label)| self.add(&value.0, label));
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (Secret(value), label)| {
            let spellings = [
                value.clone(),
                url::form_urlencoded::byte_serialize(value.as_bytes()).collect(),
                utf8_percent_encode(value, NON_ALPHANUMERIC).to_string(),
                super::rest::as_segment(value),
                value.escape_default().to_string(),
            ];
            spellings.iter().fold(text, |text, spelling| text.replace(spelling, label))
        })
    }

    pub fn hide_in(&self, error: Error) -> Error {
        let cause = self.hide(&error.cause);
        error.with_cause(cause)
    }
}
