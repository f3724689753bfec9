//! Writes the prompt for a user's own agent: its step, the work to do, and the exact commands that
//! end the step.

use muster_proto::role::Task;
use muster_proto::study::by_hand::{
    ARTIFACTS, DEFAULT_WORKER, DONE_PROMISE, LEASE_SECONDS, Reply, RunReceipt,
};
use muster_proto::study::{GATE, Status, Step, StepKind};
use muster_proto::text::shell_word;

use super::runs::crash_of;
use super::{CommandHandler, CommandResult};
use crate::study::gates::gate_of;
use crate::study::role_inputs::{PLAN_FORM, built_in_prompt};

impl CommandHandler<'_, '_> {
    /// Returns the words with which the caller starts the engine.
    fn engine(&self) -> String {
        match self.stand_in {
            Some(script) => format!("python3 {}", shell_word(script)),
            None => "muster engine".to_owned(),
        }
    }

    /// Returns the command line with which `worker` gives the engine a verb, with these flags.
    fn command_line(&self, verb: &str, flags: &str, worker: &str) -> String {
        let root = shell_word(&self.project.root);
        let command = format!("{} {verb} --project-root {root}{flags}", self.engine());
        match worker {
            DEFAULT_WORKER => command,
            worker => format!("{command} --worker {}", shell_word(worker)),
        }
    }

    /// Returns the command line that applies `verb` to a step.
    pub(super) fn command(&self, verb: &str, step: &Step) -> String {
        let worker = step.claimed_by.as_deref().unwrap_or(self.worker);
        self.command_line(verb, &format!(" --unit {}", step.id), worker)
    }

    /// Returns the command line with which the caller gets its next step.
    pub(super) fn next_prompt_command(&self) -> String {
        self.command_line("next-prompt", "", self.worker)
    }

    /// Returns the command line that runs a step's experiment.
    pub(super) fn run_command(&self, step_index: usize) -> String {
        format!(
            "{} -- COMMAND",
            self.command("execute-run", &self.builder.study.steps[step_index].step)
        )
    }

    /// Returns the command line with which changed code is reviewed under a step.
    pub(super) fn review_command(&self, step_index: usize) -> String {
        let step = &self.builder.study.steps[step_index].step;
        if self.builder.has_judges(Task::CodeReview) {
            self.command("judge", step)
        } else {
            format!(
                "{} --cycle {} < REVIEW",
                self.command("record-review-report", step),
                step.cycle
            )
        }
    }

    /// Adds to a refusal the unit and the cycle for which the code must be reviewed, and the command for that.
    pub(super) fn with_way_to_review(&self, step_index: usize, refusal: Reply) -> Reply {
        let step = &self.builder.study.steps[step_index].step;
        refusal
            .with("unit", &step.id)
            .with("cycle", step.cycle)
            .with("command", self.review_command(step_index))
    }

    /// Returns the gate of a step, if the study has gates and the step has one.
    fn gate(&self, step: &Step) -> Option<Task> {
        gate_of(step.step_kind()).filter(|_| self.builder.study.has_gates)
    }

    fn own_prompt(&self, task: Task) -> &str {
        let replaced = self
            .builder
            .roles
            .as_ref()
            .and_then(|roles| roles.prompts.get(task.as_str()));
        replaced.map_or(built_in_prompt(task), |own| own)
    }

    /// Tells the agent how its step passes its gate, if it has one.
    fn gate_instructions(&self, step: &Step) -> String {
        match self.gate(step) {
            None => String::new(),
            Some(task) if self.builder.has_judges(task) => "\n\nA gate follows, which `judge` runs. Unless its `verdict` is `approve`, \
                make its `required_changes`, run the experiment again if this is a run, and have it judged again."
                .to_owned(),
            Some(task) => format!(
                "\n\nA gate follows. Give another model the prompt below, and make the changes that it requires until it approves. Then \
                 write `{GATE}`, with the bullets `- unit: {}`, `- cycle: {}`, `- decision:` and `- model:`.\n\n{}",
                step.id,
                step.cycle,
                self.own_prompt(task).trim_end()
            ),
        }
    }

    /// Returns the commands that end a step, in the order in which to run them.
    fn commands(&self, step: &Step) -> Vec<String> {
        let verb = |verb: &str| self.command(verb, step);
        let judged = |task, last| {
            self.builder
                .has_judges(task)
                .then(|| verb("judge"))
                .into_iter()
                .chain([verb(last)])
                .collect()
        };
        let ending = match (step.step_kind(), self.gate(step)) {
            (_, Some(gate)) => judged(gate, "complete"),
            (StepKind::Review, _) => judged(Task::CodeReview, "complete"),
            (StepKind::Analysis, _) => vec![verb("after-result-analysis")],
            (StepKind::Critic, _) => judged(Task::Critique, "after-critic"),
            (StepKind::BlindReview, _) => judged(Task::BlindReview, "after-blind-review"),
            _ => vec![verb("complete")],
        };
        if step.step_kind() == StepKind::Run {
            [vec![format!("{} -- COMMAND", verb("execute-run"))], ending].concat()
        } else {
            ending
        }
    }

    /// Adds to `reply` the command that ends the step at `step_index`.
    pub fn with_ending_command(&self, step_index: usize, reply: Reply) -> Reply {
        reply.with(
            "command",
            self.commands(&self.builder.study.steps[step_index].step)
                .last(),
        )
    }

    /// Returns why the last run of a step crashed, if it did.
    fn last_crash(&self, step: &Step) -> Option<String> {
        let stored = self.builder.study.last_run(&step.id)?.receipt?;
        let receipt: RunReceipt = self
            .builder
            .storage
            .decode(stored, "a run's receipt")
            .ok()?;
        crash_of(&receipt.report)
    }

    fn run_instructions(&self, step_index: usize) -> String {
        let step = &self.builder.study.steps[step_index].step;
        let Step {
            id, stage, cycle, ..
        } = step;
        let mut text = String::new();
        if let Some(cause) = self.last_crash(step) {
            text += &format!(
                "The last run of this unit crashed ({cause}), so {}.\n\n",
                self.remedy_for_crash(step_index)
            );
        }
        text += &format!(
            "Run the {stage} experiment of `plan.md`, with its command line in place of COMMAND. It starts in the project's folder. It must \
             print each result as `METRIC name=value`, and write its files to `$MUSTER_OUT`. They end up in `{ARTIFACTS}/{id}/`; leave them \
             as they are. A `--stage` must be `{stage}`. The first run fixes the success criteria. Read the reply's `result`, which is \
             `completed`, `not_met` or `crashed`.\n\n\
             Add `--pool` before the `--` to run it on a worker, with `--gpus N` if it needs any. A run without `--pool`, or one whose \
             command does not start a file of `code/`, is marked as self-reported.\n\n\
             Only reviewed code runs, so after a change to `code/` have it reviewed again with `{}`.",
            self.review_command(step_index)
        );
        if !self.builder.has_judges(Task::CodeReview) {
            text += &format!(
                " REVIEW is a file with the front matter `unit: {id}`, `cycle: {cycle}`, `blockers_count` and `model`."
            );
        }
        text
    }

    fn instructions(&self, step_index: usize) -> String {
        let step = &self.builder.study.steps[step_index].step;
        let Step { id, cycle, .. } = step;
        let own = |task| self.own_prompt(task);
        let brief = |task, more: &str| {
            format!(
                "{}\n{more}{}",
                own(task),
                self.builder.briefing(step_index, task)
            )
        };
        let by_judges = |report: &str| {
            format!(
                "The study's judges do this step, and write `{report}`. Do not write that file yourself.\n"
            )
        };
        match step.step_kind() {
            StepKind::Planning if id == "planner_scale_up" => brief(Task::ScaleUp, PLAN_FORM),
            StepKind::Planning => brief(if *cycle == 0 { Task::Draft } else { Task::Revise }, PLAN_FORM),
            StepKind::Coding => brief(Task::Implement, ""),
            StepKind::Review if self.builder.has_judges(Task::CodeReview) => by_judges("review.md") + "If it has blockers, mend `code/` and have it judged again.\n",
            StepKind::Review => brief(Task::CodeReview, &format!("Write `review.md`, with the front matter `unit: {id}`, `cycle: {cycle}`, `blockers_count` and `model`, and the rest as prose. Count each constraint that is not satisfied as a blocker. If there is one, mend `code/` and review it again.\n")),
            StepKind::Run => self.run_instructions(step_index),
            StepKind::Analysis => brief(
                Task::Analyse,
                "Write `state.md` anew, with the bullets `- key_findings:`, `- next_focus:`, `- stop_reason:`, `- self_rating:` and, if it applies, \
                 `- phase_2_skipped_reason:`. Separate items with `;`, and write `none` for no item. Unless you decide to continue, add \
                 `--decision revise`, `stop` or `blocked` to the command.\n",
            ),
            StepKind::Critic if self.builder.has_judges(Task::Critique) => by_judges("critic.md"),
            StepKind::Critic => brief(Task::Critique, &format!("Write `critic.md`, with the bullets `- unit: {id}`, `- cycle: {cycle}`, `- verdict:` and `- required_next_focus:`.\n")),
            StepKind::BlindReview if self.builder.has_judges(Task::BlindReview) => by_judges("blind_review.md"),
            StepKind::BlindReview => format!("Give two other models `idea.md`, `plan.md`, `code/` and `results/summary.md`, and nothing else but the prompt below. Write \
                 `blind_review.md`, with the bullets `- avg_rating:`, `- n_reviews:`, `- top_weaknesses:` and `- self_claimed_rating:`. If you cannot \
                 ask two, give the true `n_reviews`: never rate it yourself.\n\n{}", own(Task::BlindReview)),
            StepKind::Close => "The study has been decided. The engine now checks its receipts and its files, and closes it.\n".to_owned(),
            StepKind::Agent => "Read `idea.md`, and start the agents that will plan, code and run, if you use any.\n".to_owned(),
            StepKind::Other => "Do this unit's work.\n".to_owned(),
        }
    }

    /// Tells the agent to report what it spends, if the study has a budget.
    fn spending_instructions(&self, step: &Step) -> String {
        let study = &self.builder.study;
        if study.budget.is_unlimited() || step.step_kind() == StepKind::Close {
            return String::new();
        }
        format!(
            "The study has spent {}, and its budget is {}. Report what this unit took with `{}`.\n\n",
            study.spent,
            study.budget,
            self.command_line("record-spending", " --tokens N --cost AMOUNT", self.worker)
        )
    }

    /// Adds to `reply` the prompt and the commands for the step at `step_index`.
    pub fn with_prompt(&self, reply: Reply, step_index: usize) -> Reply {
        let step = &self.builder.study.steps[step_index].step;
        let commands = self.commands(step);
        let prompt = format!(
            "next_unit = {}\ntype = {}\nstage = {}\ncycle = {}\n\n{}{}\n\nThen run:\n\n{}\n\n{}Do only this unit, and then ask for the next prompt.",
            step.id,
            step.kind,
            step.stage,
            step.cycle,
            self.instructions(step_index).trim_end(),
            self.gate_instructions(step),
            commands.join("\n"),
            self.spending_instructions(step)
        );
        reply.with("prompt", prompt).with("commands", commands)
    }

    /// Handles `next-prompt`, which returns the prompt of the agent's step and claims one if it has
    /// none.
    pub fn next_prompt(&mut self) -> CommandResult {
        self.reclaim_expired();
        let study = &self.builder.study;
        let job = self.job.id;
        let own = (0..study.steps.len()).find(|&step_index| self.holds_lease(step_index));
        let ready = self.claimable().first().copied();
        let reply_with = |status, exit, text: String| {
            Ok(Reply {
                exit,
                ..Reply::new(status)
            }
            .with("prompt", text)
            .with("study", study.summary()))
        };
        let blocked = |why: String| {
            let retry = study.budget.retry_command(job, study.spent);
            let text = format!(
                "The study is blocked: {why}\nStop, and tell a person. They can let it go on with `{retry}`."
            );
            reply_with("blocked", 1, text)
        };
        let step_index = match (own, ready, study.obstacle()) {
            _ if study.closed => return reply_with("done", 0, format!("The study is closed, and nothing is left to do.\n{DONE_PROMISE}")),
            (Some(step_index), _, Some(why)) if self.builder.is_stopped_by_budget(step_index) => return blocked(why),
            (Some(step_index), ..) => self.renew(step_index, None).map(|()| step_index)?,
            _ if self.is_held() => return reply_with("blocked", 1, format!("The study is held. Stop, until a person has run `muster resume {job}`.")),
            (None, Some(step_index), _) => {
                self.grant_lease(step_index, LEASE_SECONDS)?;
                // AutoResearch's `next-prompt` takes no lease, so its agents send no heartbeats.
                self.builder.study.steps[step_index].outlasts_lease = self.stand_in.is_some();
                step_index
            }
            (.., Some(why)) => return blocked(why),
            _ if study.steps.iter().any(|it| it.step.status == Status::Running) => return reply_with("waiting", 0, "Other workers hold every unit that can move. Wait, and ask again.".to_owned()),
            _ => return reply_with("blocked", 1, "Every unit is over, and the adopted queue has none that closes the study. Stop, and tell a person.".to_owned()),
        };
        Ok(self.with_prompt(
            Reply::new("claimed").with("unit", &self.builder.study.steps[step_index].step),
            step_index,
        ))
    }
}
