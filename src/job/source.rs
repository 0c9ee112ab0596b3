//! The `[source]` table, whose `type` says which keys it and the resources take.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::database::{DatabaseConfig, DatabaseKeys};
use super::hint::HintKeys;
use super::place::PlaceKeys;
use super::rest::{Endpoint, RestConfig};
use super::toml_file::WordOr;
use super::{Edge, Incremental, Project, ResourceKeys, WriteDisposition};
use crate::error::{Error, Result};
use crate::lineage::{RELATIONS, Relation};
use crate::storage::{Location, Secret};

/// The columns that carry a Delta table's changes into a merge.
pub const CHANGE_VERSION: &str = "_commit_version";
pub const CHANGE_DELETES: &str = "_commit_deleted";

#[derive(Debug, Clone)]
pub enum SourceConfig {
    /// The files of a folder that match each resource's glob.
    Folder(Location),
    /// Files named on the command line.
    Files(Vec<PathBuf>),
    /// A copy of standard input, which is new each time.
    Piped(PathBuf),
    /// With the project's folder.
    Rest(Arc<RestConfig>, PathBuf),
    Database(Arc<DatabaseConfig>),
    /// A table, or a folder of them.
    Delta(Location),
    Command(Arc<CommandConfig>),
    /// SQL over this project's datasets.
    Query(Arc<Project>),
    Lineage,
    /// A program that uses the library brings it.
    Custom,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "with", rename_all = "snake_case")]
#[schemars(!content)]
pub(super) enum SourceKeys {
    /// Files in a folder or a cloud store.
    Filesystem(Box<PlaceKeys>),
    /// A REST API.
    RestApi(Box<RestConfig>),
    /// PostgreSQL, MySQL, SQL Server or SQLite.
    SqlDatabase(Box<DatabaseKeys>),
    /// A Delta table, or a folder of them.
    Delta(Box<PlaceKeys>),
    /// A program that prints records, or a Singer tap.
    Command(Box<CommandConfig>),
    /// SQL over the project's datasets.
    Query(NoKeys),
    /// The project's own record of its runs.
    Lineage(NoKeys),
    /// A source that a Rust program implements.
    Custom(NoKeys),
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoKeys {}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandConfig {
    /// The program and each of its arguments. No shell reads them.
    pub command: Vec<String>,
    /// More environment variables.
    #[serde(default)]
    pub env: BTreeMap<String, Secret>,
    /// "records" for JSON lines or Arrow IPC, or "singer" for a tap.
    #[serde(default)]
    pub protocol: Protocol,
    /// A Singer tap's settings, or the file that holds them.
    #[schemars(with = "Option<WordOr<PathBuf, serde_json::Map<String, serde_json::Value>>>")]
    pub config: Option<WordOr<PathBuf, toml::Table>>,
    /// A Singer tap's catalog, or whether to ask the tap for one.
    #[schemars(with = "Option<serde_json::Value>")]
    pub catalog: Option<toml::Value>,
    #[serde(skip)]
    pub project: PathBuf,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    #[default]
    Records,
    Singer,
}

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
    pub fn validate(
        self,
        owner: &Project,
        has_resources: bool,
        defaults: ResourceKeys,
    ) -> Result<SourceConfig> {
        let project = owner.root.as_path();
        Ok(match self {
            Self::Filesystem(place) => SourceConfig::Folder(place.locate(project)?),
            Self::RestApi(client) => {
                SourceConfig::Rest(client.validated()?.into(), project.to_owned())
            }
            Self::SqlDatabase(keys) => {
                SourceConfig::Database(keys.validate(project, has_resources, defaults)?.into())
            }
            Self::Delta(place) => SourceConfig::Delta(place.locate(project)?),
            Self::Command(keys) if keys.command.is_empty() => {
                return Err(Error::usage("`command` is empty").with_hint(
                    "list the program and its arguments, as in [\"python3\", \"extract.py\"]",
                ));
            }
            Self::Command(keys)
                if keys.protocol != Protocol::Singer
                    && (keys.config.is_some() || keys.catalog.is_some()) =>
            {
                return Err(Error::usage("`config` and `catalog` need protocol = \"singer\""));
            }
            Self::Command(keys) => {
                SourceConfig::Command(CommandConfig { project: project.to_owned(), ..*keys }.into())
            }
            #[cfg(not(feature = "sql"))]
            Self::Query(_) => return Err(Error::without_sql()),
            #[cfg(feature = "sql")]
            Self::Query(_) => SourceConfig::Query(owner.clone().into()),
            Self::Lineage(_) => SourceConfig::Lineage,
            Self::Custom(_) => SourceConfig::Custom,
        })
    }
}

impl SourceConfig {
    pub fn has_files(&self) -> bool {
        matches!(self, Self::Folder(_) | Self::Files(_) | Self::Piped(_))
    }

    /// Whether it says what its columns are, before any record is read.
    pub fn has_schema(&self) -> bool {
        matches!(self, Self::Database(_) | Self::Delta(_) | Self::Query(_))
    }

    /// Whether it comes from the command line of `freshet load`.
    pub fn is_ad_hoc(&self) -> bool {
        matches!(self, Self::Files(_) | Self::Piped(_))
    }

    /// Whether it is read where it is, with nothing to fetch first.
    pub fn is_read_in_place(&self) -> bool {
        match self {
            Self::Folder(folder) => folder.as_local().is_some(),
            other => other.is_ad_hoc() || other.has_schema(),
        }
    }

    /// Whether it takes the source itself to tell what all the resources are.
    pub fn has_patterns(&self) -> bool {
        matches!(self, Self::Database(config) if config.patterns.is_some())
    }

    pub(super) fn usual_resources(&self) -> BTreeMap<String, ResourceKeys> {
        let relations = RELATIONS.iter().filter(|_| matches!(self, Self::Lineage));
        relations.map(|relation| (relation.name.to_owned(), ResourceKeys::default())).collect()
    }

    /// Refuses the keys of other sources, and sets those that follow from this one.
    pub fn complete(&self, name: &str, keys: &mut ResourceKeys) -> Result<()> {
        self.check_keys(keys)?;
        match self {
            Self::Rest(client, _) => keys.request = Some(Endpoint::new(name, keys, client)?.into()),
            Self::Database(_)
                if keys.query.is_some() && (keys.table.is_some() || keys.schema.is_some()) =>
            {
                return Err(Error::usage("a resource takes a `query` or a `table`, not both"));
            }
            Self::Database(_) => {
                keys.awaits_key = keys.query.is_none();
                keys.incremental.iter_mut().for_each(|cursor| cursor.may_be_late = true);
            }
            Self::Command(config) => keys.awaits_key = config.protocol == Protocol::Singer,
            Self::Delta(_) if keys.change_data_feed => follow_changes(keys)?,
            Self::Query(_) if keys.query.is_none() => {
                return Err(Error::usage("missing key `query`").with_hint(
                    "say what to store, as in query = \"SELECT * FROM bronze.orders\"",
                ));
            }
            Self::Lineage => type_relation(name, keys),
            _ => {}
        }
        if !self.has_files() {
            // It tells one job's reading from another's, and a query may hold a secret.
            let reading = (
                &keys.table,
                &keys.schema,
                &keys.query,
                &keys.stream,
                &keys.args,
                keys.request.as_ref().map(|request| &request.name),
            );
            keys.glob =
                Some(format!("{:x}", xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(&reading)?)));
        }
        Ok(())
    }

    fn check_keys(&self, keys: &ResourceKeys) -> Result<()> {
        let of_cursor =
            |is_set: fn(&Incremental) -> bool| keys.incremental.as_ref().is_some_and(is_set);
        let rest = (matches!(self, Self::Rest(..)), "the `rest_api` source");
        let database = (matches!(self, Self::Database(_)), "the `sql_database` source");
        let delta = (matches!(self, Self::Delta(_)), "the `delta` source");
        let command = (matches!(self, Self::Command(_)), "the `command` source");
        if rest.0 && keys.data_selector.is_some() {
            return Err(Error::usage("`data_selector` goes inside `endpoint`"));
        }
        let owners = [
            (
                keys.file_key().unwrap_or_default(),
                keys.file_key().is_some(),
                (self.has_files(), "a source of files"),
            ),
            ("endpoint", keys.endpoint.is_some(), rest),
            ("include_from_parent", !keys.include_from_parent.0.is_empty(), rest),
            ("selected", keys.selected.is_some(), rest),
            ("start_param", of_cursor(|cursor| cursor.start_param.is_some()), rest),
            ("end_param", of_cursor(|cursor| cursor.end_param.is_some()), rest),
            ("value_format", of_cursor(|cursor| cursor.value_format.is_some()), rest),
            (
                "row_order",
                of_cursor(|cursor| cursor.row_order.is_some()),
                (rest.0 || database.0, rest.1),
            ),
            (
                "table",
                keys.table.is_some(),
                (database.0 || delta.0, "the `sql_database` and `delta` sources"),
            ),
            ("schema", keys.schema.is_some(), database),
            (
                "query",
                keys.query.is_some(),
                (
                    database.0 || matches!(self, Self::Query(_)),
                    "the `sql_database` and `query` sources",
                ),
            ),
            ("window", of_cursor(|cursor| cursor.window.is_some()), database),
            ("change_data_feed", keys.change_data_feed, delta),
            ("args", !keys.args.is_empty(), command),
            ("stream", keys.stream.is_some(), command),
        ];
        match owners.into_iter().find(|(_, is_set, (is_own, _))| *is_set && !is_own) {
            Some((key, _, (_, owner))) => Err(Error::usage(format!("`{key}` is for {owner}"))),
            None => Ok(()),
        }
    }
}

fn follow_changes(keys: &mut ResourceKeys) -> Result<()> {
    use WriteDisposition::{Merge, Scd2};
    if !matches!(keys.write_disposition, Merge | Scd2) || keys.primary_key.0.is_empty() {
        return Err(Error::usage(
            "`change_data_feed` needs write_disposition = \"merge\" or \"scd2\", and a `primary_key`",
        ));
    }
    if keys.incremental.is_some()
        || keys.hard_delete.is_some()
        || keys.dedup_sort.is_some()
        || !keys.merge_key.0.is_empty()
    {
        return Err(Error::usage(
            "`change_data_feed` takes the place of `incremental`, `hard_delete`, `dedup_sort` and `merge_key`",
        ));
    }
    (keys.hard_delete, keys.dedup_sort) =
        (Some(CHANGE_DELETES.to_owned()), Some(format!("{CHANGE_VERSION} desc")));
    if !keys.include.0.is_empty() {
        keys.include.0.extend([CHANGE_DELETES, CHANGE_VERSION].map(str::to_owned));
    }
    if keys.write_disposition == Scd2 {
        keys.merge_key = keys.primary_key.clone();
    }
    if keys.write_disposition == Scd2
        || keys.audit_columns.0.is_some()
        || !keys.compare_exclude.0.is_empty()
    {
        keys.compare_exclude.0.push(CHANGE_VERSION.to_owned());
    }
    Ok(())
}

fn type_relation(name: &str, keys: &mut ResourceKeys) {
    let Some(relation) = RELATIONS.iter().find(|relation| relation.name == name) else { return };
    keys.columns.extend(
        relation
            .columns()
            .map(|(name, data_type, _)| ((*name).to_owned(), HintKeys::of_type(data_type))),
    );
    keys.column_order.0 = relation.columns().map(|(name, ..)| (*name).to_owned()).collect();
    keys.incremental = Some(Incremental {
        cursor_path: Relation::CURSOR.to_owned(),
        range_start: Some(Edge::Open),
        ..Incremental::default()
    });
}
