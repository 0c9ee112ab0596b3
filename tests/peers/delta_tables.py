"""Reads a dataset so that freshet's and dlt's can be compared."""

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder


def tables(dataset):
    """Each table's types and rows, without the bookkeeping."""

    def read(path):
        found = QueryBuilder().register("t", DeltaTable(path)).execute("SELECT * FROM t")
        rows = pa.table(found.read_all())
        rows = rows.select(sorted(name for name in rows.column_names if "_dlt_" not in name))
        # A listed difference: dlt keeps a timestamp without a zone as that.
        zoned = {pa.timestamp("us"): pa.timestamp("us", "UTC")}
        rows = rows.cast(pa.schema((f.name, zoned.get(f.type, f.type)) for f in rows.schema))
        return rows.schema.types, sorted(rows.to_pylist(), key=str)

    return {log.parent.name: read(log.parent) for log in dataset.glob("*/_delta_log")}
