//! Locks, follow-ups, reviews, calls for a person and marionette's tasks, with real processes.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn units_that_share_a_lock_never_overlap_also_when_the_holders_worker_is_frozen() {
    let cluster = Cluster::hasty();
    let workers = [cluster.worker("w1", ""), cluster.worker("w2", "")];
    // Each notes whether the one before it is still alive. The first ignores TERM, and never ends.
    cluster.submit(
        "units:
  - id: a
    matrix: {i: range(4)}
    locks: [db]
    run: |
      grep -qs '^State:.[^Z]' /proc/$(cat $MARKS/pid 2>/dev/null || echo 0)/status && echo overlap >> $MARKS/overlaps
      echo $$ > $MARKS/pid; echo $MUSTER_WORKER >> $MARKS/started
      if mkdir $MARKS/first; then trap '' TERM; while [ -d $MARKS ]; do sleep 0.1; done; fi; sleep 0.2",
    );
    let holder = &workers[usize::from(cluster.await_marks("started", 1)[0] == "w2")];
    holder.signal(Signal::STOP);
    cluster.wait(0);
    holder.signal(Signal::CONT);
    assert!(cluster.marks("started").len() >= 5 && cluster.marks("overlaps").is_empty());
}

#[test]
fn follow_ups_get_their_emitters_files_and_a_join_gets_theirs() {
    let pool = Sandbox::new();
    pool.write(
        "next.yaml",
        "- {id: part, matrix: {i: [1, 2]}, run: 'echo $(cat $MUSTER_IN/plan/base) {{i}} > $MUSTER_OUT/n'}",
    );
    pool.finish("defaults: {group: g}\nunits:\n- {id: plan, run: 'cp next.yaml $MUSTER_OUT; echo 7 > $MUSTER_OUT/base'}\n- {id: join, needs: [plan], run: 'cat $MUSTER_IN/part.*/n'}");
    assert_eq!(pool.ok("logs last join").out, "7 1\n7 2\n");
    let group = &pool.json("status --groups")["groups"][0];
    assert_eq!(
        (&group["state"], &group["counts"]["done"]),
        (&json!("ready_for_synthesis"), &json!(4))
    );
}

const ASKS: &str = r#"
units:
  - id: a
    timeout: 3s
    run: |
      ask() { echo "{\"reason\": \"$1\", \"message\": \"look at $1\", \"artifacts\": [\"plot.txt\"]}" > ask; mv ask $MUSTER_OUT/REVIEW_REQUESTED.json; }
      echo $$ > $MARKS/pid; echo curve > plot.txt
      ask checkpoint
      until [ -e $MUSTER_OUT/REVIEW_RESPONSE.json ]; do sleep 0.05; done
      cat $MUSTER_OUT/REVIEW_RESPONSE.json"#;

#[test]
fn a_unit_that_asks_for_a_review_is_frozen_past_its_timeout_and_its_lease_until_it_is_answered() {
    let mut cluster = Cluster::hasty();
    let _worker = cluster.worker("w1", "");
    let await_request = |cluster: &Cluster| {
        wait_until("it asks", || {
            cluster.json("status last")["reviews"][0]["message"] == "look at checkpoint"
        })
    };
    cluster.submit(ASKS);
    await_request(&cluster);
    assert_has(
        &std::fs::read_to_string(format!("/proc/{}/stat", cluster.marks("pid")[0])).unwrap(),
        ") T ",
    );
    cluster.ok("get last a -o ../got");
    assert_eq!(cluster.read("../got/a/plot.txt"), "curve\n");
    assert_eq!(
        cluster.json("handoff")["next"],
        json!(["muster answer j1 a continue|abort"])
    );
    cluster
        .run("wait last --timeout 4s")
        .exits(8)
        .says("muster answer j1 a continue");
    cluster.restart_coordinator();
    cluster.ok("answer last a continue --message go");
    cluster.wait(0);
    assert_eq!(
        (cluster.ok("logs last a").json(), cluster.units("/attempts")),
        (
            json!({"action": "continue", "message": "go"}),
            vec!["1".to_owned()]
        )
    );
    cluster
        .run("answer last a abort")
        .exits(5)
        .says("waits for no answer");

    cluster.submit(ASKS);
    await_request(&cluster);
    let mut browser = Browser::open(cluster.ok("dashboard").out.trim());
    browser.click(".jobs a", "j2");
    browser.click("button", "Abort a");
    cluster.wait(1).says("aborted at its review");
}

#[test]
fn notify_gets_only_what_needs_a_person_by_webhook_or_by_command() {
    let server =
        Server::start(|number, _| response(if number == 0 { "503 Busy" } else { "200 OK" }, ""));
    let cluster = Cluster::hasty();
    let _worker = cluster.worker("w1", "");
    let units = format!(
        "attention: {{idle: 1s}}\nunits: [{{id: ok, run: 'true'}}, {{id: quiet, needs: [ok], run: '{GATE}; exit 3'}}]"
    );
    cluster.submit(&format!("notify: {}/hook\n{units}", server.url));
    wait_until("the silence is reported", || server.requests().len() == 2);
    cluster.open_gate();
    let bodies = wait_for("all is delivered", || {
        Some(server.requests()).filter(|all| all.len() == 4)
    });
    let bodies: Value = bodies.into_iter().skip(1).map(|(_, body)| body).collect();
    assert_eq!(
        column(&bodies, "/kind"),
        ["attention", "receipt", "job_settled"]
    );
    assert_has(bodies[0]["text"].as_str().unwrap(), "quiet is idle");
    assert_eq!(cluster.ok("events --attention").out.lines().count(), 3);
    assert_eq!(
        cluster.json("handoff last")["jobs"][0]["failed"][0]["reason"],
        "exit code 3"
    );

    cluster.finish("name: $(touch pwned)\nnotify: 'echo \"$MUSTER_MESSAGE\" >> $MARKS/told'\nunits: [{id: a, run: 'true'}]");
    assert_has(&cluster.await_marks("told", 1)[0], "j2 ($(touch pwned)): ");
    cluster
        .run_as(&cluster.new_token("ada", "member"), "submit plan.yaml")
        .exits(6)
        .says("a webhook needs no admin");
}

#[test]
fn marionettes_tasks_start_from_their_dependencies_code_merged() {
    let pool = Sandbox::new();
    pool.write(
        "roles.yaml",
        "roles: {agent: {run: 'grep ^do: | cut -c4- | sh'}}",
    );
    pool.write("lines.txt", "1\n2\n3\n4\n5\n");
    let task = |id: &str, needs: &[&str], work: &str, answer: Value| json!({"graph_id": "graph", "task_id": id, "depends_on": needs, "objective": format!("do:{work}; echo '{answer}'")});
    let accept = || json!({"decision": "accept"});
    let mut tasks = json!([
        task(
            "left",
            &[],
            "sed -i s/1/one/ lines.txt",
            json!({"decision": "rerun", "next_task": {"objective": r#"do:touch more; echo {\"decision\":\"accept\"}"#}})
        ),
        task("right", &[], "sed -i s/5/five/ lines.txt", accept()),
        task(
            "join",
            &["left", "right"],
            "cat lines.txt more > $MARKS/joined",
            accept()
        ),
        task("rival", &[], "sed -i s/1/uno/ lines.txt", accept()),
        task("clash", &["left", "rival"], "true", accept()),
        task(
            "no",
            &[],
            "true",
            json!({"decision": "reject", "summary": "it cannot work"})
        ),
        task(
            "ask",
            &[],
            "true",
            json!({"decision": "escalate", "summary": "which data?"})
        ),
        task("invalid", &[], "true", accept()),
    ]);
    tasks[2]["validation_command"] = json!("grep five lines.txt");
    tasks[7]["validation_command"] = json!("grep five lines.txt");
    // The shell's `echo` would eat the backslashes.
    pool.write(
        "tasks.json",
        tasks.to_string().replace("; echo '", "; printf %s '"),
    );
    pool.ok("submit tasks.json --roles roles.yaml")
        .says("(graph)");
    pool.wait(1);
    assert_eq!(
        pool.units("/state"),
        [
            "done", "done", "done", "done", "blocked", "failed", "blocked", "failed", "done"
        ]
    );
    assert_eq!(pool.marks("joined"), ["one", "2", "3", "4", "five"]);
    for (at, words) in [
        (4, "in: lines.txt"),
        (5, "it cannot work"),
        (6, "which data?"),
        (7, "validation_command"),
    ] {
        assert_has(&pool.units("/reason")[at], words);
    }
}
