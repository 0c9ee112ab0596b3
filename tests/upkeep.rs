//! Tables look after themselves, and lose nothing by it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::support::store::Kind;
use crate::support::{Project, eventually, records};

const TABLE: &str = "lake/bronze/rows";

fn load(project: &Project, ids: std::ops::Range<i64>) -> String {
    let load = |id| {
        project.land(&format!("{id}.jsonl"), records([id]));
        project.run().succeeds().stdout
    };
    ids.map(load).collect()
}

fn files_in(project: &Project, folder: &str, ending: &str) -> Vec<PathBuf> {
    let paths = project.path(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_str().unwrap().ends_with(ending)).collect()
}

/// Moves the table's files and the removals in its commits into the past.
fn let_days_pass(project: &Project, days: u64) {
    for entry in walkdir::WalkDir::new(project.path(TABLE))
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file())
    {
        let time = entry.metadata().unwrap().modified().unwrap();
        if entry.path().extension().is_some_and(|extension| extension == "json") {
            let aged = |line: &str| {
                let mut action: serde_json::Value = line.parse().unwrap();
                if let Some(time) = action.pointer_mut("/remove/deletionTimestamp") {
                    *time = (time.as_u64().unwrap() - days * 86_400_000).into();
                }
                format!("{action}\n")
            };
            std::fs::write(
                entry.path(),
                std::fs::read_to_string(entry.path())
                    .unwrap()
                    .lines()
                    .map(aged)
                    .collect::<String>(),
            )
            .unwrap();
        }
        std::fs::File::open(entry.path())
            .unwrap()
            .set_modified(time - Duration::from_secs(days * 86_400))
            .unwrap();
    }
}

fn replacing(kind: Kind) -> Project {
    let project = Project::on(kind);
    project.set_job("job", "[resources.rows]\nglob = '*'\nwrite_disposition = 'replace'");
    project
}

#[test]
fn small_files_are_compacted_as_they_pile_up() {
    let project = Project::with_resource("glob = '*'");
    assert!(load(&project, 0..45).contains("rows: compacted 20 files into 1"));
    let table = project.table("rows");
    assert_eq!((table.ids(), table.files.len()), (Vec::from_iter(0..45), 7));
    let compaction = table
        .commits
        .iter()
        .find(|commit| commit[0]["commitInfo"]["operation"] == "OPTIMIZE")
        .unwrap();
    assert!(compaction.iter().all(
        |action| action["add"]["dataChange"] != true && action["remove"]["dataChange"] != true
    ));
    assert_eq!(files_in(&project, &format!("{TABLE}/_delta_log"), ".checkpoint.parquet").len(), 4);
}

#[test]
fn the_load_that_set_off_a_compaction_can_still_be_aborted() {
    let project =
        Project::with_resource("glob = '*'\nwrite_disposition = 'merge'\nprimary_key = 'id'");
    load(&project, 0..20);
    project.land("again.jsonl", "{\"id\": 3, \"v\": 1}\n");
    project.run().succeeds().prints("compacted");
    project.freshet("packages abort job 21").succeeds();
    assert_eq!(project.table("rows").values()[3], serde_json::json!({"id": 3}));
}

#[test]
fn the_first_load_of_a_day_vacuums_what_the_last_week_does_not_need() {
    for kind in [Kind::Local, Kind::OneLake] {
        let project = replacing(kind);
        load(&project, 0..3);
        project.write(&format!("{TABLE}/part-orphan.parquet"), "");
        project.write(&format!("{TABLE}/notes/mine.parquet"), "");
        let_days_pass(&project, 6);
        assert!(!load(&project, 3..4).contains("deleted"));
        let_days_pass(&project, 2);
        // The third file is eight days old, but was live until two days ago.
        assert!(load(&project, 4..5).contains("rows: deleted 3 old files"));
        assert_eq!(
            (files_in(&project, TABLE, ".parquet").len(), project.ids("rows")),
            (3, vec![0, 1, 2, 3, 4])
        );
        assert!(project.path(&format!("{TABLE}/notes/mine.parquet")).exists());
    }
}

#[test]
fn a_table_s_retention_counts_only_where_it_is_longer_than_a_week() {
    for (retention, days, is_vacuumed) in
        [("1 hour", 6, false), ("20 days", 19, false), ("20 days", 21, true)]
    {
        let project = replacing(Kind::Local);
        load(&project, 0..2);
        project.set_property(
            "rows",
            "delta.deletedFileRetentionDuration",
            &format!("interval {retention}"),
        );
        let_days_pass(&project, days);
        assert_eq!(
            project.freshet("maintain").succeeds().stdout.contains("deleted 1 old file"),
            is_vacuumed
        );
    }
}

#[test]
fn the_log_is_cleaned_up_to_a_checkpoint_that_is_a_month_old() {
    let project = replacing(Kind::OneLake);
    load(&project, 0..13);
    let_days_pass(&project, 29);
    assert!(!load(&project, 13..14).contains("log file"));
    let_days_pass(&project, 2);
    assert!(load(&project, 14..15).contains("deleted 10 old log files"));
    project.remove("state");
    assert!(load(&project, 15..16).contains("14 → 15"));
}

#[test]
fn an_unfinished_package_keeps_upkeep_away_from_its_table() {
    let project = Project::with_resource("glob = '*.jsonl'");
    project.set_job("other", "[resources.rows]\nglob = '*.csv'");
    load(&project, 0..3);
    project.land("9.csv", "id\n9\n");
    project.call_until("--state elsewhere run other", "mirrored");
    project.remove("elsewhere");
    let_days_pass(&project, 10);
    project.freshet("maintain job").succeeds().prints("package 1 of `other` is not finished");

    project.freshet("packages fail other 1 rows").succeeds();
    project.freshet("maintain job").succeeds().prints("compacted 3 files");
    project.freshet("packages retry other 1").succeeds();
    assert_eq!(project.ids("rows"), [0, 1, 2, 9]);
}

#[test]
fn only_maintain_touches_a_table_that_another_writer_made() {
    let project = Project::with_resource("glob = '*'");
    load(&project, 0..1);
    let first = project.path(&format!("{TABLE}/_delta_log/{:020}.json", 0));
    std::fs::write(
        &first,
        std::fs::read_to_string(&first).unwrap().replace("freshet.upkeep", "theirs"),
    )
    .unwrap();
    assert!(!load(&project, 1..22).contains("compacted"));
    project.freshet("maintain --json").succeeds().prints("\"files_compacted\":22");
    project.set_property("rows", "freshet.upkeep", "false");
    project.freshet("maintain").succeeds().prints("passed over");
}

#[test]
fn upkeep_that_fails_does_not_fail_the_load() {
    let project = Project::with_resource("glob = '*'");
    load(&project, 0..20);
    std::fs::write(&files_in(&project, TABLE, ".parquet")[0], "damaged").unwrap();
    assert!(
        load(&project, 20..21)
            .contains("warning: the rows are loaded, but the upkeep of `rows` failed")
    );
    project.freshet("maintain").fails(1, &["not a readable Parquet file"]);
}

#[test]
fn compaction_beside_merges_loses_no_update() {
    let project =
        Project::with_resource("glob = '*'\nwrite_disposition = 'merge'\nprimary_key = 'id'");
    // Another job, so that no lock and no unfinished package of its own holds it back.
    project.set_job(
        "janitor",
        "[resources.rows]\nglob = 'none'\nwrite_disposition = 'merge'\nprimary_key = 'id'",
    );
    let has_compacted = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let loads = scope.spawn(|| {
            for id in 0..30 {
                project.land(
                    &format!("{id:02}.csv"),
                    format!("id,v\n{},{id}\n{},{id}\n", id % 7, id + 100),
                );
                project.run().succeeds();
                // Compaction gives way to merges, and might lose every race.
                if id == 15 {
                    eventually("the janitor has compacted", || has_compacted.load(Relaxed));
                }
            }
        });
        while !loads.is_finished() {
            let receipt = project.freshet("maintain janitor").succeeds().stdout;
            has_compacted.fetch_or(receipt.contains("compacted"), Relaxed);
        }
    });
    let values = project.table("rows").values();
    let found =
        Vec::from_iter(values.as_array().unwrap().iter().map(|row| row["v"].as_i64().unwrap()));
    assert_eq!(found, Vec::from_iter([28, 29, 23, 24, 25, 26, 27].into_iter().chain(0..30)));
}

#[test]
fn no_table_is_made_over_plain_parquet_files_that_vacuum_would_delete() {
    let project = Project::with_resource("glob = '*'");
    project.write(&format!("{TABLE}/year=2020/part-00000.parquet"), "theirs");
    project.land("1.jsonl", records([1]));
    project.run().fails(1, &["holds year=2020/part-00000.parquet"]);
    assert!(!project.path(TABLE).join("_delta_log").exists());
}
