//! Readies a table for its first row: the table itself, its hinted and its bookkeeping columns.

use std::sync::Arc;

use super::place::{KEEP_AS_JSON, frozen};
use super::rows::{Links, Rows, TableRows};
use crate::error::{Error, Result};
use crate::job::WriteDisposition;
use crate::schema::{
    Column, ColumnId, ColumnType, Inference, LIST_INDEX, LOAD_ID, Mode, PARENT_ID, ROOT_ID, ROW_ID,
    TableId, is_within,
};

const MAX_TABLES: usize = 256;
const MAX_TABLE_NAME_BYTES: usize = 255;

impl Rows<'_> {
    /// None if the contract keeps the table from being made.
    #[cold]
    pub(super) fn prepare_table(&mut self, name: &str) -> Result<Option<TableId>> {
        let found =
            self.family.find_table(name).map_or_else(|| self.add_table(name), |id| Ok(Some(id)))?;
        let Some(table) = found else { return Ok(None) };
        let (context, resource) = (self.context, self.context.task.resource);
        let mut column = |name: &str, data_type| self.insist_on(table, name, data_type);
        let mut links = Links::default();
        if name == resource.table {
            let is_only_read = |name: &str| {
                let is_read =
                    resource.transform.as_ref().is_some_and(|transform| transform.reads(name));
                is_read && !resource.choice.gives(name) && !resource.derives(name)
            };
            for hint in resource.hints.iter().filter(|hint| !is_only_read(&hint.column)) {
                hint.data_type
                    .clone()
                    .map(|data_type| column(&hint.column, data_type))
                    .transpose()?;
            }
            if context.root_has_ids {
                links.root =
                    Some([column(ROW_ID, ColumnType::Text)?, column(LOAD_ID, ColumnType::Text)?]);
            }
            let reading = &resource.reading;
            if reading.place_columns().next().is_some() && !context.task.is_normalized {
                let mut id = |name: &Option<String>, data_type| {
                    name.as_ref().map(|name| column(name, data_type)).transpose()
                };
                links.place = Some([
                    id(&reading.file_column, ColumnType::Text)?,
                    id(&reading.sheet_column, ColumnType::Text)?,
                    id(&reading.line_column, ColumnType::Bigint)?,
                ]);
            }
            for stamp in resource.write.stamps.all() {
                let id = column(stamp, ColumnType::Timestamp)?;
                links.stamps.extend(
                    resource.write.stamps.of_insert().any(|set| set == stamp).then_some(id),
                );
            }
        } else {
            links.child = Some([
                column(ROW_ID, ColumnType::Text)?,
                column(PARENT_ID, ColumnType::Text)?,
                column(LIST_INDEX, ColumnType::Bigint)?,
            ]);
            if resource.write.disposition == WriteDisposition::Merge {
                links.root_id = Some(column(ROOT_ID, ColumnType::Text)?);
            }
        }
        (self.tables[table].links, self.tables[table].demands) = (links, self.demands_of(table));
        Ok(Some(table))
    }

    fn add_table(&mut self, name: &str) -> Result<Option<TableId>> {
        let task = self.context.task;
        match task.resource.contract.tables {
            Mode::Evolve => {}
            Mode::Freeze if name == task.resource.table => {
                return Err(frozen(format!("the table `{name}` is new"), "tables"));
            }
            Mode::Freeze => {
                return self
                    .refuse(frozen(format!("the table `{name}` is new"), "tables"))
                    .map(|()| None);
            }
            Mode::DiscardRow | Mode::DiscardValue => return Ok(None),
        }
        let problem = if let Some(root) = task.other_roots.iter().find(|root| is_within(name, root))
        {
            format!("the child table `{name}` clashes with the root table `{root}`")
        } else if self.family.real_tables().count() == MAX_TABLES {
            format!("`{name}` would pass the limit of {MAX_TABLES} tables for one resource")
        } else if name.len() > MAX_TABLE_NAME_BYTES {
            format!("the table name `{name}` is longer than {MAX_TABLE_NAME_BYTES} bytes")
        } else {
            self.tables.push(TableRows::default());
            return Ok(Some(Arc::make_mut(&mut self.family).add_table(name)));
        };
        Err(Error::input(problem).with_hint(KEEP_AS_JSON))
    }

    /// A column that must exist with this type, whatever the contract says.
    fn insist_on(&mut self, table: TableId, name: &str, data_type: ColumnType) -> Result<ColumnId> {
        let Some(id) = self.family.find_column(table, name) else {
            return self.add_column(table, Column::new(name, data_type), Inference::Settled);
        };
        let stored = self.family.resolved(id).data_type;
        match stored.union(&data_type) {
            Some(union) if union == stored => {}
            Some(union) => self.graft(id, &union),
            None => {
                let table = &self.family.tables()[table].name;
                return Err(Error::input(format!(
                    "column `{name}` of `{table}` is {stored}, and cannot become {data_type}"
                ))
                .with_hint(format!("a column keeps its type, even in a full refresh; remove its `data_type`, or go on in a new column with rename = {{ {name} = \"{name}_2\" }} and give that the type")));
            }
        }
        Ok(id)
    }
}
