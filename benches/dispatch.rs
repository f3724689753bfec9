//! 5,000 runs of /bin/true on 2 workers with 2 slots each, over NATS, beside `xargs -P4`.
#![allow(clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::Write;
use std::process::Command;
use std::time::Instant;

use support::{Cluster, Ran};

const UNITS: u32 = 5_000;
const ROUNDS: usize = 5;

fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Every commit waits for one of these.
fn sync_millis(cluster: &Cluster) -> f64 {
    let mut file = std::fs::File::create(cluster.path("sync")).unwrap();
    let sync = |_| seconds(|| file.write_all(&[0; 4096]).and_then(|()| file.sync_data()).unwrap()) * 1000.0;
    median((0..200).map(sync).collect())
}

fn main() {
    // Cargo's library path would slow every start of /bin/true, and so flatter the ratio.
    let cluster = Cluster::on(support::Sandbox::new().with("LD_LIBRARY_PATH", ""), "30s");
    let _workers = ["w1", "w2"].map(|name| cluster.worker(name, "--slots 2"));
    cluster.write(
        "plan.yaml",
        format!("code: none\nunits: [{{id: t, matrix: {{n: range({UNITS})}}, run: [/bin/true]}}]"),
    );
    let mut xargs = Command::new("sh");
    xargs.args(["-c", &format!("seq {UNITS} | xargs -P4 -n1 /bin/true")]).env("LD_LIBRARY_PATH", "");

    let cores = std::thread::available_parallelism().unwrap();
    println!(
        "{UNITS} × /bin/true, 2 workers × 2 slots over NATS; {cores} cores; the disk syncs in {:.2} ms",
        sync_millis(&cluster)
    );
    println!("round  xargs -P4  muster  ratio");
    let round = |round: usize| {
        let baseline = seconds(|| drop(Ran::of(&mut xargs).exits(0)));
        let own = seconds(|| assert_eq!(cluster.json("run plan.yaml")["counts"]["done"], UNITS));
        println!("{round:<5}  {baseline:>7.2} s  {own:.2} s  {:.2}", own / baseline);
        own / baseline
    };
    let ratio = median((1..=ROUNDS).map(round).collect());
    cluster.ok("verify");
    println!("median ratio: {ratio:.2}");
}
