//! When a resource takes a file, how many at a time, and what becomes of it afterwards.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ResourceKeys, Snapshot, WriteRules};
use crate::error::{Error, Result};

#[derive(Debug, Clone)]
pub struct Intake {
    pub settle: Option<Duration>,
    pub follow: bool,
    marker: Option<String>,
    pub after_load: AfterLoad,
    pub max_files: usize,
    pub max_bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AfterLoad {
    #[default]
    Keep,
    Delete,
    /// A folder, from the source's own.
    MoveTo(String),
}

impl Intake {
    pub(super) fn new(keys: &ResourceKeys, write: &WriteRules) -> Result<Self> {
        let (takes_steps, needs_all) = (
            keys.max_files_per_run.is_some() || keys.max_bytes_per_run.is_some(),
            write.replaces_all() || write.swaps_groups(),
        );
        let (disposes, marker) = (keys.after_load != AfterLoad::Keep, keys.marker.as_deref());
        let problems = [
            (
                (takes_steps || keys.follow) && needs_all,
                "`follow`, `max_files_per_run` and `max_bytes_per_run` need an append or a merge by `primary_key` alone, since part of a delivery would swap out the rest",
            ),
            (
                takes_steps && keys.incremental.is_some(),
                "`max_files_per_run` and `max_bytes_per_run` cannot go with `incremental`, whose cursor would pass over the older records of later steps",
            ),
            (
                keys.after_load == AfterLoad::Delete && keys.incremental.is_some(),
                "`after_load` would delete the records that `incremental` passes over; use `move_to`",
            ),
            (
                disposes
                    && write.is_snapshot()
                    && keys.settle.is_none()
                    && marker.is_none_or(|marker| marker.contains('{'))
                    && keys.glob.as_ref().is_some_and(|glob| glob.contains(['*', '?', '[', '{'])),
                "with `after_load`, each part of a delivery would swap out the last; say when one is complete, with `settle` or a `marker` such as \"_SUCCESS\"",
            ),
            (keys.follow && disposes, "`after_load` cannot take away a file that is followed"),
            (
                disposes && keys.snapshot == Some(Snapshot::AllFiles),
                "`after_load` would take away part of a snapshot of `all_files`",
            ),
            (
                marker.is_some_and(|marker| marker.is_empty() || marker.contains(['/', '*'])),
                "`marker` is a file's name, such as \"_SUCCESS\" or \"{name}.done\"",
            ),
            (
                matches!(&keys.after_load, AfterLoad::MoveTo(folder) if folder.contains("://") || folder.split('/').all(|part| matches!(part, "" | "." | ".."))),
                "`move_to` names a folder, from the source's own, such as \"done\"",
            ),
        ];
        if let Some((_, problem)) = problems.into_iter().find(|(is_so, _)| *is_so) {
            return Err(Error::usage(problem));
        }
        Ok(Self {
            settle: keys.settle.map(|span| span.0),
            follow: keys.follow,
            marker: keys.marker.clone(),
            after_load: keys.after_load.clone(),
            max_files: keys.max_files_per_run.map_or(usize::MAX, usize::from),
            max_bytes: keys.max_bytes_per_run.map_or(u64::MAX, |size| size.0),
        })
    }

    /// The paths at which a file's marker may lie, the nearest first. None if it needs none.
    pub fn markers_of(&self, path: &str) -> Option<Vec<String>> {
        let (marker, (folder, name)) =
            (self.marker.as_ref()?, path.split_at(path.rfind('/').map_or(0, |at| at + 1)));
        let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
        Some(match self.marker_affixes() {
            Some((before, after)) => vec![format!(
                "{folder}{before}{}{after}",
                if marker.contains("{name}") { name } else { stem }
            )],
            None => folder
                .rmatch_indices('/')
                .map(|(at, _)| &folder[..=at])
                .chain([""])
                .map(|folder| format!("{folder}{marker}"))
                .collect(),
        })
    }

    /// One that no other file can share.
    pub fn own_marker(&self, path: &str) -> Option<String> {
        self.markers_of(path)?
            .pop()
            .filter(|_| self.marker.as_ref().is_some_and(|marker| marker.contains("{name}")))
    }

    pub fn is_marker(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        let affixes = self.marker_affixes();
        affixes.map_or(self.marker.as_deref() == Some(name), |(before, after)| {
            name.starts_with(before) && name.ends_with(after)
        })
    }

    /// What stands around the placeholder, if each file has a marker of its own.
    fn marker_affixes(&self) -> Option<(&str, &str)> {
        ["{name}", "{stem}"]
            .into_iter()
            .find_map(|placeholder| self.marker.as_ref()?.split_once(placeholder))
    }
}
