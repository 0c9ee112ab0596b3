//! One table as a package finds it: what it lacks, and the package's rows as the database sees them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};

use super::catalog::{Catalog, Record};
use super::dialect::{definitions, list};
use super::session::Session;
use crate::destination::contents::{read_parquet, schema_of};
use crate::error::{Error, Result};
use crate::job::{WriteDisposition, WriteRules};
use crate::package::{Layout, ResourceLoad, TableLoad, TableWriter};
use crate::schema::{Column, ColumnType, union};
use crate::storage::Blob;

/// The column that gives each new root row of a merge its place in source order.
pub const ORDER: &str = "_freshet_order";

pub struct Target<'a> {
    pub load: &'a TableLoad,
    pub rules: &'a WriteRules,
    pub is_root: bool,
    /// The table's columns as they are, if it exists, and once it has the package.
    pub before: Option<Vec<Column>>,
    pub columns: Vec<Column>,
    pub record: Record,
}

impl<'a> Target<'a> {
    /// None if another writer has given a column another type.
    pub fn open(
        session: &Session,
        catalog: &Catalog,
        (resource, load): (&'a ResourceLoad, &'a TableLoad),
        is_structured: bool,
    ) -> Result<Option<Self>> {
        let (rules, is_root, mut before) = (&resource.write, load.name == resource.name, None);
        if let Some(fields) = catalog.fields(session, &load.name)? {
            for field in &fields {
                let name = &field.column.name;
                if let Some(foreign) = &field.foreign_type
                    && load.columns.iter().any(|own| own.name.eq_ignore_ascii_case(name))
                {
                    return Err(Error::system(format!("column `{name}` is {foreign}, a type that freshet does not write"))
                        .with_hint("change the column's type, or give the source's column another name with `rename`"));
                }
            }
            let stored = catalog.describe(&load.name, &fields, "");
            stored.check_writable(rules)?;
            before = Some(stored.schema.columns);
        }
        let stored = before.as_deref().unwrap_or_default();
        let Some(mut columns) = union(stored, &load.columns) else { return Ok(None) };
        if is_root && before.is_none() {
            columns.sort_by_key(|column| rules.rank(&column.name));
        }
        let record = catalog
            .record(&load.name)
            .cloned()
            .unwrap_or(Record { is_structured, ..Record::default() });
        Ok(Some(Self { load, rules, is_root, before, columns, record }))
    }

    /// The columns that are new, or have new fields.
    pub fn added(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !self.before.iter().flatten().any(|own| own == *column))
    }

    /// Makes just what the table still lacks.
    pub fn migrate(&self, session: &Session) -> Result<()> {
        let (dialect, table, is_structured) =
            (session.dialect, session.table(&self.load.name), self.record.is_structured);
        let Some(before) = &self.before else {
            let columns = definitions(dialect, &self.columns, is_structured);
            return session.run(&format!("CREATE TABLE {table} ({columns})")).map(drop);
        };
        for Column { name, data_type, .. } in self.added() {
            let (column, wanted) = (dialect.name(name), dialect.sql_type(data_type, is_structured));
            let change = match before.iter().find(|own| own.name == *name) {
                None => format!("ADD COLUMN {column} {wanted}"),
                Some(own) if dialect.sql_type(&own.data_type, is_structured) == wanted => continue,
                Some(_) => format!("ALTER COLUMN {column} SET DATA TYPE {wanted}"),
            };
            session.run(&format!("ALTER TABLE {table} {change}"))?;
        }
        Ok(())
    }

    /// The table's record once it has its columns, and the job's package if one is given.
    pub fn record_with(&self, package: Option<(&str, u64)>) -> Record {
        let mut record = Record { columns: self.columns.clone(), ..self.record.clone() };
        if let Some((job, number)) = package {
            let keeps_history = self.is_root && self.rules.disposition == WriteDisposition::Scd2;
            record.valid_to = self.rules.stamps.valid_to.clone().filter(|_| keeps_history);
            record.last_packages.insert(job.to_owned(), number);
            record.commits += 1;
        }
        record
    }

    /// Gives a subquery with the package's rows. `package` is its folder, and `work` one for more files.
    pub fn stage(&self, session: &Session, package: &Path, work: &Path) -> Result<String> {
        let mut files = Vec::from_iter(
            self.load.files.iter().map(|file| package.join(&self.load.name).join(&file.name)),
        );
        let (mut columns, is_merged) =
            (self.columns.clone(), self.is_root && self.rules.is_selective());
        columns.extend(is_merged.then(|| Column::new(ORDER, ColumnType::Bigint)));
        // A database need not match the fields of structs by name.
        if is_merged
            || columns.iter().any(|column| matches!(column.data_type, ColumnType::Nested(_)))
        {
            files = self.rewritten(files, &columns, &work.join(&self.load.name))?;
        }
        session.dialect.stage(session, &files, &columns, self.record.is_structured)
    }

    fn rewritten(
        &self,
        files: Vec<PathBuf>,
        columns: &[Column],
        folder: &Path,
    ) -> Result<Vec<PathBuf>> {
        let mut writer = TableWriter::new(folder.to_owned(), String::new(), Layout::REWRITABLE);
        writer.set_columns(columns.to_vec())?;
        let mut places =
            self.load.source_order.iter().flat_map(|&(rows, first)| first..first + rows);
        for batch in
            read_parquet(files.into_iter().map(Blob::Local).collect(), schema_of(&self.columns))
        {
            let (_, mut arrays, rows) = batch?.into_parts();
            if columns.len() > arrays.len() {
                let places = places.by_ref().take(rows).map(|place| place as i64);
                arrays.push(
                    Arc::new(Int64Array::from_iter_values(Vec::from_iter(places))) as ArrayRef
                );
            }
            writer.append_arrays(&arrays)?;
        }
        Ok(writer.finish()?.into_iter().map(|file| folder.join(file.name)).collect())
    }

    /// `values` gives the expression for each column, and `rows` what follows FROM.
    pub fn insert(
        &self,
        session: &Session,
        values: impl Fn(&Column) -> String,
        rows: &str,
    ) -> Result<u64> {
        let (table, names) = (
            session.table(&self.load.name),
            list(&self.columns, |column| session.dialect.name(&column.name)),
        );
        session.run(&format!(
            "INSERT INTO {table} ({names}) SELECT {} FROM {rows}",
            list(&self.columns, values)
        ))
    }
}
