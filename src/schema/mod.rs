//! Names, types, conversions and contracts: the rules of `docs/tables.md`, with no I/O.

mod contract;
mod delta;
mod family;
mod inference;
mod name;
mod nested;
pub mod number;
mod point;
pub mod time;
mod types;
mod value;

pub use contract::{Contract, Mode};
pub use family::{ColumnId, Family, Mark, Table, TableId};
pub use inference::Inference;
pub use name::{Naming, is_variant_of, is_within, variant_name, variant_owner};
pub use nested::{ELEMENT, Shape, conform, union};
pub use point::Point;
pub use types::{Column, ColumnType, TableSchema};
pub use value::{Stored, Value};

pub const ROW_ID: &str = "_dlt_id";
pub const LOAD_ID: &str = "_dlt_load_id";
pub const PARENT_ID: &str = "_dlt_parent_id";
pub const LIST_INDEX: &str = "_dlt_list_idx";
pub const ROOT_ID: &str = "_dlt_root_id";
pub const BOOKKEEPING: [&str; 5] = [ROW_ID, LOAD_ID, PARENT_ID, LIST_INDEX, ROOT_ID];
