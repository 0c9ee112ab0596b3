//! Notes on records that are loaded as the job says, though not as its author may expect.

use std::collections::{BTreeMap, BTreeSet};

use super::rows::Rows;
use crate::format::Chunk;
use crate::job::Resource;
use crate::schema::{ColumnType, Family, Table, variant_owner};
use crate::words::count;

/// How many values went to each variant column, as `table.column`.
pub type Misfits = BTreeMap<String, u64>;

/// A file with other names for everything would leave all of the table's columns null.
pub fn notice_stranger(rows: &Rows, chunk: &Chunk, before: &Family) {
    let (Rows { family, cells, context, .. }, file) = (rows, &chunk.file);
    let resource = context.task.resource;
    let Some(root) = before.find_table(&resource.table).filter(|_| file.is_landed()) else {
        return;
    };
    let is_data = |&id: &usize| {
        let name = &family.column(id).name;
        !resource.reserves(name) && !resource.derives(name) && variant_owner(name).is_none()
    };
    let (old, new) = family.tables()[root].columns.split_at(before.tables()[root].columns.len());
    let is_shared = match chunk.records.names() {
        Some(names) => {
            names.iter().any(|name| before.find_column(root, &resource.column_of(name)).is_some())
        }
        None => old.iter().any(|id| is_data(id) && cells[*id].values() > 0),
    };
    if !is_shared && old.iter().any(is_data) && new.iter().any(is_data) {
        let note = format!(
            "{} shares no column with `{}`; if its names stand for the table's, map them with `rename` and run with --full-refresh",
            file.name, resource.table
        );
        context.study.note(&format!("stranger {}", file.name), note);
    }
}

pub fn count_misfits(Rows { family, cells, .. }: &Rows, misfits: &mut Misfits) {
    for table in family.tables() {
        for &id in &table.columns {
            let (name, values) = (&family.column(id).name, cells[id].values() as u64);
            if values > 0 && variant_owner(name).is_some() {
                *misfits.entry(format!("{}.{name}", table.name)).or_default() += values;
            }
        }
    }
}

pub fn on_misfits(
    family: &Family,
    misfits: &Misfits,
    origins: &BTreeSet<[String; 3]>,
) -> Vec<String> {
    let note = |table: &String, name: &String| {
        let (values, column) = (misfits.get(&format!("{table}.{name}"))?, variant_owner(name)?);
        // A source may have such a column of its own.
        let is_given = origins.iter().any(|[owner, own, _]| owner == table && own == name);
        (!is_given).then(|| {
            format!(
                "{table}: {} did not fit the type of `{column}`, and went to `{name}`; read both columns, or change the type as docs/tables.md says",
                count(*values, "value")
            )
        })
    };
    let columns =
        family.tables().iter().flat_map(|table| table.columns.iter().map(move |&id| (table, id)));
    columns.filter_map(|(table, id)| note(&table.name, &family.column(id).name)).collect()
}

/// On the columns by which the job puts records in order.
pub fn on_order(resource: &Resource, root: &Table, family: &Family) -> Vec<String> {
    let column = |name: &String| {
        root.columns
            .iter()
            .map(|&id| family.column(id))
            .find(|column| resource.naming.normalize(&column.name) == *name)
    };
    let ordered = resource
        .write
        .range
        .iter()
        .chain(resource.incremental.iter().map(|keys| &keys.cursor_path));
    let texts = ordered.filter(|name| {
        root.is_new && column(name).is_some_and(|column| column.data_type == ColumnType::Text)
    });
    let texts = texts.map(|name| format!("{}: `{name}` is text, so \"9\" counts as later than \"10\"; a `data_type` would change that", root.name));
    let unsorted = resource.write.dedup_sort.iter().filter(|name| column(name).is_none());
    texts
        .chain(
            unsorted.map(|name| {
                format!("{}: no record has the `dedup_sort` column `{name}`", root.name)
            }),
        )
        .collect()
}
