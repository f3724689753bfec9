//! What `/metrics` serves. Counters begin at 0 with each start; gauges are read from the queue when asked.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use muster_engine::queue::Queue;
use muster_proto::api::{JobState, UnitState, WorkerRow, WorkerState};
use muster_proto::ledger::{Event, Verdict};
use muster_proto::{Timestamp, limits};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

pub struct Meters {
    attempts: Family<Labels, Counter>,
    expiries: Counter,
    waits: Family<Labels, Histogram>,
    runs: Family<Labels, Histogram>,
    commits: Histogram,
}

impl Default for Meters {
    fn default() -> Self {
        // From 10 ms to two days.
        let long = || Histogram::new(exponential_buckets(0.01, 2.0, 25));
        Meters {
            attempts: Family::default(),
            expiries: Counter::default(),
            waits: Family::new_with_constructor(long),
            runs: Family::new_with_constructor(long),
            commits: Histogram::new(exponential_buckets(0.000_125, 2.0, 17)),
        }
    }
}

impl Meters {
    /// Counts the events of a commit that took `latency`.
    pub fn observe(&self, queue: &Queue, events: &[(Timestamp, Event)], latency: Duration) {
        if !events.is_empty() {
            self.commits.observe(latency.as_secs_f64());
        }
        for (_, event) in events {
            let (job, unit, verdict, times) = match event {
                Event::Receipt {
                    verdict,
                    times,
                    receipt,
                    ..
                } => (receipt.job, &receipt.unit, verdict, times),
                Event::LeaseExpired {
                    job,
                    unit,
                    verdict,
                    times,
                    ..
                } => (*job, unit, verdict, times),
                _ => continue,
            };
            let kind = queue
                .job(job)
                .and_then(|job| Ok(job.spec(job.find(unit)?).kind.clone()));
            let mut labels = vec![("type", kind.unwrap_or_default())];
            self.waits
                .get_or_create(&labels)
                .observe(times.unwrap_or_default().waited_ms as f64 / 1e3);
            match event {
                Event::Receipt { receipt, .. } => self
                    .runs
                    .get_or_create(&labels)
                    .observe(receipt.duration_ms as f64 / 1e3),
                _ => _ = self.expiries.inc(),
            }
            labels.push(("verdict", word(*verdict).to_owned()));
            self.attempts.get_or_create(&labels).inc();
        }
    }

    pub fn gather(&self, queue: &Queue) -> Registry {
        let mut registry = Registry::with_prefix("muster");
        registry.register(
            "attempts",
            "Attempts that have ended",
            self.attempts.clone(),
        );
        registry.register(
            "lease_expiries",
            "Leases that were lost",
            self.expiries.clone(),
        );
        registry.register(
            "wait_seconds",
            "From when a unit could start until it was leased",
            self.waits.clone(),
        );
        registry.register(
            "run_seconds",
            "How long a unit's command ran",
            self.runs.clone(),
        );
        registry.register(
            "commit_seconds",
            "One durable commit of events",
            self.commits.clone(),
        );
        gather_queue(&mut registry, queue);
        let workers = queue.workers();
        gather_workers(&mut registry, &workers);
        gather_gpus(&mut registry, &workers);
        registry
    }
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Done => "done",
        Verdict::Failed => "failed",
        Verdict::Blocked => "blocked",
        Verdict::Skipped => "skipped",
        Verdict::Retry => "retry",
        Verdict::Again | Verdict::Elsewhere | Verdict::MoreRoom(_) => "again",
        Verdict::HandedBack => "handed_back",
        Verdict::Void => "void",
    }
}

fn gauges(
    registry: &mut Registry,
    name: &str,
    help: &str,
    values: impl IntoIterator<Item = (Labels, f64)>,
) {
    let family = Gauges::default();
    for (labels, value) in values {
        family.get_or_create(&labels).set(value);
    }
    registry.register(name, help, family);
}

fn gather_queue(registry: &mut Registry, queue: &Queue) {
    let live = || queue.state().jobs.values().filter(|job| job.is_live());
    // An idle pool says 0, so that a graph does not just end.
    let mut by_type = BTreeMap::from([("run", Default::default())]);
    live().for_each(|job| job.tally(&mut by_type));
    let units = by_type.iter().flat_map(|(kind, counts)| {
        let labels =
            |state: UnitState| vec![("type", (*kind).to_owned()), ("state", state.to_string())];
        UnitState::ALL
            .iter()
            .map(move |&state| (labels(state), counts[state].into()))
    });
    gauges(
        registry,
        "units",
        "The units of jobs that can still move",
        units,
    );
    let running = live()
        .filter(|job| job.state() == JobState::Running)
        .count();
    gauges(
        registry,
        "jobs_running",
        "Jobs that are moving",
        [(Vec::new(), running as f64)],
    );
    gauges(
        registry,
        "ledger_events",
        "The length of the ledger",
        [(Vec::new(), queue.state().seq as f64)],
    );
}

fn gather_workers(registry: &mut Registry, workers: &[WorkerRow]) {
    let count = |state| workers.iter().filter(|row| row.state == state).count() as f64;
    let states = WorkerState::ALL
        .iter()
        .map(|&state| (vec![("state", state.to_string())], count(state)));
    gauges(registry, "workers", "Workers that have ever joined", states);
    let each = |value: fn(&WorkerRow) -> u32| {
        let present = workers.iter().filter(|row| row.state != WorkerState::Lost);
        present.map(move |row| (vec![("worker", row.name.to_string())], value(row).into()))
    };
    gauges(
        registry,
        "worker_slots",
        "A worker's slots",
        each(|row| row.machine.slots),
    );
    gauges(
        registry,
        "worker_slots_used",
        "Those that leases hold",
        each(|row| row.slots_used),
    );
}

fn gather_gpus(registry: &mut Registry, workers: &[WorkerRow]) {
    // An inventory may hold any text.
    let tame =
        |text: &str| text.replace(|it: char| it.is_control() || it == '"' || it == '\\', "_");
    let present = workers.iter().filter(|row| row.state != WorkerState::Lost);
    let cards = present.flat_map(|row| {
        row.machine
            .gpus
            .iter()
            .zip(&row.gpu_use)
            .map(move |card| (row, card))
    });
    let bytes = |mib: u64| mib as f64 * limits::MIB as f64;
    let cards: Vec<(Labels, [Option<f64>; 5])> = cards
        .map(|(row, (gpu, load))| {
            let labels = vec![
                ("worker", row.name.to_string()),
                ("gpu", tame(&gpu.uuid)),
                ("model", tame(&gpu.name)),
            ];
            let [size, promised] = [gpu.memory_mib, load.promised_mib].map(|mib| Some(bytes(mib)));
            let ratio = load.utilisation.map(|percent| f64::from(percent) / 100.0);
            (
                labels,
                [
                    Some(load.units.into()),
                    size,
                    promised,
                    load.used_mib.map(bytes),
                    ratio,
                ],
            )
        })
        .collect();
    let names = [
        ("gpu_units", "The attempts on a GPU"),
        ("gpu_memory_bytes", "A GPU's memory"),
        ("gpu_memory_promised_bytes", "What leases hold of it"),
        ("gpu_memory_used_bytes", "What is in use of it, by anyone"),
        ("gpu_utilisation_ratio", "A GPU's load, from 0 to 1"),
    ];
    for (at, (name, help)) in names.into_iter().enumerate() {
        gauges(
            registry,
            name,
            help,
            cards
                .iter()
                .filter_map(|(labels, values)| Some((labels.clone(), values[at]?))),
        );
    }
}
