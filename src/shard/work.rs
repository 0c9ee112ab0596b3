//! A worker: it needs the job, the source and the destination's store, and keeps no state.

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use super::board::{Board, name};
use super::{Order, Outcome, Read, spoils_plan};
use crate::destination::{self, Destination, last_in_row};
use crate::error::{At, Error, Result};
use crate::faults::failpoint;
use crate::job::Job;
use crate::normalize::{Task, Tuning};
use crate::progress::Progress;
use crate::source::{self, PlanOptions, Source, Stored, read_good_inputs};
use crate::storage::{create_in_memory, remove_folder};

struct Worker<'a> {
    job: &'a Job,
    source: &'a dyn Source,
    destination: &'a dyn Destination,
    board: &'a Board,
    tuning: Tuning,
}

/// Reads a shard of the job's newest plan, and with `every` more after it, unless they are read. Gives how many.
pub fn work(job: &Job, first: usize, every: Option<NonZeroUsize>, tuning: Tuning) -> Result<usize> {
    let (destination, source) =
        (destination::open(&job.destination)?, source::open(job, &std::env::temp_dir()));
    let (destination, source) = (destination.as_ref(), source.as_ref());
    let board = &Board::newest(destination, &job.name)?;
    board.plan.check_is_for(job, source)?;
    if every.is_none() && first >= board.plan.shards {
        return Err(Error::usage(format!(
            "the plan has no shard {first}: it has {}, counted from 0",
            board.plan.shards
        )));
    }
    let expanded = source.expand(job)?;
    let job = if board.plan.has_dlt_names { &expanded.with_dlt_naming()? } else { &*expanded };
    let worker = Worker { job, source, destination, board, tuning };
    (first..board.plan.shards)
        .step_by(every.map_or(usize::MAX, usize::from))
        .map(|shard| worker.take(shard).map(usize::from))
        .sum()
}

impl Worker<'_> {
    fn take(&self, shard: usize) -> Result<bool> {
        let Self { board, destination, .. } = *self;
        let has = |round, kind| Ok(board.folder.head(&name(shard, round, kind))?.is_some());
        let round = last_in_row(|round| has(round, "order"))?;
        if has(round, "outcome")? {
            return Ok(false);
        }
        let (order, scratch): (Order, _) =
            (board.get(&name(shard, round, "order"))?, tempfile::tempdir()?);
        let read = match self
            .read(&order, scratch.path())
            .map_err(|error| self.job.secrets.hide_in(error))
        {
            Err(error) if !spoils_plan(&error) => {
                return Err(error.at(format!("shard {shard}")));
            }
            read => read,
        };
        let outcome = Outcome { table: order.table, told: order.told, read };
        let tables = || outcome.read.iter().flat_map(|read| read.part.files());
        for (table, files) in tables() {
            let paths = Vec::from_iter(
                files.iter().map(|file| scratch.path().join(table).join(&file.name)),
            );
            board.uploads.upload(&paths, table)?;
        }
        failpoint("shard_uploaded");
        let is_first = board.put(&name(shard, round, "outcome"), &outcome)?;
        if is_first && board.is_open()? {
            return Ok(true);
        }
        // Another worker was quicker, or the plan is over and may have sealed these very files.
        let kept = board.sealed_files(destination)?;
        for (table, files) in tables() {
            board
                .uploads
                .within(table)
                .delete(files.iter().map(|file| &file.name).filter(|name| !kept.contains(*name)))?;
        }
        if is_first { board.folder.clear().map(|()| true) } else { Ok(false) }
    }

    fn read(&self, order: &Order, scratch: &Path) -> Result<Read> {
        let (progress, unknown) = (&Progress::default(), || {
            Error::usage(format!("the job has no resource `{}`", order.table))
        });
        let brief = self.board.plan.briefs.get(&order.table).ok_or_else(unknown)?;
        let resource =
            self.job.resources.iter().find(|own| own.table == order.table).ok_or_else(unknown)?;
        let mut resource = self.source.describe(resource, progress)?;
        resource.write = brief.write.clone();
        order.pieces.iter().for_each(|piece| piece.narrow(&mut resource));
        let spool = if resource.is_confidential() {
            create_in_memory(scratch)?
        } else {
            scratch.join("_freshet_spool")
        };
        let options = PlanOptions {
            ledger: None,
            stored: Stored {
                table: brief.stored.iter().find(|table| table.name == order.table),
                cursor: brief.cursor.as_ref(),
                state: None,
            },
            parent: None,
            spool: &spool,
            settle: Duration::ZERO,
            only_if_changed: false,
            inherited: None,
            noticed: None,
            is_narrow: false,
            progress,
        };
        let task = Task {
            folder: Some(scratch),
            unpacking: Some(&spool),
            shard: Some(&order.told),
            ..brief.inform(Task::new(
                &resource,
                &[],
                &self.board.plan.package,
                self.tuning,
                progress,
            ))
        };
        let read =
            self.source.plan_shard(&resource, &order.pieces, &options).and_then(|mut plan| {
                let (mut part, bad_files) = read_good_inputs(&task, plan.as_mut())?;
                let rejects = part
                    .rejects
                    .iter()
                    .map(|file| std::fs::read_to_string(file).at(file.display()))
                    .collect::<Result<_>>()?;
                Ok(Read {
                    files: plan.ledger_changes(std::mem::take(&mut part.digests)).files,
                    part,
                    bad_files,
                    rejects,
                })
            });
        remove_folder(&spool).and(read)
    }
}
