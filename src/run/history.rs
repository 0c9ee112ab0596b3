//! All of a job's seals, and the state that they add up to. Only commands read that many.

use std::collections::BTreeMap;

use crate::destination::Seals;
use crate::error::{Error, Result};
use crate::ledger::{FileRecord, LedgerChanges};
use crate::package::{Cursor, Package, Purpose, ResourceLoad};

/// Package n is at index n - 1.
pub struct History(pub Vec<Package>);

/// What a job knows of its source, by ledger name and by resource name.
#[derive(Default)]
pub struct Knowledge {
    ledgers: BTreeMap<String, BTreeMap<String, FileRecord>>,
    cursors: BTreeMap<String, Cursor>,
    states: BTreeMap<String, serde_json::Value>,
}

impl History {
    pub fn read(seals: &Seals, job: &str) -> Result<Self> {
        let gone = |number| {
            Error::system(format!("the seal _freshet/{job}/{number}.json is gone"))
                .with_hint("restore it")
        };
        let highest = seals.highest(job)? as usize;
        let packages = seals.read_from(job, 1, highest)?;
        if packages.len() < highest { Err(gone(packages.len() + 1)) } else { Ok(Self(packages)) }
    }

    pub fn get(&self, number: u64) -> Option<&Package> {
        self.0.get(usize::try_from(number).ok()?.checked_sub(1)?)
    }

    pub fn after(&self, number: u64) -> &[Package] {
        self.0.get(number as usize..).unwrap_or_default()
    }

    pub fn is_aborted(&self, number: u64) -> bool {
        self.after(number).iter().any(|later| {
            later.purpose == Purpose::Abort { of: number } && !self.is_aborted(later.number)
        })
    }

    /// The later packages that stand, other than those that only take something back.
    pub fn standing_after(&self, number: u64) -> impl Iterator<Item = &Package> {
        self.after(number)
            .iter()
            .filter(|later| later.purpose.undoes().is_none() && !self.is_aborted(later.number))
    }

    /// The root tables of a package that were given up on, and have not been loaded since.
    pub fn failed_tables(&self, number: u64) -> Vec<String> {
        let given_up = self.after(number).iter().rev().find_map(|later| match &later.purpose {
            Purpose::Fail { of, tables, .. } if *of == number && !self.is_aborted(number) => {
                Some(tables.clone())
            }
            _ => None,
        });
        let mut tables = given_up.unwrap_or_default();
        for later in self.standing_after(number) {
            tables.retain(|table| {
                !later.resource(table).is_some_and(|load| {
                    load.starts_over || later.purpose.settles().contains(&number)
                })
            });
        }
        tables
    }

    /// Once the first `count` packages are loaded.
    pub fn knowledge(&self, count: usize) -> Knowledge {
        let mut known = Knowledge::default();
        self.0[..count]
            .iter()
            .flat_map(|package| &package.resources)
            .for_each(|load| known.apply(load));
        known
    }
}

impl Knowledge {
    fn apply(&mut self, load: &ResourceLoad) {
        if load.starts_over {
            self.ledgers.retain(|name, _| name.split(' ').next() != Some(&load.name));
        }
        if load.starts_over || load.forgets_cursor {
            self.cursors.remove(&load.name);
            self.states.remove(&load.name);
        }
        self.states.extend(load.state.clone().map(|state| (load.name.clone(), state)));
        self.cursors.extend(load.cursor.clone().map(|cursor| (load.name.clone(), cursor)));
        let files = self.ledgers.entry(load.ledger_name.clone()).or_default();
        load.ledger.forgotten.iter().for_each(|name| drop(files.remove(name)));
        files.extend(load.ledger.files.iter().map(|file| (file.name.clone(), file.clone())));
    }

    /// `blank` with all that is known of its resource.
    pub fn carried_into(&self, blank: ResourceLoad) -> ResourceLoad {
        let files = self
            .ledgers
            .get(&blank.ledger_name)
            .into_iter()
            .flat_map(BTreeMap::values)
            .cloned()
            .collect();
        let (ledger, cursor) = (
            LedgerChanges { files, forgotten: Vec::new() },
            self.cursors.get(&blank.name).cloned(),
        );
        ResourceLoad { ledger, cursor, state: self.states.get(&blank.name).cloned(), ..blank }
    }

    /// What takes the state back to this from where `load` left it.
    pub fn undoing(&self, load: &ResourceLoad) -> ResourceLoad {
        let mut back = self.carried_into(load.emptied());
        let forgotten: Vec<String> =
            load.ledger.files.iter().map(|file| file.name.clone()).collect();
        let touched: foldhash::HashSet<&String> =
            forgotten.iter().chain(&load.ledger.forgotten).collect();
        back.ledger.files.retain(|file| load.starts_over || touched.contains(&file.name));
        back.ledger.forgotten = forgotten;
        ResourceLoad { forgets_cursor: true, ..back }
    }
}
