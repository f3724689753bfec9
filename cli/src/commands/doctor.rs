//! `muster doctor`: checks this machine and the pool for common problems.

use std::path::Path;
use std::time::Instant;

use muster_proto::api::{PoolInfo, Warning, WarningKind, WorkerRow, WorkerState};
use muster_proto::slurm::AllocatorRow;
use muster_proto::space::DiskSpace;
use muster_proto::{Refusal, disk, limits, text};
use serde::Serialize;
use serde_json::json;

use super::print_result;
use crate::show::Table;
use crate::{CommandResult, Global};

/// The file that a worker leaves in its home if it belongs to a cluster, and not to the local pool.
const CLUSTER_WORKER_MARK: &str = "worker/cluster";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    /// It limits what the pool can do, which may be as intended.
    Note,
    Problem,
}

impl Level {
    fn label(self) -> &'static str {
        match self {
            Level::Ok => "ok",
            Level::Note => "note",
            Level::Problem => "PROBLEM",
        }
    }
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    detail: String,
}

/// The findings so far, in the order in which they are printed.
#[derive(Default, Serialize)]
struct Findings(Vec<Finding>);

/// Exits with 1 if it finds a problem. It starts no pool.
pub fn run(global: &Global) -> CommandResult {
    let root = muster_client::home()?;
    let mut findings = Findings::default();
    findings.check_home(&root);
    findings.check_gpus()?;
    findings.check_nats_server();
    findings.check_isolation();
    if let Err(refusal) = findings.check_pool(global, &root) {
        findings.add("pool", Level::Problem, refusal);
    }
    let is_well = findings
        .0
        .iter()
        .all(|finding| finding.level != Level::Problem);
    print_result(global, &json!({"ok": is_well, "checks": findings}), || {
        findings.print()
    })?;
    Ok(crate::exit_code(is_well))
}

impl Findings {
    fn add(&mut self, check: &'static str, level: Level, detail: impl ToString) {
        self.0.push(Finding {
            check,
            level,
            detail: detail.to_string(),
        });
    }

    fn print(&self) -> anyhow::Result<()> {
        let mut table = Table::new(["check", "result", "detail"]);
        for finding in &self.0 {
            table.row([finding.check, finding.level.label(), &finding.detail].map(str::to_owned));
        }
        Ok(table.print()?)
    }

    fn check_home(&mut self, root: &Path) {
        let probe = root.join(format!("doctor{}", std::process::id()));
        let started = Instant::now();
        let written =
            disk::private_folder(root).and_then(|()| disk::write_durably(&probe, b"probe"));
        let millis = started.elapsed().as_secs_f64() * 1000.0;
        let home = root.display();
        if let Err(error) = written.and_then(|()| std::fs::remove_file(probe)) {
            self.add(
                "home",
                Level::Problem,
                format!("cannot write to {home}: {error}; set MUSTER_HOME"),
            );
            return;
        }
        self.add(
            "home",
            Level::Ok,
            format!("{home}; a durable write took {millis:.1} ms"),
        );
        self.check_disk(root);
    }

    fn check_disk(&mut self, root: &Path) {
        let Ok(space) = DiskSpace::of(root) else {
            return;
        };
        let free = text::bytes(space.free_bytes);
        if space.free_bytes < limits::GIB {
            self.add(
                "disk",
                Level::Problem,
                format!("only {free} free; see `muster disk`"),
            );
        } else {
            self.add("disk", Level::Ok, format!("{free} free"));
        }
        if space.is_nfs {
            self.add(
                "disk",
                Level::Problem,
                "the home is on NFS, where machines would share it; set MUSTER_HOME to a local disk",
            );
        }
    }

    fn check_warnings(&mut self, warnings: Vec<Warning>) {
        for warning in warnings {
            match warning.kind {
                WarningKind::BackupFailed => self.add("backup", Level::Problem, warning.message),
                WarningKind::Bucket => self.add("bucket", Level::Problem, warning.message),
                _ => self.add("disk", Level::Note, warning.message),
            }
        }
    }

    fn check_gpus(&mut self) -> std::io::Result<()> {
        let found = muster_worker::gpu::discover(None)?;
        let driver = found.driver.as_deref().unwrap_or("unknown");
        for gpu in &found.gpus {
            let memory = text::mib(gpu.memory_mib);
            self.add(
                "GPU",
                Level::Ok,
                format!("{} with {memory}, {}, driver {driver}", gpu.name, gpu.uuid),
            );
        }
        for (index, card) in found.host_cards.iter().enumerate() {
            if let Some(problem) = &card.problem {
                self.add("GPU", Level::Problem, format!("GPU {index} {problem}"));
            }
        }
        if let Some(why) = &found.none_because {
            let level = if found.driver_hangs {
                Level::Problem
            } else {
                Level::Note
            };
            self.add(
                "GPU",
                level,
                format!("none, so only CPU units run here ({why})"),
            );
        }
        Ok(())
    }

    fn check_nats_server(&mut self) {
        match muster_coordinator::broker::find_program() {
            Some(program) => self.add("nats-server", Level::Ok, program.display()),
            None => self.add(
                "nats-server",
                Level::Note,
                "not installed; only a cluster needs it (`apt install nats-server`)",
            ),
        }
    }

    fn check_isolation(&mut self) {
        let (level, detail) = match muster_worker::isolation::check() {
            Err(refusal) => (Level::Note, format!("{}; {}", refusal.message, refusal.remedy)),
            Ok(()) if rustix::process::geteuid().is_root() => (
                Level::Note,
                "`muster worker --isolate` works here, but run it as another user: root's units can read the disk itself".to_owned(),
            ),
            Ok(()) => (Level::Ok, "`muster worker --isolate` works here".to_owned()),
        };
        self.add("isolation", level, detail);
    }

    fn check_pool(&mut self, global: &Global, root: &Path) -> Result<(), Refusal> {
        if global.server.is_none() && muster_worker::home::serves_a_cluster(root) {
            self.add(
                "pool",
                Level::Ok,
                "a cluster's worker runs on this home; `muster health` says whether it is in contact",
            );
            return Ok(());
        }
        let Some(client) = global.connect_if_running()? else {
            self.explain_idle_home(root);
            return Ok(());
        };
        let info = client.pool_info()?;
        let workers = client.workers()?;
        let jobs = client.live_jobs()?;
        self.check_coordinator(&info, &client.url());
        self.check_workers(&workers, &info.version, &client);
        self.check_warnings(super::disk::warnings(&client)?);
        for job in jobs {
            for note in job.notes.iter().chain(&job.held) {
                self.add("job", Level::Note, format!("{}: {note}", job.job));
            }
        }
        Ok(())
    }

    /// Says what a home on which nothing runs is for.
    fn explain_idle_home(&mut self, root: &Path) {
        if root.join(CLUSTER_WORKER_MARK).exists() {
            self.add("pool", Level::Note, "this is the home of a cluster's worker, which is not running; start it with `muster worker`, \
            or set MUSTER_SERVER and MUSTER_TOKEN to reach the cluster");
        } else {
            self.add(
                "pool",
                Level::Ok,
                "none runs on this home; the next command starts the local pool",
            );
        }
    }

    fn check_coordinator(&mut self, info: &PoolInfo, url: &str) {
        let kind = if info.local {
            "the local pool"
        } else {
            "a coordinator"
        };
        let events = text::count(info.head.seq, "event");
        self.add("pool", Level::Ok, format!("{kind} at {url}, with {events}"));
        if info.version != VERSION {
            let detail = format!(
                "it runs muster {}, and this is {VERSION}; restart it to upgrade",
                info.version
            );
            self.add("pool", Level::Note, detail);
        }
    }

    fn check_workers(
        &mut self,
        workers: &[WorkerRow],
        pool_version: &str,
        client: &muster_client::Client,
    ) {
        let is_none_up = workers.iter().all(|worker| worker.state != WorkerState::Up);
        if is_none_up && has_working_allocator(client) {
            self.add(
                "workers",
                Level::Note,
                "none is up; Slurm starts some while units wait",
            );
        } else if is_none_up {
            self.add("workers", Level::Problem, "none is up, so nothing runs");
        }
        let present = workers
            .iter()
            .filter(|worker| worker.state != WorkerState::Lost);
        for problem in present.flat_map(super::workers::gpu_problems) {
            self.add("GPU", Level::Problem, problem);
        }
        for worker in workers {
            let version = &worker.machine.version;
            let level = match worker.state {
                WorkerState::Quarantined => Level::Problem,
                WorkerState::Up if version == pool_version => Level::Ok,
                _ => Level::Note,
            };
            let mut detail = format!("{} (muster {version}) is {}", worker.name, worker.state);
            if let Some(reason) = &worker.reason {
                detail += &format!(": {reason}");
            }
            detail += if worker.machine.isolated {
                "; its units are isolated"
            } else {
                "; its units are not isolated"
            };
            self.add("worker", level, detail);
        }
    }
}

/// Whether the pool has a Slurm allocator that is in no trouble. Only an admin can find that out.
fn has_working_allocator(client: &muster_client::Client) -> bool {
    let rows: Vec<AllocatorRow> = client.get("/slurm", &[]).unwrap_or_default();
    rows.iter().any(|row| !row.paused && row.message.is_none())
}
