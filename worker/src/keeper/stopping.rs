//! The order in which a unit's processes get TERM.
//!
//! A training saves its state when it gets TERM, and for that it needs its data loaders, its tracker and
//! the `tee` behind it to be alive. So only the main programs get TERM at first: the topmost processes
//! that have a handler for it, apart from shells and launchers. What lies above them is paused meanwhile,
//! because a shell would go on to its next line, and `torchrun` would signal whole process groups.
//! When the main programs have ended, the same is done with the processes that are left.

use std::collections::HashSet;

use muster_proto::plan::shell::is_shell;
use rustix::process::Signal;

use crate::os::{self, Process};

/// Programs, and Python modules, that handle TERM only to pass it on to what they have started.
const LAUNCHERS: &[&str] = &[
    "accelerate",
    "accelerate.commands.launch",
    "conda",
    "deepspeed",
    "deepspeed.launcher.launch",
    "hydra_pmi_proxy",
    "make",
    "mamba",
    "micromamba",
    "mpiexec",
    "mpirun",
    "orterun",
    "pdm",
    "pixi",
    "prterun",
    "timeout",
    "torch.distributed.launch",
    "torch.distributed.run",
    "torchrun",
    "uv",
    "uvx",
];
/// Programs that handle TERM, but that only serve another process.
const HELPERS: &[&str] = &["gpu_stats", "pt_data_worker", "wandb-core", "wandb-xpu"];

/// The progress of sending TERM to one unit's processes, round by round.
#[derive(Default)]
pub struct Stopping {
    /// The processes that have had their TERM.
    terminated: HashSet<u32>,
    /// The main programs that are being waited for.
    awaited: Vec<u32>,
    /// Their ancestors, which are paused meanwhile.
    paused: Vec<u32>,
}

impl Stopping {
    /// Whether [`Stopping::advance`] has more to do once some processes have ended.
    pub fn is_waiting(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Sends the next signals, unless a main program is still saving. `leader` is the unit's first process,
    /// and `list` returns those that are to be stopped.
    pub fn advance(&mut self, leader: u32, list: impl FnOnce() -> Vec<u32>) {
        self.awaited.retain(|&pid| os::is_running(pid));
        if self.is_waiting() {
            return;
        }
        let released = std::mem::take(&mut self.paused);
        self.terminate(&released);
        let pids = list();
        let remaining = pids.iter().filter(|pid| !self.terminated.contains(pid));
        let processes: Vec<Process> = remaining.filter_map(|&pid| os::read_process(pid)).collect();
        // Without /proc, as on macOS, only the process group is known.
        if !cfg!(target_os = "linux") {
            os::signal_unit(leader, Signal::TERM);
            os::signal_unit(leader, Signal::CONT);
        }
        let Round {
            main,
            above,
            with_traps,
        } = plan_round(&processes);
        if main.is_empty() {
            return self.terminate(&pids);
        }
        os::signal(&above, Signal::STOP);
        // A unit that waits for a review is frozen, and its main program needs its helpers.
        let unpaused: Vec<u32> = pids
            .into_iter()
            .filter(|pid| !above.contains(pid))
            .collect();
        os::signal(&unpaused, Signal::CONT);
        self.terminate(&main);
        self.terminate(&with_traps);
        self.awaited = main;
        self.paused = above;
    }

    /// Notes that every process has had its TERM from elsewhere, and wakes those that are paused.
    pub fn note_all_terminated(&mut self) {
        self.awaited.clear();
        os::signal(&std::mem::take(&mut self.paused), Signal::CONT);
    }

    /// Sends TERM to those of `pids` that have not had it, and wakes them if they are paused.
    fn terminate(&mut self, pids: &[u32]) {
        let remaining: Vec<u32> = pids
            .iter()
            .copied()
            .filter(|&pid| self.terminated.insert(pid))
            .collect();
        os::signal(&remaining, Signal::TERM);
        os::signal(&remaining, Signal::CONT);
    }
}

/// The processes that get a signal in one round.
#[derive(Debug, Default, PartialEq)]
struct Round {
    /// The main programs, which get TERM and are waited for.
    main: Vec<u32>,
    /// Their ancestors, which are paused.
    above: Vec<u32>,
    /// Shells with a `trap`, which may be what saves the work.
    with_traps: Vec<u32>,
}

/// Chooses the processes to signal and to pause in the next round. `processes` lists each parent
/// before its children.
fn plan_round(processes: &[Process]) -> Round {
    let find = |pid: u32| processes.iter().find(|process| process.pid == pid);
    let mut round = Round::default();
    for process in processes.iter().filter(|process| process.handles_term) {
        let ancestors =
            || std::iter::successors(find(process.parent), |parent| find(parent.parent));
        let is_below_main = ancestors().any(|ancestor| round.main.contains(&ancestor.pid));
        // With `multiprocessing.spawn`, the ranks of a training are children of a process that only waits.
        let is_spawned_rank = process
            .arguments
            .iter()
            .any(|word| word == "--multiprocessing-fork");
        if is_helper(process) || is_launcher(process) || (is_below_main && !is_spawned_rank) {
            continue;
        }
        if runs_a_shell(process) {
            round.with_traps.push(process.pid);
            continue;
        }
        round.main.push(process.pid);
        for ancestor in ancestors() {
            let is_listed = [&round.main, &round.above, &round.with_traps]
                .iter()
                .any(|list| list.contains(&ancestor.pid));
            if !is_listed {
                round.above.push(ancestor.pid);
            }
        }
    }
    round
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn runs_a_shell(process: &Process) -> bool {
    process
        .arguments
        .first()
        .is_some_and(|program| is_shell(program))
}

fn is_helper(process: &Process) -> bool {
    HELPERS.contains(&process.name.as_str()) || process.has_handlers_of_a_data_loader
}

fn is_launcher(process: &Process) -> bool {
    let mut words = process.arguments.iter().map(|word| file_name(word));
    let program = match words.next() {
        // The script or the module that Python runs.
        Some(interpreter) if interpreter.starts_with("python") => {
            words.find(|word| !word.starts_with('-'))
        }
        program => program,
    };
    program.is_some_and(|program| LAUNCHERS.contains(&program))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a parent, a command line, and whether that handles TERM. Rows are numbered from 1.
    fn round_of(rows: &[(u32, &str, bool)]) -> Round {
        let process = |(pid, &(parent, line, handles_term)): (u32, &(u32, &str, bool))| Process {
            pid,
            parent,
            name: line.split(' ').next().unwrap_or_default().to_owned(),
            arguments: line.split(' ').map(str::to_owned).collect(),
            handles_term,
            has_handlers_of_a_data_loader: false,
        };
        plan_round(&(1..).zip(rows).map(process).collect::<Vec<_>>())
    }

    #[test]
    fn the_ranks_behind_a_shell_and_a_launcher_come_first() {
        let round = round_of(&[
            (0, "sh -c …", false),
            (1, "/env/bin/python3 /env/bin/torchrun train.py", true),
            (1, "tee log", false),
            (2, "python -u train.py", true),
            (2, "python -u train.py", true),
            (4, "python -u train.py", true),
        ]);
        assert_eq!(
            round,
            Round {
                main: vec![4, 5],
                above: vec![2, 1],
                with_traps: vec![]
            }
        );
    }

    #[test]
    fn spawned_ranks_come_with_their_parent_and_their_loaders_do_not() {
        let round = round_of(&[
            (0, "bash run.sh", true),
            (1, "python train.py", true),
            (2, "python -c … --multiprocessing-fork", true),
            (3, "pt_data_worker --multiprocessing-fork", true),
        ]);
        assert_eq!(
            round,
            Round {
                main: vec![2, 3],
                above: vec![],
                with_traps: vec![1]
            }
        );
    }

    #[test]
    fn nothing_waits_for_the_helpers_of_a_program_with_no_handler() {
        assert_eq!(
            round_of(&[(0, "python train.py", false), (1, "wandb-core", true)]),
            Round::default()
        );
    }
}
