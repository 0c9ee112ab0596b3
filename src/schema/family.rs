//! The schema of a root table and its child tables while a run adds to it.

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::{Column, ColumnType, Inference, Naming, Shape, TableSchema, is_variant_of};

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
    /// Set for an inner table, which holds the fields or elements of a nested column.
    pub shape: Option<Shape>,
    /// A hash of the name.
    pub seed: u64,
    pub columns: Vec<ColumnId>,
    column_ids: HashMap<String, ColumnId>,
}

#[derive(Debug, Clone)]
struct Member {
    table: TableId,
    column: Column,
    inference: Inference,
    inner: Option<TableId>,
    seed: u64,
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
        }
        // Another writer may have spelled a name its own way, such as `Sales_Id`.
        for (id, Member { table, column, .. }) in family.columns.iter().enumerate() {
            // `__created_at` is an audit column, and `created_at` is not.
            let normal = Some(&column.name).filter(|name| !name.starts_with("__"));
            for alias in normal
                .map(|name| naming.normalize(name))
                .into_iter()
                .chain([column.name.to_lowercase()])
            {
                family.tables[*table].column_ids.entry(alias).or_insert(id);
            }
        }
        family
    }

    pub fn tables(&self) -> &[Table] {
        &self.tables
    }

    pub fn real_tables(&self) -> impl Iterator<Item = (TableId, &Table)> {
        self.tables.iter().enumerate().filter(|(_, table)| table.shape.is_none())
    }

    pub fn inner(&self, id: ColumnId) -> Option<TableId> {
        self.columns[id].inner
    }

    /// A hash of the column's name.
    pub fn seed(&self, id: ColumnId) -> u64 {
        self.columns[id].seed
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

    /// Whether its type may still move.
    pub fn is_open(&self, id: ColumnId) -> bool {
        self.inference(id).is_open()
    }

    /// The type that a column will have when it is added, if an earlier attempt found that out.
    pub fn lesson(&self, table: TableId, name: &str) -> Option<&ColumnType> {
        let lesson = self.lessons.get(&(self.tables[table].name.clone(), name.to_owned()));
        lesson.map(|(_, data_type)| data_type)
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
        let (name, seed) = (name.to_owned(), xxh3_64(name.as_bytes()));
        self.tables.push(Table { name, is_new: true, shape: None, seed, columns, column_ids });
        self.tables.len() - 1
    }

    pub fn add_column(
        &mut self,
        table: TableId,
        mut column: Column,
        mut inference: Inference,
    ) -> ColumnId {
        let (id, owner) = (self.columns.len(), &mut self.tables[table]);
        if let Some((state, taught)) = self.lessons.get(&(owner.name.clone(), column.name.clone()))
        {
            let with_own_parts = taught.parts().and_then(|_| column.data_type.union(taught));
            (inference, column.data_type) =
                (*state, with_own_parts.unwrap_or_else(|| taught.clone()));
        }
        owner.columns.push(id);
        owner.column_ids.insert(column.name.clone(), id);
        let (name, is_new) = (format!("{}.{}", owner.name, column.name), owner.is_new);
        let inner = column.data_type.parts().map(|(shape, _)| {
            let inner = self.add_table(&name);
            (self.tables[inner].shape, self.tables[inner].is_new) = (Some(shape), is_new);
            inner
        });
        let (data_type, seed) = (column.data_type.clone(), xxh3_64(column.name.as_bytes()));
        self.columns.push(Member { table, column, inference, inner, seed });
        self.graft(id, &data_type);
        id
    }

    /// Adds the fields of `data_type` that a nested column lacks.
    pub fn graft(&mut self, id: ColumnId, data_type: &ColumnType) {
        let Some((inner, (_, parts))) = self.inner(id).zip(data_type.parts()) else { return };
        for part in parts {
            match self.find_column(inner, &part.name) {
                Some(known) => self.graft(known, &part.data_type),
                None => drop(self.add_column(inner, part, Inference::Settled)),
            }
        }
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

    /// This family with the types that `attempt` has given its columns, if each that moved is flat, has no
    /// variant, and went from whole numbers to doubles. Its earlier values are then the same in either type.
    pub fn widened_as(&self, attempt: &Self) -> Option<Self> {
        let mut widened = self.clone();
        for (id, _, before) in &attempt.steps[self.steps.len()..] {
            let Some(Member { table, column, .. }) = self.columns.get(*id) else { continue };
            let (Table { shape, columns, .. }, reached) =
                (&self.tables[*table], &attempt.column(*id).data_type);
            let is_variant =
                |&other: &ColumnId| is_variant_of(&self.column(other).name, &column.name);
            match (before, reached) {
                _ if before == reached => {}
                (ColumnType::Bigint, ColumnType::Double)
                    if shape.is_none() && !columns.iter().any(is_variant) =>
                {
                    widened.infer(*id, attempt.inference(*id), ColumnType::Double)
                }
                _ => return None,
            }
        }
        Some(widened)
    }

    /// Makes columns that are still to be added start from the types they reached in `attempt`.
    pub fn learn_from(&mut self, attempt: &Self) {
        self.lessons.clone_from(&attempt.lessons);
        for (id, ..) in &attempt.steps {
            let Member { table, column, inference, .. } = &attempt.columns[*id];
            let name = (attempt.tables[*table].name.clone(), column.name.clone());
            self.lessons.insert(name, (*inference, column.data_type.clone()));
        }
    }

    /// Makes a column start from this type, if it is added.
    pub fn learn(
        &mut self,
        table: &str,
        column: &str,
        inference: Inference,
        data_type: ColumnType,
    ) {
        self.lessons.insert((table.to_owned(), column.to_owned()), (inference, data_type));
    }

    /// The column with every field that it has gained.
    pub fn resolved(&self, id: ColumnId) -> Column {
        let mut column = self.column(id).clone();
        if let Some((inner, shape)) =
            self.inner(id).and_then(|inner| Some((inner, self.tables[inner].shape?)))
        {
            column.data_type = shape.of_parts(&self.columns_of(inner));
        }
        column
    }

    pub fn columns_of(&self, table: TableId) -> Vec<Column> {
        self.tables[table].columns.iter().map(|&id| self.resolved(id)).collect()
    }
}
