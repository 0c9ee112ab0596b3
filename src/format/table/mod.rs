//! Tables as people write them, in CSV or in a workbook: where the header is, and which numbers
//! and dates the cells spell. Where two readings fit, it refuses to choose.

mod dates;
mod footer;
mod header;
mod numbers;
mod speller;
mod survey;

pub use footer::{check_not_subtotal, footer_rows, minds_subtotals, total_word};
pub use header::{ASK_SKIP_ROWS, Header, Sample, SampleRow, filled};
pub use numbers::may_be_grouped;
pub use speller::{Expected, Source, Speller, Spelling};
pub use survey::Seen;
pub(super) use survey::Surveys;

use crate::job::DecimalMark::{Comma, Point};
use crate::schema::{ColumnType, Value};

/// The sorts of value that a cell can spell, besides text.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sort {
    Number,
    Time,
    Truth,
}

impl Sort {
    pub fn of_type(data_type: &ColumnType) -> Option<Self> {
        use ColumnType::*;
        match data_type {
            Byte | Short | Int | Bigint | Float | Double | Decimal { .. } => Some(Self::Number),
            Date | Timestamp => Some(Self::Time),
            Bool => Some(Self::Truth),
            Text | Json | Binary | Nested(_) => None,
        }
    }

    fn of_plain(cell: &str) -> Option<Self> {
        Self::of_type(&Value::Cell(cell).first_type())
    }

    /// In any spelling.
    fn of_cell(cell: &str) -> Option<Self> {
        let is_number = |mark| numbers::read(cell, mark, &mut String::new()).is_some();
        Self::of_plain(cell)
            .or_else(|| (is_number(Point) || is_number(Comma)).then_some(Self::Number))
            .or_else(|| dates::Moment::read(cell).map(|_| Self::Time))
    }
}

/// `yes` and `no`, and what Excel writes in other languages.
fn truth(cell: &str) -> Option<bool> {
    let is = |word: &str| cell.eq_ignore_ascii_case(word);
    match cell {
        "WAHR" | "VRAI" | "VERDADERO" | "VERDADEIRO" | "VERO" | "WAAR" => Some(true),
        "FALSCH" | "FAUX" | "FALSO" | "ONWAAR" => Some(false),
        _ => (is("yes") || is("no")).then(|| is("yes")),
    }
}
