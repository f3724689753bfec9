//! Tests `muster secret`: only a person's own units get a secret, and it is nowhere in the clear on the way.

use std::fs::{self, File};
use std::sync::{Arc, Mutex};

use crate::relay::{self, Fate};
use crate::secrets::files_with;
use crate::support::*;

const ADAS: &str = "ada's \"own\" token";
const BOBS: &str = "bobs-own-token";
/// A unit that notes the value that it has got.
const NOTE: &str = "echo \"$KEY\" >> $MARKS/$MUSTER_JOB";

/// Runs `muster secret set LINE` as the holder of `token`, with `value` on standard input.
fn set(cluster: &Cluster, token: &str, line: &str, value: impl AsRef<[u8]>) -> Ran {
    fs::write(cluster.path("value"), value).unwrap();
    let mut command = cluster.elsewhere("laptop", &format!("secret set {line}"));
    command
        .env("MUSTER_SERVER", format!("127.0.0.1:{}", cluster.api_port.0))
        .env("MUSTER_TOKEN", token)
        .stdin(File::open(cluster.path("value")).unwrap());
    Ran::of(&mut command)
}

fn names(cluster: &Cluster, token: &str) -> Vec<String> {
    column(
        &cluster.run_as(token, "secret list --json").exits(0).json(),
        "/name",
    )
}

fn submit(cluster: &Cluster, token: &str, plan: &str) {
    cluster.write("plan.yaml", plan);
    cluster.run_as(token, "submit plan.yaml").exits(0);
}

fn await_lack(cluster: &Cluster, job: &str, owner: &str) {
    let words = format!("{owner} has not run `muster secret set KEY`");
    wait_until("it says why it waits", || {
        cluster.ok(&format!("why {job} a")).out.contains(&words)
    });
}

#[test]
fn a_member_gets_only_their_own_secret_and_it_is_never_sent_or_stored_in_the_clear() {
    let mut cluster = Cluster::new();
    let heard = Arc::new(Mutex::new(Vec::new()));
    let hearing = heard.clone();
    let tapped = relay::start(cluster.nats_port.0, move |bytes| {
        hearing.lock().unwrap().extend_from_slice(bytes);
        Fate::Pass
    });
    let _worker = cluster.join("w1", &mut cluster.worker_command("w1", tapped, ""));
    let ada = cluster.new_token("ada", "member");
    let bob = cluster.new_token("bob", "member");
    set(&cluster, &ada, "KEY", format!("{ADAS}\n"))
        .exits(0)
        .says("not isolated: w1");
    assert_eq!(names(&cluster, &ada), ["KEY"]);
    assert!(names(&cluster, &bob).is_empty() && names(&cluster, &cluster.token()).is_empty());
    cluster
        .run_as(&bob, "secret remove KEY")
        .exits(2)
        .says("you have no secret KEY");
    cluster.restart_coordinator();

    // Bob's unit waits, and that does not hold up Ada's. Her unit that names no secret gets none.
    let plan = r#"
setup:
  run: echo "$KEY" > $MUSTER_ENV/token
units:
  - id: a
    secrets: KEY
    reuse: true
    run: cat $MUSTER_ENV/token >> $MARKS/$MUSTER_JOB; echo $KEY | tee $MUSTER_OUT/leak
"#;
    submit(&cluster, &bob, plan);
    await_lack(&cluster, "j1", "bob");
    submit(&cluster, &ada, plan);
    submit(
        &cluster,
        &ada,
        &format!("units: [{{id: a, run: '{NOTE}'}}]"),
    );
    cluster.ok("wait j2");
    cluster.ok("wait j3");
    assert_eq!([cluster.marks("j2"), cluster.marks("j3")], [[ADAS], [""]]);
    assert_eq!(cluster.ok("logs j2 a").out, "***\n");
    cluster.write("plan.yaml", "units: [{id: b, secrets: KEY, run: env}]");
    cluster.run_as(&bob, "add j2 plan.yaml").exits(6);
    cluster.run_as(&bob, "retry j2 --set run=env").exits(6);

    // With a secret of his own, Bob gets neither the environment that hers built, nor her result.
    set(&cluster, &bob, "KEY", BOBS).exits(0);
    cluster.ok("wait j1");
    assert_eq!(cluster.marks("j1"), [BOBS]);
    submit(&cluster, &ada, plan);
    cluster.ok("wait j4");
    assert_eq!(cluster.marks("j4"), [ADAS]);

    cluster.ok("backup ../backup.tar");
    let heard = String::from_utf8_lossy(&heard.lock().unwrap()).into_owned();
    assert_has(&heard, "ciphertext");
    assert!(!heard.contains(BOBS) && !heard.contains("ada's"));
    for place in ["home", "nats", "backup.tar", "coordinator.log", "w1.log"] {
        assert_eq!(files_with(&cluster.path(place), BOBS), "");
    }
    Ran::of(&mut cluster.elsewhere("restored", "restore ../backup.tar"))
        .exits(0)
        .says("holds no secrets");
    assert!(!cluster.path("restored/pool/secrets").exists());

    // Whoever is next given Ada's name does not get her secret.
    let stored_bytes = || cluster.home.join("pool/secrets").metadata().unwrap().len();
    let before = stored_bytes();
    cluster.ok("token revoke ada");
    assert!(stored_bytes() < before);
    let successor = cluster.new_token("ada", "member");
    assert!(names(&cluster, &successor).is_empty());
    submit(
        &cluster,
        &successor,
        "units: [{id: a, secrets: KEY, run: 'true'}]",
    );
    await_lack(&cluster, "j5", "ada");
    cluster.run_as(&bob, "secret remove KEY").exits(0);
    assert!(names(&cluster, &bob).is_empty());
}

#[test]
fn a_persons_secret_goes_before_the_workers_and_is_masked_after_a_restart_in_place() {
    let cluster = Cluster::new();
    let mut command = cluster.worker_command("w1", cluster.nats_port.0, "");
    let _worker = cluster.join("w1", command.env("KEY", "the-workers-value"));
    set(&cluster, &cluster.token(), "KEY", BOBS).exits(0);
    cluster.submit(&format!(
        "units: [{{id: a, secrets: KEY, run: '{NOTE}; {GATE}; echo $KEY | tee $MUSTER_OUT/leak'}}]"
    ));
    assert_eq!(cluster.await_marks("j1", 1), [BOBS]);
    let record = cluster.path("w1/worker/slots/0/scratch/handover.json");
    wait_until("the keeper has left its record", || record.exists());
    assert_eq!(files_with(&cluster.path("w1"), BOBS), "");
    Ran::of(&mut cluster.elsewhere("w1", "worker --restart")).exits(0);
    cluster.open_gate();
    cluster.wait(0);
    assert_eq!(cluster.units("/attempts"), ["1"]);
    assert_eq!(cluster.ok("logs last a").out, "***\n");
    assert_eq!(cluster.got("a"), ["leak"]);
    assert_eq!(cluster.read("../got/a/leak").trim(), "*".repeat(BOBS.len()));
}

#[test]
fn a_bad_secret_is_refused_without_being_repeated_and_a_lost_key_stops_the_start() {
    let mut cluster = Cluster::new();
    let admin = cluster.token();
    let longest = "x".repeat(32 * 1024 - "KEY".len());
    set(&cluster, &admin, "KEY", &longest).exits(0);
    for (line, value, words) in [
        ("KEY=hunter2", &b"x"[..], "not a variable's name"),
        ("KEY hunter2", b"x", "shell's history"),
        ("MUSTER_TOKEN", b"hunter2", "pool's own"),
        ("KEY", b" \n", "is empty"),
        ("KEY", b"hunter2\0", "zero byte"),
        ("KEY", b"hunter2\xff", "not UTF-8"),
        ("MORE", b"hunter2", "32 KiB"),
        ("KEY", &[b'x'; 40_000], "32 KiB"),
    ] {
        let refused = set(&cluster, &admin, line, value).exits(2).says(words);
        assert!(!refused.err.contains("hunter2"), "{}", refused.err);
    }
    set(
        &cluster,
        &cluster.new_token("viewer", "read-only"),
        "KEY",
        "hunter2",
    )
    .exits(6);
    let _worker = cluster.worker("w1", "");
    cluster.finish(&format!(
        "units: [{{id: a, matrix: {{n: range(12)}}, secrets: KEY, run: 'test ${{#KEY}} = {}'}}]",
        longest.len()
    ));

    cluster.coordinator.kill();
    fs::remove_file(cluster.home.join("pool/secrets-key")).unwrap();
    let start = format!(
        "coordinator --nats nats://127.0.0.1:{} --listen 127.0.0.1:0",
        cluster.nats_port.0
    );
    cluster.run(&start).exits(5).says("cannot be decrypted");
}

#[test]
fn the_local_pool_takes_a_stored_secret_in_place_of_the_shells() {
    let pool = Sandbox::new();
    pool.write("../value", BOBS);
    let value = File::open(pool.path("value")).unwrap();
    assert_eq!(
        Ran::of(pool.command("secret set KEY").stdin(value))
            .exits(0)
            .err,
        ""
    );
    for name in ["PATH", "HOME", "LD_PRELOAD"] {
        pool.run(&format!("secret set {name}"))
            .exits(2)
            .says("cannot be a secret");
    }
    pool.run("secret set my-token")
        .exits(2)
        .says("letters, digits and `_`");
    pool.finish(&format!("units: [{{id: a, secrets: KEY, run: '{NOTE}'}}]"));
    assert_eq!(pool.marks("j1"), [BOBS]);
}
