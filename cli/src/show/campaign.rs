//! A campaign: what it has found, and its tree.

use std::io;

use muster_client::Client;
use muster_proto::api::{JobState, JobStatus};
use muster_proto::campaign::view::{Comparison, Node, View};
use muster_proto::campaign::{Ruling, State};
use muster_proto::text::{self, figure};

use super::{Table, plain};

fn comparison(view: &View, it: &Comparison) -> String {
    let interval = it.gain.ci95.map_or(String::new(), |half| {
        format!(" ± {} at 95%", super::number(half))
    });
    let runs = format!("{} and {}", it.runs[0], text::count(it.runs[1], "run"));
    format!(
        "{} went from {} to {}, a gain of {}{interval} ({runs})",
        view.rules.metric,
        figure(it.baseline),
        figure(it.trunk),
        super::number(it.gain.mean)
    )
}

/// Its result in sentences, the held-out score first.
pub fn findings(view: &View) -> Vec<String> {
    let mut lines = Vec::new();
    let whose = if view.self_measured {
        "Self-measured"
    } else {
        "Measured"
    };
    for (at, segment) in view.segments.iter().enumerate().rev() {
        let gpu = segment
            .gpu
            .as_ref()
            .map_or(String::new(), |gpu| format!(" on {gpu}"));
        let place = if view.segments.len() > 1 {
            format!("Segment {at} ({}). ", segment.why)
        } else {
            String::new()
        };
        let has_gain_in = |at| {
            view.candidates
                .iter()
                .any(|it| it.segment == at && it.row.state == State::Promoted)
        };
        let has_gain = has_gain_in(at);
        lines.extend(
            segment
                .held_out
                .iter()
                .filter(|_| has_gain)
                .map(|it| format!("{place}Held out: {}.", comparison(view, it))),
        );
        lines.push(match &segment.scores {
            Some(it) if has_gain => format!("{place}{whose}{gpu}: {}.", comparison(view, it)),
            Some(it) if (0..at).any(has_gain_in) => format!(
                "{place}No further gain is confirmed. {whose}{gpu}, with the gains of earlier segments, {} is {}.",
                view.rules.metric,
                figure(it.baseline)
            ),
            Some(it) => format!(
                "{place}No gain is confirmed. {whose}{gpu}, the baseline's {} is {}.",
                view.rules.metric,
                figure(it.baseline)
            ),
            None => format!("{place}The baseline has not been measured."),
        });
    }
    let count = |state: &State| {
        Some(
            view.candidates
                .iter()
                .filter(|it| it.row.state == *state)
                .count(),
        )
        .filter(|count| *count > 0)
        .map(|count| format!("{count} {state}"))
    };
    let counts = text::some_of(State::ALL.iter().filter_map(count), 9);
    lines.extend(
        (!counts.is_empty())
            .then(|| format!("Candidates, by the rule `{}`: {counts}.", view.rules.keep)),
    );
    let last_test = view
        .verdicts
        .iter()
        .rfind(|it| matches!(it.ruling, Ruling::Promoted | Ruling::RolledBack));
    lines.extend(
        last_test
            .filter(|it| it.ruling == Ruling::RolledBack)
            .map(|it| {
                format!(
                    "The last test rolled back {}: {}.",
                    text::some_of(&it.keys, 9),
                    it.why
                )
            }),
    );
    let stopping = view
        .verdicts
        .iter()
        .rfind(|it| it.ruling == Ruling::Stopping);
    lines.extend(stopping.map(|it| {
        format!(
            "It {}: {}.",
            if view.ended { "has ended" } else { "is ending" },
            it.why
        )
    }));
    lines
}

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

pub fn print(client: &Client, status: &JobStatus) -> anyhow::Result<()> {
    let (job, view): (_, View) = (
        status.job,
        client.get(&format!("/jobs/{}/campaign", status.job), &[])?,
    );
    say!()?;
    findings(&view)
        .iter()
        .chain(&view.caveats)
        .try_for_each(|line| say!("{}", plain(line)))?;
    status
        .campaign
        .iter()
        .flat_map(|it| &it.blocked)
        .try_for_each(|why| say!("blocked: {}", plain(why)))?;
    for it in view
        .candidates
        .iter()
        .filter(|it| !view.waits.is_empty() && it.row.state == State::Running)
    {
        it.row
            .reason
            .iter()
            .try_for_each(|why| say!("{}: {}", it.row.key, plain(why)))?;
    }
    let next = match view
        .next
        .first()
        .filter(|first| first.starts_with("muster retry"))
    {
        _ if status.state == JobState::Cancelled => format!("muster retry {job}"),
        Some(retry) => {
            format!("{retry}; after mending its files, muster campaign rebaseline {job}")
        }
        None if !view.waits.is_empty() => view.waits.join("\n      "),
        None if status.state == JobState::Blocked => {
            format!("muster events {job} --attention; muster retry {job}")
        }
        None => format!(
            "muster campaign tree {job}; muster campaign report {job} -o report.html{}",
            if view.promotions > 0 {
                format!("; muster campaign branch {job}")
            } else {
                String::new()
            }
        ),
    };
    Ok(say!("\nnext: {next}")?)
}

/// Each with its depth.
pub fn in_tree_order(view: &View) -> Vec<(usize, &Node)> {
    let path = |it: &Node| {
        it.row
            .key
            .split('.')
            .map(|part| part.parse().unwrap_or(0))
            .collect::<Vec<u32>>()
    };
    let mut nodes: Vec<_> = view.candidates.iter().map(|it| (path(it), it)).collect();
    nodes.sort_by(|a, b| a.0.cmp(&b.0));
    nodes
        .into_iter()
        .map(|(path, it)| (path.len() - 1, it))
        .collect()
}

pub fn tree(view: &View) -> io::Result<()> {
    let mut table = Table::new(["key", "state", &view.rules.metric, "hypothesis", "reason"]);
    let score = |value, segment| match view.segments.len() {
        1 => figure(value),
        _ => format!("{} (segment {segment})", figure(value)),
    };
    let baseline = view
        .segments
        .iter()
        .enumerate()
        .filter_map(|(at, it)| Some(score(it.scores.as_ref()?.baseline, at)));
    table.row([
        "0".to_owned(),
        String::new(),
        text::some_of(baseline, 3),
        "the baseline".to_owned(),
        String::new(),
    ]);
    for (depth, it) in in_tree_order(view) {
        let key = format!("{}{}", "  ".repeat(depth), it.row.key);
        let closed = if it.closed && it.row.state != State::Pruned {
            " (exhausted)"
        } else {
            ""
        };
        let reason = text::clip(it.row.reason.as_deref().unwrap_or_default(), 90);
        table.row([
            key,
            format!("{}{closed}", it.row.state),
            it.row
                .score
                .map(|value| score(value, it.segment))
                .unwrap_or_default(),
            text::clip(&it.hypothesis, 60),
            reason,
        ]);
    }
    table.print()?;
    if !view.lessons.is_empty() {
        say!("\nlessons, newest first:")?;
    }
    view.lessons
        .iter()
        .try_for_each(|lesson| say!("  {}", plain(lesson)))
}
