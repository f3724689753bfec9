//! Short units that follow each other in one slot, which reuses what it can. None may see a trace of the last.

use std::path::Path;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Cluster, Sandbox, wait_until};

const ALL_IS_FRESH: &str = r#"test -z "$(find . $TMPDIR $MUSTER_OUT $MUSTER_CHECKPOINT -mindepth 1)"
test $(stat -c %a $TMPDIR) = 700
test -p $MUSTER_METRICS_PIPE"#;

#[test]
fn each_finds_fresh_folders_whatever_the_last_has_done() {
    let deeds = [
        "sleep 0.1",
        "true",
        "touch left $TMPDIR/left $MUSTER_CHECKPOINT/left",
        "chmod 777 $TMPDIR",
        "rmdir $TMPDIR",
        "rm $MUSTER_METRICS_PIPE; mkdir $MUSTER_METRICS_PIPE",
        "chmod u+w $MUSTER_IN/*; for it in $MUSTER_IN/*; do touch $it/left; done",
        "mkdir -p $MUSTER_IN/a/b",
        "true",
    ];
    let mut units = vec![json!({"id": "u0", "run": "true"})];
    for (last, deed) in deeds.iter().enumerate() {
        let has_only_its_input =
            format!(r#"test "$(cd $MUSTER_IN; echo $(find .))" = ". ./u{last}""#);
        let run = format!("set -e\n{ALL_IS_FRESH}\n{has_only_its_input}\n{deed}");
        units
            .push(json!({"id": format!("u{}", last + 1), "needs": format!("u{last}"), "run": run}));
    }
    let pool = Sandbox::new().with("MUSTER_SLOTS", "1");
    pool.finish(&json!({"code": "none", "units": units}).to_string());
}

#[test]
fn an_unused_temporary_folder_goes_when_its_slot_is_idle_or_its_worker_is_killed() {
    let cluster = Cluster::new();
    let worker = cluster.worker("w", "--slots 1");
    let are_gone = || {
        cluster
            .marks("folders")
            .iter()
            .all(|it| !Path::new(it).exists())
    };
    let plan = |cells: u32| {
        format!(
            "units: [{{id: a, matrix: {{n: range({cells})}}, run: 'echo $TMPDIR >> $MARKS/folders'}}]"
        )
    };
    cluster.finish(&plan(3));
    assert_eq!(cluster.marks("folders").len(), 3);
    wait_until("the idle slot has removed its folder", are_gone);
    cluster.submit(&plan(10_000));
    cluster.await_marks("folders", 10);
    worker.signal(Signal::KILL);
    wait_until("the keeper has removed its folder", are_gone);
}

#[test]
fn a_command_leads_its_group_and_has_only_its_streams_and_the_usual_signals() {
    let pool = Sandbox::new();
    let script = "import os
assert os.getpgrp() == os.getpid()
assert [fd for fd in range(99) if os.path.exists(f'/proc/self/fd/{fd}')] == [0, 1, 2]
assert os.read(0, 1) == b''";
    let units = json!([
        {"id": "streams", "run": ["python3", "-c", script]},
        {"id": "signals", "run": ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]},
    ]);
    pool.finish(&json!({"code": "none", "units": units}).to_string());
    let log = pool.ok("logs last signals").out;
    let mask = |line: &str| u64::from_str_radix(&line[8..], 16).unwrap();
    let masks: Vec<u64> = log.lines().map(mask).collect();
    let handled_by_keepers = [Signal::PIPE, Signal::TERM, Signal::USR1, Signal::CHILD];
    assert_eq!(masks[0], 0, "{log}");
    for signal in handled_by_keepers {
        assert_eq!(masks[1] & 1 << (signal.as_raw() - 1), 0, "{log}");
    }
}
