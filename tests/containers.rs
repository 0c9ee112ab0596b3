//! Compressed files, archives, XML, and columns from where a record stands.

use std::io::{Cursor, Write};

use serde_json::json;

use crate::support::{Project, parquet, records};

fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        writer.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(content).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn workbook(sheet: &str) -> Vec<u8> {
    let relation = |kind: &str, target: &str| {
        format!(
            r#"<Relationships><Relationship Id="r1" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}" Target="{target}"/></Relationships>"#
        )
    };
    zip(&[
        ("_rels/.rels", relation("officeDocument", "xl/workbook.xml").as_bytes()),
        ("xl/_rels/workbook.xml.rels", relation("worksheet", "worksheets/s.xml").as_bytes()),
        (
            "xl/workbook.xml",
            br#"<workbook><sheets><sheet name="S" r:id="r1"/></sheets></workbook>"#,
        ),
        ("xl/worksheets/s.xml", format!("<worksheet>{sheet}</worksheet>").as_bytes()),
    ])
}

#[test]
fn packed_files_give_their_records_once() {
    let mut bzip = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    bzip.write_all(b"id\n4\n").unwrap();
    let typed = parquet::from_lines("{\"id\": \"long\"}\n{\"id\": 7}");
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl.gz", [gzip(records([1])), gzip(records([2]))].concat());
    project.land("b.JSON.ZST", zstd::encode_all(&b"[{\"id\": 3}]"[..], 1).unwrap());
    project.land("c.csv.bz2", bzip.finish().unwrap());
    let members: [(&str, &[u8]); 5] = [
        ("in/x.csv", b"id\n5\n"),
        ("y.xml.gz", &gzip("<rows><row id='6'/></rows>")),
        ("z.parquet", &typed),
        ("__MACOSX/._x.csv", b"\0"),
        ("README.txt", b"Figures"),
    ];
    project.land("d.zip", zip(&members));
    project.run().succeeds();
    project.land("a.jsonl.gz", gzip(records([1, 2, 8])));
    project.land("d.zip", zip(&members));
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 2, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn format_names_what_is_inside() {
    let project = Project::with_resource("glob = '*'\nformat = 'jsonl'\nmembers = 'data/*'");
    project.land("stream-1", gzip("{\"id\": 1}{\"id\": 2}\n{\"id\": 3}"));
    project.land("b.zip", zip(&[("data/part", records([4]).as_bytes()), ("notes", b"x")]));
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1, 2, 3, 4]);
}

#[test]
fn a_damaged_or_outsized_container_is_refused() {
    let whole = gzip(records(0..1000));
    let mut lying = zip(&[("a.csv", b"id\n1\n")]);
    let entry = lying.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    lying[entry + 27] = 0x7f;
    let deep = format!("{}{}", "<a>".repeat(60), "</a>".repeat(60));
    let faults: [(&str, &[u8], &[&str]); 10] = [
        ("a.jsonl.gz", &whole[..whole.len() - 9], &["not a readable gzip file"]),
        ("a.zip", &lying, &["unpacks to more than"]),
        ("a.zip", &zip(&[("a.csv", b"id\n1\n1,2\n")]), &["a.zip/a.csv, line 3"]),
        ("a.zip", &zip(&[("a.dat", b"id\n1\n")]), &["a.dat", "`members`"]),
        ("a.xls", b"id\tname\n1\tOar\n", &["not a readable workbook", "format = \"csv\""]),
        ("a.avro", b"Obj\x01 and no more", &["not a readable Avro file"]),
        ("a.arrow", b"ARROW1 and no more", &["not a readable Arrow IPC file"]),
        ("a.xml", b"<rows>\n<row id='1'/>\n<row>", &["a.xml, line 3", "ends inside"]),
        ("a.xml", b"<!DOCTYPE r [<!ENTITY e SYSTEM 'a.txt'>]><r><a>&e;</a></r>", &["`&e;`"]),
        ("a.xml", deep.as_bytes(), &["50 levels"]),
    ];
    for (name, content, words) in faults {
        let project = Project::with_resource("glob = '*'");
        project.land(name, content);
        project.run().fails(1, words).fails(1, &[name, "hint: "]);
        assert!(project.tables().is_empty());
    }
}

#[test]
fn a_sheet_needs_neither_cell_references_nor_a_true_range() {
    let project = Project::with_resource("glob = '*'");
    let text = |text| format!("<c t='inlineStr'><is><t>{text}</t></is></c>");
    let (id, name, oar) = (text("id"), text("name"), text("Oar"));
    let rows = format!(
        "<row>{id}{name}</row><row><c><v>1</v></c>{oar}</row><row><c r='A3'><v>2</v></c>{oar}</row>"
    );
    project.land(
        "a.xlsx",
        workbook(&format!("<dimension ref='A0:B3'/><sheetData>{rows}</sheetData>")),
    );
    project.run().succeeds();
    assert_eq!(
        project.table("rows").values(),
        json!([{"id": 1, "name": "Oar"}, {"id": 2, "name": "Oar"}])
    );
}

#[test]
fn xml_makes_the_tables_that_json_does() {
    let xml = "<?xml version='1.0' encoding='ISO-8859-1'?>\n<s:orders xmlns:s='urn:shop' made='today'>\n\
        <s:order id='1'><town>K\u{f6}ln &amp; <![CDATA[<Bonn>]]></town><sum unit='kg'>1.5</sum><item sku='007'/></s:order>\n\
        <s:order id='2'><town/><sum>2</sum><item sku='a'/><ship><zip>01067</zip></ship><item sku='b'>9</item></s:order>\n</s:orders>";
    let project = Project::with_resource("glob = '*'\nline_column = 'line'");
    project.land("a.xml", encoding_rs::WINDOWS_1252.encode(xml).0);
    project.run().succeeds().prints("data_selector = \"orders.order\"");
    let orders = json!([
        {"id": 1, "town": "Köln & <Bonn>", "sum": 1.5, "sum__unit": "kg", "line": 3, "orders__made": "today"},
        {"id": 2, "sum": 2.0, "ship__zip": "01067", "line": 4, "orders__made": "today"},
    ]);
    assert_eq!(project.table("rows").values(), orders);
    assert_eq!(
        project.table("rows__item").values(),
        json!([{"sku": "007"}, {"sku": "a"}, {"sku": "b", "value": 9}])
    );
    // One item alone is still a list.
    project.land("b.xml", "<orders><order id='3'><item sku='c'/></order></orders>");
    project.land("c.xml", "<orders made='today'/>");
    project.run().succeeds();
    assert_eq!((project.ids("rows"), project.table("rows__item").rows.len()), (vec![1, 2, 3], 4));
    project.land("d.xml", "<orders><return id='4'/></orders>");
    project.run().fails(1, &["orders.return", "data_selector"]);
    project.land("d.xml", "<error code='500'>Try later</error>");
    project.run().fails(1, &["`error`", "data_selector"]);
}

#[test]
fn xml_siblings_with_one_local_name_stay_apart() {
    let project =
        Project::with_resource("glob = '*'\ndata_selector = 'item'\nwrite_disposition = 'replace'");
    project.land("a.xml", "<feed><item id='1' xsi:type='Sale'><id>A7</id><title>a</title><g:title>b</g:title></item></feed>");
    project.run().succeeds();
    let expected =
        json!([{"id_attribute": 1, "type": "Sale", "id": "A7", "title": "a", "g_title": "b"}]);
    assert_eq!(project.table("rows").values(), expected);
    for page in ["<error>Try later</error>", "<error code='500'/>"] {
        project.land("a.xml", page);
        project.run().fails(1, &["nothing at `item`"]);
    }
}

#[test]
fn data_selector_finds_xml_records() {
    let project = Project::with_resource("glob = '*'\ndata_selector = 'body/row'\nlists = 'tag'");
    project.land(
        "a.xml",
        "<doc><head><row id='0'/></head><body><row id='1'><tag>a</tag></row></body></doc>",
    );
    project.land("b.xml", "<doc><head/><body/></doc>");
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [1]);
    assert_eq!(project.table("rows__tag").values(), json!([{"value": "a"}]));
    project.land("c.xml", "<doc><body><Row id='2'/></body></doc>");
    project.run().fails(1, &["c.xml", "nothing at `body.row`"]);
}

#[test]
fn folders_files_and_lines_become_columns() {
    let project = Project::with_resource("glob = '**'\nfile_column = 'file'\nline_column = 'line'");
    project.land("month=01/town=New%20York/a.csv", "Title\n\nid,note\n1,\"a\nb\"\n2,\n");
    project.land("month=10/town=Rye/b.jsonl", "\n{\"id\": 3, \"town\": \"Ely\"}\n");
    let typed = parquet::from_lines("{\"id\": \"long\"}\n{\"id\": 4}");
    project.land("month=11/town=__HIVE_DEFAULT_PARTITION__/c.parquet", typed);
    project.run().succeeds();
    let first = "month=01/town=New%20York/a.csv";
    let expected = json!([
        {"id": 1, "note": "a\nb", "month": 1, "town": "New York", "file": first, "line": 4},
        {"id": 2, "month": 1, "town": "New York", "file": first, "line": 6},
        {"id": 3, "month": 10, "town": "Ely", "file": "month=10/town=Rye/b.jsonl", "line": 2},
        {"id": 4, "month": 11, "file": "month=11/town=__HIVE_DEFAULT_PARTITION__/c.parquet", "line": 1},
    ]);
    assert_eq!(project.table("rows").values(), expected);
}

#[test]
fn the_same_record_in_a_later_file_is_no_new_version() {
    let project = Project::with_resource(
        "glob = '*'\nfile_column = 'file'\nwrite_disposition = 'scd2'\nsnapshot = 'new_files'",
    );
    for name in ["a.csv", "b.csv"] {
        project.land(name, "id\n1\n");
        project.run().succeeds();
    }
    assert_eq!(project.ids("rows"), [1]);
}
