//! Gathers what a proposer or a director may read of earlier candidates: diffs, metrics and logs.
//!
//! Nothing held out can get in. Only a candidate's checks and screening trials are read, and those
//! never have the held-out files. No verdict is read. A candidate from a segment that held out
//! other files is left out, since its diff or its log may quote what is held out now.

use muster_proto::Hash;
use muster_proto::campaign::Harness;
use serde_json::{Value, json};

use super::search::Search;
use super::selection::{self, Merit};
use super::{Result, brief};
use crate::JobStorage;

/// The size limit of the list of all candidates.
const INDEX_BYTES: usize = 200_000;
/// The most screening trials of one candidate whose metrics are given.
const RUNS_SHOWN: usize = 4;

/// An earlier candidate that is shown in detail.
pub struct Example {
    /// Its index among the search's candidates.
    pub index: usize,
    /// Why it was chosen.
    pub merit: Merit,
    /// Its change, as a unified diff.
    pub diff: String,
    /// The end of the log of its failure, or else of its last screening trial.
    pub log: String,
}

fn stored_text(storage: &dyn JobStorage, hash: Option<Hash>) -> Result<String> {
    match hash {
        Some(hash) => Ok(String::from_utf8_lossy(&storage.get(hash)?).into_owned()),
        None => Ok(String::new()),
    }
}

/// Returns the candidate from which the turn `work` starts: the one to repair, the one to make
/// again, or the parent of its idea.
fn subject_of(search: &Search, work: usize) -> Option<usize> {
    let item = &search.work_items[work];
    let index = item.candidate?;
    if item.is_repair {
        return Some(index);
    }
    let idea = &search.candidates[index];
    idea.redoes.or(idea.parent)
}

/// Returns the decided candidates that have a diff, and that may be shown under `harness`.
fn eligible(search: &Search, harness: &Harness, storage: &dyn JobStorage) -> Result<Vec<usize>> {
    let mut is_safe = Vec::new();
    for segment in &search.segments {
        let own: Harness = storage.decode(segment.harness.harness, "the campaign's file")?;
        is_safe.push(
            harness
                .held_out
                .iter()
                .all(|glob| own.held_out.contains(glob)),
        );
    }
    let may_be_shown = |index: &usize| {
        let candidate = &search.candidates[*index];
        // A proposal that was under way at a rebaseline is a change of the older segment's code.
        let base = candidate
            .origin
            .and_then(|origin| search.versions[origin].base);
        let mut versions = base.into_iter().chain(candidate.version);
        candidate.diff.is_some()
            && !search.active_candidates.contains(index)
            && versions.all(|version| is_safe[search.versions[version].segment])
    };
    Ok((0..search.candidates.len()).filter(may_be_shown).collect())
}

/// Returns the candidates to show to the turn `work`, or to whoever steers the campaign.
pub fn examples(
    search: &Search,
    harness: &Harness,
    storage: &dyn JobStorage,
    work: Option<usize>,
) -> Result<Vec<Example>> {
    let diff_of = |index: usize| stored_text(storage, search.candidates[index].diff);
    let subject = work.and_then(|work| subject_of(search, work));
    let eligible = eligible(search, harness, storage)?;
    let mut examples = Vec::new();
    for (index, merit) in selection::choose(search, &eligible, subject, diff_of)? {
        let last_run = search.candidates[index]
            .failure
            .or(search.screens_of(index).last().copied());
        let log_tail = last_run.and_then(|work| search.work_items[work].run.log_tail);
        examples.push(Example {
            index,
            merit,
            diff: diff_of(index)?,
            log: stored_text(storage, log_tail)?,
        });
    }
    Ok(examples)
}

/// Describes a candidate and its last screening trials, with all the metrics in their receipts.
fn metrics_of(search: &Search, storage: &dyn JobStorage, example: &Example) -> Result<Value> {
    let candidate = &search.candidates[example.index];
    let screens = search.screens_of(example.index);
    let mut runs = Vec::new();
    for &trial in &screens[screens.len().saturating_sub(RUNS_SHOWN)..] {
        let run = &search.work_items[trial].run;
        if let Some(event) = run.receipt {
            let metrics = storage.receipt(event)?.metrics;
            runs.push(json!({"seconds": run.duration_ms as f64 / 1e3, "metrics": metrics}));
        }
    }
    Ok(json!({
        "key": candidate.key,
        "hypothesis": candidate.hypothesis,
        "state": candidate.state,
        "reason": candidate.reason,
        "shown_because": example.merit.phrase(),
        "score": candidate.score,
        "score_to_beat": candidate.reference,
        "secondary": search.secondary_means(screens),
        "runs": runs,
    }))
}

fn index_of_candidates(search: &Search) -> String {
    let mut index = "# Candidates, newest first\n\nA folder named after a candidate's key has its change.diff, metrics.json and log.txt.\n\n".to_owned();
    for (number, candidate) in search.candidates.iter().enumerate().rev() {
        if index.len() > INDEX_BYTES {
            break;
        }
        index += &format!("- {}\n", brief::candidate_line(search, number));
        if let Some(reason) = &candidate.reason {
            index += &format!("  {}\n", brief::one_line(reason, 400));
        }
    }
    index
}

/// Returns the paths and the texts of the files of a context folder.
pub fn files(
    search: &Search,
    storage: &dyn JobStorage,
    examples: &[Example],
) -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    if !examples.is_empty() {
        files.push(("index.md".to_owned(), index_of_candidates(search)));
    }
    for example in examples {
        let key = &search.candidates[example.index].key;
        let metrics = metrics_of(search, storage, example)?;
        files.push((format!("{key}/change.diff"), example.diff.clone()));
        files.push((format!("{key}/metrics.json"), format!("{metrics:#}\n")));
        files.push((format!("{key}/log.txt"), example.log.clone()));
    }
    Ok(files)
}
