//! A campaign's harness as the pool stores it: the commands that measure a candidate, and the files
//! that a candidate may change.

use serde::{Deserialize, Serialize};

use crate::Hash;
use crate::formats::is_default;
use crate::formats::plan::{Axis, Cells, Params, Plan, Spec, globs};
use crate::formats::role::Role;

/// The variables that a trial's seed is given in.
pub const SEED_VARIABLES: [&str; 2] = ["MUSTER_SEED", "AR_SEED"];
/// The metric in which a trial may report the peak of its GPU memory.
pub const MEMORY_METRIC: &str = "peak_vram_mb";

/// The commands that measure and propose a campaign's candidates, and the files that they may
/// touch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Harness {
    /// The plan fields of the campaign's file. It has no units.
    pub plan: Plan,
    /// The unit that runs one trial.
    pub evaluate: Spec,
    /// The unit that grades what `evaluate` made, in a copy of the baseline's code.
    pub score: Option<Spec>,
    /// The unit that must pass before a candidate's first trial.
    pub checks: Option<Spec>,
    /// The unit that measures code on the held-out files, at a promotion.
    pub holdout: Option<Spec>,
    /// The agent that writes candidates. Without one, they must be added.
    pub propose: Option<Role>,
    /// The agent that chooses which ideas the proposer writes. Without one, the proposer chooses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub direct: Option<Role>,
    /// Globs of the files that are split from the snapshot, and that only `holdout` gets.
    pub held_out: Vec<String>,
    /// Globs of the files that no candidate may change.
    pub protected: Vec<String>,
    /// Globs of the only files that a candidate may change. None listed means all.
    pub editable: Vec<String>,
    /// Globs of the files that `evaluate` must write.
    pub required_outputs: Vec<String>,
    /// What is added to the proposer's brief. As read it is a file's name, and as stored that
    /// file's text.
    pub instructions: String,
    /// The tree of the held-out files. This field and those below are filled in where the snapshot
    /// is taken.
    pub held_out_files: Option<Hash>,
    /// The paths of the campaign's file and of its instructions, which no candidate may change.
    pub own_files: Vec<String>,
    /// Lessons from other tools' logs.
    pub history: Vec<String>,
    /// The path of the campaign's file.
    pub file: Option<String>,
    /// The git commit that its folder was on.
    pub commit: Option<String>,
}

/// The one cell of a trial.
pub fn trial_cells(candidate: &str, purpose: &str, seed: u64) -> Cells {
    let axis = |(key, value): (&str, String)| Axis::single(key.to_owned(), vec![value]);
    Cells {
        axes: [
            ("candidate", candidate.to_owned()),
            ("purpose", purpose.to_owned()),
            ("seed", seed.to_string()),
        ]
        .map(axis)
        .into(),
    }
}

/// What the search must know of a segment's harness.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HarnessSummary {
    /// The hash of the stored [`crate::formats::campaign::Harness`].
    pub harness: Hash,
    /// How many GPUs one trial takes.
    pub gpus: u32,
    /// Whether an agent proposes candidates. Otherwise they must be added.
    pub has_proposer: bool,
    /// Whether an agent chooses the ideas that the proposer writes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_director: bool,
    /// Whether `checks` runs before a candidate's first trial.
    pub has_checks: bool,
    /// Whether a separate `score` command grades what a trial made.
    pub has_score: bool,
    /// Whether a promotion is also measured on held-out files.
    pub has_holdout: bool,
    /// Whether the harness names files that each trial must write.
    pub requires_outputs: bool,
}

impl Harness {
    /// Makes a harness that has nothing but its plan fields and the unit of a trial.
    pub(crate) fn new(plan: Plan, evaluate: Spec) -> Harness {
        Harness {
            plan,
            evaluate,
            score: None,
            checks: None,
            holdout: None,
            propose: None,
            direct: None,
            held_out: Vec::new(),
            protected: Vec::new(),
            editable: Vec::new(),
            required_outputs: Vec::new(),
            instructions: String::new(),
            held_out_files: None,
            own_files: Vec::new(),
            history: Vec::new(),
            file: None,
            commit: None,
        }
    }

    /// What the search must know of this harness. `hash` is that of its stored form.
    pub fn summary(&self, hash: Hash) -> HarnessSummary {
        HarnessSummary {
            harness: hash,
            gpus: self.evaluate.ask.gpus,
            has_proposer: self.propose.is_some(),
            has_director: self.direct.is_some(),
            has_checks: self.checks.is_some(),
            has_score: self.score.is_some(),
            has_holdout: self.holdout.is_some(),
            requires_outputs: !self.required_outputs.is_empty(),
        }
    }

    /// The settings of every kind of unit that the harness runs, those of its roles included.
    pub fn specs(&self) -> impl Iterator<Item = &Spec> {
        [&self.score, &self.checks, &self.holdout]
            .into_iter()
            .flatten()
            .chain([&self.evaluate])
            .chain(
                self.propose
                    .iter()
                    .chain(&self.direct)
                    .map(|role| &role.spec),
            )
    }

    /// Gives a test of whether a path is one that each trial writes. Such a file is left out of all
    /// code, where an old one would stand in for the new.
    pub fn is_output(&self) -> impl Fn(&str) -> bool + use<> {
        let named = self
            .evaluate
            .outputs
            .iter()
            .filter(|glob| !glob.contains(['*', '?', '[', '{']));
        matcher(
            &named
                .chain(&self.required_outputs)
                .cloned()
                .collect::<Vec<_>>(),
        )
    }

    /// Globs of the files that a proposer has but may not change, whatever `editable` says.
    pub fn protected_globs(&self) -> Vec<String> {
        let own_files = self.own_files.iter().map(|path| globset::escape(path));
        self.protected.iter().cloned().chain(own_files).collect()
    }

    /// Gives a test of whether a path is one that no candidate may change.
    pub fn is_protected(&self) -> impl Fn(&str) -> bool {
        let protected = matcher(&[&self.protected[..], &self.held_out].concat());
        let editable = matcher(&self.editable);
        move |path| {
            protected(path)
                || self.own_files.iter().any(|own| own == path)
                || !(self.editable.is_empty() || editable(path))
        }
    }
}

/// Gives a test of whether a path matches one of `patterns`. They must have been checked, since a
/// bad glob makes it match nothing.
pub fn matcher(patterns: &[String]) -> impl Fn(&str) -> bool + use<> {
    let set = globs(patterns, &Params::new()).unwrap_or_default();
    move |path| set.is_match(path)
}
