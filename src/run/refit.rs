//! Writes a table's sealed files again, for the types that another writer has given it meanwhile.

use super::Run;
use crate::error::Result;
use crate::format::Input;
use crate::job::{Format, Hint, Resource};
use crate::normalize::{Task, Tuning, normalize};
use crate::package::{Package, TableLoad};
use crate::schema::{ColumnType, TableSchema};

impl Run<'_> {
    /// Values are converted, or go to variants, as they would have in a later run.
    pub(super) fn refit(
        &self,
        package: &Package,
        table: &TableLoad,
        mut stored: TableSchema,
    ) -> Result<TableLoad> {
        // Parquet gives JSON back as text, so those columns pass as text and get their type again.
        let is_json = |name: &str| {
            table.columns.iter().any(|own| own.name == name && own.data_type == ColumnType::Json)
        };
        for column in stored
            .columns
            .iter_mut()
            .filter(|column| column.data_type == ColumnType::Json && is_json(&column.name))
        {
            column.data_type = ColumnType::Text;
        }
        let missing = table.columns.iter().filter(|own| {
            stored.columns.iter().all(|column| !column.name.eq_ignore_ascii_case(&own.name))
        });
        let as_read = |data_type: &ColumnType| {
            Some(ColumnType::from_arrow(&data_type.to_arrow(), &str::to_owned))
        };
        let hints = missing
            .map(|own| Hint {
                column: own.name.clone(),
                data_type: as_read(&own.data_type),
                nullable: true,
            })
            .collect();
        let resource = Resource::internal(&table.name, hints)?;
        let mut inputs = Vec::new();
        for file in &table.files {
            let path = self.destination.fetch(&table.name, file, &self.workshop(package).folder)?;
            inputs.push(Input::new(file.name.clone(), path, Format::Parquet, file.size));
        }
        let folder = self.folder_of(package).join("_freshet_refit");
        // One thread keeps the rows in their order.
        let (stored, tuning) = (&[stored], Tuning { threads: 1, ..self.options.tuning });
        let task = self.task(&resource, &inputs, package);
        let normalized = normalize(&Task {
            stored,
            tuning,
            folder: Some(&folder),
            is_normalized: true,
            ..task
        })?;
        let mut refitted =
            normalized.tables.into_iter().next().map_or_else(|| table.clone(), |(table, _)| table);
        for column in refitted
            .columns
            .iter_mut()
            .filter(|column| column.data_type == ColumnType::Text && is_json(&column.name))
        {
            column.data_type = ColumnType::Json;
        }
        (refitted.source_order, refitted.origins) =
            (table.source_order.clone(), table.origins.clone());
        self.destination.upload(&[&refitted], &folder)?;
        Ok(refitted)
    }
}
