//! A study: an idea taken through a pilot, a main experiment, criticism and blind review.
//!
//! # States
//!
//! A study is a list of *steps*. A round of five (planning, coding, review, run and analysis) is
//! followed by a critic's step. Then comes the main experiment, another *cycle* of the same five, or
//! the blind review, and last a step that closes the study. The whole state is one stored file
//! (`state`), named by the job's newest `steered` event.
//!
//! # Who decides
//!
//! Agents do the work, and this module alone decides what counts and what comes next. `steps`
//! decides which steps to add. A step is carried out in one of two ways. In `pool`, units on the
//! pool play its roles. In `by_hand`, a user's own agent claims it with `muster engine`. Both
//! take a plan through `criteria`, record a run through `results` and a verdict through `reports`,
//! and pass a gate through `gates`, so a rule that must hold for both belongs there or in `steps`.
//! `final_report` writes the account that a closed study leaves.
//!
//! Each function here reads the state and the job's receipts from a [`JobStorage`], and returns a
//! [`JobUpdate`] for the queue to apply. It has no other effect, so an update that was lost to a
//! crash is simply worked out again.
//!
//! # How it fails
//!
//! An agent that fails is tried once more. Revisions, fixes and crashes each have a limit within a
//! step. Past a limit the study is blocked, until a person grants another round with `muster retry`.
//! A study that has used up its budget begins no more work, until a person raises it (`spending`).

mod agents;
mod blind;
mod by_hand;
mod criteria;
mod driver;
mod final_report;
mod gates;
mod logged_metrics;
mod move_builder;
mod pool;
mod reports;
mod results;
mod role_inputs;
mod spending;
mod state;
mod steps;

use muster_proto::api::Retry;
use muster_proto::files::File;
use muster_proto::plan::Plan;
use muster_proto::study::{self, DEFAULT_CYCLES, Start, View, documents};
use muster_proto::{Refusal, Timestamp};

pub use by_hand::{handle_request, verify_folder};
pub use driver::StudyDriver;
pub use steps::{Next, after_critic};

use crate::JobStorage;
use crate::queue::{Job, JobUpdate};
use move_builder::MoveBuilder;
use state::Study;

type Result<T, E = Refusal> = std::result::Result<T, E>;

/// Starts a study, and returns the plan of its job and its first move.
pub fn start(
    storage: &mut dyn JobStorage,
    now: Timestamp,
    start: &Start,
) -> Result<(Plan, JobUpdate)> {
    let adopted_cycles = start.adopt.as_deref().and_then(by_hand::max_cycles_of);
    let max_cycles = start
        .max_cycles
        .or(adopted_cycles)
        .unwrap_or(DEFAULT_CYCLES);
    if !(1..=100).contains(&max_cycles) {
        return Err(Refusal::bad_input(
            format!("a study cannot have {max_cycles} cycles"),
            "use 1 to 100",
        ));
    }
    let code = start
        .code
        .unwrap_or_else(|| storage.put(muster_proto::files::Tree::default().encode()));
    let mut builder = MoveBuilder::new(Study::new(start, max_cycles, code), None, storage, now);
    builder.keep_tree(code)?;
    if let Some(idea) = start.idea {
        builder.bind_idea(idea)?;
    }
    if let Some(roles) = start.roles {
        builder.set_roles(roles)?;
    }
    builder.set_budget(start.budget)?;
    if !start.by_hand
        && (start.idea.is_none()
            || start.roles.is_none()
            || start.adopt.is_some()
            || start.trust_reports)
    {
        return Err(Refusal::bad_input(
            "a study needs an idea and roles, and takes no reports",
            "use `muster study start`",
        ));
    }
    match &start.adopt {
        Some(queue) => builder.adopt(queue)?,
        None => builder.append_pilot(),
    }
    builder.note(format!(
        "the study begins, with at most {}",
        muster_proto::text::count(max_cycles, "cycle")
    ));
    builder.advance()?;
    Ok((
        start.plan(builder.roles.as_ref().map(|roles| &roles.plan)),
        builder.finish(),
    ))
}

/// Works out the next move of a study whose job is due.
pub fn advance(job: &Job, storage: &mut dyn JobStorage, now: Timestamp) -> Result<JobUpdate> {
    let mut builder = MoveBuilder::open(job, storage, now)?;
    builder.advance()?;
    Ok(builder.finish())
}

/// Grants a blocked study another round. The request may replace the roles file and the budget, also
/// of a study that is not blocked.
pub fn retry(
    job: &Job,
    storage: &mut dyn JobStorage,
    now: Timestamp,
    request: &Retry,
) -> Result<JobUpdate> {
    let roles = request.roles;
    let mut builder = MoveBuilder::new(move_builder::load(job, storage)?, Some(job), storage, now);
    if builder.study.closed {
        return Err(Refusal::wrong_state(
            format!("the study {} is closed", job.id),
            "start another",
        ));
    }
    builder.count_spending()?;
    builder.record_passed_budget();
    if let Some(roles) = roles.or(builder.study.roles) {
        builder.set_roles(roles)?;
    }
    if let Some(roles) = roles {
        builder.note(format!(
            "a person has replaced its roles file, with {roles:.12}"
        ));
    }
    builder.replace_budget(request.budget)?;
    builder.unblock()?;
    builder.advance()?;
    Ok(builder.finish())
}

/// Returns the full view of a study: its summary, steps, runs and files.
pub fn view(job: &Job, storage: &mut dyn JobStorage) -> Result<View> {
    let builder = MoveBuilder::new(
        move_builder::load(job, storage)?,
        Some(job),
        storage,
        Timestamp::UNIX_EPOCH,
    );
    let study = &builder.study;
    let hypothesis = study
        .plan
        .map(|plan| builder.storage.get(plan))
        .transpose()?
        .and_then(|plan| documents::hypothesis(&plan).ok());
    let mut files: Vec<File> = builder.files_named(&study::REPORTS)?;
    // By hand these are the agent's own, and the study has only copies.
    if !study.by_hand {
        files.extend(builder.files_named(&[study::PLAN, study::CODE, study::RUN_LOG])?);
    }
    files.extend(builder.files_named(&[study::IDEA, study::SUMMARY])?);
    files.retain(|file| !study.by_hand || !study.self_reports.contains(&file.sha256));
    files.extend(study.final_report.iter().cloned());
    Ok(View {
        job: job.id,
        summary: study.summary(),
        by_hand: study.by_hand,
        idea: study.idea,
        max_cycles: study.max_cycles,
        roles: study.roles,
        hypothesis,
        self_rating: study.self_rating,
        steps: study.steps.iter().map(|it| it.step.clone()).collect(),
        runs: study.runs.clone(),
        files,
        criteria: builder.criteria_history(),
        gates: study.has_gates,
        proof: by_hand::proof(job, study),
    })
}
