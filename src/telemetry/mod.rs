//! Sends each run's report as one OpenTelemetry trace, set up by the standard `OTEL_*` variables.

use opentelemetry::trace::{Span, SpanBuilder, Status, TraceContextExt, TracerProvider};
use opentelemetry::{Array, Context, KeyValue, StringValue, Value};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;

use crate::error::{At, Error, Result};
use crate::run::{Interval, Report};

/// Does nothing unless an endpoint is set. Make and shut it down outside the async runtime.
#[derive(Clone)]
pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let has_endpoint = variable("OTEL_EXPORTER_OTLP_ENDPOINT")
            .or(variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))
            .is_some();
        if !has_endpoint
            || variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
        {
            return Ok(Self(None));
        }
        let exporter = SpanExporter::builder()
            .with_http()
            .build()
            .map_err(Error::usage)
            .at("OTEL_EXPORTER_OTLP_*")?;
        let mut resource = Resource::builder()
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        let is_named = variable("OTEL_RESOURCE_ATTRIBUTES")
            .is_some_and(|attributes| attributes.contains("service.name="));
        if !is_named && variable("OTEL_SERVICE_NAME").is_none() {
            resource = resource.with_service_name("freshet");
        }
        Ok(Self(Some(
            SdkTracerProvider::builder()
                .with_resource(resource.build())
                .with_batch_exporter(exporter)
                .build(),
        )))
    }

    /// Queues the trace and returns at once.
    pub fn send(&self, report: &Report) {
        let Some(provider) = &self.0 else { return };
        let tracer = provider.tracer("freshet");
        let span = |name: String, time: &Interval, attributes: Vec<KeyValue>, parent: &Context| {
            let builder = SpanBuilder::from_name(name)
                .with_start_time(time.started_at)
                .with_attributes(attributes);
            builder.start_with_context(&tracer, parent)
        };
        let run = Context::new().with_span(span(
            format!("run {}", report.job),
            &report.time,
            run_attributes(report),
            &Context::new(),
        ));
        for resource in &report.resources {
            let attributes = vec![
                KeyValue::new("freshet.resource", resource.name.clone()),
                KeyValue::new("freshet.file_count", resource.file_count as i64),
                KeyValue::new("freshet.bytes", resource.bytes as i64),
                KeyValue::new("freshet.files", texts(resource.files.iter().cloned())),
            ];
            span(format!("extract {}", resource.name), &resource.time, attributes, &run)
                .end_with_timestamp(resource.time.ended_at.into());
        }
        for table in &report.tables {
            let attributes = vec![
                KeyValue::new("freshet.table", table.url.clone()),
                KeyValue::new("freshet.write_disposition", table.write_disposition.to_string()),
                KeyValue::new("freshet.rows", table.rows as i64),
                KeyValue::new("freshet.bytes", table.bytes as i64),
                KeyValue::new("freshet.version", table.version as i64),
                KeyValue::new("freshet.attempts", i64::from(table.attempts)),
                KeyValue::new(
                    "freshet.added_columns",
                    texts(table.added_columns.iter().map(|column| column.name.clone())),
                ),
            ];
            span(format!("commit {}", table.name), &table.time, attributes, &run)
                .end_with_timestamp(table.time.ended_at.into());
        }
        run.span().set_status(
            report.error.as_ref().map_or(Status::Ok, |error| Status::error(error.cause.clone())),
        );
        run.span().end_with_timestamp(report.time.ended_at.into());
    }

    /// Sends what is queued, waiting a few seconds at most. False if that failed.
    pub fn shut_down(&self) -> bool {
        self.0
            .as_ref()
            .is_none_or(|provider| provider.force_flush().is_ok() && provider.shutdown().is_ok())
    }
}

fn run_attributes(report: &Report) -> Vec<KeyValue> {
    let files = report.resources.iter().flat_map(|resource| &resource.files);
    let mut attributes = vec![
        KeyValue::new("freshet.job", report.job.clone()),
        KeyValue::new("freshet.run_id", report.run_id.clone()),
        KeyValue::new("freshet.trigger", report.trigger.to_string()),
        KeyValue::new("freshet.status", report.status.to_string()),
        KeyValue::new("freshet.rows", report.rows() as i64),
        KeyValue::new("freshet.source", report.source.clone()),
        KeyValue::new("freshet.inputs", texts(files.cloned())),
        KeyValue::new(
            "freshet.outputs",
            texts(report.tables.iter().map(|table| table.url.clone())),
        ),
    ];
    attributes
        .extend(report.load_id.clone().map(|load_id| KeyValue::new("freshet.load_id", load_id)));
    attributes
}

fn texts(values: impl Iterator<Item = String>) -> Value {
    Value::Array(Array::String(values.map(StringValue::from).collect()))
}
