//! Says in sentences what a campaign has found, and what it has spent.

use muster_proto::campaign::view::{Comparison, View};
use muster_proto::campaign::{State, VerdictKind};
use muster_proto::role::Spending;
use muster_proto::text::{self, figure};

fn describe_gain(view: &View, comparison: &Comparison) -> String {
    let interval = comparison.gain.ci95.map_or(String::new(), |half| {
        format!(" ± {} at 95%", text::rounded(half))
    });
    let [baseline_runs, trunk_runs] = comparison.runs;
    format!(
        "{} went from {} to {}, a gain of {}{interval} ({baseline_runs} and {})",
        view.rules.metric,
        figure(comparison.baseline),
        figure(comparison.trunk),
        text::rounded(comparison.gain.mean),
        text::count(trunk_runs, "run")
    )
}

/// Returns a campaign's result in sentences. The newest segment comes first, and in each the held-out score.
pub fn findings(view: &View) -> Vec<String> {
    let mut lines = Vec::new();
    for segment in (0..view.segments.len()).rev() {
        lines.extend(findings_of_segment(view, segment));
    }
    let counts = count_candidates(view);
    if !counts.is_empty() {
        lines.push(format!(
            "Candidates, by the rule `{}`: {counts}.",
            view.rules.keep
        ));
    }
    if let Some(spent) = spending(view.cost.spent) {
        lines.push(format!("Its roles have spent {spent}."));
    }
    let last_test = view.verdicts.iter().rfind(|verdict| {
        matches!(
            verdict.ruling,
            VerdictKind::Promoted | VerdictKind::RolledBack
        )
    });
    if let Some(test) = last_test
        && test.ruling == VerdictKind::RolledBack
    {
        lines.push(format!(
            "The last test rolled back {}: {}.",
            text::some_of(&test.keys, 9),
            test.why
        ));
    }
    if let Some(stop) = view
        .verdicts
        .iter()
        .rfind(|verdict| verdict.ruling == VerdictKind::Stopping)
    {
        let tense = if view.ended { "has ended" } else { "is ending" };
        lines.push(format!("It {tense}: {}.", stop.why));
    }
    lines
}

fn findings_of_segment(view: &View, index: usize) -> Vec<String> {
    let segment = &view.segments[index];
    let metric = &view.rules.metric;
    let has_gain_in = |index| {
        view.candidates
            .iter()
            .any(|node| node.segment == index && node.row.state == State::Promoted)
    };
    let heading = if view.segments.len() > 1 {
        format!("Segment {index} ({}). ", segment.why)
    } else {
        String::new()
    };
    let mut measured = String::from(if view.self_measured {
        "Self-measured"
    } else {
        "Measured"
    });
    if let Some(gpu) = &segment.gpu {
        measured += &format!(" on {gpu}");
    }
    let mut lines = Vec::new();
    if let Some(held_out) = &segment.held_out
        && has_gain_in(index)
    {
        lines.push(format!(
            "{heading}Held out: {}.",
            describe_gain(view, held_out)
        ));
    }
    lines.push(match &segment.scores {
        Some(scores) if has_gain_in(index) => format!("{heading}{measured}: {}.", describe_gain(view, scores)),
        Some(scores) if (0..index).any(has_gain_in) => format!(
            "{heading}No further gain is confirmed. {measured}, with the gains of earlier segments, {metric} is {}.",
            figure(scores.baseline)
        ),
        Some(scores) => format!(
            "{heading}No gain is confirmed. {measured}, the baseline's {metric} is {}.",
            figure(scores.baseline)
        ),
        None => format!("{heading}The baseline has not been measured."),
    });
    lines
}

/// Returns a phrase such as `2 kept, 7 discarded`.
fn count_candidates(view: &View) -> String {
    let mut counts = Vec::new();
    for state in State::ALL.iter() {
        let count = view
            .candidates
            .iter()
            .filter(|node| node.row.state == *state)
            .count();
        if count > 0 {
            counts.push(format!("{count} {state}"));
        }
    }
    text::some_of(counts, 9)
}

/// Returns a phrase on the candidates, the runs and the time that a campaign has spent.
pub fn cost(view: &View) -> String {
    let gpu = if view.cost.gpu_ms > 0 {
        format!(", {:.2} GPU hours", view.cost.gpu_ms as f64 / 3.6e6)
    } else {
        String::new()
    };
    let candidates = text::count(view.cost.candidates, "candidate");
    let runs = text::count(view.cost.runs, "run");
    format!(
        "{candidates}, {runs} of {} in all{gpu}, over {}",
        text::duration(view.cost.run_ms),
        text::duration(view.cost.time_ms)
    )
}

/// Returns a phrase on the tokens and the money in `spent`, unless neither was reported.
pub fn spending(spent: Spending) -> Option<String> {
    let tokens = spent.tokens.map(|tokens| text::count(tokens, "token"));
    let cost = spent.cost.map(|cost| format!("a cost of {}", figure(cost)));
    match (tokens, cost) {
        (Some(tokens), Some(cost)) => Some(format!("{tokens} and {cost}")),
        (tokens, cost) => tokens.or(cost),
    }
}
