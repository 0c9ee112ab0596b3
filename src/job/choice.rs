//! `include`, `exclude` and `rename`. A path is the keys that lead to a value, as one name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use super::ResourceKeys;
use crate::error::{Error, Result};
use crate::parallel::lock;
use crate::schema::is_within;

#[derive(Debug, Clone, Default)]
pub struct Choice {
    include: Vec<String>,
    exclude: Vec<String>,
    rename: BTreeMap<String, String>,
    /// The paths that readers have met. Each asks once for a key.
    pub met: Option<Arc<Mutex<BTreeSet<String>>>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Take {
    #[default]
    All,
    /// The path only leads to what is included.
    Below,
    Nothing,
}

impl Choice {
    pub(super) fn new(keys: &ResourceKeys) -> Self {
        let name = |name: &String| keys.naming.normalize(name);
        let paths = |given: &String| keys.naming.paths(given);
        Self {
            include: keys.include.0.iter().flat_map(paths).collect(),
            exclude: keys.exclude.0.iter().flat_map(paths).collect(),
            rename: keys.rename.iter().map(|(from, to)| (name(from), name(to))).collect(),
            met: None,
        }
    }

    /// The paths whose values go to a column, or to the one that it lies in.
    fn paths_to<'a>(&'a self, column: &'a str) -> impl Iterator<Item = String> + 'a {
        let renamed = self.rename.iter().filter(move |(_, to)| is_within(column, to));
        let renamed = renamed.map(move |(from, to)| format!("{from}{}", &column[to.len()..]));
        renamed.chain((!self.rename.contains_key(column)).then(|| column.to_owned()))
    }

    pub(super) fn leave_out(&mut self, column: &str) {
        self.exclude.extend(Vec::from_iter(self.paths_to(column)));
    }

    /// Takes just these columns, even those that this choice leaves out.
    pub(super) fn only(&self, columns: &[String]) -> Self {
        // An empty list would take everything, and no path is a NUL.
        let paths =
            columns.iter().flat_map(|column| self.paths_to(column)).chain(["\0".to_owned()]);
        Self { include: paths.collect(), rename: self.rename.clone(), ..Self::default() }
    }

    /// As [`Self::take`], and puts on record that the input has the path.
    pub fn meet(&self, path: &str) -> Take {
        self.met.iter().for_each(|met| _ = lock(met).insert(path.to_owned()));
        self.take(path)
    }

    pub fn take(&self, path: &str) -> Take {
        let covers = |names: &[String]| names.iter().any(|name| is_within(path, name));
        if covers(&self.exclude) {
            Take::Nothing
        } else if self.include.is_empty() || covers(&self.include) {
            Take::All
        } else if self.include.iter().any(|name| is_within(name, path)) {
            Take::Below
        } else {
            Take::Nothing
        }
    }

    /// Whether a column of this name can come out.
    pub fn gives(&self, column: &str) -> bool {
        let is_renamed_to = self.rename.values().any(|name| is_within(column, name));
        is_renamed_to || self.take(column) == Take::All && !self.rename.contains_key(column)
    }

    pub fn takes_all(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    pub fn new_name(&self, path: &str) -> Option<String> {
        self.rename.get(path).cloned()
    }

    /// A value that is stored whole would bring along the parts that the job leaves out.
    pub fn check_whole(&self, path: &str) -> Result<()> {
        if self.take(path) == Take::All && !self.exclude.iter().any(|name| is_within(name, path)) {
            return Ok(());
        }
        Err(Error::input(format!(
            "`{path}` is stored whole, so `include`, `exclude` and `derive` cannot choose within it"
        ))
        .with_hint(format!("name `{path}` itself there, or let it be taken apart")))
    }
}
