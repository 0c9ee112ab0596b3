//! A plan for records that a source has fetched. They lie in a file, since they may be read twice.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use super::Plan;
use crate::error::{At, Result};
use crate::format::Input;
use crate::job::{Format, Resource};
use crate::storage::remove_folder;

pub struct Spool {
    folder: PathBuf,
    file: BufWriter<File>,
    inputs: Vec<Input>,
    is_due: bool,
}

impl Spool {
    /// `name` is what messages call the records.
    pub fn create(folder: &Path, name: &str, resource: &Resource) -> Result<Self> {
        let folder = folder.join(&resource.table);
        let path = folder.join("records.jsonl");
        let file = std::fs::create_dir_all(&folder)
            .and_then(|()| File::create(&path))
            .at(folder.display())?;
        let inputs = vec![Input::new(name.to_owned(), path, Format::Jsonl, 0)];
        Ok(Self {
            folder,
            file: BufWriter::with_capacity(1 << 20, file),
            inputs,
            is_due: resource.write.is_snapshot(),
        })
    }

    pub fn add(&mut self, record: &impl serde::Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.file, record)?;
        Ok(self.file.write_all(b"\n")?)
    }

    pub fn finish(mut self) -> Result<Box<dyn Plan>> {
        self.file.flush().at(self.folder.display())?;
        self.inputs[0].size = self.file.get_ref().metadata()?.len();
        self.is_due |= self.inputs[0].size > 0;
        Ok(Box::new(self))
    }
}

impl Plan for Spool {
    fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    fn is_due(&self) -> bool {
        self.is_due
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        let _ = remove_folder(&self.folder);
    }
}
