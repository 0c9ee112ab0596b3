//! What a sheet's cells hold.

use calamine::Data;

use crate::schema::Value;
use crate::schema::number::is_exact_in_double;

pub enum Cell {
    Text(String),
    Number(f64),
    Bool(bool),
    Date(calamine::ExcelDateTime),
    /// Such as `#DIV/0!`.
    Error(String),
}

pub struct Row {
    /// From 0.
    pub number: usize,
    /// Those that are not empty, with their columns from 0.
    pub cells: Vec<(usize, Cell)>,
}

impl Cell {
    pub(super) fn new(data: Data) -> Option<Self> {
        Some(match data {
            Data::Int(int) => Self::Number(int as f64),
            Data::Float(float) => Self::Number(float),
            Data::Bool(bool) => Self::Bool(bool),
            Data::DateTime(date) => Self::Date(date),
            Data::Error(error) => Self::Error(error.to_string()),
            Data::String(text) | Data::DateTimeIso(text) if !text.is_empty() => Self::Text(text),
            Data::DurationIso(text) => {
                Self::Text(text.replace(['H', 'M'], ":").replace(['P', 'T', 'S'], ""))
            }
            _ => return None,
        })
    }

    /// A time of day or a duration has no type, and is None.
    pub fn value(&self) -> Option<Value<'_>> {
        Some(match *self {
            Self::Text(ref text) | Self::Error(ref text) => Value::Text(text),
            Self::Bool(bool) => Value::Bool(bool),
            Self::Number(number) if number.fract() == 0.0 && is_exact_in_double(number as i64) => {
                Value::Int(number as i64)
            }
            Self::Number(number) => Value::Double(number, ""),
            Self::Date(date) if date.is_duration() || (0.0..1.0).contains(&date.as_f64()) => {
                return None;
            }
            Self::Date(date) => {
                match date.as_datetime().filter(|_| (1.0..2_958_466.0).contains(&date.as_f64())) {
                    Some(time) if date.as_f64().fract() == 0.0 => {
                        Value::Date(time.date().to_epoch_days())
                    }
                    Some(time) => Value::Timestamp(time.and_utc().timestamp_micros()),
                    None => Value::Double(date.as_f64(), ""),
                }
            }
        })
    }

    /// As a clean CSV file would have it.
    pub fn text(&self) -> String {
        match (self, self.value()) {
            (Self::Bool(bool), _) => bool.to_string(),
            (Self::Date(time), None) => {
                let millis = (time.as_f64().abs() * 86_400_000.0).round() as u64;
                let (seconds, sign) = (millis / 1000, if time.as_f64() < 0.0 { "-" } else { "" });
                let text = format!(
                    "{sign}{:02}:{:02}:{:02}.{:03}",
                    seconds / 3600,
                    seconds / 60 % 60,
                    seconds % 60,
                    millis % 1000
                );
                text.strip_suffix(".000").map_or_else(|| text.clone(), str::to_owned)
            }
            (_, value) => value.map(Value::to_text).unwrap_or_default(),
        }
    }
}

impl Row {
    pub fn texts(&self) -> Vec<String> {
        let mut texts =
            vec![String::new(); self.cells.iter().map(|(column, _)| column + 1).max().unwrap_or(0)];
        self.cells
            .iter()
            .for_each(|(column, cell)| cell.text().trim().clone_into(&mut texts[*column]));
        texts
    }

    pub(super) fn is_blank(&self) -> bool {
        self.cells
            .iter()
            .all(|(_, cell)| matches!(cell, Cell::Text(text) if text.trim().is_empty()))
    }
}
