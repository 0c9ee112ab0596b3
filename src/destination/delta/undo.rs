//! Looks back through a table's log: to undo a package's commit, and to find files that it left.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{Action, Add, Transaction};
use deltalake::protocol::DeltaOperation;
use serde_json::{Value, json};

use super::actions::remove;
use super::log::{HISTORY_PROPERTY, Log, app_id, file_name};
use crate::destination::Pauses;
use crate::error::{Error, Kind, Result};
use crate::package::Package;

/// What has become of a package in one table.
enum Fate {
    NotCommitted,
    /// At this version, with these actions.
    Committed(u64, Vec<Value>),
    Undone,
}

fn origin(actions: &[Value]) -> &Value {
    actions.iter().find_map(|action| action.get("commitInfo")).unwrap_or(&Value::Null)
}

fn fate(log: &Log, head: u64, last_package: Option<u64>, package: &Package) -> Result<Fate> {
    if last_package < Some(package.number) {
        return Ok(Fate::NotCommitted);
    }
    for version in (0..=head).rev() {
        let gone =
            || Error::system(format!("its log no longer goes back to package {}", package.number));
        let actions = log.entry(version)?.ok_or_else(gone)?;
        let ours = &origin(&actions)["freshet"];
        match ours["package"].as_u64().filter(|_| ours["job"] == package.job) {
            Some(number) if number == package.number && ours["undone"] == true => {
                return Ok(Fate::Undone);
            }
            Some(number) if number == package.number => {
                return Ok(Fate::Committed(version, actions));
            }
            Some(number) if number < package.number && ours["undone"] != true => break,
            _ => {}
        }
    }
    Ok(Fate::NotCommitted)
}

pub fn standing_commit(log: &Log, package: &Package) -> Result<Option<Vec<Value>>> {
    let Some(head) = log.head()? else { return Ok(None) };
    match fate(log, head.version(), log.describe(&head, &package.job)?.last_package, package)? {
        Fate::Committed(_, actions) => Ok(Some(actions)),
        Fate::NotCommitted | Fate::Undone => Ok(None),
    }
}

/// Where the package has no commit, this leaves a mark that keeps a slow host from making one.
pub fn undo(log: &Log, package: &Package, only_checks: bool) -> Result<Option<u64>> {
    let Some(head) = log.head()? else { return Ok(None) };
    let stored = log.describe(&head, &package.job)?;
    let actions = match fate(log, stored.version, stored.last_package, package)? {
        Fate::Committed(version, _) => compensation(log, version, stored.version)?,
        Fate::NotCommitted if stored.obstacle.is_none() => Vec::new(),
        _ => return Ok(None),
    };
    if !actions.is_empty()
        && let Some(obstacle) =
            stored.obstacle.or(stored.is_append_only.then(|| "it is append-only".to_owned()))
    {
        return Err(Error::system(format!("its commit cannot be undone, because {obstacle}")));
    }
    if only_checks {
        return Ok(None);
    }
    let (is_mark, mark) =
        (actions.is_empty(), stored.last_package.unwrap_or(0).max(package.number));
    let info = HashMap::from([(
        "freshet".to_owned(),
        json!({"job": package.job, "package": package.number, "undone": true}),
    )]);
    let transaction = Transaction::new(app_id(&package.job), mark as i64);
    let entry = CommitData::new(
        actions,
        DeltaOperation::Delete { predicate: None },
        info,
        vec![transaction],
    );
    match log.append(stored.version + 1, entry.get_bytes()?) {
        Ok(false) => Err(Pauses::lost()),
        // No other host can write where we cannot.
        Err(error) if is_mark && error.kind == Kind::System => Ok(None),
        appended => appended.map(|_| (!is_mark).then_some(stored.version + 1)),
    }
}

fn compensation(log: &Log, version: u64, head: u64) -> Result<Vec<Action>> {
    let key = |file: &Add| {
        (
            file.path.clone(),
            file.deletion_vector.as_ref().map(|vector| vector.path_or_inline_dv.clone()),
        )
    };
    let files = |version| {
        log.files(version).map(|files| {
            HashMap::<_, _>::from_iter(files.into_iter().map(|file| (key(&file), file)))
        })
    };
    let (before, after, now) = (
        version.checked_sub(1).map(files).transpose()?.unwrap_or_default(),
        files(version)?,
        files(head)?,
    );
    let added: Vec<_> = after.iter().filter(|(key, _)| !before.contains_key(key)).collect();
    let removed: Vec<_> =
        before.iter().filter(|(key, _)| !after.contains_key(key)).map(|(_, file)| file).collect();
    // Rows that come back could clash with any that were written since.
    let is_unchanged = now.len() == after.len() && now.keys().all(|key| after.contains_key(key));
    let is_safe = added.iter().all(|(key, _)| now.contains_key(key))
        && (removed.is_empty() || is_unchanged || !changes_rows(log, version + 1..=head)?);
    let refused = |why: &str| {
        Err(Error::input(format!("version {version} cannot be undone, because {why}"))
            .with_hint("a run with --full-refresh loads the table anew"))
    };
    if !is_safe {
        return refused("another writer has changed its rows since, or they have been compacted");
    }
    if log.find_gone(&removed)?.is_some()
        || removed.iter().any(|file| log.hidden_rows(file).is_err())
    {
        return refused("a vacuum has taken the files that it removed");
    }
    let mut actions = Vec::from_iter(earlier_layout(log, version, head)?);
    actions.extend(added.into_iter().map(|(_, file)| remove(file)));
    actions.extend(removed.into_iter().cloned().map(Action::Add));
    Ok(actions)
}

fn changes_rows(log: &Log, versions: RangeInclusive<u64>) -> Result<bool> {
    let does = |action: &Value| {
        action["add"]["dataChange"] == true || action["remove"]["dataChange"] == true
    };
    for version in versions {
        if log.entry(version)?.is_none_or(|actions| actions.iter().any(does)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Added columns stay, but the files that come back need the partitions that they had.
fn earlier_layout(log: &Log, version: u64, head: u64) -> Result<Option<Action>> {
    let Some(earlier) = version.checked_sub(1) else { return Ok(None) };
    let [before, after, now] = [earlier, version, head].map(|version| log.metadata(version));
    let (before, after, now) = (before?, after?, now?);
    let mut restored = now.clone();
    if before["partitionColumns"] != after["partitionColumns"] {
        restored["partitionColumns"] = before["partitionColumns"].clone();
    }
    if let Some(settings) = restored["configuration"].as_object_mut() {
        settings.remove(HISTORY_PROPERTY);
        settings.extend(
            before["configuration"]
                .get(HISTORY_PROPERTY)
                .map(|column| (HISTORY_PROPERTY.to_owned(), column.clone())),
        );
    }
    Ok((restored != now)
        .then(|| serde_json::from_value(restored).map(Action::Metadata))
        .transpose()?)
}

/// Whether anyone but the package's job has merged into or overwritten the table since the package was made.
pub fn is_overtaken(log: &Log, package: &Package) -> Result<bool> {
    for version in (0..log.head()?.map_or(0, |head| head.version() + 1)).rev() {
        let Some(actions) = log.entry(version)? else { break };
        let info = origin(&actions);
        if info["timestamp"]
            .as_i64()
            .is_some_and(|time| time < package.created_at.timestamp_millis())
        {
            break;
        }
        let swaps_rows =
            info["operation"] == "MERGE" || info["operationParameters"]["mode"] == "Overwrite";
        if swaps_rows && info["freshet"]["job"] != package.job {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Removes the files that were written under a loaded package's number and never committed.
pub fn sweep(log: &Log, package: &Package) -> Result<()> {
    // Without one, the table may have been given up on, and its files be waiting for a retry.
    let Some(actions) = standing_commit(log, package)? else { return Ok(()) };
    let (committed, prefix) = (added_names(&actions), package.file_prefix());
    let is_left = |name: &str| name.starts_with(&prefix) && !committed.contains(&name);
    let paths = log.storage.files("", true)?.into_iter().map(|(path, _)| path);
    log.storage.delete(paths.filter(|path| is_left(file_name(path))))
}

pub fn added_names(actions: &[Value]) -> Vec<&str> {
    actions.iter().filter_map(|action| action["add"]["path"].as_str()).map(file_name).collect()
}
