//! Runs a job of the project in the current folder: `cargo run --example run_job -- shop`.

use freshet::{Options, Progress, Project, Result, run};

fn main() -> Result<()> {
    let project = Project::open(".".as_ref(), None)?;
    let job = project.job(&std::env::args().nth(1).unwrap_or_default())?;
    let report = run(&job, &project.state, &Options::default(), &Progress::default());
    println!("{}", report.summary());
    report.error.map_or(Ok(()), Err)
}
