//! Merges, cursors and partitions beyond what a case can show: files, crashes, races, refusals.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Project, Ran, parquet, records};

const MERGE: &str = "glob = '*'\nwrite_disposition = 'merge'\nprimary_key = 'id'";

fn load(project: &Project, name: &str, records: Value) -> Ran {
    let lines = records.as_array().unwrap().iter().map(|record| format!("{record}\n"));
    project.land(&format!("{name}.jsonl"), lines.collect::<String>());
    project.run()
}

#[test]
fn only_files_that_hold_a_key_are_rewritten_and_others_are_not_even_opened() {
    let project = Project::with_resource(MERGE);
    for part in 0..3 {
        project.land(&format!("{part}.jsonl"), records(part * 10..part * 10 + 10));
        project.run().succeeds();
    }
    let paths: Vec<String> = project.table("rows").files.into_keys().collect();
    project.rename(&format!("lake/bronze/rows/{}", paths[0]), "away");
    load(&project, "z", json!([{"id": 15, "note": "new"}, {"id": 99}]))
        .succeeds()
        .prints("1 inserted, 1 updated");
    project.rename("away", &format!("lake/bronze/rows/{}", paths[0]));
    let table = project.table("rows");
    assert_eq!(
        paths.iter().map(|path| table.files.contains_key(path)).collect::<Vec<_>>(),
        [true, false, true]
    );
    assert_eq!(table.values()[15], json!({"id": 15, "note": "new"}));
}

#[test]
fn a_key_finer_than_the_logs_statistics_is_found_after_a_checkpoint() {
    let project = Project::with_resource(&MERGE.replace("'id'", "'at'"));
    for id in 0..12 {
        load(
            &project,
            &id.to_string(),
            json!([{"id": id, "at": format!("2025-03-09T08:15:0{}.807126Z", id % 2)}]),
        )
        .succeeds();
    }
    assert_eq!(project.ids("rows"), [10, 11]);
}

#[test]
fn keys_of_every_type_match() {
    for (data_type, key, other) in [
        ("double", json!(2.5), json!(-0.0)),
        ("boolean", json!(true), json!(false)),
        ("date", json!("2025-03-09"), json!("1969-12-31")),
        ("decimal(30,2)", json!("12345678901234567890.50"), json!("-1.00")),
        ("string", json!("é".repeat(90)), json!("")),
        ("Binary", json!("00ff"), json!("00")),
    ] {
        let project = Project::with_resource(&MERGE.replace("'id'", "'key'"));
        for rows in [[(1, &key), (2, &other)], [(3, &key), (4, &key)]] {
            let lines = rows.map(|(id, key)| json!({"id": id, "key": key}).to_string()).join("\n");
            project.land(
                "a.parquet",
                parquet::from_lines(&format!(
                    "{}\n{lines}",
                    json!({"id": "long", "key": data_type})
                )),
            );
            project.run().succeeds();
        }
        assert_eq!(project.ids("rows"), [2, 4], "{data_type}");
    }
}

#[test]
fn a_family_replays_the_same_way_and_keeps_its_ids() {
    for (failpoint, loses_state) in
        [("sealed", false), ("child_committed", false), ("child_committed", true)]
    {
        let project = Project::with_resource(&format!("{MERGE}\naudit_columns = true"));
        load(&project, "a", json!([{"id": 1, "a": [{"id": 1}], "b": [{"id": 1}]}])).succeeds();
        let before = project.table("rows").rows.remove(0);
        project
            .land("b.jsonl", format!("{}\n", json!({"id": 1, "a": [{"id": 1}], "b": [{"id": 2}]})));
        project.run_until(failpoint);
        if loses_state {
            project.remove("state");
        }
        project.run().succeeds();
        let after = project.table("rows").rows.remove(0);
        assert_eq!((project.ids("rows__a"), project.ids("rows__b")), (vec![1], vec![2]));
        assert_eq!(
            (&after["_dlt_id"], &project.table("rows__b").rows[0]["_dlt_root_id"]),
            (&before["_dlt_id"], &before["_dlt_id"])
        );
        assert_ne!(after["__modified_at"], before["__modified_at"], "only a child changed");
    }
}

#[test]
fn jobs_that_merge_into_one_table_at_once_leave_one_row_for_each_key() {
    let project = Project::with_resource("glob = 'none'");
    let start = |job: i64| {
        project.set_job(
            &format!("job{job}"),
            &format!("[resources.rows]\n{}", MERGE.replace('*', &format!("{job}.*"))),
        );
        project.land(&format!("{job}.jsonl"), records(job..job + 20));
        project
            .command(&format!("run job{job}"))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    for run in (0..8).map(start).collect::<Vec<_>>() {
        Ran::from(run.wait_with_output().unwrap()).succeeds();
    }
    assert_eq!(project.ids("rows"), Vec::from_iter(0..27));
}

#[test]
fn one_job_owns_a_family_and_keeps_it_through_a_rename() {
    let project = Project::with_resource(MERGE);
    load(&project, "a", json!([{"id": 1, "tags": ["a"]}])).succeeds();
    project.set_job("other", "[resources.rows]\nglob = 'b.*'");
    project.land("b.jsonl", records([2]));
    project.freshet("run other").fails(1, &["job `job` merges into `rows`"]);
    project.rename("jobs/job.toml", "jobs/new.toml");
    project.freshet("run new --adopt job").succeeds();
    assert_eq!(project.ids("rows"), [1, 2]);
}

#[test]
fn a_table_can_go_from_append_to_merge_to_scd2_but_keeps_its_history() {
    let project = Project::with_resource("glob = '*'");
    let switch = |keys: &str| project.set_job("job", &format!("[resources.rows]\n{keys}"));
    load(&project, "a", json!([{"id": 1, "tags": ["a"]}, {"id": 1, "tags": ["b"]}, {"id": 2}]))
        .succeeds();
    switch(MERGE);
    load(&project, "b", json!([{"id": 1, "tags": ["c"]}])).succeeds();
    assert_eq!(
        (project.ids("rows"), project.table("rows__tags").values()),
        (vec![1, 2], json!([{"value": "c"}]))
    );
    switch("glob = '*'\nwrite_disposition = 'scd2'");
    load(&project, "c", json!([{"id": 1, "tags": ["c"]}, {"id": 2, "new": true}]))
        .succeeds()
        .prints("1 inserted, 1 closed, 1 unchanged");
    switch(MERGE);
    load(&project, "d", json!([{"id": 2}])).fails(1, &["scd2 history", "`replace`"]);
}

#[test]
fn partition_values_come_back_as_they_were_and_empty_text_is_refused() {
    let project = Project::with_resource(&format!("{MERGE}\npartition_by = 'shop'"));
    let shops = ["A/A", "B B", "13:00:00", "%20", "..", &"é".repeat(300)];
    let mut rows: Vec<Value> =
        shops.iter().zip(0..).map(|(shop, id)| json!({"id": id, "shop": shop})).collect();
    rows.push(json!({"id": 9}));
    load(&project, "a", rows.clone().into()).succeeds();
    rows[0]["shop"] = json!("%20");
    load(&project, "b", rows.clone().into()).succeeds();
    assert_eq!(project.table("rows").values(), Value::from(rows));
    load(&project, "c", json!([{"id": 1, "shop": ""}]))
        .fails(1, &["c.jsonl, line 1", "empty text"]);
    project.set_job("job", &format!("[resources.rows]\n{MERGE}\npartition_by = 'id'"));
    load(&project, "c", json!([{"id": 1}])).fails(1, &["is partitioned by", "`replace`"]);
}

#[test]
fn each_of_many_partitions_gets_one_file() {
    let project = Project::with_resource("glob = '*'\npartition_by = 'part'");
    load(&project, "a", (0..600).map(|id| json!({"id": id, "part": id % 200})).collect())
        .succeeds();
    let table = project.table("rows");
    assert_eq!((table.files.len(), table.ids()), (200, Vec::from_iter(0..600)));
    assert!(table.rows.iter().all(|row| row["part"] == row["id"].as_i64().unwrap() % 200));
}

#[test]
fn records_that_the_cursor_rejects_add_nothing_and_break_no_contract() {
    let keys = "glob = '*'\nincremental = { cursor_path = 'id', initial_value = 5 }\nschema_contract.columns = 'freeze'";
    let (project, old) = (Project::with_resource(keys), json!({"id": 1, "a": "x", "old": [1]}));
    load(&project, "a", json!([old, old, {"id": 5, "a": 1}, old])).succeeds();
    load(&project, "b", json!([{"legacy": true, "id": 2}, {"id": 6}])).succeeds();
    assert_eq!(
        (project.tables().len(), project.table("rows").values()),
        (1, json!([{"id": 5, "a": 1}, {"id": 6}]))
    );
    load(&project, "c", json!([{"legacy": true, "id": 7}])).fails(1, &["legacy"]);
}

#[test]
fn a_backfill_leaves_the_cursor_alone() {
    let project = Project::with_resource("glob = '*'");
    let run_with = |keys: &str| {
        project.set_job(
            "job",
            &format!(
                "[resources.rows]\nglob = '*'\nincremental = {{ cursor_path = 'id', {keys} }}"
            ),
        );
        project.run().succeeds()
    };
    project.land("a.jsonl", records(0..8));
    run_with("initial_value = 6").prints("cursor rows.id: the start → 7");
    run_with("initial_value = 2, end_value = 4");
    run_with("initial_value = 2, end_value = 4").prints("Nothing new");
    project.land("b.jsonl", records(4..9));
    project.remove("state");
    run_with("initial_value = 6").prints("7 → 8");
    assert_eq!(project.ids("rows"), [2, 3, 6, 7, 8]);
}

#[test]
fn a_job_without_a_cursor_can_start_from_its_table() {
    let project = Project::with_resource(
        "glob = 'b*'\nincremental = { cursor_path = 'at.day', start_from_table = true }",
    );
    let days = |days: std::ops::Range<i64>| {
        days.map(|id| format!("{id},2025-03-0{id}\n")).collect::<String>()
    };
    project.write("rows.csv", format!("id,at__day\n{}", days(1..4)));
    project.freshet("load rows.csv --to lake --dataset bronze").succeeds();
    project.land("b.csv", format!("id,at__day\n{}", days(2..6)));
    project.run().succeeds().prints("2025-03-03 → 2025-03-05");
    assert_eq!(project.ids("rows"), [1, 2, 3, 4, 5]);
}

#[test]
fn columns_are_chosen_renamed_and_ordered_in_every_format() {
    let keys =
        "glob = '*'\nexclude = 'secret'\nrename.Nr = 'id'\ncolumn_order = ['*_at', 'id', '*']";
    for (name, content) in [
        ("a.csv", b"note,Nr,secret,seenAt\nx,1,s,y\n".to_vec()),
        ("a.jsonl", br#"{"note": "x", "Nr": 1, "secret": {"a": [1]}, "seenAt": "y"}"#.to_vec()),
        (
            "a.parquet",
            parquet::from_lines(
                "{\"note\": \"string\", \"Nr\": \"long\", \"secret\": \"string\", \"seenAt\": \"string\"}\n{\"note\": \"x\", \"Nr\": 1, \"secret\": \"s\", \"seenAt\": \"y\"}",
            ),
        ),
    ] {
        let project = Project::with_resource(keys);
        project.land(name, content);
        project.run().succeeds();
        let [table] = &project.tables()[..] else { panic!("{name} made a child table") };
        assert_eq!(table.columns[..3], ["seen_at string", "id long", "note string"]);
        assert_eq!(table.values(), json!([{"id": 1, "note": "x", "seen_at": "y"}]));
    }
}

#[test]
fn an_excluded_key_is_never_stored_inside_another_value() {
    let record = json!([{"id": 1, "user": {"name": "A", "pin": 7}, "other": 2}]);
    let keys = |nesting| {
        format!(
            "glob = '*'\ninclude = ['id', 'user']\nexclude = 'user__pin'\nnested_types = '{nesting}'"
        )
    };
    load(&Project::with_resource(&keys("json")), "a", record.clone())
        .fails(1, &["`user` is stored whole"]);
    let project = Project::with_resource(&keys("native"));
    load(&project, "a", record).succeeds();
    assert_eq!(project.table("rows").values(), json!([{"id": 1, "user": {"name": "A"}}]));
    project.freshet("check").succeeds().prints("SQL endpoint hides native nested columns");
}

#[test]
fn rules_that_cannot_hold_together_are_refused() {
    for (keys, word) in [
        ("write_disposition = 'merge'", "primary_key"),
        ("hard_delete = 'gone'", "write_disposition"),
        ("write_disposition = 'replace'\nincremental.cursor_path = 'id'", "part of the data"),
        ("write_disposition = 'scd2'\nincremental.cursor_path = 'id'", "part of the data"),
        ("write_disposition = 'scd2'\nprimary_key = 'id'\ndedup_sort = 'at'", "`asc` or `desc`"),
        ("audit_columns.created = 'born'", "created_at"),
        ("columns.a.data_type = 'struct<b number>'", "not a data type"),
    ] {
        Project::with_resource(&format!("glob = '*'\n{keys}")).run().fails(2, &[word]);
    }
}

#[test]
fn a_cursor_never_makes_a_swap_delete_the_records_that_it_skipped() {
    let first = [json!({"id": 1, "day": 1}), json!({"id": 2, "day": 1})];
    let grown = json!([first[0], first[1], {"id": 3, "day": 1}]);
    for swap in [
        "write_disposition = 'merge'\nmerge_key = 'day'",
        "write_disposition = 'replace'\nrange = 'day'",
    ] {
        for (cursor, ids) in [("day", &[1, 2, 3][..]), ("id", &[1, 2])] {
            let project = Project::with_resource(&format!(
                "glob = '*'\n{swap}\nincremental.cursor_path = '{cursor}'"
            ));
            load(&project, "a", json!(first)).succeeds();
            let ran = load(&project, "a", grown.clone());
            assert_eq!(
                (project.ids("rows"), ran.stderr.contains("only some records")),
                (ids.to_vec(), cursor == "id")
            );
        }
    }
}

#[test]
fn a_corrected_file_and_a_new_one_do_not_delete_the_range_between_them() {
    let keys = "glob = '*'\nwrite_disposition = 'replace'\nrange = 'id'";
    let project = Project::with_resource(keys);
    (1..4).for_each(|id| project.land(&format!("{id}.jsonl"), records([id])));
    project.run().succeeds();
    project.land("1.jsonl", records([0, 1]));
    load(&project, "4", json!([{"id": 4}])).fails(1, &["1.jsonl", "snapshot"]);
    project.set_job("job", &format!("[resources.rows]\n{keys}\nsnapshot = 'all_files'"));
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [0, 1, 2, 3, 4]);
}

#[test]
fn a_value_that_would_steer_a_merge_wrongly_is_refused() {
    for (keys, records, words) in [
        ("hard_delete = 'del'", json!([{"id": 1, "del": 0}]), "even this value"),
        ("hard_delete = 'del'", json!([{"id": 1, "del": "N"}]), "even this value"),
        (
            "hard_delete = 'del'",
            json!([{"id": 1, "del": false}, {"id": 1, "del": "today"}]),
            "another type",
        ),
        ("hard_delete = 'del'", json!([{"id": 1, "del": {"by": "x"}}]), "`del__by`"),
        ("hard_delete = 'm.del'", json!([{"id": 1, "m": {"del": true}}]), "`m__del`"),
        (
            "dedup_sort = 'm__u desc'\nnested_types = 'native'",
            json!([{"id": 1, "m": {"u": 1}}]),
            "is no column",
        ),
        ("dedup_sort = 'u desc'", json!([{"id": 1, "u": 1}, {"id": 1, "u": "x"}]), "another type"),
        ("", json!([{"id": "2025-01-01T00:00:00.000000100Z"}]), "finer than a microsecond"),
    ] {
        load(&Project::with_resource(&format!("{MERGE}\n{keys}")), "a", records).fails(1, &[words]);
    }
    Project::with_resource(&format!("{MERGE}\nhard_delete = 'del'\ninclude = 'id'"))
        .run()
        .fails(2, &["`del`"]);
}

#[test]
fn exclude_reaches_through_dots_and_lists_of_lists() {
    let project = Project::with_resource("glob = '*'\nexclude = 'c.pin'");
    load(&project, "a", json!([{"c": [[{"pin": 3, "id": 1}]]}])).succeeds();
    assert_eq!(project.table("rows__c__list").values(), json!([{"id": 1}]));
}
