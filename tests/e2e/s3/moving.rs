//! A pool moves its files into a bucket, to another, and back.

use std::process::Command;

use super::minio::{Minio, coordinator, on_disk, restart_with};
use super::{MB, assert_get_brings_the_model};
use crate::large_files::{handed_on, two_workers};
use crate::support::*;

#[test]
#[ignore = "it needs MinIO"]
fn a_pool_moves_its_files_there_through_a_crash_and_never_loses_sight_of_them() {
    let minio = Minio::start();
    let mut cluster = Cluster::new();
    let (_workers, _) = two_workers(&cluster);
    for _ in 0..3 {
        cluster.finish(&handed_on(8 * MB));
    }
    let flags = minio.flags("s3://lab/pools");
    minio.relay.to_server.hold_after(12 * MB);
    restart_with(&mut cluster, &flags);
    minio.relay.to_server.await_hold();
    cluster.coordinator.kill();
    minio.relay.to_server.cut();
    assert_eq!((minio.objects().len(), on_disk(&cluster)), (1, 2));
    restart_with(&mut cluster, &flags);
    wait_until("all are moved", || on_disk(&cluster) == 0);
    cluster.ok("verify");
    cluster.coordinator.kill();

    let other = minio.flags("s3://other/pools");
    for wrong in ["", &other] {
        Ran::of(&mut coordinator(&cluster, wrong))
            .exits(5)
            .says("this pool keeps 3 files in s3://lab/pools/")
            .says(&flags);
    }
    let as_a_local_pool = cluster.run("status").says("this pool keeps 3 files");
    assert_ne!(as_a_local_pool.code, 0);

    let mut copy = Command::new("cp");
    copy.arg("-r")
        .args(["lab/pools", "other/pools"].map(|it| minio.path(it)));
    Ran::of(&mut copy).exits(0);
    restart_with(&mut cluster, &other);
    cluster.ok("disk").says("in s3://other/pools/");
    assert_get_brings_the_model(&cluster, "j3");

    restart_with(&mut cluster, "--blobs folder");
    wait_until("all are back", || {
        cluster.json("disk")["bucket"]["files"] == 0
    });
    cluster.restart_coordinator();
    assert_eq!(on_disk(&cluster), 3);
    cluster.ok("verify");
}
