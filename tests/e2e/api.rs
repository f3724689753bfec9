//! The HTTP API, called without the command line.

use serde_json::{Value, json};

use crate::support::*;

fn call(
    cluster: &Cluster,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> (u16, Value) {
    let (status, body) = http(&cluster.api_port, method, path, headers, body);
    (status, serde_json::from_str(&body).unwrap_or_default())
}

#[test]
fn every_route_but_healthz_wants_the_token() {
    let cluster = Cluster::new();
    assert_eq!(call(&cluster, "GET", "/healthz", &[], "").0, 200);
    for path in [
        "/api/v1/jobs",
        "/api/v1/ledger",
        "/api/v1/backup",
        "/metrics",
        "/anything",
    ] {
        assert_eq!(call(&cluster, "GET", path, &[], "").0, 401);
        assert_eq!(
            call(
                &cluster,
                "GET",
                path,
                &[("authorization", "Bearer wrong")],
                ""
            )
            .1["error"]["code"],
            "not_allowed"
        );
    }
    assert_eq!(call(&cluster, "GET", "/", &[], "").0, 401);
    let remote = Sandbox::new().with("MUSTER_SERVER", format!("127.0.0.1:{}", cluster.api_port.0));
    remote.run("status").exits(6).says("MUSTER_TOKEN");
    let remote = remote.with("MUSTER_TOKEN", cluster.token());
    remote.ok("submit -- true");
    assert!(!remote.home.exists() && cluster.units("/id") == ["run"]);
    remote
        .run(&format!("status --server 127.0.0.1:{}", Port::free().0))
        .exits(8);
}

#[test]
fn a_repeated_change_is_made_once_even_across_a_crash() {
    let mut cluster = Cluster::new();
    cluster.ok("submit --code none -- true");
    let bearer = format!("Bearer {}", cluster.token());
    let body = json!({"plan": cluster.events("job_submitted")[0]["plan"]}).to_string();
    let submit = |cluster: &Cluster, key| {
        call(
            cluster,
            "POST",
            "/api/v1/jobs",
            &[("authorization", &bearer), ("idempotency-key", key)],
            &body,
        )
        .1
    };
    assert_eq!(submit(&cluster, "one")["job"], "j2");
    cluster.restart_coordinator();
    assert_eq!(submit(&cluster, "one")["job"], "j2");
    assert_eq!(submit(&cluster, "two")["job"], "j3");
}

#[test]
fn a_job_is_accepted_whole_or_not_at_all() {
    let cluster = Cluster::new();
    let bearer = format!("Bearer {}", cluster.token());
    let send = |method, path: &str, body: &str| {
        call(
            &cluster,
            method,
            &format!("/api/v1{path}"),
            &[("authorization", &bearer)],
            body,
        )
    };
    let put = |blob: Value| {
        let hash = muster_proto::Hash::of(blob.to_string().as_bytes());
        assert_eq!(
            send("PUT", &format!("/blobs/{hash}"), &blob.to_string()).0,
            200
        );
        hash
    };
    let plan = |needs: &[&str]| {
        put(
            json!({"format": 1, "name": "x", "units": [{"id": "a", "needs": needs, "spec": {"type": "run", "run": "true"}}]}),
        )
    };
    let tree = |path: &str| {
        put(json!({"files": [{"path": path, "sha256": muster_proto::Hash::ZERO, "size": 1}]}))
    };
    for (submission, code) in [
        (json!({"plan": plan(&["a"])}), "bad_input"),
        (
            json!({"plan": plan(&[]), "snapshot": tree("../outside")}),
            "bad_input",
        ),
        (
            json!({"plan": plan(&[]), "snapshot": tree("never-uploaded")}),
            "evidence_missing",
        ),
        (json!({"plan": "nonsense"}), "bad_input"),
    ] {
        assert_eq!(
            send("POST", "/jobs", &submission.to_string()).1["error"]["code"],
            code,
            "{submission}"
        );
    }
    assert_eq!(
        send(
            "PUT",
            &format!("/blobs/{}", muster_proto::Hash::ZERO),
            "other bytes"
        )
        .1["error"]["code"],
        "evidence_altered"
    );
    assert_eq!(send("GET", "/jobs", "").1, json!([]));
}

#[test]
fn an_upload_for_which_the_disk_has_no_room_is_refused_before_its_first_byte() {
    use std::io::{Read, Write};

    let cluster = Cluster::new();
    let port = cluster.api_port.0;
    let mut connection = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
    let head = format!(
        "PUT /api/v1/blobs/{} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nAuthorization: Bearer {}\r\nContent-Length: {}\r\n\r\n",
        muster_proto::Hash::of(b"x"),
        cluster.token(),
        1_u64 << 60
    );
    connection.write_all(head.as_bytes()).unwrap();
    let mut answer = String::new();
    connection.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 503"), "{answer}");
    assert!(answer.contains("disk is nearly full"), "{answer}");
}
