//! Measures what it costs to give one large input to many cells, and to download many small files.

use std::fs;

use crate::measure::{cluster, compare, seconds, watch};
use crate::support::{Process, Ran, Sandbox};

const INPUT_MIB: u64 = 500;

/// The MiB that a process has written to files.
fn written_mib(process: &Process) -> u64 {
    let counters = fs::read_to_string(format!("/proc/{}/io", process.pid())).unwrap();
    let line = counters
        .lines()
        .find_map(|line| line.strip_prefix("write_bytes: "));
    line.unwrap().parse::<u64>().unwrap() >> 20
}

fn shell(sandbox: &Sandbox, script: &str) -> f64 {
    seconds(|| Ran::of(sandbox.program("sh").args(["-c", script])).exits(0))
}

pub fn input() {
    println!("one input of {INPUT_MIB} MiB for 24 cells on one worker");
    let cluster = cluster();
    let make = format!("head -c {INPUT_MIB}M /dev/urandom >");
    shell(&cluster, &format!("{make} model"));
    let copies = shell(&cluster, "seq 24 | xargs -P4 -I@ sh -c 'cp model @; rm @'");
    println!("  24 copies with `cp`, 4 at a time: {copies:.2} s");
    let _maker = cluster.worker("maker", "--types make");
    cluster.finish(&format!(
        "code: none\nunits: [{{id: make, type: make, run: '{make} $MUSTER_OUT/model'}}]"
    ));
    for slots in [4, 1] {
        let worker = cluster.worker(
            &format!("w{slots}"),
            &format!("--types run --slots {slots}"),
        );
        let plan = "code: none\nunits: [{id: use, needs: j1/make, matrix: {n: range(24)}, run: 'test -s $MUSTER_IN/make/model'}]";
        for cache in ["empty", "filled"] {
            let before = written_mib(&worker);
            let time = seconds(|| cluster.finish(plan));
            let written = written_mib(&worker) - before;
            println!("  {slots} at a time, {cache} cache: {time:.2} s, {written} MiB written");
        }
        cluster.ok(&format!("drain w{slots}"));
    }
}

pub fn get() {
    println!("`get` of 20,000 files of 1 KiB, in 20 folders");
    let cluster = cluster();
    let _worker = cluster.worker("w1", "");
    let make = "for d in $(seq 20); do mkdir $d; head -c 1000K /dev/urandom | split -b 1K -a 3 - $d/; done";
    cluster.finish(&format!(
        "code: none\nunits: [{{id: make, run: 'cd $MUSTER_OUT; {make}'}}]"
    ));
    cluster.ok("get j1 -o source");
    // Each round has a new folder, since ext4 is slow to make files just after others were removed.
    let tar = || {
        shell(&cluster, "sync");
        shell(&cluster, "tar c -C source . | tar x -C $(mktemp -d -p .)")
    };
    let mut round = 0;
    let mut peak_mib = 0;
    let mut get = || {
        round += 1;
        shell(&cluster, "sync");
        let (time, mib) = watch(&mut cluster.command(&format!("get j1 -o got{round}")));
        peak_mib = peak_mib.max(mib);
        Some(time)
    };
    compare(5, ("tar | tar", &tar), &mut [("muster get", &mut get)]);
    shell(&cluster, "diff -r source got5");
    println!("  the client took at most {peak_mib} MiB");
}
