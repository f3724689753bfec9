//! Measures what each of very many workers costs a pool, and whether they keep their leases through a restart.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use muster_proto::machine::{Gpu, Machine};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::fake_workers::{Ghosts, RESTLESS_WORKERS};
use crate::measure::{SHRINK, count, sandbox, seconds};
use crate::support::{Cluster, Process};

const GPUS: u64 = 8;
const SIZES: [u64; 4] = [
    1_250 / SHRINK,
    2_500 / SHRINK,
    5_000 / SHRINK,
    10_000 / SHRINK,
];
const WAITING_JOBS: u64 = 500 / SHRINK;
/// With a lease of 20 s or more, as by default, each worker sends one heartbeat in this time.
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(5);

fn sweep(cells: u64) -> String {
    format!(
        "code: none\nunits: [{{id: a, type: fake, gpus: 1, matrix: {{n: range({cells})}}, run: x}}]"
    )
}

/// A pool whose job has more units than its workers will ever have GPUs.
fn busy_pool() -> (Cluster, Ghosts) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
    let cluster = Cluster::on(sandbox(), "20s");
    cluster.submit(&sweep(200_000 / SHRINK));
    let ghosts = Ghosts::new(&cluster, "g", false);
    (cluster, ghosts)
}

fn gpu_machine(number: u64) -> Machine {
    let gpu = |card| Gpu {
        uuid: format!("GPU-{number:08x}-0000-0000-0000-{card:012x}"),
        name: "NVIDIA H100 80GB HBM3".to_owned(),
        memory_mib: 81_559,
    };
    Machine {
        types: ["fake".to_owned()].into(),
        slots: 64,
        gpus: (0..GPUS).map(gpu).collect(),
        ..Machine::default()
    }
}

/// Polls rarely, since the status of a job costs a pass over its leases.
fn await_count(cluster: &Cluster, job: &str, state: &str, wanted: u64) {
    let started = Instant::now();
    while count(cluster, job, state) != wanted {
        assert!(
            started.elapsed().as_secs() < 300,
            "{job} never has {wanted} {state}"
        );
        sleep(Duration::from_millis(500));
    }
}

fn grow(cluster: &Cluster, ghosts: &mut Ghosts, workers: u64) {
    ghosts.grow_to(workers, gpu_machine);
    await_count(cluster, "j1", "running", workers * GPUS);
}

fn cpu_micros(process: &Process) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap();
    let (_, fields) = stat.rsplit_once(") ").unwrap();
    let user_and_system = fields.split(' ').skip(11).take(2);
    user_and_system
        .map(|ticks| ticks.parse::<f64>().unwrap() * 10_000.0)
        .sum()
}

/// The microseconds of CPU time that the coordinator and NATS use in one period of heartbeats.
fn cpu_in_a_period(cluster: &Cluster) -> [f64; 2] {
    let read = || [&cluster.coordinator, &cluster.nats].map(cpu_micros);
    let before = read();
    sleep(HEARTBEAT_PERIOD);
    let after = read();
    [after[0] - before[0], after[1] - before[1]]
}

/// Prints the CPU time of a calm period for each worker, and what each unit adds to a period in which some end.
fn print_costs(cluster: &Cluster, ghosts: &Ghosts, workers: u64, note: &str) {
    let calm = cpu_in_a_period(cluster);
    ghosts.end_some_units();
    let busy = cpu_in_a_period(cluster);
    let ended = (RESTLESS_WORKERS * GPUS) as f64;
    print!("  {workers:>7}");
    for (at, process) in [&cluster.coordinator, &cluster.nats]
        .into_iter()
        .enumerate()
    {
        let per_heartbeat = calm[at] / workers as f64;
        let per_unit = (busy[at] - calm[at]) / ended;
        print!(
            " | {per_heartbeat:>6.0} µs {per_unit:>6.0} µs {:>5} MiB",
            process.peak_mib()
        );
    }
    println!(" {note}");
}

pub fn per_worker() {
    println!("simulated workers, each with {GPUS} GPUs and a lease for each");
    println!("          | the coordinator               | NATS");
    println!("  workers | heartbeat      unit      peak | heartbeat      unit      peak");
    let (cluster, mut ghosts) = busy_pool();
    let mut ended = 0;
    for workers in SIZES {
        grow(&cluster, &mut ghosts, workers);
        print_costs(&cluster, &ghosts, workers, "");
        ended += RESTLESS_WORKERS * GPUS;
        await_count(&cluster, "j1", "done", ended);
    }
    let submitting = seconds(|| (0..WAITING_JOBS).for_each(|_| _ = cluster.submit(&sweep(100))));
    print_costs(
        &cluster,
        &ghosts,
        SIZES[3],
        &format!("with {WAITING_JOBS} jobs waiting"),
    );
    println!(
        "  each of those was submitted in {:.0} ms",
        submitting * 1000.0 / WAITING_JOBS as f64
    );
    for command in ["status j1", "workers"] {
        println!(
            "  `{command}` takes {:.2} s",
            seconds(|| cluster.ok(command))
        );
    }
}

/// Does `fault`, and returns once a whole lease period has been counted since. Lease time stands still while the
/// coordinator cannot hear, so the clock on the wall would not show that. The expiry of a silent worker's lease does.
fn outlast(cluster: &mut Cluster, job: &str, fault: fn(&mut Cluster)) {
    cluster.submit(&format!(
        "code: none\nunits: [{{id: silent, type: {job}, run: x}}]"
    ));
    let mut silent = Ghosts::new(cluster, job, false);
    silent.grow_to(1, |_| Machine {
        types: [job.to_owned()].into(),
        slots: 1,
        ..Machine::default()
    });
    await_count(cluster, job, "running", 1);
    drop(silent);
    fault(cluster);
    await_count(cluster, job, "running", 0);
    sleep(HEARTBEAT_PERIOD);
}

pub fn restarts() {
    let workers = SIZES[3];
    println!("{workers} simulated workers, each with {GPUS} GPUs and a lease of 20 s for each");
    let (mut cluster, mut ghosts) = busy_pool();
    let joining = seconds(|| grow(&cluster, &mut ghosts, workers));
    println!("  all have joined and claimed in {joining:.1} s");
    let faults: [(_, _, fn(&mut Cluster)); 2] = [
        (
            "j2",
            "the coordinator was killed",
            Cluster::restart_coordinator,
        ),
        (
            "j3",
            "NATS was killed and wiped",
            Cluster::restart_nats_with_an_empty_store,
        ),
    ];
    for (job, what, fault) in faults {
        let waited = seconds(|| outlast(&mut cluster, job, fault));
        let expiries = cluster.events("lease_expired");
        let lost = expiries.iter().filter(|it| it["unit"] != "silent").count();
        println!("  {lost} leases lost in {waited:.0} s after {what}");
    }
    assert_eq!(count(&cluster, "j1", "running"), workers * GPUS);
}
