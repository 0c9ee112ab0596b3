//! Writes a resource's SELECT in each engine's dialect. Names are quoted, and values are bound.

use chrono::DateTime;

use super::Field;
use crate::job::{Engine, OnMissing, Resource};
use crate::package::Limits;
use crate::schema::time::MICROS_PER_DAY;
use crate::schema::{ColumnType, Point};

#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    pub schema: String,
    pub name: String,
}

#[derive(Clone)]
pub enum From {
    Table(Table),
    Query(String),
}

#[derive(Clone)]
pub struct Select {
    pub engine: Engine,
    pub from: From,
    pub fields: Vec<Field>,
    pub condition: Option<String>,
    pub params: Vec<String>,
}

impl Engine {
    pub(super) fn quote(self, name: &str) -> String {
        match self {
            Self::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
            // SQLite takes an unknown name in double quotes for a string.
            Self::MySql | Self::Sqlite => format!("`{}`", name.replace('`', "``")),
            Self::SqlServer => format!("[{}]", name.replace(']', "]]")),
        }
    }

    pub(super) fn qualify(self, table: &Table) -> String {
        format!("{}.{}", self.quote(&table.schema), self.quote(&table.name))
    }

    /// The condition for the keys from one value up to another, which are SQL already.
    pub(super) fn range(self, key: &str, from: Option<String>, to: Option<String>) -> String {
        let key = self.quote(key);
        match (from, to) {
            (Some(from), Some(to)) => format!("{key} >= {from} AND {key} < {to}"),
            (Some(from), None) => format!("{key} >= {from}"),
            // SQLite lets a key be null.
            (None, Some(to)) if self == Self::Sqlite => format!("{key} < {to} OR {key} IS NULL"),
            (None, Some(to)) => format!("{key} < {to}"),
            (None, None) => "1 = 1".to_owned(),
        }
    }

    /// For the value of this number, from 1.
    pub(super) fn placeholder(self, number: usize) -> String {
        match self {
            Self::Postgres => format!("${number}"),
            Self::MySql | Self::Sqlite => "?".to_owned(),
            Self::SqlServer => format!("@P{number}"),
        }
    }
}

impl From {
    pub fn query(text: &str) -> Self {
        Self::Query(text.trim().trim_end_matches(';').to_owned())
    }

    /// A query has its own.
    pub fn with_columns(&self, engine: Engine, columns: &str) -> String {
        match self {
            Self::Table(table) => format!("SELECT {columns} FROM {}", engine.qualify(table)),
            Self::Query(query) => query.clone(),
        }
    }
}

impl Select {
    /// `range` is one more condition.
    pub fn sql(&self, range: Option<&str>) -> String {
        let column = |field: &Field| field.expression(self.engine);
        let columns = Vec::from_iter(self.fields.iter().map(column)).join(", ");
        let from = match &self.from {
            From::Table(table) => self.engine.qualify(table),
            // A comment may end the query.
            From::Query(query) => format!("(\n{query}\n) AS q"),
        };
        let conditions = Vec::from_iter(
            self.condition.as_deref().into_iter().chain(range).map(|one| format!("({one})")),
        );
        let filter = if conditions.is_empty() {
            String::new()
        } else {
            format!(" WHERE {}", conditions.join(" AND "))
        };
        format!("SELECT {columns} FROM {from}{filter}")
    }

    pub fn field_for(&self, column: &str, resource: &Resource) -> Option<&Field> {
        self.fields.iter().find(|field| resource.column_of(&field.name) == column)
    }

    pub fn narrow(&mut self, key: &str, from: Option<String>, to: Option<String>) {
        let range = self.engine.range(key, from, to);
        self.condition = Some(
            self.condition.take().map_or(range.clone(), |own| format!("({own}) AND ({range})")),
        );
    }

    /// It may let more rows through than the cursor wants, but never fewer.
    pub fn limit(&mut self, field: &Field, limits: &Limits, on_missing: OnMissing) {
        let bounds = [(&limits.start, true), (&limits.end, false)];
        let bounds = Vec::from_iter(
            bounds
                .into_iter()
                .filter_map(|(point, is_start)| self.bound(field, point.as_ref()?, is_start)),
        );
        self.condition = (!bounds.is_empty()).then(|| match on_missing {
            OnMissing::Exclude => bounds.join(" AND "),
            _ => format!("{} OR {} IS NULL", bounds.join(" AND "), self.engine.quote(&field.name)),
        });
    }

    fn bound(&mut self, field: &Field, point: &Point, is_start: bool) -> Option<String> {
        use Engine::*;
        let (engine, sign) = (self.engine, if is_start { ">=" } else { "<=" });
        let (name, mark) = (engine.quote(&field.name), engine.placeholder(self.params.len() + 1));
        let time = |micros: i64, format| {
            Some(DateTime::from_timestamp_micros(micros)?.format(format).to_string()).filter(
                |text| {
                    text.starts_with(|first: char| first.is_ascii_digit())
                        && !text.starts_with("0000")
                },
            )
        };
        let cast = |to: &str| format!("{name} {sign} CAST({mark} AS {to})");
        let (condition, value) = match (point, engine) {
            (Point::Real(_), _) => return None,
            // There a time is text in one of several spellings and zones, or a number, which sorts first.
            (&Point::Time(_) | &Point::Date(_), Sqlite) => {
                let micros = point.rank()? as i64
                    * if matches!(point, Point::Date(_)) { MICROS_PER_DAY } else { 1 };
                (
                    format!("({name} {sign} {mark} OR {name} < '')"),
                    time(
                        micros + if is_start { -MICROS_PER_DAY } else { 2 * MICROS_PER_DAY },
                        "%F",
                    )?,
                )
            }
            // PostgreSQL gives the value the column's own type. SQL Server's times are rounded when read.
            (&Point::Time(micros), _) => {
                let (condition, slack) = match engine {
                    MySql => (cast("DATETIME(6)"), 0),
                    SqlServer => (cast("datetime2"), 1000),
                    _ => (format!("{name} {sign} {mark}"), 0),
                };
                (
                    condition,
                    time(if is_start { micros - slack } else { micros + slack }, "%F %T%.6f")?,
                )
            }
            (&Point::Date(days), _) => {
                (cast("date"), time(i64::from(days) * MICROS_PER_DAY, "%F")?)
            }
            (&Point::Exact(unscaled, scale), _) => {
                let is_whole = field.data_type == Some(ColumnType::Bigint)
                    && scale == 0
                    && i64::try_from(unscaled).is_ok();
                let condition = match engine {
                    Sqlite => cast("NUMERIC"),
                    Postgres | SqlServer if is_whole => cast("bigint"),
                    MySql if is_whole => cast("SIGNED"),
                    _ => cast(&format!("decimal(38, {scale})")),
                };
                (condition, point.to_text())
            }
            // The cursor orders text by its bytes, whatever the column's collation.
            (Point::Text(_), _) => {
                let read = field.expression(engine);
                let condition = match engine {
                    Postgres => format!("CAST({read} AS text) COLLATE \"C\" {sign} {mark}"),
                    MySql => format!(
                        "CAST(CONVERT({read} USING utf8mb4) AS BINARY) {sign} CAST({mark} AS BINARY)"
                    ),
                    SqlServer => format!(
                        "CAST({read} AS nvarchar(max)) COLLATE Latin1_General_BIN2 {sign} {mark}"
                    ),
                    Sqlite => format!("{name} COLLATE BINARY {sign} {mark}"),
                };
                (condition, point.to_text())
            }
        };
        self.params.push(value);
        Some(condition)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sql_server_gets_quoted_names_and_bound_values() {
        let field = |name: &str, data_type| Field {
            name: name.to_owned(),
            data_type: Some(data_type),
            conversion: None,
        };
        let cursor = field("seen]; --", ColumnType::Timestamp);
        let price = Field {
            conversion: Some("CAST({} AS decimal(19, 4))"),
            ..field("price", ColumnType::Double)
        };
        let from = From::Table(Table { schema: "dbo".to_owned(), name: "order lines".to_owned() });
        let mut select = Select {
            engine: Engine::SqlServer,
            from,
            fields: vec![cursor.clone(), price],
            condition: None,
            params: Vec::new(),
        };
        let limits = Limits {
            start: Some(Point::Time(1_500_000)),
            is_resumed: true,
            end: Some(Point::Time(MICROS_PER_DAY)),
        };
        select.limit(&cursor, &limits, OnMissing::Raise);
        assert_eq!(
            select.sql(Some("[id] < 5")),
            "SELECT [seen]]; --], CAST([price] AS decimal(19, 4)) FROM [dbo].[order lines] \
             WHERE ([seen]]; --] >= CAST(@P1 AS datetime2) AND [seen]]; --] <= CAST(@P2 AS datetime2) \
             OR [seen]]; --] IS NULL) AND ([id] < 5)"
        );
        assert_eq!(select.params, ["1970-01-01 00:00:01.499000", "1970-01-02 00:00:00.001000"]);
    }
}
