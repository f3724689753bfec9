//! An agent that drives a study in memory, with the requests of `muster engine`.

use muster_engine::{JobStorage, study};
use muster_proto::Hash;
use muster_proto::files::to_json;
use muster_proto::plan::{document, roles::Roles};
use muster_proto::study::Start;
use muster_proto::study::by_hand::{Project, Reply, Request};
use serde_json::{Value, json};

use crate::played_study::Study;
use crate::sim::now;
use crate::test_pool::*;

pub const RUN: &str = "run_pilot_experiment";

pub struct Agent {
    pub study: Study,
    /// What its folder has.
    pub project: Project,
    /// Whether it calls through the stand-in script.
    pub is_autoresearch: bool,
    /// What its experiment prints.
    pub output: &'static str,
}

impl Agent {
    /// Begins a study in which the agent's own reports count.
    pub fn trusted() -> Agent {
        Agent::start(Start {
            trust_reports: true,
            ..Start::default()
        })
    }

    pub fn of_autoresearch() -> Agent {
        Agent {
            is_autoresearch: true,
            ..Agent::trusted()
        }
    }

    /// Begins a study. It has judges unless it trusts the agent's reports.
    pub fn start(mut start: Start) -> Agent {
        let mut pool = TestPool::new(1);
        start.name = "s".to_owned();
        start.by_hand = true;
        if !start.trust_reports {
            let (roles, _) =
                Roles::read(&document::parse(ROLES.as_bytes(), false).unwrap()).unwrap();
            start.roles = Some(pool.store.put(to_json(&roles)));
        }
        let (plan, first) = study::start(&mut pool.store, now(0).wall, &start).unwrap();
        pool.sim
            .input(|queue| queue.start_driven_job(plan, Default::default(), first))
            .unwrap();
        let study = Study {
            pool,
            played: Vec::new(),
        };
        let mut agent = Agent {
            study,
            project: Project::default(),
            is_autoresearch: false,
            output: "acc: 0.95\n",
        };
        agent.write_plan(PLAN);
        agent.write_code("first");
        agent
    }

    pub fn write_plan(&mut self, text: &str) {
        self.project.plan = Some(self.study.pool.store.put(text.into()));
    }

    pub fn write_code(&mut self, text: &str) {
        self.project.code = Some(self.study.pool.store.put_tree(&files([("main.py", text)])));
    }

    pub fn write(&mut self, name: &str, text: impl Into<String>) {
        self.project.reports.insert(name.to_owned(), text.into());
    }

    pub fn pass_hours(&mut self, hours: u64) {
        self.study.pool.sim.clock += hours * 3_600_000;
    }

    /// Sends a verb with these fields, and returns the reply's line with its exit code as `exit`.
    pub fn send(&mut self, verb: &str, mut fields: Value) -> Value {
        fields["verb"] = json!(verb);
        let mut request: Request = serde_json::from_value(fields).unwrap();
        request.project = self.project.clone();
        request.stand_in = self
            .is_autoresearch
            .then(|| "/scripts/engine.py".to_owned());
        let handle = |job: &_, storage: &mut dyn JobStorage, now| {
            study::handle_request(job, storage, now, &request)
        };
        let Reply { exit, mut line } = self.study.pool.make_move(handle).unwrap();
        line["exit"] = json!(exit);
        line
    }

    pub fn on(&mut self, verb: &str, unit: &str) -> Value {
        self.send(verb, json!({"unit": unit}))
    }

    pub fn claim(&mut self, worker: &str) -> Value {
        self.send(
            "claim",
            json!({"worker": worker, "types": [], "lease_seconds": 60, "prompt": false}),
        )
    }

    pub fn complete(&mut self, unit: &str) -> Value {
        self.send("complete", json!({"unit": unit, "status": "done"}))
    }

    /// Runs the experiment with these arguments. It ends with `exit_code`.
    pub fn run(&mut self, unit: &str, arguments: &str, exit_code: i32) -> Value {
        let begun = self.send(
            "begin_run",
            json!({"unit": unit, "argv": ["python", "code/main.py", arguments]}),
        );
        if begun["exit"] != 0 {
            return begun;
        }
        let log: Hash = self.study.pool.store.put(self.output.into());
        let report = json!({
            "exit_code": exit_code, "host": "h", "started": now(0).wall, "duration_ms": 1, "metrics": {}, "log": log, "files": []
        });
        self.send(
            "end_run",
            json!({"unit": unit, "run": begun["run"], "report": report}),
        )
    }

    /// Asks the judges, each of whom gives `answer`.
    pub fn judge(&mut self, unit: &str, answer: &Value) -> Value {
        let asked = self.on("judge", unit);
        if asked["status"] != "waiting" {
            return asked;
        }
        while let Some((grant, _)) = self.study.pool.next_unit() {
            self.study
                .pool
                .end(&grant, UnitOutput::answer(answer.clone()));
        }
        self.on("judge", unit)
    }

    /// Carries out units until it holds one of this type, and returns that unit's id.
    #[track_caller]
    pub fn reach(&mut self, kind: &str) -> String {
        loop {
            let unit = self.send("next_prompt", json!({}))["unit"].take();
            let id = unit["id"].as_str().unwrap();
            if unit["type"] == kind {
                return id.to_owned();
            }
            let cycle = unit["cycle"].as_u64().unwrap();
            let reply = match unit["type"].as_str().unwrap() {
                "review" => {
                    self.write("review.md", review(id, cycle, ""));
                    self.complete(id)
                }
                "run" => {
                    self.run(id, "", 0);
                    self.complete(id)
                }
                "result-analysis" => self.analyse(id, ""),
                "critic" => self.criticise(id, cycle, "finish_ok"),
                _ => self.complete(id),
            };
            assert_eq!(reply["status"], "ok", "{reply}");
        }
    }

    pub fn analyse(&mut self, unit: &str, bullets: &str) -> Value {
        self.write("state.md", format!("- key_findings: of {unit}\n{bullets}"));
        self.on("after_result_analysis", unit)
    }

    pub fn criticise(&mut self, unit: &str, cycle: u64, verdict: &str) -> Value {
        self.write(
            "critic.md",
            format!("- unit: {unit}\n- cycle: {cycle}\n- verdict: {verdict}\n"),
        );
        self.on("after_critic", unit)
    }

    /// Takes the study through its next analysis, which has these bullets, and its critics. Returns the outcome.
    pub fn conclude(&mut self, bullets: &str, verdict: &str) -> Value {
        let analysis = self.reach("result-analysis");
        assert_eq!(self.analyse(&analysis, bullets)["status"], "ok");
        let critic = self.reach("critic");
        let cycle = self.study.view().summary.cycle;
        self.criticise(&critic, cycle.into(), verdict)["outcome"].take()
    }

    pub fn ready(&mut self) -> Vec<String> {
        let reply = self.send("ready", json!({}));
        let units = reply["ready"].as_array().unwrap();
        units
            .iter()
            .map(|unit| unit["id"].as_str().unwrap().to_owned())
            .collect()
    }
}

/// Returns a review that counts no blocker, with this text below its front matter.
pub fn review(unit: &str, cycle: u64, body: &str) -> String {
    format!("---\nunit: {unit}\ncycle: {cycle}\nblockers_count: 0\nmodel: m\n---\n{body}")
}

#[track_caller]
pub fn assert_refused(reply: &Value, exit: u8, words: &str) {
    assert!(
        reply["exit"] == exit && reply.to_string().contains(words),
        "{reply}"
    );
}
