//! The requests and replies of `muster engine`, with which an outside agent drives a study step by step.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Budget, Spending};
use crate::formats::files::File;
use crate::formats::receipt::Metrics;
use crate::formats::role::Decision;
use crate::formats::wire::ShellEnv;
use crate::formats::{is_default, states};
use crate::{Hash, Refusal, Timestamp};

/// The name under which steps are claimed if `--worker` is not given.
pub const DEFAULT_WORKER: &str = "coordinator";
/// How long a claim lasts if `--lease-seconds` is not given.
pub const LEASE_SECONDS: u32 = 7_200;
/// The text with which `next-prompt` tells the agent that the study is closed.
pub const DONE_PROMISE: &str = "<promise>AUTORESEARCH_DONE</promise>";
/// The folder of the project that holds the files of each run.
pub const ARTIFACTS: &str = "results/run_artifacts";
/// The folder of the project that holds a [`RunReceipt`] for each run.
pub const RECEIPTS: &str = "results/run_receipts";
/// The file of the project that lists the study's steps.
pub const QUEUE_FILE: &str = "workflow_queue.json";
/// The key under which a reply names the event of a run. The engine puts the state's hash there,
/// and the coordinator replaces it with the hash of the event that names that state.
pub const EVENT_HASH: &str = "execution_event_hash";

states!(
    /// How an agent says that a step has ended.
    Completion {
        /// The step was carried out.
        Done = "done",
        /// The step was left out, which only some steps allow.
        Skipped = "skipped",
        /// The step needs a person.
        Blocked = "blocked",
        /// The step failed. This is refused, and the step stays running.
        Failed = "failed"
    }
);

/// One thing that an agent asks of a study that it drives by hand.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum Verb {
    /// Repeats `init` on a study that exists, which checks the settings against the study's own.
    Init {
        /// The hash of the idea.
        idea: Option<Hash>,
        /// The most cycles, if that was given.
        max_cycles: Option<u32>,
        /// The hash of the uploaded roles file, if one was given.
        roles: Option<Hash>,
        /// Whether the agent's own reports count in place of the judges'.
        trust_reports: bool,
        /// Whether the study is to have the plan, code and run gates.
        #[serde(default, skip_serializing_if = "is_default")]
        gates: bool,
        /// Limits on its spending. A limit that the study already has stays.
        #[serde(default, skip_serializing_if = "is_default")]
        budget: Budget,
    },
    /// Lists the steps that can be claimed.
    Ready,
    /// Takes a lease on a step that is ready.
    Claim {
        /// The types of step that will do. None listed means all.
        types: Vec<String>,
        /// How long the lease lasts unless it is renewed.
        lease_seconds: u32,
        /// Whether the reply includes the step's prompt.
        prompt: bool,
    },
    /// Claims a step or resumes the one that is held, and says in prose what to do.
    NextPrompt,
    /// Renews the lease on a step.
    Heartbeat {
        /// The step that the caller holds.
        unit: String,
        /// How long the lease lasts from now. If it is absent, the lease keeps its last length.
        lease_seconds: Option<u32>,
    },
    /// Gives a step back unfinished.
    Release {
        /// The step that the caller holds.
        unit: String,
    },
    /// Ends a step.
    Complete {
        /// The step that the caller holds.
        unit: String,
        /// How it has ended.
        status: Completion,
        /// What the agent has to say of its result.
        result: Option<String>,
    },
    /// Announces a run of the experiment, and is answered with the run's number.
    BeginRun {
        /// The step to which the run belongs.
        unit: String,
        /// The command to run.
        argv: Vec<String>,
        /// How many GPUs the run gets on the pool. If it is absent, the client runs the command
        /// itself.
        gpus: Option<u32>,
    },
    /// Records the end of a run.
    EndRun {
        /// The step to which the run belongs.
        unit: String,
        /// The number that `BeginRun` answered.
        run: u32,
        /// What the client saw of the run. A run on the pool needs no report.
        report: Option<Box<RunReport>>,
    },
    /// Runs a step's judges on the pool. It answers `waiting` until they have ended.
    Judge {
        /// The step to judge.
        unit: String,
    },
    /// Ends an analysis, and has the study decide what follows from its report.
    AfterResultAnalysis {
        /// The step of the analysis.
        unit: String,
        /// The analysis's decision, if the command line gives it.
        decision: Option<Decision>,
    },
    /// Ends a critique, and has the study decide what follows from its report.
    AfterCritic {
        /// The step of the critique.
        unit: String,
    },
    /// Ends a blind review, and has the study decide what follows from its report.
    AfterBlindReview {
        /// The step of the blind review.
        unit: String,
    },
    /// Skips a cycle that has not run, after the analyst and the critics have agreed to stop.
    SkipCycle {
        /// The cycle's number.
        cycle: u32,
    },
    /// Checks whether the study is properly closed, and lists the problems if it is not.
    VerifyClose,
    /// Binds a code review that a tool of the agent has made to its step and to the present code.
    RecordReviewReport {
        /// The step of the review, or the step of a run whose code has changed.
        unit: String,
        /// The cycle of that step.
        cycle: u32,
        /// The text of `review.md`.
        report: String,
    },
    /// Binds the `critic.md` that a tool of the agent has written to its step and to its models.
    RecordCriticReceipt {
        /// What the tool says of the report.
        receipt: CriticReceipt,
    },
    /// Adds to what the study has spent.
    RecordSpending {
        /// What the agent has spent since it last said so.
        spent: Spending,
    },
}

/// What a tool that has asked the critics says of the `critic.md` that it wrote.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CriticReceipt {
    /// The step of the critique.
    pub unit: String,
    /// The cycle of that step.
    pub cycle: u32,
    /// The hash of `critic.md`.
    pub artifact_sha256: Hash,
    /// The critics' joint verdict.
    pub verdict: String,
    /// Each critic that was asked.
    pub critics: Vec<AskedCritic>,
}

/// One critic of a [`CriticReceipt`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AskedCritic {
    /// The model that answered, as its server names it.
    pub model_identity: Option<String>,
    /// Whether it answered, which is `ok` if it did.
    pub status: String,
    /// Its own verdict, if it gave one.
    pub verdict: Option<String>,
}

/// Whether `pattern` is the one with which a run on the pool collects its folder of artifacts.
/// Such a run may write to `$MUSTER_OUT` instead, so the pattern need not match.
pub fn is_run_folder_pattern(pattern: &str) -> bool {
    pattern.starts_with(ARTIFACTS) && pattern.ends_with("/**")
}

/// What the command saw in the project's folder, as far as the verb needs it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Project {
    /// The path of the project's folder.
    pub root: String,
    /// The text of each report, by the name of its file.
    pub reports: BTreeMap<String, String>,
    /// The hash of `plan.md`.
    pub plan: Option<Hash>,
    /// The tree of `code/`.
    pub code: Option<Hash>,
    /// The hashes of the files below `results/run_artifacts`, by their paths there.
    pub artifacts: BTreeMap<String, Hash>,
    /// The hashes of `plan.md`, of `code/` and of the files that the study has written, by which edits
    /// are noticed. A summary or a plan that is missing is listed with [`Hash::ZERO`].
    pub copies: BTreeMap<String, Hash>,
    /// What `.claude/settings.json` allows and should not.
    pub unsafe_rules: Vec<String>,
}

/// One command of `muster engine`, as it is sent to the coordinator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// What is asked.
    #[serde(flatten)]
    pub verb: Verb,
    /// The name under which leases are held. If it is absent, it is [`DEFAULT_WORKER`], or for
    /// `judge` and the `after` verbs whoever holds the unit.
    #[serde(default)]
    pub worker: Option<String>,
    /// What the command saw in the project's folder.
    #[serde(default)]
    pub project: Project,
    /// The caller's environment, which the study's units get on a local pool.
    #[serde(default)]
    pub shell: Option<ShellEnv>,
    /// The path of the script that stands in for AutoResearch's engine, if the command came through
    /// it. The study then answers as that engine would.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stand_in: Option<String>,
}

/// A run that the client made. Its files and its log are uploaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunReport {
    /// The command's exit code, if it has one.
    pub exit_code: Option<i32>,
    /// What went wrong, where the exit code does not say.
    pub error: Option<String>,
    /// The name of the host that it ran on.
    pub host: String,
    /// When it started, by that host's clock.
    pub started: Timestamp,
    /// How long it ran.
    pub duration_ms: u64,
    /// The metrics that it reported.
    pub metrics: Metrics,
    /// The hash of its log, if it has one.
    pub log: Option<Hash>,
    /// The files that it made.
    pub files: Vec<File>,
}

/// The record of a run, as `results/run_receipts/UNIT.json` holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunReceipt {
    /// The step to which the run belongs.
    pub unit: String,
    /// The command that ran.
    pub argv: Vec<String>,
    /// The tree of the code that it ran with.
    pub code: Hash,
    /// Whether the run is only the agent's word.
    pub self_reported: bool,
    /// The number of the event with the worker's own receipt, if it ran on the pool.
    pub event: Option<u64>,
    /// How the run went, and what it made.
    #[serde(flatten)]
    pub report: RunReport,
}

/// The answer to a [`Request`], as the command passes it on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    /// The command's exit code.
    pub exit: u8,
    /// The JSON object that the command prints on one line. It has a `status`.
    pub line: Value,
}

impl Reply {
    /// Makes a reply with this `status` and the exit code 0.
    pub fn new(status: &str) -> Reply {
        Reply {
            exit: 0,
            line: json!({"status": status}),
        }
    }

    /// Makes a refusal, in which `reason` is the word for programs to act on.
    pub fn rejected(
        exit: u8,
        reason: &str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Reply {
        let line = json!({"status": "rejected", "reason": reason, "message": message.into(), "remedy": remedy.into()});
        Reply { exit, line }
    }

    /// Sets one more field of the line.
    pub fn with(mut self, key: &str, value: impl Serialize) -> Reply {
        self.line[key] = json!(value);
        self
    }
}

impl From<Refusal> for Reply {
    fn from(
        Refusal {
            code,
            message,
            remedy,
        }: Refusal,
    ) -> Reply {
        Reply::rejected(
            code.exit_code(),
            json!(code).as_str().unwrap_or_default(),
            message,
            remedy,
        )
    }
}
