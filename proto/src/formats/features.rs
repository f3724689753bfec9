//! Features: what a worker or a coordinator can do that an older release cannot.
//!
//! An older release ignores a field that it does not know, and would run the unit as if the field
//! were absent. So each worker names its features when it joins, and gets only units that need no
//! others. Features are text, so that a coordinator also accepts those of a newer worker.

use std::collections::BTreeSet;

use crate::formats::campaign::{Harness, Rules};
use crate::formats::plan::Spec;
use crate::formats::role::{Agent, Assignment, Task};

/// The feature of a coordinator that can hand a checkpoint to new code.
pub const KEEP_CHECKPOINT: &str = "retry --keep-checkpoint";

/// The feature of a coordinator that can retry a unit without its checkpoint.
pub const DROP_CHECKPOINT: &str = "retry --drop-checkpoint";

/// The feature of a coordinator that can pass a person's answer on to a director.
pub const RETRY_MESSAGE: &str = "retry --message";

/// The feature of a coordinator that can search its jobs.
pub const SEARCH_JOBS: &str = "muster jobs";

/// The feature of a coordinator that can report who has used the pool.
pub const USAGE: &str = "muster usage";

/// The feature of a coordinator that can say who has each GPU.
pub const TOP: &str = "muster top";

/// The feature of a coordinator that calls the owner of a unit which does not use its GPU.
pub const IDLE_GPU: &str = "attention.idle_gpu";

/// The feature of a coordinator that can find the attempts that made a file.
pub const SEARCH_FILES: &str = "muster which";

/// The feature of a coordinator that lets a unit need those of another job. Workers need none for that.
pub const NEEDS_OTHER_JOBS: &str = "needs in other jobs";

/// The feature of a coordinator that can add cells to a matrix.
pub const EXTEND: &str = "muster extend";

/// The feature of a coordinator that can drive a search. Its cells need nothing new of a worker.
pub const SEARCH: &str = "search";

/// The feature of a coordinator and a worker that have channels, for `shell`, `attach` and `exec`.
pub const INTERACTIVE: &str = "interactive";

/// The feature of a coordinator whose tokens and invites can expire.
pub const EXPIRES: &str = "--expires";

/// The feature of a coordinator that can list its invites.
pub const LIST_INVITES: &str = "invite --list";

/// The feature of a coordinator that can forget a worker.
pub const FORGET_WORKERS: &str = "workers forget";

/// The feature of a coordinator that can say what takes the space on the pool's disks.
pub const DISK: &str = "muster disk";

/// The feature of a coordinator that can drop the artifacts of old jobs.
pub const GC_OLDER_THAN: &str = "gc --older-than";

/// The feature of a coordinator that keeps people's own secrets. A worker that can receive them names a key.
pub const PERSONAL_SECRETS: &str = "muster secret";

/// The feature of a coordinator that can get workers from Slurm.
pub const SLURM: &str = "muster slurm";

/// The feature of a coordinator that keeps quotas.
pub const QUOTAS: &str = "muster quota";

/// The feature of a coordinator that can pre-empt units. To a worker, that is an ordinary hand-back.
pub const PREEMPTIBLE: &str = "preemptible";

/// The feature of a coordinator that stores data sets, and of a worker that can fetch them.
pub const STORED_DATA: &str = "muster data";

const SPENDING_BUDGET: &str = "a campaign's budget of tokens or cost";
const DIRECT: &str = "direct";

/// Says whether a campaign's rules need a feature.
type IsInRules = fn(&Rules) -> bool;

/// The features that a campaign's rules can need of the coordinator. Those that the user wrote come first.
const OF_RULES: &[(&str, IsInRules)] = &[
    (SPENDING_BUDGET, |rules| rules.budget.limits_spending()),
    ("metric.secondary", |rules| !rules.secondary.is_empty()),
    ("min_gain", |rules| rules.min_gain.is_some()),
    ("repairs", |rules| rules.repairs > 0),
    ("version 2 of a campaign's rules", |rules| {
        rules.version >= 2
    }),
];

/// Says whether a unit needs a feature.
type IsNeeded = fn(&Spec) -> bool;

/// The features that a unit can need. Each is named after what the user writes in a plan.
const OF_UNITS: &[(&str, IsNeeded)] = &[
    (SPENDING_BUDGET, |spec| {
        spec.role.as_ref().is_some_and(|role| role.has_budget)
    }),
    ("capture", |spec| !spec.capture),
    ("checkpoint", |spec| spec.checkpoint.is_some()),
    (DIRECT, |spec| {
        spec.role
            .as_ref()
            .is_some_and(|role| role.task == Task::Direct)
    }),
    ("director", |spec| {
        spec.role
            .as_ref()
            .is_some_and(|role| role.task == Task::DirectGraph)
    }),
    ("grace", |spec| spec.grace_ms.is_some()),
    ("image", |spec| spec.image.is_some()),
    (INTERACTIVE, |spec| spec.interactive),
    ("metrics with named groups", |spec| {
        spec.metrics
            .values()
            .any(|pattern| needs_named_groups(pattern))
    }),
    ("nodes", |spec| spec.ask.is_multi_node()),
    ("price", |spec| {
        spec.role.as_ref().is_some_and(|role| role.price.is_some())
    }),
    ("propose with a url", |spec| {
        spec.role.as_ref().is_some_and(|role| {
            role.task == Task::Propose && matches!(role.agent, Agent::Endpoint(_))
        })
    }),
    (STORED_DATA, |spec| !spec.ask.stored_data.is_empty()),
    ("strict", |spec| spec.strict),
    ("summary", |spec| !spec.summary.is_empty()),
    (".inf and .nan in a W&B sweep", |spec| {
        spec.wandb
            .as_ref()
            .is_some_and(|it| !it.non_finite.is_empty())
    }),
];

/// An older worker takes the first group as the value, whatever its name is.
fn needs_named_groups(pattern: &str) -> bool {
    let has_earlier_group = |(before, _): (&str, &str)| before.matches('(').count() > 1;
    pattern.contains("<step>") || pattern.split_once("<value>").is_some_and(has_earlier_group)
}

/// The features of this release's workers.
pub fn of_worker() -> BTreeSet<String> {
    OF_UNITS.iter().map(|(name, _)| name.to_string()).collect()
}

/// The features of this release's coordinator.
pub fn of_coordinator() -> BTreeSet<String> {
    let mut features = of_worker();
    features.extend([KEEP_CHECKPOINT, DROP_CHECKPOINT, RETRY_MESSAGE].map(str::to_owned));
    features.extend([USAGE, TOP, IDLE_GPU].map(str::to_owned));
    features.extend([SEARCH_JOBS, SEARCH_FILES, NEEDS_OTHER_JOBS, EXTEND].map(str::to_owned));
    features.insert(SEARCH.to_owned());
    features.insert(SLURM.to_owned());
    features
        .extend([EXPIRES, LIST_INVITES, FORGET_WORKERS, DISK, GC_OLDER_THAN].map(str::to_owned));
    features.insert(PERSONAL_SECRETS.to_owned());
    features.extend([QUOTAS, PREEMPTIBLE].map(str::to_owned));
    features.extend(OF_RULES.iter().map(|(name, _)| name.to_string()));
    features
}

/// The features that a coordinator needs to follow these rules of a campaign.
pub fn needed_by_rules(rules: &Rules) -> impl Iterator<Item = &'static str> {
    OF_RULES
        .iter()
        .filter(|(_, is_needed)| is_needed(rules))
        .map(|(name, _)| *name)
}

/// The features that a coordinator needs to run the units of this harness.
pub fn needed_by_harness(harness: &Harness) -> Vec<&'static str> {
    let mut needed: Vec<_> = harness.specs().flat_map(needed_of_coordinator).collect();
    for (task, role) in [
        (Task::Propose, &harness.propose),
        (Task::Direct, &harness.direct),
    ] {
        if let Some(role) = role {
            let assignment = Assignment::new(task, role.agent.clone(), String::new());
            needed.extend(needed_by(&role.spec_for(assignment)));
        }
    }
    needed
}

/// The features that a coordinator needs to take a unit with this spec.
pub fn needed_of_coordinator(spec: &Spec) -> impl Iterator<Item = &'static str> {
    needed_by(spec).chain(spec.preemptible.then_some(PREEMPTIBLE))
}

/// The features that a unit with this spec needs.
pub fn needed_by(spec: &Spec) -> impl Iterator<Item = &'static str> {
    OF_UNITS
        .iter()
        .filter(|(_, is_needed)| is_needed(spec))
        .map(|(name, _)| *name)
}
