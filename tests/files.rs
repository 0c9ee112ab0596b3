//! Which files a run reads, and how it understands them.

use serde_json::json;

use crate::support::{Project, records};

#[test]
fn a_file_older_than_the_last_one_is_loaded() {
    let project = Project::with_resource("glob = '*'");
    project.land("b.jsonl", records([2]));
    project.run().succeeds();
    project.land("a.jsonl", records([1]));
    let file = std::fs::File::open(project.path("landing/a.jsonl")).unwrap();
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

#[test]
fn a_header_is_never_mistaken_for_a_title() {
    let two = |key: &str, a: &str, b: &str| Ok(json!([{key: a}, {key: b}]));
    let table = || Ok(json!([{"id": 1, "name": "Oar, ash"}, {"id": 2, "name": "Map"}]));
    for (name, keys, content, expected) in [
        (
            "a.csv",
            "",
            "agent\nA (x; y; 1)\nB (x; y; 2)\n",
            two("agent", "A (x; y; 1)", "B (x; y; 2)"),
        ),
        ("a.tsv", "", "name\nA, J, Jr\nB, K, Sr\n", two("name", "A, J, Jr", "B, K, Sr")),
        ("a.tsv", "", "a, b\tc, d\nA, J\tB, K\n", Ok(json!([{"a_b": "A, J", "c_d": "B, K"}]))),
        ("a.csv", "", "a;b, c\nA;B, DE\n", Ok(json!([{"a": "A", "b_c": "B, DE"}]))),
        ("a.csv", "", "Prices\nid;name\n1;Oar, ash\n2;Map\n", table()),
        ("a.csv", "", "Prices,\nid,name\n1,\"Oar, ash\"\n2,Map\n", table()),
        ("a.csv", "", "id, name\n1, \"Oar, ash\"\n2, Map\n", table()),
        ("a.csv", "skip_rows = 2", "a,b,c\r\n\r\nid,name\r\n1,\"Oar, ash\"\r\n2,Map\r\n", table()),
        ("a.csv", "", "address\n1 Main St, Rye, UK\n2 Oak Rd, Ely, UK\n", Err("more cells")),
        ("a.csv", "", "name,\nAnn,1\n", Ok(json!([{"name": "Ann", "column_2": 1}]))),
        ("a.csv", "", "Staff\nname;town\nAnn;Rye\nBob;Ely\n", Err("skip_rows")),
        ("a.csv", "", "0,1\n3,4\n", Err("header = true")),
        ("a.csv", "", "Report for Jan 5, 2025\nid,amount\n1,5\n", Err("skip_rows")),
        ("a.csv", "header = true", "a,2020\nx,1\n", Ok(json!([{"a": "x", "_2020": 1}]))),
        ("a.csv", "", "a;b,c\n1;2,5\n", Err("delimiter")),
    ] {
        let project = Project::with_resource(&format!("glob = '*'\n{keys}"));
        project.land(name, content);
        match (expected, project.run()) {
            (Err(word), ran) => drop(ran.fails(1, &[word])),
            (Ok(rows), ran) => {
                ran.succeeds();
                assert_eq!(project.table("rows").values(), rows);
            }
        }
    }
}

#[test]
fn a_file_that_is_written_again_from_its_start_gives_each_record_once() {
    for (name, start, rest) in
        [("a.jsonl", "", records([1, 2])), ("a.csv", "id\n", "1\n2\n".to_owned())]
    {
        let project = Project::with_resource("glob = '*'");
        for content in [format!("{start}{rest}"), start.to_owned(), format!("{start}{rest}")] {
            project.land(name, content);
            project.run().succeeds();
        }
        assert_eq!(project.ids("rows"), [1, 2]);
    }
}

#[test]
fn a_corrected_file_is_known_however_its_first_record_is_spelled() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", "{\"id\":1,\"a\":\"é\"}\n");
    project.run().succeeds();
    project.land("a.jsonl", "{\"a\": \"\\u00e9\", \"id\": 1}\n{\"id\": 2}\n");
    project.run().fails(1, &["on_changed_file"]);
}

#[test]
fn lines_that_are_arrays_stay_one_record_each() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", "[\"Ann\", \"Rye\"]\n[\"Bob\", \"Ely\"]\n");
    project.run().succeeds();
    assert_eq!((project.table("rows").rows.len(), project.table("rows__list").rows.len()), (2, 4));
}

#[test]
fn null_in_place_of_the_records_does_not_empty_a_table() {
    let project =
        Project::with_resource("glob = '*'\ndata_selector = 'data'\nwrite_disposition = 'replace'");
    project.land("a.json", r#"{"data": null, "error": "rate limit"}"#);
    project.run().fails(1, &["a.json", "null"]);
}

#[test]
fn a_link_does_not_bring_a_file_in_twice() {
    let project = Project::with_resource("glob = '**'");
    project.land("z/a.jsonl", records([1]));
    std::os::unix::fs::symlink("z", project.path("landing/latest")).unwrap();
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1]);
}

#[test]
fn a_named_encoding_is_read_or_refused() {
    let project = Project::with_resource("glob = '*'\nencoding = 'shift_jis'");
    project.land("a.csv", b"id,a\n1,\x82\xa0\n");
    project.run().succeeds();
    project.land("b.csv", b"id,a\n2,\x82\xff\n");
    project.run().fails(1, &["b.csv, line 2", "Shift_JIS"]);
    assert_eq!(project.table("rows").values(), json!([{"id": 1, "a": "あ"}]));
}

#[test]
fn neither_a_name_nor_a_long_number_loses_a_value() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", "{\"名前\": 5, \"住所\": 6, \"n\": 147573952589676412927}\n");
    project.run().succeeds();
    let expected = json!([{"名前": 5, "住所": 6, "n": "147573952589676412927"}]);
    assert_eq!(project.table("rows").values(), expected);
    for (one, other, name) in
        [("na!e", "na%e", "`na_e`"), ("userId", "user_id", "`user_id`"), ("ID", "id", "`id`")]
    {
        project.land("b.jsonl", format!("{{\"{one}\": 1, \"{other}\": 2}}\n"));
        project.run().fails(1, &[name, "two different values"]);
    }
}
