//! The role that is a call to an OpenAI-compatible server.

use serde_json::{Value, json};

use crate::studies::{ROLES, cast};
use crate::support::*;

fn completion(model: &str, content: &str, finish: &str) -> String {
    let choice =
        json!({"message": {"role": "assistant", "content": content}, "finish_reason": finish});
    response("200 OK", &json!({"model": model, "choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 7}}).to_string())
}

fn approval(request: &Value) -> String {
    let is_review = request["messages"][0]["content"]
        .as_str()
        .unwrap()
        .contains("Only code that passes your review runs");
    completion(
        "served-1",
        if is_review {
            r#"{"blockers": []}"#
        } else {
            "```json\n{\"decision\": \"approve\"}\n```"
        },
        "stop",
    )
}

fn start(server: &Server, replaced: &str, role: &str) -> (Sandbox, Ran) {
    let pool = Sandbox::new().with("THE_KEY", "sk-very-secret");
    cast(&pool);
    pool.write(
        "roles.yaml",
        ROLES.replace(
            replaced,
            &role.replace("URL", &format!("url: '{}/v1'", server.url)),
        ),
    );
    let ran = pool.run("study start idea.md --roles roles.yaml --wait");
    (pool, ran)
}

fn with_reviewer(server: &Server) -> (Sandbox, Ran) {
    start(
        server,
        "reviewer: {model: a, run: sh agent.sh}",
        "reviewer: {model: m, URL, key_env: THE_KEY, options: {temperature: 0}, price: {input: 1000, output: 0}}",
    )
}

#[test]
fn it_outlasts_429_500_a_cut_off_body_and_prose_and_records_the_model_and_the_tokens() {
    let server = Server::start(|number, request| match number {
        0 => response(
            "429 Too Many Requests\r\nretry-after: 1",
            "slow down, sk-very-secret",
        ),
        1 => response("500 Internal Server Error", "oops"),
        2 => approval(request)
            .split("choices")
            .next()
            .unwrap()
            .to_owned(),
        3 => completion("served-1", "I think that it is fine.", "stop"),
        5 => completion(
            "served-1",
            r#"{"decision": "approve"} but on the other"#,
            "length",
        ),
        _ => approval(request),
    });
    let (pool, ran) = with_reviewer(&server);
    ran.exits(0);
    let requests = server.requests();
    let (head, first) = &requests[0];
    let prompt = |at: usize| requests[at].1["messages"][0]["content"].to_string();
    assert!(
        head.starts_with("POST /v1/chat/completions") && head.contains("Bearer sk-very-secret")
    );
    assert_eq!(
        (&first["model"], &first["temperature"]),
        (&json!("m"), &json!(0))
    );
    assert_eq!(
        first["response_format"]["json_schema"]["schema"]["properties"]["decision"]["enum"],
        json!(["approve", "revise", "abandon"])
    );
    assert_has(&prompt(0), "hypothesis: It helps.");
    assert_has(&prompt(4), "there is no JSON object in it");
    assert_has(&prompt(6), "cut off, so it must be briefer");
    pool.ok("logs last plan_gate-gate")
        .says("trying again in 1s: it answered 429 Too Many Requests: slow down, ***");
    pool.ok("get last plan_gate-gate -o ../got");
    let record: Value =
        serde_json::from_str(&pool.read("../got/plan_gate-gate/role.json")).unwrap();
    assert_eq!(
        record,
        json!({"model": "served-1", "prompt_tokens": 200, "completion_tokens": 14, "asked": 2, "dropped": []})
    );
    assert_eq!(pool.json("status last")["counts"]["failed"], 0);
    assert_eq!(
        pool.json("units last")[1]["metrics"],
        json!({"tokens": 214.0, "cost": 0.2})
    );
}

#[test]
fn prose_every_time_and_a_refused_key_block_the_study_with_the_reason() {
    let server = Server::start(|_, _| completion("m", "Looks good to me!", "stop"));
    with_reviewer(&server).1.exits(1).says("malformed twice");
    assert_eq!(server.requests().len(), 4);
    with_reviewer(&Server::start(|_, _| {
        response("401 Unauthorized", "bad key")
    }))
    .1
    .exits(1)
    .says("check `key_env`");
}

#[test]
fn a_server_that_takes_no_schema_is_asked_without_one() {
    let server = Server::start(|_, request| {
        if request["response_format"].is_null() {
            approval(request)
        } else {
            response("400 Bad Request", "no")
        }
    });
    with_reviewer(&server).1.exits(0);
}

#[test]
fn two_names_for_one_served_model_are_no_panel() {
    let server =
        Server::start(|_, _| completion("the-only-one", r#"{"verdict": "finish_ok"}"#, "stop"));
    let (_pool, ran) = start(
        &server,
        "[{model: a, run: sh agent.sh}, {model: b, run: sh agent.sh}]",
        "[{model: a, URL}, {model: b, URL}]",
    );
    ran.exits(1)
        .says("not two distinct models: each answered as `the-only-one`");
}

#[test]
fn a_proposer_that_is_an_endpoint_outlasts_a_small_context_and_answers_that_are_of_no_use() {
    let edit = |old: &str| {
        format!(
            "<think>Hm.</think>HYPOTHESIS: more\n<notes>try 3 next</notes>\nvalue\n<<<<<<< SEARCH\n{old}\n=======\n2\n>>>>>>> REPLACE"
        )
    };
    let answers = std::cell::Cell::new(0);
    let server = Server::start(move |_, request| {
        let message = request["messages"][0]["content"].as_str().unwrap();
        if !request["max_tokens"].is_null() {
            response("400 Bad Request", "Use 'max_completion_tokens' instead.")
        } else if message.len() > 4_000 {
            response(
                "400 Bad Request",
                "the request exceeds the available context size",
            )
        } else if message.contains("there is no line `7`") {
            completion("m", &edit("1"), "stop")
        } else {
            // Six turns of two answers each are more than would block a proposer that fails or changes nothing.
            match answers.replace(answers.get() + 1) {
                0..6 => completion("m", "I would raise it.", "stop"),
                6..12 => completion("m", &edit("1"), "length"),
                _ => completion("m", &edit("7"), "stop"),
            }
        }
    });
    let pool = Sandbox::new();
    pool.write("value", "1\n");
    pool.write("long.txt", "filler\n".repeat(400));
    pool.write("score.sh", "echo score: $(cat value) # protected");
    pool.write("campaign.yaml", format!(
        "metric: {{name: score, goal: maximize}}\nevaluate: sh score.sh\nprotected: [score.sh]\nkeep: strict\nbudget: {{candidates: 7}}\n\
         propose: {{model: m, url: '{}/v1', options: {{max_tokens: 5}}}}", server.url));
    pool.ok("campaign start campaign.yaml --wait");
    let campaign = pool.json("status last")["campaign"].take();
    assert_eq!(campaign["best"], 2.0);
    assert_has(
        &column(&campaign["candidates"], "/reason")[5],
        "its answer could not be used",
    );
    let first = &server.requests()[0].1;
    let message = first["messages"][0]["content"].as_str().unwrap();
    assert_has(message, "<file path=\"value\">\n1\n</file>");
    assert!(!message.contains("# protected") && first["response_format"].is_null());
}

#[test]
fn a_director_that_is_an_endpoint_is_shown_its_notes_and_the_context_that_fits_and_leaves_new_notes()
 {
    use muster_proto::role::{Agent, Assignment, COMMAND, Endpoint, Task};

    let answer = r#"{"ideas": [{"hypothesis": "h", "parent": ""}], "notes": "new notes"}"#;
    let server = Server::start(|_, _| completion("m", answer, "stop"));
    let endpoint = Endpoint {
        model: "m".to_owned(),
        url: server.url.clone(),
        key_env: None,
        context_bytes: 1_000,
        options: Default::default(),
    };
    let assignment = Assignment {
        shown: vec![".muster-context/".to_owned()],
        ..Assignment::new(
            Task::Direct,
            Agent::Endpoint(endpoint),
            "Direct.".to_owned(),
        )
    };
    let turn = Sandbox::new();
    turn.write("../turn/assignment.json", json!(assignment).to_string());
    turn.write("../turn/out/answer.json", "");
    turn.write(".muster-memory/notes.md", "old notes");
    turn.write(".muster-context/1/diff", "+rate = 2");
    turn.write(".muster-context/2/diff", "long\n".repeat(300));
    let mut command = turn.command(COMMAND);
    command.arg(turn.project.join("../turn/assignment.json"));
    Ran::of(command.env("MUSTER_OUT", turn.project.join("../turn/out"))).exits(0);
    let request = &server.requests()[0].1;
    let message = request["messages"][0]["content"].as_str().unwrap();
    for words in [
        "old notes",
        "+rate = 2",
        "too long or not text: .muster-context/2/diff",
    ] {
        assert_has(message, words);
    }
    let schema = &request["response_format"]["json_schema"]["schema"];
    assert_eq!(
        schema["required"],
        json!(["lesson", "ideas", "prune", "stop", "notes"])
    );
    assert_eq!(turn.read("../turn/out/memory/notes.md"), "new notes");
}
