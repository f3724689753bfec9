//! What a campaign's proposer is shown and remembers, its repairs, and what it may spend.

use muster_engine::JobStorage;
use muster_proto::campaign::view::Request;
use muster_proto::campaign::{Choice, Harness, Input, Order, State, StopReason};
use muster_proto::features;
use muster_proto::files::to_json;
use muster_proto::role::Spending;

use crate::manual_search::ManualSearch;
use crate::played_campaign::*;
use crate::simulated_campaign::{change, code};
use crate::test_pool::*;

#[test]
fn a_proposer_gets_the_diffs_metrics_and_logs_of_the_best_and_of_a_different_candidate() {
    let mut campaign = PlayedCampaign::new("budget: {candidates: 30}");
    campaign.play(writing("50 rate\n"));
    campaign.play(writing("1 quite another optimiser\n"));
    for score in 10..30 {
        campaign.play(writing(&format!("{score} rate\n")));
    }
    let turn = campaign.turns().remove(0);
    let context = |path: &str| &turn.files[&format!(".muster-context/{path}")];
    assert_eq!(
        context("2/change.diff"),
        "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-50 rate\n+1 quite another optimiser\n"
    );
    assert!(context("2/metrics.json").contains("unlike the others"));
    assert!(context("1/metrics.json").contains(r#""seconds": 90.0"#));
    assert_eq!(context("1/log.txt"), "100%\nthe log of 50\n");
    assert!(context("index.md").contains("12 [discarded, 19]"));
    assert!(turn.role().prompt.contains("+1 quite another optimiser"));
    let diffs = turn.files.keys().filter(|path| path.ends_with(".diff"));
    assert_eq!(diffs.count(), 8);
}

#[test]
fn nothing_from_a_holdout_reaches_a_proposer_or_a_director() {
    let mut campaign = PlayedCampaign::new("holdout: x, direct: x, budget: {candidates: 9}");
    let mut seen = String::new();
    for code in ["1", "2 overfit", "3", "0.5"] {
        let ideas = serde_json::json!({"ideas": [{"hypothesis": code}]});
        seen += &campaign.play(UnitOutput::answer(ideas)).everything();
        seen += &campaign.play(writing(code)).everything();
    }
    let view = campaign.view();
    seen += &view.brief;
    let verdicts = format!("{:?}", view.verdicts);
    assert!(verdicts.contains("CANARY") && verdicts.contains("1.7319"));
    assert!(seen.contains("+2 overfit") && seen.contains("the log of 3"));
    assert!(
        !seen.contains("CANARY") && !seen.contains(".7319"),
        "{seen}"
    );
}

#[test]
fn a_rebaseline_that_holds_out_more_files_hides_the_earlier_diffs_and_logs() {
    for (held_out, is_shown) in [(vec![], true), (vec!["labels".to_owned()], false)] {
        let mut campaign = PlayedCampaign::new("approval: auto");
        campaign.play(UnitOutput::files([
            ("files/x", "-1"),
            ("files/labels", "CANARY"),
        ]));
        let segment = campaign.view().segments.remove(0);
        let store: &mut dyn JobStorage = &mut campaign.pool.store;
        let mut harness: Harness = store.decode(segment.harness, "the harness").unwrap();
        harness.held_out = held_out;
        let harness = store.put(to_json(&harness));
        campaign.request(&Request::Rebaseline(Some((harness, segment.code))));
        campaign.play(writing("-2"));
        let seen = campaign.turns().remove(0).everything();
        assert_eq!(seen.contains("CANARY"), is_shown);
        assert_eq!(seen.contains("the log of -1"), is_shown);
    }
}

#[test]
fn parallel_turns_keep_each_others_files_and_additions_and_the_later_wins_a_rewrite() {
    let mut campaign = PlayedCampaign::new("parallel: 2");
    let remembering = |notes: &str, state: &str, own: &str| {
        UnitOutput::files([
            ("memory/notes.md", notes),
            ("memory/state.json", state),
            (own, ""),
        ])
    };
    let turns = campaign.turns();
    campaign.end(&turns[0], remembering("one\n", "[1]", "memory/a"));
    campaign.end(&turns[1], remembering("two\n", "[2]", "memory/b"));
    let mut files = campaign.turns().pop().unwrap().files;
    files.retain(|path, _| path.starts_with(".muster-memory"));
    let texts: Vec<&str> = files.values().map(String::as_str).collect();
    assert_eq!(texts, ["", "", "one\ntwo\n", "[2]"]);
}

#[test]
fn an_older_worker_can_take_a_turn_and_what_it_leaves_of_the_two_folders_is_no_code() {
    let mut campaign = PlayedCampaign::new("editable: [x]");
    let left = [
        ("files/x", "1"),
        ("files/.muster-memory/notes.md", "hello"),
        ("files/.muster-context/mine", ""),
    ];
    campaign.play(UnitOutput::files(left));
    let turn = campaign.turns().remove(0);
    assert_eq!(features::needed_by(&turn.grant.spec).count(), 0);
    assert_eq!(turn.files[".muster-memory/notes.md"], "hello");
    assert!(!turn.files.contains_key(".muster-context/mine"));
    assert_eq!(campaign.states(), keyed([("1", State::Promoted)]));
}

#[test]
fn a_crash_gets_one_repair_from_its_own_code_with_its_traceback() {
    let mut campaign = PlayedCampaign::new("budget: {candidates: 4}");
    campaign.play(writing("5 crash"));
    let repair = campaign.play(writing("5 crash again"));
    assert_eq!(
        (&repair.role().stage[..], &repair.files["x"][..]),
        ("repair", "5 crash")
    );
    assert!(repair.role().prompt.contains("KeyError: 7351"));
    let fresh = campaign.play(writing("7 crash"));
    assert_eq!(
        (&fresh.role().stage[..], &fresh.files["x"][..]),
        ("search", "0")
    );
    campaign.play(writing("7"));
    let states = [
        ("1", State::Crashed),
        ("1.1", State::Crashed),
        ("2", State::Crashed),
        ("2.1", State::Promoted),
    ];
    assert_eq!(campaign.states(), keyed(states));
    let view = campaign.view();
    assert!(view.ended);
    assert_eq!(
        view.trunk.len(),
        2,
        "the code that crashed is not in the trunk's history"
    );
    assert_eq!(campaign.verify("", ""), Ok(()));
}

#[test]
fn failed_checks_are_repaired_too_unless_repairs_are_off() {
    for (fields, stage) in [("checks: x", "repair"), ("checks: x, repairs: 0", "search")] {
        let mut campaign = PlayedCampaign::new(fields);
        campaign.play(writing("5 crash"));
        let turn = campaign.turns().remove(0);
        assert_eq!(turn.role().stage, stage);
        assert!(turn.role().prompt.contains("KeyError: 7351"));
        assert_eq!(campaign.states(), keyed([("1", State::ChecksFailed)]));
    }
}

#[test]
fn code_that_was_tried_is_not_run_again_and_names_what_it_repeats() {
    let mut campaign = PlayedCampaign::new("repairs: 0, budget: {candidates: 6}");
    for code in ["-1", "3 crash", "-1", "3 crash", "2", "0"] {
        campaign.play(writing(code));
    }
    let rows = campaign.summary().candidates;
    let reasons = [2, 3, 5].map(|index| rows[index].reason.clone().unwrap());
    let repeated = ["1 (discarded)", "2 (crashed)", "the baseline"];
    assert_eq!(
        reasons,
        repeated.map(|it| format!("it repeats the code of {it}"))
    );
    assert_eq!(campaign.view().cost.runs, 4);
}

#[test]
fn code_is_run_again_if_it_was_lost_unmeasured_or_in_a_new_segment_or_under_version_1() {
    let add = |manual: &mut ManualSearch| {
        let offer = change(manual.search.head, code(-9.0, 1));
        manual
            .search
            .apply(&Input::Added { offer, idea: None })
            .unwrap();
        manual.states().pop().unwrap()
    };
    let mut manual = ManualSearch::new(|_, _| {});
    add(&mut manual);
    assert_eq!(add(&mut manual), State::Rejected);
    let key = "1".to_owned();
    manual
        .order(Order::Prune {
            key,
            reason: "no".to_owned(),
        })
        .unwrap();
    assert_eq!(add(&mut manual), State::Running);
    manual.run_all();
    assert_eq!(add(&mut manual), State::Rejected);
    manual.decide(None, Choice::Rebaseline);
    assert_eq!(add(&mut manual), State::Running);

    let mut manual = ManualSearch::new(|rules, _| rules.version = 1);
    add(&mut manual);
    assert_eq!(add(&mut manual), State::Running);
}

#[test]
fn a_change_that_a_rebase_turns_into_tried_code_is_not_run() {
    let mut campaign = PlayedCampaign::new("parallel: 2, budget: {candidates: 3}");
    let turns = campaign.turns();
    campaign.end(&turns[0], writing("1"));
    let on_the_new_head = campaign.turns().pop().unwrap();
    campaign.end(&on_the_new_head, UnitOutput::files([("files/y", "")]));
    campaign.turns();
    campaign.end(&turns[1], UnitOutput::files([("files/y", "")]));
    let reason = campaign.summary().candidates.pop().unwrap().reason;
    assert_eq!(reason.unwrap(), "it repeats the code of 2 (discarded)");
}

#[test]
fn a_change_that_is_to_be_made_again_comes_with_its_diff() {
    let mut campaign = PlayedCampaign::new("parallel: 2");
    let turns = campaign.turns();
    // Both add the file `y`, which is a conflict that needs no merge unit to find.
    let adding =
        |score: &str, text: &str| UnitOutput::files([("files/x", score), ("files/y", text)]);
    campaign.end(&turns[0], adding("9", "first\n"));
    let other = campaign.turns().pop().unwrap();
    campaign.end(&turns[1], adding("3", "second\n"));
    let redo = campaign.turns().pop().unwrap();
    assert_ne!(redo.grant.unit, other.grant.unit);
    let task = redo.role().prompt.split("## Your task").nth(1).unwrap();
    let task = task.split("\n## ").next().unwrap();
    assert!(
        task.contains("Make it again") && task.contains("+second"),
        "{task}"
    );
}

#[test]
fn spending_counts_failed_turns_ends_the_campaign_and_is_verified() {
    let mut campaign = PlayedCampaign::new("budget: {tokens: 250}");
    let spending = |output| UnitOutput {
        metrics: vec![("tokens", 100.0), ("cost", 0.5)],
        ..output
    };
    campaign.play(spending(UnitOutput::failure()));
    campaign.pass(5_000);
    campaign.play(writing("-1"));
    campaign.play(spending(writing("1")));
    let last = campaign.play(spending(writing("2")));
    assert!(
        last.role()
            .prompt
            .contains("Spent so far: 200 tokens and a cost of 1.")
    );
    assert_eq!(features::needed_by(&last.grant.spec).count(), 1);
    let summary = campaign.summary();
    assert_eq!(
        summary.spent,
        Spending {
            tokens: Some(300),
            cost: Some(1.5)
        }
    );
    assert_eq!(
        (summary.best, summary.stop_reason),
        (Some(2.0), Some(StopReason::Budget))
    );
    assert!(
        campaign
            .view()
            .caveats
            .concat()
            .contains("1 of its roles' 4 turns reported no tokens")
    );

    assert_eq!(campaign.verify("", ""), Ok(()));
    let fault = campaign.verify(r#""spent":{"tokens":100"#, r#""spent":{"tokens":10"#);
    assert!(
        fault
            .unwrap_err()
            .contains("not counted as its receipt has it")
    );
    let fault = campaign.verify(r#""input":"spent""#, r#""input":"clock","ms":0"#);
    assert!(fault.unwrap_err().contains("is not counted"));
}

#[test]
fn a_run_that_stops_reporting_a_secondary_metric_is_a_crash() {
    let metric = "{name: n, goal: maximize, secondary: [seconds]}";
    let mut campaign = PlayedCampaign::with_metric(metric, "repairs: 0");
    campaign.play(writing("1"));
    campaign.play(writing("2 quiet"));
    assert_eq!(
        campaign.states(),
        keyed([("1", State::Promoted), ("2", State::Crashed)])
    );
    let view = campaign.view();
    assert_eq!(view.candidates[0].secondary["seconds"], 41.0);
    assert!(view.brief.contains("1 [promoted, 1, seconds 41]"));
    assert!(
        view.brief
            .contains("no finite value of the secondary metric `seconds`")
    );
    assert_eq!(campaign.verify("", ""), Ok(()));
    let fault = campaign.verify(
        r#""secondary":{"seconds":41.0}"#,
        r#""secondary":{"seconds":4.0}"#,
    );
    assert!(fault.unwrap_err().contains("secondary metrics"));
}
