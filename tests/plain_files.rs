//! The `filesystem` destination.

use serde_json::{Value, json};

use crate::support::store::Kind;
use crate::support::{LANDING, Project, header, parquet, records};

const REPLACE: &str = "write_disposition = 'replace'";

fn set_job(project: &Project, destination: &str, resources: &str) {
    let keys = format!("type = 'filesystem'\n{}\n{destination}", project.store.keys("lake"));
    project.set_job("job", &(header(LANDING, &keys) + resources));
}

fn project_with(destination: &str, keys: &str) -> Project {
    let project = Project::on(Kind::Local);
    set_job(&project, destination, &format!("[resources.rows]\nglob = '*'\n{keys}"));
    project
}

/// What a reader of the dataset sees.
fn files(project: &Project) -> Vec<String> {
    let paths = project.files_holding("").into_iter();
    paths
        .filter_map(|path| Some(path.strip_prefix("lake/bronze/")?.to_owned()))
        .filter(|path| !path.starts_with('_'))
        .collect()
}

/// Of all Parquet files under a prefix.
fn ids(project: &Project, prefix: &str) -> Vec<i64> {
    let files = files(project).into_iter().filter(|path| path.starts_with(prefix));
    let rows = files.flat_map(|path| parquet::read(&project.path("lake/bronze").join(path)));
    let mut ids = Vec::from_iter(rows.map(|row| row["id"].as_i64().unwrap()));
    ids.sort();
    ids
}

fn files_of_complete_loads(project: &Project) -> Vec<String> {
    let marks = project.path("lake/bronze/_dlt_loads").read_dir().into_iter().flatten().flatten();
    let marks =
        marks.map(|mark| std::fs::read_to_string(mark.path()).unwrap().parse::<Value>().unwrap());
    let mut files =
        Vec::from_iter(marks.flat_map(|mark| {
            serde_json::from_value::<Vec<String>>(mark["files"].clone()).unwrap()
        }));
    files.sort();
    files
}

pub fn keeps_every_value(kind: Kind) {
    let rows = json!([
        {"id": 1, "text": "a,\"b\"\r\nc", "at": "2024-01-01T10:00:00.000001Z", "ok": true, "nest": {"list": [1, null]}, "raw": {"a": [1, "x"]}, "price": 1.25, "blob": "6162", "real": "NaN"},
        {"id": 2, "text": "", "at": null, "ok": false, "nest": null, "raw": [], "price": null, "blob": null, "real": 0.1},
        {"id": 3, "text": null, "at": null, "ok": null, "nest": null, "raw": null, "price": null, "blob": null, "real": null},
    ]);
    let forms = [
        ("parquet", "snappy", ".parquet"),
        ("jsonl", "gzip", ".jsonl.gz"),
        ("csv", "zstd", ".csv.zst"),
        ("csv", "none", ".csv"),
        ("parquet", "zstd", ".parquet"),
    ];
    for (format, codec, ending) in &forms[..if kind == Kind::Local { 5 } else { 2 }] {
        let project = Project::on(kind);
        let hints =
            "raw.data_type = 'json', price = { data_type = 'decimal', precision = 9, scale = 2 }";
        let resources = format!(
            "[resources.rows]\nglob = '*'\nnested_types = 'native'\ncolumns = {{ {hints} }}\nderive = {{ real = 'CAST(real AS DOUBLE)', blob = 'CAST(blob AS BYTEA)' }}"
        );
        set_job(
            &project,
            &format!("file_format = '{format}'\ncompression = '{codec}'"),
            &resources,
        );
        project.land("0.jsonl", records([3]).replace('}', ", \"real\": null, \"blob\": null}"));
        project.run().succeeds();
        project.land("1.json", json!([rows[0], rows[1]]).to_string().replace("6162", "ab"));
        project.run().succeeds();
        assert_eq!(
            project.answer("SELECT * EXCLUDE (_dlt_id, _dlt_load_id) FROM bronze.rows ORDER BY id"),
            rows,
            "{format}"
        );
        assert_eq!(project.answer("SELECT count(*) AS n FROM bronze.rows"), json!([{"n": 3}]));
        assert!(kind != Kind::Local || files(&project).iter().all(|path| path.ends_with(ending)));
    }
}

#[test]
fn every_format_keeps_every_value() {
    keeps_every_value(Kind::Local);
}

#[test]
fn a_replace_touches_only_its_own_table() {
    let project = Project::on(Kind::Local);
    let resources = format!(
        "[resources.event]\nglob = 'a*'\n{REPLACE}\n[resources.events]\nglob = 'b*'\n[resources.event__child]\nglob = 'b*'"
    );
    set_job(&project, "layout = '{table_name}.{load_id}'", &resources);
    project.land("b.jsonl", records([7]));
    for id in [1, 2] {
        project.land("a.jsonl", records([id]));
        project.run().succeeds();
    }
    assert_eq!(
        [ids(&project, "event."), ids(&project, "events."), ids(&project, "event__child.")],
        [[2], [7], [7]]
    );
}

#[test]
fn a_bare_layout_gives_one_file_with_the_whole_extension() {
    let project = project_with("layout = '{table_name}'\nfile_format = 'jsonl'", REPLACE);
    for id in [1, 2] {
        project.land("a.jsonl", records([id]));
        project.run().succeeds();
    }
    assert_eq!(files(&project), ["rows.jsonl.gz"]);
    assert_eq!(project.answer("SELECT id FROM bronze.rows"), json!([{"id": 2}]));
}

#[test]
fn placeholders_are_those_of_dlt() {
    let layout = "layout = '{schema_name}/{table_name}/{tier}/{YYYY}-{MM}-{DD}/{curr_date}/{file_id}'\nextra_placeholders.tier = 'raw'";
    let project = project_with(layout, "");
    project.land("a.jsonl", records([1]));
    project.run().succeeds();
    let path = files(&project).remove(0);
    let parts = Vec::from_iter(path.split('/'));
    assert_eq!((&parts[..3], parts[3]), (&["job", "rows", "raw"][..], parts[4]));
}

#[test]
fn an_unsafe_layout_is_refused_with_a_safe_one() {
    for (layout, words) in [
        ("{table_name}_{load_id}", "\"{table_name}/{load_id}.{ext}\""),
        ("{table_name}{load_id}", "\"{table_name}/{load_id}.{ext}\""),
        ("{YYYY}/{table_name}/{load_id}", "\"{table_name}/{YYYY}/"),
        ("{load_id}", "\"{table_name}/{load_id}.{ext}\""),
        ("{schema_name}_{table_name}/{load_id}", "{schema_name}/{table_name}/"),
        ("{table_name}/{curr_date}", "put {load_id} into it"),
        ("../{table_name}/{load_id}", "cannot be the path"),
        ("/{table_name}/{load_id}", "cannot be the path"),
        ("{table_name}/{loadid}", "{loadid} is not a placeholder"),
    ] {
        project_with(&format!("layout = '{layout}'"), "").run().fails(2, &[words]);
    }
    project_with("", "write_disposition = 'merge'\nprimary_key = 'id'")
        .run()
        .fails(2, &["not merged into"]);
}

#[test]
fn no_key_leads_out_of_the_dataset() {
    let project = project_with("", "");
    project.land(
        "a.jsonl",
        r#"{"id": 1, "../../../x": [{"id": 2}], "/etc/y": [{"id": 3}], "..": [{"id": 4}]}"#,
    );
    project.run().succeeds();
    assert_eq!(ids(&project, "rows"), [1, 2, 3, 4]);
    assert!(files(&project).iter().all(|path| path.matches('/').count() == 1));
}

#[test]
fn files_of_others_are_never_taken_for_the_table() {
    let project = project_with("", REPLACE);
    project.write("lake/bronze/rows/theirs.csv", "a");
    project.land("a.jsonl", records([1]));
    project.run().fails(1, &["theirs.csv"]);
}

#[test]
fn a_kill_at_any_step_loses_nothing_and_doubles_nothing() {
    let steps = [
        "staged",
        "uploaded",
        "sealed",
        "planned",
        "logged",
        "child_committed",
        "root_committed",
        "loaded",
    ];
    for (way, expected) in [("", &[1, 2][..]), (REPLACE, &[2])] {
        for (step, wipes) in steps.iter().flat_map(|step| [(step, false), (step, true)]) {
            let project = project_with("", way);
            project.land("1.jsonl", r#"{"id": 1, "a": [{"id": 1}]}"#);
            project.run().succeeds();
            project.remove("landing/1.jsonl");
            project.land("2.jsonl", r#"{"id": 2, "a": [{"id": 2}]}"#);
            project.run_until(step);
            assert_eq!(
                files_of_complete_loads(&project).len(),
                if *step == "loaded" { 4 } else { 2 }
            );
            wipes.then(|| project.remove("state"));
            project.run().succeeds();
            assert_eq!(
                [ids(&project, "rows/"), ids(&project, "rows__a/")],
                [expected; 2],
                "{step}"
            );
            assert!(
                files(&project).iter().all(|file| files_of_complete_loads(&project).contains(file))
            );
        }
    }
}

#[test]
fn an_abort_takes_the_files_back() {
    for step in ["planned", "loaded"] {
        let project = project_with("", "");
        project.land("1.jsonl", records([1]));
        project.run().succeeds();
        project.land("2.jsonl", records([2]));
        project.run_until(step);
        project.freshet("packages abort job 2").succeeds();
        assert_eq!(
            (ids(&project, "rows/"), files(&project)),
            (vec![1], files_of_complete_loads(&project))
        );
        project.run().succeeds();
        assert_eq!(ids(&project, "rows/"), [1, 2]);
        assert_eq!(project.answer("SELECT sum(id) AS n FROM bronze.rows"), json!([{"n": 3}]));
    }
}

#[test]
fn a_column_that_another_job_typed_first_is_converted() {
    let project = project_with("", "");
    let other = std::fs::read_to_string(project.path("jobs/job.toml")).unwrap();
    project.write("jobs/other.toml", other.replace("'landing'", "'other'"));
    project.land("1.jsonl", r#"{"id": 1, "late": 5}"#);
    project.run_until("planned");
    project.write("other/1.jsonl", "{\"id\": 2, \"late\": \"x\"}\n");
    project.freshet("run other").succeeds();
    project.run().succeeds();
    assert_eq!(ids(&project, "rows/"), [1, 2]);
    assert_eq!(
        project.answer("SELECT late FROM bronze.rows ORDER BY id"),
        json!([{"late": "5"}, {"late": "x"}])
    );
}
