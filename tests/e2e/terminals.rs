//! `muster shell` and `muster attach`, through a real pseudo-terminal.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use crate::support::*;

/// Draws its size when it starts and when that changes, and ends at the Up key.
const FULL_SCREEN: &str = "
import curses
def main(screen):
    while True:
        screen.clear()
        screen.addstr(0, 0, 'size:%dx%d.' % screen.getmaxyx())
        if screen.getch() == curses.KEY_UP:
            return
curses.wrapper(main)
";

/// Answers one connection with what it got, in capitals.
const SERVER: &str = "
import socket, sys
server = socket.create_server(('127.0.0.1', int(sys.argv[1])))
print('serving', flush=True)
connection = server.accept()[0]
connection.sendall(connection.makefile('rb').read().upper())
connection.close()
input()
";

/// Types a command, and waits for output that the echo of its line does not hold.
#[track_caller]
fn enter(terminal: &mut Terminal, line: &str, words: &str) -> String {
    terminal.press(&format!("{line}\r"));
    terminal.expect(words)
}

fn connected(pool: &Sandbox, line: &str) -> Terminal {
    let mut terminal = Terminal::start(pool.command(line));
    terminal.expect("Enter ~ d detaches");
    terminal.await_connection();
    terminal
}

fn sandbox() -> Sandbox {
    // Without the start-up files of whoever runs the tests.
    let pool = Sandbox::new().with("SHELL", "/bin/bash");
    let home = pool.path("marks");
    pool.with("HOME", home)
}

#[test]
fn a_shell_over_tls_loses_no_key_when_the_coordinator_is_killed() {
    let pool = sandbox().with("CUDA_VISIBLE_DEVICES", "0");
    let (nats, api) = (Port::free(), Port::free());
    let flags = format!(
        "--listen 127.0.0.1:{} --nats-listen 127.0.0.1:{}",
        api.0, nats.0
    );
    let mut coordinator = pool.serve(&flags);
    pool.write(
        "gpus.json",
        r#"[{"uuid": "GPU-one", "name": "RTX 4090", "memory_mib": 24564}]"#,
    );
    let invite = pool.ok("invite w1").out.replacen("muster ", "", 1);
    let _worker = pool.join(
        "w1",
        &mut pool.elsewhere("w1", &format!("{invite} --gpu-inventory gpus.json")),
    );
    pool.write(
        "plan.yaml",
        "{setup: {run: 'echo preparing; echo made > $MUSTER_ENV/by-setup'}, units: []}",
    );
    pool.write("screen.py", FULL_SCREEN);

    let mut terminal = connected(&pool, "shell --gpus 1 --for 1h");
    enter(
        &mut terminal,
        "echo $CUDA_VISIBLE_DEVICES $(cat $MUSTER_ENV/by-setup; stty size)",
        "GPU-one made 30 100",
    );
    enter(
        &mut terminal,
        "sh -c 'echo asleep $((1+1)); exec sleep 500'",
        "asleep 2",
    );
    terminal.press("\x03");
    enter(&mut terminal, "echo status $?", "status 130");
    enter(
        &mut terminal,
        "python3 screen.py; echo left $?",
        "size:30x100.",
    );
    terminal.resize(40, 120);
    terminal.expect("size:40x120.");
    terminal.press("\x1bOA");
    terminal.expect("left 0");

    enter(
        &mut terminal,
        "stty -echo; echo quiet $((1+2)); tee typed; stty echo",
        "quiet 3\r\n",
    );
    let lines: Vec<String> = (0..300).map(|number| format!("line {number}\n")).collect();
    for (number, line) in lines.iter().enumerate() {
        terminal.press(line);
        if number == 100 {
            terminal.expect("line 0\r\n");
            coordinator.kill();
        }
    }
    wait_until("its nats-server has gone with it", || {
        TcpStream::connect(("127.0.0.1", nats.0)).is_err()
    });
    let _coordinator = pool.serve(&flags);
    let shown = terminal.expect("line 299\r\n");
    let shown: Vec<&str> = shown
        .lines()
        .filter(|line| line.starts_with("line"))
        .collect();
    assert_eq!(
        shown,
        lines[1..299]
            .iter()
            .map(|line| line.trim())
            .collect::<Vec<_>>()
    );
    terminal.press("\x04");

    enter(&mut terminal, "exit 3", "muster get j1");
    assert_eq!(terminal.process.await_end(), Some(3));
    assert!(!terminal.is_raw());
    assert_eq!(pool.got("shell"), ["typed"]);
    assert_eq!(pool.read(pool.path("got/shell/typed")), lines.concat());
    assert_eq!(pool.units("/attempts"), ["1"]);
    assert_eq!(pool.ok("logs last shell").out, "");
}

#[test]
fn a_shell_outlives_its_client_and_its_worker_and_one_client_has_it_at_a_time() {
    let cluster = Cluster::on(sandbox(), "30s");
    let _worker = cluster.worker("w1", "");
    let mut dropped = connected(&cluster, "shell");
    enter(
        &mut dropped,
        &format!("kept=7; echo set $kept; {GATE}; echo missed $kept"),
        "set 7",
    );
    dropped.process.kill();
    Ran::of(&mut cluster.elsewhere("w1", "worker --restart")).exits(0);
    cluster.open_gate();

    let mut first = connected(&cluster, "attach");
    first.expect("missed 7");
    let mut second = connected(&cluster, "attach j1");
    first.expect("attached from elsewhere");
    assert_eq!(first.process.await_end(), Some(5));

    // Far more than is buffered, while nobody is attached.
    second.press(
        "until [ -e $MARKS/go ]; do sleep 0.05; done; seq 150000; echo > $MARKS/printed\r~d",
    );
    second.expect("muster attach j1");
    assert_eq!(second.process.await_end(), Some(0));
    std::fs::write(cluster.path("marks/go"), "").unwrap();
    cluster.await_marks("printed", 1);

    let mut third = connected(&cluster, "attach j1 shell");
    third.expect("150000\r\n");
    enter(&mut third, "echo work > notes; echo wrote $kept", "wrote 7");
    cluster.ok("drain w1 --now");
    third.expect("handed back by w1");
    assert_eq!(third.process.await_end(), Some(1));
    assert_eq!(cluster.units("/state"), ["failed"]);
    assert_eq!(cluster.got("shell"), ["notes"]);
    cluster.run("attach").exits(2).says("you have no shell");
}

#[test]
fn a_shell_is_warned_before_its_time_is_up_or_it_is_ended_as_unused() {
    let pool = sandbox();
    let mut timed = Terminal::start(pool.command("shell --for 3s --grace 10m"));
    let mut unused = Terminal::start(pool.command("shell --idle 3s --grace 10m"));
    timed.expect("this shell's time is up in");
    timed.expect("timed out after");
    unused.expect("unless you press a key");
    unused.expect("nobody used it");
    assert_eq!(
        [timed.process.await_end(), unused.process.await_end()],
        [Some(1); 2]
    );
}

#[test]
fn on_the_local_pool_a_command_runs_in_the_current_folder_with_exact_streams() {
    let pool = sandbox();
    pool.write("input", b"\x00\x03\r\n~d\xff");
    let mut command = pool.command("shell --");
    command.arg("cat; echo {{here}} > made; echo oops >&2; exit 7");
    let ran =
        Ran::of(command.stdin(std::fs::File::open(pool.project.join("input")).unwrap())).exits(7);
    assert_eq!(ran.bytes, b"\x00\x03\r\n~d\xff");
    assert_has(&ran.err, "oops\n");
    assert_eq!(pool.read("made"), "{{here}}\n");
    pool.run("shell -- no-such-program")
        .exits(1)
        .says("cannot start `no-such-program`");
    pool.run("shell --setup false -- true")
        .exits(1)
        .says("setup");
    pool.run("shell --port 0").exits(2).says("9000:8888");
    pool.run("shell python3 a.py")
        .exits(2)
        .says("muster shell -- python3 a.py");

    let mut waiting = Terminal::start(pool.command("shell --requires rack=none"));
    waiting.expect("Ctrl-C gives up");
    waiting.press("\x03");
    assert_eq!(waiting.process.await_end(), Some(130));
    assert_eq!(pool.units("/state"), ["cancelled"]);
}

#[test]
fn a_port_is_forwarded_in_both_directions() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    let (here, there) = (Port::free(), Port::free());
    cluster.write("server.py", SERVER);
    cluster
        .run(&format!("shell --port {}:1", cluster.api_port.0))
        .exits(2)
        .says("cannot listen");
    let line = format!(
        "shell --port {}:{1} -- python3 server.py {1}",
        here.0, there.0
    );
    let mut terminal = connected(&cluster, &line);
    terminal.expect("serving");

    let sent: String = (0..100_000)
        .map(|number| format!("word {number} "))
        .collect();
    let mut socket = TcpStream::connect(("127.0.0.1", here.0)).unwrap();
    socket.write_all(sent.as_bytes()).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    let mut received = String::new();
    socket.read_to_string(&mut received).unwrap();
    assert!(received == sent.to_uppercase());
    terminal.press("~d");
    let again = format!("attach j1 --port {}:{}", here.0, there.0);
    terminal.expect(&format!("next: muster {again};"));
    assert_eq!(terminal.process.await_end(), Some(0));
    let mut terminal = connected(&cluster, &again);
    terminal.press("\r");
    assert_eq!(terminal.process.await_end(), Some(0));
}
