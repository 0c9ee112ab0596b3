//! The part of JSONPath that names places: keys, indexes and `*`.

use serde::Deserialize;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct JsonPath(pub Vec<Step>);

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    Key(String),
    /// From the end, if it is negative.
    Index(isize),
    All,
}

impl JsonPath {
    pub fn of_keys(keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(keys.into_iter().map(|key| Step::Key(key.into())).collect())
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let refusal = || {
            format!("{text:?} is not a path of keys, indexes and `*`, such as \"data.items[*].id\"")
        };
        let is_rooted = |rest: &&str| rest.is_empty() || rest.starts_with(['.', '[']);
        let (mut rest, mut steps) =
            (text.strip_prefix('$').filter(is_rooted).unwrap_or(text), Vec::new());
        while !rest.is_empty() {
            let (step, after) = next_step(rest.trim_prefix('.')).ok_or_else(refusal)?;
            steps.push(step);
            rest = after;
        }
        Ok(Self(steps))
    }

    /// For a path of keys alone.
    pub fn keys(&self) -> Option<Vec<String>> {
        let key = |step: &Step| if let Step::Key(key) = step { Some(key.clone()) } else { None };
        self.0.iter().map(key).collect()
    }
}

fn next_step(text: &str) -> Option<(Step, &str)> {
    let quoted = |text: &'_ str| {
        let quote = text.chars().next().filter(|letter| "'\"".contains(*letter))?;
        text[1..].find(quote).map(|length| (Step::Key(text[1..=length].to_owned()), length + 2))
    };
    if let Some(inside) = text.strip_prefix('[') {
        if let Some((step, length)) = quoted(inside) {
            return Some((step, inside[length..].strip_prefix(']')?));
        }
        let (index, rest) = inside.split_once(']')?;
        let index = if index == "-1:" { "-1" } else { index };
        return Some((
            if index == "*" { Step::All } else { Step::Index(index.parse().ok()?) },
            rest,
        ));
    }
    if let Some((step, length)) = quoted(text) {
        return Some((step, &text[length..]));
    }
    // OData's annotations, such as @odata.nextLink, have a dot in their names.
    let ends: &[char] = if text.starts_with('@') { &['['] } else { &['.', '['] };
    match text.split_at(text.find(ends).unwrap_or(text.len())) {
        ("", _) => None,
        ("*", rest) => Some((Step::All, rest)),
        (key, rest) => Some((Step::Key(key.to_owned()), rest)),
    }
}

impl TryFrom<String> for JsonPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
    }
}

impl std::fmt::Display for JsonPath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.0.is_empty() {
            return f.write_str("$");
        }
        self.0.iter().enumerate().try_for_each(|(at, step)| match step {
            Step::Key(key) => write!(f, "{}{key}", if at > 0 { "." } else { "" }),
            Step::Index(index) => write!(f, "[{index}]"),
            Step::All => f.write_str("[*]"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_read_in_each_spelling() {
        let cases = [
            ("$", Some("$")),
            ("$.a.b", Some("a.b")),
            ("a[*].b[-1]", Some("a[*].b[-1]")),
            ("a.*", Some("a[*]")),
            ("$['a b'].\"c\"", Some("a b.c")),
            ("$top", Some("$top")),
            ("$..a", None),
            ("a[?(@.b)]", None),
            ("a[", None),
            ("a.", None),
        ];
        for (text, expected) in cases {
            assert_eq!(
                JsonPath::parse(text).ok().map(|path| path.to_string()).as_deref(),
                expected
            );
        }
        assert_eq!(JsonPath::parse("@odata.nextLink"), Ok(JsonPath::of_keys(["@odata.nextLink"])));
    }
}
