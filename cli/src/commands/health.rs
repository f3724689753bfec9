//! `muster health`: a container's health check for the coordinator or worker on this home.

use std::time::Duration;

use muster_proto::Refusal;
use muster_worker::home;
use serde::Serialize;

use super::print_result;
use crate::{CommandResult, Global};

/// A worker that has had no answer for this long is out of contact. It is six heartbeats at their slowest.
const CONTACT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize)]
struct Health {
    ok: bool,
    detail: String,
}

impl Health {
    fn good(detail: &str) -> Health {
        Health {
            ok: true,
            detail: detail.to_owned(),
        }
    }

    fn bad(detail: impl Into<String>) -> Health {
        Health {
            ok: false,
            detail: detail.into(),
        }
    }
}

/// Exits with 0 or 1 whatever happens, since Docker takes no other answer.
pub fn run(global: &Global) -> CommandResult {
    let health = check(global).unwrap_or_else(|refusal| Health::bad(refusal.message));
    print_result(global, &health, || Ok(outln!("{}", health.detail)?))?;
    Ok(crate::exit_code(health.ok))
}

fn check(global: &Global) -> Result<Health, Refusal> {
    let root = muster_client::home()?;
    if home::serves_a_cluster(&root) {
        return Ok(match home::last_contact(&root) {
            Some(age) if age < CONTACT_TIMEOUT => {
                Health::good("the worker is in contact with its coordinator")
            }
            _ => Health::bad(
                home::wrong_key(&root)
                    .unwrap_or_else(|| "the worker runs, but no coordinator answers it".to_owned()),
            ),
        });
    }
    let Some(client) = global.connect_if_running()? else {
        return Ok(Health::bad(format!("nothing runs on {}", root.display())));
    };
    // This passes through the coordinator's decider, so it shows that more than the HTTP server is alive.
    client.workers()?;
    Ok(Health::good(
        if client.is_local() && !super::hosts::any_on(&root) {
            "the local pool serves, and takes no other machine's workers"
        } else {
            "the coordinator serves"
        },
    ))
}
