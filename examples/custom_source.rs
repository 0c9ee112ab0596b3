//! A source of one's own, run from the library: `cargo run --example custom_source -- FOLDER`.
//! Each run loads the next ten squares.

use std::path::Path;
use std::sync::Arc;

use freshet::{Options, Plan, PlanOptions, Project, Report, Resource, Result, Source, Spool, run};
use serde_json::json;

const JOB: &str = r#"
source = { type = "custom" }
destination = { url = "lake", dataset = "maths" }
[resources.squares]
"#;

struct Squares;

impl Source for Squares {
    fn url(&self) -> String {
        "maths://squares".to_owned()
    }

    fn plan(&self, resource: &Resource, options: &PlanOptions) -> Result<Box<dyn Plan>> {
        let start = options.stored.state.and_then(|state| state["next"].as_i64()).unwrap_or(0);
        let mut spool = Spool::create(resource, options)?;
        for id in start..start + 10 {
            spool.add(&json!({"id": id, "square": id * id}))?;
        }
        let mut fetched = spool.finish()?;
        // It comes back only once these rows are in the table.
        fetched.state = Some(json!({"next": start + 10}));
        Ok(Box::new(fetched))
    }
}

pub fn load(folder: &Path) -> Result<Report> {
    let project = Project::open(folder, None)?;
    let options = Options { source: Some(Arc::new(Squares)), ..Options::default() };
    Ok(run(&project.parse_job("squares", JOB)?, &project.state, &options, &Default::default()))
}

fn main() -> Result<()> {
    let report = load(std::env::args().nth(1).as_deref().unwrap_or(".").as_ref())?;
    println!("{}", report.summary());
    report.error.map_or(Ok(()), Err)
}
