//! Connections from muster to other servers: NATS, a model's endpoint, a webhook, and a collector of traces.
//!
//! The coordinator and the worker are handed their connections, so neither knows about addresses, credentials or TLS.

#![warn(missing_docs)]

pub mod http;
pub mod nats;
pub mod otlp;
pub mod tls;

use std::path::Path;

use muster_proto::Refusal;

/// Reads a small text file that a flag names, such as one with a token, without the white space around its text.
/// `expected` says what the file should hold, for the refusal.
pub fn read_setting(path: &Path, expected: &str) -> Result<String, Refusal> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        Refusal::bad_input(
            format!("cannot read {}: {error}", path.display()),
            format!("name a file with {expected}"),
        )
    })?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}
