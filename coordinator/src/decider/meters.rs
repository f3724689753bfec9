//! The Prometheus metrics that `/metrics` serves. Counters begin at 0 with each start. Gauges are read from the
//! queue at each request.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use muster_engine::decider::EndedAttempt;
use muster_engine::decider::commands::Census;
use muster_proto::api::{UnitState, Warning, WarningKind, WorkerRow, WorkerState};
use muster_proto::ledger::Verdict;
use muster_proto::limits;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

/// The coordinator's counters and histograms.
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
    /// Records how long a durable commit of events took.
    pub fn time_commit(&self, latency: Duration) {
        self.commits.observe(latency.as_secs_f64());
    }

    /// Counts an attempt that has ended.
    pub fn count_attempt(&self, attempt: &EndedAttempt) {
        let seconds = |millis: u64| millis as f64 / 1e3;
        let mut labels = vec![("type", attempt.unit_type.clone())];
        self.waits
            .get_or_create(&labels)
            .observe(seconds(attempt.waited_ms));
        if let Some(ran_ms) = attempt.ran_ms {
            self.runs.get_or_create(&labels).observe(seconds(ran_ms));
        } else {
            self.expiries.inc();
        }
        labels.push(("verdict", word(attempt.verdict).to_owned()));
        self.attempts.get_or_create(&labels).inc();
    }

    /// Returns every metric: the counters, and gauges made from `census`.
    pub fn gather(&self, census: &Census, warnings: &[Warning]) -> Registry {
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
        gather_queue(&mut registry, census);
        gather_workers(&mut registry, &census.workers);
        gather_gpus(&mut registry, &census.workers);
        gather_warnings(&mut registry, warnings);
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

fn gather_queue(registry: &mut Registry, census: &Census) {
    let mut units = Vec::new();
    for (unit_type, counts) in &census.units {
        for &state in UnitState::ALL {
            let labels = vec![("type", unit_type.clone()), ("state", state.to_string())];
            units.push((labels, counts[state].into()));
        }
    }
    gauges(
        registry,
        "units",
        "The units of jobs that can still move",
        units,
    );
    let unlabelled = |value: u64| [(Vec::new(), value as f64)];
    gauges(
        registry,
        "jobs_running",
        "Jobs that are moving",
        unlabelled(census.running_jobs),
    );
    gauges(
        registry,
        "ledger_events",
        "The length of the ledger",
        unlabelled(census.events),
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

fn gather_warnings(registry: &mut Registry, warnings: &[Warning]) {
    let kinds = [
        (WarningKind::DiskLow, "disk_low"),
        (WarningKind::Nfs, "nfs"),
        (WarningKind::BackupFailed, "backup_failed"),
    ];
    let counts = kinds.map(|(kind, label)| {
        let count = warnings.iter().filter(|it| it.kind == kind).count();
        (vec![("kind", label.to_owned())], count as f64)
    });
    gauges(
        registry,
        "warnings",
        "What the operator should attend to",
        counts,
    );
}

fn gather_gpus(registry: &mut Registry, workers: &[WorkerRow]) {
    let mut family = |name: &str, help: &str| {
        let family = Gauges::default();
        registry.register(name, help, family.clone());
        family
    };
    let units = family("gpu_units", "The attempts on a GPU");
    let size = family("gpu_memory_bytes", "A GPU's memory");
    let promised = family("gpu_memory_promised_bytes", "What leases hold of it");
    let used = family("gpu_memory_used_bytes", "What is in use of it, by anyone");
    let utilisation = family("gpu_utilisation_ratio", "A GPU's load, from 0 to 1");
    let bytes = |mib: u64| mib as f64 * limits::MIB as f64;
    for worker in workers.iter().filter(|row| row.state != WorkerState::Lost) {
        for (gpu, load) in worker.machine.gpus.iter().zip(&worker.gpu_use) {
            let labels = vec![
                ("worker", worker.name.to_string()),
                ("gpu", label_value(&gpu.uuid)),
                ("model", label_value(&gpu.name)),
            ];
            units.get_or_create(&labels).set(load.units.into());
            size.get_or_create(&labels).set(bytes(gpu.memory_mib));
            promised
                .get_or_create(&labels)
                .set(bytes(load.promised_mib));
            if let Some(mib) = load.used_mib {
                used.get_or_create(&labels).set(bytes(mib));
            }
            if let Some(percent) = load.utilisation {
                utilisation
                    .get_or_create(&labels)
                    .set(f64::from(percent) / 100.0);
            }
        }
    }
}

/// A GPU inventory may hold any text, and the encoder escapes none of it.
fn label_value(text: &str) -> String {
    text.replace(|it: char| it.is_control() || it == '"' || it == '\\', "_")
}
