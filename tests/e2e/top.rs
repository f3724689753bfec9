//! `muster top`, on a pseudo-terminal and in a pipe.

use std::fs;
use std::io::{PipeWriter, Write};
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::nvml::with_cards;
use crate::support::*;

/// Runs `muster top` under a shell with job control, which notes the terminal's settings whenever it has it back.
/// A job that has stopped gives 147, and is continued after a line of input.
const SESSION: &str = r#"
set -m; trap : INT; stty rows 20 cols 120; tty > $MARKS/tty; stty -g > $MARKS/settings
sh -c 'echo $$ > $MARKS/pid; exec "$0" top' "$0"; code=$?
if [ $code = 147 ]; then stty -g >> $MARKS/settings; read -r line; fg; code=$?; fi
stty -g >> $MARKS/settings; echo $code > $MARKS/code"#;
const RESTORE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

struct Terminal<'a> {
    pool: &'a Sandbox,
    keyboard: PipeWriter,
    process: Process,
}

impl<'a> Terminal<'a> {
    fn open(pool: &'a Sandbox) -> Terminal<'a> {
        let screen = pool.path("screen.log");
        fs::write(&screen, "").unwrap();
        let (keys, keyboard) = std::io::pipe().unwrap();
        let mut command = pool.program("python3");
        command
            .args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"])
            .args(["sh", "-c", SESSION, env!("CARGO_BIN_EXE_muster")])
            .env("TERM", "xterm")
            .stdin(keys);
        let terminal = Terminal {
            pool,
            keyboard,
            process: Process::start(&mut command, &screen),
        };
        terminal.await_text("q quits");
        terminal
    }

    fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.pool.path("screen.log")).unwrap()).into_owned()
    }

    /// The rows of the newest frame that has arrived whole.
    fn rows(&self) -> Vec<String> {
        let output = self.output();
        let is_whole = |frame: &&str| frame.contains("\x1b[7m") && frame.ends_with("\x1b[0m");
        let frame = output.rsplit("\x1b[1;1H").find(is_whole);
        let text = |row: &str| {
            let (text, _) = row.rsplit_once("\x1b[0m").unwrap();
            text.replace("\x1b[1m", "").replace("\x1b[7m", "")
        };
        let rows = frame.unwrap_or_default().split("\x1b[2K");
        rows.skip(1).map(text).collect()
    }

    #[track_caller]
    fn await_text(&self, words: &str) {
        wait_until(&format!("`{words}` is on the screen"), || {
            self.rows().iter().any(|row| row.contains(words))
        });
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    fn resize(&self, rows: &str, columns: &str) {
        let device = &self.pool.marks("tty")[0];
        Ran::of(Command::new("stty").args(["-F", device, "rows", rows, "cols", columns])).exits(0);
    }

    #[track_caller]
    fn assert_restored_with(mut self, code: &str) {
        self.process.await_end();
        assert_eq!(self.pool.marks("code"), [code]);
        let settings = self.pool.marks("settings");
        assert!(settings.len() > 1 && settings.iter().all(|it| *it == settings[0]));
        let output = self.output();
        assert_has(output.rsplit_once("q quits").unwrap().1, RESTORE);
    }
}

#[test]
fn top_follows_the_pool_fits_the_terminal_and_shows_users_text_as_text() {
    // A card's name is not checked as a job's is, so it can hold an escape.
    let pool = with_cards("GPU-aaaa 81920 1 -1\nGPU-bbbb 81920 2 -1\n");
    let inventory = json!([
        {"uuid": "GPU-aaaa", "name": "H100", "memory_mib": 81920},
        {"uuid": "GPU-bbbb", "name": "\u{1b}]0;title\u{7}\u{9b}2J", "memory_mib": 81920},
    ]);
    pool.write("../cards.json", inventory.to_string());
    let cluster = Cluster::on(pool, "6s");
    let _worker = cluster.worker("w1", "--gpu-inventory ../cards.json");
    let mut terminal = Terminal::open(&cluster);
    terminal.await_text("0 of 2 GPUs held");
    terminal.await_text("nothing runs or waits");

    let run = format!("mib=9000; load=60; . ./use.sh; {GATE}");
    let unit = json!({"id": "train", "matrix": {"n": "range(5)"}, "gpus": 1, "run": run});
    cluster.submit(&json!({"name": "学習の実験", "units": [unit]}).to_string());
    terminal.await_text("w1:0  ███░░  60%   9.4/80 GiB  admin  j1/train.");
    terminal.await_text("j1   admin  学習の実験  2        3        3");
    terminal.await_text(r"\u{1b}]0;title\u{7}\u{9b}2J");
    assert!(!terminal.output().contains(['\u{7}', '\u{9b}']));
    assert_eq!(terminal.rows().len(), 20);

    let piped = cluster
        .ok("top")
        .says("2 of 2 GPUs held")
        .says("1 cpu, 1 GPU");
    assert!(!piped.out.contains(['\x1b', '\r']), "{}", piped.out);
    let activity = cluster.json("top");
    assert_eq!(activity["cards"][1]["holders"][0]["owner"], "admin");
    assert_eq!(activity["queue"][0]["next"]["unit"], "train.2");

    terminal.resize("4", "19");
    wait_until("the frame fits", || {
        let rows = terminal.rows();
        rows.len() == 4 && rows.iter().all(|row| row.chars().count() <= 19)
    });
    terminal.press(&"\x1b[Bj".repeat(10));
    // Each of these letters is two columns wide.
    terminal.await_text("j1   admin  学習の…");
    terminal.resize("1", "1");
    wait_until("one row is left", || terminal.rows().len() == 1);
    terminal.resize("30", "120");
    terminal.await_text("2 of 2 GPUs held");

    // A coordinator that hangs holds up no key.
    cluster.coordinator.signal(Signal::STOP);
    terminal.await_text("stale since");
    terminal.press("q");
    terminal.assert_restored_with("0");
    cluster.coordinator.signal(Signal::CONT);
}

#[test]
fn every_way_out_of_top_restores_the_terminal_and_a_stopped_pool_stays_stopped() {
    let pool = Sandbox::new();
    let mut terminal = Terminal::open(&pool);
    terminal.press("\x03");
    terminal.assert_restored_with("130");

    let terminal = Terminal::open(&pool);
    signal(pool.marks("pid")[0].parse().unwrap(), Signal::TERM);
    terminal.assert_restored_with("143");

    let mut terminal = Terminal::open(&pool);
    terminal.press("\x1a");
    pool.await_marks("settings", 2);
    terminal.press("\n");
    pool.ok("stop");
    terminal.await_text("the pool is not running");
    assert_eq!(pool.holder("pool"), None);
    pool.submit(&format!(
        "{{name: again, units: [{{id: a, run: '{GATE}'}}]}}"
    ));
    terminal.await_text("again");
    terminal.press("q");
    terminal.assert_restored_with("0");
}
