//! The `sql_database` source, on the one engine that needs no server.

use rusqlite::Connection;
use serde_json::json;

use crate::support::Project;

const CURSOR: &str = "incremental = { cursor_path = 'at' }";

fn with_database(source: &str, resource: &str, sql: &str) -> (Project, Connection) {
    let project = Project::with_source(
        &format!("type = 'sql_database'\nurl = 'sqlite://shop.db'\n{source}"),
        resource,
    );
    let db = Connection::open(project.path("shop.db")).unwrap();
    db.execute_batch(&format!("PRAGMA synchronous = OFF; {sql}")).unwrap();
    (project, db)
}

#[test]
fn declared_types_hold_and_no_value_is_lost() {
    let (project, _db) = with_database(
        "",
        "",
        r#"
        CREATE TABLE rows (id INTEGER, "Net `Price" DECIMAL(6,2), at DATETIME, ok BOOLEAN, anything, _dlt_id TEXT);
        INSERT INTO rows VALUES (1, 1.1, '2026-01-02 03:04:05', 1, 5, 'x'), (2, 1.234, 2461042.5, 0, 5.5, 'y'), (3, 'n/a', 'never', NULL, NULL, 'z')"#,
    );
    project.run().succeeds();
    let table = project.table("rows");
    assert_eq!(
        table.columns[..5],
        ["id long", "net_price decimal(6,2)", "at timestamp", "ok boolean", "anything double"]
    );
    let values = table.values();
    assert_eq!(
        (
            &values[1]["net_price__v_double"],
            &values[2]["net_price__v_text"],
            &values[2]["at__v_text"]
        ),
        (&json!(1.234), &json!("n/a"), &json!("never"))
    );
    assert!(values[1]["at"].as_str().unwrap().starts_with("2026-01-02T00:00:00"));
}

#[test]
fn patterns_choose_tables_and_the_catalog_gives_their_keys() {
    let (project, db) = with_database("table_names = ['DIM_*']\nexclude_tables = '*_old'", "query = 'SELECT count(*) AS id FROM dim_a -- all;'\nwrite_disposition = 'replace'\n[resource_defaults]\nwrite_disposition = 'merge'", "
        CREATE TABLE dim_a (id INT PRIMARY KEY, v); CREATE TABLE dim_a_old (id); CREATE TABLE other (id); CREATE VIEW dim_view AS SELECT 1 AS id;
        INSERT INTO dim_a VALUES (1, 'a'); INSERT INTO dim_a_old VALUES (1); INSERT INTO other VALUES (1)");
    project.run().succeeds();
    db.execute_batch("UPDATE dim_a SET v = 'b'; CREATE TABLE \"Dim_B.x\" (id, k, PRIMARY KEY (k, id)); INSERT INTO \"Dim_B.x\" VALUES (7, 1)").unwrap();
    project.run().succeeds();
    assert_eq!(
        Vec::from_iter(project.tables().into_iter().map(|table| table.name)),
        ["dim_a", "dim_b_x", "rows"]
    );
    assert_eq!(project.table("dim_a").values(), json!([{"id": 1, "v": "b"}]));
    project.freshet("schema job").succeeds().prints("dim_b_x");
    db.execute_batch("CREATE TABLE dim_c (id)").unwrap();
    project.run().fails(2, &["dim_c", "needs a `primary_key`"]);
}

#[test]
fn wrong_names_and_files_get_a_clear_error() {
    let cases = [
        ("table = 'ordres'", "did you mean `orders`"),
        ("table = 'orders'\ninclude = ['di']", "`di`, which is not one"),
        ("table = 'orders'\nincremental = { cursor_path = 'at' }", "names `at`"),
        ("table = 'orders'\nexclude = 'secret'", "`exclude` names `secret`"),
        ("table = 'bak'", "its tables are orders"),
        ("query = 'SELECT * FROM absent'", "no such table"),
    ];
    for (keys, words) in cases {
        with_database("", keys, "CREATE TABLE orders (id)").0.run().fails(1, &[words]);
    }
    let shared = "table = 'orders'\n[resource_defaults]\nexclude = 'di'";
    let (project, _db) = with_database("", shared, "CREATE TABLE orders (id)");
    project.run().succeeds().prints("did you mean `id`");
    let shared = "table = 'orders'\n[resource_defaults]\nexclude = 'pasword'";
    let (project, _db) = with_database("", shared, "CREATE TABLE orders (id, password)");
    project.run().fails(1, &["`password` would be stored"]);
    let (project, _) = with_database("", "", "");
    project.write("shop.db", "no database at all, but long enough to look for a header");
    assert!(!project.run().fails(1, &["not a database"]).stderr.contains("rebuilt"));
}

#[test]
fn a_large_table_is_read_in_ranges() {
    let (project, _db) = with_database("connections = 3", "", "CREATE TABLE rows (id INTEGER PRIMARY KEY);
        WITH RECURSIVE n(i) AS (SELECT -100 UNION ALL SELECT i + 1 FROM n WHERE i < 999) INSERT INTO rows SELECT i * i * i FROM n");
    project.run().succeeds();
    assert_eq!(project.ids("rows"), Vec::from_iter((-100..1000).map(|i: i64| i.pow(3))));
}

#[test]
fn rows_that_come_late_within_the_window_land_once() {
    for (seed, column) in (0..).zip([
        "id INT PRIMARY KEY, at TIMESTAMP",
        "id INT, at TIMESTAMP",
        "id INT PRIMARY KEY, at BIGINT",
    ]) {
        let (project, db) = with_database("", CURSOR, &format!("CREATE TABLE rows ({column})"));
        let (mut random, mut now, mut count) = (fastrand::Rng::with_seed(seed), 1_800_000_000, 0);
        let stamp = if column.contains("TIMESTAMP") { "datetime(?, 'unixepoch')" } else { "?" };
        for round in 0..12 {
            now += random.i64(0..3) * 300;
            for _ in 0..random.usize(..6) {
                db.execute(
                    &format!("INSERT INTO rows (id, at) VALUES (?, {stamp})"),
                    [count, now - random.i64(0..=6) * 100],
                )
                .unwrap();
                count += 1;
            }
            match round {
                4 => project.remove("state"),
                6 => {
                    db.execute_batch("ALTER TABLE rows ADD COLUMN note TEXT DEFAULT 'new'").unwrap()
                }
                _ => {}
            }
            project.run().succeeds();
            assert_eq!(project.ids("rows"), Vec::from_iter(0..count), "{column}, round {round}");
        }
        project.run().succeeds().prints("Nothing new");
    }
}

#[test]
fn the_window_stays_above_the_initial_value_and_knows_rows_without_a_cursor() {
    let keys = "incremental = { cursor_path = 'at', initial_value = 10, on_cursor_value_missing = 'include' }";
    let (project, db) = with_database(
        "",
        keys,
        "CREATE TABLE rows (id INT, at INT); INSERT INTO rows VALUES (1, 9), (2, 12), (3, NULL)",
    );
    project.run().succeeds();
    db.execute_batch("INSERT INTO rows VALUES (4, 10), (5, NULL)").unwrap();
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [2, 3, 4, 5]);
}

#[test]
fn a_merge_takes_a_change_within_the_window_and_an_append_does_not_double_it() {
    let table = "CREATE TABLE rows (id INT PRIMARY KEY, at INT, v); INSERT INTO rows VALUES (1, 1, 'old'), (2, 2, 'old')";
    for (disposition, expected) in [("merge", "new"), ("append", "old")] {
        let (project, db) =
            with_database("", &format!("{CURSOR}\nwrite_disposition = '{disposition}'"), table);
        project.run().succeeds();
        db.execute_batch("UPDATE rows SET v = 'new' WHERE id = 1").unwrap();
        project.run().succeeds();
        assert_eq!(
            project.table("rows").values(),
            json!([{"id": 1, "at": 1, "v": expected}, {"id": 2, "at": 2, "v": "old"}])
        );
    }
}

#[test]
fn a_renamed_job_does_not_load_the_rows_again() {
    let (project, _db) = with_database(
        "",
        CURSOR,
        "CREATE TABLE rows (id INT, at INT); INSERT INTO rows VALUES (1, 1)",
    );
    project.run().succeeds();
    project.rename("jobs/job.toml", "jobs/new.toml");
    project.freshet("run new").fails(1, &["--adopt job"]);
    project.freshet("run new --adopt job").succeeds();
    assert_eq!(project.ids("rows"), [1]);
}

#[test]
fn a_window_with_too_many_rows_is_cut_short_and_doubles_none() {
    let (project, db) = with_database("", CURSOR, "CREATE TABLE rows (id INTEGER PRIMARY KEY, at INT);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 260000) INSERT INTO rows SELECT i, i / 20000 FROM n");
    project.run().succeeds().prints("only among the newest 250000 rows");
    db.execute_batch("INSERT INTO rows VALUES (-1, 13), (-2, 1)").unwrap();
    assert_eq!(project.freshet("run job --json").succeeds().json()["tables"][0]["rows"], 2);
}

#[test]
fn a_column_that_goes_doubles_no_row() {
    let (project, db) = with_database(
        "",
        CURSOR,
        "CREATE TABLE rows (id INT, v, at INT); INSERT INTO rows VALUES (1, 'a', 1), (2, 'b', 2)",
    );
    project.run().succeeds();
    db.execute_batch("ALTER TABLE rows DROP v; INSERT INTO rows VALUES (3, 5)").unwrap();
    project.run().succeeds().prints("cannot look for late commits");
    db.execute_batch("INSERT INTO rows VALUES (4, 4)").unwrap();
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 2, 3, 4]);
}

#[test]
fn a_new_key_is_refused_until_a_full_refresh() {
    let (project, db) = with_database(
        "",
        "write_disposition = 'merge'",
        "CREATE TABLE rows (code INT PRIMARY KEY); INSERT INTO rows VALUES (1)",
    );
    project.run().succeeds();
    db.execute_batch("ALTER TABLE rows RENAME code TO id").unwrap();
    project.run().fails(1, &["no column `id`", "--full-refresh rows"]);
    project.freshet("run job --full-refresh rows").succeeds();
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1]);
}

#[test]
fn a_cursor_never_splits_a_group_and_finds_late_rows_of_its_own_groups() {
    let table = "CREATE TABLE rows (id INT PRIMARY KEY, basket INT, at INT); INSERT INTO rows VALUES (1, 1, 4999), (2, 2, 9000)";
    let (project, db) = with_database(
        "",
        &format!("{CURSOR}\nwrite_disposition = 'merge'\nmerge_key = 'basket'"),
        table,
    );
    project.run().succeeds();
    db.execute_batch("INSERT INTO rows VALUES (3, 1, 9001)").unwrap();
    project.run().fails(1, &["only some records of one `basket`"]);

    let (project, db) =
        with_database("", &format!("{CURSOR}\nwrite_disposition = 'replace'\nrange = 'at'"), table);
    project.run().succeeds();
    db.execute_batch("INSERT INTO rows VALUES (3, 1, 8999)").unwrap();
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 2, 3]);
}

#[test]
fn a_cursor_value_of_another_type_counts_as_missing_and_is_reported() {
    let keys = "incremental = { cursor_path = 'at', on_cursor_value_missing = 'include' }\n[resource_defaults]\nexclude = 'ssnn'";
    let (project, _db) = with_database(
        "",
        keys,
        "CREATE TABLE rows (id INT, at DATE); INSERT INTO rows VALUES (1, '0000-00-00'), (2, '2026-01-01')",
    );
    project
        .run()
        .succeeds()
        .prints("1 value did not fit the type of `at`")
        .prints("`exclude` names `ssnn`");
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 2]);
}

#[test]
fn an_emptied_source_table_empties_nothing_unless_that_is_allowed() {
    for (mode, harm) in [("replace", "would empty"), ("scd2", "would close every version")] {
        let keys = format!("write_disposition = '{mode}'");
        let sql = "CREATE TABLE rows (id INT); INSERT INTO rows VALUES (1)";
        let (project, db) = with_database("", &keys, sql);
        project.run().succeeds();
        db.execute_batch("DELETE FROM rows").unwrap();
        project.run().fails(1, &[harm, "allow_empty"]);
        project.freshet("run job --full-refresh").fails(1, &["would empty"]);
        assert_eq!(project.table("rows").commits.len(), 1);
        let job = std::fs::read_to_string(project.path("jobs/job.toml")).unwrap();
        project.write("jobs/job.toml", job + "allow_empty = true");
        project.run().succeeds();
        assert_eq!(project.table("rows").commits.len(), 2);
    }
}

#[test]
fn a_receipt_tells_of_a_renamed_column_and_of_a_run_without_changes() {
    let sql = "CREATE TABLE rows (id INT, name TEXT); INSERT INTO rows VALUES (1, 'Ann')";
    let (project, db) = with_database("", "write_disposition = 'scd2'", sql);
    project.run().succeeds();
    project.run().succeeds().prints("with no changes");
    db.execute_batch("ALTER TABLE rows RENAME name TO full_name").unwrap();
    project.run().succeeds().prints("`name` is no longer in the source");
}
