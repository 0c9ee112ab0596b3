//! Hands a plan to a Spark cluster, whose scheduler does the rest.

use std::io::Write;

use crate::error::{At, Result};
use crate::job::{CommandConfig, Job, SparkConfig};
use crate::progress::Progress;
use crate::source::{find_program, run_program};

const LAUNCHER: &str = include_str!("../../deploy/spark/freshet_spark.py");

/// Returns once no shard is pending.
pub fn submit(job: &Job, spark: &SparkConfig, progress: &Progress) -> Result<()> {
    find_submitter(spark)?;
    let mut launcher = tempfile::Builder::new().suffix(".py").tempfile()?;
    launcher.write_all(LAUNCHER.as_bytes())?;
    let paths = [launcher.path(), &std::env::current_exe()?, &spark.project]
        .map(|path| path.display().to_string());
    let mut config = submitter(spark);
    config.command.extend(paths.into_iter().chain([job.name.clone()]).chain(spark.binary.clone()));
    run_program(&config, &job.secrets, progress).at("Spark")
}

pub fn find_submitter(spark: &SparkConfig) -> Result<()> {
    find_program(&submitter(spark)).at("`spark.submit`")
}

fn submitter(spark: &SparkConfig) -> CommandConfig {
    CommandConfig {
        command: spark.submit.clone(),
        project: spark.project.clone(),
        ..Default::default()
    }
}
