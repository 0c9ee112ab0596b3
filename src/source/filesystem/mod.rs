//! Files as a source, on a local disk or in a cloud store.

mod changes;
mod disposal;
mod gate;
mod inherited;
mod listing;
mod plan;
mod remote;
mod shards;
mod writers;

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use foldhash::quality::FixedState;

pub use gate::{Noticed, Sign, Waiting};
pub use inherited::Inherited;
pub use listing::is_input;

use super::{Cut, Piece, Plan, PlanOptions, Source};
use crate::error::{At, Error, Result};
use crate::job::{Resource, SourceConfig};
use crate::ledger::Stamp;
use crate::lineage::Dataset;
use crate::storage::Location;
use crate::words::some_of;
use gate::Gate;
use listing::{Listed, Pattern};
pub(super) use plan::FilePlan;
use plan::input_of;
use remote::Remote;
pub use shards::FilePiece;
use shards::Tags;

pub struct Filesystem {
    pub config: SourceConfig,
    pub own_folders: Vec<PathBuf>,
    pub dataset: Option<Location>,
}

impl Source for Filesystem {
    fn url(&self) -> String {
        match &self.config {
            SourceConfig::Folder(root) => root.url(),
            SourceConfig::Files(_) => "file:".to_owned(),
            _ => "stdin:".to_owned(),
        }
    }

    fn datasets(&self, resource: &Resource) -> Vec<Dataset> {
        let places = match &self.config {
            SourceConfig::Folder(root) => vec![root.join(&Pattern::of(resource).literal_part())],
            // A shell may have turned a pattern into thousands of names.
            SourceConfig::Files(paths) if paths.len() > 10 => {
                let folders = BTreeSet::from_iter(paths.iter().filter_map(|path| path.parent()));
                folders.into_iter().map(|folder| Location::Local(folder.to_owned())).collect()
            }
            SourceConfig::Files(paths) => paths.iter().cloned().map(Location::Local).collect(),
            _ => vec![Location::Local("/dev/stdin".into())],
        };
        places.iter().map(|place| Dataset::at(&place.url())).collect()
    }

    fn still_has(&self, name: &str) -> Result<bool> {
        self.remote(PathBuf::new())?.map_or(Ok(self.root().join(name).exists()), |remote| {
            Ok(remote.look_up(name)?.is_some())
        })
    }

    fn check(&self, resource: &Resource) -> Result<String> {
        self.require_folder()?;
        let remote = self.remote(PathBuf::new())?;
        let files = self.list(resource, remote.as_ref())?;
        files.iter().try_for_each(|file| input_of(file, resource).map(drop))?;
        // Listing takes another permission than reading.
        remote.zip(files.first()).map(|(remote, file)| remote.look_up(&file.name)).transpose()?;
        if !files.is_empty() {
            return Ok(format!("{} file(s) match {}", files.len(), resource.glob));
        }
        let entries = std::fs::read_dir(self.root()).into_iter().flatten().flatten();
        let names =
            entries.filter(|_| matches!(self.config, SourceConfig::Folder(Location::Local(_))));
        let names = BTreeSet::from_iter(names.flat_map(|entry| entry.file_name().into_string()));
        let others = (!names.is_empty()).then(|| format!("; the folder holds {}", some_of(names)));
        Ok(format!("no file matches {}{}", resource.glob, others.unwrap_or_default()))
    }

    fn plan(&self, resource: &Resource, options: &PlanOptions) -> Result<Box<dyn Plan>> {
        Ok(Box::new(self.plan_files(resource, options, false)?.0))
    }

    fn cut(
        &self,
        resource: &Resource,
        options: &PlanOptions,
        shards: Option<usize>,
    ) -> Result<Option<Cut>> {
        let (mut plan, tags) = self.plan_files(resource, options, true)?;
        let shards = shards::cut(&plan, &tags, resource, shards)?;
        plan.remote = None;
        Ok(Some(Cut::of_files(plan, shards)))
    }

    fn plan_shard(
        &self,
        resource: &Resource,
        pieces: &[Piece],
        options: &PlanOptions,
    ) -> Result<Box<dyn Plan>> {
        let remote = self.remote(options.spool.join(&resource.table))?;
        Ok(Box::new(shards::ShardPlan::new(self.root(), remote, pieces, resource)?))
    }

    fn scan(&self, resource: &Resource) -> Result<Vec<(String, u64)>> {
        let versioned = |Listed { name, stamp, .. }| {
            let version =
                FixedState::default().hash_one((&name, stamp.size, stamp.modified, stamp.changed));
            (name, version)
        };
        self.require_folder()?;
        Ok(self
            .list(resource, self.remote(PathBuf::new())?.as_ref())?
            .into_iter()
            .map(versioned)
            .collect())
    }

    fn dispose(
        &self,
        resource: &Resource,
        is_loaded: &dyn Fn(&str, &Stamp) -> Result<bool>,
    ) -> Result<usize> {
        let (remote, how, mut loaded) =
            (self.remote(PathBuf::new())?, &resource.intake.after_load, Vec::new());
        for file in self.list(resource, remote.as_ref())? {
            loaded.extend(is_loaded(&file.name, &file.stamp)?.then_some(file));
        }
        let dispose = |file: usize| {
            let file: &Listed = &loaded[file];
            let is_gone = match &remote {
                Some(remote) => remote.dispose(file, how),
                None => disposal::dispose(file, self.root(), how).at(&file.name),
            }?;
            match (resource.intake.own_marker(&file.name).filter(|_| is_gone), &remote) {
                (Some(marker), Some(remote)) => remote.delete(&marker)?,
                (Some(marker), None) => drop(std::fs::remove_file(self.root().join(marker))),
                _ => {}
            }
            Ok(is_gone)
        };
        Ok(crate::parallel::map(8, loaded.len(), dispose)?
            .into_iter()
            .filter(|is_gone| *is_gone)
            .count())
    }
}

impl Filesystem {
    /// If it is sharded, it also gives the version of each file in a cloud store.
    fn plan_files(
        &self,
        resource: &Resource,
        options: &PlanOptions,
        is_sharded: bool,
    ) -> Result<(FilePlan, Tags)> {
        let (root, remote) = (self.root(), self.remote(options.spool.join(&resource.table))?);
        remote.as_ref().map(Remote::clear).transpose()?;
        let needs_all =
            resource.write.replaces_all() || resource.write.swaps_groups() || remote.is_some();
        let noticed = options.noticed.filter(|_| options.is_narrow && !needs_all);
        let files = match noticed
            .map(|noticed| listing::list_only(root, noticed.files.keys(), resource))
            .transpose()?
        {
            Some(Some(files)) => files,
            _ => self.list(resource, remote.as_ref())?,
        };
        if !resource.write.replaces_all() {
            self.require_folder()?;
        }
        let (waiting, waited, markers, closed) = Default::default();
        let are_named = self.config.is_ad_hoc();
        let mut gate = Gate {
            root,
            remote: remote.as_ref(),
            resource,
            options,
            are_named,
            is_sharded,
            waiting,
            waited,
            markers,
            closed,
        };
        let mut plan = FilePlan::default();
        plan.is_piped = matches!(self.config, SourceConfig::Piped(_));
        let tag = |file: &Listed| Some((file.name.clone(), file.remote.as_ref()?.e_tag.clone()?));
        let tags = files.iter().filter(|_| is_sharded).filter_map(tag).collect();
        plan.add(
            files,
            options.ledger.ok_or_else(|| Error::system("there is no ledger"))?,
            &mut gate,
        )?;
        (plan.waiting, plan.remote) = (gate.waiting, remote);
        Ok((plan, tags))
    }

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
            return remote.list(resource, self.dataset.as_ref());
        }
        let named = |name: String, path: &PathBuf| {
            listing::one(&name, path)?
                .ok_or_else(|| Error::input("there is no such file").at(&name))
        };
        match &self.config {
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
            _ => listing::list(self.root(), resource, &self.own_folders),
        }
    }
}
