//! Adds follow-ups, which are the units that a finished unit asks to add to its own job.

use std::sync::Arc;

use muster_proto::ledger::Event;
use muster_proto::plan::{self, Plan, PlanError, document, marionette};
use muster_proto::role::ANSWER_FILE;
use muster_proto::{JobId, limits};

use super::changes::count;
use super::{Job, Queue, UnitIndex};

impl Queue {
    /// Adds all the units that the artifact `name` lists. On an error it adds none, and returns
    /// why.
    pub(super) fn add_follow_ups(
        &mut self,
        id: JobId,
        emitter: UnitIndex,
        name: &str,
        bytes: &[u8],
    ) -> Result<(), String> {
        let job = self.loaded(id);
        let Some((plan, units)) = resolve(job, emitter, name, bytes).map_err(|error| {
            let refusal = error.in_file(name);
            format!("its follow-ups were refused: {refusal}")
        })?
        else {
            return Ok(());
        };
        let snapshot = job.snapshot(emitter);
        let emitter = Some(job.unit_name(emitter));
        let plan = self.store(job.with_later_parts(&plan).unwrap_or(plan));
        self.emit(Event::UnitsAdded {
            job: id,
            units,
            plan,
            snapshot,
            folder: None,
            git: None,
            emitter,
        });
        Ok(())
    }
}

fn resolve(
    job: &Job,
    emitter: UnitIndex,
    name: &str,
    bytes: &[u8],
) -> Result<Option<(Plan, u64)>, PlanError> {
    let refused = |message: String, remedy: &str| PlanError::new(0, message, remedy);
    if bytes.len() as u64 > limits::FOLLOW_UP_BYTES {
        return Err(refused(
            "it is larger than 1 MiB".to_owned(),
            "use a `matrix`",
        ));
    }
    let root = document::parse(bytes, name.ends_with(".json"))?;
    let spec = &job.whole_spec(emitter);
    let director = job
        .plan
        .director
        .as_ref()
        .filter(|_| job.is_steered(emitter));
    let mut blocks = match (name, director) {
        (ANSWER_FILE, Some(director)) => {
            marionette::directed_tasks(&root, &job.unit_name(emitter), director)?
        }
        (ANSWER_FILE, None) => marionette::follow_ups(&root, &job.unit_name(emitter), spec)?,
        _ => plan::follow_ups(&root, job.outlines())?,
    };
    if blocks.is_empty() {
        return Ok(None);
    }
    for block in blocks
        .iter_mut()
        .filter(|block| block.spec.group.is_none() && spec.group.is_some())
    {
        Arc::make_mut(&mut block.spec).group.clone_from(&spec.group);
    }
    let setup = job.setup(emitter).cloned();
    let max_gpus = job.plan.max_gpus;
    let keep_changes = job.keeps_changes(emitter);
    let plan = Plan {
        setup,
        max_gpus,
        keep_changes,
        ..Plan::new("follow-ups".to_owned(), blocks)
    };
    let units = count(
        &plan
            .check(&job.outlines())
            .map_err(|flaw| refused(flaw.message, &flaw.remedy))?,
    );
    let limit = job.plan.max_follow_ups.unwrap_or(limits::FOLLOW_UPS);
    if job.follow_ups + units > limit.into() {
        let message = format!(
            "the job would have {} follow-ups, and the limit is {limit}",
            job.follow_ups + units
        );
        return Err(refused(message, "give its plan a higher `max_follow_ups`"));
    }
    let needs = plan
        .units
        .iter()
        .flat_map(|block| block.needs.iter().chain(&block.each));
    match job.waiting_for(emitter, needs) {
        Some(id) => Err(refused(
            format!("it needs `{id}`, which would itself wait for these follow-ups"),
            "remove that need",
        )),
        None => Ok(Some((plan, units))),
    }
}
