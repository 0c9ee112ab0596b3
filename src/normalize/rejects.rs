//! What contracts discard, as JSON lines for the rejects table.

use std::io::{BufWriter, Write};

use serde::Serialize;
use serde_json::Value as Json;
use tempfile::{NamedTempFile, TempPath};

use super::rows::Rows;
use super::{Task, WORK_FOLDER};
use crate::error::{At, Result};
use crate::job::{Resource, Take};
use crate::schema::Value;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Reject {
    pub table_name: String,
    /// `row`, `value` or `file`.
    pub kind: &'static str,
    pub reason: String,
    pub file: String,
    /// A byte or row of the chunk at first, and then the line or row of the file.
    pub line: Option<u64>,
    pub column_name: Option<String>,
    pub value: Option<String>,
    /// The whole source record of a row.
    pub record: Option<String>,
}

#[derive(Default)]
pub struct RejectFile(Option<BufWriter<NamedTempFile>>);

impl RejectFile {
    pub fn add(&mut self, reject: &Reject, task: &Task) -> Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            rejected_at: String,
            job: &'a str,
            #[serde(flatten)]
            reject: &'a Reject,
        }
        let Some(folder) = task.folder.map(|folder| folder.join(WORK_FOLDER)) else {
            return Ok(());
        };
        let file = match &mut self.0 {
            Some(file) => file,
            None => {
                let file =
                    std::fs::create_dir_all(&folder).and_then(|()| NamedTempFile::new_in(&folder));
                self.0.insert(BufWriter::new(file.at(folder.display())?))
            }
        };
        let rejected_at = Value::Timestamp(task.package.created_at.timestamp_micros()).to_text();
        serde_json::to_writer(&mut *file, &Line { rejected_at, job: &task.package.job, reject })?;
        Ok(file.write_all(b"\n")?)
    }

    pub fn finish(self) -> Result<Option<TempPath>> {
        Ok(self.0.map(BufWriter::into_inner).transpose()?.map(NamedTempFile::into_temp_path))
    }
}

impl Rows<'_> {
    /// Says where the record that has just been read starts, and what it holds if that is needed.
    #[inline(always)]
    pub fn end_record(&mut self, at: usize, record: impl FnOnce() -> String) {
        if self.skipped_by_cursor + self.filtered > self.skipped_at.len() as u64
            || self.context.is_preview
        {
            self.skipped_at.push(at);
        }
        if self.rejects.last().is_some_and(|last| last.line.is_none()) {
            let first = self.rejects.partition_point(|reject| reject.line.is_some());
            let has_row = self.rejects[first..].iter().any(|reject| reject.kind == "row");
            let record = has_row
                .then(record)
                .and_then(|json| without_excluded(json, self.context.task.resource));
            for reject in &mut self.rejects[first..] {
                (reject.line, reject.record) =
                    (Some(at as u64), record.clone().filter(|_| reject.kind == "row"));
            }
        }
    }
}

/// What the job leaves out of its tables stays out of this one too.
fn without_excluded(record: String, resource: &Resource) -> Option<String> {
    fn prune(json: &mut Json, path: &str, resource: &Resource) {
        match json {
            Json::Array(elements) => {
                elements.iter_mut().for_each(|element| prune(element, path, resource))
            }
            Json::Object(members) => members.retain(|key, value| {
                let key = resource.naming.normalize(key);
                let path = if path.is_empty() { key } else { format!("{path}__{key}") };
                prune(value, &path, resource);
                match resource.choice.take(&path) {
                    Take::Below => value.is_object() || value.is_array(),
                    take => take == Take::All,
                }
            }),
            _ => {}
        }
    }
    if resource.choice.takes_all() {
        return Some(record);
    }
    let mut json = record.parse().ok()?;
    prune(&mut json, "", resource);
    Some(json.to_string())
}
