//! When a job's ticks fall. It reads no clock, so tests can bring their own.

use std::time::Duration;

use chrono::{DateTime, Datelike, Days, NaiveTime, TimeDelta, Utc};
use chrono_tz::Tz;
use croner::Cron;
use serde::{Deserialize, Serialize};

const DAY: u64 = 86_400;
const MAX_COUNTED: usize = 10_000;

#[derive(Debug, Clone)]
pub enum Schedule {
    Cron(Box<Cron>, Tz),
    /// Counted from a fixed start, so that restarts do not shift it. Whole days start at local midnight.
    Every(Duration, Tz),
}

/// The ticks that one run stands for.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Ticks {
    /// It stops at 10,000.
    pub count: usize,
    pub first: DateTime<Utc>,
}

impl Schedule {
    pub fn next(&self, after: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let after = DateTime::from_timestamp(after.timestamp(), 0)?;
        match self {
            Self::Cron(cron, zone) => {
                Some(cron.find_next_occurrence(&after.with_timezone(zone), false).ok()?.to_utc())
            }
            Self::Every(step, zone) if step.as_secs() % DAY == 0 => {
                let (today, days) = (after.with_timezone(zone).date_naive(), step.as_secs() / DAY);
                let day = today.checked_add_days(Days::new(
                    days - (today.num_days_from_ce() as u64 - 1) % days,
                ))?;
                // Some zones skip midnight when their clocks go forward.
                let times = (0..48)
                    .map(|half| day.and_time(NaiveTime::MIN) + TimeDelta::minutes(30 * half));
                times
                    .filter_map(|time| time.and_local_timezone(*zone).earliest())
                    .map(|time| time.to_utc())
                    .next()
            }
            Self::Every(step, _) => {
                let step = step.as_secs() as i64;
                DateTime::from_timestamp((after.timestamp() / step + 1).checked_mul(step)?, 0)
            }
        }
    }

    /// Those after `last`, up to and including `now`.
    pub fn ticks(&self, last: DateTime<Utc>, now: DateTime<Utc>) -> Option<Ticks> {
        let mut due = std::iter::successors(self.next(last), |&tick| self.next(tick))
            .take_while(|&tick| tick <= now);
        Some(Ticks { first: due.next()?, count: 1 + due.take(MAX_COUNTED - 1).count() })
    }
}

impl std::fmt::Display for Schedule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let zone = match self {
            Self::Cron(cron, zone) => write!(f, "cron {}", cron.as_str()).map(|()| zone)?,
            Self::Every(step, zone) => {
                write!(f, "every {}", humantime::format_duration(*step)).map(|()| zone)?
            }
        };
        if *zone == Tz::UTC { Ok(()) } else { write!(f, " in {zone}") }
    }
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use std::collections::BTreeMap;

    use chrono::{NaiveDate, TimeZone, Timelike};

    use super::*;
    use crate::job::Trigger;

    const ZONES: [&str; 7] = [
        "UTC",
        "America/New_York",
        "Europe/Berlin",
        "Australia/Lord_Howe",
        "America/Santiago",
        "America/Havana",
        "Asia/Kathmandu",
    ];

    fn schedule(keys: &str, zone: &str) -> Schedule {
        toml::from_str::<Trigger>(&format!("{keys}\ntimezone = '{zone}'"))
            .unwrap()
            .schedule()
            .unwrap()
    }

    /// The runs of a daemon whose clock is read every quarter of an hour through 2025.
    fn year(keys: &str, zone: &str) -> Vec<DateTime<Tz>> {
        let (schedule, zone) = (schedule(keys, zone), zone.parse::<Tz>().unwrap());
        let start = zone.with_ymd_and_hms(2025, 1, 1, 0, 0, 0).unwrap();
        let (mut last, mut runs) = (start.to_utc() - TimeDelta::seconds(1), Vec::new());
        let mut next = schedule.next(last).unwrap();
        for now in (0..365 * 96).map(|quarter| start + TimeDelta::minutes(15 * quarter)) {
            // A timer is always a little late.
            let read = now.to_utc() + TimeDelta::milliseconds(3);
            if next <= read {
                assert_eq!(
                    schedule.ticks(last, read),
                    Some(Ticks { count: 1, first: now.to_utc() }),
                    "{keys} at {now}"
                );
                (last, next) = (read, schedule.next(read).unwrap());
                runs.push(now);
            }
        }
        runs
    }

    #[test]
    fn a_daily_job_runs_once_on_every_day_of_the_year() {
        let daily = [
            "cron = '0 2 * * *'",
            "cron = '30 1 * * *'",
            "cron = '0 30 2 * * *'",
            "cron = '30 23 * * *'",
            "cron = '@daily'",
            "every = '1d'",
        ];
        for (keys, zone) in daily.iter().flat_map(|keys| ZONES.map(|zone| (keys, zone))) {
            let (runs, mut by_day) = (year(keys, zone), BTreeMap::<NaiveDate, usize>::new());
            runs.iter().for_each(|run| *by_day.entry(run.date_naive()).or_default() += 1);
            assert_eq!((runs.len(), by_day.len()), (365, 365), "{keys} in {zone}");
            assert!(
                runs.iter().filter(|run| run.time() != runs[0].time()).count() <= 1,
                "{keys} in {zone}"
            );
        }
    }

    #[test]
    fn a_frequent_job_runs_through_both_of_a_repeated_hour() {
        for (keys, zone) in ["cron = '*/15 * * * *'", "every = '15m'"]
            .iter()
            .flat_map(|keys| ZONES.map(|zone| (keys, zone)))
        {
            assert_eq!(year(keys, zone).len(), 365 * 96, "{keys} in {zone}");
        }
        assert_eq!(year("cron = '@hourly'", "Europe/Berlin").len(), 365 * 24);
    }

    #[test]
    fn weekdays_are_those_of_cron() {
        let runs = year("cron = '0 6 13 * FRI'", "America/New_York");
        assert!(runs.len() == 52 + 12 - 1 && runs.iter().all(|run| run.hour() == 6));
        assert!(
            year("every = '1w'", "Europe/Berlin")
                .iter()
                .all(|run| run.weekday() == chrono::Weekday::Mon)
        );
    }

    #[test]
    fn missed_ticks_are_counted() {
        let at = |time: &str| time.parse::<DateTime<Utc>>().unwrap();
        let missed = |keys| {
            schedule(keys, "Europe/Berlin")
                .ticks(at("2025-03-28T12:00:00Z"), at("2025-03-31T12:00:00Z"))
        };
        assert_eq!(
            missed("cron = '30 2 * * *'"),
            Some(Ticks { count: 3, first: at("2025-03-29T01:30:00Z") })
        );
        assert_eq!(missed("every = '1s'").unwrap().count, MAX_COUNTED);
        assert_eq!(missed("cron = '@monthly'"), None);
    }
}
