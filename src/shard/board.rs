//! One plan's folder, `_freshet/<job>/shards/<load id>/`. Each file in it is created once.
//!
//! | File | Holds |
//! | --- | --- |
//! | `cuts` | What the coordinator must know of the input at the commit |
//! | `<shard>.<round>.order`, `.outcome` | What to read, and what came of it |
//! | `plan` | What every worker must know. It is written last, so a folder without it is nothing |
//! | `verdict` | Whether the plan is to be sealed or is given up, so that two hosts never do both |

use std::collections::{BTreeMap, HashSet};

use chrono::{TimeDelta, Utc};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{FORMAT_VERSION, Order, Outcome, Plan, Read};
use crate::destination::{Destination, Stores};
use crate::error::{At, Error, Result};
use crate::normalize::Lessons;
use crate::package::Package;
use crate::parallel;
use crate::schema::is_within;
use crate::source::Cut;
use crate::storage::Storage;
use crate::version::check_format;

/// Each round settles one more level of nested types.
const MAX_ROUNDS: u64 = 30;
const PLANNING: TimeDelta = TimeDelta::hours(1);

pub struct Board {
    pub plan: Plan,
    pub(super) folder: Storage,
    pub(super) uploads: Storage,
}

pub enum Standing {
    /// The shards that a worker has yet to read.
    Pending(Vec<usize>),
    /// For each root table, its shards in order.
    Read(BTreeMap<String, Vec<Read>>),
    Failed(Error),
}

fn stores(destination: &dyn Destination, job: &str) -> Result<Stores> {
    let Stores { own, uploads } = destination.stores().ok_or_else(|| {
        Error::usage("workers write files, so the destination must be delta or filesystem")
    })?;
    Ok(Stores { own: own.within(&format!("_freshet/{job}/shards")), uploads })
}

pub(super) fn name(shard: usize, round: u64, kind: &str) -> String {
    format!("{shard}.{round}.{kind}")
}

impl Board {
    /// Takes each cut's shards out of it.
    pub fn create(
        destination: &dyn Destination,
        mut plan: Plan,
        cuts: &mut BTreeMap<String, Cut>,
    ) -> Result<Self> {
        let Stores { own, uploads } = stores(destination, &plan.package.job)?;
        let order = |(table, cut): (&String, &mut Cut)| {
            let (table, shards) = (table.clone(), std::mem::take(&mut cut.shards));
            shards.into_iter().map(move |pieces| Order {
                table: table.clone(),
                pieces,
                told: Lessons::default(),
            })
        };
        let orders = Vec::from_iter(cuts.iter_mut().flat_map(order));
        plan.shards = orders.len();
        let board = Self { folder: own.within(&plan.package.load_id), uploads, plan };
        board.put("cuts", cuts)?;
        let folder = &board.folder;
        parallel::map(folder.parallelism(), orders.len(), |shard| {
            put(folder, &name(shard, 1, "order"), &orders[shard])
        })?;
        board.put("plan", &board.plan).map(|_| board)
    }

    /// The job's plans, the newest last. With `tidies`, old folders that have none are removed.
    pub fn all(destination: &dyn Destination, job: &str, tidies: bool) -> Result<Vec<Self>> {
        let (Stores { own, uploads }, mut boards) = (stores(destination, job)?, Vec::new());
        for load_id in own.list("")? {
            let folder = own.within(&load_id);
            match folder.get("plan")? {
                Some(json) => {
                    check_format(&json, FORMAT_VERSION)?;
                    boards.push(Self {
                        plan: serde_json::from_slice(&json)?,
                        folder,
                        uploads: uploads.clone(),
                    });
                }
                // Another host may be making it.
                None if tidies
                    && folder
                        .files("", false)?
                        .iter()
                        .all(|(_, file)| Utc::now() - file.last_modified > PLANNING) =>
                {
                    folder.clear()?
                }
                None => {}
            }
        }
        Ok(boards)
    }

    pub fn newest(destination: &dyn Destination, job: &str) -> Result<Self> {
        Self::all(destination, job, false)?.pop().ok_or_else(|| {
            Error::usage(format!("the destination has no plan for `{job}`"))
                .with_hint(format!("make one with `freshet shards plan {job}`"))
        })
    }

    pub(super) fn put(&self, name: &str, value: &impl Serialize) -> Result<bool> {
        put(&self.folder, name, value)
    }

    pub(super) fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        get(&self.folder, name)
    }

    pub fn cuts(&self) -> Result<BTreeMap<String, Cut>> {
        self.get("cuts")
    }

    /// Once every shard is read, it orders those that came to other types to be read again.
    pub fn standing(&self) -> Result<Standing> {
        let (folder, shards) = (&self.folder, 0..self.plan.shards);
        let names = HashSet::<String>::from_iter(folder.list("")?);
        let round_of = |shard| {
            (2..)
                .take_while(|&round| names.contains(&name(shard, round, "order")))
                .last()
                .unwrap_or(1)
        };
        let rounds = Vec::from_iter(shards.clone().map(round_of));
        let pending = Vec::from_iter(
            shards.filter(|&shard| !names.contains(&name(shard, rounds[shard], "outcome"))),
        );
        if !pending.is_empty() {
            return Ok(Standing::Pending(pending));
        }
        let outcomes: Vec<Outcome> = parallel::map(folder.parallelism(), rounds.len(), |shard| {
            get(folder, &name(shard, rounds[shard], "outcome"))
        })?;
        let reconcile = |own: &[Outcome]| {
            Lessons::reconcile(&Vec::from_iter(
                own.iter()
                    .map(|own| (&own.told, own.read.as_ref().ok().map(|read| &read.part.found))),
            ))
        };
        let lessons = outcomes.chunk_by(|a, b| a.table == b.table).flat_map(reconcile).enumerate();
        let again = Vec::from_iter(lessons.filter_map(|(shard, told)| Some((shard, told?))));
        if again.iter().any(|(shard, _)| rounds[*shard] == MAX_ROUNDS) {
            return Ok(Standing::Failed(
                Error::input("the shards do not come to agree on their types")
                    .with_hint("give the columns a `data_type`"),
            ));
        }
        parallel::map(folder.parallelism(), again.len(), |at| {
            let (shard, told) = again[at].clone();
            put(
                folder,
                &name(shard, rounds[shard] + 1, "order"),
                &Order { told, ..get(folder, &name(shard, 1, "order"))? },
            )
        })?;
        if !again.is_empty() {
            return Ok(Standing::Pending(again.into_iter().map(|(shard, _)| shard).collect()));
        }
        let mut reads = BTreeMap::<_, Vec<_>>::new();
        for Outcome { table, read, .. } in outcomes {
            match read {
                Ok(read) => reads.entry(table).or_default().push(read),
                Err(error) => return Ok(Standing::Failed(error)),
            }
        }
        Ok(Standing::Read(reads))
    }

    pub fn is_begun(&self) -> Result<bool> {
        Ok(self.folder.list("")?.iter().any(|name| name.ends_with(".outcome")))
    }

    /// False if another host has decided otherwise.
    pub fn decide(&self, seals: bool) -> Result<bool> {
        Ok(self.put("verdict", &seals)? && self.is_open()?)
    }

    pub fn is_given_up(&self) -> Result<bool> {
        Ok(self.folder.get("verdict")?.is_some_and(|verdict| verdict == "false"))
    }

    pub(super) fn is_open(&self) -> Result<bool> {
        Ok(self.folder.head("plan")?.is_some())
    }

    /// The files that the seal of the plan's number lists, if there is one.
    pub(super) fn sealed_files(&self, destination: &dyn Destination) -> Result<HashSet<String>> {
        let seal = destination.seals().read(&self.plan.package.job, self.plan.package.number)?;
        Ok(seal.iter().flat_map(|seal| seal.files()).map(|(_, file)| file.name.clone()).collect())
    }

    /// Only the loss of a worker's file calls for a new plan.
    pub fn explain_failed_seal(&self, package: &Package, error: Error) -> Error {
        let prefix = package.shard_prefix();
        let has_lost_files = package.tables().any(|table| {
            let mut ours = table.files.iter().filter(|file| file.name.starts_with(&prefix));
            self.uploads
                .list(&table.name)
                .is_ok_and(|names| ours.any(|file| names.binary_search(&file.name).is_err()))
        });
        if !has_lost_files {
            return error;
        }
        error.with_hint(format!(
            "files of the plan are lost; start again with `freshet shards plan {} --anew`",
            package.job
        ))
    }

    /// For a plan whose number is sealed or that is given up. What no seal lists goes, and then the plan.
    pub fn clear(self, destination: &dyn Destination) -> Result<()> {
        let (kept, prefix) = (self.sealed_files(destination)?, self.plan.package.shard_prefix());
        for table in self.uploads.list("")? {
            if self.plan.briefs.keys().any(|root| is_within(&table, root)) {
                let mut names = self.uploads.list(&table)?;
                names.retain(|name| name.starts_with(&prefix) && !kept.contains(name));
                self.uploads.within(&table).delete(names)?;
            }
        }
        self.folder.delete(["plan"]).and_then(|()| self.folder.clear())
    }
}

fn put(folder: &Storage, name: &str, value: &impl Serialize) -> Result<bool> {
    folder.claim(name, serde_json::to_vec(value)?.into())
}

fn get<T: DeserializeOwned>(folder: &Storage, name: &str) -> Result<T> {
    let hint = "start again with `freshet shards plan JOB --anew`";
    let json = folder.get(name)?.ok_or_else(|| Error::system("it is gone").with_hint(hint));
    json.and_then(|json| Ok(serde_json::from_slice(&json)?)).at(format!("the plan's file {name}"))
}
