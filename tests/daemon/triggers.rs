//! Schedules, chains, the queue, and jobs that fail.

use std::net::TcpListener;

use serde_json::Value;

use super::{add_job, hold_up, linger};
use crate::support::daemon::Daemon;
use crate::support::store::Kind;
use crate::support::{Project, eventually, records};

fn with_jobs(jobs: &[(&str, &str)]) -> Project {
    let project = Project::on(Kind::Local);
    jobs.iter().for_each(|(name, trigger)| add_job(&project, name, trigger));
    project.land("a.jsonl", records([1]));
    project
}

fn field(runs: &[Value], name: &str) -> Vec<String> {
    runs.iter().map(|run| run[name].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_cron_job_runs_on_its_ticks() {
    let project = with_jobs(&[("job", "cron = '*/2 * * * * *'\ntimezone = 'Asia/Kathmandu'")]);
    let daemon = Daemon::start(&project);
    daemon.await_log("job (cron): Loaded 1 row");
    daemon.await_log("job (cron): Nothing new");
    daemon.stop();
    assert_eq!(project.ids("job"), [1]);
}

#[test]
fn ticks_that_go_by_without_a_daemon_become_one_run_or_one_record() {
    let project =
        with_jobs(&[("eager", "every = '1s'"), ("easy", "every = '1s'\ncatch_up = false")]);
    Daemon::start(&project).stop();
    linger(3200);
    let daemon = Daemon::start(&project);
    daemon.await_log("eager (catch_up): note: stands for");
    daemon.await_log("easy (cron): Missed");
    for (job, key, value) in [("eager", "trigger", "catch_up"), ("easy", "status", "missed")] {
        let runs = Vec::from_iter(daemon.runs(job).into_iter().filter(|run| run[key] == value));
        assert!(runs.len() == 1 && runs[0]["ticks"]["count"].as_u64() >= Some(3), "{runs:?}");
    }
}

#[test]
fn triggers_that_fire_during_a_run_become_one_more_run() {
    let project = with_jobs(&[("job", "")]);
    let (lock, daemon) = (hold_up(&project, "job"), Daemon::start(&project));
    daemon.post("job", "run");
    daemon.await_job("job", "state", "running");
    assert_eq!([0; 5].map(|_| daemon.post("job", "run")), [202; 5]);
    drop(lock);
    daemon.await_runs("job", 2);
    daemon.await_job("job", "state", "idle");
    let runs = daemon.runs("job");
    assert_eq!(field(&runs, "status"), ["loaded", "up_to_date"]);
    assert!(field(&runs, "ended_at")[0] <= field(&runs, "started_at")[1]);
}

#[test]
fn a_run_that_outlasts_its_interval_is_followed_by_one_for_all_its_ticks() {
    let project = with_jobs(&[("job", "every = '1s'")]);
    let (lock, daemon) = (hold_up(&project, "job"), Daemon::start(&project));
    daemon.await_job("job", "state", "running");
    linger(3200);
    drop(lock);
    assert!(daemon.await_runs("job", 2)[1]["ticks"]["count"].as_u64() >= Some(3));
}

#[test]
fn jobs_wait_for_a_slot_in_the_order_of_their_triggers() {
    let project = with_jobs(&[("a", ""), ("b", ""), ("c", "")]);
    project.write("freshet.toml", "daemon.max_concurrent_runs = 1");
    let (lock, daemon) = (hold_up(&project, "a"), Daemon::start(&project));
    daemon.post("a", "run");
    daemon.await_job("a", "state", "running");
    ["a", "c", "b"].iter().for_each(|job| assert_eq!(daemon.post(job, "run"), 202));
    daemon.await_job("b", "state", "queued");
    drop(lock);
    daemon.await_runs("a", 2);
    assert_eq!(field(daemon.get("/api/runs").as_array().unwrap(), "job"), ["a", "b", "c", "a"]);
}

#[test]
fn a_job_follows_the_success_of_another_wherever_that_ran() {
    let project =
        with_jobs(&[("a", "retries = 0"), ("b", "after = 'a'"), ("c", "after = ['a', 'b']")]);
    let daemon = Daemon::start(&project);
    project.freshet("run a").succeeds();
    assert_eq!(field(&daemon.await_runs("c", 1), "trigger"), ["after"]);
    assert!(field(&daemon.runs("b"), "ended_at")[0] <= field(&daemon.runs("c"), "started_at")[0]);

    project.land("b.jsonl", "{\n");
    daemon.post("a", "run");
    daemon.await_job("a", "failures", 1);
    linger(300);
    assert_eq!((daemon.runs("b").len(), daemon.runs("c").len()), (1, 1));
    daemon.stop();

    project.land("b.jsonl", records([2]));
    project.freshet("run a").succeeds();
    Daemon::start(&project).await_ids("c", [1, 2]);
}

#[test]
fn a_wrong_trigger_is_refused() {
    for (trigger, words) in [
        ("after = 'b'", "cycle: a after b after a"),
        ("after = 'a'", "cycle"),
        ("after = 'nobody'", "nobody"),
        ("cron = '0 0 30 2 *'", "never comes round"),
        ("cron = '* * *'", "5 fields"),
        ("every = '0s'", "whole seconds"),
        ("every = '1h'\ntimezone = 'Berlin'", "Europe/Berlin"),
    ] {
        with_jobs(&[("a", trigger), ("b", "after = 'a'")]).freshet("check a").fails(2, &[words]);
    }
}

#[test]
fn a_failed_run_is_tried_again_as_often_as_the_job_says() {
    let project = with_jobs(&[("job", "retries = 2\nretry_delay = '100ms'")]);
    project.land("b.jsonl", "{\n");
    let daemon = Daemon::start(&project);
    daemon.post("job", "run");
    daemon.await_job("job", "failures", 3);
    linger(1000);
    assert_eq!(daemon.get("/api/jobs/job")["failures"], 3);
    project.land("b.jsonl", records([2]));
    daemon.post("job", "run");
    daemon.await_job("job", "failures", 0);
    assert_eq!(project.ids("job"), [1, 2]);
}

#[test]
fn jobs_that_panic_hang_or_overrun_leave_the_others_their_slot() {
    let project = with_jobs(&[
        ("panics", "retries = 0"),
        ("slow", "timeout = '1s'\nretries = 0"),
        ("good", ""),
    ]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    project.set_job("hangs", &format!(
        "trigger.timeout = '1s'\nresources.hangs.glob = '*'\n[source]\ntype = 'filesystem'\nurl = 'landing'\n[destination]\n\
         url = 's3://bucket'\ndataset = 'bronze'\ncredentials.type = 'anonymous'\nendpoint = 'http://{}'",
        silent.local_addr().unwrap()
    ));
    project.write("freshet.toml", "daemon = { max_concurrent_runs = 1, grace_seconds = 1 }");
    let _lock = hold_up(&project, "slow");
    let daemon = Daemon::with(&project, &[("FRESHET_PANIC", "panics")]);
    ["panics", "hangs", "slow", "good"]
        .iter()
        .for_each(|job| assert_eq!(daemon.post(job, "run"), 202));
    daemon.await_ids("good", [1]);
    for (job, words) in [("panics", "panic"), ("hangs", "timeout of 1s"), ("slow", "timeout of 1s")]
    {
        eventually(words, || {
            daemon
                .runs(job)
                .iter()
                .any(|run| run["status"] == "failed" && run["error"].to_string().contains(words))
        });
    }
    daemon.stop();
}
