//! The calls that only read the state. Each has its own connection, and never waits for the supervisor.

use std::sync::Arc;

use axum::extract::{Path, Query, State as With};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Api, Reply, blocking, ok, refuse};
use crate::error::Result;
use crate::lineage::{Dataset, Direction, follow, label};
use crate::run::Report;
use crate::state::{Load, RunFilter, State};

const RUNS_CHARTED: u32 = 30;
const FILES_LISTED: u32 = 200;

#[derive(Deserialize)]
pub struct About {
    table: Option<String>,
}

impl Api {
    async fn read(
        self: Arc<Self>,
        work: impl FnOnce(&State) -> Result<Reply> + Send + 'static,
    ) -> Reply {
        blocking(move || work(&State::open(&self.state)?)).await
    }
}

fn described(report: &Report) -> Value {
    let mut run = json!(report);
    (run["summary"], run["remarks"]) = (report.summary().into(), report.remarks().collect());
    for (index, table) in report.tables.iter().enumerate() {
        run["tables"][index]["output"] = Dataset::at(&table.url).to_string().into();
    }
    run
}

fn labelled(load: &Load) -> Value {
    let mut table = json!(load);
    table["label"] = label(&load.output).into();
    table
}

pub async fn runs(With(api): With<Arc<Api>>, Query(filter): Query<RunFilter>) -> Reply {
    api.read(move |state| Ok(ok(Vec::from_iter(state.runs(&filter)?.iter().map(described))))).await
}

pub async fn run(With(api): With<Arc<Api>>, Path(id): Path<String>) -> Reply {
    let found = |report: Report| ok(described(&report));
    api.read(move |state| {
        Ok(state.run(&id)?.map_or(refuse(StatusCode::NOT_FOUND, "there is no such run"), found))
    })
    .await
}

/// For each `job` in the query.
pub async fn charts(With(api): With<Arc<Api>>, Query(jobs): Query<Vec<(String, String)>>) -> Reply {
    api.read(|state| {
        let chart =
            |(_, job): (_, String)| Ok((job.clone(), json!(state.run_rows(&job, RUNS_CHARTED)?)));
        jobs.into_iter().map(chart).collect::<Result<Map<_, _>>>().map(ok)
    })
    .await
}

pub async fn tables(With(api): With<Arc<Api>>, Query(About { table }): Query<About>) -> Reply {
    api.read(|state| {
        let loads = state.last_loads()?;
        let Some(table) = table else { return Ok(ok(Vec::from_iter(loads.iter().map(labelled)))) };
        let Some(mut found) = loads.iter().find(|load| load.output == table).map(labelled) else {
            return Ok(refuse(StatusCode::NOT_FOUND, "no run has loaded such a table"));
        };
        found["changes"] = json!(state.schema_changes(&table)?);
        Ok(ok(found))
    })
    .await
}

pub async fn lineage(With(api): With<Arc<Api>>, Query(About { table }): Query<About>) -> Reply {
    api.read(|state| {
        let flows = state.flows()?;
        let Some(table) = table else { return Ok(ok(flows)) };
        let walks =
            [Direction::Upstream, Direction::Downstream].map(|way| follow(&flows, &table, way));
        Ok(ok(Vec::from_iter(walks.iter().flatten().map(|(_, flow)| flow))))
    })
    .await
}

pub async fn skipped(With(api): With<Arc<Api>>) -> Reply {
    api.read(|state| state.skipped_files(FILES_LISTED).map(ok)).await
}
