//! People share a pool of real processes, whose worker declares GPUs that it does not have.

use std::collections::BTreeMap;

use muster_proto::Timestamp;
use serde_json::{Value, json};

use crate::support::*;

/// Runs until it is stopped, and then leaves a checkpoint. From that checkpoint it finishes at once.
pub const RESUMING: &str = "units:
  - id: long
    gpus: 1
    preemptible: true
    run: |
      test -e $MUSTER_CHECKPOINT/saved && exit
      trap 'touch $MUSTER_CHECKPOINT/saved; exit 1' TERM
      echo >> $MARKS/started
      while [ -d $MARKS ]; do sleep 0.05; done";

/// A pool in which each worker declares that many GPUs.
pub fn with_gpus(count: usize) -> Cluster {
    let uuids = Vec::from_iter((0..count).map(|at| format!("GPU-{at}")));
    let card = |uuid| json!({"uuid": uuid, "name": "H100", "memory_mib": 81920});
    let sandbox = Sandbox::new().with("CUDA_VISIBLE_DEVICES", uuids.join(","));
    let file = sandbox.path("gpus.json");
    std::fs::write(&file, Value::from_iter(uuids.iter().map(card)).to_string()).unwrap();
    Cluster::on(sandbox.with("MUSTER_GPU_INVENTORY", file), "30s")
}

fn time_ms(event: &Value) -> i64 {
    let at: Timestamp = event["at"].as_str().unwrap().parse().unwrap();
    at.as_millisecond()
}

#[test]
fn a_flood_of_jobs_gets_no_more_gpu_time_than_one_job() {
    const CARDS: usize = 4;
    let cluster = with_gpus(CARDS);
    let mut owners = BTreeMap::new();
    for (name, jobs, seconds) in [("flood", 8, 0.3), ("ada", 1, 0.2), ("bob", 1, 0.4)] {
        let token = cluster.new_token(name, "member");
        for _ in 0..jobs {
            let line =
                format!("submit --json --code none --gpus 1 -m n=range(999) -- sleep {seconds}");
            let job = cluster.run_as(&token, &line).exits(0).json()["job"].clone();
            owners.insert(job.to_string(), name);
        }
    }
    let _worker = cluster.worker("w1", "");
    let receipts = wait_for("100 units are done", || {
        Some(cluster.events("receipt")).filter(|receipts| receipts.len() >= 100)
    });

    // Leases are counted from the first grant to the last of those receipts.
    let end = receipts.iter().map(time_ms).max().unwrap();
    let leases = cluster.events("leased");
    let mut gpu_ms = BTreeMap::<&str, i64>::new();
    for lease in &leases {
        let is_its = |it: &&Value| {
            it["receipt"]["job"] == lease["job"] && it["receipt"]["unit"] == lease["unit"]
        };
        let until = receipts.iter().find(is_its).map_or(end, time_ms);
        *gpu_ms.entry(owners[&lease["job"].to_string()]).or_default() +=
            (until - time_ms(lease)).max(0);
    }
    let least = *gpu_ms.values().min().unwrap() as f64;
    let spread = *gpu_ms.values().max().unwrap() as f64 / least - 1.0;
    let busy =
        gpu_ms.values().sum::<i64>() as f64 / (CARDS as i64 * (end - time_ms(&leases[0]))) as f64;
    println!("GPU ms {gpu_ms:?}, spread {spread:.3}, leased {busy:.3}");
    assert!(gpu_ms.len() == 3 && spread < 0.1 && busy > 0.95);
}

#[test]
fn a_newcomer_preempts_and_the_unit_resumes_and_use_outlasts_a_restart() {
    let mut cluster = with_gpus(1);
    let [ada, bob] = ["ada", "bob"].map(|name| cluster.new_token(name, "member"));
    let _worker = cluster.worker("w1", "");
    cluster.ok("quota set ada --gpus 0");
    cluster.write("plan.yaml", RESUMING);
    cluster.run_as(&ada, "submit plan.yaml").exits(0);
    cluster.await_marks("started", 1);
    cluster
        .run_as(&bob, "run --code none --gpus 1 -- true")
        .exits(0);
    cluster.ok("wait j1 --timeout 120s");

    let receipts = Value::from(cluster.events("receipt"));
    assert_eq!(column(&receipts, "/receipt/job"), ["j1", "j2", "j1"]);
    assert_eq!(
        column(&receipts, "/verdict"),
        ["handed_back", "done", "done"]
    );
    assert_eq!(receipts[0]["reason"], "pre-empted for j2 of bob");
    println!(
        "the newcomer waited {} ms",
        receipts[1]["times"]["waited_ms"]
    );

    let recent_hours = |cluster: &Cluster| {
        cluster.json("quota list")[0]["recent_gpu_hours"]
            .as_f64()
            .unwrap()
    };
    let before = recent_hours(&cluster);
    cluster.restart_coordinator();
    assert!((recent_hours(&cluster) / before - 1.0).abs() < 0.02);
    cluster.ok("verify");
}

#[test]
fn only_an_admin_sets_quotas_and_they_refuse_what_they_never_allow() {
    let cluster = Cluster::new();
    let ada = cluster.new_token("ada", "member");
    cluster.ok("quota list").says("no quota is set");
    cluster
        .run_as(&ada, "submit --code none --gpus 4 --priority 9 -- true")
        .exits(0);
    cluster.run_as(&ada, "quota set ada --weight 9").exits(6);
    cluster
        .ok("quota set --default --gpus 2 --max-priority -1")
        .says("j1: units that ask for 4 GPUs wait");
    cluster.run_as(&ada, "quota remove --default").exits(6);
    cluster.ok("quota set ada --max-priority 1");
    cluster
        .ok("quota set ada --weight 0.5")
        .says("2 GPUs, priority up to 1, weight 0.5");
    cluster
        .ok("quota set adda --gpus 1")
        .says("there is no token `adda`");
    for line in [
        "quota set ada",
        "quota set --gpus 1",
        "quota set ada --default --gpus 1",
        "quota set ada --weight nan",
        "quota remove bob",
    ] {
        cluster.run(line).exits(2);
    }
    let misspelt = cluster.call_as(
        &cluster.token(),
        "POST",
        "/api/v1/quotas",
        r#"{"ownr": "ada", "gpus": 0}"#,
    );
    assert_has(&misspelt.1, "did you mean `owner`");

    cluster
        .run_as(&ada, "submit --code none --priority 2 -- true")
        .exits(6)
        .says("allows up to 1");
    cluster
        .run_as(&ada, "submit --code none --gpus 3 -- true")
        .exits(6)
        .says("preemptible");
    cluster
        .run_as(&ada, "submit --code none --gpus 3 --preemptible -- true")
        .exits(0);
    let rows = cluster.run_as(&ada, "quota list --json").exits(0).json();
    assert_eq!(column(&rows, "/owner"), ["null", "ada", "adda"]);
    assert_eq!(column(&rows, "/gpus"), ["2", "2", "1"]);
    cluster
        .ok("quota remove ada")
        .says("so the default holds: 2 GPUs");
    assert_eq!(cluster.events("quota_set").len(), 4);
    assert_eq!(cluster.events("quota_removed")[0]["owner"], "ada");
}
