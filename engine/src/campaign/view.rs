//! Builds the summary and the full view of a campaign that clients display.

use muster_proto::campaign::view::{
    Commit, Comparison, Gain, Node, Row, Segment, Summary, Trial, View,
};
use muster_proto::campaign::{KeepRule, ROOT, State};
use muster_proto::plan::campaign::Harness;
use muster_proto::text;

use super::move_builder::search_of;
use super::search::stats::{self, Noise, mean};
use super::search::{self, Search, WorkKind};
use super::{Result, brief, context, units};
use crate::JobStorage;
use crate::queue::Job;

/// Returns the key of the candidate that made `version`, or the root's key for a baseline.
pub fn key_of(search: &Search, version: usize) -> String {
    search.versions[version]
        .candidate
        .map_or(ROOT, |index| &search.candidates[index].key)
        .to_owned()
}

/// Returns the status row of the candidate at index `index`.
pub fn row(search: &Search, index: usize) -> Row {
    let candidate = &search.candidates[index];
    Row {
        key: candidate.key.clone(),
        state: candidate.state,
        score: candidate.score,
        reason: candidate.reason.clone(),
    }
}

/// Returns the summary of a campaign that is part of its job's status.
pub fn summary(search: &Search) -> Summary {
    let measured = |version: usize| {
        search.versions[version]
            .reference
            .and(search.score(version))
    };
    Summary {
        metric: search.rules.metric.clone(),
        baseline: measured(search.segment().baseline),
        best: measured(search.trunk),
        promotions: search.promotions,
        stop_reason: search.stop,
        blocked: search.blocked().cloned(),
        self_measured: !search.segment().harness.has_score,
        spent: search.cost.spent,
        candidates: (0..search.candidates.len())
            .map(|index| row(search, index))
            .collect(),
    }
}

/// Returns the commands that the campaign is waiting for a person to run.
pub fn awaited_commands(search: &Search, job: &str) -> Vec<String> {
    let mut commands = Vec::new();
    if search.waits_for_approval() {
        commands.push(format!("muster campaign decide {job} approve|discard"));
    } else if search.waits_for_direction() {
        commands.push(format!(
            "muster campaign decide {job} approve [--message DIRECTION]"
        ));
    }
    for &index in &search.active_candidates {
        let key = &search.candidates[index].key;
        if search.candidates[index].is_undecided {
            commands.push(format!(
                "muster campaign decide {job} {key} keep|discard|more"
            ));
        } else if search.waits_for_dispatch(index) {
            commands.push(format!("muster campaign dispatch {job} {key}"));
        }
    }
    commands
}

/// Returns every command that the campaign would take now, with those that it waits for first.
fn next_commands(search: &Search, job: &str) -> Vec<String> {
    let mut verbs = Vec::new();
    if search.stop.is_none() {
        for (index, candidate) in search.candidates.iter().enumerate() {
            if !search.is_idea(index) || candidate.children > 0 {
                continue;
            }
            let key = &candidate.key;
            if search.segment().harness.has_proposer {
                verbs.push(format!("dispatch {job} {key}"));
            } else {
                verbs.push(format!("add {job} DIR --idea {key}"));
            }
        }
        verbs.push(format!("add {job} DIR"));
        verbs.push(format!("idea {job} TEXT [--parent KEY]"));
        verbs.push(format!("rebaseline {job}"));
    }
    if !search.ended {
        verbs.push(format!("note {job} TEXT"));
        verbs.push(format!("prune {job} KEY --reason TEXT"));
        verbs.push(format!("stop {job}"));
    }
    verbs.push(format!("checkout {job} DIR"));
    verbs.push(format!("report {job}"));
    if search.promotions > 0 {
        verbs.push(format!("branch {job}"));
    }

    let mut commands = Vec::new();
    if search.blocked().is_some() {
        commands.push(format!("muster retry {job}"));
    }
    commands.extend(awaited_commands(search, job));
    commands.extend(verbs.iter().map(|verb| format!("muster campaign {verb}")));
    commands
}

fn compare(search: &Search, trials: [&[usize]; 2], noise: Option<Noise>) -> Option<Comparison> {
    let sides = Some(trials.map(|trials| search.values(trials)))
        .filter(|sides| sides.iter().all(|it| !it.is_empty()))?;
    let baseline = mean(&sides[0]);
    let trunk = mean(&sides[1]);
    let runs = sides.each_ref().map(Vec::len);
    let ci95 = if search.follows_version_1() {
        noise.unwrap_or_else(|| Noise::pooled(sides)).ci95(runs)
    } else {
        stats::welch_ci95(&sides[0], &sides[1])
    };
    let ci95 = ci95.filter(|_| trials[0] != trials[1]);
    Some(Comparison {
        baseline,
        trunk,
        runs,
        gain: Gain {
            mean: search.gain(trunk, baseline),
            ci95,
        },
    })
}

fn segment(search: &Search, recorded: &search::Segment) -> Segment {
    let versions = [recorded.baseline, recorded.trunk].map(|version| &search.versions[version]);
    Segment {
        why: recorded.why.clone(),
        harness: recorded.harness.harness,
        code: versions[0].code,
        gpu: recorded.gpu.clone(),
        sigma: (recorded.noise.degrees_of_freedom > 0).then_some(recorded.noise.sigma),
        noise_floor: recorded.floor,
        scores: compare(
            search,
            versions.map(|version| {
                if version.repeats.is_empty() {
                    &version.screens[..]
                } else {
                    &version.repeats
                }
            }),
            Some(recorded.noise),
        ),
        secondary: search.secondary_means(&versions[0].repeats),
        held_out: compare(search, versions.map(|version| &version.held_out[..]), None),
    }
}

fn caveats(search: &Search) -> Vec<String> {
    let has_gain = search.promotions > 0;
    let is_confirmed = search.rules.keep == KeepRule::Confirmed;
    let all = [
        (
            !search.segment().harness.has_score,
            "The result is self-measured: code that a candidate may edit prints the metric. A `score` command would take that out of its hands.",
        ),
        (
            search.seed_affects_score() == Some(false),
            "The seed was not seen to matter, so the program may ignore MUSTER_SEED. If so, its gains hold for its own seed alone.",
        ),
        (
            has_gain && is_confirmed,
            "A promotion vouches for its batch of changes, not for each change in it.",
        ),
        (
            has_gain && is_confirmed,
            "The trunk's score is from the runs that confirmed it, so it may be a little flattering.",
        ),
        (
            has_gain && !is_confirmed,
            "This keep rule does not test a gain on fresh seeds, so part or all of it may be luck.",
        ),
        (
            search.counts_shared_trials(),
            "Some trials shared their GPU with other work. No sharing was seen to change a score by more than 5%, so they count.",
        ),
        (
            (0..search.candidates.len())
                .any(|index| search.is_idea(index) && search.candidates[index].redoes.is_some()),
            "A change that was a gain on older code conflicts with the head, and has not been made again. It is a pending idea in the tree.",
        ),
        (
            search.segments.len() > 1,
            "It has several segments, and scores compare only within one.",
        ),
    ];
    all.into_iter()
        .filter(|(holds, _)| *holds)
        .map(|(_, text)| text.to_owned())
        .chain(caveats_on_roles(search))
        .collect()
}

/// Warns of spending that a budget could not count, and of a director that has failed.
fn caveats_on_roles(search: &Search) -> Vec<String> {
    let budget = search.rules.budget;
    let reports = search.reports;
    let spent = search.cost.spent;
    let mut caveats = Vec::new();
    for (what, silent, matters) in [
        (
            "tokens",
            reports.without_tokens,
            budget.tokens.is_some() || spent.tokens.is_some(),
        ),
        (
            "cost",
            reports.without_cost,
            budget.cost.is_some() || spent.cost.is_some(),
        ),
    ] {
        if silent > 0 && matters {
            caveats.push(format!(
                "{silent} of its roles' {} reported no {what}, so more may have been spent than is shown or limited.",
                text::count(reports.count, "turn")
            ));
        }
    }
    if let Some(why) = &search.director.last_failure {
        caveats.push(format!(
            "The director failed in {}, after which the proposer chose for itself. Last: {why}",
            text::count(search.director.failures, "turn")
        ));
    }
    caveats
}

fn node(search: &Search, index: usize, lessons: Vec<String>) -> Node {
    let candidate = &search.candidates[index];
    let version = search.candidates[index]
        .version
        .map(|version| &search.versions[version]);
    Node {
        row: row(search, index),
        parent: candidate
            .parent
            .map(|parent| search.candidates[parent].key.clone()),
        hypothesis: candidate.hypothesis.clone(),
        lessons,
        closed: candidate.state == State::Pruned || search.is_closed(index),
        segment: version.map_or(search.segments.len() - 1, |version| version.segment),
        code: version.map(|version| version.code),
        base: version
            .and_then(|version| version.base)
            .map(|base| search.versions[base].code),
        reference: candidate.reference,
        secondary: search.secondary_means(search.screens_of(index)),
        memory_mib: version
            .iter()
            .flat_map(|version| &version.screens)
            .map(|&trial| search.work_items[trial].run.memory_mib)
            .max()
            .unwrap_or_default(),
    }
}

/// Returns every trial that has a unit in the job.
fn trials(job: &Job, search: &Search) -> Vec<Trial> {
    let mut trials = Vec::new();
    for (number, item) in search.work_items.iter().enumerate() {
        let unit = units::name(search, number);
        if let WorkKind::Trial { purpose, seed, .. } = item.kind
            && job.has_block(&unit)
        {
            trials.push(Trial {
                number,
                unit: format!("{unit}.0"),
                purpose,
                key: key_of(search, item.version),
                segment: search.versions[item.version].segment,
                seed,
                value: item.value,
                run: item.run.clone(),
            });
        }
    }
    trials
}

/// Returns the full view of a campaign: its candidates, trials, verdicts and next commands.
pub fn view(job: &Job, storage: &mut dyn JobStorage) -> Result<View> {
    let search = search_of(job)?;
    let id = job.id.to_string();
    let harness: Harness =
        storage.decode(search.segment().harness.harness, "the campaign's file")?;
    let examples = context::examples(search, &harness, storage, None)?;
    let mut lessons = search.lessons();
    let commit = |version: usize| {
        let state = &search.versions[version];
        Commit {
            key: state.candidate.map(|_| key_of(search, version)),
            code: state.code,
            score: search.score(version),
        }
    };
    Ok(View {
        job: job.id,
        name: job.plan.name.clone(),
        rules: search.rules.clone(),
        ended: search.ended,
        stop_reason: search.stop,
        promotions: search.promotions,
        self_measured: !search.segment().harness.has_score,
        head: commit(search.head),
        trunk: search
            .lineage(search.trunk)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
            .map(commit)
            .collect(),
        segments: search
            .segments
            .iter()
            .map(|item| segment(search, item))
            .collect(),
        lessons: lessons.pop().unwrap_or_default(),
        candidates: lessons
            .into_iter()
            .enumerate()
            .map(|(index, lessons)| node(search, index, lessons))
            .collect(),
        notes: search.notes.clone(),
        trials: trials(job, search),
        verdicts: search.verdicts.clone(),
        cost: search.cost,
        caveats: caveats(search),
        waits: awaited_commands(search, &id),
        brief: brief::write(search, &harness, None, &examples),
        next: next_commands(search, &id),
    })
}
