//! Starts keeper processes from the worker, and exchanges messages with them. If a keeper is lost, the worker kills
//! the processes that it has left.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions};

use super::{ARGUMENT, KeeperMessage, Order, handover, send};
use crate::mutex::lock;
use crate::os;

/// The environment variable that names the worker's home. In the environment of keepers and units,
/// so that a later start can find survivors.
pub(crate) const HOME_VARIABLE: &str = "MUSTER_WORKER_HOME";

/// A process that KILL has not ended by then is stuck in the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);
/// A keeper that has not answered a new worker by then is frozen.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

/// Starts a worker's keepers, and tracks their process ids.
pub struct Keepers {
    home: PathBuf,
    pids: Mutex<Vec<u32>>,
}

/// The worker's handle on one keeper process.
pub struct Keeper {
    pid: u32,
    /// The child process. Absent if an earlier worker started the keeper.
    process: Option<Child>,
    pub socket: Arc<UnixStream>,
    messages: BufReader<UnixStream>,
    /// The part of the next message that has arrived.
    line: Vec<u8>,
}

impl Keepers {
    /// Returns a list with no keeper yet. Keepers and their units are marked as belonging to
    /// `home`.
    pub fn new(home: &Path) -> Keepers {
        Keepers {
            home: home.to_owned(),
            pids: Mutex::default(),
        }
    }

    /// Ends whatever is left of the attempts of this home's earlier workers, except those of `adopted` keepers.
    pub fn take_over(home: &Path, adopted: Vec<u32>) -> anyhow::Result<Keepers> {
        os::become_subreaper()?;
        let survivors = kill_with_variable(HOME_VARIABLE, home, &adopted);
        anyhow::ensure!(
            survivors.is_empty(),
            "processes of an earlier attempt cannot be ended: {survivors:?}"
        );
        // After a restart in place, the keepers that have ended are still this process's children.
        while let os::Reaped::Child { .. } = os::reap() {}
        Ok(Keepers {
            home: home.to_owned(),
            pids: Mutex::new(adopted),
        })
    }

    /// Returns the name and the value of the variable that marks the processes of this home.
    pub fn home_variable(&self) -> (String, String) {
        (HOME_VARIABLE.to_owned(), self.home.display().to_string())
    }

    /// Starts a keeper.
    pub fn spawn(&self) -> io::Result<Keeper> {
        let (ours, theirs) = UnixStream::pair()?;
        let inherited = std::env::vars_os().filter(|(name, _): &(OsString, _)| {
            !muster_proto::plan::is_pool_variable(&name.to_string_lossy())
        });
        let mut command = Command::new(muster_proto::disk::own_program());
        command
            .arg0("muster")
            .arg(ARGUMENT)
            .env_clear()
            .envs(inherited)
            .env(HOME_VARIABLE, &self.home);
        let mut pids = lock(&self.pids);
        let process = command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        pids.push(process.id());
        Keeper::new(ours, process.id(), Some(process))
    }

    /// Ends a keeper that has failed, and its unit's processes, which have become the worker's own.
    pub fn kill_and_reap(&self, mut keeper: Keeper) {
        if let Some(process) = &mut keeper.process {
            process.kill().ok();
            process.wait().ok();
        }
        let mut pids = lock(&self.pids);
        pids.retain(|pid| *pid != keeper.pid());
        loop {
            let strays = os::descendants(std::process::id(), &pids);
            if strays.is_empty() {
                return;
            }
            os::signal(&strays, Signal::KILL);
            std::thread::sleep(Duration::from_millis(10));
            for pid in strays
                .into_iter()
                .filter_map(|pid| Pid::from_raw(pid as i32))
            {
                rustix::process::waitpid(Some(pid), WaitOptions::NOHANG).ok();
            }
        }
    }
}

/// Kills the processes that have this variable in their environment, and their descendants, except
/// the trees of `spared`. Returns those that could not be ended.
pub(crate) fn kill_with_variable(name: &str, value: &Path, spared: &[u32]) -> Vec<u32> {
    let deadline = Instant::now() + KILL_TIMEOUT;
    let is_spared = |pid: u32| {
        std::iter::once(pid)
            .chain(os::containers::ancestors(pid))
            .any(|ancestor| spared.contains(&ancestor))
    };
    loop {
        let mut survivors = os::processes_with_variable(name, value.as_os_str());
        survivors.retain(|&pid| !is_spared(pid));
        if survivors.is_empty() || deadline <= Instant::now() {
            return survivors;
        }
        for pid in survivors.clone() {
            survivors.extend(os::descendants(pid, &[]));
        }
        os::signal(&survivors, Signal::KILL);
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Keeper {
    fn new(socket: UnixStream, pid: u32, process: Option<Child>) -> io::Result<Keeper> {
        let messages = BufReader::new(socket.try_clone()?);
        Ok(Keeper {
            pid,
            process,
            messages,
            socket: Arc::new(socket),
            line: Vec::new(),
        })
    }

    /// Connects to the keeper that an earlier worker has left in `folder`. Gives nothing unless it answers.
    pub fn adopt(folder: &Path, pid: u32) -> Option<Keeper> {
        let mut keeper = Keeper::new(handover::connect(folder).ok()?, pid, None).ok()?;
        keeper.set_read_timeout(GREETING_TIMEOUT).ok()?;
        matches!(keeper.next_message(), Ok(Some(KeeperMessage::Greeting))).then_some(keeper)
    }

    /// Whether an earlier worker started the keeper.
    pub fn is_adopted(&self) -> bool {
        self.process.is_none()
    }

    /// Returns the keeper's process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends an order on a keeper's socket.
    pub fn order(socket: &UnixStream, order: &Order) -> io::Result<()> {
        send(socket, order)
    }

    /// Sets how long [`Keeper::next_message`] waits.
    pub fn set_read_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.socket.set_read_timeout(Some(timeout))
    }

    /// Returns the keeper's next message, or `None` if none came within the read timeout.
    pub fn next_message(&mut self) -> io::Result<Option<KeeperMessage>> {
        match self.messages.read_until(b'\n', &mut self.line) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) => Err(error),
            Ok(_) => {
                let line = std::mem::take(&mut self.line);
                Ok(Some(serde_json::from_slice(&line)?))
            }
        }
    }
}
