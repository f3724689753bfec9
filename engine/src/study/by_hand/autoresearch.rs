//! Translates the study's replies into the names and exit codes that AutoResearch's agents expect.
//!
//! It applies only to commands that came through the script which `muster engine stand-in` writes.
//! Where it renames a reply's `reason`, it keeps muster's own name as `muster_reason`.

use muster_proto::role::{Decision, Verdict};
use muster_proto::study::by_hand::{Reply, Verb};
use muster_proto::study::{Stage, Status, StepKind};

use super::CommandHandler;
use crate::study::state::StepState;

/// Makes the reply of a run that failed a refusal, which has the command's own exit code.
fn failed_run(reply: Reply) -> Reply {
    let own_code = reply.line["exit_code"]
        .as_u64()
        .and_then(|code| u8::try_from(code).ok());
    Reply {
        exit: own_code.filter(|code| *code != 0).unwrap_or(1),
        ..reply
    }
    .with("status", "rejected")
    .with("reason", "run_failed")
    .with(
        "remedy",
        "read the end of results/run.log, mend the cause, and run it again",
    )
}

impl CommandHandler<'_, '_> {
    /// Returns `reply` in the terms of the engine that the caller takes this for.
    pub(super) fn in_callers_terms(&self, verb: &Verb, mut reply: Reply) -> Reply {
        if self.stand_in.is_none() {
            return reply;
        }
        if matches!(verb, Verb::EndRun { .. }) && reply.line["result"] == "crashed" {
            return failed_run(reply);
        }
        let own_reason = reply.line["reason"].as_str().unwrap_or_default().to_owned();
        let Some(reason) = self.their_reason(verb, &own_reason) else {
            return reply;
        };
        if reason == "run_unit_not_running" {
            reply.exit = 5;
        }
        reply
            .with("reason", reason)
            .with("muster_reason", own_reason)
    }

    fn step_named(&self, unit: &str) -> Option<&StepState> {
        Some(&self.builder.study.steps[self.builder.study.find(unit)?])
    }

    /// Returns AutoResearch's name for a reason, where it has another.
    fn their_reason(&self, verb: &Verb, reason: &str) -> Option<&'static str> {
        Some(match (verb, reason) {
            (_, "wrong_unit_type") => "unit_type_mismatch",
            (_, "unit_not_running") => "adjudication_unit_not_running",
            (_, "max_cycles_changed") => "max_cycles_would_change",
            (_, "cycle_unit_cannot_be_skipped") => "cycle_skip_requires_adjudication",
            (_, "skip_cycle_not_justified") => "adjudication_not_met",
            (_, "no_cycle_to_skip") => "no_active_units_in_cycle",
            (Verb::Complete { unit, .. }, "required_unit_cannot_be_skipped") => {
                match self.step_named(unit)?.kind() {
                    StepKind::Review => "review_skip_requires_evidence",
                    StepKind::Run => "run_skip_requires_adjudication",
                    _ => return None,
                }
            }
            (Verb::BeginRun { unit, .. }, "claim_lost")
                if self.step_named(unit)?.step.status != Status::Running =>
            {
                "run_unit_not_running"
            }
            (
                Verb::Claim { .. },
                "study_closed"
                | "study_held"
                | "study_blocked"
                | "no_ready_unit"
                | "no_ready_unit_of_these_types",
            ) => {
                let is_active = |state: &StepState| {
                    matches!(state.step.status, Status::Pending | Status::Running)
                };
                if self.builder.study.steps.iter().any(is_active) {
                    "all_ready_units_claimed_or_blocked"
                } else {
                    "queue_drained"
                }
            }
            _ => return None,
        })
    }

    /// Ends the study at its pilot if the analysis gave a reason for that and the critics agree.
    /// AutoResearch's coordinator says so in `state.md` alone, and gives no `--decision`.
    pub(super) fn stop_at_pilot_if_agreed(&mut self, step_index: usize, verdict: Verdict) {
        let study = &mut self.builder.study;
        if self.stand_in.is_some()
            && verdict == Verdict::FinishOk
            && study.steps[step_index].step.stage == Stage::Pilot
            && let Some(analysis) = &mut study.analysis
            && analysis.decision == Decision::Continue
            && !analysis.phase_2_skipped_reason.is_empty()
        {
            analysis.decision = Decision::Stop;
        }
    }
}
