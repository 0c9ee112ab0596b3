//! The cursor's values, spelled as the API spells them.

use std::cmp::Ordering::{Greater, Less};
use std::fmt::Write;

use chrono::DateTime;
use serde_json::{Value, json};

use super::json::Json;
use crate::error::{Error, Result};
use crate::job::rest::{JsonPath, Placeholder};
use crate::job::{Incremental, Resource, RowOrder};
use crate::package::Limits;
use crate::schema::time::MICROS_PER_DAY;
use crate::schema::{self, ColumnType, Point};
use crate::source::Stored;

pub struct Bounds<'a> {
    keys: &'a Incremental,
    path: &'a JsonPath,
    limits: Limits,
    /// None while nothing has told it.
    data_type: Option<ColumnType>,
    /// The stored cursor, as its record spelled it.
    spelling: Option<&'a str>,
}

/// The greatest cursor value of some records, and its spelling.
#[derive(Default)]
pub struct Greatest(Option<(Point<'static>, String)>);

impl<'a> Bounds<'a> {
    pub fn new(
        resource: &'a Resource,
        path: Option<&'a JsonPath>,
        stored: Stored<'a>,
    ) -> Result<Option<Self>> {
        let Some((keys, path)) = resource.incremental.as_ref().zip(path) else { return Ok(None) };
        let (limits, data_type) = stored.limits(keys, resource)?;
        let data_type = Some(data_type)
            .filter(|data_type| *data_type != ColumnType::Text || limits.start.is_some());
        let spelling = stored.state.and_then(|state| state["cursor_as_written"].as_str());
        Ok(Some(Self { keys, path, limits, data_type, spelling }))
    }

    fn point(&self, text: &str) -> Option<Point<'static>> {
        Point::parse(
            text,
            &self.data_type.clone().unwrap_or_else(|| schema::Value::Cell(text).first_type()),
        )
    }

    pub fn value_of(&self, placeholder: &Placeholder) -> Result<Value> {
        let (initial, end) = (self.keys.initial_value.as_deref(), self.keys.end_value.as_deref());
        let point = match placeholder {
            Placeholder::Start => self.limits.start.clone(),
            Placeholder::End => self.limits.end.clone(),
            _ => initial.and_then(|text| self.point(text)),
        };
        let Some(point) = point else { return Ok(Value::Null) };
        let spelled = [self.spelling, initial, end]
            .into_iter()
            .flatten()
            .find(|text| self.point(text).as_ref() == Some(&point));
        let text = match (&self.keys.value_format, &point) {
            (None, _) => spelled.map_or_else(|| point.to_text(), str::to_owned),
            (Some(format), &Point::Time(micros)) => formatted(micros, format)?,
            (Some(format), &Point::Date(days)) => {
                formatted(i64::from(days) * MICROS_PER_DAY, format)?
            }
            (Some(format), other) => formatted(
                schema::time::parse_date(other.to_text().as_bytes())
                    .map(|days| i64::from(days) * MICROS_PER_DAY)
                    .ok_or_else(|| {
                        Error::input("`value_format` is for dates and timestamps")
                            .with_hint("give the cursor's column data_type = \"timestamp\"")
                    })?,
                format,
            )?,
        };
        let number = text.parse().ok().filter(|number: &serde_json::Number| {
            !matches!(point, Point::Text(_)) && number.to_string() == text
        });
        Ok(number.map_or(text.into(), Value::Number))
    }

    /// Notes a record's cursor, and says whether `row_order` shows that no later page is wanted.
    pub fn note(&self, record: &Json, greatest: &mut Greatest) -> bool {
        let Some(text) = record.get(self.path).map(Json::to_text) else { return false };
        let Some(point) = self.point(&text) else { return false };
        let against = |limit: &Option<Point>| limit.as_ref().and_then(|limit| point.compare(limit));
        let is_past = match self.keys.row_order {
            Some(RowOrder::Desc) => against(&self.limits.start) == Some(Less),
            Some(RowOrder::Asc) => against(&self.limits.end) == Some(Greater),
            None => false,
        };
        greatest.absorb(Greatest(Some((point, text))));
        is_past
    }

    /// What the next run needs to spell its start.
    pub fn state(&self, greatest: Greatest) -> Option<Value> {
        let before = self.spelling.and_then(|text| Some((self.point(text)?, text.to_owned())));
        let mut all = Greatest(before);
        all.absorb(greatest);
        all.0.map(|(_, text)| json!({"cursor_as_written": text}))
    }
}

impl Greatest {
    pub fn absorb(&mut self, other: Self) {
        let is_greater = |(point, _): &(Point, _)| {
            self.0.as_ref().is_none_or(|(own, _)| point.compare(own) == Some(Greater))
        };
        if other.0.as_ref().is_some_and(is_greater) {
            *self = other;
        }
    }
}

fn formatted(micros: i64, format: &str) -> Result<String> {
    let mut text = String::new();
    write!(text, "{}", DateTime::from_timestamp_micros(micros).unwrap_or_default().format(format))?;
    Ok(text)
}
