//! One set of instruments, which both OTLP and Prometheus read.

use std::sync::Arc;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, Meter, MeterProvider};
use opentelemetry_otlp::MetricExporter;
use opentelemetry_sdk::metrics::{Instrument, SdkMeterProvider, Stream};
use prometheus::{Registry, TextEncoder};

use super::otlp;
use crate::error::Result;
use crate::run::{Report, RunStatus};

/// The library lumps series past a limit together, and sets memory aside for all below it.
const MAX_JOBS: usize = 3_500;
/// Of runs by status and of stages, on average.
const SERIES_OF_A_JOB: usize = 8;
const BOUNDS: [f64; 9] = [0.05, 0.25, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0, 21_600.0];

/// A name, a unit, a description and how to measure it.
type Definition<Of, Value> = (&'static str, &'static str, &'static str, fn(&Of) -> Value);

const COUNTERS: [Definition<Report, u64>; 6] = [
    ("rows", "", "Rows committed", Report::rows),
    ("read", "By", "Bytes read from sources", |run| {
        run.resources.iter().map(|read| read.bytes).sum()
    }),
    ("written", "By", "Bytes of Parquet loaded", |run| {
        run.tables.iter().map(|table| table.bytes).sum()
    }),
    ("rejected_rows", "", "Rows that a contract discarded", |run| {
        run.resources.iter().map(|read| read.left_out.discarded_rows).sum()
    }),
    ("retries", "", "Tries after a transient error", |run| run.retries.into()),
    ("commit_conflicts", "", "Races for a commit that another writer won", |run| {
        run.tables.iter().map(|table| u64::from(table.attempts.saturating_sub(1))).sum()
    }),
];

const GAUGES: [Definition<JobGauges, Option<f64>>; 6] = [
    ("since_success", "s", "Time since a job last succeeded, or else became known", |job| {
        job.since_success
    }),
    ("expect_every", "s", "A job's expect_every", |job| job.expect_every),
    ("failing", "", "1 if a job has failed all its retries, hangs or has a broken file", |job| {
        Some(job.is_failing.into())
    }),
    ("paused", "", "1 if a job is paused", |job| Some(job.is_paused.into())),
    ("pending_packages", "", "Packages that are stuck or have a failed table", |job| {
        Some(job.pending_packages as f64)
    }),
    ("waiting_files", "", "Files that are left for a later run", |job| {
        Some(job.files_waiting as f64)
    }),
];

pub struct JobGauges {
    pub job: String,
    pub since_success: Option<f64>,
    pub expect_every: Option<f64>,
    pub is_failing: bool,
    pub is_paused: bool,
    pub pending_packages: usize,
    pub files_waiting: usize,
}

pub struct Metrics {
    provider: SdkMeterProvider,
    registry: Registry,
    is_pushed: bool,
    meter: Meter,
    runs: Counter<u64>,
    counters: [Counter<u64>; COUNTERS.len()],
    stages: Counter<f64>,
    durations: Histogram<f64>,
    delays: Histogram<f64>,
}

/// Prometheus keeps the label `job` for itself.
fn of_job(name: &str) -> KeyValue {
    KeyValue::new("freshet.job", name.to_owned())
}

impl Metrics {
    pub(super) fn new(exporter: Option<MetricExporter>, is_scraped: bool) -> Result<Option<Self>> {
        let (registry, is_pushed) = (Registry::new(), exporter.is_some());
        if !(is_pushed || is_scraped) {
            return Ok(None);
        }
        let scraped = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .scope_info_enabled(false);
        let builder = SdkMeterProvider::builder()
            .with_resource(otlp::resource())
            .with_view(|instrument: &Instrument| {
                let is_split = matches!(instrument.name(), "freshet.runs" | "freshet.stage");
                let limit = MAX_JOBS * if is_split { SERIES_OF_A_JOB } else { 1 };
                Stream::builder().with_cardinality_limit(limit).build().ok()
            })
            .with_reader(scraped.build()?);
        let provider = exporter
            .into_iter()
            .fold(builder, |builder, exporter| builder.with_periodic_exporter(exporter))
            .build();
        let meter = provider.meter("freshet");
        let counter = |name, unit, about| {
            meter
                .u64_counter(format!("freshet.{name}"))
                .with_unit(unit)
                .with_description(about)
                .build()
        };
        let histogram = |name, about| {
            meter
                .f64_histogram(name)
                .with_unit("s")
                .with_description(about)
                .with_boundaries(BOUNDS.into())
                .build()
        };
        Ok(Some(Self {
            runs: counter("runs", "", "Runs by outcome"),
            counters: COUNTERS.map(|(name, unit, about, _)| counter(name, unit, about)),
            stages: meter
                .f64_counter("freshet.stage")
                .with_unit("s")
                .with_description("Time spent in each stage")
                .build(),
            durations: histogram("freshet.run_duration", "How long runs took"),
            delays: histogram(
                "freshet.trigger_delay",
                "Time from a trigger to the start of its run",
            ),
            meter,
            provider,
            registry,
            is_pushed,
        }))
    }

    /// A counter that appears with its first step would hide that step from `increase`.
    pub fn introduce(&self, job: &str) {
        for status in [RunStatus::Loaded, RunStatus::Failed, RunStatus::Crashed] {
            self.runs.add(0, &[of_job(job), KeyValue::new("status", status.to_string())]);
        }
        self.counters.iter().for_each(|counter| counter.add(0, &[of_job(job)]));
    }

    pub(super) fn count(&self, report: &Report) {
        let (job, trigger) =
            (of_job(&report.job), [KeyValue::new("trigger", report.trigger.to_string())]);
        self.runs.add(1, &[job.clone(), KeyValue::new("status", report.status.to_string())]);
        for (counter, (.., measure)) in self.counters.iter().zip(COUNTERS) {
            counter.add(measure(report), std::slice::from_ref(&job));
        }
        for step in &report.steps {
            self.stages.add(
                step.time.seconds().max(0.0),
                &[job.clone(), KeyValue::new("stage", step.stage.to_string())],
            );
        }
        if report.status != RunStatus::Missed {
            self.durations.record(report.time.seconds(), &trigger);
        }
        report.due_at.inspect(|due| {
            self.delays.record((report.time.started_at - due).as_seconds_f64().max(0.0), &trigger)
        });
    }

    pub fn observe(&self, jobs: impl Fn() -> Vec<JobGauges> + Send + Sync + 'static) {
        let jobs = Arc::new(jobs);
        for (name, unit, about, measure) in GAUGES {
            let (jobs, gauge) =
                (jobs.clone(), self.meter.f64_observable_gauge(format!("freshet.{name}")));
            let gauge = gauge.with_unit(unit).with_description(about).with_callback(move |gauge| {
                for job in jobs() {
                    measure(&job).inspect(|&value| gauge.observe(value, &[of_job(&job.job)]));
                }
            });
            gauge.build();
        }
    }

    pub fn as_prometheus_text(&self) -> Result<String> {
        Ok(TextEncoder::new().encode_to_string(&self.registry.gather())?)
    }

    pub(super) fn flush(&self) {
        if self.is_pushed {
            let _ = self.provider.shutdown();
        }
    }
}
