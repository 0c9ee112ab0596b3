//! `freshet shards`: the steps of a run that any scheduler can drive.

use std::num::{NonZeroU16, NonZeroUsize};

use serde_json::json;

use super::text;
use crate::destination;
use crate::error::Result;
use crate::job::Project;
use crate::normalize::Tuning;
use crate::run::{self, Options};
use crate::shard::{self, Board, Standing};
use crate::source;
use crate::words::count;

#[derive(clap::Subcommand)]
pub enum Step {
    /// Cut the job's next run into shards, unless a plan is unfinished
    Plan {
        job: String,
        /// How many for each resource [default: by the size of the input]
        #[arg(long)]
        shards: Option<NonZeroU16>,
        /// Give up an unfinished plan
        #[arg(long)]
        anew: bool,
    },
    /// Read a shard into the destination's store; it needs no state folder
    Work {
        job: String,
        shard: usize,
        /// Also read every shard that is a multiple of N further on
        #[arg(long, value_name = "N")]
        every: Option<NonZeroUsize>,
        /// [default: one for each core]
        #[arg(long)]
        threads: Option<NonZeroUsize>,
    },
    /// List the shards that are yet to be read, or must be read again
    Pending { job: String },
    /// Load all shards as one package
    Commit { job: String },
}

pub fn run(project: &Project, step: Step, json: bool) -> Result<()> {
    match step {
        Step::Plan { job, shards, anew } => {
            let shards = shards.map(|count| count.get().into());
            let (plan, goes_on) = run::manage(&project.job(&job)?, &project.state, false, |run| {
                run.plan_shards(shards, anew)
            })
            .1?;
            let result = json!({"package": plan.package.number, "load_id": plan.package.load_id, "shards": plan.shards, "goes_on": goes_on});
            text::show(&result, json, |_| {
                let remark = match (goes_on, plan.shards) {
                    (true, _) => ". Its unfinished plan goes on; `--anew` would give it up",
                    (false, 0) => {
                        ". Nothing is new, or the source cannot be cut and the commit reads it"
                    }
                    (false, _) => "",
                };
                format!(
                    "Package {} has {}{remark}",
                    plan.package.number,
                    count(plan.shards as u64, "shard")
                )
            })
        }
        Step::Work { job, shard, every, threads } => {
            let usual = Tuning::default();
            let tuning = Tuning { threads: threads.map_or(usual.threads, usize::from), ..usual };
            let read = shard::work(&project.job(&job)?, shard, every, tuning)?;
            text::show(&json!({"read": read}), json, |_| {
                format!("Read {}", count(read as u64, "shard"))
            })
        }
        Step::Pending { job } => {
            let job = project.job(&job)?;
            let board = Board::newest(&*destination::open(&job.destination)?, &job.name)?;
            board.plan.check_is_for(&job, &*source::open(&job, &project.state))?;
            let shards = match board.standing()? {
                Standing::Pending(shards) => shards,
                Standing::Read(_) | Standing::Failed(_) => Vec::new(),
            };
            text::show(&shards, json, |shards| {
                Vec::from_iter(shards.iter().map(usize::to_string)).join("\n")
            })
        }
        Step::Commit { job } => super::run::run_job(
            project,
            &job,
            Options { commits_shards: true, ..Options::default() },
            json,
        ),
    }
}
