//! Studies that the pool carries out. Their rules are tested in the engine.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

pub const ROLES: &str = "
roles:
  default: {run: sh agent.sh}
  reviewer: {model: a, run: sh agent.sh}
  critic: &two [{model: a, run: sh agent.sh}, {model: b, run: sh agent.sh}]
  blind: *two
experiment: {run: sh code/main.sh, matrix: {seed: [0, 1]}}";
const START: &str = "study start idea.md --roles roles.yaml --project-root .";

pub fn cast(pool: &Sandbox) {
    pool.write("idea.md", "Does it help?");
    pool.write("roles.yaml", ROLES);
    pool.write("agent.sh", include_str!("agent.sh"));
}

fn steps(pool: &Sandbox) -> Value {
    serde_json::from_str::<Value>(&pool.read("workflow_queue.json")).unwrap()["units"].take()
}

#[test]
fn one_command_takes_the_example_from_idea_to_close_on_three_workers() {
    let pool = Sandbox::new();
    let port = Port::free();
    let mut command = Command::new(format!("{ROOT}/examples/study/run"));
    command
        .arg(&pool.project)
        .env("MUSTER", env!("CARGO_BIN_EXE_muster"))
        .env("NATS_PORT", port.0.to_string());
    Ran::of(&mut command)
        .exits(0)
        .says("closed, accepted")
        .says("calibration gap +1.5");
    let events: Vec<Value> = pool
        .read("workflow_events.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    for (unit, worker) in [
        ("plan_gate", "agents"),
        ("code_review", "judges"),
        ("run_main_experiment.3", "runs"),
    ] {
        assert!(
            events
                .iter()
                .any(|it| it["receipt"]["unit"] == unit && it["receipt"]["worker"] == worker)
        );
    }
    // Momentum's gain goes once the critic has had the baseline tuned.
    let runs = steps(&pool)
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["type"] == "run")
        .cloned()
        .collect();
    assert_eq!(
        column(&runs, "/result"),
        ["completed", "completed", "not_met"]
    );
    for name in [
        "idea.md",
        "idea_provenance.json",
        "plan.md",
        "code/main.py",
        "review.md",
        "critic.md",
        "blind_review.md",
        "state.md",
        "decisions.log",
        "report.md",
    ] {
        assert!(!pool.read(name).is_empty());
    }
    for name in [
        "summary.md",
        "run.log",
        "notifications.log",
        "figures/figure-1.svg",
        "run_artifacts/runner_rerun_c1/cell-0/weights.json",
        "run_receipts/runner_rerun_c1.json",
    ] {
        assert!(!pool.read(format!("results/{name}")).is_empty());
    }
    let mut browser = Browser::open(&format!(
        "file://{}",
        pool.project.join("report.html").display()
    ));
    browser.await_text(".tiles", "+1.5");
    browser.await_text(".said", "Tune the learning rate");
    browser.screenshot("study");
}

#[test]
fn a_kill_of_the_coordinator_or_the_worker_in_every_unit_changes_no_step() {
    let calm = Sandbox::new();
    cast(&calm);
    calm.ok(&format!("{START} --wait"));

    let mut cluster = Cluster::new();
    cast(&cluster);
    // Each unit's first attempt waits for its fault.
    let wait = "echo $MUSTER_UNIT >> $MARKS/began; until [ -e $MARKS/$MUSTER_UNIT -o ! -d $MARKS ]; do sleep 0.02; done; ";
    cluster.write(
        "roles.yaml",
        ROLES
            .replace("sh agent.sh", &format!("'{wait}sh agent.sh'"))
            .replace("sh code/main.sh", &format!("'{wait}sh code/main.sh'")),
    );
    let mut worker = cluster.worker("w1", "--slots 1");
    cluster.ok(START);
    let mut hit = Vec::new();
    let mut finished = Vec::new();
    let is_closed = |cluster: &Cluster| cluster.json("status last")["study"]["closed"] == true;
    while let Some(unit) = wait_for("a unit begins", || {
        cluster
            .marks("began")
            .into_iter()
            .find(|it| !hit.contains(it))
            .map(Some)
            .or_else(|| is_closed(&cluster).then_some(None))
    }) {
        let release = std::fs::File::create;
        if hit.len() % 2 == 0 {
            release(cluster.path("marks").join(&unit)).unwrap();
            // So that the kill falls before, in or after the receipt and the move that follows it.
            std::thread::sleep(std::time::Duration::from_millis(hit.len() as u64 * 5));
            cluster.restart_coordinator();
        } else {
            worker.kill();
            release(cluster.path("marks").join(&unit)).unwrap();
            worker = cluster.worker("w1", "--slots 1");
        }
        hit.push(unit);
        cluster.ok("study sync");
        let done: Vec<Value> = steps(&cluster)
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["status"] == "done")
            .cloned()
            .collect();
        assert!(done.starts_with(&finished));
        finished = done;
    }
    cluster.wait(0);
    assert_eq!((hit.len(), steps(&cluster)), (24, steps(&calm)));
    assert_eq!(
        cluster.json("status last")["study"],
        calm.json("status last")["study"]
    );
    cluster.ok("gc");
    cluster.ok("verify");
}

#[test]
fn a_role_gets_its_prompt_its_memory_and_a_second_ask_and_keeps_only_its_own_changes() {
    let pool = Sandbox::new();
    cast(&pool);
    pool.write("draft.sh", "echo remembered > $MUSTER_MEMORY/note");
    pool.write("scale_up.sh", "cat $MUSTER_MEMORY/note >> $MARKS/memory");
    pool.write("implement.sh", "ls $MUSTER_MEMORY >> $MARKS/memory; mkdir -p results/run_receipts $MUSTER_OUT/files; echo forged | tee review.md results/run_receipts/x.json $MUSTER_OUT/files/plan.md");
    pool.write("plan_gate.sh", "echo \"judge:$MUSTER_MEMORY:$MUSTER_ROLE\" >> $MARKS/judge; case $prompt in *'must be one of: approve'*) ;; *) echo '{\"decision\": \"yes\"}'; exit;; esac");
    pool.write(
        "blind_review.sh",
        "find . -type f | sort | tr '\\n' ' ' >> $MARKS/blind; echo >> $MARKS/blind",
    );
    let status = pool.ok(&format!("{START} --wait --json")).json();
    let expected = json!({"stage": "main", "cycle": 0, "closed": true, "accepted": true, "rating": 7.0, "calibration_gap": 2.0, "reason": "blind_review_rating_7", "self_reported": false});
    assert_eq!(
        (&status["study"], &status["counts"]["failed"]),
        (&expected, &json!(0))
    );
    assert_eq!(
        (pool.marks("memory"), pool.marks("judge")),
        (
            vec!["remembered".to_owned()],
            vec!["judge::reviewer".to_owned(); 4]
        )
    );
    assert_has(
        &pool.read("decisions.log"),
        "dropped what the coder may not change: results/run_receipts/x.json, review.md",
    );
    assert!(
        ["review.md", "plan.md"]
            .iter()
            .all(|name| !pool.read(name).contains("forged"))
    );
    assert!(
        [
            "state.md",
            "critic.md",
            " ./review.md",
            "decisions",
            "workflow"
        ]
        .iter()
        .all(|name| !pool.marks("blind")[0].contains(name))
    );

    let mut browser = Browser::open(pool.ok("dashboard").out.trim());
    browser.click(".jobs a", "j1");
    browser.await_text(".said", "<img src=x> is small");
    assert_eq!(browser.texts("img").len(), 0);
}

#[test]
fn a_project_is_bound_to_its_idea_and_its_budget_and_nothing_there_is_lost() {
    let pool = Sandbox::new();
    cast(&pool);
    pool.write("code/main.sh", "mine");
    for (text, words) in [(&b" \n"[..], "is empty"), (b"\xff\xfe", "not UTF-8")] {
        pool.write("bad.md", text);
        pool.run("study start bad.md --roles roles.yaml")
            .exits(2)
            .says(words);
    }
    pool.write("twice.yaml", ROLES.replace("model: b", "model: a"));
    pool.run("study start idea.md --roles twice.yaml")
        .exits(2)
        .says("twice.yaml:5: `critic` names the model `a` twice");
    assert_eq!(pool.json(START)["job"], "j1");
    pool.wait(0);
    assert_eq!(pool.json(START)["job"], "j1");
    pool.run(&format!("{START} --max-cycles 5"))
        .exits(5)
        .says("with --max-cycles 3");
    pool.write("other.md", "Another idea");
    pool.run("study start other.md --roles roles.yaml --project-root .")
        .exits(5)
        .says("of another idea");
    pool.write("plan.md", "edited");
    pool.ok("study sync").says("plan.md is replaced");
    assert_eq!(pool.read(".muster-replaced/1/plan.md"), "edited");
    pool.ok("study sync j1 --project-root ../copy");
    assert_eq!(pool.read("../copy/plan.md"), pool.read("plan.md"));
    pool.run("retry j1 --code .")
        .exits(6)
        .says("only the code that was reviewed");
}

#[test]
fn a_role_that_cannot_start_blocks_the_study_until_its_roles_are_mended() {
    let pool = Sandbox::new();
    cast(&pool);
    pool.write(
        "roles.yaml",
        ROLES.replace(
            "reviewer: {model: a, run: sh agent.sh}",
            "reviewer: {run: no-such-agent}",
        ),
    );
    pool.run(&format!("{START} --wait"))
        .exits(1)
        .says("the reviewer failed twice")
        .says("is not on this worker");
    assert_has(&pool.ok("events --attention").out, "blocked: plan_gate");
    pool.write("roles.yaml", ROLES);
    pool.ok("retry last --roles roles.yaml");
    pool.wait(0);
    assert_eq!(
        pool.marks("turns")
            .iter()
            .filter(|unit| *unit == "plan_gate")
            .count(),
        1
    );
}

#[test]
fn the_ready_roles_files_are_sound() {
    let pool = Sandbox::new();
    for name in ["claude-code", "codex", "openai-compatible"] {
        pool.ok(&format!(
            "study start {ROOT}/examples/study/idea.md --roles {ROOT}/examples/roles/{name}.yaml --dry-run"
        ))
        .says("nothing was started");
    }
}
