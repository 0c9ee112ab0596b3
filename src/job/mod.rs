//! Job files and the project folder that holds them. `docs/jobs.md` lists every key.

mod choice;
mod database;
mod datasets;
mod destination;
mod engine;
mod formula;
mod glob;
mod hint;
mod incremental;
mod intake;
mod json_schema;
mod layout;
mod place;
mod project;
mod reading;
mod resource;
pub mod rest;
mod schedule;
mod secrets;
mod settings;
mod source;
mod toml_file;
mod transform;
mod trigger;
mod units;
mod warehouse;
mod write;

use std::path::{Path, PathBuf};

pub use choice::Take;
pub use database::{DatabaseConfig, Engine, Tls};
pub use datasets::{Datasets, Declared};
pub use destination::{Codec, DestinationConfig, FileFormat, FilesConfig, Place, SqlRefresh};
pub use engine::SparkConfig;
#[cfg(feature = "sql")]
pub(crate) use formula::sql_tokens;
pub use formula::{Formula, Use};
pub use glob::Glob;
pub use hint::{Hint, HintKeys};
pub use incremental::{Edge, Incremental, OnMissing, RowOrder};
pub use intake::{AfterLoad, Intake};
pub use json_schema::json_schema;
pub use layout::FileLayout;
pub use project::Project;
pub use reading::{
    DateOrder, DecimalMark, Footer, Format, HeaderKey, MAX_SKIPPED_ROWS, Quoting, Reading,
    without_compression,
};
pub use resource::{OnBadFile, OnChangedFile, Resource, ResourceKeys, Snapshot};
pub use schedule::{Schedule, Ticks};
pub use secrets::Secrets;
pub use settings::DaemonSettings;
pub use source::{CHANGE_DELETES, CHANGE_VERSION, CommandConfig, Protocol, SourceConfig};
pub use toml_file::{Names, WordOr, as_json};
pub use transform::Transform;
pub use trigger::{Trigger, check_chain};
pub use units::{Size, Span};
pub use warehouse::{Product, WarehouseConfig};
pub use write::{WriteDisposition, WriteRules};

use crate::error::{At, Error, Result};
use crate::schema::Naming;
use crate::storage::Location;

/// A validated job, with every path made absolute.
#[derive(Debug, Clone)]
pub struct Job {
    /// Its state goes by this name.
    pub name: String,
    pub(crate) trigger: Trigger,
    pub(crate) source: SourceConfig,
    pub(crate) destination: DestinationConfig,
    /// Each after its parent.
    pub(crate) resources: Vec<Resource>,
    /// Set if its runs are sharded across a Spark cluster.
    pub(crate) spark: Option<Box<SparkConfig>>,
    pub(crate) auto_abort_on_terminal_error: bool,
    pub(crate) secrets: Secrets,
    /// Of its resources' keys, with their variables filled in.
    pub(crate) digest: u64,
}

impl Job {
    pub(crate) fn resource(&self, name: &str) -> Result<&Resource> {
        let found = self
            .resources
            .iter()
            .find(|resource| resource.table == resource.naming.normalize(name));
        found.ok_or_else(|| Error::usage(format!("`{}` has no resource `{name}`", self.name)))
    }

    pub(crate) fn add_resource(&mut self, name: &str, keys: ResourceKeys) -> Result<()> {
        let resource = Resource::new(name, keys).at(format!("resource `{name}`"))?;
        self.destination.check_resource(&resource).at(format!("resource `{name}`"))?;
        if self.resources.iter().any(|other| other.table == resource.table) {
            return Err(Error::usage(format!("two resources make the table `{}`", resource.table)));
        }
        self.resources.push(resource);
        Ok(())
    }

    /// The folders that freshet writes to, which are never input even if they lie in the source.
    pub(crate) fn own_folders(&self, state: &Path) -> Vec<PathBuf> {
        let dataset = self.destination.dataset_location();
        let source =
            if let SourceConfig::Folder(source) = &self.source { source.as_local() } else { None };
        let archives =
            self.archives().filter_map(|folder| Some(place::absolute(source?, folder.as_ref())));
        [state]
            .into_iter()
            .chain(dataset.as_ref().and_then(Location::as_local))
            .map(Path::to_owned)
            .chain(archives)
            .collect()
    }

    pub(crate) fn takes_files_away(&self) -> bool {
        self.resources.iter().any(|resource| resource.intake.after_load != AfterLoad::Keep)
    }

    /// The folders that loaded files are moved to, from the source's own.
    fn archives(&self) -> impl Iterator<Item = &str> {
        self.resources.iter().filter_map(|resource| match &resource.intake.after_load {
            AfterLoad::MoveTo(folder) => {
                Some(folder.trim_start_matches("./").trim_end_matches('/'))
            }
            _ => None,
        })
    }

    /// For a dataset whose names dlt chose. A resource that sets `naming` keeps its own.
    pub(crate) fn with_dlt_naming(&self) -> Result<Self> {
        let resources = self
            .resources
            .iter()
            .map(|resource| resource.with(|keys| keys.naming = Naming::Dlt))
            .collect::<Result<_>>()?;
        Ok(Self { resources, ..self.clone() })
    }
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
