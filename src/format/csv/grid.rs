//! Where the cells of a block of rows lie, so that they can be read a column at a time.

use std::ops::Range;

use super::{Layout, Splitter};
use crate::error::Result;

/// A block's text and its cells stay in the nearest caches.
const BLOCK_CELLS: usize = 2048;
const MIN_BLOCK_ROWS: usize = 32;

#[derive(Default)]
pub struct Grid {
    /// Row after row, as [`Splitter::span`] gives them.
    cells: Vec<Option<Range<usize>>>,
    width: usize,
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
            if !is_whole || self.cells[first..].iter().all(Option::is_none) {
                splitter.at = start;
                return self.cells.truncate(first);
            }
        }
    }

    #[inline(always)]
    fn add_row(&mut self, splitter: &mut Splitter) -> Result<bool> {
        for left in (0..self.width).rev() {
            let (cell, ends_row) = splitter.span()?;
            self.cells.push(cell);
            if ends_row {
                return Ok(left == 0);
            }
        }
        Ok(false)
    }

    pub fn rows(&self) -> usize {
        self.cells.len() / self.width
    }

    /// For each cell that is not empty: its row, the text from its start on, and its length.
    #[inline(always)]
    pub fn column<'t>(
        &'t self,
        splitter: &'t Splitter,
        index: usize,
    ) -> impl Iterator<Item = (usize, &'t str, usize)> {
        self.cells.chunks_exact(self.width).enumerate().filter_map(move |(row, cells)| {
            let Range { start, end } = cells[index].clone()?;
            Some((row, splitter.rest(start), end - start))
        })
    }
}
