//! The open channels of one attempt, and what each call does to them. Calls come on threads of their own.

use std::collections::VecDeque;
use std::io;
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use muster_proto::channel::{Action, Answer, Delivery, Exit, Opened, Target, Window};
use muster_proto::{Refusal, limits};
use rustix::process::Signal;

use super::channel::{Channel, Ends, Kind, lost};
use super::visits::Visits;
use crate::keeper::Run;
use crate::keeper::spawn::{self, Launch, Streams};
use crate::mutex::lock;
use crate::os;

/// A channel whose client has made no call for this long is closed. Clients give up after as long.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);
/// How many numbers of channels are remembered, so that a late repeat of an `open` does nothing.
const REMEMBERED: usize = 1024;

/// What [`Table`] keeps behind its lock.
#[derive(Default)]
pub struct Entries {
    /// The channel of the unit's own command, if the unit is interactive.
    pub console: Option<Arc<Channel>>,
    /// The channels of `exec`s and of forwarded connections.
    others: Vec<Arc<Channel>>,
    opened: VecDeque<u64>,
    /// The last use of the channels that have been closed.
    earlier_use: Option<Instant>,
    /// Whether the unit's processes are being ended, so that no new one may start.
    pub is_ending: bool,
    pub visits: Visits,
}

impl Entries {
    /// Returns every open channel.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Channel>> {
        self.console.iter().chain(&self.others)
    }

    /// Records how a child of the keeper has ended.
    pub fn note_exit(&self, pid: u32, exit: Exit) {
        self.all().for_each(|channel| channel.note_exit(pid, exit));
    }

    /// When any channel was last in use.
    pub fn last_use(&self) -> Option<Instant> {
        let open = self.all().map(|channel| channel.last_use());
        open.chain(self.earlier_use).max()
    }

    /// Closes the channels whose clients have gone without a word. The console stays.
    pub fn close_abandoned(&mut self) {
        self.close_others(|channel| channel.last_call().elapsed() > ABANDONED_AFTER);
    }

    fn close_others(&mut self, is_meant: impl Fn(&Channel) -> bool) {
        for channel in self.others.extract_if(.., |channel| is_meant(channel)) {
            self.earlier_use = self.earlier_use.max(Some(channel.last_use()));
            channel.close();
        }
    }

    fn find(&self, client: u64) -> Result<Arc<Channel>, Refusal> {
        let found = self.all().find(|channel| channel.belongs_to(client));
        found.cloned().ok_or_else(lost)
    }

    fn check_room(&self) -> Result<(), Refusal> {
        if self.is_ending {
            let message = "the unit is ending";
            return Err(Refusal::wrong_state(message, "start another"));
        }
        if self.all().count() >= limits::CHANNELS {
            return Err(Refusal::wrong_state(
                format!(
                    "the unit has {} commands and connections open",
                    limits::CHANNELS
                ),
                "end some",
            ));
        }
        Ok(())
    }
}

/// The channels of the attempt whose command is `run`.
pub struct Table {
    run: Arc<Run>,
    /// The unit's first process.
    leader: u32,
    entries: Mutex<Entries>,
}

impl Table {
    /// Returns a table with no channel.
    pub fn new(run: Arc<Run>, leader: u32) -> Table {
        Table {
            run,
            leader,
            entries: Mutex::default(),
        }
    }

    /// Locks the table. No command is started meanwhile, so whoever reaps children holds this lock.
    pub fn lock(&self) -> MutexGuard<'_, Entries> {
        lock(&self.entries)
    }

    /// Carries out a call, and returns the answer with its raw bytes.
    pub fn answer(&self, delivery: &Delivery, bytes: &[u8]) -> Result<(Answer, Vec<u8>), Refusal> {
        let settings = self.run.channels.as_ref();
        if settings.is_none_or(|settings| settings.token != delivery.token) {
            return Err(lost());
        }
        let client = delivery.call.channel;
        let channel = || self.lock().find(client);
        let answer = match delivery.call.action {
            Action::Open(ref target) => self.open(delivery, target)?,
            Action::Read { stream, offset } => return channel()?.read(client, stream, offset),
            Action::Write { offset, is_last } => {
                channel()?.write(client, offset, bytes, is_last)?
            }
            Action::Resize(window) => {
                channel()?.resize(window);
                Answer::Done
            }
            Action::Interrupt => {
                channel()?.signal(Signal::INT);
                Answer::Done
            }
            Action::Close => {
                let mut entries = self.lock();
                entries.close_others(|channel| channel.belongs_to(client));
                if let Some(console) = &entries.console {
                    console.release(client);
                }
                Answer::Done
            }
        };
        Ok((answer, Vec::new()))
    }

    fn open(&self, delivery: &Delivery, target: &Target) -> Result<Answer, Refusal> {
        let client = delivery.call.channel;
        // A connection may take long, so it is made before the table is locked.
        let socket = match target {
            Target::Port(port) if self.lock().find(client).is_err() => Some(self.connect(*port)?),
            _ => None,
        };
        let mut entries = self.lock();
        if !entries.opened.contains(&client) {
            let channel = match target {
                Target::Console { window } => attach(&entries, *window)?,
                Target::Command { argv, window, term } => {
                    entries.check_room()?;
                    let launch = Launch {
                        argv: &[&self.run.activation[..], argv].concat(),
                        streams: window.map_or(Streams::Pipes, Streams::Terminal),
                        term: term.as_deref(),
                        beside: Some(self.leader),
                    };
                    self.start_command(&launch)?
                }
                Target::Port(_) => {
                    entries.check_room()?;
                    start_socket(socket.ok_or_else(lost)?).map_err(failed)?
                }
            };
            channel.give_to(client);
            if !matches!(target, Target::Console { .. }) {
                entries.others.push(channel);
            }
            entries.visits.record(delivery, target, &self.run.secrets);
            entries.opened.push_front(client);
            entries.opened.truncate(REMEMBERED);
        }
        let channel = entries.find(client)?;
        Ok(Answer::Opened(Opened {
            is_terminal: channel.kind == Kind::Terminal,
            offsets: channel.offsets(),
            machine: os::machine_id(),
        }))
    }

    fn start_command(&self, launch: &Launch<'_>) -> Result<Arc<Channel>, Refusal> {
        let spawned = spawn::spawn(&self.run, launch).map_err(|error| {
            let ended = spawn::not_started(launch.argv, &error);
            let message = ended.not_started.or(ended.fault).unwrap_or_default();
            Refusal::bad_input(message, "check the command")
        })?;
        Channel::start(Ends::of(spawned, launch.streams), &self.run.secrets).map_err(failed)
    }

    fn connect(&self, port: u16) -> Result<TcpStream, Refusal> {
        if self.lock().console.is_none() {
            return Err(not_interactive());
        }
        TcpStream::connect(("localhost", port)).map_err(|error| {
            Refusal::wrong_state(
                format!("nothing answers on port {port} of the worker ({error})"),
                "start the server in the shell",
            )
        })
    }
}

impl Ends {
    /// Returns the descriptors of a command that has been started with `streams`.
    pub fn of(spawned: spawn::Spawned, streams: Streams) -> Ends {
        let kind = match streams {
            Streams::Terminal(_) => Kind::Terminal,
            Streams::Pipes | Streams::Log => Kind::Pipes,
        };
        Ends {
            kind,
            leader: Some(spawned.leader),
            input: spawned.input,
            outputs: spawned.pipes,
        }
    }
}

fn attach(entries: &Entries, window: Option<Window>) -> Result<Arc<Channel>, Refusal> {
    let console = entries.console.clone().ok_or_else(not_interactive)?;
    if let Some(window) = window {
        // A full-screen program draws itself again only if the size changes.
        if entries.visits.has_attached {
            let rows = window.rows.saturating_add(1);
            console.resize(Window { rows, ..window });
        }
        console.resize(window);
    }
    Ok(console)
}

fn start_socket(socket: TcpStream) -> io::Result<Arc<Channel>> {
    socket.set_nodelay(true)?;
    let ends = Ends {
        kind: Kind::Socket,
        leader: None,
        input: Some(socket.try_clone()?.into()),
        outputs: [Some(socket.into()), None],
    };
    Channel::start(ends, &[])
}

fn not_interactive() -> Refusal {
    Refusal::wrong_state(
        "the unit is not interactive",
        "use `muster exec` to run a command in it, or `muster logs -f` to follow it",
    )
}

fn failed(error: io::Error) -> Refusal {
    Refusal::wrong_state(
        format!("the worker cannot open another channel: {error}"),
        "check its limits on processes and open files",
    )
}
