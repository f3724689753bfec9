//! Tests the subcommands of `muster engine`, their refusals, and that an agent cannot cheat a study through them.

use serde_json::{Value, json};

use crate::studies::cast;
use crate::support::*;

const PLAN: &str =
    "---\nhypothesis: h\nsuccess_criteria: [{metric: acc, op: '>', threshold: 0.5}]\n---\n";
const RUN: &str = "run_pilot_experiment";
const CRITIC: &str = "external_critic_after_pilot_result_analysis";

struct Engine(Sandbox);

impl Engine {
    fn init(flags: &str) -> Engine {
        let engine = Engine(Sandbox::new());
        cast(&engine.0);
        engine.0.write("plan.md", PLAN);
        engine.0.write(
            "code/main.sh",
            "echo METRIC acc=${1:-0.9}; echo made > $MUSTER_OUT/model.txt",
        );
        assert_eq!(engine.ok(&format!("init {flags}"))["counts"]["pending"], 6);
        engine
    }

    fn adopting(units: Value) -> Engine {
        let engine = Engine(Sandbox::new());
        engine
            .0
            .write("workflow_queue.json", json!({"units": units}).to_string());
        engine.ok("init --trust-reports");
        engine
    }

    #[track_caller]
    fn exits(&self, line: &str, code: i32) -> Value {
        let ran = self.0.run(&format!("engine {line}")).exits(code);
        assert_eq!(ran.out.lines().count(), 1);
        ran.json()
    }

    #[track_caller]
    fn ok(&self, line: &str) -> Value {
        self.exits(line, 0)
    }

    #[track_caller]
    fn refuses(&self, line: &str, code: i32, reason: &str) -> String {
        let reply = self.exits(line, code);
        assert_eq!(
            (&reply["status"], &reply["reason"]),
            (&json!("rejected"), &json!(reason)),
            "{reply}"
        );
        reply.to_string()
    }

    /// Claims and completes units until it has claimed one of `kind`, and gives that.
    #[track_caller]
    fn reach(&self, kind: &str) -> String {
        loop {
            let unit = self.ok("claim")["unit"].take();
            let id = unit["id"].as_str().unwrap();
            match unit["type"].as_str().unwrap() {
                own if own == kind => return id.to_owned(),
                "review" => self.review(id, &unit["cycle"].to_string(), 0),
                "run" => drop(self.ok(&format!("execute-run --unit {id} -- sh code/main.sh"))),
                _ => {}
            }
            self.ok(&format!("complete --unit {id}"));
        }
    }

    fn review(&self, unit: &str, cycle: &str, blockers: u32) {
        self.0.write(
            "review.md",
            format!(
                "---\nunit: {unit}\ncycle: {cycle}\nblockers_count: {blockers}\nmodel: m\n---\n"
            ),
        );
    }

    /// Gives the outcome.
    fn analyse_and_criticise(&self, decision: &str, cycle: u32) -> Value {
        let unit = self.reach("result-analysis");
        self.0.write(
            "state.md",
            format!("- **Key Findings**: of {unit}\n- next_focus: none\n- stop_reason: done\n"),
        );
        self.ok(&format!(
            "after-result-analysis --unit {unit} --decision {decision}"
        ));
        let unit = self.reach("critic");
        self.0.write(
            "critic.md",
            format!("- unit: {unit}\n- cycle: {cycle}\n- verdict: finish_ok\n- required_next_focus: none\n"),
        );
        self.ok(&format!("after-critic --unit {unit}"))["outcome"].take()
    }

    fn rate(&self, mean: f64, reviews: u32) -> Value {
        let unit = self.reach("blind-review");
        self.0.write("blind_review.md", format!("- avg_rating: {mean}\n- n_reviews: {reviews}\n- top_weaknesses: a; b\n- self_claimed_rating: 9\n"));
        self.ok(&format!("after-blind-review --unit {unit}"))["outcome"].take()
    }
}

#[test]
fn eight_processes_racing_over_twelve_units_never_take_one_twice() {
    let engine = Engine::adopting(
        (0..12)
            .map(|at| json!({"id": format!("u{at:02}"), "type": "coding", "status": "pending"}))
            .collect(),
    );
    assert_eq!(engine.ok("ready")["width"], 12);
    let race = |worker: usize| {
        // Half of them have a copy of the folder, so that its lock does not settle the race.
        let root = if worker.is_multiple_of(2) {
            ".".to_owned()
        } else {
            format!("../copy{worker}")
        };
        engine.0.ok(&format!("study sync j1 --project-root {root}"));
        let claim = || {
            engine.ok(&format!("claim --project-root {root} --worker w{worker}"))["unit"]["id"]
                .as_str()
                .map(str::to_owned)
        };
        std::iter::from_fn(claim).collect::<Vec<_>>()
    };
    let mut taken: Vec<String> = std::thread::scope(|scope| {
        (0..8)
            .map(|at| scope.spawn(move || race(at)))
            .collect::<Vec<_>>()
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    });
    taken.sort();
    assert_eq!(
        taken,
        (0..12).map(|at| format!("u{at:02}")).collect::<Vec<_>>()
    );
    assert_eq!(engine.ok("claim")["status"], "empty");
}

/// An agent that follows the prompt for one unit, and then fails.
const ONE_UNIT_AGENT: &str = r#"
    prompt=$(muster engine next-prompt)
    case $prompt in *'Write `state.md`'*) date '+- key_findings: at %s %N' > state.md;; esac
    echo "$prompt" | grep '^muster engine ' | sed 's/COMMAND/sh code\/main.sh/' | sh -e
    exit 1"#;

#[test]
fn supervise_stops_for_an_agent_that_does_nothing_and_for_a_budget_that_is_used_up() {
    let engine = Engine::init("--trust-reports --max-cost 2");
    engine.0.write("idle.sh", "echo \"$1\" >> started; exit 3");
    let supervise = "supervise --max-stalls 2 --pause 10ms -- sh idle.sh {{prompt}}";
    let reply = engine.exits(supervise, 1);
    assert_eq!(
        (&reply["status"], &reply["starts"]),
        (&json!("stalled"), &json!(2))
    );
    assert_has(
        &engine.0.read("started"),
        "muster engine next-prompt --project-root",
    );

    engine.ok("record-spending --tokens 70 --cost 2.5");
    assert_eq!(engine.exits(supervise, 1)["status"], "blocked");
    engine
        .0
        .run("status j1")
        .says("spent 70 tokens and a cost of 2.5; the budget is a cost of 2");
    engine.0.run("retry j1").exits(5).says("--max-cost");
    engine.0.ok("retry j1 --max-cost 10");
    assert_eq!(engine.ok("ready")["width"], 1);
}

#[test]
fn a_supervised_script_that_only_follows_next_prompt_passes_every_gate_and_verify_close() {
    let engine = Engine::init("--roles roles.yaml --gates");
    engine.0.write("one_unit.sh", ONE_UNIT_AGENT);
    assert_eq!(engine.exits("verify-close", 1)["status"], "not_done");
    let mut supervise = engine
        .0
        .command("engine supervise --max-stalls 1 -- sh one_unit.sh");
    // So that the agent finds no other muster than this one.
    supervise.env("PATH", "/usr/bin:/bin");
    let reply = Ran::of(&mut supervise).exits(0).json();
    assert_eq!(
        (&reply["status"], &reply["starts"]),
        (&json!("done"), &json!(15))
    );
    assert_eq!(
        engine
            .0
            .read("report.md")
            .matches("| reviewer | a | approve |")
            .count(),
        6
    );
    let status = engine.0.json("status last");
    assert_eq!(
        (
            &status["state"],
            &status["study"]["rating"],
            &status["counts"]["done"]
        ),
        (&json!("done"), &json!(7.0), &json!(15))
    );
    assert_has(&engine.0.read("blind_review.md"), "n_reviews: 2");
    engine
        .0
        .write(&format!("results/run_artifacts/{RUN}/model.txt"), "better");
    assert_has(
        &engine.exits("verify-close", 1)["problems"].to_string(),
        "model.txt as the run left it",
    );
    for name in [
        &format!("results/run_receipts/{RUN}.json"),
        "blind_review.md",
        "idea.md",
        "results/summary.md",
        "report.md",
    ] {
        engine.0.write(name, "forged");
        assert_has(
            &engine.exits("verify-close", 1)["problems"].to_string(),
            name,
        );
    }
    engine.0.ok("gc");
    engine.0.ok("study sync");
    engine.ok("verify-close");
    engine.0.ok("verify");
}

#[test]
fn only_the_holder_of_a_live_lease_writes() {
    let engine = Engine::init("");
    assert_eq!(engine.ok("claim --worker a --types run")["status"], "empty");
    assert_has(
        engine.ok("claim --worker a --prompt")["prompt"]
            .as_str()
            .unwrap(),
        "--unit spawn_agents --worker a",
    );
    for verb in ["complete", "heartbeat", "release"] {
        engine.refuses(
            &format!("{verb} --unit spawn_agents --worker b"),
            3,
            "claim_lost",
        );
        engine.refuses(&format!("{verb} --unit spawn_agents"), 3, "claim_lost");
    }
    engine.ok("release --unit spawn_agents --worker a");
    engine.ok("claim --worker b --lease-seconds 1");
    wait_until("the lease runs out", || {
        engine.ok("ready")["reclaimed"] == json!(["spawn_agents"])
    });
    engine.refuses("complete --unit spawn_agents --worker b", 3, "claim_lost");
    assert_eq!(engine.0.units("/state"), ["pending"; 6]);
    assert_has(
        &engine.refuses("complete --unit spawn_agent", 2, "not_found"),
        "did you mean",
    );
    engine.refuses("complete", 2, "bad_input");
}

#[test]
fn a_review_counts_only_if_it_is_fresh_clean_and_of_this_unit_and_only_that_code_runs() {
    let engine = Engine::init("--trust-reports");
    engine.review("code_review", "0", 0);
    engine.reach("review");
    let incomplete = |unit: &str, words: &str| {
        assert_has(
            &engine.refuses(
                &format!("complete --unit {unit}"),
                4,
                "completion_evidence_incomplete",
            ),
            words,
        )
    };
    incomplete("code_review", "stale");
    for (unit, cycle, blockers, words) in [
        ("other", "0", 0, "must name"),
        ("code_review", "1", 0, "must name"),
        ("code_review", "0", 2, "blockers_count"),
    ] {
        engine.review(unit, cycle, blockers);
        incomplete("code_review", words);
    }
    engine.refuses(
        "complete --unit code_review --status skipped",
        6,
        "required_unit_cannot_be_skipped",
    );
    engine.refuses(
        "complete --unit code_review --status failed",
        6,
        "required_unit_failure_is_retryable",
    );
    engine.0.write(
        "review.md",
        "---\nunit: code_review\ncycle: 0\nblockers_count: 0\nmodel: other\n---\n",
    );
    engine.ok("complete --unit code_review");

    engine.reach("run");
    engine.refuses(
        &format!("complete --unit {RUN} --status skipped"),
        6,
        "required_unit_cannot_be_skipped",
    );
    engine.0.write(
        &format!("results/run_receipts/{RUN}.json"),
        r#"{"exit_code": 0}"#,
    );
    incomplete(RUN, "an `execute-run`");
    engine.refuses(
        &format!("execute-run --unit {RUN} -- sh code/main.sh --stage=main"),
        4,
        "run_command_contract_invalid",
    );
    engine.0.write("code/more.sh", "");
    engine.refuses(
        &format!("execute-run --unit {RUN} -- sh code/main.sh"),
        4,
        "run_command_contract_invalid",
    );
    engine.review(RUN, "0", 0);
    assert_eq!(
        engine.exits(&format!("execute-run --unit {RUN} -- false"), 1)["exit_code"],
        1
    );
    incomplete(RUN, "exit code 0");
    let ran = engine.ok(&format!("execute-run --unit {RUN} -- sh code/main.sh 0.4"));
    let hashes = engine
        .0
        .read("workflow_events.jsonl")
        .lines()
        .map(|line| muster_proto::Hash::of(line.as_bytes()).to_string())
        .collect::<Vec<_>>();
    assert!(
        ran["status"] == "completed"
            && hashes
                .iter()
                .any(|hash| ran["execution_event_hash"] == *hash)
    );
    assert_has(&engine.0.read("results/run.log"), "METRIC acc=0.4");
    engine
        .0
        .write(&format!("results/run_artifacts/{RUN}/planted.txt"), "");
    incomplete(RUN, "planted.txt");

    engine.0.write("plan.md", PLAN.replace("0.5", "0.1"));
    assert_eq!(
        engine.ok(&format!(
            "execute-run --unit {RUN} --pool -- sh code/main.sh 0.3"
        ))["metrics"]["acc"],
        0.3
    );
    assert_eq!(
        engine
            .0
            .read(format!("results/run_artifacts/{RUN}/model.txt")),
        "made\n"
    );
    assert_eq!(
        engine.ok(&format!("complete --unit {RUN} --result success"))["result"],
        "not_met"
    );
    assert_eq!(engine.0.json("status last")["study"]["self_reported"], true);
}

#[test]
fn without_trust_only_the_judges_reports_count_and_their_verdict_stands() {
    let engine = Engine(Sandbox::new());
    cast(&engine.0);
    engine.0.write(
        "code_review.sh",
        "if grep -q bug code/main.sh; then echo '{\"blockers\": [\"a bug\"]}'; exit; fi",
    );
    engine.0.write("code/main.sh", "# bug");
    engine.ok("init --roles roles.yaml");
    engine.reach("review");
    engine.review("code_review", "0", 0);
    assert_has(
        &engine.refuses(
            "complete --unit code_review",
            4,
            "completion_evidence_incomplete",
        ),
        "judge --unit code_review",
    );
    engine.refuses("init --trust-reports", 5, "trust_changed");
    for _ in 0..2 {
        assert_eq!(
            engine.ok("judge --unit code_review")["blockers"],
            json!(["a bug"])
        );
    }
    assert_eq!(engine.0.marks("turns").len(), 1);
    engine.ok("release --unit code_review");
    engine.refuses("init --trust-reports", 5, "trust_changed");
    engine.reach("review");
    assert_has(
        &engine.refuses(
            "complete --unit code_review",
            4,
            "completion_evidence_incomplete",
        ),
        "a bug",
    );
    engine.0.write("code/main.sh", "true");
    assert_eq!(engine.ok("judge --unit code_review")["verdict"], "pass");
    engine.0.write("code/main.sh", "# bug again");
    assert_has(
        &engine.refuses(
            "complete --unit code_review",
            4,
            "completion_evidence_incomplete",
        ),
        "has changed since it was judged",
    );
    engine.0.write("code/main.sh", "true");
    engine.ok("complete --unit code_review");
    let analysis = engine.reach("result-analysis");
    engine.0.write("state.md", "- key_findings: fine");
    engine.ok(&format!("after-result-analysis --unit {analysis}"));
    engine.reach("critic");
    engine.0.write(
        "critic.md",
        format!("- unit: {CRITIC}\n- cycle: 0\n- verdict: finish_ok\n"),
    );
    assert_eq!(
        engine.ok(&format!("after-critic --unit {CRITIC}"))["status"],
        "pending"
    );
}

#[test]
fn what_follows_an_analysis_is_the_engines_to_decide_and_no_report_counts_twice() {
    let engine = Engine::init("--trust-reports --max-cycles 3");
    engine.refuses("init --max-cycles 9", 5, "max_cycles_changed");
    engine.refuses(
        "after-result-analysis --unit pilot_result_analysis",
        5,
        "unit_not_running",
    );
    engine.refuses("after-critic --unit plan_gate", 5, "wrong_unit_type");
    assert_has(
        &engine.refuses(
            "complete --unit pilot_result_analysis",
            6,
            "adjudication_required",
        ),
        "muster engine after-result-analysis",
    );
    assert_eq!(engine.analyse_and_criticise("revise", 0), "cycle_appended");
    engine.refuses("skip-cycle --cycle 1", 5, "skip_cycle_not_justified");
    engine.refuses(
        "complete --unit planner_revise_from_results_c1 --status skipped",
        6,
        "cycle_unit_cannot_be_skipped",
    );

    // Last cycle's reports: left in place, and then taken away and put back.
    let state = engine.0.read("state.md");
    let critic = engine.0.read("critic.md");
    engine.0.write("state.md", "");
    let unit = engine.reach("result-analysis");
    for text in ["", &state, &format!("{state}\n")] {
        engine.0.write("state.md", text);
        assert_has(
            &engine
                .ok(&format!("after-result-analysis --unit {unit}"))
                .to_string(),
            "stale",
        );
    }
    engine.0.write("state.md", "- key_findings: new");
    engine.ok(&format!("after-result-analysis --unit {unit}"));
    let unit = engine.reach("critic");
    engine.refuses(
        &format!("complete --unit {unit}"),
        6,
        "adjudication_required",
    );
    for text in [critic.clone(), critic + "\n"] {
        engine.0.write("critic.md", text);
        assert_eq!(
            engine.ok(&format!("after-critic --unit {unit}"))["status"],
            "pending"
        );
    }
    engine.0.write(
        "critic.md",
        format!("- unit: {unit}\n- cycle: 1\n- verdict: finish_ok\n"),
    );
    assert_eq!(
        engine.ok(&format!("after-critic --unit {unit}"))["outcome"],
        "main_appended"
    );

    assert_eq!(
        engine.analyse_and_criticise("stop", 1),
        "blind_review_appended"
    );
    assert_eq!(
        (engine.rate(9.0, 1), engine.rate(4.0, 2)),
        (json!("blind_review_retry"), json!("cycle_appended"))
    );
    assert_eq!(
        engine.ok("skip-cycle --cycle 2")["outcome"],
        "close_appended"
    );
    engine.reach("close");
    engine.0.write(
        ".claude/settings.json",
        r#"{"permissions": {"allow": ["Bash(*)"]}}"#,
    );
    assert_has(
        &engine.refuses(
            "complete --unit close_if_done",
            4,
            "completion_evidence_incomplete",
        ),
        "without Bash(*)",
    );
    engine.0.write(".claude/settings.json", "{}");
    engine.ok("complete --unit close_if_done");
    let study = engine.ok("verify-close")["study"].take();
    assert_eq!(
        (
            &study["accepted"],
            &study["rating"],
            &study["calibration_gap"]
        ),
        (&json!(false), &json!(4.0), &json!(5.0))
    );
}

#[test]
fn a_queue_is_adopted_once_and_an_edit_of_it_changes_nothing() {
    let engine = Engine::adopting(json!([
        {"id": "a", "type": "planning", "status": "done", "cycle": 0, "stage": "pilot"},
        {"id": "b", "type": "coding", "status": "pending", "blocked_by": "a"},
        {"id": "close_if_done", "type": "close", "status": "pending", "blocked_by": []},
    ]));
    engine.ok("claim --types close");
    assert_has(
        &engine.refuses("complete --unit close_if_done", 4, "queue_still_active"),
        r#"["b"]"#,
    );
    for name in ["workflow_queue.json", "workflow_events.jsonl"] {
        engine
            .0
            .write(name, engine.0.read(name).replace("pending", "done"));
        for verb in ["ready", "init", "verify-close"] {
            let reply = engine.refuses(verb, 7, "queue_rewritten");
            assert!(reply.contains("muster study sync") && reply.contains("muster add j1"));
        }
        engine.0.ok("study sync");
    }
    engine.0.write(
        "workflow_queue.json",
        engine
            .0
            .read("workflow_queue.json")
            .replace("pending", "done"),
    );
    std::fs::remove_file(engine.0.project.join(".muster-study.json")).unwrap();
    engine.refuses("init", 7, "queue_rewritten");
    engine.0.ok("study sync");
    assert_eq!(
        engine.ok("ready")["ready"],
        json!([{"id": "b", "type": "coding", "cycle": 0}])
    );

    engine.ok("claim");
    engine.ok("complete --unit b --status blocked --result no-data");
    engine.ok("release --unit close_if_done");
    engine.0.ok("retry j1");
    assert_eq!(engine.ok("ready")["width"], 2);
}

#[test]
fn a_run_on_the_pool_that_is_not_of_the_reviewed_code_is_marked_and_shown_to_the_judges() {
    let engine = Engine::init("--roles roles.yaml");
    engine.reach("review");
    ["judge", "complete"]
        .iter()
        .for_each(|verb| drop(engine.ok(&format!("{verb} --unit code_review"))));
    engine.reach("run");
    for (command, is_marked) in [("sh code/main.sh 0.1", false), ("echo METRIC acc=99", true)] {
        engine.ok(&format!("execute-run --unit {RUN} --pool -- {command}"));
        assert_eq!(
            engine.0.json("status last")["study"]["self_reported"],
            is_marked
        );
    }
    assert_has(
        &engine.0.read("results/summary.md"),
        "**the agent's own report** of the command `echo METRIC acc=99`, which is run 2",
    );
}
