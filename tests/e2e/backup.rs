//! Backups of a live pool, restores, and rollbacks that nobody recorded.

use std::fs;
use std::process::Command;

use crate::support::*;

#[test]
fn a_backup_under_load_restores_on_an_empty_home_where_the_job_goes_on() {
    let mut cluster = Cluster::new();
    let mut workers = ["w1", "w2"].map(|name| cluster.worker(name, "--slots 2"));
    let ada = cluster.new_token("ada", "member");
    cluster.write(
        "plan.yaml",
        format!(
            "units:
              - {{id: long, priority: 1, run: 'echo $$ >> $MARKS/long; {GATE}'}}
              - {{id: a, matrix: {{n: range(700)}}, run: 'echo >> $MARKS/runs; echo METRIC n={{{{n}}}}; seq {{{{n}}}} 4000 > $MUSTER_OUT/f; test {{{{n}}}} -lt 600 || {GATE}'}}"
        ),
    );
    cluster.run_as(&ada, "submit plan.yaml").exits(0);
    cluster.await_marks("runs", 100);
    let head = cluster.json("backup ../backup.tar")["head"].clone();
    cluster.ok("submit --code none -- true");
    let before = cluster.events("receipt").len();
    cluster.await_marks("runs", 603.min(before + 10));
    cluster.ok("verify");

    cluster
        .run("restore ../backup.tar")
        .exits(5)
        .says("already holds a pool");
    cluster.coordinator.kill();
    fs::remove_dir_all(cluster.home.join("pool")).unwrap();
    let restored = cluster.json("restore ../backup.tar");
    assert_eq!(
        (
            &restored["head"],
            &restored["jobs"],
            &restored["files"]["bad"]
        ),
        (&head, &1.into(), &0.into())
    );
    assert!(restored["leases_voided"].as_u64().unwrap() >= 1);
    cluster.restart_coordinator();

    let attempts = cluster.await_marks("long", 2);
    wait_until("the attempt under the void lease is stopped", || {
        !is_alive(&attempts[0])
    });
    cluster.open_gate();
    cluster.run_as(&ada, "wait last --timeout 120s").exits(0);
    assert_eq!(
        column(&cluster.json("results j1"), "/metrics/n"),
        (0..700).map(|n| format!("{n}.0")).collect::<Vec<_>>()
    );
    assert!(workers.iter_mut().all(|worker| !worker.has_ended()));
    cluster.ok("verify").says("the ledger records a restore");
    cluster.ok(&format!("verify --head {}", head.as_str().unwrap()));
}

#[test]
fn each_rollback_is_noticed_until_a_restore_of_it_is_recorded() {
    let mut cluster = Cluster::new();
    let store = cluster.home.join("pool/store.redb");
    let copy = cluster.path("old.redb");
    // The second time, the older ledger holds the first restore, which must not excuse it.
    for _ in 0..2 {
        cluster.coordinator.kill();
        fs::copy(&store, &copy).unwrap();
        cluster.restart_coordinator();
        let mut worker = cluster.worker("w1", "");
        cluster.finish("units: [{id: a, run: 'true'}]");
        cluster.ok("verify");

        cluster.coordinator.kill();
        fs::copy(&copy, &store).unwrap();
        cluster.restart_coordinator();
        assert_eq!(worker.await_end(), Some(7));
        Ran::of(&mut cluster.worker_command("w1", cluster.nats_port.0, ""))
            .exits(7)
            .says("muster restore --in-place");
        cluster.run("verify").exits(7).says("rolled back");
        assert_has(
            &cluster.read(cluster.path("coordinator.log")),
            "w1 has left, because it has seen events",
        );

        cluster.run("restore --in-place").exits(5);
        cluster.coordinator.kill();
        cluster.ok("restore --in-place");
    }
    cluster.restart_coordinator();
    let _worker = cluster.worker("w1", "");
    cluster.finish("units: [{id: a, run: 'true'}]");
    cluster.ok("verify");
}

#[test]
fn a_damaged_backup_is_refused_and_leaves_the_home_empty() {
    let pool = Sandbox::new();
    pool.finish("units: [{id: a, run: 'echo METRIC loss=0.125; seq 9999 > $MUSTER_OUT/model'}]");
    pool.run("backup plan.yaml")
        .exits(2)
        .says("is not a backup");
    pool.ok("backup good.tar");
    pool.ok("backup good.tar");
    let good = fs::read(pool.project.join("good.tar")).unwrap();
    let changed = |from: &str, to: &str| {
        let at = good
            .windows(from.len())
            .position(|it| it == from.as_bytes())
            .unwrap();
        [&good[..at], to.as_bytes(), &good[at + from.len()..]].concat()
    };
    let mut repack = Command::new("sh");
    repack.args(["-c", "tar xf good.tar && tar cPf stray.tar --transform s,^plan.yaml,home/../../escaped, manifest.json plan.yaml end"]);
    Ran::of(repack.current_dir(&pool.project)).exits(0);

    let restore = |bytes: &[u8], flags: &str| {
        pool.write("given.tar", bytes);
        Ran::of(&mut pool.elsewhere("new", &format!("restore given.tar {flags}")))
    };
    restore(b"units: []", "").exits(2).says("not a backup");
    restore(&changed("\"format\":1", "\"format\":9"), "")
        .exits(5)
        .says("upgrade muster");
    restore(&changed("\"loss\":0.125", "\"loss\":0.025"), "")
        .exits(7)
        .says("was edited");
    restore(&changed("\n7777\n", "\n7778\n"), "")
        .exits(4)
        .says("model of j1/a")
        .says("--force");
    restore(&fs::read(pool.project.join("stray.tar")).unwrap(), "")
        .exits(4)
        .says("no part of a backup");
    for length in [1500, good.len() / 4, good.len() / 2, good.len() - 1536] {
        restore(&good[..length], "")
            .exits(4)
            .says("the backup is damaged");
    }
    assert_eq!(fs::read_dir(pool.path("new")).unwrap().count(), 0);
    restore(
        &changed(
            "seq 9999 > $MUSTER_OUT/model\"}",
            "seq 1111 > $MUSTER_OUT/model\"}",
        ),
        "",
    )
    .exits(4)
    .says("the plan of j1");
    restore(&changed("\n7777\n", "\n7778\n"), "--force")
        .exits(0)
        .says("missing or altered: 1");

    fs::rename(
        pool.path("new/pool/store.redb"),
        pool.path("new/pool/store.old"),
    )
    .unwrap();
    restore(&good, "").exits(5);
    assert!(pool.path("new/pool/store.old").exists());
}

/// `backup-1.tar.gz` is a backup in format 1, with a finished job and one that was running. It is never
/// made again: every later release must restore it as it is.
#[test]
fn a_backup_of_the_first_format_restores_whole() {
    let pool = Sandbox::new();
    pool.write(
        "old.tar",
        Ran::of(Command::new("gzip").args(["-dc", &format!("{ROOT}/tests/e2e/backup-1.tar.gz")]))
            .exits(0)
            .bytes,
    );
    pool.ok("restore old.tar").says("voids 1 lease");
    assert_eq!(
        column(&pool.json("results j1"), "/metrics/loss"),
        ["0.1", "0.2"]
    );
    assert_eq!(column(&pool.json("token list"), "/name"), ["ada"]);
    pool.wait(1).says("resume it from such a shell");
    pool.ok("resume last");
    pool.wait(0);
    pool.ok("verify");
}

#[test]
fn nothing_but_the_same_pools_backup_replaces_a_backup() {
    let pool = Sandbox::new();
    pool.finish("units: [{id: a, run: 'true'}]");
    pool.ok("backup ../kept.tar");
    let kept = fs::read(pool.path("kept.tar")).unwrap();
    Ran::of(&mut pool.elsewhere("typo", "backup ../kept.tar"))
        .exits(2)
        .says("holds no pool");
    pool.run("report last -o ../kept.tar")
        .exits(2)
        .says("is not a report");
    let other = Sandbox::new();
    other.ok("status");
    Ran::of(other.command("backup").arg(pool.path("kept.tar")))
        .exits(2)
        .says("a backup of another pool");
    assert!(fs::read(pool.path("kept.tar")).unwrap() == kept);
}
