//! Checkpoints in a script's own folder, and what arrives of them at the next attempt.

use crate::support::*;

#[test]
fn a_named_folder_is_handed_on_and_is_an_artifact_at_the_end() {
    let pool = Sandbox::new();
    pool.finish(
        r#"units:
  - id: a
    matrix: {n: [7]}
    checkpoint: ./runs/{{n}}/
    outputs: []
    retries: 2
    run: |
      ls runs/7 2>/dev/null | xargs echo "resumed=$MUSTER_RESUMED" >> $MARKS/starts
      mkdir -p runs/7; echo > runs/7/events.out.tfevents.0; echo > runs/7/x.log; echo > runs/7/config.yaml
      test $MUSTER_ATTEMPT = 1 && exit 1
      head -c 20000 /dev/urandom > runs/7/$MUSTER_ATTEMPT.pt; ln -sf $MUSTER_ATTEMPT.pt runs/7/last.pt
      test $MUSTER_ATTEMPT = 3
  - {id: b, each: a, run: ls $MUSTER_IN/a/runs/7}"#,
    );
    // What a tracker wrote before the first save is nothing to resume from.
    assert_eq!(
        pool.marks("starts"),
        [
            "resumed=",
            "resumed=",
            "resumed=1 2.pt config.yaml events.out.tfevents.0 last.pt x.log"
        ]
    );
    assert_eq!(
        pool.ok("logs last b.0").out,
        "2.pt\n3.pt\nconfig.yaml\nevents.out.tfevents.0\nlast.pt\nx.log\n"
    );
    pool.ok("receipt last a.0 --attempt 1")
        .says("`checkpoint: runs/7` holds no checkpoint");
    for outside in ["../out", "/tmp/out", ".", "$MUSTER_OUT"] {
        pool.run(&format!("run --checkpoint {outside} -- true"))
            .exits(2)
            .says("inside the working folder");
    }
}

#[test]
fn a_checkpoint_folder_that_is_a_link_is_refused_and_its_target_left_alone() {
    let pool = Sandbox::new();
    std::fs::create_dir_all(pool.path("disk/out")).unwrap();
    std::fs::write(pool.path("disk/out/model.pt"), "precious").unwrap();
    std::os::unix::fs::symlink(pool.path("disk"), pool.project.join("runs")).unwrap();
    pool.run("run --checkpoint runs/out -- true")
        .exits(1)
        .says("is a link or a file in the snapshot");
    assert_eq!(pool.read("../disk/out/model.pt"), "precious");
}

#[test]
fn it_arrives_on_another_worker_with_its_times_its_empty_folders_and_its_links() {
    let cluster = Cluster::new();
    let mut first = cluster.worker("first", "");
    cluster.write("train.sh", r#"cd $MUSTER_CHECKPOINT
        if test -z "$MUSTER_RESUMED"; then
            mkdir -p step-9 step-10 empty/inner; echo 9 > step-9/model; echo 10 > step-10/model
            ln -s $PWD/step-10 latest; ln -s step-9 best; ln -s /etc/hostname far
            touch -d @1000.5 step-9/model step-9; touch -d @2000 step-10/model step-10; touch -h -d @3000 latest
            exit 1
        fi
        stat -c '%n %.1Y' step-9/model step-9 step-10 latest; ls empty; cat latest/model
        test "$(readlink latest)" = "$PWD/step-10" && readlink best far"#);
    cluster.submit("units: [{id: a, run: sh train.sh}]");
    cluster.wait(1);
    first.kill();
    let _second = cluster.worker("second", "");
    cluster.ok("retry last");
    cluster.wait(0);
    let expected = "step-9/model 1000.5\nstep-9 1000.5\nstep-10 2000.0\nlatest 3000.0\ninner\n10\nstep-9\n/etc/hostname\n";
    assert_eq!(cluster.ok("logs last a").out, expected);
}

#[test]
fn a_running_units_checkpoint_and_curve_outlive_its_worker_beside_a_growing_log() {
    let cluster = Cluster::new();
    let mut worker = cluster.worker("w", "");
    cluster.write(
        "train.py",
        r#"
import os, sys, time
os.makedirs("out", exist_ok=True)
if os.environ.get("MUSTER_RESUMED"):
    print("METRIC loss=1 step=2")
    sys.exit(open("out/model.pt", "rb").read() != b"\0" * 4_000_000)
print("METRIC loss=2 step=1")
with open("out/history", "a", buffering=1) as log:
    with open("out/model.pt", "wb", buffering=0) as model:
        # A slow writer, whose pause must not be taken for the end of the file.
        model.write(b"\0" * 2_000_000)
        time.sleep(1.5)
        model.write(b"\0" * 2_000_000)
    while os.path.exists(os.environ["MARKS"]):
        print("one more step", file=log)
        time.sleep(0.001)
"#,
    );
    cluster.submit(
        "units: [{id: a, checkpoint: out, checkpoint_every: 300ms, run: python3 train.py}]",
    );
    let saved = wait_for("a checkpoint is saved", || {
        cluster.events("progress_saved").first().cloned()
    });
    let tree = format!("/api/v1/blobs/{}", saved["tree"].as_str().unwrap());
    assert_has(
        &cluster.call_as(&cluster.token(), "GET", &tree, "").1,
        r#""size":4000000"#,
    );
    worker.kill();
    cluster.ok("gc");
    let _again = cluster.worker("w", "");
    cluster.wait(0);
    assert_eq!(cluster.curve("a", "loss"), [(1, 2.0), (2, 1.0)]);
}

#[test]
fn new_code_drops_the_checkpoint_and_says_so_unless_it_is_to_keep_it() {
    let pool = Sandbox::new();
    for (flag, note, log) in [
        ("", "the checkpoint of a is dropped", "\n"),
        ("--keep-checkpoint", "resumes from", "1\n"),
    ] {
        pool.write("train.sh", "echo > $MUSTER_CHECKPOINT/state; exit 1");
        pool.submit("units: [{id: a, run: sh train.sh}]");
        pool.wait(1);
        pool.write("train.sh", "echo $MUSTER_RESUMED");
        pool.ok(&format!("retry last --code . {flag}")).says(note);
        pool.wait(0);
        assert_eq!(pool.ok("logs last a").out, log);
        // A training that two versions of the code share must not stand in for a run of one.
        assert_eq!(
            pool.json("receipt last a")["fingerprint"].is_null(),
            !flag.is_empty()
        );
    }
}

#[test]
fn a_checkpoint_that_cannot_be_loaded_can_be_dropped() {
    let pool = Sandbox::new();
    pool.submit("units: [{id: a, retries: 1, run: 'echo > $MUSTER_CHECKPOINT/state; test $MUSTER_RESUMED$MUSTER_ATTEMPT = 3'}]");
    pool.wait(1).says("after it resumed from a checkpoint");
    pool.ok("retry last --drop-checkpoint");
    pool.wait(0);
    assert_eq!(pool.units("/attempts"), ["3"]);
}
