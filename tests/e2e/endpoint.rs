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
        "reviewer: {model: m, URL, key_env: THE_KEY, options: {temperature: 0}}",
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
