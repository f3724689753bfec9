//! Decides whether a step goes on, is done again or is blocked, once a reviewer has judged its work.
//!
//! A gate is a reviewer's approval of a plan, of code or of a run. A code review lists the faults
//! that keep code from running. The pool and `muster engine` both get their rulings here, and differ
//! only in who then does the work that a ruling asks for.

use muster_proto::role::{Answer, GateDecision, Task};
use muster_proto::study::StepKind;
use muster_proto::text;

use super::move_builder::MoveBuilder;
use super::state::StepAction;

/// How often a gate may send the work back within one step.
const MAX_REVISIONS: u32 = 2;
/// How often a review may send the code back within one step.
const MAX_FIXES: u32 = 2;

/// What follows from a reviewer's answer.
pub enum Ruling {
    /// The work is accepted.
    Pass,
    /// The work must be done again.
    SendBack(Rework),
}

/// Work that must be done again.
pub struct Rework {
    /// What is to be done.
    pub action: StepAction,
    /// What must change.
    pub feedback: Vec<String>,
    /// Why a person must first grant another round, if one must.
    pub stop: Option<String>,
}

/// Returns the gate at the end of a step of this kind, if it has one.
pub fn gate_of(kind: StepKind) -> Option<Task> {
    match kind {
        StepKind::Planning => Some(Task::PlanGate),
        StepKind::Coding => Some(Task::CodeGate),
        StepKind::Run => Some(Task::RunGate),
        _ => None,
    }
}

impl MoveBuilder<'_> {
    /// Returns the decision of the step's gate, with what it wants changed.
    pub fn gate_decision(&self, step_index: usize) -> (GateDecision, Vec<String>) {
        let answers = &self.study.steps[step_index].progress.answers;
        match answers.first().map(|given| &given.answer) {
            Some(Answer::Gate {
                decision,
                reasons,
                required_changes,
            }) => {
                let changes = if required_changes.is_empty() {
                    reasons
                } else {
                    required_changes
                };
                (*decision, changes.clone())
            }
            _ => (
                GateDecision::Revise,
                vec!["the gate has not answered".to_owned()],
            ),
        }
    }

    /// Rules on a new answer of the step's gate, and counts it against the step's limit.
    pub fn rule_on_gate(&mut self, step_index: usize) -> Ruling {
        let (decision, changes) = self.gate_decision(step_index);
        let step_state = &mut self.study.steps[step_index];
        let (action, feedback) = match (decision, step_state.kind()) {
            (GateDecision::Approve, _) => return Ruling::Pass,
            (GateDecision::Rerun, StepKind::Run) => (StepAction::Run, Vec::new()),
            (_, StepKind::Planning) => (StepAction::Role(Task::Revise), changes),
            _ => (StepAction::Role(Task::Fix), changes),
        };
        step_state.progress.revisions += 1;
        let stop = if decision == GateDecision::Abandon {
            Some("its gate says to abandon it".to_owned())
        } else if step_state.progress.revisions > MAX_REVISIONS {
            Some(format!(
                "its gate has sent it back {MAX_REVISIONS} times, and says {decision} again"
            ))
        } else {
            None
        };
        self.note_on(step_index, format_args!("its gate says {decision}"));
        Ruling::SendBack(Rework {
            action,
            feedback,
            stop,
        })
    }

    /// Rules on a new code review, writes its report, and counts it against the step's limit.
    pub fn rule_on_review(&mut self, step_index: usize) -> Ruling {
        let blockers = self.report_review(step_index);
        if blockers.is_empty() {
            return Ruling::Pass;
        }
        self.note_on(
            step_index,
            format_args!("the review has {}", text::count(blockers.len(), "blocker")),
        );
        let progress = &mut self.study.steps[step_index].progress;
        progress.fixes += 1;
        let stop = (progress.fixes > MAX_FIXES)
            .then(|| format!("the code does not pass its review after {MAX_FIXES} fixes"));
        Ruling::SendBack(Rework {
            action: StepAction::Role(Task::Fix),
            feedback: blockers,
            stop,
        })
    }

    /// Blocks a step whose work has been sent back too often, with the first points of the feedback.
    pub fn block_for_rework(&mut self, step_index: usize, why: &str, feedback: &[String]) {
        let reason = if feedback.is_empty() {
            why.to_owned()
        } else {
            format!("{why}: {}", text::some_of(feedback, 3))
        };
        self.block(Some(step_index), reason);
    }
}
