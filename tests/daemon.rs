//! The daemon runs jobs when their triggers fire, and stops cleanly.

use std::fs::File;
use std::process::{Child, Command};

use crate::support::{Project, eventually, records};

pub struct Daemon<'a>(Child, &'a Project);

impl<'a> Daemon<'a> {
    pub fn start(project: &'a Project) -> Self {
        let log = File::create(project.path("log")).unwrap();
        let child = project.command("daemon").stdout(log.try_clone().unwrap()).stderr(log).spawn();
        let daemon = Self(child.unwrap(), project);
        daemon.await_log("ready");
        daemon
    }

    fn await_log(&self, words: &str) {
        eventually(words, || std::fs::read_to_string(self.1.path("log")).unwrap().contains(words));
    }

    pub fn stop(mut self) {
        Command::new("sh").args(["-c", &format!("kill {}", self.0.id())]).status().unwrap();
        assert_eq!(self.0.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn files_that_land_in_a_watched_folder_are_loaded_once() {
    let project = Project::with_resource("glob = '**/*.jsonl'\n[trigger]\nwatch = true");
    project.write("freshet.toml", "daemon.rescan_seconds = 3600");
    project.land("early.jsonl", records([1]));
    let daemon = Daemon::start(&project);
    eventually("the backlog is loaded", || project.ids("rows") == [1]);
    project.write("landing/new/a.jsonl", "{\"id\": 2}\n{oops}\n");
    daemon.await_log("new/a.jsonl, line 2");
    project.write("landing/new/a.jsonl", records([2, 3]));
    eventually("the mended file is loaded", || project.ids("rows") == [1, 2, 3]);
    daemon.stop();
    project.run().succeeds().prints("Nothing new");
}

#[test]
fn a_cron_job_runs_on_its_ticks() {
    let project = Project::with_resource("glob = '*'\n[trigger]\ncron = '*/3 * * * * *'");
    project.land("a.jsonl", records([1]));
    let daemon = Daemon::start(&project);
    daemon.await_log("job (cron): Loaded 1 row");
    daemon.await_log("job (cron): Nothing new");
    daemon.stop();
    assert_eq!(project.ids("rows"), [1]);
}

#[test]
fn a_stop_in_the_middle_of_a_run_loses_nothing() {
    let project = Project::with_resource("glob = '*'\n[trigger]\nwatch = true");
    project.land("a.jsonl", records(0..200_000));
    Daemon::start(&project).stop();
    project.run().succeeds();
    assert!(project.ids("rows") == Vec::from_iter(0..200_000));
}
