//! Tests that the coordinator's disk use grows slowly, and that `gc` frees the space that is no longer needed.

use std::fs;
use std::time::{Duration, SystemTime};

use crate::support::*;

fn store_bytes(pool: &Sandbox) -> u64 {
    pool.home.join("pool/store.redb").metadata().unwrap().len()
}

#[test]
fn jobs_from_one_large_shell_share_its_variables_and_each_keeps_its_own() {
    let large = "x".repeat(100_000);
    let pool = Sandbox::new().with("LARGE", &large);
    pool.finish("units: [{id: a, run: 'true'}]");
    pool.ok("drain local");
    pool.write(
        "plan.yaml",
        "code: none\nunits: [{id: a, run: 'echo $OWN ${#LARGE}'}]",
    );
    for number in 2..=21 {
        Ran::of(
            pool.command("submit plan.yaml")
                .env("OWN", number.to_string()),
        )
        .exits(0);
    }
    pool.ok("gc");
    assert!(
        store_bytes(&pool) < 10 * large.len() as u64,
        "{}",
        store_bytes(&pool)
    );
    pool.ok("stop");
    pool.ok("undrain local");
    for number in [2, 21] {
        pool.ok(&format!("wait j{number} --timeout 120s"));
        assert_eq!(
            pool.ok(&format!("logs j{number} a")).out,
            format!("{number} 100000\n")
        );
    }
}

#[test]
fn gc_shrinks_the_store_unless_a_unit_is_running() {
    let pool = Sandbox::new();
    // Files of this size live in the store.
    pool.finish(
        "units: [{id: a, run: 'head -c 3000000 /dev/urandom | split -b 15000 - $MUSTER_OUT/'}]",
    );
    pool.submit(&format!(
        "units: [{{id: a, run: 'echo >> $MARKS/runs; {GATE}'}}]"
    ));
    pool.await_marks("runs", 1);
    let full = store_bytes(&pool);
    assert!(pool.json("gc j1 --keep-best 0")["store_bytes"].is_null());
    pool.open_gate();
    pool.wait(0);
    pool.ok("gc");
    assert!(
        store_bytes(&pool) < full / 4,
        "{} of {full}",
        store_bytes(&pool)
    );
    pool.finish("units: [{id: a, run: 'true'}]");
    pool.ok("verify");
}

#[test]
fn gc_removes_an_abandoned_upload_and_the_log_of_a_lost_attempt_once_its_job_is_done() {
    let cluster = Cluster::hasty();
    let mut lost = cluster.worker("w1", "");
    cluster.submit(&format!("units: [{{id: a, run: 'echo begun; {GATE}'}}]"));
    wait_until("its log arrives", || {
        cluster.run("logs j1 a").out == "begun\n"
    });
    lost.kill();
    wait_until("its lease expires", || {
        !cluster.events("lease_expired").is_empty()
    });
    cluster.ok("gc");
    assert_eq!(cluster.ok("logs j1 a --attempt 1").out, "begun\n");
    cluster.open_gate();
    let _second = cluster.worker("w2", "");
    cluster.wait(0);

    let draft = |name: &str| {
        cluster
            .home
            .join(format!("pool/uploads/{}.{name}", muster_proto::Hash::ZERO))
    };
    fs::write(draft("slow"), "part").unwrap();
    fs::write(draft("gone"), "part").unwrap();
    let an_hour_ago = SystemTime::now() - Duration::from_secs(3600);
    fs::File::open(draft("gone"))
        .unwrap()
        .set_modified(an_hour_ago)
        .unwrap();
    assert_eq!(
        cluster.json("gc --dry-run")["leftover_bytes"],
        "part".len() + "begun\n".len()
    );
    assert!(draft("gone").exists());
    cluster.ok("gc").says("abandoned uploads");
    assert!(draft("slow").exists() && !draft("gone").exists());
    assert_eq!(cluster.ok("logs j1 a --attempt 1").out, "");
    assert_eq!(cluster.ok("logs j1 a").out, "begun\n");
}
