//! The commands that start and steer a campaign, and the report that it leaves.

use super::*;

#[test]
fn a_steering_agent_mends_a_broken_baseline_and_has_its_idea_written() {
    let pool = Sandbox::new();
    pool.write("run.sh", "echo no data; exit 3");
    pool.write("notes.md", "Think small.");
    start(
        &pool,
        &(proposing(&pool, &["touch a"])
            + "evaluate: sh run.sh\napproval: direction\ninstructions: notes.md\nkeep: strict"),
    );
    pool.wait(1)
        .says("the baseline crashes: exit code 3, after printing: no data");
    pool.write("run.sh", "echo METRIC score=$(ls | wc -l)");
    pool.ok("campaign rebaseline last")
        .says("the harness has changed");
    pool.wait(1).says("muster campaign decide j1 approve");
    pool.ok("campaign idea last <b>bold</b>");
    pool.ok("campaign note last mind-the-gap");
    pool.ok("campaign brief last")
        .says("muster campaign dispatch j1 1");
    pool.ok("campaign dispatch last 1");
    pool.wait(0);
    [
        "1: <b>bold</b>",
        "mind-the-gap",
        "Think small.",
        "Budget left: 1 candidate",
    ]
    .iter()
    .for_each(|words| assert_has(&pool.marks("brief0").join("\n"), words));
    pool.ok("campaign checkout last ../best");
    assert_eq!(pool.read("../best/a"), "");
    pool.ok("campaign report last")
        .says(r"\<b\>bold")
        .says("self-measured");
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_the_ready_one_is_sound() {
    let pool = Sandbox::new();
    for (fields, words) in [
        (
            "evaluate: x\nkeep: confirm",
            "campaign.yaml:3: `keep` cannot be `confirm`",
        ),
        ("evaluate: x\nprotcted: [a]", "did you mean `protected`?"),
        ("evaluate: {run: x, retries: 2}", "cannot have `retries`"),
        (
            "evaluate: x\nholdout: {run: x, files: [nowhere]}",
            "is not in the snapshot",
        ),
        ("evaluate: x\nbudget: {runs: 12}", "at least 16"),
        ("evaluate: x\ndirect: x", "there is no proposer"),
        ("evaluate: x\nbudget: {cost: 5}", "and there is none"),
        (
            "evaluate: x\npropose: x\nbudget: {tokens: 0.5}",
            "a whole number",
        ),
        ("evaluate: x\nbudget: {gpu_hours: 2}", "would never run out"),
    ] {
        pool.write(
            "campaign.yaml",
            format!("metric: {{name: score, goal: maximize}}\n{fields}"),
        );
        pool.run("campaign start campaign.yaml")
            .exits(2)
            .says(words);
    }
    ["campaign.yaml", "notes.md"].iter().for_each(|name| {
        pool.write(
            name,
            std::fs::read(format!("{ROOT}/examples/autoresearch/{name}")).unwrap(),
        )
    });
    [
        "pyproject.toml",
        "uv.lock",
        ".python-version",
        "prepare.py",
        "train.py",
    ]
    .iter()
    .for_each(|name| pool.write(name, ""));
    pool.ok("campaign start campaign.yaml --dry-run")
        .says("minimize val_bpb by the rule `confirmed`");
}

#[test]
fn the_coordinator_writes_the_report_of_a_campaign_that_nobody_follows() {
    let pool = Sandbox::new();
    start(
        &pool,
        &(proposing(&pool, &["touch a"]) + "evaluate: echo METRIC score=1\nkeep: strict"),
    );
    let file = pool.home.join("pool/reports/j1.md");
    wait_until("the report is written", || file.exists());
    assert_has(
        &std::fs::read_to_string(file).unwrap(),
        "No gain is confirmed",
    );
}

#[test]
fn add_does_not_start_a_cancelled_campaign_again() {
    let pool = Sandbox::new();
    start(
        &pool,
        &format!(
            "evaluate: 'echo >> $MARKS/runs; {GATE}'\n{}",
            proposing(&pool, &["true"])
        ),
    );
    pool.await_marks("runs", 1);
    pool.ok("cancel last");
    pool.write("more.yaml", "units: [{id: extra, run: 'true'}]");
    pool.run("add last more.yaml")
        .exits(5)
        .says("submit them as a new job");
}
