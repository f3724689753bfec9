//! Multi-node units, with shell commands as their nodes.

mod torchrun;

use rustix::process::Signal;

use crate::support::*;

/// A cluster with the workers `a` and `b`.
fn two_workers(lease: &'static str) -> (Cluster, [Process; 2]) {
    let cluster = Cluster::on(Sandbox::new().with("MUSTER_ADDRESS", "127.0.0.1"), lease);
    let workers = ["a", "b"].map(|name| cluster.worker(name, ""));
    (cluster, workers)
}

#[test]
fn nodes_find_each_other_and_leave_one_receipt_with_the_logs_and_files_of_all() {
    let (mut cluster, _workers) = two_workers("30s");
    assert_eq!(
        column(&cluster.json("workers"), "/address"),
        ["127.0.0.1"; 2]
    );
    cluster.submit(&format!(
        r#"setup: {{run: 'test $MUSTER_WORKER = a || sleep 1; echo prepared >> $MARKS/order'}}
units:
  - id: t
    nodes: 2
    run: |
      echo "$PET_NNODES $MUSTER_NODES $PET_NPROC_PER_NODE $PET_MASTER_ADDR:$PET_MASTER_PORT $MUSTER_MASTER_ADDR:$MUSTER_MASTER_PORT $GLOO_SOCKET_IFNAME" >> $MARKS/order
      echo "I am $PET_NODE_RANK"
      {GATE}
      echo "METRIC rank=$MUSTER_NODE_RANK"
      cd $MUSTER_OUT; echo $MUSTER_NODE_RANK > both; echo same > same
      for n in $(seq 40); do echo $n > $MUSTER_NODE_RANK-$n; done
  - {{id: after, needs: t, run: cat $MUSTER_IN/t/both $MUSTER_IN/t/node-1/both $MUSTER_IN/t/1-40}}"#
    ));
    let order = cluster.await_marks("order", 4);
    assert_eq!(order[..2], ["prepared"; 2]);
    assert_eq!(order[2], order[3]);
    assert!(
        order[2].starts_with("2 2 1 127.0.0.1:2") && order[2].ends_with(" lo"),
        "{order:?}"
    );
    wait_until("the live log of node 1 has come", || {
        cluster.ok("logs last t --node 1").out == "I am 1\n"
    });
    cluster
        .ok("exec last t --node 1 -- printenv MUSTER_NODE_RANK")
        .says("1");
    cluster.ok("why last t").says("node 1 on");

    cluster.restart_coordinator();
    cluster.open_gate();
    cluster.wait(0);
    assert_eq!(cluster.units("/attempts"), ["1", "1"]);
    assert_eq!(
        cluster.ok("logs last t").out,
        "==> node 0 <==\nI am 0\nMETRIC rank=0\n\n==> node 1 <==\nI am 1\nMETRIC rank=1\n"
    );
    assert_ne!(
        cluster
            .run("logs last t --node 2")
            .says("it has 2 nodes")
            .code,
        0
    );
    assert_eq!(cluster.curve("t", "rank").len(), 1);
    assert_eq!(cluster.metrics("t")["rank"], 0.0);
    cluster.ok("receipt last t").says("node 1 ");
    assert_eq!(cluster.ok("logs last after").out, "0\n1\n40\n");
    cluster.ok("gc");
    assert_eq!(cluster.got("t").len(), 83);
    cluster.ok("verify");
    cluster.ok("backup ../backup.tar");
}

#[test]
fn a_failure_of_one_node_stops_the_other_and_is_shown_with_that_nodes_log() {
    let (cluster, _workers) = two_workers("30s");
    cluster.submit(&format!(
        "units: [{{id: t, nodes: 2, run: 'if test $MUSTER_NODE_RANK = 1; then echo broken; exit 7; fi; {GATE}'}}]"
    ));
    cluster.wait(1).says("(node 1, on").says("broken");
    assert_eq!(cluster.json("receipt last t")["exit_code"], 7);
    cluster.write(
        "fails.sh",
        "test $MUSTER_NODE_RANK = 0 || { echo broken; exit 7; }",
    );
    cluster
        .run("run --nodes 2 -- sh fails.sh")
        .exits(1)
        .says("| broken");

    cluster.submit(&format!(
        "units: [{{id: t, nodes: 2, timeout: 300ms, run: '{GATE}'}}]"
    ));
    cluster.wait(1).says("timed out");
}

/// Each node saves its own shard once in each attempt, and waits. It notes the shards that it was handed.
const SHARDED: &str = r#"cd $MUSTER_CHECKPOINT
echo $MUSTER_ATTEMPT: $(cat shard-* 2>/dev/null) >> $MARKS/handed
echo $MUSTER_ATTEMPT > shard-$MUSTER_NODE_RANK
echo $$ >> $MARKS/saved
"#;

#[test]
fn a_sharded_checkpoint_outlives_a_killed_worker_and_goes_to_other_machines() {
    let (cluster, [mut a, b]) = two_workers("4s");
    cluster.write("train.sh", format!("{SHARDED}{GATE}"));
    cluster.submit("units: [{id: t, nodes: 2, checkpoint_every: 200ms, run: sh train.sh}]");
    wait_until("the shards are saved", || {
        !cluster.events("progress_saved").is_empty()
    });
    cluster.ok("gc");
    a.kill();
    let _c = cluster.worker("c", "");
    cluster.await_marks("saved", 4);
    cluster.ok("gc");

    // The nodes go on saving together when one of their workers has been restarted in place.
    Ran::of(&mut cluster.elsewhere("b", "worker --restart")).exits(0);
    cluster.ok("exec last t --node 1 -- sh -c touch${IFS}$MUSTER_CHECKPOINT/late");
    wait_until("a round after the restart is saved", || {
        let saved = cluster.events("progress_saved").pop().unwrap();
        let route = format!("/api/v1/blobs/{}", saved["tree"].as_str().unwrap());
        cluster
            .call_as(&cluster.token(), "GET", &route, "")
            .1
            .contains("late")
    });
    b.signal(Signal::TERM);
    let _d = cluster.worker("d", "");
    cluster.await_marks("saved", 6);
    cluster.open_gate();
    cluster.wait(0);
    assert_eq!(
        cluster.marks("handed"),
        ["1:", "1:", "2: 1 1", "2: 1 1", "3: 2 2", "3: 2 2"]
    );
    assert!(cluster.marks("saved").iter().all(|pid| !is_alive(pid)));
    cluster.ok("verify");
}

#[test]
fn a_drain_hands_back_all_nodes_with_what_they_save_on_term() {
    let (cluster, _workers) = two_workers("30s");
    let save = "trap 'echo term > shard-$MUSTER_NODE_RANK; exit 1' TERM";
    cluster.write("train.sh", format!("{save}\n{SHARDED}{GATE}"));
    cluster.submit("units: [{id: t, nodes: 2, grace: 20s, run: [sh, train.sh]}]");
    cluster.await_marks("saved", 2);
    cluster.ok("drain a --now");
    wait_until("it waits", || cluster.units("/state") == ["pending"]);
    cluster.ok("status last").says("needs 2 workers at once");
    cluster.ok("undrain a");
    assert_eq!(cluster.await_marks("handed", 4)[2..], ["2: term term"; 2]);
    cluster.await_marks("saved", 4);
    cluster.ok("cancel last");
    wait_until("all nodes have ended", || {
        cluster.events("receipt").len() == 2
    });
    assert!(cluster.marks("saved").iter().all(|pid| !is_alive(pid)));
}

#[test]
fn a_temporary_worker_stays_for_its_peer() {
    let cluster = Cluster::on(Sandbox::new().with("MUSTER_ADDRESS", "127.0.0.1"), "30s");
    cluster.submit("units: [{id: t, nodes: 2, run: 'true'}]");
    let mut first = cluster.worker("a", "--idle-exit 1s");
    cluster
        .worker("clock", "--idle-exit 2s --types other")
        .await_end();
    let _second = cluster.worker("b", "");
    cluster.wait(0);
    assert_eq!(first.await_end(), Some(0));
}

#[test]
fn one_node_is_an_ordinary_unit_and_what_cannot_work_is_refused() {
    let pool = Sandbox::new();
    pool.ok("run --code none -- true");
    let plain = pool.events("job_submitted")[0]["plan"].clone();
    pool.ok("run --code none --nodes 1 -- true");
    assert_eq!(pool.events("job_submitted")[1]["plan"], plain);
    for (flags, words) in [
        ("--nodes 0", "from 1 to 64"),
        ("--nodes two", "from 1 to 64"),
        ("--nodes 65", "from 1 to 64"),
        ("--nodes 2 --interactive", "one terminal"),
        ("--nodes 2 --gpus 2 --max-gpus 3", "4 GPUs"),
    ] {
        pool.run(&format!("run {flags} -- true"))
            .exits(2)
            .says(words);
    }
    pool.run("worker --address 10.0.0.1:80")
        .exits(2)
        .says("with no port");
}

#[test]
fn clashing_files_all_get_a_name_and_every_worker_is_named() {
    let (cluster, _workers) = two_workers("30s");
    cluster.submit(
        "units:
  - id: t
    nodes: 2
    run: |
      cd $MUSTER_OUT; echo $MUSTER_NODE_RANK > r
      if test $MUSTER_NODE_RANK = 0; then mkdir node-1 e; touch node-1/r d e/x node-1-2; else mkdir d; touch d/x e; fi",
    );
    cluster.wait(0);
    let mut files = cluster.got("t");
    files.sort();
    assert_eq!(
        files,
        [
            "d",
            "e/x",
            "node-1-2",
            "node-1-3/d/x",
            "node-1-3/e",
            "node-1-3/r",
            "node-1/r",
            "r"
        ]
    );
    let workers = column(&cluster.json("receipt last t")["nodes"], "/worker").join(", ");
    cluster.ok("units last").says(&workers);
    cluster.ok("events").says(&format!(" on {workers}"));
}

#[test]
fn an_empty_log_is_explained() {
    let (cluster, [mut a, _b]) = two_workers("2s");
    cluster.submit("units: [{id: t, nodes: 3, run: 'true'}]");
    cluster.ok("logs last t").says("t has not started");
    cluster.ok("cancel last");
    cluster.submit(&format!(
        "units: [{{id: t, nodes: 2, run: 'echo >> $MARKS/starts; {GATE}'}}]"
    ));
    cluster.await_marks("starts", 2);
    a.kill();
    wait_until("the attempt is lost", || {
        cluster.units("/state") == ["pending"]
    });
    cluster.ok("logs last t").says("attempt 1 left no receipt");
}
