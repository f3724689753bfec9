//! Tests who may hold and change a unit, and how a queue of units is adopted.

use super::*;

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
