//! A dataset's tables as the database has them. Its catalog is the truth about their columns.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::dialect::list;
use super::records::{LOCK, RECORDS};
use super::session::Session;
use crate::destination::{StoredTable, dlt};
use crate::error::Result;
use crate::schema::{Column, ColumnType};

const FOLDER: &str = "_freshet/_tables";

#[derive(Default, PartialEq)]
pub struct Catalog {
    pub has_records: bool,
    pub tables: BTreeMap<String, Table>,
}

#[derive(Clone, PartialEq)]
pub struct Table {
    listed: Vec<Listed>,
    pub record: Option<Record>,
}

/// A row of `information_schema.columns`.
#[derive(Clone, PartialEq)]
pub struct Listed {
    pub name: String,
    pub sql_type: String,
    is_nullable: bool,
    /// Precision and scale.
    pub digits: Option<(u8, u8)>,
}

#[derive(Clone)]
pub struct Field {
    pub column: Column,
    /// Its type in the database, if that is none that freshet writes.
    pub foreign_type: Option<String>,
}

/// What a catalog cannot say of a table.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub commits: u64,
    pub last_packages: BTreeMap<String, u64>,
    pub columns: Vec<Column>,
    pub is_structured: bool,
    pub valid_to: Option<String>,
}

impl Listed {
    pub fn field(&self, name: String, data_type: ColumnType, is_ours: bool) -> Field {
        let column = Column { name, data_type, nullable: self.is_nullable };
        Field { column, foreign_type: (!is_ours).then(|| self.sql_type.clone()) }
    }
}

impl Catalog {
    pub fn read(session: &Session) -> Result<Self> {
        Self::read_where(session, "TRUE", || session.records_in(FOLDER))
    }

    /// Of just these tables, since a dataset may have thousands.
    pub fn read_some<'a>(session: &Session, names: impl Iterator<Item = &'a str>) -> Result<Self> {
        let (dialect, names) =
            (session.dialect, Vec::from_iter(names.chain([LOCK, RECORDS, dlt::LOADS])));
        let spelled = list(&names, |name| format!("LOWER({})", dialect.text(&dialect.fold(name))));
        let records = || session.records_at(names.iter().map(|name| format!("{FOLDER}/{name}")));
        Self::read_where(session, &format!("LOWER(table_name) IN ({spelled})"), records)
    }

    fn read_where(
        session: &Session,
        condition: &str,
        records: impl FnOnce() -> Result<Vec<(String, String)>>,
    ) -> Result<Self> {
        let dialect = session.dialect;
        let rows = session.rows(&format!(
            "SELECT table_name, column_name, data_type, is_nullable, numeric_precision, numeric_scale \
             FROM information_schema.columns \
             WHERE table_catalog = current_database() AND LOWER(table_schema) = LOWER({}) \
             AND {condition} ORDER BY table_name, ordinal_position",
            dialect.text(&session.dataset)
        ))?;
        let listed = |row: &Vec<String>| Listed {
            name: row[1].clone(),
            sql_type: row[2].clone(),
            is_nullable: row[3] == "YES",
            digits: row[4].parse().ok().zip(row[5].parse().ok()),
        };
        let tables = rows
            .chunk_by(|a, b| a[0] == b[0])
            .filter(|rows| dialect.fold(&rows[0][0]) == rows[0][0]);
        let table = |rows: &[Vec<String>]| {
            (
                dialect.unfold(&rows[0][0]),
                Table { listed: rows.iter().map(listed).collect(), record: None },
            )
        };
        let mut tables = BTreeMap::from_iter(tables.map(table));
        let has_records = tables.remove(LOCK).and(tables.remove(RECORDS)).is_some();
        if has_records {
            session.check_format()?;
            for (path, json) in records()? {
                if let Some(table) = tables.get_mut(&path[FOLDER.len() + 1..]) {
                    table.record = Some(serde_json::from_str(&json)?);
                }
            }
        }
        Ok(Self { has_records, tables })
    }

    pub fn fields(&self, session: &Session, name: &str) -> Result<Option<Vec<Field>>> {
        let fields = |table: &Table| {
            let recorded = table.record.as_ref().map_or(&[][..], |record| &record.columns);
            session.dialect.fields(session, name, &table.listed, recorded)
        };
        self.tables.get(name).map(fields).transpose()
    }

    pub fn record(&self, name: &str) -> Option<&Record> {
        self.tables.get(name)?.record.as_ref()
    }

    /// Without the columns that freshet cannot write.
    pub fn describe(&self, name: &str, fields: &[Field], job: &str) -> StoredTable {
        let (record, ours) =
            (self.record(name), fields.iter().filter(|field| field.foreign_type.is_none()));
        let is_dlts = record.is_none()
            && self.tables.contains_key(dlt::LOADS)
            && fields.iter().any(|field| field.column.name == crate::schema::ROW_ID);
        StoredTable {
            valid_to: record.and_then(|record| record.valid_to.clone()),
            obstacle: is_dlts
                .then(|| "dlt has loaded it, and freshet would load those rows again".to_owned()),
            ..StoredTable::plain(
                name,
                ours.map(|field| field.column.clone()).collect(),
                record.map_or(0, |record| record.commits.saturating_sub(1)),
                record.and_then(|record| record.last_packages.get(job).copied()),
            )
        }
    }
}

impl Record {
    pub fn save(&self, session: &Session, table: &str) -> Result<()> {
        let path = format!("{FOLDER}/{table}");
        session.delete_record(&path)?;
        session.add_record(&path, &serde_json::to_string(self)?)
    }
}
