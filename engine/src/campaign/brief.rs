//! Writes the brief, which is the prompt that tells a proposer where the campaign stands.
//!
//! A brief quotes the reasons recorded on candidates and never the verdicts, because a verdict may
//! contain holdout scores.

use std::fmt::Write;

use muster_proto::campaign::State;
use muster_proto::plan::Goal;
use muster_proto::plan::campaign::Harness;
use muster_proto::text::{self, figure};

use super::search::{DEMANDING_STREAK, Search, WARNING_STREAK, WorkKind};

/// The size limit of one list in a brief. The whole brief is stored in its unit's settings.
const LIST_BYTES: usize = 4_000;
const TREE_BYTES: usize = 12_000;
const BRIEF_BYTES: usize = 48_000;

fn one_line(text: &str, limit: usize) -> String {
    text::clip(&text.replace(char::is_control, " "), limit)
}

/// Appends a titled list with as many of `items` as fit in `room` bytes. The most important items
/// must come first.
fn section(
    out: &mut String,
    title: &str,
    items: impl IntoIterator<Item = String>,
    mut room: usize,
) {
    let mut list = String::new();
    for item in items {
        let Some(left) = room.checked_sub(item.len() + 3) else {
            break;
        };
        room = left;
        list += &format!("- {}\n", one_line(&item, usize::MAX));
    }
    if !list.is_empty() {
        _ = write!(out, "\n## {title}\n\n{list}");
    }
}

fn standing(search: &Search, harness: &Harness) -> Vec<String> {
    let rules = &search.rules;

    let segment = search.segment();
    let score = |version| {
        search
            .score(version)
            .map_or("not measured yet".to_owned(), figure)
    };
    let mut facts = vec![
        format!(
            "The goal is to {} `{}`, as `{}` measures it.",
            if rules.goal == Goal::Minimize {
                "lower"
            } else {
                "raise"
            },
            rules.metric,
            text::clip(&harness.evaluate.run.to_string(), 300)
        ),
        format!(
            "Baseline: {}. Confirmed so far: {}. This code: {}.",
            score(segment.baseline),
            score(search.trunk),
            score(search.head)
        ),
    ];
    if segment.noise.degrees_of_freedom > 0 {
        facts.push(format!(
            "The noise between runs is σ = {}.",
            figure(segment.noise.sigma)
        ));
    }
    if let Some(target) = rules.budget.target {
        facts.push(format!("The target is {}.", figure(target)));
    }
    facts.push(format!("Budget left: {}.", budget_left(search)));
    if let Some(ms) = harness.evaluate.timeout_ms {
        facts.push(format!("A run is stopped after {}.", text::duration(ms)));
    }
    if !harness.editable.is_empty() {
        facts.push(format!(
            "You may change only: {}. Remove any other file that you make.",
            text::some_of(&harness.editable, 20)
        ));
    }
    let protected = text::some_of(harness.protected.iter().chain(&harness.own_files), 20);
    if !protected.is_empty() {
        facts.push(format!(
            "A change to any of these is rejected: {protected}."
        ));
    }
    facts.push(format!("The tree may be {} deep.", rules.max_depth));
    facts
}

fn budget_left(search: &Search) -> String {
    let budget = search.rules.budget;
    let cost = search.cost;
    let mut left = Vec::new();
    if let Some(limit) = budget.candidates {
        left.push(text::count(
            limit.saturating_sub(cost.candidates),
            "candidate",
        ));
    }
    if let Some(limit) = budget.runs {
        left.push(text::count(limit.saturating_sub(cost.runs), "run"));
    }
    if let Some(limit) = budget.time_ms {
        left.push(text::duration(limit.saturating_sub(cost.time_ms)));
    }
    if let Some(limit) = budget.gpu_ms {
        left.push(format!(
            "{} of GPU time",
            text::duration(limit.saturating_sub(cost.gpu_ms))
        ));
    }
    text::some_of(left, 4)
}

fn plateau(search: &Search) -> Option<String> {
    let closed = text::some_of(
        (0..search.candidates.len())
            .filter(|&index| search.is_closed(index))
            .map(|index| &search.candidates[index].key),
        30,
    );
    let closed = if closed.is_empty() {
        closed
    } else {
        format!(" These parents are exhausted, and a child of theirs is rejected: {closed}.")
    };
    match search.streak {
        streak @ DEMANDING_STREAK.. => Some(format!(
            "{streak} candidates in a row were not kept. You must try another family of ideas.{closed}"
        )),
        streak @ WARNING_STREAK.. => Some(format!(
            "Warning: {streak} candidates in a row were not kept. Small steps in this direction may be used up."
        )),
        _ => None,
    }
}

/// Writes the brief for the proposal `work`. Without `work`, the brief is for whoever steers the
/// campaign.
pub fn write(search: &Search, harness: &Harness, work: Option<usize>) -> String {
    let mut out = include_str!("brief.md").to_owned();
    section(
        &mut out,
        "Where the campaign stands",
        standing(search, harness),
        2 * LIST_BYTES,
    );
    section(&mut out, "Plateau", plateau(search), LIST_BYTES);
    if !harness.instructions.is_empty() {
        _ = write!(
            out,
            "\n## Instructions\n\n{}\n",
            harness.instructions.trim()
        );
    }
    let idea = work
        .and_then(|work| search.work_items[work].candidate)
        .map(|index| &search.candidates[index]);
    section(
        &mut out,
        "Your task is this idea",
        idea.map(|candidate| format!("{}: {}", candidate.key, candidate.hypothesis)),
        2 * LIST_BYTES,
    );
    section(
        &mut out,
        "Notes, newest first",
        search
            .notes
            .iter()
            .rev()
            .map(|note| text::clip(note, LIST_BYTES - 10)),
        LIST_BYTES,
    );

    candidate_sections(&mut out, search, work);
    section(
        &mut out,
        "Lessons, newest first",
        search.lessons().pop().unwrap_or_default(),
        2 * LIST_BYTES,
    );
    section(
        &mut out,
        "From earlier work, which was not measured here",
        harness.history.iter().rev().cloned(),
        LIST_BYTES,
    );
    text::clip(&out, BRIEF_BYTES)
}

/// Appends the candidates that are being tried, and then those that have been decided.
fn candidate_sections(out: &mut String, search: &Search, work: Option<usize>) {
    let line = |index: usize| {
        let candidate = &search.candidates[index];
        format!(
            "{} [{}{}] {}",
            candidate.key,
            candidate.state,
            candidate
                .score
                .map_or(String::new(), |score| format!(", {}", figure(score))),
            one_line(&candidate.hypothesis, 240)
        )
    };
    let others = search
        .open_work
        .iter()
        .filter(|&&index| {
            search.work_items[index].kind == WorkKind::Propose
                && work.is_some_and(|own| index < own)
        })
        .count();
    let rivals = (others > 0).then(|| format!("{} before yours, from much the same brief. So that yours differs, skip your first {others} ideas.", text::count(others, "proposal")));
    section(
        out,
        "Being tried now",
        rivals
            .into_iter()
            .chain(search.active_candidates.iter().copied().map(line)),
        LIST_BYTES,
    );
    let (kept, rest): (Vec<usize>, Vec<usize>) = (0..search.candidates.len())
        .rev()
        .filter(|index| !search.active_candidates.contains(index))
        .partition(|&index| {
            matches!(
                search.candidates[index].state,
                State::Kept | State::Promoted
            )
        });
    section(
        out,
        "The tree: what was kept, then the newest",
        kept.into_iter().chain(rest).map(line),
        TREE_BYTES,
    );
}
