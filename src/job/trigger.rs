//! The `[trigger]` table: when the daemon runs a job, and how patient it is with it.

use std::time::Duration;

use chrono::Utc;
use chrono_tz::Tz;
use croner::Cron;
use croner::parser::{CronParser, Seconds};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::toml_file::with_hint;
use super::{Names, Schedule, Span};
use crate::error::{Error, Result};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Trigger {
    /// 5 fields, 6 with seconds first, or @hourly, @daily and the like.
    #[serde(deserialize_with = "cron")]
    #[schemars(with = "Option<String>")]
    cron: Option<Box<Cron>>,
    /// A span such as "10m", counted from a fixed start.
    every: Option<Span>,
    /// Such as "Europe/Berlin". By default UTC.
    #[serde(deserialize_with = "timezone")]
    #[schemars(with = "String")]
    timezone: Tz,
    /// Ticks that were missed become one run. Otherwise they are only recorded.
    pub catch_up: bool,
    /// Run the job when files land.
    pub watch: bool,
    /// One job or a list. Any success of any of them sets this one off.
    pub after: Names,
    /// A run that takes longer fails. By default "12h".
    pub timeout: Span,
    /// How often a failed run is tried again.
    pub retries: u32,
    /// It doubles with each try, up to 15 minutes. By default "10s".
    pub retry_delay: Span,
    /// The webhook is told if the job goes this long without a success.
    pub expect_every: Option<Span>,
}

impl Default for Trigger {
    fn default() -> Self {
        Self {
            cron: None,
            every: None,
            timezone: Tz::UTC,
            catch_up: true,
            watch: false,
            after: Names::default(),
            timeout: Span(Duration::from_hours(12)),
            retries: 3,
            retry_delay: Span(Duration::from_secs(10)),
            expect_every: None,
        }
    }
}

impl Trigger {
    pub(super) fn validate(&self) -> Result<()> {
        let problem = match self.every {
            Some(_) if self.cron.is_some() => "give `cron` or `every`, not both",
            Some(Span(step)) if step.is_zero() || step.subsec_nanos() > 0 => {
                "`every` takes whole seconds"
            }
            _ if self.timeout.0.is_zero() => "`timeout` cannot be zero",
            _ => return Ok(()),
        };
        Err(Error::usage(problem))
    }

    pub fn schedule(&self) -> Option<Schedule> {
        let cron = self.cron.clone().map(|cron| Schedule::Cron(cron, self.timezone));
        cron.or(self.every.map(|step| Schedule::Every(step.0, self.timezone)))
    }
}

/// Refuses a job that would set itself off. `after` gives the jobs that one follows.
pub fn check_chain(job: &str, after: impl Fn(&str) -> Vec<String>) -> Result<()> {
    let (mut paths, mut seen) = (vec![vec![job.to_owned()]], std::collections::HashSet::new());
    while let Some(path) = paths.pop() {
        for earlier in path.last().map(|last| after(last)).unwrap_or_default() {
            if earlier == job {
                return Err(Error::usage(format!(
                    "`after` makes a cycle: {} after {job}",
                    path.join(" after ")
                )));
            }
            paths.extend(
                seen.insert(earlier.clone()).then(|| [path.clone(), vec![earlier]].concat()),
            );
        }
    }
    Ok(())
}

impl std::fmt::Display for Trigger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kinds = [
            self.schedule().map(|schedule| schedule.to_string()),
            self.watch.then(|| "watch".to_owned()),
            (!self.after.0.is_empty()).then(|| format!("after {}", self.after.0.join(" or "))),
        ];
        let kinds: Vec<String> = kinds.into_iter().flatten().collect();
        if kinds.is_empty() { f.write_str("manual") } else { f.write_str(&kinds.join(", ")) }
    }
}

fn cron<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<Cron>>, D::Error> {
    let parser = CronParser::builder().seconds(Seconds::Optional).build();
    let cron = parser
        .parse(&String::deserialize(deserializer)?.replace("@midnight", "@daily"))
        .map_err(|error| {
            let cause = format!(
                "not a cron schedule of 5 fields, or 6 with seconds first: {}",
                error.to_string().trim_prefix("Component error: ")
            );
            with_hint::<D::Error>(cause, "the five are minute (0-59), hour (0-23), day (1-31), month (1-12) and weekday (0-7)")
        })?;
    match cron.find_next_occurrence(&Utc::now(), false) {
        Ok(_) => Ok(Some(Box::new(cron))),
        Err(_) => Err(de::Error::custom("this cron schedule never comes round")),
    }
}

fn timezone<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Tz, D::Error> {
    let zone = String::deserialize(deserializer)?.parse();
    zone.map_err(|_| de::Error::custom("not a time zone name such as \"Europe/Berlin\""))
}
