//! Tests the subcommands of `muster engine`, their refusals, and that an agent cannot cheat a study through them.

mod claims;
mod evidence;
mod supervising;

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
