//! Markers, steps and `after_load`, which need no daemon.

use std::time::Duration;

use crate::support::store::Kind;
use crate::support::{Project, records};

fn names(project: &Project, folder: &str) -> Vec<String> {
    let entries = project.path(folder).read_dir().unwrap();
    let mut names =
        Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn a_marker_gates_its_batch_and_not_the_next() {
    for (marker, first, second) in
        [("_READY", "day/_READY", "day/_READY"), ("{stem}.ok", "day/a.ok", "day/b.ok")]
    {
        let project = Project::with_resource(&format!("glob = '**/*'\nmarker = '{marker}'"));
        for (id, file, marker) in [(1, "day/a.jsonl", first), (2, "day/b.jsonl", second)] {
            std::thread::sleep(Duration::from_millis(20));
            project.land(file, records([id]));
            project.run().succeeds().prints(&format!("{file} has no marker"));
            project.land(marker, "");
            project.run().succeeds();
            assert_eq!(project.ids("rows"), Vec::from_iter(1..=id));
        }
    }
}

#[test]
fn a_step_takes_files_in_order_and_always_one() {
    let project = Project::with_resource("glob = '*'\nmax_bytes_per_run = 25");
    for (name, ids) in [("a", 0..5), ("b", 5..6), ("c", 6..7), ("d", 7..9), ("e", 9..10)] {
        project.land(&format!("{name}.jsonl"), records(ids));
    }
    for end in [5, 7, 9, 10] {
        project.run().succeeds();
        assert_eq!(project.ids("rows"), Vec::from_iter(0..end));
    }
}

#[test]
fn a_moved_file_overwrites_nothing_and_is_not_loaded_again() {
    let project = Project::with_resource("glob = '**/*.jsonl'\nafter_load = { move_to = 'done' }");
    for id in [1, 2] {
        project.land("a.jsonl", records([id]));
        project.run().succeeds().prints("took away 1 loaded file");
    }
    project.run().succeeds().prints("Nothing new");
    assert_eq!(
        (project.ids("rows"), names(&project, "landing")),
        (vec![1, 2], vec!["done".to_owned()])
    );
    assert_eq!(names(&project, "landing/done").len(), 3);
    project.set_job(
        "job",
        "resources.rows = { glob = '**/*.jsonl', after_load = { move_to = 'elsewhere' } }",
    );
    project.run().succeeds().prints("Nothing new");
}

#[test]
fn only_a_file_whose_every_row_is_loaded_is_deleted() {
    let project = Project::with_resource("glob = '*'\nafter_load = 'delete'\non_bad_file = 'skip'");
    project.land("bad.jsonl", "{\n");
    project.land("grows.jsonl", records([1]));
    project.land("plain.jsonl", records([2]));
    project.freshet("run job --dry-run").succeeds();
    project.run_until("mirrored");
    assert_eq!(names(&project, "landing").len(), 3);
    project.extend("grows.jsonl", &records([3]));
    project.run().succeeds();
    assert_eq!(
        (project.ids("rows"), names(&project, "landing")),
        (vec![1, 2, 3], vec!["bad.jsonl".to_owned()])
    );
}

#[test]
fn a_delivery_replaces_the_table_and_an_emptied_folder_does_not() {
    let project = Project::with_resource(
        "glob = '*'\nwrite_disposition = 'replace'\nafter_load = 'delete'\nsettle = '0s'",
    );
    for id in [1, 2] {
        project.land(&format!("{id}.jsonl"), records([id]));
        project.run().succeeds();
        project.run().succeeds();
        assert_eq!(project.ids("rows"), [id]);
    }
}

#[test]
fn a_file_and_its_marker_stay_until_every_job_that_reads_it_has_loaded_it() {
    let project =
        Project::with_resource("glob = '**/*'\nafter_load = 'delete'\nmarker = '{name}.done'");
    project.set_job("other", "resources.more.glob = '*.jsonl'\n[source]\ntype = 'filesystem'\nurl = 'landing/in'\n[destination]\nurl = 'lake'\ndataset = 'bronze'");
    project.land("in/a.jsonl", records([1]));
    project.land("in/a.jsonl.done", "");
    project.run().succeeds();
    project.freshet("run other").succeeds();
    project.run().succeeds();
    assert_eq!(
        (project.ids("rows"), project.ids("more"), names(&project, "landing/in").len()),
        (vec![1], vec![1], 0)
    );
}

#[test]
fn a_file_in_a_cloud_store_is_taken_away_too() {
    let project = Project::on(Kind::OneLake);
    project.set_job("job", &format!(
        "resources.rows = {{ glob = '**/*', after_load = 'delete' }}\n[source]\ntype = 'filesystem'\n{}\n[destination]\nurl = 'own'\ndataset = 'bronze'",
        project.store.keys("in"),
    ));
    project.put("in/a.jsonl", records([1]));
    project.run().succeeds().prints("took away 1 loaded file");
    assert!(!project.path("onelake/Files/in/a.jsonl").exists());
}

#[test]
fn keys_that_would_load_part_of_a_snapshot_are_refused() {
    for keys in ["follow = true", "max_files_per_run = 1", "after_load = 'delete'"] {
        Project::with_resource(&format!("glob = '*'\nwrite_disposition = 'replace'\n{keys}"))
            .run()
            .fails(2, &["part of a delivery"]);
    }
    Project::with_resource("glob = '*'\nafter_load = 'delete'\nincremental.cursor_path = 'id'")
        .run()
        .fails(2, &["passes over"]);
}
