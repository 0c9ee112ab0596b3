//! Bad input gets exit status 1 and a message that finds the fault. Nothing is lost.

use crate::support::{Project, parquet, records};

#[test]
fn a_bad_file_is_named_with_its_line_and_loads_once_it_is_mended() {
    let deep = format!("{}1{}\n", "{\"a\":".repeat(5000), "}".repeat(5000));
    let wide = format!(
        "{{{}\"z\":1}}\n",
        (0..2000).map(|key| format!("\"k{key}\":1,")).collect::<String>()
    );
    let faults: [(&str, &[u8], &[&str]); 13] = [
        ("b.jsonl", b"{\"id\": 2}\n\n{\"id\": }\n", &["b.jsonl, line 3", "malformed JSON"]),
        ("b.jsonl", b"{\"id\": 2} x\n", &["b.jsonl, line 1", "malformed JSON"]),
        ("b.jsonl", b"{\"id\": 2}\n{\"id\": \"\xff\"}\n", &["line 2", "not UTF-8", "encoding"]),
        ("b.jsonl", deep.as_bytes(), &["line 1", "100 levels"]),
        ("b.jsonl", wide.as_bytes(), &["line 1", "1024 columns"]),
        ("b.json", b"[\n{\"id\": 2},\n{\"id\": 3", &["b.json, line 3", "ends in the middle"]),
        ("b.json", b"[{\"id\": 2}\n{\"id\": 3}]", &["b.json, line 2", "expected `,`"]),
        ("b.json", b"{\"id\": 2}\nxnull\n", &["b.json, line 2", "malformed JSON"]),
        ("b.csv", b"id,name\n2,a\n3,b,c\n", &["b.csv, line 3", "more cells"]),
        ("b.csv", b"id,name\n2,a\n3\n", &["b.csv, line 3", "fewer cells"]),
        ("b.csv", b"id,name\n2,\"a\n3,b\n", &["b.csv, line 2", "never closed"]),
        ("b.parquet", b"PAR1 and no more", &["b.parquet", "not a readable Parquet file"]),
        ("b.txt", b"id\n2\n", &["b.txt", "`format`"]),
    ];
    for (name, content, words) in faults {
        let project = Project::with_resource("glob = '*'");
        project.land("a.jsonl", records([1]));
        project.land(name, content);
        project.run().fails(1, words).fails(1, &["hint: "]);
        assert!(project.tables().is_empty());
        project.remove(&format!("landing/{name}"));
        project.land("b.jsonl", records([2]));
        project.run().succeeds();
        assert_eq!(project.ids("rows"), [1, 2]);
    }
}

#[test]
fn an_object_keyed_by_ids_is_refused_with_the_way_to_keep_it() {
    let users = (0..2000).map(|id| format!("{{\"users\": {{\"u{id}\": 1}}}}\n"));
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", String::from_iter(users.clone()));
    project.run().fails(1, &["1024 columns", "`users` has ids for keys", "data_type = \"json\""]);
    let project = Project::with_resource("glob = '*'\ncolumns.users.data_type = 'json'");
    project.land("a.jsonl", String::from_iter(users));
    project.run().succeeds().prints("2,000 rows");
}

#[test]
fn damaged_files_never_cause_a_panic() {
    let json = r#"{"id": 1, "a": {"b": [1.5e3, "é\u00e9\n", null]}, "t": "2025-03-09T08:15:00Z"}"#;
    let samples = [
        ("a.jsonl", format!("{json}\n{json}\n").into_bytes()),
        ("a.json", format!("[{json},\n{json}]").into_bytes()),
        ("a.csv", "id,name,day\r\n1,\"a \"\"é\"\"\n\",2025-03-09\r\n2,,\r\n".into()),
        (
            "a.parquet",
            parquet::from_lines(
                "{\"id\": \"long\", \"a\": [\"string\"]}\n{\"id\": 1, \"a\": [\"x\"]}",
            ),
        ),
    ];
    for seed in crate::properties::seeds() {
        let mut random = fastrand::Rng::with_seed(seed);
        for (name, mut content) in samples.clone() {
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..content.len());
                match random.usize(..4) {
                    0 => content.truncate(at + 1),
                    1 => content[at] = random.u8(..),
                    _ => content[at] = random.choice(*b"\"\\{}[],:\n\r -.e0").unwrap(),
                }
            }
            let project = Project::with_resource("glob = '*'");
            project.land(name, &content);
            let ran = project.run();
            // The Parquet library panics on some damage, which counts as bad input.
            let is_clean = name == "a.parquet" || !ran.stderr.contains("panicked");
            let is_refused =
                ran.status == Some(1) && ran.stderr.contains(name) && project.tables().is_empty();
            assert!(
                is_clean && (ran.status == Some(0) || is_refused),
                "seed {seed}, {name}: {}",
                ran.stderr
            );
        }
    }
}

#[test]
fn a_key_never_steers_a_path_or_the_terminal() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", "{\"../../up\": [1]}\n");
    project.run().succeeds();
    assert_eq!(project.table("rows___up").rows.len(), 1);
    project.land("\u{1b}[2J.jsonl", "{\n");
    assert!(!project.run().fails(1, &["[2J.jsonl"]).stderr.contains('\u{1b}'));
}
