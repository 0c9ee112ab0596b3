//! Where the cells of a block of rows lie, so that they can be read a column at a time.

use super::{Layout, Splitter};
use crate::error::Result;

/// A block's text and its cells stay in the nearest caches.
const BLOCK_CELLS: usize = 2048;
const MIN_BLOCK_ROWS: usize = 32;
const EMPTY: [u32; 2] = [0, 0];

#[derive(Default)]
pub struct Grid {
    /// Row after row, the start and length of what [`Splitter::span`] gives.
    cells: Vec<[u32; 2]>,
    width: usize,
}

#[derive(Clone, Copy)]
pub struct GridColumn<'t> {
    splitter: &'t Splitter<'t>,
    cells: &'t [[u32; 2]],
    width: usize,
    first_row: usize,
}

impl Grid {
    /// Stops in front of a row that is malformed, has no value, or has another width.
    pub fn fill(&mut self, splitter: &mut Splitter, layout: &Layout) {
        self.width = layout.header.names.len().max(1);
        self.cells.clear();
        splitter.unescaped.clear();
        let most = BLOCK_CELLS.max(MIN_BLOCK_ROWS * self.width);
        while self.cells.len() < most && layout.has_row(splitter) {
            let (start, first) = (splitter.at, self.cells.len());
            let is_whole = self.add_row(splitter).unwrap_or(false);
            if !is_whole || self.cells[first..].iter().all(|cell| *cell == EMPTY) {
                splitter.at = start;
                return self.cells.truncate(first);
            }
        }
    }

    #[inline(always)]
    fn add_row(&mut self, splitter: &mut Splitter) -> Result<bool> {
        for left in (0..self.width).rev() {
            let (cell, ends_row) = splitter.span()?;
            self.cells.push(
                cell.map_or(EMPTY, |span| [span.start as u32, (span.end - span.start) as u32]),
            );
            if ends_row {
                return Ok(left == 0);
            }
        }
        Ok(false)
    }

    pub fn rows(&self) -> usize {
        self.cells.len() / self.width
    }

    /// Its rows count from `first_row`.
    pub fn column<'t>(
        &'t self,
        splitter: &'t Splitter,
        index: usize,
        first_row: usize,
    ) -> GridColumn<'t> {
        GridColumn { splitter, cells: &self.cells[index..], width: self.width, first_row }
    }
}

impl<'t> GridColumn<'t> {
    /// The cells that are not empty, each with its row.
    #[inline(always)]
    pub fn texts(self) -> impl Iterator<Item = (usize, &'t str)> {
        self.spans().map(move |(row, start, length)| (row, &self.splitter.rest(start)[..length]))
    }

    /// The same, each as the text from its start on and its length, which allows wide reads.
    #[inline(always)]
    pub fn starts(self) -> impl Iterator<Item = (usize, &'t [u8], usize)> {
        let text = self.splitter.text.as_bytes();
        self.spans().map(move |(row, start, length)| match start < text.len() {
            true => (row, &text[start..], length),
            false => (row, self.splitter.rest(start).as_bytes(), length),
        })
    }

    #[inline(always)]
    fn spans(self) -> impl Iterator<Item = (usize, usize, usize)> {
        let cells = (self.first_row..).zip(self.cells.iter().step_by(self.width));
        cells
            .filter(|(_, cell)| **cell != EMPTY)
            .map(|(row, cell)| (row, cell[0] as usize, cell[1] as usize))
    }
}
