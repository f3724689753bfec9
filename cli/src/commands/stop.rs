//! `muster stop`: stops the local pool. Its running units save their checkpoints and return to the queue.

use std::time::{Duration, Instant};

use muster_client::Client;
use muster_coordinator::home;
use muster_proto::{Refusal, text};
use serde_json::json;

use super::print_result;
use crate::{CommandResult, Global};

/// Units that are handed back may take this long to save their checkpoints.
const STOP_TIMEOUT: Duration = Duration::from_secs(300);

pub fn run(global: &Global) -> CommandResult {
    let handed_back = match global.connect_if_running()? {
        Some(client) => Some(stop(&client)?),
        None => None,
    };
    let summary =
        json!({"stopped": handed_back.is_some(), "handed_back": handed_back.unwrap_or(0)});
    print_result(global, &summary, || {
        match handed_back {
            None => outln!("no pool runs on this home")?,
            Some(0) => outln!("the local pool has stopped")?,
            Some(units) => outln!(
                "the local pool has stopped; {} will run again when a command starts it",
                text::count(units, "unit")
            )?,
        }
        Ok(())
    })
}

/// Stops the local pool, and waits until it has let go of its home. Returns the number of units that it handed back.
pub fn stop(client: &Client) -> Result<u32, Refusal> {
    // A worker's own count would include cancelled units that are still ending, which do not run again.
    let running: u32 = client
        .live_jobs()?
        .iter()
        .map(|job| job.counts.running)
        .sum();
    // The units of hosts go on, and report when the pool is back.
    let workers = client.workers()?;
    let hosts = workers
        .iter()
        .filter(|row| row.name.as_str() != muster_engine::LOCAL_WORKER);
    let on_hosts = hosts.map(|row| row.running).sum();
    let pid = client.pool_info()?.pid;
    client.post::<()>("/stop", &())?;
    let root = muster_client::home()?;
    let started = Instant::now();
    while home::holder(&root) == Some(pid) {
        if started.elapsed() > STOP_TIMEOUT {
            return Err(Refusal::unavailable(
                "the local pool is still stopping",
                format!("wait, or end process {pid}"),
            ));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(running.saturating_sub(on_hosts))
}
