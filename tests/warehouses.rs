//! The `duckdb` and `snowflake` destinations. `tests/peers/run` brings their drivers and the emulator.

use serde_json::json;

use crate::support::store::{Kind, Store};
use crate::support::tables::Table;
use crate::support::{LANDING, Project, header, records};
use crate::{acceptance, campaign, recovery, write_model};

fn project_on(kind: Kind, keys: &str) -> Project {
    Project::with_resource_on(kind, &format!("glob = '*'\n{keys}"))
}

fn ask(project: &Project, sql: &str) -> Table {
    let Store::Warehouse(warehouse) = &project.store else { panic!("no warehouse") };
    warehouse.ask(&[sql.to_owned()]).remove(0)
}

fn nested_columns_gain_fields(project: &Project) {
    project.land("1.jsonl", r#"{"id": 1, "a": {"x": 1}, "b": [{"y": "p"}]}"#);
    project.run().succeeds();
    project.land("2.jsonl", r#"{"id": 2, "a": {"z": true}, "b": [{"w": 0.5}]}"#);
    project.run().succeeds();
    let rows = project.answer("SELECT a, b FROM bronze.rows ORDER BY id");
    assert_eq!((&rows[0]["a"]["x"], &rows[0]["b"][0]["y"]), (&json!(1), &json!("p")));
    assert_eq!((&rows[1]["a"]["z"], &rows[1]["b"][0]["w"]), (&json!(true), &json!(0.5)));
}

fn text_stays_text(kind: Kind) {
    let project = project_on(kind, "incremental.cursor_path = 'note'");
    let note = r#"x\'); DROP TABLE rows; -- "é" \n"#;
    project.land(
        r"it's [a] \file.jsonl",
        json!({"id": 1, "select": 2, "größe": 3, "note": note}).to_string(),
    );
    project.run().succeeds();
    project.remove("state");
    project.run().succeeds().prints("Nothing new");
    let sql = format!(
        "SELECT \"select\", größe FROM bronze.rows WHERE note = '{}'",
        note.replace('\'', "''")
    );
    assert_eq!(project.answer(&sql), json!([{"select": 2, "größe": 3}]));
}

fn a_failed_package_changes_no_table(kind: Kind) {
    let project = project_on(kind, "");
    project.land("1.jsonl", r#"{"id": 1, "tags": [1]}"#);
    project.run().succeeds();
    ask(&project, "ALTER TABLE bronze.\"ROWS\" ADD COLUMN due TIME");
    project.land("2.jsonl", r#"{"id": 2, "tags": [2], "due": "soon"}"#);
    project.run().fails(1, &["`due` is TIME"]);
    assert_eq!(
        ask(&project, "SELECT value FROM bronze.rows__tags").values(),
        json!([{"value": 1}])
    );
    ask(&project, "ALTER TABLE bronze.\"ROWS\" DROP COLUMN due");
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 2]);
}

fn a_package_is_read_again_if_its_column_got_another_type(kind: Kind) {
    let project = project_on(kind, "");
    project.land("1.jsonl", records([1]));
    project.run().succeeds();
    project.land("2.jsonl", r#"{"id": 2, "late": 5}"#);
    project.run_until("staged");
    ask(&project, "ALTER TABLE bronze.\"ROWS\" ADD COLUMN late VARCHAR");
    project.run().succeeds();
    assert_eq!(project.table("rows").values(), json!([{"id": 1}, {"id": 2, "late": "5"}]));
}

fn each_condition_selects_its_rows(kind: Kind) {
    let project = project_on(kind, "");
    project.land("1.csv", "id,day,at,ok,name\n1,2024-01-01,2024-01-01T10:00:00.5Z,true,a\n2,2024-01-02,2024-01-02T10:00:00Z,false,\n3,,,,c\n");
    project.run().succeeds();
    let conditions = [
        ("id > 1 AND id <> 3", json!([2])),
        ("day = '2024-01-02' OR name IS NULL", json!([2])),
        ("at = '2024-01-01T12:00:00.5+02:00'", json!([1])),
        ("NOT ok", json!([2])),
        ("name NOT IN ('a', 'b', 'x', 'y')", json!([3])),
        ("id = 1 OR upper(name) = 'C'", json!([1, 3])),
    ];
    for (condition, ids) in conditions {
        let sql =
            format!("SELECT array_agg(id ORDER BY id) AS ids FROM bronze.rows WHERE {condition}");
        assert_eq!(project.answer(&sql)[0]["ids"], ids, "{condition}");
    }
    assert_eq!(project.answer("SELECT count(*) AS n FROM bronze.rows"), json!([{"n": 3}]));
}

macro_rules! suite {
    ($($name:ident: $test:expr;)*) => {
        $(
            #[test]
            #[ignore = "tests/peers/run installs the driver"]
            fn $name() {
                $test
            }
        )*
    };
}

mod duckdb {
    use super::*;
    const KIND: Kind = Kind::DuckDb;

    suite! {
        normalize_cases: acceptance::run_group("normalize", KIND);
        evolve_cases: acceptance::run_group("evolve", KIND);
        native_cases: acceptance::run_group("native", KIND);
        write_cases: acceptance::run_group("write", KIND);
        every_way_to_write_gives_the_tables_of_the_model: write_model::run(KIND, crate::properties::seeds().end);
        kills_lose_nothing_and_double_nothing: campaign::run(KIND, 4, 8);
        racing_writers_each_land_once: recovery::race(&Project::on(KIND), 4, 12);
        nested_columns_evolve: nested_columns_gain_fields(&project_on(KIND, "nested_types = 'native'"));
        names_and_values_stay_text: text_stays_text(KIND);
        a_package_is_all_or_nothing: a_failed_package_changes_no_table(KIND);
        a_misfit_is_read_again: a_package_is_read_again_if_its_column_got_another_type(KIND);
        conditions_select_the_right_rows: each_condition_selects_its_rows(KIND);
        looking_makes_no_file: {
            let project = project_on(KIND, "");
            project.land("1.jsonl", records([1]));
            ["check", "run job --dry-run", "schema"].into_iter().for_each(|call| drop(project.freshet(call).succeeds()));
            assert!(!project.path("lake.duckdb").exists());
        };
        a_query_source_can_read_its_own_database: {
            let project = project_on(KIND, "");
            project.land("1.jsonl", records(1..4));
            let destination = format!("[destination]\ndataset = 'bronze'\n{}", project.store.keys(""));
            project.set_job("odd", &format!("{destination}\n[source]\ntype = 'query'\n[resources.odd]\nquery = 'SELECT * FROM bronze.rows WHERE id % 2 = 1'"));
            project.run().succeeds();
            project.freshet("run odd").succeeds();
            assert_eq!(project.ids("odd"), [1, 3]);
        };
    }
}

mod snowflake {
    use super::*;
    const KIND: Kind = Kind::Snowflake;

    suite! {
        write_cases: acceptance::run_group("write", KIND);
        racing_writers_each_land_once: recovery::race(&Project::on(KIND), 3, 6);
        variants_evolve: nested_columns_gain_fields(&project_on(KIND, "nested_types = 'native'"));
        structured_columns_evolve: {
            let project = Project::on(KIND);
            let header = header(LANDING, &project.store.keys(""));
            project.set_job("job", &format!("{header}use_nested_types = true\n[resources.rows]\nglob = '*'\nnested_types = 'native'"));
            nested_columns_gain_fields(&project);
        };
        names_and_values_stay_text: text_stays_text(KIND);
        a_package_is_all_or_nothing: a_failed_package_changes_no_table(KIND);
        a_misfit_is_read_again: a_package_is_read_again_if_its_column_got_another_type(KIND);
        conditions_select_the_right_rows: each_condition_selects_its_rows(KIND);
    }
}

#[test]
fn a_missing_driver_says_how_to_install_it() {
    for (keys, hint) in [
        ("type = 'duckdb', url = 'md:shop?motherduck_token=hunter2hunter2'", "dbc install duckdb"),
        (
            "type = 'snowflake', url = 'snowflake://me:hunter2hunter2@127.0.0.1/db'",
            "dbc install snowflake",
        ),
    ] {
        let project = Project::with_job(&format!(
            "destination = {{ {keys}, dataset = 'bronze', driver = './absent.so' }}\n[source]\ntype = 'filesystem'\nurl = 'landing'\n[resources.rows]\nglob = '*'"
        ));
        let ran = project.run().fails(1, &["absent.so", hint]);
        assert!(
            !ran.stderr.contains("hunter2")
                && project.files_holding("hunter2") == ["jobs/job.toml"]
        );
    }
}
