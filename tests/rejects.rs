//! What contracts discard and files that are set aside are kept, with reason and origin.

use serde_json::{Value, json};

use crate::support::{Project, parquet, records};

fn rejects(project: &Project, columns: &[&str]) -> Value {
    let mut rows = project.table("_freshet_rejects").rows;
    rows.sort_by_key(|row| (row["file"].to_string(), row.get("line").and_then(Value::as_i64)));
    rows.iter()
        .map(|row| columns.iter().map(|name| row.get(*name).cloned()).collect::<Value>())
        .collect()
}

#[test]
fn discarded_rows_and_values_are_kept_once_with_their_origin() {
    let project = Project::with_resource(
        "glob = '*'\nexclude = 'pin'\nschema_contract = { columns = 'discard_value', data_type = 'discard_row' }",
    );
    project.land("a.jsonl", records([1]));
    project.run().succeeds();
    project.extend("a.jsonl", "\n{\"id\": 2, \"new\": 5}\n{\"id\": \"x\", \"pin\": 7}\n");
    project.land("b.csv", "id,pin\r\n3,\"\r\n\"\r\ny,7\r\n");
    project.land(
        "c.parquet",
        parquet::from_lines("{\"id\": \"string\"}\n{\"id\": \"4\"}\n{\"id\": \"z\"}"),
    );
    project.run().succeeds().prints("rows: 3 rows discarded").prints("rows: 1 value discarded");
    project.remove("state");
    project.run().succeeds();
    let expected = json!([
        ["a.jsonl", 3, "value", "5", null],
        ["a.jsonl", 4, "row", "x", r#"{"id":"x"}"#],
        ["b.csv", 4, "row", "y", r#"{"id":"y"}"#],
        ["c.parquet", 2, "row", "z", r#"{"id":"z"}"#],
    ]);
    assert_eq!(rejects(&project, &["file", "line", "kind", "value", "record"]), expected);
    assert_eq!(rejects(&project, &["reason"])[0][0], "column `new` of `rows` is new");
    assert_eq!(project.ids("rows"), [1, 2, 3, 4]);
}

#[test]
fn lines_are_counted_across_chunks() {
    let project = Project::with_resource("glob = '*'\nschema_contract.data_type = 'discard_row'");
    project.land("a.jsonl", records(0..90_000) + "{\"id\": true}\n");
    project.run().succeeds();
    assert_eq!(rejects(&project, &["line"]), json!([[90_001]]));
}

#[test]
fn a_bad_file_is_set_aside_whole_and_tried_again_when_it_changes() {
    let project = Project::with_resource("glob = '*'\non_bad_file = 'skip'");
    project.land("a.jsonl", records([1]));
    project.land("b.jsonl", "{\"id\": 2, \"lost\": [1]}\n{oops\n");
    project.land("c.parquet", "PAR1");
    project.land("d.jsonl", records([4]));
    project.run().succeeds().prints("set aside until it changes: b.jsonl, line 2");
    project.run().succeeds().prints("Nothing new");
    assert_eq!((project.ids("rows"), project.tables().len()), (vec![1, 4], 2));
    assert_eq!(
        rejects(&project, &["kind", "file"]),
        json!([["file", "b.jsonl"], ["file", "c.parquet"]])
    );
    project.land("b.jsonl", records([2]));
    project.extend("d.jsonl", "{oops\n");
    project.run().succeeds();
    project.land("d.jsonl", records([4, 5]));
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 2, 4, 5]);
    Project::with_resource("glob = '*'\non_bad_file = 'skip'\nwrite_disposition = 'replace'")
        .run()
        .fails(2, &["part of the data"]);
}
