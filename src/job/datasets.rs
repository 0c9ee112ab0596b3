//! The datasets that a project's files declare.

use serde::Deserialize;

use super::destination::DestinationKeys;
use super::project::shared;
use super::{DestinationConfig, Project, WordOr, toml_file};
use crate::error::{At, Error, Result};

#[derive(Default)]
pub struct Datasets {
    pub declared: Vec<Declared>,
    /// Each destination that cannot be used, with its dataset as it is written.
    pub faults: Vec<(Option<String>, Error)>,
}

pub struct Declared {
    /// The job, or the name in `freshet.toml`.
    pub owner: String,
    pub config: DestinationConfig,
}

impl Project {
    pub(crate) fn datasets(&self) -> Datasets {
        let named = self.settings.destinations.iter().map(|(name, keys)| {
            let config = keys.clone().validate(&self.root).at(format!("destination `{name}`"));
            (name.clone(), Some(keys.dataset.clone()), config)
        });
        let of_jobs = self.job_names().unwrap_or_default().into_iter().map(|job| {
            let (dataset, file) = (&mut None, format!("jobs/{job}.toml"));
            let config = self.destination_of(&job, dataset).at(file);
            (job, dataset.take(), config)
        });
        let mut datasets = Datasets::default();
        for (owner, dataset, config) in named.chain(of_jobs) {
            match config {
                Ok(config) => datasets.declared.push(Declared { owner, config }),
                Err(error) => datasets.faults.push((dataset, error)),
            }
        }
        datasets
    }

    /// It reads that key alone, so the secrets of the job's source need not be set.
    fn destination_of(&self, job: &str, dataset: &mut Option<String>) -> Result<DestinationConfig> {
        #[derive(Deserialize)]
        struct Keys {
            destination: WordOr<String, DestinationKeys>,
        }
        let text = toml_file::text_of(&self.job_file(job))?;
        let mut keys: toml::Table =
            text.parse().map_err(|error: toml::de::Error| Error::usage(error.message()))?;
        keys.retain(|key, _| key == "destination");
        *dataset =
            keys.get("destination").and_then(|own| Some(own.get("dataset")?.as_str()?.to_owned()));
        let (keys, _): (Keys, _) =
            toml_file::parse(&self.root, "destination", &keys.to_string(), |_| {})?;
        shared("destinations", keys.destination, &self.settings.destinations)?.validate(&self.root)
    }
}
