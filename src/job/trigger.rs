use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use croner::Cron;
use croner::parser::{CronParser, Seconds};
use serde::{Deserialize, Deserializer, de};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Trigger {
    #[serde(deserialize_with = "cron")]
    cron: Option<Cron>,
    #[serde(deserialize_with = "timezone")]
    timezone: Option<Tz>,
    pub watch: bool,
}

impl Trigger {
    pub fn is_manual(&self) -> bool {
        self.cron.is_none() && !self.watch
    }

    pub fn next_tick(&self, after: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let after = after.with_timezone(&self.timezone.unwrap_or(Tz::UTC));
        Some(self.cron.as_ref()?.find_next_occurrence(&after, false).ok()?.to_utc())
    }
}

impl std::fmt::Display for Trigger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.cron, self.watch) {
            (Some(cron), true) => write!(f, "cron {}, watch", cron.as_str()),
            (Some(cron), false) => write!(f, "cron {}", cron.as_str()),
            (None, true) => f.write_str("watch"),
            (None, false) => f.write_str("manual"),
        }
    }
}

fn cron<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Cron>, D::Error> {
    let parser = CronParser::builder().seconds(Seconds::Optional).build();
    let cron = parser.parse(&String::deserialize(deserializer)?).map_err(|error| {
        de::Error::custom(format!(
            "not a cron schedule of 5 fields, or 6 with seconds first: {error}"
        ))
    })?;
    match cron.find_next_occurrence(&Utc::now(), false) {
        Ok(_) => Ok(Some(cron)),
        Err(_) => Err(de::Error::custom("this cron schedule never comes round")),
    }
}

fn timezone<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Tz>, D::Error> {
    let zone = String::deserialize(deserializer)?.parse();
    zone.map(Some).map_err(|_| de::Error::custom("not a time zone name such as \"Europe/Berlin\""))
}
