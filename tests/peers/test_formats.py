"""Workbooks, Avro, Arrow and Parquet, as other programs write them."""

import io
import math
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
import xlwt
from deltalake import DeltaTable, QueryBuilder
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import Table, TableCell, TableRow
from odf.text import P

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "parquet"
MOMENT = datetime(2025, 3, 9, 8, 15, 30, tzinfo=UTC)
SHEET = [
    ["Stock report"],
    [],
    ["id", "zip", "price", "day", "at", "sold"],
    [1, "01067", 1.234, date(2025, 3, 9), MOMENT.replace(tzinfo=None), True],
    [2, 10115, 3, date(2025, 1, 2), datetime(2025, 1, 2), False],
]


def write_xlsx(path, sheets, **options):
    with xlsxwriter.Workbook(path, {"default_date_format": "d/m/yy", **options}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)


def write_1904(path, sheets):
    write_xlsx(path, sheets, date_1904=True)


def write_xls(path, sheets):
    book, dated = xlwt.Workbook(), xlwt.easyxf(num_format_str="D-MMM-YY")
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        for number, row in enumerate(rows):
            for column, value in enumerate(row):
                sheet.write(number, column, value, *[dated] * isinstance(value, date))
    book.save(path)


def write_ods(path, sheets):
    def cell(value):
        if isinstance(value, bool):
            return TableCell(valuetype="boolean", booleanvalue=str(value).lower())
        if isinstance(value, date):
            return TableCell(valuetype="date", datevalue=value.isoformat())
        if not isinstance(value, str):
            return TableCell(valuetype="float", value=value)
        text = TableCell(valuetype="string")
        text.addElement(P(text=value))
        return text

    book = OpenDocumentSpreadsheet()
    for name, rows in sheets.items():
        book.spreadsheet.addElement(sheet := Table(name=name))
        for values in rows:
            sheet.addElement(row := TableRow())
            for value in values or [""]:
                row.addElement(cell(value))
    book.save(str(path))


@pytest.mark.parametrize(
    ("extension", "write"),
    [("xlsx", write_xlsx), ("XLSX", write_1904), ("xls", write_xls), ("ods", write_ods)],
)
def test_every_kind_of_workbook_gives_the_same_table(project, extension, write):
    write(project.next_file(extension), {"Notes": [["Ask sales"]], "Stock": SHEET})
    receipt = project.run()
    assert 'sheet = "Stock"' in receipt and "skip_rows = 2" in receipt
    assert [list(row.values()) for row in project.rows()] == [
        [1, "01067", 1.234, date(2025, 3, 9), MOMENT, True],
        [2, "10115", 3.0, date(2025, 1, 2), datetime(2025, 1, 2, tzinfo=UTC), False],
    ]


def test_several_tables_need_the_sheet_named(project):
    sheets = {name: [["id", "n"], [i, 5]] for i, name in enumerate(["Jan", "Feb", "Mar"])}
    write_xlsx(project.next_file("xlsx"), sheets)
    project.run(fails="several sheets hold data: `Jan`, `Feb`, `Mar`")
    project.run("sheet = 'Apr'", fails="no sheet `Apr`")
    project.run("sheet = ['mar', 'Jan']")
    assert project.ids() == [0, 2]
    project.run("sheet = '*'\nsheet_column = 'month'\nline_column = 'row'", "--full-refresh")
    assert [(row["month"], row["row"]) for row in project.rows()] == [(name, 2) for name in sheets]


def test_formulas_give_their_results_and_errors_leave_the_type_alone(project):
    with xlsxwriter.Workbook(project.next_file("xlsx")) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "share", "opens"])
        sheet.write_column(1, 0, [1, 2])
        sheet.write_formula(1, 1, "=1/0", None, "#DIV/0!")
        sheet.write_formula(2, 1, "=1/A3", None, 0.5)
        sheet.write_datetime(2, 2, time(8, 15), book.add_format({"num_format": "h:mm"}))
    project.run()
    assert project.rows() == [
        {"id": 1, "share__v_text": "#DIV/0!", "share": None, "opens": None},
        {"id": 2, "share__v_text": None, "share": 0.5, "opens": "08:15:00"},
    ]
    book = openpyxl.Workbook()
    book.active.append(["id", "share"])
    book.active.append([3, "=1/A2"])
    book.save(project.next_file("xlsx"))
    project.run(fails="row 2, column 2 has no stored result")


def test_a_long_sheet_loses_only_its_footer(project):
    rows = [["id", "day"], *([i, f"{1 + i // 2000}/2/2025"] for i in range(40_000)), ["Total", 1]]
    write_xlsx(project.next_file("xlsx"), {"Long": rows})
    project.run(fails="skip_footer")
    project.run("skip_footer = 1")
    assert project.ids() == list(range(40_000))
    assert project.query("SELECT day FROM t WHERE id = 0") == [{"day": date(2025, 2, 1)}]


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz", "snappy", "zstandard"])
def test_avro_keeps_its_types(project, codec):
    types = {
        "id": "long",
        "note": ["null", "string"],
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        "size": {"type": "enum", "name": "Size", "symbols": ["S", "M"]},
        "tags": {"type": "array", "items": "string"},
        "ship": {"type": "record", "name": "Ship", "fields": [{"name": "zip", "type": "int"}]},
        "key": {"type": "string", "logicalType": "uuid"},
        "any": ["null", "long", "string"],
    }
    fields = [{"name": name, "type": own} for name, own in types.items()]
    record = {"note": None, "at": MOMENT, "price": Decimal("1.50"), "size": "M", "tags": ["a"]}
    record |= {"ship": {"zip": 5}, "key": "123e4567-e89b-12d3-a456-426614174000"}
    records = [record | {"id": i, "any": value} for i, value in enumerate([7, "x", None])]
    with project.next_file("avro").open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, records, codec)
    project.run()
    records[0]["any"] = "7"
    assert project.rows() == records
    project.next_file("avro").write_bytes((project.root / "landing/001.avro").read_bytes()[:-20])
    project.run(fails="cut short")


def test_avro_blocks_come_in_order_and_none_is_lost(project):
    fields = [{"name": "id", "type": "long"}, {"name": "note", "type": "string"}]
    records = [{"id": at % 1000, "note": f"{at:0100}"} for at in range(50_000)]
    whole, marker = io.BytesIO(), b"sixteen letters."
    schema = {"type": "record", "name": "Row", "fields": fields}
    fastavro.writer(whole, schema, records, sync_marker=marker)
    keys = 'write_disposition = "merge"\nprimary_key = "id"'
    # The last block says that it is longer than all that follows.
    start, _, rest = whole.getvalue().rpartition(marker)[0].rpartition(marker)
    file = project.next_file("avro")
    file.write_bytes(start + marker + b"\x02\xfe\xff\x7f" + rest + marker)
    project.run(keys, fails="not a readable Avro file")
    file.write_bytes(start + marker + b"\x00\x04\x02\x00" + marker)
    project.run(keys, fails="more records than it says")
    file.write_bytes(whole.getvalue())
    project.run(keys)
    assert project.rows() == records[-1000:]


@pytest.mark.parametrize("start", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_keeps_its_values_however_they_are_held(project, start):
    table = pa.table(
        {
            "id": pa.array([1, 2]).dictionary_encode(),
            "name": pa.array(["a", None], pa.string_view()),
            "price": pa.array([Decimal("1.5"), None], pa.decimal32(5, 1)),
            "tags": pa.array([[1], []], pa.list_view(pa.int64())),
            "runs": pa.RunEndEncodedArray.from_arrays([2], [0.5]),
            "at": pa.array([MOMENT, None], pa.timestamp("s", "Europe/Berlin")),
        }
    )
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    path = project.next_file("arrow")
    with path.open("wb") as file, start(file, table.schema, options=options) as writer:
        writer.write_table(table)
    project.run()
    assert project.rows() == table.to_pylist()


def plain(value):
    """Without what freshet changes on purpose: names, time zones and units."""
    if isinstance(value, pa.Table):
        return [[plain(cell) for cell in column] for column in value.columns]
    if not value.is_valid:
        return None
    if isinstance(value, pa.StructScalar):
        return [plain(inner) for inner in value.values()]
    if isinstance(value, pa.ListScalar):
        return [plain(inner) for inner in value.values]
    if isinstance(value, pa.TimestampScalar):
        return value.cast(pa.timestamp("us", value.type.tz)).value
    value = value.as_py()
    return "NaN" if isinstance(value, float) and math.isnan(value) else value


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.parquet")), ids=lambda path: path.stem)
def test_parquet_from_any_writer_loads_with_the_values_of_pyarrow(project, sample):
    project.next_file("parquet").write_bytes(sample.read_bytes())
    project.run()
    loaded = QueryBuilder().register("t", DeltaTable(project.table)).execute("SELECT * FROM t")
    assert plain(pa.table(loaded.read_all())) == plain(pq.read_table(sample))
    assert DeltaTable(project.table).protocol().min_reader_version == 1


def test_zoneless_and_nanosecond_timestamps_become_what_fabric_reads(project):
    nanos = pa.array([1_000, 1_500], pa.timestamp("ns"))
    pq.write_table(pa.table({"id": [1, 2], "at": nanos}), project.next_file("parquet"))
    project.run()
    table = DeltaTable(project.table)
    assert table.protocol().reader_features is None
    assert pq.read_schema(table.file_uris()[0]).field("at").type == pa.timestamp("us", "UTC")
    assert [row["at__v_text"] for row in project.rows()] == [None, "1970-01-01T00:00:00.000001500Z"]


@pytest.mark.parametrize("size", [3, 60_000])
def test_a_partitioned_dataset_gets_its_columns_back(project, size):
    months = ["01", "10", "xx"]
    table = pa.table({"id": range(3 * size), "month": months * size})
    pq.write_to_dataset(table, project.root / "landing", ["month"], min_rows_per_group=size)
    project.source = 'type = "filesystem"\nurl = "landing"'
    project.run("glob = '**'")
    assert project.rows() == table.to_pylist()
