//! `muster stop`: ends the local pool, which hands its running units back.

use std::time::{Duration, Instant};

use muster_client::Client;
use muster_coordinator::home;
use muster_proto::Refusal;
use muster_proto::text;

use super::answer;
use crate::{Global, Outcome};

pub fn run(global: &Global) -> Outcome {
    let handed_back = global
        .connect_if_running()?
        .map(|client| stop(&client))
        .transpose()?;
    answer(
        global,
        &serde_json::json!({"stopped": handed_back.is_some(), "handed_back": handed_back.unwrap_or(0)}),
        || {
            match handed_back {
                None => say!("no pool runs on this home")?,
                Some(0) => say!("the local pool has stopped")?,
                Some(units) => say!(
                    "the local pool has stopped; {} will run again when a command starts it",
                    text::count(units, "unit")
                )?,
            }
            Ok(())
        },
    )
}

/// How many units run now.
pub fn running(client: &Client) -> Result<u32, Refusal> {
    Ok(client.workers()?.iter().map(|worker| worker.running).sum())
}

/// Returns once the pool has let go of its home, with the number of units that it handed back.
pub fn stop(client: &Client) -> Result<u32, Refusal> {
    let running = running(client)?;
    let pid = client.pool_info()?.pid;
    client.post::<()>("/stop", &())?;
    let root = muster_client::home()?;
    let started = Instant::now();
    while home::holder(&root) == Some(pid) {
        if started.elapsed() > Duration::from_secs(300) {
            return Err(Refusal::unavailable(
                "the local pool is still stopping",
                format!("wait, or end process {pid}"),
            ));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(running)
}
