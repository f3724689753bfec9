//! When the folders of a unit's nodes become its checkpoint, and what that then holds.

use muster_proto::Hash;
use muster_proto::files::{Artifacts, File, Tree};
use muster_proto::nodes::SavedRound;

use super::*;

/// Makes a list of files from words such as `shard0=10`, which give a file's name and its content.
fn files(words: &str) -> Vec<File> {
    let file = |word: &str| {
        let (path, content) = word.split_once('=').unwrap();
        File {
            path: path.parse().unwrap(),
            sha256: Hash::of(word.as_bytes()),
            size: content.parse().unwrap(),
            executable: false,
            bulky: false,
        }
    };
    words.split_whitespace().map(file).collect()
}

fn words(files: &[File]) -> String {
    Vec::from_iter(files.iter().map(|it| format!("{}={}", it.path, it.size))).join(" ")
}

impl Sim {
    fn folder(&mut self, words: &str) -> Hash {
        let bytes = Tree {
            files: files(words),
            ..Tree::default()
        }
        .encode();
        let hash = Hash::of(&bytes);
        self.trees.insert(hash, bytes);
        hash
    }

    fn save_round(&mut self, worker: &str, round: u64, words: &str) {
        self.hold_mut(worker, "t").checkpoint = Some(self.folder(words));
        self.news(worker).saved = Some(SavedRound {
            round,
            has_files: true,
            has_written: true,
        });
        self.sync(worker);
    }

    /// Hands a node back after a minute, with a folder that it last wrote to after `saved_after_s`.
    fn leave(&mut self, worker: &str, words: &str, saved_after_s: Option<u64>) {
        let tree = self.folder(words);
        self.end_with(worker, "t", Outcome::HandedBack, |receipt| {
            receipt.duration_ms = 60_000;
            receipt.checkpoint = Some(tree);
            receipt.saved_after_ms = saved_after_s.map(|seconds| seconds * 1_000);
        });
    }

    fn checkpoint(&self) -> String {
        let tree = self.queue.job(J1).unwrap().checkpoints().next();
        tree.map_or(String::new(), |tree| {
            words(&Tree::decode(&self.trees[&tree]).unwrap().files)
        })
    }
}

#[test]
fn only_the_folders_of_one_round_are_joined() {
    let mut sim = running("checkpoint_every: 1m");
    sim.save_round("a", 1, "s0=1");
    assert_eq!(sim.checkpoint(), "");
    sim.save_round("b", 1, "s1=1");
    assert_eq!(sim.checkpoint(), "s0=1 s1=1");
    sim.save_round("a", 2, "s0=2");
    sim.restart_coordinator();
    sim.sync("b");
    sim.save_round("a", 3, "s0=3");
    sim.save_round("b", 2, "s1=2");
    assert_eq!(sim.checkpoint(), "s0=1 s1=1");
    sim.save_round("b", 3, "s1=3");
    assert_eq!(sim.checkpoint(), "s0=3 s1=3");
}

#[test]
fn what_a_node_has_changed_or_removed_wins_over_the_stale_copies_of_others() {
    let mut sim = running("");
    sim.leave("b", "s1=1", Some(59));
    sim.leave("a", "s0=1 old=1 same=1", Some(59));
    sim.start_nodes();
    sim.leave("b", "s0=1 s1=2 old=1 same=1", Some(59));
    sim.leave("a", "s0=2 s1=1 same=1", Some(59));
    assert_eq!(sim.checkpoint(), "s0=2 s1=2 same=1");

    sim.start_nodes();
    let handed = sim.workers["a"].held[0].0.checkpoint;
    for (worker, made) in [
        ("a", "s0=3 s1=2 out=0 twin=1"),
        ("b", "s0=2 s1=3 out=1 twin=1"),
    ] {
        sim.end_with(worker, "t", Outcome::Succeeded, |receipt| {
            receipt.resumed_from = handed;
            receipt.files = Artifacts::Listed(files(made));
        });
    }
    let Artifacts::Listed(made) = sim.whole_receipts().pop().unwrap().files else {
        panic!("a short list was stored by itself");
    };
    assert_eq!(words(&made), "node-1/out=1 out=0 s0=3 s1=3 twin=1");
}

#[test]
fn last_saves_that_may_be_of_different_steps_are_not_kept() {
    let cases = [
        (Some(59), Some(58), "s0=2 s1=2"),
        (Some(20), Some(30), "s0=2 s1=2"),
        (Some(59), Some(30), "s0=1 s1=1"),
        (Some(20), None, "s0=1 s1=1"),
    ];
    for (first, second, kept) in cases {
        let mut sim = running("checkpoint_every: 1m");
        sim.save_round("a", 1, "s0=1");
        sim.save_round("b", 1, "s1=1");
        sim.leave("a", "s0=2", first);
        sim.leave("b", "s1=2", second);
        assert_eq!(sim.checkpoint(), kept, "{first:?} {second:?}");
    }
}

#[test]
fn the_survivors_folder_alone_is_no_checkpoint() {
    let mut sim = running("checkpoint_every: 1m");
    sim.save_round("a", 1, "s0=1");
    sim.save_round("b", 1, "s1=1");
    sim.leave("a", "s0=2", Some(20));
    sim.advance(LEASE + 1);
    assert_eq!(
        (sim.state("t"), &sim.checkpoint()[..]),
        (UnitState::Pending, "s0=1 s1=1")
    );
}

#[test]
fn where_one_node_has_a_file_and_another_a_folder_the_lowest_counts() {
    let mut sim = running("checkpoint_every: 1m");
    sim.save_round("a", 1, "d=1 e/x=1");
    sim.save_round("b", 1, "d/x=2 e=2 s1=2");
    assert_eq!(sim.checkpoint(), "d=1 e/x=1 s1=2");
}
