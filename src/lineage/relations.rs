//! The runs' reports in relational form, for the `lineage` source.

pub struct Relation {
    pub name: &'static str,
    /// What is joined to each run.
    pub parts: &'static str,
    /// Each with its type and its SQL.
    own_columns: &'static [(&'static str, &'static str, &'static str)],
}

pub const RELATIONS: [Relation; 4] = [
    Relation {
        name: "runs",
        parts: "",
        own_columns: &[
            ("trigger", "text", "report ->> 'trigger'"),
            ("status", "text", "status"),
            ("started_at", "timestamp", "report ->> 'started_at'"),
            ("ended_at", "timestamp", "report ->> 'ended_at'"),
            ("seconds", "double", "seconds"),
            ("rows", "bigint", "rows"),
            ("retries", "bigint", "report ->> 'retries'"),
            ("package", "bigint", "report ->> 'package'"),
            ("undone_package", "bigint", "report ->> '$.undone[0].package'"),
            ("load_id", "text", "report ->> 'load_id'"),
            ("parent_run_id", "text", "report ->> '$.parent.run_id'"),
            ("error", "text", "report ->> '$.error.cause'"),
        ],
    },
    Relation {
        name: "inputs",
        parts: ", json_each(report, '$.resources') AS part, json_each(report, '$.inputs') AS input
                ON input.value ->> 'resource' = part.value ->> 'name'",
        own_columns: &[
            ("resource", "text", "part.value ->> 'name'"),
            ("namespace", "text", "input.value ->> 'namespace'"),
            ("name", "text", "input.value ->> 'name'"),
            ("files", "bigint", "part.value ->> 'file_count'"),
            ("bytes", "bigint", "part.value ->> 'bytes'"),
            ("rows", "bigint", "part.value ->> 'rows'"),
            ("rejected_rows", "bigint", "part.value ->> 'discarded_rows'"),
        ],
    },
    Relation {
        name: "outputs",
        parts: ", json_each(report, '$.tables') AS part",
        own_columns: &[
            ("resource", "text", "part.value ->> 'resource'"),
            ("table_name", "text", "part.value ->> 'name'"),
            ("url", "text", "part.value ->> 'url'"),
            ("write_disposition", "text", "part.value ->> 'write_disposition'"),
            ("version", "bigint", "part.value ->> 'version'"),
            ("rows", "bigint", "part.value ->> 'rows'"),
            ("bytes", "bigint", "part.value ->> 'bytes'"),
            ("inserted", "bigint", "part.value ->> '$.changes.inserted'"),
            ("updated", "bigint", "part.value ->> '$.changes.updated'"),
            ("deleted", "bigint", "part.value ->> '$.changes.deleted'"),
        ],
    },
    Relation {
        name: "schema_changes",
        parts: ", json_each(report, '$.tables') AS part, json_each(part.value, '$.added_columns') AS added",
        own_columns: &[
            ("table_name", "text", "part.value ->> 'name'"),
            ("url", "text", "part.value ->> 'url'"),
            ("version", "bigint", "part.value ->> 'version'"),
            ("column_name", "text", "added.value ->> 'name'"),
            ("data_type", "text", "added.value ->> 'data_type'"),
            ("source_path", "text", "added.value ->> '$.sources[0]'"),
        ],
    },
];

impl Relation {
    /// It only grows, so it serves as a cursor.
    pub const CURSOR: &str = "recorded_at";

    pub fn columns(&self) -> impl Iterator<Item = &(&'static str, &'static str, &'static str)> {
        const SHARED: [(&str, &str, &str); 3] = [
            ("run_id", "text", "run_id"),
            ("job", "text", "job"),
            (
                Relation::CURSOR,
                "timestamp",
                "strftime('%FT%T', recorded_at / 1000000, 'unixepoch') || printf('.%06dZ', recorded_at % 1000000)",
            ),
        ];
        SHARED.iter().chain(self.own_columns)
    }
}
