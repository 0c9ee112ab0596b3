//! Programs as sources.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use arrow::ipc::writer::{FileWriter, StreamWriter};
use serde_json::json;

use crate::support::Project;

fn with_script(source: &str, resource: &str, script: &str) -> Project {
    let project = Project::with_source(
        &format!("type = 'command'\ncommand = ['/bin/sh', 'source.sh']\n{source}"),
        resource,
    );
    project.write("source.sh", format!("PATH=/usr/bin:/bin\n{script}"));
    project
}

#[test]
fn a_program_keeps_state_only_with_its_rows() {
    let project = with_script(
        "env = { TOKEN = '${SECRET}' }",
        "args = ['$(touch made) *']",
        r#"
        n=$(($(tr -dc 0-9 < "$FRESHET_STATE") + 1))
        echo "{\"id\": $n, \"given\": \"$1\"}"
        echo "{\"n\": $n}" > "$FRESHET_STATE"
        echo "ftp://me:$TOKEN@files.example/orders?key=$TOKEN" > "$FRESHET_INPUTS"
        if [ -f broken ]; then seq 100 >&2; echo "denied: $TOKEN" >&2; exit 3; fi"#,
    );
    let run = |arguments| project.freshet_with(arguments, &[("SECRET", "hunter22")]);
    let report = run("run job --json").succeeds().json();
    assert!(
        report["inputs"]
            .to_string()
            .contains(r#""name":"orders","namespace":"ftp://files.example""#),
        "{report}"
    );
    project.write("broken", "");
    run("run job")
        .fails(1, &["exit status: 3", "100\n    denied: ${SECRET}", "Nothing was loaded"]);
    project.remove("broken");
    project.remove("state");
    run("run job --dry-run").succeeds();
    run("run job").succeeds();
    assert_eq!(
        project.table("rows").values(),
        json!([{"id": 1, "given": "$(touch made) *"}, {"id": 2, "given": "$(touch made) *"}])
    );
    run("packages abort job 2").succeeds();
    run("state show job").succeeds().prints(r#"{"n":1}"#);
    run("run job --full-refresh").succeeds();
    assert_eq!(project.ids("rows"), [1]);
}

#[test]
fn a_program_is_told_the_cursor() {
    let project = with_script(
        "",
        "incremental = { cursor_path = 'id', initial_value = 5 }",
        r#"printf '{"id": %s}\n' $FRESHET_CURSOR_START $((FRESHET_CURSOR_START + 1))"#,
    );
    project.run().succeeds();
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [5, 6, 7]);
}

#[test]
fn arrow_is_read_as_a_stream_or_a_file_and_damage_loads_nothing() {
    let batch = RecordBatch::try_from_iter([(
        "id",
        Arc::new(Int32Array::from_iter_values(0..20_000)) as ArrayRef,
    )])
    .unwrap();
    let mut stream = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    let mut file = FileWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    stream.write(&batch).and_then(|()| file.write(&batch)).unwrap();
    for bytes in [stream.into_inner().unwrap(), file.into_inner().unwrap()] {
        let project = with_script("", "", "cat out");
        project.write("out", &bytes[..bytes.len() / 2]);
        project.run().fails(1, &["Arrow IPC"]);
        project.write("out", bytes);
        project.run().succeeds();
        assert_eq!(project.ids("rows"), Vec::from_iter(0..20_000));
    }
}

#[test]
fn bad_output_and_a_missing_program_are_named() {
    with_script("", "", "echo '{}'; echo starting")
        .run()
        .fails(1, &["rows, record 2", "malformed JSON"]);
    with_script("protocol = 'singer'\ncatalog = false", "", "echo starting")
        .run()
        .fails(1, &["line 1", "not a Singer message"]);
    let project = Project::with_source("type = 'command'\ncommand = ['cat out']", "");
    project.run().fails(1, &["cannot start `cat out`", "no shell"]);
    project.freshet("check").fails(1, &[]);
}

#[test]
fn a_tap_gets_its_settings_a_catalog_of_one_stream_and_its_state() {
    let project = with_script(
        "protocol = 'singer'\nconfig = { start = 2026-01-01 }",
        "stream = 'public-users'\nwrite_disposition = 'merge'",
        r#"
        cp "$2" given-config
        if [ "$3" = --discover ]; then exec cat catalog; fi
        cp "$4" given-catalog
        n=$(($(cat "${6:-/dev/null}" | tr -dc 0-9) + 1))
        echo '{"type": "SCHEMA", "stream": "users", "schema": {}}'
        echo '{"type": "RECORD", "stream": "other", "record": {"id": 9}}'
        echo "{\"type\": \"RECORD\", \"stream\": \"users\", \"record\": {\"id\": 1, \"score\": $n}}"
        printf '{"type": "STATE", "value": {"at": %s}}' $n"#,
    );
    let users = json!({"tap_stream_id": "public-users", "stream": "users", "key_properties": ["id"], "schema": {"properties": {"score": {"type": ["null", "number"]}}}});
    project.write("catalog", json!({"streams": [{"tap_stream_id": "other"}, users]}).to_string());
    project.run().succeeds();
    project.run().succeeds();
    assert_eq!(project.table("rows").values(), json!([{"id": 1, "score": 2.0}]));
    let given = |name| {
        std::fs::read_to_string(project.path(name)).unwrap().parse::<serde_json::Value>().unwrap()
    };
    assert_eq!(given("given-config"), json!({"start": "2026-01-01"}));
    assert_eq!(
        [0, 1]
            .map(|at| given("given-catalog")["streams"][at]["metadata"][0]["metadata"]["selected"]
                .clone()),
        [false, true]
    );
}

#[test]
fn a_tap_that_never_sends_the_stream_keeps_no_state_and_its_settings_stay_hidden() {
    let script = r#"if [ -f broken ]; then cat "$2" >&2; exit 1; fi
        echo '{"type": "RECORD", "stream": "Rows", "record": {}}'; echo '{"type": "STATE", "value": {}}'"#;
    let project =
        with_script("protocol = 'singer'\ncatalog = false\nconfig = 'tap.json'", "", script);
    project.write(
        "tap.json",
        r#"{"login": {"client_secret": "hunter21"}, "url": "mysql://me:hunter22@db"}"#,
    );
    project.run().fails(1, &["no stream `rows`", "one of: Rows"]);
    project.write("broken", "");
    assert!(!project.run().fails(1, &["client_secret"]).stderr.contains("hunter"));
}

#[test]
fn check_looks_for_a_program_on_the_path_that_the_job_gives_it() {
    let project =
        Project::with_source("type = 'command'\ncommand = ['tool']\nenv.PATH = 'bin'", "");
    project.freshet("check").fails(1, &["there is no program `tool`"]);
    project.write("bin/tool", "");
    project.freshet("check").succeeds();
}
