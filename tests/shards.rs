//! Runs that are planned, read shard by shard, and committed.

use serde_json::json;

use crate::support::api::Api;
use crate::support::facts::{self, Stamps};
use crate::support::store::Kind;
use crate::support::{Project, records};
use crate::{acceptance, properties, write_model};

#[test]
fn the_cases_pass_in_three_shards() {
    ["normalize", "evolve", "native", "write"]
        .into_iter()
        .for_each(|group| acceptance::run_group(group, Kind::Sharded));
}

#[test]
fn json_gives_the_tables_of_the_model() {
    properties::json_on(Kind::Sharded);
}

#[test]
fn csv_gives_the_tables_of_the_model() {
    properties::csv_on(Kind::Sharded);
}

#[test]
fn native_types_are_those_of_a_local_run() {
    properties::native_types_on(Kind::Sharded);
}

#[test]
fn every_way_to_write_gives_the_tables_of_the_model() {
    write_model::run(Kind::Sharded, properties::seeds().end / 2);
}

fn planned(keys: &str) -> Project {
    let project = Project::with_resource_on(Kind::Sharded, &format!("glob = '*'\n{keys}"));
    project.land("a.jsonl", records(10..40));
    project.freshet("shards plan job --shards 3").succeeds().prints("3 shards");
    project
}

/// Every Parquet file is one of the table's, and no plan is left.
fn assert_clean(project: &Project) {
    let files = project.files_holding("");
    let parquet = files.iter().filter(|path| path.ends_with(".parquet")).count();
    assert_eq!(
        parquet,
        project.tables().iter().map(|table| table.files.len()).sum::<usize>(),
        "{files:?}"
    );
    assert!(!files.iter().any(|path| path.contains("/shards/")), "{files:?}");
}

#[test]
fn workers_may_die_and_run_twice_at_once() {
    let project = planned("");
    project.call_until("shards work job 0", "shard_uploaded");
    project.freshet("shards commit job").fails(1, &["3 of 3 shards"]);
    std::thread::scope(|scope| {
        (0..3).for_each(|_| {
            drop(scope.spawn(|| project.freshet("shards work job 0 --every 1").succeeds()))
        })
    });
    project.freshet("shards commit job").succeeds();
    assert_eq!(project.ids("rows"), Vec::from_iter(10..40));
    assert_clean(&project);
}

#[test]
fn the_coordinator_may_die_at_any_step() {
    for step in ["staged", "uploaded", "sealed", "mirrored", "planned", "root_committed", "loaded"]
    {
        for wipes in [false, true] {
            let project = planned("");
            project.work_all();
            project.call_until("shards commit job", step);
            wipes.then(|| project.remove("state"));
            project.run().succeeds();
            assert_eq!(project.ids("rows"), Vec::from_iter(10..40), "{step}");
            assert_clean(&project);
        }
    }
}

#[test]
fn a_failed_seal_calls_for_a_new_plan_only_if_files_are_lost() {
    let project = planned("");
    project.work_all();
    let full = project.freshet_with("shards commit job", &[("FRESHET_STORE", "full 1")]);
    assert!(!full.fails(1, &["space"]).stderr.contains("--anew"));
    let files = project.files_holding("");
    project.remove(files.iter().find(|path| path.ends_with(".parquet")).unwrap());
    project.freshet("shards commit job").fails(1, &["`freshet shards plan job --anew`"]);
}

#[test]
fn spark_submit_is_looked_for_and_blamed_only_if_it_is_missing() {
    let with = |submit: &str| {
        let project = Project::with_job(&format!(
            "engine = 'spark'\nspark.submit = ['{submit}']\nresources.rows.glob = '*'"
        ));
        project.land("a.jsonl", records([1]));
        project
    };
    for command in ["check", "run job"] {
        with("no-such-submit --master yarn")
            .freshet(command)
            .fails(1, &["`spark.submit`: there is no program", "apart"]);
    }
    let project = with("false");
    project.freshet("check").succeeds();
    assert!(!project.run().fails(1, &["`false` ended with"]).stderr.contains("hint"));
}

#[test]
fn an_unfinished_plan_goes_on_where_it_was() {
    let project = planned("");
    project.freshet("shards work job 1").succeeds();
    project.remove("state");
    project.freshet("shards plan job").succeeds();
    assert_eq!(project.pending(), [0, 2]);
}

#[test]
fn a_file_that_changes_after_the_plan_loads_nothing_of_it() {
    let project = planned("");
    project.freshet("shards work job 0").succeeds();
    project.land("a.jsonl", records(40..90));
    project.work_all();
    project.freshet("shards commit job").fails(1, &["a.jsonl has changed"]);
    assert_clean(&project);
    project.run().succeeds();
    assert_eq!(project.ids("rows"), Vec::from_iter(40..90));
}

#[test]
fn a_plan_that_a_local_run_overtakes_is_cleared_away() {
    let project = planned("");
    project.work_all();
    project.freshet("run job").succeeds();
    project.freshet("maintain").succeeds();
    assert_clean(&project);
    project.freshet("shards commit job").succeeds().prints("no plan");
    assert_eq!(project.ids("rows"), Vec::from_iter(10..40));
}

#[test]
fn a_file_that_was_read_in_parts_is_known_when_it_grows() {
    let project = Project::with_resource_on(Kind::Sharded, "glob = '*'");
    project.land("a.jsonl", records(0..30_000));
    project.run().succeeds();
    project.extend("a.jsonl", &records([30_000]));
    project.freshet("run job").succeeds().prints("Loaded 1 row");
    project.extend("a.jsonl", &records([30_001]));
    project.run().succeeds().prints("Loaded 1 row");
}

#[test]
fn only_shards_that_found_other_types_are_read_again() {
    let project = Project::with_resource_on(Kind::Sharded, "glob = '*'");
    ["1.5", "200", "2.5"].iter().enumerate().for_each(|(id, n)| {
        project.land(&format!("{id}.json"), format!(r#"{{"id": {id}, "n": {n}}}"#))
    });
    project.freshet("shards plan job --shards 3").succeeds();
    project.freshet("shards work job 0 --every 1").succeeds();
    assert_eq!(project.pending(), [1]);
    project.run().succeeds();
    assert_eq!(project.table("rows").columns[1], "n double");
    assert_clean(&project);
}

#[test]
fn bad_files_and_lists_of_xml_are_as_in_a_local_run() {
    let [local, sharded] = [Kind::Local, Kind::Sharded].map(|kind| {
        let project = Project::with_resource_on(kind, "glob = '*'\non_bad_file = 'skip'");
        project.land("1.xml", "<r><o><id>1</id><tag>a</tag></o><o><id>2</id></o></r>");
        project.land("2.jsonl", format!("{}{{\n", records(10..15)));
        project.land("3.xml", "<r><o><id>3</id><tag>a</tag><tag>b</tag></o><o><id>4</id></o></r>");
        project.run().succeeds().prints("set aside");
        project.run().succeeds().prints("Nothing new");
        assert_eq!(project.table("_freshet_rejects").rows.len(), 1);
        facts::of_tables(&project.tables(), &mut Stamps::default())
    });
    assert_eq!(facts::difference(local, sharded), None);
}

#[test]
fn what_one_file_teaches_about_the_next_holds_across_shards() {
    let discards = "schema_contract = { data_type = 'discard_row' }";
    let native = "nested_types = 'native'";
    let cases: [(&str, &str, &[&str], Option<&str>); 6] = [
        (
            discards,
            "json",
            &[r#"{"a": 1, "x": 1}"#, r#"{"a": "x", "b": 1}"#, r#"{"a": 2, "b": "y"}"#],
            None,
        ),
        (native, "json", &[r#"{"a": "x"}"#, r#"{"a": [], "i": 2}"#], None),
        (native, "json", &[r#"{"a": {"b": [1]}}"#, r#"{"a": {"b": []}, "i": 2}"#], None),
        ("", "csv", &["city,name\nx,y\nz,w\nf,g\n", "Report,May\ncity,name\nq,r\n"], None),
        ("", "csv", &["id,name\n1,x\n2,y\n", "3,z\n4,w\n5,q\n6,r\n"], Some("reads like data")),
        (
            "",
            "csv",
            &["day\n25/02/2024\n", "day\n01/02/2024\n", "day\n01/25/2024\n", "day\n03/04/2024\n"],
            Some("some have the day first"),
        ),
    ];
    for (keys, extension, files, refusal) in cases {
        let [local, sharded] = [None, Some(files.len().min(3))].map(|shards| {
            let mut project = Project::with_resource(&format!("glob = '*'\n{keys}"));
            project.shards = shards;
            (0..)
                .zip(files)
                .for_each(|(at, text)| project.land(&format!("{at}.{extension}"), text));
            match refusal {
                Some(words) => project.run().fails(1, &[words]),
                None => project.run().succeeds(),
            };
            facts::of_tables(&project.tables(), &mut Stamps::default())
        });
        assert_eq!(facts::difference(local, sharded), None, "{files:?}");
    }
}

#[test]
fn a_plan_holds_for_one_meaning_of_the_job() {
    let project = Project::with_resource(
        "glob = '*'\nincremental = { cursor_path = 'id', initial_value = '${FROM}' }",
    );
    let with = |from, line| project.freshet_with(line, &[("FROM", from)]);
    project.land("a.jsonl", records(10..40));
    with("10", "shards plan job --shards 3").succeeds();
    with("10", "shards work job 0").succeeds();
    with("10", "shards work job 3").fails(2, &["no shard 3"]);
    for step in ["shards work job 1", "shards pending job", "shards commit job"] {
        with("20", step).fails(2, &["other keys or variables"]);
    }
    with("10", "shards plan job").succeeds().prints("3 shards. Its unfinished plan goes on");
    with("10", "shards plan job --shards 2 --anew").succeeds().prints("2 shards");
    with("20", "shards plan job").succeeds().prints("1 shard");
    with("20", "shards work job 0").succeeds();
    with("20", "shards commit job").succeeds();
    assert_eq!(project.ids("rows"), Vec::from_iter(20..40));
    assert_clean(&project);
}

#[test]
fn rows_that_change_between_shards_come_with_the_next_run() {
    let keys = "write_disposition = 'merge'\nincremental.cursor_path = 'at'";
    let project = Project::with_source("type = 'sql_database'\nurl = 'sqlite://shop.db'", keys);
    let db = rusqlite::Connection::open(project.path("shop.db")).unwrap();
    let put = |id: i64, time: &str| {
        db.execute("REPLACE INTO rows VALUES (?1, '2026-01-01 ' || ?2)", (id, time)).unwrap()
    };
    db.execute("CREATE TABLE rows (id INTEGER PRIMARY KEY, at TIMESTAMP)", []).unwrap();
    [1, 50, 100].into_iter().for_each(|id| _ = put(id, "09:00:00"));
    project.freshet("shards plan job --shards 3").succeeds().prints("3 shards");
    project.freshet("shards work job 0").succeeds();
    put(2, "10:00:00");
    put(100, "10:15:00");
    project.work_all();
    project.freshet("shards commit job").succeeds();
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 2, 50, 100]);
}

#[test]
fn a_table_is_cut_by_its_key_and_its_cursor_goes_on() {
    let mut project = Project::with_source(
        "type = 'sql_database'\nurl = 'sqlite://shop.db'",
        "incremental.cursor_path = 'at'",
    );
    let db = rusqlite::Connection::open(project.path("shop.db")).unwrap();
    let add = |id: i64| db.execute("INSERT INTO rows VALUES (?1, ?1 % 7)", [id]).unwrap();
    db.execute("CREATE TABLE rows (id INTEGER PRIMARY KEY, at INTEGER)", []).unwrap();
    (0..30).for_each(|id| _ = add(id));
    project.shards = Some(4);
    project.freshet("shards plan job --shards 4").succeeds().prints("4 shards");
    project.run().succeeds().prints("→ 6");
    add(34);
    project.run().succeeds().prints("Loaded 1 row");
    project.freshet("run job").succeeds().prints("Nothing new");
    assert_eq!(project.ids("rows"), Vec::from_iter((0..30).chain([34])));
}

#[test]
fn a_backfill_of_an_api_is_cut_into_windows_and_no_secret_is_in_the_plan() {
    let day = |id: i64| format!("2026-01-{id:02}T00:00:00Z");
    let api = Api::json(move |asked| {
        let within = |id: &i64| {
            (asked.param("from").unwrap()..=asked.param("to").unwrap()).contains(&day(*id))
        };
        (1..20).filter(within).map(|id| json!({"id": id, "at": day(id)})).collect()
    });
    let cursor = format!(
        "cursor_path = 'at', initial_value = '{}', end_value = '{}', start_param = 'from', end_param = 'to'",
        day(2),
        day(11)
    );
    let mut project = api.project(
        "auth = { type = 'bearer', token = 'hunter2hunter2' }",
        &format!("incremental = {{ {cursor} }}"),
    );
    project.shards = Some(3);
    project.freshet("shards plan job --shards 3").succeeds();
    project.work_all();
    assert_eq!(project.files_holding("hunter2"), ["jobs/job.toml"]);
    project.run().succeeds();
    project.run().succeeds().prints("loaded already");
    assert_eq!((project.ids("rows"), api.requests().len()), (Vec::from_iter(2..11), 3));
}

#[test]
fn a_source_that_cannot_be_cut_is_read_at_the_commit() {
    let mut project = Project::with_source("type = 'command'\ncommand = ['/bin/cat', 'lines']", "");
    project.write("lines", records(0..3));
    project.shards = Some(3);
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [0, 1, 2]);
}

pub fn work_apart(kind: Kind) {
    let (project, worker) = (Project::on(kind), Project::empty());
    let job = project.job_from("landing", "[resources.rows]\nglob = '*'");
    [&project, &worker].iter().for_each(|own| own.set_job("job", &job));
    project.put("landing/a.jsonl", records(0..20_000));
    project.put("landing/b.csv", "id\n20000\n");
    project.freshet("shards plan job --shards 3").succeeds();
    worker.freshet("shards work job 0 --every 1").succeeds();
    project.work_all();
    project.freshet("shards commit job").succeeds();
    assert_eq!(worker.files_holding(""), ["jobs/job.toml"]);
    project.put("landing/a.jsonl", records((0..20_000).chain([20_001])));
    project.run().succeeds();
    assert_eq!(project.ids("rows"), Vec::from_iter(0..20_002));
}
