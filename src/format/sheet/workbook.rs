//! Opens a workbook, picks its sheets and walks their rows.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read};
use std::path::Path;

use calamine::{Data, Reader as _, SheetType, SheetVisible, Sheets, Xlsx, open_workbook};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Cell, Row};
use crate::error::{At, Error, Result};
use crate::format::{MEND, archive};
use crate::job::Reading;

/// A sheet with so many rows of one cell each holds notes, and no table.
const MAX_NOTE_ROWS: usize = 6;
const MAX_COLUMNS: usize = 16_384;

type Workbook = Sheets<BufReader<File>>;

/// Exports often have the wrong one of the workbook extensions, so the content decides.
pub fn open(path: &Path, size: u64) -> Result<Workbook> {
    let workbook = match ZipArchive::new(BufReader::new(File::open(path)?)) {
        Ok(zip) => {
            archive::check_size(&zip, size)?;
            match ["content.xml", "xl/workbook.bin"].map(|name| zip.index_for_name(name)) {
                [Some(_), _] => open_workbook(path).map(Sheets::Ods).map_err(damaged),
                [_, Some(_)] => open_workbook(path).map(Sheets::Xlsb).map_err(damaged),
                _ => open_xlsx(path, zip).map(Sheets::Xlsx),
            }
        }
        Err(_) => Err(damaged("it is no zip archive")),
    };
    // An xls file may have an archive inside it, such as its theme.
    workbook.or_else(|error| {
        open_workbook(path).map(Sheets::Xls).map_err(|_: calamine::XlsError| error)
    })
}

/// The library refuses a sheet that declares an impossible range, such as `A0:B3`. Excel ignores
/// the range, so such a workbook is read from a copy that declares none.
fn open_xlsx(path: &Path, mut zip: ZipArchive<BufReader<File>>) -> Result<Xlsx<BufReader<File>>> {
    let mut xlsx: Xlsx<_> = open_workbook(path).map_err(damaged)?;
    let sheets = xlsx.sheets_metadata().to_vec();
    let mut sheets = sheets.iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    if sheets.all(|sheet| xlsx.worksheet_cells_reader(&sheet.name).is_ok()) {
        return Ok(xlsx);
    }
    let mut copy = ZipWriter::new(BufWriter::new(tempfile::tempfile()?));
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for index in 0..zip.len() {
        let (mut entry, mut start) = (zip.by_index(index).map_err(damaged)?, Vec::new());
        let name = entry.name().map_err(damaged)?.into_owned();
        entry.by_ref().take(4096).read_to_end(&mut start).map_err(damaged)?;
        let ranges = memchr::memmem::find_iter(&start, "dimension");
        for at in Vec::from_iter(ranges.filter(|&at| {
            at > 0 && b"</:".contains(&start[at - 1]) && name.contains("worksheets/")
        })) {
            start[at] = b'_';
        }
        copy.start_file(name, stored.large_file(true)).map_err(damaged)?;
        std::io::copy(&mut start.chain(entry), &mut copy).map_err(damaged)?;
    }
    let file = copy.finish()?.into_inner().map_err(|error| error.into_error())?;
    Xlsx::new(BufReader::new(file)).map_err(damaged)
}

/// The sheets to read, and those that were left out without the job saying so.
pub fn choose(workbook: &mut Workbook, reading: &Reading) -> Result<(Vec<String>, Vec<String>)> {
    let all = workbook.sheets_metadata().to_vec();
    let visible = all.iter().filter(|sheet| {
        sheet.visible == SheetVisible::Visible && sheet.typ == SheetType::WorkSheet
    });
    let visible = Vec::from_iter(visible.map(|sheet| sheet.name.clone()));
    let find = |wanted: &String| {
        let is_meant = |name: &String| name.trim().to_lowercase() == wanted.trim().to_lowercase();
        let names = Vec::from_iter(all.iter().map(|sheet| sheet.name.clone()));
        let found =
            names.iter().find(|name| *name == wanted).or(names.iter().find(|name| is_meant(name)));
        found.cloned().ok_or_else(|| {
            Error::input(format!("there is no sheet `{wanted}`"))
                .with_hint(format!("`sheet` may name `{}`", names.join("`, `")))
        })
    };
    match &reading.sheets[..] {
        [] if visible.len() > 1 => {}
        [] => return Ok((visible, Vec::new())),
        [all] if all == "*" => return Ok((visible, Vec::new())),
        named => return Ok((named.iter().map(find).collect::<Result<_>>()?, Vec::new())),
    }
    let (mut tables, mut others) = (Vec::new(), Vec::new());
    for sheet in visible {
        let (mut rows, mut wide_rows) = (0, 0);
        each_row(workbook, &sheet, |row| {
            (rows, wide_rows) = (rows + 1, wide_rows + usize::from(row.cells.len() > 1));
            Ok(rows <= MAX_NOTE_ROWS)
        })
        .at(format!("sheet `{sheet}`"))?;
        if wide_rows > 0 || rows > MAX_NOTE_ROWS {
            tables.push(sheet)
        } else if rows > 0 {
            others.push(sheet)
        }
    }
    match (tables.len(), others.len()) {
        (1, _) => Ok((tables, others)),
        (0, ..=1) => Ok((others, tables)),
        _ => Err(Error::input(format!(
            "several sheets hold data: `{}`",
            [tables, others].concat().join("`, `")
        ))
        .with_hint(
            "name one or more with `sheet`, or load them all into this table with sheet = \"*\"",
        )),
    }
}

/// Gives each row that is not blank to `take`, for as long as that returns true.
pub fn each_row(
    workbook: &mut Workbook,
    sheet: &str,
    mut take: impl FnMut(Row) -> Result<bool>,
) -> Result<()> {
    let mut row = Row { number: 0, cells: Vec::new() };
    let mut add = |number: usize, column: usize, data: Data| {
        let mut goes_on = true;
        if number != row.number {
            let next = Row { number, cells: Vec::with_capacity(row.cells.len()) };
            let done = std::mem::replace(&mut row, next);
            goes_on = done.is_blank() || take(done)?;
        }
        if column >= MAX_COLUMNS || row.cells.len() >= MAX_COLUMNS {
            return Err(damaged(format!("a row has more than {MAX_COLUMNS} cells")));
        }
        row.cells.extend(Cell::new(data).map(|cell| (column, cell)));
        Ok(goes_on)
    };
    if let Sheets::Xlsx(xlsx) = workbook {
        let mut cells = xlsx.worksheet_cells_reader(sheet).map_err(damaged)?;
        while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
            let (number, column) = (cell.pos.0 as usize, cell.pos.1 as usize);
            if cell.formula.is_some() && cell.value == calamine::DataRef::Empty {
                return Err(Error::input(format!("the formula in row {}, column {} has no stored result", number + 1, column + 1))
                    .with_hint("open the workbook in a spreadsheet program and save it, which works out its formulas"));
            }
            if !add(number, column, cell.value.into())? {
                return Ok(());
            }
        }
    } else {
        let range = workbook.worksheet_range(sheet).map_err(damaged)?;
        let (top, left) = range.start().unwrap_or_default();
        for (number, column, data) in range.used_cells() {
            if !add(top as usize + number, left as usize + column, data.clone())? {
                return Ok(());
            }
        }
    }
    add(usize::MAX, 0, Data::Empty).map(drop)
}

pub fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("not a readable workbook: {cause}"))
        .with_hint(format!("{MEND}; for text under a workbook's extension set format = \"csv\", and save a protected workbook without its password"))
}
