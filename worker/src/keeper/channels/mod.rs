//! The keeper's end of [channels](muster_proto::channel): an interactive unit's terminal, the commands of
//! `muster exec`, and forwarded ports.
//!
//! All their state is here, so they outlast a restart of the worker or of the coordinator. The worker brings each
//! call over a connection of its own, to a socket in the slot. Any other process that connects is turned away,
//! so that a unit cannot start commands in its neighbour. A command that ends at once makes no socket and no thread.

mod buffer;
mod channel;
mod countdown;
mod table;
mod visits;

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use muster_proto::channel::{Console, Delivery, Exit};
use muster_proto::{Refusal, Token, limits, wire};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::handover::at_socket;
use super::spawn::{Spawned, Streams};
use super::{Ended, Run};
use crate::os::{self, Reaped};
use channel::{Channel, Ends, Kind};
use countdown::{Countdown, Due};
use table::{Entries, Table};

const SOCKET: &str = "channels.sock";
/// A command that is not interactive takes calls once it has run this long.
const LISTEN_AFTER: Duration = Duration::from_millis(200);
/// How often the limits of open channels are checked.
const CHECK_EVERY: Duration = Duration::from_millis(250);
/// How long either end of the socket waits for the other, beyond the time for which a call may be held back.
const SOCKET_TIMEOUT: Duration = Duration::from_millis(limits::CALL_WAIT_MS + 5_000);

/// What a keeper needs to take calls for an attempt.
#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    /// The attempt's lease. A call for another is refused.
    pub token: Token,
    /// Where the socket is made.
    pub folder: PathBuf,
    /// Present if the unit is interactive.
    pub console: Option<Console>,
}

impl Run {
    /// Returns how the command is connected to its user, if it is that of an interactive unit.
    pub(crate) fn console(&self) -> Option<&Console> {
        self.channels.as_ref()?.console.as_ref()
    }
}

/// Brings the frame of a call to the keeper that listens in `folder`, and returns the frame of its answer.
pub(crate) fn deliver(folder: &Path, frame: &[u8]) -> io::Result<Vec<u8>> {
    let mut socket = at_socket(folder, SOCKET, |path| UnixStream::connect(path))?;
    socket.set_read_timeout(Some(SOCKET_TIMEOUT))?;
    socket.set_write_timeout(Some(SOCKET_TIMEOUT))?;
    socket.write_all(frame)?;
    socket.shutdown(std::net::Shutdown::Write)?;
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer)?;
    if answer.is_empty() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(answer)
}

/// Answers the one call on a connection.
fn serve(table: &Table, mut socket: UnixStream) -> io::Result<()> {
    socket.set_read_timeout(Some(SOCKET_TIMEOUT))?;
    socket.set_write_timeout(Some(SOCKET_TIMEOUT))?;
    let mut frame = Vec::new();
    (&socket)
        .take(limits::PART_BYTES as u64)
        .read_to_end(&mut frame)?;
    let answered = wire::decode::<Delivery>(&frame)
        .and_then(|(delivery, bytes)| table.answer(&delivery, bytes));
    socket.write_all(&match answered {
        Ok((answer, bytes)) => wire::encode(&Ok::<_, Refusal>(answer), &bytes),
        Err(refusal) => wire::encode(&Err::<(), _>(refusal), &[]),
    })
}

/// The channels of one command, as the keeper's event loop sees them.
pub(super) struct Channels<'a> {
    run: &'a Run,
    table: Arc<Table>,
    /// When the socket is to be made. Absent once that has been tried.
    listen_at: Option<Instant>,
    listener: Option<UnixListener>,
    /// Present if the unit is interactive.
    countdown: Option<Countdown>,
}

impl<'a> Channels<'a> {
    /// Returns the channels of a command that has just been started, as the process `leader`.
    pub fn new(run: &'a Arc<Run>, leader: u32) -> Self {
        let countdown = run.console().map(|console| {
            let idle_limit =
                Duration::from_millis(console.idle_ms.unwrap_or(limits::SHELL_IDLE_MS));
            Countdown::new(run.timeout_ms.map(Duration::from_millis), idle_limit)
        });
        let delay = if countdown.is_some() {
            Duration::ZERO
        } else {
            LISTEN_AFTER
        };
        Channels {
            run,
            table: Arc::new(Table::new(run.clone(), leader)),
            listen_at: run.channels.as_ref().map(|_| Instant::now() + delay),
            listener: None,
            countdown,
        }
    }

    /// Makes the channel of an interactive unit's command, and listens for its first client.
    pub fn connect_console(&mut self, spawned: Spawned, streams: Streams) -> io::Result<()> {
        let console = Channel::start(Ends::of(spawned, streams), &self.run.secrets)?;
        self.lock().console = Some(console);
        self.listen_if_due()
    }

    /// Makes the socket, if it is time to.
    pub fn listen_if_due(&mut self) -> io::Result<()> {
        if self
            .listen_at
            .take_if(|due| *due <= Instant::now())
            .is_some()
            && let Some(settings) = &self.run.channels
        {
            self.listener = Some(at_socket(&settings.folder, SOCKET, |path| {
                UnixListener::bind(path)
            })?);
        }
        Ok(())
    }

    /// Returns the socket that becomes readable when a call comes.
    pub fn listener(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    /// Accepts a connection, and answers it on a thread if it comes from the process at the other end of `worker`.
    pub fn accept(&self, worker: &UnixStream) {
        if let Some(Ok((socket, _))) = self.listener.as_ref().map(UnixListener::accept)
            && os::have_same_peer(&socket, worker)
        {
            let table = self.table.clone();
            // Without a thread the connection is closed, and the client repeats its call.
            thread::Builder::new()
                .spawn(move || serve(&table, socket))
                .ok();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.table.lock()
    }

    /// Collects one child that has ended, and tells its channel. No command is being started meanwhile.
    pub fn reap(&self) -> Reaped {
        let mut entries = self.lock();
        let reaped = os::reap();
        match reaped {
            Reaped::Child { pid, status, .. } => {
                let exit = Exit {
                    code: status.code(),
                    signal: status.signal(),
                };
                entries.note_exit(pid, exit);
            }
            Reaped::NoChildren => entries.is_ending = true,
            Reaped::NoneYet => {}
        }
        reaped
    }

    /// Refuses `exec` from now on, because the unit's processes are being ended.
    pub fn refuse_new_commands(&self) {
        self.lock().is_ending = true;
    }

    /// Returns when there is next something to do, even if no call comes.
    pub fn next_deadline(&self) -> Option<Instant> {
        let has_channels = self.lock().all().next().is_some();
        self.listen_at
            .or(has_channels.then(|| Instant::now() + CHECK_EVERY))
    }

    /// Closes abandoned channels, and warns an interactive unit whose end is near. Returns whether
    /// such a unit has been left for too long.
    pub fn check_limits(&mut self, timeout_at: Option<Instant>) -> bool {
        let mut entries = self.table.lock();
        entries.close_abandoned();
        let (Some(countdown), Some(console)) = (&mut self.countdown, &entries.console) else {
            return false;
        };
        let time_left = timeout_at.map(|due| due.saturating_duration_since(Instant::now()));
        let idle = entries.last_use().map_or(Duration::ZERO, |at| at.elapsed());
        match countdown.check(time_left, idle) {
            Some(Due::Warning(message)) => {
                console.announce(&message);
                false
            }
            due => due.is_some(),
        }
    }

    /// Sends HUP to the commands on terminals. A shell that a person works in ignores TERM.
    pub fn hang_up(&self) {
        let entries = self.lock();
        for channel in entries
            .all()
            .filter(|channel| channel.kind == Kind::Terminal)
        {
            channel.signal(Signal::HUP);
        }
    }

    /// Whether a client has yet to fetch the end of the unit's own command.
    pub fn is_console_watched(&self) -> bool {
        self.lock()
            .console
            .as_ref()
            .is_some_and(|console| console.is_watched())
    }

    /// Whether a client has yet to fetch the end of any command.
    pub fn is_any_command_watched(&self) -> bool {
        let is_watched =
            |channel: &Arc<Channel>| channel.kind != Kind::Socket && channel.is_watched();
        self.lock().all().any(is_watched)
    }

    /// Closes every channel, and adds to `ended` who has worked in the attempt.
    pub fn finish(self, ended: &mut Ended) {
        let mut entries = self.lock();
        entries.all().for_each(|channel| channel.close());
        let visits = std::mem::take(&mut entries.visits);
        ended.execs = visits.execs;
        ended.warnings.extend(visits.warnings);
    }
}
