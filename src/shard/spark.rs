//! Hands a plan to a Spark cluster, whose scheduler does the rest.

use std::io::Write;

use crate::error::{At, Result};
use crate::job::{CommandConfig, Job, Protocol, SparkConfig};
use crate::progress::Progress;
use crate::source::run_program;

const LAUNCHER: &str = include_str!("../../deploy/spark/freshet_spark.py");

/// Returns once no shard is pending.
pub fn submit(job: &Job, spark: &SparkConfig, progress: &Progress) -> Result<()> {
    let mut launcher = tempfile::Builder::new().suffix(".py").tempfile()?;
    launcher.write_all(LAUNCHER.as_bytes())?;
    let paths = [launcher.path(), &std::env::current_exe()?, &spark.project]
        .map(|path| path.display().to_string());
    let command = spark
        .submit
        .iter()
        .cloned()
        .chain(paths)
        .chain([job.name.clone()])
        .chain(spark.binary.clone());
    let config = CommandConfig {
        command: command.collect(),
        env: Default::default(),
        protocol: Protocol::Records,
        config: None,
        catalog: None,
        project: spark.project.clone(),
    };
    run_program(&config, &job.secrets, progress).at("Spark").map_err(|error| {
        error.with_hint("`spark.submit` lists the program and each of its options apart")
    })
}
