//! Tests the OpenTelemetry traces that a pool exports, by decoding them as a collector would. It also tests logs in
//! JSON.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use crate::support::*;

/// Each with the name of its service.
type Spans = Vec<(String, Span)>;

pub struct Collector {
    port: u16,
    spans: Arc<Mutex<Spans>>,
}

fn attribute(all: &[KeyValue], key: &str) -> String {
    match all
        .iter()
        .find(|it| it.key == key)
        .and_then(|it| it.value.clone()?.value)
    {
        Some(any_value::Value::StringValue(text)) => text,
        Some(any_value::Value::IntValue(number)) => number.to_string(),
        _ => String::new(),
    }
}

fn receive(stream: TcpStream, spans: &Mutex<Spans>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let head: Vec<String> = reader
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let header = |name: &str| {
            head.iter()
                .find_map(|line| Some(line.to_lowercase().strip_prefix(name)?.trim().to_owned()))
        };
        let mut body = vec![0; header("content-length:")?.parse().unwrap()];
        reader.read_exact(&mut body).ok()?;
        assert_eq!(head[0], "POST /v1/traces HTTP/1.1");
        assert_eq!(
            [header("content-type:")?, header("x-team:")?],
            ["application/x-protobuf", "vision"]
        );
        for of_process in ExportTraceServiceRequest::decode(&body[..])
            .unwrap()
            .resource_spans
        {
            let service = attribute(&of_process.resource.unwrap().attributes, "service.name");
            let own = of_process
                .scope_spans
                .into_iter()
                .flat_map(|scope| scope.spans);
            spans
                .lock()
                .unwrap()
                .extend(own.map(|span| (service.clone(), span)));
        }
        reader
            .get_mut()
            .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
            .ok()?;
    }
}

impl Collector {
    pub fn start() -> Collector {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let collector = Collector {
            port: listener.local_addr().unwrap().port(),
            spans: Arc::default(),
        };
        let spans = collector.spans.clone();
        std::thread::spawn(move || {
            for (stream, spans) in listener.incoming().flatten().zip(std::iter::repeat(spans)) {
                std::thread::spawn(move || receive(stream, &spans));
            }
        });
        collector
    }

    /// One whose processes all export to it.
    pub fn sandbox(&self) -> Sandbox {
        exporting_to(crate::with_tools(), self.port)
    }

    /// A span that was delivered twice counts once.
    pub fn spans(&self) -> Spans {
        let all = self.spans.lock().unwrap();
        all.iter()
            .map(|it| (&it.1.span_id, it))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .cloned()
            .collect()
    }

    pub fn named(&self, name: &str) -> Vec<Span> {
        self.spans()
            .into_iter()
            .map(|(_, span)| span)
            .filter(|span| span.name == name)
            .collect()
    }
}

fn exporting_to(sandbox: Sandbox, port: u16) -> Sandbox {
    let sandbox = sandbox
        .with(
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            format!("http://127.0.0.1:{port}"),
        )
        .with("NO_PROXY", "*");
    sandbox
        .with("OTEL_EXPORTER_OTLP_HEADERS", "x-team=vision")
        .with("OTEL_BSP_SCHEDULE_DELAY", "100")
}

#[test]
fn a_job_is_one_connected_trace_across_four_programs_and_a_restart() {
    let collector = Collector::start();
    let mut cluster = Cluster::on(collector.sandbox(), "30s");
    let _workers = [
        cluster.worker("w1", "--types run"),
        cluster.worker("w2", "--except-types run"),
    ];
    cluster.write(
        "traced.py",
        cluster.read(format!("{ROOT}/examples/tracing/train.py")),
    );
    cluster.submit(&format!(
        "units:
          - {{id: first, retries: 1, run: 'test $MUSTER_ATTEMPT = 2 && echo >> $MARKS/runs && {GATE}'}}
          - {{id: second, type: eval, needs: [first], run: python3 traced.py}}"
    ));
    cluster.await_marks("runs", 1);
    cluster.restart_coordinator();
    cluster.open_gate();
    cluster.wait(0);

    let paths = || {
        let spans = collector.spans();
        let parent = |span: &Span| {
            spans
                .iter()
                .map(|(_, it)| it)
                .find(|it| it.span_id == span.parent_span_id)
        };
        let path = |(service, span): &(String, Span)| {
            let line: Vec<&Span> = std::iter::successors(Some(span), |it| parent(it)).collect();
            format!(
                "{service}: {}",
                line.iter()
                    .rev()
                    .map(|it| &it.name[..])
                    .collect::<Vec<_>>()
                    .join("/")
            )
        };
        spans
            .iter()
            .map(path)
            .fold(BTreeMap::new(), |mut counts, path| {
                *counts.entry(path).or_insert(0) += 1;
                counts
            })
    };
    let mut expected = BTreeMap::from([
        ("muster-cli: submit".to_owned(), 1),
        ("muster-coordinator: submit/job".to_owned(), 1),
        ("muster-coordinator: submit/job/attempt".to_owned(), 3),
        (
            "muster-coordinator: submit/job/attempt/waiting".to_owned(),
            3,
        ),
        ("train: submit/job/attempt/execute/epoch".to_owned(), 3),
    ]);
    expected.extend(
        ["claim", "fetch", "setup", "execute", "upload", "commit"]
            .map(|it| (format!("muster-worker: submit/job/attempt/{it}"), 3)),
    );
    wait_until("every span has come", || {
        collector.spans().len() >= expected.values().sum()
    });
    assert_eq!(paths(), expected);

    let trace = cluster.json("status last")["trace"]["id"].clone();
    for (_, span) in collector.spans() {
        assert_eq!(
            trace,
            span.trace_id
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect::<String>()
        );
        assert!(span.start_time_unix_nano <= span.end_time_unix_nano);
    }
    let failed: Vec<_> = collector
        .named("attempt")
        .into_iter()
        .filter(|it| it.status.as_ref().is_some_and(|it| it.code == 2))
        .collect();
    let [failed] = &failed[..] else {
        panic!("{failed:?}")
    };
    assert_eq!(
        ["muster.unit", "muster.attempt", "muster.worker"]
            .map(|key| attribute(&failed.attributes, key)),
        ["first", "1", "w1"]
    );
}

#[test]
fn a_trace_continues_that_of_the_caller_and_keeps_to_its_sampling() {
    let collector = Collector::start();
    let pool = collector.sandbox();
    let context = |flags: &str| format!("00-{}-{}-{flags}", "ab".repeat(16), "cd".repeat(8));
    let run = |name: &str, value: &str| {
        Ran::of(
            pool.command("run --code none -- printenv TRACEPARENT")
                .env(name, value),
        )
        .exits(0)
        .out
    };
    assert_has(&run("TRACEPARENT", &context("00")), "-00\n");
    assert_has(&run("OTEL_TRACES_SAMPLER", "always_off"), "-00\n");
    assert_has(&run("TRACEPARENT", &context("01")), &"ab".repeat(16));
    wait_until("its spans have come", || {
        ["submit", "job", "commit"]
            .iter()
            .all(|name| !collector.named(name).is_empty())
    });
    assert_eq!(collector.named("submit")[0].parent_span_id, [0xcd; 8]);
    assert!(
        collector
            .spans()
            .iter()
            .all(|(_, span)| attribute(&span.attributes, "muster.job") == "j3")
    );
}

#[test]
fn a_collector_that_never_answers_holds_up_nothing() {
    // Were anything to wait for it, that would outlast the test's deadline.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let pool = exporting_to(Sandbox::new(), silent.local_addr().unwrap().port())
        .with("OTEL_EXPORTER_OTLP_TIMEOUT", "600000");
    pool.finish("units: [{id: a, matrix: {n: range(400)}, run: 'true'}]");
    pool.ok("stop");
    Ran::of(
        pool.command("run -- true")
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
    )
    .exits(0)
    .says("http/protobuf");
}

#[test]
fn logs_are_json_on_request() {
    let cluster = Cluster::on(Sandbox::new().with("MUSTER_LOG_FORMAT", "json"), "30s");
    let _worker = cluster.worker("w1", "");
    for (log, words) in [
        ("../coordinator.log", "serving the pool"),
        ("../w1.log", "joined as w1"),
    ] {
        wait_until("it has logged", || {
            cluster.read(log).contains(words) && cluster.read(log).ends_with('\n')
        });
        for line in cluster.read(log).lines() {
            let line: serde_json::Value = serde_json::from_str(line).unwrap();
            assert!(
                ["timestamp", "level", "message"]
                    .iter()
                    .all(|key| line[key].is_string()),
                "{line}"
            );
        }
    }
}
