//! Something to read.

use std::path::PathBuf;
use std::sync::Arc;

use tempfile::TempPath;

use super::{Chunks, Content, Digest, Stream, Study, archive};
use crate::error::{At, Result};
use crate::job::{Footer, Format, Resource, without_compression};

/// About how much larger text is than its compressed form.
const USUAL_RATIO: u64 = 8;

/// A file must give the same bytes each time it is opened during a run.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Input {
    /// What messages and the ledger call it.
    pub name: String,
    pub path: PathBuf,
    pub format: Format,
    /// Where it starts in the file, if it is some of a file's lines.
    pub start: u64,
    /// Bytes past this size are left for a later run.
    pub size: u64,
    /// How much of its content an earlier run loaded.
    pub loaded: u64,
    /// dlt may have read it.
    pub predates_takeover: bool,
    #[serde(skip)]
    pub body: Body,
}

#[derive(Debug, Clone, Default)]
pub enum Body {
    #[default]
    File,
    /// Taken out of another input, and on disk for as long as this is held.
    Unpacked(Arc<TempPath>),
    /// A file of our own, with a source's records as JSON lines.
    Records,
    /// No file at all. Its size is not known.
    Batches(Stream),
}

impl Input {
    pub fn new(name: String, path: PathBuf, format: Format, size: u64) -> Self {
        Self {
            name,
            path,
            format,
            start: 0,
            size,
            loaded: 0,
            predates_takeover: false,
            body: Body::File,
        }
    }

    /// Whether it comes from the user's folder.
    pub fn is_landed(&self) -> bool {
        matches!(self.body, Body::File | Body::Unpacked(_))
    }

    pub fn is_compressed(&self) -> bool {
        without_compression(&self.name) != self.name
    }

    /// Whether what is added to its content can be read without the rest.
    pub fn may_grow(&self, resource: &Resource) -> bool {
        self.format.grows_by_lines()
            && matches!(resource.reading.skip_footer, None | Some(Footer::Rows(0)))
    }

    /// Whether the file on disk is made of such lines.
    pub fn has_lines(&self, resource: &Resource) -> bool {
        self.may_grow(resource) && !self.is_compressed()
    }

    pub fn has_documents(&self, resource: &Resource) -> bool {
        match self.format {
            Format::Zip => archive::formats(self, resource).into_iter().any(Format::has_documents),
            format => format.has_documents(),
        }
    }

    /// A guess at how many bytes are left to parse.
    pub fn work(&self) -> u64 {
        let is_packed = self.is_compressed() || matches!(self.format, Format::Zip | Format::Excel);
        self.size
            .saturating_mul(if is_packed { USUAL_RATIO } else { 1 })
            .saturating_sub(self.loaded)
    }

    /// A hash of the record that the file starts with.
    pub fn first_record(&self, resource: &Resource) -> Result<Option<u64>> {
        let whole = [Self { loaded: 0, ..self.clone() }];
        let study = Study::new(resource, &whole);
        let mut chunks = Chunks::new(&study, 1 << 16);
        while chunks.first_record.is_none() && chunks.next_chunk()?.is_some() {}
        Ok(chunks.first_record)
    }

    /// Of a file that counts as loaded without being read.
    pub fn digest(&self, resource: &Resource) -> Result<Digest> {
        let digest = Content::open(self, resource).and_then(Content::finish).at(&self.name)?;
        Ok(Digest { first_record: self.first_record(resource)?, ..digest })
    }

    /// The file and the line of a byte of its text, for a message.
    pub(super) fn place(&self, offset: u64, resource: &Resource) -> String {
        let unit = if self.is_landed() { "line" } else { "record" };
        match Content::open(self, resource).and_then(|content| Ok(content.line_at(offset)?)) {
            Ok(line) => format!("{}, {unit} {line}", self.name),
            Err(_) => self.name.clone(),
        }
    }
}
