//! Measures how a pool copes with a very large matrix, and with very many workers.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::fake_workers::Ghosts;
use crate::measure::{cluster, median, sandbox, seconds};
use crate::support::{Cluster, wait_until};

fn count(cluster: &Cluster, state: &str) -> u64 {
    cluster.json("status j1")["counts"][state]
        .as_u64()
        .unwrap_or(0)
}

fn restart(cluster: &mut Cluster) -> f64 {
    cluster.coordinator.kill();
    seconds(|| (cluster.restart_coordinator(), cluster.ok("status j1")))
}

/// The seconds that a cell costs.
fn run_cells(cells: u64) -> f64 {
    let mut cluster = cluster();
    // A job has at most a million units, so the larger has a cell less. Its last unit keeps it live.
    let has_join = cells < 1_000_000;
    let join = "{id: join, needs: a, run: 'ls $MUSTER_IN | wc -l'}";
    let last = if has_join { join } else { "{id: last, run: x}" };
    let cells = cells - u64::from(!has_join);
    cluster.submit(&format!(
        "code: none\nunits: [{{id: a, type: fake, matrix: {{n: range({cells})}}, run: x}}, {last}]"
    ));
    let queued = median((0..9).map(|_| seconds(|| cluster.json("status j1"))));
    let early_restart = restart(&mut cluster);
    let started = Instant::now();
    let fake_workers = Ghosts::start(&cluster, 8, 16, true);
    let mut asked = Vec::new();
    let mut done = 0;
    while done < cells {
        assert!(
            started.elapsed() < Duration::from_secs(3600),
            "only {done} are done"
        );
        sleep(Duration::from_millis(100));
        asked.push(seconds(|| done = count(&cluster, "done")));
    }
    let cost = started.elapsed().as_secs_f64() / cells as f64;
    let peak = cluster.coordinator.peak_mib();
    drop(fake_workers);
    let slowest = asked.iter().copied().fold(0.0, f64::max);
    let late_restart = restart(&mut cluster);
    println!(
        "  {cells} cells: {:.0} µs each, in at most {peak} MiB",
        cost * 1e6
    );
    println!(
        "    `status`: {queued:.3} s with all queued; {:.3} s under load, at worst {slowest:.3} s",
        median(asked)
    );
    println!(
        "    a restart after kill -9: {early_restart:.2} s with all queued, {late_restart:.2} s with all done"
    );
    if has_join {
        let _worker = cluster.worker("w1", "--types run");
        println!(
            "    the join over them: {:.1} s",
            seconds(|| cluster.wait(0))
        );
        assert_eq!(cluster.ok("logs j1 join").out.trim(), cells.to_string());
    }
    cost
}

pub fn cells() {
    println!("one job on 8 simulated workers × 16 slots");
    let [tenth, whole] = [100_000, 1_000_000].map(run_cells);
    println!(
        "  a cell of the larger job costs {:.2} times one of the smaller",
        whole / tenth
    );
}

pub fn workers() {
    println!("1,000 simulated workers, each holding a lease of 10 s");
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: most,
            maximum: most,
        },
    )
    .unwrap();
    let mut cluster = Cluster::on(sandbox(), "10s");
    cluster.submit("code: none\nunits: [{id: a, type: fake, matrix: {n: range(1000)}, run: x}]");
    let started = Instant::now();
    let fake_workers = Ghosts::start(&cluster, 1000, 1, false);
    wait_until("each has a unit", || count(&cluster, "running") == 1000);
    println!(
        "  all have joined and claimed in {:.1} s",
        started.elapsed().as_secs_f64()
    );
    for (what, fault) in [
        ("of calm", (|_| {}) as fn(&mut Cluster)),
        (
            "after NATS was killed and wiped",
            Cluster::restart_nats_with_an_empty_store,
        ),
        (
            "after the coordinator was killed",
            Cluster::restart_coordinator,
        ),
    ] {
        fault(&mut cluster);
        sleep(Duration::from_secs(20));
        println!(
            "  {} leases lost in 20 s {what}",
            cluster.events("lease_expired").len()
        );
    }
    fake_workers.gate.send_replace(true);
    println!(
        "  all receipts are in after {:.1} s",
        seconds(|| cluster.wait(0))
    );
    assert_eq!(cluster.events("leased").len(), 1000);
}
