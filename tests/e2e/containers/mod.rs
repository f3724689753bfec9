//! `image`: units in containers. The tests that start one are slow, and run under each of the three runtimes.

mod rig;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use rustix::process::Signal;

use crate::shared_inputs::{MAKER, can_clone};
use crate::support::*;
use rig::{NOBODY, Rig, SECRET};

#[test]
fn a_name_that_is_no_image_is_refused_and_a_plan_that_calls_docker_is_told_of_image() {
    let pool = Sandbox::new();
    for (name, fault) in [
        ("--privileged", "cannot begin with '-'"),
        ("./train.sif", "must be absolute"),
        ("tiny:{{tag}}", "cannot hold a {{parameter}}"),
        ("tiny,large", "cannot hold the character ','"),
    ] {
        pool.run(&format!("submit --dry-run --image={name} -- true"))
            .exits(2)
            .says(fault);
    }
    pool.ok("submit --dry-run --reuse --image tiny -- true")
        .says("`reuse` does not apply");
    pool.ok("submit --dry-run -- docker run tiny true")
        .says("`image: NAME`");
}

macro_rules! under_each_runtime {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            #[ignore = "needs root and Podman"]
            fn podman() {
                super::$test(super::Rig::new("podman"));
            }

            #[test]
            #[ignore = "needs root and Docker's daemon"]
            fn docker() {
                super::$test(super::Rig::new("docker"));
            }

            #[test]
            #[ignore = "needs root and Apptainer"]
            fn apptainer() {
                super::$test(super::Rig::new("apptainer"));
            }
        }
    )*};
}

under_each_runtime!(
    a_unit_has_its_folders_variables_and_setup,
    a_running_container_is_measured_entered_and_handed_over,
    a_unit_that_changes_a_shared_input_changes_only_its_own,
    no_container_outlives_its_attempt,
    a_job_keeps_its_image_when_the_name_moves,
    an_image_is_pulled_once_and_outside_the_timeout
);

const USUAL_UNIT: &str = r#"
setup:
  run: mkdir $MUSTER_ENV/bin && printf '#!/bin/sh\necho greetings\n' > $MUSTER_ENV/bin/greet && chmod +x $MUSTER_ENV/bin/greet && ls /etc/edition
defaults: {image: IMAGE}
units:
  - {id: first, run: echo made > $MUSTER_OUT/model}
  - id: a
    needs: [first]
    data: [numbers, stored]
    secrets: [HF_TOKEN]
    env: {ODD: "it's $(a) \"b\",\nc", DOCKER_HOST: nowhere}
    run: |
      set -e
      greet; cat code.txt $MUSTER_IN/first/model $MUSTER_DATA/numbers/numbers $MUSTER_DATA/stored/numbers
      echo "$ODD $HF_TOKEN ${NOT_FOR_UNITS:-unset} $DOCKER_HOST"
      touch $MUSTER_DATA/numbers/new 2>&1 | grep -q 'Read-only'
      test -p $MUSTER_METRICS_PIPE -a -f $PYTHONPATH/sitecustomize.py -a ! -e /etc/debian_version
      touch $TMPDIR/a $HOME/cached $MUSTER_CHECKPOINT/a
      dd if=/dev/zero of=/dev/shm/batch bs=1M count=100 2>/dev/null
      echo METRIC loss=0.5; echo result > result; mv result $MUSTER_OUT/
  - {id: failing, run: exit 7}
"#;

fn a_unit_has_its_folders_variables_and_setup(rig: Rig) {
    let _worker = rig.start_worker();
    rig.write("code.txt", "code\n");
    rig.ok("data add stored ../data");
    rig.submit_in_image(USUAL_UNIT);
    rig.wait(1);
    assert_eq!(
        rig.ok("logs last a").out,
        "greetings\ncode\nmade\n42\n42\nit's $(a) \"b\",\nc *** unset nowhere\nMETRIC loss=0.5\n"
    );
    assert_eq!(rig.units("/state"), ["done", "done", "failed"]);
    assert_eq!(rig.json("receipt last failing")["exit_code"], 7);
    rig.ok("why last failing")
        .says(&format!("(in the image `{}`)", rig.image));
    assert_eq!(rig.got("a"), ["result"]);
    assert_eq!(rig.metrics("a")["loss"], 0.5);
    assert!(!rig.marks("calls").concat().contains(SECRET));

    let mut find = Command::new("find");
    let found = Ran::of(find.arg(rig.path("w1")).args(["-name", "cached"]));
    assert_eq!(fs::metadata(found.out.trim()).unwrap().uid(), NOBODY);
    rig.await_no_container();
}

fn a_unit_that_changes_a_shared_input_changes_only_its_own(rig: Rig) {
    let _worker = rig.start_worker();
    let script = "M=$MUSTER_IN/make/d/model; wc -c < $M; chmod u+w $M; echo more >> $M; tail -1 $M";
    rig.submit_in_image(&format!(
        "units: [{MAKER}, {{id: use, needs: make, image: IMAGE, matrix: {{n: range(2)}}, run: '{script}'}}]"
    ));
    rig.wait(0);
    for cell in 0..2 {
        let log = rig.ok(&format!("logs last use.{cell}")).out;
        assert_eq!(log, "20000000\nmore\n");
    }
    let was_shared = rig.units("/attempts").contains(&"2".to_owned());
    assert_eq!(was_shared, !can_clone(&rig));
    rig.await_no_container();
}

fn a_running_container_is_measured_entered_and_handed_over(rig: Rig) {
    let _worker = rig.start_worker();
    rig.submit_in_image(&format!(
        "units: [{{id: a, image: IMAGE, gpus: 1, run: 'dd if=/dev/zero bs=150M count=1 2>/dev/null | {} &
          until [ -e gate ]; do sleep 0.1; done; echo $CUDA_VISIBLE_DEVICES'}}]",
        rig.sleep()
    ));
    let sleeper = wait_for("the unit runs", || rig.sleepers().pop());
    fs::write(rig.path("nvml/procs").join(&sleeper), "GPU-aaaa 3000 80\n").unwrap();
    wait_until("the unit can be entered", || {
        rig.run("exec j1 a -- true").code == 0
    });
    Ran::of(&mut rig.worker_with("--restart")).exits(0);
    assert_eq!(rig.sleepers(), [sleeper]);
    wait_until("the new worker has read the card", || {
        rig.json("workers")[0]["gpu_use"][0]["used_mib"].as_u64() > Some(3000)
    });
    let script = "echo $MUSTER_UNIT; ls /etc/edition; exit 9";
    let ran = Ran::of(rig.command("exec j1 a --").arg(script));
    assert_eq!(ran.exits(9).out, "a\n/etc/edition\n");
    rig.run("exec j1 a -- touch gate");
    rig.wait(0);
    assert_eq!(rig.ok("logs last a").out, "GPU-aaaa\n");
    let receipt = rig.json("receipt last a");
    assert_eq!(receipt["attempt"], 1);
    assert_eq!(receipt["gpus"][0]["peak_vram_mib"], 3000);
    assert!(receipt["peak_memory_kib"].as_u64().unwrap() > 150 << 10);
    assert!(rig.sleepers().is_empty());

    rig.submit_in_image(
        "units: [{id: a, image: IMAGE, memory: 80MiB, run: 'dd if=/dev/zero bs=150M count=1 | sleep 100'}]",
    );
    rig.wait(1).says("used more than its `memory`");

    let mut terminal = Terminal::start(rig.command(&format!("shell --image {}", rig.image)));
    terminal.await_connection();
    terminal.press("test -t 0 && ls /etc/edi*; exit\r");
    terminal.expect("/etc/edition");
    rig.wait(0);
}

/// Submits a unit with a child that ignores TERM and has no variables, and waits until that child runs.
fn start_stubborn_unit(rig: &Rig, fields: &str) {
    rig.submit_in_image(&format!(
        r#"units:
  - id: a
    image: IMAGE
    {fields}
    run: |
      [ $MUSTER_ATTEMPT = 1 ] || exit 0
      trap 'echo told; exit 0' TERM
      setsid env -i /bin/sh -c "trap '' TERM; exec {}" &
      wait"#,
        rig.sleep()
    ));
    wait_until("the unit runs", || !rig.sleepers().is_empty());
}

/// Returns the keeper of the worker's running unit, which is the one with a child.
fn busy_keeper(worker: &Process) -> u32 {
    let children = |pid: &str| Ran::of(Command::new("pgrep").args(["-P", pid])).out;
    let keepers = children(&worker.pid().to_string());
    let mut busy = keepers.lines().filter(|pid| !children(pid).is_empty());
    busy.next().unwrap().parse().unwrap()
}

fn no_container_outlives_its_attempt(rig: Rig) {
    let mut worker = rig.start_worker();
    let assert_is_gone = || {
        assert!(rig.sleepers().is_empty());
        rig.await_no_container();
    };
    start_stubborn_unit(&rig, "grace: 5s");
    rig.ok("cancel last");
    rig.wait(1).says("cancelled");
    assert_is_gone();
    assert_eq!(rig.ok("logs last a").out, "told\n");

    start_stubborn_unit(&rig, "timeout: 8s");
    rig.wait(1).says("timed out");
    assert_is_gone();

    start_stubborn_unit(&rig, "");
    signal(busy_keeper(&worker), Signal::KILL);
    rig.wait(0);
    assert_is_gone();

    start_stubborn_unit(&rig, "");
    worker.kill();
    wait_until("the container ends", || rig.sleepers().is_empty());
    worker = rig.start_worker();
    rig.wait(0);

    start_stubborn_unit(&rig, "");
    worker.signal(Signal::STOP);
    signal(busy_keeper(&worker), Signal::KILL);
    worker.kill();
    let _worker = rig.start_worker();
    assert_is_gone();
    rig.wait(0);
}

fn a_job_keeps_its_image_when_the_name_moves(mut rig: Rig) {
    let _worker = rig.start_worker();
    let plan = "units: [{id: a, image: IMAGE, run: 'cat /etc/edition; false'}]";
    rig.submit_in_image(plan);
    rig.wait(1);
    let first = rig.json("receipt last a")["image"].clone();
    let old_edition = rig.ok("logs last a").out;
    assert!(first["digest"].as_str().unwrap().starts_with("sha256:"));

    let reusing = "units: [{id: a, image: IMAGE, reuse: true, run: 'cat /etc/edition'}]";
    rig.submit_in_image(reusing);
    rig.wait(0);

    fs::write(rig.path("root/etc/edition"), "second\n").unwrap();
    rig.build_image();
    rig.ok("retry j1");
    let retried = rig.run("wait j1 --timeout 120s").exits(1);
    if rig.runtime == "apptainer" {
        retried.says("but on w1 that name stands for");
    } else {
        assert_eq!(rig.json("receipt j1 a --attempt 2")["image"], first);
        assert_eq!(rig.ok("logs j1 a").out, old_edition);
    }
    rig.submit_in_image(reusing);
    rig.wait(0);
    assert_eq!(rig.ok("logs last a").out, "second\n");
    rig.submit_in_image(plan);
    rig.wait(1);
    assert_eq!(rig.ok("logs last a").out, "second\n");
    assert_ne!(rig.json("receipt last a")["image"], first);
}

fn an_image_is_pulled_once_and_outside_the_timeout(mut rig: Rig) {
    // The runtime must not have the layer already.
    fs::write(rig.path("root/etc/edition"), &rig.registry).unwrap();
    let mut tar = Command::new("tar");
    tar.args(["-C", "root", "-cf", "root.tar", "."]);
    Ran::of(tar.current_dir(rig.path(""))).exits(0);
    let _registry = rig.start_registry();
    let _worker = rig.start_worker();
    let registry = &rig.registry;
    let pulls = || {
        let calls = rig.marks("calls");
        calls.iter().filter(|it| it.starts_with("pull")).count()
    };
    rig.submit(&format!(
        "units: [{{id: a, image: '{registry}/absent', matrix: {{n: [1, 2]}}, timeout: 5s, run: 'true'}}]"
    ));
    rig.wait(1)
        .says(&format!("the image `{registry}/absent` is missing"));
    assert_eq!(pulls(), 1);

    rig.ok(&format!("retry last --set image={registry}/tiny"));
    rig.wait(0);
    assert_eq!(pulls(), 2);
    let receipt = rig.json("receipt last a.0");
    assert!(receipt["phases"]["fetch_ms"].as_u64().unwrap() > 5_000);
    assert_eq!(receipt["image"], rig.json("receipt last a.1")["image"]);
    assert_eq!(rig.events("image_pinned").len(), 1);
}
