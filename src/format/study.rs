//! What a run finds out about how a resource's files are written.
//!
//! Each answer depends on the files alone, never on which thread asks first.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::table::{Seen, Surveys};
use super::{Input, archive, xml};
use crate::error::{At, Result};
use crate::job::{DateOrder, DecimalMark, Resource};
use crate::parallel::lock;

pub struct Study<'a> {
    pub resource: &'a Resource,
    pub inputs: &'a [Input],
    /// From earlier runs.
    pub remembered: Habits,
    /// From the run's other shards.
    pub(super) elsewhere: Habits,
    /// Where files are unpacked, if not in the system's folder for that.
    pub scratch: Option<PathBuf>,
    pub(super) surveys: Surveys,
    pub(super) xml: OnceLock<xml::Plan>,
    findings: Mutex<Findings>,
}

/// What a resource's files have shown. It settles what a later file leaves open.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Habits {
    /// By what separates the file's cells, and then what joins the numbers of its dates.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub date_orders: BTreeMap<String, Seen<DateOrder>>,
    /// By what separates the file's cells.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub decimal_marks: BTreeMap<String, Seen<DecimalMark>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub has_header: Option<bool>,
    /// From headers, in lower case.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub names: BTreeSet<String>,
    /// The path to the records of XML files, by the name of the root.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub record_paths: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub lists: BTreeSet<String>,
    /// Paths where siblings share a name, but for a prefix or for being an attribute.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub twins: BTreeSet<String>,
}

impl Habits {
    /// Takes in what later files have shown.
    pub fn absorb(&mut self, later: &Self) {
        for (style, &order) in &later.date_orders {
            self.date_orders.entry(style.clone()).or_default().add(order);
        }
        for (separator, &mark) in &later.decimal_marks {
            self.decimal_marks.entry(separator.clone()).or_default().add(mark);
        }
        self.has_header = self.has_header.or(later.has_header);
        for (root, path) in &later.record_paths {
            self.record_paths.entry(root.clone()).or_insert_with(|| path.clone());
        }
        self.names.extend(later.names.iter().cloned());
        self.lists.extend(later.lists.iter().cloned());
        self.twins.extend(later.twins.iter().cloned());
    }

    /// What one reader knows at a file: the headers of the `earlier` files, and the rest from all.
    pub fn after(&self, earlier: &Self) -> Self {
        Self { names: earlier.names.clone(), has_header: earlier.has_header, ..self.clone() }
    }

    /// Whether the files that showed these would be read in the same way by one who knows more.
    pub fn reads_as(&self, known: &Self) -> bool {
        let has_mark =
            |(separator, own): (&String, &Seen<_>)| known.decimal_marks.get(separator) == Some(own);
        (known.names.is_empty() || self.names.is_subset(&known.names))
            && self.has_header.zip(known.has_header).is_none_or(|(own, known)| own == known)
            && self.date_orders.iter().all(|(style, own)| known.date_orders.get(style) == Some(own))
            && self.decimal_marks.iter().all(has_mark)
            && self.reads_xml_as(known)
    }

    fn reads_xml_as(&self, all: &Self) -> bool {
        self.record_paths.is_empty()
            || (&self.lists, &self.twins) == (&all.lists, &all.twins)
                && self
                    .record_paths
                    .iter()
                    .all(|(root, path)| all.record_paths.get(root) == Some(path))
    }
}

/// A setting that the job leaves open and that some files have needed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Detected {
    /// As a job file would spell it.
    pub setting: String,
    /// These files leave it open, and it is taken from others.
    #[serde(default)]
    pub is_assumed: bool,
    pub first_file: String,
    pub files: usize,
}

#[derive(Default)]
struct Findings {
    habits: Option<Habits>,
    /// Each with whether it is assumed; and the first file, and a hash of each.
    settings: BTreeMap<(String, bool), (String, HashSet<u64>)>,
    /// By what they are about.
    notes: BTreeMap<String, String>,
}

impl<'a> Study<'a> {
    pub fn new(resource: &'a Resource, inputs: &'a [Input]) -> Self {
        let (remembered, elsewhere, scratch, surveys, xml, findings) = Default::default();
        Self { resource, inputs, remembered, elsewhere, scratch, surveys, xml, findings }
    }

    /// Takes in what other shards have shown. Their spellings count as those of this run's files do.
    pub fn hear(&mut self, told: &Habits) {
        self.remembered.absorb(&Habits {
            date_orders: BTreeMap::new(),
            decimal_marks: BTreeMap::new(),
            ..told.clone()
        });
        self.elsewhere = told.clone();
    }

    /// What to remember, the detected settings, and what else a user should know.
    pub fn conclude(&self) -> (Habits, Vec<Detected>, Vec<String>) {
        let Findings { habits, settings, notes } = std::mem::take(&mut *self.findings());
        let detected = settings.into_iter().map(|((setting, is_assumed), (first_file, files))| {
            Detected { setting, is_assumed, first_file, files: files.len() }
        });
        let habits = habits.unwrap_or_else(|| self.remembered.clone());
        (habits, detected.collect(), notes.into_values().collect())
    }

    pub(super) fn detected(&self, setting: String, file: &Input) {
        self.settled(setting, false, file);
    }

    pub(super) fn settled(&self, setting: String, is_assumed: bool, file: &Input) {
        let mut findings = self.findings();
        let (first, files) = findings.settings.entry((setting, is_assumed)).or_default();
        if first.is_empty() || file.name < *first {
            first.clone_from(&file.name);
        }
        files.insert(xxhash_rust::xxh3::xxh3_64(file.name.as_bytes()));
    }

    /// Only the first note on a subject is kept.
    pub fn note(&self, subject: &str, note: String) {
        self.findings().notes.entry(subject.to_owned()).or_insert(note);
    }

    pub(super) fn learn<T>(&self, change: impl FnOnce(&mut Habits) -> T) -> T {
        change(self.findings().habits.get_or_insert_with(|| self.remembered.clone()))
    }

    /// For a look at a file that must leave no findings.
    pub(super) fn aside(&self) -> Study<'a> {
        let (remembered, scratch) = (self.learn(|habits| habits.clone()), self.scratch.clone());
        Self { remembered, scratch, ..Self::new(self.resource, self.inputs) }
    }

    /// Those that open. What is wrong with the others is reported when their turn comes.
    pub(super) fn files(&self) -> impl Iterator<Item = Input> {
        self.inputs.iter().flat_map(|input| archive::files(input, self)).flatten().flatten()
    }

    pub(super) fn scratch_file(&self) -> Result<NamedTempFile> {
        let folder = self.scratch.clone().unwrap_or_else(std::env::temp_dir);
        std::fs::create_dir_all(&folder)
            .and_then(|()| NamedTempFile::new_in(&folder))
            .at(folder.display())
    }

    fn findings(&self) -> MutexGuard<'_, Findings> {
        lock(&self.findings)
    }
}
