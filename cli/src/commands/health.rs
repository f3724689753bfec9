//! `muster health`: a container's health check for the coordinator or worker on this home.

use std::time::Duration;

use muster_proto::Refusal;
use muster_worker::home;
use serde_json::json;

use super::answer;
use crate::{Global, Outcome};

/// Six heartbeats at their slowest.
const SILENCE: Duration = Duration::from_secs(30);

/// Docker takes only 0 and 1 as answers, so a fault is a verdict and not a refusal.
pub fn run(global: &Global) -> Outcome {
    let (is_well, detail) = check(global).map_or_else(
        |refusal| (false, refusal.message),
        |it| (true, it.to_owned()),
    );
    answer(global, &json!({"ok": is_well, "detail": detail}), || {
        Ok(say!("{detail}")?)
    })?;
    Ok(if is_well {
        crate::Verdict::Good
    } else {
        crate::Verdict::Bad
    })
}

fn check(global: &Global) -> Result<&'static str, Refusal> {
    let root = muster_client::home()?;
    if home::serves_a_cluster(&root) {
        let is_heard = home::last_contact(&root).is_some_and(|age| age < SILENCE);
        let silent = || {
            Refusal::unavailable(
                "the worker runs, but no coordinator answers it",
                "see its log",
            )
        };
        return is_heard
            .then_some("the worker is in contact with its coordinator")
            .ok_or_else(silent);
    }
    let nothing =
        || Refusal::unavailable(format!("nothing runs on {}", root.display()), "start it");
    let client = global.connect_if_running()?.ok_or_else(nothing)?;
    client.workers()?;
    Ok(if client.is_local() {
        "the local pool serves, and takes no other machine's workers"
    } else {
        "the coordinator serves"
    })
}
