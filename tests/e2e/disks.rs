//! Tests a worker's cache and environments on its disk, and that a file stays on its worker if its upload is
//! cancelled or the coordinator has no room.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::relay::{self, Fate};
use crate::support::*;

fn entries(sandbox: &Sandbox, folder: &str) -> Vec<std::path::PathBuf> {
    std::fs::read_dir(sandbox.path(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

#[test]
fn a_damaged_file_in_the_cache_is_fetched_again() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    cluster.finish("units: [{id: prep, run: 'yes good | head -c 1000000 > $MUSTER_OUT/data'}, {id: a, needs: prep, run: 'true'}]");
    let is_the_artifact =
        |path: &std::path::PathBuf| path.metadata().is_ok_and(|it| it.len() == 1_000_000);
    let cached = entries(&cluster, "w1/worker/cache")
        .into_iter()
        .find(is_the_artifact)
        .unwrap();
    std::fs::write(cached, "evil\n".repeat(200_000)).unwrap();
    cluster.write(
        "more.yaml",
        "units: [{id: b, needs: prep, run: 'sort -u $MUSTER_IN/prep/data'}]",
    );
    cluster.ok("add last more.yaml");
    cluster.wait(0);
    assert_eq!(cluster.ok("logs last b").out, "good\n");
}

#[test]
fn gc_removes_the_oldest_environments_but_none_that_is_in_use() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "--slots 2 --cache 5MiB");
    let plan = |name: &str, run: &str| {
        format!(
            "setup: {{run: 'head -c 2000000 /dev/zero > $MUSTER_ENV/{name}'}}\nunits: [{{id: a, run: '{run}'}}]"
        )
    };
    cluster.submit(&plan("in-use", &format!("echo >> $MARKS/runs; {GATE}")));
    cluster.await_marks("runs", 1);
    ["old", "older-than-new", "new"]
        .iter()
        .for_each(|name| cluster.finish(&plan(name, "true")));
    cluster.ok("gc");
    let is_there = |name: &str| {
        entries(&cluster, "w1/worker/envs")
            .iter()
            .any(|it| it.join("env").join(name).exists())
    };
    wait_until("two are left", || {
        entries(&cluster, "w1/worker/envs").len() == 2
    });
    assert!(is_there("in-use") && is_there("new"));
}

#[test]
fn a_cancel_ends_an_upload_and_the_file_stays_on_the_worker() {
    let cluster = Cluster::with_files_on_nats();
    let has_begun = Arc::new(AtomicBool::new(false));
    let seen = has_begun.clone();
    // Every part is lost, so the upload would never end.
    let port = relay::start(cluster.nats_port.0, move |payload| {
        let is_part = String::from_utf8_lossy(payload).contains("put_part");
        seen.fetch_or(is_part, Ordering::SeqCst);
        if is_part { Fate::Lose } else { Fate::Pass }
    });
    let _worker = cluster.join("w1", &mut cluster.worker_command("w1", port, ""));
    cluster.submit("units: [{id: a, run: 'head -c 8000000 /dev/urandom > $MUSTER_OUT/model'}]");
    wait_until("the upload begins", || has_begun.load(Ordering::SeqCst));
    cluster.ok("cancel last");
    wait_until("the attempt has ended", || {
        cluster.events("receipt").len() == 1
    });
    cluster
        .ok("receipt last a")
        .says("stay on the worker: it was cancelled during their upload");
    assert_eq!(entries(&cluster, "w1/worker/bulky").len(), 1);
}

#[test]
fn a_file_that_the_coordinator_has_no_room_for_stays_on_the_worker() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    // The coordinator measures the file system of this folder, and /proc has no free space.
    let uploads = cluster.path("home/pool/uploads");
    std::fs::remove_dir(&uploads).unwrap();
    std::os::unix::fs::symlink("/proc", uploads).unwrap();
    cluster.finish(
        "units:
          - {id: a, run: 'head -c 8000000 /dev/urandom > $MUSTER_OUT/model; echo small > $MUSTER_OUT/table'}
          - {id: b, needs: a, run: 'test $(wc -c < $MUSTER_IN/a/model) = 8000000'}",
    );
    cluster
        .ok("receipt last a")
        .says("stay on the worker: the coordinator's disk has room for only");
    assert_eq!(entries(&cluster, "w1/worker/bulky").len(), 1);
}

#[test]
fn a_unit_that_makes_its_own_output_unreadable_still_has_it_collected() {
    let cluster = Cluster::new();
    let plain = cluster.worker_command("w1", cluster.nats_port.0, "");
    // Root can read anything.
    let as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"];
    let mut command = if rustix::process::geteuid().is_root() {
        inside(&as_a_user, &plain)
    } else {
        plain
    };
    let _worker = cluster.join("w1", &mut command);
    cluster.finish(
        "units: [{id: a, run: 'cd $MUSTER_OUT; mkdir plots; echo 1 > plots/a; chmod 644 *'}]",
    );
    assert_eq!(cluster.events("leased").len(), 1);
    assert_eq!(cluster.got("a"), ["plots/a"]);
}
