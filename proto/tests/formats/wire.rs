//! The format of the messages between workers and the coordinator.

use muster_proto::Refusal;
use muster_proto::wire::{self, Request, SyncReply};

use crate::golden;

#[test]
fn the_format_is_pinned() {
    let lines = golden("wire.jsonl");
    let frames: Vec<String> = lines
        .lines()
        .map(|line| format!("\u{1}{line}\nraw\nbytes"))
        .collect();
    let (reply, requests) = frames.split_last().unwrap();
    for frame in requests {
        let (request, bytes) = wire::decode::<Request>(frame.as_bytes()).unwrap();
        assert_eq!(
            String::from_utf8(wire::encode(&request, bytes)).unwrap(),
            *frame
        );
    }
    let (answer, bytes) = wire::decode::<Result<SyncReply, Refusal>>(reply.as_bytes()).unwrap();
    assert_eq!(
        String::from_utf8(wire::encode(&answer, bytes)).unwrap(),
        *reply
    );
}

#[test]
fn another_version_is_refused_with_a_remedy() {
    assert!(
        wire::decode::<Request>(b"\x02\"hello\"\n")
            .unwrap_err()
            .remedy
            .contains("same release")
    );
}
