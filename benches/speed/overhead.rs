//! Measures muster's own overhead: submitting, taking a snapshot, and a cold start.

use muster_proto::Timestamp;

use crate::dispatch::chain_of;
use crate::measure::{cluster, compare, median, sandbox, seconds, watch, xargs};
use crate::peer::{HyperQueue, NO_OUTPUT};

pub fn submit() {
    println!("100,000 distinct commands, beside 1,000 spawns");
    let units: String = (0..100_000)
        .map(|n| format!("- {{id: u{n}, run: [/bin/echo, '{n}']}}\n"))
        .collect();
    let mut own_peaks = (0, 0);
    let mut their_peaks = None;
    let mut own = || {
        let cluster = cluster();
        cluster.write("plan.yaml", format!("code: none\nunits:\n{units}"));
        let (time, client) = watch(&mut cluster.command("submit plan.yaml"));
        own_peaks = (client, cluster.coordinator.peak_mib());
        Some(time)
    };
    let mut theirs = || {
        let peer = HyperQueue::start(0)?;
        peer.define(100_000, |n| format!("command = [\"/bin/echo\", \"{n}\"]"));
        let (time, client) = watch(&mut peer.command("job submit-file job.toml"));
        their_peaks = Some((client, peer.server.peak_mib()));
        Some(time)
    };
    compare(
        5,
        ("xargs -P4", &|| xargs(1000)),
        &mut [("muster", &mut own), ("HyperQueue", &mut theirs)],
    );
    for (name, (client, server)) in [("muster", own_peaks)]
        .into_iter()
        .chain(their_peaks.map(|it| ("HyperQueue", it)))
    {
        println!("  {name:<12} at most {client} MiB in the client, {server} MiB in the server");
    }
}

pub fn snapshot() {
    println!("2,000 files and 50 MB, in the worker's cache; from lease to receipt");
    let cluster = cluster();
    (0..2000)
        .for_each(|n| cluster.write(&format!("{}/{n}", n % 40), format!("{n:04} ").repeat(5000)));
    cluster.write("../chain.yaml", chain_of(10));
    // A worker that has just started has its cache, but no slot has a copy.
    let attempts = |code: &str| {
        let _worker = cluster.worker("w1", "--slots 1");
        cluster.ok(&format!("run ../chain.yaml --code {code}"));
        let times = |kind| {
            cluster
                .events(kind)
                .into_iter()
                .rev()
                .take(10)
                .rev()
                .map(|it| it["at"].as_str().unwrap().parse::<Timestamp>().unwrap())
        };
        times("receipt")
            .zip(times("leased"))
            .map(|(end, start)| end.duration_since(start).as_millis_f64())
            .collect::<Vec<_>>()
    };
    attempts(".");
    let rounds: Vec<_> = (0..5).map(|_| (attempts("."), attempts("none"))).collect();
    for (what, span) in [
        ("a slot's first attempt", 0..1),
        ("its later attempts", 1..10),
    ] {
        let added = rounds
            .iter()
            .flat_map(|(with, without)| span.clone().map(|at| with[at] - without[at]));
        println!("  {:>4.0} ms are added to {what}", median(added));
    }
}

pub fn cold() {
    println!("the first result, with nothing running and an empty home");
    let own = |_| {
        let pool = sandbox();
        seconds(|| pool.ok("run --code none -- /bin/true"))
    };
    println!("  muster       {:>7.3} s", median((0..9).map(own)));
    let theirs = |_| {
        seconds(|| {
            HyperQueue::start(1)
                .inspect(|it| it.run(&format!("submit --wait {NO_OUTPUT} /bin/true")))
        })
    };
    crate::peer::version()
        .into_iter()
        .for_each(|_| println!("  HyperQueue   {:>7.3} s", median((0..9).map(theirs))));
}
