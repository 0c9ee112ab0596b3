//! The coordinator's part in a run that workers read.

use std::collections::BTreeMap;
use std::io::Write;

use chrono::{TimeDelta, Utc};

use super::fetch::Planned;
use super::{Run, Stage, lost_race};
use crate::error::{Error, Kind, Result};
use crate::job::SparkConfig;
use crate::normalize::{Normalized, Task, combine};
use crate::package::{Package, Purpose};
use crate::shard::{self, Board, Brief, Fingerprints, Plan, Read, Standing};
use crate::source::{self, Cut};

/// A vacuum takes files that no commit has after a week.
const PLAN_LIFE: TimeDelta = TimeDelta::days(6);

/// What the workers have done, until the run has used it.
#[derive(Default)]
pub struct Sharded {
    pub cuts: BTreeMap<String, Cut>,
    reads: BTreeMap<String, (Brief, Vec<Read>)>,
}

impl Sharded {
    pub fn has(&self, table: &str) -> bool {
        self.reads.contains_key(table)
    }
}

impl Run<'_> {
    /// Gives the plan, and whether it is one that an earlier call has left unfinished.
    pub fn plan_shards(&mut self, shards: Option<usize>, anew: bool) -> Result<(Plan, bool)> {
        self.retrying(|run| {
            let last = run.recover().and_then(|last| run.begin_after(last))?;
            match run.open_board(last, |board| Ok(!anew && run.is_current(board)))? {
                Some(board) => Ok((board.plan, true)),
                None => {
                    let plan = run.cut(last, shards)?;
                    Ok((
                        Board::create(&*run.destination, plan, &mut run.sharded.take().cuts)?.plan,
                        false,
                    ))
                }
            }
        })
    }

    /// One attempt at a run, from a plan to its loaded package.
    pub(super) fn attempt_sharded(&mut self, last: u64) -> Result<()> {
        self.sharded.take();
        match self.job.spark.as_deref().filter(|_| !self.options.commits_shards) {
            Some(spark) => self.attempt_on_spark(last, spark),
            None => self.commit_waiting_plan(last),
        }
    }

    /// For a plan whose workers someone else has started.
    fn commit_waiting_plan(&mut self, last: u64) -> Result<()> {
        let Some(board) = self.open_board(last, |_| Ok(true))? else {
            self.report.notes.push("no plan is waiting to be committed".to_owned());
            return Ok(());
        };
        board.plan.check_is_for(self.job, &*self.source)?;
        if !self.is_current(&board) {
            let hint = format!("start again with `freshet shards plan {}`", self.job.name);
            return Err(
                Error::usage("the plan is too old, or is of a full refresh").with_hint(hint)
            );
        }
        self.sharded.get_mut().cuts = board.cuts()?;
        let standing = board.standing()?;
        self.finish_plan(board, standing)
    }

    fn attempt_on_spark(&mut self, last: u64, spark: &SparkConfig) -> Result<()> {
        let begun =
            self.open_board(last, |board| Ok(self.is_current(board) && board.is_begun()?))?;
        let board = if let Some(board) = begun {
            self.report.notes.push(format!(
                "this run finishes the plan of {}, and newer input waits for the next",
                board.plan.package.created_at.format("%F %R UTC")
            ));
            self.sharded.get_mut().cuts = board.cuts()?;
            board
        } else {
            let plan = self.cut(last, spark.shards.map(|count| count.get().into()))?;
            let cuts = &mut self.sharded.get_mut().cuts;
            if cuts.values().all(|cut| cut.shards.is_empty()) {
                return self.load_new(plan.package);
            }
            Board::create(&*self.destination, plan, cuts)?
        };
        let mut standing = board.standing()?;
        if let Standing::Pending(_) = standing {
            self.announce();
            self.step(Stage::Workers, None, |run| shard::submit(run.job, spark, run.progress))?;
            standing = board.standing()?;
        }
        self.finish_plan(board, standing)
    }

    /// Loads what the workers have read, or gives the plan up if nothing can come of it.
    fn finish_plan(&mut self, mut board: Board, standing: Standing) -> Result<()> {
        let can_plan = !self.options.commits_shards;
        let outcome = match standing {
            Standing::Pending(shards) => {
                return Err(Error::system(format!(
                    "{}{} of {} shards are yet to be read",
                    if can_plan { "Spark has ended, but " } else { "" },
                    shards.len(),
                    board.plan.shards
                ))
                .with_hint(format!("`freshet shards pending {}` lists them", self.job.name)));
            }
            Standing::Failed(error) => Err(error),
            Standing::Read(reads) => self.package_of(&mut board.plan, reads),
        };
        match outcome {
            Ok(Some(package)) => self.seal_shards(board, &package),
            Ok(None) => self.give_up_plan(board),
            Err(mut error) if shard::spoils_plan(&error) => {
                self.give_up_plan(board)?;
                // Only a run that can plan again may try again.
                if error.kind == Kind::Raced && !can_plan {
                    error = Error::input(&error.cause);
                }
                Err(error.with_outcome("Nothing was loaded, and the plan is given up."))
            }
            Err(error) => Err(error),
        }
    }

    /// None if there is nothing to seal.
    fn package_of(
        &mut self,
        plan: &mut Plan,
        mut reads: BTreeMap<String, Vec<Read>>,
    ) -> Result<Option<Package>> {
        for (table, brief) in &mut plan.briefs {
            let own = reads.remove(table).unwrap_or_default();
            self.sharded.get_mut().reads.insert(table.clone(), (std::mem::take(brief), own));
        }
        let mut package = plan.package.clone();
        Ok(self.extract(&mut package)?.then_some(package))
    }

    /// Its files are in the destination, so the package is never staged here.
    fn seal_shards(&mut self, board: Board, package: &Package) -> Result<()> {
        (self.report.package, self.report.load_id) =
            (Some(package.number), Some(package.load_id.clone()));
        if !board.decide(true)? {
            return Err(Error::system("another host has given up the plan"));
        }
        crate::faults::failpoint("staged");
        let (folder, workshop) = (self.folder_of(package), self.workshop(package));
        self.step(Stage::Seal, None, |run| run.destination.seal(package, &folder, &workshop))
            .map_err(|error| board.explain_failed_seal(package, error))?;
        crate::faults::failpoint("sealed");
        // Whoever has sealed this number, that package is the one to load.
        let (number, pending) = self.catch_up()?;
        self.report.last_package = number;
        pending.iter().try_for_each(|package| self.load(package))?;
        board.clear(&*self.destination)?;
        match self.destination.seals().read(&package.job, package.number)? {
            Some(seal) if self.is_own(&seal) => Ok(()),
            _ if self.options.commits_shards => {
                Err(Error::input("another run of the job has overtaken the plan"))
            }
            _ => Err(lost_race()),
        }
    }

    fn give_up_plan(&self, board: Board) -> Result<()> {
        if board.decide(false)? { board.clear(&*self.destination) } else { Ok(()) }
    }

    fn fingerprints(&self) -> Fingerprints {
        Fingerprints::of(self.job, &*self.source, self.options.full_refresh.as_ref())
    }

    fn is_current(&self, Board { plan, .. }: &Board) -> bool {
        Utc::now() - plan.package.created_at < PLAN_LIFE && plan.fingerprints == self.fingerprints()
    }

    /// Those that a local run has overtaken, and those that nobody has finished in time.
    pub(super) fn clear_old_plans(&self, last: u64) -> Result<()> {
        let is_young = |board: &Board| Ok(Utc::now() - board.plan.package.created_at < PLAN_LIFE);
        self.destination.stores().map_or(Ok(()), |_| self.open_board(last, is_young).map(drop))
    }

    /// Gives the newest plan that `goes_on`, and clears away those that do not or that are over.
    fn open_board(
        &self,
        last: u64,
        goes_on: impl Fn(&Board) -> Result<bool>,
    ) -> Result<Option<Board>> {
        let mut open = None;
        for board in Board::all(&*self.destination, &self.job.name, true)? {
            let number = board.plan.package.number;
            if number <= last {
                board.clear(&*self.destination)?;
            } else if number == last + 1 && !board.is_given_up()? && goes_on(&board)? {
                open = Some(board);
            } else {
                self.give_up_plan(board)?;
            }
        }
        Ok(open)
    }

    /// Leaves a cut for each resource that workers can read.
    fn cut(&mut self, last: u64, shards: Option<usize>) -> Result<Plan> {
        let (package, has_dlt_names) = (
            self.new_package(last + 1, Purpose::Load, Vec::new()),
            self.destination.is_from_dlt(false)?,
        );
        let mut plan = Plan::new(package, self.fingerprints(), has_dlt_names);
        for resource in &self.job.resources {
            let asked = self.step(Stage::Fetch, Some(&resource.table), |run| {
                run.ask_source(resource, None, &plan.package, |resource, options| {
                    match run.is_loaded_backfill(resource, options)? {
                        true => Ok(None),
                        false => run.source.cut(resource, options, shards),
                    }
                })
            })?;
            let Planned { plan: Some(cut), resource, takeover, .. } = asked else { continue };
            if !cut.shards.is_empty() {
                let start = self.start_of(
                    &resource,
                    &takeover,
                    source::Plan::lookback(&cut),
                    &plan.package,
                )?;
                plan.briefs.insert(resource.table.clone(), start.brief);
            }
            self.sharded.get_mut().cuts.insert(resource.table, cut);
        }
        Ok(plan)
    }

    /// Adds up what the workers have read of a resource. Also gives the files that they set aside.
    pub(super) fn gather(
        &self,
        task: &Task,
        plan: &mut dyn source::Plan,
    ) -> Result<(Normalized, Vec<String>)> {
        let (brief, reads) =
            self.sharded.borrow_mut().reads.remove(&task.resource.table).unwrap_or_default();
        let (mut parts, mut files, mut bad_files, mut rejects) =
            (Vec::new(), Vec::new(), Vec::new(), String::new());
        for read in reads {
            parts.push(read.part);
            files.extend(read.files);
            bad_files.extend(read.bad_files);
            rejects += &read.rejects;
        }
        let mut normalized = combine(&Task { stored: &brief.stored, ..*task }, parts)?;
        normalized.digests = source::digests(plan, files);
        if !rejects.is_empty() {
            let mut file = tempfile::NamedTempFile::new()?;
            file.write_all(rejects.as_bytes())?;
            normalized.rejects.push(file.into_temp_path());
        }
        Ok((normalized, bad_files))
    }
}
