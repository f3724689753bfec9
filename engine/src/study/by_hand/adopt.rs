//! Imports the steps of a `workflow_queue.json` that another engine wrote. Steps that it calls done
//! are marked as self-reported.

use muster_proto::study::by_hand::{DEFAULT_WORKER, LEASE_SECONDS, QUEUE_FILE};
use muster_proto::study::{Stage, Status, StepKind};
use muster_proto::{Refusal, Timestamp, ids, text};
use serde_json::Value;

use crate::study::Result;
use crate::study::move_builder::MoveBuilder;
use crate::study::state::StepState;

/// The most steps that can be imported. Every step is part of the state, which is written whole.
const MAX_STEPS: usize = 1_000;

fn bad(what: impl std::fmt::Display, remedy: &str) -> Refusal {
    Refusal::bad_input(format!("{QUEUE_FILE}: {what}"), remedy)
}

fn parse_json(queue: &str) -> serde_json::Result<Value> {
    serde_json::from_str(queue.trim_start_matches('\u{feff}'))
}

/// Returns the `max_cycles` that the text of a queue gives, if it gives a number.
pub fn max_cycles_of(queue: &str) -> Option<u32> {
    let cycles = parse_json(queue).ok()?["max_cycles"].as_u64()?;
    u32::try_from(cycles).ok().filter(|cycles| *cycles > 0)
}

fn parse_step(unit: &Value, now: Timestamp) -> Result<StepState> {
    let name = |key: &str| {
        ids::parse_name(unit[key].as_str().unwrap_or_default())
            .map_err(|why| bad(format!("the `{key}` of a unit: {why}"), "correct it"))
    };
    let id = name("id")?;
    let kind = name("type")?;
    let wrong =
        |key: &str, remedy: &str| bad(format!("`{id}` has {} as its `{key}`", unit[key]), remedy);
    let cycle = Some(&unit["cycle"])
        .filter(|it| !it.is_null())
        .map_or(Some(0), |it| it.as_u64().filter(|cycle| *cycle < 100));
    let cycle = cycle.ok_or_else(|| wrong("cycle", "give a whole number from 0 to 99"))? as u32;
    let stage = match unit["stage"].as_str() {
        Some("pilot") => Stage::Pilot,
        None if cycle == 0 && !id.contains("main") && id != "planner_scale_up" => Stage::Pilot,
        _ => Stage::Main,
    };
    let needs = unit["blocked_by"]
        .as_array()
        .map_or(std::slice::from_ref(&unit["blocked_by"]), |all| all);
    let needs = needs
        .iter()
        .filter(|it| !it.is_null() && *it != "")
        .map(|it| it.as_str().map(str::to_owned))
        .collect::<Option<_>>();
    let mut step_state = StepState::new(
        id.clone(),
        &kind,
        stage,
        cycle,
        needs.ok_or_else(|| wrong("blocked_by", "give an id, or a list of ids"))?,
    );
    step_state.step.status = match unit["status"].as_str() {
        None if unit["status"].is_null() => Status::Pending,
        Some("failed") => Status::Blocked,
        Some("running-but-incomplete") => Status::Running,
        given => given
            .unwrap_or_default()
            .parse()
            .map_err(|remedy: String| wrong("status", &remedy))?,
    };
    step_state.step.self_reported = step_state.is_over();
    if step_state.step.status == Status::Running {
        step_state.step.claimed_by = Some(text::clip(
            unit["claimed_by"].as_str().unwrap_or(DEFAULT_WORKER),
            190,
        ));
        step_state.step.lease_expires_at =
            Timestamp::from_second(now.as_second() + i64::from(LEASE_SECONDS)).ok();
    }
    Ok(step_state)
}

impl MoveBuilder<'_> {
    pub(in crate::study) fn adopt(&mut self, queue: &str) -> Result<()> {
        let queue = parse_json(queue)
            .map_err(|error| bad(error, "correct it, or remove it to begin with the pilot"))?;
        let units = queue["units"]
            .as_array()
            .filter(|units| (1..=MAX_STEPS).contains(&units.len()));
        for unit in units.ok_or_else(|| {
            bad(
                format!("`units` must list 1 to {MAX_STEPS} units"),
                "correct it, or remove it to begin with the pilot",
            )
        })? {
            let step_state = parse_step(unit, self.now)?;
            if self.study.find(&step_state.step.id).is_some() {
                return Err(bad(
                    format!("`{}` is there twice", step_state.step.id),
                    "rename one",
                ));
            }
            self.study.steps.push(step_state);
        }
        self.check_order()?;
        let study = &mut self.study;
        study.cycle = study
            .steps
            .iter()
            .map(|it| it.step.cycle)
            .max()
            .unwrap_or_default();
        let is_at_pilot = study.steps.iter().any(|it| {
            it.step.stage == Stage::Pilot && !it.is_over() && it.kind() != StepKind::Close
        });
        study.stage = if !is_at_pilot && study.steps.iter().any(|it| it.step.stage == Stage::Main) {
            Stage::Main
        } else {
            Stage::Pilot
        };
        study.reviewed = study
            .steps
            .iter()
            .any(|it| it.kind() == StepKind::Review && it.step.status == Status::Done)
            .then_some(study.code);
        study.blocked = study
            .steps
            .iter()
            .find(|it| it.step.status == Status::Blocked)
            .map(|it| format!("{}: it was blocked in the adopted queue", it.step.id));
        study.closed = study.steps.iter().all(StepState::is_over)
            && study.steps.iter().any(|it| it.kind() == StepKind::Close);
        study.closing_reason = study.closed.then(|| "adopted_closed".to_owned());
        self.note(format!(
            "it has adopted {} from {QUEUE_FILE}",
            text::count(self.study.steps.len(), "unit")
        ));
        Ok(())
    }

    fn check_order(&self) -> Result<()> {
        let mut waiting: Vec<_> = self.study.steps.iter().map(|it| &it.step).collect();
        let mut reached = std::collections::HashSet::new();
        while let Some(position) = waiting
            .iter()
            .position(|step| step.blocked_by.iter().all(|id| reached.contains(id)))
        {
            reached.insert(&waiting.swap_remove(position).id);
        }
        let mut needs = waiting
            .iter()
            .flat_map(|step| step.blocked_by.iter().map(|need| (&step.id, need)));
        match (
            needs.find(|(_, need)| self.study.find(need).is_none()),
            waiting.first(),
        ) {
            (Some((id, need)), _) => Err(bad(
                format!("`{id}` is blocked by `{need}`, which is not there"),
                "correct its `blocked_by`",
            )),
            (None, Some(step)) => Err(bad(
                format!("`{}` waits for units that wait for each other", step.id),
                "correct their `blocked_by`",
            )),
            (None, None) => Ok(()),
        }
    }
}
