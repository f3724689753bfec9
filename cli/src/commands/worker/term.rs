//! The flags with which a worker ends by itself, as it should in a Slurm job or on a rented machine.

use std::time::{Duration, Instant};

use muster_proto::{Refusal, text};
use muster_worker::session::{Lifetime, Term};

/// Set by a worker that restarts in place, to its process id and the milliseconds that it has left.
const LIFETIME_LEFT: &str = "MUSTER_LIFETIME_LEFT";
const YEAR_MS: u64 = 365 * 24 * 3_600_000;

#[derive(clap::Args)]
pub struct TermArgs {
    /// Exit after this long with nothing to do. Such a worker uploads bulky files too
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    idle_exit: Option<u64>,
    /// Hand the units back and exit before this time has passed. Such a worker uploads bulky files too
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    lifetime: Option<u64>,
}

impl TermArgs {
    /// Checks the flags, and starts the worker's lifetime.
    pub fn term(&self) -> Result<Term, Refusal> {
        let mut given = self.idle_exit.into_iter().chain(self.lifetime);
        if given.any(|millis| !(1_000..=YEAR_MS).contains(&millis)) {
            return Err(Refusal::bad_input(
                "--idle-exit and --lifetime take from a second to a year",
                "give a duration such as 5m or 4h",
            ));
        }
        let lifetime = |length_ms: u64| {
            let left_ms = left_before_restart().unwrap_or(length_ms).min(length_ms);
            Lifetime::new(length_ms, left_ms, Instant::now())
        };
        Ok(Term {
            idle_exit: self.idle_exit.map(Duration::from_millis),
            lifetime: self.lifetime.map(lifetime),
        })
    }
}

fn left_before_restart() -> Option<u64> {
    let value = std::env::var(LIFETIME_LEFT).ok()?;
    value
        .strip_prefix(&format!("{} ", std::process::id()))?
        .parse()
        .ok()
}

/// Returns the variable that keeps a restart from prolonging the lifetime.
pub fn for_restart(term: Term) -> Option<(&'static str, String)> {
    let left = term
        .lifetime?
        .ends_at
        .saturating_duration_since(Instant::now());
    let value = format!("{} {}", std::process::id(), left.as_millis());
    Some((LIFETIME_LEFT, value))
}

/// Waits for `connecting`. A temporary worker gives up, so that it does not hold a machine that cannot reach the pool.
pub async fn connect_within<T>(
    term: Term,
    connecting: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    const LEAST_PATIENCE: Duration = Duration::from_secs(20);
    let idle = term
        .idle_exit
        .map(|idle| Instant::now() + idle.max(LEAST_PATIENCE));
    let end = term.lifetime.map(|lifetime| lifetime.ends_at);
    let Some(deadline) = idle.into_iter().chain(end).min() else {
        return connecting.await;
    };
    let unreached = |_| {
        Refusal::unavailable(
            "the pool could not be reached within this worker's --idle-exit or --lifetime",
            "check that this machine can connect to the address in its invite",
        )
    };
    tokio::time::timeout_at(deadline.into(), connecting)
        .await
        .map_err(unreached)?
}
