//! Compares the files in an agent's folder with what its study has recorded.
//!
//! This needs only the study's state and a few stored files, and no pool. A closed study leaves those
//! in its folder, so the same check can be made wherever the folder is.

use std::collections::BTreeMap;

use muster_proto::study::by_hand::{ARTIFACTS, Project, RECEIPTS, Reply, RunReceipt};
use muster_proto::study::{CODE, IDEA, PLAN, RunStatus, SUMMARY, Status};
use muster_proto::{Hash, Refusal};

use crate::JobStorage;
use crate::queue::Job;
use crate::study::Result;
use crate::study::move_builder::read_state;
use crate::study::state::{StepState, Study};

/// The name of a run's summary, both in its `results/` and among its artifacts.
const SUMMARY_FILE: &str = "summary.md";
/// The most problems that are listed for one run.
const MAX_PROBLEMS: usize = 50;

/// A study's record, beside what was found in its folder.
pub struct Evidence<'a> {
    pub study: &'a Study,
    pub storage: &'a dyn JobStorage,
    pub project: &'a Project,
}

/// Returns where the runner's own summary of a step lies, below the folder of artifacts.
pub fn account_path(step: &str) -> String {
    format!("{step}/{SUMMARY_FILE}")
}

/// Returns the stored files that [`verify_folder`] needs, once a study that is driven by hand is closed.
pub fn proof(job: &Job, study: &Study) -> Vec<Hash> {
    if !(study.by_hand && study.closed) {
        return Vec::new();
    }
    let state = job.steering.as_ref().map(|newest| newest.state);
    let results = study.runs.last().map(|run| run.results);
    let receipts = study
        .steps
        .iter()
        .filter_map(|it| study.last_run(&it.step.id)?.receipt);
    state.into_iter().chain(results).chain(receipts).collect()
}

/// Answers `verify-close` without a pool. `storage` has the files of the study's proof, of which
/// `state` is the study's last state. No pool has the code and the plan then, so the folder must.
pub fn verify_folder(
    storage: &dyn JobStorage,
    state: Hash,
    project: &Project,
) -> Result<Reply, Refusal> {
    let study = read_state(storage, state)?;
    let evidence = Evidence {
        study: &study,
        storage,
        project,
    };
    // A study that an earlier release closed knows only the last plan that it took.
    let plan_at_close = study.plan_at_close.or(study.plan);
    let mut problems = Vec::new();
    for name in evidence.changed_since_last_run() {
        // The report quotes the plan of the last run, so an agent may add to `plan.md` until the close.
        if name != PLAN || project.copies.get(PLAN) != plan_at_close.as_ref() {
            problems.push(format!("missing: {name} as the last run had it"));
        }
    }
    evidence.verdict(problems)
}

impl Evidence<'_> {
    /// Returns the reply to `verify-close`. `problems` are those that the caller has found.
    pub fn verdict(&self, mut problems: Vec<String>) -> Result<Reply> {
        if !self.study.closed {
            problems.push("the study is not closed".to_owned());
        }
        problems.extend(
            self.problems()?
                .iter()
                .map(|fault| format!("missing: {fault}")),
        );
        let mut reply = if problems.is_empty() {
            Reply::new("done")
        } else {
            Reply {
                exit: 1,
                ..Reply::new("not_done")
            }
        };
        let changed = self.changed_since_last_run();
        if self.study.closed && !changed.is_empty() {
            let warning = format!(
                "the report describes the last run, and this folder does not have that run's {}",
                changed.join(" and ")
            );
            reply = reply.with("changed", changed).with("warning", warning);
        }
        Ok(reply
            .with("problems", problems)
            .with("study", self.study.summary()))
    }

    /// Returns which of `code/` and `plan.md` differ from what the last run had.
    fn changed_since_last_run(&self) -> Vec<&'static str> {
        let Some(run) = self.study.runs.last() else {
            return Vec::new();
        };
        let mut changed = Vec::new();
        for (name, recorded) in [(CODE, run.code), (PLAN, run.plan.unwrap_or(Hash::ZERO))] {
            // The command of an earlier release hashes neither.
            if self
                .project
                .copies
                .get(name)
                .is_some_and(|found| *found != recorded)
            {
                changed.push(name);
            }
        }
        changed
    }

    /// Returns all that keeps the study from closing, each as the thing that is missing.
    pub fn problems(&self) -> Result<Vec<String>> {
        let mut faults = self.storage.audit()?;
        for state in &self.study.steps {
            if state.step.status == Status::Done && self.study.last_run(&state.step.id).is_some() {
                faults.extend(self.problems_with_run(state)?);
            }
        }
        for (name, hash) in self.copies()? {
            if self.hash_found(&name) != Some(hash) {
                faults.push(format!(
                    "{name} as the study has it, which `muster study sync` restores"
                ));
            }
        }
        for rule in &self.project.unsafe_rules {
            faults.push(format!("settings in .claude without {rule}"));
        }
        Ok(faults)
    }

    fn hash_found(&self, name: &str) -> Option<Hash> {
        let of_report = || Some(Hash::of(self.project.reports.get(name)?.as_bytes()));
        self.project.copies.get(name).copied().or_else(of_report)
    }

    /// Returns the files of the study's making that the folder must have, each with its hash.
    fn copies(&self) -> Result<Vec<(String, Hash)>> {
        let study = self.study;
        let mut copies = Vec::from_iter(study.idea.map(|idea| (IDEA.to_owned(), idea)));
        for StepState { step, .. } in &study.steps {
            if let Some(receipt) = study.last_run(&step.id).and_then(|run| run.receipt) {
                copies.push((format!("{RECEIPTS}/{}.json", step.id), receipt));
            }
        }
        for (name, hash) in &study.reports {
            if !study.self_reports.contains(hash) {
                copies.push((name.clone(), *hash));
            }
        }
        // The command of an earlier release looks at neither the summary nor the final report.
        if !self.project.copies.contains_key(SUMMARY) {
            return Ok(copies);
        }
        if let Some(run) = study.runs.last() {
            let files = self.storage.tree(run.results)?.files;
            let summary = files.iter().find(|file| file.path.as_str() == SUMMARY_FILE);
            copies.extend(summary.map(|file| (SUMMARY.to_owned(), file.sha256)));
        }
        copies.extend(
            study
                .final_report
                .iter()
                .map(|file| (file.path.to_string(), file.sha256)),
        );
        Ok(copies)
    }

    /// Returns what keeps a step's last run, and its folder of artifacts, from counting.
    pub fn problems_with_run(&self, state: &StepState) -> Result<Vec<String>> {
        let step = &state.step.id;
        let is_open = state.progress.argv.is_some();
        let clean_run = self
            .study
            .last_run(step)
            .filter(|run| run.status != RunStatus::Crashed && !is_open);
        let Some(stored) = clean_run.and_then(|run| run.receipt) else {
            return Ok(vec![format!(
                "an `execute-run` of {step} that has ended with exit code 0"
            )]);
        };
        let receipt: RunReceipt = self.storage.decode(stored, "a run's receipt")?;
        let listed: BTreeMap<String, _> = receipt
            .report
            .files
            .iter()
            .map(|file| (format!("{step}/{}", file.path), file))
            .collect();
        let is_account = |path: &str, hash: Hash| {
            path == account_path(step) && state.runners_account == Some(hash)
        };
        let found = &self.project.artifacts;
        let mut problems = Vec::new();
        for (path, &hash) in found {
            if path.starts_with(&format!("{step}/"))
                && !listed.contains_key(path)
                && !is_account(path, hash)
            {
                problems.push(format!(
                    "a receipt of {ARTIFACTS}/{path}, which the run did not leave"
                ));
            }
        }
        for (path, file) in &listed {
            let is_intact = match found.get(path) {
                Some(&hash) => hash == file.sha256 || is_account(path, hash),
                // A bulky file of a run on the pool stays on its worker.
                None => file.bulky && receipt.event.is_some(),
            };
            if !is_intact {
                problems.push(format!("{ARTIFACTS}/{path} as the run left it"));
            }
        }
        problems.truncate(MAX_PROBLEMS);
        Ok(problems)
    }
}
