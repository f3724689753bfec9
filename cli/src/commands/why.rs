//! `muster why`: says what a unit waits for, or how it failed.

use muster_client::log::Log;
use muster_proto::api::{UnitState, Why};
use muster_proto::text;

use super::{Unit, answer};
use crate::{Global, Outcome, show};

pub fn run(global: &Global, args: &Unit) -> Outcome {
    let client = global.connect()?;
    let why: Why = client.get(&args.route("why"), &[])?;
    answer(global, &why, || {
        let Why {
            job,
            unit,
            state,
            attempts,
            reasons,
        } = &why;
        let after = if *attempts > 0 && *state != UnitState::Running {
            format!(" after {}", text::count(*attempts, "attempt"))
        } else {
            String::new()
        };
        say!("{job}/{unit} is {}{after}", show::state(state.as_str()))?;
        reasons
            .iter()
            .try_for_each(|reason| say!("  {}", show::plain(reason)))?;
        if matches!(state, UnitState::Failed | UnitState::Blocked) {
            crate::show::log::last_lines(Log::current(&client, *job, unit), 15)?
                .iter()
                .try_for_each(|line| say!("  | {line}"))?;
            say!("next: muster logs {job} {unit}; muster retry {job} {unit}")?;
        }
        Ok(())
    })
}
