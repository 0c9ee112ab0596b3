//! Deletes the data files and log entries that no version of the last week, or more, needs.

use std::collections::HashSet;
use std::time::Duration;

use chrono::{DateTime, Utc};
use object_store::ObjectMeta;

use crate::destination::Upkept;
use crate::destination::delta::log::{Log, file_name};
use crate::error::Result;

const WEEK: Duration = Duration::from_hours(7 * 24);
const DEFAULT_LOG_RETENTION: Duration = Duration::from_hours(30 * 24);

type Listed = (String, ObjectMeta);

/// `listed` was read first, so whatever a racing writer has committed of it is in the head.
pub fn vacuum(
    log: &Log,
    listed: &[Listed],
    is_awaited: impl Fn(&str) -> Result<bool> + Sync,
    done: &mut Upkept,
) -> Result<()> {
    log.forget_head();
    let Some(head) = log.head()? else { return Ok(()) };
    let properties = head.table_properties();
    let retention = properties.deleted_file_retention_duration.unwrap_or_default().max(WEEK);
    let cutoff = time_before(retention);
    let mut old: Vec<&Listed> =
        listed.iter().filter(|(path, meta)| is_data(path) && meta.last_modified < cutoff).collect();
    if !old.is_empty() {
        let needed = needed_names(log, head.version(), listed, cutoff)?;
        old.retain(|(path, _)| !needed.contains(file_name(path)));
    }
    let awaited = crate::parallel::map(log.storage.parallelism(), old.len(), |file| {
        is_awaited(file_name(&old[file].0))
    })?;
    let mut doomed: Vec<&Listed> = old
        .into_iter()
        .zip(awaited)
        .filter_map(|(file, is_awaited)| (!is_awaited).then_some(file))
        .collect();
    log.storage.delete(doomed.iter().map(|(path, _)| path))?;
    (done.files_deleted, done.bytes_deleted) =
        (doomed.len(), doomed.iter().map(|(_, meta)| meta.size).sum());

    if properties.enable_expired_log_cleanup != Some(false) {
        let cutoff = time_before(
            properties.log_retention_duration.unwrap_or(DEFAULT_LOG_RETENTION).max(retention),
        );
        let last_old = version_at(listed, cutoff);
        let first_kept = log_files(listed, ".checkpoint.parquet")
            .map(|(version, _)| version)
            .filter(|&version| Some(version) <= last_old)
            .max();
        doomed = log_files(listed, "")
            .filter(|(version, _)| Some(*version) < first_kept)
            .map(|(_, file)| file)
            .collect();
        log.storage.delete(doomed.iter().map(|(path, _)| path))?;
        done.log_files_deleted = doomed.len();
    }
    Ok(())
}

fn time_before(age: Duration) -> DateTime<Utc> {
    chrono::Duration::from_std(age)
        .ok()
        .and_then(|age| Utc::now().checked_sub_signed(age))
        .unwrap_or_default()
}

/// Only what a Delta writer would have put there, so that nothing else in the folder is at risk.
pub fn is_data(path: &str) -> bool {
    let name = file_name(path);
    path.rsplit('/').skip(1).all(|folder| folder.contains('='))
        && !name.starts_with(['_', '.'])
        && (name.ends_with(".parquet") || name.starts_with("deletion_vector_"))
}

/// A file that any version since the cutoff had is live now, was live then, or is younger.
/// Tombstones add the old files that came and went in between.
fn needed_names(
    log: &Log,
    head: u64,
    listed: &[Listed],
    cutoff: DateTime<Utc>,
) -> Result<HashSet<String>> {
    let (mut paths, mut files) =
        (log.removed_since(head, cutoff.timestamp_millis())?, log.files(head)?);
    // Another writer may have cleaned the log that far back, and then nobody can read that version.
    let starts =
        log_files(listed, ".parquet").chain(log_files(listed, "00000000000000000000.json"));
    if let Some(first) = starts.map(|(version, _)| version).min() {
        files.extend(log.files(version_at(listed, cutoff).unwrap_or(0).max(first))?);
    }
    for file in files {
        paths.extend(log.vector_path(&file)?);
        paths.push(file.path);
    }
    Ok(paths.iter().map(|path| file_name(path).to_owned()).collect())
}

/// The last of the commits that were all made before a time.
fn version_at(listed: &[Listed], time: DateTime<Utc>) -> Option<u64> {
    let commits = log_files(listed, ".json").take_while(|(_, (_, meta))| meta.last_modified < time);
    commits.last().map(|(version, _)| version)
}

fn log_files<'a>(listed: &'a [Listed], ending: &'a str) -> impl Iterator<Item = (u64, &'a Listed)> {
    let version = |path: &str| path.strip_prefix("_delta_log/")?.split_once('.')?.0.parse().ok();
    listed
        .iter()
        .filter(move |(path, _)| path.ends_with(ending))
        .filter_map(move |file| Some((version(&file.0)?, file)))
}
