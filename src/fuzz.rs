//! What `fuzz/main.rs` asks of a parser. It must not panic, may blame only its input, and must make
//! the same tables however the input is cut into chunks.
#![allow(clippy::unwrap_used)]

use crate::error::Kind;
use crate::format::Input;
use crate::job::{Format, Resource, ResourceKeys};
use crate::normalize::{Task, Tuning, normalize};
use crate::package::{FORMAT_VERSION, Package, Purpose};
use crate::schema::Column;

pub fn feed(target: &str, bytes: &[u8]) {
    // Numbers and dates get a file round them, so that all the effort goes into the cells.
    let (format, content) = match target {
        "cells" => (Format::Tsv, [b"k\tv\n", &*as_rows(bytes)].concat()),
        format => (Format::of_name(&format!("a.{format}")).unwrap(), bytes.to_vec()),
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &content).unwrap();
    let input = Input::new("a".to_owned(), file.path().to_owned(), format, content.len() as u64);
    assert_eq!(tables(&input, 1 << 20), tables(&input, 1 + content.len() / 7));
}

fn as_rows(cells: &[u8]) -> Vec<u8> {
    cells.split(|&byte| byte == b'\n').flat_map(|cell| [b"x\t", cell, b"\n"].concat()).collect()
}

fn tables(input: &Input, chunk_bytes: usize) -> Option<Vec<(String, Vec<Column>, u64)>> {
    let line_column = Some("_line".to_owned());
    let keys = ResourceKeys { glob: Some("*".to_owned()), line_column, ..Default::default() };
    let (job, load_id, created_at, source, resources) = Default::default();
    let (format_version, purpose) = (FORMAT_VERSION, Purpose::Load);
    let package =
        Package { format_version, job, number: 1, load_id, created_at, purpose, source, resources };
    let (resource, progress) = (Resource::new("rows", keys).unwrap(), Default::default());
    let tuning = Tuning { threads: 1, chunk_bytes, bytes_per_thread: 1, spill_bytes: 0 };
    let normalized =
        normalize(&Task::new(&resource, std::slice::from_ref(input), &package, tuning, &progress));
    let tables =
        normalized.inspect_err(|error| assert_eq!(error.kind, Kind::Input, "{error}")).ok()?.tables;
    Some(tables.into_iter().map(|(table, rows)| (table.name, table.columns, rows)).collect())
}
