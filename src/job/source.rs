//! The `[source]` table, whose `type` says which keys it and the resources take.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::hint::HintKeys;
use super::place::PlaceKeys;
use super::{Edge, Incremental, ResourceKeys};
use crate::error::{Error, Result};
use crate::state::{RELATIONS, Relation};
use crate::storage::Location;

#[derive(Debug, Clone)]
pub enum SourceConfig {
    /// The files of a folder that match each resource's glob.
    Folder(Location),
    /// Files named on the command line.
    Files(Vec<PathBuf>),
    /// A copy of standard input, which is new each time.
    Piped(PathBuf),
    Lineage,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(tag = "type", content = "with", rename_all = "snake_case")]
pub(super) enum SourceKeys {
    Filesystem(Box<PlaceKeys>),
    Lineage(NoKeys),
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NoKeys {}

/// Moves the keys beside `type` into a table after it. Read in that order, they keep their lines.
pub(super) fn set_type_apart(source: &mut Spanned<DeValue>) {
    let span = source.span();
    if let DeValue::Table(keys) = source.get_mut() {
        let mut apart = DeTable::from_iter(keys.remove_entry("type"));
        let rest = DeValue::Table(std::mem::take(keys));
        apart.insert(Spanned::new(span.clone(), "with".into()), Spanned::new(span, rest));
        *keys = apart;
    }
}

impl SourceKeys {
    pub fn validate(self, project: &Path) -> Result<SourceConfig> {
        match self {
            Self::Filesystem(place) => place.locate(project).map(SourceConfig::Folder),
            Self::Lineage(_) => Ok(SourceConfig::Lineage),
        }
    }
}

impl SourceConfig {
    pub fn has_files(&self) -> bool {
        matches!(self, Self::Folder(_) | Self::Files(_) | Self::Piped(_))
    }

    /// Refuses the keys of other sources, and sets those that follow from this one.
    pub(super) fn complete(&self, resources: &mut BTreeMap<String, ResourceKeys>) -> Result<()> {
        if matches!(self, Self::Lineage) && resources.is_empty() {
            resources.extend(
                RELATIONS
                    .iter()
                    .map(|relation| (relation.name.to_owned(), ResourceKeys::default())),
            );
        }
        for (name, keys) in resources.iter_mut().filter(|_| !self.has_files()) {
            if let Some(key) = keys.file_key() {
                return Err(Error::usage(format!(
                    "resource `{name}`: `{key}` is for a source of files"
                )));
            }
            keys.glob = Some(String::new());
            if let Some(relation) = RELATIONS.iter().find(|relation| relation.name == name) {
                keys.columns.extend(relation.columns().map(|(name, data_type, _)| {
                    ((*name).to_owned(), HintKeys::of_type(data_type))
                }));
                keys.column_order.0 =
                    relation.columns().map(|(name, ..)| (*name).to_owned()).collect();
                keys.incremental = Some(Incremental {
                    cursor_path: Relation::CURSOR.to_owned(),
                    range_start: Some(Edge::Open),
                    ..Incremental::default()
                });
            }
        }
        Ok(())
    }
}
