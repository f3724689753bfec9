//! Chooses the earlier candidates that a proposer or a director is shown in detail.
//!
//! The best show what works, and the newest what not to do again. Those whose diffs are least like
//! the rest keep the search from narrowing to one family of ideas.

use std::collections::HashSet;

use muster_proto::campaign::State;

use super::Result;
use super::search::Search;

const BEST: usize = 4;
const NEWEST: usize = 3;
const CRASHES: usize = 3;
const DIFFERENT: usize = 4;
/// The different ones are chosen among this many of the best others, since each one's diff is read.
const COMPARED: usize = 48;

/// Why a candidate is shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Merit {
    /// The turn is to repair it, to make it again, or to build on it.
    Subject,
    /// It gained the most over the score that it had to beat.
    Best,
    /// It is among the last that were measured.
    Newest,
    /// It is among the last that crashed or failed the checks.
    Crash,
    /// Its diff is least like those of the others that are shown.
    Different,
}

impl Merit {
    /// Returns the phrase with which a brief gives this reason.
    pub fn phrase(self) -> &'static str {
        match self {
            Merit::Subject => "your task starts from it",
            Merit::Best => "among the best",
            Merit::Newest => "among the newest",
            Merit::Crash => "a recent failure",
            Merit::Different => "unlike the others",
        }
    }
}

/// Returns the words in the lines that a diff adds or removes.
fn changed_words(diff: &str) -> HashSet<String> {
    diff.lines()
        .filter(|line| line.starts_with(['+', '-']))
        .flat_map(|line| line.split(|letter: char| !letter.is_alphanumeric() && letter != '_'))
        // Two values of one setting are the same kind of change.
        .filter(|word| word.starts_with(char::is_alphabetic))
        .map(str::to_owned)
        .collect()
}

/// Returns the share of their words that two diffs have in common.
fn likeness(one: &HashSet<String>, other: &HashSet<String>) -> f64 {
    let shared = one.intersection(other).count();
    let all = one.len() + other.len() - shared;
    if all == 0 {
        1.0
    } else {
        shared as f64 / all as f64
    }
}

/// Returns `measured` with the kept ones first, and then by their gain over what they had to beat.
fn best_first(search: &Search, measured: &[usize]) -> Vec<usize> {
    let rank = |index: usize| {
        let candidate = &search.candidates[index];
        let scores = candidate.score.zip(candidate.reference);
        let gain = scores.map_or(f64::MIN, |(score, reference)| search.gain(score, reference));
        (
            matches!(candidate.state, State::Kept | State::Promoted),
            gain,
        )
    };
    let mut ranked = measured.to_vec();
    ranked.sort_by(|&one, &other| {
        let (one, other) = (rank(one), rank(other));
        other.0.cmp(&one.0).then(other.1.total_cmp(&one.1))
    });
    ranked
}

/// Chooses among the candidates in `eligible`, which are in order of creation. The most useful come first.
pub fn choose(
    search: &Search,
    eligible: &[usize],
    subject: Option<usize>,
    diff_of: impl Fn(usize) -> Result<String>,
) -> Result<Vec<(usize, Merit)>> {
    let newest_first = || eligible.iter().rev().copied();
    let crashes: Vec<usize> = newest_first()
        .filter(|&index| search.candidates[index].failure.is_some())
        .collect();
    let measured: Vec<usize> = newest_first()
        .filter(|&index| search.candidates[index].score.is_some() && !crashes.contains(&index))
        .collect();
    let ranked = best_first(search, &measured);
    let subject = Vec::from_iter(subject.filter(|index| eligible.contains(index)));

    let mut chosen: Vec<(usize, Merit)> = Vec::new();
    let is_new = |chosen: &[(usize, Merit)], index| chosen.iter().all(|(other, _)| *other != index);
    for (list, most, merit) in [
        (&subject, 1, Merit::Subject),
        (&ranked, BEST, Merit::Best),
        (&crashes, CRASHES, Merit::Crash),
        (&measured, NEWEST, Merit::Newest),
    ] {
        for &index in list.iter().take(most) {
            if is_new(&chosen, index) {
                chosen.push((index, merit));
            }
        }
    }
    let others = ranked
        .iter()
        .copied()
        .filter(|&index| is_new(&chosen, index));
    let others: Vec<usize> = others.take(COMPARED).collect();
    add_different(&mut chosen, &others, diff_of)?;
    Ok(chosen)
}

/// Adds, one at a time, the one of `others` that is least like any that has been chosen.
fn add_different(
    chosen: &mut Vec<(usize, Merit)>,
    others: &[usize],
    diff_of: impl Fn(usize) -> Result<String>,
) -> Result<()> {
    let mut shown = Vec::new();
    for (index, _) in chosen.iter() {
        shown.push(changed_words(&diff_of(*index)?));
    }
    let mut left = Vec::new();
    for &index in others {
        left.push((index, changed_words(&diff_of(index)?)));
    }
    for _ in 0..DIFFERENT {
        let nearest = |position: usize| {
            let words = &left[position].1;
            shown
                .iter()
                .map(|other| likeness(words, other))
                .fold(0.0, f64::max)
        };
        let Some(position) =
            (0..left.len()).min_by(|&one, &other| nearest(one).total_cmp(&nearest(other)))
        else {
            break;
        };
        let (index, words) = left.remove(position);
        chosen.push((index, Merit::Different));
        shown.push(words);
    }
    Ok(())
}
