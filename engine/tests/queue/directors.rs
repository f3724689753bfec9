//! The director of a task graph: when it is woken, what it is told, and what ends the graph.

use std::sync::Arc;

use muster_engine::driver;
use muster_proto::Hash;
use muster_proto::api::{JobState, Retry, UnitState};
use muster_proto::files::to_json;
use muster_proto::plan::roles::Roles;
use muster_proto::plan::{document, marionette};
use muster_proto::receipt::Outcome;
use serde_json::{Value, json};

use crate::test_pool::*;

struct Graph(TestPool);

impl Graph {
    /// Submits the task `first`, and `second`, which depends on it.
    fn submit(goal: &str) -> Graph {
        let parse = |text: &str| document::parse(text.as_bytes(), false).unwrap();
        let (roles, _) = Roles::read(&parse(&format!(
            "roles: {{agent: {{run: a}}, director: {{run: d}}}}\ngoal: {goal}"
        )))
        .unwrap();
        let tasks = parse(
            "[{task_id: first, objective: Begin}, {task_id: second, objective: Go on, depends_on: [first]}]",
        );
        let plan = Arc::new(marionette::import(&tasks, &roles, "graph", &[]).unwrap().0);
        let hash = Hash::of(&to_json(&plan));
        let mut pool = TestPool::new(1);
        pool.sim.plans.insert(hash, plan.clone());
        pool.sim
            .input(|queue| queue.submit((hash, plan), None, Default::default()))
            .unwrap();
        Graph(pool)
    }

    fn advance(&mut self) {
        self.0
            .make_move(|job, storage, now| Ok(((), driver::next_move(job, storage, now)?)))
            .unwrap();
    }

    /// Ends the next unit, which must be `unit`, and returns its prompt.
    fn end(&mut self, unit: &str, output: UnitOutput) -> String {
        let (grant, _) = self.0.next_unit().unwrap();
        assert_eq!(grant.unit, unit);
        let TestPool { sim, store } = &mut self.0;
        let mut request = sim.report("w", unit, Outcome::Succeeded, |receipt| {
            output.fill(receipt, &grant, store)
        });
        request.reports[0].next = output
            .files
            .get("answer.json")
            .map(|text| ("answer.json".to_owned(), text.clone().into()));
        sim.exchange("w", request);
        self.advance();
        grant.spec.role.as_ref().unwrap().prompt.clone()
    }

    /// Plays one round, whose one task claims `value`.
    fn round(&mut self, turn: u32, value: f64) {
        self.end(
            &format!("director-{turn}"),
            go_on(json!({"objective": "More"})),
        );
        self.end(
            &format!("director-{turn}-1"),
            UnitOutput::metric("self_reported.acc", value),
        );
    }

    fn assert_is(&self, state: JobState, words: &str) {
        let status = self.0.job().status();
        assert_eq!(status.state, state);
        assert!(status.notes.concat().contains(words), "{:?}", status.notes);
    }
}

fn go_on(task: Value) -> UnitOutput {
    UnitOutput::answer(json!({"decision": "continue", "next_tasks": [task]}))
}

const METRIC: &str = "metric: {name: acc, goal: maximize}";

#[test]
fn a_failure_wakes_the_director_and_its_stop_cancels_what_would_wait_for_ever() {
    let mut graph = Graph::submit("{objective: Find out}");
    graph.end("first", UnitOutput::failure());
    graph.0.sim.restart_coordinator();
    let prompt = graph.end(
        "director-1",
        UnitOutput::answer(
            json!({"decision": "stop", "summary": "hopeless", "next_tasks": [{"objective": "No"}]}),
        ),
    );
    for words in [
        "Find out",
        r#""task_id":"first","state":"failed""#,
        "Begin",
        "waits for first",
    ] {
        assert!(prompt.contains(words), "{words}: {prompt}");
    }
    graph.assert_is(JobState::Done, "the director has stopped: hopeless");
    assert_eq!(graph.0.sim.state("second"), UnitState::Cancelled);
    assert_eq!(graph.0.job().unit_indexes().count(), 3);
}

#[test]
fn the_target_the_limit_and_stagnation_each_end_the_graph() {
    for (limits, values, reason) in [
        (
            "target: 0.9",
            &[0.6, 0.9][..],
            "target of 0.9 is reached; the best acc is 0.9, in director-2-1, self-reported",
        ),
        ("rounds: 2", &[0.6, 0.7], "limit of 2 rounds"),
        (
            "stop_after: 2",
            &[0.4, 0.6, 0.6, f64::NAN],
            "no progress in the last 2 rounds; the best acc is 0.6",
        ),
    ] {
        let mut graph = Graph::submit(&format!("{{{METRIC}, {limits}}}"));
        graph.end("first", UnitOutput::metric("acc", 0.5));
        graph.end("second", UnitOutput::default());
        for (turn, value) in (1..).zip(values) {
            graph.round(turn, *value);
        }
        graph.assert_is(JobState::Done, reason);
    }
}

#[test]
fn a_director_is_told_why_its_tasks_were_refused_and_blocks_the_graph_if_it_fails_again_or_asks() {
    let mut graph = Graph::submit("{}");
    graph.end("first", UnitOutput::failure());
    graph.end(
        "director-1",
        go_on(json!({"objective": "More", "depends_on": ["absent"]})),
    );
    assert!(
        graph
            .end("director-2", UnitOutput::failure())
            .contains("absent")
    );
    graph.assert_is(JobState::Blocked, "has failed 2 times");
    graph
        .0
        .make_move(|job, storage, now| {
            Ok(((), driver::retry(job, storage, now, &Retry::default())?))
        })
        .unwrap();
    graph.advance();
    graph.end(
        "director-3",
        UnitOutput::answer(json!({"decision": "escalate", "summary": "which data?"})),
    );
    graph.assert_is(JobState::Blocked, "the director asks: which data?");
}

#[test]
fn a_persons_answer_is_quoted_until_the_director_has_read_it() {
    let mut graph = Graph::submit("{}");
    let retry = Retry {
        message: Some("Use set B.".to_owned()),
        ..Retry::default()
    };
    let answer = |graph: &mut Graph| {
        graph
            .0
            .make_move(|job, storage, now| Ok(((), driver::retry(job, storage, now, &retry)?)))
    };
    assert!(
        answer(&mut graph)
            .unwrap_err()
            .message
            .contains("no director that waits")
    );
    graph.end("first", UnitOutput::failure());
    graph.end(
        "director-1",
        UnitOutput::answer(json!({"decision": "escalate", "summary": "which data?"})),
    );
    answer(&mut graph).unwrap();
    graph.advance();
    assert!(
        graph
            .end("director-2", UnitOutput::failure())
            .contains("> Use set B.")
    );
    // The schema requires every field, so those that a director does not need are empty.
    let task = json!({
        "objective": "More", "task_id": "", "instructions": "", "acceptance_gate": "", "validation_command": "", "depends_on": []
    });
    assert!(
        graph
            .end("director-3", go_on(task))
            .contains("> Use set B.")
    );
    graph.end("director-3-1", UnitOutput::default());
    assert!(
        !graph
            .end("director-4", UnitOutput::failure())
            .contains("Use set B.")
    );
}
