//! Tests what goes into a snapshot, and how artifacts are collected, downloaded, reproduced and removed by `gc`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::relay::{self, Fate};
use crate::support::*;

#[test]
fn a_snapshot_is_the_folder_as_it_is_less_what_is_ignored() {
    let pool = Sandbox::new();
    for (name, content) in [
        (".gitignore", "*.log\n"),
        (".musterignore", "data/\n"),
        (".git/HEAD", ""),
        ("a.log", ""),
        ("data/x", ""),
        ("src/é x.sh", "echo ran"),
    ] {
        pool.write(name, content);
    }
    pool.write("../outside.txt", "taken in\n");
    fs::set_permissions(
        pool.project.join("src/é x.sh"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    fs::create_dir(pool.project.join("empty")).unwrap();
    symlink(pool.project.join("src"), pool.project.join("inner")).unwrap();
    symlink("../outside.txt", pool.project.join("outer")).unwrap();
    pool.finish(r#"units: [{id: a, run: 'find . -mindepth 1 | LC_ALL=C sort | tr "\n" ";"; readlink inner; cat outer; "inner/é x.sh"'}]"#);
    let listed =
        "./.gitignore;./.musterignore;./empty;./inner;./outer;./plan.yaml;./src;./src/é x.sh;";
    assert_eq!(
        pool.ok("logs last a").out,
        format!("{listed}./src\ntaken in\nran\n")
    );
}

#[test]
fn a_snapshot_that_is_too_large_names_its_largest_files() {
    let pool = Sandbox::new();
    fs::File::create(pool.project.join("weights.bin"))
        .unwrap()
        .set_len(600 << 20)
        .unwrap();
    pool.run("run -- true")
        .exits(2)
        .says("weights.bin (600 MiB)")
        .says(".musterignore");
    pool.ok("run --code none -- true");
}

#[test]
fn outputs_are_collected_and_the_rest_is_pointed_out() {
    let pool = Sandbox::new();
    pool.submit(
        "units:
          - id: a
            matrix: {n: ['[1]']}
            outputs: ['runs/{{n}}', '*.csv']
            run: mkdir -p runs/{{n}}; echo m > runs/{{n}}/model; echo > stray.pt; echo o > $MUSTER_OUT/o; ln -s /etc/hostname $MUSTER_OUT/link",
    );
    let told = pool
        .wait(0)
        .says("a.0 left files that nothing collected (stray.pt)");
    told.says("so not link")
        .says("a.0: `*.csv` in `outputs` matched no file");
    assert_eq!(
        pool.json("get last -o got")["files"],
        json!(["got/a.0/o", "got/a.0/runs/[1]/model"])
    );
    assert_eq!(pool.read("got/a.0/runs/[1]/model"), "m\n");
}

#[test]
fn hundreds_of_files_and_a_join_over_hundreds_of_cells_arrive() {
    let cluster = Cluster::new();
    let _workers = [
        cluster.worker("w1", "--types a"),
        cluster.worker("w2", "--types run"),
    ];
    cluster.finish(
        "code: none\nunits:
          - {id: many, type: a, run: 'cd $MUSTER_OUT; seq 500 | split -l 1 -a 4'}
          - {id: cells, type: a, matrix: {n: range(300)}, run: 'echo {{n}} > $MUSTER_OUT/n'}
          - {id: sum, needs: [many, cells], run: 'cat $MUSTER_IN/*/* | awk \"{s += \\$1} END {print s}\"'}",
    );
    assert_eq!(
        cluster.ok("logs last sum").out,
        format!("{}\n", 500 * 501 / 2 + 299 * 300 / 2)
    );
    assert_eq!(
        cluster.json("receipt last many")["files"]
            .as_array()
            .unwrap()
            .len(),
        500
    );
    cluster.ok("verify");
}

#[test]
fn a_bulky_file_stays_on_its_worker_until_it_is_asked_for() {
    let cluster = Cluster::new();
    let mut maker = cluster.worker("maker", "--types a,run");
    let _other = cluster.worker("other", "--types b,run");
    cluster.finish(
        "units:
          - {id: t, type: a, bulky: ['*.pt'], run: 'for n in 1 2 3; do seq $n 200000 > $MUSTER_OUT/$n.pt; done'}
          - {id: near, needs: t, run: 'wc -l < $MUSTER_IN/t/1.pt'}
          - {id: unasked, type: a, bulky: ['*.pt'], run: 'seq 9 > x.pt'}",
    );
    assert_eq!(cluster.units("/worker"), ["maker", "maker", "maker"]);
    assert_eq!(cluster.json("verify")["files"]["on_workers"], 4);
    cluster.write(
        "more.yaml",
        "units: [{id: far, type: b, needs: t, run: 'wc -l < $MUSTER_IN/t/2.pt'}]",
    );
    cluster.ok("add last more.yaml");
    cluster.wait(0);
    assert_eq!(cluster.ok("logs last far").out, "199999\n");

    maker.signal(rustix::process::Signal::TERM);
    maker.await_end();
    cluster
        .run("get last unasked -o got")
        .exits(4)
        .says("x.pt")
        .says("start that worker");
    cluster.write(
        "more.yaml",
        "units: [{id: patient, type: b, needs: unasked, run: 'test -s $MUSTER_IN/unasked/x.pt'}]",
    );
    cluster.ok("add last more.yaml");
    wait_until("it waits for the holder", || {
        cluster.units("/state")[4] == "running"
    });
    let _maker = cluster.worker("maker", "");
    cluster.wait(0);
    cluster.ok("get last unasked -o got");
    assert_eq!(cluster.read("got/unasked/x.pt").lines().count(), 9);
    cluster.ok("gc last --keep-best 0");
    wait_until("the worker has dropped them", || {
        fs::read_dir(cluster.path("maker/worker/bulky"))
            .unwrap()
            .next()
            .is_none()
    });
    cluster.ok("verify");
}

#[test]
fn gc_keeps_the_best_and_what_is_shared_and_verify_still_passes() {
    let pool = Sandbox::new();
    pool.finish(
        "units:
          - {id: prep, run: 'echo data > $MUSTER_OUT/d'}
          - {id: t, needs: prep, matrix: {n: [1, 3, 2]}, run: 'seq {{n}} 99999 > $MUSTER_OUT/model; echo same > $MUSTER_OUT/config'}
          - {id: e, each: t, run: 'echo METRIC acc={{n}}'}",
    );
    pool.run("gc last --keep-best 1").exits(2).says("--sort");
    assert_eq!(
        pool.json("gc last --keep-best 1 --sort acc --desc --dry-run")["files"],
        2
    );
    assert_eq!(
        pool.json("get last -o all")["files"]
            .as_array()
            .unwrap()
            .len(),
        7
    );
    pool.ok("gc last --keep-best 1 --sort acc --desc")
        .says("removed 2 files");
    assert_eq!(
        pool.json("get last -o got")["files"],
        json!(["got/prep/d", "got/t.1/config", "got/t.1/model"])
    );
    pool.run("get last t.0 -o got")
        .exits(4)
        .says("`gc` has dropped");
    pool.ok("verify").says("dropped by gc: 2");
    assert_eq!(pool.ok("logs last e.0").out, "METRIC acc=1\n");
}

#[test]
fn a_unit_can_be_reproduced_and_checked_out() {
    let pool = Sandbox::new();
    pool.write(
        "use.sh",
        r#"tee "$MUSTER_OUT/y" < "$MUSTER_IN/prep/x"; echo METRIC n=$1"#,
    );
    pool.finish(
        "units:
          - {id: prep, run: 'date +%N%N > $MUSTER_OUT/x'}
          - {id: use, needs: prep, matrix: {n: [1, 2]}, run: 'sh use.sh {{n}}'}",
    );
    pool.write("use.sh", "exit 1");
    pool.ok("reproduce j1 use.1").says("0 of 3 differ");
    pool.run("reproduce j1 prep").exits(1).says("DIFFERS");

    let script = pool.ok("checkout j1 use.1 debug").out;
    let ran = Ran::of(std::process::Command::new("sh").args(["-c", &script])).exits(0);
    assert_eq!(ran.out, pool.ok("logs j1 use.1").out);
    pool.run("checkout j1 use.1 debug")
        .exits(2)
        .says("not an empty folder");
}

#[test]
fn gc_spares_the_inputs_of_a_waiting_reproduction() {
    let pool = Sandbox::new();
    pool.finish(
        "units: [{id: a, run: 'seq 9 > $MUSTER_OUT/x'}, {id: b, needs: a, run: 'wc < $MUSTER_IN/a/x'}]",
    );
    pool.ok("drain local");
    let mut reproduce = Process::start(
        &mut pool.command("reproduce j1 b"),
        &pool.path("reproduce.log"),
    );
    wait_until("it is submitted", || pool.run("status j2").code == 0);
    pool.ok("gc j1 --keep-best 0").says("removed 0 files");
    pool.ok("undrain local");
    assert_eq!(reproduce.await_end(), Some(0));
    pool.ok("gc").says("removed 1 file");
    // The worker's own copy would still do.
    fs::read_dir(pool.home.join("worker/cache"))
        .unwrap()
        .for_each(|file| fs::remove_file(file.unwrap().path()).unwrap());
    pool.run("reproduce j1 b")
        .exits(4)
        .says("`gc` may have dropped it");
}

#[test]
fn gc_spares_a_bulky_file_that_an_unconfirmed_receipt_has_made_again() {
    let cluster = Cluster::new();
    let is_cut = std::sync::Arc::new(AtomicBool::new(false));
    let cuts = is_cut.clone();
    let port = relay::start(cluster.nats_port.0, move |payload| {
        match payload.windows(8).any(|it| it == b"put_pack") {
            true if cuts.load(Ordering::SeqCst) => Fate::BreakConnection,
            _ => Fate::Pass,
        }
    });
    let _worker = cluster.join("w1", &mut cluster.worker_command("w1", port, ""));
    let plan = "units: [{id: a, bulky: [x.pt], run: 'seq 9 > x.pt; (echo $MUSTER_JOB; seq 9999) > $MUSTER_OUT/y'}]";
    let kept = || {
        fs::read_dir(cluster.path("w1/worker/bulky"))
            .unwrap()
            .count()
    };
    cluster.finish(plan);
    cluster.ok("gc j1 --keep-best 0");
    wait_until("it is dropped", || kept() == 0);

    is_cut.store(true, Ordering::SeqCst);
    cluster.submit(plan);
    wait_until("it is made again", || kept() == 1);
    cluster.ok("gc").says("1 bulky file on workers");
    is_cut.store(false, Ordering::SeqCst);
    cluster.wait(0);
    cluster.ok("get j2 -o got");
}

#[test]
fn inputs_larger_than_the_cache_arrive_and_the_cache_stays_small() {
    let cluster = Cluster::new();
    let _workers = [
        cluster.worker("w1", "--types a"),
        cluster.worker("w2", "--types run --cache 1MiB"),
    ];
    let plan = "units:
      - {id: a, type: a, matrix: {n: range(3)}, run: 'head -c 2000000 /dev/urandom > $MUSTER_OUT/x'}
      - {id: b, needs: a, run: 'test $(cat $MUSTER_IN/*/x | wc -c) = 6000000'}";
    (0..3).for_each(|_| cluster.finish(plan));
    let sizes = fs::read_dir(cluster.path("w2/worker/cache"))
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().len());
    assert!(sizes.sum::<u64>() < 7_000_000);
}

#[test]
fn an_attempt_finds_the_snapshot_whole_whatever_the_last_did_to_its_copy() {
    let pool = Sandbox::new().with("MUSTER_SLOTS", "1");
    ["edited", "gone", "mode", "linked", "folder/inner", "kept"]
        .iter()
        .for_each(|name| pool.write(name, name));
    pool.finish(
        "units:
          - id: a
            matrix: {n: range(4)}
            run: |
              { find . -printf '%p %y %m\\n' | sort; cat edited gone mode linked folder/inner kept; } | sha256sum >> $MARKS/seen
              [ {{n}} != 0 ] || exit 0
              touch -r edited $MARKS/time; printf EDITED > edited; touch -r $MARKS/time edited
              rm gone; chmod 700 mode; ln -sf kept linked; touch new folder/new; chmod 700 folder",
    );
    let seen = pool.marks("seen");
    assert_eq!(seen, [&seen[0][..]; 4]);
}
