//! What makes a dataset's tables show in a Fabric lakehouse.

use crate::error::Result;
use crate::fabric::Lakehouse;
use crate::job::DestinationConfig;
use crate::storage::Storage;

pub struct Publisher {
    lakehouse: Lakehouse,
    tables: Storage,
    schema: String,
    makes_shortcuts: bool,
}

impl Publisher {
    pub(super) fn of(tables: &Storage, config: &DestinationConfig) -> Option<Self> {
        Some(Self {
            lakehouse: Lakehouse::of(tables)?,
            tables: tables.clone(),
            schema: config.schema.clone(),
            makes_shortcuts: config.shortcuts && !config.is_in_lakehouse_tables(),
        })
    }

    /// Gives the path of the table's shortcut if that was missing. Unless it only checks, it is made.
    pub fn expose(&self, table: &str, only_checks: bool) -> Result<Option<String>> {
        let location = self.tables.location.join(table);
        let Some(target) = location.as_onelake().filter(|_| self.makes_shortcuts) else {
            return Ok(None);
        };
        let folder = self.lakehouse.tables_folder(&self.schema)?;
        let was_missing = match only_checks {
            true => !self.lakehouse.has_shortcut(&folder, table, target)?,
            false => self.lakehouse.add_shortcut(&folder, table, target)?,
        };
        Ok(was_missing.then(|| format!("{folder}/{table}")))
    }

    /// Gives each table of our schema that the endpoint cannot read, with the reason.
    pub fn refresh_sql(&self) -> Result<Vec<(String, String)>> {
        let bare = |(name, reason): (String, String)| {
            let bare =
                name.strip_prefix(&format!("{}.", self.schema)).or(name.strip_prefix("dbo."));
            (bare.unwrap_or(&name).to_owned(), reason)
        };
        Ok(self.lakehouse.refresh_sql()?.into_iter().map(bare).collect())
    }

    pub fn check_sql(&self) -> Result<()> {
        self.lakehouse.sql_endpoint().map(drop)
    }
}
