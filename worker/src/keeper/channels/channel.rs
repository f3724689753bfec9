//! One channel: the input and the outputs of a command or of a TCP connection, and the client that holds them.
//!
//! A thread for each output reads it into a [`Buffer`]. When that is full the thread stops reading, and so holds
//! the command up. Only a terminal that nobody watches drops old output, so that what runs in it goes on.
//! Input is not buffered: a call says how much the command has taken, and the client sends the rest again.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use muster_proto::channel::{Answer, Exit, Stream, Window};
use muster_proto::{Refusal, limits};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::Shutdown;
use rustix::process::{Pid, Signal};

use super::buffer::Buffer;
use crate::attempt::secrets::Masker;
use crate::keeper::terminal;
use crate::mutex::lock;

const CALL_WAIT: Duration = Duration::from_millis(limits::CALL_WAIT_MS);
/// How long a call waits for the command to take input.
const INPUT_WAIT: Duration = Duration::from_secs(1);
/// A client that has made no call for this long is taken to be away.
const AWAY_AFTER: Duration = Duration::from_secs(60);
/// How often an output's thread looks up from a silent output.
const TICK: Duration = Duration::from_millis(200);
/// How long a terminal's output is held back when it ends in what may be the start of a secret. A key's echo can.
const ECHO_HOLD: Duration = Duration::from_millis(2);

/// What a channel is connected to.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Terminal,
    Pipes,
    Socket,
}

/// The descriptors of a command or a connection.
pub struct Ends {
    pub kind: Kind,
    /// The command's first process, which leads a process group.
    pub leader: Option<u32>,
    pub input: Option<OwnedFd>,
    pub outputs: [Option<OwnedFd>; 2],
}

struct Input {
    /// Absent once the input has ended.
    end: Option<Arc<OwnedFd>>,
    /// How much of the present client's input has been written.
    written: u64,
}

struct State {
    /// The number under which a client has the channel open.
    client: Option<u64>,
    /// Whether no client has opened it yet.
    is_new: bool,
    last_call: Instant,
    /// When bytes last passed, in either direction.
    last_use: Instant,
    input: Input,
    outputs: [Buffer; 2],
    exit: Option<Exit>,
    is_closed: bool,
}

impl State {
    fn is_watched(&self) -> bool {
        (self.client.is_some() || self.is_new) && self.last_call.elapsed() < AWAY_AFTER
    }
}

/// A command or a connection, as its client reaches it.
pub struct Channel {
    pub kind: Kind,
    leader: Option<u32>,
    state: Mutex<State>,
    changed: Condvar,
}

/// The refusal for a client whose channel is not its own any more.
pub fn lost() -> Refusal {
    Refusal::wrong_state(
        "the connection to the unit has been closed",
        "somebody has attached from elsewhere, or its attempt has ended",
    )
}

impl Channel {
    /// Starts to read the outputs of `ends`, in which `secrets` are masked.
    pub fn start(ends: Ends, secrets: &[String]) -> io::Result<Arc<Channel>> {
        for end in ends.outputs.iter().chain([&ends.input]).flatten() {
            rustix::io::ioctl_fionbio(end, true)?;
        }
        let mut outputs = [Buffer::default(), Buffer::default()];
        for (buffer, end) in outputs.iter_mut().zip(&ends.outputs) {
            buffer.is_complete = end.is_none();
        }
        let state = State {
            client: None,
            is_new: true,
            last_call: Instant::now(),
            last_use: Instant::now(),
            input: Input {
                end: ends.input.map(Arc::new),
                written: 0,
            },
            outputs,
            exit: ends.leader.is_none().then(Exit::default),
            is_closed: false,
        };
        let channel = Arc::new(Channel {
            kind: ends.kind,
            leader: ends.leader,
            state: Mutex::new(state),
            changed: Condvar::new(),
        });
        for (at, end) in ends.outputs.into_iter().enumerate() {
            let Some(end) = end else { continue };
            let channel = channel.clone();
            let masker = Masker::for_text(secrets);
            thread::Builder::new().spawn(move || channel.follow(at, &end, masker))?;
        }
        Ok(channel)
    }

    /// Reads one output into its buffer until it ends. What a command has left running does not prolong it
    /// by merely holding it open.
    fn follow(&self, at: usize, end: &OwnedFd, mut masker: Masker) {
        let mut part = vec![0; 32 << 10];
        let mut masked = Vec::new();
        let mut wait = TICK;
        let mut is_complete = false;
        while !is_complete && self.await_room(at) {
            let had_exited = self.leader.is_some() && lock(&self.state).exit.is_some();
            await_ready(end, PollFlags::IN, wait);
            let length;
            (length, is_complete) = match rustix::io::read(end, &mut part[..]) {
                Err(Errno::AGAIN | Errno::INTR) => (0, had_exited && wait == TICK),
                Ok(0) | Err(_) => (0, true),
                Ok(length) => (length, false),
            };
            let may_be_echo = length > 0 && self.kind == Kind::Terminal;
            wait = if may_be_echo { ECHO_HOLD } else { TICK };
            masked.clear();
            masker.feed(&part[..length], length == 0, &mut masked);
            if !masked.is_empty() || is_complete {
                let mut state = lock(&self.state);
                state.outputs[at].push(&masked);
                state.outputs[at].is_complete = is_complete;
                state.last_use = Instant::now();
                self.changed.notify_all();
            }
        }
    }

    /// Waits until an output's buffer can take more. Returns false once the channel is closed.
    fn await_room(&self, at: usize) -> bool {
        let mut state = lock(&self.state);
        while state.outputs[at].is_full() && !state.is_closed {
            if self.kind == Kind::Terminal && !state.is_watched() {
                state.outputs[at].skip_ahead();
            } else {
                let waited = self.changed.wait_timeout(state, TICK);
                state = waited.unwrap_or_else(PoisonError::into_inner).0;
            }
        }
        !state.is_closed
    }

    /// Locks the state for a call of `client`, unless the channel is not that client's.
    fn state_for(&self, client: u64) -> Result<MutexGuard<'_, State>, Refusal> {
        let mut state = lock(&self.state);
        if state.client != Some(client) {
            return Err(lost());
        }
        state.last_call = Instant::now();
        Ok(state)
    }

    /// Gives the channel to `client`, in place of any other.
    pub fn give_to(&self, client: u64) {
        let mut state = lock(&self.state);
        state.client = Some(client);
        state.is_new = false;
        state.input.written = 0;
        state.last_call = Instant::now();
        state.last_use = Instant::now();
        self.changed.notify_all();
    }

    /// Whether `client` has the channel open.
    pub fn belongs_to(&self, client: u64) -> bool {
        lock(&self.state).client == Some(client)
    }

    /// Returns the offsets from which a client that has just opened the channel reads.
    pub fn offsets(&self) -> [u64; 2] {
        let state = lock(&self.state);
        state.outputs.each_ref().map(|buffer| match self.kind {
            Kind::Terminal => buffer.start_of_unfinished_line(),
            Kind::Pipes | Kind::Socket => buffer.received(),
        })
    }

    /// Answers with the output from `offset` on, as soon as there is any.
    pub fn read(
        &self,
        client: u64,
        stream: Stream,
        offset: u64,
    ) -> Result<(Answer, Vec<u8>), Refusal> {
        let at = stream as usize;
        let mut state = self.state_for(client)?;
        state.outputs[at].acknowledge(offset);
        self.changed.notify_all();
        let exit = |state: &State| state.exit.filter(|_| state.outputs[at].is_complete);
        let has_nothing = |state: &mut State| {
            state.client == Some(client)
                && state.outputs[at].end() <= offset
                && exit(state).is_none()
        };
        drop(
            self.changed
                .wait_timeout_while(state, CALL_WAIT, has_nothing),
        );

        let state = self.state_for(client)?;
        let (offset, bytes) = state.outputs[at].read(offset);
        let end = exit(&state).filter(|_| offset + bytes.len() as u64 == state.outputs[at].end());
        Ok((Answer::Output { offset, end }, bytes))
    }

    /// Writes those of `bytes` that have not been written yet, as far as the command takes them.
    pub fn write(
        &self,
        client: u64,
        offset: u64,
        bytes: &[u8],
        is_last: bool,
    ) -> Result<Answer, Refusal> {
        let end = self.state_for(client)?.input.end.clone();
        if let Some(end) = end.filter(|_| !bytes.is_empty()) {
            await_ready(&end, PollFlags::OUT, INPUT_WAIT);
        }
        let mut state = self.state_for(client)?;
        state.last_use = Instant::now();
        let input = &mut state.input;
        let Some(repeated) = input.written.checked_sub(offset) else {
            let message = "the input has a gap";
            return Err(Refusal::bad_input(message, "send it in order"));
        };
        let rest = bytes.get(repeated as usize..).unwrap_or_default();
        let taken = match input.end.as_ref().map(|end| rustix::io::write(end, rest)) {
            Some(Ok(length)) => length,
            Some(Err(Errno::AGAIN | Errno::INTR)) => 0,
            // Nothing reads the input any more.
            Some(Err(_)) | None => rest.len(),
        };
        input.written += taken as u64;
        if is_last
            && taken == rest.len()
            && self.kind != Kind::Terminal
            && let Some(end) = input.end.take()
            && self.kind == Kind::Socket
        {
            rustix::net::shutdown(&end, Shutdown::Write).ok();
        }
        Ok(Answer::Written(input.written))
    }

    /// Sets the size of the terminal, if the channel leads to one.
    pub fn resize(&self, window: Window) {
        if let Some(master) = &lock(&self.state).input.end {
            terminal::resize(master, window).ok();
        }
    }

    /// Sends a signal to the command's process group, unless the command has ended.
    pub fn signal(&self, signal: Signal) {
        let group = self.leader.and_then(|leader| Pid::from_raw(leader as i32));
        if let Some(group) = group.filter(|_| lock(&self.state).exit.is_none()) {
            rustix::process::kill_process_group(group, signal).ok();
        }
    }

    /// Shows the client a line from muster itself. It does not count as use.
    pub fn announce(&self, message: &str) {
        let (stream, line) = match self.kind {
            Kind::Terminal => (Stream::Output, format!("\r\n\x07muster: {message}\r\n")),
            Kind::Pipes | Kind::Socket => (Stream::Errors, format!("muster: {message}\n")),
        };
        lock(&self.state).outputs[stream as usize].push(line.as_bytes());
        self.changed.notify_all();
    }

    /// Records how a process has ended, if it is this channel's command.
    pub fn note_exit(&self, pid: u32, exit: Exit) {
        if self.leader == Some(pid) {
            lock(&self.state).exit.get_or_insert(exit);
            self.changed.notify_all();
        }
    }

    /// Takes the channel from `client`, and leaves it to the next.
    pub fn release(&self, client: u64) {
        lock(&self.state).client.take_if(|it| *it == client);
        self.changed.notify_all();
    }

    /// Hangs the command up, closes the descriptors, and ends the channel's threads.
    pub fn close(&self) {
        self.signal(Signal::HUP);
        let mut state = lock(&self.state);
        state.client = None;
        state.input.end = None;
        state.is_closed = true;
        self.changed.notify_all();
    }

    /// Whether a client has the channel open and is not away, or the first is still expected.
    pub fn is_watched(&self) -> bool {
        lock(&self.state).is_watched()
    }

    /// When its client last made a call.
    pub fn last_call(&self) -> Instant {
        lock(&self.state).last_call
    }

    /// When it was last in use. A program that waits for a command's pipes is using them.
    pub fn last_use(&self) -> Instant {
        let state = lock(&self.state);
        match self.kind {
            Kind::Pipes => state.last_use.max(state.last_call),
            Kind::Terminal | Kind::Socket => state.last_use,
        }
    }
}

/// Waits until `end` is ready, or for `longest`. The call that follows finds out which.
fn await_ready(end: &OwnedFd, wanted: PollFlags, longest: Duration) {
    let timeout = Timespec::try_from(longest).ok();
    rustix::event::poll(&mut [PollFd::new(end, wanted)], timeout.as_ref()).ok();
}
