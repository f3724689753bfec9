//! Tests a pool whose workers connect over NATS, each with a home of its own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_200_mb_artifact_passes_between_workers_of_different_types_in_bounded_memory() {
    let cluster = Cluster::new();
    let workers = [
        cluster.worker("maker", "--types prep"),
        cluster.worker("user", "--types run,eval"),
    ];
    cluster.finish(
        "units:
          - {id: prep, type: prep, run: 'head -c 200000000 /dev/urandom | tee $MUSTER_OUT/data | cksum'}
          - {id: use, needs: [prep], run: 'cksum < $MUSTER_IN/prep/data'}",
    );
    assert_eq!(cluster.units("/worker"), ["maker", "user"]);
    assert_eq!(
        cluster.ok("logs last prep").says(" 200000000").out,
        cluster.ok("logs last use").out
    );
    for process in workers.iter().chain([&cluster.coordinator]) {
        assert!(process.peak_mib() < 100, "{} MiB", process.peak_mib());
    }
}

#[test]
fn a_gigabyte_with_no_newline_keeps_its_head_its_tail_and_its_lease() {
    let cluster = Cluster::hasty();
    let worker = cluster.worker("w1", "");
    cluster.finish("units: [{id: a, run: 'printf head; head -c 1000000000 /dev/zero; printf tail; grep VmHWM /proc/$PPID/status > $MARKS/keeper'}]");
    let log = cluster.ok("logs last a").out;
    let (head, rest) = log.split_once("\n[muster: ").unwrap();
    let (cut, tail) = rest.split_once(" bytes cut here]\n").unwrap();
    assert!(head.starts_with("head") && tail.ends_with("tail") && log.len() < 13 << 20);
    assert_eq!(
        head.len() + cut.parse::<usize>().unwrap() + tail.len(),
        1_000_000_008
    );
    assert_eq!(cluster.units("/attempts"), ["1"]);
    let keeper_kib: u64 = cluster.marks("keeper")[0]
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse()
        .unwrap();
    assert!(
        worker
            .peak_mib()
            .max(cluster.coordinator.peak_mib())
            .max(keeper_kib >> 10)
            < 100
    );
}

#[test]
fn the_submitted_bytes_run_however_the_code_is_edited_later() {
    let cluster = Cluster::new();
    cluster.write("say.sh", "echo submitted; echo spoilt > say.sh");
    cluster.write(
        "plan.yaml",
        "units: [{id: a, matrix: {n: [1, 2]}, run: sh say.sh}]",
    );
    cluster
        .ok("submit plan.yaml")
        .says("no worker is in the pool");
    cluster.write("say.sh", "echo edited");
    let _worker = cluster.worker("w1", "--slots 1");
    cluster.wait(0);
    assert_eq!(
        [
            cluster.ok("logs last a.0").out,
            cluster.ok("logs last a.1").out
        ],
        ["submitted\n", "submitted\n"]
    );
}

#[test]
fn units_see_the_workers_environment_and_no_credential() {
    let cluster = Cluster::new();
    let mut command = cluster.worker_command("w1", cluster.nats_port.0, "");
    let _worker = cluster.join(
        "w1",
        command.envs([
            ("SITE", "worker"),
            ("BOTH", "worker"),
            ("MUSTER_TOKEN", "hush"),
            ("NATS_PASSWORD", "hush"),
        ]),
    );
    cluster.write("plan.yaml", "units: [{id: a, env: {BOTH: plan}, run: env}]");
    let ran = Ran::of(cluster.command("run plan.yaml").env("SHELL_ONLY", "hush"))
        .exits(0)
        .says("SITE=worker")
        .says("BOTH=plan");
    assert!(!ran.out.contains("hush"), "{}", ran.out);
}

#[test]
fn one_worker_of_three_that_fails_everything_is_quarantined() {
    let cluster = Cluster::new();
    let _workers = ["broken", "w2", "w3"].map(|name| cluster.worker(name, "--slots 1"));
    cluster.submit(&format!(
        "units: [{{id: a, matrix: {{n: range(12)}}, run: 'if [ $MUSTER_WORKER = broken ]; then echo >> $MARKS/failed; exit 1; fi; {GATE}'}}]"
    ));
    cluster.await_marks("failed", 5);
    cluster.open_gate();
    cluster.wait(0);
    assert!(!cluster.units("/worker").contains(&"broken".to_owned()));
    assert_eq!(cluster.worker_states(), ["quarantined", "up", "up"]);
    cluster.ok("workers").says("failed on it in a row");
    cluster.run("doctor").exits(1).says("broken");
    cluster.ok("undrain broken").says("broken is up");
}

/// It counts in its checkpoint, saves on TERM, and ends once it has been resumed.
const RESUMES: &str = "units:
  - id: a
    run: |
      if [ -e $MUSTER_CHECKPOINT/latest ]; then cat $MUSTER_CHECKPOINT/latest; exit; fi
      trap 'mkdir $MUSTER_CHECKPOINT/s; echo from $MUSTER_WORKER > $MUSTER_CHECKPOINT/s/1; ln -s s/1 $MUSTER_CHECKPOINT/latest; exit 0' TERM
      echo >> $MARKS/runs; sleep 600 & wait";

#[test]
fn term_and_drain_hand_a_unit_back_with_its_checkpoint() {
    for by_signal in [true, false] {
        let cluster = Cluster::new();
        let mut first = cluster.worker("w1", "--grace 20s");
        cluster.submit(RESUMES);
        cluster.await_marks("runs", 1);
        let _second = cluster.worker("w2", "");
        if by_signal {
            first.signal(Signal::TERM);
            assert_eq!(first.await_end(), Some(0));
        } else {
            cluster.ok("drain w1").says("it finishes 1 unit");
            cluster.ok("drain w1 --now");
        }
        cluster.wait(0);
        assert_eq!(cluster.ok("logs last a").out, "from w1\n");
        assert_eq!(
            cluster.worker_states()[0],
            if by_signal { "lost" } else { "draining" }
        );
        assert_eq!(
            cluster.json("receipt last a --attempt 1")["outcome"],
            "handed_back"
        );
    }
}

#[test]
fn a_periodic_checkpoint_outlives_its_worker() {
    let cluster = Cluster::hasty();
    let mut first = cluster.worker("w1", "");
    cluster.submit("units: [{id: a, checkpoint_every: 200ms, run: 'cat $MUSTER_CHECKPOINT/n || { echo 7 > $MUSTER_CHECKPOINT/t; mv $MUSTER_CHECKPOINT/t $MUSTER_CHECKPOINT/n; sleep 600; }'}]");
    wait_until("it is saved", || {
        !cluster.events("progress_saved").is_empty()
    });
    cluster.ok("gc");
    first.kill();
    let _second = cluster.worker("w2", "");
    cluster.wait(0);
    assert_eq!(cluster.ok("logs last a").out, "7\n");
}

#[test]
fn offers_and_events_can_be_followed_on_nats() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    let mut stream = TcpStream::connect(("127.0.0.1", cluster.nats_port.0)).unwrap();
    stream
        .set_read_timeout(Some(std::time::Duration::from_secs(60)))
        .unwrap();
    stream
        .write_all(
            b"CONNECT {}\r\nSUB muster.default.offer.eval.* 1\r\nSUB muster.default.events 2\r\nPING\r\n",
        )
        .unwrap();
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    lines.find(|line| line == "PONG").unwrap();
    cluster.finish("units: [{id: a, type: eval, run: 'true'}]");
    assert_has(
        &lines.find(|line| line.contains("invited")).unwrap(),
        r#""job":"j1","ready":1,"invited":["w1"]"#,
    );
    let published = lines
        .find(|line| line.contains(r#""kind":"receipt""#))
        .unwrap();
    assert_has(&cluster.ok("ledger export").out, &published);
}

#[test]
fn a_name_a_home_and_a_pool_can_each_be_taken_only_once() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    let twin = || cluster.worker_command("w1", cluster.nats_port.0, "");
    Ran::of(&mut twin())
        .exits(5)
        .says("a worker already runs on");
    Ran::of(twin().env("MUSTER_HOME", cluster.path("other")))
        .exits(5)
        .says("another worker is called w1");
    let second = format!(
        "coordinator --nats nats://127.0.0.1:{} --listen 127.0.0.1:0",
        cluster.nats_port.0
    );
    Ran::of(
        cluster
            .command(&second)
            .env("MUSTER_HOME", cluster.path("second")),
    )
    .exits(5)
    .says("another coordinator");
    cluster
        .run(&second)
        .exits(5)
        .says("a coordinator already runs");
    cluster.run("stop").exits(6);
    Ran::of(
        cluster
            .command("status")
            .env("MUSTER_HOME", cluster.path("w1")),
    )
    .exits(8)
    .says("MUSTER_SERVER");
}

#[test]
fn doctor_knows_the_home_of_a_clusters_worker_whether_it_runs_or_not() {
    let cluster = Cluster::new();
    let mut worker = cluster.worker("w1", "");
    let doctor = || Ran::of(&mut cluster.elsewhere("w1", "doctor"));
    doctor().says("a cluster's worker runs on this home");
    worker.kill();
    let stopped = doctor().says("a cluster's worker, which is not running");
    assert!(!stopped.out.contains("local pool"), "{}", stopped.out);
}
