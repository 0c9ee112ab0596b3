//! Arguments and printing. Results go to standard output, everything else to standard error.

mod check;
mod daemon;
mod init;
mod inspect;
mod lineage;
mod load;
mod maintain;
#[cfg(feature = "sql")]
mod query;
mod receipt;
mod recovery;
mod run;
mod shards;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::error::{Kind, Result, guarded};
use crate::job::Project;

const GLOBAL: &str = "Options of every command";

/// Keeps Delta Lake tables fresh.
#[derive(Parser)]
#[command(name = "freshet", version)]
struct Arguments {
    /// The project folder; relative paths start there
    #[arg(short = 'C', global = true, help_heading = GLOBAL, value_name = "DIR", default_value = ".")]
    project: PathBuf,
    /// Where the database and staged packages are kept [default: state]
    #[arg(long, global = true, help_heading = GLOBAL, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = GLOBAL)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a job once
    Run(run::Arguments),
    /// Load files without a job file
    #[command(
        after_help = "Example:\n  freshet load orders/*.csv --to lake --table orders --write-disposition merge --primary-key id"
    )]
    Load(Box<load::Arguments>),
    /// Run SQL over the project's tables
    #[cfg(feature = "sql")]
    Query(query::Arguments),
    /// Run jobs when their triggers fire
    Daemon(daemon::Address),
    /// Ask a running daemon whether it is well
    Health(daemon::Address),
    /// Keep the daemon from starting a job
    Pause { job: String },
    /// Let the daemon start a paused job again
    Resume { job: String },
    /// Start a project with an example job
    Init {
        /// The folder to make it in [default: the project folder]
        folder: Option<PathBuf>,
    },
    /// Validate jobs, and try their sources and destinations; `run --dry-run` also reads the input
    Check {
        /// [default: every job]
        job: Option<String>,
    },
    /// Show how jobs last ran
    Status {
        /// Show this job's recent runs
        job: Option<String>,
    },
    /// Compact and vacuum the tables of jobs now
    Maintain {
        /// [default: every job]
        job: Option<String>,
    },
    /// Inspect and recover load packages
    #[command(subcommand)]
    Packages(recovery::Packages),
    /// Show, rewind or rebuild cursors and the list of files read
    #[command(subcommand)]
    State(recovery::State),
    /// Run a job in steps, with its reading shared among many machines
    #[command(subcommand)]
    Shards(shards::Step),
    /// Show what lies upstream and downstream of a table
    Lineage(lineage::Arguments),
    /// Show the tables and columns of jobs
    Schema {
        /// [default: every job]
        job: Option<String>,
    },
    /// Print the JSON Schema of job files, for editors
    JsonSchema,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    // Panics become errors, which say more than a backtrace does.
    if !cfg!(debug_assertions) {
        std::panic::set_hook(Box::new(|_| {}));
    }
    let arguments = Arguments::parse();
    let logs_json = arguments.json && matches!(arguments.command, Command::Daemon(_));
    match guarded(|| execute(arguments)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if logs_json {
                daemon::log_error(&error)
            } else {
                text::say(&error)
            }
            ExitCode::from(if error.kind == Kind::Usage { 2 } else { 1 })
        }
    }
}

fn execute(Arguments { project, state, json, command }: Arguments) -> Result<()> {
    let open = || Project::open(&project, state.as_deref());
    match command {
        Command::Run(arguments) => run::job(&open()?, arguments, json),
        Command::Load(arguments) => load::files(&open()?, *arguments, json),
        #[cfg(feature = "sql")]
        Command::Query(arguments) => query::run(&open()?, arguments, json),
        Command::Packages(command) => recovery::packages(&open()?, command, json),
        Command::Shards(step) => shards::run(&open()?, step, json),
        Command::State(command) => recovery::state(&open()?, command, json),
        Command::Daemon(address) => daemon::serve(open()?, address, json),
        Command::Health(address) => daemon::health(&open()?, address, json),
        Command::Pause { job } => daemon::pause(&open()?, &job, true, json),
        Command::Resume { job } => daemon::pause(&open()?, &job, false, json),
        Command::Init { folder } => {
            init::project(&folder.map_or(project.clone(), |folder| project.join(folder)), json)
        }
        Command::Check { job } => check::check(&open()?, job, json),
        Command::Maintain { job } => maintain::maintain(&open()?, job, json),
        Command::Status { job } => inspect::status(&open()?, job, json),
        Command::Lineage(arguments) => lineage::run(&open()?, arguments, json),
        Command::Schema { job } => inspect::schema(&open()?, job, json),
        Command::JsonSchema => text::show(&crate::job::json_schema(), true, |_| String::new()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "freshet", &mut script);
            text::show(&String::from_utf8_lossy(&script), json, |script| script.to_string())
        }
    }
}
