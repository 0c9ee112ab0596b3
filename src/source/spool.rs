//! What a source other than files has fetched: JSON records in a file, or a stream of batches.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use super::{Plan, PlanOptions};
use crate::error::{At, Result};
use crate::format::{Body, Input, Stream};
use crate::job::{Format, Resource};
use crate::lineage::Dataset;
use crate::normalize::Lookback;
use crate::storage::remove_folder;

/// Gathers JSON records. They lie in a file, since they may be read twice.
pub struct Spool {
    folder: TempDir,
    file: BufWriter<File>,
    input: Input,
    /// The run stands for all that there is, so it is due even with no record.
    is_snapshot: bool,
}

/// A plan with one input: the records of a [`Spool`], or Arrow batches.
#[derive(Default)]
pub struct Fetched {
    /// Stored with the rows, and given to the next run as [`super::Stored::state`].
    pub state: Option<Value>,
    /// What was read, for lineage.
    pub datasets: Vec<Dataset>,
    /// For the report.
    pub notes: Vec<String>,
    pub(super) lookback: Lookback,
    input: Option<Input>,
    is_due: bool,
    folder: Option<TempDir>,
}

impl Spool {
    /// An empty one, for the arguments of [`super::Source::plan`].
    pub fn create(resource: &Resource, options: &PlanOptions) -> Result<Self> {
        // A program that a killed run had started may still write to that run's folder.
        let parent = options.spool.join(&resource.table);
        remove_folder(&parent)?;
        let folder = std::fs::create_dir_all(&parent)
            .and_then(|()| tempfile::tempdir_in(&parent))
            .at(parent.display())?;
        let path = folder.path().join("records");
        let file = BufWriter::with_capacity(256 << 10, File::create(&path).at(path.display())?);
        let input = Input {
            body: Body::Records,
            ..Input::new(resource.table.clone(), path, Format::Jsonl, 0)
        };
        Ok(Self { folder, file, input, is_snapshot: resource.write.is_snapshot() })
    }

    /// Records are loaded in the order in which they are added.
    pub fn add(&mut self, record: &impl serde::Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.file, record)?;
        Ok(self.file.write_all(b"\n")?)
    }

    /// For a source's other files. It goes when the plan does.
    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn path(&self) -> &Path {
        &self.input.path
    }

    /// The plan that loads its records.
    pub fn finish(mut self) -> Result<Fetched> {
        self.file.flush().at(self.folder.path().display())?;
        self.input.size = self.file.get_ref().metadata()?.len();
        let is_due = self.is_snapshot || self.input.size > 0;
        Ok(Fetched {
            input: Some(self.input),
            is_due,
            folder: Some(self.folder),
            ..Fetched::default()
        })
    }
}

/// For JSON lines as they are.
impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.file.flush()
    }
}

impl Fetched {
    /// `name` is what messages call the batches.
    pub fn of_batches(name: &str, stream: Stream) -> Self {
        let input = Input {
            body: Body::Batches(stream),
            ..Input::new(name.to_owned(), Default::default(), Format::Parquet, 0)
        };
        Self { input: Some(input), is_due: true, ..Self::default() }
    }

    /// For a spool that turns out to hold something else than JSON.
    pub(super) fn read_as(self, name: &str, stream: Stream) -> Self {
        Self { folder: self.folder, ..Self::of_batches(name, stream) }
    }
}

impl Plan for Fetched {
    fn inputs(&self) -> &[Input] {
        self.input.as_slice()
    }

    fn is_due(&self) -> bool {
        self.is_due
    }

    fn datasets(&self) -> &[Dataset] {
        &self.datasets
    }

    fn notes(&self) -> &[String] {
        &self.notes
    }

    fn state(&self) -> Option<&Value> {
        self.state.as_ref()
    }

    fn lookback(&self) -> &Lookback {
        &self.lookback
    }
}
