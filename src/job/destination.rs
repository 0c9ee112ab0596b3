//! The `[destination]` table, whose `type` says which keys it takes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::place::{local_path, locate};
use super::{FileLayout, Product, Resource, WarehouseConfig, WriteDisposition, check_name};
use crate::error::{At, Error, Result};
use crate::fabric::notebook;
use crate::storage::{Access, Credentials, Location, Secret};

#[derive(Debug, Clone)]
pub struct DestinationConfig {
    pub place: Place,
    pub dataset: String,
    /// The lakehouse schema in which the tables show.
    pub schema: String,
    pub shortcuts: bool,
    pub sql_refresh: SqlRefresh,
    pub upkeep: bool,
}

/// What holds the datasets.
#[derive(Debug, Clone)]
pub enum Place {
    Delta(Location),
    Files(Location, Arc<FilesConfig>),
    Warehouse(Arc<WarehouseConfig>),
}

#[derive(Debug)]
pub struct FilesConfig {
    pub format: FileFormat,
    pub codec: Codec,
    pub layout: FileLayout,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileFormat {
    #[default]
    Parquet,
    Jsonl,
    Csv,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Codec {
    None,
    Snappy,
    Gzip,
    Zstd,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SqlRefresh {
    #[default]
    OnSchemaChange,
    Always,
    Never,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DestinationKeys {
    /// By default "delta".
    #[serde(rename = "type", default)]
    kind: Kind,
    /// A folder, a cloud URL or a database.
    url: Secret,
    /// A folder below the URL, or a schema of the database.
    pub dataset: String,
    /// For a cloud URL.
    pub credentials: Option<Credentials>,
    /// The Azure storage account, if the URL does not name it.
    account: Option<String>,
    /// The S3 bucket's region.
    region: Option<String>,
    /// In place of the store's usual address.
    endpoint: Option<Url>,
    /// In place of the Fabric API's usual address.
    api_endpoint: Option<Url>,
    /// The lakehouse schema in which the tables show. By default the dataset.
    schema: Option<String>,
    /// Whether tables in a lakehouse's Files get shortcuts in Tables. By default true.
    shortcuts: Option<bool>,
    /// When a lakehouse's SQL endpoint is refreshed. By default "on_schema_change".
    sql_refresh: Option<SqlRefresh>,
    /// With false, compaction and vacuum are left to `freshet maintain`.
    upkeep: Option<bool>,
    /// For plain files. By default "parquet".
    file_format: Option<FileFormat>,
    /// For plain files. By default "snappy" for Parquet, and otherwise "gzip".
    compression: Option<Codec>,
    /// The path of a plain file in the dataset. By default
    /// "{table_name}/{load_id}.{file_id}.{ext}".
    layout: Option<String>,
    /// More names for the layout, each with its text.
    extra_placeholders: Option<BTreeMap<String, String>>,
    /// The path or the name of the ADBC driver.
    driver: Option<String>,
    /// The driver's own settings.
    options: Option<BTreeMap<String, Secret>>,
    /// For Snowflake: new tables get structured columns in place of VARIANT.
    use_nested_types: Option<bool>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
    #[default]
    Delta,
    Filesystem,
    Duckdb,
    Snowflake,
}

impl DestinationConfig {
    /// Its `type` in the job file.
    pub fn type_name(&self) -> &'static str {
        match &self.place {
            Place::Delta(_) => "delta",
            Place::Files(..) => "filesystem",
            Place::Warehouse(own) if own.product == Product::DuckDb => "duckdb",
            Place::Warehouse(_) => "snowflake",
        }
    }

    /// As the job names it. In a lakehouse's Tables/, the tables may lie elsewhere.
    pub fn dataset_location(&self) -> Option<Location> {
        match &self.place {
            Place::Delta(root) | Place::Files(root, _) => Some(root.join(&self.dataset)),
            Place::Warehouse(_) => None,
        }
    }

    /// One spelling for each dataset, with no secret.
    pub fn dataset_url(&self) -> String {
        match &self.place {
            Place::Delta(root) | Place::Files(root, _) => root.join(&self.dataset).url(),
            Place::Warehouse(config) => format!("{}/{}", config.url, self.dataset),
        }
    }

    pub fn is_in_lakehouse_tables(&self) -> bool {
        matches!(&self.place, Place::Delta(root) if is_lakehouse_tables(root))
    }

    pub(super) fn check_job(&self, job: &str) -> Result<()> {
        let Place::Files(_, files) = &self.place else { return Ok(()) };
        files.layout.check_job(job).at("`layout`")
    }

    /// Refuses the ways to write that this destination does not have.
    pub fn check_resource(&self, resource: &Resource) -> Result<()> {
        let write = &resource.write;
        let (problem, hint) = match &self.place {
            Place::Delta(_) => return Ok(()),
            _ if !write.partition_by.is_empty() || write.deletion_vectors => {
                ("`partition_by` and `deletion_vectors` are for Delta tables", "drop the key")
            }
            Place::Files(..) if write.is_selective() => (
                "plain files can be appended to or replaced whole, but not merged into",
                "use a destination of the type delta, duckdb or snowflake",
            ),
            Place::Files(_, files)
                if write.disposition == WriteDisposition::Append && files.layout.repeats() =>
            {
                (
                    "the `layout` gives two loads the same file name, so an append would overwrite rows",
                    "put {load_id} into it, as in \"{table_name}/{load_id}.{file_id}.{ext}\"",
                )
            }
            _ => return Ok(()),
        };
        Err(Error::usage(problem).with_hint(hint))
    }
}

impl FilesConfig {
    pub fn extension(&self) -> String {
        let format = match self.format {
            FileFormat::Parquet => return "parquet".to_owned(),
            FileFormat::Jsonl => "jsonl",
            FileFormat::Csv => "csv",
        };
        match self.codec {
            Codec::Gzip => format!("{format}.gz"),
            Codec::Zstd => format!("{format}.zst"),
            Codec::None | Codec::Snappy => format.to_owned(),
        }
    }
}

impl DestinationKeys {
    pub fn at(url: &str) -> Self {
        Self { url: Secret(url.to_owned()), dataset: "main".to_owned(), ..Self::default() }
    }

    pub fn validate(mut self, project: &Path) -> Result<DestinationConfig> {
        check_name("dataset", &self.dataset)?;
        self.check_keys()?;
        let place = match self.kind {
            Kind::Delta => Place::Delta(self.root(project)?),
            Kind::Filesystem => {
                let root = self.root(project)?;
                if is_lakehouse_tables(&root) {
                    return Err(Error::usage("a lakehouse's Tables/ is for Delta tables")
                        .with_hint("give a `url` under Files/"));
                }
                Place::Files(root, self.files()?.into())
            }
            Kind::Duckdb => self.warehouse(Product::DuckDb, project)?,
            Kind::Snowflake => {
                let has_nested_types = self.use_nested_types.unwrap_or(false);
                self.warehouse(Product::Snowflake { has_nested_types }, project)?
            }
        };
        Ok(DestinationConfig {
            place,
            schema: self.schema.unwrap_or_else(|| self.dataset.clone()),
            dataset: self.dataset,
            shortcuts: self.shortcuts.unwrap_or(true),
            sql_refresh: self.sql_refresh.unwrap_or_default(),
            upkeep: self.upkeep.unwrap_or(true),
        })
    }

    fn check_keys(&self) -> Result<()> {
        let delta = (self.kind == Kind::Delta, "delta");
        let files = (self.kind == Kind::Filesystem, "filesystem");
        let store = (delta.0 || files.0, "delta or filesystem");
        let warehouse = (!store.0, "duckdb or snowflake");
        let snowflake = (self.kind == Kind::Snowflake, "snowflake");
        let owners = [
            ("credentials", self.credentials.is_some(), store),
            ("account", self.account.is_some(), store),
            ("region", self.region.is_some(), store),
            ("endpoint", self.endpoint.is_some(), store),
            ("api_endpoint", self.api_endpoint.is_some(), store),
            ("schema", self.schema.is_some(), delta),
            ("shortcuts", self.shortcuts.is_some(), delta),
            ("sql_refresh", self.sql_refresh.is_some(), delta),
            ("upkeep", self.upkeep.is_some(), delta),
            ("file_format", self.file_format.is_some(), files),
            ("compression", self.compression.is_some(), files),
            ("layout", self.layout.is_some(), files),
            ("extra_placeholders", self.extra_placeholders.is_some(), files),
            ("driver", self.driver.is_some(), warehouse),
            ("options", self.options.is_some(), warehouse),
            ("use_nested_types", self.use_nested_types.is_some(), snowflake),
        ];
        match owners.into_iter().find(|(_, is_set, (is_own, _))| *is_set && !is_own) {
            Some((key, _, (_, owner))) => {
                Err(Error::usage(format!("`{key}` is for a destination of the type {owner}")))
            }
            None => Ok(()),
        }
    }

    fn root(&mut self, project: &Path) -> Result<Location> {
        let (mut url, mut credentials) = (self.url.0.clone(), self.credentials.take());
        if let Some(lakehouse) =
            local_path(&url, project)?.map_or(Ok(None), |path| notebook::url_of(&path))?
        {
            (url, credentials) = (lakehouse, credentials.or(Some(Credentials::FabricNotebook {})));
        }
        let access = Access {
            account: self.account.take(),
            region: self.region.take(),
            endpoint: self.endpoint.take(),
            api_endpoint: self.api_endpoint.take(),
        };
        let root = locate(&url, access, credentials, project)?;
        match root.as_onelake().and_then(|cloud| cloud.item().1.strip_prefix("Tables/")) {
            Some(below) => {
                Err(Error::usage("Fabric would not find tables that deep under Tables/")
                    .with_hint(format!("end the `url` with Tables, and set schema = {below:?}")))
            }
            None => Ok(root),
        }
    }

    fn files(&mut self) -> Result<FilesConfig> {
        let format = self.file_format.unwrap_or_default();
        let codec = match (format, self.compression) {
            (FileFormat::Parquet, codec) => codec.unwrap_or(Codec::Snappy),
            (_, Some(Codec::Snappy)) => {
                return Err(
                    Error::usage("`snappy` is for Parquet").with_hint("use gzip, zstd or none")
                );
            }
            (_, codec) => codec.unwrap_or(Codec::Gzip),
        };
        let extra = self.extra_placeholders.take().unwrap_or_default();
        let layout = FileLayout::new(self.layout.as_deref(), &extra).at("`layout`")?;
        Ok(FilesConfig { format, codec, layout })
    }

    fn warehouse(&mut self, product: Product, project: &Path) -> Result<Place> {
        let (driver, options) = (self.driver.take(), self.options.take().unwrap_or_default());
        Ok(Place::Warehouse(
            WarehouseConfig::new(product, &self.url, driver, options, project)?.into(),
        ))
    }
}

fn is_lakehouse_tables(root: &Location) -> bool {
    root.as_onelake().is_some_and(|cloud| cloud.item().1 == "Tables")
}
