//! Holds a resource's names against the columns that the source has.

use crate::error::{Error, Result};
use crate::job::{OnMissing, Resource, Take};
use crate::schema::is_within;
use crate::words::{are_alike, meant, suggestion};

const THESE: &str = "the source has:";

/// For a source with a fixed schema. An `exclude` that serves many tables gets only a note.
pub fn check_names(resource: &Resource, columns: &[&str]) -> Result<Vec<String>> {
    let (keys, naming) = (resource.keys(), resource.naming);
    let leads_to = |column: &str, name: &str| {
        naming.paths(name).iter().any(|path| is_within(path, &naming.normalize(column)))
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
        if !keys.shares_exclude {
            return Err(Error::input(problem).with_hint(suggestion(name, THESE, &kept)));
        }
        check_not_misspelt(resource, name, &kept)?;
        let near = meant(name, &kept).map_or_default(|near| format!("; did you mean `{near}`?"));
        Ok(format!("{}: {problem}{near}", resource.table))
    };
    keys.exclude.0.iter().filter(is_absent).map(note).collect()
}

/// The source has `names`, and not `excluded`. A slip there would store what must not be stored.
pub fn check_not_misspelt(
    resource: &Resource,
    excluded: &str,
    names: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<()> {
    let (keys, naming) = (resource.keys(), resource.naming);
    let cursor = resource.incremental.iter().map(|cursor| &cursor.cursor_path);
    let named =
        keys.include.0.iter().chain(keys.columns.keys()).chain(resource.write.keys()).chain(cursor);
    let wanted = Vec::from_iter(named.map(|name| naming.normalize_path(name)));
    let path = naming.normalize_path(excluded);
    let is_in_doubt = |near: &String| {
        are_alike(&path, near)
            && resource.choice.take(near) == Take::All
            && !wanted.contains(&resource.column_of(near))
    };
    let Some(near) =
        names.into_iter().map(|name| naming.normalize(name.as_ref())).find(is_in_doubt)
    else {
        return Ok(());
    };
    let column = resource.column_of(&near);
    Err(Error::input(format!("`exclude` names `{excluded}`, which the source lacks, and `{near}` would be stored"))
        .with_hint(format!("if you meant `{near}`, write that; if `{}` is to have it, say so with columns.\"{column}\" = {{}}", resource.table)))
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
