//! Names datasets as OpenLineage does, and follows data from one to the next.

mod relations;

use std::collections::HashSet;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

pub use relations::{RELATIONS, Relation};

/// Something that is read or written, as OpenLineage names it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Dataset {
    /// The system that holds it, such as `postgres://host:5432`.
    pub namespace: String,
    /// Its name within that.
    pub name: String,
}

/// A job has loaded from one dataset into another.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Flow {
    pub job: String,
    pub input: String,
    pub output: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Upstream,
    Downstream,
}

/// Where events go. Runs queue none without it.
pub fn endpoint() -> Option<String> {
    let is_disabled = crate::variable("OPENLINEAGE_DISABLED")
        .is_some_and(|value| value.eq_ignore_ascii_case("true"));
    crate::variable("OPENLINEAGE_URL").filter(|_| !is_disabled)
}

impl Dataset {
    /// For the URL of a file or folder.
    pub fn at(url: &str) -> Self {
        let (scheme, rest) = url.split_once("://").unwrap_or(("file", url));
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        let (namespace, start) = match scheme {
            "file" => (scheme.to_owned(), "/"),
            _ => (format!("{scheme}://{}", decoded(host)), if path.is_empty() { "/" } else { "" }),
        };
        Self { namespace, name: format!("{start}{}", decoded(path)) }
    }
}

impl std::fmt::Display for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &*self.namespace {
            "file" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name.trim_start_matches('/')),
        }
    }
}

/// `dataset.table`, from where a table lies.
pub fn label(output: &str) -> String {
    let mut parts = output.rsplit('/');
    let table = parts.next().unwrap_or_default();
    parts.next().map_or(table.to_owned(), |dataset| format!("{dataset}.{table}"))
}

/// A job that reads files inside a table's folder reads that table.
pub fn link(mut flows: Vec<Flow>) -> Vec<Flow> {
    let outputs: HashSet<String> = flows.iter().map(|flow| flow.output.clone()).collect();
    for Flow { input, .. } in &mut flows {
        let mut ends = input.match_indices('/').map(|(end, _)| end);
        if let Some(end) = ends.find(|&end| outputs.contains(&input[..end])) {
            input.truncate(end);
        }
    }
    flows
}

/// Depth first, each flow once and with its distance from the dataset.
pub fn follow<'a>(
    flows: &'a [Flow],
    dataset: &str,
    direction: Direction,
) -> Vec<(usize, &'a Flow)> {
    let (mut found, mut seen, mut open) = (Vec::new(), HashSet::from([dataset]), Vec::new());
    let mut next = Some((0, dataset));
    loop {
        if let Some((depth, from)) = next {
            open.extend(
                flows
                    .iter()
                    .rev()
                    .filter(|flow| flow.ends(direction).0 == from)
                    .map(|flow| (depth, flow)),
            );
        }
        let Some((depth, flow)) = open.pop() else { return found };
        found.push((depth, flow));
        let far = flow.ends(direction).1;
        next = seen.insert(far).then_some((depth + 1, far));
    }
}

impl Flow {
    /// The one that a walk comes from, and the one that it goes to.
    pub fn ends(&self, direction: Direction) -> (&str, &str) {
        match direction {
            Direction::Upstream => (&self.output, &self.input),
            Direction::Downstream => (&self.input, &self.output),
        }
    }
}
