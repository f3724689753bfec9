//! A test helper that relays TCP connections, counts their bytes, and can stop the flow at a chosen point.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::support::wait_until;

/// The bytes that go one way.
pub struct Flow {
    passed: AtomicU64,
    /// Connections wait while this many have passed.
    limit: AtomicU64,
    /// Connections that were opened before the latest cut are closed.
    cuts: AtomicU64,
}

impl Flow {
    fn new() -> Arc<Flow> {
        Arc::new(Flow {
            passed: 0.into(),
            limit: u64::MAX.into(),
            cuts: 0.into(),
        })
    }

    pub fn passed(&self) -> u64 {
        self.passed.load(SeqCst)
    }

    /// Lets about this many more bytes pass, and holds back the rest.
    pub fn hold_after(&self, bytes: u64) {
        self.limit.store(self.passed() + bytes, SeqCst);
    }

    pub fn await_hold(&self) {
        wait_until("the relay holds bytes back", || self.is_held());
    }

    fn is_held(&self) -> bool {
        self.passed() >= self.limit.load(SeqCst)
    }

    /// Breaks the connections that there are, and lets new ones pass.
    pub fn cut(&self) {
        self.cut_and_hold_after(u64::MAX / 2);
    }

    pub fn cut_and_hold_after(&self, bytes: u64) {
        self.cuts.fetch_add(1, SeqCst);
        self.hold_after(bytes);
    }

    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream) -> Option<()> {
        let cuts = self.cuts.load(SeqCst);
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = from.read(&mut buffer).ok().filter(|&length| length > 0)?;
            wait_until("the relay lets bytes pass", || !self.is_held());
            if self.cuts.load(SeqCst) != cuts {
                return None;
            }
            self.passed.fetch_add(length as u64, SeqCst);
            to.write_all(&buffer[..length]).ok()?;
        }
    }
}

/// A relay to a port on loopback.
pub struct TcpRelay {
    pub port: u16,
    pub to_server: Arc<Flow>,
    pub from_server: Arc<Flow>,
}

impl TcpRelay {
    pub fn start(target: u16) -> TcpRelay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = TcpRelay {
            port: listener.local_addr().unwrap().port(),
            to_server: Flow::new(),
            from_server: Flow::new(),
        };
        let flows = [relay.to_server.clone(), relay.from_server.clone()];
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else {
                    continue;
                };
                for (flow, ends) in flows.iter().zip([[&client, &server], [&server, &client]]) {
                    let flow = flow.clone();
                    let ends = ends.map(|end| end.try_clone().unwrap());
                    ends[1].set_nodelay(true).unwrap();
                    std::thread::spawn(move || {
                        flow.pump(&ends[0], &ends[1]);
                        ends.map(|end| end.shutdown(Shutdown::Both).ok())
                    });
                }
            }
        });
        relay
    }
}
