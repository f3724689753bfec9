//! Measures what muster adds to units that do nothing: many at once, and a chain in which each needs the last.

use std::os::unix::fs::FileExt;
use std::process::Command;

use futures_util::StreamExt;

use crate::measure::{cluster, compare, seconds};
use crate::peer::{HyperQueue, NO_OUTPUT};
use crate::slow_disk;
use crate::support::{Cluster, Ran};

const UNITS: u32 = 3000;
const HOPS: u32 = 500;
/// HyperQueue takes so long for a hop that it gets a shorter chain, and one round.
const PEER_HOPS: u32 = 100;

fn run_plan(cluster: &Cluster, units: u32) -> f64 {
    seconds(|| assert_eq!(cluster.json("run plan.yaml")["counts"]["done"], units))
}

/// Returns the units of a plan in which each needs the one before.
pub fn chain_of(units: u32) -> String {
    let hops: String = (1..units)
        .map(|n| format!("- {{id: u{n}, needs: u{}, run: [/bin/true]}}\n", n - 1))
        .collect();
    format!("units:\n- {{id: u0, run: [/bin/true]}}\n{hops}")
}

fn start_peer() -> Option<HyperQueue> {
    HyperQueue::start(2).inspect(|peer| peer.run("worker wait 2"))
}

fn xargs(option: &str) -> f64 {
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("seq {UNITS} | xargs -P4 {option} /bin/true")])
        .env("LD_LIBRARY_PATH", "");
    seconds(|| Ran::of(&mut command).exits(0))
}

pub fn dispatch() {
    println!("3,000 × /bin/true on 2 workers × 2 slots; each ratio is to muster's time");
    let cluster = cluster();
    let peer = start_peer();
    let _workers = ["w1", "w2"].map(|name| cluster.worker(name, "--slots 2"));
    let unit = format!("{{id: t, matrix: {{n: range({UNITS})}}, run: [/bin/true]}}");
    cluster.write("plan.yaml", format!("code: none\nunits: [{unit}]"));
    let theirs = |flags: &str| {
        let line = format!("submit --wait --array 1-{UNITS} {flags} /bin/true");
        peer.as_ref().map(|peer| seconds(|| peer.run(&line)))
    };
    compare(
        5,
        ("muster", &|| run_plan(&cluster, UNITS)),
        &mut [
            ("HyperQueue", &mut || theirs("")),
            ("  no output", &mut || theirs(NO_OUTPUT)),
            // With -n1 each /bin/true gets an argument, which makes it load the locale. With -I it gets none.
            ("xargs -P4 -I", &mut || Some(xargs("-I_"))),
            ("  with -n1", &mut || Some(xargs("-n1"))),
        ],
    );
    cluster.ok("verify");
}

fn spawn_true() {
    let mut command = Command::new("/bin/true");
    let status = command.env_remove("LD_LIBRARY_PATH").status().unwrap();
    assert!(status.success());
}

/// Times the least that a durable hop can do: a spawn, and a request over NATS that is answered after one page is synced.
fn bare_durable_hops(cluster: &Cluster) -> f64 {
    let address = format!("127.0.0.1:{}", cluster.nats_port.0);
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap().block_on(async {
        let server = async_nats::connect(&address).await.unwrap();
        let client = async_nats::connect(&address).await.unwrap();
        let mut requests = server.subscribe("hop").await.unwrap();
        // A request from the same connection is routed only after the subscription is in place.
        server.publish("hop", "".into()).await.unwrap();
        requests.next().await;
        let file = tempfile::tempfile().unwrap();
        tokio::spawn(async move {
            while let Some(request) = requests.next().await {
                file.write_all_at(&[1; 4096], 0).unwrap();
                slow_disk::sync(&file);
                let reply = request.reply.unwrap();
                server.publish(reply, "".into()).await.unwrap();
            }
        });
        let started = std::time::Instant::now();
        for _ in 0..HOPS {
            spawn_true();
            client.request("hop", "".into()).await.unwrap();
        }
        started.elapsed().as_secs_f64()
    })
}

pub fn chain() {
    println!("500 × /bin/true, each after the last");
    let cluster = cluster();
    let _workers = ["w1", "w2"].map(|name| cluster.worker(name, "--slots 2"));
    cluster.write("plan.yaml", format!("code: none\n{}", chain_of(HOPS)));
    let mut own = || {
        let time = run_plan(&cluster, HOPS);
        let syncs = slow_disk::sync_time().unwrap_or_default() * HOPS;
        assert!(time > syncs.as_secs_f64(), "a hop did not wait for a sync");
        Some(time)
    };
    compare(
        7,
        ("bare spawns", &|| {
            seconds(|| (0..HOPS).for_each(|_| spawn_true()))
        }),
        &mut [
            ("+ sync, NATS", &mut || Some(bare_durable_hops(&cluster))),
            ("muster", &mut own),
        ],
    );
    if let Some(peer) = start_peer() {
        peer.define(PEER_HOPS, |n| {
            let needs = Vec::from_iter(n.checked_sub(1));
            format!("command = [\"/bin/true\"]\ndeps = {needs:?}")
        });
        let lines = ["job submit-file job.toml", "job wait last"];
        let millis = seconds(|| lines.map(|line| peer.run(line))) * 1000.0;
        let each = millis / f64::from(PEER_HOPS);
        println!("  HyperQueue takes {each:.1} ms a hop, in a chain of {PEER_HOPS}");
    }
}
