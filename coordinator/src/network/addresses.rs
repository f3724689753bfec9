//! Writes addresses as `HOST:PORT`.

use std::net::SocketAddr;

/// Joins a host and a port, with brackets around an IPv6 address.
pub fn with_port(host: &str, port: u16) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

/// Where to connect to what listens on `address`, with `host` standing for "any".
pub fn reachable(address: SocketAddr, host: &str) -> String {
    if address.ip().is_unspecified() {
        with_port(host, address.port())
    } else {
        address.to_string()
    }
}
