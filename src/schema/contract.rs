use schemars::JsonSchema;
use serde::Deserialize;

/// What happens when data would change the schema in one way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Evolve,
    Freeze,
    DiscardRow,
    DiscardValue,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Contract {
    /// A new table.
    pub tables: Mode,
    /// A new column in a table that an earlier run made.
    pub columns: Mode,
    /// A new variant column.
    pub data_type: Mode,
}

impl Contract {
    pub fn all(mode: Mode) -> Self {
        Self { tables: mode, columns: mode, data_type: mode }
    }

    pub fn discards(&self) -> bool {
        [self.tables, self.columns, self.data_type]
            .iter()
            .any(|mode| matches!(mode, Mode::DiscardRow | Mode::DiscardValue))
    }

    /// Whether a row can be dropped after some of its values were taken.
    pub fn discards_rows(&self) -> bool {
        self.columns == Mode::DiscardRow || self.data_type == Mode::DiscardRow
    }
}
