//! Writes the prompt for a user's own agent: its step, the work to do, and the exact commands that
//! end the step.

use muster_proto::role::Task;
use muster_proto::study::by_hand::{ARTIFACTS, DEFAULT_WORKER, DONE_PROMISE, LEASE_SECONDS, Reply};
use muster_proto::study::{Status, Step, StepKind};
use muster_proto::text::shell_word;

use super::{CommandHandler, CommandResult};
use crate::study::role_inputs::{PLAN_FORM, built_in_prompt};

impl CommandHandler<'_, '_> {
    fn has_judges(&self, task: Task) -> bool {
        !self.builder.study.trusts_reports
            || self
                .builder
                .roles
                .as_ref()
                .is_some_and(|roles| !roles.players(task).is_empty())
    }

    /// Returns the commands that end a step, in the order in which to run them.
    fn commands(&self, step: &Step) -> Vec<String> {
        let worker = step.claimed_by.as_deref().unwrap_or(self.worker);
        let named = if worker == DEFAULT_WORKER {
            String::new()
        } else {
            format!(" --worker {}", shell_word(worker))
        };
        let verb = |verb: &str| {
            format!(
                "muster engine {verb} --project-root {} --unit {}{named}",
                shell_word(&self.project.root),
                step.id
            )
        };
        let judged = |task, last| {
            self.has_judges(task)
                .then(|| verb("judge"))
                .into_iter()
                .chain([verb(last)])
                .collect()
        };
        match step.step_kind() {
            StepKind::Review => judged(Task::CodeReview, "complete"),
            StepKind::Run => vec![
                format!("{} -- COMMAND", verb("execute-run")),
                verb("complete"),
            ],
            StepKind::Analysis => vec![verb("after-result-analysis")],
            StepKind::Critic => judged(Task::Critique, "after-critic"),
            StepKind::BlindReview => judged(Task::BlindReview, "after-blind-review"),
            _ => vec![verb("complete")],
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

    fn instructions(&self, step_index: usize) -> String {
        let step = &self.builder.study.steps[step_index].step;
        let Step {
            id, cycle, stage, ..
        } = step;
        let own = |task: Task| {
            self.builder
                .roles
                .as_ref()
                .and_then(|roles| roles.prompts.get(task.as_str()))
                .map_or(built_in_prompt(task), |own| own)
        };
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
            StepKind::Review if self.has_judges(Task::CodeReview) => by_judges("review.md") + "If it has blockers, mend `code/` and have it judged again.\n",
            StepKind::Review => brief(Task::CodeReview, &format!("Write `review.md`, with the front matter `unit: {id}`, `cycle: {cycle}`, `blockers_count` and `model`, and the rest as prose. Count each constraint that is not satisfied as a blocker. If there is one, mend `code/` and review it again.\n")),
            StepKind::Run => format!(
                "Run the {stage} experiment of `plan.md`, with its command line in place of COMMAND. It starts in the project's folder. It must \
                 print each result as `METRIC name=value`, and write its files to `{ARTIFACTS}/{id}/`, which is `$MUSTER_OUT`. A `--stage` must be \
                 `{stage}`. Only reviewed code runs, so after a change to `code/` have it reviewed again under this unit. Leave its files as they are.\n"
            ),
            StepKind::Analysis => brief(
                Task::Analyse,
                "Write `state.md` anew, with the bullets `- key_findings:`, `- next_focus:`, `- stop_reason:`, `- self_rating:` and, if it applies, \
                 `- phase_2_skipped_reason:`. Separate items with `;`, and write `none` for no item. Unless you decide to continue, add \
                 `--decision revise`, `stop` or `blocked` to the command.\n",
            ),
            StepKind::Critic if self.has_judges(Task::Critique) => by_judges("critic.md"),
            StepKind::Critic => brief(Task::Critique, &format!("Write `critic.md`, with the bullets `- unit: {id}`, `- cycle: {cycle}`, `- verdict:` and `- required_next_focus:`.\n")),
            StepKind::BlindReview if self.has_judges(Task::BlindReview) => by_judges("blind_review.md"),
            StepKind::BlindReview => format!("Give two other models `idea.md`, `plan.md`, `code/` and `results/summary.md`, and nothing else but the prompt below. Write \
                 `blind_review.md`, with the bullets `- avg_rating:`, `- n_reviews:`, `- top_weaknesses:` and `- self_claimed_rating:`. If you cannot \
                 ask two, give the true `n_reviews`: never rate it yourself.\n\n{}", own(Task::BlindReview)),
            StepKind::Close => "The study has been decided. The engine now checks its receipts and its files, and closes it.\n".to_owned(),
            StepKind::Agent => "Read `idea.md`, and start the agents that will plan, code and run, if you use any.\n".to_owned(),
            _ => "Do this unit's work.\n".to_owned(),
        }
    }

    /// Adds to `reply` the prompt and the commands for the step at `step_index`.
    pub fn with_prompt(&self, reply: Reply, step_index: usize) -> Reply {
        let step = &self.builder.study.steps[step_index].step;
        let commands = self.commands(step);
        let prompt = format!(
            "next_unit = {}\ntype = {}\nstage = {}\ncycle = {}\n\n{}\n\nThen run:\n\n{}\n\nDo only this unit, and then ask for the next prompt.",
            step.id,
            step.kind,
            step.stage,
            step.cycle,
            self.instructions(step_index).trim_end(),
            commands.join("\n")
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
        let ready = study.ready().next();
        let reply_with = |status, exit, text: String| {
            Ok(Reply {
                exit,
                ..Reply::new(status)
            }
            .with("prompt", text)
            .with("study", study.summary()))
        };
        let step_index = match (own, ready, &study.blocked) {
            _ if study.closed => return reply_with("done", 0, format!("The study is closed, and nothing is left to do.\n{DONE_PROMISE}")),
            (Some(step_index), ..) => self.renew(step_index, None).map(|()| step_index)?,
            _ if self.is_held() => return reply_with("blocked", 1, format!("The study is held. Stop, until a person has run `muster resume {job}`.")),
(None, Some(step_index), _) => self.grant_lease(step_index, LEASE_SECONDS).map(|()| step_index)?,
            (.., Some(why)) => return reply_with("blocked", 1, format!("The study is blocked: {why}\nStop, and tell a person. They can grant another round with `muster retry {job}`.")),
            _ if study.steps.iter().any(|it| it.step.status == Status::Running) => return reply_with("waiting", 0, "Other workers hold every unit that can move. Wait, and ask again.".to_owned()),
            _ => return reply_with("blocked", 1, "Every unit is over, and the adopted queue has none that closes the study. Stop, and tell a person.".to_owned()),
        };
        Ok(self.with_prompt(
            Reply::new("claimed").with("unit", &self.builder.study.steps[step_index].step),
            step_index,
        ))
    }
}
