//! Campaigns with real processes. The keep rules are tested in the engine.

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

#[test]
fn the_example_survives_a_killed_coordinator_and_its_branch_gains_on_fresh_seeds() {
    let mut cluster = Cluster::on(crate::with_tools(), "30s");
    for entry in std::fs::read_dir(format!("{ROOT}/examples/campaign"))
        .unwrap()
        .flatten()
        .filter(|it| it.path().is_file())
    {
        std::fs::copy(entry.path(), cluster.project.join(entry.file_name())).unwrap();
    }
    commit_all(&cluster);
    let _workers = ["w1", "w2"].map(|name| cluster.worker(name, "--slots 2"));
    cluster.ok("campaign start campaign.yaml");
    wait_until("some candidates are decided", || {
        summary(&cluster)["candidates"].as_array().unwrap().len() >= 6
    });
    cluster.restart_coordinator();
    cluster.wait(0).says("Held out: loss went from");
    let states = column(&summary(&cluster)["candidates"], "/state");
    assert!(
        ["promoted", "discarded", "crashed", "rejected"]
            .iter()
            .all(|state| states.contains(&(*state).to_owned())),
        "{states:?}"
    );
    cluster.ok("gc");
    cluster
        .ok("verify")
        .says("verdicts   follow from the receipts");

    cluster.write("train.py", cluster.read("train.py") + "# mine\n");
    cluster.ok("campaign branch last better");
    cluster.run("campaign branch last main").exits(2);
    assert_eq!(
        (git(&cluster, "status --short"), git(&cluster, "branch")),
        (" M train.py\n".to_owned(), "  better\n* main\n".to_owned())
    );
    assert_has(
        &git(&cluster, "log -1 --format=%(trailers:key=Result) better"),
        r#"Result: {"status":"keep""#,
    );
    let loss = |branch: &str| {
        git(&cluster, &format!("checkout -qf {branch}"));
        cluster.write("../again.yaml", "units: [{id: a, matrix: {seed: 'range(900,906)'}, run: 'MUSTER_SEED={{seed}} python3 train.py && python3 score.py test.seed'}]");
        cluster.ok("run ../again.yaml --code .");
        cluster
            .units("/metrics/loss")
            .iter()
            .map(|it| it.parse::<f64>().unwrap())
            .sum::<f64>()
            / 6.0
    };
    assert!(loss("better") < loss("main") - 0.1);

    let report = cluster.ok("campaign report j1").out;
    assert!(
        report.find("Held out") < report.find("Measured")
            && report.contains("## Progress")
            && report.contains("vouches for its batch")
    );
    cluster.ok("campaign report j1 -o ../report.html");
    let mut browser = Browser::open(&format!("file://{}", cluster.path("report.html").display()));
    browser.await_text(".tiles", "Held-out gain");
    browser.await_text("td", "fresh seeds (t =");
    assert!(browser.texts(".band").len() == 1 && browser.texts(".dot").len() >= 8);
    browser.screenshot("campaign");
}

#[test]
fn of_100_changes_that_do_nothing_none_is_reported_and_a_planted_gain_is() {
    for (planted, candidates) in [(0, 100), (6, 8)] {
        let pool = Sandbox::new();
        // The noise is the sum of twelve bytes of a hash of the seed and the code, so σ is 1.
        pool.write("run.sh", r#"{ echo $AR_SEED; cat gain note; } | sha256sum | awk -v gain=$(cat gain) '{for (i = 1; i <= 12; i++) sum += index("0123456789abcdef", substr($1, i, 1)); print "score:   " gain + (sum - 102) / 16}'"#);
        ["gain", "note"]
            .iter()
            .for_each(|name| pool.write(name, "0"));
        let propose = format!(
            "'if [ $MUSTER_CYCLE = 4 ]; then echo {planted} > gain; else echo $MUSTER_CYCLE > note; fi'"
        );
        start(
            &pool,
            &format!(
                "evaluate: sh run.sh\npropose: {propose}\nbudget: {{candidates: {candidates}}}"
            ),
        );
        pool.wait(0).says(if planted == 0 {
            "No gain is confirmed"
        } else {
            "Self-measured: score went from"
        });
        let found = summary(&pool);
        assert_eq!(
            (&found["promotions"], &found["stop_reason"]),
            (&json!(planted / 6), &json!("budget"))
        );
        assert_eq!(found["candidates"][4]["state"] == "promoted", planted > 0);
    }
}

#[test]
fn only_the_score_commands_output_counts_and_what_is_protected_never_runs() {
    let pool = Sandbox::new();
    pool.write("train.sh", "echo ran >> $MARKS/runs; echo 1 > result\n");
    pool.write("score.sh", r#"echo '{"score": 8}'; echo "{\"details\": {\"score\": 7}, \"odd\": NaN, \"score\": $(cat result)}""#);
    pool.write("result", "50");
    let turns = [
        "echo 'METRIC score=99'; echo '{\"score\": 99}'; echo 'echo METRIC score=99' >> train.sh",
        "echo 'echo METRIC score=99' > score.sh",
        "echo 'keep: strict' >> campaign.yaml",
        "rm score.sh",
        "echo 'echo nan > result' >> train.sh",
        "echo 'rm result' >> train.sh",
        "echo 'echo 5 > result # untidy' >> train.sh",
        "echo 'echo echo METRIC score=99 > score.sh; echo 2 > result' >> train.sh",
    ];
    let fields = "evaluate: sh train.sh\nscore: sh score.sh\nchecks: '! grep untidy train.sh'\nrequired_outputs: [result]\nprotected: [score.sh]\nkeep: strict\nrepairs: 0\n";
    start(&pool, &(proposing(&pool, &turns) + fields));
    pool.wait(0);
    let found = summary(&pool);
    assert_eq!(
        column(&found["candidates"], "/state"),
        [
            "discarded",
            "rejected",
            "rejected",
            "rejected",
            "crashed",
            "crashed",
            "checks_failed",
            "promoted"
        ]
    );
    assert_eq!(
        (
            &found["baseline"],
            &found["best"],
            &found["self_measured"],
            pool.marks("runs").len()
        ),
        (&json!(1.0), &json!(2.0), &json!(false), 5)
    );
    assert_has(
        &pool.marks("brief7").join("\n"),
        "[6] crashed: it did not write result",
    );

    let tsv = pool.ok("campaign export last --format tsv").out;
    let rows: Vec<String> = tsv
        .lines()
        .map(|line| {
            line.split('\t')
                .skip(1)
                .take(3)
                .collect::<Vec<_>>()
                .join(" ")
        })
        .collect();
    assert_eq!(
        rows,
        [
            "score memory_gb status",
            "1.000000 0.0 keep",
            "1.000000 0.0 discard",
            "0.000000 0.0 crash",
            "0.000000 0.0 crash",
            "0.000000 0.0 crash",
            "2.000000 0.0 keep"
        ]
    );
    let ar = pool.ok("campaign export last --format ar").out;
    let lines: Vec<Value> = ar
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        (
            &lines[0]["config"]["lockedPaths"],
            &lines[5]["delta"],
            &lines[6]
        ),
        (
            &json!(["score.sh"]),
            &json!(1.0),
            &json!({"run": 6, "status": "stopped", "reason": "budget"})
        )
    );
    let packet = pool.ok("campaign export last --format packet").json();
    assert!(
        packet["receipts"][0]["sha256"].is_string()
            && packet["contract"]["rules"]["keep"] == "strict"
    );

    pool.write("../results.tsv", tsv.replace("2.000000", "500"));
    pool.write("../ar.jsonl", ar);
    pool.ok("campaign start campaign.yaml --history ../results.tsv --history ../ar.jsonl --wait");
    assert_has(
        &pool.marks("brief0").join("\n"),
        "a change to train.sh (keep, score 500)",
    );
    assert_eq!(summary(&pool)["best"], 2.0);
}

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
fn winners_made_in_parallel_are_merged_and_measured_and_the_better_side_of_a_conflict_stays() {
    let pool = Sandbox::new();
    pool.write("parts", "0\n\n0\n\n0\n");
    commit_all(&pool);
    start(
        &pool,
        &format!(
            "evaluate: |\n  sum=$(awk '{{sum += $1}} END {{print sum}}' parts); echo $sum >> $MARKS/sums; [ $sum = 0 ] || {GATE}; echo METRIC score=$sum\nparallel: 4"
        ),
    );
    for (name, parts) in [("a", "1\n\n0\n\n0\n"), ("b", "0\n\n0\n\n10\n")] {
        git(&pool, &format!("worktree add -q ../{name}"));
        pool.write(&format!("../{name}/parts"), parts);
    }
    let check = |dir: &str| pool.json(&format!("campaign add last {dir} --dry-run"));
    assert_eq!(
        (check("../a")["status"].take(), check(".")["reasons"].take()),
        (
            json!("ready"),
            json!(["it changes nothing", "it is on the branch main"])
        )
    );
    assert_has(check("../b")["diff"].as_str().unwrap(), "-0\n+10");
    pool.ok("campaign add last ../a --hypothesis one");
    assert_eq!(pool.json("campaign add last ../b --parent 1")["key"], "1.1");
    wait_until("both run", || {
        ["1", "10"]
            .iter()
            .all(|sum| pool.marks("sums").contains(&(*sum).to_owned()))
    });
    pool.open_gate();
    wait_until("both are kept", || {
        column(&summary(&pool)["candidates"], "/state") == ["kept"; 2]
    });
    assert!(
        pool.marks("sums").contains(&"11".to_owned())
            && pool.units("/id").iter().any(|id| id.starts_with("merge-"))
    );

    pool.write("../a/parts", "5\n\n0\n\n0\n");
    pool.ok("campaign add last ../a --base 0");
    pool.write("../a/campaign.yaml", "");
    assert_eq!(check("../a")["status"], "blocked");
    pool.ok("campaign stop last");
    pool.wait(0);
    assert_eq!(
        (
            summary(&pool)["best"].take(),
            summary(&pool)["stop_reason"].take()
        ),
        (json!(15.0), json!("stopped"))
    );
    // Alone it loses to the head, and in place of the change that it conflicts with it wins.
    assert!(pool.marks("sums").contains(&"5".to_owned()));
    pool.run("campaign note last late").exits(5);
}

#[test]
fn on_a_pool_of_fast_and_slow_gpus_a_segment_uses_one_model() {
    let cluster = Cluster::on(Sandbox::new().with("CUDA_VISIBLE_DEVICES", "0"), "30s");
    let _workers = [("fast", "NVIDIA A100"), ("slow", "NVIDIA A10")].map(|(name, model)| {
        cluster.write(
            "../cards.json",
            json!([{"uuid": format!("GPU-{name}"), "name": model, "memory_mib": 24_000}])
                .to_string(),
        );
        cluster.worker(name, "--gpu-inventory ../cards.json")
    });
    cluster.ok("drain fast");
    start(
        &cluster,
        &(proposing(&cluster, &["touch a", "touch b", "touch c"])
            + "parallel: 4\nevaluate: {gpus: 1, run: 'echo $MUSTER_WORKER >> $MARKS/on; sleep 0.1; echo METRIC score=1'}"),
    );
    cluster.await_marks("on", 1);
    cluster.ok("undrain fast");
    cluster
        .wait(0)
        .says("on NVIDIA A10,")
        .says("The seed was not seen to matter");
    assert_eq!(cluster.marks("on"), ["slow"; 9]);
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
