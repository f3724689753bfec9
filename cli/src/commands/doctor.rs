//! `muster doctor`: checks this machine and the pool for common problems.

use std::path::Path;
use std::time::Instant;

use muster_proto::api::{JobStatus, WorkerRow, WorkerState};
use muster_proto::{Refusal, disk, limits, text};
use serde::Serialize;

use super::answer;
use crate::show::Table;
use crate::{Global, Outcome, Verdict};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    /// It limits what the pool can do, which may be as intended.
    Note,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    detail: String,
}

fn finding(check: &'static str, level: Level, detail: impl ToString) -> Finding {
    Finding {
        check,
        level,
        detail: detail.to_string(),
    }
}

/// Exits with 1 if it finds a problem. It starts no pool.
pub fn run(global: &Global) -> Outcome {
    let mut findings = home(&muster_client::home()?);
    findings.extend(gpus()?);
    findings.push(match muster_coordinator::broker::find_program() {
        Some(program) => finding("nats-server", Level::Ok, program.display()),
        None => finding(
            "nats-server",
            Level::Note,
            "not installed; only a cluster needs it (`apt install nats-server`)",
        ),
    });
    findings.extend(
        pool(global).unwrap_or_else(|refusal| vec![finding("pool", Level::Problem, refusal)]),
    );
    let is_well = findings
        .iter()
        .all(|finding| finding.level != Level::Problem);
    answer(
        global,
        &serde_json::json!({"ok": is_well, "checks": findings}),
        || {
            let mut table = Table::new(["check", "result", "detail"]);
            for Finding {
                check,
                level,
                detail,
            } in &findings
            {
                let result = ["ok", "note", "PROBLEM"][*level as usize];
                table.row([(*check).to_owned(), result.to_owned(), detail.clone()]);
            }
            Ok(table.print()?)
        },
    )?;
    Ok(if is_well { Verdict::Good } else { Verdict::Bad })
}

fn home(root: &Path) -> Vec<Finding> {
    let probe = root.join(format!("doctor{}", std::process::id()));
    let started = Instant::now();
    let written = disk::private_folder(root).and_then(|()| disk::write_durably(&probe, b"probe"));
    let millis = started.elapsed().as_secs_f64() * 1000.0;
    if let Err(error) = written.and_then(|()| std::fs::remove_file(probe)) {
        return vec![finding(
            "home",
            Level::Problem,
            format!(
                "cannot write to {}: {error}; set MUSTER_HOME",
                root.display()
            ),
        )];
    }
    let mut findings = vec![finding(
        "home",
        Level::Ok,
        format!("{}; a durable write took {millis:.1} ms", root.display()),
    )];
    findings.extend(rustix::fs::statvfs(root).ok().map(|disk| {
        match disk.f_bavail * disk.f_frsize {
            free if free < limits::GIB => finding(
                "disk",
                Level::Problem,
                format!("only {} free; see `muster gc`", text::bytes(free)),
            ),
            free => finding("disk", Level::Ok, format!("{} free", text::bytes(free))),
        }
    }));
    #[cfg(target_os = "linux")]
    if rustix::fs::statfs(root).is_ok_and(|disk| disk.f_type == rustix::fs::NFS_SUPER_MAGIC) {
        findings.push(finding(
            "disk",
            Level::Problem,
            "the home is on NFS, where machines would share it; set MUSTER_HOME to a local disk",
        ));
    }
    findings
}

fn gpus() -> std::io::Result<Vec<Finding>> {
    let found = muster_worker::gpu::discover(None)?;
    let driver = found.driver.as_deref().unwrap_or("unknown");
    let mut findings = Vec::new();
    for gpu in &found.gpus {
        let detail = format!(
            "{} with {}, {}, driver {driver}",
            gpu.name,
            text::mib(gpu.memory_mib),
            gpu.uuid
        );
        findings.push(finding("GPU", Level::Ok, detail));
    }
    for (index, card) in found.host_cards.iter().enumerate() {
        if let Some(problem) = &card.problem {
            findings.push(finding(
                "GPU",
                Level::Problem,
                format!("GPU {index} {problem}"),
            ));
        }
    }
    if let Some(why) = &found.none_because {
        let level = if found.driver_hangs {
            Level::Problem
        } else {
            Level::Note
        };
        findings.push(finding(
            "GPU",
            level,
            format!("none, so only CPU units run here ({why})"),
        ));
    }
    Ok(findings)
}

fn pool(global: &Global) -> Result<Vec<Finding>, Refusal> {
    if global.server.is_none() && muster_worker::home::serves_a_cluster(&muster_client::home()?) {
        return Ok(vec![finding(
            "pool",
            Level::Ok,
            "a cluster's worker runs on this home; `muster health` says whether it is in contact",
        )]);
    }
    let Some(client) = global.connect_if_running()? else {
        return Ok(vec![finding(
            "pool",
            Level::Ok,
            "none runs on this home; the next command starts the local pool",
        )]);
    };
    let info = client.pool_info()?;
    let kind = if info.local {
        "the local pool"
    } else {
        "a coordinator"
    };
    let mut findings = vec![finding(
        "pool",
        Level::Ok,
        format!(
            "{kind} at {}, with {}",
            client.url(),
            text::count(info.head.seq, "event")
        ),
    )];
    if info.version != VERSION {
        findings.push(finding(
            "pool",
            Level::Note,
            format!(
                "it runs muster {}, and this is {VERSION}; restart it to upgrade",
                info.version
            ),
        ));
    }
    let workers = client.workers()?;
    if workers.iter().all(|worker| worker.state != WorkerState::Up) {
        findings.push(finding(
            "workers",
            Level::Problem,
            "none is up, so nothing runs",
        ));
    }
    for worker in workers
        .iter()
        .filter(|worker| worker.state != WorkerState::Lost)
    {
        for problem in super::workers::gpu_problems(worker) {
            findings.push(finding("GPU", Level::Problem, problem));
        }
    }
    for WorkerRow {
        name,
        state,
        reason,
        machine,
        ..
    } in workers
    {
        let level = match state {
            WorkerState::Quarantined => Level::Problem,
            WorkerState::Up if machine.version == info.version => Level::Ok,
            _ => Level::Note,
        };
        let reason = reason.map_or(String::new(), |reason| format!(": {reason}"));
        findings.push(finding(
            "worker",
            level,
            format!("{name} (muster {}) is {state}{reason}", machine.version),
        ));
    }
    for job in client.get::<Vec<JobStatus>>("/jobs", &[("limit", Some("0".to_owned()))])? {
        findings.extend(
            job.notes
                .iter()
                .chain(&job.held)
                .map(|note| finding("job", Level::Note, format!("{}: {note}", job.job))),
        );
    }
    Ok(findings)
}
