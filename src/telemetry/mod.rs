//! Tells others of runs: as OpenTelemetry traces, metrics and logs, and as OpenLineage events.
//! All of it is made from a run's [`Report`], and none of it holds a run up.

mod courier;
mod metrics;
mod openlineage;
mod otlp;
mod traces;
mod troubles;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use opentelemetry::logs::{LogRecord, Logger, LoggerProvider, Severity};
use opentelemetry::trace::SpanContext;
use opentelemetry_sdk::logs::SdkLoggerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;

pub use metrics::{JobGauges, Metrics};

use crate::error::{Error, Result};
use crate::run::{Report, RunStatus};
use courier::Courier;
use otlp::Otlp;
use troubles::{Topic, Troubles};

/// How long a process that is done waits for its collectors.
const LONGEST_FLUSH: Duration = Duration::from_secs(2);

/// Make it and shut it down outside the async runtime.
#[derive(Clone)]
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    logs: Option<SdkLoggerProvider>,
    pub metrics: Option<Arc<Metrics>>,
    courier: Option<Courier>,
    troubles: Troubles,
    /// The runs of a daemon belong to no trace but their own.
    traceparent: Option<String>,
}

impl Telemetry {
    /// Each part is off unless its variables are set. A daemon always has metrics.
    pub fn from_env(
        state: &Path,
        is_daemon: bool,
        warn: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self> {
        let troubles = Troubles::new(warn);
        let mut otlp = Otlp::new(troubles.clone());
        Ok(Self {
            traces: otlp.traces()?,
            logs: otlp.logs()?,
            metrics: Metrics::new(otlp.metrics()?, is_daemon)?.map(Arc::new),
            courier: Courier::from_env(state, troubles.clone())?,
            troubles,
            traceparent: crate::variable("TRACEPARENT").filter(|_| !is_daemon),
        })
    }

    pub fn send(&self, report: &Report) {
        report.crashed.iter().for_each(|crashed| self.send(crashed));
        self.courier.iter().for_each(Courier::wake);
        self.metrics.iter().for_each(|metrics| metrics.count(report));
        let span = self
            .traces
            .as_ref()
            .map(|provider| traces::send(provider, report, self.traceparent.as_deref()));
        let about = Some((report, span.as_ref()));
        for remark in report.remarks() {
            self.log(
                if remark.starts_with("warning") { Severity::Warn } else { Severity::Info },
                remark,
                about,
            );
        }
        self.log(
            if matches!(report.status, RunStatus::Failed | RunStatus::Crashed) {
                Severity::Error
            } else {
                Severity::Info
            },
            report.summary(),
            about,
        );
    }

    pub fn log_news(&self, news: &str) {
        self.log(Severity::Info, news.to_owned(), None);
    }

    pub fn log_trouble(&self, error: &Error) {
        self.log(Severity::Error, error.to_string(), None);
    }

    fn log(
        &self,
        severity: Severity,
        text: String,
        about: Option<(&Report, Option<&SpanContext>)>,
    ) {
        let Some(logger) = self.logs.as_ref().map(|provider| provider.logger("freshet")) else {
            return;
        };
        let mut record = logger.create_log_record();
        record.set_timestamp(SystemTime::now());
        record.set_severity_number(severity);
        record.set_severity_text(severity.name());
        record.set_body(text.into());
        if let Some((report, span)) = about {
            record.add_attributes([
                ("freshet.job", report.job.clone()),
                ("freshet.run_id", report.run_id.clone()),
            ]);
            span.inspect(|span| {
                record.set_trace_context(span.trace_id(), span.span_id(), Some(span.trace_flags()))
            });
        }
        logger.emit(record);
    }

    /// Sends the lineage events that wait, however long that takes.
    pub fn send_events(&self) -> Result<()> {
        self.courier.as_ref().ok_or_else(|| Error::usage("OPENLINEAGE_URL is not set"))?.flush()
    }

    /// Sends what is queued, side by side. Each sender warns of its own failure.
    pub fn shut_down(self) {
        let deadline = Instant::now() + LONGEST_FLUSH;
        let flushes = [
            self.traces
                .map(|traces| (Topic::Signal("TRACES"), aside(move || traces.force_flush()))),
            self.logs.map(|logs| (Topic::Signal("LOGS"), aside(move || logs.force_flush()))),
            self.metrics.map(|metrics| (Topic::Signal("METRICS"), aside(move || metrics.flush()))),
            self.courier.map(|courier| (Topic::Lineage, aside(move || courier.flush()))),
        ];
        for (topic, done) in flushes.into_iter().flatten() {
            if done.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_err() {
                let cause = format!("it was not done within {LONGEST_FLUSH:?}");
                self.troubles.note(topic, Err(Error::system(cause)));
            }
        }
    }
}

fn aside<T>(flush: impl FnOnce() -> T + Send + 'static) -> mpsc::Receiver<()> {
    let (sender, done) = mpsc::channel();
    std::thread::spawn(move || {
        flush();
        sender.send(())
    });
    done
}
