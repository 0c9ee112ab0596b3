//! The table that keeps what contracts discard. It commits with the package, and so just once.

use std::path::Path;

use super::Run;
use crate::error::Result;
use crate::format::Input;
use crate::job::{Format, Hint, Resource};
use crate::normalize::{Task, normalize};
use crate::package::{Package, ResourceLoad};
use crate::schema::ColumnType::{Bigint, Text, Timestamp};

pub const TABLE: &str = "_freshet_rejects";

impl Run<'_> {
    /// `files` hold rejects as JSON lines.
    pub(super) fn load_of_rejects<'p>(
        &self,
        files: impl Iterator<Item = &'p Path>,
        package: &Package,
    ) -> Result<ResourceLoad> {
        let texts =
            ["job", "table_name", "kind", "reason", "file", "column_name", "value", "record"]
                .map(|name| (name, Text));
        let columns = [("rejected_at", Timestamp), ("line", Bigint)].into_iter().chain(texts);
        let hints = columns.map(|(name, data_type)| Hint {
            column: name.to_owned(),
            data_type: Some(data_type),
            nullable: true,
        });
        let resource = &Resource::internal(TABLE, hints.collect())?;
        let input = |path: &Path| {
            Ok(Input::new(TABLE.to_owned(), path.to_owned(), Format::Jsonl, path.metadata()?.len()))
        };
        let (inputs, folder) =
            (files.map(input).collect::<Result<Vec<_>>>()?, self.folder_of(package));
        let stored = self.destination.table(TABLE, &package.job)?;
        stored.iter().try_for_each(|stored| stored.check_writable(&resource.write))?;
        let stored = Vec::from_iter(stored.map(|stored| stored.schema));
        let normalized = normalize(&Task {
            stored: &stored,
            folder: Some(&folder),
            ..self.task(resource, &inputs, package)
        })?;
        Ok(ResourceLoad {
            tables: normalized.tables.into_iter().map(|(table, _)| table).collect(),
            ..ResourceLoad::of(resource)
        })
    }
}
