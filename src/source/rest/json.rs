//! JSON that is taken apart only as far as it is looked at, so records keep their own text.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::job::rest::{JsonPath, Step};

pub struct Json<'a> {
    pub text: &'a str,
    members: OnceCell<BTreeMap<String, Json<'a>>>,
    elements: OnceCell<Vec<Json<'a>>>,
}

impl<'a> Json<'a> {
    pub fn parse(text: &'a [u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(text).map(Self::of)
    }

    fn of(raw: &'a RawValue) -> Self {
        Self { text: raw.get(), members: OnceCell::new(), elements: OnceCell::new() }
    }

    pub fn is_null(&self) -> bool {
        self.text == "null"
    }

    pub fn is_array(&self) -> bool {
        self.text.starts_with('[')
    }

    pub fn is_object(&self) -> bool {
        self.text.starts_with('{')
    }

    /// None unless it is an object.
    pub fn members(&self) -> &BTreeMap<String, Self> {
        self.members.get_or_init(|| {
            let members: BTreeMap<String, &RawValue> =
                serde_json::from_str(self.text).unwrap_or_default();
            members.into_iter().map(|(key, raw)| (key, Self::of(raw))).collect()
        })
    }

    /// None unless it is an array.
    pub fn elements(&self) -> &[Self] {
        self.elements.get_or_init(|| {
            let elements: Vec<&RawValue> = serde_json::from_str(self.text).unwrap_or_default();
            elements.into_iter().map(Self::of).collect()
        })
    }

    pub fn select(&self, path: &JsonPath) -> Vec<&Self> {
        path.0.iter().fold(vec![self], |found, step| {
            found.into_iter().flat_map(|json| json.step(step)).collect()
        })
    }

    /// The last match, unless that is null.
    pub fn get(&self, path: &JsonPath) -> Option<&Self> {
        self.select(path).pop().filter(|json| !json.is_null())
    }

    fn step(&self, step: &Step) -> Vec<&Self> {
        match step {
            Step::Key(key) => Vec::from_iter(self.members().get(key)),
            &Step::Index(index) => {
                let from = if index < 0 { self.elements().len() } else { 0 };
                Vec::from_iter(
                    from.checked_add_signed(index).and_then(|at| self.elements().get(at)),
                )
            }
            Step::All => self.elements().iter().chain(self.members().values()).collect(),
        }
    }

    /// A number that would lose digits becomes text.
    pub fn to_value(&self) -> Value {
        let is_exact =
            |value: &Value| value.as_number().is_none_or(|number| number.to_string() == self.text);
        self.text.parse().ok().filter(is_exact).unwrap_or_else(|| self.text.into())
    }

    /// A string's content, and any other value as it is written.
    pub fn to_text(&self) -> String {
        serde_json::from_str(self.text).unwrap_or_else(|_| self.text.to_owned())
    }

    /// What is not an object, down to so many keys deep, the shallowest first.
    pub fn leaves(&self, depth: usize) -> Vec<(Vec<&str>, &Self)> {
        let (mut leaves, mut level) = (Vec::new(), vec![(Vec::new(), self)]);
        for _ in 0..depth {
            for (path, object) in std::mem::take(&mut level) {
                for (key, value) in object.members() {
                    let list = if value.is_object() { &mut level } else { &mut leaves };
                    list.push(([&path[..], &[key.as_str()]].concat(), value));
                }
            }
        }
        leaves
    }
}
