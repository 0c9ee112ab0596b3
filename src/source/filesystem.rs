//! Files as a source, on a local disk or in a cloud store.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::listing::{self, Listed};
use super::plan::{FilePlan, input_of};
use super::remote::Remote;
use super::{Plan, PlanOptions, Source};
use crate::error::{Error, Result};
use crate::job::{Resource, SourceConfig};
use crate::state::Ledger;
use crate::storage::Location;

pub struct Filesystem {
    pub config: SourceConfig,
    pub own_folders: Vec<PathBuf>,
    pub dataset: Location,
    /// For the job's downloads.
    pub spool: PathBuf,
}

impl Source for Filesystem {
    fn url(&self) -> String {
        match &self.config {
            SourceConfig::Folder(root) => root.url(),
            SourceConfig::Files(_) => "file:".to_owned(),
            SourceConfig::Piped(_) => "stdin:".to_owned(),
        }
    }

    fn still_has(&self, name: &str) -> Result<bool> {
        self.remote(PathBuf::new())?
            .map_or(Ok(self.root().join(name).exists()), |remote| remote.has(name))
    }

    fn check(&self, resource: &Resource) -> Result<String> {
        self.require_folder()?;
        let remote = self.remote(PathBuf::new())?;
        let files = self.list(resource, remote.as_ref())?;
        files.iter().try_for_each(|file| input_of(file, resource).map(drop))?;
        // Listing takes another permission than reading.
        remote.zip(files.first()).map(|(remote, file)| remote.has(&file.name)).transpose()?;
        Ok(format!("{} file(s) match {}", files.len(), resource.glob))
    }

    fn plan(
        &self,
        resource: &Resource,
        ledger: &Ledger,
        options: PlanOptions,
    ) -> Result<Box<dyn Plan>> {
        let remote = self.remote(self.spool.join(&resource.table))?;
        remote.as_ref().map(Remote::clear).transpose()?;
        let files = self.list(resource, remote.as_ref())?;
        if !resource.write.replaces_all() {
            self.require_folder()?;
        }
        let mut plan = FilePlan::new(remote, matches!(self.config, SourceConfig::Piped(_)));
        plan.add(files, self.root(), resource, ledger, options)?;
        Ok(Box::new(plan))
    }
}

impl Filesystem {
    /// Where the names of local files start.
    fn root(&self) -> &Path {
        match &self.config {
            SourceConfig::Folder(Location::Local(root)) => root,
            _ => Path::new("/"),
        }
    }

    fn remote(&self, spool: PathBuf) -> Result<Option<Remote>> {
        match &self.config {
            SourceConfig::Folder(cloud @ Location::Cloud(_)) => {
                Remote::open(cloud, spool).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn require_folder(&self) -> Result<()> {
        std::fs::read_dir(self.root()).map(drop).map_err(|error| {
            Error::system(format!(
                "cannot read the source folder {}: {error}",
                self.root().display()
            ))
            .with_hint(
                "the source's `url` names a folder, and each resource's `glob` the files in it",
            )
        })
    }

    fn list(&self, resource: &Resource, remote: Option<&Remote>) -> Result<Vec<Listed>> {
        if let Some(remote) = remote {
            return remote.list(resource, &self.dataset);
        }
        let named = |name: String, path: &PathBuf| {
            let stamp = listing::stamp(path)?
                .ok_or_else(|| Error::input("there is no such file").at(&name))?;
            Ok(Listed { name, path: path.clone(), stamp, remote: None })
        };
        match &self.config {
            SourceConfig::Folder(_) => listing::list(self.root(), resource, &self.own_folders),
            SourceConfig::Files(paths) => {
                let mut found =
                    paths.iter().filter(|path| !path.is_dir()).cloned().collect::<BTreeSet<_>>();
                for folder in paths.iter().filter(|path| path.is_dir()) {
                    let files = listing::list(folder, resource, &self.own_folders)?
                        .into_iter()
                        .map(|file| file.path);
                    // Spark leaves markers such as `_SUCCESS` beside its files.
                    found.extend(files.filter(|path| !path.ends_with("_SUCCESS")));
                }
                found.iter().map(|path| named(path.display().to_string(), path)).collect()
            }
            SourceConfig::Piped(path) => Ok(vec![named("standard input".to_owned(), path)?]),
        }
    }
}
