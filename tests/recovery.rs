//! Each row lands exactly once, through crashes, lost state and racing writers.

use std::process::Stdio;

use serde_json::json;

use crate::support::store::Kind;
use crate::support::{Project, Ran, assert_holds, orders, records};

const FAILPOINTS: [&str; 6] =
    ["staged", "uploaded", "sealed", "mirrored", "planned", "child_committed"];

#[test]
fn a_crash_at_any_step_loads_each_row_once() {
    for (failpoint, loses_state) in
        FAILPOINTS.iter().flat_map(|point| [(point, false), (point, true)])
    {
        let project = Project::with_resource("glob = '*'");
        project.land("a.jsonl", orders(0..3));
        project.run().succeeds();
        project.land("b.jsonl", orders(3..6));
        project.run_until(failpoint);
        assert_eq!(project.ids("rows"), [0, 1, 2], "the root commits last");
        if loses_state {
            project.remove("state");
        }
        project.land("c.jsonl", orders(6..9));
        project.run().succeeds();
        assert_holds(&project, 0..9);
        assert!(
            project
                .path("state/packages/job")
                .read_dir()
                .map_or(true, |mut left| left.next().is_none())
        );
    }
}

#[test]
fn a_package_that_a_crash_left_is_finished_without_its_source_files() {
    for failpoint in FAILPOINTS {
        let project = Project::with_resource("glob = '*'");
        project.land("a.jsonl", orders(0..3));
        project.run_until(failpoint);
        project.remove("landing/a.jsonl");
        project.run().succeeds().prints("finished package 1");
        assert_holds(&project, 0..3);
    }
}

pub fn all_at_once(project: &Project, calls: impl Iterator<Item = String>) {
    let start = |call: String| {
        project.command(&call).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for run in calls.map(start).collect::<Vec<_>>() {
        Ran::from(run.wait_with_output().unwrap()).succeeds();
    }
}

#[test]
fn ten_jobs_create_and_widen_one_table_at_once() {
    let project = Project::with_resource("glob = 'none'");
    for id in 0..10 {
        project.set_job(&format!("job{id}"), &format!("[resources.rows]\nglob = '{id}.jsonl'"));
        project.land(&format!("{id}.jsonl"), format!("{{\"id\": {id}, \"c{id}\": true}}\n"));
    }
    all_at_once(&project, (0..10).map(|id| format!("run job{id}")));
    let table = project.table("rows");
    assert_eq!((table.ids(), table.columns.len()), (Vec::from_iter(0..10), 13));
}

#[test]
fn copies_of_one_job_on_several_hosts_load_each_row_once() {
    let project = Project::with_resource("glob = '*'");
    for round in 0..3 {
        project.land(&format!("{round}.jsonl"), orders(round * 3..round * 3 + 3));
        all_at_once(
            &project,
            (0..4).map(|host| format!("--state state{} run job", host / 2 + host % 2)),
        );
    }
    assert_holds(&project, 0..9);
}

#[test]
fn a_sealed_package_is_refitted_to_the_type_that_another_writer_chose() {
    let project = Project::with_resource("glob = 'a.jsonl'");
    project.set_job("other", "[resources.rows]\nglob = 'b.jsonl'");
    project.land("a.jsonl", "{\"id\": 1, \"size\": \"XL\"}\n{\"id\": 2, \"size\": \"7\"}\n");
    project.land("b.jsonl", "{\"id\": 3, \"size\": 40}\n");
    project.run_until("sealed");
    project.freshet("run other").succeeds();
    project.run().succeeds();
    let expected =
        json!([{"id": 1, "size__v_text": "XL"}, {"id": 2, "size": 7}, {"id": 3, "size": 40}]);
    assert_eq!(project.table("rows").values(), expected);
}

#[test]
fn a_renamed_job_is_refused_until_it_adopts_its_old_state() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", records(0..2));
    project.run().succeeds();
    project.rename("jobs/job.toml", "jobs/new.toml");
    project.land("b.jsonl", records(2..4));
    project.freshet("run new").fails(1, &["freshet run new --adopt job"]);
    project.freshet("run new --adopt job").succeeds();
    assert_eq!(project.ids("rows"), [0, 1, 2, 3]);
}

#[test]
fn an_emptied_destination_gets_everything_again() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", records(0..2));
    project.run().succeeds();
    project.remove("lake");
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [0, 1]);
}

#[test]
fn tables_without_their_seals_are_not_loaded_twice() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", records(0..2));
    project.run().succeeds();
    project.remove("lake/bronze/_freshet");
    project.run().fails(1, &["restore _freshet/job"]);
    assert_eq!(project.ids("rows"), [0, 1]);
}

#[test]
fn state_from_a_newer_release_is_refused() {
    let project = Project::with_resource("glob = '*'");
    project.run().succeeds();
    let database = rusqlite::Connection::open(project.path("state/freshet.db")).unwrap();
    database.pragma_update(None, "user_version", 999).unwrap();
    project.run().fails(1, &["upgrade freshet"]);
    project.remove("state");
    project.write("lake/bronze/_freshet/job/1.json", r#"{"format_version": 999}"#);
    project.run().fails(1, &["upgrade freshet"]);
}

#[test]
fn tables_keep_the_profile_that_every_engine_reads() {
    let project = Project::with_resource("glob = '*'");
    for id in 0..12 {
        project.land(&format!("{id}.jsonl"), records([id]));
        project.run().succeeds();
    }
    let table = project.table("rows");
    let first = |key: &str| table.commits[0].iter().find_map(|action| action.get(key)).unwrap();
    assert_eq!(*first("protocol"), json!({"minReaderVersion": 1, "minWriterVersion": 2}));
    assert_eq!(
        (&first("txn")["appId"], &first("txn")["version"]),
        (&json!("freshet/job"), &json!(1))
    );
    assert!(
        project
            .path(&format!("lake/bronze/rows/_delta_log/{:020}.checkpoint.parquet", 10))
            .exists()
    );
    assert_eq!(table.ids(), Vec::from_iter(0..12));
}

#[test]
fn a_crash_after_the_last_commit_and_a_lost_state_neither_repeat_nor_skip() {
    for failpoint in ["root_committed", "loaded"] {
        let project = Project::with_resource("glob = '*'\nincremental.cursor_path = 'id'");
        project.land("a.jsonl", orders(0..3));
        project.run_until(failpoint);
        project.remove("state");
        project.land("b.jsonl", orders(1..5));
        project.run().succeeds().prints("2 records skipped by the cursor");
        assert_holds(&project, 0..5);
    }
}

#[test]
fn a_damaged_database_is_rebuilt() {
    for start in [0, 4096] {
        let project = Project::with_resource("glob = '*'");
        project.land("a.jsonl", orders(0..3));
        project.run().succeeds();
        let mut database = std::fs::read(project.path("state/freshet.db")).unwrap();
        database[start..].fill(7);
        project.write("state/freshet.db", database);
        project.land("b.jsonl", orders(3..5));
        project.run().succeeds().prints("rebuilt the state");
        assert_holds(&project, 0..5);
    }
}

#[test]
fn a_restored_backup_of_the_state_loads_nothing_twice() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", orders(0..3));
    project.run_until("staged");
    project.rename("state", "backup");
    for (name, ids) in [("b.jsonl", 3..5), ("c.jsonl", 5..7)] {
        project.land(name, orders(ids));
        project.run().succeeds();
    }
    project.freshet("--state backup run job").succeeds().prints("Nothing new");
    assert_holds(&project, 0..7);
}

#[test]
fn a_dropped_table_is_reported_with_the_command_that_reloads_it() {
    for (table, failpoint) in [("rows", None), ("rows__items", None), ("rows", Some("mirrored"))] {
        let project = Project::with_resource("glob = '*'\nincremental.cursor_path = 'id'");
        project.land("a.jsonl", orders(0..3));
        project.run().succeeds();
        project.land("b.jsonl", orders(3..5));
        failpoint.inspect(|failpoint| project.run_until(failpoint));
        project.remove(&format!("lake/bronze/{table}"));
        project.run().fails(1, &[table, "freshet run job --full-refresh rows"]);
        project.freshet("run job --full-refresh rows").succeeds();
        project.remove("state");
        project.run().succeeds().prints("Nothing new");
        assert_holds(&project, 0..5);
    }
}

#[test]
fn files_that_a_crash_left_in_a_table_are_removed() {
    for failpoint in ["uploaded", "planned"] {
        let project =
            Project::with_resource("glob = '*'\nwrite_disposition = 'merge'\nprimary_key = 'id'");
        project.land("a.jsonl", records([1]));
        project.run().succeeds();
        project.land("b.jsonl", records([2, 2]));
        project.run_until(failpoint);
        project.remove("state");
        project.run().succeeds();
        assert_eq!(
            project.path("lake/bronze/rows").read_dir().unwrap().count(),
            3,
            "two files and the log"
        );
    }
}

#[test]
fn sixteen_processes_race_200_loads_with_new_columns_into_one_table() {
    race(&Project::on(Kind::Local), 16, 200);
}

pub fn race(project: &Project, writers: i64, loads: i64) {
    std::thread::scope(|scope| {
        for writer in 0..writers {
            project.set_job(
                &format!("job{writer}"),
                &format!("[resources.rows]\nglob = '{writer}/*'"),
            );
            scope.spawn(move || {
                for id in (writer..loads).step_by(writers as usize) {
                    let clash = if id % 2 == 0 { json!(id) } else { json!("text") };
                    let record = json!({"id": id, format!("own{id}"): true, format!("shared{}", id / writers): clash});
                    project.land(&format!("{writer}/{id}.jsonl"), format!("{record}\n"));
                    project.freshet(&format!("--state state{writer} run job{writer}")).succeeds();
                }
            });
        }
    });
    let table = project.table("rows");
    assert_eq!(table.ids(), Vec::from_iter(0..loads));
    assert!(
        table.values().as_array().unwrap().iter().all(|row| row.as_object().unwrap().len() == 3)
    );
}
