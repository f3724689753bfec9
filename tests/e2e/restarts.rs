//! Units outlive the worker that started them: `muster worker --restart`, and `--linger`.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::nvml::with_cards;
use crate::support::*;

/// It counts until the gate opens, in its log and in a metric.
const COUNTER: &str = "units:
  - id: a
    run: |
      echo $$ >> $MARKS/runs; n=0
      while [ -d $MARKS -a ! -e $MARKS/gate ]; do
        n=$((n + 1)); echo METRIC n=$n step=$n; echo $n > $MUSTER_CHECKPOINT/n; echo $n >> $MARKS/counted; sleep 0.05
      done
      echo $n > $MUSTER_OUT/total; echo kept > notes.txt; echo > $MARKS/ended";

fn restart(cluster: &Cluster) -> Ran {
    Ran::of(&mut cluster.elsewhere("w1", "worker --restart"))
}

fn await_more_counting(cluster: &Cluster) {
    cluster.await_marks("counted", cluster.marks("counted").len() + 8);
}

/// The unit ran once, and nothing that it printed or wrote is missing.
fn assert_is_whole(cluster: &Cluster) {
    cluster.wait(0);
    assert_eq!(cluster.marks("runs").len(), 1);
    assert_eq!(cluster.got("a"), ["notes.txt", "total"]);
    let total = cluster.marks("counted").len() as u64;
    let printed: Vec<String> = (1..=total)
        .map(|n| format!("METRIC n={n} step={n}"))
        .collect();
    assert_eq!(
        cluster.ok("logs last a").out.lines().collect::<Vec<_>>(),
        printed
    );
    assert_eq!(
        cluster.curve("a", "n"),
        (1..=total).map(|n| (n, n as f64)).collect::<Vec<_>>()
    );
    cluster.ok("verify");
}

#[test]
fn a_unit_goes_on_through_restarts_of_its_worker() {
    let cluster = Cluster::new();
    let worker = cluster.worker("w1", "");
    cluster.submit(COUNTER);
    for _ in 0..3 {
        await_more_counting(&cluster);
        restart(&cluster).exits(0).says(&format!(
            "the worker has restarted (process {})",
            worker.pid()
        ));
    }
    await_more_counting(&cluster);
    cluster.open_gate();
    assert_is_whole(&cluster);
    assert_eq!(cluster.events("lease_expired").len(), 0);
    cluster.finish("units: [{id: b, run: 'true'}]");
}

#[test]
fn a_restart_says_that_it_waits_for_nats_and_ends_when_that_is_back() {
    let mut cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    cluster.submit(COUNTER);
    await_more_counting(&cluster);
    cluster.nats.kill();
    let mut restart = Process::start(
        &mut cluster.elsewhere("w1", "worker --restart"),
        &cluster.path("restart.log"),
    );
    wait_until("it says what it waits for", || {
        cluster
            .read("../restart.log")
            .contains("waiting for the new worker to reach NATS")
    });
    cluster.restart_nats_with_an_empty_store();
    assert_eq!(restart.await_end(), Some(0));
    cluster.open_gate();
    assert_is_whole(&cluster);
}

#[test]
fn the_list_of_workers_shows_the_version_that_each_runs() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    let table = cluster.ok("workers").out;
    let first_columns: Vec<Vec<&str>> = table
        .lines()
        .map(|line| line.split_whitespace().take(3).collect())
        .collect();
    assert_eq!(
        first_columns,
        [
            ["worker", "state", "version"],
            ["w1", "up", env!("CARGO_PKG_VERSION")]
        ]
    );
}

#[test]
fn a_restart_starts_the_binary_that_is_now_on_disk() {
    let cluster = Cluster::new();
    let link = cluster.path("muster");
    let real = env!("CARGO_BIN_EXE_muster");
    std::os::unix::fs::symlink(real, &link).unwrap();
    let plain = cluster.worker_command("w1", cluster.nats_port.0, "");
    let through_link = [
        "sh",
        "-c",
        r#"shift; exec "$0" "$@""#,
        link.to_str().unwrap(),
    ];
    let worker = cluster.join("w1", &mut inside(&through_link, &plain));
    std::fs::remove_file(&link).unwrap();
    std::fs::write(
        &link,
        format!("#!/bin/sh\necho new >> $MARKS/binary; exec {real} \"$@\"\n"),
    )
    .unwrap();
    restart(&cluster).exits(5).says("the same version goes on");
    std::fs::set_permissions(&link, std::fs::Permissions::from_mode(0o755)).unwrap();
    worker.signal(Signal::USR2);
    cluster.await_marks("binary", 1);
    cluster.finish("units: [{id: a, run: 'true'}]");
}

#[test]
fn a_unit_that_was_taken_over_can_be_cancelled() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    cluster.submit(COUNTER);
    await_more_counting(&cluster);
    restart(&cluster).exits(0);
    cluster.ok("cancel last");
    wait_until("it is stopped", || cluster.events("receipt").len() == 1);
    assert!(!is_alive(&cluster.marks("runs")[0]));
}

#[test]
fn a_restart_hands_back_a_unit_with_locks() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    cluster.submit(&format!("{COUNTER}\n    locks: [db]"));
    await_more_counting(&cluster);
    restart(&cluster).exits(0);
    assert!(!is_alive(&cluster.await_marks("runs", 2)[0]));
    assert_eq!(
        cluster.json("receipt last a --attempt 1")["outcome"],
        "handed_back"
    );
}

#[test]
fn restart_refuses_a_home_with_no_worker_or_with_one_that_is_too_old() {
    let cluster = Cluster::new();
    restart(&cluster).exits(5).says("no worker runs on");
    let mut worker = cluster.worker("w1", "");
    // A worker of the first release does not write this file.
    std::fs::remove_file(cluster.path("w1/worker/can-restart")).unwrap();
    restart(&cluster).exits(5).says("too old");
    assert!(!worker.has_ended());
}

#[test]
fn with_linger_a_unit_outlives_a_crash_and_its_lease() {
    for ends_meanwhile in [false, true] {
        let cluster = Cluster::hasty();
        let mut worker = cluster.worker("w1", "--linger 5m");
        cluster.submit(COUNTER);
        await_more_counting(&cluster);
        worker.kill();
        wait_until("its lease expires", || {
            !cluster.events("lease_expired").is_empty()
        });
        await_more_counting(&cluster);
        if ends_meanwhile {
            cluster.open_gate();
            cluster.await_marks("ended", 1);
        }
        let _worker = cluster.worker("w1", "");
        cluster.open_gate();
        assert_is_whole(&cluster);
    }
}

#[test]
fn after_a_restart_a_unit_still_ends_with_a_worker_that_has_no_linger() {
    let cluster = Cluster::new();
    let mut worker = cluster.worker("w1", "--slots 2");
    cluster.submit(COUNTER);
    await_more_counting(&cluster);
    restart(&cluster).exits(0);
    cluster.finish("units: [{id: b, run: 'true'}]");
    worker.kill();
    wait_until("the unit is stopped", || {
        !is_alive(&cluster.marks("runs")[0])
    });
}

#[test]
fn what_a_dying_machine_was_writing_does_not_replace_a_whole_checkpoint() {
    let cluster = Cluster::new();
    let mut worker = cluster.worker("w1", "");
    cluster.submit(&format!(
        "units:
          - id: a
            checkpoint_every: 1s
            run: |
              cat $MUSTER_CHECKPOINT/model >> $MARKS/found; echo whole > $MUSTER_CHECKPOINT/model
              echo $PPID >> $MARKS/keepers; {GATE}; echo half > $MUSTER_CHECKPOINT/model; echo > $MARKS/written; sleep 600"
    ));
    wait_until("a checkpoint is saved", || {
        !cluster.events("progress_saved").is_empty()
    });
    worker.signal(Signal::STOP);
    cluster.open_gate();
    cluster.await_marks("written", 1);
    signal(cluster.marks("keepers")[0].parse().unwrap(), Signal::KILL);
    worker.kill();
    let _worker = cluster.worker("w1", "");
    assert_eq!(cluster.await_marks("found", 1), ["whole"]);
}

#[test]
fn a_unit_that_no_worker_takes_over_is_stopped_and_its_checkpoint_is_kept() {
    for flags in ["", "--linger 1s"] {
        let cluster = Cluster::new();
        let mut worker = cluster.worker("w1", flags);
        cluster.submit(&format!(
            "units:
              - id: a
                run: |
                  cat $MUSTER_CHECKPOINT/step >> $MARKS/found; echo 900 > $MUSTER_CHECKPOINT/step
                  echo $$ >> $MARKS/runs; {GATE}"
        ));
        let first = cluster.await_marks("runs", 1).remove(0);
        worker.kill();
        wait_until("the unit is stopped", || !is_alive(&first));
        let _worker = cluster.worker("w1", "");
        assert_eq!(cluster.await_marks("found", 1), ["900"]);
    }
}

#[test]
fn the_log_of_a_unit_that_ended_with_its_worker_is_completed_by_the_next_worker() {
    for has_expired in [false, true] {
        let cluster = if has_expired {
            Cluster::hasty()
        } else {
            Cluster::new()
        };
        let mut worker = cluster.worker("w1", "");
        cluster.submit(&format!(
            "units:
              - id: a
                run: |
                  [ $MUSTER_ATTEMPT = 1 ] || exit 0
                  exec 2> /dev/null; trap 'seq 300000; echo last words; exit' TERM
                  echo first words; echo $$ >> $MARKS/runs; {GATE}"
        ));
        let first = cluster.await_marks("runs", 1).remove(0);
        let keeper_has_recorded_the_end = || {
            cluster
                .path("w1/worker/slots/0/scratch/ended.json")
                .exists()
        };
        worker.kill();
        wait_until("the unit is stopped", || {
            !is_alive(&first) && keeper_has_recorded_the_end()
        });
        if has_expired {
            wait_until("its lease expires", || {
                !cluster.events("lease_expired").is_empty()
            });
        }
        let _worker = cluster.worker("w1", "");
        cluster.wait(0);
        let log = cluster.ok("logs last a --attempt 1").out;
        let lines: Vec<&str> = log.lines().collect();
        assert_eq!(lines.len(), 300_002);
        assert_eq!([lines[0], lines[300_001]], ["first words", "last words"]);
    }
}

/// It uses 3000 MiB of its GPU until `$MARKS/shrink` appears, and then 1000 MiB.
fn submit_a_unit_with_an_early_peak(cluster: &Cluster) {
    cluster.submit(&format!(
        "units:
          - id: a
            gpus: 1
            run: |
              mib=3000; . ./use.sh; until [ -e $MARKS/shrink -o ! -d $MARKS ]; do sleep 0.05; done
              mib=1000; . ./use.sh; echo > $MARKS/shrunk; {GATE}"
    ));
}

#[test]
fn the_peak_vram_from_before_a_restart_is_in_the_receipt() {
    let cluster = Cluster::on(with_cards("GPU-aaaa 81920 1 -1\n"), "8s");
    let _worker = cluster.worker("w1", "");
    submit_a_unit_with_an_early_peak(&cluster);
    wait_until("the peak is measured", || {
        cluster.json("workers")[0]["gpu_use"][0]["used_mib"].as_u64() >= Some(3000)
    });
    cluster.write("../marks/shrink", "");
    cluster.await_marks("shrunk", 1);
    restart(&cluster).exits(0);
    cluster.open_gate();
    cluster.wait(0);
    assert_eq!(
        cluster.json("receipt last a")["gpus"][0]["peak_vram_mib"],
        3000
    );
}

#[test]
fn a_unit_that_ends_while_its_worker_is_down_keeps_its_peak_vram() {
    let cluster = Cluster::on(with_cards("GPU-aaaa 81920 1 -1\n"), "8s");
    let mut worker = cluster.worker("w1", "--linger 5m");
    submit_a_unit_with_an_early_peak(&cluster);
    let scratch = cluster.path("w1/worker/slots/0/scratch");
    wait_until("the peak is saved", || {
        std::fs::read_to_string(scratch.join("gpu-use.json"))
            .is_ok_and(|saved| saved.contains(r#""peak_mib":3000"#))
    });
    worker.kill();
    cluster.write("../marks/shrink", "");
    cluster.open_gate();
    wait_until("the unit ends", || scratch.join("ended.json").exists());
    let _worker = cluster.worker("w1", "");
    cluster.wait(0);
    assert_eq!(
        cluster.json("receipt last a")["gpus"][0]["peak_vram_mib"],
        3000
    );
}
