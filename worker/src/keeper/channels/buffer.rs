//! The newest bytes of one output, kept by offset until its client has said that it has them.

use std::collections::VecDeque;

use muster_proto::limits::{CHANNEL_BUFFER_BYTES, CHANNEL_PART_BYTES};

/// How far back a client that attaches is shown the line on which the cursor stands.
const LINE_BYTES: usize = 1024;

/// The end of an output.
#[derive(Default)]
pub struct Buffer {
    bytes: VecDeque<u8>,
    /// The offset of the first of `bytes` in the output.
    start: u64,
    /// The offset up to which the client has the output. It is never before `start`.
    received: u64,
    /// Whether the output has ended.
    pub is_complete: bool,
}

impl Buffer {
    /// The length of the output so far.
    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// The offset of the first byte that the client lacks.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Whether the buffer holds as much as it may that the client lacks.
    pub fn is_full(&self) -> bool {
        self.end() - self.received >= CHANNEL_BUFFER_BYTES as u64
    }

    /// Appends bytes, and forgets old ones that the client has received.
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        let forgettable = (self.received - self.start) as usize;
        let forgotten = forgettable.saturating_sub(LINE_BYTES);
        self.bytes.drain(..forgotten);
        self.start += forgotten as u64;
    }

    /// Gives up the older half of what the client lacks.
    pub fn skip_ahead(&mut self) {
        self.received += (self.end() - self.received) / 2;
    }

    /// Notes that the client has the output up to `offset`.
    pub fn acknowledge(&mut self, offset: u64) {
        self.received = offset.clamp(self.received, self.end());
    }

    /// Returns the next part from `offset` on, or from the oldest byte that is left, and where it begins.
    pub fn read(&self, offset: u64) -> (u64, Vec<u8>) {
        let offset = offset.clamp(self.start, self.end());
        let rest = self.bytes.range((offset - self.start) as usize..);
        (offset, rest.take(CHANNEL_PART_BYTES).copied().collect())
    }

    /// Returns the start of the line in which the last client stopped, so that the next one sees its prompt.
    pub fn start_of_unfinished_line(&self) -> u64 {
        let mut seen = self.bytes.range(..(self.received - self.start) as usize);
        let line = seen.rposition(|byte| *byte == b'\n');
        let start = self.start + line.map_or(0, |at| at as u64 + 1);
        start.max(self.received.saturating_sub(LINE_BYTES as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_repeated_until_it_is_acknowledged() {
        let mut buffer = Buffer::default();
        buffer.push(&vec![b'a'; CHANNEL_BUFFER_BYTES]);
        assert!(buffer.is_full());
        assert_eq!(buffer.read(0), buffer.read(0));
        buffer.acknowledge(u64::MAX);
        buffer.acknowledge(7);
        assert!(!buffer.is_full());
        buffer.push(b"\n$ ls");
        assert_eq!(buffer.read(buffer.received()).1, b"\n$ ls");
        assert_eq!(buffer.bytes.len(), LINE_BYTES + 5);
        buffer.acknowledge(buffer.end());
        assert_eq!(buffer.read(buffer.start_of_unfinished_line()).1, b"$ ls");
    }

    #[test]
    fn a_client_that_was_away_learns_where_the_output_goes_on() {
        let mut buffer = Buffer::default();
        buffer.push(&vec![b'a'; CHANNEL_BUFFER_BYTES]);
        buffer.skip_ahead();
        buffer.push(b"b");
        let (offset, _) = buffer.read(0);
        assert_eq!(offset as usize, CHANNEL_BUFFER_BYTES / 2 - LINE_BYTES);
    }
}
