//! CSV as people, spreadsheets and other programs save it.

use serde_json::{Value, json};

use crate::properties::{run_finely, seeds};
use crate::support::Project;

/// The rows, or words of the refusal.
type Outcome = Result<Value, &'static str>;

fn check<'a>(cases: impl IntoIterator<Item = (&'a str, &'a str, Outcome)>) {
    for (keys, content, expected) in cases {
        let project = Project::with_resource(&format!("glob = '*'\n{keys}"));
        project.land("a.csv", content);
        let ran = project.run();
        let found = match ran.status {
            Some(0) => Ok(project.tables().first().map_or(json!([]), |table| table.values())),
            _ => Err(ran.stderr.as_str()),
        };
        match (expected, found) {
            (Err(words), Err(message)) => assert!(message.contains(words), "{content}\n{message}"),
            (expected, found) => assert_eq!(found, expected, "{content}"),
        }
    }
}

fn column(values: Value) -> Outcome {
    Ok(values.as_array().unwrap().iter().map(|value| json!({"k": "x", "v": value})).collect())
}

fn with_cells(separator: char, cells: &[&str]) -> String {
    let rows = cells.iter().map(|cell| format!("x{separator}{cell}\n"));
    format!("k{separator}v\n{}", String::from_iter(rows))
}

#[test]
fn local_spellings_give_the_table_of_the_clean_twin() {
    let clean = "id,name,price,count,day,at,paid\n\
        1,Müller,1234.5,1200,2024-01-02,2024-01-02T20:15:00,true\n\
        2,Köln €,-19.99,3,2024-03-25,2024-03-25T08:05:30,false\n";
    let saved = [
        "id;name;price;count;day;at;paid\r\n\
        1;Müller;1.234,5;1.200;02.01.2024;02.01.2024 20:15;WAHR\r\n\
        2;Köln €;19,99-;3;25.03.2024;25.03.2024 08:05:30;FALSCH\r\n",
        "id,name,price,count,day,at,paid\n\
        1,Müller,\"1,234.50\",\"1,200\",1/2/24,1/2/2024 8:15 PM,Yes\n\
        2,Köln €,(19.99), 3 ,3/25/24,3/25/2024 8:05:30 AM,No\n",
        "Sales\t\t\t\t\t\t\n\nid\tname\tprice\tcount\tday\tat\tpaid\n\
        1\tMüller\t1\u{a0}234,5\t1 200\t2-Jan-24\t2024/01/02 20:15\tTRUE\n\
        2\tKöln €\t–19,99\t3\t25-Mar-24\t2024/03/25 08:05:30 UTC\tFALSE\n",
    ];
    let load = |content: &[u8]| {
        let project = Project::with_resource("glob = '*'");
        project.land("a.csv", content);
        project.run().succeeds();
        project.table("rows").values()
    };
    for content in saved {
        assert_eq!(load(content.as_bytes()), load(clean.as_bytes()), "{content}");
        let legacy = encoding_rs::WINDOWS_1252.encode(content).0;
        assert_eq!(load(&legacy), load(clean.as_bytes()), "{content}");
    }
}

#[test]
fn a_number_is_never_guessed() {
    let cases: [(&str, char, &[&str], Outcome); 15] = [
        ("", ',', &["1.200", "3"], column(json!([1.2, 3.0]))),
        ("", '\t', &["1.200", "3"], column(json!([1.2, 3.0]))),
        ("", ';', &["1.200", "3"], Err("decimal_separator")),
        ("", ';', &["1,200", "3"], Err("decimal_separator")),
        ("decimal_separator = ','", ';', &["1.200", "3"], column(json!([1200, 3]))),
        ("", ';', &["1.200", "0.5"], column(json!([1.2, 0.5]))),
        ("", ';', &["1.200", "0,5"], column(json!([1200.0, 0.5]))),
        ("", ';', &["1.5", "2,5"], Err("decimal_separator")),
        ("", ';', &["1.200", "2,5", "ask"], column(json!(["1.200", "2,5", "ask"]))),
        ("", ',', &["\"1,2\"", "3"], Err("or a list")),
        ("", ',', &["\"1,2\"", "\"1,2,3\""], column(json!(["1,2", "1,2,3"]))),
        ("", ',', &["612 345 678", "+34"], column(json!(["612 345 678", "+34"]))),
        ("", ',', &["00042", "\"021000021\"", "0"], column(json!(["00042", "021000021", "0"]))),
        ("", ',', &["$5", "12%"], column(json!(["$5", "12%"]))),
        ("columns.v.data_type = 'double'", ',', &["$5", "12%"], column(json!([5.0, 0.12]))),
    ];
    check([
        ("", "a,b\n612.345.678,1.250\n", Ok(json!([{"a": "612.345.678", "b": 1.25}]))),
        ("", "a;b\n612.345.678;1.250\n", Ok(json!([{"a": 612345678, "b": 1250}]))),
        ("", "a,b\n\"1.234,5\",1.250\n", Err("decimal_separator")),
    ]);
    for (keys, separator, cells, expected) in cases {
        check([(keys, &*with_cells(separator, cells), expected)]);
    }
}

#[test]
fn day_and_month_are_never_guessed() {
    let cases: [(&str, &[&str], Outcome); 11] = [
        ("", &["01/02/2024"], Err("date_format")),
        ("", &["01.02.2024"], Err("date_format")),
        ("", &["24/03/25", "24/03/26"], Err("date_format")),
        (
            "",
            &["13/02/24", "14/02/24", "15/02/24", "28/02/24"],
            column(json!(["2024-02-13", "2024-02-14", "2024-02-15", "2024-02-28"])),
        ),
        ("", &["13/02/2024", "02/13/2024"], Err("date_format")),
        ("", &["01/02/2024", "13/02/2024"], column(json!(["2024-02-01", "2024-02-13"]))),
        ("", &["01/02/2024", "soon"], column(json!(["01/02/2024", "soon"]))),
        (
            "date_format = '%m/%d/%Y'",
            &["01/02/2024", "1.3.24 "],
            column(json!(["01/02/2024", "1.3.24 "])),
        ),
        ("date_format = '%m/%d/%Y'", &["01/02/2024", "13/02/2024"], Err("has its day first")),
        ("date_format = '%y/%m/%d'", &["24/03/25"], column(json!(["2024-03-25"]))),
        (
            "date_format = '%Y%m%d'\ncolumns.v.data_type = 'date'",
            &["20240102"],
            column(json!(["2024-01-02"])),
        ),
    ];
    for (keys, cells, expected) in cases {
        check([(keys, &*with_cells(',', cells), expected)]);
    }
}

#[test]
fn what_settles_a_spelling_may_come_late_in_the_file_or_in_another() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.csv", "day;sum\n03.04.2024;2.000\n");
    project
        .land("b.csv", format!("day;sum\n{}13.02.2024;0,5\n", "01.02.2024;1.000\n".repeat(20_000)));
    project
        .run()
        .succeeds()
        .prints("detected date_format = \"%d.%m.%Y\" in b.csv")
        .prints("assumed date_format = \"%d.%m.%Y\" from other files for a.csv");
    let rows = project.table("rows").values();
    assert_eq!(rows[0], json!({"day": "2024-04-03", "sum": 2000.0}));
    assert_eq!(rows[1], json!({"day": "2024-02-01", "sum": 1000.0}));
}

#[test]
fn a_choice_is_remembered_until_a_file_contradicts_it() {
    let project = Project::with_resource("glob = '*'");
    let has = |row: Value| project.table("rows").values().as_array().unwrap().contains(&row);
    project.land("a.csv", "day;sum\n25/03/2024;0,5\n");
    project.run().succeeds();
    project.remove("state");
    project.land("b.csv", "day;sum\n03/04/2024;1.200\n");
    project.run().succeeds();
    assert!(has(json!({"day": "2024-04-03", "sum": 1200.0})));
    project.land("c.csv", "day;sum\n05/06/2024;1\n05/26/2024;2\n");
    project.run().succeeds();
    assert!(has(json!({"day": "2024-05-06", "sum": 1.0})));
    project.land("d.csv", "day;sum\n07/08/2024;1\n");
    project.run().fails(1, &["d.csv, line 2", "date_format"]);
}

#[test]
fn a_date_order_is_borrowed_only_from_files_that_are_written_alike() {
    for (other, is_same_run) in
        ["id;day\n2;03.12.2026\n", "id,day\n2,03.12.2026\n", "id;day\n2;03/12/2026\n"]
            .into_iter()
            .flat_map(|other| [(other, true), (other, false)])
    {
        let project = Project::with_resource("glob = '*'");
        project.land("a.csv", "id,day\n1,12/25/2026\n");
        if !is_same_run {
            project.run().succeeds();
        }
        project.land("b.csv", other);
        project.run().fails(1, &["b.csv, line 2", "more than one order"]);
    }
}

#[test]
fn the_order_of_a_list_of_date_formats_decides_nothing() {
    let keys = "date_format = ['%d/%m/%Y', '%m/%d/%Y', '%d.%m.%Y']";
    let cases: [(&[&str], Outcome); 6] = [
        (&["12/03/2026", "12/25/2026"], column(json!(["2026-12-03", "2026-12-25"]))),
        (&["12/03/2026", "25/12/2026"], column(json!(["2026-03-12", "2026-12-25"]))),
        (&["05/05/2026", "03.12.2026"], column(json!(["2026-05-05", "2026-12-03"]))),
        (&["12/03/2026", "25.12.2026"], Err("no other date says which")),
        (&["12/03/2026", "12/25/2026", "25/12/2026"], Err("dates in both")),
        (&["12/03/2026", "soon"], column(json!(["12/03/2026", "soon"]))),
    ];
    for (cells, expected) in cases {
        check([(keys, &*with_cells(',', cells), expected)]);
    }
    let late = [vec!["12/25/2026", "12/03/2026"], vec!["05/05/2026"; 100_000], vec!["25/12/2026"]];
    check([(keys, &*with_cells(',', &late.concat()), Err("dates in both"))]);
}

#[test]
fn totals_are_left_out_only_of_the_files_that_have_them() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.csv", "name,town,id\nOar,Rye,1\nMap,Ulm,2\nACME Total,,3\nMade by sales,,\n");
    project.land("b.csv", "name,town,id\nOar,Rye,4\nColgate Total,Ulm,5\n");
    project.land("c.csv", "name,town,id\nOar,Rye,6\nSubtotal,,6\nTotal,,6\n");
    project.run().fails(1, &["a.csv, line 4", "skip_footer = \"totals\""]);
    project.set_job("job", "[resources.rows]\nglob = 'b.csv'\nskip_footer = 1");
    project.freshet("run job --dry-run").prints("looks like data (Colgate Total, Ulm, 5)");
    project.set_job("job", "[resources.rows]\nglob = '*'\nskip_footer = 'totals'");
    project.run().succeeds().prints("a.csv: left out 2 rows of totals and remarks (ACME Total, 3)");
    assert_eq!(project.ids("rows"), [1, 2, 4, 5, 6]);
}

#[test]
fn rows_of_data_never_pass_for_totals() {
    let project = Project::with_resource("glob = '*'\nskip_footer = 'totals'");
    project.land("a.csv", "name,town,n\nOar,Rye,4\nTotal,4,4\nMap,Ulm,\nTotal,,4\n");
    project.land("b.csv", "name,n,discount\nSoap,3,0.1\nColgate Total,5,\n");
    project.run().succeeds();
    assert_eq!(project.table("rows").values().as_array().unwrap().len(), 5);
    project.land("c.csv", "name,year,n\nOar,2020,5\nTotal,2020,5\nTotal,2021,6\n");
    project.run().fails(1, &["c.csv", "several rows have its label"]);
}

#[test]
#[cfg(feature = "sql")]
fn a_subtotal_among_the_data_stops_the_run_until_a_filter_leaves_it_out() {
    let keys = "[resources.rows]\nglob = '*'\nskip_footer = 'totals'";
    for subtotal in [
        "Subtotal,,4,4",
        "Rye\u{a0}TOTAL:,,,4",
        "Subtotal,4,4,4",
        ",Sub-total,,4",
        "Rye Ergebnis,,,4",
    ] {
        let project = Project::with_job(&format!("{keys}\nfilter = 'id > 0'"));
        let rows =
            format!("Total Wine,Rye,1,1\n{subtotal}\nTotalEnergies,,1,2\nColgate Total,7,,3");
        project.land("a.csv", format!("name,town,discount,id\n{rows}\nTotal,,,7\n"));
        let refusal = project.run().fails(1, &["a.csv, line 3", "subtotal"]).stderr;
        let (filter, _) =
            refusal.split_once("out with ").unwrap().1.split_once("; to load").unwrap();
        project.set_job("job", &format!("{keys}\n{filter}"));
        project.run().succeeds();
        assert_eq!(project.ids("rows"), [1, 2, 3], "{subtotal}");
    }
}

#[test]
fn a_footer_shows_no_excluded_value() {
    let project = Project::with_resource("glob = '*'\nskip_footer = 1\nexclude = 'pin'");
    project.land("a.csv", "name,pin,n\nOar,hush-1,4\nMap,hush-2,6\n");
    let ran = project.run().succeeds().prints("looks like data");
    assert!(!ran.stdout.contains("hush-2"));
    assert_eq!(project.files_holding("hush-2"), ["landing/a.csv"]);
}

#[test]
fn a_column_of_text_keeps_cells_as_they_are_written() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.csv", format!("k;v\n{}x;soon\n", "x;25.03.2024\n".repeat(100_000)));
    project.run().succeeds().prints("`v` is text because of \"soon\"");
    assert_eq!(project.table("rows").values()[0]["v"], "25.03.2024");
}

#[test]
fn stray_quotes_stay_in_their_cell() {
    let cells = [
        r#"5" pipe"#,
        r#""Big" Joe"#,
        r#""a "b" c""#,
        r#""5" pipe""#,
        r#""a \"b\", c""#,
        r#""ok" "#,
        r#""C:\""#,
    ];
    let values =
        json!(["5\" pipe", "\"Big\" Joe", "a \"b\" c", "5\" pipe", "a \"b\", c", "ok", "C:\\"]);
    let spark = [r#""5\", steel""#, "\"a\n\\\"b\\\"\"", r#""C:\\, D:""#];
    let inches = "k\tv\nx\t\"Heroes\nx\t12\"\n";
    check([
        ("", &*with_cells(',', &cells), column(values)),
        ("", &*with_cells(',', &spark), column(json!(["5\", steel", "a\n\"b\"", "C:\\, D:"]))),
        ("", &*with_cells(',', &[r#""{""a"":""x\""y""}""#]), column(json!([r#"{"a":"x\"y"}"#]))),
        ("", inches, Err("quoting")),
        ("quoting = 'none'", inches, column(json!(["\"Heroes", "12\""]))),
        ("", "a,b,c\n1,\",6\n2,\",7\n", Err("quoting")),
    ]);
}

#[test]
fn rows_that_are_not_data_are_left_out_or_asked_about() {
    let table = || Ok(json!([{"id": 1, "name": "Oar"}, {"id": 2, "name": "Map"}]));
    let unnamed = json!([{"column_1": 1, "column_2": "Oar"}, {"column_1": 2, "column_2": "Map"}]);
    check([
        ("", "id,name\n1,Oar\nid,name\n2,Map\n", table()),
        ("", "# Exported: 2024-01-02\n# By: shop\nid,name\n1,Oar\n2,Map\n", table()),
        ("", "\"id\",\"name\"\n\"1\",\"Oar\"\n\"\",\"\"\n\"2\",\"Map\"\n", table()),
        ("", "name,id\nOar,1\nMap,2\nTotal:,3\n,\n", Err("skip_footer")),
        ("skip_footer = 2", "id,name\n1,Oar\n2,Map\nTotal,3\n\nEnd of report\n", table()),
        ("", "id,name\n[no],\n1,Oar\n2,Map\n", Err("skip_rows_after_header")),
        ("skip_rows_after_header = 1", "id,name\n[no],\n1,Oar\n2,Map\n", table()),
        ("", "id,name\n1,Oar\n\u{feff}id,name\n2,Map\n\u{1a}", table()),
        (
            "",
            "name,id\nOar,1\nTotal (1 item),1\n,\nMade by sales,\n",
            Err("line 3: a row at the end"),
        ),
        ("", "Customers,\nname,town\nAnn,Rome\n", Err("skip_rows")),
        ("", "#TYPE Staff\nname,town\nAnn,Rome\n", Ok(json!([{"name": "Ann", "town": "Rome"}]))),
        (
            "",
            "a,b,,\nx,y,,Rate\nz,w,,5\n",
            Ok(
                json!([{"a": "x", "b": "y", "column_4": "Rate"}, {"a": "z", "b": "w", "column_4": "5"}]),
            ),
        ),
        (
            "",
            "a,b,c\nx,XL,\ny,42,z\n",
            Ok(json!([{"a": "x", "b": "XL"}, {"a": "y", "b": "42", "c": "z"}])),
        ),
        ("allow_short_rows = true", "a,b\n1\n2,3\n", Ok(json!([{"a": 1}, {"a": 2, "b": 3}]))),
        ("", "model,36,38,40\nA,1,2,3\n", Err("header = true")),
        ("", "1,Oar\n2,Map\n", Ok(unnamed)),
        ("header = ['id', 'name']", "1,Oar\n2,Map\n", table()),
        ("", "Ann,2000\nBob,1500\n", Err("header = true")),
        ("", "land,2020,2021\nDE,1,2\n", Ok(json!([{"land": "DE", "_2020": 1, "_2021": 2}]))),
        (
            "",
            ",a,A,a_2,,\n1,2,3,4,5,\n",
            Ok(json!([{"column_1": 1, "a": 2, "a_3": 3, "a_2": 4, "column_5": 5}])),
        ),
        ("", "a,b\n\"\",1\n2, \n", Ok(json!([{"b": 1}, {"a": 2}]))),
        ("null_values = ['n/a', '-1']", "a,b\nn/a,1\n2,-1\n", Ok(json!([{"b": 1}, {"a": 2}]))),
    ]);
}

#[test]
fn a_file_without_a_header_does_not_slip_in_among_files_with_one() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.csv", "id,name\n1,Oar\n");
    project.run().succeeds();
    project.land("b.csv", "2,Map\n3,Rope\n");
    project.run().fails(1, &["b.csv", "other files have a header"]);
}

#[test]
fn the_encoding_is_found_however_late_it_shows() {
    let project = Project::with_resource("glob = '*'");
    let start = format!("id,town\n{}", "1,Rye\n".repeat(400_000));
    project.land("a.csv", [start.as_bytes(), b"2,K\xf6ln\n"].concat());
    project.run().succeeds().prints("encoding = \"windows-1252\"");
    assert!(
        project
            .table("rows")
            .values()
            .as_array()
            .unwrap()
            .contains(&json!({"id": 2, "town": "Köln"}))
    );
    project.land("b.csv", [&b"id,town\n3,K\xf6ln\n"[..], "4,Köln\n".as_bytes()].concat());
    project.run().fails(1, &["b.csv, line 2", "not UTF-8"]);
    project.land("b.csv", encoding_rs::WINDOWS_1251.encode("id,town\n3,Новосибирск\n").0);
    project.run().fails(1, &["b.csv", "windows-1251", "`encoding`"]);
}

#[test]
fn quoted_line_breaks_give_the_same_rows_however_the_file_is_cut() {
    let cells = [
        ("\"ab\ncd\"", "ab\ncd"),
        ("\"\n\"\"\n7,\"\"\n\"", "\n\"\n7,\"\n"),
        ("\"a,\"", "a,"),
        ("5\" pipe", "5\" pipe"),
        ("5\"", "5\""),
        ("\"Big\" Joe", "\"Big\" Joe"),
    ];
    for seed in seeds() {
        let random = &mut fastrand::Rng::with_seed(seed);
        let picked = Vec::from_iter((0..2000).map(|_| cells[random.usize(..cells.len())]));
        let rows = picked.iter().enumerate().map(|(id, (cell, _))| format!("{id},{cell}\n"));
        let project = Project::with_resource("glob = '*'");
        project.land("a.csv", format!("id,v\n{}", String::from_iter(rows)));
        run_finely(&project, random);
        let expected = picked.iter().enumerate().map(|(id, (_, v))| json!({"id": id, "v": v}));
        assert_eq!(project.table("rows").values(), Value::from_iter(expected), "seed {seed}");
    }
}

#[test]
fn a_few_accents_are_enough_to_read_windows_1252() {
    for text in [
        "£12.50",
        "Hélène",
        "Loïc",
        "naïve",
        "Forlì",
        "µg",
        "® Acme",
        "„Spaß“",
        "São João",
        "Ærø",
        "5 €",
        "½ °C",
        "it’s",
    ] {
        let project = Project::with_resource("glob = '*'");
        project.land("a.csv", encoding_rs::WINDOWS_1252.encode(&with_cells(',', &[text])).0);
        project.run().succeeds();
        assert_eq!(Ok(project.table("rows").values()), column(json!([text])));
    }
    let polish = with_cells(',', &["Łódź", "Gdańsk", "Wrocław", "Częstochowa"]);
    let project = Project::with_resource("glob = '*'");
    project.land("a.csv", encoding_rs::WINDOWS_1250.encode(&polish).0);
    project.run().fails(1, &["`encoding`"]);
}

#[test]
fn a_legacy_encoding_leaves_utf8_files_alone() {
    check([("encoding = 'windows-1252'", "k,v\nx,Müller\n", column(json!(["Müller"])))]);
}

#[test]
fn earlier_files_show_where_the_header_is_and_hide_no_fault() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.csv", "Account;DE1;\n\nid;text;sum\n1;x;1,5\n");
    project.run().succeeds();
    project.land("b.csv", "Account;DE1;\n\nid;text;sum\n");
    project.run().succeeds();
    assert_eq!(project.table("rows").values(), json!([{"id": 1, "text": "x", "sum": 1.5}]));
    project.land("c.csv", "id;sum\n2;2\n");
    project.land("d.csv", "id;sum\nno;kg\n3;2\n");
    project.run().fails(1, &["d.csv", "skip_rows_after_header"]);
}
