//! A run's trace, as an OTLP collector receives it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use crate::support::{Project, Ran, records};

fn run_with_collector(project: &Project) -> (Ran, Vec<Span>) {
    let collector = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = project.command("run job");
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.local_addr().unwrap()));
    let received = std::thread::spawn(move || {
        let mut request = BufReader::new(collector.accept().unwrap().0);
        let head: Vec<String> = request
            .by_ref()
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        assert!(head[0].starts_with("POST /v1/traces"));
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        request.read_exact(&mut body).unwrap();
        request.into_inner().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
        ExportTraceServiceRequest::decode(&body[..]).unwrap()
    });
    let ran = Ran::from(command.output().unwrap());
    assert!(!ran.stderr.contains("collector"), "{}", ran.stderr);
    (ran, received.join().unwrap().resource_spans.remove(0).scope_spans.remove(0).spans)
}

fn attribute(span: &Span, key: &str) -> String {
    format!("{:?}", span.attributes.iter().find(|attribute| attribute.key == key).unwrap())
}

#[test]
fn a_run_is_one_trace_with_its_inputs_and_outputs() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", records([1]));
    let (ran, spans) = run_with_collector(&project);
    ran.succeeds();
    let [extract, commit, run] = &spans[..] else { panic!("{spans:?}") };
    assert_eq!(
        [&run.name, &extract.name, &commit.name],
        ["run job", "extract rows", "commit rows"]
    );
    assert!(
        [extract, commit]
            .iter()
            .all(|span| span.trace_id == run.trace_id && span.parent_span_id == run.span_id)
    );
    assert!(attribute(run, "freshet.inputs").contains("a.jsonl"));
    assert!(attribute(run, "freshet.outputs").contains("lake/bronze/rows"));
}

#[test]
fn a_failed_run_has_its_cause_in_the_trace() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", "{]\n");
    let (ran, spans) = run_with_collector(&project);
    ran.fails(1, &[]);
    assert!(spans.last().unwrap().status.as_ref().unwrap().message.contains("a.jsonl, line 1"));
}

#[test]
fn a_dead_collector_does_not_fail_the_run() {
    let project = Project::with_resource("glob = '*'");
    project.land("a.jsonl", records([1]));
    let collector = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", collector.local_addr().unwrap());
    std::thread::spawn(move || collector.incoming().for_each(drop));
    let ran = Ran::from(
        project.command("run job").env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).output().unwrap(),
    );
    assert!(ran.succeeds().stderr.contains("collector did not take the trace"));
    assert_eq!(project.ids("rows"), [1]);
}
