//! Campaigns with real processes. The keep rules are tested in the engine.

mod commands;
mod measuring;
mod proposers;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn git(pool: &Sandbox, line: &str) -> String {
    let mut command = Command::new("git");
    command
        .args(["-c", "user.name=T", "-c", "user.email=t@localhost"])
        .args(line.split(' '))
        .current_dir(&pool.project);
    Ran::of(&mut command).exits(0).out
}

fn commit_all(pool: &Sandbox) {
    ["init -q -b main", "add -A", "commit -qm first"]
        .iter()
        .for_each(|line| drop(git(pool, line)));
}

fn summary(pool: &Sandbox) -> Value {
    pool.json("status last")["campaign"].take()
}

fn start(pool: &Sandbox, fields: &str) {
    pool.write(
        "campaign.yaml",
        format!("metric: {{name: score, goal: maximize}}\n{fields}"),
    );
    pool.ok("campaign start campaign.yaml");
}

/// A proposer whose nth turn runs the nth script.
fn proposing(pool: &Sandbox, turns: &[&str]) -> String {
    let cases: String = turns
        .iter()
        .enumerate()
        .map(|(at, script)| format!("{at}) {script} ;;\n"))
        .collect();
    pool.write(
        "propose.sh",
        format!("cat > $MARKS/brief$MUSTER_CYCLE\ncase $MUSTER_CYCLE in\n{cases}esac"),
    );
    format!(
        "propose: sh propose.sh\nbudget: {{candidates: {}}}\n",
        turns.len()
    )
}
