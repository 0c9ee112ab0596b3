//! Stuck packages, and the commands that recover them or change a job's state.

use serde_json::{Value, json};

use crate::support::daemon::Daemon;
use crate::support::facts::{self, Stamps};
use crate::support::{Project, assert_holds, orders, records};

const TWO: &str = "[resources.rows]\nglob = '*.jsonl'\n[resources.tags]\nglob = '*.csv'\n";
const MAPPING: &str = "delta.columnMapping.mode";

/// Package 2 is sealed, its child table is committed, and then `rows` turns unwritable.
fn stuck(job: &str) -> Project {
    let project = Project::with_job(job);
    project.land("a.jsonl", orders(0..2));
    project.run().succeeds();
    project.land("b.jsonl", orders(2..4));
    project.land("b.csv", "id\n7\n");
    project.run_until("child_committed");
    project.set_property("rows", MAPPING, "name");
    project
}

fn statuses(project: &Project) -> Value {
    let listed = project.freshet("packages list --json").succeeds().json();
    listed.as_array().unwrap().iter().map(|package| package["status"].clone()).collect()
}

#[test]
fn a_terminal_error_leaves_the_package_pending_and_says_what_to_do() {
    let project = stuck(TWO);
    project.land("c.jsonl", orders(4..6));
    for _ in 0..2 {
        project
            .run()
            .fails(1, &["column mapping", "Package 2 is pending", "freshet packages abort job 2"]);
    }
    project
        .freshet("status")
        .succeeds()
        .prints("column mapping")
        .prints("freshet packages fail job 2");
    let shown = project.freshet("packages show job 2 --json").succeeds().json();
    assert_eq!(
        (&shown["status"], &shown["attempts"][1]["retry"]),
        (&json!("pending"), &json!("terminal"))
    );
    project.set_property("rows", MAPPING, "none");
    project.run().succeeds();
    assert_holds(&project, 0..6);
    let folder =
        project.path(&format!("state/packages/job/{}", shown["load_id"].as_str().unwrap()));
    assert_eq!(
        (
            folder.read_dir().unwrap().count(),
            folder.join(".exceptions").read_dir().unwrap().count()
        ),
        (1, 2)
    );
}

#[test]
fn a_failed_table_lets_the_rest_load_and_is_retried_under_a_new_number() {
    let project = stuck(TWO);
    project.freshet("packages fail job 2 rows --dry-run").succeeds().prints("Would give up");
    assert_eq!(statuses(&project), json!(["loaded", "pending"]));
    project.freshet("packages fail job 2 rows").succeeds();
    assert_holds(&project, 0..2);
    assert_eq!(
        (project.ids("tags"), statuses(&project)),
        (vec![7], json!(["loaded", "failed", "loaded"]))
    );
    project.set_property("rows", MAPPING, "none");
    project.remove("state");
    project.run().succeeds().prints("Nothing new");
    project.freshet("status").succeeds().prints("freshet packages retry job 2");
    project.freshet("packages retry job 2").succeeds().prints("as package 4");
    project.freshet("packages retry job 2").fails(2, &["no failed table"]);
    assert_holds(&project, 0..4);
}

#[test]
fn a_retry_is_refused_once_a_later_merge_has_overtaken_it() {
    let project =
        stuck(&TWO.replace("jsonl'", "jsonl'\nwrite_disposition = 'merge'\nprimary_key = 'id'"));
    project.freshet("packages fail job 2 rows").succeeds();
    project.set_property("rows", MAPPING, "none");
    project.land("c.jsonl", orders(2..3));
    project.run().succeeds();
    project.freshet("packages retry job 2").fails(1, &["overtaken"]);
    assert_holds(&project, 0..3);
}

#[test]
fn a_job_can_abort_its_package_by_itself() {
    let project = stuck(&format!("auto_abort_on_terminal_error = true\n{TWO}"));
    project.run().fails(1, &["column mapping", "Package 2 was aborted"]);
    assert_holds(&project, 0..2);
    project.set_property("rows", MAPPING, "none");
    project.run().succeeds();
    assert_holds(&project, 0..4);
}

fn rows_of(project: &Project, stamps: &mut Stamps) -> Vec<String> {
    stamps.step += 1;
    let mut facts = facts::of_tables(&project.tables(), stamps);
    facts.retain(|fact| !fact.starts_with("column"));
    facts.sort();
    facts
}

#[test]
fn an_abort_takes_any_way_to_write_back_and_the_next_run_loads_the_same_rows_once() {
    let merge = "write_disposition = 'merge'\nprimary_key = 'id'";
    for (keys, ids) in [
        ("incremental.cursor_path = 'id'", &[0, 1, 2, 3, 4, 5][..]),
        (merge, &[0, 1, 2, 3, 4, 5]),
        (&format!("{merge}\ndeletion_vectors = true\naudit_columns = true"), &[0, 1, 2, 3, 4, 5]),
        ("write_disposition = 'scd2'\npartition_by = 'id'", &[0, 1, 2, 3, 4, 5]),
        ("write_disposition = 'replace'", &[3, 4, 5]),
    ] {
        for interruption in [None, Some("sealed"), Some("undone")] {
            let (project, stamps) =
                (Project::with_resource(&format!("glob = '*'\n{keys}")), &mut Stamps::default());
            project.land("a.jsonl", orders(0..4));
            project.run().succeeds();
            let before = rows_of(&project, stamps);
            project.land("a.jsonl", orders(3..6));
            project.run().succeeds();
            match interruption {
                Some(failpoint) => project.call_until("packages abort job 2", failpoint),
                None => drop(project.freshet("packages abort job 2").succeeds()),
            }
            assert_eq!(statuses(&project), json!(["loaded", "aborted", "loaded"]));
            assert_eq!(rows_of(&project, stamps), before, "{keys}");
            project.run().succeeds();
            assert_eq!(
                (project.ids("rows"), project.ids("rows__items")),
                (ids.to_vec(), ids.to_vec()),
                "{keys}"
            );
        }
    }
}

/// `job` has merged these ids into `rows` twice. `other` merges the files `b*` into it.
fn two_merging_jobs(ids: &[i64]) -> Project {
    let keys = |glob| {
        format!(
            "[resources.rows]\nglob = '{glob}'\nwrite_disposition = 'merge'\nprimary_key = 'id'"
        )
    };
    let project = Project::with_job(&keys("a*"));
    project.set_job("other", &keys("b*"));
    for name in ["a1.jsonl", "a2.jsonl"] {
        project.land(name, records(ids.to_vec()));
        project.run().succeeds();
    }
    project
}

#[test]
fn an_abort_is_refused_where_undoing_is_unsafe() {
    let project = two_merging_jobs(&[1, 2]);
    project.freshet("packages abort job 1").fails(1, &["newest down"]);
    project.land("b.jsonl", records([2]));
    project.freshet("run other").succeeds();
    project.freshet("packages abort job 2").fails(1, &["another writer"]);
    for call in ["other 1", "job 2", "job 1"] {
        project.freshet(&format!("packages abort {call}")).succeeds();
    }
    assert!(project.ids("rows").is_empty());
}

#[test]
fn state_can_be_shown_rewound_and_rebuilt() {
    let keys = "glob = '*'\nincremental.cursor_path = 'id'";
    let project = Project::with_resource(keys);
    project.land("a.jsonl", records(0..5));
    project.run().succeeds();
    let shown = || project.freshet("state show job --json").succeeds().json();
    assert_eq!(
        shown(),
        json!([{"resource": "rows", "cursor_column": "id", "cursor": "4", "files": ["a.jsonl"]}])
    );
    project.freshet("state rewind job rows --to 3").fails(2, &["twice", "--allow-duplicates"]);
    project.set_job(
        "job",
        &format!("[resources.rows]\n{keys}\nwrite_disposition = 'merge'\nprimary_key = 'id'"),
    );
    project.freshet("state rewind job rows --to soon").fails(2, &["does not fit"]);
    project.freshet("state rewind job rows --to 3").succeeds();
    project.freshet("state sync job").succeeds().prints("2 seal(s)");
    assert_eq!((&shown()[0]["cursor"], &shown()[0]["files"]), (&json!("3"), &json!([])));
    project.run().succeeds().prints("rows: 2 updated");
}

#[test]
fn a_full_refresh_swaps_the_rows_in_one_commit_unless_the_table_is_shared() {
    for keys in ["", "write_disposition = 'merge'\nprimary_key = 'id'"] {
        let project = Project::with_resource(&format!("glob = '?.jsonl'\n{keys}"));
        project.land("a.jsonl", records(0..2));
        project.land("b.jsonl", records(2..4));
        project.run().succeeds();
        project.remove("landing/a.jsonl");
        project.freshet("run job --full-refresh").succeeds();
        assert_eq!((project.ids("rows"), project.table("rows").commits.len()), (vec![2, 3], 2));
        project.set_job("other", "[resources.rows]\nglob = 'other.*'");
        project.land("other.jsonl", records([9]));
        project.freshet("run other").succeeds();
        project.freshet("run job --full-refresh").fails(1, &["also holds rows of `other`"]);
    }
}

#[test]
fn the_state_of_a_job_that_is_out_of_use_is_dropped_and_can_come_back() {
    let project = Project::with_resource("glob = '*'");
    project.set_job("old", "[resources.old]\nglob = '*'");
    project.land("a.jsonl", records([1]));
    project.freshet("run old").succeeds();
    let database = rusqlite::Connection::open(project.path("state/freshet.db")).unwrap();
    database.execute("UPDATE pipelines SET used_at = used_at - 31 * 86400", []).unwrap();
    project.run().succeeds();
    let count = |table: &str| {
        database
            .query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, i64>(0))
            .unwrap()
    };
    assert_eq!(["pipelines", "files", "runs"].map(count), [1; 3]);
    project.freshet("run old").succeeds().prints("Nothing new");
}

#[test]
fn a_retry_never_wipes_or_doubles_what_was_loaded_since() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", records([1]));
    project.run().succeeds();
    project.call_until("run job --full-refresh", "mirrored");
    project.freshet("packages fail job 2 rows").succeeds();
    project.land("b.jsonl", records([2]));
    project.run().succeeds();
    project.freshet("packages retry job 2").fails(1, &["overtaken"]);
    project.land("c.jsonl", records([3]));
    project.land("d.jsonl", records([4]));
    project.run_until("mirrored");
    project.freshet("packages fail job 5 rows").succeeds();
    project.freshet("state rewind job rows --files c.* --allow-duplicates").succeeds();
    project.run().succeeds();
    project.freshet("packages retry job 5").fails(2, &["no failed table"]);
    assert_eq!(project.ids("rows"), [1, 2, 3, 4]);
}

#[test]
fn a_table_that_is_away_or_out_of_date_causes_no_duplicate_and_no_gap() {
    let project = Project::with_resource("glob = '*'");
    for id in [1, 2] {
        project.land(&format!("{id}.jsonl"), records([id]));
        project.run().succeeds();
    }
    project.rename("lake/bronze/rows", "away");
    project.freshet("packages abort job 2").succeeds();
    project.rename("away", "lake/bronze/rows");
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 2]);
    let newest = format!("lake/bronze/rows/_delta_log/{:020}.json", 3);
    project.write(&newest, "garbage");
    project.freshet("--state other packages abort job 4").fails(1, &["table `rows`"]);
    project.remove(&newest);
    project.run().fails(1, &["dropped or swapped"]);
}

#[test]
fn an_abort_that_has_become_unsafe_can_be_withdrawn() {
    let project = two_merging_jobs(&[1]);
    project.call_until("packages abort job 2", "sealed");
    project.land("b.jsonl", records([2]));
    project.freshet("run other").succeeds();
    project.run().fails(1, &["freshet packages abort job 3"]);
    project.freshet("packages abort job 3").succeeds();
    project.run().succeeds().prints("Nothing new");
    assert_eq!(project.freshet("packages show job 2 --json").json()["status"], "loaded");
}

#[test]
fn a_pending_package_uploads_its_files_again_if_they_are_gone() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", orders(0..2));
    project.run_until("mirrored");
    project.remove("lake/bronze/rows");
    project.freshet("run job --dry-run").succeeds().prints("first finish package 1");
    project.run().succeeds();
    assert_holds(&project, 0..2);
}

#[test]
fn a_package_that_another_process_works_on_is_not_stuck() {
    let project = stuck(TWO);
    let daemon = Daemon::start(&project);
    daemon.await_job("job", "health", "stuck");
    let lock = std::fs::File::create(project.path("state/locks/job.lock")).unwrap();
    lock.lock().unwrap();
    assert_eq!(daemon.get("/api/jobs/job")["packages"], json!([]));
}

#[test]
fn a_folder_in_the_place_of_a_log_entry_is_no_race() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", records([1]));
    project.run().succeeds();
    project.write("lake/bronze/rows/_delta_log/00000000000000000001.json/x", "");
    project.land("b.jsonl", records([2]));
    project.run().fails(1, &["1.json", "directory"]);
}
