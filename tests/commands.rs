//! What each command prints, and its exit status.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Project, Ran, records};

#[test]
fn a_new_project_runs_as_it_is() {
    let project = Project::empty();
    project.freshet("init shop").succeeds().prints("freshet -C ./shop run shop");
    project.freshet("-C shop check").succeeds().prints("shop: ok");
    project.freshet("-C shop status").succeeds().prints("Has not run");
    project.freshet("-C shop run shop").succeeds().prints("orders__items");
    project.freshet("-C shop status").succeeds().prints("Loaded");
    project.freshet("-C shop schema").succeeds().prints("decimal(12,2)");
}

#[test]
fn the_receipt_shows_rows_versions_and_new_columns() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", records([1]));
    project.run().succeeds();
    project.land("b.jsonl", "{\"id\": 2, \"coupon\": \"A\", \"tags\": [1, 2]}\n");
    project.run().succeeds().prints(
        "table       mode    rows  version  schema\n\
         rows        append     1  0 → 1    + coupon (text)\n\
         rows__tags  append     2  new      4 columns\n\n\
         Loaded 3 rows into 2 tables from 1 file",
    );
    project.run().succeeds().prints("Nothing new to load");
}

#[test]
fn a_dry_run_shows_the_changes_and_makes_none() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", records([1, 2]));
    let report = project.freshet("run job --dry-run --json").succeeds().json();
    assert_eq!((&report["status"], &report["tables"][0]["rows"]), (&json!("dry_run"), &json!(2)));
    assert_eq!(
        report["tables"][0]["added_columns"][0],
        json!({"name": "id", "data_type": "bigint", "sources": ["id"]})
    );
    assert!(!project.path("lake").exists());
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 2]);
}

#[test]
fn a_failed_run_is_reported_as_json_and_by_status() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", "{]\n");
    let report = project.freshet("run job --json").fails(1, &["a.jsonl"]).json();
    assert_eq!((&report["status"], &report["error"]["kind"]), (&json!("failed"), &json!("input")));
    assert_eq!(project.freshet("status --json").succeeds().json()[0]["runs"][0], report);
}

#[test]
fn load_remembers_its_files_and_takes_standard_input() {
    let project = Project::empty();
    project.write("rows.jsonl", records([1]));
    project.freshet("load rows.jsonl --to lake --dataset bronze").succeeds();
    project
        .freshet("load ./rows.jsonl --to lake --dataset bronze")
        .succeeds()
        .prints("Nothing new");
    for _ in 0..2 {
        let mut command = project.command("load - --to lake --dataset bronze --table rows");
        let mut load = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        load.stdin.take().unwrap().write_all(b"{\"id\": 2}").unwrap();
        Ran::from(load.wait_with_output().unwrap()).succeeds();
    }
    assert_eq!(project.ids("rows"), [1, 2, 2]);
    project.freshet("load missing.csv --to lake").fails(2, &["missing.csv"]);
}

#[test]
fn a_wrong_job_file_gets_status_2_with_its_line_and_a_fix() {
    for (keys, words) in [
        (
            "glob = '*'\nwrite_dispositon = 'append'",
            &["line 3", "did you mean `write_disposition`"][..],
        ),
        ("glob = '*'\nwrite_disposition = 'apend'", &["line 3", "did you mean `append`"]),
        ("glob = '${UNSET}'", &["line 2", "UNSET is not set"]),
        ("glob = '${B}'\nformat = '${A}'", &["line 2", "export A, B"]),
        ("paginator = 'offset'", &["inside `endpoint`"]),
        ("table_name = 'sales'", &["has its resource's name"]),
        ("table_format = 'delta'", &["leave it out"]),
        ("zzz = 1", &["json-schema"]),
        ("skip_rows = '1'", &["a whole number, without quotes"]),
        ("skip_footer = '1'", &["\"totals\", or a whole number"]),
        ("write_disposition = { disposition = 'merge', strategy = 'scd2' }", &["= \"scd2\""]),
        ("glob = '../*'", &["inside the source folder"]),
        ("glob = '*'\n[trigger]\ncron = '61 * * * *'", &["line 4", "hour (0-23)"]),
        ("", &["missing key `glob`"]),
    ] {
        let project = Project::with_resource(keys);
        project.run().fails(2, words);
        project.freshet("check").fails(2, words);
    }
    Project::with_resource("")
        .freshet("run other")
        .fails(2, &["the jobs in this project are: job"]);
}

#[test]
fn status_shows_the_runs_of_a_job_whose_file_cannot_be_read() {
    let project = Project::with_resource("glob = '${GLOB}'");
    project.land("a.jsonl", records([1]));
    project.freshet_with("run job", &[("GLOB", "*")]).succeeds();
    project.freshet("status").succeeds().prints("Loaded 1 row").prints("GLOB is not set");
    let checked = project.freshet_with("check", &[("GLOB", "*.jsnol")]);
    checked.prints("no file matches *.jsnol; the folder holds a.jsonl");
}

#[test]
fn substituted_values_stay_out_of_messages() {
    let project = Project::with_resource("glob = '*'\nformat = '${file:secret}'");
    project.write("secret", "hunter2\n");
    assert!(!project.run().fails(2, &["${file:secret}"]).stderr.contains("hunter2"));
}

#[test]
fn jobs_share_sources_destinations_and_defaults() {
    let project = Project::empty();
    project.write("freshet.toml", "sources.inbox = { type = 'filesystem', url = 'landing' }\ndestinations.lake = { url = 'lake', dataset = 'bronze' }");
    project.write("jobs/job.toml", "source = 'inbox'\ndestination = 'lake'\nresource_defaults.glob = 'a.*'\nresources = { a = {}, b = { glob = 'b.*' } }");
    project.land("a.jsonl", records([1]));
    project.land("b.jsonl", records([2]));
    project.run().succeeds();
    assert_eq!((project.ids("a"), project.ids("b")), (vec![1], vec![2]));
}

#[test]
fn check_and_schema_name_tables_as_a_run_does_in_a_dataset_from_dlt() {
    let project = Project::with_job("resources.'größe'.glob = '*'");
    project.write("lake/bronze/_dlt_loads/init", "");
    project.land("a.jsonl", records([1]));
    for command in ["run job", "check", "schema"] {
        project.freshet(command).succeeds().prints("gr_e");
    }
}

#[test]
fn the_json_schema_describes_every_key_or_its_type() {
    fn check(schema: &serde_json::Value) {
        let is_described = |schema: &serde_json::Value| schema["description"].is_string();
        let is_described_type =
            schema["properties"]["type"]["const"].is_string() && is_described(schema);
        for (key, own) in schema["properties"].as_object().into_iter().flatten() {
            assert!(
                is_described(own) || is_described_type || key == "move_to",
                "`{key}` has no description"
            );
        }
        schema.as_array().into_iter().flatten().for_each(check);
        schema.as_object().into_iter().flat_map(|own| own.values()).for_each(check);
    }
    check(&Project::empty().freshet("json-schema").succeeds().json());
}
