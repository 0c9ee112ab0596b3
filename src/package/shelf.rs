//! Where the finished pages of an open row group wait: the first in memory, the rest in a file.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::{Buf, Bytes};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::error::{At, Result};

const MEMORY_BYTES: usize = 8 << 20;

pub struct Shelf {
    folder: PathBuf,
    held_bytes: usize,
    /// It has no name, and each row group writes over the last.
    file: Option<File>,
    filed_bytes: u64,
}

#[derive(Clone)]
pub enum Page {
    Held(Bytes),
    Filed { start: u64, length: usize },
}

/// The pages of a column chunk.
#[derive(Clone)]
pub struct Pages<'a> {
    shelf: &'a Shelf,
    rest: std::slice::Iter<'a, Page>,
    current: Bytes,
}

impl Shelf {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, held_bytes: 0, file: None, filed_bytes: 0 }
    }

    pub fn put(&mut self, page: Vec<u8>) -> Result<Page> {
        if self.held_bytes < MEMORY_BYTES {
            self.held_bytes += page.len();
            return Ok(Page::Held(page.into()));
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let file = std::fs::create_dir_all(&self.folder)
                    .and_then(|()| tempfile::tempfile_in(&self.folder));
                self.file.insert(file.at(self.folder.display())?)
            }
        };
        let start = self.filed_bytes;
        file.write_all_at(&page, start).at(self.folder.display())?;
        self.filed_bytes += page.len() as u64;
        Ok(Page::Filed { start, length: page.len() })
    }

    /// No page that was put may be read after this.
    pub fn clear(&mut self) {
        (self.held_bytes, self.filed_bytes) = (0, 0);
    }

    pub fn read<'a>(&'a self, pages: &'a [Page]) -> Pages<'a> {
        Pages { shelf: self, rest: pages.iter(), current: Bytes::new() }
    }

    fn get(&self, page: &Page) -> io::Result<Bytes> {
        match *page {
            Page::Held(ref bytes) => Ok(bytes.clone()),
            Page::Filed { start, length } => {
                let mut bytes = vec![0; length];
                self.file
                    .as_ref()
                    .ok_or(io::ErrorKind::NotFound)?
                    .read_exact_at(&mut bytes, start)?;
                Ok(bytes.into())
            }
        }
    }
}

impl Page {
    pub fn size(&self) -> usize {
        match self {
            Self::Held(bytes) => bytes.len(),
            Self::Filed { length, .. } => *length,
        }
    }
}

impl Read for Pages<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty()
            && let Some(page) = self.rest.next()
        {
            self.current = self.shelf.get(page)?;
        }
        (&mut self.current).reader().read(buffer)
    }
}

impl Length for Pages<'_> {
    fn len(&self) -> u64 {
        self.rest.clone().map(|page| page.size() as u64).sum()
    }
}

impl ChunkReader for Pages<'_> {
    type T = Self;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self> {
        let mut pages = self.clone();
        io::copy(&mut pages.by_ref().take(start), &mut io::sink())?;
        Ok(pages)
    }

    fn get_bytes(&self, _: u64, _: usize) -> parquet::errors::Result<Bytes> {
        Err(ParquetError::NYI("pages are only streamed".to_owned()))
    }
}
