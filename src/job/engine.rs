//! Where a job's input is read: here, or on a Spark cluster.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{DestinationConfig, Place};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum EngineKind {
    #[default]
    Local,
    Spark,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SparkConfig {
    /// The program, and its arguments up to the application. By default spark-submit.
    pub submit: Vec<String>,
    /// How many for each resource. By default the source decides.
    pub shards: Option<NonZeroU16>,
    /// Where the executors have freshet, if it is not to be sent to them.
    pub binary: Option<String>,
    #[serde(skip)]
    pub project: PathBuf,
}

impl EngineKind {
    pub fn validate(
        self,
        keys: Option<SparkConfig>,
        destination: &DestinationConfig,
        project: &Path,
    ) -> Result<Option<Box<SparkConfig>>> {
        match (self, keys) {
            (Self::Local, None) => Ok(None),
            (Self::Local, Some(_)) => {
                Err(Error::usage("[spark] needs engine = \"spark\", above the first table"))
            }
            _ if matches!(destination.place, Place::Warehouse(_)) => Err(Error::usage(
                "Spark's workers write files, so the destination must be delta or filesystem",
            )),
            (Self::Spark, keys) => {
                let mut keys =
                    SparkConfig { project: project.to_owned(), ..keys.unwrap_or_default() };
                if keys.submit.is_empty() {
                    keys.submit.push("spark-submit".to_owned());
                }
                Ok(Some(keys.into()))
            }
        }
    }
}
