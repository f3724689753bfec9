//! The arguments of a command about one unit, which may be left out if the job has only one that makes sense.

use muster_proto::Refusal;
use muster_proto::api::{UnitRow, UnitState};

use super::{Unit, parse_id, parse_job};
use crate::Global;

/// How many units a refusal names.
const UNITS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct UnitChoice {
    /// A job's id or name, or `last`
    #[arg(value_parser = parse_job)]
    job: String,
    /// A unit's id, such as prep or train.0 [default: the only one that makes sense]
    #[arg(value_parser = parse_id)]
    unit: Option<String>,
}

impl UnitChoice {
    /// Returns the named unit, or else the job's only one.
    pub fn or_only(&self, global: &Global) -> anyhow::Result<Unit> {
        self.among(global, &[None])
    }

    /// Returns the named unit, or else the only one that runs.
    pub fn or_running(&self, global: &Global) -> anyhow::Result<Unit> {
        self.among(global, &[Some(UnitState::Running)])
    }

    /// Returns the named unit, or else the one that most needs explaining.
    pub fn or_troubled(&self, global: &Global) -> anyhow::Result<Unit> {
        use UnitState::{Blocked, Failed, Pending, Running};
        self.among(
            global,
            &[
                Some(Failed),
                Some(Blocked),
                Some(Pending),
                Some(Running),
                None,
            ],
        )
    }

    /// Chooses among the units in the first of `states` that has any. `None` stands for every state.
    fn among(&self, global: &Global, states: &[Option<UnitState>]) -> anyhow::Result<Unit> {
        if let Some(unit) = &self.unit {
            return Ok(self.with(unit));
        }
        let client = global.connect()?;
        let job = client.status(&self.job)?.job;
        let remedy = format!("name a unit after the job; `muster units {job}` lists them");
        let mut kind = String::new();
        for state in states {
            kind = state.map(|state| format!("{state} ")).unwrap_or_default();
            let query = [
                ("state", state.map(|state| state.to_string())),
                ("limit", Some((UNITS_SHOWN + 1).to_string())),
            ];
            let rows: Vec<UnitRow> = client.get(&format!("/jobs/{job}/units"), &query)?;
            match &rows[..] {
                [] => {}
                [only] => return Ok(self.with(&only.id)),
                _ => {
                    let message = format!("{job} has several {kind}units: {}", names(&rows));
                    return Err(Refusal::bad_input(message, remedy).into());
                }
            }
        }
        let remedy = format!("`muster status {job}` says where it stands");
        Err(Refusal::wrong_state(format!("{job} has no {kind}unit"), remedy).into())
    }

    fn with(&self, unit: &str) -> Unit {
        Unit {
            job: self.job.clone(),
            unit: unit.to_owned(),
        }
    }
}

fn names(rows: &[UnitRow]) -> String {
    let mut names: Vec<&str> = rows
        .iter()
        .map(|row| row.id.as_str())
        .take(UNITS_SHOWN)
        .collect();
    if rows.len() > UNITS_SHOWN {
        names.push("and more");
    }
    names.join(", ")
}
