//! Each row lands exactly once, through crashes, lost state and racing writers.

use std::process::Stdio;

use serde_json::json;

use crate::support::{Project, Ran, records};

const FAILPOINTS: [&str; 4] = ["staged", "uploaded", "sealed", "committed"];

fn orders(ids: std::ops::Range<i64>) -> String {
    ids.map(|id| format!("{}\n", json!({"id": id, "items": [{"id": id}]}))).collect()
}

fn assert_holds(project: &Project, ids: std::ops::Range<i64>) {
    assert_eq!(project.ids("rows"), Vec::from_iter(ids.clone()));
    assert_eq!(project.ids("rows__items"), Vec::from_iter(ids));
}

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

#[test]
fn kills_at_random_moments_load_each_row_once() {
    let (project, mut random) = (Project::with_resource("glob = '*'"), fastrand::Rng::with_seed(1));
    for batch in 0..25 {
        project.land(&format!("{batch}.jsonl"), orders(batch * 4..batch * 4 + 4));
        let mut run = project.command("run job").stdout(Stdio::null()).spawn().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..150)));
        run.kill().unwrap();
        run.wait().unwrap();
    }
    project.run().succeeds();
    assert_holds(&project, 0..100);
}

fn all_at_once(project: &Project, calls: impl Iterator<Item = String>) {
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
fn deleted_tables_are_loaded_again() {
    let project = Project::with_resource("glob = '*'\nincremental.cursor_path = 'id'");
    project.land("a.jsonl", orders(0..3));
    project.run().succeeds();
    project.remove("lake/bronze/rows");
    project.run().fails(1, &["rows__items"]);
    project.remove("lake/bronze/rows__items");
    project.run().succeeds().prints("loaded again");
    project.remove("state");
    project.run().succeeds().prints("Nothing new");
    assert_holds(&project, 0..3);
}
