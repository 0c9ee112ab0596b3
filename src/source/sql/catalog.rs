//! What each engine tells of its tables, keys and transactions.

use super::Session;
use super::batcher::Batcher;
use super::select::{Select, Table};
use crate::error::{Error, Result};
use crate::job::Engine::{self, *};
use crate::schema::ColumnType;
use crate::source::cut::stretches;

/// Smaller tables are not worth a second connection.
const MIN_PAGES_TO_SPLIT: i128 = 2048;
const MIN_KEYS_TO_SPLIT: i128 = 100_000;

/// Of the values that PostgreSQL writes as text.
const SPELLING: &str =
    "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'iso_8601'";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Table,
    View,
    /// Its rows are in another table too.
    Partition,
}

pub struct Catalog<'a>(pub Engine, pub &'a mut dyn Session);

impl Catalog<'_> {
    fn column(&mut self, sql: &str, params: &[&str]) -> Result<Vec<String>> {
        Ok(self.1.texts(sql, params)?.into_iter().flatten().collect())
    }

    pub fn default_schema(&mut self) -> Result<String> {
        let sql = match self.0 {
            Postgres => "SELECT current_schema()::text",
            MySql => "SELECT DATABASE()",
            SqlServer => "SELECT SCHEMA_NAME()",
            Sqlite => "SELECT 'main'",
        };
        let found = self.column(sql, &[])?.pop().filter(|name| !name.is_empty());
        found.ok_or_else(|| {
            Error::usage("the connection has no default schema")
                .with_hint("name a database in `url`, or set `schema`")
        })
    }

    /// Sorted.
    pub fn tables(&mut self, schema: &str) -> Result<Vec<(String, Kind)>> {
        let sql = match self.0 {
            Postgres => {
                "SELECT relname::text, CASE WHEN pg_class.oid IN (SELECT inhrelid FROM pg_inherits) THEN 'PARTITION' WHEN relkind IN ('v', 'm') THEN 'VIEW' ELSE 'TABLE' END
                 FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname::text = $1 AND relkind IN ('r', 'p', 'f', 'v', 'm')"
            }
            MySql => "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = ? AND table_type <> 'SEQUENCE'",
            SqlServer => "SELECT TABLE_NAME, TABLE_TYPE FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = @P1",
            Sqlite => "SELECT name, upper(type) FROM pragma_table_list WHERE schema = ? AND name NOT GLOB 'sqlite_*'",
        };
        let kind = |kind: &str| match kind {
            "PARTITION" | "SHADOW" => Kind::Partition,
            _ if kind.ends_with("VIEW") => Kind::View,
            _ => Kind::Table,
        };
        let mut tables = Vec::from_iter(
            self.1.texts(sql, &[schema])?.into_iter().map(|row| (row[0].clone(), kind(&row[1]))),
        );
        tables.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(tables)
    }

    /// Those that have a table of this name.
    pub fn schemas_with(&mut self, table: &str) -> Result<Vec<String>> {
        let sql = match self.0 {
            Postgres => {
                "SELECT table_schema::text FROM information_schema.tables WHERE table_name::text = $1 ORDER BY 1"
            }
            MySql => {
                "SELECT table_schema FROM information_schema.tables WHERE table_name = ? ORDER BY 1"
            }
            SqlServer => {
                "SELECT TABLE_SCHEMA FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_NAME = @P1 ORDER BY 1"
            }
            Sqlite => "SELECT schema FROM pragma_table_list WHERE name = ?",
        };
        self.column(sql, &[table])
    }

    pub fn primary_key(&mut self, table: &Table) -> Result<Vec<String>> {
        let sql = match self.0 {
            Postgres => {
                "SELECT attname::text FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
                 WHERE contype = 'p' AND conrelid = format('%I.%I', $1::text, $2::text)::regclass ORDER BY array_position(conkey, attnum)"
            }
            MySql => "SELECT column_name FROM information_schema.statistics WHERE table_schema = ? AND table_name = ? AND index_name = 'PRIMARY' ORDER BY seq_in_index",
            SqlServer => {
                "SELECT COL_NAME(c.object_id, c.column_id) FROM sys.indexes i
                 JOIN sys.index_columns c ON c.object_id = i.object_id AND c.index_id = i.index_id
                 WHERE i.is_primary_key = 1 AND c.key_ordinal > 0 AND i.object_id = OBJECT_ID(QUOTENAME(@P1) + '.' + QUOTENAME(@P2)) ORDER BY c.key_ordinal"
            }
            Sqlite => "SELECT name FROM pragma_table_info(?2, ?1) WHERE pk > 0 ORDER BY pk",
        };
        self.column(sql, &[&table.schema, &table.name])
    }

    /// Those of other clients. None for a user who may not see them.
    pub fn open_transactions(&mut self) -> Result<Option<Vec<String>>> {
        let sql = match self.0 {
            Postgres => {
                "SELECT virtualxid || '@' || pid FROM pg_locks JOIN pg_stat_activity USING (pid)
                 WHERE locktype = 'virtualxid' AND granted AND datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid() AND application_name <> 'freshet'
                 UNION SELECT transaction::text FROM pg_prepared_xacts WHERE database = current_database()"
            }
            // The table innodb_trx is a copy, which stays stale for as long as anyone keeps reading it.
            MySql => "SHOW ENGINE INNODB STATUS",
            SqlServer => "SELECT CAST(transaction_id AS nvarchar(20)) FROM sys.dm_tran_session_transactions WHERE session_id <> @@SPID",
            Sqlite => return Ok(Some(Vec::new())),
        };
        let active = |line: &str| {
            Some(line.strip_prefix("---TRANSACTION ")?.split_once(", ACTIVE")?.0.to_owned())
        };
        match self.column(sql, &[]) {
            Ok(status) if self.0 == MySql => {
                Ok(Some(status.join("\n").lines().filter_map(active).collect()))
            }
            Err(error) if error.kind != crate::error::Kind::Unavailable => Ok(None),
            found => found.map(Some),
        }
    }

    /// Opens a transaction that only reads. Each statement sees one state of the database, where the engine can.
    pub fn begin(&mut self) -> Result<()> {
        match self.0 {
            Postgres => self.1.execute(&format!("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; {SPELLING}")),
            MySql => self.1.execute("START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT"),
            SqlServer => self.1.execute("IF (SELECT snapshot_isolation_state FROM sys.databases WHERE database_id = DB_ID()) = 1 SET TRANSACTION ISOLATION LEVEL SNAPSHOT"),
            Sqlite => self.1.execute("BEGIN; SELECT count(*) FROM sqlite_schema"),
        }
    }

    /// Runs a SELECT for no rows. PostgreSQL then holds its locks, which must come before any snapshot,
    /// since a table that is truncated after one looks empty in it.
    pub fn touch(&mut self, select: &Select) -> Result<()> {
        let unbound = Select { condition: None, params: Vec::new(), ..select.clone() };
        match self.0 {
            // A false condition would leave partitions unlocked.
            Postgres => self.1.execute(&format!("{} LIMIT 0", unbound.sql(None))),
            _ => {
                self.1.read(&unbound, Some("1 = 0"), &mut Batcher::new(&select.fields, &|_| Ok(())))
            }
        }
    }

    /// Begins on PostgreSQL's exported snapshot. It must not queue behind someone who waits for the exporter.
    pub fn join(&mut self, snapshot: &str, select: &Select) -> Result<()> {
        let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
        self.1.execute(&format!("{begin}; SET TRANSACTION SNAPSHOT '{snapshot}'; {SPELLING}; SET LOCAL lock_timeout = 500"))?;
        self.touch(select)
    }

    pub fn end(&mut self) -> Result<()> {
        if self.0 == SqlServer { Ok(()) } else { self.1.execute("ROLLBACK") }
    }

    pub fn export_snapshot(&mut self) -> Result<String> {
        Ok(self.column("SELECT pg_export_snapshot()", &[])?.concat())
    }

    /// For SQLite, what changes when another connection commits.
    pub fn data_version(&mut self) -> Result<Vec<String>> {
        if self.0 == Sqlite { self.column("PRAGMA data_version", &[]) } else { Ok(Vec::new()) }
    }

    /// The first column of the primary key, with its least and greatest value, if it is an integer.
    pub fn key_extent(
        &mut self,
        table: &Table,
        select: &Select,
    ) -> Result<Option<(String, i128, i128)>> {
        let is_number = |name: &String| {
            let mut fields = select.fields.iter().filter(|field| field.name == *name);
            fields
                .any(|field| matches!(field.data_type, Some(ColumnType::Bigint | ColumnType::Int)))
        };
        let Some(key) = self.primary_key(table)?.into_iter().next().filter(is_number) else {
            return Ok(None);
        };
        let (name, quoted, text) = (
            self.0.qualify(table),
            self.0.quote(&key),
            if self.0 == MySql { "CHAR" } else { "VARCHAR(40)" },
        );
        let end = |end| format!("(SELECT CAST({end}({quoted}) AS {text}) FROM {name})");
        let ends = self.column(&format!("SELECT {}, {}", end("min"), end("max")), &[])?;
        Ok(extent(key, &ends))
    }

    /// Conditions that together take each row once. None for a table that is best read whole.
    pub fn ranges(&mut self, table: &Table, select: &Select, count: usize) -> Result<Vec<String>> {
        let (found, least) = match self.0 {
            // Before version 14, each range would scan the whole table.
            Postgres => {
                let sql = "SELECT '0', (max(pg_relation_size(oid)) / current_setting('block_size')::int)::text FROM pg_class
                     WHERE (oid = $1::text::regclass OR oid IN (SELECT relid FROM pg_partition_tree($1::text::regclass)))
                     HAVING bool_and(relkind IN ('r', 'm', 'p') AND relhassubclass = (relkind = 'p')) AND current_setting('server_version_num')::int >= 140000";
                let pages = self.column(sql, &[&self.0.qualify(table)]).unwrap_or_default();
                (extent("ctid".to_owned(), &pages), MIN_PAGES_TO_SPLIT)
            }
            _ => (self.key_extent(table, select)?, MIN_KEYS_TO_SPLIT),
        };
        let Some((key, low, high)) =
            found.filter(|(_, low, high)| high - low >= least && count > 1)
        else {
            return Ok(Vec::new());
        };
        let spelled = |value: i128| {
            if self.0 == Postgres { format!("'({value},0)'") } else { value.to_string() }
        };
        let condition = |(from, to): (Option<i128>, Option<i128>)| {
            self.0.range(&key, from.map(spelled), to.map(spelled))
        };
        Ok(stretches(low, high, count).into_iter().map(condition).collect())
    }
}

fn extent(key: String, ends: &[String]) -> Option<(String, i128, i128)> {
    let [low, high] = ends else { return None };
    Some((key, low.parse().ok()?, high.parse().ok()?))
}
