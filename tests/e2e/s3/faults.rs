//! A store that is wrongly named, goes away, breaks connections, or loses a file.

use std::fs;

use super::minio::{Minio, SECRET, bytes_written, coordinator, on_disk, restart_with, with_keys};
use super::{MB, assert_get_brings_the_model};
use crate::large_files::{handed_on, two_workers};
use crate::support::*;

#[test]
#[ignore = "it needs MinIO"]
fn a_start_with_wrong_keys_a_missing_bucket_or_no_store_says_so() {
    let minio = Minio::start();
    let mut cluster = Cluster::new();
    cluster.coordinator.kill();
    let start = |flags: &str| coordinator(&cluster, flags);
    let right = minio.flags("s3://lab/pools");
    let wrong_key = Ran::of(start(&right).env("AWS_SECRET_ACCESS_KEY", "not-the-secret"));
    let wrong_key = wrong_key.says("refuses the keys for s3://lab/pools");
    assert!(wrong_key.code != 0 && !wrong_key.err.contains("not-the-secret"));
    Ran::of(start(&right).env_remove("AWS_ACCESS_KEY_ID"))
        .exits(2)
        .says("there are no keys");
    Ran::of(&mut start(&minio.flags("s3://absent/pools")))
        .says("the bucket of s3://absent/pools does not exist");
    let closed = Port::free();
    let nowhere = format!("http://127.0.0.1:{}", closed.0);
    Ran::of(start("--blobs s3://lab/pools").env("AWS_ENDPOINT_URL", &nowhere))
        .exits(8)
        .says(&format!("the S3 store at {nowhere} does not answer"));
    for place in ["lab/pools", "s3://", "s3://lab/a//b", "s3://lab/../other"] {
        Ran::of(&mut start(&minio.flags(place)))
            .exits(2)
            .says("is not a place in a bucket");
    }
    // None of that has bound the pool to a bucket.
    cluster.restart_coordinator();
}

#[test]
#[ignore = "it needs MinIO"]
fn a_store_that_goes_away_in_mid_upload_costs_no_result_and_gets_the_file_later() {
    let mut minio = Minio::start();
    let mut cluster = minio.pool();
    let (_workers, _) = two_workers(&cluster);
    minio.relay.to_server.hold_after(10 * MB);
    cluster.submit(&handed_on(40 * MB));
    minio.relay.to_server.await_hold();
    assert_eq!(cluster.units("/state")[0], "running");
    minio.process.kill();
    minio.relay.to_server.cut();
    cluster.wait(0);
    assert_eq!((cluster.marks("runs").len(), on_disk(&cluster)), (1, 1));

    restart_with(&mut cluster, &minio.flags("s3://lab/pools"));
    cluster
        .ok("disk")
        .says("does not answer")
        .says("1 file still to be moved");
    cluster.run("doctor").says("bucket").says("does not answer");
    minio.start_again();
    wait_until("the file has been moved", || on_disk(&cluster) == 0);
    assert_eq!(cluster.json("disk")["warnings"], serde_json::json!([]));
    cluster.ok("verify");
    assert_get_brings_the_model(&cluster, "j1");
}

#[test]
#[ignore = "it needs MinIO"]
fn a_unit_waits_for_its_input_while_the_store_is_away() {
    let mut minio = Minio::start();
    let cluster = minio.pool();
    let _maker = cluster.worker("make", "--types make");
    cluster.submit(&handed_on(3 * MB));
    wait_until("it is stored", || cluster.units("/state")[0] == "done");
    minio.process.kill();
    let _user = cluster.worker("use", "--types use");
    wait_until("the download has failed", || {
        cluster
            .read(cluster.path("use.log"))
            .contains("the bucket cannot be used")
    });
    cluster.run("verify").exits(8).says("does not answer");
    cluster.run("get j1 make -o ../got").says("does not answer");
    minio.start_again();
    cluster.wait(0);
    assert_eq!(cluster.events("leased").len(), 2);
}

#[test]
#[ignore = "it needs MinIO"]
fn transfers_go_on_where_their_connections_broke() {
    let minio = Minio::start();
    let cluster = minio.pool();
    let (to_store, from_store) = (&minio.relay.to_server, &minio.relay.from_server);
    let _maker = cluster.worker("make", "--types make");
    // The first break makes it an upload in parts, of which the second costs at most the four on their way.
    to_store.hold_after(MB);
    cluster.submit(&handed_on(200 * MB));
    to_store.await_hold();
    to_store.cut_and_hold_after(180 * MB);
    to_store.await_hold();
    to_store.cut();
    wait_until("it is stored", || cluster.units("/state")[0] == "done");
    assert!(to_store.passed() < 275 * MB, "{}", to_store.passed());
    assert_eq!((on_disk(&cluster), minio.unfinished_uploads()), (0, 0));

    let before = from_store.passed();
    from_store.hold_after(150 * MB);
    let _user = cluster.worker("use", "--types use");
    from_store.await_hold();
    from_store.cut();
    cluster.wait(0);
    assert!(from_store.passed() - before < 250 * MB);
}

#[test]
#[ignore = "it needs MinIO"]
fn verify_finds_a_lost_object_and_the_next_upload_mends_it() {
    let minio = Minio::start();
    let cluster = minio.pool();
    let _worker = cluster.worker("w1", "");
    let plan = "units: [{id: a, reuse: true, run: 'head -c 3000000 /dev/zero > $MUSTER_OUT/x'}]";
    cluster.finish(plan);
    cluster.finish(plan);
    assert_eq!(cluster.events("leased").len(), 1);
    fs::remove_dir_all(&minio.objects()[0]).unwrap();
    assert_ne!(cluster.run("verify").says("missing").code, 0);
    let backup = cluster.run("backup ../pool.tar");
    assert_ne!(backup.says("1 file is missing or altered").code, 0);
    cluster.finish(plan);
    assert_eq!(cluster.events("leased").len(), 2);
    cluster.ok("verify");
}

#[test]
#[ignore = "it needs MinIO"]
fn an_object_that_another_tool_wrote_is_used_if_it_is_whole_and_replaced_if_it_is_not() {
    let minio = Minio::start();
    let cluster = minio.pool();
    let _worker = cluster.worker("w1", "");
    let plan = "units: [{id: a, reuse: true, run: 'yes | head -c 3000000 > $MUSTER_OUT/x'}]";
    cluster.finish(plan);
    minio.overwrite(&minio.objects()[0], &b"y\n".repeat(1_500_000));
    cluster.finish(plan);
    assert_eq!(cluster.events("leased").len(), 1);
    cluster.ok("verify");
    minio.overwrite(&minio.objects()[0], &b"y\n".repeat(1_000_000));
    let backup = cluster.run("backup ../pool.tar");
    assert_ne!(backup.says("1 file is missing or altered").code, 0);
    cluster.finish(plan);
    assert_eq!(cluster.events("leased").len(), 2);
    minio.overwrite(&minio.objects()[0], &b"n\n".repeat(1_500_000));
    cluster.finish(&plan.replace("reuse: true, ", ""));
    cluster.ok("verify");
}

#[test]
#[ignore = "it needs MinIO"]
fn a_store_with_a_private_authority_is_trusted_through_a_bundle_of_any_size() {
    let mut minio = Minio::start();
    let authority = minio.switch_to_tls();
    let mut cluster = Cluster::new();
    let (_workers, _) = two_workers(&cluster);
    cluster.coordinator.kill();
    let flags = minio.flags("s3://lab/pools").replace("http:", "https:");
    Ran::of(&mut coordinator(&cluster, &flags)).says("AWS_CA_BUNDLE");
    // The larger bundle is not passed on, so that the file goes through the coordinator.
    for (copies, objects) in [(1, 1), (100, 2)] {
        cluster.write("../bundle.pem", authority.repeat(copies));
        let mut command = coordinator(&cluster, &flags);
        command.env("AWS_CA_BUNDLE", cluster.path("bundle.pem"));
        command.env("AWS_SECRET_ACCESS_KEY", format!("{SECRET}\r\n"));
        cluster.coordinator.kill();
        cluster.coordinator = cluster.serve_with(&mut command);
        cluster.finish(&handed_on(20 * MB));
        let passed_through = bytes_written(&cluster.coordinator) > 20 * MB;
        assert_eq!(passed_through, copies > 1);
        wait_until("the file is in the bucket", || {
            (minio.objects().len(), on_disk(&cluster)) == (objects, 0)
        });
    }
    cluster.ok("verify");
}

#[test]
#[ignore = "it needs MinIO"]
fn a_restore_that_fails_leaves_nothing_in_the_bucket() {
    let minio = Minio::start();
    let cluster = Cluster::new();
    let (_workers, _) = two_workers(&cluster);
    cluster.finish(&handed_on(3 * MB));
    cluster.ok("backup ../pool.tar");
    let archive = fs::read(cluster.path("pool.tar")).unwrap();
    // Only the entry that marks its end is cut off.
    cluster.write("../cut.tar", &archive[..archive.len() - 3 * 512]);
    let line = format!("restore ../cut.tar {}", minio.flags("s3://lab/pools"));
    Ran::of(&mut with_keys(cluster.elsewhere("copy", &line))).says("it is cut off");
    assert!(minio.relay.to_server.passed() > 3 * MB);
    assert_eq!(minio.objects().len(), 0);
}

#[test]
#[ignore = "it needs MinIO"]
fn a_proxy_that_answers_404_for_a_store_that_is_away_loses_no_file() {
    let mut minio = Minio::start();
    let cluster = minio.pool();
    let _worker = cluster.worker("w1", "");
    cluster.write("weights", vec![2; 2 * MB as usize]);
    let plan = "units: [{id: a, run: 'true'}]";
    cluster.finish(plan);
    let proxy = minio.replace_with_bare_404s();
    cluster.run("verify").exits(8).says("it answered 404");
    cluster
        .run("backup ../pool.tar")
        .exits(8)
        .says("it answered 404");
    cluster.finish(plan);
    drop(proxy);
    minio.start_again();
    wait_until("the store is back", || cluster.run("verify").code == 0);
    assert_eq!((minio.objects().len(), on_disk(&cluster)), (1, 0));
}

#[test]
#[ignore = "it needs MinIO"]
fn a_unit_whose_reuse_waits_for_the_store_holds_up_no_other() {
    let mut minio = Minio::start();
    let cluster = minio.pool();
    let _worker = cluster.worker("w1", "");
    let large = "units: [{id: a, reuse: true, run: 'head -c 3000000 /dev/zero > $MUSTER_OUT/x'}]";
    cluster.finish(large);
    minio.process.kill();
    let waiting = cluster.submit(large);
    cluster.finish("units: [{id: b, reuse: true, run: 'true'}]");
    minio.start_again();
    cluster.ok(&format!("wait {waiting}"));
    assert_eq!(cluster.events("leased").len(), 2);
}
