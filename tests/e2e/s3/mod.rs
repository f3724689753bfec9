//! Pools that keep their large files in a real S3 store, which `tests/run -- --ignored` installs.

mod faults;
mod minio;
mod moving;

use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use muster_proto::Hash;
use serde_json::{Value, json};

use crate::large_files::{PARTS_OF_LISTS, handed_on, two_workers};
use crate::released::released;
use crate::support::*;
use minio::{Minio, bytes_written, on_disk, with_keys};

const MB: u64 = 1_000_000;

fn model(cluster: &Cluster) -> Vec<u8> {
    fs::read(cluster.path("marks/model")).unwrap()
}

#[track_caller]
fn assert_get_brings_the_model(cluster: &Cluster, job: &str) {
    fs::remove_dir_all(cluster.path("got")).ok();
    cluster.ok(&format!("get {job} make -o ../got"));
    assert!(fs::read(cluster.path("got/make/model")).unwrap() == model(cluster));
}

#[test]
#[ignore = "it needs MinIO"]
fn workers_and_users_move_large_files_straight_to_and_from_the_bucket() {
    let minio = Minio::start();
    let cluster = minio.pool();
    let (_workers, parts) = two_workers(&cluster);
    cluster.finish(&handed_on(40 * MB));
    assert_get_brings_the_model(&cluster, "j1");
    // The worker and the user have fetched it. The coordinator has not read it back.
    assert!(minio.relay.from_server.passed() < 81 * MB);

    cluster.write("../c4/shard", vec![1; 30 * MB as usize]);
    cluster.ok("data add c4 ../c4");
    cluster.write("weights", vec![2; 2 * MB as usize]);
    cluster.finish(
        "units:
          - id: a
            type: use
            data: [c4]
            checkpoint: saved
            retries: 1
            run: |
              cmp $MUSTER_DATA/c4/shard $MARKS/../c4/shard && test $(wc -c < weights) = 2000000 || exit 1
              test -e saved/state && exec cmp saved/state $MARKS/state
              mkdir -p saved; head -c 3000000 /dev/urandom | tee $MARKS/state > saved/state; exit 1",
    );
    assert_eq!((minio.objects().len(), on_disk(&cluster)), (4, 0));
    assert!(parts.load(SeqCst) <= 2 * PARTS_OF_LISTS, "{parts:?}");
    assert!(bytes_written(&cluster.coordinator) < 20 * MB);
    assert_eq!(cluster.json("disk")["bucket"]["bytes"], 75 * MB);
    cluster
        .ok("disk")
        .says("4 files (")
        .says("in s3://lab/pools/");
    cluster.ok("verify");

    // The dashboard's way.
    let path = format!("/api/v1/blobs/{}", Hash::of(&vec![2; 2 * MB as usize]));
    let (status, body) = cluster.call_as(&cluster.token(), "GET", &path, "");
    assert!(status == 200 && body == "\u{2}".repeat(2 * MB as usize));

    cluster.ok("gc j1 --keep-best 0 --dry-run");
    assert_eq!(minio.objects().len(), 4);
    let freed = cluster.json("gc j1 --keep-best 0");
    assert_eq!(freed["bytes"].as_u64().unwrap() / MB, 40);
    assert_eq!(freed.get("leftover_bytes"), None);
    assert_eq!(minio.objects().len(), 3);
    cluster.ok("verify");
}

#[test]
#[ignore = "it needs MinIO"]
fn a_long_list_of_files_stays_with_the_coordinator() {
    let mut minio = Minio::start();
    let cluster = minio.pool();
    let _worker = cluster.worker("w1", "");
    cluster.finish("units: [{id: a, run: 'cd $MUSTER_OUT; seq -f %0200g 4000 | xargs touch'}]");
    assert_eq!((minio.objects().len(), on_disk(&cluster)), (0, 1));
    minio.process.kill();
    cluster.ok("verify");
}

/// Asks for the next step of an upload, as the admin.
fn next_step(cluster: &Cluster, hash: Hash, upload: &Value) -> (u16, Value) {
    let path = format!("/api/v1/blobs/{hash}/upload");
    let (status, body) = cluster.call_as(&cluster.token(), "POST", &path, &upload.to_string());
    (status, serde_json::from_str(&body).unwrap())
}

/// Sends `bytes` to the address of a step's first piece, and returns the status.
fn put(step: &Value, bytes: &[u8]) -> u16 {
    let config = ureq::Agent::config_builder().http_status_as_error(false);
    let agent: ureq::Agent = config.proxy(None).build().into();
    let piece = &step["send"]["pieces"][0];
    let mut request = agent.put(piece["url"].as_str().unwrap());
    for header in piece["headers"].as_array().unwrap() {
        request = request.header(header[0].as_str().unwrap(), header[1].as_str().unwrap());
    }
    request.send(bytes).unwrap().status().as_u16()
}

#[test]
#[ignore = "it needs MinIO"]
fn other_bytes_are_never_stored_under_a_hash() {
    let minio = Minio::start();
    let cluster = minio.pool();
    let (right, wrong) = (vec![b'r'; 1000], vec![b'w'; 1000]);
    let hash = Hash::of(&right);
    let download = || {
        cluster.call_as(
            &cluster.token(),
            "GET",
            &format!("/api/v1/blobs/{hash}"),
            "",
        )
    };
    let whole = json!({"size": 1000});
    let in_parts = json!({"size": 1000, "has_broken_off": true});

    let (_, for_whole) = next_step(&cluster, hash, &whole);
    assert_eq!(put(&for_whole, &wrong), 400);
    let (_, for_part) = next_step(&cluster, hash, &in_parts);
    assert_eq!(put(&for_part, &wrong), 200);
    let (_, refused) = wait_for("the check has ended", || {
        Some(next_step(&cluster, hash, &in_parts)).filter(|(_, step)| step != "checking")
    });
    assert_eq!(refused["error"]["code"], "evidence_altered");
    assert_eq!((download().0, minio.objects().len()), (422, 0));

    assert_eq!(put(&for_whole, &right), 200);
    assert_eq!(next_step(&cluster, hash, &whole).1, "stored");
    // Both addresses are still within their time.
    assert_eq!(
        (put(&for_whole, &wrong), put(&for_part, &wrong)),
        (400, 404)
    );
    // Nor does an address take a header that would make the request a copy of another object.
    let other = Hash::of(&wrong);
    assert_eq!(put(&next_step(&cluster, other, &whole).1, &wrong), 200);
    let source = minio.objects()[0].with_file_name(other.to_string());
    let source = source.strip_prefix(minio.path("")).unwrap();
    let mut as_copy = for_whole.clone();
    let headers = as_copy["send"]["pieces"][0]["headers"]
        .as_array_mut()
        .unwrap();
    headers.push(json!(["x-amz-copy-source", source]));
    assert_ne!(put(&as_copy, &right), 200);
    assert_eq!(download().1.as_bytes(), right);

    let reader = cluster.new_token("guest", "read-only");
    let path = format!("/api/v1/blobs/{hash}/upload");
    assert_eq!(
        cluster
            .call_as(&reader, "POST", &path, &whole.to_string())
            .0,
        403
    );
}

#[test]
#[ignore = "it needs MinIO"]
fn gc_removes_abandoned_uploads_and_nothing_of_another_pool() {
    let minio = Minio::start();
    let neighbour = minio.pool();
    let (_workers, _) = two_workers(&neighbour);
    neighbour.finish(&handed_on(2 * MB));
    let mut cluster = minio.pool();
    for (bytes, has_broken_off) in [(b"whole", false), (b"parts", true)] {
        let upload = json!({"size": 5, "has_broken_off": has_broken_off});
        assert_eq!(
            put(&next_step(&cluster, Hash::of(bytes), &upload).1, bytes),
            200
        );
    }
    assert_eq!(cluster.json("gc").get("leftover_bytes"), None);
    assert_eq!((minio.objects().len(), minio.unfinished_uploads()), (2, 1));

    // The coordinator forgets that they were being uploaded, and an hour passes.
    minio::restart_with(&mut cluster, &minio.flags("s3://lab/pools"));
    let an_hour_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(3600);
    for record in fs::read_dir(cluster.home.join("pool/bucket/uploads")).unwrap() {
        let record = fs::File::open(record.unwrap().path()).unwrap();
        record.set_modified(an_hour_ago).unwrap();
    }
    assert_eq!(cluster.json("gc")["leftover_bytes"], 10);
    assert_eq!((minio.objects().len(), minio.unfinished_uploads()), (1, 0));
    neighbour.ok("verify");
}

#[test]
#[ignore = "it needs MinIO"]
fn a_backup_holds_the_buckets_files_and_restores_into_a_folder_or_a_bucket() {
    let minio = Minio::start();
    let cluster = minio.pool();
    let (_workers, _) = two_workers(&cluster);
    cluster.finish(&handed_on(3 * MB));
    cluster.ok("backup ../pool.tar");
    let restored = Ran::of(&mut cluster.elsewhere("plain", "restore ../pool.tar --json"));
    assert_eq!(restored.exits(0).json()["files"]["bad"], 0);

    let mut copy = Cluster::new();
    copy.coordinator.kill();
    fs::remove_dir_all(copy.home.join("pool")).unwrap();
    let flags = minio.flags("s3://lab/pools");
    let line = format!("restore {} {flags}", cluster.path("pool.tar").display());
    Ran::of(&mut with_keys(copy.command(&line))).exits(0);
    assert_eq!((minio.objects().len(), on_disk(&copy)), (2, 0));
    // The copy has the same key and the same prefix, and yet its `gc` leaves the original's files alone.
    minio::restart_with(&mut copy, &flags);
    copy.ok("verify");
    copy.ok("gc j1 --keep-best 0");
    assert_eq!(minio.objects().len(), 1);
    assert_get_brings_the_model(&cluster, "j1");
}

#[test]
#[ignore = "it needs MinIO and the released binary"]
fn a_released_worker_and_client_reach_the_bucket_through_the_coordinator() {
    let minio = Minio::start();
    let cluster = minio.pool();
    let join = |name: &str| {
        let command = cluster.worker_command(name, cluster.nats_port.0, &format!("--types {name}"));
        cluster.join(name, &mut released(&command))
    };
    let old_client = |line| Ran::of(&mut released(&cluster.command(line))).exits(0);
    let _maker = join("make");
    cluster.write("weights", vec![2; 5 * MB as usize]);
    cluster.write("plan.yaml", handed_on(6 * MB));
    old_client("submit plan.yaml");
    wait_until("both files are in the bucket alone", || {
        (minio.objects().len(), on_disk(&cluster)) == (2, 0)
    });
    let _user = join("use");
    old_client("wait last");
    old_client("get last make -o ../got");
    assert!(fs::read(cluster.path("got/make/model")).unwrap() == model(&cluster));
    old_client("verify");
}

#[test]
#[ignore = "it needs MinIO, 6 GiB of disk and a minute"]
fn a_file_over_5_gib_is_stored_in_parts() {
    let minio = Minio::start();
    let cluster = minio.pool();
    let worker = cluster.worker("w1", "");
    cluster
        .submit("units: [{id: a, run: 'truncate -s 5G $MUSTER_OUT/x; echo end >> $MUSTER_OUT/x'}]");
    cluster.run("wait last --timeout 15m").exits(0);
    assert_eq!(cluster.json("disk")["bucket"]["bytes"], (5u64 << 30) + 4);
    assert!(bytes_written(&cluster.coordinator) < 100 * MB);
    assert!(worker.peak_mib() < 200 && cluster.coordinator.peak_mib() < 200);
}
