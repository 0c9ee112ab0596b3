//! Reads a DuckDB or Snowflake dataset through its driver, with none of freshet's code.

use std::path::Path;
use std::sync::OnceLock;

use adbc_core::options::AdbcVersion;
use adbc_core::{Connection, Database, Driver, Statement};
use adbc_driver_manager::ManagedDriver;
use arrow::array::RecordBatchReader;
use arrow::datatypes::DataType;
use serde_json::Value;

use super::parquet;
use super::tables::{Row, Table};

pub struct Warehouse {
    pub is_snowflake: bool,
    address: String,
}

fn setting(name: &str) -> String {
    std::env::var(name).expect("tests/peers/run sets it")
}

impl Warehouse {
    pub fn duckdb(project: &Path) -> Self {
        Self { is_snowflake: false, address: project.join("lake.duckdb").display().to_string() }
    }

    /// The emulator makes a database when it is first named.
    pub fn snowflake() -> Self {
        let database = format!("db{}", uuid::Uuid::new_v4().simple());
        Self {
            is_snowflake: true,
            address: setting("SNOWFLAKE_ADDRESS").replace("DATABASE", &database),
        }
    }

    fn driver(&self) -> String {
        setting(if self.is_snowflake { "SNOWFLAKE_DRIVER" } else { "DUCKDB_DRIVER" })
    }

    pub fn keys(&self) -> String {
        let (kind, scheme) =
            if self.is_snowflake { ("snowflake", "snowflake://") } else { ("duckdb", "") };
        format!("type = '{kind}'\nurl = '{scheme}{}'\ndriver = '{}'", self.address, self.driver())
    }

    /// The columns and rows that each statement gives.
    pub fn ask(&self, statements: &[String]) -> Vec<Table> {
        static DRIVERS: [OnceLock<ManagedDriver>; 2] = [const { OnceLock::new() }; 2];
        let entry = (!self.is_snowflake).then_some(&b"duckdb_adbc_init"[..]);
        let load = || {
            ManagedDriver::load_dynamic_from_filename(self.driver(), entry, AdbcVersion::V100)
                .unwrap()
        };
        let mut driver = DRIVERS[usize::from(self.is_snowflake)].get_or_init(load).clone();
        let key = if self.is_snowflake { "uri" } else { "path" };
        let database =
            driver.new_database_with_opts([(key.into(), self.address.as_str().into())]).unwrap();
        let mut connection = database.new_connection().unwrap();
        let ask = |sql| {
            let mut statement = connection.new_statement().unwrap();
            statement.set_sql_query(sql).unwrap();
            let batches = statement.execute().unwrap();
            let (schema, mut table) = (batches.schema(), Table::default());
            let describe = |field: &arrow::datatypes::FieldRef| {
                format!(
                    "{} {}",
                    field.name().to_ascii_lowercase(),
                    self.type_name(field.data_type())
                )
            };
            table.columns = schema.fields().iter().map(describe).collect();
            let rows = batches.flat_map(|batch| parquet::rows(batch.unwrap()));
            table.rows = rows.map(|row| self.as_cases_spell(row, &table.columns)).collect();
            table
        };
        statements.iter().map(ask).collect()
    }

    pub fn tables(&self) -> Vec<Table> {
        let list = "SELECT table_name AS name FROM information_schema.tables \
            WHERE table_catalog = current_database() AND LOWER(table_schema) = 'bronze' ORDER BY 1";
        let listed = self.ask(&[list.to_owned()]).remove(0).rows;
        let mut names = Vec::from_iter(listed.iter().map(|row| row["name"].as_str().unwrap()));
        names
            .retain(|name| !["_freshet_lock", "_freshet_records"].contains(&&*name.to_lowercase()));
        let tables = self.ask(&Vec::from_iter(
            names.iter().map(|name| format!("SELECT * FROM bronze.\"{name}\"")),
        ));
        tables
            .into_iter()
            .zip(names)
            .map(|(table, name)| Table { name: name.to_ascii_lowercase(), ..table })
            .collect()
    }

    fn as_cases_spell(&self, row: Row, columns: &[String]) -> Row {
        let spell = |(name, value): (String, Value)| {
            let name = name.to_ascii_lowercase();
            match value.as_str().filter(|_| columns.contains(&format!("{name} long"))) {
                Some(digits) => (name, digits.parse().unwrap()),
                None => (name, value),
            }
        };
        row.into_iter().map(spell).collect()
    }

    fn type_name(&self, data_type: &DataType) -> String {
        let name = match data_type {
            DataType::Decimal128(19, 0) if self.is_snowflake => "long",
            DataType::Decimal128(precision, scale) => &format!("decimal({precision},{scale})"),
            DataType::Utf8 => "string",
            DataType::Int8 => "byte",
            DataType::Int16 => "short",
            DataType::Int32 => "integer",
            DataType::Int64 => "long",
            DataType::Float32 => "float",
            DataType::Float64 => "double",
            DataType::Date32 => "date",
            DataType::Timestamp(_, Some(_)) => "timestamp",
            DataType::List(element) => &format!("array<{}>", self.type_name(element.data_type())),
            DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
                &format!(
                    "map<{}, {}>",
                    self.type_name(pair[0].data_type()),
                    self.type_name(pair[1].data_type())
                )
            }
            DataType::Struct(fields) => {
                let fields = fields
                    .iter()
                    .map(|field| format!("{} {}", field.name(), self.type_name(field.data_type())));
                let mut fields = Vec::from_iter(fields);
                fields.sort();
                &format!("struct<{}>", fields.join(", "))
            }
            other => &other.to_string().to_lowercase(),
        };
        name.to_owned()
    }
}
