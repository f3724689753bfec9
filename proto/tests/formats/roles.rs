//! Roles files, the features that their units need, and a director's answer.

use muster_proto::features;
use muster_proto::plan::document;
use muster_proto::plan::roles::Roles;
use muster_proto::role::{Answer, Assignment, Direction, Idea, Price, Pruning, Task};
use serde_json::json;

fn read(role: &str) -> Result<Roles, String> {
    let root = document::parse(format!("roles: {{default: {role}}}").as_bytes(), false).unwrap();
    Roles::read(&root)
        .map(|(roles, _)| roles)
        .map_err(|error| error.message)
}

fn features_of(role: &str, task: Task) -> Vec<&'static str> {
    let roles = read(role).unwrap();
    let role = &roles.players(task)[0];
    let spec = role.spec_for(Assignment::new(task, role.agent.clone(), String::new()));
    features::needed_by(&spec).collect()
}

#[test]
fn a_price_is_two_amounts() {
    let roles = read("{run: a, price: {input: 0.5, output: 2}}").unwrap();
    assert_eq!(
        roles.players(Task::Draft)[0].price,
        Some(Price {
            input: 0.5,
            output: 2.0
        })
    );
    for price in [
        "3",
        "{input: 1}",
        "{input: -1, output: 1}",
        "{input: $1, output: 1}",
        "{input: 1, output: 1, cached: 1}",
    ] {
        assert!(
            read(&format!("{{run: a, price: {price}}}"))
                .unwrap_err()
                .contains("`price`"),
            "{price}"
        );
    }
}

#[test]
fn a_turn_that_an_older_worker_would_get_wrong_needs_a_feature() {
    assert_eq!(features_of("{run: a}", Task::Draft), [""; 0]);
    assert_eq!(
        features_of("{run: a, price: {input: 1, output: 1}}", Task::Draft),
        ["price"]
    );
    assert_eq!(features_of("{run: a}", Task::Direct), ["direct"]);
    assert_eq!(
        features_of("{model: m, url: 'http://h'}", Task::Propose),
        ["propose with a url"]
    );
}

#[test]
fn a_directors_answer_is_read_leniently_but_never_stops_by_a_slip() {
    let read = |answer| Answer::read(Task::Direct, Some(&answer), &[]);
    let idea = |hypothesis: &str, parent: Option<&str>| Idea {
        hypothesis: hypothesis.to_owned(),
        parent: parent.map(str::to_owned),
    };
    let answer = json!({"ideas": [{"hypothesis": "a", "parent": "1.2"}, {"hypothesis": "b", "parent": ""}, "c"], "prune": [{"key": 3}], "stop": "no"});
    let direction = Direction {
        ideas: vec![idea("a", Some("1.2")), idea("b", None), idea("c", None)],
        prune: vec![Pruning {
            key: "3".to_owned(),
            reason: String::new(),
        }],
        ..Direction::default()
    };
    assert_eq!(read(answer), Ok(Answer::Direction(direction)));
    assert_eq!(
        read(json!({"stop": true})),
        Ok(Answer::Direction(Direction {
            stop: true,
            ..Direction::default()
        }))
    );
    for answer in [
        json!({}),
        json!({"ideas": [{}]}),
        json!({"ideas": "a"}),
        json!({"ideas": [], "stop": "later"}),
    ] {
        assert!(read(answer.clone()).is_err(), "{answer}");
    }
}

#[test]
fn a_goal_needs_a_director_and_its_target_a_metric() {
    for (text, words) in [
        (
            "roles: {agent: {run: a}}\ngoal: {rounds: 2}",
            "nobody would work",
        ),
        (
            "roles: {director: {run: a}}\ngoal: {target: 2}",
            "no `metric`",
        ),
        (
            "roles: {director: {run: a}}\ngoal: {round: 2}",
            "unknown field `round`",
        ),
    ] {
        let error = Roles::read(&document::parse(text.as_bytes(), false).unwrap()).unwrap_err();
        assert!(error.message.contains(words), "{}", error.message);
    }
}

#[test]
fn the_example_roles_files_can_carry_out_a_study() {
    for name in ["claude-code", "codex", "openai-compatible"] {
        let text = std::fs::read(format!(
            "{}/../examples/roles/{name}.yaml",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap();
        let (roles, _) = Roles::read(&document::parse(&text, false).unwrap()).unwrap();
        assert!(roles.check_for_study().is_ok(), "{name}");
    }
}

#[test]
fn a_campaigns_new_fields_need_a_coordinator_that_knows_them() {
    let file = "{metric: {name: a, goal: maximize, secondary: [b]}, evaluate: x, propose: x, direct: x, budget: {cost: 1}}";
    let root = document::parse(file.as_bytes(), false).unwrap();
    let (rules, harness, _) = muster_proto::plan::campaign::read(&root, "c").unwrap();
    let mut needed = features::needed_by_harness(&harness);
    needed.extend(features::needed_by_rules(&rules));
    assert_eq!(
        needed[..4],
        [
            "direct",
            "a campaign's budget of tokens or cost",
            "metric.secondary",
            "repairs"
        ]
    );
    assert!(
        needed
            .iter()
            .all(|it| features::of_coordinator().contains(*it))
    );
}
