//! `muster hosts`, against a real sshd. Only the refusals that come before any login use a stand-in for `ssh`.

mod sshd;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::support::{
    GATE, Port, Ran, Sandbox, assert_has, column, inside, is_alive, signal, wait_until,
};
use sshd::{Sshd, with_ssh, write_script};

const ADD: &str = "hosts add box -- --label at=box --slots 2";

fn host_field(pool: &Sandbox, field: &str) -> serde_json::Value {
    pool.json("hosts list")[0][field].clone()
}

/// A unit on the host that notes its start, and waits for the gate.
fn submit_gated(pool: &Sandbox) {
    pool.submit(&format!(
        "units: [{{id: a, requires: {{at: box}}, run: 'echo $$ >> $MARKS/starts; {GATE}'}}]"
    ));
    pool.await_marks("starts", 1);
}

#[test]
fn a_host_that_cannot_be_used_changes_nothing() {
    let pool = with_ssh("echo 'Could not resolve hostname box' >&2; exit 255");
    pool.run("hosts add a;b").exits(2).says("as ssh takes it");
    pool.run("hosts add a b --name c")
        .exits(2)
        .says("for one host");
    pool.run("hosts add box -- --slot 2")
        .exits(2)
        .says("in the worker's flags");
    pool.run("hosts add box -- --name=c")
        .exits(2)
        .says("cannot be given");
    pool.run("hosts add box --server localhost:1")
        .exits(2)
        .says("coordinator's machine");
    pool.run("hosts remove box")
        .exits(2)
        .says("not a host of this pool");
    assert!(!pool.home.exists());
    pool.run("hosts add local")
        .exits(5)
        .says("kept for the local pool's own worker");
    pool.run("hosts add box other")
        .exits(8)
        .says("cannot reach box: Could not resolve")
        .says("cannot reach other");
    pool.run("hosts add 127.0.0.1")
        .exits(8)
        .says("`muster hosts add 127.0.0.1 --name NAME`");
    pool.ok("hosts list").says("no host yet");
    pool.run("invite").exits(5).says("this is the local pool");
}

#[test]
fn a_binary_that_is_not_installed_is_explained_and_leaves_nothing() {
    let pool = with_ssh(r#"for script; do :; done; cd $D && exec sh -c "$script""#);
    pool.run("hosts add box --binary /bin/true --home bin/ssh/below")
        .exits(5)
        .says("cannot write to ./bin/ssh/below")
        .says("Not a directory");
    pool.run("hosts add box --binary /bin/true")
        .exits(2)
        .says("/bin/true runs on box, but does not answer as muster does");
    pool.run("hosts add box --binary /bin/false")
        .exits(5)
        .says("it exited with 1, and the host is");
    let left = fs::read_dir(pool.path("ssh/.muster-hosts")).unwrap();
    assert_eq!(left.count(), 0);
}

#[test]
fn a_local_pool_with_a_host_forgets_an_ended_temporary_worker_but_not_the_host() {
    let pool = with_ssh("exit 255");
    pool.write(
        "../home/hosts/box.json",
        r#"{"worker": "box", "host": "box", "home": "/none", "tunnel": false, "starts_at_boot": false}"#,
    );
    let invite = pool.json("invite --host 127.0.0.1")["invite"].clone();
    let mut worker = pool.elsewhere("lent", "worker --name lent --idle-exit 1s");
    Ran::of(worker.env("MUSTER_JOIN", invite.as_str().unwrap())).exits(0);
    wait_until("the worker is forgotten", || {
        column(&pool.json("workers"), "/name") == ["local"]
    });
    assert_eq!(pool.events("worker_forgotten")[0]["worker"], "lent");
    pool.run("workers forget box")
        .exits(5)
        .says("`muster hosts remove box`");
}

#[test]
#[ignore = "it needs user namespaces"]
fn a_missing_nats_server_is_refused_before_anything_changes() {
    let pool = with_ssh("touch $MARKS/called; exit 255");
    let hide = r#"mount -t tmpfs none /usr/sbin && mount -t tmpfs none /usr/local/sbin && PATH=${PATH%%:*} exec "$@""#;
    let mut add = inside(
        &["unshare", "-Urm", "sh", "-c", hide, "sh"],
        &pool.command("hosts add box"),
    );
    Ran::of(&mut add)
        .exits(2)
        .says("nats-server is not installed");
    assert!(!pool.home.exists() && !pool.path("marks/called").exists());
}

#[test]
#[ignore = "it needs sshd, and copies the binary"]
fn a_local_pool_gains_a_host_and_keeps_its_history_its_units_and_its_shells() {
    let (mut pool, host) = Sshd::start();
    pool.env.push(("OF_THE_SHELL", "yes".into()));
    pool.finish("units: [{id: old, run: 'true'}]");
    pool.submit(&format!(
        "units: [{{id: a, run: 'echo $$ >> $MARKS/starts; {GATE}'}}]"
    ));
    pool.await_marks("starts", 1);
    let cards = pool.path("cards.json");
    fs::write(
        &cards,
        r#"[{"uuid": "GPU-a", "name": "A100", "memory_mib": 40000}]"#,
    )
    .unwrap();
    pool.ok(&format!("{ADD} --gpu-inventory {}", cards.display()))
        .says("box has joined, through a tunnel");
    pool.run(ADD).exits(5).says("a host already");
    pool.open_gate();
    pool.wait(0);
    assert_eq!(pool.marks("starts").len(), 1);
    pool.ok("status j1").says("done");

    // The shell's empty CUDA_VISIBLE_DEVICES says nothing of the host's cards.
    let report = "run: 'echo \"$OF_THE_SHELL/$ON_HOST\" >> $MARKS/seen'";
    pool.finish(&format!("units: [{{id: a, gpus: 1, {report}}}]"));
    pool.ok("drain box");
    pool.finish(&format!("units: [{{id: a, {report}}}]"));
    pool.ok("undrain box");
    assert_eq!(pool.marks("seen"), ["/yes", "yes/"]);

    assert_has(
        &pool.read(pool.home.join("pool/nats.conf")),
        "\"listen\": \"127.0.0.1:",
    );
    assert_eq!(
        column(&pool.json("invite --list"), "/worker"),
        ["null", "box"]
    );
    let file = host.worker_homes()[0].join("invite");
    assert_eq!(file.metadata().unwrap().mode() & 0o077, 0);
    let invite: muster_proto::invite::Invite = pool.read(file).parse().unwrap();
    assert!(!host.calls().contains(&invite.password));

    // The next start of the pool has another port, and opens the tunnel again.
    let tunnel = host.tunnel().to_string();
    pool.ok("stop");
    wait_until("the tunnel has ended", || !is_alive(&tunnel));
    pool.finish("units: [{id: a, requires: {at: box}, run: 'true'}]");
    pool.ok("verify");
}

#[test]
#[ignore = "it needs sshd, and copies the binary"]
fn a_unit_runs_once_through_cuts_and_an_upgrade() {
    let (pool, host) = Sshd::start();
    pool.ok(ADD);
    submit_gated(&pool);
    host.cut();
    wait_until("the cut shows", || {
        host_field(&pool, "tunnel_error") == "Network is unreachable"
    });
    host.mend();
    wait_until("the tunnel is back", || {
        host_field(&pool, "tunnel_error").is_null()
    });

    // A new tunnel must not need the port of the last, which sshd may still hold.
    let home = &host.worker_homes()[0];
    let port = pool.read(home.join("tunnel-port"));
    signal(host.tunnel(), Signal::KILL);
    wait_until("a tunnel has another port", || {
        pool.read(home.join("tunnel-port")) != port
    });

    let wrong = pool.path("wrong");
    fs::write(&wrong, b"\x7fELF of another machine").unwrap();
    pool.run(&format!("hosts upgrade --binary {}", wrong.display()))
        .exits(5)
        .says("muster cannot run")
        .says("the host is Linux");
    let inode = |file: PathBuf| file.metadata().unwrap().ino();
    let old = inode(home.join("muster"));
    pool.ok("hosts upgrade").says("box runs muster");
    let worker = muster_proto::disk::lock_holder(&home.join("worker/lock")).unwrap();
    let running = inode(format!("/proc/{worker}/exe").into());
    assert!(running != old && running == inode(home.join("muster")));
    pool.open_gate();
    pool.wait(0);
    assert_eq!(pool.marks("starts").len(), 1);
}

#[test]
#[ignore = "it needs sshd, and copies the binary"]
fn removal_loses_no_file_and_leaves_nothing() {
    let (pool, host) = Sshd::start();
    let crontab = host.home.join("crontab");
    fs::write(&crontab, "0 3 * * * backup\n").unwrap();
    pool.run("hosts add box -- --data set=/nowhere")
        .exits(8)
        .says("is not at /nowhere");
    assert!(host.worker_homes().is_empty());
    assert_eq!(pool.json("invite --list").as_array().unwrap().len(), 1);

    pool.ok(ADD);
    assert_eq!(pool.read(&crontab).lines().count(), 2);
    pool.finish(
        "units: [{id: a, requires: {at: box}, bulky: [x.pt], run: 'seq 50000 > $MUSTER_OUT/x.pt'}]",
    );
    pool.run("hosts remove box")
        .exits(5)
        .says("the only copy of 1 bulky file");
    assert_eq!(host_field(&pool, "state"), "up");
    pool.ok("get j1 -o ../got");

    // Only the tunnel starts a worker here, since nothing runs the crontab.
    host.power_off();
    signal(host.tunnel(), Signal::KILL);
    submit_gated(&pool);
    let tunnel = host.tunnel().to_string();
    assert_eq!(pool.json("hosts remove box")[0]["erased"], true);
    assert!(!is_alive(&pool.marks("starts")[0]));
    assert!(host.worker_homes().is_empty());
    assert_eq!(pool.read(&crontab), "0 3 * * * backup\n");
    assert_eq!(column(&pool.json("workers"), "/name"), ["local"]);
    assert_eq!(pool.json("invite --list").as_array().unwrap().len(), 1);
    wait_until("the tunnel has ended", || !is_alive(&tunnel));
    pool.ok("verify");
}

#[test]
#[ignore = "it needs sshd, and copies the binary"]
fn cron_brings_a_clusters_host_back_and_one_that_is_gone_needs_force() {
    let (pool, host) = Sshd::start();
    let (nats, api) = (Port::free(), Port::free());
    let flags = format!(
        "--nats-listen 127.0.0.1:{} --listen 127.0.0.1:{} --lease 3s",
        nats.0, api.0
    );
    let _coordinator = pool.serve(&flags);
    pool.ok(ADD);
    assert_eq!(host_field(&pool, "starts_at_boot"), true);
    host.power_off();
    wait_until("the host is lost", || host_field(&pool, "state") == "lost");
    let line = pool.read(host.home.join("crontab"));
    let mut cron = std::process::Command::new("/bin/sh");
    Ran::of(
        cron.env_clear()
            .args(["-c", line.strip_prefix("@reboot ").unwrap()]),
    )
    .exits(0);
    pool.finish("units: [{id: a, requires: {at: box}, run: 'case $PATH in *host-bin*) ;; *) exit 1; esac'}]");

    write_script(
        &pool.path("ssh/host-bin/crontab"),
        "echo 'You (ada) are not allowed to use this program' >&2; exit 1",
    );
    pool.ok("hosts add box --name second")
        .says("second seems to be on the same machine as box");
    assert_eq!(pool.json("hosts list")[1]["starts_at_boot"], true);
    let tunnel = host.tunnel().to_string();
    pool.ok("hosts remove second");
    wait_until("its tunnel has ended", || !is_alive(&tunnel));
    let calls = pool.read(host.home.join("systemd-calls"));
    for words in [
        "--user enable /",
        "enable-linger",
        "--user disable muster-host-",
    ] {
        assert_has(&calls, words);
    }

    write_script(
        &pool.path("ssh/host-bin/loginctl"),
        "echo 'Access denied' >&2; exit 1",
    );
    pool.ok("hosts add box --name third")
        .says("neither cron nor systemd can start third after a reboot (You (ada) are not allowed")
        .says("loginctl: Access denied");
    pool.ok("hosts remove third");

    host.cut();
    pool.run("hosts remove box").exits(8).says("add --force");
    pool.ok("hosts remove box --force").says("is left on box");
    assert!(pool.worker_states().is_empty());
}
