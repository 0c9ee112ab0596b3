//! The daemon runs jobs when their triggers fire, and stops cleanly.

mod control;
mod triggers;
mod watching;

use std::fs::File;
use std::time::Duration;

use crate::support::Project;

/// A job that loads `landing/*` into a table of its own name.
fn add_job(project: &Project, name: &str, trigger: &str) {
    project.set_job(name, &format!("[resources.{name}]\nglob = '*'\n[trigger]\n{trigger}"));
}

/// Runs of the job wait for as long as this is held, as behind a `freshet run`.
fn hold_up(project: &Project, job: &str) -> File {
    let path = format!("state/locks/{job}.lock");
    project.write(&path, "");
    let lock = File::open(project.path(&path)).unwrap();
    lock.lock().unwrap();
    lock
}

/// For the check that something does not happen.
fn linger(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}
