//! Keeps a run's beginning and end in the state, and queues them as lineage events.

use chrono::{DateTime, Utc};

use super::{Report, Run, RunStatus, TableReport};
use crate::error::{Error, Result};
use crate::lineage::{self, Dataset};
use crate::state::{Load, RunRow, State};

impl Run<'_> {
    /// A look at a watched folder counts as a run only once it has found work.
    pub(super) fn announce(&mut self) {
        if !self.options.dry_run && !std::mem::replace(&mut self.report.is_announced, true) {
            let (state, mut start) = (self.state, self.report.as_started());
            start.time.ended_at = Utc::now();
            let _ = state.atomically(|| {
                state.set_open_run(&start.job, &start).and_then(|()| queue(state, &start))
            });
        }
    }

    /// Whoever holds the job's lock knows that no other run of it is alive.
    pub(super) fn record_crash(&mut self) -> Result<()> {
        let open = self.state.open_run::<Report>(&self.job.name)?;
        let Some(mut open) =
            open.filter(|open| open.run_id != self.report.run_id && !self.options.dry_run)
        else {
            return Ok(());
        };
        let error = Error::system("its process ended before the run did")
            .with_outcome("The next run takes up what it has left.");
        let tables: Vec<TableReport> = self.state.open_commits(&self.job.name)?;
        open.time.ended_at = tables.last().map_or(open.time.ended_at, |last| last.time.ended_at);
        let crashed = Report {
            status: RunStatus::Crashed,
            error: Some(error),
            is_announced: true,
            tables,
            ..open
        };
        record(self.state, &crashed)?;
        self.report.crashed = Some(Box::new(crashed));
        Ok(())
    }
}

fn queue(state: &State, report: &Report) -> Result<()> {
    lineage::endpoint().map_or(Ok(()), |_| state.queue_event(report))
}

pub fn record(state: &State, report: &Report) -> Result<()> {
    state.atomically(|| {
        if report.is_announced {
            state.close_run(&report.job)?;
            queue(state, report)?;
        } else if report.status != RunStatus::Missed {
            queue(state, &report.as_started())?;
            queue(state, report)?;
        }

        let (mut brief, run_id, status) =
            (report.clone(), report.run_id.clone(), report.status.to_string());
        brief.tables.iter_mut().for_each(|table| table.columns.clear());
        let row =
            RunRow { run_id, status, seconds: report.time.seconds(), rows: report.rows() as i64 };
        state.record_run(&report.job, &row, &brief)?;
        record_tables(state, report)?;
        for undone in &report.undone {
            state.record_undo(&load(report, &undone.url, undone.version, report.time.ended_at))?;
        }
        match report.status {
            RunStatus::Failed => state.count_failure(&report.job),
            // Jobs that run `after` this one go by it.
            _ if report.is_success() => {
                state.set_success(&report.job, report.time.started_at, report.time.ended_at)
            }
            _ => Ok(()),
        }
    })
}

fn load(report: &Report, url: &str, version: u64, time: DateTime<Utc>) -> Load {
    let (job, run_id) = (report.job.clone(), report.run_id.clone());
    Load { output: Dataset::at(url).to_string(), job, run_id, version: version as i64, time }
}

fn record_tables(state: &State, report: &Report) -> Result<()> {
    for table in &report.tables {
        let load = load(report, &table.url, table.version, table.time.ended_at);
        if table.overwritten {
            state.forget_flows(&load.output)?;
        }
        report
            .inputs_of(table)
            .try_for_each(|input| state.record_flow(&input.to_string(), &load))?;
        let is_known = state.carry_on_schema(&load)?;
        for column in &table.columns {
            let is_added = table.added_columns.iter().any(|added| added.name == column.name);
            if is_added || !is_known {
                state.record_column(
                    &load,
                    &column.name,
                    &column.data_type,
                    &column.sources,
                    is_added,
                )?;
            }
        }
    }
    Ok(())
}
