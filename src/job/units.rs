//! Lengths of time and sizes, as people write them.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span(pub Duration);

#[derive(Debug, Clone, Copy)]
pub struct Size(pub u64);

impl Span {
    pub(super) fn parse(text: &str) -> Option<Self> {
        // The library would take `M` for months.
        let span = humantime::parse_duration(text).ok().filter(|_| !text.contains('M'))?;
        (span.as_secs() <= 3660 * 86_400).then_some(Self(span))
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = toml::Value::deserialize(deserializer)?;
        given.as_str().and_then(Self::parse).ok_or_else(|| {
            de::Error::custom(
                "expected a time such as \"30s\", \"10m\", \"2h\" or \"1d\", of at most ten years",
            )
        })
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = toml::Value::deserialize(deserializer)?;
        given.as_str().unwrap_or(&given.to_string()).parse().map_err(de::Error::custom)
    }
}

impl std::str::FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_ascii_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let base: f64 = if unit.ends_with("ib") { 1024.0 } else { 1000.0 };
        let power = ["", "k", "m", "g", "t"]
            .iter()
            .position(|prefix| *prefix == unit.trim_end_matches(['i', 'b']));
        let bytes = number
            .trim()
            .parse::<f64>()
            .ok()
            .zip(power)
            .map(|(number, power)| number * base.powi(power as i32));
        let bytes = bytes.filter(|bytes| *bytes >= 1.0).map(|bytes| Self(bytes as u64));
        bytes.ok_or("expected a size such as \"500MB\", or a number of bytes")
    }
}
