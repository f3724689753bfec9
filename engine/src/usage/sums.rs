//! Sums of what attempts have used, and the report that groups them by owner, job or worker.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use muster_proto::api::{Unmeasured, Usage, UsageGrouping, UsageReport, UsageRow};
use muster_proto::{JobId, Timestamp, WorkerName, limits, text};

const HOUR_MS: f64 = 3_600_000.0;
const KWH_JOULES: f64 = 3_600_000.0;

/// What some attempts have used. GPU time is in milliseconds of a whole card.
#[derive(Clone, Default)]
pub struct Sums {
    pub attempts: u64,
    pub running: u64,
    pub lost: u64,
    pub cpu_ms: f64,
    gpu_ms_with_load: f64,
    gpu_ms_without_load: f64,
    /// The load in percent, times the GPU time for which it held.
    load_sum: f64,
    gpu_ms_with_energy: f64,
    gpu_ms_without_energy: f64,
    joules: f64,
}

impl Sums {
    /// Adds the time for which an attempt has held one GPU, with what was measured of it.
    pub fn add_gpu(&mut self, held_ms: f64, load: Option<f64>, joules: Option<f64>) {
        match load {
            Some(percent) => {
                self.gpu_ms_with_load += held_ms;
                self.load_sum += held_ms * percent;
            }
            None => self.gpu_ms_without_load += held_ms,
        }
        match joules {
            Some(joules) => {
                self.gpu_ms_with_energy += held_ms;
                self.joules += joules;
            }
            None => self.gpu_ms_without_energy += held_ms,
        }
    }

    fn usage(&self) -> Usage {
        let without_receipt = self.running + self.lost;
        Usage {
            attempts: self.attempts,
            running: self.running,
            lost: self.lost,
            gpu_hours: (self.gpu_ms_with_load + self.gpu_ms_without_load) / HOUR_MS,
            gpu_busy_percent: (self.gpu_ms_with_load > 0.0)
                .then(|| self.load_sum / self.gpu_ms_with_load),
            cpu_hours: (self.attempts > without_receipt).then_some(self.cpu_ms / HOUR_MS),
            energy_kwh: (self.gpu_ms_with_energy > 0.0).then_some(self.joules / KWH_JOULES),
            unmeasured: Unmeasured {
                busy_gpu_hours: self.gpu_ms_without_load / HOUR_MS,
                energy_gpu_hours: self.gpu_ms_without_energy / HOUR_MS,
                cpu_attempts: without_receipt,
            },
        }
    }

    /// Says what the figures leave out.
    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        let gpu_ms = self.gpu_ms_with_load + self.gpu_ms_without_load;
        for (figure, missing_ms) in [
            ("load", self.gpu_ms_without_load),
            ("energy", self.gpu_ms_without_energy),
        ] {
            if missing_ms > 0.0 {
                let percent = (100.0 * missing_ms / gpu_ms).round();
                let part = if percent < 1.0 {
                    "under 1".to_owned()
                } else {
                    percent.to_string()
                };
                notes.push(format!(
                    "the {figure} of {part}% of the GPU hours was not measured"
                ));
            }
        }
        if self.running > 0 {
            notes.push(format!(
                "the CPU time of {} is not counted yet",
                text::count(self.running, "running attempt")
            ));
        }
        if self.lost > 0 {
            notes.push(format!(
                "only the GPU hours are known of {}",
                text::count(self.lost, "lost attempt")
            ));
        }
        notes
    }
}

impl AddAssign<&Sums> for Sums {
    fn add_assign(&mut self, more: &Sums) {
        self.attempts += more.attempts;
        self.running += more.running;
        self.lost += more.lost;
        self.cpu_ms += more.cpu_ms;
        self.gpu_ms_with_load += more.gpu_ms_with_load;
        self.gpu_ms_without_load += more.gpu_ms_without_load;
        self.load_sum += more.load_sum;
        self.gpu_ms_with_energy += more.gpu_ms_with_energy;
        self.gpu_ms_without_energy += more.gpu_ms_without_energy;
        self.joules += more.joules;
    }
}

/// What a report says of a job besides its id.
#[derive(Default)]
pub struct JobLabel {
    /// The job's name.
    pub name: String,
    /// The job's owner.
    pub owner: String,
}

/// What a row stands for. Only the fields of its grouping are set.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct RowKey {
    job: Option<JobId>,
    name: Option<String>,
    owner: Option<String>,
    worker: Option<WorkerName>,
}

impl RowKey {
    fn new(by: UsageGrouping, job: JobId, label: JobLabel, worker: &WorkerName) -> RowKey {
        match by {
            UsageGrouping::Owner => RowKey {
                owner: Some(label.owner),
                ..RowKey::default()
            },
            UsageGrouping::Job => RowKey {
                job: Some(job),
                name: Some(label.name),
                owner: Some(label.owner),
                worker: None,
            },
            UsageGrouping::Worker => RowKey {
                worker: Some(worker.clone()),
                ..RowKey::default()
            },
        }
    }
}

/// What each job has used on each worker within a window.
pub struct Totals(pub(super) BTreeMap<(JobId, WorkerName), Sums>);

impl Totals {
    /// Groups the sums, and lists the largest groups.
    pub fn report(
        &self,
        since: Timestamp,
        until: Timestamp,
        by: UsageGrouping,
        label_of: impl Fn(JobId) -> JobLabel,
    ) -> UsageReport {
        let mut total = Sums::default();
        let mut groups = BTreeMap::<RowKey, Sums>::new();
        for ((job, worker), sums) in &self.0 {
            let key = RowKey::new(by, *job, label_of(*job), worker);
            *groups.entry(key).or_default() += sums;
            total += sums;
        }
        let row = |(key, sums): (RowKey, Sums)| UsageRow {
            owner: key.owner,
            job: key.job,
            name: key.name,
            worker: key.worker,
            usage: sums.usage(),
        };
        let mut rows: Vec<UsageRow> = groups.into_iter().map(row).collect();
        let cpu_hours = |row: &UsageRow| row.usage.cpu_hours.unwrap_or(0.0);
        rows.sort_by(|a, b| {
            let by_gpus = b.usage.gpu_hours.total_cmp(&a.usage.gpu_hours);
            by_gpus.then(cpu_hours(b).total_cmp(&cpu_hours(a)))
        });
        let mut notes = total.notes();
        if rows.len() > limits::USAGE_ROWS {
            notes.push(format!(
                "only the largest {} of {} rows are listed; the total counts all",
                limits::USAGE_ROWS,
                rows.len()
            ));
            rows.truncate(limits::USAGE_ROWS);
        }
        UsageReport {
            since,
            until,
            by,
            rows,
            total: total.usage(),
            notes,
        }
    }
}
