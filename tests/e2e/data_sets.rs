//! Tests the data sets that a pool stores: how they reach a worker, and how long their files stay.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use crate::relay::{self, Fate};
use crate::support::*;

/// A unit that prints a file of the data set, and then where the large file really is.
const READER: &str = "units: [{id: a, data: [c4], reuse: true, \
    run: 'cat $MUSTER_DATA/c4/part/small; realpath $MUSTER_DATA/c4/large'}]";

/// Writes a data set with a file that takes several messages, and a small one.
fn write_data(pool: &Sandbox, small: &str) {
    pool.write("../c4/large", vec![7; 1_200_000]);
    pool.write("../c4/part/small", format!("{small}\n"));
}

/// Runs [`READER`], and returns the two lines that it has printed.
fn read(pool: &Sandbox) -> (String, String) {
    pool.finish(READER);
    let log = pool.ok("logs last a").out;
    let (small, large) = log.trim().split_once('\n').unwrap();
    (small.to_owned(), large.to_owned())
}

#[test]
fn a_data_set_is_fetched_once_and_a_new_version_sends_only_what_changed() {
    let cluster = Cluster::new();
    let _workers = ["w1", "w2"].map(|name| cluster.worker(name, ""));
    write_data(&cluster, "one");
    let first = cluster.json("data add c4 ../c4");
    assert_eq!(first["sent_bytes"], 1_200_004);
    let (small, large) = read(&cluster);
    assert_eq!(small, "one");
    assert_eq!(cluster.json("receipt last a")["data"]["c4"], first["tree"]);
    assert_eq!(fs::metadata(&large).unwrap().mode() & 0o777, 0o444);
    let holder = cluster.units("/worker");
    assert_eq!(cluster.json("data list")[0]["workers"][0], holder[0]);

    cluster.finish(READER);
    cluster.ok("why last a").says("reused from j1/a");
    cluster.finish("units: [{id: a, data: [c4], run: 'true'}]");
    assert_eq!(cluster.units("/worker"), holder);

    cluster.ok(&format!(
        "drain {}",
        if holder[0] == "w1" { "w2" } else { "w1" }
    ));
    write_data(&cluster, "two");
    assert_eq!(cluster.json("data add c4 ../c4")["sent_bytes"], 4);
    let (small, large_again) = read(&cluster);
    assert_eq!(small, "two");
    assert_ne!(large, large_again);
    let inode = |path: &str| fs::metadata(path).unwrap().ino();
    assert_eq!(inode(&large), inode(&large_again));
    cluster.ok("reproduce j1 a");

    let bob = cluster.new_token("bob", "member");
    cluster
        .run_as(&bob, "data remove c4")
        .says("belongs to admin");
}

#[test]
fn gc_keeps_what_a_held_job_has_pinned_and_a_backup_holds_the_data_sets() {
    let mut cluster = Cluster::new();
    write_data(&cluster, "one");
    cluster.ok("data add c4 ../c4");
    cluster.submit(READER);
    cluster.ok("hold j1");
    write_data(&cluster, "two");
    cluster.ok("data add c4 ../c4");
    cluster.ok("gc");
    cluster.ok("disk").says("data sets take 1.1 MiB");
    cluster.ok("backup ../backup.tar");
    cluster.coordinator.kill();
    fs::remove_dir_all(cluster.home.join("pool")).unwrap();
    cluster.ok("restore ../backup.tar");
    cluster.restart_coordinator();

    let _worker = cluster.worker("w1", "--cache 1MiB");
    cluster.ok("resume j1");
    cluster.wait(0);
    let log = cluster.ok("logs j1 a").out;
    let old_copy = log.trim().strip_prefix("one\n").unwrap();
    assert!(fs::exists(old_copy).unwrap());
    assert_eq!(read(&cluster).0, "two");
    assert!(!fs::exists(old_copy).unwrap(), "both exceed the cache");

    cluster.ok("data remove c4");
    assert!(cluster.json("gc")["bytes"].as_u64().unwrap() > 1_200_000);
    cluster.ok("verify");
    cluster.run("reproduce j1 a").says("no longer has");
}

#[test]
fn a_copy_that_a_unit_has_changed_is_mended_and_verify_finds_a_lost_file() {
    let pool = Sandbox::new();
    write_data(&pool, "one");
    pool.ok("data add c4 ../c4");
    pool.finish(
        "units: [{id: a, data: [c4], \
         run: 'cd $MUSTER_DATA/c4; chmod -R u+w .; echo bad > part/small; touch stray; rm large'}]",
    );
    pool.finish(
        "units: [{id: a, data: [c4], \
         run: 'cd $MUSTER_DATA/c4; grep one part/small && test -s large -a ! -e stray'}]",
    );

    let large = muster_proto::Hash::of(&vec![7; 1_200_000]).to_string();
    let mut remove = pool.program("find");
    remove.arg(pool.home.join("pool/blobs"));
    remove.args(["-name", &format!("*{}", &large[8..]), "-delete"]);
    Ran::of(&mut remove).exits(0);
    pool.run("verify").says("large in the data set c4");
    assert_eq!(pool.json("data add c4 ../c4")["sent_files"], 1);
    pool.ok("verify");
}

#[test]
fn an_isolated_unit_reads_its_data_set_and_cannot_change_it() {
    let pool = Sandbox::new().with("MUSTER_ISOLATE", "1");
    write_data(&pool, "one");
    symlink("part/small", pool.path("c4/link")).unwrap();
    pool.ok("data add c4 ../c4");
    pool.finish(
        "units: [{id: a, data: [c4], \
         run: 'cd $MUSTER_DATA/c4; grep one link && chmod u+w link 2>&1 | grep Read-only'}]",
    );

    symlink("nowhere", pool.path("c4/broken")).unwrap();
    pool.run("data add c4 ../c4").exits(2).says("broken");
    pool.run("data add c4 ../none")
        .exits(2)
        .says("not a folder");
    pool.run("data remove c5").says("no data set `c5`");
}

#[test]
fn a_fetch_that_is_killed_half_way_leaves_no_copy_that_counts_as_whole() {
    let cluster = Cluster::with_files_on_nats();
    write_data(&cluster, "one");
    let tree = cluster.json("data add c4 ../c4")["tree"].clone();
    let copy = cluster.path("w1/worker/data").join(tree.as_str().unwrap());
    let port = relay::start(cluster.nats_port.0, |payload| {
        let request = String::from_utf8_lossy(payload);
        if request.contains("get_part") && !request.contains(r#""offset":0"#) {
            return Fate::Lose;
        }
        Fate::Pass
    });
    let mut worker = cluster.join("w1", &mut cluster.worker_command("w1", port, ""));
    cluster.submit("units: [{id: a, data: [c4], run: 'diff -r $MUSTER_DATA/c4/ $MARKS/../c4'}]");
    let fetched = || fs::metadata(copy.join("files/large")).map_or(0, |found| found.len());
    wait_until("a part has arrived", || fetched() > 0);
    worker.kill();
    assert!(fetched() < 1_200_000 && !copy.join("ready").exists());

    let _worker = cluster.worker("w1", "");
    cluster.wait(0);
    assert!(fetched() == 1_200_000 && copy.join("ready").exists());
}
