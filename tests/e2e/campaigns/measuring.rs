//! What a campaign measures, keeps and reports as a gain.

use super::*;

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
