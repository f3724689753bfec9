//! The ledger's format and its chain of hashes.

use ed25519_dalek::SigningKey;
use muster_proto::ids::PoolKey;
use muster_proto::ledger::{Entry, Event, Fault, Head, Verified, Verifier};

use crate::golden;

fn lines() -> Vec<String> {
    golden("ledger.jsonl").lines().map(str::to_owned).collect()
}

fn verify(lines: &[String], key: Option<PoolKey>, head: Option<Head>) -> Result<Verified, Fault> {
    let mut verifier = Verifier::new(key, head);
    for (at, line) in lines.iter().enumerate() {
        verifier.line(line.as_bytes(), lines.get(at + 1).map(String::as_bytes))?;
    }
    verifier.finish()
}

fn first_bad(lines: &[String]) -> u64 {
    verify(lines, None, None).unwrap_err().seq
}

/// Chains the events anew, as a forger would, and signs them with a key of the forger's own.
fn forge(lines: &[String], claims_the_pool: bool) -> Vec<String> {
    let key = SigningKey::from_bytes(&[9; 32]);
    let mut head = Head::EMPTY;
    let mut entries: Vec<Entry> = lines
        .iter()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let at = entries.pop().unwrap().at;
    if claims_the_pool {
        entries[0].event = Event::PoolCreated {
            format: 1,
            key: PoolKey(key.verifying_key().to_bytes()),
        };
    }
    let mut forged: Vec<Vec<u8>> = entries
        .iter()
        .map(|entry| head.append(entry.at, &entry.event))
        .collect();
    forged.push(head.checkpoint(at, &key));
    forged
        .into_iter()
        .map(|line| String::from_utf8(line).unwrap())
        .collect()
}

#[test]
fn the_format_is_pinned() {
    let lines = lines();
    assert_eq!(
        verify(&lines, None, None).unwrap().head.seq as usize,
        lines.len() - 1
    );
    for line in lines {
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<Entry>(&line).unwrap()).unwrap(),
            line
        );
    }
}

#[test]
fn every_edited_dropped_swapped_or_cut_event_is_named() {
    let lines = lines();
    for at in 0..lines.len() {
        let seq = at as u64 + 1;
        let changed = |change: &dyn Fn(&mut Vec<String>)| {
            let mut changed = lines.clone();
            change(&mut changed);
            first_bad(&changed)
        };
        assert_eq!(
            changed(&|lines| lines[at] = lines[at].replacen("\"at\":\"2", "\"at\":\"1", 1)),
            seq,
            "edited"
        );
        assert_eq!(changed(&|lines| _ = lines.remove(at)), seq, "dropped");
        assert_eq!(changed(&|lines| lines.truncate(at)), seq, "cut before");
        assert_eq!(changed(&|lines| lines[at].truncate(30)), seq, "cut within");
        assert_eq!(
            changed(&|lines| lines.insert(at, lines[at].clone())),
            seq + 1,
            "doubled"
        );
        if at + 1 < lines.len() {
            assert_eq!(changed(&|lines| lines.swap(at, at + 1)), seq, "swapped");
            let link = lines[at].len() - 10..lines[at].len() - 2;
            assert_eq!(
                changed(&|lines| lines[at].replace_range(link.clone(), "ffffffff")),
                seq,
                "relinked"
            );
        }
    }
}

#[test]
fn a_recomputed_chain_is_caught_by_the_signature_the_key_or_the_head() {
    let (mut lines, checkpoint) = (lines(), lines().pop().unwrap());
    let Verified { key, head } = verify(&lines, None, None).unwrap();
    lines[4] = lines[4].replacen("\"at\":\"2", "\"at\":\"1", 1);

    let mut unsigned = forge(&lines, false);
    assert!(
        verify(&unsigned, None, None)
            .unwrap_err()
            .what
            .contains("not by the pool's key")
    );
    let new_link = unsigned
        .pop()
        .unwrap()
        .rsplit('"')
        .nth(1)
        .unwrap()
        .to_owned();
    unsigned.push(checkpoint.replace(&head.hash.to_string(), &new_link));
    assert!(
        verify(&unsigned, None, None)
            .unwrap_err()
            .what
            .contains("recomputed")
    );

    let whole = forge(&lines, true);
    assert!(
        verify(&whole, None, None).is_ok(),
        "with neither, a forgery is just another pool's ledger"
    );
    assert!(
        verify(&whole, Some(key), None)
            .unwrap_err()
            .what
            .contains("not by the pool's key")
    );
    assert!(
        verify(&whole, None, Some(head))
            .unwrap_err()
            .what
            .contains("not the remembered head")
    );
}

#[test]
fn a_rollback_is_caught_by_the_head() {
    let head = verify(&lines(), None, None).unwrap().head;
    let fault = verify(
        &lines(),
        None,
        Some(Head {
            seq: head.seq + 3,
            ..head
        }),
    )
    .unwrap_err();
    assert!(
        fault.seq == head.seq + 1 && fault.what.contains("rolled back"),
        "{fault}"
    );
}
