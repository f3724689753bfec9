//! `muster disk`, `gc --older-than`, the warnings about disks, and scheduled backups.

use std::fs;

use muster_proto::api::{Warning, WarningKind};
use muster_proto::space::DiskSpace;

use crate::support::*;

fn plan(artifact_bytes: u32, bulky_bytes: u32) -> String {
    let make = |bytes, name| format!("head -c {bytes} /dev/urandom > $MUSTER_OUT/{name}");
    let run = format!(
        "{}; {}",
        make(artifact_bytes, "data"),
        make(bulky_bytes, "x.pt")
    );
    format!("units: [{{id: a, bulky: [x.pt], run: '{run}'}}]")
}

#[test]
fn disk_counts_each_owners_files_and_gc_drops_those_of_old_jobs() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    let ada = cluster.new_token("ada", "member");
    cluster.finish(&plan(300_000, 200_000));
    cluster.write("plan.yaml", plan(400_000, 700_000));
    cluster.run_as(&ada, "run plan.yaml").exits(0);
    fs::create_dir(cluster.home.join("pool/blobs/ab")).ok();
    fs::write(
        cluster.home.join("pool/blobs/ab").join("ab".repeat(32)),
        [0; 5_000],
    )
    .unwrap();

    let disk = cluster.json("disk");
    assert_eq!(column(&disk["owners"], "/owner"), ["ada", "admin"]);
    assert_eq!(
        column(&disk["jobs"], "/artifact_bytes"),
        ["400000", "300000"]
    );
    assert_eq!(column(&disk["jobs"], "/bulky_bytes"), ["700000", "200000"]);
    assert_eq!(disk["workers"]["w1"]["bulky_bytes"], 900_000);
    assert!(disk["workers"]["w1"]["parts"]["bulky"].as_u64() >= Some(900_000));
    assert!(disk["coordinator"]["parts"]["blobs"].as_u64() >= Some(700_000));
    assert_eq!(disk["gc_bytes"], 5_000);
    assert_eq!(cluster.json("gc --dry-run")["bytes"], 5_000);
    cluster
        .ok("disk --limit 1")
        .says("and 1 smaller job")
        .says("would free 4.9 KiB");

    cluster
        .ok("gc --older-than 1h")
        .says("no job that is that old");
    let foreseen = cluster.json("gc --older-than 0s --dry-run");
    assert_eq!(column(&foreseen["jobs"], ""), ["j1", "j2"]);
    assert_eq!(foreseen["bytes"], 700_000);
    cluster.run("gc --owner ada").exits(2);
    cluster
        .run("gc --older-than 0s --owner adda")
        .exits(2)
        .says("no job belongs");
    cluster.ok("run -- true");
    assert_eq!(
        cluster.json("gc --older-than 0s --dry-run")["units"],
        foreseen["units"]
    );
    cluster
        .ok("gc j3 --keep-best 0")
        .says("artifacts of 0 units");
    cluster
        .run_as(&ada, "gc --older-than 0s --owner admin")
        .exits(6);
    cluster
        .run_as(&ada, "gc --older-than 0s")
        .exits(0)
        .says("1 unit of j2");
    assert_eq!(
        column(&cluster.json("disk")["owners"], "/artifact_bytes"),
        ["300000", "0"]
    );
    wait_until("the worker has dropped one bulky file", || {
        fs::read_dir(cluster.path("w1/worker/bulky"))
            .unwrap()
            .count()
            == 1
    });
    cluster.ok("get j1 -o ../got");
    cluster.ok("verify");
}

#[test]
fn a_nearly_full_disk_is_warned_of_wherever_an_operator_looks() {
    let pool = Sandbox::new();
    let nats = Port::free();
    let api = Port::free();
    let _coordinator = pool.serve(&format!(
        "--listen 127.0.0.1:{} --nats-listen 127.0.0.1:{} --disk-warning 900PiB",
        api.0, nats.0
    ));
    let joining = pool.ok("invite w1").out.replacen("muster ", "", 1);
    let _worker = pool.join("w1", &mut pool.elsewhere("w1", &joining));
    let own = "the disk of the coordinator is nearly full";
    let workers = "the disk of the worker w1 is nearly full";
    wait_until("`status` warns", || pool.ok("status").err.contains(workers));
    pool.ok("disk").says(own).says(workers);
    pool.run("doctor").says(own).says(workers);
    pool.ok("submit -- true").says(own);
    wait_until("it is logged", || {
        pool.read(pool.path("coordinator.log")).contains(own)
    });
    let token = format!("Bearer {}", pool.token());
    let (_, metrics) = http(&api, "GET", "/metrics", &[("authorization", &token)], "");
    assert_has(&metrics, "muster_warnings{kind=\"disk_low\"} 2");
}

#[test]
fn a_disk_is_nearly_full_by_its_size_and_nfs_is_warned_of() {
    let kinds = |total_gib: u64, free_gib: u64, is_nfs| {
        let space = DiskSpace {
            total_bytes: total_gib << 30,
            free_bytes: free_gib << 30,
            is_nfs,
        };
        let warnings = Warning::about_disk(None, space, None);
        warnings.iter().map(|it| it.kind).collect::<Vec<_>>()
    };
    assert_eq!(kinds(200, 10, false), []);
    assert_eq!(kinds(200, 9, false), [WarningKind::DiskLow]);
    assert_eq!(kinds(8_000, 60, true), [WarningKind::Nfs]);
}

#[test]
fn scheduled_backups_are_bounded_and_restorable_and_a_failure_is_seen() {
    let pool = Sandbox::new();
    pool.finish("units: [{id: a, run: 'echo METRIC x=1'}]");
    pool.ok("stop");
    let nats = Port::free();
    let folder = pool.path("backups");
    let listen = format!("--listen 127.0.0.1:0 --nats-listen 127.0.0.1:{}", nats.0);
    pool.run(&format!("coordinator {listen} --backup-every 1h"))
        .exits(2)
        .says("--backup-dir");
    pool.run(&format!("coordinator {listen} --backup-dir plan.yaml"))
        .exits(2)
        .says("cannot keep backups");
    let flags =
        |every| format!("{listen} --backup-dir ../backups --backup-keep 2 --backup-every {every}");
    let mut coordinator = pool.serve(&flags("1s"));
    fs::write(folder.join("mine.tar"), "").unwrap();
    let taken = || {
        pool.read(pool.path("coordinator.log"))
            .matches("backed up to")
            .count()
    };
    wait_until("three are taken", || taken() >= 3);

    fs::rename(&folder, pool.path("away")).unwrap();
    wait_until("`status` warns", || {
        pool.ok("status").err.contains("scheduled backup failed")
    });
    pool.run("doctor").exits(1).says("scheduled backup failed");
    pool.ok("events --attention")
        .says("a scheduled backup failed");
    fs::rename(pool.path("away"), &folder).unwrap();
    wait_until("the warning ends", || {
        !pool.ok("status").err.contains("backup failed")
    });
    assert_eq!(pool.events("backup_failed").len(), 1);
    coordinator.kill();

    // A restart takes none before it is due.
    let before = taken();
    let _coordinator = pool.serve(&flags("1h"));
    let names = fs::read_dir(&folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let backups: Vec<String> = names.filter(|name| name.ends_with("Z.tar")).collect();
    // The kill may have come between a new backup and the removal of the oldest.
    assert!(matches!(backups.len(), 2 | 3), "{backups:?}");
    assert!(taken() > 3 && folder.join("mine.tar").exists());
    assert_eq!(pool.json("disk")["backups"]["count"], backups.len());
    Ran::of(&mut pool.elsewhere("new", &format!("restore ../backups/{}", backups[0]))).exits(0);
    assert_eq!(taken(), before);
}
