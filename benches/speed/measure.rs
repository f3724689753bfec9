//! Helpers with which the benchmarks time a command, measure its memory, and compare it with a baseline such as
//! `xargs`.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::slow_disk;
use crate::support::{Cluster, Ran, Sandbox, peak_mib};

/// An unoptimised build only shows that the largest rows work, so it divides their sizes by this.
pub const SHRINK: u64 = if cfg!(debug_assertions) { 25 } else { 1 };

/// Cargo's library path would slow every start of /bin/true, and so flatter the ratios.
pub fn sandbox() -> Sandbox {
    slow_disk::apply(Sandbox::new().with("LD_LIBRARY_PATH", ""))
}

pub fn cluster() -> Cluster {
    Cluster::on(sandbox(), "30s")
}

/// How many of a job's units are in `state`.
pub fn count(cluster: &Cluster, job: &str, state: &str) -> u64 {
    let status = cluster.json(&format!("status {job}"));
    status["counts"][state].as_u64().unwrap_or(0)
}

pub fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    let _kept = work();
    started.elapsed().as_secs_f64()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Every commit waits for one of these.
pub fn sync_millis() -> f64 {
    let mut file = tempfile::tempfile().unwrap();
    median((0..200).map(|_| {
        seconds(|| {
            file.write_all(&[0; 4096]).unwrap();
            slow_disk::sync(&file);
        }) * 1000.0
    }))
}

pub fn xargs(spawns: u32) -> f64 {
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("seq {spawns} | xargs -P4 -n1 /bin/true")])
        .env("LD_LIBRARY_PATH", "");
    seconds(|| Ran::of(&mut command).exits(0))
}

/// Its seconds, and its most memory in MiB, as read every 5 ms.
pub fn watch(command: &mut Command) -> (f64, u64) {
    let started = Instant::now();
    let mut child = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut peak = 0;
    while let Some(now) = peak_mib(child.id()) {
        peak = peak.max(now);
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success(), "{command:?}");
    (started.elapsed().as_secs_f64(), peak)
}

/// Runs `baseline` and each of `rivals` in turn, and prints their medians, and their ratios within a round.
pub fn compare(
    rounds: usize,
    (name, baseline): (&str, &dyn Fn() -> f64),
    rivals: &mut [(&str, &mut dyn FnMut() -> Option<f64>)],
) {
    let round = |_| {
        (
            baseline(),
            rivals.iter_mut().map(|(_, run)| run()).collect::<Vec<_>>(),
        )
    };
    let times: Vec<_> = (0..rounds).map(round).collect();
    println!(
        "  {name:<12} {:>7.3} s",
        median(times.iter().map(|it| it.0))
    );
    for (at, (name, _)) in rivals
        .iter()
        .enumerate()
        .filter(|(at, _)| times[0].1[*at].is_some())
    {
        let mut ratios: Vec<f64> = times
            .iter()
            .map(|(base, own)| own[at].unwrap() / base)
            .collect();
        ratios.sort_by(f64::total_cmp);
        let own = median(times.iter().map(|it| it.1[at].unwrap()));
        let low = ratios[0];
        let high = ratios[rounds - 1];
        println!(
            "  {name:<12} {own:>7.3} s  {:.2} times ({low:.2} to {high:.2})",
            median(ratios)
        );
    }
}
