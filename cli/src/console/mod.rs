//! Connects this process's standard streams to a channel, for `shell`, `attach` and `exec`.
//!
//! Each stream has a thread, which may wait on the pool for minutes. The main thread only waits for their events
//! and for signals, so it can always leave, and always gives the user's terminal back as it was.

pub mod attachment;
mod keys;
pub mod ports;
pub mod terminal;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use muster_client::channel::Channel;
use muster_proto::channel::{Action, Exit, Opened, Stream};
use muster_proto::{Refusal, text};
use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use crate::Global;
use terminal::RawMode;

/// How many events, or changes of size, may wait.
const WAITING_EVENTS: usize = 16;

/// Why a connection has ended.
pub enum Ending {
    /// The command has ended, and all its output has been shown.
    Exited(Exit),
    /// The user has typed the keys that detach.
    Detached,
    /// This process got a signal. PIPE stands for an output that can no longer be written.
    Signalled(i32),
    /// The channel was taken away, or the pool has been out of reach for too long.
    Lost(Refusal),
}

/// What a thread tells the main one.
enum Event {
    OutputEnded(Exit),
    Ended(Ending),
}

/// Refuses `--json`, since standard output belongs to the command.
pub fn refuse_json(global: &Global) -> Result<(), Refusal> {
    if !global.json {
        return Ok(());
    }
    let message = "this command prints the output of the one that it runs, and has no JSON";
    Err(Refusal::bad_input(message, "leave out --json"))
}

/// Catches the signals that a connection handles. Until it begins, they are the caller's to read.
pub fn catch_signals() -> io::Result<Signals> {
    Signals::new([SIGINT, SIGTERM, SIGHUP, SIGWINCH])
}

/// Returns the exit code that a shell gives for a command which has ended in this way.
pub fn exit_code(Exit { code, signal }: Exit) -> ExitCode {
    ExitCode::from(code.or(signal.map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

/// Returns the exit code of a process that has ended because of `signal`.
pub fn exit_code_of_signal(signal: i32) -> ExitCode {
    exit_code(Exit {
        code: None,
        signal: Some(signal),
    })
}

/// Passes input and output until the connection ends, and closes the channel.
pub fn connect(channel: Channel, opened: &Opened, signals: Signals) -> io::Result<Ending> {
    let is_raw = opened.is_terminal && io::stdin().is_terminal();
    let raw_mode = is_raw.then(RawMode::enter).transpose()?;
    let (events, received) = mpsc::sync_channel(WAITING_EVENTS);
    let streams: &[Stream] = if opened.is_terminal {
        &[Stream::Output]
    } else {
        &[Stream::Output, Stream::Errors]
    };
    for (&stream, offset) in streams.iter().zip(opened.offsets) {
        let channel = channel.clone();
        let events = events.clone();
        thread::spawn(move || events.send(show_output(&channel, stream, offset)).ok());
    }
    keys::forward(channel.clone(), is_raw, events.clone());
    forward_signals(channel.clone(), opened.is_terminal, signals, events);

    let mut open_streams = streams.len();
    let ending = loop {
        match received.recv().map_err(io::Error::other)? {
            Event::OutputEnded(exit) if open_streams == 1 => break Ending::Exited(exit),
            Event::OutputEnded(_) => open_streams -= 1,
            Event::Ended(ending) => break ending,
        }
    };
    channel.close();
    if raw_mode.is_some() && !matches!(ending, Ending::Exited(Exit { code: Some(_), .. })) {
        terminal::undo_modes_of_programs();
    }
    Ok(ending)
}

/// Copies one output to this process's own, and returns how that ended.
fn show_output(channel: &Channel, stream: Stream, mut offset: u64) -> Event {
    let mut out: Box<dyn Write> = match stream {
        Stream::Output => Box::new(io::stdout()),
        Stream::Errors => Box::new(io::stderr()),
    };
    let on_outage = |refusal: &Refusal| {
        if stream == Stream::Output {
            terminal::announce(&format!("{}; trying again", refusal.message));
        }
    };
    loop {
        let output = match channel.read(stream, &mut offset, &on_outage) {
            Ok(output) => output,
            Err(refusal) => return Event::Ended(Ending::Lost(refusal)),
        };
        if output.skipped > 0 {
            terminal::announce(&format!(
                "{} of output were dropped",
                text::bytes(output.skipped)
            ));
        }
        if out
            .write_all(&output.bytes)
            .and_then(|()| out.flush())
            .is_err()
        {
            return Event::Ended(Ending::Signalled(SIGPIPE));
        }
        if let Some(exit) = output.end {
            return Event::OutputEnded(exit);
        }
    }
}

/// Passes on changes of the terminal's size, and the first INT to a command without a terminal. Any other
/// signal ends the connection, or the process if the connection has ended.
fn forward_signals(
    channel: Channel,
    is_terminal: bool,
    mut signals: Signals,
    events: SyncSender<Event>,
) {
    let (to_pass_on, waiting) = mpsc::sync_channel(WAITING_EVENTS);
    thread::spawn(move || {
        for signal in waiting {
            let action = match signal {
                SIGINT => Some(Action::Interrupt),
                _ => terminal::window().map(Action::Resize),
            };
            if let Some(action) = action {
                channel.tell(&action).ok();
            }
        }
    });
    thread::spawn(move || {
        let mut may_interrupt = !is_terminal;
        for signal in signals.forever() {
            if signal == SIGWINCH || (signal == SIGINT && std::mem::take(&mut may_interrupt)) {
                to_pass_on.try_send(signal).ok();
            } else if events
                .send(Event::Ended(Ending::Signalled(signal)))
                .is_err()
            {
                std::process::exit(128 + signal);
            }
        }
    });
}
