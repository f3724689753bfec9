//! A campaign's director: what it chooses, and that it can never stall the search.

use muster_proto::campaign::view::Request;
use muster_proto::campaign::{Choice, Order, State, StopReason};
use muster_proto::role::Task::{self, Direct, Propose};
use serde_json::json;

use crate::played_campaign::*;
use crate::test_pool::*;

fn tasks(campaign: &mut PlayedCampaign) -> Vec<Task> {
    campaign
        .turns()
        .iter()
        .map(|turn| turn.role().task)
        .collect()
}

#[test]
fn a_director_chooses_what_is_written_side_by_side_prunes_and_stops() {
    let mut campaign = PlayedCampaign::new("direct: x, parallel: 4");
    let ideas = json!([{"hypothesis": "wider"}, {"hypothesis": "deeper"}]);
    let mut answer =
        UnitOutput::answer(json!({"ideas": ideas, "lesson": "think big", "prune": [{"key": "9"}]}));
    answer.files.insert("files/x".to_owned(), "99".to_owned());
    campaign.play(answer);
    assert_eq!(tasks(&mut campaign), [Propose, Propose]);
    let first = campaign.play(writing("1"));
    assert_eq!(first.files["x"], "0");
    assert!(
        first.role().prompt.contains("- 1: wider") && first.role().prompt.contains("think big")
    );

    let second = campaign.turns().pop().unwrap();
    assert!(
        second.role().prompt.contains("no candidate `9`") && second.role().prompt.contains("+1")
    );
    let answer = json!({"prune": [{"key": "2", "reason": "too slow"}], "stop": true});
    campaign.end(&second, UnitOutput::answer(answer));
    let summary = campaign.pool.job().status().campaign.unwrap();
    let states: Vec<State> = summary.candidates.iter().map(|row| row.state).collect();
    assert_eq!(states, [State::Promoted, State::Pruned]);
    assert_eq!(summary.stop_reason, Some(StopReason::Stopped));
    assert_eq!(campaign.verify("", ""), Ok(()));
}

#[test]
fn a_director_that_fails_or_gives_nothing_leaves_the_choice_to_the_proposer() {
    let mut campaign = PlayedCampaign::new("direct: x, budget: {candidates: 5}");
    let useless_turns = [
        (UnitOutput::answer(json!({"ideas": [], "stop": true})), 1),
        (UnitOutput::failure(), 1),
        (UnitOutput::answer(json!({"thoughts": "none"})), 2),
        (UnitOutput::answer(json!({"ideas": []})), 1),
    ];
    let mut score = 0;
    for (output, proposals) in useless_turns {
        assert_eq!(campaign.play(output).role().task, Direct);
        for _ in 0..proposals {
            score += 1;
            assert_eq!(
                campaign.play(writing(&score.to_string())).role().task,
                Propose
            );
        }
    }
    let view = campaign.view();
    assert!(
        view.ended
            && view
                .caveats
                .concat()
                .contains("The director failed in 2 turns")
    );
}

#[test]
fn the_proposer_waits_a_quarter_of_an_hour_for_a_director() {
    let mut campaign = PlayedCampaign::new("direct: x");
    campaign.turns();
    campaign.pass(14 * 60_000);
    assert_eq!(tasks(&mut campaign), [Direct]);
    campaign.pass(16 * 60_000);
    assert_eq!(tasks(&mut campaign), [Direct, Propose]);
}

#[test]
fn with_approval_each_round_of_a_director_waits_for_a_person() {
    let mut campaign = PlayedCampaign::new("direct: x, approval: direction");
    assert_eq!(tasks(&mut campaign), []);
    campaign.request(&Request::Order(Order::Decide {
        key: None,
        choice: Choice::Approve,
        message: String::new(),
    }));
    campaign.play(UnitOutput::answer(
        json!({"ideas": [{"hypothesis": "a"}, {"hypothesis": "b"}]}),
    ));
    campaign.play(writing("1"));
    campaign.play(writing("2"));
    assert_eq!(tasks(&mut campaign), []);
    assert!(campaign.view().waits[0].contains("approve"));
}
