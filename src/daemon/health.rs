//! What follows from success and failure: chained jobs, retries, and word to the webhook.

use std::time::Duration;

use super::supervisor::Supervisor;
use crate::run::{Cause, Report};

const FAILING: u8 = 1;
const LATE: u8 = 2;

impl Supervisor {
    /// Of a run in any process.
    pub fn on_success(&mut self, name: &str) {
        let follows = |after: &[String]| after.iter().any(|earlier| earlier == name);
        for later in self.entries.values_mut().filter(|later| follows(&later.job.trigger.after.0)) {
            later.request(Cause::After, Duration::ZERO);
            later.parent = Some(name.to_owned());
        }
        let Some(entry) = self.entries.get_mut(name) else { return };
        (entry.failures, entry.retries) = (0, 0);
        entry.wish.take_if(|wish| wish.cause == Cause::Retry && entry.noticed.files.is_empty());
        self.set_alarm(name, None, || format!("Job `{name}` has recovered"));
    }

    pub fn on_failure(&mut self, report: &Report) {
        // A secret in a file may have been rotated.
        self.reread(&report.job);
        let Some(entry) = self.entries.get_mut(&report.job) else { return };
        let retries = entry.job.trigger.retries;
        // Nothing else would bring the files of a watched folder back.
        let pause = (entry.retries < retries || entry.job.trigger.watch).then(|| entry.backoff());
        pause.inspect(|&pause| entry.request(Cause::Retry, pause));
        (entry.failures, entry.retries) =
            (entry.failures.saturating_add(1), entry.retries.saturating_add(1));
        let failures = entry.failures;
        match pause {
            Some(pause) if failures == 1 => self.say(&format!(
                "{}: trying again in {pause:.0?} or at its next trigger, then less often",
                report.job
            )),
            None if retries > 0 => {
                self.say(&format!("{}: given up until its next trigger", report.job))
            }
            _ => {}
        }
        if failures > retries {
            self.raise_failure(report);
        }
    }

    pub fn raise_failure(&mut self, report: &Report) {
        let Some(error) = &report.error else { return };
        let hint = error.hint.as_ref().map_or_default(|hint| format!("\nHint: {hint}"));
        self.set_alarm(&report.job, Some(FAILING), || {
            format!("Job `{}` failed: {}{hint}", report.job, error.cause)
        });
    }

    pub fn check_expectations(&mut self) {
        let overdue = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.is_late() && entry.record.alarms & LATE == 0);
        let overdue = overdue
            .filter_map(|(name, entry)| Some((name.clone(), entry.job.trigger.expect_every?)));
        for (name, within) in overdue.collect::<Vec<_>>() {
            let news = format!("Job `{name}` has not succeeded within {within}");
            self.say(&news);
            self.set_alarm(&name, Some(LATE), || news);
        }
    }

    pub fn tell_of_schema(&mut self, report: &Report) {
        let changes =
            report.tables.iter().filter(|table| !table.added_columns.is_empty()).map(|table| {
                let columns = table
                    .added_columns
                    .iter()
                    .map(|column| format!("{} ({})", column.name, column.data_type));
                let what = if table.version == 0 { "is new, with" } else { "has gained" };
                format!("\n`{}` {what} {}", table.name, columns.collect::<Vec<_>>().join(", "))
            });
        let changes: String = changes.collect();
        if !changes.is_empty() {
            self.alert(format!("Job `{}` has changed a schema:{changes}", report.job));
        }
    }

    /// Each trouble is told of once, across restarts too. None ends them all.
    fn set_alarm(&mut self, name: &str, trouble: Option<u8>, news: impl FnOnce() -> String) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        let alarms = trouble.map_or(0, |trouble| entry.record.alarms | trouble);
        if std::mem::replace(&mut entry.record.alarms, alarms) != alarms {
            self.with_state(|state| state.set_alarms(name, alarms));
            self.alert(news());
        }
    }

    pub fn alert(&self, news: String) {
        if let Some(url) = &self.project.daemon().webhook {
            self.webhook.send(url, news);
        }
    }
}
