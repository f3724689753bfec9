//! A slot: a thread, a folder and a keeper, which make one attempt after another.

mod control;
mod port;

use std::io;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use muster_proto::wire::{Grant, ShellEnv};

pub use control::Control;

use crate::Worker;
use crate::attempt::secrets::Secrets;
use crate::attempt::{self, AttemptError, InheritedAttempt, WorkingCopy};
use crate::host::{Event, Events};
use crate::keeper::{Ended, Keeper, KeeperMessage, Run, kill_with_variable};
use port::ReservedPort;

/// A command that runs this long gets helpers that send its log and its checkpoints.
const LONG_RUNNING_AFTER: Duration = Duration::from_millis(200);

/// A slot that has had no task for this long gives up its copy of the last snapshot.
const KEEP_COPY_FOR: Duration = Duration::from_secs(60);

/// The same for a temporary folder that its last attempt has left unused.
const KEEP_TEMPORARY_FOLDER_FOR: Duration = Duration::from_millis(200);

/// An attempt that has been assigned to a slot.
pub struct Task {
    pub grant: Grant,
    /// When the worker sent the request whose reply brought the grant.
    pub claimed: Instant,
    pub shell: Option<Arc<ShellEnv>>,
    pub secrets: Secrets,
    pub control: Arc<Control>,
    /// Present if an earlier worker began the attempt.
    pub inherited: Option<InheritedAttempt>,
}

/// The state of a slot's thread, which lasts from one attempt to the next.
pub struct Slot {
    pub worker: Arc<Worker>,
    pub events: Events,
    pub folder: PathBuf,
    /// The slot's copy of the last snapshot, in which commands run.
    pub copy: WorkingCopy,
    /// The temporary folder of the last attempt, if that has left it unused.
    pub temporary_folder: Option<PathBuf>,
    keeper: Option<Keeper>,
    port: Option<ReservedPort>,
}

/// Starts slot `number`. It ends when the returned sender is dropped.
pub fn start(worker: Arc<Worker>, number: usize, events: Events) -> io::Result<mpsc::Sender<Task>> {
    // The session gives a slot its next task only when it has finished the last.
    let (sender, tasks) = mpsc::channel::<Task>();
    let folder = worker.home.slot(number);
    let copy = WorkingCopy::new(folder.join(attempt::WORK));
    let mut slot = Slot {
        worker,
        events,
        folder,
        copy,
        temporary_folder: None,
        keeper: None,
        port: None,
    };
    std::thread::Builder::new()
        .name(format!("slot{number}"))
        .spawn(move || {
            while let Some(task) = slot.next_task(&tasks) {
                slot.carry_out(task);
            }
        })?;
    Ok(sender)
}

impl Slot {
    /// Waits for the next task. Returns `None` once the worker is ending.
    fn next_task(&mut self, tasks: &mpsc::Receiver<Task>) -> Option<Task> {
        if self.temporary_folder.is_some() {
            if let Ok(task) = tasks.recv_timeout(KEEP_TEMPORARY_FOLDER_FOR) {
                return Some(task);
            }
            self.temporary_folder = None;
            attempt::remove_temporary_folder(&self.folder.join(attempt::TEMPORARY_LINK));
        }
        if !self.copy.is_empty() {
            if let Ok(task) = tasks.recv_timeout(KEEP_COPY_FOR) {
                return Some(task);
            }
            self.copy.clear().ok();
        }
        tasks.recv().ok()
    }

    /// Runs a task's attempt, and passes the result to the session.
    fn carry_out(&mut self, mut task: Task) {
        let inherited = task.inherited.take();
        let finished = attempt::run(self, &task, inherited);
        let is_trivial = !finished.is_saved && finished.report.receipt.exit_code == Some(0);
        self.events.send(Event::Finished(Box::new(finished)));
        // The next attempt makes sure of its folders itself. This only frees the disk sooner.
        if !is_trivial || task.grant.snapshot.is_some() || task.grant.has_inputs {
            attempt::clear(&self.folder).ok();
            self.copy.tidy().ok();
        }
    }

    /// Returns a TCP port that is free, and that no other slot on this machine hands out.
    pub fn port(&mut self) -> io::Result<u16> {
        match &self.port {
            Some(port) if port.is_free() => Ok(port.number),
            _ => Ok(self.port.insert(ReservedPort::find()?).number),
        }
    }

    /// Returns the slot's keeper, and starts one if there is none.
    pub fn keeper(&mut self) -> io::Result<&mut Keeper> {
        match &mut self.keeper {
            Some(keeper) => Ok(keeper),
            none => {
                let keeper = self.worker.keepers.spawn()?;
                keeper.set_read_timeout(LONG_RUNNING_AFTER)?;
                Ok(none.insert(keeper))
            }
        }
    }

    /// Makes the keeper of an earlier worker this slot's, until its command has ended.
    pub fn adopt(&mut self, keeper: Keeper) -> io::Result<()> {
        self.keeper
            .insert(keeper)
            .set_read_timeout(LONG_RUNNING_AFTER)
    }

    /// Runs a command until none of its processes is left. `on_long_running` is called once if that
    /// takes longer than [`LONG_RUNNING_AFTER`].
    pub fn run(
        &mut self,
        run: Run,
        control: &Control,
        on_long_running: impl FnOnce(),
    ) -> Result<Ended, AttemptError> {
        let ended = self.run_on_keeper(run, control, on_long_running);
        control.disconnect_keeper();
        if let Some(keeper) = self
            .keeper
            .take_if(|keeper| ended.is_err() || keeper.is_adopted())
        {
            // The processes of a keeper that is not this worker's child do not become its own.
            if ended.is_err() {
                kill_with_variable("MUSTER_WORK", &self.folder.join(attempt::WORK), &[]);
                crate::os::containers::kill_those_of(keeper.pid());
            }
            self.worker.keepers.kill_and_reap(keeper);
        }
        ended
            .map_err(|error| {
                AttemptError::Machine(format!("its keeper process was lost ({error})"))
            })?
            .ok_or(AttemptError::Stopped)
    }

    /// Has the keeper run the command, and waits for its end. Returns `None` if the attempt was
    /// stopped before the command started.
    fn run_on_keeper(
        &mut self,
        run: Run,
        control: &Control,
        on_long_running: impl FnOnce(),
    ) -> io::Result<Option<Ended>> {
        let events = self.events.clone();
        let keeper = self.keeper()?;
        if !control.start(keeper, run)? {
            return Ok(None);
        }
        let mut on_long_running = Some(on_long_running);
        loop {
            match keeper.next_message()? {
                Some(KeeperMessage::Ended(ended)) => return Ok(Some(*ended)),
                Some(KeeperMessage::Rung(rung)) => {
                    control.add_rung(rung);
                    events.send(Event::StatusChanged);
                }
                Some(KeeperMessage::Greeting) => {}
                None => {
                    if let Some(call) = on_long_running.take() {
                        call();
                    }
                }
            }
        }
    }
}
