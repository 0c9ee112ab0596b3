//! What Fabric's engines would hide, cut or refuse in a table as it is stored.

use arrow::array::AsArray;

use super::log::Log;
use super::merge::Side;
use super::upkeep::rows_of;
use crate::destination::Workshop;
use crate::error::Result;
use crate::schema::{Column, ColumnType};

const SQL_TEXT_BYTES: usize = 8000;
const MAX_COLUMNS: usize = 1024;
const MAX_NAME_LETTERS: usize = 128;
/// Direct Lake's limits on the smallest capacities.
const MAX_FILES_OR_GROUPS: usize = 1000;
const MAX_ROWS: u64 = 300_000_000;
/// How much of the newest data is searched for long text.
const SAMPLE_BYTES: u64 = 32 << 20;

pub fn advice(log: &Log, workshop: &Workshop) -> Result<Vec<String>> {
    let Some(head) = log.head()? else { return Ok(Vec::new()) };
    let (columns, mut files) =
        (log.describe(&head, "")?.schema.columns, log.files(head.version())?);
    let (file_count, rows) = (files.len(), files.iter().map(rows_of).sum::<u64>());
    files.sort_by_key(|file| -file.modification_time);
    files.truncate(MAX_FILES_OR_GROUPS + 1);
    let side = Side::open(log, columns, files, workshop)?;
    let mut advice = Vec::new();
    if log.name.chars().count() > MAX_NAME_LETTERS || side.columns.len() > MAX_COLUMNS {
        advice.push(format!("the SQL endpoint takes table names of at most {MAX_NAME_LETTERS} characters, and at most {MAX_COLUMNS} columns"));
    }
    if file_count.max(side.groups.len()) > MAX_FILES_OR_GROUPS {
        advice.push(format!("Direct Lake below F64 reads at most {MAX_FILES_OR_GROUPS} files or row groups; `freshet maintain` or fewer partitions may help"));
    }
    if rows > MAX_ROWS {
        advice.push(format!(
            "Direct Lake below F64 reads at most {MAX_ROWS} rows, and there are {rows}"
        ));
    }
    for column in &side.columns {
        advice.extend(
            of_column(&side, column)?.map(|problem| format!("column `{}`: {problem}", column.name)),
        );
    }
    Ok(advice)
}

fn of_column(side: &Side, column: &Column) -> Result<Option<&'static str>> {
    Ok(match column.data_type {
        _ if column.name.chars().count() > MAX_NAME_LETTERS => {
            Some("the SQL endpoint takes no name this long; use `rename`")
        }
        ColumnType::Nested(_) => {
            Some("the SQL endpoint hides native nested columns, and Direct Lake cannot read them")
        }
        ColumnType::Binary => Some("Direct Lake cannot read binary columns"),
        ColumnType::Text | ColumnType::Json if has_long_text(side, column)? => {
            Some("it has text past 8 KB, which the SQL endpoint cuts off")
        }
        _ => None,
    })
}

fn has_long_text(side: &Side, column: &Column) -> Result<bool> {
    let mut searched = 0;
    for group in &side.groups {
        let texts = side.read_rows(group, column, &group.live())?;
        if texts.as_string::<i32>().offsets().lengths().any(|length| length > SQL_TEXT_BYTES) {
            return Ok(true);
        }
        searched += group.parquet.size();
        if searched > SAMPLE_BYTES {
            break;
        }
    }
    Ok(false)
}
