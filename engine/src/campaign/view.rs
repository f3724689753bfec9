//! Builds the summary and the full view of a campaign that clients display.

use muster_proto::campaign::view::{
    Commit, Comparison, Gain, Node, Row, Segment, Summary, Trial, View,
};
use muster_proto::campaign::{KeepRule, ROOT, State};
use muster_proto::plan::campaign::Harness;

use super::move_builder::search_of;
use super::search::stats::{Noise, mean};
use super::search::{self, Search, Task};
use super::{Result, brief, units};
use crate::JobStorage;
use crate::queue::Job;

/// Returns the key of the candidate that made `version`, or the root's key for a baseline.
pub fn key_of(search: &Search, version: usize) -> String {
    search.versions[version]
        .candidate
        .map_or(ROOT, |at| &search.candidates[at].key)
        .to_owned()
}

/// Returns the status row of the candidate at index `at`.
pub fn row(search: &Search, at: usize) -> Row {
    let it = &search.candidates[at];
    Row {
        key: it.key.clone(),
        state: it.state,
        score: it.score,
        reason: it.reason.clone(),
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
        self_measured: !search.segment().rig.has_score,
        candidates: (0..search.candidates.len())
            .map(|at| row(search, at))
            .collect(),
    }
}

/// Returns the commands that the campaign is waiting for a person to run.
pub fn waits(search: &Search, job: &str) -> Vec<String> {
    let of_candidate = |&at: &usize| match &search.candidates[at] {
        it if it.is_undecided => Some(format!(
            "muster campaign decide {job} {} keep|discard|more",
            it.key
        )),
        it => search
            .waits_for_dispatch(at)
            .then(|| format!("muster campaign dispatch {job} {}", it.key)),
    };
    let own = [
        (search.waits_for_approval(), "approve|discard"),
        (
            search.waits_for_direction(),
            "approve [--message DIRECTION]",
        ),
    ];
    let own = own
        .into_iter()
        .filter(|(waits, _)| *waits)
        .take(1)
        .map(|(_, choices)| format!("muster campaign decide {job} {choices}"));
    own.chain(search.active.iter().filter_map(of_candidate))
        .collect()
}

fn next(search: &Search, job: &str) -> Vec<String> {
    let can_dispatch = |at: &usize| search.is_idea(*at) && search.candidates[*at].children == 0;
    let how = |key| {
        if search.segment().rig.has_proposer {
            format!("dispatch {job} {key}")
        } else {
            format!("add {job} DIR --idea {key}")
        }
    };
    let ideas = (0..search.candidates.len())
        .filter(can_dispatch)
        .map(|at| how(&search.candidates[at].key));
    let growing = ideas
        .chain([
            format!("add {job} DIR"),
            format!("idea {job} TEXT [--parent KEY]"),
            format!("rebaseline {job}"),
        ])
        .filter(|_| search.stop.is_none());
    let open = [
        format!("note {job} TEXT"),
        format!("prune {job} KEY --reason TEXT"),
        format!("stop {job}"),
    ]
    .into_iter()
    .filter(|_| !search.ended);
    let always = [format!("checkout {job} DIR"), format!("report {job}")]
        .into_iter()
        .chain((search.promotions > 0).then(|| format!("branch {job}")));
    let own = growing
        .chain(open)
        .chain(always)
        .map(|verb| format!("muster campaign {verb}"));
    search
        .blocked()
        .map(|_| format!("muster retry {job}"))
        .into_iter()
        .chain(waits(search, job))
        .chain(own)
        .collect()
}

fn compare(search: &Search, trials: [&[usize]; 2], noise: Option<Noise>) -> Option<Comparison> {
    let sides = Some(trials.map(|trials| search.values(trials)))
        .filter(|sides| sides.iter().all(|it| !it.is_empty()))?;
    let [baseline, trunk] = sides.each_ref().map(|values| mean(values));
    let runs = sides.each_ref().map(Vec::len);
    let ci95 = noise
        .unwrap_or_else(|| Noise::pooled(sides))
        .ci95(runs)
        .filter(|_| trials[0] != trials[1]);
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

fn segment(search: &Search, it: &search::Segment) -> Segment {
    let versions = [it.baseline, it.trunk].map(|version| &search.versions[version]);
    Segment {
        why: it.why.clone(),
        harness: it.rig.harness,
        code: versions[0].code,
        gpu: it.gpu.clone(),
        sigma: (it.noise.freedom > 0).then_some(it.noise.sigma),
        noise_floor: it.floor,
        scores: compare(
            search,
            versions.map(|it| {
                if it.repeats.is_empty() {
                    &it.screens[..]
                } else {
                    &it.repeats
                }
            }),
            Some(it.noise),
        ),
        held_out: compare(search, versions.map(|it| &it.held_out[..]), None),
    }
}

fn caveats(search: &Search) -> Vec<String> {
    let has_gain = search.promotions > 0;
    let is_confirmed = search.rules.keep == KeepRule::Confirmed;
    let all = [
        (
            !search.segment().rig.has_score,
            "The result is self-measured: code that a candidate may edit prints the metric. A `score` command would take that out of its hands.",
        ),
        (
            search.is_seed_seen_to_matter() == Some(false),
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
            search.segments.len() > 1,
            "It has several segments, and scores compare only within one.",
        ),
    ];
    all.into_iter()
        .filter(|(holds, _)| *holds)
        .map(|(_, text)| text.to_owned())
        .collect()
}

fn node(search: &Search, at: usize, lessons: Vec<String>) -> Node {
    let it = &search.candidates[at];
    let version = search.candidates[at]
        .version
        .map(|version| &search.versions[version]);
    Node {
        row: row(search, at),
        parent: it
            .parent
            .map(|parent| search.candidates[parent].key.clone()),
        hypothesis: it.hypothesis.clone(),
        lessons,
        closed: it.state == State::Pruned || search.is_closed(at),
        segment: version.map_or(search.segments.len() - 1, |it| it.segment),
        code: version.map(|it| it.code),
        base: version
            .and_then(|it| it.base)
            .map(|base| search.versions[base].code),
        reference: it.reference,
        memory_mib: version
            .iter()
            .flat_map(|it| &it.screens)
            .map(|&trial| search.works[trial].run.memory_mib)
            .max()
            .unwrap_or_default(),
    }
}

/// Returns the full view of a campaign: its candidates, trials, verdicts and next commands.
pub fn view(job: &Job, storage: &mut dyn JobStorage) -> Result<View> {
    let search = search_of(job)?;
    let id = job.id.to_string();
    let (harness, mut lessons): (Harness, _) = (
        storage.decode(search.segment().rig.harness, "the campaign's file")?,
        search.lessons(),
    );
    let commit = |version: usize| {
        let it = &search.versions[version];
        Commit {
            key: it.candidate.map(|_| key_of(search, version)),
            code: it.code,
            score: search.score(version),
        }
    };
    let trial = |(number, it): (usize, &search::Work)| {
        let Task::Trial { purpose, seed, .. } = it.task else {
            return None;
        };
        let unit = units::name(search, number);
        let key = key_of(search, it.version);
        let segment = search.versions[it.version].segment;
        job.has_block(&unit).then(|| Trial {
            number,
            unit: format!("{unit}.0"),
            purpose,
            key,
            segment,
            seed,
            value: it.value,
            run: it.run.clone(),
        })
    };
    Ok(View {
        job: job.id,
        name: job.plan.name.clone(),
        rules: search.rules.clone(),
        ended: search.ended,
        stop_reason: search.stop,
        promotions: search.promotions,
        self_measured: !search.segment().rig.has_score,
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
            .map(|it| segment(search, it))
            .collect(),
        lessons: lessons.pop().unwrap_or_default(),
        candidates: lessons
            .into_iter()
            .enumerate()
            .map(|(at, lessons)| node(search, at, lessons))
            .collect(),
        notes: search.notes.clone(),
        trials: search.works.iter().enumerate().filter_map(trial).collect(),
        verdicts: search.verdicts.clone(),
        cost: search.cost,
        caveats: caveats(search),
        waits: waits(search, &id),
        brief: brief::write(search, &harness, None),
        next: next(search, &id),
    })
}
