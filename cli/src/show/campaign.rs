//! Prints what a campaign has found, and its tree of candidates.

use std::io;

use muster_client::Client;
use muster_proto::api::{JobState, JobStatus};
use muster_proto::campaign::view::{Comparison, Node, View};
use muster_proto::campaign::{State, VerdictKind};
use muster_proto::text::{self, figure};

use super::{Table, plain};

fn describe_gain(view: &View, comparison: &Comparison) -> String {
    let interval = comparison.gain.ci95.map_or(String::new(), |half| {
        format!(" ± {} at 95%", super::number(half))
    });
    let [baseline_runs, trunk_runs] = comparison.runs;
    format!(
        "{} went from {} to {}, a gain of {}{interval} ({baseline_runs} and {})",
        view.rules.metric,
        figure(comparison.baseline),
        figure(comparison.trunk),
        super::number(comparison.gain.mean),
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

/// Prints a campaign's findings, what it waits for, and the commands to type next.
pub fn print(client: &Client, status: &JobStatus) -> anyhow::Result<()> {
    let view: View = client.get(&format!("/jobs/{}/campaign", status.job), &[])?;
    outln!()?;
    for line in findings(&view).iter().chain(&view.caveats) {
        outln!("{}", plain(line))?;
    }
    if let Some(campaign) = &status.campaign
        && let Some(why) = &campaign.blocked
    {
        outln!("blocked: {}", plain(why))?;
    }
    if !view.waits.is_empty() {
        for Node { row, .. } in &view.candidates {
            if row.state == State::Running
                && let Some(why) = &row.reason
            {
                outln!("{}: {}", row.key, plain(why))?;
            }
        }
    }
    Ok(outln!("\nnext: {}", next_commands(&view, status))?)
}

fn next_commands(view: &View, status: &JobStatus) -> String {
    let job = status.job;
    if status.state == JobState::Cancelled {
        return format!("muster retry {job}");
    }
    if let Some(retry) = view.next.first()
        && retry.starts_with("muster retry")
    {
        return format!("{retry}; after mending its files, muster campaign rebaseline {job}");
    }
    if !view.waits.is_empty() {
        return view.waits.join("\n      ");
    }
    if status.state == JobState::Blocked {
        return format!("muster events {job} --attention; muster retry {job}");
    }
    let mut next =
        format!("muster campaign tree {job}; muster campaign report {job} -o report.html");
    if view.promotions > 0 {
        next += &format!("; muster campaign branch {job}");
    }
    next
}

/// Returns the candidates with each one's children directly after it.
pub fn in_tree_order(view: &View) -> Vec<&Node> {
    let mut nodes: Vec<&Node> = view.candidates.iter().collect();
    nodes.sort_by_cached_key(|node| {
        let numbers = node
            .row
            .key
            .split('.')
            .map(|part| part.parse().unwrap_or(0));
        numbers.collect::<Vec<u32>>()
    });
    nodes
}

/// Returns the spaces that show how deep in the tree a candidate lies.
pub fn indent(node: &Node) -> String {
    "  ".repeat(node.row.key.matches('.').count())
}

/// Prints the tree of candidates with their scores, and then the lessons.
pub fn print_tree(view: &View) -> io::Result<()> {
    let mut table = Table::new(["key", "state", &view.rules.metric, "hypothesis", "reason"]);
    let score = |value, segment| match view.segments.len() {
        1 => figure(value),
        _ => format!("{} (segment {segment})", figure(value)),
    };
    let baselines = view
        .segments
        .iter()
        .enumerate()
        .filter_map(|(index, segment)| Some(score(segment.scores.as_ref()?.baseline, index)));
    table.row([
        "0".to_owned(),
        String::new(),
        text::some_of(baselines, 3),
        "the baseline".to_owned(),
        String::new(),
    ]);
    for node in in_tree_order(view) {
        let row = &node.row;
        let mut state = row.state.to_string();
        if node.closed && row.state != State::Pruned {
            state += " (exhausted)";
        }
        table.row([
            format!("{}{}", indent(node), row.key),
            state,
            row.score
                .map(|value| score(value, node.segment))
                .unwrap_or_default(),
            text::clip(&node.hypothesis, 60),
            text::clip(row.reason.as_deref().unwrap_or_default(), 90),
        ]);
    }
    table.print()?;
    if !view.lessons.is_empty() {
        outln!("\nlessons, newest first:")?;
    }
    for lesson in &view.lessons {
        outln!("  {}", plain(lesson))?;
    }
    Ok(())
}
