//! A run as one trace, with a span for each step.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{
    Span, SpanBuilder, SpanContext, Status, TraceContextExt, TracerProvider,
};
use opentelemetry::{Array, Context, KeyValue, StringValue, Value};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;

use super::openlineage;
use crate::lineage::Dataset;
use crate::run::{Interval, Report, ResourceReport, Stage, Step, TableReport};

pub fn send(
    provider: &SdkTracerProvider,
    report: &Report,
    traceparent: Option<&str>,
) -> SpanContext {
    let tracer = provider.tracer("freshet");
    let start =
        |name: String, time: &Interval, attributes, error: Option<&String>, parent: &Context| {
            let builder = SpanBuilder::from_name(name).with_start_time(time.started_at);
            let mut span =
                builder.with_attributes::<Vec<_>>(attributes).start_with_context(&tracer, parent);
            span.set_status(error.map_or(Status::Ok, |cause| Status::error(cause.clone())));
            span
        };
    let carrier = HashMap::<_, _>::from_iter(
        traceparent.map(|value| ("traceparent".to_owned(), value.to_owned())),
    );
    let (caller, cause) = (
        TraceContextPropagator::new().extract(&carrier),
        report.error.as_ref().map(|error| &error.cause),
    );
    let run = caller.with_span(start(
        format!("run {}", report.job),
        &report.time,
        of_run(report),
        cause,
        &caller,
    ));
    for step in &report.steps {
        let name = step
            .subject
            .as_ref()
            .map_or(step.stage.to_string(), |subject| format!("{} {subject}", step.stage));
        start(name, &step.time, of_step(report, step), step.error.as_ref(), &run)
            .end_with_timestamp(step.time.ended_at.into());
    }
    run.span().end_with_timestamp(report.time.ended_at.into());
    run.span().span_context().clone()
}

fn of_run(report: &Report) -> Vec<KeyValue> {
    let mut attributes = vec![
        KeyValue::new("freshet.job", report.job.clone()),
        KeyValue::new("freshet.trigger", report.trigger.to_string()),
        KeyValue::new("freshet.status", report.status.to_string()),
        KeyValue::new("freshet.rows", report.rows() as i64),
        KeyValue::new("openlineage.run.id", report.run_id.clone()),
        KeyValue::new("openlineage.job.namespace", openlineage::namespace()),
        KeyValue::new("openlineage.job.name", report.job.clone()),
        KeyValue::new(
            "openlineage.inputs",
            texts(report.inputs_read().map(|input| &input.dataset)),
        ),
        KeyValue::new(
            "openlineage.outputs",
            texts(report.tables.iter().map(|table| Dataset::at(&table.url))),
        ),
    ];
    attributes
        .extend(report.load_id.clone().map(|load_id| KeyValue::new("freshet.load_id", load_id)));
    attributes
}

fn of_step(report: &Report, step: &Step) -> Vec<KeyValue> {
    let is_subject = |name: &String| step.error.is_none() && step.subject.as_ref() == Some(name);
    let attributes = match step.stage {
        Stage::Extract => {
            report.resources.iter().find(|read| is_subject(&read.name)).map(of_resource)
        }
        Stage::Commit => report
            .tables
            .iter()
            .find(|table| is_subject(&table.name) && table.time.started_at == step.time.started_at)
            .map(of_table),
        _ => None,
    };
    attributes.unwrap_or_default()
}

fn of_resource(resource: &ResourceReport) -> Vec<KeyValue> {
    vec![
        KeyValue::new("freshet.file_count", resource.file_count as i64),
        KeyValue::new("freshet.files", texts(&resource.files)),
        KeyValue::new("freshet.bytes", resource.bytes as i64),
        KeyValue::new("freshet.rows", resource.rows as i64),
    ]
}

fn of_table(table: &TableReport) -> Vec<KeyValue> {
    vec![
        KeyValue::new("freshet.table", table.url.clone()),
        KeyValue::new("freshet.write_disposition", table.write_disposition.to_string()),
        KeyValue::new("freshet.rows", table.rows as i64),
        KeyValue::new("freshet.bytes", table.bytes as i64),
        KeyValue::new("freshet.version", table.version as i64),
        KeyValue::new("freshet.attempts", i64::from(table.attempts)),
        KeyValue::new(
            "freshet.added_columns",
            texts(table.added_columns.iter().map(|column| &column.name)),
        ),
    ]
}

fn texts(values: impl IntoIterator<Item = impl ToString>) -> Value {
    Value::Array(Array::String(
        values.into_iter().map(|value| StringValue::from(value.to_string())).collect(),
    ))
}
