//! Holds a resource's names against the columns that the source has.

use crate::error::{Error, Result};
use crate::job::{OnMissing, Resource};
use crate::schema::is_within;
use crate::words::{are_alike, meant, suggestion};

const THESE: &str = "the source has:";

/// For a source with a fixed schema. An `exclude` that serves many tables gets only a note.
pub fn check_names(resource: &Resource, columns: &[&str]) -> Result<Vec<String>> {
    let (keys, naming) = (resource.keys(), resource.naming);
    let leads_to = |column: &str, name: &str| {
        let paths = [naming.normalize(name), naming.normalize(&name.replace('.', "__"))];
        paths.iter().any(|path| is_within(path, &naming.normalize(column)))
    };
    let is_absent = |name: &&String| !columns.iter().any(|column| leads_to(column, name));
    let cursor = resource.incremental.iter().map(|cursor| &cursor.cursor_path);
    check_read(resource, resource.write.keys().chain(cursor), columns)?;
    if let Some(name) = keys.include.0.iter().find(is_absent) {
        return Err(unread(name, columns));
    }
    let mut kept = columns.to_vec();
    kept.retain(|column| !keys.exclude.0.iter().any(|name| leads_to(column, name)));
    let note = |name: &String| {
        let problem = format!("`exclude` names `{name}`, which is not a column");
        match meant(name, &kept) {
            _ if !keys.shares_exclude => {
                Err(Error::input(problem).with_hint(suggestion(name, THESE, &kept)))
            }
            Some(near) => check_not_misspelt(resource, name, near)
                .map(|()| format!("{}: {problem}; did you mean `{near}`?", resource.table)),
            None => Ok(format!("{}: {problem}", resource.table)),
        }
    };
    keys.exclude.0.iter().filter(is_absent).map(note).collect()
}

/// The source lacks the name `excluded`, and has `near`. A slip would store what must not be stored.
pub fn check_not_misspelt(resource: &Resource, excluded: &str, near: &str) -> Result<()> {
    let (keys, path) = (resource.keys(), resource.naming.normalize(near));
    let mut named = keys.include.0.iter().chain(keys.columns.keys());
    let is_wanted = named.any(|name| resource.naming.normalize(name) == path);
    if is_wanted || !are_alike(excluded, near) || !resource.choice.gives(&path) {
        return Ok(());
    }
    Err(Error::input(format!("`exclude` names `{excluded}`, which no record of `{}` has, and `{near}` would be stored", resource.table))
        .with_hint(format!("if you meant `{near}`, write that; if it is to be stored, say so with columns.\"{path}\" = {{}}")))
}

/// For the keys of some records, of which a run would refuse each that lacks its key or cursor.
pub fn check_sample(resource: &Resource, paths: &[&str]) -> Result<()> {
    let cursor = resource
        .incremental
        .iter()
        .filter(|keys| matches!(keys.on_cursor_value_missing, OnMissing::Raise));
    check_read(resource, resource.write.keys().chain(cursor.map(|keys| &keys.cursor_path)), paths)
}

fn check_read<'a>(
    resource: &Resource,
    mut needed: impl Iterator<Item = &'a String>,
    columns: &[&str],
) -> Result<()> {
    let is_unread = |name: &&String| {
        !resource.derives(name)
            && !columns.iter().any(|column| {
                resource.takes_column(column) && is_within(name, &resource.column_of(column))
            })
    };
    needed.find(is_unread).map_or(Ok(()), |name| Err(unread(name, columns)))
}

fn unread(name: &str, columns: &[&str]) -> Error {
    let others = Vec::from_iter(columns.iter().filter(|column| **column != name));
    Error::input(format!("the job names `{name}`, which is not one of the columns that are read"))
        .with_hint(suggestion(name, THESE, &others))
}
