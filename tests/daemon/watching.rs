//! Files that land in a watched folder are loaded once, and only when they are complete.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use super::linger;
use crate::support::daemon::Daemon;
use crate::support::{Project, eventually, records};

/// With no scan to fall back on.
fn watched(keys: &str) -> Project {
    let project = Project::with_resource(&format!(
        "glob = '**/*'\nformat = 'jsonl'\n{keys}\n[trigger]\nwatch = true"
    ));
    project.write("freshet.toml", "daemon.rescan_seconds = 3600");
    project.land("first", records([0]));
    project
}

fn start(project: &Project) -> Daemon<'_> {
    let daemon = Daemon::start(project);
    daemon.await_ids("rows", [0]);
    daemon
}

/// The second began after this call. Whatever run they start has ended too.
fn await_two_scans(daemon: &Daemon) {
    let last_scan = || daemon.get("/api/jobs/job")["last_scan"].clone();
    for _ in 0..2 {
        let before = last_scan();
        eventually("the folder is scanned", || last_scan() != before);
    }
    daemon.await_job("job", "state", "idle");
}

#[test]
fn a_bad_file_in_a_new_subfolder_is_told_of_and_loaded_once_mended() {
    let project = watched("");
    let daemon = start(&project);
    project.write("landing/new/deep/a.jsonl", "{\"id\": 1}\n{oops}\n");
    daemon.await_log("new/deep/a.jsonl, line 2");
    project.write("landing/new/deep/a.jsonl", records([1, 2]));
    daemon.await_ids("rows", 0..3);
    daemon.stop();
    project.run().succeeds().prints("Nothing new");
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_waits_until_its_writer_has_closed_it_even_across_a_restart() {
    let project = watched("");
    project.write("freshet.toml", "daemon = { rescan_seconds = 1, settle_seconds = 0 }");
    let (daemon, mut slow) = (start(&project), File::create(project.path("landing/slow")).unwrap());
    slow.write_all(records([2]).as_bytes()).unwrap();
    project.write("landing/quick", records([1]));
    daemon.await_job("job", "files_waiting", 1);
    daemon.await_ids("rows", 0..2);
    daemon.stop();
    project.run().succeeds().prints("slow is open for writing");

    let daemon = Daemon::start(&project);
    await_two_scans(&daemon);
    assert_eq!(project.ids("rows"), [0, 1]);
    slow.write_all(records([3]).as_bytes()).unwrap();
    drop(slow);
    daemon.await_ids("rows", 0..4);
}

#[test]
fn old_times_count_for_nothing_and_temporary_names_wait_for_their_rename() {
    let project = watched("");
    let daemon = start(&project);
    for name in ["a.part", "a.tmp", "~$a", ".a", ".hidden/a"] {
        project.write(&format!("landing/{name}"), records([2]));
    }
    project.write("old", records([1]));
    File::open(project.path("old"))
        .unwrap()
        .set_modified(UNIX_EPOCH + Duration::from_secs(9))
        .unwrap();
    project.rename("old", "landing/old");
    daemon.await_ids("rows", 0..2);
    project.rename("landing/a.part", "landing/a");
    daemon.await_ids("rows", 0..3);
}

#[test]
fn a_change_that_sends_no_event_is_found_by_a_scan_and_loaded_once() {
    let project = watched("");
    project.write("freshet.toml", "daemon.rescan_seconds = 1");
    fs::hard_link(project.path("landing/first"), project.path("elsewhere")).unwrap();
    let daemon = start(&project);
    project.write("elsewhere", records(0..2));
    daemon.await_ids("rows", 0..2);
    project.extend("first", &records([2]));
    daemon.await_ids("rows", 0..3);
    await_two_scans(&daemon);
    assert_eq!(project.ids("rows"), [0, 1, 2]);
}

#[test]
fn a_folder_may_appear_late_and_be_swapped() {
    let project = watched("");
    project.rename("landing", "later");
    let daemon = Daemon::start(&project);
    daemon.await_log("cannot read the source folder");
    project.rename("later", "landing");
    daemon.await_ids("rows", [0]);
    project.write("other/second", records([1]));
    project.rename("landing", "former");
    project.rename("other", "landing");
    daemon.await_ids("rows", 0..2);
    project.write("landing/third", records([2]));
    daemon.await_ids("rows", 0..3);
}

#[test]
fn a_burst_that_overflows_the_event_queue_becomes_a_few_runs() {
    let project = watched("");
    let daemon = start(&project);
    daemon.signal("STOP");
    (1..7000).for_each(|id| project.write(&format!("landing/{id}"), records([id])));
    daemon.signal("CONT");
    daemon.await_ids("rows", 0..7000);
    assert!(daemon.runs("job").len() < 10);
}

#[test]
fn a_steady_trickle_does_not_starve() {
    let project = watched("");
    let (daemon, mut count) = (start(&project), 1);
    while project.table("rows").commits.len() < 3 {
        assert!(count < 6000, "nothing was loaded meanwhile");
        project.write(&format!("landing/{count}"), records([count]));
        count += 1;
        linger(10);
    }
    daemon.await_ids("rows", 0..count);
}

#[test]
fn a_followed_log_gives_its_whole_lines_through_a_rotation() {
    let project =
        Project::with_resource("glob = '*.jsonl'\nfollow = true\n[trigger]\nwatch = true");
    project.land("first.jsonl", records([0]));
    let (daemon, mut log) =
        (start(&project), File::create(project.path("landing/app.jsonl")).unwrap());
    log.write_all(b"{\"id\": 1}\n{\"id\"").unwrap();
    daemon.await_ids("rows", 0..2);
    log.write_all(b": 2}\n").unwrap();
    daemon.await_ids("rows", 0..3);
    project.rename("landing/app.jsonl", "landing/app.jsonl.1");
    log.write_all(records([3]).as_bytes()).unwrap();
    drop(log);
    let mut log = File::create(project.path("landing/app.jsonl")).unwrap();
    log.write_all(records([4]).as_bytes()).unwrap();
    daemon.await_ids("rows", 0..5);
    fs::copy(project.path("landing/app.jsonl"), project.path("landing/app.jsonl.2")).unwrap();
    project.land("last.jsonl", records([5]));
    daemon.await_ids("rows", 0..6);
}

#[test]
fn a_writer_that_keeps_reopening_its_file_loses_nothing_to_after_load() {
    let project = watched("after_load = { move_to = 'done' }");
    let (daemon, mut random) = (start(&project), fastrand::Rng::with_seed(1));
    for id in 1..60 {
        let mut file =
            File::options().create(true).append(true).open(project.path("landing/log")).unwrap();
        linger(10);
        file.write_all(records([id]).as_bytes()).unwrap();
        drop(file);
        linger(random.u64(40..120));
    }
    daemon.await_ids("rows", 0..60);
}

#[test]
fn a_backlog_is_worked_off_in_steps_once_its_marker_lands() {
    let project = watched("marker = '_SUCCESS'\nmax_files_per_run = 2\nafter_load = 'delete'");
    (1..5).for_each(|id| project.land(&id.to_string(), records([id])));
    let daemon = Daemon::start(&project);
    daemon.await_job("job", "files_waiting", 5);
    project.write("landing/_SUCCESS", "");
    daemon.await_ids("rows", 0..5);
    daemon.await_job("job", "state", "idle");
    assert_eq!(project.table("rows").commits.len(), 3);
    assert_eq!(project.path("landing").read_dir().unwrap().count(), 1);
}
