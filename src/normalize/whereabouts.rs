//! Columns from where a record stands: its file, sheet and line, and `key=value` folders.

use percent_encoding::percent_decode_str;

use super::rows::{Row, Rows, Slot};
use crate::error::Result;
use crate::format::{Chunk, Lines};
use crate::schema::{ColumnId, ColumnType, Stored, TableId, Value};

#[derive(Default)]
pub struct Whereabouts {
    file: String,
    sheet: Option<String>,
    lines: Lines,
    pub folders: Vec<(Slot, String)>,
}

/// The columns for the file, the sheet and the line.
pub type PlaceColumns = [Option<ColumnId>; 3];

impl Rows<'_> {
    /// The records that follow come from `chunk`, after `skipped` of its rows.
    pub fn enter(&mut self, chunk: &Chunk, skipped: usize) -> Result<()> {
        let (task, file, own) = (self.context.task, &chunk.file, &mut self.whereabouts);
        let reading = &task.resource.reading;
        own.sheet = chunk.sheet().map(str::to_owned);
        if reading.line_column.is_some() {
            own.lines = chunk.lines(skipped);
        }
        if let Some(gate) = &mut self.gate {
            gate.is_in_doubt = file.predates_takeover;
        }
        if own.file == file.name {
            return Ok(());
        }
        own.folders.clear();
        let has_folders = reading.folder_columns && file.is_landed() && !task.is_normalized;
        for (key, value) in folders(&file.name).filter(|_| has_folders) {
            own.folders.extend(Slot::of_header(&key, task.resource)?.map(|slot| (slot, value)));
        }
        own.file.clone_from(&file.name);
        Ok(())
    }

    /// Whether the file in hand gives this column its values.
    pub(super) fn is_given_by_place(&self, column: &str) -> bool {
        let mut places = self.context.task.resource.reading.place_columns();
        self.whereabouts.folders.iter().any(|(slot, _)| slot.name == column)
            || places.any(|own| own == column)
    }

    pub(super) fn put_place(&mut self, row: &Row, [file, sheet, line]: PlaceColumns, at: usize) {
        let own = &mut self.whereabouts;
        for (id, text) in
            [file.zip(Some(&own.file)), sheet.zip(own.sheet.as_ref())].into_iter().flatten()
        {
            self.cells[id].push(row.index, Stored::Bytes(text.as_bytes()));
        }
        if let Some(id) = line {
            self.cells[id].push(row.index, Stored::Word(own.lines.at(at)));
        }
    }

    /// A record's own value goes before that of a folder, and a folder's before those above it.
    #[inline(never)]
    pub(super) fn put_folders(&mut self, row: &mut Row) -> Result<()> {
        let mut folders = std::mem::take(&mut self.whereabouts.folders);
        let put = self.put_each(row, &mut folders);
        self.whereabouts.folders = folders;
        put
    }

    /// For rows that were taken as whole columns, of which some may have a folder's name.
    pub(super) fn fill_folders(
        &mut self,
        table: TableId,
        rows: usize,
        is_taken: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let mut folders = self.whereabouts.folders.clone();
        folders.retain(|(slot, _)| !is_taken(&slot.name));
        let mut row = self.open(table, 0, None);
        for index in 0..if folders.is_empty() { 0 } else { rows } {
            row.index = index;
            self.put_each(&mut row, &mut folders)?;
        }
        Ok(())
    }

    fn put_each(&mut self, row: &mut Row, folders: &mut [(Slot, String)]) -> Result<()> {
        folders.iter_mut().try_for_each(|(slot, value)| {
            let is_filled = self.find(row.table, slot) && row.index < self.cells[slot.id].free_row;
            let data_type =
                self.type_of(slot).or_else(|| self.family.lesson(row.table, &slot.name));
            let value = match value.as_bytes() {
                _ if is_filled => return Ok(()),
                // `month=01` must get the type of `month=10`.
                [b'0', b'0'..=b'9'] if data_type != Some(&ColumnType::Text) => &value[1..],
                _ => value,
            };
            self.put(row, slot, Value::Cell(value))
        })
    }
}

/// From the innermost, spelled as Hive and Spark do.
fn folders(path: &str) -> impl Iterator<Item = (String, String)> {
    let decoded =
        |text| percent_decode_str(text).decode_utf8().map_or(text.to_owned(), String::from);
    let pairs = path.rsplit('/').skip(1).filter_map(|folder| folder.split_once('='));
    pairs
        .filter(|(key, value)| {
            !key.is_empty() && !matches!(*value, "" | "__HIVE_DEFAULT_PARTITION__")
        })
        .map(move |(key, value)| (decoded(key), decoded(value)))
}
