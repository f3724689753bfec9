//! `muster usage`, its page, and the call about a GPU that is held and not used.

use serde_json::{Value, json};

use crate::nvml::with_cards;
use crate::support::*;

const TWO_CARDS: &str = "GPU-aaaa 81920 1 -1\nGPU-bbbb 81920 2 -1\n";

fn submit_as(cluster: &Cluster, token: &str, plan: Value) {
    cluster.write("plan.yaml", plan.to_string());
    cluster.run_as(token, "submit plan.yaml").exits(0);
}

fn row_of<'a>(report: &'a Value, owner: &str) -> &'a Value {
    let mut rows = report["rows"].as_array().unwrap().iter();
    rows.find(|row| row["owner"] == owner).unwrap()
}

#[test]
fn usage_gives_each_owners_figures_in_a_table_as_json_and_on_a_page() {
    let mut cluster = Cluster::on(with_cards(TWO_CARDS), "6s");
    let _worker = cluster.worker("w1", "");
    let [ada, bob, eve] = ["ada", "bob", "eve"].map(|name| cluster.new_token(name, "member"));
    cluster.ok("usage").says("nothing has run since");

    let run = format!("mib=9000; load=60; . ./use.sh; {GATE}");
    let name = "<img src=x onerror=alert(1)>";
    let plan = json!({"name": name, "units": [{"id": "a", "gpus": 1, "run": run}]});
    submit_as(&cluster, &ada, plan);
    let plan = json!({"units": [{"id": "a", "vram": "20GiB", "run": GATE}]});
    submit_as(&cluster, &bob, plan);
    let plan = json!({"units": [{"id": "a", "run": "true"}]});
    submit_as(&cluster, &eve, plan);
    cluster.ok("wait j3");
    let report = wait_for("a running attempt is measured", || {
        let report = cluster.json("usage");
        let ada = row_of(&report, "ada");
        let is_measured = ada["gpu_busy_percent"].as_f64() > Some(30.0)
            && ada["energy_kwh"].as_f64() > Some(0.0)
            && row_of(&report, "bob")["gpu_busy_percent"] == 0.0;
        is_measured.then_some(report)
    });
    assert_eq!(row_of(&report, "ada")["running"], 1);
    assert_eq!(row_of(&report, "ada")["cpu_hours"], Value::Null);
    assert_eq!(row_of(&report, "eve")["gpu_busy_percent"], Value::Null);
    cluster
        .ok("usage")
        .says("not measured")
        .says("the CPU time of 2 running attempts is not counted yet");

    let mut browser = crate::dashboard::open(&cluster);
    browser.click("nav a", "Usage");
    browser.await_texts(".usage td:first-child", &["ada", "bob", "eve"]);
    assert_eq!(browser.texts(".usage td:nth-child(4)")[1..], ["0%", "–"]);
    assert_eq!(browser.texts(".usage td:nth-child(5)")[0], "not measured");
    browser.prefer("light");
    browser.screenshot("usage");
    browser.choose("by", "job");
    browser.await_text(".usage a.job", name);
    browser.prefer("dark");
    browser.screenshot("usage-dark");
    browser.choose("by", "worker");
    browser.choose("since", "24h");
    browser.reload();
    browser.await_texts(".usage td:first-child", &["w1"]);
    crate::dashboard::visit(&mut browser, "usage?since=soon");
    browser.await_text(".banner", "`soon` is neither a span nor a time");
    drop(browser);

    cluster.open_gate();
    cluster.ok("wait j1");
    cluster.ok("wait j2");
    let report = cluster.json("usage --by job");
    for (owner, job, share) in [("ada", "j1", 1.0), ("bob", "j2", 0.25)] {
        let row = row_of(&report, owner);
        let receipt = cluster.json(&format!("receipt {job} a"));
        let gpu = &receipt["gpus"][0];
        for (field, scale, recorded) in [
            ("gpu_hours", 3.6e6 / share, &receipt["times"]["leased_ms"]),
            ("gpu_busy_percent", 1.0, &gpu["utilisation"]),
            ("cpu_hours", 3.6e6, &receipt["cpu_ms"]),
            ("energy_kwh", 3.6e6, &gpu["energy_joules"]),
        ] {
            let difference = row[field].as_f64().unwrap() * scale - recorded.as_f64().unwrap();
            assert!(difference.abs() < 0.01, "{field} of {row}, for {receipt}");
        }
    }
    cluster.restart_coordinator();
    assert_eq!(cluster.json("usage --by job")["rows"], report["rows"]);
    let later = format!("usage --since {}", report["until"].as_str().unwrap());
    assert_eq!(cluster.json(&later)["rows"], json!([]));

    let viewer = cluster.new_token("vic", "read-only");
    cluster.run_as(&viewer, "usage").exits(0).says("ada");
    for (line, words) in [
        ("usage --by ownr", "did you mean `owner`?"),
        ("usage --since 7", "such as 12h or 7d"),
        ("usage --since 2999-01-01", "in the future"),
    ] {
        cluster.run(line).exits(2).says(words);
    }
    let (status, _) = cluster.call_as(&viewer, "GET", "/api/v1/usage?by=card", "");
    assert_eq!(status, 400);
}

#[test]
fn a_unit_that_does_not_use_its_gpu_notifies_once_until_it_works() {
    let server = Server::start(|_, _| response("200 OK", ""));
    let cluster = Cluster::on(with_cards("GPU-aaaa 81920 1 -1\n"), "6s");
    let _worker = cluster.worker("w1", "");
    // A neighbour keeps the card busy all the time.
    let busy = "mib=9000; load=80; . ./use.sh; while [ -d $MARKS ]; do sleep 0.2; done";
    cluster.submit(&json!({"units": [{"id": "busy", "vram": "20GiB", "run": busy}]}).to_string());
    let run = format!("mib=9000; load=0; . ./use.sh; {GATE}; {busy}");
    let plan = json!({
        "notify": server.url,
        "attention": {"idle_gpu": "1s"},
        "units": [{"id": "lazy", "vram": "20GiB", "run": run}],
    });
    cluster.submit(&plan.to_string());
    let (_, call) = wait_for("the owner is called", || server.requests().pop());
    assert_eq!(call["call"], "idle_gpu");
    assert_has(
        call["text"].as_str().unwrap(),
        "admin's unit lazy has not used its GPU on w1",
    );
    cluster.ok("status j2").says("lazy has not used its GPU");

    cluster.open_gate();
    wait_until("the call ends", || cluster.events("attention").len() == 2);
    assert_eq!(cluster.events("attention")[1]["call"], "gpu_in_use");
    assert_eq!(cluster.json("status j2")["notes"], json!([]));
    assert_eq!(cluster.ok("events --attention").out.lines().count(), 1);
    assert_eq!(server.requests().len(), 1);
}
