//! Connections from muster to other servers: NATS, an S3 store, a model's endpoint, a webhook, and a collector of traces.
//!
//! The coordinator and the worker are handed their connections to NATS, so neither knows its address or credentials.

#![warn(missing_docs)]

pub mod direct;
pub mod http;
pub mod nats;
pub mod otlp;
pub mod s3;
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
