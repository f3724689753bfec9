//! A coordinator with its own nats-server, and the machines that it invites.

use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use async_nats::{ConnectOptions, Event};
use futures_util::StreamExt;

use crate::support::*;

fn serve(pool: &Sandbox, nats: &Port) -> Process {
    pool.serve(&format!(
        "--listen 127.0.0.1:0 --nats-listen 127.0.0.1:{} --lease 2s --pool lab",
        nats.0
    ))
}

/// What `invite` prints, without the program's name.
fn invite(pool: &Sandbox, name: &str) -> String {
    pool.ok(&format!("invite {name}"))
        .out
        .strip_prefix("muster ")
        .unwrap()
        .to_owned()
}

#[test]
fn a_local_pool_becomes_a_cluster_that_a_machine_joins_with_one_command() {
    let pool = Sandbox::new();
    let nats = Port::free();
    pool.finish("units: [{id: a, run: 'echo METRIC x=1'}]");
    pool.run("invite").exits(5).says("muster coordinator");
    let mut coordinator = serve(&pool, &nats);
    assert_eq!(pool.units("/metrics/x"), ["1.0"]);
    pool.ok("invite").says("--nats-listen 0.0.0.0");
    pool.ok("invite --host gpu.example").says("@gpu.example:");

    Ran::of(&mut pool.elsewhere("w1", "worker"))
        .exits(2)
        .says("muster invite");
    let mut worker = pool.join(
        "w1",
        &mut pool.elsewhere("w1", &format!("{} --name w1", invite(&pool, ""))),
    );
    assert!(
        !std::fs::read_to_string(format!("/proc/{}/cmdline", worker.pid()))
            .unwrap()
            .contains("muster://")
    );
    pool.finish("units: [{id: a, run: '! env | grep muster://'}]");
    assert_eq!(pool.units("/worker"), ["w1"]);
    Ran::of(&mut pool.elsewhere("w1", "health")).exits(0);

    worker.kill();
    Ran::of(&mut pool.elsewhere("w1", "health")).exits(1);
    coordinator.kill();
    wait_until("its nats-server has gone with it", || {
        TcpStream::connect(("127.0.0.1", nats.0)).is_err()
    });
    let _coordinator = serve(&pool, &nats);
    let _worker = pool.join("w1", &mut pool.elsewhere("w1", "worker --name w1"));
    pool.ok("health");
}

#[test]
fn an_invite_is_refused_if_it_is_cut_revoked_or_for_another_server_or_name() {
    let pool = Sandbox::new();
    let nats = Port::free();
    let _coordinator = serve(&pool, &nats);
    let named = invite(&pool, "w1").trim().to_owned();
    let open = invite(&pool, "");
    let refused = |line: &str| Ran::of(&mut pool.elsewhere("other", line));
    refused(&named[..named.len() - 3])
        .exits(2)
        .says("not an invite");
    refused(&format!("{}{}", &named[..named.len() - 64], "0".repeat(64)))
        .exits(6)
        .says("not the one that made this invite");
    refused(&format!("{named} --name w2"))
        .exits(2)
        .says("is for the worker w1");
    refused(&format!("worker --nats nats://127.0.0.1:{}", nats.0))
        .exits(6)
        .says("muster invite");

    let _workers = [
        pool.join("w1", &mut pool.elsewhere("w1", &named)),
        pool.join(
            "w2",
            &mut pool.elsewhere("w2", &format!("{open} --name w2")),
        ),
    ];
    pool.run("invite w2 --revoke").exits(2);
    pool.ok("invite w1 --revoke");
    wait_until("only that worker is cut off", || {
        pool.worker_states() == ["lost", "up"]
    });
    refused(&named).exits(6).says("revoked");
    pool.finish("units: [{id: a, run: 'true'}]");
    pool.ok("invite --revoke");
    refused(&open).exits(6).says("revoked");
    assert_ne!(invite(&pool, ""), open);
}

/// Connects as a NATS user, and checks what it may not do and what it may.
pub fn assert_denied(
    url: &str,
    authority: &Path,
    [user, password]: [&str; 2],
    publish: &[String],
    subscribe: &[String],
) {
    block_on(async {
        let (sender, mut errors) = tokio::sync::mpsc::unbounded_channel();
        let options = ConnectOptions::with_user_and_password(user.into(), password.into())
            .event_callback(move |event| {
                if let Event::ServerError(error) = event {
                    sender.send(error.to_string().to_lowercase()).ok();
                }
                std::future::ready(())
            });
        let client = options
            .add_root_certificates(authority.into())
            .connect(url)
            .await
            .unwrap();
        let mut expect = async |what: String| {
            let error = tokio::time::timeout(Duration::from_secs(60), errors.recv()).await;
            assert_has(
                &error
                    .unwrap_or_else(|_| panic!("{what} was allowed"))
                    .unwrap(),
                &what.to_lowercase(),
            );
        };
        for subject in publish {
            client.publish(subject.clone(), "x".into()).await.unwrap();
            expect(format!(
                "permissions violation for publish to \"{subject}\""
            ))
            .await;
        }
        for subject in subscribe {
            let _subscription = client.subscribe(subject.clone()).await.unwrap();
            expect(format!(
                "permissions violation for subscription to \"{subject}\""
            ))
            .await;
        }
    });
}

fn block_on(work: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(work);
}

/// The subjects on which only a coordinator may publish, and those that only it may hear.
pub fn coordinators_part(pool: &str) -> [Vec<String>; 2] {
    let subjects = |all: &[&str]| {
        all.iter()
            .map(|it| format!("muster.{pool}.{it}"))
            .collect::<Vec<_>>()
    };
    let mut publish = subjects(&[
        "offer.run.x",
        "inbox.w1.x",
        "inbox.w2.x",
        "wake.w2",
        "events",
        "ping",
        "coordinator.x",
    ]);
    publish.extend(
        ["DELETE", "PURGE"].map(|verb| format!("$JS.API.STREAM.{verb}.muster-{pool}-offers")),
    );
    publish.push(format!("$JS.API.CONSUMER.CREATE.muster-{pool}-events"));
    [
        publish,
        subjects(&["request.*", "request.w1", "coordinator.>", "events", ">"]),
    ]
}

fn credentials(invite: &str) -> [&str; 2] {
    invite
        .split_once("://")
        .unwrap()
        .1
        .split_once('@')
        .unwrap()
        .0
        .split_once(':')
        .unwrap()
        .into()
}

#[test]
fn a_workers_credentials_can_neither_offer_nor_answer() {
    let pool = Sandbox::new();
    let nats = Port::free();
    let _coordinator = serve(&pool, &nats);
    let url = format!("tls://127.0.0.1:{}", nats.0);
    let authority = pool.home.join("pool/tls-cert.pem");
    let [mut publish, mut subscribe] = coordinators_part("lab");
    let open = invite(&pool, "");
    assert_denied(&url, &authority, credentials(&open), &publish, &subscribe);
    publish.push("muster.lab.request.w2".to_owned());
    subscribe.push("muster.lab.inbox.w2.>".to_owned());
    assert_denied(
        &url,
        &authority,
        credentials(&invite(&pool, "w1")),
        &publish,
        &subscribe,
    );

    // Nor can it have the coordinator write to another subject, by naming that for the answer.
    let follower = pool.read("../home/pool/nats-follower");
    assert_denied(
        &url,
        &authority,
        ["follower", follower.trim()],
        &publish,
        &subscribe[..3],
    );
    block_on(async {
        let connect = async |[user, password]: [&str; 2]| {
            let options = ConnectOptions::with_user_and_password(user.into(), password.into());
            options
                .add_root_certificates(authority.clone())
                .connect(&url)
                .await
                .unwrap()
        };
        let worker = connect(credentials(&open)).await;
        let mut answers = worker.subscribe("muster.lab.inbox.*.>").await.unwrap();
        for reply in [
            "muster.lab.inbox.w2.x",
            "muster.lab.inbox.w1x.x",
            "muster.lab.inbox.w1.x",
        ] {
            worker
                .publish_with_reply("muster.lab.request.w1", reply, "\u{1}\"hello\"\n".into())
                .await
                .unwrap();
        }
        assert_eq!(
            answers.next().await.unwrap().subject.as_str(),
            "muster.lab.inbox.w1.x"
        );

        let follower = connect(["follower", follower.trim()]).await;
        let mut events = follower.subscribe("muster.lab.events").await.unwrap();
        follower.flush().await.unwrap();
        pool.ok("submit --code none -- true");
        while !String::from_utf8_lossy(&events.next().await.unwrap().payload)
            .contains("job_submitted")
        {}
    });
}
