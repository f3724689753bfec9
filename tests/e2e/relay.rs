//! A test helper that relays traffic between a worker and NATS, and can lose a message or break the connection at a
//! chosen point.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

pub enum Fate {
    Pass,
    Lose,
    BreakConnection,
    /// It passes with this text at this offset.
    Overwrite(usize, String),
}

/// Relays to the nats-server at `target`, and returns its own port. `judge` sees the payload of each
/// message, in either direction.
pub fn start(target: u16, judge: impl Fn(&[u8]) -> Fate + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let judge = Arc::new(judge);
    std::thread::spawn(move || {
        for worker in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else {
                continue;
            };
            for (from, to) in [(&worker, &server), (&server, &worker)] {
                let from = from.try_clone().unwrap();
                let to = to.try_clone().unwrap();
                let judge = judge.clone();
                to.set_nodelay(true).unwrap();
                std::thread::spawn(move || {
                    pump(&from, &to, &*judge);
                    [from, to]
                        .iter()
                        .for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
                });
            }
        }
    });
    port
}

fn pump(from: &TcpStream, mut to: &TcpStream, judge: &dyn Fn(&[u8]) -> Fate) -> Option<()> {
    let mut from = BufReader::new(from);
    loop {
        let mut line = String::new();
        from.read_line(&mut line)
            .ok()
            .filter(|&length| length > 0)?;
        let has_payload = matches!(
            line.split(' ').next(),
            Some("PUB" | "HPUB" | "MSG" | "HMSG")
        );
        let length = if has_payload {
            line.split_whitespace().last()?.parse::<usize>().ok()? + 2
        } else {
            0
        };
        let mut payload = vec![0; length];
        from.read_exact(&mut payload).ok()?;
        match judge(&payload[..length.min(2_000)]) {
            Fate::Pass => {}
            Fate::Overwrite(at, text) => {
                payload[at..][..text.len()].copy_from_slice(text.as_bytes())
            }
            Fate::Lose => continue,
            Fate::BreakConnection => return None,
        }
        to.write_all(&[line.as_bytes(), &payload].concat()).ok()?;
    }
}
