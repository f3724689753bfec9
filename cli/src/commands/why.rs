//! `muster why`: says what a unit waits for, or how it failed.

use muster_client::log::Log;
use muster_proto::api::{UnitExplanation, UnitState};
use muster_proto::text;

use super::{Unit, print_result};
use crate::show::log::last_lines;
use crate::{CommandResult, Global, show};

pub fn run(global: &Global, args: &Unit) -> CommandResult {
    let client = global.connect()?;
    super::job_names::note_if_shared(&client, &args.job);
    let why: UnitExplanation = client.get(&args.route("why"), &[])?;
    print_result(global, &why, || {
        let UnitExplanation {
            job,
            unit,
            state,
            attempts,
            reasons,
            ..
        } = &why;
        let after = if *attempts > 0 && *state != UnitState::Running {
            format!(" after {}", text::count(*attempts, "attempt"))
        } else {
            String::new()
        };
        outln!("{job}/{unit} is {}{after}", show::state(state.as_str()))?;
        for reason in reasons {
            outln!("  {}", show::plain(reason))?;
        }
        if matches!(state, UnitState::Failed | UnitState::Blocked) {
            for line in last_lines(Log::current(&client, *job, unit), 15)? {
                outln!("  | {line}")?;
            }
            outln!("next: muster logs {job} {unit}; muster retry {job} {unit}")?;
        }
        Ok(())
    })
}
