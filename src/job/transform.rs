//! A resource's `filter` and `derive`: SQL expressions over the columns of a record.

use super::{Formula, ResourceKeys, Use};
use crate::error::{At, Error, Result};
use crate::schema::is_within;

#[derive(Debug)]
pub struct Transform {
    pub filter: Option<Formula>,
    pub derive: Vec<(String, Formula)>,
    /// The columns that any of them reads.
    pub inputs: Vec<String>,
}

impl Transform {
    pub(super) fn new(keys: &ResourceKeys) -> Result<Option<Self>> {
        let filter =
            keys.filter.as_ref().map(|sql| Formula::parse(sql, keys.naming).at("`filter`"));
        let (filter, mut derive) = (filter.transpose()?, Vec::<(String, Formula)>::new());
        for (name, sql) in &keys.derive {
            let column = keys.naming.normalize_path(name);
            if derive.iter().any(|(other, _)| *other == column) {
                return Err(Error::usage(format!("`derive` names `{column}` twice")));
            }
            derive.push((column, Formula::parse(sql, keys.naming).at(format!("`derive.{name}`"))?));
        }
        let formulas = filter.iter().chain(derive.iter().map(|(_, formula)| formula));
        let mut inputs = Vec::from_iter(
            formulas.flat_map(|formula| formula.inputs.iter().map(|(name, _)| name.clone())),
        );
        inputs.sort();
        inputs.dedup();
        let outer =
            |inner: &String| inputs.iter().find(|outer| inner != *outer && is_within(inner, outer));
        if let Some((inner, outer)) = inputs.iter().find_map(|inner| Some((inner, outer(inner)?))) {
            return Err(Error::usage(format!(
                "`filter` and `derive` read both `{outer}` and `{inner}`"
            ))
            .with_hint(format!("write the latter as {}", inner.replace("__", "."))));
        }
        Ok((filter.is_some() || !derive.is_empty()).then_some(Self { filter, derive, inputs }))
    }

    pub fn derived(&self) -> impl Iterator<Item = &str> {
        self.derive.iter().map(|(column, _)| column.as_str())
    }

    /// The most that any expression asks of a column.
    pub fn use_of(&self, column: &str) -> Use {
        let formulas = self.filter.iter().chain(self.derive.iter().map(|(_, formula)| formula));
        formulas.filter_map(|formula| formula.use_of(column)).max().unwrap_or(Use::Text)
    }

    /// Whether it reads this column, or a value inside it.
    pub fn reads(&self, column: &str) -> bool {
        self.inputs.iter().any(|input| is_within(input, column))
    }
}
