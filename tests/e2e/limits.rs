//! Input past a limit is refused in bounded memory, and large input within one arrives.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

#[track_caller]
fn assert_refused(pool: &Sandbox, line: &str, words: &str) {
    let caps = ["prlimit", "--data=536870912", "--cpu=60"];
    Ran::of(&mut inside(&caps, &pool.command(line)))
        .exits(2)
        .says(words);
}

#[test]
fn a_plan_past_a_limit_is_refused_within_512_mib() {
    let pool = Sandbox::new();
    let matrix = |axes: String| format!("units: [{{id: a, run: x, matrix: {{{axes}}}}}]");
    let aliases: String = (1..30)
        .map(|n| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)))
        .collect();
    for (name, text, words) in [
        (
            "deep.yaml",
            format!("units: {}", "[".repeat(100_000)),
            "nests deeper",
        ),
        (
            "deep.json",
            format!("{}1{}", "{\"a\":".repeat(100_000), "}".repeat(100_000)),
            "nests deeper",
        ),
        (
            "aliases.yaml",
            format!("x-0: &a0 lol\n{aliases}"),
            "aliases expand",
        ),
        (
            "values.yaml",
            matrix(format!("n: [{}]", "1,".repeat(3_000_000))),
            "commas",
        ),
        (
            "cells.yaml",
            matrix("a: range(1000), b: range(1000), c: range(1000)".to_owned()),
            "at most 1000000",
        ),
        (
            "ranges.yaml",
            matrix(
                (0..1000)
                    .map(|n| format!("k{n}: range(1000000),"))
                    .collect(),
            ),
            "values",
        ),
    ] {
        pool.write(name, text);
        assert_refused(&pool, &format!("submit {name} --code none"), words);
    }
    fs::File::create(pool.project.join("large.yaml"))
        .unwrap()
        .set_len(8 << 30)
        .unwrap();
    assert_refused(&pool, "submit large.yaml", "32 MiB");
    assert_refused(&pool, "submit /dev/zero", "32 MiB");
}

#[test]
#[ignore = "slow: tests/run -- --ignored"]
fn a_snapshot_past_a_limit_is_refused_within_512_mib() {
    let pool = Sandbox::new();
    let weights = pool.project.join("weights");
    fs::File::create(&weights)
        .unwrap()
        .set_len(8 << 30)
        .unwrap();
    assert_refused(&pool, "submit -- true", "weights");
    fs::remove_file(weights).unwrap();
    for folder in 0..201 {
        pool.write(&format!("{folder}/first"), "");
        let path = |name: &str| pool.project.join(format!("{folder}/{name}"));
        (0..1000).for_each(|file| fs::hard_link(path("first"), path(&file.to_string())).unwrap());
    }
    assert_refused(&pool, "submit -- true", "200000 files");
}

#[test]
fn a_request_that_never_ends_is_refused_at_its_limit() {
    let cluster = Cluster::new();
    let mut stream = TcpStream::connect(("127.0.0.1", cluster.api_port.0)).unwrap();
    let port = cluster.api_port.0;
    let token = cluster.token();
    let head = format!(
        "host: 127.0.0.1:{port}\r\nauthorization: Bearer {token}\r\ncontent-length: {}",
        1_u64 << 40
    );
    write!(stream, "POST /api/v1/jobs HTTP/1.1\r\n{head}\r\n\r\n").unwrap();
    // Exactly one byte too many, so that none is unread when it hangs up.
    stream.write_all(&vec![b' '; (32 << 20) + 1]).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert_has(&answer, "32 MiB");
    assert!(cluster.coordinator.peak_mib() < 512);
    cluster.ok("status");
}

/// `cargo bench --bench speed` has a join over as many cells that are done, and times `status`.
#[test]
#[ignore = "slow: tests/run -- --ignored"]
fn a_join_over_100_000_cells_and_a_receipt_of_20_000_files_arrive() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "--types run");
    cluster.submit(
        "units:
          - {id: cells, type: other, matrix: {n: range(100000)}, run: x}
          - {id: files, run: 'cd $MUSTER_OUT; seq 20000 | xargs touch; echo last > 20000'}
          - {id: join, needs: [cells, files], when: finished, run: 'ls $MUSTER_IN/files | wc -l; cat $MUSTER_IN/files/20000'}",
    );
    assert!(cluster.json("status last")["counts"]["pending"].as_u64() > Some(100_000));
    cluster.ok("cancel last cells");
    wait_until("the join is done", || {
        cluster.json("status last")["counts"]["done"] == 2
    });
    assert_eq!(cluster.ok("logs last join").out, "20000\nlast\n");
}
