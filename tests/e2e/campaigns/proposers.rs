//! What a campaign's proposer and director are shown, and what their failures do.

use super::*;

#[test]
fn held_out_files_scores_and_logs_and_the_users_history_never_reach_a_proposer() {
    let pool = Sandbox::new();
    pool.write("test/labels", "CANARY 0.7319\n");
    pool.write("x", "1");
    let look =
        "{ git log --all -p; cat test/*; grep -r '' $MUSTER_CONTEXT; } >> $MARKS/seen 2>/dev/null";
    let fields = proposing(
        &pool,
        &[
            &format!("{look}; echo 2 > x"),
            &format!("{look}; echo 3 > x"),
            &format!("{look}; mkdir test; echo 9 > test/labels"),
        ],
    );
    commit_all(&pool);
    let holdout = "holdout: {run: 'cat test/labels; echo ran >> $MARKS/held; grep -q 3 x && exit 1; echo METRIC score=$(cat x).$(cut -d. -f2 test/labels)', files: [test/]}";
    start(
        &pool,
        &format!(
            "{fields}{holdout}\nevaluate: 'cat test/* >> $MARKS/seen; echo METRIC score=$(cat x)'\nkeep: strict"
        ),
    );
    pool.wait(0)
        .says("Held out: score went from 1.7319 to 2.7319");
    assert_eq!(
        (
            column(&summary(&pool)["candidates"], "/state"),
            pool.marks("held").len()
        ),
        (
            ["promoted", "discarded", "rejected"]
                .map(String::from)
                .to_vec(),
            3
        )
    );
    let seen = [
        pool.marks("seen"),
        pool.marks("brief1"),
        pool.marks("brief2"),
        vec![pool.ok("campaign brief last").out],
    ]
    .concat()
    .join("\n");
    assert!(
        seen.contains("The code as it was given")
            && seen.contains("2/log.txt:METRIC score=3")
            && ["CANARY", "7319", "    first"]
                .iter()
                .all(|secret| !seen.contains(secret)),
        "{seen}"
    );
}

#[test]
fn a_proposer_that_exits_hangs_or_changes_nothing_does_not_stop_the_campaign_unexplained() {
    let pool = Sandbox::new();
    let turns = proposing(
        &pool,
        &[
            "echo rate limit; exit 1",
            "touch a",
            "sleep 600",
            "echo no idea",
            "touch b",
        ],
    );
    let fields = turns
        .replace("sh propose.sh", "{run: sh propose.sh, timeout: 3s}")
        .replace("candidates: 5", "candidates: 3");
    start(
        &pool,
        &(fields + "evaluate: echo METRIC score=1\nkeep: strict"),
    );
    pool.wait(0)
        .says("the first proposal has failed")
        .says("rate limit")
        .says("its budget of 3 candidates is spent");
    assert_eq!(
        column(&summary(&pool)["candidates"], "/reason")[1],
        "it changed nothing, after printing: no idea"
    );

    start(
        &pool,
        "evaluate: echo METRIC score=1\nkeep: strict\npropose: echo I am logged out",
    );
    pool.wait(1)
        .says("changed nothing 5 times in a row, last: it changed nothing, after printing: I am logged out");
    pool.ok("retry last");
    pool.wait(1);
    pool.ok("campaign stop last");
    assert_eq!(
        (
            pool.json("status last")["state"].take(),
            column(&summary(&pool)["candidates"], "/key").len()
        ),
        (json!("done"), 10)
    );
}

#[test]
fn a_directed_proposer_remembers_and_repairs_and_the_end_leaves_a_report() {
    let pool = Sandbox::new();
    pool.write("run.sh", "echo score: 1; echo size: 10\n");
    let turns = [
        "echo METRIC tokens=70 cost=0.25; echo careful > $MUSTER_MEMORY/notes; echo 'echo score: 2' > run.sh",
        r#"cat $MUSTER_MEMORY/notes $MUSTER_CONTEXT/1/log.txt > $MARKS/seen; echo 'echo size: 20' >> run.sh; echo '{"lesson": "print the size"}'"#,
    ];
    pool.write(
        "direct.sh",
        r#"echo METRIC tokens=30; echo '{"ideas": [{"hypothesis": "aim higher"}]}'"#,
    );
    let metric = "metric: {name: score, goal: maximize, secondary: [size]}";
    let fields = "evaluate: sh run.sh\ndirect: sh direct.sh\nkeep: strict";
    pool.write(
        "campaign.yaml",
        format!("{metric}\n{}{fields}", proposing(&pool, &turns)),
    );
    pool.ok("campaign start campaign.yaml");
    let printed = pool.wait(0).out;
    assert_eq!(pool.marks("seen"), ["careful", "score: 2"]);
    let file = printed
        .lines()
        .find_map(|line| line.strip_prefix("report: "));
    assert_has(
        &std::fs::read_to_string(file.unwrap()).unwrap(),
        "(promoted, 2, size 20) aim higher",
    );
    assert_has(
        &printed,
        "Its roles have spent 100 tokens and a cost of 0.25.",
    );
    pool.ok("campaign report last -o ../report.html");
    let mut browser = Browser::open(&format!("file://{}", pool.path("report.html").display()));
    browser.await_text(".tiles", "100 tokens");
    browser.await_text("td", "20");
    pool.ok("campaign tree last").says("size");
    pool.ok("campaign export last --format ar")
        .says(r#""metrics":{"score":2.0,"size":20.0}"#);
    let lessons = pool.ok("campaign export last --format lessons").out;
    assert!(
        lessons.starts_with("- [1] crashed: ") && lessons.ends_with("- [1.1] print the size\n"),
        "{lessons}"
    );
    pool.ok("gc");
    pool.ok("verify");
    pool.ok("campaign brief last").says("+echo size: 20");
}
