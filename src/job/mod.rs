//! Job files and the project folder that holds them. `docs/jobs.md` lists every key.

mod choice;
mod hint;
mod incremental;
mod project;
mod resource;
mod toml_file;
mod trigger;
mod write;

use std::path::{Path, PathBuf};

use serde::Deserialize;

pub use choice::Take;
pub use hint::Hint;
pub use incremental::{Edge, Incremental, OnMissing};
pub use project::{DaemonSettings, Project};
pub use resource::{
    Format, OnBadFile, OnChangedFile, Resource, ResourceKeys, Snapshot, glob_matcher,
};
pub use toml_file::Names;
pub use trigger::Trigger;
pub use write::{WriteDisposition, WriteRules};

use crate::error::{Error, Result};

/// A validated job, with every path made absolute.
#[derive(Debug, Clone)]
pub struct Job {
    pub name: String,
    pub trigger: Trigger,
    pub source: SourceConfig,
    pub destination: DestinationConfig,
    pub resources: Vec<Resource>,
    pub auto_abort_on_terminal_error: bool,
}

#[derive(Debug, Clone)]
pub enum SourceConfig {
    /// The files of a folder that match each resource's glob.
    Folder(PathBuf),
    /// Files named on the command line.
    Files(Vec<PathBuf>),
    /// A copy of standard input, which is new each time.
    Piped(PathBuf),
}

#[derive(Debug, Clone)]
pub struct DestinationConfig {
    pub root: PathBuf,
    pub dataset: String,
}

impl Job {
    pub fn resource(&self, name: &str) -> Result<&Resource> {
        let found = self
            .resources
            .iter()
            .find(|resource| resource.table == resource.naming.normalize(name));
        found.ok_or_else(|| Error::usage(format!("`{}` has no resource `{name}`", self.name)))
    }

    /// The folders that freshet writes to, which are never input even if they lie in the source.
    pub fn own_folders(&self, state: &Path) -> Vec<PathBuf> {
        vec![state.to_owned(), self.destination.dataset_path()]
    }
}

impl DestinationConfig {
    pub fn dataset_path(&self) -> PathBuf {
        self.root.join(&self.dataset)
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct SourceKeys {
    #[serde(rename = "type")]
    kind: SourceKind,
    url: String,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SourceKind {
    Filesystem,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct DestinationKeys {
    #[serde(rename = "type", default)]
    kind: DestinationKind,
    url: String,
    dataset: String,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum DestinationKind {
    #[default]
    Delta,
}

/// Job and dataset names become folder names, so they must be one plain path segment.
fn check_name(what: &str, name: &str) -> Result<()> {
    let is_plain = |letter: char| letter.is_alphanumeric() || "_-. ".contains(letter);
    if name.starts_with(char::is_alphanumeric) && name.chars().all(is_plain) {
        return Ok(());
    }
    Err(Error::usage(format!("{name:?} cannot be the name of a {what}"))
        .with_hint("start with a letter or digit, and go on with those, `_`, `-`, `.` or spaces"))
}
