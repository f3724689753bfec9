//! Invites, workers that are gone, and a server with another TLS key.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

fn serve(pool: &Sandbox, nats: &Port) -> Process {
    pool.serve(&format!(
        "--listen 127.0.0.1:0 --nats-listen 127.0.0.1:{}",
        nats.0
    ))
}

/// What `invite` prints, without the program's name.
fn invite(pool: &Sandbox, words: &str) -> String {
    pool.ok(&format!("invite {words}"))
        .out
        .replacen("muster ", "", 1)
}

#[test]
fn invites_are_listed_recorded_and_expire() {
    let pool = Sandbox::new();
    let nats = Port::free();
    let mut coordinator = serve(&pool, &nats);
    let listed = |pool: &Sandbox| column(&pool.json("invite --list"), "/worker");
    assert_eq!(listed(&pool), ["null"]);
    pool.ok("invite list")
        .says("a live invite for a worker named `list`");
    let joining = invite(&pool, "w1 --expires 1h");
    assert_eq!(invite(&pool, "w1"), joining);
    assert_eq!(listed(&pool), ["null", "list", "w1"]);
    pool.ok("invite list --revoke");
    pool.run("invite w2 --expires 2001-01-01").exits(2);
    assert_eq!(listed(&pool), ["null", "w1"]);

    let _worker = pool.join("w1", &mut pool.elsewhere("w1", &joining));
    pool.ok("invite w1 --expires 3s")
        .says("cuts off the workers");
    wait_until("its worker is cut off", || pool.worker_states() == ["lost"]);
    pool.ok("workers").says("its invite has expired");
    Ran::of(&mut pool.elsewhere("other", &joining))
        .exits(6)
        .says("expired");

    // The shared invite expires while the coordinator is away.
    let shared = invite(&pool, "--expires 3s");
    let expires = column(&pool.json("invite --list"), "/expires").remove(0);
    coordinator.kill();
    wait_until("its time is up", || {
        expires
            .parse()
            .is_ok_and(|at: muster_proto::Timestamp| at < muster_proto::Timestamp::now())
            || expires == "null"
    });
    let _coordinator = serve(&pool, &nats);
    Ran::of(&mut pool.elsewhere("other", &shared)).exits(6);

    let made = pool.events("invite_created").into();
    assert_eq!(column(&made, "/worker"), ["list", "w1", "w1", "null"]);
    let ended = pool.events("invite_revoked").into();
    assert_eq!(column(&ended, "/by"), ["admin", "null", "null"]);
    let password = joining.split([':', '@']).nth(2).unwrap();
    assert_eq!(password.len(), 32);
    assert!(!pool.ok("ledger export").out.contains(password));
    pool.ok("verify");
}

#[test]
fn a_worker_is_forgotten_only_when_it_is_gone_and_has_no_only_copy() {
    let mut cluster = Cluster::new();
    let mut worker = cluster.worker("w1", "");
    let plan = |lines: u32| {
        format!("units: [{{id: a, bulky: [x.pt], run: 'seq {lines} > $MUSTER_OUT/x.pt'}}]")
    };
    cluster.finish(&plan(50_000));
    cluster.finish(&plan(60_000));
    cluster.ok("get j1 -o ../got");
    cluster
        .run("workers forget w1")
        .exits(5)
        .says("still running");
    worker.signal(Signal::TERM);
    worker.await_end();
    cluster.restart_coordinator();
    let row = cluster.json("workers")[0].clone();
    assert_eq!(
        (&row["state"], &row["stopped"]),
        (&"lost".into(), &true.into())
    );
    cluster
        .ok("workers")
        .says("w1      stopped")
        .says(env!("CARGO_PKG_VERSION"));
    cluster.ok("disk").says("not measured");

    let member = cluster.new_token("ada", "member");
    cluster
        .run_as(&member, "workers forget w1 --force")
        .exits(6);
    cluster.run("workers forget w2").exits(2);
    cluster
        .run("workers forget w1")
        .exits(5)
        .says("the only copy of 1 bulky file")
        .says("of j2");
    assert_eq!(cluster.json("workers forget w1 --force")["bulky_files"], 1);
    assert!(cluster.worker_states().is_empty());
    cluster.ok("verify");

    // A unit that would run best beside the forgotten worker's files is given to another.
    let other = cluster.worker("w2", "");
    cluster.write(
        "more.yaml",
        "units: [{id: b, needs: a, run: 'test -s $MUSTER_IN/a/x.pt'}]",
    );
    cluster.ok("add j1 more.yaml");
    cluster.ok("wait j1 --timeout 120s");
    drop(other);

    // Nothing was removed from its disk.
    let _worker = cluster.worker("w1", "");
    cluster.ok("get j2 -o ../again");
}

#[test]
fn a_worker_says_that_the_server_has_another_tls_key_and_goes_on_when_the_right_one_is_back() {
    let pool = Sandbox::new();
    let nats = Port::free();
    let mut coordinator = serve(&pool, &nats);
    let joining = invite(&pool, "w1");
    let _worker = pool.join("w1", &mut pool.elsewhere("w1", &joining));
    coordinator.kill();

    let other_pool = Sandbox::new();
    let mut other_coordinator = serve(&other_pool, &nats);
    wait_until("the worker says so", || {
        pool.read(pool.path("w1.log"))
            .contains("has another TLS key")
    });
    Ran::of(&mut pool.elsewhere("other", &joining))
        .exits(6)
        .says("has another TLS key");
    // As if its last contact were long ago.
    fs::remove_file(pool.path("w1/worker/contact")).unwrap();
    wait_until("`health` says so", || {
        Ran::of(&mut pool.elsewhere("w1", "health"))
            .out
            .contains("has another TLS key")
    });
    other_coordinator.kill();

    let _coordinator = serve(&pool, &nats);
    pool.finish("units: [{id: a, run: 'true'}]");
    wait_until("the worker trusts the server again", || {
        !pool.path("w1/worker/wrong-key").exists()
    });
}
