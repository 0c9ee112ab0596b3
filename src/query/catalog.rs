//! Finds the table that a query names.

use std::collections::BTreeMap;

use crate::destination::{self, AsOf, Contents, Destination};
use crate::error::{At, Error, Result};
use crate::job::{Datasets, Declared, DestinationConfig, Project};
use crate::state::State;

pub struct Catalog {
    datasets: Datasets,
    /// By the URL of their dataset.
    opened: BTreeMap<String, Box<dyn Destination>>,
}

impl Catalog {
    pub fn new(project: &Project) -> Self {
        let mut datasets = project.datasets();
        // No file declares where `freshet load` has loaded to.
        let state = State::open_if_present(&project.state).ok().flatten();
        for url in state.and_then(|state| state.datasets_of_loads().ok()).unwrap_or_default() {
            let Some((root, name)) = url.rsplit_once('/') else { continue };
            let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy().into_owned();
            let named = datasets.declared.iter().find(|own| {
                own.config.dataset_url().rsplit_once('/').is_some_and(|(own, _)| own == root)
            });
            let config = match named {
                Some(own) => Some(DestinationConfig { dataset: name, ..own.config.clone() }),
                None => root
                    .starts_with("file:")
                    .then(|| project.destination(root, Some(name), None).ok())
                    .flatten(),
            };
            datasets
                .declared
                .extend(config.map(|config| Declared { owner: "load".to_owned(), config }));
        }
        Self { datasets, opened: BTreeMap::new() }
    }

    /// One for each place.
    fn select(&self, is_wanted: impl Fn(&Declared) -> bool) -> Vec<(String, DestinationConfig)> {
        let mut places = BTreeMap::new();
        for own in self.datasets.declared.iter().filter(|own| is_wanted(own)) {
            places
                .entry(own.config.dataset_url())
                .or_insert_with(|| (own.owner.clone(), own.config.clone()));
        }
        places.into_values().collect()
    }

    fn open(&mut self, config: &DestinationConfig) -> Result<&dyn Destination> {
        use std::collections::btree_map::Entry::{Occupied, Vacant};
        Ok(&**match self.opened.entry(config.dataset_url()) {
            Occupied(known) => known.into_mut(),
            Vacant(place) => place.insert(destination::open(config)?),
        })
    }

    /// With the table's URL. `owner` is a job, or a destination of `freshet.toml`.
    pub fn find(
        &mut self,
        owner: Option<&str>,
        dataset: Option<&str>,
        table: &str,
        as_of: Option<AsOf>,
    ) -> Result<(String, Contents)> {
        let fits = |wanted: Option<&str>, own: &str| {
            wanted.is_none_or(|wanted| wanted.eq_ignore_ascii_case(own))
        };
        let name = Vec::from_iter([owner, dataset, Some(table)].into_iter().flatten()).join(".");
        let mut faults = self.datasets.faults.iter().filter(|_| owner.is_none());
        let fault = faults
            .find(|(own, _)| {
                own.as_ref().is_none_or(|own| own.contains("${") || fits(dataset, own))
            })
            .map(|(_, fault)| fault.clone());
        let places =
            self.select(|own| fits(owner, &own.owner) && fits(dataset, &own.config.dataset));
        if places.is_empty()
            || dataset.is_none()
                && places.iter().any(|(_, config)| config.dataset != places[0].1.dataset)
        {
            return Err(fault
                .filter(|_| places.is_empty())
                .unwrap_or_else(|| self.unknown_dataset(&name)));
        }
        let (mut found, mut names) = (Vec::new(), Vec::new());
        for (owner, config) in &places {
            let destination = self.open(config).at(format!("dataset `{}`", config.dataset))?;
            // Only a name that the dataset has may become part of a path.
            let own = destination.table_names().at(format!("dataset `{}`", config.dataset))?;
            let spelled = own
                .iter()
                .find(|own| *own == table)
                .or(own.iter().find(|own| own.eq_ignore_ascii_case(table)));
            if let Some(table) = spelled
                .map(String::as_str)
                .or(Some(table).filter(|table| *table == "_freshet_rejects"))
                && let Some(contents) =
                    destination.contents(table, as_of).at(format!("`{name}`"))?
            {
                found.push((
                    format!("{owner}.{}.{table}", config.dataset),
                    destination.url(table),
                    contents,
                ));
            }
            names.extend(
                own.into_iter().filter(|name| !name.starts_with(['_', '.']) && name != table),
            );
        }
        match (found.pop(), found.is_empty()) {
            (Some((_, url, contents)), true) => Ok((url, contents)),
            (Some((last, ..)), false) => Err(Error::usage(format!(
                "two destinations have a table `{name}`"
            ))
            .with_hint(format!("put the job's name in front, as in {} or {last}", found[0].0))),
            (None, _) => Err(fault.unwrap_or_else(|| {
                Error::usage(format!("there is no table `{name}`")).with_hint(
                    match names.is_empty() {
                        true => "nothing has been loaded into that dataset yet".to_owned(),
                        false => format!("the dataset has: {}", names.join(", ")),
                    },
                )
            })),
        }
    }

    fn unknown_dataset(&self, name: &str) -> Error {
        let mut names =
            Vec::from_iter(self.datasets.declared.iter().map(|own| own.config.dataset.as_str()));
        names.sort();
        names.dedup();
        Error::usage(format!("`{name}` does not name a dataset of this project")).with_hint(
            match names.is_empty() {
                true => "it has no job yet; point to another project with `-C DIR`".to_owned(),
                false => format!(
                    "write DATASET.TABLE, where the dataset is one of: {}",
                    names.join(", ")
                ),
            },
        )
    }

    /// The dataset, name and URL of every table.
    pub fn listing(&mut self) -> Result<Vec<[String; 3]>> {
        let mut rows = Vec::new();
        for (_, config) in self.select(|_| true) {
            let destination = self.open(&config).at(format!("dataset `{}`", config.dataset))?;
            for name in destination.table_names()? {
                if name != "_freshet"
                    && !name.starts_with('.')
                    && destination.table(&name, "")?.is_some()
                {
                    rows.push([config.dataset.clone(), name.clone(), destination.url(&name)]);
                }
            }
        }
        rows.sort();
        Ok(rows)
    }
}
