//! Tests the coordinator on a full disk and with a damaged store, and its restart from a job's saved state.

use std::fs;
use std::os::unix::fs::FileExt;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::*;

#[test]
fn a_commit_on_a_full_disk_is_refused_and_the_pool_recovers_when_there_is_room() {
    let cluster = Cluster::hasty();
    let _worker = cluster.worker("w1", "");
    let run =
        format!("echo >> $MARKS/runs; {GATE}; seq 99999 > $MUSTER_OUT/x; echo >> $MARKS/ended");
    cluster.submit(&format!(
        "units: [{{id: a, matrix: {{n: [1, 2]}}, run: '{run}'}}]"
    ));
    cluster.await_marks("runs", 2);
    // Every write fails, also those of its log.
    let limit = |current| {
        let pid = Pid::from_raw(cluster.coordinator.pid() as i32);
        prlimit(
            pid,
            Resource::Fsize,
            Rlimit {
                current,
                maximum: None,
            },
        )
        .unwrap()
    };
    limit(Some(0));
    cluster.open_gate();
    cluster.await_marks("ended", 2);
    cluster
        .run("hold j1")
        .exits(8)
        .says("make room on its disk");
    limit(None);

    wait_until("it answers", || cluster.run("status").code == 0);
    cluster.wait(0);
    assert_eq!(
        (cluster.marks("runs").len(), cluster.events("receipt").len()),
        (2, 2)
    );
    cluster.ok("verify");
}

#[test]
fn a_zeroed_block_of_the_store_is_named_with_the_way_to_restore() {
    let pool = Sandbox::new();
    pool.finish("units: [{id: a, matrix: {n: range(40)}, run: 'echo METRIC n={{n}}'}]");
    pool.ok("backup ../backup.tar");
    let results = pool.ok("results j1 --json").out;
    pool.ok("stop");
    let path = pool.home.join("pool/store.redb");
    let sound = fs::read(&path).unwrap();
    let used: Vec<usize> = (0..sound.len())
        .step_by(4096)
        .filter(|&at| sound[at..][..64] != [0; 64])
        .collect();
    let mut named = 0;
    for &at in used.iter().step_by(used.len() / 12) {
        fs::write(&path, &sound).unwrap();
        // That has rolled the ledger back, which those who remember its head would rightly report.
        for heads in ["heads", "worker/heads"] {
            fs::remove_dir_all(pool.home.join(heads)).ok();
        }
        fs::File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .write_all_at(&[0; 4096], at as u64)
            .unwrap();
        // A block that is free harms nothing, and one of an index only the commands that use that.
        match ["verify", "results j1 --json"].map(|line| pool.run(line)) {
            [verified, read] if verified.code == 0 && read.code == 0 => {
                assert_eq!(read.out, results)
            }
            both => {
                both.into_iter()
                    .find(|ran| ran.code != 0)
                    .unwrap()
                    .says("damaged")
                    .says("muster restore");
                named += 1;
            }
        }
        pool.run("stop");
    }
    assert!(named >= 2, "{named}");
    fs::remove_dir_all(pool.home.join("pool")).unwrap();
    pool.ok("restore ../backup.tar");
    assert_eq!(pool.ok("results j1 --json").out, results);
}

#[test]
fn a_long_job_restarts_the_same_from_its_saved_form_and_without_it() {
    let mut cluster = Cluster::new();
    let _worker = cluster.worker("w1", "--types run");
    cluster.submit("code: none\nunits: [{id: a, matrix: {n: range(1100)}, run: [/bin/true]}, {id: b, type: other, needs: a, run: x}]");
    wait_until("all cells are done", || {
        cluster.json("status last")["counts"]["done"] == 1100
    });
    let saved = cluster.home.join("pool/saved/j1");
    let units = cluster.json("units last");
    let bytes = wait_for("the job is saved", || fs::read(&saved).ok());
    for content in [&bytes[..], &bytes[..bytes.len() / 2]] {
        cluster.coordinator.kill();
        fs::write(&saved, content).unwrap();
        cluster.restart_coordinator();
        assert_eq!(cluster.json("units last"), units);
    }
}

#[test]
fn units_that_share_their_settings_keep_their_own_commands_through_a_restart_and_a_retry() {
    let mut cluster = Cluster::new();
    cluster.submit(
        "code: none\nunits: [{id: a, run: 'echo a$X; test $X'}, {id: b, run: 'echo b$X; test $X'}]",
    );
    cluster.restart_coordinator();
    let _worker = cluster.worker("w1", "");
    cluster.wait(1);
    cluster.ok("retry j1 --set env.X=1");
    cluster.wait(0);
    for unit in ["a", "b"] {
        let log = cluster.ok(&format!("logs j1 {unit}")).out;
        assert_eq!(log.trim(), format!("{unit}1"));
    }
}
