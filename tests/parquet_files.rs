//! The Parquet that freshet reads and writes, at sizes that span pages and dictionaries.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use serde_json::{Value, json};

use crate::support::tables::Table;
use crate::support::{Project, parquet};

const ROWS: i64 = 150_000;

fn row(id: i64) -> Value {
    let mut row = json!({
        "id": id,
        "same": "x",
        "few": format!("word {}", id % 37),
        "unique": format!("é{:x}", id * 7919),
        // Its dictionary overflows only after a page has used it.
        "drifting": if id < 70_000 { "a".to_owned() } else { format!("{id:0>70}") },
        "real": (id % 1001) as f64 / 8.0 - 60.5,
        "flag": id % 3 == 0,
    });
    if id % 5 == 0 && id > 80_000 {
        row["late"] = json!(-id);
    }
    row
}

/// Readers skip files by these bounds, so a wrong one loses rows.
fn assert_statistics_hold(project: &Project, table: &Table) {
    for (path, add) in &table.files {
        let rows = parquet::read(&project.path(&format!("lake/bronze/rows/{path}")));
        let stats: Value = add["stats"].as_str().unwrap().parse().unwrap();
        assert_eq!(stats["numRecords"], rows.len());
        assert!(stats["minValues"]["id"].is_i64());
        for (name, nulls) in stats["nullCount"].as_object().unwrap() {
            let values: Vec<&Value> = rows.iter().filter_map(|row| row.get(name)).collect();
            assert_eq!(*nulls, rows.len() - values.len(), "{name}");
            let key = |value: &'_ Value| {
                (value.as_f64(), value.as_str().map(str::to_owned), value.as_bool())
            };
            if let (Some(min), Some(max)) =
                (stats["minValues"].get(name), stats["maxValues"].get(name))
            {
                let bounds = key(min)..=key(max);
                assert!(values.iter().all(|value| bounds.contains(&key(value))), "{name}");
            }
        }
    }
}

#[test]
fn every_value_survives_encoding() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", (0..ROWS).map(|id| format!("{}\n", row(id))).collect::<String>());
    project.run().succeeds();
    let table = project.table("rows");
    assert!(table.values() == (0..ROWS).map(row).collect::<Value>());
    assert_statistics_hold(&project, &table);
}

fn large_file() -> Vec<u8> {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..60_000));
    let names: ArrayRef =
        Arc::new(StringArray::from_iter((0..60_000).map(|id| (id % 2 == 0).then_some("even"))));
    let columns = [("ID", ids, true), ("Name", names, true)];
    parquet::encode(&RecordBatch::try_from_iter_with_nullable(columns).unwrap())
}

#[test]
fn a_copied_row_group_takes_the_names_and_columns_of_its_table() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.csv", "extra,name,id\nx,odd,-1\n");
    project.land("b.parquet", large_file());
    project.run().succeeds();
    let table = project.table("rows");
    assert_eq!(table.ids(), Vec::from_iter(-1..60_000));
    assert_eq!(table.values()[1], json!({"id": 0, "name": "even"}));
    assert_statistics_hold(&project, &table);
}

#[test]
fn whole_columns_get_their_stamps_and_partitions() {
    let project = Project::with_resource("glob = '*'\naudit_columns = true\npartition_by = 'name'");
    project.land("a.parquet", large_file());
    project.run().succeeds();
    let rows = project.table("rows").values();
    let is_right = |row: &Value| {
        let name = (row["id"].as_i64().unwrap() % 2 == 0).then_some("even");
        row["name"] == json!(name) && row["__created_at"].is_string() && row["__valid_to"].is_null()
    };
    assert_eq!(rows.as_array().unwrap().iter().filter(|row| is_right(row)).count(), 60_000);

    // The first is small enough to be read in batches, and the second would be copied.
    for count in [3, 60_000] {
        let names = (1..=count).map(|id| if id == count { "" } else { "odd" });
        let names: ArrayRef = Arc::new(StringArray::from_iter_values(names));
        let batch = RecordBatch::try_from_iter_with_nullable([("name", names, true)]).unwrap();
        project.land("b.parquet", parquet::encode(&batch));
        project.run().fails(1, &[&format!("b.parquet, row {count}"), "empty text"]);
    }
}

#[test]
fn a_damaged_page_is_never_copied_into_a_table() {
    let (project, mut file) = (Project::with_resource("glob = '*'"), large_file());
    file[1000..3000].fill(0xff);
    project.land("a.parquet", file);
    project.run().fails(1, &["a.parquet"]);
    assert!(project.tables().is_empty());
}

#[test]
fn types_that_fabric_cannot_read_become_ones_that_it_can() {
    let project = Project::with_resource("glob = '*'");
    let types = json!({"id": "UInt8", "big": "UInt64", "at": "Timestamp(ns)", "clock": "Time64(µs)", "wide": "decimal(38,2)"});
    let row = json!({"id": 200, "big": u64::MAX, "at": "2025-03-09T08:15:00.000000001", "clock": "08:15:00", "wide": "123456789012345678901234.50"});
    project.land("a.parquet", parquet::from_lines(&format!("{types}\n{row}")));
    project.run().succeeds();
    let expected = json!([{
        "id": 200,
        "big": u64::MAX.to_string(),
        "at": "2025-03-09T08:15:00Z",
        "at__v_text": "2025-03-09T08:15:00.000000001Z",
        "clock": "08:15:00",
        "wide": "123456789012345678901234.50",
    }]);
    assert_eq!(project.table("rows").values(), expected);
}
