//! Sends standard input to a channel, and watches a terminal's keys for those that detach.
//!
//! One thread reads and another sends, so that the user can detach while the pool does not answer.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use muster_client::channel::Channel;
use muster_proto::limits;

use super::{Ending, Event};

const READ_BYTES: usize = 16 << 10;
/// How many reads may wait to be sent. Past that, reading pauses.
const WAITING_READS: usize = 1024;
/// How long the keys that were typed before `~d` have to arrive.
const DETACH_WAIT: Duration = Duration::from_secs(2);

/// Starts the threads that send standard input. `may_detach` says whether it is a person's keys.
pub(super) fn forward(channel: Channel, may_detach: bool, events: SyncSender<Event>) {
    let (queue, waiting) = mpsc::sync_channel(WAITING_READS);
    let (sending, has_ended) = mpsc::sync_channel::<()>(0);
    thread::spawn(move || {
        send(&channel, &waiting);
        drop(sending);
    });
    thread::spawn(move || {
        if read(queue, may_detach) {
            has_ended.recv_timeout(DETACH_WAIT).ok();
            events.send(Event::Ended(Ending::Detached)).ok();
        }
    });
}

/// Queues standard input until it ends. Returns true if the user has detached.
fn read(queue: SyncSender<Vec<u8>>, may_detach: bool) -> bool {
    let mut escape = Escape::LineStart;
    let mut buffer = vec![0; READ_BYTES];
    while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
        let keys = if may_detach {
            escape.filter(&buffer[..length])
        } else {
            buffer[..length].to_vec()
        };
        queue.send(keys).ok();
        if escape == Escape::Detach {
            return true;
        }
    }
    false
}

/// Sends what is queued, and then the end of the input. A channel that is lost shows in its output too.
fn send(channel: &Channel, waiting: &Receiver<Vec<u8>>) {
    let mut offset = 0;
    while let Ok(mut bytes) = waiting.recv() {
        while bytes.len() < limits::CHANNEL_PART_BYTES
            && let Ok(more) = waiting.try_recv()
        {
            bytes.extend(more);
        }
        if channel.write(&mut offset, &bytes, false).is_err() {
            return;
        }
    }
    channel.write(&mut offset, &[], true).ok();
}

/// How far the user has come in typing Enter, `~` and `d`. As in ssh, `~~` stands for one `~` there.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Escape {
    InLine,
    LineStart,
    Tilde,
    Detach,
}

impl Escape {
    /// Returns those of `keys` that are meant for the command.
    fn filter(&mut self, keys: &[u8]) -> Vec<u8> {
        let mut passed = Vec::new();
        for &key in keys {
            *self = match (*self, key) {
                (Escape::Detach, _) | (Escape::Tilde, b'd') => Escape::Detach,
                (Escape::LineStart, b'~') => Escape::Tilde,
                (before, _) => {
                    if before == Escape::Tilde && key != b'~' {
                        passed.push(b'~');
                    }
                    passed.push(key);
                    match key {
                        b'\r' | b'\n' => Escape::LineStart,
                        _ => Escape::InLine,
                    }
                }
            };
        }
        passed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tilde_and_d_at_the_start_of_a_line_detach() {
        let mut escape = Escape::LineStart;
        assert_eq!(escape.filter(b"~/run a~d\r~~d\r~"), b"~/run a~d\r~d\r");
        assert_eq!(escape.filter(b"dx"), b"");
        assert_eq!(escape, Escape::Detach);
    }
}
