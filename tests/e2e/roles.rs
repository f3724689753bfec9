//! Tests a role whose agent is a command: the folders and paths that it is given, and the report of what it has
//! spent.

use serde_json::json;

use crate::support::*;

#[test]
fn a_turn_that_fails_or_is_killed_has_reported_what_it_spent() {
    let pool = Sandbox::new();
    pool.write(
        "roles.yaml",
        "roles: {agent: {run: 'echo METRIC tokens=10 cost=0.25; grep ^do: | cut -c4- | sh'}}",
    );
    let tasks = json!([
        {"objective": "do:echo no answer"},
        {"objective": "do:sleep 60", "timeout_minutes": 0.04},
    ]);
    pool.write("tasks.json", tasks.to_string());
    pool.ok("submit tasks.json --roles roles.yaml");
    pool.wait(1);
    let units = pool.json("units last");
    assert_eq!(units[0]["metrics"], json!({"tokens": 20.0, "cost": 0.5}));
    assert_eq!(units[1]["metrics"], json!({"tokens": 10.0, "cost": 0.25}));
}

#[test]
fn a_proposers_memory_and_context_lie_outside_its_code_at_paths_that_its_prompt_gives() {
    let pool = Sandbox::new();
    pool.write(
        "propose.sh",
        r#"set -e
prompt=$(cat)
for path in "$MUSTER_MEMORY" "$MUSTER_OUT/answer.json"; do echo "$prompt" | grep -qF "$path"; done
test -d "$MUSTER_CONTEXT"
{ git ls-files; ls -A; } > "$MARKS/files"
echo learnt > "$MUSTER_MEMORY/notes"
cp -r "$MUSTER_MEMORY" .muster-memory
echo 2 > value"#,
    );
    pool.write("value", "1\n");
    pool.write(
        "campaign.yaml",
        "metric: {name: score, goal: maximize}\nevaluate: 'echo score: $(cat value)'\neditable: [value]\nkeep: strict\n\
         budget: {candidates: 1}\npropose: sh propose.sh",
    );
    pool.ok("campaign start campaign.yaml --wait");
    assert_eq!(pool.json("status last")["campaign"]["best"], 2.0);
    assert!(!pool.marks("files").concat().contains(".muster"));
    let ids = pool.units("/id");
    let proposal = ids.iter().find(|id| id.starts_with("propos")).unwrap();
    pool.ok(&format!("get last {proposal} -o ../got"));
    assert_eq!(
        pool.read(format!("../got/{proposal}/memory/notes")),
        "learnt\n"
    );
}

#[test]
fn a_director_answers_a_task_that_asks_until_a_self_reported_metric_reaches_the_target() {
    let pool = Sandbox::new();
    pool.write(
        "roles.yaml",
        "roles: {agent: {run: sh agent.sh}, director: {run: sh director.sh}}\ngoal: {metric: {name: acc, goal: maximize}, target: 0.9}",
    );
    pool.write("agent.sh", r#"if grep -q 'Use set B'; then
  echo '{"decision": "accept", "metric_name": "acc", "metric_value": 0.95, "baseline_value": "0.5", "delta": 0.45}'
else echo '{"decision": "escalate", "summary": "which data?"}'; fi"#);
    pool.write("director.sh", r#"grep -q 'which data?' && echo '{"decision": "continue", "next_tasks": [{"task_id": "again", "objective": "Use set B"}]}'"#);
    pool.write("tasks.json", r#"{"task_id": "ask", "objective": "Train"}"#);
    pool.ok("submit tasks.json --roles roles.yaml");
    pool.wait(0)
        .says("the best acc is 0.95, in again, self-reported");
    assert_eq!(pool.units("/id"), ["ask", "director-1", "again"]);
    let claimed = json!({"self_reported.acc": 0.95, "self_reported.acc.baseline": 0.5, "self_reported.acc.delta": 0.45});
    assert_eq!(pool.json("results last again")[0]["metrics"], claimed);
    pool.ok("verify");
}

#[test]
fn a_person_answers_a_director_in_words() {
    let pool = Sandbox::new();
    pool.write(
        "roles.yaml",
        "roles: {agent: {run: sh agent.sh}, director: {run: sh director.sh}}",
    );
    pool.write("agent.sh", r#"echo '{"decision": "accept"}'"#);
    pool.write(
        "director.sh",
        r#"if grep -q '> enough'; then echo '{"decision": "stop", "summary": "as told"}'
else echo '{"decision": "escalate", "summary": "more?"}'; fi"#,
    );
    pool.write(
        "tasks.json",
        r#"{"task_id": "first", "objective": "Train"}"#,
    );
    pool.ok("submit tasks.json --roles roles.yaml");
    pool.wait(1).says("--message");
    pool.ok("retry j1 --message enough")
        .says("its director is woken again");
    pool.wait(0).says("as told");
}

#[test]
fn a_skill_is_installed_again_but_edits_are_replaced_only_by_force() {
    let pool = Sandbox::new();
    let skill = ".claude/skills/muster/SKILL.md";
    pool.ok("skill install");
    let text = pool.read(skill);
    assert_eq!(pool.json("skill install")["written"], json!([]));
    pool.write(skill, "mine");
    pool.run("skill install")
        .exits(5)
        .says("SKILL.md")
        .says("--force");
    assert_eq!(pool.read(skill), "mine");
    pool.ok("skill install .claude/skills --force");
    assert_eq!(pool.read(skill), text);
}
