//! Handles `execute-run`, which starts only reviewed code and records what the run leaves in a
//! receipt.

use std::collections::BTreeMap;

use muster_proto::files::{File, to_json};
use muster_proto::plan::{Command, Spec, template};
use muster_proto::study::by_hand::{ARTIFACTS, EVENT_HASH, Reply, RunReceipt, RunReport};
use muster_proto::study::{CODE, IDEA, PLAN, RUN_LOG, StepKind, documents};
use muster_proto::{Refusal, limits};

use super::{CommandHandler, CommandResult};
use crate::study::results::{CellResult, StoredReceipt};
use crate::study::state::{AwaitedUnit, StepAction};

fn invalid_run_command(message: String, remedy: impl Into<String>) -> Reply {
    Reply::rejected(4, "run_command_contract_invalid", message, remedy)
}

/// Each value that a command gives to `--stage`, also inside a shell's script.
fn stages(argv: &[String]) -> Vec<&str> {
    let words: Vec<&str> = argv
        .iter()
        .flat_map(|word| word.split([' ', '\t', '\n', '=', '"', '\'', ';', '&', '|', ')']))
        .filter(|it| !it.is_empty())
        .collect();
    words
        .windows(2)
        .filter(|pair| pair[0] == "--stage")
        .map(|pair| pair[1])
        .collect()
}

/// Whether one of the first words of a command is a plain path below `code/`.
fn runs_reviewed_code(argv: &[String]) -> bool {
    argv.iter().take(3).any(|word| {
        word.trim_start_matches("./").starts_with(CODE)
            && !word.contains([' ', ';'])
            && !word.contains("..")
    })
}

/// Returns why a run counts as crashed, if it does.
pub(super) fn crash_of(report: &RunReport) -> Option<String> {
    match (&report.error, report.exit_code) {
        (Some(error), _) => Some(error.clone()),
        (None, Some(0)) => None,
        (None, Some(code)) => Some(format!("exit code {code}")),
        (None, None) => Some("killed".to_owned()),
    }
}

/// Describes a run by hand as the one cell of an experiment.
fn only_cell(report: &RunReport, crash: Option<String>) -> CellResult {
    CellResult {
        metrics: report.metrics.clone(),
        crash,
        log: report.log,
        files: report.files.clone(),
        ..CellResult::default()
    }
}

impl CommandHandler<'_, '_> {
    /// Starts a run of a step. With `gpus` it runs on the pool, and otherwise the client runs it.
    pub fn begin_run(&mut self, unit: &str, argv: &[String], gpus: Option<u32>) -> CommandResult {
        self.step_of_kind(unit, &[StepKind::Run])?;
        let step_index = self.claimed_step(unit)?;
        if argv.is_empty() || to_json(&argv).len() > limits::UNIT_BYTES / 2 {
            return Err(Refusal::bad_input(
                "the command is empty, or longer than 32 KiB",
                "give it after `--`",
            )
            .into());
        }
        let stage = self.builder.study.steps[step_index].step.stage;
        // AutoResearch calls the stage of every later cycle `iteration`.
        let is_later_cycle = self.builder.study.steps[step_index].step.cycle > 0;
        let is_own =
            |given: &str| given == stage.as_str() || (is_later_cycle && given == "iteration");
        if let Some(other) = stages(argv).into_iter().find(|given| !is_own(given)) {
            return Err(invalid_run_command(
                format!("the command has --stage {other}, and {unit} is of the stage {stage}"),
                format!("use --stage {stage}"),
            ));
        }
        self.import_project(step_index)?;
        // An adopted queue may have no review at all.
        let is_unreviewed = self
            .builder
            .study
            .steps
            .iter()
            .any(|it| it.kind() == StepKind::Review)
            && self.builder.study.reviewed != Some(self.builder.study.code);
        if is_unreviewed && let Err(missing) = self.pass_review(step_index) {
            let refusal = invalid_run_command(
                "code/ is not what was reviewed".to_owned(),
                format!(
                    "have this code reviewed under the unit {unit} and the cycle {}, and then run it again; or put the reviewed code back",
                    self.builder.study.steps[step_index].step.cycle
                ),
            );
            return Err(self.with_way_to_review(step_index, refusal.with("missing", missing)));
        }
        let awaited_units = gpus
            .map(|gpus| self.send_to_pool(step_index, argv, gpus))
            .transpose()?
            .into_iter()
            .collect();
        let code = self.builder.study.code;
        let progress = &mut self.builder.study.steps[step_index].progress;
        progress.action = Some(StepAction::Run);
        progress.awaited_units = awaited_units;
        progress.code = Some(code);
        progress.is_judged = false;
        progress.runs += 1;
        progress.argv = Some(argv.to_vec());
        self.builder
            .note_on(step_index, format_args!("it runs `{}`", argv.join(" ")));
        self.renew(step_index, None)?;
        let step_state = &self.builder.study.steps[step_index];
        Ok(Reply::new("started")
            .with("run", step_state.progress.runs)
            .with("step", &step_state.step)
            .with("lease_seconds", step_state.lease_seconds))
    }

    /// Adds a unit that runs the command on the pool, with the settings of the roles file's
    /// `experiment` if there is one.
    fn send_to_pool(
        &mut self,
        step_index: usize,
        argv: &[String],
        gpus: u32,
    ) -> CommandResult<AwaitedUnit> {
        let step = self.builder.study.steps[step_index].step.clone();
        let run = Command::Exec(argv.iter().map(|word| template::escape(word)).collect());
        let experiments = self
            .builder
            .roles
            .as_ref()
            .and_then(|roles| roles.experiments.as_ref());
        let mut spec = experiments.map_or(Spec::new(run.clone()), |both| Spec {
            run,
            stop_early: None,
            ..both[step.stage as usize].spec.clone()
        });
        spec.env
            .retain(|_, value| template::names(value).next().is_none());
        spec.ask.gpus = spec.ask.gpus.max(gpus);
        let folder = format!("{ARTIFACTS}/{}", step.id);
        spec.outputs = vec![format!("{folder}/**")];
        let mut tree = self
            .builder
            .with_support(self.builder.files_named(&[IDEA, PLAN, CODE])?)?;
        tree.folders.extend(folder.parse());
        Ok(AwaitedUnit {
            unit: self.builder.add_unit(
                step_index,
                &format!("{}-run", step.id),
                spec,
                None,
                tree,
            )?,
            agent_index: 0,
            is_second_try: false,
        })
    }

    /// Records the result of run `number`, from the pool's receipt or from the client's `report`.
    pub fn end_run(
        &mut self,
        unit: &str,
        number: u32,
        report: Option<&RunReport>,
    ) -> CommandResult {
        let step_index = self.claimed_step(unit)?;
        let progress = &self.builder.study.steps[step_index].progress;
        let superseded = || {
            Reply::rejected(
                5,
                "run_superseded",
                format!("{unit} has been taken up again since this run began"),
                "go by the newer run",
            )
        };
        let (argv, code) = progress
            .argv
            .clone()
            .zip(progress.code)
            .filter(|_| progress.runs == number && progress.action == Some(StepAction::Run))
            .ok_or_else(superseded)?;
        let on_pool = progress
            .awaited_units
            .first()
            .map(|awaited| awaited.unit.clone());
        let (mut report, event) = match (&on_pool, report) {
            (Some(pool_unit), _) if !self.builder.has_ended(pool_unit) => {
                return self.reply_waiting(step_index);
            }
            (Some(pool_unit), _) => self.report_of(pool_unit, unit)?,
            (None, Some(report)) => (report.clone(), None),
            (None, None) => return Err(superseded()),
        };
        if on_pool.is_none() && self.project.code != Some(code) {
            report.error =
                Some("code/ changed while it ran; write outputs to $MUSTER_OUT".to_owned());
        }
        for file in &report.files {
            if !file.bulky {
                self.builder.keep(file.sha256);
            }
        }
        if let Some(log) = report.log {
            self.builder.keep(log);
        }
        let crash = crash_of(&report);
        let mut cells = [only_cell(&report, crash.clone())];
        self.builder.add_logged_metrics(&mut cells)?;
        report.metrics.clone_from(&cells[0].metrics);
        let is_reviewed_program = runs_reviewed_code(&argv);
        let receipt = RunReceipt {
            unit: unit.to_owned(),
            argv,
            code,
            self_reported: on_pool.is_none() || !is_reviewed_program,
            event,
            report,
        };
        let stored = self
            .builder
            .put(format!("{:#}\n", serde_json::json!(receipt)));
        let status = self.builder.record_run(
            step_index,
            on_pool,
            code,
            &cells,
            Some(StoredReceipt {
                hash: stored,
                receipt: &receipt,
            }),
        )?;
        let step_state = &mut self.builder.study.steps[step_index];
        step_state.step.self_reported = step_state.step.self_reported || receipt.self_reported;
        step_state.progress.argv = None;
        step_state.progress.awaited_units.clear();
        self.renew(step_index, None)?;
        let reply = Reply {
            exit: u8::from(crash.is_some()),
            ..Reply::new("completed")
        }
        .with("unit", unit)
        .with("exit_code", receipt.report.exit_code);
        let reply = self.with_advice(step_index, reply, crash.is_some())?;
        Ok(reply
            .with(EVENT_HASH, ())
            .with("result", status)
            .with("error", crash)
            .with("metrics", &receipt.report.metrics)
            .with("receipt", stored))
    }

    /// Adds to the reply of a run what the agent must know before it goes on.
    fn with_advice(&self, step_index: usize, mut reply: Reply, has_crashed: bool) -> CommandResult {
        let plan = self.builder.plan_criteria()?;
        if !plan.unreadable.is_empty() {
            reply = reply.with("unreadable_criteria", &plan.unreadable);
        }
        if let Some(in_folder) = self.project.plan
            && documents::criteria(&self.builder.storage.get(in_folder)?).readable != plan.readable
        {
            let holding: Vec<String> = plan.readable.iter().map(ToString::to_string).collect();
            let warning = "plan.md has other success criteria now, but the old ones in `criteria` still hold, \
                and this run was judged by them; the next planning unit can change them";
            reply = reply.with("criteria", holding).with("warning", warning);
        }
        if has_crashed {
            reply = reply.with("remedy", self.remedy_for_crash(step_index));
        }
        Ok(reply)
    }

    /// Says how to go on after a step's run has crashed.
    pub(super) fn remedy_for_crash(&self, step_index: usize) -> String {
        format!(
            "read the end of {RUN_LOG}, mend the cause, and run it again; if you change code/, first have it reviewed with `{}`",
            self.review_command(step_index)
        )
    }

    /// Builds a run's report from the pool's unit `pool_unit`, and returns it with the event of that
    /// unit's receipt.
    fn report_of(&self, pool_unit: &str, step: &str) -> CommandResult<(RunReport, Option<u64>)> {
        let row = self.job.row(self.job.find(pool_unit)?);
        let storage = &*self.builder.storage;
        let started = self.builder.now;
        let error = Some(row.reason.unwrap_or(row.state.to_string()));
        let mut report = RunReport {
            exit_code: None,
            error,
            host: String::new(),
            started,
            duration_ms: 0,
            metrics: Default::default(),
            log: None,
            files: Vec::new(),
        };
        if let Some(receipt) = row
            .receipt
            .map(|event| storage.receipt(event))
            .transpose()?
        {
            let folder = format!("{ARTIFACTS}/{step}/");
            let inner = |file: File| File {
                path: file
                    .path
                    .as_str()
                    .strip_prefix(&folder)
                    .and_then(|path| path.parse().ok())
                    .unwrap_or(file.path.clone()),
                ..file
            };
            let files: BTreeMap<_, _> = storage
                .artifacts(&receipt)?
                .into_iter()
                .map(inner)
                .map(|file| (file.path.clone(), file))
                .collect();
            report.files = files.into_values().collect();
            report.log = receipt.log.or(receipt.setup_log).map(|log| log.sha256);
            report
                .error
                .take_if(|_| row.state == muster_proto::api::UnitState::Done);
            report.exit_code = receipt.exit_code;
            report.host = receipt.host;
            report.started = receipt.started;
            report.duration_ms = receipt.duration_ms;
            report.metrics = receipt.metrics;
        }
        Ok((report, row.receipt))
    }
}
