//! A project folder: `jobs/*.toml`, an optional `freshet.toml`, and the state folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::destination::DestinationKeys;
use super::engine::{EngineKind, SparkConfig};
use super::place::absolute;
use super::source::{SourceKeys, set_type_apart};
use super::toml_file::{self, WordOr};
use super::{
    DaemonSettings, DestinationConfig, Job, ResourceKeys, Secrets, Trigger, check_chain, check_name,
};
use crate::error::{At, Error, Result};

const SETTINGS_FILE: &str = "freshet.toml";

/// A folder with `jobs/*.toml` and an optional `freshet.toml`.
#[derive(Debug, Clone)]
pub struct Project {
    /// Where relative paths start.
    pub root: PathBuf,
    /// The folder for the database and staged packages.
    pub state: PathBuf,
    pub(super) settings: Settings,
    secrets: Secrets,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
    daemon: DaemonSettings,
    sources: BTreeMap<String, SourceKeys>,
    pub destinations: BTreeMap<String, DestinationKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "A freshet job")]
pub(super) struct JobKeys {
    /// When the daemon runs the job. A job without a trigger is run by hand.
    #[serde(default)]
    trigger: Trigger,
    /// Abort a stuck package, so that the next run reads its input again.
    #[serde(default)]
    auto_abort_on_terminal_error: bool,
    /// Where the input is read: here, or on a Spark cluster.
    #[serde(default)]
    engine: EngineKind,
    /// How to reach the cluster, with engine = "spark".
    spark: Option<SparkConfig>,
    /// What the job reads, or the name of a source in freshet.toml.
    source: WordOr<String, SourceKeys>,
    /// Where its tables go, or the name of a destination in freshet.toml.
    destination: WordOr<String, DestinationKeys>,
    /// Keys for all resources.
    #[serde(default)]
    resource_defaults: ResourceKeys,
    /// Each makes the root table of its name, and its child tables.
    #[serde(default)]
    resources: BTreeMap<String, ResourceKeys>,
}

impl Project {
    /// Reads `freshet.toml`. The state folder is `state` in the project, unless one is given.
    pub fn open(root: &Path, state: Option<&Path>) -> Result<Self> {
        let root = root.canonicalize().map_err(Error::usage).at(root.display())?;
        let (settings, secrets) = match root.join(SETTINGS_FILE).exists() {
            true => toml_file::read(&root, SETTINGS_FILE, prepare_settings)?,
            false => Default::default(),
        };
        let state = absolute(&root, state.unwrap_or(Path::new("state")));
        Ok(Self { root, state, settings, secrets })
    }

    pub(crate) fn daemon(&self) -> &DaemonSettings {
        &self.settings.daemon
    }

    /// The jobs that have a file, sorted.
    pub fn job_names(&self) -> Result<Vec<String>> {
        let entries = std::fs::read_dir(self.root.join("jobs")).map_err(|error| {
            Error::usage(error)
                .at(self.root.join("jobs").display())
                .with_hint("start a project with `freshet init`, or point to one with `-C DIR`")
        })?;
        let name = |entry: std::fs::DirEntry| {
            let name = entry.file_name().to_str()?.strip_suffix(".toml")?.to_owned();
            (!name.starts_with('.')).then_some(name)
        };
        let mut names: Vec<String> = entries.flatten().filter_map(name).collect();
        names.sort();
        Ok(names)
    }

    /// Reads and validates a job. `name` may also be the job's file, as a shell completes it.
    pub fn job(&self, name: &str) -> Result<Job> {
        let name = self.job_name(name)?;
        let file = format!("jobs/{name}.toml");
        self.validate(name, toml_file::read(&self.root, &file, prepare_job)?).at(file)
    }

    /// A job that has no file, from the TOML that one would hold.
    pub fn parse_job(&self, name: &str, text: &str) -> Result<Job> {
        self.validate(name, toml_file::parse(&self.root, name, text, prepare_job)?).at(name)
    }

    /// Of a job that has a file, from its name or that file's.
    pub(crate) fn job_name<'a>(&self, given: &'a str) -> Result<&'a str> {
        let name = given.trim_prefix("jobs/").trim_suffix(".toml");
        self.require_job(name).map(|()| name)
    }

    pub(crate) fn require_job(&self, name: &str) -> Result<()> {
        if !name.contains('/') && self.job_file(name).is_file() {
            return Ok(());
        }
        let hint = format!("the jobs in this project are: {}", self.job_names()?.join(", "));
        Err(Error::usage(format!("there is no jobs/{name}.toml")).with_hint(hint))
    }

    pub(crate) fn job_file(&self, name: &str) -> PathBuf {
        self.root.join(format!("jobs/{name}.toml"))
    }

    pub(crate) fn settings_file(&self) -> PathBuf {
        self.root.join(SETTINGS_FILE)
    }

    /// It reads that key alone, so another job's faults and secrets do not come into it.
    fn jobs_before(&self, name: &str) -> Vec<String> {
        let read = || {
            let job: toml::Table =
                std::fs::read_to_string(self.job_file(name)).ok()?.parse().ok()?;
            job.get("trigger")?.get("after")?.clone().try_into::<super::Names>().ok()
        };
        read().unwrap_or_default().0
    }

    fn validate(&self, name: &str, (mut keys, mut secrets): (JobKeys, Secrets)) -> Result<Job> {
        check_name("job", name)?;
        let digest = xxhash_rust::xxh3::xxh3_64(
            format!("{:?}", (&keys.resource_defaults, &keys.resources)).as_bytes(),
        );
        keys.trigger.validate()?;
        keys.trigger
            .after
            .0
            .iter()
            .try_for_each(|earlier| self.require_job(earlier))
            .at("`after`")?;
        check_chain(name, |job| {
            if job == name { keys.trigger.after.0.clone() } else { self.jobs_before(job) }
        })?;
        keys.resource_defaults.shares_exclude = true;
        for own in keys.resources.values_mut() {
            own.shares_exclude = own.exclude.0 == keys.resource_defaults.exclude.0;
        }
        let source = shared("sources", keys.source, &self.settings.sources)?;
        let source = source
            .validate(self, !keys.resources.is_empty(), keys.resource_defaults)
            .at("source")?;
        let destination = shared("destinations", keys.destination, &self.settings.destinations)?;
        let destination = destination.validate(&self.root).at("destination")?;
        destination.check_job(name).at("destination")?;
        let spark = keys.engine.validate(keys.spark, &destination, &self.root)?;
        if keys.trigger.watch && !source.has_files() {
            return Err(
                Error::usage("`watch` needs a source of files").with_hint("use `every` or `cron`")
            );
        }
        if keys.resources.is_empty() {
            keys.resources = source.usual_resources();
        }
        if keys.resources.is_empty() && !source.has_patterns() {
            return Err(
                Error::usage("the job has no resource").with_hint("add a [resources.NAME] table")
            );
        }
        for (name, keys) in &mut keys.resources {
            source.complete(name, keys).at(format!("resource `{name}`"))?;
        }
        secrets.extend(&self.secrets);
        let has_formulas =
            keys.resources.values().any(|keys| keys.filter.is_some() || !keys.derive.is_empty());
        let mut job = Job {
            name: name.to_owned(),
            trigger: keys.trigger,
            secrets: if source.has_files() && !has_formulas { Secrets::default() } else { secrets },
            source,
            destination,
            resources: Vec::new(),
            spark,
            digest,
            auto_abort_on_terminal_error: keys.auto_abort_on_terminal_error,
        };
        for (name, keys) in parents_first(keys.resources)? {
            job.add_resource(&name, keys).map_err(|error| job.secrets.hide_in(error))?;
        }
        job.resources.shrink_to_fit();
        Ok(job)
    }

    /// `to` is a URL, or names a destination in `freshet.toml`. `credentials` is a type or a TOML table.
    pub(crate) fn destination(
        &self,
        to: &str,
        dataset: Option<String>,
        credentials: Option<&str>,
    ) -> Result<DestinationConfig> {
        let mut keys =
            self.settings.destinations.get(to).cloned().unwrap_or_else(|| DestinationKeys::at(to));
        if let Some(given) = credentials {
            let table = if given.starts_with('{') {
                given.to_owned()
            } else {
                format!("{{ type = {given:?} }}")
            };
            let (mut parsed, _): (BTreeMap<String, _>, _) = toml_file::parse(
                &self.root,
                "--credentials",
                &format!("credentials = {table}"),
                |_| {},
            )?;
            keys.credentials = parsed.remove("credentials");
        }
        keys.dataset = dataset.unwrap_or(keys.dataset);
        keys.validate(&self.root)
    }
}

fn parents_first(
    mut waiting: BTreeMap<String, ResourceKeys>,
) -> Result<Vec<(String, ResourceKeys)>> {
    let parent_of = |keys: &ResourceKeys| keys.request.as_ref()?.parent.clone();
    let parents = Vec::from_iter(waiting.values().filter_map(parent_of));
    waiting.iter_mut().for_each(|(name, keys)| keys.has_dependents = parents.contains(name));
    let mut sorted: Vec<(String, ResourceKeys)> = Vec::new();
    while let Some(first) = waiting.keys().next().cloned() {
        let is_ready = |_: &String, keys: &mut ResourceKeys| {
            parent_of(keys).is_none_or(|parent| sorted.iter().any(|(name, _)| *name == parent))
        };
        let ready = Vec::from_iter(waiting.extract_if(.., is_ready));
        if ready.is_empty() {
            let parent = parent_of(&waiting[&first]).unwrap_or_default();
            return Err(Error::usage(format!(
                "resource `{first}`: its parent `{parent}` is not a resource, or has itself for an ancestor"
            )));
        }
        sorted.extend(ready);
    }
    Ok(sorted)
}

pub(super) fn shared<T: Clone>(
    section: &str,
    given: WordOr<String, T>,
    known: &BTreeMap<String, T>,
) -> Result<T> {
    match given {
        WordOr::Table(keys) => Ok(keys),
        WordOr::Word(name) => known
            .get(&name)
            .cloned()
            .ok_or_else(|| Error::usage(format!("{SETTINGS_FILE} has no [{section}.{name}]"))),
    }
}

fn prepare_settings(settings: &mut DeTable) {
    if let Some(DeValue::Table(sources)) = settings.get_mut("sources").map(|value| value.get_mut())
    {
        sources.iter_mut().for_each(|(_, source)| set_type_apart(source));
    }
}

fn prepare_job(job: &mut DeTable) {
    job.get_mut("source").into_iter().for_each(set_type_apart);
    let defaults = job.get("resource_defaults").and_then(|value| value.get_ref().as_table());
    let defaults = defaults.cloned().unwrap_or_default();
    let Some(DeValue::Table(resources)) = job.get_mut("resources").map(|value| value.get_mut())
    else {
        return;
    };
    for (_, resource) in resources.iter_mut() {
        if let DeValue::Table(keys) = resource.get_mut() {
            inherit(keys, &defaults);
        }
    }
}

/// A key of its own stands, but an `endpoint` and the parts of its request inherit key by key.
fn inherit<'i>(keys: &mut DeTable<'i>, defaults: &DeTable<'i>) {
    for (key, default) in defaults {
        let own = keys.entry(key.clone()).or_insert_with(|| default.clone());
        let (name, span) = (&**key.get_ref(), own.span());
        if name == "endpoint" && own.get_ref().is_str() {
            *own.get_mut() = DeValue::Table(DeTable::from_iter([(
                Spanned::new(span, "path".into()),
                own.clone(),
            )]));
        }
        if let (
            "endpoint" | "params" | "json" | "headers",
            DeValue::Table(own),
            DeValue::Table(default),
        ) = (name, own.get_mut(), default.get_ref())
        {
            inherit(own, default);
        }
    }
}
