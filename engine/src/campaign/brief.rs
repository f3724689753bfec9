//! Writes the brief, which is the prompt that tells a proposer where the campaign stands.
//!
//! A brief quotes the reasons recorded on candidates and never the verdicts, because a verdict may
//! contain holdout scores.

use std::fmt::Write;

use muster_proto::campaign::State;
use muster_proto::plan::Goal;
use muster_proto::plan::campaign::Harness;
use muster_proto::text::{self, figure};

use super::context::Example;
use super::diff::{first_lines, last_lines};
use super::report;
use super::search::{DEMANDING_STREAK, Search, WARNING_STREAK, WorkKind};
use super::selection::Merit;

/// The size limit of one list in a brief. The whole brief is stored in its unit's settings.
const LIST_BYTES: usize = 4_000;
const TREE_BYTES: usize = 12_000;
const BRIEF_BYTES: usize = 48_000;
/// How much is quoted of the diff, and of the log, of the candidate from which a turn starts.
const SUBJECT_BYTES: usize = 6_000;
/// How much is quoted of the diff, and of the log, of any other candidate.
const EXAMPLE_BYTES: usize = 2_000;
/// The size limit of all the quotes of other candidates.
const EXAMPLES_BYTES: usize = 12_000;

/// Returns `text` as one line of at most `limit` bytes.
pub fn one_line(text: &str, limit: usize) -> String {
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
            text::clip(
                &harness
                    .score
                    .as_ref()
                    .unwrap_or(&harness.evaluate)
                    .run
                    .to_string(),
                300
            )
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
    if !rules.secondary.is_empty() {
        let baseline = search.secondary_means(&search.versions[segment.baseline].repeats);
        facts.push(format!(
            "Every run must also report {}, or it counts as a crash.",
            text::some_of(&rules.secondary, 16)
        ));
        if !baseline.is_empty() {
            facts.push(format!(
                "The baseline has {}.",
                report::named_values(&baseline)
            ));
        }
    }
    if let Some(spent) = report::spending(search.cost.spent) {
        facts.push(format!("Spent so far: {spent}."));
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
    if let Some(limit) = budget.tokens {
        let spent = cost.spent.tokens.unwrap_or_default();
        left.push(text::count(limit.saturating_sub(spent), "token"));
    }
    if let Some(limit) = budget.cost {
        let spent = cost.spent.cost.unwrap_or_default();
        left.push(format!("a cost of {}", figure((limit - spent).max(0.0))));
    }
    text::some_of(left, 6)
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

/// Writes the brief for the turn `work`. Without `work`, the brief is for whoever steers the
/// campaign.
pub fn write(
    search: &Search,
    harness: &Harness,
    work: Option<usize>,
    examples: &[Example],
) -> String {
    let mut out = match work.map(|work| &search.work_items[work]) {
        Some(item) if item.kind == WorkKind::Direct => include_str!("brief_to_direct.md"),
        Some(item) if item.is_repair => include_str!("brief_to_repair.md"),
        _ => include_str!("brief.md"),
    }
    .to_owned();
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
    if let Some(work) = work {
        task_sections(&mut out, search, work, examples);
    }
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
    quote_examples(&mut out, search, examples);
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

/// Appends `text` in a code fence that nothing in it can close.
fn quote(out: &mut String, language: &str, text: &str) {
    if text.is_empty() {
        return;
    }
    let longest = text.split(|letter| letter != '`').map(str::len).max();
    let fence = "`".repeat(longest.unwrap_or_default().max(2) + 1);
    let end = if text.ends_with('\n') { "" } else { "\n" };
    _ = write!(out, "\n{fence}{language}\n{text}{end}{fence}\n");
}

/// Returns a section with a candidate's diff, and the end of its log if it failed. Each has `room` bytes.
fn example_section(search: &Search, example: &Example, room: usize) -> String {
    let mut out = format!("\n### {}\n", candidate_line(search, example.index));
    let candidate = &search.candidates[example.index];
    let reason = one_line(candidate.reason.as_deref().unwrap_or_default(), 300);
    _ = writeln!(
        out,
        "\nShown as: {}. Outcome: {reason}",
        example.merit.phrase()
    );
    quote(&mut out, "diff", &first_lines(&example.diff, room));
    if candidate.failure.is_some() && !example.log.is_empty() {
        out += "\nThe end of its log:\n";
        quote(&mut out, "text", last_lines(&example.log, room));
    }
    out
}

/// Appends the first candidate of each kind, then the second of each, and so on while there is room.
fn quote_examples(out: &mut String, search: &Search, examples: &[Example]) {
    let rank_in_its_kind = |position: &usize| {
        let earlier = examples[..*position].iter();
        earlier
            .filter(|it| it.merit == examples[*position].merit)
            .count()
    };
    let mut order: Vec<usize> = (0..examples.len()).collect();
    order.sort_by_key(rank_in_its_kind);
    let mut quotes = String::new();
    for example in order.into_iter().map(|position| &examples[position]) {
        let quote = example_section(search, example, EXAMPLE_BYTES);
        if example.merit != Merit::Subject && quotes.len() + quote.len() <= EXAMPLES_BYTES {
            quotes += &quote;
        }
    }
    if !quotes.is_empty() {
        _ = write!(out, "\n## What earlier candidates changed\n{quotes}");
    }
}

/// Appends what this one turn is to do, with the candidate from which it starts.
fn task_sections(out: &mut String, search: &Search, work: usize, examples: &[Example]) {
    let item = &search.work_items[work];
    if item.kind == WorkKind::Direct {
        return director_sections(out, search);
    }
    let Some(candidate) = item.candidate.map(|index| &search.candidates[index]) else {
        return;
    };
    let mut task = vec![format!("{}: {}", candidate.key, candidate.hypothesis)];
    let title = if item.is_repair {
        task.extend(
            candidate
                .reason
                .iter()
                .map(|why| format!("It failed: {why}")),
        );
        "Your task is to repair this candidate"
    } else {
        if let Some(first) = candidate.redoes {
            task.push(format!(
                "{} made this change to older code, and it conflicts with what has been kept since. Make it again on the code that you have, and keep what that code has gained.",
                search.candidates[first].key
            ));
        }
        "Your task is this idea"
    };
    section(out, title, task, 2 * LIST_BYTES);
    if let Some(subject) = examples.iter().find(|it| it.merit == Merit::Subject) {
        *out += &example_section(search, subject, SUBJECT_BYTES);
    }
}

fn director_sections(out: &mut String, search: &Search) {
    let room = format!(
        "Give at most {}. Up to {} can be tried at once, and the rest wait their turn.",
        text::count(search.room_for_ideas(), "idea"),
        search.rules.parallel
    );
    section(out, "Your task", [room], LIST_BYTES);
    let refusals = search.director.refusals.iter().cloned();
    section(
        out,
        "What could not be done of your last answer",
        refusals,
        LIST_BYTES,
    );
}

/// Describes a candidate in one line: its key, its state, its metrics and its hypothesis.
pub fn candidate_line(search: &Search, index: usize) -> String {
    let candidate = &search.candidates[index];
    let mut facts = vec![candidate.state.to_string()];
    facts.extend(candidate.score.map(figure));
    let secondary = search.secondary_means(search.screens_of(index));
    if !secondary.is_empty() {
        facts.push(report::named_values(&secondary));
    }
    format!(
        "{} [{}] {}",
        candidate.key,
        facts.join(", "),
        one_line(&candidate.hypothesis, 240)
    )
}

/// Appends the candidates that are being tried, and then those that have been decided.
fn candidate_sections(out: &mut String, search: &Search, work: Option<usize>) {
    let line = |index: usize| candidate_line(search, index);
    let others = search
        .open_work
        .iter()
        .filter(|&&index| {
            let is_free = |work: usize| {
                let item = &search.work_items[work];
                item.kind == WorkKind::Propose && item.candidate.is_none()
            };
            is_free(index) && work.is_some_and(|own| index < own && is_free(own))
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
