//! Any program as a source: it prints JSON lines or Arrow IPC, or speaks the Singer protocol.

mod process;
mod singer;

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use serde_json::Value;

use super::{Fetched, Plan, PlanOptions, Source, Spool};
use crate::error::{At, Error, Result};
use crate::format::{Stream, ipc};
use crate::job::{CommandConfig, Protocol, Resource, Secrets, WordOr};
use crate::lineage::Dataset;
use crate::progress::Progress;
use process::Process;
pub use process::find_program;

/// A state is kept in a seal each time that it changes.
const MAX_STATE_BYTES: usize = 16 << 20;

pub struct Program {
    config: Arc<CommandConfig>,
    secrets: Secrets,
    /// A Singer tap's, once it is known.
    catalog: OnceLock<Option<Value>>,
}

impl Program {
    pub fn new(config: Arc<CommandConfig>, mut secrets: Secrets) -> Self {
        // Taps log their settings.
        if let Some(WordOr::Word(path)) = &config.config {
            let json = std::fs::read(config.project.join(path)).unwrap_or_default();
            secrets.add_all_named("", &serde_json::from_slice(&json).unwrap_or_default());
        }
        Self { config, secrets, catalog: OnceLock::new() }
    }

    fn process(&self) -> Process<'_> {
        Process::new(&self.config, &self.secrets)
    }

    fn read_records(&self, resource: &Resource, options: &PlanOptions) -> Result<Fetched> {
        let (mut spool, mut process) = (Spool::create(resource, options)?, self.process());
        let [state, inputs] = ["state.json", "inputs"].map(|name| spool.folder().join(name));
        std::fs::write(&state, options.stored.state.map_or("{}".to_owned(), Value::to_string))?;
        process
            .command
            .args(&resource.keys().args)
            .env("FRESHET_RESOURCE", resource.name())
            .env("FRESHET_STATE", &state)
            .env("FRESHET_INPUTS", &inputs);
        if let Some(keys) = &resource.incremental {
            let (limits, _) = options.stored.limits(keys, resource)?;
            let bounds =
                [("FRESHET_CURSOR_START", limits.start), ("FRESHET_CURSOR_END", limits.end)];
            process.command.envs(
                bounds.into_iter().filter_map(|(name, point)| Some((name, point?.to_text()))),
            );
        }
        process.run(options.progress, |piece| Ok(spool.write_all(piece)?))?;
        let path = spool.path().to_owned();
        let mut fetched = spool.finish()?;
        if let Some(stream) = arrow_stream(&path)? {
            fetched = fetched.read_as(&resource.table, stream);
        }
        let state = checked_state(&std::fs::read(state)?).at("the file $FRESHET_STATE")?;
        fetched.state = Some(state)
            .filter(|state| options.stored.state.is_some() || *state != serde_json::json!({}));
        let inputs = std::fs::read_to_string(inputs).unwrap_or_default();
        fetched.datasets = inputs
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .map(|line| self.dataset(line))
            .collect();
        Ok(fetched)
    }

    /// A line is a URL, a path, or OpenLineage's namespace and name as JSON.
    fn dataset(&self, line: &str) -> Dataset {
        let without_login = |url: &str| match url.split_once("://") {
            Some((scheme, rest)) => {
                let rest = rest
                    .rsplit_once('@')
                    .filter(|(login, _)| login.contains(':'))
                    .map_or(rest, |(_, place)| place);
                format!("{scheme}://{}", rest.split(['?', ';', '#']).next().unwrap_or(rest))
            }
            None => url.to_owned(),
        };
        let Dataset { namespace, name } = match line.parse::<Value>().and_then(Dataset::deserialize)
        {
            Ok(given) => given,
            Err(_) if line.contains("://") => Dataset::at(&without_login(line)),
            Err(_) => Dataset::at(&self.config.project.join(line).to_string_lossy()),
        };
        Dataset {
            namespace: self.secrets.hide(&without_login(&namespace)),
            name: self.secrets.hide(&name),
        }
    }
}

impl Source for Program {
    /// Its arguments may hold secrets.
    fn url(&self) -> String {
        let arguments = xxhash_rust::xxh3::xxh3_64(
            self.secrets.hide(&self.config.command.join("\0")).as_bytes(),
        );
        format!("command:{}#{:08x}", self.config.command[0], arguments as u32)
    }

    fn datasets(&self, resource: &Resource) -> Vec<Dataset> {
        let program = self.config.command[0].rsplit('/').next().unwrap_or_default();
        vec![Dataset {
            namespace: format!("command://{program}"),
            name: singer::stream_of(resource).to_owned(),
        }]
    }

    fn check(&self, resource: &Resource) -> Result<String> {
        find_program(&self.config)?;
        let program = &self.config.command[0];
        Ok(match self.config.protocol {
            Protocol::Records => format!("`{program}` is there, and was not run"),
            Protocol::Singer => {
                format!("the stream `{}` of `{program}`", singer::stream_of(resource))
            }
        })
    }

    fn describe(&self, resource: &Resource, progress: &Progress) -> Result<Resource> {
        match self.config.protocol {
            Protocol::Records => Ok(resource.clone()),
            Protocol::Singer => self.describe_stream(resource, progress),
        }
    }

    fn plan(&self, resource: &Resource, options: &PlanOptions) -> Result<Box<dyn Plan>> {
        options.progress.count_anew(0);
        Ok(Box::new(match self.config.protocol {
            Protocol::Records => self.read_records(resource, options)?,
            Protocol::Singer => self.read_stream(resource, options)?,
        }))
    }
}

fn checked_state(json: &[u8]) -> Result<Value> {
    if json.len() > MAX_STATE_BYTES {
        return Err(Error::input(format!("the state is larger than {} MB", MAX_STATE_BYTES >> 20)));
    }
    serde_json::from_slice(json)
        .map_err(|error| Error::input(format!("the state is not JSON: {error}")))
}

/// None unless the file is Arrow IPC, which no text starts like.
fn arrow_stream(path: &Path) -> Result<Option<Stream>> {
    let owned = path.to_owned();
    Ok(ipc::is_arrow(path)?.then(|| Stream(Arc::new(move || ipc::arrow_batches(&owned)))))
}

/// Runs a program whose output is of no use, such as a launcher.
pub fn run_program(config: &CommandConfig, secrets: &Secrets, progress: &Progress) -> Result<()> {
    Process::new(config, secrets).run(progress, |_| Ok(()))
}
