//! Holds a resource's names against the columns that a table of the source has.

use crate::error::{Error, Result};
use crate::job::Resource;

/// Gives a note for each name in `exclude` that excludes nothing, as the defaults for many tables may.
pub fn check_names(resource: &Resource, columns: &[&str]) -> Result<Vec<String>> {
    let (keys, naming) = (resource.keys(), resource.naming);
    let leads_to = |column: &str, name: &str| crate::schema::is_within(name, column);
    let is_absent = |name: &&String| {
        let paths = [naming.normalize(name), naming.normalize(&name.replace('.', "__"))];
        !columns
            .iter()
            .any(|column| paths.iter().any(|path| leads_to(&naming.normalize(column), path)))
    };
    let is_unread = |name: &&String| {
        !resource.derives(name)
            && !columns.iter().any(|column| {
                resource.takes_column(column) && leads_to(&resource.column_of(column), name)
            })
    };
    let needed =
        resource.write.keys().chain(resource.incremental.iter().map(|cursor| &cursor.cursor_path));
    if let Some(name) =
        keys.include.0.iter().filter(is_absent).chain(needed.filter(is_unread)).next()
    {
        return Err(Error::input(format!(
            "the job names `{name}`, which is not one of the columns that are read"
        ))
        .with_hint(format!("the source has: {}", columns.join(", "))));
    }
    Ok(keys
        .exclude
        .0
        .iter()
        .filter(is_absent)
        .map(|name| format!("{}: `exclude` names `{name}`, which is not a column", resource.table))
        .collect())
}
