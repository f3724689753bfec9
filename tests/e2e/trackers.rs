//! Metrics from the real W&B and from TensorBoard's event files. `frameworks.rs` has the large frameworks.

use serde_json::json;

use crate::support::*;

/// A sandbox in which W&B stays off the network.
fn with_wandb(mode: &str) -> Sandbox {
    crate::with_tools()
        .with("WANDB_MODE", mode)
        .with("WANDB_ERROR_REPORTING", "false")
}

const WANDB: &str = r#"
import wandb
run = wandb.init(settings=wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True))
wandb.define_metric("val/*", step_metric="epoch", summary="max,min")
for epoch, acc in enumerate((0.5, 0.75, 0.25)):
    wandb.log({"epoch": 10 * epoch, "val/acc": acc, "nested": {"loss": acc}, "text": "7", "printed": 9})
run.log({"iter": 50, "beside": 1})
run.log({"iter": 50, "beside": 1})
run.log({"stepped": 1}, step=100)
run.summary["final"] = 0.125
print("METRIC printed=1")
run.finish()
"#;

#[test]
fn what_a_script_gives_to_wandb_becomes_metrics_offline_and_disabled() {
    for mode in ["offline", "disabled"] {
        let pool = with_wandb(mode);
        pool.write("train.py", WANDB);
        pool.finish("units: [{id: a, run: 'PYTHONPATH=lib python3 train.py'}]");
        let expected = json!({"printed": 1.0, "epoch": 20.0, "val/acc": 0.25, "val/acc.max": 0.75, "val/acc.min": 0.25,
            "nested.loss": 0.25, "stepped": 1.0, "iter": 50.0, "beside": 1.0, "final": 0.125});
        assert_eq!(pool.metrics("a"), expected, "{mode}");
        assert_eq!(
            pool.curve("a", "val/acc"),
            [(0, 0.5), (10, 0.75), (20, 0.25)]
        );
        assert_eq!(
            pool.curve("a", "nested.loss"),
            [(1, 0.5), (2, 0.75), (3, 0.25)]
        );
        assert_eq!(pool.curve("a", "stepped"), [(100, 1.0)]);
        assert_eq!(pool.curve("a", "beside"), [(50, 1.0)]);
        assert_eq!(pool.curve("a", "printed"), [(1, 1.0)]);
        if mode == "offline" {
            let run = pool
                .got("a")
                .into_iter()
                .find(|name| name.ends_with(".wandb"))
                .unwrap();
            let recorded = std::fs::read(pool.path("got/a").join(run)).unwrap();
            assert_has(&String::from_utf8_lossy(&recorded), "stepped");
        }
    }
}

#[test]
fn a_value_counts_once_across_ranks_and_a_listeners_fault_is_only_a_warning() {
    let pool = with_wandb("disabled");
    pool.write(
        "train.py",
        r#"
import os, wandb
class Odd:
    def __float__(self):
        raise KeyError("no number")
rank = int(os.environ["RANK"])
wandb.init()
for step in (1, 2):
    wandb.log({"loss": 10 * rank + step, f"only_{rank}": 1})
wandb.log({"odd": Odd()})
"#,
    );
    pool.finish(
        "units:
  - {id: a, strict: true, run: 'RANK=1 python3 train.py; RANK=0 python3 train.py'}
  - {id: deaf, capture: false, run: 'RANK=0 python3 train.py; echo METRIC printed=1'}",
    );
    assert_eq!(pool.curve("a", "loss"), [(1, 1.0), (2, 2.0)]);
    assert_eq!(
        pool.metrics("a"),
        json!({"loss": 2.0, "only_1": 1.0, "only_0": 1.0})
    );
    pool.ok("receipt last a")
        .says("some metrics of wandb were not captured (KeyError");
    assert_eq!(pool.metrics("deaf"), json!({"printed": 1.0}));
}

#[test]
fn a_sweeps_brackets_count_calls_although_its_curve_has_steps() {
    let pool = with_wandb("disabled");
    pool.write(
        "train.py",
        "import wandb\nwandb.init()\nfor step in (100, 200, 300): wandb.log({'loss': step}, step=step)",
    );
    pool.finish(
        "{program: train.py, method: grid, parameters: {n: {value: 1}}, metric: {name: loss},
        early_terminate: {type: hyperband, min_iter: 2, eta: 3}}",
    );
    assert_eq!(
        pool.curve("sweep.0", "loss"),
        [(100, 100.0), (200, 200.0), (300, 300.0)]
    );
    let rungs = pool.events("rung_reached");
    assert_eq!(
        rungs
            .iter()
            .map(|it| (&it["step"], &it["value"]))
            .collect::<Vec<_>>(),
        [(&json!(2), &json!(200.0))]
    );
}

#[test]
fn event_files_count_while_the_unit_runs_wherever_they_are_and_old_ones_do_not() {
    let pool = crate::with_tools();
    pool.write(
        "train.py",
        r#"
import os, sys, time
from tensorboardX import SummaryWriter
def write(folder, tag, *values):
    with SummaryWriter(folder) as writer:
        for step, value in enumerate(values):
            writer.add_scalar(tag, value, 10 * step)
if sys.argv[1:]:
    sys.exit(write("runs/by-hand", "stale", 1))
write("runs/train", "loss", 0.3, 0.1)
write("runs/validation", "loss", 0.4)
write("runs/rank1", "twice", 1, 2)
write("runs/rank2", "twice", 1, 2)
write("runs/fold0", "fold", 1)
write("runs/fold1", "fold", 2)
for rank in (1, 0):
    os.environ["RANK"] = str(rank)
    write(f"runs/process{1 - rank}", "ranked", rank)
write(os.environ["MARKS"] + "/logs", "outside", 5)
with SummaryWriter("runs/both") as writer:
    writer.add_scalars("acc", {"a": 1, "b": 2}, 3)
open("runs/events.out.tfevents.damaged", "w").write("x" * 40)
while not os.path.exists(os.environ["MARKS"] + "/gate"):
    time.sleep(0.05)
"#,
    );
    Ran::of(
        std::process::Command::new(crate::tool("python3"))
            .args(["train.py", "old"])
            .current_dir(&pool.project),
    )
    .exits(0);
    pool.submit("units: [{id: a, run: python3 train.py}]");
    wait_until("the live curve has both points", || {
        pool.curve("a", "loss") == [(0, 0.3), (10, 0.1)]
    });
    pool.open_gate();
    pool.wait(0)
        .says("the event file events.out.tfevents.damaged was not read");
    let expected = json!({"loss": 0.1, "validation/loss": 0.4, "twice": 2.0, "fold": 1.0, "fold1/fold": 2.0, "ranked": 0.0, "outside": 5.0, "acc/a": 1.0, "acc/b": 2.0});
    assert_eq!(pool.metrics("a"), expected);
    assert_eq!(pool.curve("a", "twice"), [(0, 1.0), (10, 2.0)]);
}

#[test]
fn a_script_with_no_tracker_gets_none_imported_and_keeps_its_sitecustomize() {
    let pool = crate::with_tools();
    pool.write("lib/sitecustomize.py", "print('customized')");
    pool.write(
        "train.py",
        "import sys\nprint([name for name in ('wandb', 'tensorboardX', 'json') if name in sys.modules])",
    );
    pool.finish("units: [{id: a, env: {PYTHONPATH: lib}, run: python3 train.py}]");
    assert_eq!(pool.ok("logs last a").out, "customized\n[]\n");
}
