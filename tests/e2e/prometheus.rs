//! Tests that a real Prometheus can scrape the pool with the configuration in `deploy`, and that every Grafana
//! query there returns data. The metrics of units are tested in `curves.rs` and `trackers.rs`.

use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;

use crate::nvml::with_cards;
use crate::support::*;

const TOKEN: &str = "only-for-the-metrics";

fn query(prometheus: &Port, expression: &str) -> Vec<f64> {
    let encoded: String = expression
        .bytes()
        .map(|byte| format!("%{byte:02x}"))
        .collect();
    let (status, body) = http(
        prometheus,
        "GET",
        &format!("/api/v1/query?query={encoded}"),
        &[],
        "",
    );
    assert!(status == 200 || status == 503, "{expression}: {body}");
    let results = serde_json::from_str::<Value>(&body).map_or(Vec::new(), |body| {
        column(&body["data"]["result"], "/value/1")
    });
    results.iter().map(|value| value.parse().unwrap()).collect()
}

#[test]
fn prometheus_scrapes_the_pool_and_every_grafana_query_returns_data() {
    let pool = with_cards("GPU-aaaa 81920 1 -1\n");
    let [api, nats, port] = [(); 3].map(|()| Port::free());
    pool.write("../token", TOKEN);
    let _coordinator = pool.serve(&format!(
        "--listen 127.0.0.1:{} --nats-listen 127.0.0.1:{} --lease 2s --metrics-token-file ../token",
        api.0, nats.0
    ));
    let status_of = |path| {
        http(
            &api,
            "GET",
            path,
            &[("authorization", &format!("Bearer {TOKEN}"))],
            "",
        )
        .0
    };
    assert_eq!(
        [status_of("/metrics"), status_of("/api/v1/jobs")],
        [200, 401]
    );

    let config = pool
        .read(format!("{ROOT}/deploy/prometheus.yml"))
        .replace("5s", "1s");
    let config = config
        .replace("/run/muster/metrics/", "")
        .replace("coordinator:7420", &format!("127.0.0.1:{}", api.0));
    pool.write("../prometheus.yml", config);
    let mut command = Command::new("prometheus");
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        &format!("--web.listen-address=127.0.0.1:{}", port.0),
    ]);
    let _prometheus = Process::start(
        command.current_dir(pool.path("")),
        &pool.path("prometheus.txt"),
    );

    let worker = |name: &str, flags: &str| {
        pool.join(
            name,
            &mut pool.elsewhere(
                name,
                &format!("worker --join @../home/pool/nats-url --name {name} {flags}"),
            ),
        )
    };
    let _kept = worker("w1", "--types run");
    let mut lost = worker("w2", "--types doomed");
    pool.submit(&format!(
        "units:
          - {{id: long, vram: 10GiB, run: 'mib=4096; . ./use.sh; {GATE}'}}
          - {{id: doomed, type: doomed, run: 'echo >> $MARKS/runs; {GATE}'}}
          - {{id: short, cpus: 7, matrix: {{n: range(1000)}}, run: 'sleep 0.3'}}"
    ));
    pool.await_marks("runs", 1);
    lost.kill();
    wait_until("Prometheus listens", || {
        TcpStream::connect(("127.0.0.1", port.0)).is_ok()
    });
    for (expression, value) in [
        ("muster_lease_expiries_total", 1),
        (r#"muster_units{type="doomed", state="pending"}"#, 1),
        (r#"muster_workers{state="lost"}"#, 1),
        (
            r#"muster_gpu_memory_promised_bytes{worker="w1", gpu="GPU-aaaa"} / 2^20"#,
            10_240,
        ),
        // The stand-in's driver holds 615 MiB.
        ("muster_gpu_memory_used_bytes / 2^20", 4_096 + 615),
    ] {
        wait_until(expression, || {
            query(&port, expression) == [f64::from(value)]
        });
    }

    let board: Value =
        serde_json::from_str(&pool.read(format!("{ROOT}/deploy/grafana/dashboards/muster.json")))
            .unwrap();
    let expressions: Vec<String> = board["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| column(&panel["targets"], "/expr"))
        .collect();
    assert!(expressions.len() > 15);
    for expression in expressions.iter().map(|it| {
        it.replace("$__rate_interval", "1m")
            .replace("$__range", "1h")
    }) {
        wait_until(&expression, || {
            query(&port, &expression)
                .iter()
                .any(|value| value.is_finite())
        });
    }
}
