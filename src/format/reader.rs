//! Opens each input with the reader for its format.

use std::sync::Arc;

use super::archive::{self, Files};
use super::document::{Document, spans_lines};
use super::window::{Line, Window};
use super::{Batches, Body, Chunk, Content, Digest, Input, Records, Study};
use super::{avro, csv, ipc, parquet, sheet, xml};
use crate::error::{At, Error, Result, guarded};
use crate::job::{Format, Resource};

/// The chunks of some inputs, in source order. Reading an input also digests it.
pub struct Chunks<'a> {
    study: &'a Study<'a>,
    chunk_bytes: usize,
    /// The files of the input in hand that are still to be read.
    files: Option<Files<'a>>,
    reader: Option<(Arc<Input>, Reader)>,
    layouts: csv::Layouts,
    pub(super) first_record: Option<u64>,
    /// One for each input that has been read to its end.
    pub digests: Vec<Digest>,
}

pub(super) enum Reader {
    Lines(Window),
    Document(Document),
    Csv(Window, Arc<csv::Layout>),
    Xml(Box<xml::Reader>),
    Sheets(sheet::Reader),
    Parquet(parquet::Reader),
    /// With the number of rows so far.
    Batches(Batches, u64),
}

impl<'a> Chunks<'a> {
    pub fn new(study: &'a Study<'a>, chunk_bytes: usize) -> Self {
        let (files, reader, layouts, first_record) = Default::default();
        let digests = Vec::with_capacity(study.inputs.len());
        Self { study, chunk_bytes, files, reader, layouts, first_record, digests }
    }

    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        while let Some(input) = self.study.inputs.get(self.digests.len()) {
            let read = guarded(|| Ok(self.read(input))).at(&input.name).flatten();
            if let Some(chunk) = read.map_err(|error| error.in_input(self.digests.len()))? {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    /// Gives nothing at the end of each file.
    fn read(&mut self, input: &Input) -> Result<Option<Chunk>> {
        let study = self.study;
        let Some((file, reader)) = &mut self.reader else { return self.open_next(input) };
        let Some((offset, records)) = reader.next(file, study)? else {
            let content = reader.content().filter(|_| matches!(file.body, Body::File));
            let (digest, is_landed) = (content.map(|content| content.digest()), file.is_landed());
            self.reader = None;
            if digest.is_some() || !is_landed {
                self.finish(digest.unwrap_or_default());
            }
            return Ok(None);
        };
        if self.first_record.is_none() && file.is_landed() {
            self.first_record = records.hash_of_first().at(&file.name)?;
        }
        let line = reader.window().and_then(|window| window.line);
        Ok(Some(Chunk { input: self.digests.len(), file: file.clone(), offset, line, records }))
    }

    fn open_next(&mut self, input: &Input) -> Result<Option<Chunk>> {
        let files = match &mut self.files {
            Some(files) => files,
            None => self.files.insert(archive::files(input, self.study).at(&input.name)?),
        };
        match files.next().transpose()? {
            Some(file) => {
                let reader = Reader::open(&file, self.study, self.chunk_bytes, &mut self.layouts);
                self.reader = Some((Arc::new(file.clone()), reader.at(&file.name)?));
            }
            None => {
                let content = Content::open(input, self.study.resource);
                self.finish(content.and_then(Content::finish).at(&input.name)?);
            }
        }
        Ok(None)
    }

    fn finish(&mut self, digest: Digest) {
        self.digests.push(Digest { first_record: self.first_record.take(), ..digest });
        self.files = None;
    }
}

impl Reader {
    pub fn open(
        file: &Input,
        study: &Study,
        chunk_bytes: usize,
        layouts: &mut csv::Layouts,
    ) -> Result<Self> {
        let resource = study.resource;
        if let Body::Batches(stream) = &file.body {
            return Ok(Self::Batches(stream.0()?, 0));
        }
        let content = || Content::open(file, resource);
        let window = || -> Result<Window> {
            let mut window = Window::new(content()?, file.size, chunk_bytes);
            if resource.contract.discards() || resource.reading.line_column.is_some() {
                window.line = Some(Line::first(window.peek(1 << 16)?));
            }
            Ok(window)
        };
        Ok(match file.format {
            Format::Json | Format::Jsonl => Self::of_json(window()?, file, resource)?,
            Format::Csv | Format::Tsv => {
                let mut window = window()?;
                let layout = layouts.take(&mut window, file, study)?;
                window.skip_to(file.loaded)?;
                Self::Csv(window, layout)
            }
            Format::Xml => Self::Xml(Box::new(xml::Reader::new(content()?, study, chunk_bytes))),
            Format::Excel => Self::Sheets(sheet::Reader::open(file, resource, None, chunk_bytes)?),
            Format::Parquet => Self::Parquet(parquet::Reader::open(file, content()?)?),
            Format::Avro => Self::Batches(avro::batches(&file.path)?, 0),
            Format::Arrow => Self::Batches(ipc::arrow_batches(&file.path)?, 0),
            Format::Zip => {
                return Err(Error::input("an archive inside an archive is not read")
                    .with_hint("leave it out with `members`, or unpack the outer archive"));
            }
        })
    }

    fn of_json(mut window: Window, file: &Input, resource: &Resource) -> Result<Self> {
        let selector = &resource.reading.data_selector;
        let is_lines =
            file.format == Format::Jsonl && selector.is_empty() && !spans_lines(&mut window)?;
        window.skip_to(file.loaded)?;
        let allows_null = !resource.write.is_snapshot();
        Ok(match is_lines {
            true => Self::Lines(window),
            false => Self::Document(Document::new(window, selector.clone(), allows_null)),
        })
    }

    /// The next records, and where they start. An error names its place.
    pub fn next(&mut self, file: &Input, study: &Study) -> Result<Option<(u64, Records)>> {
        let next = self.take_records(file, study);
        if let (Ok(None), Some(name)) = (&next, self.content().and_then(Content::detected)) {
            study.detected(format!("encoding = \"{name}\""), file);
        }
        next.map_err(|error| match self {
            Self::Xml(reader) => error.at(format!("{}, line {}", file.name, reader.line())),
            other => match other.window() {
                Some(window) => error.at(file.place(window.offset, study.resource)),
                None => error.at(&file.name),
            },
        })
    }

    fn take_records(&mut self, file: &Input, study: &Study) -> Result<Option<(u64, Records)>> {
        Ok(match self {
            Self::Lines(window) => window
                .take_records(
                    |text| memchr::memrchr2(b'\n', b'\r', text).map(|end| end + 1),
                    |text| Ok(text.len()),
                )?
                .map(|(offset, text)| (offset, Records::JsonLines(text))),
            Self::Csv(window, layout) => window
                .take_records(
                    |text| csv::end_of_last_row(text, layout.dialect),
                    |text| layout.end_of_data(text, file, study),
                )?
                .map(|(offset, text)| (offset, Records::Csv(text, layout.clone()))),
            Self::Document(document) => document.take_records()?,
            Self::Xml(reader) => reader.take_records(file, study)?.map(|records| (0, records)),
            Self::Sheets(reader) => {
                reader.next(file, study)?.map(|block| (0, Records::Sheet(block)))
            }
            Self::Parquet(reader) => reader.next_row_group()?,
            Self::Batches(batches, rows) => batches.next().transpose()?.map(|batch| {
                (std::mem::replace(rows, *rows + batch.num_rows() as u64), Records::Batch(batch))
            }),
        })
    }

    fn window(&self) -> Option<&Window> {
        match self {
            Self::Lines(window) | Self::Csv(window, _) => Some(window),
            Self::Document(document) => Some(&document.window),
            _ => None,
        }
    }

    fn content(&self) -> Option<&Content> {
        match self {
            Self::Parquet(reader) => Some(&reader.content),
            Self::Xml(reader) => Some(reader.content()),
            other => other.window().map(|window| &window.content),
        }
    }
}
