//! The epoch of the newest coordinator that has answered this worker.
//!
//! Each request names it, so that a coordinator which was replaced and does not know it yet stays silent.

use async_nats::HeaderMap;
use muster_proto::subjects::EPOCH_HEADER;

/// The epoch is forgotten after this many heartbeats in a row have timed out. By then a replaced coordinator has
/// heard of its successor. One that is still silent is the only one, restored on a machine whose clock is behind.
const SILENCES: u32 = 3;

/// What the worker knows of its coordinator's epoch.
#[derive(Default)]
pub struct NewestEpoch {
    number: Option<u64>,
    silences: u32,
}

impl NewestEpoch {
    /// The headers of the next request.
    pub fn headers(&self) -> Option<HeaderMap> {
        let mut headers = HeaderMap::new();
        headers.insert(EPOCH_HEADER, self.number?.to_string());
        Some(headers)
    }

    /// Takes in the headers of the answer to a heartbeat. A coordinator of an older release sends none.
    /// Returns whether the epoch has changed.
    pub fn hear(&mut self, headers: Option<&HeaderMap>) -> bool {
        let before = self.number;
        self.number = headers.and_then(|headers| headers.get(EPOCH_HEADER)?.as_str().parse().ok());
        self.silences = 0;
        self.number != before
    }

    /// Notes a heartbeat that has timed out.
    pub fn hear_nothing(&mut self) {
        self.silences = self.silences.saturating_add(1);
        if self.silences >= SILENCES {
            self.number = None;
        }
    }
}
