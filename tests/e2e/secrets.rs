//! Tests that a secret reaches only the units that ask for it, and appears in no log, receipt, ledger or trace.

use std::path::Path;
use std::process::Command;

use crate::support::*;
use crate::traces::Collector;

const SECRET: &str = "hunter2-correct-horse";

/// The names of the files in which `text` stands.
pub fn files_with(folder: &Path, text: &str) -> String {
    Ran::of(
        Command::new("grep")
            .args(["-rlaF", "-D", "skip", text])
            .arg(folder),
    )
    .out
}

/// It prints the secret whole and in two writes, and puts it into all that a unit can leave behind.
const LEAKS: &str = r#"units:
  - id: a
    secrets: [WANDB_AUTH]
    retries: 1
    run: |
      echo $WANDB_AUTH > $MARKS/seen
      printf 'split %.8s' $WANDB_AUTH; sleep 0.1; echo ${WANDB_AUTH#????????}; echo whole $WANDB_AUTH >&2
      echo METRIC $WANDB_AUTH=1 loss=$WANDB_AUTH
      env > $MUSTER_OUT/env; seq 20000 | cat - $MUSTER_OUT/env > $MUSTER_OUT/large; touch $MUSTER_OUT/$WANDB_AUTH.txt $WANDB_AUTH
      echo "{\"$WANDB_AUTH\": 2}" > $MUSTER_OUT/metrics.json; env > $MUSTER_CHECKPOINT/env
      sleep 0.4; printf 'last %.8s' $WANDB_AUTH; test $MUSTER_ATTEMPT = 2"#;

fn assert_masked(pool: &Sandbox) {
    assert_eq!(pool.marks("seen"), [SECRET]);
    let log = pool.ok("logs last a").out;
    assert!(
        log.contains("whole ***\n")
            && log.contains("split ***\n")
            && log.ends_with("last hunter2-"),
        "{log}"
    );
    pool.ok("status last").says("a secret was overwritten");
    pool.ok("receipt last a --attempt 1 --json")
        .says("a checkpoint was not saved");
    pool.ok("get last -o got");
    assert_has(
        &pool.read("got/a/large"),
        &format!("WANDB_AUTH={}\n", "*".repeat(SECRET.len())),
    );
    pool.ok("report last");
    pool.ok("backup backup.tar");
    pool.write("ledger.jsonl", pool.ok("ledger export").out);
    assert_eq!(
        [
            files_with(&pool.home.join("pool"), SECRET),
            files_with(&pool.project, SECRET)
        ],
        ["", ""]
    );
}

#[test]
fn a_printed_secret_is_masked_and_is_in_no_receipt_ledger_trace_or_page() {
    let collector = Collector::start();
    let cluster = Cluster::on(collector.sandbox(), "30s");
    let _worker = cluster.join(
        "w1",
        cluster
            .worker_command("w1", cluster.nats_port.0, "")
            .env("WANDB_AUTH", SECRET),
    );
    cluster.finish(LEAKS);
    assert_masked(&cluster);
    wait_until("its spans have come", || {
        ["job", "commit"]
            .iter()
            .all(|name| !collector.named(name).is_empty())
    });
    assert!(!format!("{:?}", collector.spans()).contains(SECRET));
}

#[test]
fn on_the_local_pool_it_comes_from_the_shell_and_is_not_stored_with_it() {
    let pool = Sandbox::new();
    pool.write("plan.yaml", LEAKS);
    pool.run("submit plan.yaml")
        .exits(2)
        .says("the secret WANDB_AUTH is not set");
    Ran::of(pool.command("run plan.yaml").env("WANDB_AUTH", SECRET)).exits(0);
    assert_masked(&pool);

    // Later jobs store neither that one, nor one that only looks like a secret. Both outlast a
    // restart through the next shell.
    pool.ok("stop");
    let pool = pool
        .with("HF_TOKEN", "not-named-in-any-plan")
        .with("WANDB_AUTH", SECRET);
    pool.submit(&format!(
        "units: [{{id: a, run: 'echo $HF_TOKEN >> $MARKS/runs; {GATE}'}}]"
    ));
    pool.await_marks("runs", 1);
    pool.ok("stop");
    assert_eq!(
        [
            files_with(&pool.home, "not-named-in-any-plan"),
            files_with(&pool.home.join("pool"), SECRET)
        ],
        ["", ""]
    );
    pool.open_gate();
    pool.wait(0);
    assert_eq!(pool.marks("runs"), ["not-named-in-any-plan"; 2]);
}

#[test]
fn a_unit_waits_for_a_worker_with_its_secret_which_other_units_do_not_get() {
    let cluster = Cluster::new();
    let _without = cluster.worker("w1", "--types keyed");
    cluster.submit("units: [{id: a, type: keyed, secrets: KEY, run: 'echo $KEY'}, {id: b, run: 'echo [$KEY]; cat $MARKS/key'}]");
    wait_until("it says why", || {
        cluster
            .ok("why last a")
            .out
            .contains("w1 lacks the secret KEY")
    });
    std::fs::write(cluster.path("marks/key"), SECRET).unwrap();
    let _with = cluster.join(
        "w2",
        cluster
            .worker_command("w2", cluster.nats_port.0, "--secret KEY")
            .env("KEY", SECRET),
    );
    cluster.wait(0);
    assert_eq!(
        (cluster.units("/worker"), cluster.units("/attempts")),
        (vec!["w2".to_owned(); 2], vec!["1".to_owned(); 2])
    );
    assert_eq!(
        [cluster.ok("logs last a").out, cluster.ok("logs last b").out],
        ["***\n", "[]\n***"]
    );
}

#[test]
fn a_plan_cannot_hold_a_secrets_value_or_name_the_pools_own() {
    let pool = Sandbox::new();
    for (fields, words) in [
        ("secrets: [KEY=hunter2]", "not a variable's name"),
        ("secrets: [MUSTER_JOIN]", "the pool's own credentials"),
        (
            "secrets: [KEY], env: {KEY: hunter2}",
            "both `env` and `secrets`",
        ),
    ] {
        pool.write(
            "plan.yaml",
            format!("units:\n  - {{id: a, run: 'true', {fields}}}"),
        );
        assert!(
            !pool
                .run("submit plan.yaml --dry-run")
                .exits(2)
                .says("plan.yaml:2")
                .says(words)
                .err
                .contains("hunter2")
        );
    }
}
