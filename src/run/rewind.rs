//! Shows and changes by hand what a job knows: its cursors, and the files that it has read.

use serde::Serialize;

use super::Run;
use crate::error::{Error, Result};
use crate::job::{Glob, Resource, WriteDisposition};
use crate::package::{Cursor, Purpose, ResourceLoad};
use crate::schema::Point;

#[derive(Debug, Serialize)]
pub struct ResourceState {
    pub resource: String,
    pub cursor_column: Option<String>,
    pub cursor: Option<String>,
    pub files: Vec<String>,
    /// What the source keeps between runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<serde_json::Value>,
}

#[derive(Debug, Default)]
pub struct Rewind {
    /// Where the cursor goes. Without it or `files`, everything is forgotten.
    pub to: Option<String>,
    /// A glob for the files to forget, which are all by default.
    pub files: Option<String>,
    pub allow_duplicates: bool,
}

impl Run<'_> {
    pub fn show_state(&mut self) -> Result<Vec<ResourceState>> {
        self.history()?;
        let describe = |resource: &Resource| {
            let (cursor_column, cursor) = self
                .pipeline
                .cursor(&resource.table)?
                .map(|cursor| (cursor.column, cursor.value))
                .unzip();
            let files = self.pipeline.ledger(&resource.ledger_name()).names()?;
            let state = self.pipeline.source_state(&resource.table)?;
            Ok(ResourceState {
                resource: resource.table.clone(),
                cursor_column,
                cursor,
                files,
                state,
            })
        };
        self.job.resources.iter().map(describe).collect()
    }

    /// Builds the state folder's mirror anew from the destination.
    pub fn sync(&mut self) -> Result<()> {
        let staged = self.pipeline.staged()?;
        if !self.options.dry_run {
            self.pipeline.forget_all()?;
        }
        let count = self.history()?.0.len();
        if let Some(staged) =
            staged.filter(|staged| staged.number as usize > count && !self.options.dry_run)
        {
            self.pipeline.mark_staged(&staged)?;
        }
        self.say(
            "rebuild",
            "Rebuilt",
            format!("the state of `{}` from {count} seal(s)", self.job.name),
        );
        Ok(())
    }

    pub fn rewind(
        &mut self,
        name: &str,
        Rewind { to, files, allow_duplicates }: &Rewind,
    ) -> Result<()> {
        let resource = self.job.resource(name)?;
        let last = self.retrying(Self::recover)?;
        let table = self.destination.table(&resource.table, &self.job.name)?;
        if table.is_some()
            && resource.write.disposition == WriteDisposition::Append
            && !allow_duplicates
        {
            return Err(Error::usage(format!("`{}` appends, so the rows that are read again would be there twice", resource.table))
                .with_hint(format!("use `freshet packages abort` or `freshet run {} --full-refresh {}`, or add --allow-duplicates", self.job.name, resource.table)));
        }
        let mut load = ResourceLoad {
            starts_over: to.is_none() && files.is_none(),
            ..ResourceLoad::of(resource)
        };
        let glob = Glob::new(files.as_deref().unwrap_or("**"))?;
        load.ledger.forgotten = self.pipeline.ledger(&load.ledger_name).names()?;
        load.ledger.forgotten.retain(|name| glob.is_match(name));
        let (history, mut settles) = (self.history()?, Vec::new());
        for package in history
            .0
            .iter()
            .filter(|package| history.failed_tables(package.number).contains(&resource.table))
        {
            let names = package
                .resource(&resource.table)
                .into_iter()
                .flat_map(|failed| &failed.ledger.files)
                .map(|file| &file.name);
            if names.clone().any(|name| glob.is_match(name)) {
                load.ledger.forgotten.extend(names.filter(|name| !glob.is_match(name)).cloned());
                settles.push(package.number);
            }
        }
        if !settles.is_empty()
            && resource.incremental.is_some()
            && !load.starts_over
            && to.is_none()
        {
            return Err(Error::usage("the cursor would skip the rows of the failed package")
                .with_hint("move it back with --to"));
        }
        let mut what = format!("{} file(s) of `{}`", load.ledger.forgotten.len(), resource.table);
        if let Some(value) = to.clone() {
            let keys = resource
                .incremental
                .as_ref()
                .ok_or_else(|| Error::usage(format!("`{}` has no cursor", resource.table)))?;
            let column = table
                .iter()
                .flat_map(|table| &table.schema.columns)
                .find(|column| column.name == keys.cursor_path);
            if let Some(column) =
                column.filter(|column| Point::parse(&value, &column.data_type).is_none())
            {
                return Err(Error::usage(format!(
                    "{value:?} does not fit the cursor `{}`, which is {}",
                    column.name, column.data_type
                )));
            }
            what += &format!(", with the cursor at {value}");
            load.cursor = Some(Cursor {
                column: keys.cursor_path.clone(),
                value,
                ties: Some(Vec::new()),
                ..Cursor::default()
            });
        }
        self.say("forget", "Forgot", what);
        self.decide(&self.new_package(last + 1, Purpose::Rewind { settles }, vec![load]))
    }
}
