//! Takes any chunk of text or cells to the walker for its format.

use super::json::JsonWalker;
use super::rows::Rows;
use super::table::TableWalker;
use crate::format::{Chunk, Fault, Records, as_decoded};

#[derive(Default)]
pub struct Walkers {
    json: JsonWalker,
    table: TableWalker,
}

impl Walkers {
    /// Typed records have a walker for each schema, and are passed over here.
    pub fn walk(&mut self, rows: &mut Rows, chunk: &Chunk) -> Result<(), Fault> {
        let (Self { json, table }, resource) = (self, rows.context.task.resource);
        json.has_cells = matches!(chunk.records, Records::Xml(..));
        match &chunk.records {
            Records::JsonLines(text) | Records::Xml(text, _) => {
                json.lines(rows, as_decoded(text, resource)?)
            }
            Records::JsonValues(text, records) => {
                json.records(rows, as_decoded(text, resource)?, records.iter().cloned())
            }
            Records::Csv(text, layout) => {
                table.csv(rows, as_decoded(text, resource)?, layout, &chunk.file)
            }
            Records::Sheet(block) => table.sheet(rows, block, &chunk.file),
            Records::RowGroup(_) | Records::Batch(_) => Ok(()),
        }
    }

    /// Whether a key or a header has named this column of the root table, if only to give it a null.
    pub fn has_met(&self, column: &str) -> bool {
        self.json.has_met(column) || self.table.has_met(column)
    }
}
