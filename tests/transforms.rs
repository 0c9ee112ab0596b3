//! A resource's `filter` and `derive`.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::properties::{run_finely, seeds};
use crate::support::api::Api;
use crate::support::{Project, parquet};

const KEYS: &str =
    "filter = 'netPrice > 0'\nderive = { email = 'md5(email)', gross = 'net_price * 2' }";
/// Of a@example.org.
const HASH: &str = "22c2268861a8547b97a84c1c112b9525";

fn with_files(keys: &str) -> Project {
    Project::with_resource(&format!("glob = '*'\n{keys}"))
}

fn assert_shaped(project: &Project) {
    project.run().succeeds().prints("1 record left out by the filter");
    assert_eq!(
        project.table("rows").values(),
        json!([{"id": 1, "net_price": 5, "email": HASH, "gross": 10}])
    );
}

#[test]
fn every_format_and_source_is_shaped_alike() {
    let lines = "{\"id\": 1, \"netPrice\": 5, \"email\": \"a@example.org\"}\n{\"id\": 2, \"netPrice\": 0, \"email\": \"b\"}\n";
    let typed = parquet::from_lines(&format!(
        "{}\n{lines}",
        json!({"id": "long", "netPrice": "long", "email": "string"})
    ));
    let xml = "<r><o><id>1</id><netPrice>5</netPrice><email>a@example.org</email></o><o><id>2</id><netPrice>0</netPrice></o></r>";
    let files = [
        ("a.jsonl", lines.as_bytes()),
        ("a.csv", b"id;Net Price;Email\n1;5;a@example.org\n2;0;b\n"),
        ("a.parquet", &typed),
        ("a.xml", xml.as_bytes()),
    ];
    for (name, content) in files {
        let project = with_files(KEYS);
        project.land(name, content);
        assert_shaped(&project);
    }
    let project = Project::with_source("type = 'sql_database'\nurl = 'sqlite://shop.db'", KEYS);
    let sql = "CREATE TABLE rows (id INTEGER, netPrice INTEGER, email TEXT); INSERT INTO rows VALUES (1, 5, 'a@example.org'), (2, 0, 'b')";
    rusqlite::Connection::open(project.path("shop.db")).unwrap().execute_batch(sql).unwrap();
    assert_shaped(&project);
    let project = Project::with_source("type = 'command'\ncommand = ['/bin/cat', 'lines']", KEYS);
    project.write("lines", lines);
    assert_shaped(&project);
}

#[test]
fn a_filtered_record_leaves_no_trace() {
    let project = with_files("filter = \"address.city = 'Oslo' AND cardinality(tags) < 3\"");
    let kept = json!({"id": 1, "address": {"city": "Oslo"}, "tags": ["a"]});
    let left =
        json!({"id": "x", "address": {"city": "Rome"}, "tags": ["b"], "more": [1], "odd": 1});
    project.land("a.jsonl", format!("{left}\n{kept}\n{{}}"));
    project.run().succeeds().prints("2 records left out");
    let tables = Vec::from_iter(project.tables().iter().map(|table| table.values()));
    assert_eq!(tables, [json!([{"id": 1, "address__city": "Oslo"}]), json!([{"value": "a"}])]);
}

#[test]
fn a_filtered_parent_makes_no_request() {
    let api = Api::start(|asked| match asked.uri.path() {
        "/rows" => axum::Json(json!([{"id": 1}, {"id": 2}])),
        path => axum::Json(json!([{"path": path}])),
    });
    let child = "[resources.notes]\nendpoint = 'rows/{resources.rows.id}/notes'";
    let project = Project::with_source(
        &format!("type = 'rest_api'\nbase_url = '{}'", api.url),
        &format!("filter = 'id = 2'\n{child}"),
    );
    project.run().succeeds();
    assert_eq!(project.table("notes").values(), json!([{"path": "/rows/2/notes"}]));
}

#[test]
fn a_replaced_value_is_never_on_disk() {
    let program = "type = 'command'\ncommand = ['/bin/sh', 'emit.sh']";
    let emit = |more: &str| {
        format!(
            "printf '{{\"id\": 1, \"email\": \"hid%s@x.org\", \"phone\": \"hid%s 2\"{more}}}\\n' den den; /bin/grep -rl 'hid''den' . >> found; true"
        )
    };
    let keys = "exclude = 'phone'\nschema_contract.columns = 'discard_row'\nderive = { email = 'md5(email)', digits = 'length(phone)' }";
    let project = Project::with_source(program, keys);
    for more in ["", ", \"new\": 1"] {
        project.write("emit.sh", emit(more));
        project.run().succeeds();
    }
    assert_eq!(project.table("rows").rows[0]["digits"], 8);
    assert_eq!(project.table("_freshet_rejects").rows[0]["record"], r#"{"id":1,"new":1}"#);
    let job = std::fs::read_to_string(project.path("jobs/job.toml")).unwrap();
    project.write("jobs/job.toml", job.replace("length(phone)", "CAST(phone AS INT)"));
    assert!(!project.run().fails(1, &["`derive.digits`"]).stderr.contains("hidden"));
    assert_eq!(std::fs::read_to_string(project.path("found")).unwrap(), "");
    assert_eq!(project.files_holding("hidden"), [""; 0]);
}

#[test]
fn a_derived_column_can_be_a_key_a_cursor_or_a_partition() {
    let project = with_files(
        "derive = { key = 'lower(name)', day = 'CAST(at AS DATE)' }\nwrite_disposition = 'merge'\nprimary_key = 'key'\n\
         partition_by = 'day'\nincremental.cursor_path = 'day'",
    );
    project.land("1.csv", "id,name,at\n1,Ann,2024-01-02T10:00:00Z\n");
    project.run().succeeds();
    project.land("2.csv", "id,name,at\n2,ANN,2024-01-03T10:00:00Z\n3,Bo,2024-01-01T10:00:00Z\n");
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [2]);
}

#[test]
fn a_mistake_is_refused_and_loads_nothing() {
    for (keys, status, words) in [
        ("filter = 'amuont > 0'", 1, "`amuont`, which no record"),
        ("filter = 'name = \"a\"'", 1, "single quotes"),
        ("filter = 'amount >'", 2, "`filter`"),
        ("filter = 'amount'", 2, "not true or false"),
        ("filter = 'amount IN (SELECT 1)'", 2, "`query` source"),
        ("derive.a = 'sum(amount)'", 2, "`derive.a`"),
        ("derive.a = 'cardinality(amount)'", 2, "`amount` is bigint"),
        ("derive._dlt_id = '1'", 2, "is taken"),
        ("derive.a = '1 / amount'", 1, "a.csv, line 3"),
    ] {
        let project = with_files(keys);
        project.land("a.csv", "amount,name,empty\n1,a,\n0,b,\n");
        project.run().fails(status, &[words]);
        assert!(project.tables().is_empty());
    }
    let project = with_files("filter = 'amount <> 0 AND empty IS NULL'\nderive.a = '1 / amount'");
    project.land("a.csv", "amount,name,empty\n1,a,\n0,b,\n");
    project.run().succeeds();
}

#[test]
fn results_do_not_depend_on_how_the_input_is_cut() {
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        let mut project = with_files(
            "filter = 'id % 5 <> 0'\nderive = { half = 'amount / 2', code = 'CAST(code AS VARCHAR)' }",
        );
        project.shards = (seed % 2 == 0).then_some(3);
        let record = |id: i64| {
            let amount = [json!(id), json!(id as f64 + 0.5), Value::Null]
                [[0, 0, 0, 0, 0, 0, 0, 0, 2, 1][random.usize(..10)]]
            .clone();
            json!({"id": id, "amount": amount, "code": if random.u8(..30) == 0 { json!("x") } else { json!(id) }})
        };
        let records = Vec::from_iter((0..12).map(record));
        project
            .land("a.jsonl", String::from_iter(records.iter().map(|record| format!("{record}\n"))));
        run_finely(&project, random);
        let has_fractions = records.iter().any(|record| record["amount"].is_f64());
        let expected =
            records.iter().filter(|record| record["id"].as_i64().unwrap() % 5 != 0).map(|record| {
                let half = record["amount"].as_f64().map(|amount| {
                    if has_fractions { amount / 2.0 } else { (amount / 2.0).floor() }
                });
                (half, record["code"].to_string().replace('"', ""))
            });
        let found = project.table("rows").values();
        let found = found
            .as_array()
            .unwrap()
            .iter()
            .map(|row| (row["half"].as_f64(), row["code"].as_str().unwrap().to_owned()));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "seed {seed}");
    }
}

#[test]
fn numbers_stay_numbers_whatever_else_a_run_holds() {
    let project = with_files("filter = 'paid >= due'");
    project.land("1.jsonl", r#"{"id": 1, "paid": 100, "due": 20}"#);
    project.run().succeeds();
    project.land(
        "2.jsonl",
        "{\"id\": 2, \"paid\": 100, \"due\": 20}\n{\"id\": 3, \"paid\": 9.5, \"due\": 80.5}",
    );
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 2]);
    project.land(
        "3.jsonl",
        "{\"id\": 4, \"paid\": 100, \"due\": 20}\n{\"id\": 5, \"paid\": \"n/a\", \"due\": 20}",
    );
    project.run().fails(1, &["3.jsonl, line 2", "TRY_CAST(paid AS DOUBLE)"]);
    project
        .set_job("job", "[resources.rows]\nglob = '*'\nfilter = 'TRY_CAST(paid AS DOUBLE) >= due'");
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 2, 4]);
}

#[test]
fn a_hash_is_of_the_value_as_it_is_written() {
    let project =
        with_files("derive.key = 'md5(key)'\nwrite_disposition = 'merge'\nprimary_key = 'key'");
    project.land("1.jsonl", r#"{"id": 1, "key": 123}"#);
    project.run().succeeds();
    project.land("2.csv", "id,key\n2,123\n3,1.5\n");
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [2, 3]);
}

#[test]
fn a_value_inside_an_object_is_replaced_and_one_inside_a_list_is_refused() {
    let project = with_files("derive.'user.email' = 'length(user.email)'");
    project.land("1.jsonl", r#"{"id": 1, "user": {"email": "abc"}}"#);
    project.run().succeeds();
    assert_eq!(project.table("rows").values(), json!([{"id": 1, "user__email": 3}]));
    let project = with_files("derive.items__email = '1'");
    project.land("1.jsonl", r#"{"items": [{"email": "abc"}]}"#);
    project.run().fails(1, &["only the root table"]);
}

#[test]
fn an_excluded_input_may_be_absent_and_makes_no_column() {
    let project = with_files(
        "exclude = 'phone'\ncolumns.phone.data_type = 'text'\nderive.has_phone = 'phone IS NOT NULL'",
    );
    project.land("1.jsonl", r#"{"id": 1}"#);
    project.run().succeeds();
    assert_eq!(project.table("rows").columns[..2], ["id long", "has_phone boolean"]);
}

#[test]
fn a_file_that_is_set_aside_leaves_none_of_its_values() {
    let project = with_files("derive.ssn = 'md5(ssn)'\non_bad_file = 'skip'");
    project.land("1.csv", "id,ssn,amount\n1,a,10\n");
    project.run().succeeds();
    project.land("2.csv", "3,SECRET5,10\n4,SECRET6,11\n");
    project.run().succeeds().prints("set aside");
    assert_eq!(project.files_holding("SECRET5"), ["landing/2.csv"]);
}
