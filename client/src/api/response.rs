//! Reads the answers of the HTTP API.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read};
use std::str::FromStr;

use muster_proto::Refusal;
use muster_proto::ledger::Entry;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// An answer of the API, whose body has not yet been read.
pub type Response = ureq::http::Response<ureq::Body>;

/// The body of an answer that refuses a request. A command with `--json` prints the same when it fails.
#[derive(Deserialize)]
pub(crate) struct ErrorBody {
    pub error: Refusal,
}

pub(super) fn unreadable(error: impl Display) -> Refusal {
    Refusal::unavailable(
        format!("the pool's answer cannot be read: {error}"),
        "try again, and see the coordinator's log",
    )
}

/// Returns the body of an answer as a stream.
pub fn reader(response: Response) -> impl BufRead {
    BufReader::with_capacity(1 << 16, response.into_body().into_reader())
}

/// Reads the whole body of an answer.
pub fn bytes(response: Response) -> Result<Vec<u8>, Refusal> {
    let mut bytes = Vec::new();
    reader(response)
        .read_to_end(&mut bytes)
        .map_err(unreadable)?;
    Ok(bytes)
}

pub(super) fn json<T: DeserializeOwned>(response: Response) -> Result<T, Refusal> {
    serde_json::from_slice(&bytes(response)?).map_err(unreadable)
}

/// Parses a header that the answer must have.
pub fn header<T: FromStr>(response: &Response, name: &str) -> Result<T, Refusal> {
    let value = response
        .headers()
        .get(name)
        .and_then(|value| value.to_str().ok()?.parse().ok());
    value.ok_or_else(|| unreadable(format!("it lacks the header {name}")))
}

/// Parses lines of the ledger, and skips those of a kind that this release does not know.
pub fn ledger_entries(lines: &[u8]) -> impl Iterator<Item = Entry> {
    lines
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice(line).ok())
}
