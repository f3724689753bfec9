//! What an admin tells the pool about a Slurm cluster, and what the pool says of its allocations there.

use serde::{Deserialize, Serialize};

use crate::formats::ids::parse_name;
use crate::{Refusal, Timestamp};

/// How many allocators a pool may have.
pub const ALLOCATORS: usize = 16;
/// The most workers that one allocator may be allowed.
pub const WORKERS: u32 = 1_000;
/// A worker's name is its allocator's with a job id, and must still be a name.
const NAME_BYTES: usize = 40;
const FLAG_BYTES: usize = 16 << 10;
const MINUTE_MS: u64 = 60_000;
const YEAR_MS: u64 = 365 * 24 * 60 * MINUTE_MS;

/// The flags of `sbatch` that muster sets itself, or with which a job would not be one worker for a known time.
const RESERVED_FLAGS: [&str; 14] = [
    "-J",
    "--job-name",
    "-t",
    "--time",
    "--time-min",
    "-N",
    "--nodes",
    "-a",
    "--array",
    "-M",
    "--clusters",
    "-W",
    "--wait",
    "--wrap",
];

/// The settings of an allocator, which submits Slurm jobs that each run one worker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The allocator's name, with which those of its workers begin.
    pub name: String,
    /// The time limit of each allocation.
    pub time_ms: u64,
    /// The most allocations that wait or run at once.
    pub max_workers: u32,
    /// The GPUs of each allocation.
    pub gpus: u32,
    /// How long a worker may have nothing to do before it ends its allocation.
    pub idle_exit_ms: u64,
    /// Further flags for `sbatch`.
    pub sbatch_flags: Vec<String>,
    /// Further flags for `muster worker`.
    pub worker_flags: Vec<String>,
    /// The name by which the nodes reach the coordinator's machine, if that is not its own.
    pub host: Option<String>,
    /// The path of muster on the nodes, if that is not the coordinator's.
    pub program: Option<String>,
    /// The folder on each node in which a worker's home is made, if that is not the job's temporary folder.
    pub scratch: Option<String>,
    /// The folder for the workers' logs, if that is not `slurm` in the coordinator's home.
    pub logs: Option<String>,
}

impl Settings {
    /// Refuses settings that are past a limit, or that could not work.
    pub fn check(&self) -> Result<(), Refusal> {
        let refuse = |message: String, remedy: &str| Err(Refusal::bad_input(message, remedy));
        if let Err(why) = parse_name(&self.name) {
            return refuse(why, "choose another name");
        }
        if self.name.len() > NAME_BYTES {
            let message = format!("an allocator's name has at most {NAME_BYTES} characters");
            return refuse(message, "choose a shorter one");
        }
        if !(MINUTE_MS..=YEAR_MS).contains(&self.time_ms) {
            let message = "an allocation lasts from a minute to a year".to_owned();
            return refuse(message, "give --time a duration such as 4h");
        }
        if !(1..=WORKERS).contains(&self.max_workers) {
            let message = format!("an allocator has from 1 to {WORKERS} workers");
            return refuse(message, "correct --max-workers");
        }
        if self.idle_exit_ms < 1_000 {
            let message = "a worker needs a second to be given its first unit".to_owned();
            return refuse(message, "give --idle-exit a duration such as 1m");
        }
        let paths = [&self.program, &self.scratch, &self.logs];
        if let Some(path) = paths.into_iter().flatten().find(|it| !it.starts_with('/')) {
            let message = format!("`{path}` is not an absolute path");
            return refuse(message, "write it as the nodes see it, beginning with /");
        }
        let flags = self.sbatch_flags.iter().chain(&self.worker_flags);
        if flags.map(|flag| flag.len() + 1).sum::<usize>() > FLAG_BYTES {
            let message = format!("the flags have more than {FLAG_BYTES} bytes");
            return refuse(message, "give fewer");
        }
        self.check_sbatch_flags()
    }

    fn check_sbatch_flags(&self) -> Result<(), Refusal> {
        let mut may_be_a_value = false;
        for word in &self.sbatch_flags {
            let is_flag = word.starts_with('-') && word != "--";
            if !is_flag && !may_be_a_value {
                return Err(Refusal::bad_input(
                    format!("`{word}` is not a flag of sbatch"),
                    "give only flags after `--`; muster writes the script",
                ));
            }
            may_be_a_value = is_flag && !word.contains('=');
            let is_used = |flag: &&str| match word.strip_prefix(flag) {
                Some(rest) => !flag.starts_with("--") || rest.is_empty() || rest.starts_with('='),
                None => false,
            };
            if let Some(flag) = RESERVED_FLAGS.into_iter().find(is_used) {
                return Err(Refusal::bad_input(
                    format!(
                        "sbatch's {flag} cannot be given: an allocation is one worker on one node, which muster names and times"
                    ),
                    "leave it out; --time and --max-workers go before the `--`",
                ));
            }
        }
        Ok(())
    }
}

/// A Slurm job that waits to run a worker, or runs one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    /// Slurm's id of the job.
    pub id: u64,
    /// Its state in Slurm's words, such as `PENDING`, when Slurm was last asked.
    pub state: String,
    /// Why it waits, in Slurm's words.
    pub reason: Option<String>,
    /// Whether its worker has joined the pool.
    pub has_joined: bool,
}

/// One entry in the list of a pool's allocators.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AllocatorRow {
    /// What it was added with.
    #[serde(flatten)]
    pub settings: Settings,
    /// Whether it has failed too often, and submits nothing until it is added again.
    pub paused: bool,
    /// What last went wrong, in Slurm's words where Slurm has any.
    pub message: Option<String>,
    /// The time before which it submits nothing, if it is backing off.
    pub retry_at: Option<Timestamp>,
    /// Its jobs that wait or run.
    pub allocations: Vec<Allocation>,
}
