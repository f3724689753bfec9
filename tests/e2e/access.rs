//! Tokens, owners, origins and TLS on the API.

use crate::support::*;

#[test]
fn a_read_only_token_sees_everything_and_changes_nothing() {
    let cluster = Cluster::new();
    let viewer = cluster.new_token("viewer", "read-only");
    cluster.ok("submit --code none -- true");
    for line in [
        "status",
        "units last",
        "results j1",
        "events",
        "verify",
        "report last",
    ] {
        cluster.run_as(&viewer, line).exits(0);
    }
    for line in [
        "submit -- true",
        "cancel j1",
        "hold j1",
        "retry j1",
        "gc",
        "token list",
        "backup b.tar",
    ] {
        cluster
            .run_as(&viewer, line)
            .exits(6)
            .says("read-only")
            .says("muster token create");
    }
    let submission = format!(
        r#"{{"plan": {}}}"#,
        cluster.events("job_submitted")[0]["plan"]
    );
    assert_eq!(
        cluster
            .call_as(&viewer, "POST", "/api/v1/jobs", &submission)
            .0,
        403
    );
    assert_eq!(cluster.call_as(&viewer, "GET", "/metrics", "").0, 200);
    assert_eq!(
        column(&cluster.json("status")["jobs"], "/counts/pending"),
        ["1"]
    );
}

#[test]
fn only_its_owner_or_an_admin_changes_a_job_and_last_is_ones_own() {
    let mut cluster = Cluster::new();
    let [ada, bob, boss] = [("ada", "member"), ("bob", "member"), ("boss", "admin")]
        .map(|(name, role)| cluster.new_token(name, role));
    cluster.ok("submit --code none -- true");
    cluster
        .run_as(&ada, "status last")
        .exits(2)
        .says("ada has submitted none");
    cluster.run_as(&ada, "submit --code none -- true").exits(0);
    cluster.run_as(&bob, "submit --code none -- true").exits(0);
    cluster.restart_coordinator();
    let last = |token: &str| cluster.run_as(token, "status last --json").json()["job"].clone();
    assert_eq!(
        [last(&cluster.token()), last(&ada), last(&bob)],
        ["j1", "j2", "j3"]
    );
    assert_eq!(
        column(&cluster.json("status")["jobs"], "/owner"),
        ["admin", "ada", "bob"]
    );

    cluster.write("more.yaml", "units: [{id: more, run: 'true'}]");
    for line in [
        "cancel j2",
        "hold j2",
        "resume j2",
        "retry j2",
        "add j2 more.yaml",
    ] {
        cluster
            .run_as(&bob, line)
            .exits(6)
            .says("j2 belongs to ada");
    }
    assert_eq!(
        cluster
            .call_as(&bob, "POST", "/api/v1/gc", r#"{"job": "j2"}"#)
            .0,
        403
    );
    for line in [
        "token create eve",
        "token revoke ada",
        "invite",
        "drain w1",
        "backup b.tar",
        "gc",
    ] {
        cluster.run_as(&bob, line).exits(6).says("--role admin");
    }
    assert_eq!(cluster.json("status j2")["state"], "running");
    cluster.run_as(&ada, "cancel last").exits(0).says("j2");
    cluster.run_as(&boss, "cancel j3").exits(0);
}

#[test]
fn a_revoked_token_ends_at_once_and_no_token_is_stored() {
    let cluster = Cluster::new();
    let first = cluster.new_token("ada", "member");
    cluster
        .run_as(&first, "submit --code none -- true")
        .exits(0);
    cluster
        .run("token create ada")
        .exits(5)
        .says("`muster token revoke ada`, which erases the secrets");
    cluster.run("token create admin").exits(2);
    cluster
        .run("token revoke adda")
        .exits(2)
        .says("did you mean `ada`");
    cluster.ok("token revoke ada");
    cluster.run_as(&first, "status").exits(6).says("revoked");
    let second = cluster.new_token("ada", "member");
    cluster.run_as(&second, "cancel last").exits(0).says("j1");
    assert_eq!(column(&cluster.json("token list"), "/role"), ["member"]);
    assert_eq!(crate::secrets::files_with(&cluster.home, &second), "");
    let hash = cluster.events("token_created")[1]["sha256"]
        .as_str()
        .unwrap()
        .to_owned();
    cluster.run_as(&hash, "status").exits(6);
}

#[test]
fn a_request_from_a_foreign_origin_is_refused_even_with_a_token() {
    let cluster = Cluster::new();
    cluster.ok("submit --code none -- true");
    let bearer = format!("Bearer {}", cluster.token());
    let own = format!("http://127.0.0.1:{}", cluster.api_port.0);
    let send = |method, path, header| {
        http(
            &cluster.api_port,
            method,
            path,
            &[("authorization", &bearer), header],
            "",
        )
        .0
    };
    for header in [
        ("origin", "http://elsewhere.invalid"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "same-site"),
    ] {
        for (method, path) in [
            ("POST", "/api/v1/jobs/j1/cancel"),
            ("GET", "/api/v1/jobs"),
            ("OPTIONS", "/api/v1/jobs"),
        ] {
            assert_eq!(send(method, path, header), 403, "{method} {header:?}");
        }
    }
    assert_eq!(cluster.units("/state"), ["pending"]);
    assert_eq!(
        send("POST", "/api/v1/jobs/j1/cancel", ("origin", &own)),
        200
    );
}

#[test]
fn no_route_leads_out_of_the_pools_folder() {
    let cluster = Cluster::new();
    cluster.ok("submit --code none -- true");
    let key = cluster.read("../home/pool/key");
    for path in [
        "/../pool/key",
        "/%2e%2e/key",
        "/api/v1/blobs/..%2Fkey",
        "/api/v1/jobs/..%2F..%2Fkey",
        "/api/v1/jobs/j1/units/..%2F..%2Fkey/log",
        "/api/v1/jobs/j1/units/run%2F..%2F..%2Fkey/series",
    ] {
        let (status, body) = cluster.call_as(&cluster.token(), "GET", path, "");
        assert!(
            [400, 404].contains(&status) && !body.contains(key.trim()),
            "{path}: {status}"
        );
    }
    cluster
        .run("submit --outputs ../key -- true")
        .exits(2)
        .says("not inside the working folder");
}

#[test]
fn the_api_speaks_tls_with_its_own_certificate_or_a_given_one() {
    let pool = Sandbox::new();
    let api = Port::free();
    let nats = Port::free();
    let serve = |flags: &str| {
        pool.serve(&format!(
            "--listen 127.0.0.1:{} --nats-listen 127.0.0.1:{} {flags}",
            api.0, nats.0
        ))
    };
    let remote = |scheme: &str, authority: &str| {
        let mut command = pool.elsewhere(
            "laptop",
            &format!("submit --server {scheme}://localhost:{} -- true", api.0),
        );
        Ran::of(
            command
                .env("MUSTER_TOKEN", pool.token())
                .env("MUSTER_CA", authority),
        )
    };
    let first = serve("--tls");
    pool.write("copy.pem", pool.read("../home/pool/tls-cert.pem"));
    remote("https", "").exits(6).says("MUSTER_CA");
    remote("http", "").exits(8).says("https://");
    pool.ok("dashboard").says("https://127.0.0.1");
    drop(first);
    // The copy outlasts the certificate that it was made from.
    let second = serve("--tls --host lab.example");
    remote("https", "copy.pem").exits(0);
    drop(second);

    crate::outside_nats::make_certificates(&pool.project);
    pool.run(&format!(
        "coordinator --listen 127.0.0.1:0 --nats-listen 127.0.0.1:{} --tls-cert key.pem --tls-key key.pem",
        nats.0
    ))
    .exits(2)
    .says("cannot use key.pem for TLS");
    let _third = serve("--tls-cert cert.pem --tls-key key.pem");
    remote("https", "copy.pem").exits(6);
    remote("https", "ca.pem").exits(0).says("j2");
}

#[test]
fn a_token_counts_on_the_coordinators_own_home_too() {
    let cluster = Cluster::new();
    let token = cluster.new_token("eve", "read-only");
    Ran::of(
        cluster
            .command("token create more")
            .env("MUSTER_TOKEN", token),
    )
    .exits(6);
}
