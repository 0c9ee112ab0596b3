//! The project's own record of its runs, as a source.

use std::path::PathBuf;

use super::spool::Spool;
use super::{Plan, PlanOptions, Source};
use crate::error::{Error, Result};
use crate::job::Resource;
use crate::lineage::{Dataset, RELATIONS, Relation};
use crate::state::State;

pub struct Lineage {
    pub state: PathBuf,
}

fn relation_of(resource: &Resource) -> Result<&'static Relation> {
    RELATIONS.iter().find(|relation| relation.name == resource.table).ok_or_else(|| {
        Error::usage(format!("the `lineage` source has no resource `{}`", resource.table))
            .with_hint("it has runs, inputs, outputs and schema_changes")
    })
}

impl Source for Lineage {
    fn url(&self) -> String {
        "freshet:lineage".to_owned()
    }

    fn datasets(&self, resource: &Resource) -> Vec<Dataset> {
        vec![Dataset { namespace: "freshet://lineage".to_owned(), name: resource.table.clone() }]
    }

    fn check(&self, resource: &Resource) -> Result<String> {
        relation_of(resource).map(|relation| format!("{} columns", relation.columns().count()))
    }

    fn plan(&self, resource: &Resource, options: &PlanOptions) -> Result<Box<dyn Plan>> {
        let since = options
            .stored
            .cursor
            .and_then(|cursor| chrono::DateTime::parse_from_rfc3339(&cursor.value).ok());
        let mut spool = Spool::create(resource, options)?;
        let since = since.map_or(0, |since| since.timestamp_micros() + 1);
        State::open(&self.state)?
            .read_relation(relation_of(resource)?, since, |record| spool.add(record))?;
        Ok(Box::new(spool.finish()?))
    }
}
