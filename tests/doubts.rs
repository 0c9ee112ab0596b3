//! A run that may not do what was meant says so, and one that would lose rows for good is refused.

use serde_json::json;

use crate::support::{Project, records};

#[track_caller]
fn runs_without_notes(project: &Project) {
    let ran = project.run().succeeds();
    assert!(!ran.stdout.contains("note:"), "{}", ran.stdout);
}

#[test]
fn a_full_refresh_says_how_many_rows_go_and_how_to_get_them_back() {
    let project = Project::with_resource("glob = '*'\nwrite_disposition = 'scd2'");
    for ids in [[1, 2], [3, 4]] {
        project.land("a.jsonl", records(ids));
        project.run().succeeds();
    }
    let loss = "the table's 4 rows, and so all its scd2 history; `freshet packages abort job 3`";
    project.freshet("run job --full-refresh --dry-run").prints(&format!("would remove {loss}"));
    project.freshet("run job --full-refresh").succeeds().prints(loss);
    project.freshet("packages abort job 3").succeeds();
    assert_eq!(project.ids("rows"), [1, 2, 3, 4]);
}

#[test]
fn a_full_refresh_is_refused_while_after_load_takes_files_away() {
    let project = Project::with_resource("glob = '*'\nafter_load = { move_to = 'done' }");
    project.land("a.jsonl", records([1, 2]));
    project.run().succeeds();
    project.land("b.jsonl", records([3]));
    for call in ["run job --full-refresh --dry-run", "run job --full-refresh"] {
        project.freshet(call).fails(1, &["2 rows", "move the files back from done"]);
    }
    project.rename("landing/done/a.jsonl", "landing/a.jsonl");
    project.set_job("job", "[resources.rows]\nglob = '*'");
    project.freshet("run job --full-refresh").succeeds();
    assert_eq!(project.ids("rows"), [1, 2, 3]);
}

#[test]
fn a_name_that_no_record_has_is_noted() {
    let files =
        [("a.csv", "Nr,amt,pin\n1,2,3\n"), ("a.jsonl", "{\"Nr\": 1, \"amt\": 2, \"pin\": null}\n")];
    for (file, content) in files {
        let merge = "glob = '*'\nwrite_disposition = 'merge'\nprimary_key = 'amt'";
        for (keys, words) in [
            (
                "rename = { Nrr = 'id' }",
                "`rename` names `Nrr`, which no record has; did you mean `nr`?",
            ),
            ("columns.amout.data_type = 'decimal'", "did you mean `amt`?"),
            ("exclude = 'pn'", "did you mean `pin`?"),
            ("compare_exclude = 'seen'", "`compare_exclude` names `seen`, which no record has"),
            ("update_exclude = 'nrr'", "did you mean `nr`?"),
        ] {
            let project = Project::with_resource(&format!("{merge}\n{keys}"));
            project.land(file, content);
            project.run().succeeds().prints(words);
        }
        let right = "rename.Nr = 'id'\nexclude = 'pin'\ncolumns.id.data_type = 'text'";
        let project = Project::with_resource(&format!("{merge}\n{right}"));
        project.land(file, content);
        runs_without_notes(&project);
    }
}

#[test]
fn a_misspelt_exclude_stores_nothing() {
    for (file, content, misspelt, near) in [
        ("a.csv", "id,Pass Word\n1,x\n", "pasword", "pass_word"),
        ("a.jsonl", "{\"id\": 1, \"cards\": [{\"number\": 7}]}\n", "cards.nubmer", "cards__number"),
    ] {
        let keys = format!("glob = '*'\nexclude = '{misspelt}'");
        let project = Project::with_resource(&keys);
        project.land(file, content);
        let way_on = format!("columns.\"{near}\" = {{}}");
        project.run().fails(1, &[&format!("`{near}` would be stored"), &way_on]);
        assert!(project.tables().is_empty());
        project.set_job("job", &format!("[resources.rows]\n{keys}\n{way_on}"));
        project.run().succeeds();
        // Once the table has the column, a run that lacks the excluded key goes on.
        project.set_job("job", &format!("[resources.rows]\n{keys}"));
        project.land(&format!("b{file}"), content.replace('1', "2"));
        project.run().succeeds();
        assert_eq!(project.ids("rows"), [1, 2]);
    }
}

#[test]
fn an_absent_exclude_lets_other_short_names_through() {
    let keys = "glob = '*'\nexclude = ['user_ip', 'customer.ssn', 'data', 'address2']";
    let project = Project::with_resource(keys);
    let record = json!({"id": 1, "user_id": 1, "customer": {"sku": 1}, "date": 1, "address1": 1});
    project.land("a.jsonl", format!("{record}\n"));
    project.run().succeeds();
    project.set_job("job", "[resources.rows]\nglob = '*'\nexclude = 'emails'\nrename.email = 'to'");
    project.land("b.jsonl", "{\"id\": 2, \"email\": \"a\"}\n");
    project.run().fails(1, &["`email` would be stored", "columns.\"to\""]);
}

#[test]
fn a_numbered_column_that_a_run_lacks_is_no_slip() {
    let project = Project::with_resource("glob = '*'\ncolumns.address2.data_type = 'text'");
    for content in ["{\"address1\": \"a\", \"address2\": \"b\"}\n", "{\"address1\": \"c\"}\n"] {
        project.land(&format!("{}.jsonl", content.len()), content);
        runs_without_notes(&project);
    }
}

#[test]
fn a_misspelt_key_or_cursor_is_not_blamed_on_the_record() {
    for keys in [
        "incremental.cursor_path = 'updatedAtt'",
        "write_disposition = 'merge'\nprimary_key = 'updatedAtt'",
    ] {
        let project = Project::with_resource(&format!("glob = '*'\n{keys}"));
        project.land("a.jsonl", "{\"id\": 1, \"updatedAt\": 2}\n");
        project.run().fails(1, &["did you mean `updated_at`?"]);
    }
}

#[test]
fn a_merge_counts_the_records_that_lose_to_another() {
    let project =
        Project::with_resource("glob = '*'\nwrite_disposition = 'merge'\nprimary_key = 'id'");
    project.land("a.jsonl", records([1, 2, 2]));
    project.land("b.jsonl", records([1]));
    project.run().succeeds().prints("dropped 2 records for a later one with the same `id`");
    project.land("c.jsonl", records([1]));
    runs_without_notes(&project);
}

#[test]
fn an_append_tells_of_files_that_are_sent_again() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", records([1]));
    project.land("b.jsonl", records([1]));
    project.run().succeeds().prints("b.jsonl has the same content as a.jsonl");
    project.extend("b.jsonl", &records([2]));
    runs_without_notes(&project);
    project.land("c.jsonl", records([1]));
    project.land("b.jsonl", records([3]));
    let ran = project.run().succeeds().prints("c.jsonl has the same content as a.jsonl");
    ran.prints("b.jsonl takes the place of a loaded file, whose rows stay");
}

#[test]
fn values_in_variants_and_files_with_other_columns_are_noted() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.csv", "id,amt\n1,100\n");
    runs_without_notes(&project);
    project.land("b.csv", "id,amt,town\n2,10.5,Rye\n3,11.5,Ulm\n");
    project.land("c.jsonl", "{\"id\": 4, \"amt\": \"n/a\"}\n");
    project.land("d.csv", "Order No.,Amount\n5,1\n");
    project.land("e.jsonl", "{\"nr\": 6}\n");
    let ran = project.run().succeeds();
    assert_eq!(ran.stdout.matches("shares no column").count(), 2, "{}", ran.stdout);
    ran.prints("2 values did not fit the type of `amt`, and went to `amt__v_double`")
        .prints("1 value did not fit the type of `amt`, and went to `amt__v_text`")
        .prints("d.csv shares no column with `rows`");
}

#[test]
fn both_documented_ways_to_change_a_type_work() {
    let scd2 = "[resources.rows]\nglob = '*'\nwrite_disposition = 'scd2'";
    let project = Project::with_job(scd2);
    project.land("a.csv", "id,zip\n1,12345\n");
    project.run().succeeds();
    project.land("a.csv", "id,zip\n1,AB1\n");
    let retyped = format!("{scd2}\ncolumns.zip.data_type = 'text'");
    project.set_job("job", &retyped);
    project.run().fails(1, &["rename = { zip = \"zip_2\" }"]);
    project
        .set_job("job", &format!("{scd2}\nrename.zip = 'zip_2'\ncolumns.zip_2.data_type = 'text'"));
    project.run().succeeds().prints("1 inserted, 1 closed");
    project.set_job("job", &retyped);
    project.remove("lake/bronze/rows");
    project.freshet("run job --full-refresh").succeeds();
    assert_eq!(project.table("rows").values()[0]["zip"], json!("AB1"));
}

#[test]
fn a_merge_by_file_swaps_the_rows_of_a_file_that_is_sent_again() {
    let keys = "glob = '*'\nwrite_disposition = 'merge'\nfile_column = 'file'\nmerge_key = 'file'";
    let project = Project::with_resource(keys);
    project.land("a.csv", "id\n1\n2\n");
    project.land("b.csv", "id\n3\n");
    project.run().succeeds();
    project.land("a.csv", "id\n1\n9\n");
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 3, 9]);
}
