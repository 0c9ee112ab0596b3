//! `freshet query`, its library form and the `query` source.

use serde_json::json;

use crate::support::{Project, parquet, records};

const MERGE: &str = "write_disposition = 'merge'\nprimary_key = 'id'";

fn loaded(keys: &str, loads: &[String]) -> Project {
    let project = Project::with_resource(&format!("glob = '*'\n{keys}"));
    for (number, load) in loads.iter().enumerate() {
        project.land(&format!("{number}.jsonl"), load);
        project.run().succeeds();
    }
    project
}

fn set_silver(project: &Project, keys: &str) {
    let head = "trigger.after = 'job'\ndestination = { url = 'lake', dataset = 'silver' }\n[source]\ntype = 'query'";
    project.set_job("silver", &format!("{head}\n[resources.rows]\n{keys}"));
}

#[test]
fn results_come_in_every_format() {
    let project = loaded(
        "",
        &[r#"{"id": 1, "name": "a,b"}{"id": 20, "name": ""}{"id": 3}"#.replace("}{", "}\n{")],
    );
    let sql = "SELECT id, name FROM bronze.rows ORDER BY id";
    assert_eq!(project.query("", sql).stdout, "id  name\n 1  a,b\n 3  NULL\n20\n");
    assert_eq!(project.query("--format csv", sql).stdout, "id,name\n1,\"a,b\"\n3,\n20,\"\"\n");
    assert_eq!(project.answer(sql)[1], json!({"id": 3, "name": null}));
    project.query("--output out.parquet", sql).succeeds().prints("3 rows");
    assert_eq!(
        json!(parquet::read(&project.path("out.parquet"))[0]),
        json!({"id": 1, "name": "a,b"})
    );
    project.query("--output out.csv", "SELECT 1 / (id - 3) FROM bronze.rows").fails(1, &["zero"]);
    assert!(!project.path("out.csv").exists());
    project.query("", "SHOW TABLES").succeeds().prints("bronze   rows");
    project.query("", "DESCRIBE bronze.rows").succeeds().prints("name");
}

#[test]
fn a_query_only_reads_and_only_the_projects_tables() {
    let project = loaded("", &[records([1])]);
    for sql in [
        "DELETE FROM bronze.rows",
        "INSERT INTO bronze.rows SELECT * FROM bronze.rows",
        "SELECT * INTO copy FROM bronze.rows",
        "COPY bronze.rows TO 'out.csv'",
        "EXPLAIN ANALYZE CREATE TABLE t AS SELECT 1",
        "SELECT 1; SELECT 2",
        "SELECT * FROM 'landing/0.jsonl'",
        "SELECT * FROM bronze.\"../bronze/rows\"",
    ] {
        project.query("", sql).fails(2, &[]);
    }
    project.query("", "SELECT * FROM bronze.row").fails(2, &["no table `bronze.row`", "has: rows"]);
    project.query("", "SELECT * FROM bronce.rows").fails(2, &["one of: bronze"]);
    assert_eq!(project.ids("rows"), [1]);
}

#[test]
fn another_jobs_secret_is_not_needed_and_loads_count_as_datasets() {
    let project = loaded("", &[records([1])]);
    project.write(
        "jobs/api.toml",
        "destination = { url = '${UNSET}', dataset = 'far' }\nsource.base_url = '${UNSET}'",
    );
    project.freshet("load landing/0.jsonl --to other --table own").succeeds();
    assert_eq!(
        project.answer("SELECT id FROM bronze.rows JOIN main.own USING (id)"),
        json!([{"id": 1}])
    );
    project.query("", "SELECT * FROM far.rows").fails(2, &["UNSET is not set"]);
}

#[test]
fn earlier_versions_partitions_and_hidden_rows_are_read() {
    let load = |ids: std::ops::Range<i64>, note: &str| {
        String::from_iter(
            ids.map(|id| format!("{}\n", json!({"id": id, "part": id % 3, "note": note}))),
        )
    };
    let project = loaded(
        &format!("{MERGE}\npartition_by = 'part'\ndeletion_vectors = true"),
        &[load(0..30, "old"), load(4..7, "new")],
    );
    assert_eq!(project.answer("SELECT count(*) AS n FROM bronze.rows"), json!([{"n": 30}]));
    let changed = "SELECT id, rows.part FROM bronze.rows VERSION AS OF 0 JOIN bronze.rows AS now USING (id) \
        WHERE rows.note <> now.note AND now.part < 2 ORDER BY id";
    assert_eq!(project.answer(changed), json!([{"id": 4, "part": 1}, {"id": 6, "part": 0}]));
    assert_eq!(
        project.answer("SELECT note FROM bronze.rows TIMESTAMP AS OF '2999-01-01' WHERE id = 5"),
        json!([{"note": "new"}])
    );
    project
        .query("", "SELECT * FROM bronze.rows VERSION AS OF 2")
        .fails(2, &["newest version is 1"]);
    project
        .query("", "SELECT * FROM bronze.rows TIMESTAMP AS OF '2001-01-01'")
        .fails(2, &["does not go back"]);
}

#[test]
fn files_that_cannot_match_are_not_opened() {
    let project = loaded("", &[records(0..10), records(10..20)]);
    let table = project.table("rows");
    let first = table.commits[0].iter().find_map(|action| action["add"]["path"].as_str()).unwrap();
    project.remove(&format!("lake/bronze/rows/{first}"));
    assert_eq!(
        project.answer("SELECT id FROM bronze.rows WHERE id IN (10, 99)"),
        json!([{"id": 10}])
    );
    assert_eq!(project.answer("SELECT count(*) AS n FROM bronze.rows"), json!([{"n": 20}]));
    project.query("", "SELECT id FROM bronze.rows WHERE id <= 10").fails(1, &[first]);
}

#[test]
fn files_from_before_a_column_or_field_read_null_there() {
    let loads = [
        r#"{"id": 1, "a": {"x": 1}, "b": [{"x": 1}]}"#,
        r#"{"id": 2, "a": {"y": 2}, "b": [{"y": 2}], "c": 3}"#,
    ];
    let project = loaded("nested_types = 'native'", &loads.map(str::to_owned));
    let found = project.answer("SELECT a.y AS a, b[1]['y'] AS b, c FROM bronze.rows ORDER BY id");
    assert_eq!(found, json!([{"a": null, "b": null, "c": null}, {"a": 2, "b": 2, "c": 3}]));
    assert_eq!(
        project.answer("SELECT id FROM bronze.rows WHERE c IS NULL AND a.y IS NULL"),
        json!([{"id": 1}])
    );
}

#[test]
fn a_join_that_does_not_fit_in_memory_goes_to_disk() {
    let side =
        "(SELECT value AS id, repeat('x', 100) || value AS text FROM generate_series(1, 600000))";
    let sql = format!(
        "SELECT count(*) AS n FROM {side} a JOIN {side} b USING (id) WHERE a.text >= b.text"
    );
    Project::empty().query("--json --memory 64MB", &sql).succeeds().prints("600000");
}

#[test]
fn the_library_gives_a_lazy_stream_or_all_rows() {
    let folder = loaded("", &[records(0..5)]);
    let project = freshet::Project::open(&folder.path(""), None).unwrap();
    let query = freshet::Query::new(&project, "SELECT id FROM bronze.rows").unwrap();
    assert_eq!(query.collect().unwrap().iter().map(|batch| batch.num_rows()).sum::<usize>(), 5);
    let endless =
        freshet::Query::new(&project, "SELECT * FROM generate_series(1, 1000000000000000)")
            .unwrap();
    assert!(endless.stream().unwrap().next().unwrap().unwrap().num_rows() > 0);
}

#[test]
fn a_query_source_stores_its_result_and_names_its_tables() {
    let project = loaded(
        "columns.raw.data_type = 'json'",
        &[r#"{"id": 1, "raw": [1], "tags": ["a", "b"]}"#.to_owned()],
    );
    let sql = "SELECT r.*, (SELECT count(*) FROM bronze.rows__tags t WHERE t._dlt_parent_id = r._dlt_id) AS tags FROM bronze.rows r";
    set_silver(&project, &format!("query = '{sql}'\n{MERGE}\nincremental.cursor_path = 'id'"));
    project.freshet("run silver").succeeds();
    project.land("more.jsonl", records([2]));
    project.run().succeeds();
    project.freshet("run silver").succeeds().prints("1 inserted");
    let rows = json!([{"id": 1, "raw": [1], "tags": 2}, {"id": 2, "raw": null, "tags": 0}]);
    assert_eq!(project.answer("SELECT * FROM silver.rows ORDER BY id"), rows);
    project.freshet("lineage silver.rows").succeeds().prints("bronze/rows__tags");
}

#[test]
fn an_empty_result_may_be_allowed_to_empty_the_table() {
    let project = loaded("", &[records([1])]);
    for (least, count) in [(0, 1), (5, 0)] {
        set_silver(
            &project,
            &format!(
                "query = 'SELECT id FROM bronze.rows WHERE id > {least}'\nwrite_disposition = 'replace'\nallow_empty = true"
            ),
        );
        project.freshet("run silver").succeeds();
        assert_eq!(project.answer("SELECT count(*) AS n FROM silver.rows"), json!([{"n": count}]));
    }
}

#[test]
fn late_times_compare_and_bag_differences_are_refused() {
    let project =
        loaded("", &[r#"{"id": 1, "at": "9999-12-30T00:00:00Z", "user": "a"}"#.to_owned()]);
    let sql = "SELECT user FROM bronze.rows WHERE at < '9999-12-31' AND coalesce(at, TIMESTAMP '9999-12-31 00:00:00') = at";
    assert_eq!(project.answer(sql), json!([{"user": "a"}]));
    project.query("", "SELECT * FROM (SELECT 1 EXCEPT ALL SELECT 1)").fails(2, &["EXCEPT ALL"]);
}
