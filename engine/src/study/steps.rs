//! Defines the steps of a study, and decides which to add after an analysis, a critique or a blind
//! review.

use indexmap::IndexSet;
use muster_proto::role::{Analysis, Decision, Verdict};
use muster_proto::study::{PASS_MARK, Stage, Status, StepKind};
use muster_proto::text;

use super::Result;
use super::move_builder::MoveBuilder;
use super::state::StepState;

const ROUND_KINDS: [StepKind; 5] = [
    StepKind::Planning,
    StepKind::Coding,
    StepKind::Review,
    StepKind::Run,
    StepKind::Analysis,
];
const PILOT_STEPS: [&str; 5] = [
    "plan_gate",
    "code_gate",
    "code_review",
    "run_pilot_experiment",
    "pilot_result_analysis",
];
const MAIN_STEPS: [&str; 5] = [
    "planner_scale_up",
    "code_main_experiment",
    "review_main_experiment",
    "run_main_experiment",
    "main_result_analysis",
];
const CYCLE_STEPS: [&str; 5] = [
    "planner_revise_from_results",
    "coder_apply_result_focus",
    "review_iteration",
    "runner_rerun",
    "result_analysis",
];
const CRITIC_AFTER: &str = "external_critic_after_";
const UNAVAILABLE: &str = "blind_review_unavailable";
/// The focus of the next plan, if the critics object and do not say what they require.
const UNNAMED_OBJECTION: &str = "The critics are not satisfied, and list no demand. Read `critic.md`, find the weakest part of the evidence, and strengthen it.";

/// What a study does after its critics have answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next {
    /// Go on from the pilot to the main experiment.
    Main,
    /// Begin another cycle of planning, coding, review, run and analysis.
    Cycle,
    /// Go on to the blind review.
    BlindReview,
    /// Stop and wait for a person, for this reason.
    Blocked(String),
}

/// Decides what follows a critique, from the stage, the analyst's decision and the critics'
/// verdict. `has_focus` says whether the analyst has named anything for another cycle to address.
pub fn after_critic(
    stage: Stage,
    analysis: &Analysis,
    verdict: Verdict,
    has_focus: bool,
    has_cycle_left: bool,
) -> Next {
    let is_ok = verdict == Verdict::FinishOk;
    let may_skip = !analysis.phase_2_skipped_reason.is_empty();
    let blocked = |why: &str| Next::Blocked(why.to_owned());
    match (stage, analysis.decision) {
        (_, Decision::Blocked) => Next::Blocked(
            format!(
                "the analysis says that it is blocked. {}",
                analysis.stop_reason
            )
            .trim()
            .to_owned(),
        ),
        (Stage::Pilot, Decision::Continue) => Next::Main,
        (Stage::Pilot, Decision::Revise) if has_cycle_left => Next::Cycle,
        (Stage::Pilot, Decision::Revise) => {
            blocked("the pilot needs a revision, and no cycle is left")
        }
        (Stage::Pilot, Decision::Stop) if may_skip && is_ok => Next::BlindReview,
        (Stage::Pilot, Decision::Stop) if may_skip => {
            blocked("the analysis stops at the pilot, and the critics do not agree")
        }
        (Stage::Pilot, Decision::Stop) => {
            blocked("the analysis stops at the pilot, and gives no `phase_2_skipped_reason`")
        }
        (Stage::Main, Decision::Stop) if is_ok => Next::BlindReview,
        (Stage::Main, _) if (has_focus || !is_ok) && has_cycle_left => Next::Cycle,
        (Stage::Main, _) => Next::BlindReview,
    }
}

fn rounded(rating: f64) -> f64 {
    (rating * 100.0).round() / 100.0
}

impl MoveBuilder<'_> {
    /// Adds a step that follows the one at `after`, and gives its position. What was waiting for
    /// that one, as steps of an adopted queue may be, now waits for the new step.
    fn append(&mut self, after: Option<usize>, wanted: &str, kind: StepKind) -> usize {
        let study = &mut self.study;
        let mut ids = std::iter::once(wanted.to_owned())
            .chain((2..).map(|number| format!("{wanted}_{number}")));
        let id = ids.find(|id| study.find(id).is_none()).unwrap_or_default();
        let blocked_by = after
            .map(|step_index| study.steps[step_index].step.id.clone())
            .into_iter()
            .collect();
        study.steps.push(StepState::new(
            id,
            kind.as_str(),
            study.stage,
            study.cycle,
            blocked_by,
        ));
        let added = study.steps.len() - 1;
        if let Some(after) = after {
            self.hand_over(after, added);
        }
        added
    }

    /// Makes the other pending steps that wait for the step at `from` wait for the one at `to`.
    fn hand_over(&mut self, from: usize, to: usize) {
        let old = self.study.steps[from].step.id.clone();
        let new = self.study.steps[to].step.id.clone();
        for StepState { step, .. } in &mut self.study.steps {
            if step.status == Status::Pending && step.id != new {
                for need in step.blocked_by.iter_mut().filter(|need| **need == old) {
                    need.clone_from(&new);
                }
            }
        }
    }

    /// Returns the unfinished steps of a main stage that an adopted queue has brought with it.
    fn adopted_main_steps(&self) -> Vec<usize> {
        let is_one = |state: &StepState| {
            state.step.stage == Stage::Main
                && !state.is_over()
                && ROUND_KINDS.contains(&state.kind())
        };
        (0..self.study.steps.len())
            .filter(|&index| is_one(&self.study.steps[index]))
            .collect()
    }

    /// Goes on to the main stage, whose steps are added unless an adopted queue has them.
    fn begin_main(&mut self, after: usize) {
        self.study.stage = Stage::Main;
        let adopted = self.adopted_main_steps();
        if adopted.is_empty() {
            self.append_round(Some(after), MAIN_STEPS.map(str::to_owned));
        }
        for step_index in adopted {
            let step = &mut self.study.steps[step_index].step;
            step.cycle = step.cycle.max(self.study.cycle);
        }
    }

    /// Skips the main stage of an adopted queue, because the study ends at its pilot.
    fn skip_main(&mut self) {
        for step_index in self.adopted_main_steps() {
            self.note_on(step_index, "skipped (the study ends at its pilot)");
            let result = "the study ends at its pilot".to_owned();
            self.study.steps[step_index].set(Status::Skipped, Some(result));
        }
    }

    /// Adds one step of each of the [`ROUND_KINDS`] with these ids, each after the one before.
    fn append_round(&mut self, after: Option<usize>, ids: [String; 5]) {
        let mut previous = after;
        for (id, kind) in ids.iter().zip(ROUND_KINDS) {
            previous = Some(self.append(previous, id, kind));
        }
    }

    /// Adds the steps of the pilot.
    pub fn append_pilot(&mut self) {
        let first = self
            .study
            .by_hand
            .then(|| self.append(None, "spawn_agents", StepKind::Agent));
        self.append_round(first, PILOT_STEPS.map(str::to_owned));
    }

    fn append_cycle(&mut self, after: Option<usize>) {
        self.study.cycle += 1;
        self.append_round(
            after,
            CYCLE_STEPS.map(|id| format!("{id}_c{}", self.study.cycle)),
        );
    }

    /// Adds a step unless one of its kind is pending, as it may be in an adopted queue.
    fn append_once(&mut self, after: usize, wanted: &str, kind: StepKind) {
        let steps = &self.study.steps;
        let pending = steps
            .iter()
            .position(|it| it.kind() == kind && it.step.status == Status::Pending);
        match pending {
            None => drop(self.append(Some(after), wanted, kind)),
            Some(pending) if steps[pending].step.blocked_by == [steps[after].step.id.clone()] => {
                self.hand_over(after, pending);
            }
            Some(_) => {}
        }
    }

    /// Adds the blind review after the step at `after`.
    pub fn append_blind_review(&mut self, after: usize) {
        let analyses = self
            .study
            .steps
            .iter()
            .rev()
            .filter(|it| it.kind() == StepKind::Analysis && it.step.status == Status::Done);
        let id = analyses
            .map(|it| it.step.id.clone())
            .next()
            .unwrap_or_else(|| "analysis".to_owned());
        self.append_once(
            after,
            &format!("blind_review_after_{id}"),
            StepKind::BlindReview,
        );
    }

    fn append_close(&mut self, after: usize, reason: String) {
        self.study.closing_reason = Some(reason);
        self.append_once(after, "close_if_done", StepKind::Close);
    }

    /// Marks the step at `step_index` as done, with this result.
    pub fn finish_step(&mut self, step_index: usize, result: impl Into<String>) {
        let result = result.into();
        self.note_on(step_index, format_args!("done ({result})"));
        self.study.steps[step_index].set(Status::Done, Some(result));
    }

    /// Records an analysis, adds the critic's step, and returns the outcome's name.
    pub fn record_analysis(
        &mut self,
        step_index: usize,
        analysis: Analysis,
    ) -> Result<&'static str> {
        let written = [&analysis.stop_reason, &analysis.phase_2_skipped_reason];
        self.add_redactions(
            analysis
                .key_findings
                .iter()
                .chain(&analysis.next_focus)
                .chain(written),
        )?;
        self.finish_step(step_index, analysis.decision.as_str());
        let study = &mut self.study;
        study.stage = study.steps[step_index].step.stage;
        study.self_rating = analysis.self_rating.or(study.self_rating);
        study.analysis = Some(analysis);
        study.verdict = None;
        self.append_once(
            step_index,
            &format!("{CRITIC_AFTER}{}", self.study.steps[step_index].step.id),
            StepKind::Critic,
        );
        Ok("critic_appended")
    }

    /// Records the critics' verdict, adds the steps that follow from it, and returns the outcome's
    /// name.
    pub fn record_critique(
        &mut self,
        step_index: usize,
        verdict: Verdict,
        required: Vec<String>,
    ) -> Result<&'static str> {
        self.add_redactions(&required)?;
        let analysis = self
            .study
            .analysis
            .clone()
            .unwrap_or_else(super::reports::no_analysis);
        let stage = self.study.steps[step_index].step.stage;
        let has_focus = !analysis.next_focus.is_empty();
        let next = after_critic(
            stage,
            &analysis,
            verdict,
            has_focus,
            self.study.has_cycle_left(),
        );
        let mut focus: IndexSet<String> = required.iter().cloned().collect();
        if required.is_empty() && verdict != Verdict::FinishOk {
            focus.insert(UNNAMED_OBJECTION.to_owned());
        }
        focus.extend(analysis.next_focus);
        let outcome = match next {
            Next::Main => "main_appended",
            Next::Cycle => "cycle_appended",
            Next::BlindReview => "blind_review_appended",
            Next::Blocked(_) => "blocked",
        };
        self.study.focus = focus.into_iter().collect();
        self.study.demands = required;
        self.study.verdict = Some(verdict);
        self.finish_step(step_index, format!("{verdict}, so {outcome}"));
        match next {
            Next::Main => self.begin_main(step_index),
            Next::Cycle => self.append_cycle(Some(step_index)),
            Next::BlindReview => {
                if stage == Stage::Pilot {
                    self.skip_main();
                }
                self.append_blind_review(step_index);
            }
            Next::Blocked(why) => self.block(None, why),
        }
        Ok(outcome)
    }

    /// Records a blind review, adds the steps that follow from it, and returns the outcome's name.
    /// `mean` is `None` with fewer than two scores.
    pub fn record_blind_review(
        &mut self,
        step_index: usize,
        mean: Option<f64>,
        weaknesses: Vec<String>,
    ) -> &'static str {
        let Some(mean) = mean else {
            self.study.steps[step_index].progress.too_few_scores += 1;
            if self.study.steps[step_index].progress.too_few_scores == 1 {
                self.note_on(
                    step_index,
                    "it has fewer than two scores, and is tried again",
                );
                return "blind_review_retry";
            }
            self.study.rating = None;
            self.finish_step(step_index, "fewer than two scores, twice");
            self.append_close(step_index, UNAVAILABLE.to_owned());
            return "close_appended";
        };
        let shown = rounded(mean);
        self.study.rating = Some(mean);
        if mean < PASS_MARK && self.study.has_cycle_left() && self.study.blind_revision.is_none() {
            self.finish_step(step_index, format!("rated {shown}, so cycle_appended"));
            self.study.focus = weaknesses.into_iter().take(3).collect();
            self.append_cycle(Some(step_index));
            self.study.blind_revision = Some(self.study.cycle);
            return "cycle_appended";
        }
        self.finish_step(step_index, format!("rated {shown}"));
        self.close_with(step_index, mean)
    }

    /// Adds the closing step for a study with this rating, and returns the outcome's name.
    pub fn close_with(&mut self, after: usize, rating: f64) -> &'static str {
        self.append_close(after, format!("blind_review_rating_{}", rounded(rating)));
        "close_appended"
    }

    /// Grants another round: of each step that is blocked, or else of the whole cycle.
    pub fn unblock(&mut self) -> Result<()> {
        if self.study.blocked.take().is_none() {
            return Ok(());
        }
        let blocked: Vec<usize> = (0..self.study.steps.len())
            .filter(|&step_index| self.study.steps[step_index].step.status == Status::Blocked)
            .collect();
        if blocked.is_empty() {
            self.study.more_cycles += u32::from(!self.study.has_cycle_left());
            let critic = self.study.steps.iter().rposition(|it| it.is_over());
            self.append_cycle(critic);
            self.note(format!("a person has granted cycle {}", self.study.cycle));
            return Ok(());
        }
        self.note(format!(
            "a person has granted another round of {}",
            text::some_of(
                blocked
                    .iter()
                    .map(|&step_index| &self.study.steps[step_index].step.id),
                5
            )
        ));
        for step_index in blocked {
            let step_state = &mut self.study.steps[step_index];
            step_state.set(Status::Pending, None);
            step_state.progress.revisions = 0;
            step_state.progress.fixes = 0;
            step_state.progress.crashes = 0;
            step_state.progress.expiries = 0;
        }
        Ok(())
    }
}
