//! Runs as an OTLP collector receives them.

use std::net::TcpListener;

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use crate::support::daemon::Daemon;
use crate::support::receiver::Receiver;
use crate::support::store::Kind;
use crate::support::{Project, records};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

fn decoded<T: Message + Default>(collector: &Receiver, path: &str) -> Vec<T> {
    collector.bodies(path).into_iter().map(|body| T::decode(body).unwrap()).collect()
}

fn spans(collector: &Receiver) -> Vec<Span> {
    let requests = decoded::<ExportTraceServiceRequest>(collector, "/v1/traces").into_iter();
    requests
        .flat_map(|request| request.resource_spans)
        .flat_map(|spans| spans.scope_spans)
        .flat_map(|scope| scope.spans)
        .collect()
}

fn attribute(span: &Span, key: &str) -> String {
    format!("{:?}", span.attributes.iter().find(|attribute| attribute.key == key).unwrap())
}

#[test]
fn a_run_that_the_daemon_submits_to_spark_is_one_run_and_one_trace() {
    let (project, collector) = (Project::empty(), Receiver::start());
    let submit = r#"['sh', '-c', '"$1" -C "$2" shards work "$3" 0 --every 1']"#;
    let engine = format!("engine = 'spark'\nspark = {{ shards = 3, submit = {submit} }}");
    project.set_job("job", &format!("{engine}\ntrigger.watch = true\nresources.rows.glob = '*'"));
    project.land("a.jsonl", records(0..30));
    let daemon = Daemon::with(&project, &[(ENDPOINT, &collector.url)]);
    assert_eq!(daemon.await_runs("job", 1)[0]["status"], "loaded");
    daemon.stop();

    let spans = spans(&collector);
    let trace = &spans.iter().find(|span| span.name == "workers").unwrap().trace_id;
    let own =
        Vec::from_iter(spans.iter().filter(|span| span.trace_id == *trace).map(|span| &*span.name));
    assert!(
        own.ends_with(&["workers", "fetch rows", "extract rows", "seal", "commit rows", "run job"]),
        "{own:?}"
    );
    assert_eq!(project.ids("rows"), Vec::from_iter(0..30));
}

#[test]
fn a_run_is_one_trace_in_that_of_its_caller_with_its_logs_and_metrics() {
    let (project, collector) = (Project::on(Kind::OneLake), Receiver::start());
    project.set_job("job", "resources.rows.glob = '*'");
    project.land("a.jsonl", records([1, 2, 3]));
    let caller = format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8));
    let report = project
        .freshet_with("run job --json", &[(ENDPOINT, &collector.url), ("TRACEPARENT", &caller)])
        .succeeds()
        .json();

    let spans = spans(&collector);
    let (run, steps) = spans.split_last().unwrap();
    assert_eq!(
        Vec::from_iter(spans.iter().map(|span| &span.name)),
        [
            "connect",
            "recover",
            "fetch rows",
            "extract rows",
            "seal",
            "commit rows",
            "shortcut rows",
            "refresh_sql",
            "run job"
        ]
    );
    assert_eq!((&run.trace_id[..], &run.parent_span_id[..]), (&[0xab; 16][..], &[0xcd; 8][..]));
    assert!(
        steps
            .iter()
            .all(|span| span.trace_id == run.trace_id && span.parent_span_id == run.span_id)
    );
    assert!(attribute(run, "openlineage.run.id").contains(report["run_id"].as_str().unwrap()));
    assert!(attribute(run, "openlineage.inputs").contains("/landing"));
    assert!(attribute(run, "openlineage.outputs").contains("lake/bronze/rows"));
    assert!(attribute(&steps[3], "freshet.files").contains("a.jsonl"));
    assert!(attribute(&steps[5], "freshet.rows").contains("IntValue(3)"));

    let logs = decoded::<ExportLogsServiceRequest>(&collector, "/v1/logs").pop().unwrap();
    let last = logs.resource_logs[0].scope_logs[0].log_records.last().unwrap();
    assert!(format!("{:?}", last.body).contains("Loaded 3 rows") && last.span_id == run.span_id);
    let metrics = decoded::<ExportMetricsServiceRequest>(&collector, "/v1/metrics").pop().unwrap();
    let rows = metrics.resource_metrics[0].scope_metrics[0]
        .metrics
        .iter()
        .find(|metric| metric.name == "freshet.rows");
    assert!(format!("{rows:?}").contains("AsInt(3)"));
}

#[test]
fn retries_and_failures_are_spans_with_their_causes() {
    let (project, collector) = (Project::with_resource("glob = '*'"), Receiver::start());
    let mut retries = 0;
    for id in 0..8 {
        project.land(&format!("{id}.jsonl"), records([id]));
        let variables = [(ENDPOINT, &*collector.url), ("FRESHET_STORE", &format!("flaky {id}"))];
        retries += project.freshet_with("run job --json", &variables).succeeds().json()["retries"]
            .as_u64()
            .unwrap();
    }
    assert!(
        retries > 0
            && spans(&collector).iter().filter(|span| span.name == "retry").count()
                == retries as usize
    );
    project.land("bad.jsonl", "{\n");
    project.freshet_with("run job", &[(ENDPOINT, &collector.url)]).fails(1, &[]);
    let failed = spans(&collector)
        .into_iter()
        .filter(|span| span.status.as_ref().unwrap().message.contains("bad.jsonl, line 1"));
    assert_eq!(Vec::from_iter(failed.map(|span| span.name)), ["extract rows", "run job"]);
}

#[test]
fn a_daemon_sends_what_it_has_when_it_stops() {
    let (project, collector) =
        (Project::with_resource("glob = '*'\n[trigger]\nwatch = true"), Receiver::start());
    project.land("a.jsonl", records([1]));
    let daemon =
        Daemon::with(&project, &[(ENDPOINT, &collector.url), ("OTEL_LOGS_EXPORTER", "none")]);
    daemon.await_log("Loaded 1 row");
    daemon.stop();
    assert_eq!(spans(&collector).last().unwrap().name, "run job");
    assert_eq!(["/v1/metrics", "/v1/logs"].map(|path| collector.bodies(path).len()), [1, 0]);
}

#[test]
fn a_collector_that_never_answers_fails_no_load() {
    let (project, silent) =
        (Project::with_resource("glob = '*'"), TcpListener::bind("127.0.0.1:0").unwrap());
    project.land("a.jsonl", records([1]));
    let url = format!("http://{}", silent.local_addr().unwrap());
    project
        .freshet_with("run job", &[(ENDPOINT, &url), ("OPENLINEAGE_URL", &url)])
        .warns(&["did not take everything", "wait for a later run"]);
    assert_eq!(project.ids("rows"), [1]);
}
