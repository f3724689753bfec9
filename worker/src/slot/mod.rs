//! A slot: a thread, a folder and a keeper, which make one attempt after another.

mod control;

use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use muster_proto::wire::{Grant, Shell};

pub use control::Control;

use crate::Worker;
use crate::attempt::secrets::Secrets;
use crate::attempt::{self, AttemptError, Inherited, WorkingCopy};
use crate::host::{Event, Events};
use crate::keeper::{Ended, Keeper, KeeperMessage, Run, end_marked};

/// The ports from which `MUSTER_PORT` is chosen. Below the range from which the kernel gives ports
/// to connections.
const PORTS: std::ops::Range<u16> = 20_000..29_000;
/// A command that runs this long gets helpers that send its log and its checkpoints.
const SETTLED_IN: Duration = Duration::from_millis(200);

/// A slot that has had no task for this long gives up its copy of the last snapshot.
const IDLE: Duration = Duration::from_secs(60);

/// An attempt that has been assigned to a slot.
pub struct Task {
    pub grant: Grant,
    /// When the worker sent the request whose reply brought the grant.
    pub claimed: Instant,
    pub shell: Option<Arc<Shell>>,
    pub secrets: Secrets,
    pub control: Arc<Control>,
    /// Present if an earlier worker began the attempt.
    pub inherited: Option<Inherited>,
}

/// The state of a slot's thread, which lasts from one attempt to the next.
pub struct Slot {
    pub worker: Arc<Worker>,
    pub events: Events,
    pub folder: PathBuf,
    pub copy: WorkingCopy,
    keeper: Option<Keeper>,
    /// The slot's TCP port, and a UDP socket on the same number that serves as a lock against other
    /// workers on this machine.
    port: Option<(u16, UdpSocket)>,
}

/// Starts slot `number`. It ends when the returned sender is dropped.
pub fn start(worker: Arc<Worker>, number: usize, events: Events) -> io::Result<mpsc::Sender<Task>> {
    // The session gives a slot its next task only when it has finished the last.
    let (sender, tasks) = mpsc::channel::<Task>();
    let folder = worker.home.folder.join("slots").join(number.to_string());
    let copy = WorkingCopy::new(folder.join(attempt::WORK));
    let mut slot = Slot {
        worker,
        events,
        folder,
        copy,
        keeper: None,
        port: None,
    };
    std::thread::Builder::new()
        .name(format!("slot{number}"))
        .spawn(move || {
            while let Some(mut task) = slot.next_task(&tasks) {
                let inherited = task.inherited.take();
                let finished = attempt::make(&mut slot, &task, inherited);
                let is_trivial = !finished.is_saved && finished.report.receipt.exit_code == Some(0);
                slot.events.send(Event::Finished(Box::new(finished)));
                // The next attempt makes sure of its folders itself. This only frees the disk sooner.
                if !is_trivial || task.grant.snapshot.is_some() || task.grant.has_inputs {
                    attempt::clear(&slot.folder).and(slot.copy.tidy()).ok();
                }
            }
        })?;
    Ok(sender)
}

impl Slot {
    fn next_task(&mut self, tasks: &mpsc::Receiver<Task>) -> Option<Task> {
        let soon = (!self.copy.is_empty())
            .then(|| tasks.recv_timeout(IDLE).map_err(|_| self.copy.clear()).ok());
        soon.flatten().or_else(|| tasks.recv().ok())
    }

    /// A TCP port that is free, and that no other slot on this machine hands out.
    pub fn port(&mut self) -> io::Result<u16> {
        let is_free = |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        if let Some((port, _)) = self.port.as_ref().filter(|(port, _)| is_free(*port)) {
            return Ok(*port);
        }
        let skip = getrandom::u32().map_err(io::Error::other)? as usize % PORTS.len();
        let claim = |port| {
            UdpSocket::bind((Ipv4Addr::LOCALHOST, port))
                .ok()
                .filter(|_| is_free(port))
                .map(|held| (port, held))
        };
        let found = PORTS.cycle().skip(skip).take(PORTS.len()).find_map(claim);
        Ok(self
            .port
            .insert(found.ok_or_else(|| io::Error::other("no port is free for MUSTER_PORT"))?)
            .0)
    }

    pub fn keeper(&mut self) -> io::Result<&mut Keeper> {
        match &mut self.keeper {
            Some(keeper) => Ok(keeper),
            none => {
                let keeper = self.worker.keepers.spawn()?;
                keeper.set_read_timeout(SETTLED_IN)?;
                Ok(none.insert(keeper))
            }
        }
    }

    /// Makes the keeper of an earlier worker this slot's, until its command has ended.
    pub fn adopt(&mut self, keeper: Keeper) -> io::Result<()> {
        self.keeper.insert(keeper).set_read_timeout(SETTLED_IN)
    }

    /// Runs a command until none of its processes is left. `settled_in` is called once if that takes a while.
    pub fn run(
        &mut self,
        run: Run,
        control: &Control,
        settled_in: impl FnOnce(),
    ) -> Result<Ended, AttemptError> {
        let ended = self.run_on_keeper(run, control, settled_in);
        control.command_has_ended();
        if let Some(keeper) = self
            .keeper
            .take_if(|keeper| ended.is_err() || keeper.is_adopted())
        {
            // The processes of a keeper that is not this worker's child do not become its own.
            if ended.is_err() {
                end_marked(
                    &format!("MUSTER_WORK={}", self.folder.join(attempt::WORK).display()),
                    &[],
                );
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
        settled_in: impl FnOnce(),
    ) -> io::Result<Option<Ended>> {
        let events = self.events.clone();
        let keeper = self.keeper()?;
        if !control.start(keeper, run)? {
            return Ok(None);
        }
        let mut settled_in = Some(settled_in);
        loop {
            match keeper.next_message()? {
                Some(KeeperMessage::Ended(ended)) => return Ok(Some(*ended)),
                Some(KeeperMessage::Rung(rung)) => {
                    control.add_rung(rung);
                    events.send(Event::StatusChanged);
                }
                Some(KeeperMessage::Greeting) => {}
                None => settled_in.take().into_iter().for_each(|call| call()),
            }
        }
    }
}
