//! Test helpers: a file store in memory, and the scripted outputs of units. The simulation uses them too.

use std::collections::{BTreeMap, HashMap};

use muster_engine::queue::JobUpdate;
use muster_engine::{JobStorage, campaign, study};
use muster_proto::files::{Artifacts, File, Tree, to_json};
use muster_proto::ledger::{Entry, Event};
use muster_proto::plan::{self, Plan, document, roles::Roles};
use muster_proto::receipt::{Metric, Outcome, Receipt};
use muster_proto::role::Task::{self, *};
use muster_proto::wire::Grant;
use muster_proto::{Hash, Refusal, Timestamp};
use serde_json::json;

pub const ROLES: &str = "
roles:
  default: {run: a}
  reviewer: {run: a}
  critic: &two [{model: a, run: a}, {model: b, run: b}]
  blind: *two
experiment: {run: 'true', matrix: {seed: [0, 1]}}";
pub const PLAN: &str =
    "---\nhypothesis: h\nsuccess_criteria: [{metric: acc, op: '>=', threshold: 0.9}]\n---\n";

#[derive(Default)]
pub struct Store {
    blobs: HashMap<Hash, Vec<u8>>,
    pub receipts: HashMap<u64, Receipt>,
    pub faults: Vec<String>,
    read: usize,
}

impl JobStorage for Store {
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
        self.put(
            Tree {
                files,
                ..Tree::default()
            }
            .encode(),
        )
    }

    pub fn files(&self, tree: Hash) -> Files {
        let text = |file: File| {
            (
                file.path.to_string(),
                String::from_utf8(self.blobs[&file.sha256].clone()).unwrap(),
            )
        };
        Tree::decode(&self.blobs[&tree])
            .unwrap()
            .files
            .into_iter()
            .map(text)
            .collect()
    }

    pub fn start_study(&mut self, max_cycles: u32, now: Timestamp) -> (Plan, JobUpdate) {
        let roles = to_json(
            &Roles::read(&document::parse(ROLES.as_bytes(), false).unwrap())
                .unwrap()
                .0,
        );
        let idea = Some(self.put("---\nconstraints: [no test data]\n---\nan idea".into()));
        let roles = Some(self.put(roles));
        let start = muster_proto::study::Start {
            name: "s".into(),
            idea,
            roles,
            max_cycles: Some(max_cycles),
            ..Default::default()
        };
        study::start(self, now, &start).unwrap()
    }

    pub fn start_campaign(&mut self, file: &str, now: Timestamp) -> (Plan, JobUpdate) {
        let (rules, harness, _) =
            plan::campaign::read(&document::parse(file.as_bytes(), false).unwrap(), "c").unwrap();
        let harness = self.put(to_json(&harness));
        let code = self.put_tree(&files([("x", "0")]));
        let start = muster_proto::campaign::view::Start {
            rules,
            harness,
            code,
            folder: None,
            shell: None,
        };
        campaign::start(self, now, &start).unwrap()
    }

    pub fn catch_up(&mut self, lines: &[Vec<u8>]) {
        for line in &lines[std::mem::replace(&mut self.read, lines.len())..] {
            if let Entry {
                seq,
                event: Event::Receipt { receipt, .. },
                ..
            } = serde_json::from_slice(line).unwrap()
            {
                self.receipts.insert(seq, *receipt);
            }
        }
    }
}

pub fn files<const N: usize>(files: [(&str, &str); N]) -> Files {
    files
        .into_iter()
        .map(|(path, text)| (path.to_owned(), text.to_owned()))
        .collect()
}

/// What a unit leaves.
#[derive(Clone, Default)]
pub struct UnitOutput {
    pub fails: bool,
    pub files: Files,
    pub metrics: Vec<(&'static str, f64)>,
}

impl UnitOutput {
    /// What a study's unit leaves if all goes well. `nth` tells its code from earlier code.
    pub fn good(task: Option<Task>, stage: &str, nth: usize) -> UnitOutput {
        match task {
            None => UnitOutput::metric("acc", 0.95),
            Some(Draft | Revise | ScaleUp) => UnitOutput::files([("files/plan.md", PLAN)]),
            Some(Implement | Fix | Debug) => {
                UnitOutput::files([("files/code/main.py", &format!("# {task:?} {nth}"))])
            }
            Some(CodeReview) => UnitOutput::answer(
                json!({"blockers": [], "constraints": [{"text": "no test data", "status": "satisfied"}]}),
            ),
            Some(Analyse) => UnitOutput::answer(
                json!({"decision": if stage == "pilot" { "continue" } else { "stop" }, "self_rating": 8}),
            ),
            Some(Critique) => UnitOutput::answer(json!({"verdict": "finish_ok"})),
            Some(BlindReview) => UnitOutput::answer(json!({"rating": 7})),
            Some(_) => UnitOutput::answer(json!({"decision": "approve"})),
        }
    }

    pub fn fill(&self, receipt: &mut Receipt, grant: &Grant, store: &mut Store) {
        receipt.files = Artifacts::Listed(store.put_files(&self.files));
        receipt.metrics = self
            .metrics
            .iter()
            .map(|(name, value)| ((*name).to_owned(), Metric(*value)))
            .collect();
        receipt.params = grant.params.clone();
        receipt.exit_code = Some(self.fails.into());
        receipt.outcome = if self.fails {
            Outcome::Failed
        } else {
            Outcome::Succeeded
        };
    }

    pub fn failure() -> UnitOutput {
        UnitOutput {
            fails: true,
            ..UnitOutput::default()
        }
    }

    pub fn answer(answer: serde_json::Value) -> UnitOutput {
        UnitOutput::files([("answer.json", &answer.to_string())])
    }

    pub fn files<const N: usize>(left: [(&str, &str); N]) -> UnitOutput {
        UnitOutput {
            files: files(left),
            ..UnitOutput::default()
        }
    }

    pub fn metric(name: &'static str, value: f64) -> UnitOutput {
        UnitOutput {
            metrics: vec![(name, value)],
            ..UnitOutput::default()
        }
    }
}
