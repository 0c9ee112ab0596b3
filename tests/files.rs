//! Which files a run reads, and how it understands them.

use serde_json::json;

use crate::support::{Project, records};

#[test]
fn a_file_older_than_the_last_one_is_loaded() {
    let project = Project::with_resource("glob = '*'");
    project.land("b.jsonl", records([2]));
    project.run().succeeds();
    project.land("a.jsonl", records([1]));
    let file = std::fs::File::options().append(true).open(project.path("landing/a.jsonl")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 2]);
}

#[test]
fn a_rotated_log_gives_each_line_once() {
    let project = Project::with_resource("glob = '*.jsonl'");
    project.land("log.jsonl", records([1]));
    project.run().succeeds();
    project.extend("log.jsonl", &records([2]));
    project.rename("landing/log.jsonl", "landing/old.jsonl");
    project.land("log.jsonl", records([3]));
    project.run().succeeds();
    project.rename("landing/old.jsonl", "landing/older.jsonl");
    project.run().succeeds();
    project.remove("state");
    project.run().succeeds().prints("Nothing new");
    assert_eq!(project.ids("rows"), [1, 2, 3]);
}

#[test]
fn a_last_line_that_grows_after_it_was_loaded_is_refused() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.csv", "id\n1\n2");
    project.run().succeeds();
    project.extend("a.csv", "5\n");
    project.run().fails(1, &["a.csv", "unfinished last line"]);
    assert_eq!(project.ids("rows"), [1, 2]);
}

#[test]
fn hidden_and_unfinished_files_are_left_alone() {
    let project = Project::with_resource("glob = '**'");
    for name in [".a.jsonl", "~$a.jsonl", "a.jsonl.part", "_temporary/a.jsonl", ".git/a.jsonl"] {
        project.land(name, records([0]));
    }
    project.land("deep/er/A.JSONL", records([1]));
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1]);
}

#[test]
fn csv_as_people_save_it_gives_the_table_of_its_clean_twin() {
    let clean = "id,name,price\n1,Oar,2.5\n2,\"Rope, é\",3\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved: [Vec<u8>; 9] = [
        format!("\u{feff}{clean}").into(),
        utf16,
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        clean.replace('\n', "\n,,\n\n").into(),
        format!("Price list\n\n{clean}").into(),
        "sep=;\nid;name;price\n1;Oar;2.5\n2;Rope, é;3".into(),
        "ID| Name |PRICE\n1|Oar|2.5\n2|Rope, é|3\n".into(),
        "id,name,price,,\n1,Oar,2.5,,\n2,\"Rope, é\",3,,\n".into(),
    ];
    for content in saved {
        let project = Project::with_resource("glob = '*'");
        project.land("a.csv", &content);
        project.run().succeeds();
        let expected = json!([{"id": 1, "name": "Oar", "price": 2.5}, {"id": 2, "name": "Rope, é", "price": 3.0}]);
        assert_eq!(
            project.table("rows").values(),
            expected,
            "{}",
            String::from_utf8_lossy(&content)
        );
    }
}

#[test]
fn json_in_any_layout_gives_the_same_records() {
    for (name, content) in [
        ("a.json", "\u{feff}[{\"id\": 1},\r\n{\"id\": 2}]"),
        ("a.json", "{\"id\": 1}\n{\"id\": 2}\n"),
        ("a.jsonl", "[{\"id\": 1}, {\"id\": 2}]\n"),
        ("a.jsonl", "{\n  \"id\": 1\n}\n{\n  \"id\": 2\n}\n"),
        ("a.ndjson", "\r\n{\"id\": 1}\r\n \r\n{\"id\": 2}"),
    ] {
        let project = Project::with_resource("glob = '*'");
        project.land(name, content);
        project.run().succeeds();
        assert_eq!(project.ids("rows"), [1, 2], "{content}");
    }
}

#[test]
fn data_selector_finds_records_among_other_keys() {
    let project = Project::with_resource("glob = '*'\ndata_selector = 'data.items'");
    project.land(
        "a.json",
        r#"{"items": [0], "data": {"note": "]}\"", "items": [{"id": 1}, {"id": 2}], "next": {}}}"#,
    );
    project.land("b.json", r#"{"data": {"items": null}}"#);
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 2]);
    project.land("c.json", r#"{"data": {"Items": []}}"#);
    project.run().fails(1, &["c.json", "nothing at `data.items`"]);
}
