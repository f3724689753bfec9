//! Measures how long a key takes from a terminal, through `muster shell`, the coordinator, NATS with TLS and a
//! worker, to its echo on that terminal.
#![allow(clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use support::{Port, Sandbox, Terminal};

const KEYS: usize = 1_000;
/// The time between an echo and the next key.
const PAUSE: Duration = Duration::from_millis(20);

fn main() {
    let pool = Sandbox::new();
    let nats = Port::free();
    let _coordinator = pool.serve(&format!(
        "--listen 127.0.0.1:0 --nats-listen 127.0.0.1:{}",
        nats.0
    ));
    let invite = pool.ok("invite w1").out.replacen("muster ", "", 1);
    let _worker = pool.join("w1", &mut pool.elsewhere("w1", &invite));
    let mut terminal = Terminal::start(pool.command("shell -- cat"));
    terminal.expect("detaches");
    terminal.await_connection();
    let mut times = Vec::new();
    for _ in 0..KEYS {
        std::thread::sleep(PAUSE);
        let pressed = Instant::now();
        terminal.press("x");
        terminal.expect("x");
        times.push(pressed.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    println!(
        "echo of {KEYS} keys: median {:.1} ms, 99th percentile {:.1} ms, slowest {:.1} ms",
        times[KEYS / 2],
        times[KEYS * 99 / 100],
        times[KEYS - 1]
    );
}
