//! The schema of a root table and its child tables while a run adds to it.

use foldhash::HashMap;

use super::{Column, ColumnType, Inference, Naming, TableSchema};

pub type TableId = usize;
/// Counts through the columns of all tables of a family.
pub type ColumnId = usize;

/// Tables and columns are only ever added at the end, so their ids last.
#[derive(Debug, Clone, Default)]
pub struct Family {
    tables: Vec<Table>,
    table_ids: HashMap<String, TableId>,
    columns: Vec<Member>,
    /// Every step of inference since the run began, with the state before it.
    steps: Vec<(ColumnId, Inference, ColumnType)>,
    /// What earlier attempts at the same data found out, by table and column name.
    lessons: HashMap<(String, String), (Inference, ColumnType)>,
}

#[derive(Debug, Clone)]
pub struct Table {
    pub name: String,
    pub is_new: bool,
    pub columns: Vec<ColumnId>,
    column_ids: HashMap<String, ColumnId>,
}

#[derive(Debug, Clone)]
struct Member {
    table: TableId,
    column: Column,
    inference: Inference,
}

/// A point in a family's growth.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Mark {
    tables: usize,
    columns: usize,
    steps: usize,
}

impl Family {
    pub fn of_stored(stored: &[TableSchema], naming: Naming) -> Self {
        let mut family = Self::default();
        for schema in stored {
            let table = family.add_table(&schema.name);
            family.tables[table].is_new = false;
            for column in &schema.columns {
                family.add_column(table, column.clone(), Inference::Settled);
            }
            // Another writer may have spelled a name its own way, such as `Sales_Id`.
            let Table { columns, column_ids, .. } = &mut family.tables[table];
            for (&id, column) in columns.iter().zip(&schema.columns) {
                for alias in [naming.normalize(&column.name), column.name.to_lowercase()] {
                    column_ids.entry(alias).or_insert(id);
                }
            }
        }
        family
    }

    pub fn tables(&self) -> &[Table] {
        &self.tables
    }

    pub fn column_count(&self) -> usize {
        self.columns.len()
    }

    pub fn column(&self, id: ColumnId) -> &Column {
        &self.columns[id].column
    }

    pub fn inference(&self, id: ColumnId) -> Inference {
        self.columns[id].inference
    }

    pub fn find_table(&self, name: &str) -> Option<TableId> {
        self.table_ids.get(name).copied()
    }

    pub fn find_column(&self, table: TableId, name: &str) -> Option<ColumnId> {
        self.tables[table].column_ids.get(name).copied()
    }

    pub fn add_table(&mut self, name: &str) -> TableId {
        let (columns, column_ids) = Default::default();
        self.table_ids.insert(name.to_owned(), self.tables.len());
        self.tables.push(Table { name: name.to_owned(), is_new: true, columns, column_ids });
        self.tables.len() - 1
    }

    pub fn add_column(
        &mut self,
        table: TableId,
        mut column: Column,
        mut inference: Inference,
    ) -> ColumnId {
        let (id, owner) = (self.columns.len(), &mut self.tables[table]);
        if let Some(lesson) = self.lessons.get(&(owner.name.clone(), column.name.clone())) {
            (inference, column.data_type) = lesson.clone();
        }
        owner.columns.push(id);
        owner.column_ids.insert(column.name.clone(), id);
        self.columns.push(Member { table, column, inference });
        id
    }

    pub fn infer(&mut self, id: ColumnId, inference: Inference, data_type: ColumnType) {
        let member = &mut self.columns[id];
        let before = std::mem::replace(&mut member.column.data_type, data_type);
        self.steps.push((id, std::mem::replace(&mut member.inference, inference), before));
    }

    pub fn mark(&self) -> Mark {
        Mark { tables: self.tables.len(), columns: self.columns.len(), steps: self.steps.len() }
    }

    pub fn undo(&mut self, mark: Mark) {
        for (id, inference, data_type) in self.steps.drain(mark.steps..).rev() {
            (self.columns[id].inference, self.columns[id].column.data_type) =
                (inference, data_type);
        }
        for member in self.columns.drain(mark.columns..) {
            self.tables[member.table].columns.pop();
            self.tables[member.table].column_ids.remove(&member.column.name);
        }
        for table in self.tables.drain(mark.tables..) {
            self.table_ids.remove(&table.name);
        }
    }

    /// The oldest column whose type has moved since `mark`.
    pub fn oldest_retyped(&self, mark: Mark) -> Option<ColumnId> {
        let steps = self.steps[mark.steps..].iter();
        steps
            .filter(|(id, _, before)| *before != self.column(*id).data_type)
            .map(|step| step.0)
            .min()
    }

    /// Makes columns that are still to be added start from the types they reached in `attempt`.
    pub fn learn_from(&mut self, attempt: &Self) {
        self.lessons.clone_from(&attempt.lessons);
        for (id, ..) in &attempt.steps {
            let Member { table, column, inference } = &attempt.columns[*id];
            let name = (attempt.tables[*table].name.clone(), column.name.clone());
            self.lessons.insert(name, (*inference, column.data_type.clone()));
        }
    }

    pub fn schema(&self, table: TableId) -> TableSchema {
        let Table { name, columns, .. } = &self.tables[table];
        TableSchema {
            name: name.clone(),
            columns: columns.iter().map(|&id| self.column(id).clone()).collect(),
        }
    }
}
