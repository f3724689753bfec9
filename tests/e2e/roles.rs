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
