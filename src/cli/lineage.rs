//! `freshet lineage`, from what the project's runs have recorded.

use serde::Serialize;

use super::text;
use crate::error::{Error, Result};
use crate::job::Project;
use crate::lineage::{Direction, Flow, follow, label};
use crate::state::State;
use crate::telemetry::Telemetry;

#[derive(Serialize)]
struct Lineage<'a> {
    table: &'a str,
    upstream: Vec<Hop<'a>>,
    downstream: Vec<Hop<'a>>,
}

#[derive(Serialize)]
struct Hop<'a> {
    depth: usize,
    #[serde(flatten)]
    flow: &'a Flow,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Arguments {
    /// TABLE or DATASET.TABLE
    table: Option<String>,
    /// Send the OpenLineage events that wait, however slow their server is
    #[arg(long)]
    send: bool,
}

pub fn run(project: &Project, arguments: Arguments, json: bool) -> Result<()> {
    match arguments.table {
        Some(table) => show(project, &table, json),
        None => Telemetry::from_env(&project.state, false, |_| ())?.send_events(),
    }
}

fn show(project: &Project, table: &str, json: bool) -> Result<()> {
    let flows =
        State::open_if_present(&project.state)?.map_or(Ok(Vec::new()), |state| state.flows())?;
    let mut outputs = Vec::from_iter(flows.iter().map(|flow| &*flow.output));
    outputs.dedup();
    let is_meant = |output: &&str| {
        *output == table || label(output) == table || output.rsplit('/').next() == Some(table)
    };
    let walk = |table, direction| {
        follow(&flows, table, direction)
            .into_iter()
            .map(|(depth, flow)| Hop { depth, flow })
            .collect()
    };
    let found = outputs.iter().copied().filter(is_meant).map(|table| Lineage {
        table,
        upstream: walk(table, Direction::Upstream),
        downstream: walk(table, Direction::Downstream),
    });
    let found = Vec::from_iter(found);
    if found.is_empty() {
        let known = Vec::from_iter(outputs.iter().take(20).map(|output| label(output))).join(", ");
        return Err(Error::usage(format!("no run has loaded a table `{table}`")).with_hint(
            if known.is_empty() {
                "run a job first".to_owned()
            } else {
                format!("runs have loaded {known}")
            },
        ));
    }
    text::show(&found, json, |found| Vec::from_iter(found.iter().map(describe)).join("\n\n"))
}

fn describe(lineage: &Lineage) -> String {
    let mut lines = vec![lineage.table.to_owned()];
    for (hops, direction, arrow) in [
        (&lineage.upstream, Direction::Upstream, '←'),
        (&lineage.downstream, Direction::Downstream, '→'),
    ] {
        lines.extend(hops.iter().map(|Hop { depth, flow }| {
            format!(
                "{}{arrow} {} (job {})",
                "  ".repeat(depth + 1),
                flow.ends(direction).1,
                flow.job
            )
        }));
    }
    lines.join("\n")
}
