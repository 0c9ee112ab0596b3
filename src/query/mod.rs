//! Read-only SQL over the datasets of a project, whatever their destinations. Start at [`Query`].
//!
//! ```no_run
//! # fn main() -> freshet::Result<()> {
//! let project = freshet::Project::open(".".as_ref(), None)?;
//! let query = freshet::Query::new(&project, "SELECT * FROM shop.orders")?;
//! for batch in query.stream()? {
//!     println!("{} rows", batch?.num_rows());
//! }
//! # Ok(())
//! # }
//! ```

mod catalog;
mod condition;
mod formula;
mod memory;
mod results;
mod statement;
mod table;
mod times;

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::catalog::{MemoryCatalogProvider, MemorySchemaProvider, TableProvider};
use datafusion::common::TableReference;
use datafusion::error::DataFusionError;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use tokio::runtime::Runtime;

use crate::error::{Carried, Error, Kind, Result};
use crate::format::Role;
use crate::job::Project;
use crate::schema::ColumnType;
use catalog::Catalog;
pub use formula::{Formulas, Program};
pub use results::Results;
use statement::{Parsed, Versions};
use table::Table;
use times::Microseconds;

const USUAL_MEMORY: usize = 1 << 30;

/// A planned query. Its calls block, so async code makes them on a blocking thread.
#[derive(Clone)]
pub struct Query {
    state: SessionState,
    plan: LogicalPlan,
    tables: Vec<String>,
    memory: usize,
}

impl Query {
    /// Fixes which files of each table are read, and reads no row yet.
    pub fn new(project: &Project, sql: &str) -> Result<Self> {
        match statement::parse(sql)? {
            Parsed::Rows(statement, versions) => {
                Self::plan(project, Statement::Statement(statement), &versions)
            }
            Parsed::ShowTables => {
                Self::of_texts(["dataset", "table", "url"], &Catalog::new(project).listing()?)
            }
            Parsed::Describe(sql) => {
                let describe = |field: &FieldRef| match ColumnType::from_arrow(
                    field.data_type(),
                    &str::to_owned,
                ) {
                    _ if Role::of(field) == Some(Role::Json) => {
                        [field.name().clone(), ColumnType::Json.to_string()]
                    }
                    own => [field.name().clone(), own.to_string()],
                };
                Self::of_texts(
                    ["column", "type"],
                    &Vec::from_iter(
                        Self::new(project, &sql)?.schema().fields().iter().map(describe),
                    ),
                )
            }
        }
    }

    fn of_texts<const N: usize>(names: [&str; N], rows: &[[String; N]]) -> Result<Self> {
        let column = |at: usize| {
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[at]))) as ArrayRef
        };
        let batch = RecordBatch::try_from_iter(names.into_iter().zip((0..).map(column)))?;
        let (state, plan) = context().read_batch(batch).map_err(mistake)?.into_parts();
        Ok(Self { state, plan, tables: Vec::new(), memory: USUAL_MEMORY })
    }

    fn plan(project: &Project, statement: Statement, versions: &Versions) -> Result<Self> {
        let (context, mut catalog, mut tables) = (context(), Catalog::new(project), Vec::new());
        let state = context.state();
        let is_function = |name: &TableReference| {
            name.schema().is_none() && state.table_functions().contains_key(name.table())
        };
        let names = state.resolve_table_references(&statement).map_err(mistake)?;
        for name in names.into_iter().filter(|name| !is_function(name)) {
            let (own, as_of) = versions
                .get(name.table())
                .map_or((name.table(), None), |(own, as_of)| (own, Some(*as_of)));
            let (url, contents) = catalog.find(name.catalog(), name.schema(), own, as_of)?;
            tables.extend((!tables.contains(&url)).then_some(url));
            register(&context, name, Arc::new(Table::new(contents))).map_err(mistake)?;
        }
        let state = context.state();
        let plan = runtime()?.block_on(state.statement_to_plan(statement)).map_err(mistake)?;
        let only_reading = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false);
        only_reading.verify_plan(&plan).map_err(|_| statement::not_a_query())?;
        Ok(Self { state, plan, tables, memory: USUAL_MEMORY })
    }

    /// How many bytes its joins, sorts and groups may hold before they go to disk.
    pub fn with_memory(self, memory: usize) -> Self {
        Self { memory, ..self }
    }

    /// Of its batches.
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema().inner().clone()
    }

    /// The URLs of the tables that it reads.
    pub fn tables(&self) -> &[String] {
        &self.tables
    }

    /// The query runs as its batches are asked for, and stops when they are dropped.
    pub fn stream(&self) -> Result<Results> {
        Results::start(self.clone())
    }

    /// All its batches at once.
    pub fn collect(&self) -> Result<Vec<RecordBatch>> {
        self.stream()?.collect()
    }

    /// The same query with only the rows that meet a condition on its result.
    pub(crate) fn filter(self, condition: Expr) -> Result<Self> {
        let plan = LogicalPlanBuilder::from(self.plan)
            .filter(condition)
            .and_then(LogicalPlanBuilder::build);
        Ok(Self { plan: plan.map_err(mistake)?, ..self })
    }
}

fn context() -> SessionContext {
    let mut config = SessionConfig::new().with_information_schema(false);
    let options = config.options_mut();
    options.execution.time_zone = "UTC".parse().ok();
    options.execution.parquet.pushdown_filters = true;
    options.execution.parquet.reorder_filters = true;
    options.sql_parser.map_string_types_to_utf8view = false;
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_type_planner(Arc::new(Microseconds));
    state.expr_planners().get_or_insert_default().insert(0, Arc::new(Microseconds));
    SessionContext::new_with_state(state.build())
}

fn register(
    context: &SessionContext,
    name: TableReference,
    table: Arc<dyn TableProvider>,
) -> Result<(), DataFusionError> {
    let usual = context.copied_config().options().catalog.clone();
    let path = name.clone().resolve(&usual.default_catalog, &usual.default_schema);
    let catalog =
        context.catalog(&path.catalog).unwrap_or_else(|| Arc::new(MemoryCatalogProvider::new()));
    context.register_catalog(&*path.catalog, catalog.clone());
    if catalog.schema(&path.schema).is_none() {
        catalog.register_schema(&path.schema, Arc::new(MemorySchemaProvider::new()))?;
    }
    context.register_table(name, table).map(drop)
}

/// Apart from the one for I/O, since a query keeps every core busy.
fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let build = || {
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(8 << 20).enable_all().build()
    };
    RUNTIME.get_or_init(build).as_ref().map_err(Error::system)
}

/// For a failure in planning, which is the query's fault.
fn mistake(error: DataFusionError) -> Error {
    explain(&error, Kind::Usage)
}

fn explain(error: &DataFusionError, kind: Kind) -> Error {
    match error.find_root() {
        DataFusionError::External(own) if let Some(Carried(own)) = own.downcast_ref() => {
            own.clone()
        }
        DataFusionError::SQL(error, _) => Error::usage(error),
        DataFusionError::ObjectStore(_)
        | DataFusionError::ParquetError(_)
        | DataFusionError::IoError(_) => Error::system(error.message()),
        DataFusionError::ResourcesExhausted(cause) => {
            Error::system(cause.lines().next().unwrap_or_default())
                .with_hint("give the query more --memory; NOT IN and joins without `=` cannot use the disk, while NOT EXISTS can")
        }
        root => Error::new(kind, root.message()),
    }
}
