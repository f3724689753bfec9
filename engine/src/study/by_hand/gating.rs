//! Holds a step back until it has passed its gate, in a study that was begun with `--gates`.

use muster_proto::role::{GateDecision, Task};
use muster_proto::study::{GATE, documents};

use super::endings::incomplete;
use super::{CommandHandler, CommandResult};
use crate::study::gates::gate_of;

impl CommandHandler<'_, '_> {
    /// Refuses a gate that would have nothing to judge: a plan that cannot be read, or no code.
    pub(super) fn check_gate_has_subject(
        &self,
        step_index: usize,
        task: Task,
    ) -> CommandResult<()> {
        let study = &self.builder.study;
        let missing = match (task, study.plan) {
            (Task::PlanGate, None) => Some("a plan.md".to_owned()),
            (Task::PlanGate, Some(plan)) => {
                let why = documents::aims(&self.builder.storage.get(plan)?).err();
                why.map(|why| format!("a plan that can be read ({why})"))
            }
            (Task::CodeGate, _) if self.builder.tree(study.code)?.files.is_empty() => {
                Some("files in code/".to_owned())
            }
            _ => None,
        };
        match missing {
            Some(missing) => Err(incomplete(&study.steps[step_index].step.id, &[missing])),
            None => Ok(()),
        }
    }

    /// Refuses unless the step's gate has approved its work as it is now, or the step has no gate.
    pub(super) fn pass_gate(&mut self, step_index: usize) -> CommandResult<()> {
        let study = &self.builder.study;
        let Some(task) = gate_of(study.steps[step_index].kind()).filter(|_| study.has_gates) else {
            return Ok(());
        };
        self.check_gate_has_subject(step_index, task)?;
        let missing = if self.has_verdict(step_index, task) {
            match self.builder.gate_decision(step_index) {
                (GateDecision::Approve, _) => return Ok(()),
                (decision, changes) => {
                    let mut missing =
                        vec![format!("the approval of its gate, which says {decision}")];
                    missing.extend(changes.iter().map(|change| format!("the change: {change}")));
                    missing
                }
            }
        } else {
            match self.accept_self_reported_gate(step_index) {
                Ok(()) => return Ok(()),
                Err(why) => vec![format!(
                    "the approval of its gate for this work ({GATE}: {why})"
                )],
            }
        };
        let step = &self.builder.study.steps[step_index].step;
        let verb = if self.builder.has_judges(task) {
            "judge"
        } else {
            "complete"
        };
        Err(incomplete(&step.id, &missing).with("command", self.command(verb, step)))
    }
}
