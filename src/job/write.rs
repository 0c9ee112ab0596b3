//! How a resource's rows are written. A seal holds these rules, so that any host can finish it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::toml_file::{Names, SwitchOr};
use super::{OnBadFile, OnChangedFile, ResourceKeys};
use crate::error::{Error, Result};
use crate::schema::{BOOKKEEPING, LIST_INDEX, ROW_ID, is_within};

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum WriteDisposition {
    #[default]
    Append,
    Replace,
    Merge,
    Scd2,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WriteRules {
    pub disposition: WriteDisposition,
    pub primary_key: Vec<String>,
    pub merge_key: Vec<String>,
    pub range: Option<String>,
    pub dedup_sort: Option<String>,
    pub keeps_least: bool,
    pub hard_delete: Option<String>,
    pub soft_delete: bool,
    /// Whether a merge leaves a row alone when its record is the same.
    pub compares: bool,
    pub update_exclude: Vec<String>,
    pub compare_exclude: Vec<String>,
    pub stamps: Stamps,
    pub partition_by: Vec<String>,
    pub column_order: Vec<String>,
    pub deletion_vectors: bool,
    /// A full refresh: the stored rows go, whatever the disposition.
    pub starts_empty: bool,
    /// The tables are marked as freshet's to look after, even if another writer made them.
    pub takes_over: bool,
}

/// The columns that hold the time of a run.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Stamps {
    /// When the row was inserted.
    pub created_at: Option<String>,
    /// When it was inserted, updated, closed or deleted softly.
    pub modified_at: Option<String>,
    /// When it was deleted softly.
    pub deleted_at: Option<String>,
    /// When this version was inserted.
    pub valid_from: Option<String>,
    /// When scd2 closed this version.
    pub valid_to: Option<String>,
}

impl std::fmt::Display for WriteDisposition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl WriteRules {
    pub(super) fn new(keys: &ResourceKeys) -> Result<Self> {
        let name = |name: &String| keys.naming.normalize(name);
        let names = |names: &Names| names.0.iter().map(name).collect();
        let is_verbatim = |entry: &str| entry.contains('*') || entry.starts_with('_');
        let place =
            |entry: &String| if is_verbatim(entry) { entry.to_lowercase() } else { name(entry) };
        let sort = keys.dedup_sort.as_deref().map(sort_order).transpose()?;
        let rules = Self {
            disposition: keys.write_disposition,
            primary_key: names(&keys.primary_key),
            merge_key: names(&keys.merge_key),
            range: keys.range.as_ref().map(name),
            dedup_sort: sort.map(|(column, _)| keys.naming.normalize(column)),
            keeps_least: sort.is_some_and(|(_, is_ascending)| is_ascending),
            hard_delete: keys.hard_delete.as_ref().map(name),
            soft_delete: keys.soft_delete,
            compares: keys.audit_columns.0.is_some() || !keys.compare_exclude.0.is_empty(),
            update_exclude: names(&keys.update_exclude),
            compare_exclude: names(&keys.compare_exclude),
            stamps: Stamps::new(keys)?,
            partition_by: names(&keys.partition_by),
            column_order: keys.column_order.0.iter().map(place).collect(),
            deletion_vectors: keys.deletion_vectors,
            starts_empty: false,
            takes_over: false,
        };
        rules.problem(keys).map_or(Ok(rules), |problem| Err(Error::usage(problem)))
    }

    fn problem(&self, keys: &ResourceKeys) -> Option<&'static str> {
        use WriteDisposition::{Merge, Replace, Scd2};
        let (is_merge, is_keyed) =
            (self.disposition == Merge, matches!(self.disposition, Merge | Scd2));
        let (has_primary, has_merge_key) =
            (!self.primary_key.is_empty() || keys.awaits_key, !self.merge_key.is_empty());
        let excludes = || self.update_exclude.iter().chain(&self.compare_exclude);
        let is_key = |name: &String| {
            self.primary_key.iter().chain(&self.merge_key).any(|key| is_within(key, name))
        };
        let problems = [
            (
                is_merge && !has_primary && !has_merge_key,
                "`merge` needs a `primary_key` or a `merge_key`",
            ),
            (
                !is_keyed
                    && (has_merge_key
                        || self.hard_delete.is_some()
                        || self.dedup_sort.is_some()
                        || excludes().count() > 0),
                "`merge_key`, `dedup_sort`, `hard_delete`, `update_exclude` and `compare_exclude` need write_disposition = \"merge\" or \"scd2\"",
            ),
            (self.dedup_sort.is_some() && !has_primary, "`dedup_sort` needs a `primary_key`"),
            (
                is_merge && !has_primary && excludes().count() > 0,
                "`update_exclude` and `compare_exclude` need a `primary_key`",
            ),
            (excludes().any(is_key), "a key cannot be in `update_exclude` or `compare_exclude`"),
            (
                self.soft_delete && !(is_merge && (self.hard_delete.is_some() || has_merge_key)),
                "`soft_delete` needs a `merge` that deletes: name the column that marks deleted records in `hard_delete`",
            ),
            (
                self.range.is_some() && self.disposition != Replace,
                "`range` needs write_disposition = \"replace\"",
            ),
            (
                keys.snapshot.is_some() && !self.swaps_groups(),
                "`snapshot` needs `scd2`, a `merge_key` or a `range`",
            ),
            (
                self.is_snapshot() && keys.incremental.is_some(),
                "`incremental` reads part of the data, which would pass for the whole: give `replace` a `range`, or `scd2` a `merge_key`",
            ),
            (
                self.is_snapshot()
                    && (keys.on_changed_file == OnChangedFile::Skip
                        || keys.on_bad_file == OnBadFile::Skip),
                "skipping files reads part of the data, which would pass for the whole",
            ),
            (
                (1..self.partition_by.len())
                    .any(|at| self.partition_by[..at].contains(&self.partition_by[at])),
                "`partition_by` names a column twice",
            ),
        ];
        problems.into_iter().find_map(|(is_so, problem)| is_so.then_some(problem))
    }

    /// Whether a run empties the tables first.
    pub fn replaces_all(&self) -> bool {
        self.starts_empty || self.disposition == WriteDisposition::Replace && self.range.is_none()
    }

    /// Whether the records of a run stand for all that there are.
    pub fn is_snapshot(&self) -> bool {
        self.replaces_all()
            || self.disposition == WriteDisposition::Scd2 && self.merge_key.is_empty()
    }

    /// Whether a run goes by keys or a range, and so changes some stored rows and leaves others.
    pub fn is_selective(&self) -> bool {
        matches!(self.disposition, WriteDisposition::Merge | WriteDisposition::Scd2)
            || self.range.is_some()
    }

    /// Whether a run's records stand in for stored rows that they do not match one by one.
    pub fn swaps_groups(&self) -> bool {
        self.disposition == WriteDisposition::Scd2
            || !self.merge_key.is_empty()
            || self.range.is_some()
    }

    /// The columns in which every record needs a value.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.primary_key.iter().chain(&self.merge_key).chain(&self.range)
    }

    /// Whether a change in this column, or at this path, makes a record differ.
    pub fn is_compared(&self, name: &str) -> bool {
        !BOOKKEEPING.contains(&name)
            && !self
                .update_exclude
                .iter()
                .chain(&self.compare_exclude)
                .any(|excluded| is_within(name, excluded))
    }

    pub fn is_compared_in_root(&self, name: &String) -> bool {
        // A record brings a row back that was deleted softly.
        Some(name) == self.stamps.deleted_at.as_ref()
            || !self.stamps.all().any(|stamp| stamp == name) && self.is_compared(name)
    }

    /// `path` is the name of the child table without its root's.
    pub fn is_compared_in_child(&self, path: &str, name: &str) -> bool {
        name == LIST_INDEX || self.is_compared(name) && self.is_compared(&format!("{path}__{name}"))
    }

    /// Whether an updated row keeps the value that it has in this column.
    pub fn is_kept(&self, column: &str) -> bool {
        let stamps = [&self.stamps.created_at, &self.stamps.valid_from];
        column == ROW_ID
            || stamps.into_iter().flatten().any(|stamp| stamp == column)
            || self.update_exclude.iter().any(|name| is_within(column, name))
    }

    /// The column that is stamped on a row in place of removing it.
    pub fn end_stamp(&self) -> Option<&String> {
        match self.disposition {
            WriteDisposition::Scd2 => self.stamps.valid_to.as_ref(),
            _ => self.stamps.deleted_at.as_ref().filter(|_| self.soft_delete),
        }
    }

    /// Changes each name to the table's own spelling of it.
    pub fn respell(&mut self, spelling: impl Fn(&str) -> Option<String>) {
        let lists = [
            &mut self.primary_key,
            &mut self.merge_key,
            &mut self.update_exclude,
            &mut self.compare_exclude,
            &mut self.partition_by,
        ];
        let singles = [&mut self.range, &mut self.dedup_sort, &mut self.hard_delete];
        for name in lists.into_iter().flatten().chain(singles.into_iter().flatten()) {
            *name = spelling(name).unwrap_or_else(|| name.clone());
        }
    }

    /// Where `column_order` puts a column. Those that it leaves out go to `*`, or else last.
    pub fn rank(&self, column: &str) -> usize {
        let place = |matches: &dyn Fn(&str) -> bool| {
            self.column_order.iter().position(|entry| matches(entry))
        };
        let has_affix = |entry: &str| {
            let affixes = entry.split_once('*').filter(|_| entry != "*");
            affixes.is_some_and(|(start, end)| column.starts_with(start) && column.ends_with(end))
        };
        let named =
            place(&|entry| entry.eq_ignore_ascii_case(column)).or_else(|| place(&has_affix));
        named.or_else(|| place(&|entry| entry == "*")).unwrap_or(usize::MAX)
    }
}

fn sort_order(text: &str) -> Result<(&str, bool)> {
    match text.trim().rsplit_once(' ').map(|(column, order)| (column, order.to_lowercase())) {
        Some((column, order)) if order == "asc" || order == "desc" => Ok((column, order == "asc")),
        _ => Err(Error::usage("`dedup_sort` takes a column and `asc` or `desc`")
            .with_hint("to keep the newest record, write dedup_sort = \"updated_at desc\"")),
    }
}

impl Stamps {
    fn new(keys: &ResourceKeys) -> Result<Self> {
        let or = |given: &Option<String>, usual: &str| {
            Some(given.as_deref().unwrap_or(usual).to_owned())
        };
        let stamps = match &keys.audit_columns {
            SwitchOr(Some(given)) => Self {
                created_at: or(&given.created_at, "__created_at"),
                modified_at: or(&given.modified_at, "__modified_at"),
                deleted_at: or(&given.deleted_at, "__deleted_at"),
                valid_from: or(&given.valid_from, "__valid_from"),
                valid_to: or(&given.valid_to, "__valid_to"),
            },
            _ if keys.write_disposition == WriteDisposition::Scd2 => Self {
                valid_from: or(&None, "_dlt_valid_from"),
                valid_to: or(&None, "_dlt_valid_to"),
                ..Self::default()
            },
            _ => Self {
                deleted_at: or(&None, "__deleted_at").filter(|_| keys.soft_delete),
                ..Self::default()
            },
        };
        for name in stamps.all() {
            let is_plain = !name.is_empty()
                && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
            if !is_plain
                || stamps.all().filter(|other| other.eq_ignore_ascii_case(name)).count() > 1
            {
                return Err(Error::usage(format!(
                    "`audit_columns`: {name:?} must be a name of its own, of letters, digits and `_`"
                )));
            }
        }
        Ok(stamps)
    }

    pub fn all(&self) -> impl Iterator<Item = &String> {
        [&self.created_at, &self.modified_at, &self.deleted_at, &self.valid_from, &self.valid_to]
            .into_iter()
            .flatten()
    }

    pub fn of_insert(&self) -> impl Iterator<Item = &String> {
        [&self.created_at, &self.modified_at, &self.valid_from].into_iter().flatten()
    }
}
