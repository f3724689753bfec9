//! `muster exec`, and who may reach into a running unit.

use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;

use crate::relay::{self, Fate};
use crate::support::*;

/// Brings a call to its own keeper, as only a worker may, and prints the answer.
const INTRUDER: &str = r#"
import os, socket
os.chdir(os.environ["MUSTER_WORK"] + "/../scratch")
keeper = socket.socket(socket.AF_UNIX)
keeper.connect("channels.sock")
try:
    keeper.sendall(b"\x01{}\n")
    keeper.shutdown(socket.SHUT_WR)
    print("answered" if keeper.recv(99) else "turned away")
except OSError:
    print("turned away")
"#;

fn submit_waiting_unit(pool: &Sandbox, fields: &str) {
    pool.submit(&format!(
        "units: [{{id: a, run: 'echo >> $MARKS/started; {GATE}', {fields}}}]"
    ));
    pool.await_marks("started", 1);
}

fn exec(pool: &Sandbox, script: &str) -> std::process::Command {
    let mut command = pool.command("exec j1 a --");
    command.arg(script);
    command
}

#[test]
fn a_command_runs_as_its_unit_does_ends_with_it_and_is_in_the_receipt() {
    let pool = Sandbox::new().with("HF_TOKEN", "hf_very_secret");
    pool.write("intruder.py", INTRUDER);
    submit_waiting_unit(&pool, "env: {COLOUR: red}, secrets: [HF_TOKEN]");
    let ran = Ran::of(&mut exec(
        &pool,
        "echo $MUSTER_UNIT $COLOUR $HF_TOKEN; test $PWD = $MUSTER_WORK && exit 9",
    ));
    assert_eq!(ran.exits(9).out, "a red ***\n");
    pool.ok("exec j1 a -- python3 intruder.py")
        .says("turned away");
    pool.run("exec j1 a -- no-such-program")
        .exits(2)
        .says("cannot start");
    pool.run("attach j1 a").exits(5).says("not interactive");
    for _ in 0..2 {
        pool.ok("exec j1 a -- true hf_very_secret");
    }

    let mut terminal = Terminal::start(pool.command("exec j1 a -- sh"));
    terminal.await_connection();
    terminal.press("stty size; exit 4\r");
    terminal.expect("30 100");
    assert_eq!(terminal.process.await_end(), Some(4));

    let sleeper = || {
        Process::start(
            &mut exec(&pool, "echo $$ >> $MARKS/pids; echo; exec sleep 500"),
            &pool.path("exec.txt"),
        )
    };
    let mut interrupted = sleeper();
    wait_until("it is connected", || {
        !pool.read(pool.path("exec.txt")).is_empty()
    });
    interrupted.signal(Signal::INT);
    assert_eq!(interrupted.await_end(), Some(130));
    let mut outlived = sleeper();
    let pids = pool.await_marks("pids", 2);
    pool.open_gate();
    pool.wait(0);
    assert_ne!(outlived.await_end(), Some(0));
    assert!(!pids.iter().any(|pid| is_alive(pid)));

    let execs = &pool.json("receipt j1 a")["execs"];
    assert_eq!(column(execs, "/times"), ["1", "1", "2", "1", "2"]);
    pool.ok("receipt j1 a")
        .says("true '***' (by admin, 2 times");
    pool.run("exec j1 a -- true").exits(5).says("it is done");
}

#[test]
fn no_byte_is_lost_or_doubled_when_the_workers_connection_breaks() {
    let cluster = Cluster::new();
    let seen =
        [r#"{"write":"#, r#"{"written":"#, r#"{"output":"#].map(|mark| (mark, AtomicUsize::new(0)));
    let port = relay::start(cluster.nats_port.0, move |payload| {
        let text = String::from_utf8_lossy(payload);
        let is_due = |(mark, count): &(&str, AtomicUsize)| {
            text.contains(mark) && count.fetch_add(1, Ordering::Relaxed) == 2
        };
        if seen.iter().any(is_due) {
            return Fate::BreakConnection;
        }
        Fate::Pass
    });
    let _worker = cluster.join("w1", &mut cluster.worker_command("w1", port, ""));
    submit_waiting_unit(&cluster, "");
    let sent: Vec<u8> = (0..250_000_u32).flat_map(u32::to_be_bytes).collect();
    cluster.write("input", &sent);
    let input = std::fs::File::open(cluster.project.join("input")).unwrap();
    assert!(Ran::of(exec(&cluster, "cat").stdin(input)).exits(0).bytes == sent);
    assert_has(&cluster.read(cluster.path("w1.log")), "NATS");
}

#[test]
fn a_member_cannot_attach_to_forward_to_run_in_or_read_anothers_shell() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    let [ada, bob, viewer] = [
        ("ada", "member"),
        ("bob", "member"),
        ("viewer", "read-only"),
    ]
    .map(|(name, role)| cluster.new_token(name, role));
    let mut command = cluster.command("shell -- cat");
    command.env("MUSTER_TOKEN", &ada);
    let mut terminal = Terminal::start(command);
    terminal.await_connection();
    terminal.press("private words\r");
    terminal.expect("private words");

    let route = "/api/v1/jobs/j1/units/shell/channel";
    let call = |token: &str, action: &str| {
        let frame = format!("\x01{{\"channel\": 1, \"action\": {action}}}\n");
        cluster.call_as(token, "POST", route, &frame).0
    };
    for token in [&bob, &viewer] {
        for line in [
            "attach j1",
            "attach j1 shell",
            "exec j1 shell -- touch intruded",
        ] {
            cluster.run_as(token, line).exits(6);
        }
        let port = format!(r#"{{"open": {{"port": {}}}}}"#, cluster.api_port.0);
        let read = r#"{"read": {"stream": "output", "offset": 0}}"#;
        assert_eq!(
            [&port, read, r#""close""#].map(|action| call(token, action)),
            [403; 3]
        );
        assert_eq!(cluster.run_as(token, "logs j1 shell").exits(0).out, "");
    }
    cluster
        .run_as(&bob, "attach")
        .exits(2)
        .says("you have no shell");
    assert_eq!(
        call(&ada, r#"{"resize": {"rows": 1, "columns": 1, "depth": 1}}"#),
        400
    );
    assert_eq!(cluster.run_as(&ada, "exec j1 shell -- ls").exits(0).out, "");

    cluster.ok("token revoke ada");
    terminal.press("x");
    terminal.expect("revoked");
    let mut admin = Terminal::start(cluster.command("attach j1"));
    admin.await_connection();
    admin.press("\x04");
    assert_eq!(admin.process.await_end(), Some(0));
    let receipt = cluster.json("receipt j1 shell");
    assert_eq!(column(&receipt["execs"], "/by"), ["ada"]);
    assert_eq!(
        column(&receipt["warnings"], ""),
        ["the admin admin attached to it"]
    );
    assert!(receipt["log"].is_null());
}
