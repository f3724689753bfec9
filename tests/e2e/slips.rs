//! A request with a misspelt field is refused, and changes nothing.

use crate::support::*;

#[test]
fn a_change_with_an_unknown_field_or_a_query_is_refused() {
    let cluster = Cluster::new();
    cluster.submit("units: [{id: a, run: x}, {id: b, run: x}]");
    let post = |route: &str, body: &str| {
        cluster.call_as(&cluster.token(), "POST", &format!("/api/v1{route}"), body)
    };
    let before = cluster.ok("events --json").out;
    for (route, body, words) in [
        (
            "/jobs/j1/cancel",
            r#"{"unti": "a"}"#,
            "did you mean `unit`?",
        ),
        ("/jobs/j1/cancel", r#"{"unti": null}"#, "`unti`"),
        ("/jobs/j1/cancel", "[]", "takes an object"),
        ("/jobs/j1/cancel?unit=a", "", "takes no query"),
        ("/jobs/j1/hold", r#"{"unit": "a"}"#, "no field `unit`"),
        (
            "/jobs/j1/retry",
            r#"{"set": {"evn": {"A": "1"}}}"#,
            "`set.evn`",
        ),
        ("/gc", r#"{"dryrun": true}"#, "did you mean `dry_run`?"),
        ("/gc?dry_run=true", "{}", "takes no query"),
        (
            "/invites/revoke",
            r#"{"wroker": "w1"}"#,
            "did you mean `worker`?",
        ),
        (
            "/workers/w1/drain",
            r#"{"nwo": true}"#,
            "did you mean `now`?",
        ),
        ("/stop", r#"{"dry_run": true}"#, "no field `dry_run`"),
        // Serde itself does not report these: one is below `flatten`, and one in a tagged enum.
        (
            "/jobs/j1/study",
            r#"{"verb": "ready", "wroker": "me"}"#,
            "did you mean `worker`?",
        ),
        (
            "/jobs/j1/campaign",
            r#"{"request": {"order": {"verb": "retry", "key": "n1"}}}"#,
            "`request.order.key`",
        ),
    ] {
        let (status, answer) = post(route, body);
        assert_eq!(status, 400, "{route} {body}: {answer}");
        assert_has(&answer, words);
    }
    assert_eq!(cluster.ok("events --json").out, before);

    // Known fields may be spelt out with their defaults, and the names in a map are the user's own.
    assert_eq!(post("/jobs/j1/cancel", r#"{"unit": "a"}"#).0, 200);
    assert_eq!(cluster.units("/state"), ["cancelled", "pending"]);
    let retry = r#"{"cancelled": true, "git": null, "drop_checkpoint": false, "set": {"type": null, "env": {"A_B": "1"}}}"#;
    let (status, answer) = post("/jobs/j1/retry", retry);
    assert_eq!(status, 200, "{answer}");
    for body in ["", "null", "{}"] {
        assert_eq!(post("/jobs/j1/hold", body).0, 200);
        assert_eq!(post("/jobs/j1/resume", body).0, 200);
    }
}
