"""freshet shares tables with other writers, and never damages one."""

from datetime import datetime

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake


def test_rows_take_the_names_and_types_of_a_table_made_elsewhere(project):
    write_deltalake(project.table, pa.table({"Sales_Id": pa.array([1], pa.int32())}))
    project.land([{"salesId": 2}])
    project.run()
    assert project.rows("Sales_Id") == [{"Sales_Id": 1}, {"Sales_Id": 2}]


def test_loads_go_on_after_another_writer_compacts_and_vacuums(project):
    for key in range(3):
        project.land([{"id": key}])
        project.run()
        table = DeltaTable(project.table)
        table.optimize.compact()
        table.create_checkpoint()
        table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    project.run()
    assert project.rows() == [{"id": 0}, {"id": 1}, {"id": 2}]


def with_constraint(path):
    write_deltalake(path, pa.table({"id": [1]}))
    DeltaTable(path).alter.add_constraint({"positive": "id > 0"})


def with_zoneless_timestamp(path):
    write_deltalake(path, pa.table({"id": [1], "at": [datetime(2025, 1, 1)]}))


def append_only(path):
    write_deltalake(path, pa.table({"id": [1]}), configuration={"delta.appendOnly": "true"})


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (with_constraint, "CHECK constraints"),
        (with_zoneless_timestamp, "without a time zone"),
        (append_only, "append-only"),
    ],
)
def test_a_rule_that_freshet_would_break_stops_the_run(project, make, reason):
    make(project.table)
    version = DeltaTable(project.table).version()
    project.land([{"id": -1}])
    project.run("write_disposition = 'replace'", fails=reason)
    assert DeltaTable(project.table).version() == version
