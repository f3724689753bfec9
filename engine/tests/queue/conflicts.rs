//! Which of two changes a campaign keeps when they cannot be merged, and what becomes of the other.

use muster_engine::campaign::search::WorkKind;
use muster_proto::campaign::{Input, KeepRule, State};

use crate::manual_search::*;
use crate::simulated_campaign::*;

/// Adds a change of the baseline with each of `effects`, one after another. The merges of `conflicting`
/// candidates fail, and those of the others add their effects up.
fn try_changes_of_the_baseline(
    keep: KeepRule,
    effects: &[f64],
    conflicting: &[f64],
) -> ManualSearch {
    let mut manual = ManualSearch::with_baseline([0.0; 5], |rules, _| rules.keep = keep);
    for (number, &effect) in effects.iter().enumerate() {
        let offer = change(0, code(effect, number + 1));
        manual
            .search
            .apply(&Input::Added { offer, idea: None })
            .unwrap();
        loop {
            manual.run(|kind, truth| (kind != WorkKind::Merge).then_some(truth));
            let search = &manual.search;
            let Some(&work) = search.open_work.first() else {
                break;
            };
            let candidate = &search.candidates[search.work_items[work].candidate.unwrap()];
            let is_conflict = conflicting.contains(&truth(search, candidate.origin.unwrap()));
            let input = if is_conflict && !candidate.overrides_head {
                Input::Failed {
                    work,
                    why: "they conflict in train.py".to_owned(),
                    run: Default::default(),
                }
            } else {
                Input::Merged {
                    work,
                    code: merged_code(search, work),
                }
            };
            manual.search.apply(&input).unwrap();
        }
    }
    manual
}

/// Returns the keys of the candidates whose changes have been given back as ideas.
fn given_back(manual: &ManualSearch) -> Vec<&str> {
    let candidates = &manual.search.candidates;
    candidates
        .iter()
        .filter_map(|idea| Some(&candidates[idea.redoes?].key[..]))
        .collect()
}

#[test]
fn the_better_change_replaces_the_head_and_what_does_not_conflict_is_merged_into_it() {
    for keep in [KeepRule::Confirmed, KeepRule::Strict] {
        let manual = try_changes_of_the_baseline(keep, &[1.0, 2.0, 40.0], &[1.0, 40.0]);
        assert_eq!(truth(&manual.search, manual.search.head), 42.0);
        // Candidate 4 is the second try of candidate 1.
        assert_eq!(given_back(&manual), ["4"]);
        assert!(
            manual.search.candidates[0]
                .reason
                .as_ref()
                .unwrap()
                .contains("tried again as 4")
        );
        assert_eq!(manual.search.cost.candidates, 3);
    }
}

#[test]
fn the_lesser_gain_is_given_back_and_a_loss_is_not() {
    let manual = try_changes_of_the_baseline(KeepRule::Confirmed, &[9.0, 3.0, -1.0], &[3.0, -1.0]);
    assert_eq!(truth(&manual.search, manual.search.head), 9.0);
    assert_eq!(
        manual.states(),
        [
            State::Kept,
            State::Discarded,
            State::Pending,
            State::Discarded
        ]
    );
    assert_eq!(given_back(&manual), ["2"]);
}

#[test]
fn a_change_that_loses_only_for_lack_of_the_others_is_merged_in_its_own_favour() {
    let manual = try_changes_of_the_baseline(KeepRule::Confirmed, &[1.0, 20.0, 5.0], &[5.0]);
    assert_eq!(manual.states(), [State::Kept; 3]);
    assert!(manual.search.candidates[2].overrides_head);
}
