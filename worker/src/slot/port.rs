//! Chooses the TCP port that a slot's units get as `MUSTER_PORT`.

use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};

/// The ports to choose from. They lie below the range from which the kernel gives ports to
/// connections.
const PORTS: std::ops::Range<u16> = 20_000..29_000;

/// A TCP port that no other slot on this machine hands out.
pub struct ReservedPort {
    pub number: u16,
    /// A UDP socket on the same number, which serves as a lock against other slots and workers.
    _lock: UdpSocket,
}

impl ReservedPort {
    /// Reserves a free port, searching from a random one.
    pub fn find() -> io::Result<ReservedPort> {
        let skip = getrandom::u32().map_err(io::Error::other)? as usize % PORTS.len();
        for number in PORTS.cycle().skip(skip).take(PORTS.len()) {
            if let Ok(lock) = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)) {
                let port = ReservedPort {
                    number,
                    _lock: lock,
                };
                if port.is_free() {
                    return Ok(port);
                }
            }
        }
        Err(io::Error::other("no port is free for MUSTER_PORT"))
    }

    /// Whether a unit could listen on the port now.
    pub fn is_free(&self) -> bool {
        TcpListener::bind((Ipv4Addr::LOCALHOST, self.number)).is_ok()
    }
}
