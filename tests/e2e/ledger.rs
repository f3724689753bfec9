//! Tests that `muster verify` detects changed events and files, and that a home in the first format still opens.

use std::fs;
use std::process::Command;

use crate::support::*;

fn finished() -> (Sandbox, Vec<String>) {
    let pool = Sandbox::new();
    pool.finish("max_parallel: 1\nunits: [{id: a, matrix: {n: [1, 2]}, run: 'echo METRIC loss=0.{{n}}; seq {{n}} 99999 > $MUSTER_OUT/model'}]");
    let lines = pool
        .ok("ledger export")
        .out
        .lines()
        .map(str::to_owned)
        .collect();
    (pool, lines)
}

fn verify(pool: &Sandbox, lines: &[String], flags: &str) -> Ran {
    pool.write("ledger.jsonl", lines.join("\n") + "\n");
    pool.run(&format!("verify ledger.jsonl {flags}"))
}

#[test]
fn the_documented_ten_lines_of_python_check_an_export() {
    let (pool, lines) = finished();
    let manual = fs::read_to_string(format!("{ROOT}/docs/ledger.md")).unwrap();
    let script = manual
        .split("```python\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let check = |lines: &[String]| {
        pool.write("ledger.jsonl", lines.join("\n") + "\n");
        Ran::of(
            Command::new("python3")
                .args(["-c", script, "ledger.jsonl"])
                .current_dir(&pool.project),
        )
    };
    check(&lines).exits(0);
    check(&lines[1..]).exits(1);
}

#[test]
fn verify_names_an_edited_dropped_swapped_or_cut_off_event() {
    let (pool, lines) = finished();
    let checked = pool.json("verify");
    let flags = format!(
        "--key {} --head {}",
        checked["key"].as_str().unwrap(),
        checked["head"].as_str().unwrap()
    );
    verify(&pool, &lines, "")
        .exits(0)
        .says("key        not checked")
        .says("head       not checked");
    verify(&pool, &lines, &flags)
        .exits(0)
        .says("is the one given")
        .says("as it was remembered");
    pool.write(
        "saved.jsonl",
        format!("\u{feff}{}\r\n\r\n", lines.join("\r\n")),
    );
    pool.ok("verify saved.jsonl");
    pool.run("verify plan.yaml").exits(2).says("not a ledger");

    let changed = |change: &dyn Fn(&mut Vec<String>)| {
        let mut lines = lines.clone();
        change(&mut lines);
        verify(&pool, &lines, "").exits(7)
    };
    changed(&|lines| lines[4] = lines[4].replace(r#""loss":0.1"#, r#""loss":0.01"#))
        .says("event 5: it was edited");
    changed(&|lines| _ = lines.remove(3)).says("event 4: it is missing");
    changed(&|lines| lines.swap(3, 4)).says("event 4: it was swapped with event 5");
    changed(&|lines| lines.truncate(5)).says("event 6: the ledger is cut off");
}

#[test]
fn verify_names_the_first_event_of_a_recomputed_chain() {
    let (pool, mut lines) = finished();
    lines[4] = lines[4].replace(r#""loss":0.1"#, r#""loss":0.01"#);
    for at in 5..lines.len() {
        let prev = muster_proto::Hash::of(lines[at - 1].as_bytes());
        let end = lines[at].len() - 2;
        lines[at].replace_range(end - 64..end, &prev.to_string());
    }
    verify(&pool, &lines, "")
        .exits(7)
        .says("event 5: it is not as the pool has it");
    // Elsewhere there is no true copy, and only the signature can tell.
    verify(&Sandbox::new(), &lines, "")
        .exits(7)
        .says("event 9: the checkpoint's signature does not match");
}

#[test]
fn verify_names_an_altered_or_missing_artifact_and_get_refuses_it() {
    let (pool, _) = finished();
    let hash = pool.json("receipt last a.1")["files"][0]["sha256"]
        .as_str()
        .unwrap()
        .to_owned();
    let stored = pool.home.join("pool/blobs").join(&hash[..2]).join(&hash);
    fs::write(
        &stored,
        fs::read_to_string(&stored).unwrap().replace("777", "778"),
    )
    .unwrap();
    pool.run("verify")
        .exits(4)
        .says("event 7: model of j1/a.1 was altered");
    pool.run("get last a.1 -o got").exits(4);
    assert!(!pool.project.join("got/a.1/model").exists());
    fs::remove_file(stored).unwrap();
    pool.run("verify")
        .exits(4)
        .says("event 7: model of j1/a.1 is missing");
}

/// `home-1.tar.gz` is a home in store format 1, with a finished job and one that is held. It is never
/// made again: every later release must open it as it is.
#[test]
fn a_home_of_the_first_format_opens_whole() {
    let pool = Sandbox::new();
    Ran::of(
        Command::new("tar")
            .arg("xf")
            .arg(format!("{ROOT}/tests/e2e/home-1.tar.gz"))
            .current_dir(pool.path("")),
    )
    .exits(0);
    assert_eq!(
        column(&pool.json("results j1"), "/metrics/loss"),
        ["0.1", "0.2"]
    );
    assert_eq!(pool.ok("logs j1 train.1").out, "METRIC loss=0.2\n");
    pool.ok("get j1 -o got");
    assert_eq!(pool.read("got/train.1/model").lines().count(), 4999);
    pool.ok("resume j2");
    pool.wait(0);
    pool.ok("verify");
}
