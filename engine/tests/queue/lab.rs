//! A pool in memory, on which units are played by the test.

use std::collections::{BTreeMap, HashMap};

use muster_engine::Shelf;
use muster_engine::queue::{Job, Move};
use muster_proto::files::{Artifacts, File, Tree};
use muster_proto::ledger::{Entry, Event};
use muster_proto::receipt::{Metric, Outcome, Receipt};
use muster_proto::wire::Grant;
use muster_proto::{Hash, Refusal, Timestamp};

use crate::sim::*;

#[derive(Default)]
pub struct Store {
    blobs: HashMap<Hash, Vec<u8>>,
    receipts: HashMap<u64, Receipt>,
    pub faults: Vec<String>,
    read: usize,
}

impl Shelf for Store {
    fn get(&self, hash: Hash) -> Result<Vec<u8>, Refusal> {
        Ok(self.blobs[&hash].clone())
    }

    fn put(&mut self, bytes: Vec<u8>) -> Hash {
        let hash = Hash::of(&bytes);
        self.blobs.insert(hash, bytes);
        hash
    }

    fn receipt(&self, event: u64) -> Result<Receipt, Refusal> {
        Ok(self.receipts[&event].clone())
    }

    fn audit(&self) -> Result<Vec<String>, Refusal> {
        Ok(self.faults.clone())
    }
}

pub type Files = BTreeMap<String, String>;

impl Store {
    pub fn put_files(&mut self, files: &Files) -> Vec<File> {
        let file = |(path, text): (&String, &String)| File {
            path: path.parse().unwrap(),
            sha256: self.put(text.clone().into()),
            size: text.len() as u64,
            executable: false,
            bulky: false,
        };
        files.iter().map(file).collect()
    }

    pub fn put_tree(&mut self, files: &Files) -> Hash {
        let files = self.put_files(files);
        self.put(Tree { files, ..Tree::default() }.encode())
    }

    pub fn files(&self, tree: Hash) -> Files {
        let text = |file: File| {
            (file.path.to_string(), String::from_utf8(self.blobs[&file.sha256].clone()).unwrap())
        };
        Tree::decode(&self.blobs[&tree]).unwrap().files.into_iter().map(text).collect()
    }

    pub fn catch_up(&mut self, lines: &[Vec<u8>]) {
        for line in &lines[std::mem::replace(&mut self.read, lines.len())..] {
            if let Entry { seq, event: Event::Receipt { receipt, .. }, .. } =
                serde_json::from_slice(line).unwrap()
            {
                self.receipts.insert(seq, *receipt);
            }
        }
    }
}

pub fn files<const N: usize>(files: [(&str, &str); N]) -> Files {
    files.into_iter().map(|(path, text)| (path.to_owned(), text.to_owned())).collect()
}

/// What a unit leaves.
#[derive(Clone, Default)]
pub struct Left {
    pub fails: bool,
    pub files: Files,
    pub metrics: Vec<(&'static str, f64)>,
}

impl Left {
    pub fn failure() -> Left {
        Left { fails: true, ..Left::default() }
    }

    pub fn answer(answer: serde_json::Value) -> Left {
        Left::files([("answer.json", &answer.to_string())])
    }

    pub fn files<const N: usize>(left: [(&str, &str); N]) -> Left {
        Left { files: files(left), ..Left::default() }
    }

    pub fn metric(name: &'static str, value: f64) -> Left {
        Left { metrics: vec![(name, value)], ..Left::default() }
    }
}

pub struct Lab {
    pub sim: Sim,
    pub store: Store,
}

impl Lab {
    pub fn new(slots: u32) -> Lab {
        Lab { sim: Sim::new([("w", cpus(slots))]), store: Store::default() }
    }

    pub fn job(&self) -> &Job {
        self.sim.queue.job(J1).unwrap()
    }

    pub fn steer<T>(
        &mut self,
        think: impl FnOnce(&Job, &mut dyn Shelf, Timestamp) -> Result<(T, Option<Move>), Refusal>,
    ) -> Result<T, Refusal> {
        self.store.catch_up(&self.sim.lines);
        let job = self.sim.queue.job(J1).unwrap();
        let (from, (answer, next)) =
            (job.steering.as_ref().unwrap().state, think(job, &mut self.store, now(self.sim.clock).wall)?);
        next.map(|next| self.sim.input(|queue| queue.steer(J1, from, next))).transpose().map(|_| answer)
    }

    /// The oldest unit that the worker holds, and its files.
    pub fn next_unit(&mut self) -> Option<(Grant, Files)> {
        self.sim.sync("w");
        let grant = self.sim.workers["w"].held.first()?.0.clone();
        let given = grant.snapshot.map(|tree| self.store.files(tree)).unwrap_or_default();
        Some((grant, given))
    }

    pub fn end(&mut self, grant: &Grant, left: Left) {
        let files = Artifacts::Listed(self.store.put_files(&left.files));
        let metrics = left.metrics.iter().map(|(name, value)| ((*name).to_owned(), Metric(*value))).collect();
        let outcome = if left.fails { Outcome::Failed } else { Outcome::Succeeded };
        self.sim.end_with("w", &grant.unit, outcome, |receipt| {
            (receipt.files, receipt.metrics, receipt.params) = (files, metrics, grant.params.clone())
        });
    }
}
