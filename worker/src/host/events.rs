//! The channel on which slots and helper threads report to the session.

use muster_proto::Hash;

use crate::storage::outbox::FinishedAttempt;

/// A message from a slot or a helper thread to the session.
pub enum Event {
    /// An attempt has uploaded its files, so its receipt can be sent.
    Finished(Box<FinishedAttempt>),
    /// A running attempt has something to report.
    StatusChanged,
    /// The upload of a bulky file has ended.
    BulkyUploadEnded { hash: Hash, has_arrived: bool },
}

/// The sending end of the session's channel of events, for threads that may block.
#[derive(Clone)]
pub struct Events(pub tokio::sync::mpsc::Sender<Event>);

impl Events {
    /// Sends an event, and waits if the channel is full.
    pub fn send(&self, event: Event) {
        // The session ends only with the process.
        self.0.blocking_send(event).ok();
    }
}
